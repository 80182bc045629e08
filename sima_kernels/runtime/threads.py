"""How many threads a call may use, and how the package's own threads start."""

import math
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath

from sima_kernels.errors import invalid, translated
from sima_kernels.limits import MAX_THREADS
from sima_kernels.spec.fields import whole_number

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def thread_count(threads: int | None = None) -> int:
    """`threads`, or SIMA_KERNELS_THREADS, or the CPUs that the process may use."""
    field = "threads"
    if threads is None:
        field = "SIMA_KERNELS_THREADS"
        setting = os.environ.get(field, "").strip()
        if not setting:
            return usable_cpus()
        threads = int(setting) if setting.isdecimal() and len(setting) < 9 else setting  # type: ignore[assignment]
    with translated(field):
        count = whole_number(threads)
    if not 1 <= count <= MAX_THREADS:
        raise invalid(field, f"{count} must be from 1 to {MAX_THREADS}")
    return count


def usable_cpus() -> int:
    known = hasattr(os, "sched_getaffinity")
    return min(len(os.sched_getaffinity(0)) if known else os.cpu_count() or 1, _cpu_quota())


@cache
def _cpu_quota() -> int:
    """The CPUs' worth of time that a container or a service may use, rounded up."""
    most = MAX_THREADS
    for folder, names in _quota_files():
        # Without a quota the files are absent, or it is "max" or -1.
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
            if quota > 0:
                most = min(most, math.ceil(quota / period))
    return most


def _quota_files() -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Where the quota and its period are, for the process's control group and those around it."""
    try:
        lines = os.fsdecode(_OWN_CGROUPS.read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:  # cgroup version 2
                yield _CGROUP_ROOT / group, ("cpu.max",)
            elif "cpu" in controllers.split(","):
                yield _CGROUP_ROOT / "cpu" / group, ("cpu.cfs_quota_us", "cpu.cfs_period_us")


@contextmanager
def signals_blocked() -> Iterator[None]:
    """Threads started here never take the program's signals, except for their own faults."""
    faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
