"""The pooling and convolution examples against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

from examples import int8_convolution, pooling


@pytest.fixture
def image():
    """Whole numbers, so that sums are exact in any order; most are negative."""
    return np.random.default_rng(0).integers(-1000, 100, (13, 18, 19)).astype(np.float32)


def windows(image, size, stride=1):
    return sliding_window_view(image, (size, size), axis=(0, 1))[::stride, ::stride]


def test_max_pool(image):
    expected = windows(image, 3, 2).max(axis=(-2, -1))
    assert_array_equal(pooling.max_pool(image), expected, strict=True)


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 1)])
def test_average_pool(image, size, stride):
    expected = windows(image, size, stride).sum(axis=(-2, -1)) / np.float32(size * size)
    assert_array_equal(pooling.average_pool(image, size, stride), expected, strict=True)


def test_convolution_sums_exactly_then_dequantizes():
    image, weights, scales, biases = layer = int8_convolution.made_up_layer(11, 5, 19)
    sums = np.einsum("yxcij,ijcf->yxf", windows(image, 3), weights, dtype=np.int64)
    assert np.abs(sums).max() > 2**15, "the sums should not fit a narrower type"
    expected = sums.astype(np.float32) * scales + biases
    assert_array_equal(int8_convolution.convolve(*layer), expected, strict=True)
