"""The memory floor: threads that read so many bytes and write so many, with no arithmetic.

Helper threads are already spinning when a timed call starts, and each keeps the same share, so
the floor pays for neither waking nor cache lines that change cores. It uses vector loads and
stores, as any computed result must; `memset` and `memcpy` can beat it with string instructions.
"""

import threading
from contextlib import contextmanager
from functools import partial

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from .storage import CACHE_LINE
from .timing import median_seconds

WORD = ir.IntType(64)
LINE = ir.VectorType(WORD, CACHE_LINE // 8)
BLOCK_LINES = 32  # reading and writing alternate this often
# Words of the control array. Each thread reports on a cache line of its own.
ROUND, SOURCE, SOURCE_LINES, TARGET, TARGET_LINES, STREAMING, THREADS = range(7)
REPORT_WORDS = 16
STOP = -1


def _line(builder, address, index):
    return builder.gep(builder.inttoptr(address, LINE.as_pointer()), [index])


@intrinsic
def _read_lines(_context, address, start, stop):
    def generate(_context, builder, _signature, arguments):
        address, start, stop = arguments
        seen = cgutils.alloca_once_value(builder, LINE(None))
        with cgutils.for_range(builder, stop, start=start) as loop:
            line = builder.load(_line(builder, address, loop.index), align=CACHE_LINE)
            builder.store(builder.or_(builder.load(seen), line), seen)
        # Every lane is used, so that no load can be narrowed or dropped.
        fold = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(WORD, [LINE]), "llvm.vector.reduce.or.v8i64"
        )
        return builder.call(fold, [builder.load(seen)])

    return types.int64(address, start, stop), generate


def _line_writer(streaming):
    @intrinsic
    def write_lines(_context, address, start, stop):
        def generate(_context, builder, _signature, arguments):
            address, start, stop = arguments
            with cgutils.for_range(builder, stop, start=start) as loop:
                line = _line(builder, address, loop.index)
                store = builder.store(LINE(list(range(1, 9))), line, align=CACHE_LINE)
                if streaming:
                    store.set_metadata(
                        "nontemporal", builder.module.add_metadata([ir.IntType(32)(1)])
                    )

        return types.void(address, start, stop), generate

    return write_lines


_write_lines, _stream_lines = _line_writer(False), _line_writer(True)


@intrinsic
def _acquire(_context, address):
    def generate(_context, builder, _signature, arguments):
        return builder.load_atomic(builder.inttoptr(arguments[0], WORD.as_pointer()), "acquire", 8)

    return types.int64(address), generate


@intrinsic
def _release(_context, address, value):
    def generate(_context, builder, _signature, arguments):
        pointer = builder.inttoptr(arguments[0], WORD.as_pointer())
        builder.store_atomic(arguments[1], pointer, "release", 8)

    return types.void(address, types.int64), generate


@njit(nogil=True, error_model="numpy")
def _share(control, thread):
    reads, writes = (
        control[SOURCE_LINES] // control[THREADS],
        control[TARGET_LINES] // control[THREADS],
    )
    source = control[SOURCE] + thread * reads * CACHE_LINE
    target = control[TARGET] + thread * writes * CACHE_LINE
    blocks = max(reads, writes) // BLOCK_LINES + 1
    # Lines per block, in units of 2**-20, so that the loop needs no division.
    read_step, write_step = (reads << 20) // blocks, (writes << 20) // blocks
    seen = 0
    for block in range(blocks):
        seen |= _read_lines(source, block * read_step >> 20, (block + 1) * read_step >> 20)
        start, stop = block * write_step >> 20, (block + 1) * write_step >> 20
        if control[STREAMING]:
            _stream_lines(target, start, stop)
        else:
            _write_lines(target, start, stop)
    control[(thread + 1) * REPORT_WORDS + 1] = seen


@njit(nogil=True)
def _help(control, thread):
    finished = 0
    while True:
        started = _acquire(control.ctypes.data)
        if started == STOP:
            return
        if started != finished:
            _share(control, thread)
            finished = started
            _release(control.ctypes.data + 8 * (thread + 1) * REPORT_WORDS, finished)


@njit(nogil=True)
def _lead(control, target):
    control[TARGET] = (np.int64(target.ctypes.data) + CACHE_LINE - 1) & -CACHE_LINE
    started = control[ROUND] + 1
    _release(control.ctypes.data, started)
    _share(control, 0)
    for thread in range(1, control[THREADS]):
        while _acquire(control.ctypes.data + 8 * (thread + 1) * REPORT_WORDS) != started:
            pass


@contextmanager
def _helpers(control):
    threads = [
        threading.Thread(target=_help, args=(control, n)) for n in range(1, control[THREADS])
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        control[ROUND] = STOP
        for thread in threads:
            thread.join()


def floor_seconds(read_bytes, written_bytes, threads, allocate=False):
    """The best time of one thread or all, with cached stores or streaming ones."""
    source = np.ones(read_bytes + CACHE_LINE, np.uint8)
    new_target = partial(np.empty, written_bytes + CACHE_LINE, np.uint8)
    target = new_target()
    times = []
    for count in {1, threads}:
        for streaming in (False, True)[: 1 + (written_bytes > 1 << 21)]:
            control = np.zeros((count + 1) * REPORT_WORDS, np.int64)
            control[SOURCE] = (source.ctypes.data + CACHE_LINE - 1) & -CACHE_LINE
            control[SOURCE_LINES] = read_bytes // CACHE_LINE
            control[TARGET_LINES] = written_bytes // CACHE_LINE
            control[STREAMING], control[THREADS] = streaming, count
            call = partial(_lead, control, target)
            with _helpers(control):
                call()
                if allocate:
                    call = lambda control=control: _lead(control, new_target())  # noqa: E731
                times.append(median_seconds(call))
    return min(times)
