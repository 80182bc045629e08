import pickle

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.errors import translated
from tests.harness import refused
from tests.images import drawing
from tests.reference import assert_same_bits, images

IMAGE = drawing.pixels(np.random.default_rng(0), (30, 47, 3))
LETTERBOX = sk.Fit((30, 47), (32, 32), "letterbox")
BORDERLESS = sk.Fit((30, 47), (60, 94), "letterbox")
HD = sk.Fit((1080, 1920), (640, 640), "letterbox")


@pytest.mark.parametrize(
    ("source", "target", "mode", "shorter_side", "size", "offset"),
    [
        ((1080, 1920), (640, 640), "stretch", None, (640, 640), (0, 0)),
        ((1080, 810), (640, 640), "letterbox", None, (640, 480), (0, 80)),
        ((427, 640), (1024, 1024), "letterbox", None, (683, 1024), (170, 0)),
        ((721, 1280), (640, 640), "letterbox", None, (360, 640), (140, 0)),
        ((723, 1280), (640, 640), "letterbox", None, (362, 640), (139, 0)),
        ((1, 5000), (640, 640), "letterbox", None, (1, 640), (319, 0)),
        ((723, 1280), (640, 640), "letterbox_top_left", None, (361, 640), (0, 0)),
        ((427, 640), (1024, 1024), "letterbox_sima", None, (684, 1024), (170, 0)),
        ((1920, 1080), (640, 640), "letterbox_sima", None, (640, 360), (0, 140)),
        ((375, 500), (224, 224), "crop", 256, (256, 341), (-16, -58)),
        ((500, 373), (224, 224), "crop", 256, (343, 256), (-60, -16)),
        ((375, 500), (224, 224), "crop", None, (224, 298), (0, -37)),
        ((375, 500), (100, 400), "crop", None, (300, 400), (-100, 0)),
    ],
)
def test_each_mode_rounds_as_its_publisher_does(source, target, mode, shorter_side, size, offset):
    fit = sk.Fit(source, target, mode, shorter_side=shorter_side)
    assert (fit.size, fit.offset) == (size, offset)


@pytest.mark.parametrize("fill", [114, (1, 2, 3)])
def test_a_letterbox_is_the_picture_in_a_border(fill):
    fit, expected = LETTERBOX.model_copy(update={"fill": fill}), np.empty((32, 32, 3), np.uint8)
    expected[...] = fill
    expected[6:26] = images.resize(IMAGE, (20, 32))
    out = np.zeros_like(expected)
    assert fit.image(IMAGE, out=out) is out
    assert_same_bits(out, expected)
    planes = np.stack([IMAGE.transpose(2, 0, 1)] * 2)
    assert_same_bits(fit.image(planes, axes=(2, 3)), np.stack([expected.transpose(2, 0, 1)] * 2))


def test_a_crop_is_the_centre_of_the_picture():
    fit = sk.Fit((30, 47), (16, 16), "CROP", "cubic_antialias", shorter_side=20)
    expected = images.resize(IMAGE, (20, 31), "cubic_antialias")[2:18, 8:24]
    assert_same_bits(sk.vmap(fit.image)(IMAGE[None]), expected[None])
    assert_same_bits(fit.points([[0, 0]]), np.float32([[8, 2]]) / np.float32([31 / 47, 20 / 30]))


def test_boxes_and_points_return_to_the_source():
    boxes = np.float32([[0, 140, 320, 320], [-9, 0, 700, 640]])
    assert_same_bits(HD.boxes(boxes), np.float32([[0, 0, 960, 540], [0, 0, 1920, 1080]]))
    assert_same_bits(HD.points([[[320, 100, 0.25]]]), np.float64([[[960, -120, 0.25]]]))
    for count in (2, 0):
        assert sk.jit(HD.boxes, shapeless=True)(boxes[:count]).shape == (count, 4)


def test_an_empty_list_is_no_boxes_or_points():
    assert (HD.boxes([]).shape, HD.points(()).shape) == ((0, 4), (0, 2))


def test_each_axis_has_its_own_gain():
    assert_same_bits(LETTERBOX.points([32, 26]), np.float32([47, 30]))


def test_restore_undoes_the_letterbox():
    logits = drawing.pixels(np.random.default_rng(0), (8, 8, 5), "float32")
    expected = images.resize(images.resize(logits, (32, 32))[6:26], (30, 47))
    assert_same_bits(LETTERBOX.restore(logits, axes=(0, 1)), expected)


def test_a_traced_fit_survives_json():
    plan = sk.jit(LETTERBOX.image).plan(sk.TensorSpec.of(IMAGE))
    assert_same_bits(sk.loads(plan.to_json()).run(IMAGE)["output"], LETTERBOX.image(IMAGE))


def test_fits_are_values():
    fit = sk.Fit([4, 2], np.array([4, 4]), "letterbox", fill=[0.0, -np.inf])
    assert (
        fit == pickle.loads(pickle.dumps(fit)) == sk.Fit.model_validate_json(fit.model_dump_json())
    )
    assert fit != fit.model_copy(update={"fill": [-0.0, -np.inf]})


@pytest.mark.parametrize(
    ("call", "field", "words"),
    [
        (lambda: LETTERBOX.image(IMAGE[1:]), "x", "(29, 47)"),
        (lambda: LETTERBOX.image(IMAGE.T), "axes", "is required"),
        (lambda: LETTERBOX.image(IMAGE, axes=1), "axes", "two numbers"),
        (lambda: sk.Fit((30, 47), (8, 8), "letterbox", fill=(1, 2)).image(IMAGE), "fill", "3 chan"),
        (lambda: sk.Fit((30, 47), (8, 8), "letterbox", fill=300).image(IMAGE), "fill", "uint8"),
        (lambda: BORDERLESS.model_copy(update={"fill": (1, 2)}).image(IMAGE), "fill", "3 chan"),
        (lambda: BORDERLESS.model_copy(update={"fill": 300}).image(IMAGE), "fill", "uint8"),
        (lambda: sk.Fit((30, 47), (8, 8), "crop").restore(IMAGE), "mode", "crop"),
        (lambda: HD.boxes(np.zeros((3, 1))), "b", "x1, y1, x2, y2"),
        (lambda: HD.boxes(None), "b", "got NoneType"),
        (lambda: HD.points([[1, 2], [3]]), "p", "not an array"),
        (lambda: HD.points(np.zeros((3, 4))), "p", "x and y"),
        (lambda: sk.Fit((9, 9), (8, 8), "letterbox", shorter_side=8), "shorter_side", "only for"),
        (lambda: sk.Fit((9, 9), (8, 8), "crop", shorter_side=7), "shorter_side", "does not cover"),
        (lambda: sk.Fit((1, 30_000), (8, 8), "crop"), "target", "limit"),
        (lambda: sk.Fit((9, 9, 3), (8, 8), "crop"), "source", "height and width"),
        (lambda: sk.Fit((9, 9), (8, 8), "leterbox"), "mode", "did you mean 'letterbox'"),
    ],
)
def test_errors_name_the_field(call, field, words):
    with refused(words, field=field), translated():
        call()


def test_a_shapeless_trace_still_refuses_another_source():
    image = sk.jit(LETTERBOX.image, shapeless=True)
    image(IMAGE)
    with refused("the Fit's source"):
        image(IMAGE[1:])
