"""Comparison by bit pattern."""

import numpy as np


def assert_same_bits(actual, expected):
    """Require one shape, dtype and bit pattern; any NaN equals any other, but -0 is not +0."""
    __tracebackhide__ = True
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    unsigned = f"u{actual.itemsize}"
    differs = actual.view(unsigned) != expected.view(unsigned)
    if "float" in actual.dtype.name:
        with np.errstate(invalid="ignore"):
            differs &= ~(np.isnan(actual) & np.isnan(expected))
    if differs.any():
        index = tuple(np.argwhere(differs)[0].tolist())
        raise AssertionError(
            f"{differs.sum()} of {differs.size} elements differ, first at {index}: "
            f"got {actual[index]!r} ({actual.view(unsigned)[index]:#x}), "
            f"expected {expected[index]!r} ({expected.view(unsigned)[index]:#x})"
        )
