"""Giving each buffer that is not an argument its place: in the workspace, scratch or constants."""

from collections.abc import Iterable, Sequence

import numpy as np

from sima_kernels.ir.access import Buffer
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.memory import ALIGNMENT, aligned_bytes
from sima_kernels.spec.strides import round_up


def share_by_lifetime(uses: Sequence[Iterable[Buffer]]) -> int:
    """Give each buffer the lowest offset that is free from its first use to its last.

    `uses` lists the buffers of each moment. Returns the bytes that they take together.
    """
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    for moment, buffers in enumerate(uses):
        for buffer in buffers:
            lifetimes[buffer] = (lifetimes.get(buffer, (moment,))[0], moment)
    live: list[Buffer] = []
    total = 0
    for buffer, (first, _) in lifetimes.items():
        live = sorted(
            (each for each in live if lifetimes[each][1] >= first), key=lambda b: b.offset
        )
        buffer.offset = 0
        for other in live:
            if buffer.offset + buffer.size <= other.offset:
                break
            buffer.offset = round_up(other.offset + other.size, ALIGNMENT)
        live.append(buffer)
        total = max(total, buffer.offset + buffer.size)
    return total


def filled(constants: Sequence[Buffer], size: int) -> Array:
    """Memory that holds each constant at its offset."""
    memory = aligned_bytes(size, zeroed=True)
    for buffer in constants:
        values = buffer.constant
        assert values is not None
        np.ndarray(values.shape, values.dtype, memory, buffer.offset)[...] = values
    return memory
