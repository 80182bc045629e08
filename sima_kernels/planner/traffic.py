"""The memory traffic of a scheduled job, beyond the bytes that it uses.

Memory moves in whole cache lines, and moves quickly only in long runs.
"""

from collections import defaultdict
from math import inf, prod

from sima_kernels.ir.access import Buffer
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.costs import CACHE_LINE, L1_WAYS, SET_PERIOD
from sima_kernels.planner.job import Job
from sima_kernels.planner.schedule import Style, dim_of

# Touching a run of memory costs at least as much as this many bytes, with the lines fetched ahead.
FETCHED_BYTES = 256
# Beyond the cache, each new run waits as long as moving this many more bytes takes.
RESTART_BYTES = 192


def extra_bytes(job: Job) -> float:
    """Moving this many more bytes takes as long as its short runs, gaps, jumps and evictions."""
    return _unused_bytes(job) + _missed_bytes(job) + _scattered_bytes(job) + _evicted_bytes(job)


def _unused_bytes(job: Job) -> float:
    """What a band brings into the cache and leaves to other bands, as one of a few columns does."""
    box = job.box
    if box.band_count == 1:
        return 0
    dims, total = box.inner_dims, 0.0
    for k in box.in_memory:
        is_unknown = box.operands[k].args and not _reads_strip_of_rows(job, k)
        if box.in_scratch(k) or is_unknown or box.access(k).packed:
            continue
        run = box.pitch(k)
        # A gap that is left to the next band ends a run, however short it is.
        next_band = min((abs(d.strides[k]) for d in box.bands if d.strides[k]), default=inf)
        for dim in sorted(dims, key=lambda dim: abs(dim.strides[k])):
            if abs(dim.strides[k]) <= max(run, min(FETCHED_BYTES, next_band)):
                run += abs(dim.strides[k]) * (dim.extent - 1)
        if run < min(box.bytes_of(k), FETCHED_BYTES) and any(d.strides[k] for d in box.bands):
            total += box.bytes_of(k) * (FETCHED_BYTES / run - 1)
    return total * box.band_count


def _reads_strip_of_rows(job: Job, k: int) -> bool:
    """Whether an index picks rows beyond the cache, and each band reads their next few columns."""
    box, buffer = job.box, job.box.access(k).buffer
    if not (box.dims and buffer and buffer.size > job.machine.l2_bytes):
        return False
    if any(box.index_changes(dim, [k]) for dim in (box.dims[0], *box.bands)):
        return False
    return any(band.strides[k] == box.dims[0].extent * box.pitch(k) for band in box.bands)


def _scattered_bytes(job: Job) -> float:
    """What it adds to move a tensor beyond the cache with gaps, or in short runs.

    A strip of columns moves in short runs, and one channel of every pixel with gaps.
    """
    box = job.box
    # A transpose takes strips that keep their lines in the cache, and its shuffles are counted.
    in_strips = job.schedule.transposes and not box.folds
    by_lane = box.dims and box.index_changes(box.dims[0]) and not box.has_planned_indices
    if in_strips or box.packed or by_lane:
        return 0
    moves: dict[Buffer, list[int]] = defaultdict(list)
    for k, node in enumerate(box.operands):
        buffer = node.access.buffer
        if not buffer or buffer.is_scratch:
            continue
        # Only bands are known to cut what is stored into short runs.
        stored = box.bytes_of(k) * box.band_count if box.band_count > 1 else 0
        if (buffer.size if node.op is Op.LOAD else stored) > job.machine.l2_bytes:
            moves[buffer].append(k)

    def fetched(k: int) -> float:
        used = span = float(box.pitch(k))
        for distance, extent in sorted(_read_together(job, k)):
            if distance <= span + CACHE_LINE:
                used, span = used * extent, span + distance * (extent - 1)
        return box.bytes_of(k) * (span + RESTART_BYTES) / used

    # The loads of one buffer, such as a filter's taps, fill each other's gaps.
    extras = (max(map(fetched, each)) - sum(map(box.bytes_of, each)) for each in moves.values())
    return sum(max(extra, 0) for extra in extras) * box.band_count


def _read_together(job: Job, k: int) -> list[tuple[float, int]]:
    """The distance and extent of the inner loops in which an operand fills the first cache."""
    box, schedule = job.box, job.schedule
    around = [dim_of(loop) for loop in schedule.loops]
    reduced = [dim for dims in box.reduced or () for dim in dims]
    within_fold = 1 if schedule.style is Style.ROW else 0
    extents = {dim_of(loop): loop.step for loop in schedule.panel}
    # Indices in no order may end near where they begin, but each step moves by a whole slice.
    least = min(map(abs, box.access(k).scales), default=0)
    distances = {
        dim: max(box.distance(dim, k), least * box.index_changes(dim, [k]))
        for dim in (*extents, *reduced, *around)
    }
    for dim in (*around[:within_fold], *reduced, *around[within_fold:]):
        elements = prod(extent for each, extent in extents.items() if distances[each])
        if elements * box.pitch(k) < job.machine.l1_bytes:
            extents[dim] = dim.extent
    return [(distances[dim], extent) for dim, extent in extents.items() if distances[dim]]


def _missed_bytes(job: Job) -> float:
    """A line for each element that has its own index into rows which the cache cannot hold."""
    box = job.box
    if box.has_planned_indices or not box.dims:
        return 0

    def jumps(index: Expr, scale: int) -> bool:
        by_lane = any(box.dims[0].strides[k] for k in box.operands_under([index]))
        return by_lane and abs(scale) >= CACHE_LINE

    scattered = [
        node
        for node in box.operands
        if (buffer := node.access.buffer)
        and buffer.size > job.machine.l2_bytes
        and any(map(jumps, node.args, node.access.scales))
    ]
    return len(scattered) * CACHE_LINE * box.points * box.steps * box.band_count


def _evicted_bytes(job: Job) -> float:
    """A line for each element that a scalar loop reads from rows that share a set of the cache."""
    box = job.box
    if job.lanes > 1 or box.folds or not box.dims or box.dims[0].extent <= L1_WAYS:
        return 0
    strides = (box.dims[0].strides[k] for k in box.in_memory)
    colliding = sum(stride != 0 and stride % SET_PERIOD == 0 for stride in strides)
    return colliding * CACHE_LINE * box.points * box.band_count
