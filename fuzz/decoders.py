"""A differential case for `BoxDecoder`: heads in any type and layout, against dense float32 ones.

`tests/detection` holds the decoder of dense heads to a reference that shares no code with it.
"""

import json
from typing import get_args

import numpy as np

import sima_kernels as sk
from fuzz.buffers import check_run, stored
from fuzz.programs import document
from sima_kernels.detection.decoder import Family
from tests.reference import arithmetic, dtypes


def head_shapes(draw, family, grids):
    """The shapes of each role's heads, and the decoder's table of anchors or priors."""
    rng, classes, anchors = draw.numpy(), draw.choice([1, 2, 5, 16, 21, 80]), draw.randint(1, 3)
    cells, tables = grids, {}
    match family:
        case "yolov8" | "yolo26":
            channels = {"boxes": 64 if family == "yolov8" else 4, "scores": classes}
            if draw.chance(0.3):
                channels["keypoints"] = 3 * draw.choice([1, 5, 17])
            if draw.chance(0.3):
                channels["coefficients"] = draw.choice([1, 7, 32])
        case "yolov5":
            channels = {"boxes": anchors * (5 + classes)}
            tables = {"anchors": rng.uniform(2, 60, (len(grids), anchors, 2))}
        case "yolox":
            channels = {"boxes": 5, "scores": classes}
        case "ssd":
            channels = {"boxes": 4 * anchors, "scores": anchors * (1 + classes)}
            tables = {"priors": rng.uniform(0.1, 0.9, (anchors * sum(map(np.prod, grids)), 4))}
        case "detr" | "decoded":
            channels = {"boxes": 4, "scores": classes + 1}
            cells = [(draw.randint(1, draw.choice([20, 700])),)]
    shapes = {role: [(1, *each, count) for each in cells] for role, count in channels.items()}
    if "coefficients" in channels:
        shapes["prototypes"] = [(1, *draw.choices(range(1, 40), k=2), channels["coefficients"])]
    return shapes, tables


def head(draw, shape, dtype, mean):
    """A head's spec and storage, and the function from what is stored to its real values."""
    reals = draw.numpy().normal(mean, 2, shape)
    if dtype in dtypes.WIDE_FLOATS:
        if draw.chance(0.15):
            specials = draw.numpy().choice([np.nan, np.inf, -np.inf, 3e38], shape)
            reals = np.where(draw.numpy().random(shape) < 0.05, specials, reals)
        values, real = arithmetic.cast(reals, dtype), lambda x: sk.cast(x, "float32")
    else:
        scale = draw.choice([0.0625, 0.0946, 0.5])
        zero_point = draw.randint(-20, 20) + (128 if dtype == "uint8" else 0)
        values = np.rint(reals / scale + zero_point).clip(*dtypes.limits(dtype)).astype(dtype)

        def real(x):
            return sk.dequantize(x, scale, zero_point)

    spec = draw.spec(shape, dtype)
    draw.describe(json.dumps(document(spec)))
    raw, values = stored(draw, spec, values)
    return spec, raw, real, real(values)


def decoder(draw):
    """Any family, where from none to all of the candidates pass."""
    family, levels = draw.choice(get_args(Family)), draw.randint(1, 3)
    coarsest = np.array(draw.choices(range(1, 8), k=2))
    grids = [tuple((coarsest << level).tolist()) for level in reversed(range(levels))]
    size = tuple(8 * extent for extent in grids[0])
    shapes, options = head_shapes(draw, family, grids)
    options["confidence"] = draw.choice([0, 0.001, 0.25, 0.25, 0.6])
    options["limit"] = draw.choice([1, 7, 300, 5000])
    if family not in ("yolo26", "detr"):
        options["iou"] = draw.choice([0, 0.3, 0.7, 1])
    decode = sk.BoxDecoder(family, size, "logits", **options)
    fit = sk.Fit((draw.randint(20, 2000), 640), size, "letterbox") if draw.chance(0.5) else None
    draw.describe(f"{family} of {size}, {fit}, {options}")

    dtype = draw.choice(["int8", "int8", "uint8", "int16", "bfloat16", "float32"])
    score_mean = draw.choice([-12, -6, -4, -2, 2])
    heads = [
        head(draw, shape, dtype, score_mean if role == "scores" or family == "yolov5" else 1)
        for role in shapes
        for shape in shapes[role]
    ]
    specs, raws, to_reals, reals = zip(*heads)

    def detect(*reals):
        remaining = iter(reals)
        return decode(**{role: [next(remaining) for _ in shapes[role]] for role in shapes}, fit=fit)

    def fused(*given):
        return detect(*(real(x) for real, x in zip(to_reals, given)))

    expected = list(detect(*reals).values())
    draw.log(f"{len(expected[0])} detections")
    check_run(draw, sk.jit(fused).plan(*specs), raws, expected)
