"""The process's worker threads, and the builtin through which Python enters the executor."""

import ctypes
import gc
import os
import threading
import time
from collections.abc import Callable
from functools import cache

import numpy as np

from sima_kernels.limits import MAX_THREADS
from sima_kernels.runtime import kernels
from sima_kernels.runtime import tables as t
from sima_kernels.spec.memory import aligned_bytes

_METH_FASTCALL = 0x80
_FUNCTIONS = {
    t.CLOCK: "clock_gettime",
    t.YIELD: "sched_yield",
    t.MALLOC: "malloc",
    t.FREE: "free",
    t.ACQUIRE: "PyThread_acquire_lock",
    t.RELEASE: "PyThread_release_lock",
    t.SAVE_THREAD: "PyEval_SaveThread",
    t.RESTORE_THREAD: "PyEval_RestoreThread",
    t.NEW_INT: "PyLong_FromLongLong",
    t.GET_BUFFER: "PyObject_GetBuffer",
    t.RELEASE_BUFFER: "PyBuffer_Release",
    t.CLEAR_ERROR: "PyErr_Clear",
}


def _c_function(name: str, result: type, *arguments: type) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _immortal(value: object) -> None:
    """Keep memory that native code uses from being freed while the interpreter shuts down."""
    _c_function("Py_IncRef", ctypes.c_void_p, ctypes.py_object)(value)


_pool = aligned_bytes(8 * (t.POOL_HEADER + t.SLOT * MAX_THREADS), zeroed=True).view(np.int64)
_immortal(_pool)
_pool[t.CLOCK_ID] = time.CLOCK_MONOTONIC
for _place, _name in _FUNCTIONS.items():
    _pool[_place] = ctypes.cast(getattr(ctypes.pythonapi, _name), ctypes.c_void_p).value or 0
_starting = threading.Lock()


def _forget_workers() -> None:
    """A child of fork has no workers; its first threaded call starts its own."""
    global _starting
    _starting = threading.Lock()
    _pool[t.WORKERS :] = 0


os.register_at_fork(after_in_child=_forget_workers)


@cache
def _native_address(entry: str) -> int:
    def source(name: str) -> str:
        # Collecting garbage while numba loads and compiles finds none, and takes a tenth longer.
        collecting = gc.isenabled()
        gc.disable()
        try:
            from sima_kernels.runtime import intrinsics, native  # noqa: F401

            return intrinsics.module_source({"launch": name, "serve": f"{name}_serve"})
        finally:
            if collecting:
                gc.enable()

    return kernels.load("executor", source, suffix="" if entry == "launch" else f"_{entry}")


@cache
def launcher() -> Callable[..., int]:
    """`native.launch` as a builtin, which costs less to call than any wrapper."""
    name = ctypes.create_string_buffer(b"launch")
    definition = (ctypes.c_size_t * 4)(
        ctypes.addressof(name), _native_address("launch"), _METH_FASTCALL, 0
    )
    _immortal((name, definition))
    create = _c_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    return create(definition, _pool, None)  # type: ignore[return-value]


def start_workers(threads: int) -> None:
    """Have workers for a call on `threads` threads, or as many as the system allows."""
    if _pool[t.ASKED_WORKERS] + 1 >= threads:
        return
    serve = _native_address("serve")
    address = ctypes.c_void_p
    start = _c_function("PyThread_start_new_thread", ctypes.c_long, address, address)
    with _starting:
        for number in range(int(_pool[t.WORKERS]) + 1, threads):
            slot = _pool[t.POOL_HEADER + t.SLOT * number :]
            lock = _c_function("PyThread_allocate_lock", address)()
            # Taken from the start, so that a worker parks by asking for it.
            _c_function("PyThread_acquire_lock", ctypes.c_int, address, ctypes.c_int)(lock, 1)
            slot[[t.PARKING_LOCK, t.POOL, t.NUMBER]] = lock, _pool.ctypes.data, number
            if start(serve, slot.ctypes.data) == -1:
                break
            _pool[t.WORKERS] = number
        _pool[t.ASKED_WORKERS] = max(_pool[t.ASKED_WORKERS], threads - 1)
