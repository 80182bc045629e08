"""Narrow codes with zero points of 32 or 64 bits."""

import numpy as np
import pytest

import sima_kernels as sk
from tests.functions.samples import sample
from tests.reference import assert_same_bits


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
