"""Time the executor as programs meet it: idle between frames, on a busy machine, at size."""

import argparse
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from contextlib import contextmanager

import numpy as np

import sima_kernels as sk
from sima_kernels.ops import dequant

from . import cases, interfaces
from .floor import floor_seconds
from .measure import check
from .peers import thread_count
from .report import duration, megabytes, print_table, ratio
from .result import THREADS_GOAL
from .timing import median_seconds, seconds, settle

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


def _compare_threads(title, measure, rounds):
    """`measure(call)` gives one time. All threads and one take turns, so that drift is shared."""
    rows = []
    for name in FRAME_CASES:
        job, _ = cases.build(name)
        calls = [_checked(job), _checked(job, threads=1)]
        times = [[measure(call) for call in calls] for _ in range(rounds)]
        together, alone = map(statistics.median, zip(*times))
        goal = "met" if together <= THREADS_GOAL * alone else "MISS"
        rows.append([goal, ratio(together / alone), duration(together), duration(alone), name])
    print(f"## {title}\n")
    print_table(["Goal", "All over one", "All threads", "One thread", "Case"], rows)


def sleeping():
    def after_a_nap(call):
        time.sleep(0.02)
        return seconds(call)

    _compare_threads("20 ms of sleep between calls", after_a_nap, rounds=40)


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
        _compare_threads("Every core but one is busy", mean_over_many_time_slices, rounds=5)


def growth():
    """Past the caches, ten times the size should take ten times as long, and no more memory."""
    rows = []
    for name in (pattern.format(batch) for pattern in GROWING_CASES for batch in (1, 10, 100)):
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
        speed = f"{moved / taken / 1e9:.0f} GB/s"
        memory = [f"{allocated:,} B", f"{workspace:,} B"]
        rows.append([megabytes(moved), duration(taken), speed, ratio(taken / floor), *memory, name])
    print("## Growth with size\n")
    print_table(["Moved", "Time", "Rate", "Over floor", "Allocated", "Workspace", "Case"], rows)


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
