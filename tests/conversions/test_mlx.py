"""Weights quantized by MLX decode to MLX's values."""

import numpy as np
import pytest

from tests.harness import dequant_plan, spec
from tests.reference import assert_same_bits, dtypes

mx = pytest.importorskip("mlx.core")
SHAPE = (6, 256)


def weights():
    rng = np.random.default_rng(0)
    return mx.array((rng.normal(size=SHAPE) * 10.0 ** np.arange(-3, 3)[:, None]).astype(np.float32))


def decode(words, dtype, **params):
    plan = dequant_plan(spec(SHAPE, dtype), axis=-1, **params)
    return plan.run(np.array(words).tobytes())


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_affine(bits):
    words, scales, biases = mx.quantize(weights(), group_size=64, bits=bits)
    expected = mx.dequantize(words, scales, biases, group_size=64, bits=bits)
    params = {"scale": np.array(scales), "bias": np.array(biases), "block_size": 64}
    assert_same_bits(decode(words, f"uint{bits}", **params), np.array(expected))


@pytest.mark.parametrize(
    ("mode", "dtype", "scale_dtype", "block_size"),
    [
        ("mxfp4", "float4_e2m1fn", "float8_e8m0fnu", 32),
        ("mxfp8", "float8_e4m3fn", "float8_e8m0fnu", 32),
        ("nvfp4", "float4_e2m1fn", "float8_e4m3fn", 16),
    ],
)
def test_small_floats(mode, dtype, scale_dtype, block_size):
    words, scales = mx.quantize(weights(), mode=mode)
    expected = mx.dequantize(words, scales, mode=mode, dtype=mx.float32)
    scale = np.array(scales).view(dtypes.numpy_dtype(scale_dtype))
    assert_same_bits(decode(words, dtype, scale=scale, block_size=block_size), np.array(expected))
