"""The loops chosen for a box.

The innermost code is a panel: one step of a few loops, of constant size. Some of those loops are
flattened into vector lanes and the others are unrolled. Everything around the panel runs at run
time, so one kernel serves many shapes.

Dequantizing 400 rows of 24 codes that lie 32 bytes apart has the lanes (24 of 24), the unrolled
loops (none), and around them one loop of 400 trips.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import product
from typing import Generic, TypeVar

from typing_extensions import NamedTuple  # That of Python 3.10 cannot be generic.

from sima_kernels.ir.lengths import Blocks
from sima_kernels.planner.arguments import RunTimeCount
from sima_kernels.planner.machine import Machine
from sima_kernels.spec.strides import Dim

# An int while planning. In a kernel, either an int that is compiled in or an argument's Slot.
N = TypeVar("N")
_Item = TypeVar("_Item")
Point = tuple[int, ...]


class Style(Enum):
    """How a kernel's panel works. The values are what `explain` says."""

    MAP = ""
    COPY = "copies or fills whole runs"
    ACROSS = "has a lane for each result"
    ROW = "keeps a row of accumulators"
    ALONG = "merges lanes along the fold"
    SCAN = "scans in registers"
    SPARSE = "skips to the steps that count"

    def __repr__(self) -> str:
        return self.name


class Loop(NamedTuple, Generic[N]):
    """`trips` steps of `step` elements, with each operand's stride from element to element.

    The steps begin at `first`. None begins beyond `last`, so a partial one overlaps the one before.
    In a kernel, a reduced loop that is `ended_by` a count takes only the trips that it leaves.
    """

    step: int
    strides: tuple[N, ...]
    trips: N
    first: N
    last: N
    ended_by: RunTimeCount | None = None


def stepping(dim: Dim, step: int) -> Loop[int]:
    """All of a box's loop, `step` elements at a time."""
    assert step <= max(dim.extent, 1), "a step longer than its loop would leave the buffers"
    trips = dim.extent if step == 1 else -(-dim.extent // step)  # `Blocks` stay what they are.
    return Loop(step, dim.strides, trips, 0, dim.extent - step)


def part_of(dim: Dim, step: int, first: int, trips: int) -> Loop[int]:
    return Loop(step, dim.strides, trips, first, first + (trips - 1) * step)


def dim_of(loop: Loop[int]) -> Dim:
    """The reverse of `stepping`."""
    return Dim(
        loop.trips if isinstance(loop.trips, Blocks) else loop.last + loop.step, loop.strides
    )


class Run(NamedTuple, Generic[N]):
    """Part of a segment's innermost loop, and the reduced loops in its panel, innermost first.

    In the styles ALONG, SCAN and SPARSE the one such loop fills the lanes. The first `skipped` of
    those do not count, because an earlier run has taken them.
    """

    loop: Loop[N]
    inside: tuple[Loop[N], ...] = ()
    skipped: N | int = 0


class SegmentLoops(NamedTuple, Generic[N]):
    """A segment's runs, inside its outer loops."""

    runs: tuple[Run[N], ...]
    outer: tuple[Loop[N], ...]


class Zeros(NamedTuple):
    """`length` zeros of padding after the panel's loop number `after`, or after each element."""

    after: int | None
    length: int


@dataclass(frozen=True)
class Schedule(Generic[N]):
    """Each tuple of loops has the innermost first."""

    style: Style
    lanes: tuple[Loop[N], ...] = ()
    unrolled: tuple[Loop[N], ...] = ()
    # The parallel loops around the panel. They include those of the panel that take several trips.
    loops: tuple[Loop[N], ...] = ()
    segments: tuple[SegmentLoops[N], ...] = ()
    # How many lanes of accumulators each result has in the styles ALONG and SCAN.
    accumulators: int = 0
    # Whether an operand is adjacent along an unrolled loop, so that registers transpose it.
    transposes: bool = False
    zeros: Zeros | None = None
    # Whether the last unrolled loop's strides are passed at run time, however short they are.
    rows_apart: bool = False
    # The most lanes in one vector, if that is to be less than a register of bytes.
    widest: int | None = None
    # Whether the unrolled positions, or else the vectors, take each instruction together.
    in_step: bool = False
    # Whether the first loop in the lanes is a pair, and even and odd lanes are computed apart, as
    # far as a HIGH_HALF. What a pair shares, as pixels do their chroma, is then computed once.
    in_pairs: bool = False
    # Whether each vector is one pixel's channels, because that beats shuffling windows.
    by_pixel: bool = False
    # Whether the innermost loop's overlapping last step runs apart from the others.
    last_step_apart: bool = False

    @property
    def panel(self) -> tuple[Loop[N], ...]:
        return self.lanes + self.unrolled


def points(loops: Sequence[Loop[N]]) -> list[Point]:
    """Every position in one step of these loops, the first varying fastest."""
    return [point[::-1] for point in product(*(range(loop.step) for loop in reversed(loops)))]


def power_below(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def power_above(number: int) -> int:
    return 1 << (number - 1).bit_length()


def cover(length: int, widest: int, narrowest: int = 1) -> list[tuple[int, int]]:
    """Pieces of a run as (first, count), each a power of two; the last may overlap.

    >>> cover(85, 64)
    [(0, 64), (64, 16), (77, 8)]
    """
    pieces, done = [], 0
    while done < length:
        left = length - done
        count = min(power_below(left), widest)
        if left < min(widest, 16) and max(power_above(left), narrowest) <= length:
            count = max(power_above(left), narrowest)
        pieces.append((min(done, length - count), count))
        done += count
    return pieces


def padded(items: list[_Item]) -> list[_Item]:
    """A power of two of them, with the last repeated."""
    return items + items[-1:] * (power_above(len(items)) - len(items))


def vectors(schedule: Schedule[N], machine: Machine, *, packed: bool) -> list[tuple[Point, ...]]:
    """The points of the lanes, cut into vectors."""
    every, widest = points(schedule.lanes), schedule.widest or machine.register_bytes
    # Packed bits need groups of up to 8 elements to fill whole bytes.
    narrowest = 8 if packed else 4
    # Several short rows gain nothing from overlapping vectors until they fill 16 lanes.
    if len(every) < (16 if len(schedule.lanes) > 1 and not packed else narrowest):
        return [tuple(padded(every))]
    return [tuple(every[k : k + n]) for k, n in cover(len(every), widest, narrowest)]
