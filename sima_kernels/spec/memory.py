"""Memory that starts on a cache line."""

from ctypes import addressof, c_char

import numpy as np

from sima_kernels.spec.arrays import Array

ALIGNMENT = 64


def alignment_gap(memory: Array) -> int:
    """The bytes from the start of writable memory to its first aligned address."""
    return -addressof(c_char.from_buffer(memory)) % ALIGNMENT  # type: ignore[arg-type]


def aligned_bytes(size: int, *, zeroed: bool = False) -> Array:
    memory = (np.zeros if zeroed else np.empty)(size + ALIGNMENT, np.uint8)
    start = alignment_gap(memory)
    return memory[start : start + size]
