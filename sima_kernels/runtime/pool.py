"""The process's worker threads, and the builtins through which Python enters the executor."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from types import CellType
from typing import Any

from sima_kernels.limits import MAX_THREADS
from sima_kernels.planner.machine import this_machine
from sima_kernels.runtime.entry import entry_point
from sima_kernels.runtime.structs import Pool, PyMethodDef, Slot
from sima_kernels.runtime.threads import signals_blocked
from sima_kernels.spec.memory import aligned_bytes

_METH_FASTCALL = 0x80


def _c_function(name: str, result: type, *arguments: type) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _immortal(value: object) -> None:
    """Keep memory that native code uses from being freed while the interpreter shuts down."""
    _c_function("Py_IncRef", ctypes.c_void_p, ctypes.py_object)(value)


# The pool, and after it a slot for each thread.
_memory = aligned_bytes(ctypes.sizeof(Pool) + ctypes.sizeof(Slot) * MAX_THREADS)
_immortal(_memory)
_pool = Pool.from_address(_memory.ctypes.data)
_slots = (Slot * MAX_THREADS).from_address(_memory.ctypes.data + ctypes.sizeof(Pool))
_starting: threading.Lock


def _reset() -> None:
    """A pool without workers. A child of fork has none; its first threaded call starts its own."""
    global _starting
    _starting = threading.Lock()
    _memory[:] = 0
    _pool.slots, _pool.wake_nanoseconds = ctypes.addressof(_slots), this_machine().wake_nanoseconds
    _pool.none, _pool.cell_type = id(None), id(CellType)
    _pool.tuple_type, _pool.list_type, _pool.dict_type = id(tuple), id(list), id(dict)
    _pool.float_type, _pool.int_type = id(float), id(int)
    _pool.true, _pool.byte_dtype = id(True), id(_memory.dtype)


_reset()
os.register_at_fork(after_in_child=_reset)


@cache
def builtin(name: str) -> Callable[..., Any]:
    """An entry point as a builtin, which costs less to call than any wrapper."""
    definition = PyMethodDef(name=name.encode(), code=entry_point(name), flags=_METH_FASTCALL)
    _immortal(definition)
    create = _c_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    return create(ctypes.addressof(definition), _memory, None)  # type: ignore[return-value]


def start_workers(threads: int) -> None:
    """Have workers for a call on `threads` threads, or as many as the system allows."""
    if _pool.asked_workers + 1 >= threads:
        return
    serve, address = entry_point("serve"), ctypes.c_void_p
    start = _c_function("PyThread_start_new_thread", ctypes.c_long, address, address)
    with _starting, signals_blocked():
        for number in range(_pool.workers + 1, threads):
            slot = _slots[number]
            lock = _c_function("PyThread_allocate_lock", address)()
            # Taken from the start, so that a worker parks by asking for it.
            _c_function("PyThread_acquire_lock", ctypes.c_int, address, ctypes.c_int)(lock, 1)
            slot.parking_lock, slot.number, slot.pool = lock, number, ctypes.addressof(_pool)
            # Counted first: after an interrupt, a slot may lack a worker but must never get two.
            _pool.workers = number
            if start(serve, ctypes.addressof(slot)) == -1:
                break
        _pool.asked_workers = max(_pool.asked_workers, threads - 1)
