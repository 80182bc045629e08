"""The camera, segmentation and detector examples against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sima_kernels as sk
from examples import camera, detector, segmentation
from tests.detection.samples import assert_detects
from tests.reference import images


def random_bytes(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def test_camera_gives_the_tiles_of_the_normalised_letterbox():
    buffer, rgb = random_bytes(1620, 1920), np.full((640, 640, 3), 114, np.float32)
    rgb[140:500] = images.resize(images.to_rgb(buffer, 1080, 1920, "nv12", "bt709"), (360, 640))
    normalised = (rgb / np.float32(255) - camera.MEAN) / camera.DEVIATION
    codes = (np.rint(normalised * np.float32(53.6)) - 14).clip(-128, 127)
    tiles = codes.astype(np.int8).reshape(20, 32, 5, 128, 3).transpose(0, 2, 1, 3, 4)
    assert_array_equal(camera.preprocess(buffer).view(np.int8), tiles.ravel(), strict=True)


def test_segmentation_gives_the_first_best_class_whatever_the_padding_holds():
    blocks = random_bytes(128, 2, 2, 256, 16)  # tile, channel block, row, column, channel
    codes = blocks.view(np.int8).transpose(0, 2, 3, 1, 4).reshape(256, 256, 32)
    expected = codes[..., :21].argmax(-1).astype(np.uint8)
    assert (codes.argmax(-1) != expected).any(), "the padding should hold larger codes"
    assert_array_equal(segmentation.classes(blocks.ravel()), expected, strict=True)


@pytest.mark.parametrize(
    ("function", "shape"),
    [(camera.preprocess, (1620, 1920)), (segmentation.classes, (256 * 256 * 32,))],
    ids=["camera", "segmentation"],
)
def test_needs_no_workspace(function, shape):
    assert function.plan(sk.TensorSpec(shape=shape, dtype="uint8")).workspace_bytes == 0


@pytest.mark.parametrize("objects", [0, 9])
def test_detector_finds_the_confident_cells(objects):
    box_codes, score_codes = detector.made_up_heads(objects)
    heads = {
        "boxes": [(codes + 56.0) * 0.12 for codes in box_codes],
        "scores": [(codes - 90.0) * 0.15 for codes in score_codes],
    }
    found = detector.detect(box_codes, score_codes)
    assert assert_detects(found, detector.DECODER, heads, detector.FIT) == objects
