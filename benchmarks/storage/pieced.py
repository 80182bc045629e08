"""Blocked and tiled layouts."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from .base import Storage, copy_step, numpy_dtype, permute, round_up


class Run(NamedTuple):
    """Equal tiles that follow each other along an axis."""

    start: int
    count: int
    extent: int

    @property
    def span(self):
        return slice(self.start, self.start + self.count * self.extent)


def runs(length, tile):
    whole, rest = divmod(length, tile)
    return [r for r in (Run(0, whole, tile), Run(whole * tile, 1, rest)) if r.count * r.extent]


class Pieced(Storage):
    """A layout made of a few strided pieces.

    `pieces(stored)` gives pairs of a view and the slices of the logical tensor that it holds. The
    view's axes split the logical ones, and its last axis counts byte planes.
    """

    def _planes(self, stored):
        """The logical tensor, a contiguous array for each byte plane, and their matching views."""
        tensor = np.empty(self.shape, self.dtype)
        planes = [tensor] if self.planes == 1 else np.empty((self.planes, *self.shape), np.uint8)
        pairs = [
            (plane[where].reshape(piece.shape[:-1]).squeeze(), piece[..., byte].squeeze())
            for piece, where in self.pieces(stored)
            for byte, plane in enumerate(planes)
        ]
        return tensor.view(f"u{tensor.itemsize}"), planes, pairs

    def reader(self, stored):
        bits, planes, pairs = self._planes(stored)
        steps = [copy_step(logical, piece) for logical, piece in pairs]
        high = planes[-1]
        for plane in planes[-2::-1]:
            steps.append(partial(np.multiply, high, bits.dtype.type(256), bits, dtype=bits.dtype))
            steps.append(partial(np.bitwise_or, bits, plane, bits))
            high = bits
        return bits.view(self.dtype), steps

    def writer(self, stored):
        bits, planes, pairs = self._planes(stored)
        split = [
            partial(np.right_shift, bits, 8 * byte, plane, casting="unsafe")
            for byte, plane in enumerate(planes if self.planes > 1 else [])
        ]
        return bits.view(self.dtype), split + [copy_step(piece, part) for part, piece in pairs]

    def read_jax(self, jnp, stored):
        tensor = jnp.zeros(self.shape, self.dtype)
        pieces = self.pieces(stored)
        for piece, where in pieces:
            values = piece[..., 0]
            if self.planes > 1:
                wide = piece.astype(f"uint{8 * self.planes}")
                values = sum(wide[..., b] << 8 * b for b in range(self.planes)).view(self.dtype)
            values = values.reshape(tensor[where].shape)
            tensor = tensor.at[where].set(values) if len(pieces) > 1 else values
        return tensor

    def write_jax(self, jnp, tensor):
        import jax

        stored = jnp.zeros(self.stored_shape, self.stored_dtype)
        if self.planes > 1:
            bits = tensor.view(f"uint{8 * self.planes}")
            planes = jnp.stack([(bits >> 8 * b).astype("uint8") for b in range(self.planes)], -1)
        else:
            planes = tensor[..., None]
        parts = [planes[(*at, slice(None))].reshape(p.shape) for p, at in self.pieces(stored)]
        # Reading is linear, so JAX derives the reshapes and zero padding that undo it.
        undo = jax.linear_transpose(lambda s: [piece for piece, _ in self.pieces(s)], stored)
        return undo(parts)[0]


class Blocked(Pieced):
    """NCHW with an inner block of channels: RKNN's NC1HWC2."""

    def __init__(self, shape, dtype, block):
        batch, channels, height, width = shape
        layout = {"kind": "blocked", "axes": "NCHW", "order": f"NCHW{block}c"}
        super().__init__(shape, dtype, (batch, -(-channels // block), height, width, block), layout)

    def pieces(self, stored):
        block = self.stored_shape[-1]
        blocks = permute(stored, (0, 1, 4, 2, 3))[..., None]
        return [
            (blocks[:, c.start // block :][:, : c.count, : c.extent], (slice(None), c.span, ...))
            for c in runs(self.shape[1], block)
        ]


class Tiled(Pieced):
    """SiMa's tiles over the last three axes, as `compact`, `padded` or `cblock`.

    A `cblock` tile must hold every channel or a multiple of 16, as in real models.
    """

    def __init__(self, shape, dtype, encoding, tile):
        rank = len(shape)
        layout = {"kind": "mla_cblocked", "tile_shape": tile}
        if encoding != "cblock":
            layout = {
                "kind": "mla_tiled",
                "axes": (-1, rank - 3, rank - 2, rank - 1),
                "tile_shape": (1, *tile),
                "channels": "compact" if encoding == "compact" else "pad_to_16",
            }
        self.encoding, self.planes = encoding, numpy_dtype(dtype).itemsize
        self.rows, self.columns, self.channels = map(runs, shape[-3:], tile)
        item = sum(c.count * self._slab_bytes(c) for c in self.channels)
        super().__init__(shape, dtype, (math.prod(shape[:-3]), item), layout)
        if self.planes > 1:
            self.stored_dtype = np.dtype(np.uint8)

    def _width(self, c):
        return c.extent if self.encoding == "compact" else round_up(c.extent, 16)

    def _tile_bytes(self, c, h, w):
        return round_up(h.extent * w.extent * self._width(c) * self.planes, 16)

    def _row_bytes(self, c, h):
        return sum(w.count * self._tile_bytes(c, h, w) for w in self.columns)

    def _slab_bytes(self, c):
        return sum(h.count * self._row_bytes(c, h) for h in self.rows)

    @staticmethod
    def _cut(array, along, size_of):
        start = 0
        for each in along:
            size = size_of(each)
            stop = start + each.count * size
            yield each, array[..., start:stop].reshape(*array.shape[:-1], each.count, size)
            start = stop

    def pieces(self, stored):
        return [
            piece
            for c, slabs in self._cut(stored, self.channels, self._slab_bytes)
            for h, rows in self._cut(slabs, self.rows, partial(self._row_bytes, c))
            for w, tiles in self._cut(rows, self.columns, partial(self._tile_bytes, c, h))
            for piece in self._tile_pieces(tiles, c, h, w)
        ]

    def _tile_pieces(self, tiles, c, h, w):
        block = 16 if self.encoding == "cblock" else self._width(c)
        inside = (self._width(c) // block, h.extent, w.extent, self.planes, block)
        cells = tiles[..., : math.prod(inside)].reshape(*tiles.shape[:-1], *inside)
        cells = permute(cells, (0, 2, 5, 3, 6, 1, 4, 8, 7))
        for b in runs(c.extent, block):
            first, start = b.start // block, c.start + b.start
            channels = slice(start, start + c.count * b.count * b.extent)
            yield (
                cells[..., first : first + b.count, : b.extent, :],
                (..., h.span, w.span, channels),
            )
