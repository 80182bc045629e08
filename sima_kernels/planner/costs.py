"""Guesses about caches and time. They change how fast a box runs, never its result."""

from collections.abc import Sequence
from itertools import zip_longest
from math import ceil, prod

from sima_kernels.ir.access import Buffer
from sima_kernels.ir.uniform import uniform_cost
from sima_kernels.planner.box import Box
from sima_kernels.planner.folding import is_scan, state_bytes
from sima_kernels.planner.kernel import INNER_LOOPS, ROW_LANES, Hint
from sima_kernels.planner.lanes import MAX_LANES
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.schedule import Loop, Schedule, Style, dim_of
from sima_kernels.spec.strides import Dim, merged, round_up

CACHE_LINE = 64
# Rows that lie a multiple of this many bytes apart share a set of L1, which holds this many.
SET_PERIOD, L1_WAYS = 4096, 8
# A box that moves this many times a cache's size has left it, whatever else that holds.
OUTGROWN = 1.4
# Four rounds of shuffles transpose 16 lanes, and four log steps scan them.
SHUFFLE_ROUNDS = 4
# Loads are prefetched this far ahead: in general, along one long row, and along each of several.
PREFETCH_DISTANCE, LONE_ROW_DISTANCE, EACH_ROW_DISTANCE = 2048, 4096, 1024
# And along the strips of rows that are folded down their columns.
STRIP_DISTANCE = 512
# Stores around the cache need runs this long, so that nearly every line is written whole.
STREAMED_RUN = 4096
# A strip of a transpose writes at least this many elements of each row.
SHORTEST_STRIP = 256
# Beyond the cache its strips are this many times as long, across rows that are shorter than this.
FAR_STRIPS, SHORT_ROW_BYTES = 4, 1536
# Threads that split a row take each other's cache lines at its seam. That no longer matters in a
# row that takes this long to write.
SHARED_ROW_NANOSECONDS = 150
# Where they wait for memory anyway, a row of this many bytes is enough.
SHARED_ROW_BYTES = 512
# Nor does it matter beside a step of more instructions than this, as `logcumsumexp` has.
SLOW_SCAN_STEP = 64


def lanes(schedule: Schedule[int]) -> int:
    """How many elements one instruction of the panel works on, if registers are wide enough."""
    if schedule.style is Style.SCAN:
        return schedule.accumulators // SHUFFLE_ROUNDS
    if schedule.style is Style.SPARSE:
        return MAX_LANES
    return max(prod(loop.step for loop in schedule.lanes), schedule.accumulators)


def nanoseconds(box: Box, schedule: Schedule[int], machine: Machine) -> float:
    """A rough time on one thread, which decides how the work is shared."""
    updates = max(len(box.body.updates), 1)
    whole = each = box.cost - uniform_cost(box.body.work()) // updates
    if box.folds:  # What follows the last step is done only once.
        each = box.folding_cost - uniform_cost(box.body._replace(stores=()).work()) // updates
    shuffles = SHUFFLE_ROUNDS if schedule.transposes else 0
    results = 0 if schedule.style is Style.COPY else box.points * box.band_count
    work = results * (box.steps * (each + shuffles) + whole - each)
    instructions = work / min(lanes(schedule), machine.float_lanes)
    moving = box.bytes_moved / machine.bytes_per_nanosecond
    return max(moving, instructions / machine.instructions_per_nanosecond)


def is_far_image(buffer: Buffer, machine: Machine) -> bool:
    """Whether a resize finds its rows in memory, as it does past a quarter of the last cache."""
    return 4 * buffer.size > machine.last_cache_bytes


def hint(box: Box, schedule: Schedule[int], machine: Machine, operand: int) -> Hint:
    # How much a box with a run-time count moves is not known, and is usually little.
    if box.counts or not machine.takes_hints:
        return Hint.NONE
    buffer = box.access(operand).buffer
    if schedule.by_pixel and buffer and box.operands[operand].args:
        return Hint.PREFETCH if is_far_image(buffer, machine) else Hint.NONE
    # Hints are for the operands that carry the load, and only where what lies ahead comes next.
    if box.is_indexed or schedule.style is Style.COPY or operand not in box.in_memory:
        return Hint.NONE
    if box.folds and not prefetch_distance(box, schedule, machine, operand):
        return Hint.NONE
    if buffer and buffer.is_scratch:
        # One long row of a softmax is a band, and comes from the second cache in every phase.
        return Hint.PREFETCH if buffer.size > machine.l1_bytes else Hint.NONE
    is_light = 3 * box.bytes_of(operand) * box.band_count < box.bytes_moved
    if is_light or box.bytes_moved < OUTGROWN * machine.l2_bytes:
        return Hint.NONE
    too_large = box.bytes_moved >= OUTGROWN * machine.last_cache_bytes
    # Prefetches cost 5 to 30% where the last cache is nearly full, or a transpose is within it.
    # A fold writes little, and suffers only from both at once.
    troubles = box.bytes_moved > machine.last_cache_bytes / 2, schedule.transposes
    if not too_large and (all(troubles) if box.folds else any(troubles)):
        return Hint.NONE
    streams = operand == 0 and too_large and _writes_whole_lines(box, schedule)
    return Hint.STREAM if streams else Hint.PREFETCH


def prefetch_distance(box: Box, schedule: Schedule[int], machine: Machine, operand: int) -> int:
    """How many bytes past a load lies what will soon be loaded, or 0 if that is not known."""
    if schedule.style is Style.ROW:
        # Its rows are read in short strips, and what lies past a strip's end is not next.
        is_far = box.bytes_moved > machine.last_cache_bytes
        return 0 if operand == 0 else EACH_ROW_DISTANCE if is_far else STRIP_DISTANCE
    span = sum(abs(loop.strides[operand]) * loop.step for loop in schedule.panel)
    along_rows = schedule.style is Style.ALONG or schedule.transposes
    if not box.folds or span <= PREFETCH_DISTANCE:
        is_lone = schedule.style is Style.ALONG and not schedule.lanes
        return LONE_ROW_DISTANCE if is_lone else PREFETCH_DISTANCE
    if not along_rows or operand == 0:
        return 0
    # Rows that are folded side by side ask for the next panel's, if both fit the first cache.
    if 2 * span > machine.l1_bytes:
        # Float sums gain from a longer distance once they fill half of the last cache.
        is_far_sum = box.ways and 2 * box.bytes_moved > machine.last_cache_bytes
        each = PREFETCH_DISTANCE if is_far_sum else EACH_ROW_DISTANCE
        return 0 if schedule.transposes else each
    return max(round_up(span, LONE_ROW_DISTANCE), 2 * LONE_ROW_DISTANCE)


def later_row_distance(box: Box, schedule: Schedule[int], operand: int) -> int:
    """How far ahead a crop or a band with short rows prefetches, or 0 for any other operand.

    What lies just past the end of its row is never read, so it asks for a later row.
    """
    # A plain map reads along its first loop, and so does a fold whose lanes are short rows.
    reads_along = schedule.transposes if box.folds else not schedule.transposes
    if len(box.dims) < 2 or not reads_along:
        return 0
    row, pitch = box.dims[0].extent * box.dims[0].strides[operand], box.dims[1].strides[operand]
    is_crop = CACHE_LINE <= row <= 2 * PREFETCH_DISTANCE and pitch >= 2 * row
    return pitch * ceil(PREFETCH_DISTANCE / row) if is_crop else 0


def _writes_whole_lines(box: Box, schedule: Schedule[int]) -> bool:
    """Whether the output goes out in long runs, in pieces that are aligned to 16 bytes."""
    output = box.access(0)
    if not schedule.lanes or box.folds or output.packed or output.plane != 1:
        return False
    run = merged(Dim(dim.extent, dim.strides[:1]) for dim in box.dims + box.bands)[0]
    steps = [loop.step * loop.strides[0] for loop in schedule.loops[:2]]
    steps += [dim.strides[0] for dim in box.dims + box.bands if dim.strides[0] >= CACHE_LINE]
    # A transpose stores pixels of 16 bytes or more one by one, which leaves lines half written.
    adjacent = (loop for loop in schedule.unrolled if loop.strides[0] == output.type.itemsize)
    pixels = (loop.step * output.type.itemsize for loop in adjacent)
    if any(size >= 16 and size % CACHE_LINE for size in pixels):
        return False
    long = run.strides[0] == output.type.itemsize and run.extent >= STREAMED_RUN
    return long and not any(step % 16 for step in steps)


def _scan_shares_lines(box: Box, columns: Loop[int], machine: Machine) -> bool:
    """Whether threads that split its columns would write the same cache lines at every step."""
    # A scatter has no accumulators, and its threads soon drift to different rows.
    if not (is_scan(box) and box.body.state) or box.folding_cost > SLOW_SCAN_STEP:
        return False
    dim = dim_of(columns)
    if 2 * dim.extent <= 3 * columns.step:  # Its last step repeats half of the first, or more.
        return True
    longest = SHARED_ROW_NANOSECONDS * machine.bytes_per_nanosecond
    if box.bytes_moved > machine.last_cache_bytes:
        longest = SHARED_ROW_BYTES
    return box.is_adjacent(dim, 0) and dim.extent * box.pitch(0) < longest


def _transposes_short_rows_from_memory(box: Box, lanes: Loop[int], machine: Machine) -> bool:
    """Memory is slow to take short runs, and a long strip of short rows fits the second cache."""
    row = max(abs(lanes.strides[k]) for k in box.in_memory)
    return 2 * box.bytes_moved > machine.last_cache_bytes and row < SHORT_ROW_BYTES


def strip_lengths(
    box: Box,
    schedule: Schedule[int],
    loops: Sequence[Loop[int]],
    machine: Machine,
    threads: int,
    tasks: int,
) -> list[int]:
    """How many trips of each inner loop make one task, for about `tasks` of them."""
    first, second = loops[:2]
    all_trips = prod(loop.trips for loop in loops)
    wanted = max(all_trips / tasks, 1)
    fixed: list[float] = [first.trips] if _scan_shares_lines(box, first, machine) else []
    if schedule.style is Style.ROW:
        # The accumulators must stay in the first cache while the rows stream through it.
        columns = min(ROW_LANES, machine.l1_bytes // 3 // state_bytes(box))
        fitting = columns // prod(loop.step for loop in schedule.panel)
        (shared,) = fixed or [first.trips / ceil(threads * first.trips / all_trips)]
        fixed = [min(fitting, shared)]
    elif schedule.transposes and not schedule.segments and second in schedule.unrolled:
        # A strip of the lanes' loop across the whole of the other, whose lines stay in the cache.
        fitting = machine.l1_bytes // 3 // (first.step * min(dim_of(second).extent, CACHE_LINE))
        shortest = SHORTEST_STRIP // first.step
        if _transposes_short_rows_from_memory(box, first, machine):
            fitting, shortest = FAR_STRIPS * fitting, FAR_STRIPS * shortest
        fixed = [min(fitting, max(wanted // second.trips, shortest)), second.trips]
        # But threads that share the output's rows take each other's cache lines.
        across_rows = abs(second.strides[0]) > abs(first.strides[0])
        if across_rows and first.trips * second.trips == all_trips and second.trips >= 2 * threads:
            fixed[1] /= threads
    lengths: list[int] = []
    for loop, most in zip_longest(loops[:INNER_LOOPS], fixed):
        pieces = ceil(loop.trips / max(ceil(wanted if most is None else most), 1))
        lengths.append(ceil(loop.trips / pieces))
        wanted /= lengths[-1]
    return lengths
