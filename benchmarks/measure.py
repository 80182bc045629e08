"""Check one case, then time it beside its peers and the floor."""

import math
import tempfile
import time
from pathlib import Path

import ml_dtypes
import numpy as np

from . import cases, interfaces
from .floor import floor_seconds
from .peers import thread_count
from .result import Result
from .storage import is_native
from .timing import cpu_seconds_of_others, median_seconds, settle

ALIKE_LEVELS = 8


def _equal(got, want):
    if got.dtype == want.dtype and not is_native(want.dtype):
        return np.array_equal(got.view(f"u{got.itemsize}"), want.view(f"u{got.itemsize}"))
    return np.array_equal(got, want)


def _within(got, want, tolerance):
    got, want = got.astype(np.float32), want.astype(np.float32)
    return np.abs(got - want).max() <= tolerance * np.abs(want).max()


def _near(got, want, peer_error):
    """As near as another order of rounding leaves a result."""
    if want.dtype.kind in "iu":
        differ = got != want
        steps = np.abs(got[differ].astype(np.int64) - want[differ].astype(np.int64))
        return steps.max() <= peer_error or (steps.max() <= 1 and differ.mean() < 0.05)
    return _within(got, want, max(1e-3, float(ml_dtypes.finfo(want.dtype).eps)))


def agreement(results, job):
    """ "exact" (or within the job's tolerance), "inexact" or "wrong"."""
    verdict = "exact"
    for got, want in zip(results, job.expected, strict=True):
        if got.shape != want.shape:
            return "wrong"
        if _equal(got, want) or (job.tolerance and _within(got, want, job.tolerance)):
            continue
        if not _near(got, want, job.peer_error):
            return "wrong"
        verdict = "inexact"
    return verdict


def _is_alike(results, job):
    """Whether pictures differ no more than those of two ways to interpolate do."""
    errors = (np.abs(got.astype(int) - want).mean() for got, want in zip(results, job.expected))
    return max(errors) < ALIKE_LEVELS


def check(contender, job):
    results = contender.results()
    same_types = all(got.dtype == want.dtype for got, want in zip(results, job.expected))
    if not same_types or agreement(results, job) != "exact":
        raise AssertionError("the result differs from NumPy's")


def _time(call, give_up_above=math.inf):
    settle()
    return median_seconds(call, give_up_above)


def _reason(error):
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def time_peers(result, job, peers, timer=_time):
    """Fill in the peers' times and return the call of the fastest."""
    fastest = None
    for peer in peers:
        try:
            contender = peer.start(job)
            if peer.is_aside and _is_alike(contender.results(), job):
                result.aside[peer.label] = timer(contender.call)
                continue
            verdict = agreement(contender.results(), job)
        except Exception as error:  # each library has its own errors for what it lacks
            result.dropped[peer.label] = _reason(error)
            continue
        if verdict == "wrong":
            result.dropped[peer.label] = "wrong result"
            continue
        if verdict == "inexact":
            result.inexact.append(peer.label)
        best = min(result.peers.values(), default=math.inf)
        result.peers[peer.label] = timer(contender.call, 2 * best)
        if result.peers[peer.label] < best:
            fastest = contender.call
    return fastest


def _threads_cost(job):
    """The executor's time with all threads over its time with one."""
    calls = [interfaces.executor(job, threads).call for threads in (None, 1)]
    for call in calls:
        call()
    rounds = [[_time(call) for call in calls] for _ in range(2)]
    together, alone = map(min, zip(*rounds))
    return together / alone


def _measure(result, folder, libraries, compare_threads):
    job, interface = cases.build(result.name)
    ours, peers = interfaces.start(job, interface, folder)
    check(ours, job)
    result.seconds = _time(ours.call)
    fastest = time_peers(result, job, [peer for peer in peers if peer.library in libraries])
    if interface == "cli":
        return
    # The two that decide the ratio run again, since one burst of noise can spoil a whole median.
    if fastest:
        result.peers[result.fastest] = min(result.peers[result.fastest], _time(fastest))
    result.seconds = min(result.seconds, _time(ours.call))
    settle()
    result.floor = floor_seconds(job.read_bytes, job.written_bytes, result.threads, job.fresh)
    if compare_threads and result.threads > 1:
        result.threads_cost = _threads_cost(job)


def measure(name, libraries, compare_threads=False):
    result = Result(name, thread_count())
    started, others = time.perf_counter(), cpu_seconds_of_others()
    with tempfile.TemporaryDirectory() as folder:
        try:
            _measure(result, Path(folder), libraries, compare_threads)
        except Exception as error:  # one broken case must not cost the rest of the run
            result.error = _reason(error)
    # The constant allows for the coarse ticks of that clock.
    result.disturbed = cpu_seconds_of_others() - others > 0.03 + (time.perf_counter() - started) / 5
    return result
