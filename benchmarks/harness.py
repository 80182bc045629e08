"""The options that table and sweep share, and a pinned process for each thread count."""

import argparse
import os
import re
import sys
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

from .measure import measure
from .peers import LIBRARIES, thread_count
from .report import print_report
from .result import Result, save


def _libraries(text):
    names = text.split(",")
    if unknown := set(names) - set(LIBRARIES):
        raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: not among {', '.join(LIBRARIES)}")
    return names


def parser(description):
    counts = range(1, thread_count() + 1)
    options = argparse.ArgumentParser(description=description)
    add = options.add_argument
    add("--only", metavar="REGEX", type=re.compile, default="", help="the cases whose names match")
    add("--case", metavar="NAME", action="append", help="this case instead; may be repeated")
    add("--list", action="store_true", help="print the names and stop")
    add("--threads", metavar="N", type=int, choices=counts, help="default: one, then all")
    add("--peers", metavar="A,B", type=_libraries, default=LIBRARIES, help=",".join(LIBRARIES))
    add("--every-peer", action="store_true", help="print each peer's time, not only the best")
    add("--json", metavar="FILE", type=Path, help="also write the results here")
    return options


@contextmanager
def pinned(threads):
    """Children inherit the CPUs, and affinity is the only thread limit that JAX obeys."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[-threads:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _measure_all(names, threads, libraries, compare_threads):
    """Yield each case's result. A case that kills its process fails, and the rest go on."""
    waiting = list(reversed(names))
    while waiting:
        with pinned(threads), ProcessPoolExecutor(1, get_context("spawn")) as pool:
            while waiting:
                name = waiting.pop()
                try:
                    yield pool.submit(measure, name, libraries, compare_threads).result()
                except BrokenProcessPool:
                    yield Result(name, threads, error="the process crashed")
                    break


def main(names, options, compare_threads=False):
    """Measure and report. The exit status is 1 if a case failed, but 0 if it was only slow."""
    names = [name for name in options.case or names if options.only.search(name)]
    if not names:
        sys.exit(f"No case matches {options.only.pattern!r}; --list prints the names.")
    if options.list:
        print(*names, sep="\n")
        return
    os.environ.pop("SIMA_KERNELS_THREADS", None)
    results = []
    for threads in [options.threads] if options.threads else sorted({1, thread_count()}):
        for done, result in enumerate(_measure_all(names, threads, options.peers, compare_threads)):
            if len(results) >= len(names):
                result.add_peers_of(results[done])
            results.append(result)
            if sys.stderr.isatty():
                print(f"{done + 1}/{len(names)}", end="\r", file=sys.stderr)
        print_report(results[-len(names) :], options.every_peer)
        if options.json:
            save(results, options.json)
    sys.exit(any(result.error for result in results))
