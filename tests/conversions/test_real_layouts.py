"""Layouts that accelerators really use, in both directions."""

import numpy as np
import pytest

import sima_kernels as sk
from tests.harness import (
    cast_plan,
    cblocks,
    check,
    dequant_plan,
    hwc_tiles,
    nchw,
    quant_plan,
    spec,
)

DEPTH_TILES = sk.MlaTiled(axes=(1, 2, 3, 4), tile_shape=(2, 3, 4, 5), channels="compact")
LAYOUTS = {
    "camera columns": ((64, 640, 3), hwc_tiles((64, 13, 3))),
    "clipped both ways": ((50, 100, 2), hwc_tiles((39, 42, 2))),
    "padded cells": ((9, 11, 21), hwc_tiles((4, 11, 21), "pad_to_16")),
    "depth and batch": ((2, 3, 7, 9, 12), DEPTH_TILES),
    "4 of 16 channels": ((20, 20, 4), cblocks((1, 20, 4))),
    "channel tiles": ((2, 20, 20, 40), cblocks((16, 16, 16))),
    "channel tiles innermost": ((20, 20, 72), cblocks((8, 20, 32), channel_tiles="innermost")),
    "RKNN": ((1, 80, 9, 10), nchw("NCHW16c", (1, 96, 9, 10))),
    "HWC8": ((2, 21, 5, 7), nchw("NHWC8c")),
    "Ethos-U": ((1, 35, 5, 18), nchw("NHCW16c")),
    "crouton": ((1, 35, 9, 10), nchw("NHWC8h8w32c")),
}
layouts = pytest.mark.parametrize(("shape", "layout"), LAYOUTS.values(), ids=LAYOUTS)


def check_one_pass(plan):
    assert plan.workspace_bytes == 0
    check(plan)


@layouts
def test_int8(shape, layout):
    codes = spec(shape, "int8", layout)
    check_one_pass(dequant_plan(codes, scale=0.0946, zero_point=75))
    check_one_pass(quant_plan(spec(shape, "float32"), codes, multiplier=3.3, zero_point=-9))


@layouts
def test_two_byte_elements(shape, layout):
    halves = spec(shape, "bfloat16", layout)
    check_one_pass(cast_plan(halves, "float32"))
    check_one_pass(cast_plan(spec(shape, "float32"), halves))


def test_four_byte_planes():
    codes = spec((1, 100, 4), "int32", cblocks((1, 100, 4)))
    check_one_pass(dequant_plan(codes, divisor=512, zero_point=-127_357))
    check_one_pass(cast_plan(spec(codes.shape, "int32"), codes))


def test_parameters_follow_the_logical_axis_through_tiles():
    shape, layout = LAYOUTS["channel tiles innermost"]
    codes = spec(shape, "int8", layout)
    check(dequant_plan(codes, scale=np.arange(1.0, 73), axis=-1))
    scale = np.arange(1.0, 20 * 20 * 8 + 1).reshape(20, 20, 8)
    check(dequant_plan(codes, scale=scale, axis=2, block_size=10))


def test_tilings_that_nest_meet_in_one_pass():
    source = spec((32, 32, 32), "int8", cblocks((16, 16, 16)))
    check_one_pass(cast_plan(source, spec(source.shape, "int8", hwc_tiles((8, 32, 32)))))


def test_tilings_that_do_not_nest():
    source = spec((100, 130, 20), "bfloat16", hwc_tiles((39, 42, 20)))
    check(cast_plan(source, spec(source.shape, "bfloat16", cblocks((16, 16, 16)))))
