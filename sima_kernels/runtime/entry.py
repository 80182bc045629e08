"""The entry points of the native executor, from the cache or compiled by numba."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np

from sima_kernels.errors import KernelError
from sima_kernels.runtime import kernels, numpy_api, structs
from sima_kernels.runtime.threads import signals_blocked, usable_cpus

_DESCRIPTION = "executor"
# What follows the executor's symbol in that of each entry point.
_SUFFIXES = {"launch": ""} | {
    name: f"_{name}" for name in ("call", "call_staged", "leading_rows", "serve")
}

# A child of fork must not inherit a build half done. Taken before `kernels.llvm_lock`.
_building = threading.RLock()
os.register_at_fork(
    before=_building.acquire,
    after_in_parent=_building.release,
    after_in_child=_building.release,
)


@cache
def entry_points() -> dict[str, int]:
    if not structs.match_real_objects():
        problem = f"this Python with NumPy {np.__version__} lays out its objects in an unknown way"
        raise KernelError("unsupported", "", f"{problem}; use a 64-bit CPython with NumPy 1 or 2")
    with _building:
        if not _is_compiled():
            _compile()
    return {name: kernels.find(_DESCRIPTION, suffix) for name, suffix in _SUFFIXES.items()}


def _is_compiled() -> bool:
    """If so, it is now linked."""
    with kernels.llvm_lock:
        numpy_api.declare()
        return bool(kernels.find(_DESCRIPTION))


def _compile() -> None:
    from sima_kernels.runtime.native import build

    kernels.require_executable_memory()
    modules = build.function_modules(usable_cpus())
    kernels.load(
        _DESCRIPTION,
        lambda name: build.linked(modules, {each: name + end for each, end in _SUFFIXES.items()}),
    )


@contextmanager
def compiled_meanwhile() -> Iterator[None]:
    """If the executor is not cached, compile it on another thread while the block runs.

    That saves time, and keeps Ctrl-C from numba, which cannot recover from half an import.
    """
    if entry_points.cache_info().currsize or _is_compiled():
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
