"""Panels for folds that have a lane for each result."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import inf, prod

from sima_kernels.ir.nest import ByteDot
from sima_kernels.planner.box import Box
from sima_kernels.planner.folding import (
    CHEAP_STEP,
    RESULTS_TOGETHER,
    adds_byte_products,
    is_narrow_product,
    is_product,
    is_scan,
    main_operand,
    segment_dims,
    state_bytes,
    tracks_positions,
    widest_state,
)
from sima_kernels.planner.lanes import (
    MAX_LANES,
    MIN_LANES,
    TILE,
    evenly,
    fill_lanes,
    heavy_operands,
    is_scattered,
)
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.map_schedules import crossing, tile
from sima_kernels.planner.reduced_loops import ROW_FROM_STEPS
from sima_kernels.planner.schedule import (
    Loop,
    Schedule,
    Style,
    dim_of,
    power_below,
    stepping,
)
from sima_kernels.spec.strides import Dim, round_up

# A step with more operands, such as a long filter's, is too much code to repeat for several rows.
MAX_SHARED_OPERANDS = 16
# Folding down columns whose rows lie further apart than this would open a new page at each step.
FAR_ROW_BYTES = 512
# Rows that lie a multiple of this apart compete for a few sets of the cache.
COLLIDING_ROW_BYTES = 256
# What counting and branching add to each step of a product.
_LOOP_INSTRUCTIONS = 5
# Three floats. Four are a whole load, which needs no transposing.
SMALL_PIXEL_BYTES = 12


def across_panel(box: Box, dims: Sequence[Dim], machine: Machine) -> Schedule[int]:
    """A lane for each result. Rows that lie along the fold are transposed in registers."""
    main = main_operand(box)
    asked = [dim for dim in dims if dim.strides == box.asked_lanes]
    # Under an index, as in a resize, strides do not say what is near, so the output's order stays.
    indexed = any(box.index_changes(dim, [main]) for dim in dims)
    if indexed and not asked and (filtering := _filtering(box, dims, machine)):
        return filtering
    if not indexed and not asked and (transposing := _transposing_scan(box, dims, machine)):
        return transposing
    # A scan writes as much as it reads, so either side may give the lanes, or need transposing.
    sides = heavy_operands(box) if is_scan(box) else [main]
    adjacent = [k for k in sides if any(box.is_adjacent(dim, k) for dim in dims)]
    by_columns = not indexed and bool(adjacent)
    if by_columns:
        main = adjacent[0]
        # A loop that changes an index moves the operand by about that index's scale.
        scale = min(map(abs, box.access(main).scales), default=inf)
        moves = {
            d: abs(d.strides[main]) or (scale if box.index_changes(d, [main]) else inf)
            for d in dims
        }
        dims = sorted(dims, key=moves.__getitem__)
    elif not indexed and _repeats_rows(box, dims, machine, main):
        dims = [dims[1], dims[0], *dims[2:]]
    dims = asked + [dim for dim in dims if dim not in asked]
    # Four registers for each accumulator hide the wait for its step.
    width = max(min(4 * machine.register_bytes // widest_state(box), MAX_LANES), MIN_LANES)
    crossed = [k for k in sides if not indexed and _lies_along_fold(box, dims[0], k)]
    transposes = bool(crossed)
    main = crossed[0] if crossed else main
    if transposes and is_scattered(box, dims[0], main):
        # One register of the source, or two where each step waits long for the one before.
        registers = 2 if tracks_positions(box) and box.pitch(main) == 4 else 1
        # Sixteen rows of floats in narrow registers would spill while they are transposed.
        least = MIN_LANES // 2 if machine.is_narrow and box.pitch(main) >= 4 else MIN_LANES
        width = max(registers * machine.register_bytes // box.pitch(main), least)
    elif not indexed and not asked and _folds_small_pixels(box, dims, machine, main):
        transposes, width = True, MIN_LANES
    # Long work after the fold needs four too, unless transposing long rows outweighs it.
    if box.cost - box.folding_cost > CHEAP_STEP and (box.steps <= TILE or not transposes):
        width = max(width, min(4 * machine.float_lanes, MAX_LANES))
    # Pixels of three channels end on a vector's edge after three vectors.
    lanes = fill_lanes(box, dims, width, limit=width if transposes else 3 * width)
    schedule = Schedule(Style.ACROSS, tuple(lanes), transposes=transposes)
    shared = [dim for dim in dims[len(lanes) :] if is_product(box, dims[0], dim)]
    if shared and len(box.in_memory) <= MAX_SHARED_OPERANDS:
        rows = stepping(shared[0], min(RESULTS_TOGETHER, shared[0].extent))
        if transposes and is_narrow_product(box, shared[0]):
            # A second trip would transpose the rows again, which costs more than spilling does.
            rows = stepping(shared[0], shared[0].extent)
        if _is_tiled_freely(box, lanes, machine):
            columns, rows = _cheapest_tile(dims[0], shared[0], machine)
            return replace(schedule, lanes=(columns,), unrolled=(rows,))
        if rows.step * width * widest_state(box) >= machine.registers * machine.register_bytes:
            width //= 2  # Or its accumulators would leave no register for the factors.
            lanes = fill_lanes(box, dims[: len(lanes)], width)
        if dims[0].extent > width and not (transposes or indexed or machine.shares_kernels):
            lanes = [evenly(dims[0], width, machine.float_lanes)]
        schedule = replace(schedule, lanes=tuple(lanes))
        return replace(schedule, unrolled=(rows,), in_step=box.cost - box.folding_cost > CHEAP_STEP)
    far = all(not dims or _steps_far(box, dims[0], main) for dims in box.reduced or ())
    # A filter's rows are in the cache already, from the results before.
    far = far and not box.has_planned_indices
    if not by_columns or transposes:
        return schedule
    if len(lanes) == 1 and dims[0].extent < width and box.steps > TILE and not is_scan(box):
        schedule = _with_more_rows(box, schedule, dims, width, main)
    is_long = _next_panel_is_beside(schedule.lanes, dims, main) and box.steps >= ROW_FROM_STEPS
    # A scatter steps as a fold does, but has no accumulators to keep in a row.
    if far and is_long and box.body.state and not _is_cached(box, machine):
        return _in_memory(box, schedule, machine)
    if _waits_for_few_lanes(lanes[0], width, machine):
        return replace(schedule, lanes=(evenly(dims[0], width, MIN_LANES),))
    return schedule


def _steps_far(box: Box, rows: Dim, operand: int) -> bool:
    """Whether the rows lie far apart, by their stride or by the index that picks them."""
    scales = box.access(operand).scales if box.index_changes(rows, [operand]) else ()
    return max(map(abs, (rows.strides[operand], *scales))) > FAR_ROW_BYTES


def _next_panel_is_beside(lanes: Sequence[Loop[int]], dims: Sequence[Dim], operand: int) -> bool:
    """Whether the next panel reads what lies beside this one's, as flipped rows do too."""
    last, later = lanes[-1], dims[len(lanes) : len(lanes) + 1]
    row = last.step * last.strides[operand]
    return last.trips > 1 or any(dim.strides[operand] == -row for dim in later)


def _with_more_rows(
    box: Box, schedule: Schedule[int], dims: Sequence[Dim], width: int, main: int
) -> Schedule[int]:
    """One short row, such as 17 heat maps, has too few accumulators to hide a step's wait."""
    (row,) = schedule.lanes
    if len(dims) == 1:
        return _with_indexed_rows(box, schedule) if 2 * row.step <= width else schedule
    rows = dims[1]
    # Rows that lie end to end share vectors. Others each get vectors of their own.
    if rows.strides[main] == row.step * row.strides[main]:
        more = stepping(rows, power_below(min(2 * width // row.step, rows.extent)))
        return replace(schedule, lanes=(row, more))
    count = min(width // round_up(row.step, MIN_LANES), rows.extent)
    return replace(schedule, unrolled=(stepping(rows, count),)) if count > 1 else schedule


def _with_indexed_rows(box: Box, schedule: Schedule[int]) -> Schedule[int]:
    """Rows that each have an index of their own share no vector, but still go side by side."""
    may_repeat = box.body.state and not box.choices and len(box.in_memory) <= MAX_SHARED_OPERANDS
    rows = [dim for dim in box.dims[1:2] if may_repeat and dim.extent >= RESULTS_TOGETHER]
    return replace(schedule, unrolled=tuple(stepping(dim, RESULTS_TOGETHER) for dim in rows))


def _waits_for_few_lanes(lanes: Loop[int], width: int, machine: Machine) -> bool:
    """Whether steps that repeat no columns, as 16 of 80, leave each accumulator waiting.

    Floats in registers of up to 256 bits have enough accumulators even then.
    """
    is_cut = lanes.step < width < dim_of(lanes).extent
    return is_cut and (width == MAX_LANES or machine.float_lanes >= MIN_LANES)


def _is_tiled_freely(box: Box, lanes: Sequence[Loop[int]], machine: Machine) -> bool:
    """Whether it is a plain product of bytes on NEON, whose many short registers fit any shape."""
    is_plain = len(box.body.state) == 1 and box.cost - box.folding_cost <= CHEAP_STEP
    is_wide = [loop.step for loop in lanes] == [MIN_LANES]
    is_neon = machine.byte_dot is ByteDot.SIGNED and machine.register_bytes == 16
    return is_neon and is_plain and is_wide and adds_byte_products(box)


def _cheapest_tile(columns: Dim, rows: Dim, machine: Machine) -> tuple[Loop[int], Loop[int]]:
    """The steps that take the fewest instructions in all. 39 columns are two of 20, not three of
    16. A step loads a register for each vector and each row, and multiplies each pair."""
    lanes, costs = machine.float_lanes, {}
    for vectors, height in product(range(3, 7), range(1, 8)):
        instructions = vectors * height + vectors + height
        fits = vectors * lanes <= columns.extent and height <= rows.extent
        if fits and instructions < machine.registers:
            steps = stepping(columns, vectors * lanes), stepping(rows, height)
            costs[steps] = prod(loop.trips for loop in steps) * (instructions + _LOOP_INSTRUCTIONS)
    return min(costs, key=costs.__getitem__)


def _in_memory(box: Box, schedule: Schedule[int], machine: Machine) -> Schedule[int]:
    """A row of accumulators. Those of one panel leave most registers to the rows that it loads."""
    lanes = schedule.lanes
    fitting = machine.registers // 4 * machine.register_bytes // state_bytes(box)
    most = power_below(max(fitting, MIN_LANES // 2))
    if len(lanes) == 1 and lanes[0].step > most:
        lanes = (stepping(dim_of(lanes[0]), most),)
    return replace(schedule, style=Style.ROW, lanes=lanes)


def _lies_along_fold(box: Box, lanes: Dim, operand: int) -> bool:
    """Whether an operand is adjacent from step to step, and apart from lane to lane."""
    along = any(box.is_adjacent(segment[0], operand) for segment in segment_dims(box))
    return along and lanes.strides[operand] != 0 and not box.is_adjacent(lanes, operand)


def _folds_small_pixels(box: Box, dims: Sequence[Dim], machine: Machine, operand: int) -> bool:
    """Whether it folds long rows of small pixels, better transposed than loaded singly."""
    if len(dims) < 2 or not box.is_adjacent(dims[0], operand):
        return False
    pixel = dims[0].extent * box.pitch(operand)
    rows = (segment[0] for segment in segment_dims(box))
    is_long = any(row.strides[operand] == pixel and row.extent > 2 * TILE for row in rows)
    return is_long and pixel <= min(SMALL_PIXEL_BYTES, machine.register_bytes // 2)


def _repeats_rows(box: Box, dims: Sequence[Dim], machine: Machine, operand: int) -> bool:
    """Whether a few neighbouring results fold one row, which is too few to broadcast it."""
    count = dims[0].extent
    # Whole registers of columns need no transposing, and short rows do not repay it.
    may_gain = count % machine.float_lanes > 0 and box.steps >= TILE // 2
    is_few = count in (2, 3) or (may_gain and is_narrow_product(box, dims[0]))
    if len(dims) < 2 or dims[0].strides[operand] or not is_few:
        return False
    return dims[1].extent >= MIN_LANES and _lies_along_fold(box, dims[1], operand)


def _transposing_scan(box: Box, dims: Sequence[Dim], machine: Machine) -> Schedule[int] | None:
    """A tile of lines, for a scan that is read along one of its loops and written along another."""
    is_long = box.is_adjacent(dims[0], 0) and dims[0].extent >= MIN_LANES
    found = crossing(box, dims, dims[0]) if is_long and is_scan(box) else None
    if found is None:
        return None
    operand, across = found
    width = max(machine.register_bytes // widest_state(box), MIN_LANES)
    # Accumulators take registers too, so the tile is half as tall as a map's.
    rows = tile(across, box.pitch(operand), TILE // 2)
    return Schedule(Style.ACROSS, tuple(fill_lanes(box, dims[:1], width)), (rows,), transposes=True)


def _is_cached(box: Box, machine: Machine) -> bool:
    """Whether the rows are few, or bytes that stay in the cache, as a YOLO's classes do."""
    main = main_operand(box)
    if box.bytes_of(main) <= 2 * machine.l1_bytes:
        return True
    spread = all(dims[0].strides[main] % COLLIDING_ROW_BYTES for dims in segment_dims(box))
    return box.pitch(main) == 1 and spread and box.bytes_of(main) <= machine.l2_bytes


def _filtering(box: Box, dims: Sequence[Dim], machine: Machine) -> Schedule[int] | None:
    """For a long filter along a row: as many rows as fit the registers share its tables."""
    if not (box.body.state and box.has_planned_indices and any(map(box.index_changes, dims[:2]))):
        return None
    lanes = fill_lanes(box, dims, max(machine.float_lanes, MIN_LANES // 2))
    held = len(box.body.state) * -(-prod(loop.step for loop in lanes) // machine.float_lanes)
    count = min(power_below(max(machine.registers * 3 // 4 // held, 1)), RESULTS_TOGETHER)
    rows = [dim for dim in dims[len(lanes) :] if dim.extent >= count and not box.index_changes(dim)]
    if not rows:
        return None
    unrolled = (stepping(rows[0], count),) if count > 1 else ()
    return Schedule(Style.ACROSS, tuple(lanes), unrolled, widest=machine.float_lanes)
