"""What the generator is asked for: plain data, whose text is the kernel's cache key.

A kernel is `i64 kernel(bases, words, first, end)`. It runs units `first` to `end` of a job and
returns 0, or `value << 16 | check` when a check fails. `words` holds, in order:

- for each operand, its buffer's number in `bases` and its offset;
- the arguments;
- a record for each of `Kernel.axes()`;
- the number of outer loops, and a record for each.

A record is the fields of `Record`, then one stride for each operand.
"""

from typing import Any, Literal, NamedTuple

from sima_kernels.spec.dtypes import DType

INNER_LOOPS = 3
# Lanes of accumulators that a kernel with `keeps_row` holds on its stack.
ROW_LANES = 2048
CHECK_BITS = 16

# What to do about data that outgrows the caches.
Traffic = Literal["cached", "prefetched", "streamed"]


class Record(NamedTuple):
    """A loop of `trips` steps in `strips` pieces. `bound` is its last position if it is
    parallel, and its first if it is reduced."""

    trips: int
    strip: int
    strips: int
    bound: int


class Instruction(NamedTuple):
    op: str
    type: DType
    args: tuple[int, ...]
    value: Any


class Operand(NamedTuple):
    """Offsets and strides count bits if `packed`. One that is not `in_memory` is an index."""

    type: DType
    in_memory: bool
    packed: bool
    plane: int
    traffic: Traffic = "cached"


class Axis(NamedTuple):
    """`count` elements at a time, with each operand's stride if it is compiled in."""

    count: int  # type: ignore[assignment]
    strides: tuple[int | None, ...]


class Output(NamedTuple):
    operand: int
    value: int
    run_time_offset: int | None


class Pace(NamedTuple):
    """A run of a reduced loop, and the axes unrolled inside it, innermost first.

    If `in_register`, its one such axis is the vector, whose first `skipped` lanes do not count.
    """

    loop: Axis
    unrolled: tuple[Axis, ...]
    in_register: bool
    skipped: int


class Stretch(NamedTuple):
    """A segment of a fold."""

    state: tuple[int, ...]
    outputs: tuple[Output, ...]
    term: int | None
    paces: tuple[Pace, ...]
    loops: tuple[Axis, ...]


class Kernel(NamedTuple):
    code: tuple[Instruction, ...]
    operands: tuple[Operand, ...]
    arguments: int
    lanes: tuple[Axis, ...]
    unrolled: tuple[Axis, ...]
    loops: tuple[Axis, ...]
    outputs: tuple[Output, ...]
    start: tuple[int, ...]
    state: tuple[int, ...]
    # The accumulators of each result, if it has several; then a second state, and both merged.
    merges: int
    other: tuple[int, ...]
    merged: tuple[int, ...]
    stretches: tuple[Stretch, ...]
    keeps_row: bool
    in_bulk: bool
    # The panel axis (None: every element) after whose end operand 0 gets this many zeros.
    zeros_after: tuple[int | None, int] | None

    def axes(self) -> list[Axis]:
        axes = [*self.lanes, *self.unrolled, *self.loops]
        for stretch in self.stretches:
            axes += stretch.loops
            for pace in stretch.paces:
                axes += [pace.loop, *pace.unrolled]
        return axes


def table_cost(size: int) -> int:
    """The instructions that looking up `size`-byte results takes on the CPU that does it best."""
    return 3 + 2 * size
