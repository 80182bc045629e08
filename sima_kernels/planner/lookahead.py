"""Hiding the memory traffic of a band's light phases behind the arithmetic of its heaviest.

On its own, the first phase of a softmax waits for its input and the last for its output. So the
phase that computes the powers asks for this band's output and the next band's input as it goes.
"""

from collections.abc import Sequence
from math import log2
from typing import NamedTuple

from sima_kernels.ir.access import Buffer
from sima_kernels.planner.box import Box
from sima_kernels.planner.costs import CACHE_LINE
from sima_kernels.planner.machine import Machine
from sima_kernels.spec.strides import reach

# A phase with fewer instructions in each step than this is waiting for memory itself.
HEAVY_STEP = 12
# Memory that is up to four times wider or narrower than the scratch can be paced by it.
MAX_DOUBLINGS = 2


class Prefetch(NamedTuple):
    """Bytes that each band takes in one run, from `offset` plus its loops' `strides`.

    They are `2**doublings` times as many as the heavy phase writes to `scratch` through `pace`.
    """

    buffer: Buffer
    offset: int
    strides: list[int]
    pace: int
    scratch: Buffer
    doublings: int


def lookahead(phases: Sequence[Box], machine: Machine) -> dict[int, list[Prefetch]]:
    """What to prefetch, under the number of the phase that does it."""
    number, heavy = max(enumerate(phases), key=lambda each: _instructions(each[1]))
    written = [heavy.numbers[store.destination] for store in heavy.body.all_stores()]
    pace = max(written, key=heavy.bytes_of)
    fits_cache = sum(box.bytes_moved for box in phases) < machine.l2_bytes
    if not machine.takes_hints or fits_cache or heavy.cost < HEAVY_STEP:
        return {}
    scratch = heavy.access(pace).buffer
    if not heavy.bands or not scratch or not scratch.is_scratch:
        return {}
    picks_rows = heavy.is_indexed and heavy.dims and not heavy.folds
    if picks_rows and heavy.dims[0].extent * heavy.pitch(pace) < CACHE_LINE:
        return {}  # Its rows are stored one by one, and each would ask for the same lines again.
    # Each line of memory narrower than the scratch is asked for more than once. That stalls a
    # phase that loads lane by lane, so such a phase leaves narrower memory alone.
    min_doublings = 0 if picks_rows and not heavy.has_planned_indices else -MAX_DOUBLINGS
    found: dict[Buffer, Prefetch] = {}
    for order, box in enumerate(phases):
        for k in box.in_memory:
            buffer, size = box.access(k).buffer, box.bytes_of(k)
            doublings = round(log2(size / heavy.bytes_of(pace)))
            if (
                not buffer
                or order == number
                or not min_doublings <= doublings <= MAX_DOUBLINGS
                or not _is_run(box, k)
            ):
                continue
            strides = [dim.strides[k] for dim in box.bands]
            # What an earlier phase takes has already been taken for this band.
            offset = box.offsets[k] + (strides[0] if order < number else 0)
            found.setdefault(buffer, Prefetch(buffer, offset, strides, pace, scratch, doublings))
    return {number: list(found.values())}


def already_fetched(prefetches: dict[int, list[Prefetch]], machine: Machine) -> set[Buffer]:
    """The buffers that no phase should prefetch again.

    Only a loop that takes a whole line with each load outruns the second cache.
    """
    if machine.register_bytes >= CACHE_LINE:
        return set()
    return {each.buffer for of_phase in prefetches.values() for each in of_phase}


def _instructions(box: Box) -> int:
    return box.points * box.steps * box.cost


def _is_run(box: Box, operand: int) -> bool:
    """Whether a band takes the operand's next bytes, rising and with few gaps."""
    if box.in_scratch(operand) or box.operands[operand].args or box.access(operand).packed:
        return False
    dims = box.inner_dims
    extents, strides = [dim.extent for dim in dims], [dim.strides[operand] for dim in dims]
    low, high = reach(extents, strides, box.pitch(operand))
    return low == 0 and high <= box.bands[0].strides[operand] < 2 * box.bytes_of(operand)
