"""Dividing a pass among threads: into rounds, which a thread claims one at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sima_kernels.ir.expr import Check
from sima_kernels.planner.job import Call
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.passes import Group, Pass

# Several rounds each let a thread that is ahead take over from one that is late.
ROUNDS_PER_THREAD = 8
# A round is long enough to hide claiming it, and short enough that no thread waits long at the end.
ROUNDS_PER_HANDOVER = 5
MAX_ROUND_NANOSECONDS = 20_000
# Jobs that interleave take turns this often, so that their lines are still in the nearest cache.
TURN_NANOSECONDS = 400
# What one pass writes the next reads, which is slow from another core's cache. So a pass joins the
# threads of a longer one for this fraction of the work that would repay them otherwise.
JOINING_FRACTION = 1 / 3
# Unless the longest job takes this many times the shortest, jobs are dealt whole, in fewer calls.
UNEVEN_RATIO = 2
# A job too small to split may join in if it takes under this fraction of one thread's work.
SLIGHT_FRACTION = 1 / 8


class Rounds(NamedTuple):
    """A group as it runs: each round does its share of every call's tasks, in order.

    If a run-time count ends its blocks, `number` is the most, and fewer blocks take fewer rounds.
    """

    calls: list[Call]
    number: int


class SharedPass(NamedTuple):
    groups: list[Rounds]
    threads: int
    nanoseconds: float
    # How many rounds a thread claims at once. It is above 1 where they are short bands.
    batch: int
    handover_nanoseconds: int


def _threads_repaid(nanoseconds: float, machine: Machine) -> int:
    """A little core takes longer over its share, so that it needs more work to be worth asking."""
    threads = nanoseconds / machine.handover_nanoseconds
    little = max(threads - machine.big_cores, 0)
    return max(int(threads - little + little / machine.little_slowdown), 1)


def share(
    passes: Sequence[Pass], machine: Machine, most_threads: int, number_of: Callable[[Check], int]
) -> list[SharedPass]:
    times = [sum(job.nanoseconds for jobs in (p.jobs, p.routines) for job in jobs) for p in passes]
    # A pass that a run-time count ends is usually far shorter than its estimate, so none joins it.
    sure = [time for time, each in zip(times, passes) if not _is_counted(each)]
    shared: list[SharedPass] = []
    for whole, time in zip(reversed(passes), reversed(times)):
        longest = max([time, *(times if _is_counted(whole) else sure)])
        threads = min(most_threads, _threads_repaid(min(longest, time / JOINING_FRACTION), machine))
        if shared and _is_short(time, machine) and _reads_alone(shared[-1], time):
            threads = 1
        shared.append(_shared(whole, time, threads, machine, number_of))
    return shared[::-1]


def _is_counted(whole: Pass) -> bool:
    return any(job.box.blocks for job in whole.jobs) or any(job.blocks for job in whole.routines)


def _is_short(nanoseconds: float, machine: Machine) -> bool:
    """Such a pass has its data in the cores' own caches, and is shared only with workers awake."""
    return nanoseconds < machine.wake_nanoseconds


def _reads_alone(following: SharedPass, nanoseconds: float) -> bool:
    """Whether one thread goes on for about as long, and so would fetch what the others wrote."""
    return following.threads == 1 and following.nanoseconds > nanoseconds / 2


def _shared(
    whole: Pass, total: float, threads: int, machine: Machine, number_of: Callable[[Check], int]
) -> SharedPass:
    length, handover = total, machine.handover_nanoseconds
    groups: list[Rounds] = []
    if threads > 1 and _is_short(total, machine) and machine.little_slowdown == 1:
        # Taking over a round would move its data between caches, which costs more than it saves.
        length = total / threads
        groups = _side_by_side(whole, threads, length, number_of)
    elif threads > 1:
        # Everyone waits for the last round, which may fall to a little core.
        length = min(total / (threads * ROUNDS_PER_THREAD), MAX_ROUND_NANOSECONDS)
        length = max(length / machine.little_slowdown, handover / ROUNDS_PER_HANDOVER)
    groups = groups or [_rounds(group, threads, length, number_of) for group in whole.groups]
    for job in whole.routines:
        number = min(max(round(job.nanoseconds / length), 1), job.rows)
        call = Call(*job.bound(), job.rows // (job.blocks or 1), job.blocks, job.nanoseconds)
        groups.append(Rounds([call], number))
    rounds = sum(each.number for each in groups)
    batch = max(int(rounds * length / total), 1) if total else 1
    return SharedPass(groups, min(threads, rounds), total, batch, handover)


def _side_by_side(
    whole: Pass, threads: int, length: float, number_of: Callable[[Check], int]
) -> list[Rounds]:
    """One round for each thread, with its share of every job; nothing if the pass does not suit.

    Threads are dealt equal numbers of rounds. A round for each job would give one thread the
    largest head of a detector, and the other little to do. For the same reason all jobs must fit:
    beside other rounds, these could all fall to one thread.
    """
    if whole.routines:
        return []
    calls = []
    for group in whole.groups:
        job, *others = group.jobs
        if others or group.in_bands or job.box.blocks:
            return []
        call = job.call(threads, threads, number_of)
        if call.tasks < threads and job.nanoseconds >= length * SLIGHT_FRACTION:
            return []
        calls.append(call)
    times = [call.nanoseconds for call in calls]
    if any(call.tasks >= threads for call in calls) and max(times) > UNEVEN_RATIO * min(times):
        return [Rounds(calls, threads)]
    return []


def _rounds(
    group: Group, threads: int, nanoseconds: float, number_of: Callable[[Check], int]
) -> Rounds:
    jobs = group.jobs
    if group.in_bands:
        # Bands are the outermost loops, so a round can take exactly one band of each job.
        # Bands with slots need not take turns with their scratch, and share one round.
        number = 1 if jobs[0].box.has_slots else jobs[0].box.band_count
        return Rounds([job.call(1, 1, number_of) for job in jobs], number)
    if len(jobs) > 1:
        nanoseconds = min(nanoseconds, TURN_NANOSECONDS * len(jobs))
    rounds = max(round(sum(job.nanoseconds for job in jobs) / nanoseconds), 1)
    blocks = jobs[0].box.band_count
    calls = [job.call(threads, -(-rounds // blocks), number_of) for job in jobs]
    return Rounds(calls, min(rounds, blocks * max(call.tasks for call in calls)))
