"""Filling a panel's lanes: what the schedules of maps and of folds share."""

from collections.abc import Sequence
from math import ceil

from sima_kernels.planner.box import Box
from sima_kernels.planner.schedule import Loop, dim_of, power_below, stepping
from sima_kernels.spec.strides import Dim, round_up

# Bytes fill the narrowest register of any machine with this many lanes.
MIN_LANES = 16
# A dense map takes this many elements in each step, which hides the loop's own instructions.
MAX_LANES = 64
# The most elements in a panel of short rows. It lets 64 pixels of 3 or 4 channels go together.
MAX_PANEL = 256
# A step of up to this many instructions is no more than a conversion.
LIGHT_STEP = 20
# The side of a square of bytes that is transposed in registers.
TILE = 16
# A longer step is worth this much repeated work in its last trip: 85 goes in 32s, not 64s.
OVERLAP_ALLOWANCE = 1.13
# Rows that lie this close, as 4 codes padded to 16 do, share their loads.
NEAR_ROW_BYTES = 16
# Operands with less than this share of the largest one's bytes, such as scales, shape no schedule.
LIGHT_OPERAND_SHARE = 1 / 16
# Elements further apart than this many of their own size cost a load each.
SCATTERED_PITCHES = 4


def best_step(extent: int, choices: Sequence[int]) -> int:
    """The longest step whose overlapping last trip wastes little more than the best one's."""
    fitting = [step for step in choices if step <= extent] or [extent]
    work = {step: -(-extent // step) * step for step in fitting}
    return max(step for step in fitting if work[step] <= OVERLAP_ALLOWANCE * min(work.values()))


def evenly(dim: Dim, most: int, unit: int = 1) -> Loop[int]:
    """The fewest steps of up to `most`, in whole units, of which the last repeats least."""
    trips = ceil(dim.extent / most)
    return stepping(dim, min(round_up(ceil(dim.extent / trips), unit), most))


def powers_of_two(least: int, most: int) -> list[int]:
    return [1 << k for k in range(most.bit_length()) if 1 << k >= least]


def fill_lanes(
    box: Box, dims: Sequence[Dim], width: int, *, limit: int = MAX_PANEL, zeros: int = 0
) -> list[Loop[int]]:
    """`width` elements of the first loop, or if it is short, all of it and some rows of the next.

    `zeros` is the padding that follows each row of the output.
    """
    first = dims[0]
    if first.extent > width:
        steps = powers_of_two(min(MIN_LANES, width), width)
        return [stepping(first, best_step(first.extent, steps))]
    lanes, total = [stepping(first, first.extent)], first.extent
    for dim in dims[1:]:
        row = dim_of(lanes[-1])
        follows = abs(dim.strides[0]) == (row.extent + zeros) * abs(row.strides[0])
        # Four lanes are a vector already, and rows that lie apart would be stored one by one.
        if total >= MIN_LANES or (total >= 4 and not follows and not box.folds):
            break
        most = _rows_to_fill_vectors(total, width, limit)
        if zeros or any(abs(dim.strides[k]) > NEAR_ROW_BYTES for k in box.in_memory):
            most = min(most, MIN_LANES)
        if most < 2:
            break
        whole = dim.extent <= most
        # A step of a fold takes as long with few lanes, so rows that it repeats cost nothing.
        fewest = power_below(most) if box.folds and total * most <= MIN_LANES else most // 4
        rows = dim.extent if whole else best_step(dim.extent, powers_of_two(fewest, most))
        lanes.append(stepping(dim, rows))
        total, zeros = total * rows, 0
        if rows < dim.extent:
            break
    return lanes


def _rows_to_fill_vectors(row: int, width: int, limit: int) -> int:
    """Rows of 4 fill one vector of `width`, but rows of 3 need three vectors to end on an edge."""
    is_power_of_two = row & (row - 1) == 0
    return width // row if is_power_of_two else min(limit // row, width)


def heavy_operands(box: Box) -> list[int]:
    """The operands whose layout matters, most bytes first."""
    ranked = sorted(box.in_memory, key=box.bytes_of, reverse=True)
    return [k for k in ranked if box.bytes_of(k) >= LIGHT_OPERAND_SHARE * box.bytes_of(ranked[0])]


def is_scattered(box: Box, dim: Dim, operand: int) -> bool:
    return abs(dim.strides[operand]) > SCATTERED_PITCHES * box.pitch(operand)
