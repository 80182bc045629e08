"""Loads along a short axis by a run-time index: hold the axis in registers, and shuffle them."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from sima_kernels.ir.access import Addressed
from sima_kernels.ir.expr import Checked, Expr, literal
from sima_kernels.ir.primitives import MAX_PICKED, Op
from sima_kernels.planner.box import Box
from sima_kernels.planner.code import Replacement
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.schedule import Loop, Schedule, dim_of
from sima_kernels.spec.dtypes import INT64

# Loading one index's element or colour by itself takes as long as this many vector instructions.
LANE_EFFORT = 2.5
# Turning positions into the shuffle for one window.
_PREPARING = 3
# Entries that lie further apart, as those of a palette do by 3 or 4, would cost a load each.
_MAX_SPACING = 4


class _Axis(NamedTuple):
    """A load takes the entry at `position`, among `extent` that lie `spacing` bytes apart.

    In a band that starts from a table, `band_offsets` add up to the bytes before the first entry.
    """

    position: Expr
    extent: int
    spacing: int
    band_offsets: list[Expr]


def picks(box: Box, schedule: Schedule[int], machine: Machine) -> dict[Expr, Replacement]:
    """The loads that are quicker as a PICK."""
    found: dict[Expr, Replacement] = {}
    if (
        box.folds
        or len(schedule.lanes) != 1
        or schedule.lanes[0].step < 4
        or not machine.window_sizes
    ):
        return found
    (lanes,) = schedule.lanes
    for operand, node in enumerate(box.operands):
        axis = _short_axis(box, node)
        varies = box.index_changes(dim_of(lanes), [operand]) and not lanes.strides[operand]
        if axis and varies and _pays(box, operand, axis, lanes, schedule.unrolled, machine):
            numbers = (literal(each, INT64) for each in (axis.extent, axis.spacing))
            found[node] = Replacement(
                Op.PICK, (axis.position, *numbers, *axis.band_offsets), operand
            )
    return found


def _short_axis(box: Box, node: Addressed) -> _Axis | None:
    """What a load picks from, if its entries are few and lie close together."""
    scales, size = dict(zip(node.args, node.access.scales)), node.type.itemsize
    band_offsets = [index * scales.pop(index) for index in node.args if index in box.band_starts]
    if node.op is not Op.LOAD or len(scales) != 1 or node.access.plane != 1:
        return None
    ((index, spacing),) = scales.items()
    extent = index.check.extent if isinstance(index, Checked) else None
    # Entries that lie apart are brought together before the loops, where no band has started.
    widest = size if band_offsets else _MAX_SPACING * size
    is_close = spacing % size == 0 and 0 < spacing <= widest
    if not (extent and extent <= MAX_PICKED and is_close):
        return None
    return _Axis(index, extent, spacing, band_offsets)


def _pays(
    box: Box,
    operand: int,
    axis: _Axis,
    lanes: Loop[int],
    unrolled: Sequence[Loop[int]],
    machine: Machine,
) -> bool:
    access = box.access(operand)
    size, whole = access.type.itemsize, [dim_of(loop) for loop in unrolled if loop.trips == 1]
    # Entries that lie apart are first brought together, which must happen outside the loops.
    are_apart = axis.spacing != size
    if are_apart and any(d.strides[operand] for d in box.dims + box.bands if d not in whole):
        return False
    channels = prod(dim.extent for dim in whole) if are_apart else 1
    return channels * effort(box, size, axis.extent, lanes, unrolled, machine) < LANE_EFFORT


def effort(
    box: Box,
    size: int,
    extent: int,
    lanes: Loop[int],
    unrolled: Sequence[Loop[int]],
    machine: Machine,
) -> float:
    """The instructions for each lane that picks among `extent` entries of `size` bytes."""
    window = machine.window_for(extent * size)
    rounds, registers = -(-extent * size // window), -(-lanes.step * size // machine.register_bytes)
    sharing = [loop.step for loop in unrolled if not box.index_changes(dim_of(loop))]
    # Each round is a shuffle, which slows as its window widens, and an `or`.
    each = max(window / machine.register_bytes / 2, 1) + 1 + _PREPARING / max(sharing, default=1)
    return rounds * registers * each / lanes.step
