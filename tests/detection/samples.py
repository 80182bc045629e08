"""Made-up heads for each family, and the comparison with the reference."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import sima_kernels as sk
from tests.reference import detection

# Nothing is square, so that no mix-up of x and y goes unseen.
SIZE = (64, 96)
GRIDS = [(8, 12), (4, 6), (2, 3)]
FIT = sk.Fit(source=(300, 700), target=SIZE, mode="letterbox")
CLASSES = 5
ANCHORS = [[[5, 9], [12, 7]], [[14, 30], [28, 19]], [[40, 55], [70, 42]]]
SSD_ANCHORS = (2, 3, 1)
PRIORS = np.random.default_rng(0).uniform(0.1, 0.9, (96 * 2 + 24 * 3 + 6, 4))
TABLES = {"yolov5": {"anchors": ANCHORS}, "ssd": {"priors": PRIORS}}
TYPES = {"classes": np.int32, "masks": np.bool_}


def decoder_for(family, scores="logits", **options):
    return sk.BoxDecoder(family, SIZE, scores, **{**TABLES.get(family, {}), **options})


def heads_for(family, seed=0, extras=False):
    """Float32 logits, of which a good part pass."""
    rng = np.random.default_rng(seed)

    def levels(channels, mean=0.0, spread=1.5, grids=GRIDS):
        counts = np.broadcast_to(channels, len(grids))
        return [rng.normal(mean, spread, (1, *g, n)).astype("f4") for g, n in zip(grids, counts)]

    rows = [(70,)]
    match family:
        case "yolov8":
            heads = {"boxes": levels(64), "scores": levels(CLASSES, -3)}
        case "yolo26":
            heads = {"boxes": levels(4, 2, 0.5), "scores": levels(CLASSES, -3)}
        case "yolov5":
            heads = {"boxes": levels(2 * (5 + CLASSES), -0.5)}
        case "yolox":
            heads = {"boxes": levels(5, 0.7, 0.6), "scores": levels(CLASSES, -2)}
        case "ssd":
            anchors = np.array(SSD_ANCHORS)
            heads = {"boxes": levels(4 * anchors, 0, 8), "scores": levels(CLASSES * anchors)}
        case "detr":
            heads = {"boxes": levels(4, 0.5, 0.1, rows), "scores": levels(CLASSES, grids=rows)}
        case "decoded":
            heads = {"boxes": levels(4, 40, 14, rows), "scores": levels(CLASSES, -2, grids=rows)}
    if extras:
        heads |= {"keypoints": levels(2 * 3), "coefficients": levels(7)}
        heads["prototypes"] = levels(7, grids=[(16, 24)])
    return heads


def assert_detects(found, decoder, heads, fit=None):
    """That `found` is what the reference finds in these real heads. Gives their number."""
    expected = detection.detect(decoder, heads, fit)
    names = ["boxes", "scores", "classes"]
    names += ["keypoints"] * ("keypoints" in heads) + ["masks"] * ("prototypes" in heads)
    assert list(found) == names
    for name, got in found.items():
        assert (got.dtype, len(got)) == (TYPES.get(name, np.float32), len(expected)), name
        want = np.array([each[name] for each in expected]) if expected else got
        if name in TYPES:
            assert_array_equal(got, want, err_msg=name)
        else:
            assert_allclose(got, want, 1e-5, 0 if name == "scores" else 1e-3, err_msg=name)
    return len(expected)
