"""Options and heads that do not fit, and the errors that name them."""

import pickle

import numpy as np
import pytest

import sima_kernels as sk
from tests.detection.samples import PRIORS, SIZE, decoder_for, heads_for


def refusal(function, *args, **options):
    with pytest.raises(sk.KernelError) as caught:
        function(*args, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("family", "options", "words"),
    [
        ("yolo26", {"iou": 0.7}, "iou: has no meaning for yolo26"),
        ("detr", {"iou": 0.5}, "iou: has no meaning for detr"),
        ("yolov8", {"iou": 45}, "iou"),
        ("yolov8", {"confidence": 25}, "confidence"),
        ("yolov8", {"confidence": float("nan")}, "confidence"),
        ("yolov8", {"limit": 0}, "limit"),
        ("yolov8", {"scores": "logit"}, "did you mean 'logits'"),
        ("yolo8", {}, "use one of yolov8,"),
        ("rtdetr", {}, "use one of yolov8,"),
        ("YOLO11", {}, "give 'yolov8'"),
        ("yolov9", {}, "give 'yolov8'"),
        ("yolov8", {"priors": PRIORS}, "priors: is only for ssd"),
        ("yolov5", {"anchors": None}, "anchors: is required"),
        ("yolov5", {"anchors": [[10, 13, 16, 30]]}, "anchors: has the shape (1, 4)"),
        ("yolov5", {"anchors": [[[10, 0]]]}, "anchors: every width and height"),
        ("ssd", {"priors": None}, "priors: is required"),
        ("ssd", {"priors": PRIORS * 300}, "priors: must run from 0 to about 1"),
        ("ssd", {"priors": PRIORS * np.nan}, "finite"),
    ],
)
def test_wrong_options(family, options, words):
    with pytest.raises(ValueError) as caught:
        decoder_for(family, **options)
    assert words in str(caught.value)


def test_scores_has_no_default():
    with pytest.raises(ValueError, match="scores"):
        sk.BoxDecoder("yolov8", SIZE)


@pytest.mark.parametrize("family", ["YOLOv8", "yolov5", "ssd", "detr"])
def test_a_decoder_survives_json_and_pickle(family):
    decoder = decoder_for(family)
    assert decoder.iou == (None if family == "detr" else 0.7)
    assert sk.BoxDecoder.model_validate_json(decoder.model_dump_json()) == decoder
    assert hash(pickle.loads(pickle.dumps(decoder))) == hash(decoder)
    assert decoder != decoder.model_copy(update={"confidence": 0.5})


def changed(role, level, change):
    def edit(heads):
        heads[role][level] = change(heads[role][level])

    return edit


def reverse_levels(heads):
    for levels in heads.values():
        levels.reverse()


def without_a_channel(head):
    return head[..., 1:]


@pytest.mark.parametrize(
    ("family", "edit", "start", "words"),
    [
        ("yolov8", changed("boxes", 1, without_a_channel), "boxes[1]", "64 channels"),
        ("yolov8", changed("boxes", 0, lambda x: x.transpose(0, 3, 1, 2)), "boxes[0]", "last"),
        ("yolov8", changed("boxes", 2, lambda x: x[0]), "boxes[2]", "(1, height, width,"),
        ("yolov8", changed("boxes", 0, lambda x: x.repeat(2, 0)), "boxes[0]", "(1, height,"),
        ("yolov8", changed("boxes", 0, lambda x: x[:, 1:]), "boxes[0]", "does not divide"),
        ("yolov8", changed("boxes", 0, lambda x: x[:, ::2]), "boxes[0]", "does not divide"),
        ("yolov8", changed("scores", 1, lambda x: x.astype("i1")), "scores[1]", "dequantize"),
        ("yolov8", changed("scores", 2, without_a_channel), "scores[2]", "5 channels of"),
        ("yolov8", changed("scores", 0, lambda x: x[..., :0]), "scores[0]", "empty"),
        ("yolov8", changed("scores", 1, lambda x: x[:, :2]), "scores[1]", "cells of boxes[1]"),
        ("yolov8", changed("scores", 1, lambda x: "head"), "scores[1]", ""),
        ("yolov8", changed("keypoints", 0, without_a_channel), "keypoints[0]", "3 channels"),
        ("yolov8", changed("prototypes", 0, without_a_channel), "prototypes", "7 coefficients"),
        ("yolov8", reverse_levels, "boxes[1]", "finest level first"),
        ("yolov8", lambda heads: heads["scores"].pop(), "scores", "3 levels"),
        ("yolov8", lambda heads: heads.pop("scores"), "scores", "required"),
        ("yolov8", lambda heads: heads.pop("prototypes"), "prototypes", "required"),
        ("yolov8", lambda heads: heads.pop("coefficients"), "coefficients", "required"),
        ("yolov8", lambda heads: [each.clear() for each in heads.values()], "boxes", "required"),
        ("yolo26", lambda heads: heads.update(heads_for("yolov8")), "boxes[0]", "4 channels"),
        ("yolox", changed("boxes", 0, without_a_channel), "boxes[0]", "objectness"),
        ("yolox", lambda heads: heads.update(keypoints=heads["boxes"]), "keypoints", "only for"),
        ("yolov5", lambda heads: heads.update(scores=heads["boxes"]), "scores", "joint"),
        ("yolov5", lambda heads: heads["boxes"].pop(), "boxes", "3 levels of anchors"),
        (
            "yolov5",
            lambda heads: heads.update(boxes=heads_for("yolox")["boxes"]),
            "boxes[0]",
            "2 *",
        ),
        ("ssd", reverse_levels, "boxes[1]", "finest level first"),
        ("ssd", changed("boxes", 1, without_a_channel), "boxes[1]", "4 channels for each"),
        ("ssd", changed("scores", 1, lambda x: x[..., 3:]), "scores[1]", "3 anchors"),
        ("ssd", lambda heads: [each.pop() for each in heads.values()], "boxes", "270 priors"),
        ("detr", changed("scores", 0, lambda x: x[..., :1]), "scores", "background"),
        ("decoded", changed("boxes", 0, lambda x: x.transpose(0, 2, 1)), "boxes", "4 channels"),
    ],
)
def test_heads_that_do_not_fit_are_named(family, edit, start, words):
    heads = heads_for(family, extras=family == "yolov8")
    edit(heads)
    message = refusal(decoder_for(family), **heads)
    assert message.startswith(f"{start}: ")
    assert words in message


@pytest.mark.parametrize("fit", [sk.Fit((9, 9), SIZE[::-1], "stretch"), (1080, 1920), [9, 9]])
def test_a_fit_must_end_at_the_size(fit):
    assert refusal(decoder_for("yolov8"), **heads_for("yolov8"), fit=fit).startswith("fit: ")


def planned(family, scores, level, **params):
    """A trace in which one class head is dequantized from int8 in this way."""
    heads, role = heads_for(family), "boxes" if family == "yolov5" else "scores"
    heads[role][level] = heads[role][level].astype(np.int8)

    def detect(heads):
        heads[role][level] = sk.dequantize(heads[role][level], **params).astype("float32")
        return decoder_for(family, scores)(**heads)

    return sk.jit(detect).plan(heads)


@pytest.mark.parametrize(
    ("family", "holds", "params"),
    [
        ("yolov8", "logits", {"scale": 0.145, "zero_point": 93}),
        ("yolov8", "logits", {"scale": 0.1, "zero_point": 127}),
        ("yolov8", "probabilities", {"scale": 1 / 255, "zero_point": -128}),
        ("yolov8", "probabilities", {"divisor": 620, "zero_point": -128}),
        ("yolov8", "probabilities", {"scale": 1 / 127}),
        ("yolov8", "probabilities", {"scale": [1 / 255] * 5, "zero_point": [-128] * 5, "axis": 3}),
        ("yolov5", "logits", {"scale": 0.1, "dtype": "bfloat16"}),
        ("ssd", "logits", {"scale": 0.05, "zero_point": -128}),
        ("ssd", "probabilities", {"scale": 1 / 256, "zero_point": -128}),
    ],
)
def test_the_range_of_codes_must_suit_the_scores(family, holds, params):
    assert planned(family, holds, 1, **params).varying_outputs
    other = "logits" if holds == "probabilities" else "probabilities"
    message = refusal(planned, family, other, 1, **params)
    assert message.startswith("boxes[1]: " if family == "yolov5" else "scores[1]: ")
    assert f"scores={holds!r}" in message


def test_probabilities_may_share_their_codes_with_boxes_in_pixels():
    def detect(codes, scores):
        rows = sk.dequantize(codes, 0.4, -128).transpose(0, 2, 1)
        return decoder_for("decoded", scores)(rows[..., :4], rows[..., 4:])

    plan, codes = sk.jit(detect).plan, np.zeros((1, 9, 70), np.int8)
    assert plan(codes, "probabilities").varying_outputs
    assert refusal(plan, codes, "logits").startswith("scores: its codes run from 0 to 102")


def test_decoded_boxes_must_be_in_pixels():
    def detect(codes, factor=None):
        rows = sk.dequantize(codes, 1 / 250, -128).transpose(0, 2, 1)
        boxes = rows[..., :4] * factor if factor else rows[..., :4]
        return decoder_for("decoded", "probabilities")(boxes, rows[..., 4:])

    plan, codes = sk.jit(detect).plan, np.zeros((1, 9, 70), np.int8)
    assert refusal(plan, codes).startswith("boxes: its codes run from 0 to 1.02")
    assert plan(codes, 64).varying_outputs


def test_a_head_cannot_vary_in_length():
    def detect(boxes, scores):
        passed = scores[0, :, 0] > 0
        return decoder_for("decoded")(boxes[:, passed], scores[:, passed])

    heads = heads_for("decoded")
    message = refusal(sk.jit(detect).plan, heads["boxes"][0], heads["scores"][0])
    assert message.startswith("boxes: ") and "cannot vary" in message
