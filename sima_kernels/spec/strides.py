"""Stride algebra, shared by specs, plans and the planner."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np


class Dim(NamedTuple):
    """One loop: its extent, and a stride for each operand."""

    extent: int
    strides: tuple[int, ...]

    def continues(self, inner: "Dim") -> bool:
        """Whether this loop starts where `inner` ends, for every operand."""
        return self.strides == tuple(stride * inner.extent for stride in inner.strides)


def merged(dims: Iterable[Dim]) -> list[Dim]:
    """The same loops, innermost first, without unit ones and with neighbours joined."""
    result: list[Dim] = []
    for dim in dims:
        if dim.extent == 1:
            continue
        if result and dim.continues(result[-1]):
            result[-1] = Dim(result[-1].extent * dim.extent, result[-1].strides)
        else:
            result.append(dim)
    return result


def row_major(shape: Sequence[int], itemsize: int = 1) -> tuple[int, ...]:
    extents = [max(extent, 1) for extent in shape]
    return tuple(itemsize * prod(extents[axis + 1 :]) for axis in range(len(shape)))


def dot(index: Sequence[Any], strides: Sequence[int]) -> Any:
    return sum(position * stride for position, stride in zip(index, strides) if stride)


def same_strides(shape: Sequence[int], first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether both reach the same elements; a stride that is never taken does not count."""
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, first, second))


def reach(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """The bytes that the elements span, as a half-open range around the first element."""
    if 0 in shape:
        return 0, 0
    ends = [(extent - 1) * stride for extent, stride in zip(shape, strides)]
    return sum(end for end in ends if end < 0), sum(end for end in ends if end > 0) + itemsize


def overlaps_itself(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    """Whether two elements share a byte, or interleave too intricately to prove otherwise."""
    if 0 in shape:
        return False
    loops = sorted((abs(stride), n) for n, stride in zip(shape, strides) if n > 1)
    steps, extents = [stride for stride, _ in loops], [n for _, n in loops]
    if all(step >= reach(extents[:k], steps, itemsize)[1] for k, step in enumerate(steps)):
        return False
    # Never read: NumPy only solves for a shared address.
    phantom = np.lib.stride_tricks.as_strided(np.empty(1, f"u{itemsize}"), extents, steps)
    for _ in extents:
        if may_share(phantom[:1], phantom[1:]):
            return True
        phantom = phantom[0, ...]
    return False


def may_share(first: Any, second: Any) -> bool:
    """Whether two arrays share a byte, unless ruling that out is too much work."""
    try:
        return np.shares_memory(first, second, 100_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def round_up(value: Any, multiple: int) -> Any:
    return (value + (multiple - 1)) // multiple * multiple
