"""Medians of short batches, with a pause for spinning threads between contenders."""

import math
import os
import statistics
import time
from contextlib import suppress
from itertools import repeat
from pathlib import Path

BATCH_SECONDS = 0.001
BATCHES = 11
BUDGET_SECONDS = 0.06


def seconds(call, count=1):
    """The mean time of `count` calls in a row."""
    start = time.perf_counter()
    for _ in repeat(None, count):
        call()
    return (time.perf_counter() - start) / count


def median_seconds(call, give_up_above=math.inf):
    """The median over batches of a call that has run before.

    A long call that takes more than `give_up_above` cannot matter and is timed only once.
    """
    first = seconds(call)
    if first > max(give_up_above, 5 * BATCH_SECONDS):
        return first
    count, times = 1, [first]
    if first < BATCH_SECONDS:
        while (each := seconds(call, count)) * count < BATCH_SECONDS / 4:
            count *= 4
        count, times = math.ceil(BATCH_SECONDS / each), []
    while len(times) < 3 or (len(times) < BATCHES and sum(times) * count < BUDGET_SECONDS):
        times.append(seconds(call, count))
    return statistics.median(times)


def cpu_seconds_of_others():
    """A clock of the CPU time used by all but this process and its finished children."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def _running_threads():
    count = 0
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # the thread has ended
            count += (task / "stat").read_text().rpartition(") ")[2].startswith("R")
    return count


def settle(nap=0.002, longest=0.3):
    """Sleep until no other thread of this process is spinning."""
    for _ in range(int(longest / nap)):
        time.sleep(nap)
        if _running_threads() <= 1:
            return
