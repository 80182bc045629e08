"""Time the executor as programs meet it: idle between frames, on a busy machine, at size."""

import argparse
import math
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

import numpy as np

import sima_kernels as sk
from sima_kernels.ops import dequant

from . import cases, interfaces
from .floor import floor_seconds
from .harness import pinned
from .measure import check, time_peers
from .peers import thread_count
from .report import duration, fastest_peer, megabytes, print_dropped, print_table, ratio, verdict
from .result import FLOOR_GOAL, THREADS_GOAL, Result
from .timing import median_seconds, seconds, settle

GROWTH_GOAL = 1.25
MEMORY_GOAL = 0.01
THREADS_HEADER = ["Threads goal", "All over one", "All threads", "One thread"]
FRAME_CASES = [
    "dequant shape=100000",
    "dequant shape=705600",
    "dequant shape=1x144x80x80 source=nhwc",
    "pre model=yolo_int8",
    "post model=yolo_int8",
    "post model=ssd",
    "camera",
]
GROWING_CASES = [
    "dequant shape={}x80x80x144",
    "dequant shape={}x144x80x80 source=nhwc",
    "dequant shape={}x80x80x144 source=cblock16x16x16",
    "argmax shape={}x8400x80 axis=-1",
]


def _checked(job, threads=None):
    contender = interfaces.executor(job, threads)
    check(contender, job)
    return contender.call


def _compare_threads(name, measure, rounds):
    """The cells under `THREADS_HEADER`.

    `measure(call)` gives one time. All threads and one take turns, so that drift is shared.
    """
    job, _ = cases.build(name)
    calls = [_checked(job), _checked(job, threads=1)]
    times = [[measure(call) for call in calls] for _ in range(rounds)]
    together, alone = map(statistics.median, zip(*times))
    goal = verdict(together <= THREADS_GOAL * alone)
    return [goal, ratio(together / alone), duration(together), duration(alone)]


def _after_a_nap(call):
    time.sleep(0.02)
    return seconds(call)


def _frame_loop(call, give_up_above=math.inf):
    settle()
    times = [_after_a_nap(call) for _ in range(5)]
    if min(times) <= give_up_above:
        times += [_after_a_nap(call) for _ in range(35)]
    return statistics.median(times)


def _sleeping_peers(name):
    result, (job, _) = Result(name, thread_count()), cases.build(name)
    time_peers(result, job, job.peers, _frame_loop)
    return result


def _sleeping_peers_on(threads):
    """In a process of their own, so that their spinning threads cannot disturb the product."""
    with pinned(threads), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return list(pool.map(_sleeping_peers, FRAME_CASES))


def sleeping():
    """Every peer runs the same loop, with all threads and with one, and the fastest is shown."""
    results = _sleeping_peers_on(thread_count())
    if thread_count() > 1:
        for result, alone in zip(results, _sleeping_peers_on(1)):
            result.add_peers_of(alone)
    rows = []
    for result in results:
        # Alone, as the peers ran: taking turns doubles the time for which a buffer cools.
        result.seconds = _frame_loop(_checked(cases.build(result.name)[0]))
        cells = _compare_threads(result.name, _after_a_nap, rounds=40)
        rows.append([*cells, ratio(result.speedup), fastest_peer(result), result.name])
    print("## 20 ms of sleep between calls\n")
    print_table([*THREADS_HEADER, "Speed-up", "Fastest peer", "Case"], rows)
    print("The speed-up is from a separate loop on all threads. A peer marked * is not exact.\n")
    print_dropped(results)


@contextmanager
def _other_cores_busy():
    loop = [sys.executable, "-c", "while True: pass"]
    hogs = {cpu: subprocess.Popen(loop) for cpu in sorted(os.sched_getaffinity(0))[1:]}
    try:
        for cpu, hog in hogs.items():
            os.sched_setaffinity(hog.pid, {cpu})
        yield
    finally:
        for hog in hogs.values():
            hog.kill()
            hog.wait()


def busy():
    def mean_over_many_time_slices(call):
        """A median of calls would hide the few that wait for a descheduled worker."""
        settle()
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < 0.1:
            call()
            count += 1
        return elapsed / count

    with _other_cores_busy():
        rows = [
            [*_compare_threads(name, mean_over_many_time_slices, rounds=5), name]
            for name in FRAME_CASES
        ]
    print("## Every core but one is busy\n")
    print_table([*THREADS_HEADER, "Case"], rows)


def _growth_rows(pattern):
    before = None
    for name in map(pattern.format, (1, 10, 100)):
        job, _ = cases.build(name)
        call = _checked(job)
        tracemalloc.start()
        call()
        allocated = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        taken, moved = median_seconds(call), job.read_bytes + job.written_bytes
        settle()
        floor = floor_seconds(job.read_bytes, job.written_bytes, thread_count())
        workspace = interfaces.plan_of(job).workspace_bytes
        # Leaving a cache slows the floor too, and is not the kernel's fault.
        costs = (taken / moved, taken / floor)
        linear = not before or any(now <= GROWTH_GOAL * then for now, then in zip(costs, before))
        linear = linear or taken <= FLOOR_GOAL * floor
        before = costs
        goal = verdict(linear and allocated + workspace <= MEMORY_GOAL * moved)
        speed = [duration(taken), f"{moved / taken / 1e9:.0f} GB/s", ratio(taken / floor)]
        yield [goal, megabytes(moved), *speed, f"{allocated:,} B", f"{workspace:,} B", name]


def growth():
    rows = [row for pattern in GROWING_CASES for row in _growth_rows(pattern)]
    print("## Growth with size\n")
    header = ["Goal", "Moved", "Time", "Rate", "Over floor", "Allocated", "Workspace", "Case"]
    print_table(header, rows)
    print(
        f"The goal: at ten times the size, at most {GROWTH_GOAL}x the time for each byte or "
        f"{GROWTH_GOAL}x the ratio to the floor, or within {FLOOR_GOAL}x of the floor; and "
        f"allocation and workspace within {MEMORY_GOAL:.0%} of the bytes moved. "
        "Only Python's and NumPy's allocations are seen.\n"
    )


def huge():
    """Input and output each pass 2**32 bytes. This needs 13 GB of memory."""
    rows, pitch, columns = 4_300_003, 1009, 499
    raw = np.empty((rows, pitch), np.int8)
    # A period prime to the pitch and to 2**32, so that a wrapped address reads another value.
    pattern = np.random.default_rng(0).integers(-128, 128, 10_000_019, np.int8)
    for start in range(0, raw.size, pattern.size):
        part = raw.reshape(-1)[start : start + pattern.size]
        part[:] = pattern[: part.size]
    codes = raw[:, :columns]
    plan = dequant.Plan(
        input=sk.TensorSpec.of(codes), params=dequant.Params(scale=0.5, zero_point=3)
    )
    execute = plan.compile()
    out = execute(codes)
    taken = seconds(lambda: execute(codes, out=out))
    right = all(
        np.array_equal(out[at : at + 4096], (codes[at : at + 4096].astype(np.float32) - 3) / 2)
        for at in range(0, rows, 4096)
    )
    print("## More than 2**32 bytes\n")
    row = [f"{raw.nbytes:,} B", f"{out.nbytes:,} B", duration(taken), "right" if right else "WRONG"]
    print_table(["Input", "Output", "Time", "Every value"], [row])
    if not right:
        sys.exit(1)


if __name__ == "__main__":
    conditions = {each.__name__: each for each in (sleeping, busy, growth, huge)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=conditions)
    only = parser.parse_args().only
    for condition in [only] if only else conditions:
        conditions[condition]()
