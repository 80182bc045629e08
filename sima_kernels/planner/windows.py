"""Loads whose address varies by lane, by indices that are known when planning.

For each piece of each vector, the planner finds a few windows of memory that hold its bytes, and
the shuffles that pick them out. Resizing a row is then a load and a shuffle for each register.
Indices that are known only at run time are left to `picks`, or are loaded lane by lane.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from math import inf, prod
from typing import NamedTuple

import numpy as np

from sima_kernels.ir.access import Addressed
from sima_kernels.ir.evaluate import evaluate, is_known
from sima_kernels.ir.expr import Expr, Immediate, ordered_after, walk
from sima_kernels.ir.primitives import COMPOSITES, Op
from sima_kernels.planner.box import Box
from sima_kernels.planner.code import Replacement, Tables
from sima_kernels.planner.costs import CACHE_LINE, is_far_image
from sima_kernels.planner.kernel import Windows
from sima_kernels.planner.lanes import MIN_LANES
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.schedule import Schedule, dim_of, vectors
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import INT32
from sima_kernels.spec.strides import Dim

# Larger tables of shuffles would cost more to read than the lanes they save.
MAX_TABLE_BYTES = 1 << 19
# Effort counts shuffles. Loading one lane by itself takes its index, its value and an insertion.
_LANE_EFFORT = 1.5
# Loading this many bytes from an odd address takes as long as a shuffle.
_LOADED_PER_SHUFFLE = 32
# A float goes from memory to its lane in one instruction, which beats this many windows.
_FLOAT_ROUNDS = 6
# This many windows are allowed for any piece, even one of two lanes.
_FEW_ROUNDS = 2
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
    if node.op is Op.PAIR_OF_BYTES:
        return _loaded_bytes(node.args[0])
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


def joins_loads(node: Expr) -> bool:
    """Whether a value is only the bytes of several loads, side by side."""
    return len({byte.load for byte in _loaded_bytes(node) or () if byte}) > 1


class _Value(NamedTuple):
    """A node that only gathers bytes, by indices that are known and change from lane to lane."""

    node: Expr
    found: list[_Byte | None]
    # The loops along which those indices change from trip to trip, outermost first.
    along: tuple[Dim, ...]

    @property
    def loads(self) -> list[Addressed]:
        return list(dict.fromkeys(byte.load for byte in self.found if byte))


class _Cover(NamedTuple):
    """Windows of `size` bytes: for each trip, round and piece, a start and each value's picks."""

    effort: float
    size: int
    starts: Array
    picks: list[Array]


class _Planner:
    def __init__(self, box: Box, schedule: Schedule[int], machine: Machine, tables: Tables) -> None:
        self.box, self.schedule, self.machine, self.tables = box, schedule, machine, tables
        self.steps = {dim_of(loop): loop.step for loop in schedule.lanes}
        self.vectors = vectors(schedule, machine, packed=bool(box.packed))
        self.piece = machine.shuffle_bytes(1)

    def changes(self, indices: Sequence[Expr], dims: Iterable[Dim]) -> list[Dim]:
        operands = self.box.operands_under(indices)
        return [dim for dim in dims if any(dim.strides[k] for k in operands)]

    def split(self, load: Addressed) -> tuple[dict[Expr, int], dict[Expr, int]]:
        """A load's indices with their scales: those that all lanes share, and the others."""
        pairs = dict(zip(load.args, load.access.scales))
        varying = {index: k for index, k in pairs.items() if self.changes([index], self.steps)}
        return {index: k for index, k in pairs.items() if index not in varying}, varying

    def row_of(self, load: Addressed) -> Hashable:
        """Equal for loads that differ only by distances that are known when planning."""
        return load.access.buffer, load.access.strides, frozenset(self.split(load)[0].items())

    def value(self, node: Expr) -> _Value | None:
        box, value = self.box, _Value(node, _loaded_bytes(node) or [], ())
        indices = [index for load in value.loads for index in self.split(load)[1]]
        if not indices or len(set(map(self.row_of, value.loads))) > 1 or not is_known(indices):
            return None
        stepped = [dim_of(loop) for loop in self.schedule.unrolled if loop.trips > 1]
        reduced = [dim for dims in box.reduced or () for dim in dims]
        # A window that was planned for the capacity could reach beyond a run-time length.
        counted = box.bands[-1:] if box.blocks else []
        if self.changes(indices, [*stepped, *reduced, *counted]):
            return None
        moving = self.changes(indices, box.dims + box.bands)
        along = [d for d in moving if d.extent > self.steps.get(d, 1)]
        trips = prod(dim.extent // self.steps.get(dim, 1) for dim in along)
        if trips * sum(map(len, self.vectors)) * len(value.found) > MAX_TABLE_BYTES:
            return None
        return value._replace(along=tuple(reversed(along)))

    def replacements(self, values: Sequence[_Value]) -> dict[Expr, Replacement]:
        """For values of one row, which share their windows if that takes less effort."""
        first, along = values[0].loads[0], values[0].along
        shared, offsets = self.split(first)[0], [self.offsets(value) for value in values]

        def cheapest(wanted: Sequence[Array], within: Sequence[Array]) -> _Cover | None:
            bounds = self.bounds(within, along, [*shared])
            return self.cheapest_cover(*bounds, first.type.itemsize, wanted)

        # Within its own bytes and from its own address, the row below gets the same tables.
        covers = [cheapest([each], [each]) or cheapest([each], offsets) for each in offsets]
        sources = [self.box.numbers[value.loads[0]] for value in values]
        joint = cheapest(offsets, offsets) if len(values) > 1 else None
        if joint and joint.effort < sum(each.effort if each else inf for each in covers):
            covers = [joint._replace(picks=[picks]) for picks in joint.picks]
            sources = sources[:1] * len(values)
        found = {}
        for value, cover, source in zip(values, covers, sources):
            origin = self.affine(source, np.zeros((1, len(self.steps)), np.int64), along)
            if (
                cover is None
                or np.abs(starts := cover.starts - origin[..., None]).max() > INT32.max
            ):
                continue
            tables = (
                self.tables.add(each, along) for each in (starts.astype("i4"), cover.picks[0])
            )
            used = tuple(byte is not None for byte in value.found)
            windows = Windows(
                source, next(tables), next(tables), cover.size, starts.shape[-2], used
            )
            number = len(self.tables.windows)
            self.tables.windows.append(windows)
            found[value.node] = Replacement(Op.PERMUTE, (*shared,), number, (*shared.values(),))
        return found

    def bounds(
        self, values: Sequence[Array], along: Sequence[Dim], shared: Sequence[Expr]
    ) -> tuple[Array, Array]:
        """For each trip, the first offset that is sure to lie inside the buffer, and the end.

        Those are the bytes between two that are read. The `shared` indices move all offsets, as a
        band's first row does, so trips in which they differ say nothing about each other.
        """
        offsets, apart = np.concatenate(values, -1), self.changes(shared, along)
        axes = (*(k for k, dim in enumerate(along) if dim not in apart), -2, -1)
        last = offsets.max(axes, keepdims=True, where=offsets != _NOWHERE, initial=-_NOWHERE)
        return offsets.min(axes, keepdims=True), last + 1

    def affine(self, operand: int, lanes: Array, along: Sequence[Dim]) -> Array:
        """An operand's offset without its indices, at each trip of the loops and at each lane."""
        steps = [self.steps.get(dim, 1) for dim in along]
        firsts = [np.minimum(np.arange(0, d.extent, n), d.extent - n) for d, n in zip(along, steps)]
        at_trip = sum(at[..., None] * d.strides[operand] for at, d in zip(np.ix_(*firsts), along))
        in_panel = lanes @ [dim.strides[operand] for dim in self.steps]
        return np.asarray(self.box.offsets[operand] + at_trip + in_panel)

    def offsets(self, value: _Value) -> Array:
        """The offset of each byte of each piece of a value, at each trip."""
        lanes = np.array([lane for vector in self.vectors for lane in vector])

        def affine(node: Addressed) -> Array:
            return self.affine(self.box.numbers[node], lanes, value.along)

        def address(load: Addressed) -> Array:
            moves = (k * evaluate(index, {}, affine) for index, k in self.split(load)[1].items())
            return sum(moves, affine(load))

        addresses = {load: address(load) for load in value.loads}
        *trips, count = addresses[value.loads[0]].shape
        spots = np.full((*trips, count, len(value.found)), _NOWHERE)
        for k, byte in enumerate(value.found):
            if byte:
                spots[..., k] = addresses[byte.load] + byte.number
        pieces = []
        for vector in np.split(spots, np.cumsum([*map(len, self.vectors)])[:-1], -2):
            flat = vector.reshape(*trips, -1)
            spare = np.full((*trips, -flat.shape[-1] % self.piece), _NOWHERE)
            pieces.append(np.concatenate([flat, spare], -1).reshape(*trips, -1, self.piece))
        return np.concatenate(pieces, -2)

    def round_limit(self, lanes: float, size: int, load_bytes: int) -> float:
        """From this many windows on, a piece's lanes are quicker loaded one by one.

        That is one window for each lane. Wide registers stop sooner, by the bytes that they load.
        Only windows are prefetched, so an image that comes from memory keeps them for longer.
        """
        buffers = (node.access.buffer for node in self.box.operands if node.args)
        is_far = any(each and is_far_image(each, self.machine) for each in buffers)
        if min(lanes, self.machine.float_lanes) < MIN_LANES:
            return inf if is_far else max(lanes, _FEW_ROUNDS + 1)
        if is_far:
            return lanes * CACHE_LINE / size
        limit = max(lanes * _LOADED_PER_SHUFFLE / size, _FEW_ROUNDS + 1)
        return min(limit, _FLOAT_ROUNDS) if load_bytes >= 4 else limit

    def cheapest_cover(
        self, low: Array, end: Array, load_bytes: int, values: Sequence[Array]
    ) -> _Cover | None:
        """Windows within `low` to `end` that hold these offsets, if they beat loading each lane."""
        offsets, best = np.concatenate(values, -1), None
        lanes = sum(map(len, self.vectors)) / offsets.shape[-2]
        least = len(values) * _LANE_EFFORT * lanes
        for size in (size for size in self.machine.window_sizes if size <= (end - low).min()):
            # Each register of a window is a load, and slows the shuffles that pick from it.
            effort = size / _LOADED_PER_SHUFFLE + len(values) * (1 + size / self.piece) / 2
            left = offsets
            starts: list[Array] = []
            picks: list[Array] = []
            while (left != _NOWHERE).any() and effort * (len(starts) + 1) <= least:
                start = np.minimum(left.min(-1, keepdims=True), end - size)
                inside = left < start + size
                starts.append(start[..., 0])
                picks.append(np.where(inside, left - start, -1).astype("i1"))
                left = np.where(inside, _NOWHERE, left)
            if (left == _NOWHERE).all() and len(starts) < self.round_limit(lanes, size, load_bytes):
                least = effort * len(starts)
                each = np.split(np.stack(picks, -3), len(values), -1)
                best = _Cover(least, size, np.stack(starts, -2), each)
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
    if not any(map(box.index_changes, planner.steps)):
        return replaced
    # An index may be computed on other lanes than the panel's, for which there is no table.
    in_indices = set(walk(index for node in box.operands for index in node.args))
    rows: dict[Hashable, list[_Value]] = defaultdict(list)

    def needs(node: Expr) -> Sequence[Expr]:
        if node in replaced or node in in_indices or not (value := planner.value(node)):
            # A composite's definition is made of its operands, and may never be used.
            return node.args[1:] if node.op in COMPOSITES else replaced.get(node, node).args
        rows[planner.row_of(value.loads[0]), value.along, node.type.itemsize].append(value)
        return ()

    ordered_after(box.body.work(), needs)
    return replaced | {k: v for row in rows.values() for k, v in planner.replacements(row).items()}
