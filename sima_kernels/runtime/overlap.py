"""Arguments whose ranges of memory overlap."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from sima_kernels.errors import KernelError
from sima_kernels.runtime.buffers import Accepted, Port, result_of
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.layouts import Strided
from sima_kernels.spec.strides import may_share


class Separated(NamedTuple):
    # With copies of the inputs that an output overlaps, and marked as not overlapping.
    arguments: list[Accepted]
    # The memory of the outputs that overlap an input.
    overwritten: list[Array]


def _used(port: Port, accepted: Accepted) -> Array:
    """The bytes that are accessed. Strided tensors may interleave without touching."""
    if isinstance(port.spec.layout, Strided):
        return result_of(port.spec, accepted.around(accepted.shift, accepted.high))
    return accepted.span()


def separated(ports: Sequence[Port], read: list[Accepted], written: list[Accepted]) -> Separated:
    memory = [_used(*each) for each in zip(ports, read + written)]
    sources, targets = memory[: len(read)], memory[len(read) :]
    for (first, one), (second, other) in combinations(zip(ports[len(read) :], targets), 2):
        if may_share(one, other):
            raise KernelError("invalid_buffer", second.field, f"overlaps {first.field}")
    copies = [
        each._replace(argument=each.span().copy(), shift=each.shift - each.low)
        if any(may_share(used, target) for target in targets)
        else each
        for each, used in zip(read, sources)
    ]
    return Separated(
        [each._replace(low=0, high=0) for each in copies + written],
        [target for target in targets if any(may_share(used, target) for used in sources)],
    )
