"""How long scheduled jobs take, counting the lanes that they leave empty or fill one by one.

Fusion decides before there are any loops, so it cannot see that a fused transpose leaves its reader
loading lane by lane. Lowering compares these estimates to undo such a choice.
"""

from collections.abc import Iterable, Sequence
from math import ceil, prod
from typing import NamedTuple

from sima_kernels.ir.expr import Expr, ordered_after, shortcut_operands, walk
from sima_kernels.ir.primitives import Op
from sima_kernels.planner import picks
from sima_kernels.planner.box import Box, most_trips
from sima_kernels.planner.costs import CACHE_LINE, SHUFFLE_ROUNDS, is_far_image
from sima_kernels.planner.folding import is_product, state_bytes, tracks_positions
from sima_kernels.planner.job import Job
from sima_kernels.planner.lanes import NEAR_ROW_BYTES, SCATTERED_PITCHES, TILE
from sima_kernels.planner.map_schedules import LONG_CHAINS
from sima_kernels.planner.schedule import Loop, Style, dim_of, vectors
from sima_kernels.planner.traffic import extra_bytes

# The instructions that move one register, or one lane, between memory and its place in a vector.
RUN_COST = 2
# The same for a lane at a run-time index, whose address must first leave a vector.
INDEXED_RUN_COST = 8
# And for a lane of a fold that goes down one column, with a cache line for each element.
COLUMN_RUN_COST = 10
# A resize's windows take up to this many rounds. Each further one reads other cache lines.
DENSE_ROUNDS = 8
SPARSE_ROUND_COST = 12
# A window as wide as a cache line lies in two, and waits this many times its own instructions.
# Arithmetic runs in that time.
WIDE_WINDOW_WAIT = 2
# Halving a YUYV frame needs this many, so only further ones count as waste.
NEEDED_ROUNDS = 2
# A longer fold is taken to go along rows, as a product does, and not over a filter's taps.
MAX_FILTER_TAPS = 32
# A long chain of arithmetic on one register waits this share of its time. Several take turns.
WAITING_SHARE = 0.4
# The same where the chain is too long for the CPU to overlap the next, as that of a `log` is.
LONG_WAITING_SHARE = 2.4
# And along a fold, whose accumulators take turns. A shorter chain does not wait there.
FOLD_WAITING_SHARE = 0.6
# Only a chain with this share of floats waits so long. Integers, as in colours, are ready at once.
WAITING_FLOATS = 1 / 3
# Independent scalar instructions, as a gather has, run this many times as fast as vector ones.
SCALAR_SPEED = 2
# They overlap less where one gather's index is itself gathered.
NESTED_SPEED = 1.5
# Vectors at such an index wait for two loads in turn, and take this many times as long.
NESTED_WAIT = 1.6
# A table of wide results takes this many times as long if its loads must wait for their code.
CODE_WAIT = 2
# A bilinear resize of floats costs no more than this, with a few more steps for each value.
PIXEL_COST = 40
# A fold's step needs about this many registers besides its accumulators.
WORKING_REGISTERS = 3
# Starting a kernel for one more band.
CALL_NANOSECONDS = 10


class Estimate(NamedTuple):
    """In nanoseconds. `wasted` would be saved if every vector were full, and moved whole."""

    total: float
    wasted: float


class _Instructions(NamedTuple):
    """For each step of each point."""

    actual: float
    ideal: float


def estimate(jobs: Iterable[Job]) -> Estimate:
    total = ideal = 0.0
    for job in jobs:
        arithmetic, windows = _arithmetic(job), _windows(job)
        parts = [arithmetic, windows, _picks(job), *(_moves(job, k) for k in _in_memory(job))]
        actual, full = sum(part.actual for part in parts), sum(part.ideal for part in parts)
        actual += max(_window_wait(job) * windows.actual - arithmetic.actual, 0)
        if _loads_beside_arithmetic(job):
            actual = max(arithmetic.actual, actual - arithmetic.actual)
        actual += _spills(job)
        if job.schedule.by_pixel and job.box.cost <= PIXEL_COST:
            # Each pixel is one short vector, whose empty lanes cost nothing while it waits.
            waits = any(is_far_image(each, job.machine) for each in job.buffers)
            actual = full if waits else job.box.cost / SCALAR_SPEED / job.lanes
        total += _time(job, actual * _repeats(job.schedule.panel))
        total += extra_bytes(job) / job.machine.bytes_per_nanosecond
        ideal += _time(job, full)
    return Estimate(total, total - ideal)


def _time(job: Job, instructions_per_step: float) -> float:
    box, machine = job.box, job.machine
    steps = 0 if job.schedule.style is Style.COPY else box.points * box.steps * box.band_count
    computing = steps * instructions_per_step / machine.instructions_per_nanosecond
    if job.lanes == 1 and not box.folds:
        computing /= NESTED_SPEED if _has_nested_index(box) else SCALAR_SPEED
    elif _has_nested_index(box):
        computing *= NESTED_WAIT
    moving = box.bytes_moved / machine.bytes_per_nanosecond
    return max(computing, moving) + CALL_NANOSECONDS * box.band_count


def _loads_beside_arithmetic(job: Job) -> bool:
    """Whether it is a tile of a product, whose plain loads use units that arithmetic does not."""
    box, dims = job.box, [dim_of(loop) for loop in job.schedule.panel]
    is_tile = box.steps >= TILE and len(dims) == 2 and is_product(box, *dims)
    shuffles = job.schedule.transposes or len(_lanes(job)) > 1
    return is_tile and not (shuffles or box.is_indexed or job.machine.in_order)


def _spills(job: Job) -> float:
    """Accumulators that do not fit the registers are loaded and stored at every step."""
    if not job.box.folds or job.schedule.style is not Style.ACROSS:
        return 0
    results = prod(loop.step for loop in job.schedule.panel)
    held = results * state_bytes(job.box) / job.machine.register_bytes
    return max(held - (job.machine.registers - WORKING_REGISTERS), 0) * 2 * RUN_COST / results


def _has_nested_index(box: Box) -> bool:
    """Whether an index is itself gathered, and not only read from where its band starts."""
    under_indices = {k for node in box.operands for k in box.operands_under(node.args)}
    return any(box.index_changes(dim, under_indices) for dim in box.inner_dims)


def _repeats(loops: Iterable[Loop[int]]) -> float:
    """How often each element is computed, since a last step overlaps the one before."""
    return prod(loop.trips * loop.step / dim_of(loop).extent for loop in loops)


def _folded(job: Job) -> tuple[Loop[int], ...]:
    """The reduced loops in the panel that does most of the steps."""
    runs = [run for segment in job.schedule.segments for run in segment.runs]
    return max(runs, key=lambda run: run.loop.trips * run.loop.step).inside if runs else ()


def _lanes(job: Job) -> tuple[Loop[int], ...]:
    return _folded(job) if job.schedule.accumulators else job.schedule.lanes


def _arithmetic(job: Job) -> _Instructions:
    steps = [
        _computing(job, [*update.state, *(store.value for store in update.stores)], _lanes(job))
        for update in job.box.body.updates
    ]
    step = max(steps, default=_Instructions(0, 0))
    last = _computing(job, [store.value for store in job.box.body.stores], job.schedule.lanes)
    return _Instructions._make(each + once / job.box.steps for each, once in zip(step, last))


def _computing(job: Job, roots: Sequence[Expr], lanes: Sequence[Loop[int]]) -> _Instructions:
    """A value is computed once for all the points of a panel at which it is the same."""
    box, schedule, machine = job.box, job.schedule, job.machine
    along_fold = lanes != schedule.lanes
    unrolled = schedule.lanes if along_fold else schedule.unrolled
    panel = {*lanes, *unrolled}
    count = job.lanes if along_fold else prod(loop.step for loop in lanes)
    lengths = [count]
    if lanes and not along_fold:
        lengths = [*map(len, vectors(schedule, machine, packed=bool(box.packed)))]

    def operands(node: Expr) -> Sequence[Expr]:
        if node.op is Op.LOAD and job.tables.windows:  # Its indices were worked out when planning.
            return ()
        return shortcut_operands(node)

    def own_loops(node: Expr) -> set[Loop[int]]:
        if (k := box.numbers.get(node)) is None:
            return panel if node.op is Op.STATE else set()
        loops = *panel, *schedule.loops[:1]
        return {loop for loop in loops if loop.strides[k] or box.index_changes(dim_of(loop), [k])}

    actual = ideal = 0.0
    changes: dict[Expr, set[Loop[int]]] = {}
    for node in ordered_after(roots, operands):
        changes[node] = own_loops(node).union(*(changes[each] for each in operands(node)))
        sharing = prod(loop.step for loop in unrolled if loop not in changes[node])
        if lanes and changes[node].isdisjoint(lanes):
            # A value that all lanes share is a scalar, computed at each trip of the first loop
            # around them. Loads and the arithmetic of indices are counted with the moves.
            is_per_row = node.op is not Op.LOAD and not changes[node].isdisjoint(schedule.loops[:1])
            if is_per_row and not (box.folds or box.is_indexed):
                actual += node.op.cost / count / sharing
            continue
        cost, size = node.op.cost, max(each.type.itemsize for each in (node, *operands(node)))
        if node.op is Op.LOOKUP:  # It takes a register of codes for each byte of the results.
            cost, size = cost * size * (CODE_WAIT if _waits_for_code(node) else 1), 1
        width = machine.register_bytes / size
        actual += cost * sum(ceil(n / width) for n in lengths) / count / sharing
        ideal += cost / width / sharing
    rows, share = prod(loop.step for loop in schedule.unrolled), WAITING_SHARE
    length = sum(node.op.cost for node in changes)
    in_floats = sum(node.op.cost for node in changes if node.type.is_float)
    is_long = length >= LONG_CHAINS.start and in_floats >= WAITING_FLOATS * length
    if is_long:
        # Unless rows go in step, the CPU sees no further than into the next.
        rows, share = rows if schedule.in_step else min(rows, 2), LONG_WAITING_SHARE
    registers = rows * count / machine.float_lanes
    waiting = is_long * FOLD_WAITING_SHARE if along_fold else share / ceil(registers)
    return _Instructions(actual * (1 + waiting), ideal)


def _waits_for_code(lookup: Expr) -> bool:
    """Whether it gives wide results for a byte that is computed from floats."""
    return lookup.type.itemsize > 1 and any(each.type.is_float for each in walk(lookup.args))


def _windows(job: Job) -> _Instructions:
    """Lanes that lie far apart, as under a transpose, take a round for every one or two of them."""
    actual = ideal = 0.0
    # Each round also loads its picks, which the rows of a panel share.
    loading = 1 / prod(loop.step for loop in job.schedule.unrolled)
    for each in job.tables.windows:
        pieces = len(each.used) / job.machine.shuffle_bytes(1)
        dense = min(each.rounds, 1 if _folds_rows(job) else DENSE_ROUNDS)
        ideal += pieces * min(dense, NEEDED_ROUNDS) * RUN_COST
        pieces = ceil(pieces * job.lanes) / job.lanes
        actual += pieces * (
            dense * (RUN_COST + loading) + (each.rounds - dense) * SPARSE_ROUND_COST
        )
    return _Instructions(actual, ideal)


def _window_wait(job: Job) -> float:
    """Values that are picked from the same windows wait for them once."""
    if job.machine.shuffle_bytes(1) < CACHE_LINE or not job.tables.windows:
        return 0
    loaded = {(each.source, each.starts) for each in job.tables.windows}
    return WIDE_WINDOW_WAIT * len(loaded) / len(job.tables.windows)


def _picks(job: Job) -> _Instructions:
    """Wide entries take more shuffles, so picking from codes is quicker than from their floats."""
    code, schedule, actual = job.code.instructions, job.schedule, 0.0
    for pick in (each for each in code if each.op is Op.PICK):
        size, extent = pick.type.itemsize, code[pick.args[1]].immediate
        (lanes,) = schedule.lanes
        actual += picks.effort(job.box, size, extent, lanes, schedule.unrolled, job.machine)
    return _Instructions(actual, 0)


def _folds_rows(job: Job) -> bool:
    """Whether its lanes are rows, each in other cache lines, and not the near taps of a filter."""
    if not job.box.folds:
        return False
    return job.schedule.transposes or job.box.steps > MAX_FILTER_TAPS or tracks_positions(job.box)


def _in_memory(job: Job) -> set[int]:
    """The operands that are loaded or stored. Those that come from planned windows are not."""
    moves = (each for each in job.code.instructions if each.op in (Op.LOAD, Op.DESTINATION))
    return {each.immediate for each in moves}


def _moves(job: Job, k: int) -> _Instructions:
    box, schedule = job.box, job.schedule
    # Each segment of a fold has operands of its own.
    steps = sum(
        prod(map(most_trips, dims))
        for dims in box.reduced or ()
        if any(dim.strides[k] or box.index_changes(dim, [k]) for dim in dims)
    )
    if steps:
        actual = _per_element(job, k, _lanes(job), schedule.panel + _folded(job))
        actual *= steps / box.steps
    else:
        actual = _per_element(job, k, schedule.lanes, schedule.panel) / box.steps
    registers = box.bytes_of(k) / job.machine.register_bytes
    return _Instructions(actual, RUN_COST * registers / (box.points * box.steps))


def _per_element(job: Job, k: int, lanes: Sequence[Loop[int]], panel: Sequence[Loop[int]]) -> float:
    """Elements that lie close together make one run, which moves a register at a time."""
    box, pitch = job.box, job.box.pitch(k)
    near = max(SCATTERED_PITCHES * pitch, NEAR_ROW_BYTES)
    # A load may take gaps along, but a store only those that are its own padding.
    skips_gaps = box.operands[k].op is Op.DESTINATION and not job.schedule.zeros
    runs, span, each = 1, pitch, float(RUN_COST)
    for loop in sorted(panel, key=lambda loop: abs(loop.strides[k])):
        stride = abs(loop.strides[k])
        if box.index_changes(dim_of(loop), [k]):
            runs *= loop.step
            if loop in lanes:
                each = _indexed_run_cost(job, k)
        elif stride > span and (skips_gaps or stride > near):
            runs *= loop.step
            if loop in lanes and job.schedule.style is Style.ALONG and stride >= CACHE_LINE:
                each = max(each, COLUMN_RUN_COST)
        else:
            span += stride * (loop.step - 1)
    register = job.machine.register_bytes * (8 if box.access(k).packed else 1)
    # Each round of a transpose moves every register once more.
    across = [abs(loop.strides[k]) for loop in lanes if loop.strides[k]][:1]
    # A fold splits small pixels in rounds too, unless one shuffle reaches every byte of a line.
    in_one_shuffle = pitch == 1 and job.machine.shuffle_bytes(1) >= CACHE_LINE
    shuffled_from = pitch if box.folds and job.schedule.transposes and not in_one_shuffle else near
    crosses = span > pitch and any(stride > shuffled_from for stride in across)
    filled = min(register, pitch * prod(loop.step for loop in lanes))
    shuffles = RUN_COST * SHUFFLE_ROUNDS * span / filled if crosses else 0
    pieces = ceil(span / register)
    if skips_gaps and runs > 1 and span < register:
        # Twelve bytes are stored as eight and four, with a shuffle in between.
        pieces = 2 * int(span).bit_count() - 1
    return runs * (each * pieces + shuffles) / prod(loop.step for loop in panel)


def _indexed_run_cost(job: Job, k: int) -> float:
    if job.schedule.transposes:
        # A tile's addresses do not fit the registers, and go through the stack again.
        return 2 * INDEXED_RUN_COST
    rows = (loop for loop in job.schedule.unrolled if not job.box.index_changes(dim_of(loop), [k]))
    return RUN_COST + (INDEXED_RUN_COST - RUN_COST) / prod(loop.step for loop in rows)
