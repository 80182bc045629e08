"""Panels for folds whose lanes go along the reduced loop: merged, scanned or sparse."""

from collections.abc import Sequence
from math import inf, prod

from sima_kernels.ir.index import CannotFuse
from sima_kernels.planner.box import Box
from sima_kernels.planner.folding import (
    CHEAP_STEP,
    RESULTS_TOGETHER,
    adds_byte_products,
    folded_operands,
    main_operand,
    segment_dims,
    tracks_positions,
    widest_state,
)
from sima_kernels.planner.lanes import (
    MAX_LANES,
    MIN_LANES,
    best_step,
    evenly,
    powers_of_two,
)
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.reduced_loops import in_steps
from sima_kernels.planner.schedule import (
    Loop,
    Run,
    Schedule,
    SegmentLoops,
    Style,
    part_of,
    power_above,
    power_below,
    stepping,
)
from sima_kernels.spec.strides import Dim

# With fewer results than this, lanes across them would stay mostly empty.
FEW_RESULTS = 8
# Merging is a small part of the work on rows this long, so they can afford more accumulators.
LONG_ROW = 512
# Where there are many rows, log steps beat transposing them only from this length on.
LONG_SCAN = 128
# Packing longer rows of bytes side by side costs more than it saves in merging.
PACKED_ROW = 112
# A row of so many bytes repays merging its accumulators alone.
STREAMED_ROW = 2048
# Beside its accumulators, a step of an argmax needs so many for its position, its key and masks.
POSITION_REGISTERS = 6
# A last step that is only partly new needs more. LLVM would spill in every step to find them.
REMAINDER_REGISTERS = 2
# So many loads share the addition that finds a row at an unaligned offset.
UNALIGNED_ROW_REGISTERS = 4


def _fixed_order_lines_up(box: Box) -> bool:
    """Whether each segment begins a round of the accumulators, and walks through them."""
    for update, (inner, *outer) in zip(box.body.updates, segment_dims(box)):
        assert update.position is not None
        k = box.numbers[update.position]
        starts = [box.offsets[k], *(dim.strides[k] for dim in outer)]
        if any(start % box.ways for start in starts) or (
            inner.strides[k] != 1 and inner.extent > 1
        ):
            return False
    return True


def _accumulators(box: Box, dims: Sequence[Dim], machine: Machine, small: bool) -> int:
    """How many accumulators each result gets, or 0 if lanes are better spent across results."""
    if not box.body.merged or not box.reduced:
        return 0
    inner = [segment[0] for segment in segment_dims(box)]
    possible = not box.packed and not any(map(box.index_changes, inner))
    if box.ways:
        if not (possible and _fixed_order_lines_up(box)):
            raise CannotFuse("a float sum's fixed order does not line up with how its values lie")
        return box.ways
    main, slow = main_operand(box), tracks_positions(box)
    longest = max(inner, key=lambda dim: dim.extent)
    size, few = box.pitch(main), prod(dim.extent for dim in dims) < FEW_RESULTS
    # A row must fill a register to repay merging it, or four if that is slow. So the maximum of 80
    # bytes goes along its row, and their argmax does not.
    enough = max(MIN_LANES, machine.register_bytes // size) * (4 if slow else 1)
    if len(box.body.state) > 1:  # Each accumulator is merged, but all share a transpose.
        enough = max(enough, 2 * MIN_LANES)
    elif not box.body.state[0].type.is_float:  # One integer merges quickly.
        enough = min(enough, 2 * MIN_LANES)
    # Blocks of 16 channels are first folded into each other, and so count as one row.
    row = longest.extent if slow else box.steps
    factors = folded_operands(box) if any(not dim.strides[main] for dim in dims) else [main]
    nearest = all(
        abs(longest.strides[k]) <= abs(dim.strides[k] or inf) for dim in dims for k in factors
    )
    if (
        small
        or not possible
        or longest.extent < MIN_LANES
        or row < (MIN_LANES if few else enough)
        or not (few or nearest)
    ):
        return 0
    # Without other results beside it, a row needs several registers to hide the wait for each step.
    alone = prod(dim.extent for dim in dims) < RESULTS_TOGETHER or _goes_row_by_row(box, machine)
    # With two registers for each row, and as many for positions, AVX2 has too few for NaN tests.
    has_room = machine.registers > 4 * RESULTS_TOGETHER or size < 4
    is_doubled = (slow or _waits_for_nan_test(box, machine)) and longest.extent >= LONG_ROW
    registers = RESULTS_TOGETHER if alone else 2 if is_doubled and has_room else 1
    if not alone and _has_unaligned_rows(box, dims[0], machine):
        registers = UNALIGNED_ROW_REGISTERS
    if not alone and _packs_short_rows(box, longest):
        return MIN_LANES
    lanes = registers * machine.register_bytes // max(size, widest_state(box) // 2)
    return min(max(lanes, MIN_LANES // 2), MAX_LANES, power_below(longest.extent))


def _waits_for_nan_test(box: Box, machine: Machine) -> bool:
    """Whether it cheaply merges floats in any order, as only a maximum or a minimum may.

    On x86 each step is then several instructions in a row.
    """
    is_cheap = box.body.state[0].type.is_float and box.folding_cost <= CHEAP_STEP
    return is_cheap and machine.float_extreme_cost > 1


def _goes_row_by_row(box: Box, machine: Machine) -> bool:
    """Whether long rows come from beyond the cache, and are best read as one stream."""
    main, row, cache = main_operand(box), STREAMED_ROW, machine.l2_bytes
    if tracks_positions(box):  # Alone, its steps wait for each other, which only memory hides.
        row, cache = 8 * row, machine.last_cache_bytes
    is_long = box.steps * box.pitch(main) >= row
    is_far = machine.takes_hints and box.bytes_of(main) > cache
    return is_long and is_far and not box.ways and folded_operands(box) == [main]


def _has_unaligned_rows(box: Box, rows: Dim, machine: Machine) -> bool:
    """Whether each row of a panel costs an addition, so that a few wide rows beat many narrow.

    Wide steps would repeat much of a shorter row, or of one of bytes. Long rows are few anyway.
    """
    main = main_operand(box)
    suits = len(box.body.state) == 1 and box.pitch(main) == 4 and MAX_LANES <= box.steps < LONG_ROW
    is_unaligned = rows.strides[main] % machine.register_bytes > 0
    return suits and is_unaligned and machine.needs_aligned_offsets


def _packs_short_rows(box: Box, row: Dim) -> bool:
    """Whether several folds of bytes, such as min with max, should keep rows side by side.

    Packing rows into a register is work that the folds share, and it leaves each less to merge.
    """
    several = len(box.body.state) > 1 and widest_state(box) == 1 and not tracks_positions(box)
    return several and row.extent % MIN_LANES == 0 and box.steps <= PACKED_ROW


def along_panel(
    box: Box, dims: Sequence[Dim], machine: Machine, small: bool
) -> Schedule[int] | None:
    """Lanes along the reduced loop, if the fold can merge and that is better."""
    count = _accumulators(box, dims, machine, small)
    if not count:
        return None
    if lanes := _rows_against_rows(box, dims, machine):
        count = machine.float_lanes
    else:
        lanes = _side_by_side(box, dims, machine, count)
    # A float sum has few accumulators, but whatever is fused into it gets four whole registers.
    rows = power_above(prod(loop.step for loop in lanes))
    widest = max(machine.register_bytes // rows, machine.float_lanes)
    widths = dict.fromkeys([max(count, widest), count])
    segments = []
    for inner, *outer in segment_dims(box):
        runs, done = [], 0
        for width in widths:
            if trips := (inner.extent - done) // width:
                runs.append(Run(part_of(inner, width, done, trips), (stepping(inner, width),)))
                done += trips * width
        if spare := inner.extent - done:
            last = min(count, inner.extent)
            loop = part_of(inner, 1, inner.extent - last, 1)
            runs.append(Run(loop, (stepping(inner, last),), skipped=count - spare))
        segments.append(SegmentLoops(tuple(runs), tuple(stepping(dim, 1) for dim in outer)))
    return Schedule(Style.ALONG, lanes, segments=tuple(segments), accumulators=count)


def _rows_against_rows(box: Box, dims: Sequence[Dim], machine: Machine) -> tuple[Loop[int], ...]:
    """For a product of words that lie along the fold: a tile of results, which share loads."""
    if len(box.body.state) > 1 or box.ways or not adds_byte_products(box):
        return ()
    factors = [k for k in folded_operands(box) if any(dim.strides[k] for dim in dims)]
    sides = {next((dim for dim in dims if not dim.strides[k]), None) for k in factors}
    if len(sides) != 2 or None in sides:
        return ()
    columns, rows = (dim for dim in dims if dim in sides)
    # Half of the registers are accumulators.
    most = machine.registers // 2 // RESULTS_TOGETHER
    return evenly(columns, RESULTS_TOGETHER), evenly(rows, most)


def _side_by_side(
    box: Box, dims: Sequence[Dim], machine: Machine, accumulators: int
) -> tuple[Loop[int], ...]:
    """The results that a panel folds together, each along its own row."""
    if not dims or _goes_row_by_row(box, machine):
        return ()
    sizes = (accumulators * state.type.itemsize for state in box.body.state)
    held = sum(max(size // machine.register_bytes, 1) for size in sizes)
    # A loop that reads the same values again comes first, since its results share their loads.
    sharing = [dim for dim in dims if not dim.strides[main_operand(box)]]
    most = RESULTS_TOGETHER
    if box.ways and held * most > machine.registers:  # As for the 64 ways of a softmax's sum.
        most = max(machine.registers // 2 // held, 1)
    if box.steps >= LONG_ROW and not sharing:
        # A lone row waits for each step, so the last panel repeats rows rather than leave one.
        # The first loop may be short, as one over a row's chunks is, so any may give the rows.
        if tracks_positions(box):
            taken = POSITION_REGISTERS + (REMAINDER_REGISTERS if box.steps % accumulators else 0)
            most = min(max((machine.registers - taken) // held, 2), most)
        chosen = max((evenly(dim, most) for dim in dims), key=lambda loop: loop.step)
    else:
        dim = (sharing or dims)[0]
        if box.steps < LONG_ROW and box.folding_cost <= CHEAP_STEP:
            # Merging is most of a short row's work, and fills its vectors only with as many rows.
            fitting = power_below(max(machine.registers * 3 // 4 // held, 1))
            most = max(min(accumulators, fitting), most)
        chosen = stepping(dim, best_step(dim.extent, powers_of_two(1, most)))
    return (chosen,) if chosen.step > 1 else ()


def _is_long_exact_scan(box: Box, operand: int) -> bool:
    shortest = MIN_LANES if box.points < FEW_RESULTS else LONG_SCAN
    return (
        all(update.term is not None for update in box.body.updates)
        and not box.packed
        and not box.is_indexed
        and any(
            dims[0].extent >= shortest and box.is_adjacent(dims[0], operand)
            for dims in segment_dims(box)
        )
    )


def scan_panel(box: Box, dims: Sequence[Dim]) -> Schedule[int] | None:
    """Log steps in a register, for an exact scan that is read and written along its line."""
    if not _is_long_exact_scan(box, 0):
        return None
    if dims and not _is_long_exact_scan(box, main_operand(box)):
        return None
    count = MIN_LANES if widest_state(box) <= 4 else MIN_LANES // 2
    segments = []
    for inner, *outer in segment_dims(box):
        runs = in_steps(inner, count) if inner.extent >= MIN_LANES else (Run(stepping(inner, 1)),)
        segments.append(SegmentLoops(runs, tuple(stepping(dim, 1) for dim in outer)))
    return Schedule(Style.SCAN, segments=tuple(segments), accumulators=count)


def sparse_panel(box: Box) -> Schedule[int] | None:
    """For a fold that takes only some steps: a vector finds them, and they go one by one."""
    if all(update.when is None for update in box.body.updates):
        return None
    segments = []
    for inner, *outer in segment_dims(box):
        width = min(power_below(inner.extent), MAX_LANES)
        trips, spare = divmod(inner.extent, width)
        lanes = (stepping(inner, width),)
        runs = [Run(part_of(inner, width, 0, trips), lanes)]
        if spare:
            runs.append(Run(part_of(inner, 1, inner.extent - width, 1), lanes, width - spare))
        segments.append(SegmentLoops(tuple(runs), tuple(stepping(dim, 1) for dim in outer)))
    return Schedule(Style.SPARSE, segments=tuple(segments))
