"""The camera, segmentation and detector examples against NumPy."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sima_kernels as sk
from examples import camera, detector, segmentation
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


@pytest.mark.parametrize("objects", [0, 1, 37])
def test_detector_gives_the_confident_anchors(objects):
    score_codes, box_codes = detector.made_up_outputs(objects)
    scores = (score_codes.astype(np.float32) + 128) * np.float32(1 / 255)
    boxes = (box_codes.astype(np.float32) + 125) * np.float32(2.6)
    passed = scores.max(-1) > 0.5
    assert passed.sum() == objects
    expected = boxes[passed], scores.max(-1)[passed], scores.argmax(-1)[passed]
    for got, want in zip(detector.detect(score_codes, box_codes), expected, strict=True):
        assert_array_equal(got, want, strict=True)


COUNT_KERNELS = """
from examples import detector
from sima_kernels.runtime.kernels import compiled_count

for objects in (20, 0, 1, 2, 3, 4, 7, 15, 16, 17, 64, 300, 1000, detector.ANCHORS):
    boxes, _, _ = detector.detect(*detector.made_up_outputs(objects))
    print(len(boxes), compiled_count())
"""


def test_detector_compiles_nothing_as_the_number_of_boxes_varies(tmp_path):
    # A new process and an empty cache, since a kernel left by another test would not be counted.
    printed = subprocess.check_output(
        [sys.executable, "-c", COUNT_KERNELS],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"SIMA_KERNELS_CACHE_DIR": str(tmp_path)},
        text=True,
    )
    kernels_by_boxes = dict(map(int, line.split()) for line in printed.splitlines())
    assert {0, 1, detector.ANCHORS} <= kernels_by_boxes.keys()
    assert kernels_by_boxes[20] > 0
    assert kernels_by_boxes == dict.fromkeys(kernels_by_boxes, kernels_by_boxes[20])
