"""How many threads a call may use."""

import os

from sima_kernels.errors import invalid, translated
from sima_kernels.limits import MAX_THREADS
from sima_kernels.spec.fields import whole_number


def thread_count(threads: int | None = None) -> int:
    """`threads`, or SIMA_KERNELS_THREADS, or the CPUs that the process may run on."""
    field = "threads"
    if threads is None:
        field = "SIMA_KERNELS_THREADS"
        setting = os.environ.get(field, "").strip()
        if not setting:
            known = hasattr(os, "sched_getaffinity")
            return min(len(os.sched_getaffinity(0)) if known else os.cpu_count() or 1, MAX_THREADS)
        threads = int(setting) if setting.isdecimal() and len(setting) < 9 else setting  # type: ignore[assignment]
    with translated(field):
        count = whole_number(threads)
    if not 1 <= count <= MAX_THREADS:
        raise invalid(field, f"{count} must be from 1 to {MAX_THREADS}")
    return count
