"""Guesses about caches and time. They change how fast a box runs, never its result."""

from collections.abc import Sequence
from itertools import zip_longest
from math import ceil, prod

from sima_kernels.ir.expr import cost
from sima_kernels.planner.kernel import (
    INNER_LOOPS,
    ROW_LANES,
    Traffic,
)
from sima_kernels.planner.schedule import LANES, Schedule, Span
from sima_kernels.spec.strides import Dim, merged

# Boxes that move more than this leave the second-level cache, and are worth prefetching for.
PREFETCH_BYTES = 1_500_000
# Outputs of boxes that move more than this cannot stay in any cache, so they are stored around it.
STREAM_BYTES = 45_000_000
# The bytes of a transposed operand that a strip keeps in the first-level cache.
STRIP_BYTES = 16 << 10
BYTES_PER_NANOSECOND = 100
INSTRUCTIONS_PER_NANOSECOND = 10


def nanoseconds(schedule: Schedule) -> float:
    """A rough time on one thread, which decides how the work is shared."""
    box = schedule.box
    lanes = max(prod(span.count for span in schedule.lanes), schedule.merges)
    if not schedule.merges and any(
        run.in_register for sweep in schedule.sweeps for run in sweep.runs
    ):
        lanes = LANES // 4  # A log-step scan combines each element four times.
    each = cost(box.roots) / max(len(box.reduced), 1) + 4 * schedule.transposes
    instructions = 0 if schedule.in_bulk else box.points * box.steps * each / min(lanes, LANES)
    return max(box.bytes_moved / BYTES_PER_NANOSECOND, instructions / INSTRUCTIONS_PER_NANOSECOND)


def traffic(schedule: Schedule, operand: int) -> Traffic:
    box, output = schedule.box, schedule.box.operands[0]
    if box.bytes_moved < PREFETCH_BYTES or box.has_run_time_offsets() or schedule.in_bulk:
        return "cached"
    # Hints are for the operands that carry the load, and only where what lies ahead comes next.
    if schedule.keeps_row or 3 * box.traffic(operand) < box.bytes_moved:
        return "cached"
    if (
        box.fold
        and sum(abs(each.dim.strides[operand]) * each.count for each in schedule.panel) > 2048
    ):
        return "cached"
    plain = schedule.lanes and not box.fold and not output.packed and output.plane == 1
    if operand or box.bytes_moved < STREAM_BYTES or not plain:
        return "prefetched"
    # Streaming pays only if whole cache lines are written, in aligned pieces.
    run = merged(Dim(dim.extent, dim.strides[:1]) for dim in box.dims)[0]
    steps = [span.count * span.dim.strides[0] for span in schedule.loops[:2]]
    steps += [dim.strides[0] for dim in box.dims if dim.strides[0] >= 64]
    whole = run.strides[0] == output.type.itemsize and run.extent >= 4096
    return "streamed" if whole and not any(step % 16 for step in steps) else "prefetched"


def strips(schedule: Schedule, loops: Sequence[Span], threads: int, rounds: int) -> list[int]:
    """How many trips of each inner loop make one unit of work, for about `rounds` units."""
    first, second = loops[:2]
    all_trips = prod(span.trips for span in loops)
    wanted = max(all_trips / rounds, 1)
    fixed: list[float] = []
    if schedule.keeps_row:
        fitting = ROW_LANES // prod(span.count for span in schedule.panel)
        fixed = [min(fitting, first.trips / ceil(threads * first.trips / all_trips))]
    elif schedule.transposes and not schedule.sweeps and second in schedule.unrolled:
        # A strip of the lanes' loop at a time, across the whole of the other.
        fitting = STRIP_BYTES // (first.count * min(second.dim.extent, 64))
        fixed = [min(fitting, max(wanted // second.trips, 256 // first.count)), second.trips]
        # But threads that share the output's rows take each other's cache lines.
        across_rows = abs(second.dim.strides[0]) > abs(first.dim.strides[0])
        if across_rows and first.trips * second.trips == all_trips and second.trips >= 2 * threads:
            fixed[1] /= threads
    lengths: list[int] = []
    for span, most in zip_longest(loops[:INNER_LOOPS], fixed):
        pieces = ceil(span.trips / max(ceil(wanted if most is None else most), 1))
        lengths.append(ceil(span.trips / pieces))
        wanted /= lengths[-1]
    return lengths
