"""Choosing a box's schedule."""

from collections.abc import Sequence
from dataclasses import replace
from math import gcd, prod

from sima_kernels.ir.expr import cost
from sima_kernels.ir.index import NeedsStaging
from sima_kernels.planner import folding
from sima_kernels.planner.box import Box
from sima_kernels.planner.schedule import (
    LANES,
    MAX_LANES,
    MAX_PANEL,
    TILE,
    Schedule,
    Span,
    best_step,
    halvings,
    heavy_operands,
    lane_spans,
)
from sima_kernels.spec.strides import Dim

# Below this many instructions a box is not worth a kernel of its own shape.
SMALL_BOX = 1024
BULK_BYTES = 1 << 16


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
    schedule = Schedule(box)
    indirect = box.indirect()
    # A run-time offset must be the same in every lane.
    blocked = [k for k, dim in enumerate(box.dims) if any(dim.strides[each] for each in indirect)]
    dims = box.dims[: min(blocked, default=len(box.dims))]
    # Gathers go by the length of a row alone, so that the number of rows compiles nothing.
    small = (
        box.points * box.steps * max(cost(box.roots), 4) < SMALL_BOX
        and not box.has_run_time_offsets()
    )
    if dims and _is_bulk(box, dims[0]):
        schedule.lanes, schedule.in_bulk = [Span(dims[0], 1)], True
        return schedule
    if folding.schedule_along(schedule, dims, small):
        return schedule
    if any(access.packed for access in box.operands):
        whole = all(dims[0].extent * box.unit(k) % 8 == 0 for k in box.in_memory())
        schedule.lanes = lane_spans(
            box, dims if whole and not small else dims[:1], MAX_LANES, zeros
        )
        if not box.fold and not small:
            _add_cross(schedule, dims)
    elif small:
        schedule.lanes = [
            Span(dim, LANES) for dim in dims[:1] if dim.extent >= LANES and not box.fold
        ]
    elif dims and box.fold:
        folding.schedule_across(schedule, dims)
    elif dims:
        _schedule_map(schedule, dims, zeros)
    elif blocked and not box.fold and len(box.dims) > 1 and 1 not in blocked:
        # Scalars, but each index is read and checked once for several rows.
        schedule.unrolled = [Span(box.dims[1], 8)] if box.dims[1].extent >= 64 else []
    if box.fold:
        schedule.sweeps = [folding.sweep(schedule, k, small) for k in range(len(box.reduced))]
    return schedule


def _is_bulk(box: Box, run: Dim) -> bool:
    """Whether long runs are copied unchanged, or filled with one byte."""
    if box.fold or len(box.stores) > 1 or box.has_run_time_offsets():
        return False
    value, size = box.stores[0].value, box.operands[0].type.itemsize
    source = value.args[0] if value.op == "bitcast" else value
    fills = source.op in ("literal", "argument") and (size == 1 or source.value == 0)
    plain = all(access.plane == 1 and not access.packed for access in box.operands)
    adjacent = all(stride == size for stride in run.strides)
    return (fills or source.op == "load") and plain and adjacent and run.extent * size >= BULK_BYTES


def _crossing(box: Box, dims: Sequence[Dim], along: Dim) -> tuple[int, Dim] | None:
    """An operand that is scattered along a loop, and another loop along which it is adjacent."""
    for operand in heavy_operands(box):
        if along.strides[operand] and not box.is_unit(along, operand):
            for dim in dims:
                if box.is_unit(dim, operand):
                    return operand, dim
    return None


def _tile(dim: Dim, size: int) -> Span:
    if dim.extent <= TILE + TILE // 2:
        return Span(dim, dim.extent)
    return Span(dim, best_step(dim.extent, halvings(TILE, max(16 // size, 4))))


def _add_cross(schedule: Schedule, dims: Sequence[Dim]) -> None:
    spare = [dim for dim in dims if all(dim is not span.dim for span in schedule.lanes)]
    if found := _crossing(schedule.box, spare, schedule.lanes[0].dim):
        schedule.unrolled, schedule.transposes = (
            [_tile(found[1], schedule.box.unit(found[0]))],
            True,
        )


def _schedule_map(schedule: Schedule, dims: list[Dim], zeros: int) -> None:
    box, along = schedule.box, dims[0]
    if found := _crossing(box, dims, along):
        operand, across = found
        # Shuffle the narrower type, and keep the lanes for the longer loop.
        wider = box.unit(operand) > box.unit(0) and across.extent >= LANES
        # A short output row that another loop continues is better joined with that loop.
        joins = (
            along.extent < LANES
            and dims[1] is not across
            and dims[1].strides[0] == along.extent * along.strides[0]
        )
        short = along.extent < min(LANES, across.extent)
        if box.is_unit(along, 0) and (wider or short) and not joins:
            operand, along, across = 0, across, along
        size = box.operands[operand].type.itemsize
        width = MAX_LANES if across.extent <= 4 else max(MAX_LANES // size, LANES)
        rest = [dim for dim in dims if dim is not along and dim is not across]
        schedule.lanes = lane_spans(box, [along, *rest], width, limit=width)
        schedule.unrolled, schedule.transposes = [_tile(across, box.unit(operand))], True
        return
    scattered = any(abs(along.strides[k]) > 4 * box.unit(k) for k in heavy_operands(box))
    schedule.lanes = lane_spans(box, dims, LANES if scattered else MAX_LANES, zeros)
    total = prod(span.count for span in schedule.lanes)
    for dim in dims[len(schedule.lanes) :]:
        if schedule.panel[-1].trips > 1 or total * dim.extent > MAX_PANEL // 2:
            break
        schedule.unrolled.append(Span(dim, dim.extent))
        total *= dim.extent
