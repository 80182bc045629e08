"""Seeded inputs for the tests of functions and tracing."""

import numpy as np

# One below, at and one above the vector widths, then the blocks of the summation tree.
SHORT_LENGTHS = (1, 2, 3, 15, 16, 17, 31, 32, 33, 63, 64, 65)
LONG_LENGTHS = (511, 512, 513, 1023, 1024, 1025, 2047, 2048, 2049)
LENGTHS = SHORT_LENGTHS + LONG_LENGTHS


def sample(shape, dtype="float32", seed=0):
    """Integers cover their whole range; floats are standard normal."""
    rng = np.random.default_rng(seed)
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype=dtype, endpoint=True)
    return rng.standard_normal(shape).astype(dtype)


def whole_numbers(shape, dtype="float32", seed=0):
    """Values with many ties, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(dtype)


def indices(shape, extent, dtype="int64", seed=0):
    return np.random.default_rng(seed).integers(0, extent, shape).astype(dtype)


def _spaced(x):
    wide = np.zeros([2 * extent + 1 for extent in x.shape], x.dtype)
    view = wide[(slice(1, None, 2),) * x.ndim]
    view[...] = x
    return view


def _misaligned(x):
    view = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    view[...] = x
    return view


# Each gives the same values at other addresses.
RESTRIDINGS = {
    "column_major": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "spaced": _spaced,
    "misaligned": _misaligned,
}
