"""The C structs that Python fills and the native executor reads, both by field name."""

import ctypes
from array import array
from collections.abc import Callable, Sequence
from ctypes import c_int, c_int64
from typing import Any, NamedTuple

import numpy as np

# What a call gives besides 0 and the report of a kernel's failed check.
UNBOUND, OVERLAPPING, NO_MEMORY = 0xFFFF, 0xFFFE, 0xFFFD
# The states of a worker, which `native/workers.py` explains.
IDLE, PARKED, ASSIGNED, WORKING = range(4)

Address = c_int64


def _to_next_cache_line(used_words: int) -> list[tuple[str, type[c_int64]]]:
    """Keeps apart the fields that different threads write."""
    return [(f"unused_{k}", c_int64) for k in range(used_words, -(-used_words // 8) * 8)]


class Job(ctypes.Structure):
    """A kernel and its arguments. Its tasks are spread evenly over its rounds."""

    _fields_ = (
        ("kernel", Address),
        ("arguments", Address),
        ("tasks", c_int64),
        # Neighbouring jobs with the same rounds advance together.
        ("first_round", c_int64),
        ("rounds", c_int64),
        ("first_task", c_int64),
        # Null unless a count ends it. `tasks` is then for each block, and `rounds` is the most.
        ("blocks", Address),
    )


class Blocks(ctypes.Structure):
    """As in `ir/lengths.py`, with where the count lies and how long the most blocks take."""

    _fields_ = tuple(
        (name, c_int64) for name in ("base", "offset", "rows", "within", "most", "nanoseconds")
    )


class Pass(ctypes.Structure):
    """Rounds that may run in any order, on any thread. The next pass waits for them all."""

    _fields_ = (
        ("jobs", Address),
        ("job_count", c_int64),
        ("rounds", c_int64),
        # How many rounds a thread claims at once.
        ("batch", c_int64),
        ("threads", c_int64),
        ("nanoseconds", c_int64),
        # If any job has blocks, the work that repays one thread. Otherwise 0.
        ("thread_nanoseconds", c_int64),
    )


class Program(ctypes.Structure):
    _fields_ = (
        ("passes", Address),
        ("pass_count", c_int64),
        # Of any pass that run-time counts cut.
        ("most_jobs", c_int64),
        ("input_count", c_int64),
        ("threads", c_int64),
        ("holds_gil", c_int64),
        ("constants", Address),
        ("workspace", Address),
        ("workspace_bytes", c_int64),
        ("workspace_taken", c_int64),
        # The workspace ends with this much scratch for each thread.
        ("scratch_bytes", c_int64),
    )


class Signature(ctypes.Structure):
    """What an argument looked like when Python accepted it."""

    _fields_ = (
        ("type", Address),
        # Of a NumPy array. The dtype is null for any other buffer.
        ("dtype", Address),
        ("rank", c_int64),
        ("shape", Address),
        ("strides", Address),
        # Of any other buffer.
        ("length", c_int64),
        ("item_size", c_int64),
        # Relative to the argument's data: where storage starts, and the bytes that are used.
        ("shift", c_int64),
        ("low", c_int64),
        ("high", c_int64),
        # Of an input: whether the output's storage may start where its own does.
        ("is_replaceable", c_int64),
        # Of an output: whether only its first rows are the result.
        ("varies", c_int64),
        # Of an output: whether a fresh one starts on a cache line.
        ("is_aligned", c_int64),
    )


class Binding(ctypes.Structure):
    """A program, and a signature for each of its inputs and then each of its outputs."""

    _fields_ = (
        ("program", Address),
        ("signatures", Address),
        ("count", c_int64),
        # Whether `call` may make the outputs, which are then dense arrays.
        ("allocates", c_int64),
        # 1 if the last output is no result, but the number of rows in each of the others.
        ("has_counts", c_int64),
        # Whether a thread is using the buffers of `call_staged`.
        ("buffers_taken", c_int64),
    )


class RecentCall(NamedTuple):
    """A call that `recall` may repeat; see `trace/recent.py`."""

    options: tuple[Any, ...]
    # For each option the type of which any value fits, or None if it must be the same.
    kinds: tuple[type | None, ...]
    takes_out: bool
    # The general form that serves it, or None if it has a plan of its own.
    form: object
    is_current: Callable[[], bool] | None
    call: Callable[..., Any]


# The most items of lists and tuples that wait to be compared with those of a RecentCall.
MAX_OPTION_ITEMS = 64


class Slot(ctypes.Structure):
    """A thread's place in the pool. The caller's is the first."""

    _fields_ = (
        ("state", c_int64),
        ("parking_lock", Address),
        ("pool", Address),
        ("number", c_int64),
        *_to_next_cache_line(4),
        # The rounds that this thread has been dealt and nobody has claimed yet.
        ("next_round", c_int64),
        ("end_round", c_int64),
        *_to_next_cache_line(10),
    )


class Pool(ctypes.Structure):
    _fields_ = (
        ("slots", Address),
        ("workers", c_int64),
        # More than `workers` if the system refused to start more.
        ("asked_workers", c_int64),
        # Waking a parked worker costs the caller a system call, and the worker comes late.
        ("wake_nanoseconds", c_int64),
        # Python objects that the builtins compare others with.
        *((name, Address) for name in ("none", "tuple_type", "dict_type", "cell_type")),
        *((name, Address) for name in ("float_type", "int_type", "true", "byte_dtype")),
        ("list_type", Address),
        *_to_next_cache_line(13),
        ("in_use", c_int64),
        ("last_end", c_int64),
        *_to_next_cache_line(18),
        # The pass that is running, and how many threads share it.
        ("current", Address),
        ("bases", Address),
        ("scratch", Address),
        ("scratch_bytes", c_int64),
        ("sharing", c_int64),
        ("failure", c_int64),
        *_to_next_cache_line(30),
    )


class PyArrayObject(ctypes.Structure):
    """The leading fields in NumPy 1 and 2. Those up to `type` are any Python object's."""

    _fields_ = (
        # Free-threaded and debug builds have more than one word of reference counts.
        *((f"counts_{k}", c_int64) for k in range(object.__basicsize__ // 8 - 1)),
        ("type", Address),
        ("data", Address),
        ("rank", c_int),
        ("shape", Address),
        ("strides", Address),
        ("base", Address),
        ("dtype", Address),
        ("flags", c_int),
    )


C_CONTIGUOUS, WRITEABLE = 0x1, 0x400  # Among an array's flags
# Where a tuple has its length, and where its items start.
LENGTH_OFFSET, ITEMS_OFFSET = object.__basicsize__, tuple.__basicsize__
FLOAT_OFFSET = float.__basicsize__ - 8  # Of the value in a Python float


class PyBuffer(ctypes.Structure):
    """CPython's `Py_buffer`."""

    _fields_ = (
        ("data", Address),
        ("owner", Address),
        ("length", c_int64),
        ("item_size", c_int64),
        ("read_only", c_int),
        ("rank", c_int),
        *((name, Address) for name in ("format", "shape", "strides", "suboffsets", "internal")),
    )


class PyMethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", Address), ("flags", c_int), ("doc", Address))


class Memory:
    """Keeps alive what structs point to."""

    def __init__(self) -> None:
        self._kept: list[object] = []

    def address_of_object(self, value: object) -> int:
        self._kept.append(value)
        return id(value)

    def address_of_words(self, words: Sequence[int]) -> int:
        self._kept.append(stored := array("q", words))
        return stored.buffer_info()[0]

    def address_of_structs(self, items: Sequence[ctypes.Structure]) -> int:
        return self.address_of_words(array("q", b"".join(map(bytes, items))))


def match_real_objects() -> bool:
    """Whether this CPython and NumPy lay out their objects as the structs above say."""
    is_wide = ctypes.sizeof(ctypes.c_void_p) == 8
    return is_wide and _reads_arrays() and _reads_buffers() and _reads_tuples_and_floats()


def _reads_tuples_and_floats() -> bool:
    sample = None, int, 1.5
    length = c_int64.from_address(id(sample) + LENGTH_OFFSET).value
    items = (Address * 3).from_address(id(sample) + ITEMS_OFFSET)
    real = ctypes.c_double.from_address(id(sample[2]) + FLOAT_OFFSET).value
    return (length, [*items], real) == (3, [*map(id, sample)], 1.5)


def _reads_arrays() -> bool:
    sample = np.zeros((3, 5), np.int16)
    seen = PyArrayObject.from_address(id(sample))
    expected = id(np.ndarray), sample.ctypes.data, 2, id(sample.dtype), sample.flags.num
    # The pointers are followed only once the fields on both sides of them have proved right.
    return (
        (seen.type, seen.data, seen.rank, seen.dtype, seen.flags) == expected
        and seen.flags & WRITEABLE == WRITEABLE
        and tuple((c_int64 * 2).from_address(seen.shape)) == sample.shape
        and tuple((c_int64 * 2).from_address(seen.strides)) == sample.strides
    )


def _reads_buffers() -> bool:
    buffer, views = (ctypes.c_int16 * 3)(), (PyBuffer * 2)()
    seen, beyond = views
    ctypes.pythonapi["PyObject_GetBuffer"](ctypes.py_object(buffer), views, 0)
    found = seen.data, seen.owner, seen.length, seen.item_size
    ctypes.pythonapi["PyBuffer_Release"](views)
    return found == (ctypes.addressof(buffer), id(buffer), 6, 2) and not any(bytes(beyond))
