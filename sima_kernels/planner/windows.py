"""Loads whose address varies by lane, by indices that are known when planning.

For each piece of each vector, the planner finds a few windows of memory that hold its bytes, and
the shuffles that pick them out. Resizing a row is then a load and a shuffle for each register.
Indices that are known only at run time are left to `picks`, or are loaded lane by lane.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from sima_kernels.ir.access import Addressed
from sima_kernels.ir.evaluate import evaluate, is_known
from sima_kernels.ir.expr import Expr, Immediate, ordered_after, walk
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.box import Box
from sima_kernels.planner.code import Replacement, Tables
from sima_kernels.planner.kernel import Windows
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.schedule import Schedule, dim_of, vectors
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.strides import Dim

# Larger tables of shuffles would cost more to read than the lanes they save.
MAX_TABLE_BYTES = 1 << 19
# An offset that stands for a byte that is 0.
_NOWHERE = np.iinfo(np.int64).max


class _Byte(NamedTuple):
    load: Addressed
    number: int


def _loaded_bytes(node: Expr) -> list[_Byte | None] | None:
    """Where each byte of a value is loaded from, or None for a 0, if it is no more than that.

    Widening loads and packing them side by side then costs nothing beyond the shuffle.
    """
    size = node.type.itemsize
    if isinstance(node, Addressed):
        plain = node.op is Op.LOAD and node.access.plane == 1 and not node.access.packed
        return [_Byte(node, k) for k in range(size)] if plain else None
    if node.op not in (Op.BITCAST, Op.CONVERT, Op.SHL, Op.OR):
        return None
    first, source, last = _loaded_bytes(node.args[0]), node.args[0].type, node.args[-1]
    if first is None or node.op is Op.BITCAST:
        return first
    if node.op is Op.CONVERT:
        widens = source.is_integer and not source.signed and node.type.is_integer
        return (first + [None] * size)[:size] if widens else None
    if node.op is Op.SHL:
        if not isinstance(last, Immediate) or last.op is not Op.LITERAL or last.encoded % 8:
            return None
        return ([None] * (last.encoded // 8) + first)[:size]
    second = _loaded_bytes(last)
    if second is None or any(a and b for a, b in zip(first, second)):
        return None
    return [a or b for a, b in zip(first, second)]


class _Planner:
    def __init__(self, box: Box, schedule: Schedule[int], machine: Machine, tables: Tables) -> None:
        self.box, self.schedule, self.machine, self.tables = box, schedule, machine, tables
        self.lane_dims = [dim_of(loop) for loop in schedule.lanes]
        self.vectors = vectors(schedule.lanes, machine, packed=bool(box.packed))
        self.piece = machine.shuffle_bytes(1)

    def changes(self, indices: Sequence[Expr], dims: Sequence[Dim]) -> list[Dim]:
        operands = self.box.operands_under(indices)
        return [dim for dim in dims if any(dim.strides[k] for k in operands)]

    def split(self, load: Addressed) -> tuple[dict[Expr, int], dict[Expr, int]]:
        """A load's indices with their scales: those that all lanes share, and the others."""
        pairs = dict(zip(load.args, load.access.scales))
        varying = {index: k for index, k in pairs.items() if self.changes([index], self.lane_dims)}
        return {index: k for index, k in pairs.items() if index not in varying}, varying

    def replacement(self, node: Expr) -> Replacement | None:
        box, found = self.box, _loaded_bytes(node)
        loads = list(dict.fromkeys(byte.load for byte in found or () if byte))
        if not found or not loads:
            return None
        origins = [(n.access.buffer, n.access.strides, self.split(n)[0]) for n in loads]
        indices = [index for load in loads for index in self.split(load)[1]]
        if not indices or any(each != origins[0] for each in origins) or not is_known(indices):
            return None
        stepped = [dim_of(loop) for loop in self.schedule.unrolled if loop.trips > 1]
        reduced = [dim for dims in box.reduced or () for dim in dims]
        if self.changes(indices, [*stepped, *reduced, *box.bands]):
            return None
        # The tables have an entry for each trip of the loops along which the indices change.
        steps = {dim_of(loop): loop.step for loop in self.schedule.lanes}
        along = [d for d in self.changes(indices, box.dims) if d.extent > steps.get(d, 1)][::-1]
        lanes = sum(map(len, self.vectors))
        if prod(d.extent // steps.get(d, 1) for d in along) * lanes * len(found) > MAX_TABLE_BYTES:
            return None
        source = box.numbers[loads[0]]
        covered = self.cheapest_cover(*self.offsets(found, source, along, steps))
        if covered is None:
            return None
        size, starts, picks = covered
        used = tuple(byte is not None for byte in found)
        tables = self.tables.add(starts, along), self.tables.add(picks, along)
        self.tables.windows.append(Windows(source, *tables, size, starts.shape[-2], used))
        shared = origins[0][2]
        number = len(self.tables.windows) - 1
        return Replacement(Op.PERMUTE, tuple(shared), number, tuple(shared.values()))

    def offsets(
        self,
        found: Sequence[_Byte | None],
        source: int,
        along: Sequence[Dim],
        steps: dict[Dim, int],
    ) -> tuple[Array, Array]:
        """The offset of each byte of each piece at each trip, and where `source` then is."""
        box = self.box
        trips = [np.arange(0, dim.extent, steps.get(dim, 1)) for dim in along]
        firsts = [np.minimum(at, dim.extent - steps.get(dim, 1)) for at, dim in zip(trips, along)]
        corners = [each[..., None] for each in np.ix_(*firsts)]
        shape = tuple(map(len, trips))

        def affine(operand: int, lanes: Array) -> Array:
            at_trip = sum(at * dim.strides[operand] for at, dim in zip(corners, along))
            in_panel = lanes @ [dim.strides[operand] for dim in self.lane_dims]
            return np.asarray(box.offsets[operand] + at_trip + in_panel)

        def address(load: Addressed, lanes: Array) -> Array:
            total = affine(box.numbers[load], lanes)
            for index, scale in self.split(load)[1].items():
                total = total + scale * evaluate(index, {}, lambda n: affine(box.numbers[n], lanes))
            return total

        pieces = []
        for vector in self.vectors:
            lanes = np.array(vector)
            spots = np.full((*shape, len(vector), len(found)), _NOWHERE)
            for k, byte in enumerate(found):
                if byte:
                    spots[..., k] = address(byte.load, lanes) + byte.number
            spots = spots.reshape(*shape, -1)
            spare = np.full((*shape, -spots.shape[-1] % self.piece), _NOWHERE)
            pieces.append(np.concatenate([spots, spare], -1).reshape(*shape, -1, self.piece))
        origin = affine(source, np.zeros((1, len(self.lane_dims)), np.int64))
        return np.concatenate(pieces, -2), origin

    def cheapest_cover(self, offsets: Array, origin: Array) -> tuple[int, Array, Array] | None:
        """The size of the windows, their starts and their picks, if they beat loading each lane."""
        real = offsets[offsets != _NOWHERE]
        # Only bytes between two that are read are sure to lie inside the buffer.
        low, end = int(real.min()), int(real.max()) + 1
        loads = len(self.vectors[0]) * len(self.vectors) / offsets.shape[-2]
        best, least = None, float(loads)
        for size in self.machine.window_sizes:
            if size > end - low or end - low >= 1 << 31:
                continue
            # Each window is a load, and a shuffle that slows as it gets wider.
            effort = 1 + size / self.piece / 2
            left = offsets
            starts: list[Array] = []
            picks: list[Array] = []
            while (left != _NOWHERE).any() and effort * (len(starts) + 1) < least:
                start = np.minimum(left.min(-1, keepdims=True), end - size)
                inside = left < start + size
                starts.append(start[..., 0] - origin)
                picks.append(np.where(inside, left - start, -1))
                left = np.where(inside, _NOWHERE, left)
            if (left == _NOWHERE).all() and np.abs(starts).max() < 1 << 31:
                least = effort * len(starts)
                best = size, np.stack(starts, -2).astype("i4"), np.stack(picks, -3).astype("i1")
        return best


def permutes(
    box: Box,
    schedule: Schedule[int],
    machine: Machine,
    tables: Tables,
    replaced: dict[Expr, Replacement],
) -> dict[Expr, Replacement]:
    """`replaced`, and the widest values that are better shuffled out of windows."""
    planner = _Planner(box, schedule, machine, tables)
    found = dict(replaced)
    # An index may be computed on other lanes than the panel's, for which there is no table.
    in_indices = set(walk(index for node in box.operands for index in node.args))

    def needs(node: Expr) -> Sequence[Expr]:
        eligible = node not in found and node not in in_indices
        if eligible and (replacement := planner.replacement(node)):
            found[node] = replacement
        return found.get(node, node).args

    if any(map(box.index_changes, planner.lane_dims)):
        ordered_after(box.body.work(), needs)
    return found
