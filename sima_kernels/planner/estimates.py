"""How long scheduled jobs take, counting the lanes that they leave empty or fill one by one.

Fusion decides before there are any loops, so it cannot see that a fused transpose leaves its reader
loading lane by lane. Lowering compares these estimates to undo such a choice.
"""

from collections.abc import Iterable, Sequence
from math import ceil, prod
from typing import NamedTuple

from sima_kernels.ir.expr import Expr, ordered_after
from sima_kernels.ir.primitives import COMPOSITES, Op
from sima_kernels.planner.costs import SHUFFLE_ROUNDS
from sima_kernels.planner.job import Job
from sima_kernels.planner.lanes import NEAR_ROW_BYTES, SCATTERED_PITCHES
from sima_kernels.planner.schedule import Loop, Style, dim_of, vectors

# The instructions that move one register, or one lane, between memory and its place in a vector.
RUN_COST = 2
# The same for a lane at a run-time index, whose address must first leave a vector.
INDEXED_RUN_COST = 6
# A long chain of arithmetic on one register waits this share of its time. Several take turns.
WAITING_SHARE = 0.4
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
        parts = [_arithmetic(job), _windows(job), *(_moves(job, k) for k in _in_memory(job))]
        total += _time(job, sum(part.actual for part in parts) * _repeats(job.schedule.panel))
        ideal += _time(job, sum(part.ideal for part in parts))
    return Estimate(total, total - ideal)


def _time(job: Job, instructions_per_step: float) -> float:
    box, machine = job.box, job.machine
    steps = 0 if job.schedule.style is Style.COPY else box.points * box.steps * box.band_count
    computing = steps * instructions_per_step / machine.instructions_per_nanosecond
    moving = box.bytes_moved / machine.bytes_per_nanosecond
    return max(computing, moving) + CALL_NANOSECONDS * box.band_count


def _repeats(loops: Iterable[Loop[int]]) -> float:
    """How often each element is computed, since a last step overlaps the one before."""
    return prod(loop.trips * loop.step / dim_of(loop).extent for loop in loops)


def _folded(job: Job) -> tuple[Loop[int], ...]:
    """The reduced loops in the panel that does most of the steps."""
    runs = [run for segment in job.schedule.segments for run in segment.runs]
    return max(runs, key=lambda run: run.loop.trips * run.loop.step).inside if runs else ()


def _lanes(job: Job) -> tuple[Loop[int], ...]:
    return _folded(job) if job.schedule.accumulators else job.schedule.lanes


def _vector_cost(job: Job) -> float:
    """The instructions of one step, but for those whose result is the same in all lanes."""
    box, lanes = job.box, _lanes(job)

    def operands(node: Expr) -> Sequence[Expr]:
        if node.op is Op.LOAD and job.tables.windows:  # Its indices were worked out when planning.
            return ()
        return node.args[1:] if node.op in COMPOSITES else node.args

    def cost_of(roots: Iterable[Expr]) -> int:
        varying: set[Expr] = set()
        for node in ordered_after(roots, operands):
            k = box.numbers.get(node)
            moves = k is not None and any(
                loop.strides[k] or box.index_changes(dim_of(loop), [k]) for loop in lanes
            )
            if moves or not lanes or node.op is Op.STATE or varying.intersection(operands(node)):
                varying.add(node)
        return sum(node.op.cost for node in varying)

    steps = [
        cost_of([*update.state, *(store.value for store in update.stores)])
        for update in box.body.updates
    ]
    return max(steps, default=0) + cost_of(store.value for store in box.body.stores) / box.steps


def _arithmetic(job: Job) -> _Instructions:
    schedule, width, each = job.schedule, job.machine.float_lanes, _vector_cost(job)
    if schedule.accumulators:
        return _Instructions(each / min(job.lanes, width), each / width)
    every = vectors(schedule, job.machine, packed=bool(job.box.packed))
    registers = sum(ceil(len(vector) / width) for vector in every)
    waiting = WAITING_SHARE / (registers * prod(loop.step for loop in schedule.unrolled))
    return _Instructions(each * (1 + waiting) * registers / job.lanes, each / width)


def _windows(job: Job) -> _Instructions:
    shuffled = sum(each.rounds * len(each.used) for each in job.tables.windows)
    instructions = RUN_COST * shuffled / job.machine.shuffle_bytes(1)
    return _Instructions(instructions, instructions)


def _in_memory(job: Job) -> set[int]:
    """The operands that are loaded or stored. Those that come from planned windows are not."""
    moves = (each for each in job.code.instructions if each.op in (Op.LOAD, Op.DESTINATION))
    return {each.immediate for each in moves}


def _moves(job: Job, k: int) -> _Instructions:
    box, schedule = job.box, job.schedule
    reduced = (dim for dims in box.reduced or () for dim in dims)
    if any(dim.strides[k] or box.index_changes(dim, [k]) for dim in reduced):
        actual = _per_element(job, k, _lanes(job), schedule.panel + _folded(job))
    else:
        actual = _per_element(job, k, schedule.lanes, schedule.panel) / box.steps
    registers = box.bytes_of(k) / job.machine.register_bytes
    return _Instructions(actual, RUN_COST * registers / (box.points * box.steps))


def _per_element(job: Job, k: int, lanes: Sequence[Loop[int]], panel: Sequence[Loop[int]]) -> float:
    """Elements that lie close together make one run, which moves a register at a time."""
    box, pitch = job.box, job.box.pitch(k)
    near = max(SCATTERED_PITCHES * pitch, NEAR_ROW_BYTES)
    runs, span, each = 1, pitch, RUN_COST
    for loop in sorted(panel, key=lambda loop: abs(loop.strides[k])):
        stride = abs(loop.strides[k])
        if box.index_changes(dim_of(loop), [k]):
            runs *= loop.step
            if loop in lanes:
                # A tile's addresses do not fit the registers, and go through the stack again.
                each = INDEXED_RUN_COST * (2 if job.schedule.transposes else 1)
        elif stride > max(span, near):
            runs *= loop.step
        else:
            span += stride * (loop.step - 1)
    register = job.machine.register_bytes * (8 if box.access(k).packed else 1)
    # Each round of a transpose moves every register once more.
    across = [abs(loop.strides[k]) for loop in lanes if loop.strides[k]][:1]
    crosses = span > pitch and any(stride > near for stride in across)
    shuffles = RUN_COST * SHUFFLE_ROUNDS * span / register if crosses else 0
    return runs * (each * ceil(span / register) + shuffles) / prod(loop.step for loop in panel)
