"""Narrow codes with zero points of 32 or 64 bits."""

from typing import get_args

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ir.rounding import Rounding
from tests.functions.samples import sample
from tests.reference import arithmetic, assert_same_bits


@pytest.mark.parametrize("codes", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_difference_is_rounded_once(codes, dtype):
    rng = np.random.default_rng(0)
    edges = [0, -1, 2**31 - 1, -(2**31), 2**24 + 1, -(2**24) - 1, 65535, 65536, -65536]
    drawn = rng.integers(-(2**31), 2**31, 500) >> rng.integers(0, 24, 500)
    zero_points = np.array([*edges, *drawn], dtype)
    x = sample((len(zero_points), 48), codes)
    dequantize = sk.jit(lambda x, zero_points: sk.dequantize(x, 1.0, zero_points, axis=0))
    expected = (x - zero_points[:, None].astype(np.float64)).astype(np.float32)
    assert_same_bits(dequantize(x, zero_points), expected)
    values = {
        each.type.name
        for each in dequantize.plan(x, zero_points).program.jobs[-1].code.instructions
    }
    assert dtype == "int64" or "float64" not in values  # Its range is checked in float64.


@pytest.mark.parametrize("rounding", get_args(Rounding))
@pytest.mark.parametrize("codes", ["int8", "uint16"])
def test_quantizing_adds_a_wide_zero_point_exactly(codes, rounding):
    rng = np.random.default_rng(0)
    edges = [0, 2**31 - 1, -(2**31), 2**24 + 1, -(2**24) - 1, -(2**23) - 1, 65535, -65536]
    zero_points = np.int32(
        [*edges, *rng.integers(-(2**31), 2**31, 200) >> rng.integers(0, 31, 200)]
    )
    # Most values all but cancel their zero point, and many are ties.
    x = (rng.integers(-600, 600, (len(zero_points), 48)) / 2 - zero_points[:, None]).astype("f4")
    x[:, :5] = np.nan, np.inf, -np.inf, 3e38, 0.49999997
    options = {"dtype": codes, "axis": 0, "rounding": rounding}
    quantize = sk.jit(lambda x, zero_points: sk.quantize(x, 1.0, zero_points, **options))
    expected = arithmetic.quant(x, scale=np.float32(1), zero_point=zero_points, **options)
    assert_same_bits(quantize(x, zero_points), expected)
    code = quantize.plan(x, zero_points).program.jobs[-1].code
    assert "float64" not in {each.type.name for each in code.instructions}
