import numpy as np
import pytest

import sima_kernels as sk
from tests.harness import refused
from tests.images import drawing
from tests.reference import assert_same_bits, images
from tests.reference.guard import SIDES, guarded

IMAGE = drawing.pixels(np.random.default_rng(0), (40, 50, 3))


@pytest.mark.parametrize(
    ("shape", "dtype", "size"),
    [
        ((40, 50, 3), "uint8", (12, 19)),
        ((40, 50, 2), "uint8", (12, 7)),
        ((9, 8), "uint8", (3, 5)),
        ((40, 1), "uint8", (5, 3)),
        ((7, 9, 4), "uint8", (30, 13)),
        ((40, 50, 3), "float16", (12, 5)),
    ],
)
def test_each_box_has_the_bits_of_resize(shape, dtype, size):
    rng = np.random.default_rng(0)
    image, boxes = drawing.pixels(rng, shape, dtype), drawing.boxes(rng, 60, *shape[:2])
    if dtype != "uint8":
        image[20, 20] = np.inf
    boxes[:3] = [(1, 1, 1 + k * size[1], 1 + k * size[0]) for k in (1, 2, 3)]
    boxes[3:5] = (-(2**63), -(2**40), 2**63 - 1, 2**32), (2**32, 2**32, 2**32 + 5, 2**32 + 5)
    expected = images.crop_resize(image, boxes, size)
    for side in SIDES:
        out = guarded(np.ones_like(expected), side)
        sk.crop_resize(guarded(image, side), guarded(boxes, side), size, out=out)
        assert_same_bits(out, expected)


def test_boxes_may_be_a_list_or_none_at_all():
    crops = sk.crop_resize(IMAGE, [[5, 8, 30, 21]], (4, 4))
    assert_same_bits(crops, images.resize(IMAGE[8:21, 5:30], (4, 4))[None])
    assert sk.crop_resize(IMAGE, [], (4, 4)).shape == (0, 4, 4, 3)


def test_crops_of_a_batch_of_frames():
    rng, frame = np.random.default_rng(0), {"height": 20, "width": 30, "format": "nv12"}
    frame["color"] = "bt709"
    buffers = drawing.pixels(rng, (2, 900))
    boxes = np.stack([drawing.boxes(rng, 3, 20, 30).clip(0) for _ in buffers]).astype(np.uint16)
    crop = sk.vmap(lambda x, b: sk.crop_resize(sk.to_rgb(x, sk.Frame(**frame)), b, (8, 16)))
    each = [
        images.crop_resize(images.to_rgb(x, **frame), b, (8, 16)) for x, b in zip(buffers, boxes)
    ]
    assert_same_bits(crop(buffers, boxes), np.stack(each))


@pytest.mark.parametrize(
    ("image", "boxes", "field", "words"),
    [
        (IMAGE, [[0.5, 0, 4, 4]], "inputs[1].dtype", "round them"),
        (IMAGE, [0, 0, 4, 4], "inputs[1].shape", "x1, y1, x2, y2"),
        (IMAGE, [[0, 0, 4, 4], [1]], "boxes", "not an array"),
        (None, [[0, 0, 4, 4]], "image", "got NoneType"),
        (IMAGE.T, [[0, 0, 4, 4]], "inputs[0].shape", "at most 4 channels"),
        (IMAGE[:0], [[0, 0, 4, 4]], "inputs[0].shape", "no pixels"),
        (IMAGE.view(np.int8), [[0, 0, 4, 4]], "inputs[0].dtype", "uint8 or float"),
    ],
)
def test_errors_name_the_operand(image, boxes, field, words):
    with refused(words, field=field):
        sk.crop_resize(image, boxes, (4, 4))
