"""Strided arrays and packed bits."""

import math

import numpy as np

from .base import Storage, permute

PACKED_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4_e2m1fn": 4}


class Strided(Storage):
    """A crop of the last axis of a row-major array, or a transpose of one."""

    strided = True

    def __init__(self, shape, dtype, *, pitch=None, step=1, order=None):
        self.order = order and tuple(order)
        self.axes = order and tuple(int(axis) for axis in np.argsort(order))
        self.crop = slice(0, shape[-1] * step, step) if pitch else None
        self.dense = not (order or pitch)
        stored = [shape[axis] for axis in order] if order else shape
        stored = (*shape[:-1], pitch) if pitch else stored
        super().__init__(shape, dtype, stored, {"kind": "contiguous"})
        if not self.dense:
            strides = self.view(np.empty(stored, self.dtype)).strides
            self.layout = {"kind": "strided", "strides_bytes": strides}

    def view(self, stored):
        if self.crop:
            return stored[..., self.crop]
        return permute(stored, self.axes) if self.axes else stored

    def pieces(self, view):
        return [(view[..., None], (...,))]

    def reader(self, view):
        return view, []

    writer = reader

    def read_jax(self, jnp, view):
        return view

    def write_jax(self, jnp, tensor):
        if not self.crop:
            return tensor.transpose(self.order) if self.order else tensor
        import jax

        gaps = self.crop.step - 1
        after = self.stored_shape[-1] - self.crop.stop + gaps
        widths = [(0, 0, 0)] * (tensor.ndim - 1) + [(0, after, gaps)]
        return jax.lax.pad(tensor, jnp.zeros((), tensor.dtype), widths)


class Packed(Storage):
    """Codes of 2 or 4 bits, lowest first. Unpacked, each has a byte."""

    def __init__(self, shape, dtype):
        self.bits, self.count = PACKED_BITS[dtype], math.prod(shape)
        self.per_byte = 8 // self.bits
        super().__init__(shape, dtype, [-(-self.count // self.per_byte)], {"kind": "contiguous"})
        self.stored_dtype = np.dtype("int8" if dtype.startswith("int") else "uint8")
        if "int" in dtype:
            self.dtype = self.stored_dtype

    def _lane(self, stored, lane):
        return (stored << (8 - self.bits * (lane + 1))) >> (8 - self.bits)

    def _join(self, codes):
        mask = (1 << self.bits) - 1
        joined = codes[:, -1]
        for lane in reversed(range(self.per_byte - 1)):
            joined = (joined << self.bits) | (codes[:, lane] & mask)
        return joined

    def _unpacked(self):
        codes = np.zeros((*self.stored_shape, self.per_byte), self.stored_dtype)
        return codes, codes.reshape(-1)[: self.count].view(self.dtype).reshape(self.shape)

    def reader(self, stored):
        codes, tensor = self._unpacked()

        def unpack():
            for lane in range(self.per_byte):
                codes[:, lane] = self._lane(stored, lane)

        return tensor, [unpack]

    def writer(self, stored):
        codes, tensor = self._unpacked()
        return tensor, [lambda: np.copyto(stored, self._join(codes))]

    def read_jax(self, jnp, stored):
        codes = jnp.stack([self._lane(stored, lane) for lane in range(self.per_byte)], -1)
        codes = codes.reshape(-1)[: self.count].reshape(self.shape)
        if "int" in self.name:
            return codes
        values = np.arange(1 << self.bits, dtype=np.uint8).view(self.dtype).astype(np.float32)
        return jnp.asarray(values)[codes]

    def write_jax(self, jnp, tensor):
        codes = jnp.pad(tensor.reshape(-1), (0, -self.count % self.per_byte))
        return self._join(codes.reshape(-1, self.per_byte))
