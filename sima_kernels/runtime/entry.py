"""The entry points of the native executor, from the cache or compiled by numba."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from sima_kernels.errors import KernelError
from sima_kernels.runtime import kernels, structs
from sima_kernels.runtime.threads import signals_blocked, usable_cpus

_DESCRIPTION, _SERVE_SUFFIX = "executor", "_serve"

# A child of fork must not inherit a build half done. Taken before `kernels.llvm_lock`.
_building = threading.RLock()
os.register_at_fork(
    before=_building.acquire,
    after_in_parent=_building.release,
    after_in_child=_building.release,
)


class EntryPoints(NamedTuple):
    launch: int
    serve: int


@cache
def entry_points() -> EntryPoints:
    if not structs.match_real_objects():
        problem = f"this Python with NumPy {np.__version__} lays out its objects in an unknown way"
        raise KernelError("unsupported", "", f"{problem}; use a 64-bit CPython with NumPy 1 or 2")
    with _building:
        launch = kernels.find(_DESCRIPTION) or _compile()
    return EntryPoints(launch, kernels.find(_DESCRIPTION, _SERVE_SUFFIX))


def _compile() -> int:
    from sima_kernels.runtime.native import build

    kernels.require_executable_memory()
    modules = build.function_modules(usable_cpus())
    return kernels.load(
        _DESCRIPTION,
        lambda name: build.linked(modules, {"launch": name, "serve": name + _SERVE_SUFFIX}),
    )


@contextmanager
def compiled_meanwhile() -> Iterator[None]:
    """If the executor is not cached, compile it on another thread while the block runs.

    That saves time, and keeps Ctrl-C from numba, which cannot recover from half an import.
    """
    if entry_points.cache_info().currsize or kernels.find(_DESCRIPTION):
        yield
        return
    finished = threading.Event()

    def work() -> None:
        with suppress(Exception):  # The caller meets it again, when it asks for the entry points.
            entry_points()
        finished.set()

    thread = threading.Thread(target=work, name="sima-kernels compiler", daemon=False)
    try:
        with signals_blocked():
            thread.start()
    except RuntimeError:  # The system allows no more threads, so the caller will compile.
        yield
        return
    yield
    # Interrupting `join` can make Python forget the thread, and exit while it is inside LLVM.
    finished.wait()
    thread.join()
