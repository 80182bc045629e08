"""Which of a fold's steps are unrolled in a panel that has a lane for each result."""

from dataclasses import replace
from math import prod

from sima_kernels.ir.lengths import Blocks
from sima_kernels.planner.box import Box
from sima_kernels.planner.folding import CHEAP_STEP, is_narrow_product, segment_dims
from sima_kernels.planner.lanes import TILE
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.schedule import (
    Run,
    Schedule,
    SegmentLoops,
    Style,
    dim_of,
    part_of,
    stepping,
)
from sima_kernels.spec.strides import Dim

# Unrolling heavier steps by planned indices, as a filter's are, spills their addresses.
LIGHT_INDEXED_STEP = 10
# A 3x3 window is unrolled whole, and a user's Sched may ask for up to an 8x8 one.
WINDOW_STEPS, MAX_ASKED_STEPS = 9, 64
# Keeping accumulators in memory pays from this many rows on.
ROW_FROM_STEPS = 8
# Accumulators in memory are loaded and stored once for this many rows. A scatter takes as many.
ROWS_TOGETHER = 4


def with_segments(box: Box, schedule: Schedule[int], machine: Machine) -> Schedule[int]:
    """The reduced loops of a fold whose lanes, if it has any, go across its results."""
    segments = tuple(_segment_loops(box, schedule, dims, machine) for dims in segment_dims(box))
    return replace(schedule, segments=segments)


def _segment_loops(
    box: Box, schedule: Schedule[int], dims: list[Dim], machine: Machine
) -> SegmentLoops[int]:
    whole_row = TILE if machine.shares_kernels else 2 * TILE
    # The columns of a narrow product share the transposed tile of its rows.
    are_columns = (is_narrow_product(box, dim_of(loop)) for loop in schedule.unrolled)
    transposes_steps = schedule.transposes and all(are_columns)
    deepest, most = len(dims), whole_row if transposes_steps else WINDOW_STEPS
    # A scatter's step is so short that counting it would take much of the time.
    scatters = not (schedule.panel or box.body.state) and box.cost <= CHEAP_STEP
    if box.asked_unroll is not None:
        deepest, most = min(box.asked_unroll, len(dims)), MAX_ASKED_STEPS
    elif not (schedule.lanes or scatters) or _has_heavy_indexed_step(box):
        deepest = 0
    if isinstance(dims[-1].extent, Blocks):
        deepest = min(deepest, len(dims) - 1)
    depth = max(k for k in range(deepest + 1) if prod(dim.extent for dim in dims[:k]) <= most)
    around = tuple(stepping(dim, 1) for dim in dims[1:])
    if not depth and transposes_steps and dims[0].extent > whole_row:
        return SegmentLoops(_tiles(box, dims[0], machine), around)
    may_group = scatters or schedule.style is Style.ROW
    if not depth and may_group and _takes_rows_together(box, dims[0]):
        return SegmentLoops(in_steps(dims[0], ROWS_TOGETHER), around)
    inner, *outer = dims[depth:] or [Dim(1, (0,) * len(box.operands))]
    unrolled = tuple(stepping(dim, dim.extent) for dim in dims[:depth])
    runs = (Run(stepping(inner, 1), unrolled),)
    return SegmentLoops(runs, tuple(stepping(dim, 1) for dim in outer))


def _has_heavy_indexed_step(box: Box) -> bool:
    return box.has_planned_indices and box.cost > LIGHT_INDEXED_STEP


def _takes_rows_together(box: Box, rows: Dim) -> bool:
    is_plain = box.asked_unroll is None and not isinstance(rows.extent, Blocks) and not box.packed
    return is_plain and rows.extent >= ROW_FROM_STEPS and box.folding_cost <= CHEAP_STEP


def in_steps(dim: Dim, step: int) -> tuple[Run[int], ...]:
    """Whole steps that are unrolled, and then what is left one by one."""
    trips, spare = divmod(dim.extent, step)
    whole = Run(part_of(dim, step, 0, trips), (stepping(dim, step),))
    return whole, Run(part_of(dim, 1, trips * step, spare))


def _tiles(box: Box, row: Dim, machine: Machine) -> tuple[Run[int], ...]:
    """A long row that is transposed one tile at a time."""
    if machine.shares_kernels:
        return in_steps(row, TILE)
    trips, spare = divmod(row.extent, TILE)
    if 0 < spare * min(map(box.pitch, box.in_memory[1:] or [0])) < TILE:
        # The remainder takes one tile along, so that its own loads can be whole tiles.
        trips, spare = trips - 1, spare + TILE
    runs = [Run(part_of(row, TILE, 0, trips), (stepping(row, TILE),))]
    if spare:
        runs.append(Run(part_of(row, 1, trips * TILE, 1), (stepping(row, spare),)))
    return tuple(runs)
