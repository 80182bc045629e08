"""The loops chosen for a box.

The body of a kernel is a panel: a few axes of constant size, some flattened into vector lanes and
the others unrolled. Everything around the panel is a run-time loop, so one kernel serves many
shapes. Nothing here depends on the CPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sima_kernels.planner.box import Box
from sima_kernels.spec.strides import Dim

LANES = 16
MAX_LANES = 64
MAX_PANEL = 256
TILE = 16


class Span(NamedTuple):
    """`count` elements of a loop at a time. A last, partial step overlaps the one before."""

    dim: Dim
    count: int  # type: ignore[assignment]

    @property
    def trips(self) -> int:
        return -(-self.dim.extent // self.count)


class Run(NamedTuple):
    """Part of a segment's innermost loop: `trips` steps from `first`, over `unrolled` axes."""

    loop: Span
    first: int
    trips: int
    unrolled: tuple[Span, ...] = ()
    in_register: bool = False
    skipped: int = 0


class Sweep(NamedTuple):
    """A segment: its runs, inside its outer loops (innermost first)."""

    runs: tuple[Run, ...]
    loops: tuple[Dim, ...]


@dataclass
class Schedule:
    box: Box
    lanes: list[Span] = field(default_factory=list)
    unrolled: list[Span] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)
    transposes: bool = False
    # Whether accumulators are kept for a whole row, with the reduced loops outside it.
    keeps_row: bool = False
    # How many accumulators each result has, in the lanes of a vector along the reduced loop.
    merges: int = 0
    # Whether the first loop is a plain copy or fill, which libc does best.
    in_bulk: bool = False
    # Zeros stored after each run of the output along a panel axis, or after each element.
    zeros_after: tuple[Dim | None, int] | None = None

    @property
    def panel(self) -> list[Span]:
        return self.lanes + self.unrolled

    @property
    def loops(self) -> list[Span]:
        """The parallel loops around the panel, innermost first."""
        inside = [span.dim for span in self.panel]
        stepping = [span for span in self.panel if span.trips > 1]
        if not self.lanes:
            return [
                next((s for s in stepping if s.dim == dim), Span(dim, 1)) for dim in self.box.dims
            ]
        return stepping + [Span(dim, 1) for dim in self.box.dims if dim not in inside]


def best_step(extent: int, choices: Sequence[int]) -> int:
    """The largest count whose overlapping last step wastes little more than the best one's."""
    fitting = [count for count in choices if count <= extent] or [extent]
    work = {count: -(-extent // count) * count for count in fitting}
    return max(count for count in fitting if work[count] <= 1.13 * min(work.values()))


def halvings(most: int, least: int) -> list[int]:
    return [1 << k for k in range(most.bit_length()) if 1 << k >= least]


def lane_spans(
    box: Box, dims: Sequence[Dim], width: int, zeros: int = 0, limit: int = MAX_PANEL
) -> list[Span]:
    """A slice of the first loop, or if that is short, all of it and some rows of the next."""
    first = dims[0]
    if first.extent > width:
        return [Span(first, best_step(first.extent, halvings(width, LANES)))]
    lanes, total = [Span(first, first.extent)], first.extent
    for dim in dims[1:]:
        row = lanes[-1].dim
        follows = abs(dim.strides[0]) == (row.extent + zeros) * abs(row.strides[0])
        if total >= LANES or (total >= 4 and not follows and not box.fold):
            break
        near = all(abs(dim.strides[k]) <= 16 for k in box.in_memory())
        most = width // total if total & (total - 1) == 0 else min(limit // total, width)
        if not near or zeros:
            most = min(most, LANES)
        if most < 2:
            break
        count = (
            dim.extent if dim.extent <= most else best_step(dim.extent, halvings(most, most // 4))
        )
        lanes.append(Span(dim, count))
        total, zeros = total * count, 0
        if count < dim.extent:
            break
    return lanes


def heavy_operands(box: Box) -> list[int]:
    """The operands whose layout matters, most traffic first."""
    ranked = sorted(box.in_memory(), key=box.traffic, reverse=True)
    return [k for k in ranked if 16 * box.traffic(k) >= box.traffic(ranked[0])]
