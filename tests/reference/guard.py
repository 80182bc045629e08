"""Buffers beside inaccessible pages, so that a stray read or write ends the process."""

import ctypes
import mmap

import numpy as np

SIDES = ("before", "after")
_PROT_NONE = 0
_libc = ctypes.CDLL(None, use_errno=True)


def guarded(data, side="after"):
    """A writable C-contiguous copy of `data` that touches a PROT_NONE page on `side`.

    Bytes give a flat uint8 array. The other side has such a page too, but a buffer touches both
    only when it is a whole number of pages, so a thorough test tries each of `SIDES`.
    """
    data = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else np.asarray(data)
    page = mmap.PAGESIZE
    room = -(-data.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        if _libc.mprotect(address, ctypes.c_size_t(page), _PROT_NONE):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    start = {"before": page, "after": page + room - data.nbytes}[side]
    copy = memory[start : start + data.nbytes].view(data.dtype).reshape(data.shape)
    copy[...] = data
    return copy
