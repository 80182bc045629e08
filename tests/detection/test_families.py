"""Each family on plain arrays, against a reference that shares no code with it."""

import numpy as np
import pytest

import sima_kernels as sk
from tests.detection.samples import FIT, SIZE, assert_detects, decoder_for, heads_for
from tests.reference.detection import sigmoid

FAMILIES = ["yolov8", "yolo26", "yolov5", "yolox", "ssd", "detr", "decoded"]
WITH_EXTRAS = ("yolov8", "yolo26")


def class_heads(heads):
    return heads.get("scores", heads["boxes"])


def checked(family, heads):
    """Every test uses the same options, so that each family is compiled once."""
    options = {} if family in ("yolo26", "detr") else {"iou": 0.45}
    decoder = decoder_for(family, limit=50, **options)
    found = decoder(**heads, fit=FIT)
    assert_detects(found, decoder, heads, FIT)
    return found


def sample(family, seed=0):
    return heads_for(family, seed, extras=family in WITH_EXTRAS)


@pytest.mark.parametrize("family", FAMILIES)
def test_random_heads(family):
    for seed in range(3):
        found = checked(family, sample(family, seed))
        assert len(found["boxes"]) > 10
        assert "masks" not in found or 0.02 < found["masks"].mean() < 0.5


@pytest.mark.parametrize("family", FAMILIES)
def test_equal_scores_keep_the_publishers_order_and_the_lowest_class(family):
    heads = sample(family)
    for head in class_heads(heads):
        if family in ("ssd", "detr"):
            # Equal rows, since a softmax may round in another way when its classes change places.
            rows = head.reshape(-1, 5)
            rows[:] = np.where(rows[:, :1] > 0, [0, 2, 2, 1, 0], [0, 1, 3, 3, 0])
        else:
            head[:] = np.where(head > -1.5, 1, -5)
    if family == "yolox":
        for head in heads["boxes"]:
            head[..., 4] = 2
    scores = checked(family, heads)["scores"]
    assert len(set(scores)) <= 2 < 10 < len(scores)


@pytest.mark.parametrize("family", FAMILIES)
def test_nan_scores_never_pass(family):
    heads, rng = sample(family), np.random.default_rng(1)
    for head in class_heads(heads):
        is_nan = rng.random(head.shape) < 0.1
        if family == "yolov5":
            is_nan.reshape(-1, 10)[:, :4] = False
        head[is_nan] = np.nan
    assert len(checked(family, heads)["scores"]) > 5
    for head in class_heads(heads):
        head[:] = np.nan
    assert len(checked(family, heads)["scores"]) == 0


@pytest.mark.parametrize("family", WITH_EXTRAS)
def test_an_empty_result_keeps_its_shapes(family):
    heads = sample(family)
    for head in heads["scores"]:
        head[:] = -np.inf
    shapes = [each.shape for each in checked(family, heads).values()]
    assert shapes == [(0, 4), (0,), (0,), (0, 2, 3), (0, 16, 24)]


def test_yolo26_gives_a_cell_once_for_each_class():
    heads = sample("yolo26")
    heads["scores"][1][0, 2, 3] = [9, np.nan, 11, -9, 9]
    found = checked("yolo26", heads)
    assert found["classes"][:3].tolist() == [2, 0, 4]
    assert (found["boxes"][:3] == found["boxes"][0]).all()


@pytest.mark.parametrize("family", ["yolov5", "yolox", "detr"])
def test_probabilities_get_no_second_activation(family):
    heads, decoder = heads_for(family), decoder_for(family, "probabilities")
    for head in class_heads(heads):
        head[:] = sigmoid(head)
    assert assert_detects(decoder(**heads), decoder, heads) > 10


def test_ssd_takes_its_levels_already_joined():
    heads = sample("ssd")
    joined = {
        role: [np.concatenate([head.reshape(1, -1, channels) for head in heads[role]], axis=1)]
        for role, channels in (("boxes", 4), ("scores", 5))
    }
    assert checked("ssd", joined)["boxes"].tolist() == checked("ssd", heads)["boxes"].tolist()


def test_a_score_equal_to_the_confidence_does_not_pass():
    decoder = sk.BoxDecoder("decoded", SIZE, "probabilities", confidence=0.3)
    scores = np.float32([[[0.3], [np.nextafter(np.float32(0.3), np.float32(1))]]])
    found = decoder(np.float32([[[5, 5, 2, 2], [20, 10, 4, 6]]]), scores)
    assert found["boxes"].tolist() == [[18, 7, 22, 13]]


def test_heads_may_be_any_float_type_and_any_view():
    decoder, heads = decoder_for("decoded"), heads_for("decoded")
    (boxes,), (scores,) = heads.values()
    boxes, scores = boxes.astype(np.float64), np.asfortranarray(scores, np.float16)
    assert assert_detects(decoder(boxes, scores), decoder, {"boxes": [boxes], "scores": [scores]})


def test_a_later_call_leaves_an_earlier_result_alone():
    first = checked("decoded", sample("decoded", 0))
    before = {name: each.tolist() for name, each in first.items()}
    checked("decoded", sample("decoded", 1))
    assert {name: each.tolist() for name, each in first.items()} == before
