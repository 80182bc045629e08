"""Choosing a box's loops.

The body of a kernel is a panel: a few axes of constant size, some flattened into vector lanes and
the others unrolled. Everything around the panel is a run-time loop, so one kernel serves many
shapes. Nothing here depends on the CPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import gcd, prod
from typing import NamedTuple

from sima_kernels.ir.index import NeedsStaging
from sima_kernels.planner.box import Box
from sima_kernels.spec.strides import Dim

LANES = 16
MAX_LANES = 64
MAX_PANEL = 256
# Below this many elements a box is not worth a kernel of its own shape.
SMALL_BOX = 256
TILE = 16
MAX_TAPS = 64


class Span(NamedTuple):
    """`count` elements of a loop at a time. A last, partial step overlaps the one before."""

    dim: Dim
    count: int  # type: ignore[assignment]

    @property
    def trips(self) -> int:
        return -(-self.dim.extent // self.count)


class Run(NamedTuple):
    """Part of a segment's innermost loop: `trips` steps from `first`, over `unrolled` axes."""

    loop: Span
    first: int
    trips: int
    unrolled: tuple[Span, ...] = ()
    in_register: bool = False


class Sweep(NamedTuple):
    """A segment: its runs, inside its outer loops (innermost first)."""

    runs: tuple[Run, ...]
    loops: tuple[Dim, ...]


@dataclass
class Schedule:
    box: Box
    lanes: list[Span] = field(default_factory=list)
    unrolled: list[Span] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)
    transposes: bool = False
    # Whether accumulators are kept for a whole row, with the reduced loops outside it.
    keeps_row: bool = False
    # Zeros stored after each run of the output along a panel axis, or after each element.
    zeros_after: tuple[Dim | None, int] | None = None

    @property
    def panel(self) -> list[Span]:
        return self.lanes + self.unrolled

    @property
    def loops(self) -> list[Span]:
        """The parallel loops around the panel, innermost first."""
        inside = [span.dim for span in self.panel]
        stepping = [span for span in self.panel if span.trips > 1]
        return stepping + [Span(dim, 1) for dim in self.box.dims if dim not in inside]


def schedules(box: Box, zeros: int = 0) -> list[Schedule]:
    """How to run a box whose output has `zeros` padding elements after each innermost run."""
    return [_schedule(part, zeros) for part in _whole_bytes(box)]


def _whole_bytes(box: Box) -> list[Box]:
    """Parts in which packed operands lie along the first loop, and every run starts on a byte."""
    packed = [k for k, access in enumerate(box.operands) if access.packed]
    if not packed:
        return [box]
    single = Dim(1, tuple(box.unit(k) * (k in packed) for k in range(len(box.operands))))
    along = (dim for dim in box.dims if all(dim.strides[k] == box.unit(k) for k in packed))
    run = next(along, single)
    rest = [dim for dim in box.dims if dim is not run]
    others = [dim.strides for dim in rest + [dim for dims in box.reduced for dim in dims]]
    if any(values[k] % 8 for k in packed for values in [*others, box.offsets]):
        raise NeedsStaging
    if any(run.strides[k] for k in box.indirect()):
        raise NeedsStaging
    spare = run.extent % max(8 // gcd(8, box.unit(k)) for k in packed)
    return [
        replace(
            box,
            dims=[Dim(extent, run.strides), *rest],
            offsets=[offset + first * step for offset, step in zip(box.offsets, run.strides)],
        )
        for first, extent in ((0, run.extent - spare), (run.extent - spare, spare))
        if extent
    ]


def _schedule(box: Box, zeros: int) -> Schedule:
    plan = Schedule(box)
    indirect = box.indirect()
    # A run-time offset must be the same in every lane.
    dims = list(box.dims)
    blocked = [k for k, dim in enumerate(dims) if any(dim.strides[each] for each in indirect)]
    dims = dims[: min(blocked, default=len(dims))]
    # Gathers go by the length of a row alone, so that the number of rows compiles nothing.
    small = box.points * box.steps < SMALL_BOX and not box.has_run_time_offsets()
    if any(access.packed for access in box.operands):
        partial_group = dims[0].extent < 8 and dims[0].extent % 2 == 1
        whole = all(dims[0].extent * box.unit(k) % 8 == 0 for k in box.in_memory())
        alone = small or partial_group or not whole
        plan.lanes = _lanes(box, dims[:1] if alone else dims, MAX_LANES, zeros)
        if not box.fold and not small:
            _add_cross(plan, dims)
    elif small:
        plan.lanes = [Span(dim, LANES) for dim in dims[:1] if dim.extent >= LANES and not box.fold]
    elif dims and box.fold:
        _plan_fold(plan, dims)
    elif dims:
        _plan_map(plan, dims, zeros)
    if box.fold:
        plan.sweeps = [_sweep(plan, k, small) for k in range(len(box.reduced))]
    return plan


def _step(extent: int, choices: Sequence[int]) -> int:
    """The largest count whose overlapping last step wastes little more than the best one's."""
    fitting = [count for count in choices if count <= extent] or [extent]
    work = {count: -(-extent // count) * count for count in fitting}
    return max(count for count in fitting if work[count] <= 1.13 * min(work.values()))


def _halvings(most: int, least: int) -> list[int]:
    return [1 << k for k in range(most.bit_length()) if 1 << k >= least]


def _lanes(box: Box, dims: Sequence[Dim], width: int, zeros: int = 0) -> list[Span]:
    """A slice of the first loop, or if that is short, all of it and some rows of the next."""
    first = dims[0]
    if first.extent > width:
        return [Span(first, _step(first.extent, _halvings(width, LANES)))]
    lanes, total = [Span(first, first.extent)], first.extent
    for dim in dims[1:]:
        row = lanes[-1].dim
        follows = abs(dim.strides[0]) == (row.extent + zeros) * abs(row.strides[0])
        if total >= LANES or (total >= 4 and not follows and not box.fold):
            break
        near = all(abs(dim.strides[k]) <= 16 for k in box.in_memory())
        most = width // total if total & (total - 1) == 0 else min(MAX_PANEL // total, width)
        if not near or zeros:
            most = min(most, LANES)
        count = dim.extent if dim.extent <= most else _step(dim.extent, _halvings(most, most // 4))
        lanes.append(Span(dim, count))
        total, zeros = total * count, 0
        if count < dim.extent:
            break
    return lanes


def _heavy(box: Box) -> list[int]:
    """The operands whose layout matters, most traffic first."""
    ranked = sorted(box.in_memory(), key=box.traffic, reverse=True)
    return [k for k in ranked if 16 * box.traffic(k) >= box.traffic(ranked[0])]


def _crossing(box: Box, dims: Sequence[Dim], along: Dim) -> tuple[int, Dim] | None:
    """An operand that is scattered along a loop, and another loop along which it is adjacent."""
    for operand in _heavy(box):
        if along.strides[operand] and not box.is_unit(along, operand):
            for dim in dims:
                if box.is_unit(dim, operand):
                    return operand, dim
    return None


def _tile(dim: Dim, size: int) -> Span:
    if dim.extent <= TILE + TILE // 2:
        return Span(dim, dim.extent)
    return Span(dim, _step(dim.extent, _halvings(TILE, max(16 // size, 4))))


def _add_cross(plan: Schedule, dims: Sequence[Dim]) -> None:
    spare = [dim for dim in dims if all(dim is not span.dim for span in plan.lanes)]
    if found := _crossing(plan.box, spare, plan.lanes[0].dim):
        plan.unrolled, plan.transposes = [_tile(found[1], plan.box.unit(found[0]))], True


def _plan_map(plan: Schedule, dims: list[Dim], zeros: int) -> None:
    box, along = plan.box, dims[0]
    if found := _crossing(box, dims, along):
        operand, across = found
        # Shuffle the narrower type, and keep the lanes for the longer loop.
        wider = box.unit(operand) > box.unit(0) and across.extent >= LANES
        if box.is_unit(along, 0) and (wider or along.extent < min(LANES, across.extent)):
            operand, along, across = 0, across, along
        size = box.unit(operand)
        width = MAX_LANES if across.extent <= 4 else max(MAX_LANES // size, LANES)
        rest = [dim for dim in dims if dim is not along and dim is not across]
        plan.lanes = _lanes(box, [along, *rest], width)
        plan.unrolled, plan.transposes = [_tile(across, size)], True
        return
    scattered = any(abs(along.strides[k]) > 4 * box.unit(k) for k in _heavy(box))
    plan.lanes = _lanes(box, dims, LANES if scattered else MAX_LANES, zeros)
    total = prod(span.count for span in plan.lanes)
    for dim in dims[len(plan.lanes) :]:
        if plan.panel[-1].trips > 1 or total * dim.extent > MAX_PANEL // 2:
            break
        plan.unrolled.append(Span(dim, dim.extent))
        total *= dim.extent


def _plan_fold(plan: Schedule, dims: list[Dim]) -> None:
    box = plan.box
    assert box.fold
    written = {box.numbers[store.access] for store in box.stores}
    main = next((k for k in _heavy(box) if k not in written), 0)
    asked = [dim for dim in dims if dim.strides == box.preferred_lanes]
    adjacent = [dim for dim in dims if box.is_unit(dim, main)]
    by_rows = any(dims and box.is_unit(dims[0], main) for dims in box.reduced)
    if not asked and _scans_in_register(box, main):
        return
    if adjacent:
        dims = sorted(dims, key=lambda dim: abs(dim.strides[main]) or float("inf"))
    dims = asked + [dim for dim in dims if dim not in asked]
    widest = max(state.type.itemsize for state in box.fold.state)
    width = MAX_LANES if widest <= 4 else MAX_LANES // 2
    along_rows = by_rows and dims[0].strides[main] and not box.is_unit(dims[0], main)
    if along_rows and abs(dims[0].strides[main]) > 4 * box.unit(main):
        width = max(MAX_LANES // box.unit(main), LANES)
    plan.lanes = _lanes(box, dims, width)
    plan.transposes = bool(along_rows)
    stepping = plan.lanes[-1]
    # Where two operands each ignore a loop, as in a matrix product, one load can feed four rows.
    shared = [dim for dim in dims[len(plan.lanes) :] if _is_product(box, dims[0], dim)]
    if shared:
        plan.unrolled = [Span(shared[0], min(4, shared[0].extent))]
    elif adjacent and stepping.trips > 1 and box.steps >= 8:
        plan.keeps_row = all(not dims or dims[0].strides[main] > 512 for dims in box.reduced)


def _is_product(box: Box, along: Dim, other: Dim) -> bool:
    folded = [k for k in box.in_memory() if any(d.strides[k] for ds in box.reduced for d in ds)]
    moving = [k for k in folded if along.strides[k]]
    return bool(moving) and len(moving) < len(folded) and not any(other.strides[k] for k in moving)


def _scans_in_register(box: Box, operand: int) -> bool:
    """Whether this is an exact scan along the contiguous axis, long enough for log steps."""
    assert box.fold
    return (
        all(segment.update.term is not None for segment in box.fold.segments)
        and not box.has_run_time_offsets()
        and any(
            dims
            and dims[0].extent >= (128 if box.points >= 8 else LANES)
            and box.is_unit(dims[0], operand)
            for dims in box.reduced
        )
    )


def _sweep(plan: Schedule, segment: int, small: bool) -> Sweep:
    box = plan.box
    assert box.fold
    dims = box.reduced[segment] or [Dim(1, (0,) * len(box.operands))]
    inner, outer = dims[0], tuple(dims[1:])
    if not small and not plan.lanes and _scans_in_register(box, 0) and inner.extent >= LANES:
        trips, spare = divmod(inner.extent, LANES)
        vectors = Run(Span(inner, LANES), 0, trips, (Span(inner, LANES),), in_register=True)
        return Sweep((vectors, Run(Span(inner, 1), trips * LANES, spare)), outer)
    taps = 0
    if box.fold.unroll is not None:
        while taps < min(box.fold.unroll, len(dims)) and _taps(dims[: taps + 1]) <= MAX_TAPS:
            taps += 1
    elif plan.lanes:
        most = 2 * TILE if plan.transposes else 9
        while taps < len(dims) and _taps(dims[: taps + 1]) <= most:
            taps += 1
    if not taps and plan.transposes and inner.extent > 2 * TILE:
        trips, spare = divmod(inner.extent, TILE)
        if 0 < spare * min(map(box.unit, box.in_memory()[1:] or [0])) < 16:
            # The remainder takes one tile along, so that its own loads can be whole tiles.
            trips, spare = trips - 1, spare + TILE
        runs = [Run(Span(inner, TILE), 0, trips, (Span(inner, TILE),))]
        runs += [Run(Span(inner, 1), trips * TILE, 1, (Span(inner, spare),))] if spare else []
        return Sweep(tuple(runs), outer)
    loop, *rest = dims[taps:] or [Dim(1, (0,) * len(box.operands))]
    unrolled = tuple(Span(dim, dim.extent) for dim in dims[:taps])
    return Sweep((Run(Span(loop, 1), 0, loop.extent, unrolled),), tuple(rest))


def _taps(dims: Sequence[Dim]) -> int:
    return prod(dim.extent for dim in dims)
