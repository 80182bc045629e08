"""What every kind of storage shares."""

import math
from functools import partial

import numpy as np

CACHE_LINE = 64


def numpy_dtype(name):
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes  # slow to import, and the NumPy script is timed from its start

    return np.dtype(getattr(ml_dtypes, name))


def is_native(dtype):
    """False for the types of ml_dtypes, which other libraries take only as raw bits."""
    return dtype.type.__module__ == "numpy"


def zeros(shape, dtype, shift=0):
    """An array that starts `shift` elements past a cache line."""
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = (shift * dtype.itemsize - raw.ctypes.data) % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def round_up(number, unit):
    return -(-number // unit) * unit


def permute(array, axes):
    return array.permute(axes) if hasattr(array, "permute") else array.transpose(axes)


def copy_step(to, source):
    """A NumPy copy that moves each short row as one element, which is several times faster."""
    size = to.itemsize
    if to.ndim > 1 and to.strides[-1] == source.strides[-1] == size and to.shape[-1] * size <= 512:
        row = f"V{to.shape[-1] * size}"
        to, source = to.view(row), source.view(row)
    return partial(np.copyto, to, source)


def run(steps):
    for step in steps:
        step()


class Storage:
    """A logical tensor of `shape` and `dtype`, kept in an array of `stored_shape`.

    `reader` and `writer` return a logical NumPy array and the steps that fill it from the stored
    array, or the stored array from it. `read_jax` and `write_jax` do the same in a traced function.
    """

    dense = False
    strided = False
    planes = 1

    def __init__(self, shape, dtype, stored_shape, layout):
        self.shape, self.name = tuple(shape), dtype
        self.dtype = self.stored_dtype = numpy_dtype(dtype)
        self.stored_shape, self.layout = tuple(stored_shape), layout

    @property
    def nbytes(self):
        return math.prod(self.stored_shape) * self.stored_dtype.itemsize

    def allocate(self, shift=0):
        return zeros(self.stored_shape, self.stored_dtype, shift)

    def view(self, stored):
        """The logical tensor where strides can show it, else the stored array."""
        return stored

    def as_stored(self, array):
        return array.reshape(-1).view(self.stored_dtype).reshape(self.stored_shape)

    def read(self, stored):
        tensor, steps = self.reader(self.view(stored))
        run(steps)
        return tensor

    def write(self, values, shift=0):
        stored = self.allocate(shift)
        tensor, steps = self.writer(self.view(stored))
        tensor[...] = values
        run(steps)
        return stored
