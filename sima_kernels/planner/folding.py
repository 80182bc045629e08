"""Schedules for folds: lanes along the reduced loop, or across results."""

from collections.abc import Sequence
from math import inf, prod

from sima_kernels.ir.index import NeedsStaging
from sima_kernels.ir.nest import WAYS
from sima_kernels.planner.box import Box
from sima_kernels.planner.schedule import (
    LANES,
    MAX_LANES,
    TILE,
    Run,
    Schedule,
    Span,
    Sweep,
    heavy_operands,
    lane_spans,
)
from sima_kernels.spec.strides import Dim

MAX_TAPS = 64
# Results that are folded side by side when the lanes go along the reduced loop.
ROWS = 4


def _main_operand(box: Box) -> int:
    written = {box.numbers[store.access] for store in box.stores}
    return next((k for k in heavy_operands(box) if k not in written), 0)


def _reduced(box: Box, segment: int) -> list[Dim]:
    return box.reduced[segment] or [Dim(1, (0,) * len(box.operands))]


def _lanes_along(box: Box, dims: Sequence[Dim], small: bool) -> int:
    """How many accumulators each result gets, or 0 if lanes are better spent across results."""
    fold = box.fold
    if fold is None or not fold.merged or not box.reduced:
        return 0
    inner = [_reduced(box, k)[0] for k in range(len(box.reduced))]
    possible = not any(access.packed for access in box.operands)
    possible &= not any(dim.strides[k] for dim in inner for k in box.indirect())
    positions = [update.position for _, update in fold.segments]
    if positions[0] is not None:
        # The order is fixed, so whole rounds of accumulators must line up with the segments.
        for segment, position in enumerate(positions):
            assert position is not None
            k, (first, *others) = box.numbers[position], _reduced(box, segment)
            starts = [box.offsets[k], *(dim.strides[k] for dim in others)]
            possible &= not any(start % WAYS for start in starts)
            possible &= first.strides[k] == 1 or first.extent == 1
        if not possible:
            raise NeedsStaging
        return WAYS
    main = _main_operand(box)
    longest = max(inner, key=lambda dim: dim.extent)
    size, few = box.unit(main), prod(dim.extent for dim in dims) < LANES // 2
    # Merging costs a few instructions for each state of each result, which short rows cannot repay.
    enough = LANES if few else max(LANES * len(fold.state) ** 2, 64 * len(fold.state) ** 2 // size)
    nearest = all(abs(longest.strides[main]) <= abs(dim.strides[main] or inf) for dim in dims)
    if small or not possible or longest.extent < enough or not (few or nearest):
        return 0
    # More lanes hide the wait for each step, if the row is long enough to repay merging them.
    wide = not dims or (len(fold.state) > 1 and longest.extent >= 512)
    widest = max(size, max(state.type.itemsize for state in fold.state) // 2)
    return min(
        MAX_LANES // widest * (2 if wide else 1), MAX_LANES, 1 << longest.extent.bit_length() - 1
    )


def schedule_along(schedule: Schedule, dims: Sequence[Dim], small: bool) -> bool:
    """Put the lanes along the reduced loop if that is better, and say whether it was."""
    box = schedule.box
    schedule.merges = lanes = _lanes_along(box, dims, small)
    if not lanes:
        return False
    main = _main_operand(box)
    for dim in sorted(dims, key=lambda dim: dim.strides[main] != 0)[:1]:
        schedule.lanes = [Span(dim, ROWS if dim.extent >= ROWS else 2)]
    for segment in range(len(box.reduced)):
        inner, *outer = _reduced(box, segment)
        trips, spare = divmod(inner.extent, lanes)
        runs = [Run(Span(inner, lanes), 0, trips, (Span(inner, lanes),), True)] if trips else []
        if spare:
            last = Span(inner, min(lanes, inner.extent))
            runs.append(
                Run(Span(inner, 1), inner.extent - last.count, 1, (last,), True, lanes - spare)
            )
        schedule.sweeps.append(Sweep(tuple(runs), tuple(outer)))
    return True


def schedule_across(schedule: Schedule, dims: list[Dim]) -> None:
    box = schedule.box
    assert box.fold
    main = _main_operand(box)
    asked = [dim for dim in dims if dim.strides == box.preferred_lanes]
    adjacent = [dim for dim in dims if box.is_unit(dim, main)]
    by_rows = any(dims and box.is_unit(dims[0], main) for dims in box.reduced)
    if not asked and _scans_in_register(box, main):
        return
    if adjacent:
        dims = sorted(dims, key=lambda dim: abs(dim.strides[main]) or float("inf"))
    dims = asked + [dim for dim in dims if dim not in asked]
    widest = max((state.type.itemsize for state in box.fold.state), default=1)
    width = MAX_LANES if widest <= 4 else MAX_LANES // 2
    along_rows = by_rows and dims[0].strides[main] and not box.is_unit(dims[0], main)
    if along_rows and abs(dims[0].strides[main]) > 4 * box.unit(main):
        # Two vectors, where each step of one would wait long for the step before.
        slow = len(box.fold.state) > 1 and box.unit(main) <= 4
        width = max(MAX_LANES // box.unit(main), LANES * (1 + slow))
    schedule.lanes = lane_spans(box, dims, width, limit=width if along_rows else 3 * width)
    schedule.transposes = bool(along_rows)
    stepping = schedule.lanes[-1]
    # Where two operands each ignore a loop, as in a matrix product, one load can feed four rows.
    shared = [dim for dim in dims[len(schedule.lanes) :] if _is_product(box, dims[0], dim)]
    if shared:
        schedule.unrolled = [Span(shared[0], min(4, shared[0].extent))]
    elif adjacent and stepping.trips > 1 and box.steps >= 8:
        schedule.keeps_row = all(not dims or dims[0].strides[main] > 512 for dims in box.reduced)


def _is_product(box: Box, along: Dim, other: Dim) -> bool:
    folded = [k for k in box.in_memory() if any(d.strides[k] for ds in box.reduced for d in ds)]
    moving = [k for k in folded if along.strides[k]]
    return bool(moving) and len(moving) < len(folded) and not any(other.strides[k] for k in moving)


def _scans_in_register(box: Box, operand: int) -> bool:
    """Whether this is an exact scan along the contiguous axis, long enough for log steps."""
    assert box.fold
    return (
        all(segment.update.term is not None for segment in box.fold.segments)
        and not any(access.packed for access in box.operands)
        and not box.has_run_time_offsets()
        and any(
            dims
            and dims[0].extent >= (128 if box.points >= 8 else LANES)
            and box.is_unit(dims[0], operand)
            for dims in box.reduced
        )
    )


def sweep(schedule: Schedule, segment: int, small: bool) -> Sweep:
    box = schedule.box
    assert box.fold
    dims = _reduced(box, segment)
    inner, outer = dims[0], tuple(dims[1:])
    if not small and not schedule.lanes and _scans_in_register(box, 0) and inner.extent >= LANES:
        vector = Span(inner, LANES if box.fold.state[0].type.itemsize <= 4 else LANES // 2)
        trips, spare = divmod(inner.extent, vector.count)
        scalars = Run(Span(inner, 1), trips * vector.count, spare)
        return Sweep((Run(vector, 0, trips, (vector,), in_register=True), scalars), outer)
    taps = 0
    if box.fold.unroll is not None:
        while taps < min(box.fold.unroll, len(dims)) and _taps(dims[: taps + 1]) <= MAX_TAPS:
            taps += 1
    elif schedule.lanes:
        most = 2 * TILE if schedule.transposes else 9
        while taps < len(dims) and _taps(dims[: taps + 1]) <= most:
            taps += 1
    if not taps and schedule.transposes and inner.extent > 2 * TILE:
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
