"""Bounds inference: which part of a nest a band of its readers needs."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np

from sima_kernels.ir.access import Addressed, Var
from sima_kernels.ir.evaluate import evaluate, is_known
from sima_kernels.ir.expr import Expr, placeholder, walk
from sima_kernels.ir.index import (
    Affine,
    CannotFuse,
    Index,
    Position,
    Resolved,
    resolve,
    value_range,
)
from sima_kernels.ir.nest import Location, Nest
from sima_kernels.ir.storage import PositionTable
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.strides import dot, row_major

# Positions are listed one by one only up to this many.
MAX_LISTED = 1 << 20


class Region(NamedTuple):
    """A box of a nest's elements. Its start may depend on the band."""

    start: Index
    shape: tuple[int, ...]

    @property
    def elements(self) -> int:
        return prod(self.shape)


class Recorder:
    """Stands in for a stored nest, and notes where it is read. Axes of extent 1 are left out."""

    def __init__(self, nest: Nest, reads: list[list[Resolved]]) -> None:
        self._nest, self._reads = nest, reads

    def read(self, at: Index, raw: Location | None = None) -> Expr:
        if raw is not None:
            raise CannotFuse("a view reads its bytes")
        self._reads.append([resolve(i) for i, extent in zip(at, self._nest.shape) if extent != 1])
        return placeholder(self._nest.type)


def region(
    reads: Sequence[Sequence[Resolved]], shape: Sequence[int], bands: Sequence[Var]
) -> Region:
    """The smallest box of one size that holds what each band reads."""
    spans = [_span(positions, extent, bands) for positions, extent in zip(zip(*reads), shape)]
    return Region(tuple(start for start, _ in spans), tuple(length for _, length in spans))


def _span(positions: Sequence[Resolved], extent: int, bands: Sequence[Var]) -> tuple[Position, int]:
    moves = [[each.strides.get(band, 0) for band in bands] for each in positions]
    if any(each.scales for each in positions) or any(move != moves[0] for move in moves):
        return _listed_span(positions, extent, bands)
    ranges = [
        value_range(offset, {loop: k for loop, k in strides.items() if loop not in bands})
        for offset, strides, _ in positions
    ]
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    return low + dot([Affine(0, {band: 1}) for band in bands], moves[0]), high - low + 1


def _listed_span(
    positions: Sequence[Resolved], extent: int, bands: Sequence[Var]
) -> tuple[Position, int]:
    """The span of positions that come from tables, or the whole axis if they depend on data."""
    listed = [_listed(position, bands) for position in positions]
    values = [each for each in listed if each is not None]
    if len(values) < len(listed):
        return 0, extent
    low = reduce(np.minimum, (each.min(-1) for each in values))
    high = reduce(np.maximum, (each.max(-1) for each in values))
    length = int((high - low).max()) + 1
    starts = np.minimum(low, extent - length)
    # The table has an axis only for the loops along which the start moves.
    moving = [Affine(0, {band: 1}) if n > 1 else 0 for band, n in zip(bands, starts.shape)]
    return PositionTable(starts.reshape(-1))[dot(moving, row_major(starts.shape))], length


def _listed(position: Resolved, bands: Sequence[Var]) -> Array | None:
    """A position's values, with an axis for each band loop and a last one for all other loops."""
    if not is_known(position.scales):
        return None
    nodes = [node for node in walk(position.scales) if isinstance(node, Addressed)]
    used = {*position.strides, *(loop for node in nodes for loop, _ in node.access.strides)}
    if prod(loop.extent for loop in used) > MAX_LISTED:
        return None
    loops = [*bands, *sorted(used - set(bands))]
    extents = [loop.extent if loop in used else 1 for loop in loops]
    grid = dict(zip(loops, np.indices(extents, sparse=True)))

    def affine(offset: int, strides: dict[Var, int]) -> Array:
        return np.asarray(offset + sum(grid[loop] * k for loop, k in strides.items()))

    def offsets(node: Addressed) -> Array:
        return np.atleast_1d(affine(node.access.offset, dict(node.access.strides)))

    values = affine(position.offset, position.strides)
    for index, scale in position.scales.items():
        values = values + scale * evaluate(index, {}, offsets)
    return np.broadcast_to(values, extents or [1]).reshape(*extents[: len(bands)], -1)
