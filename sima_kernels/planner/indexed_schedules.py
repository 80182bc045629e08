"""Panels for maps that load by an index known only at run time, such as `take` and `gather`.

Past a handful, no step is the number of indices itself, so a few kernels serve every number.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from sima_kernels.ir.primitives import Op
from sima_kernels.planner.box import Box
from sima_kernels.planner.lanes import MAX_LANES, MAX_PANEL, MIN_LANES, TILE, fill_lanes
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.map_schedules import tile
from sima_kernels.planner.picks import picks
from sima_kernels.planner.schedule import Loop, Schedule, Style, power_below, stepping
from sima_kernels.planner.windows import joins_loads
from sima_kernels.spec.strides import Dim

# With fewer indexed loads, a call's own time hides what a better panel would gain.
MANY_LOADS = 1024
# As many channels as a pixel has, or coordinates as a box.
FEW = 4
# Rows of at most this many indices of their own are unrolled whole.
SHORT_ROW = 8
# An index is read and checked once for this many rows that share it.
SHARING_ROWS = 8
# Reading an index, checking it and loading by it cost no more than this.
MOVING_COST = 12
BILINEAR_TAPS = 4
# In registers of 16 floats, shuffling windows wins until a resize shrinks by this much, or its
# source outgrows the second cache while each row loads its own shuffles.
FAR_PIXELS = 2


def indexed_panel(box: Box, machine: Machine) -> Schedule[int] | None:
    """None if the box is of another kind, or if the panel of any other map serves it."""
    along = next((dim for dim in box.dims if box.index_changes(dim)), None)
    if along is None or box.folds or box.packed or box.choices:
        return None
    if any(store.destination.args for store in box.body.stores):
        return None
    at = box.dims.index(along)
    if box.has_planned_indices:
        dims = box.dims[: at + 1]
        return _into_columns(box, dims, machine) or _float_pixels(box, dims, machine)
    if at:
        return _slices(box, box.dims[:at], along, machine)
    return _elements(box, along, box.dims[1:], machine)


def _into_columns(box: Box, dims: Sequence[Dim], machine: Machine) -> Schedule[int] | None:
    """Words that are shuffled together out of each row's bytes, and stored transposed."""
    rows, *along = dims
    if not along or rows.extent < MIN_LANES or not joins_loads(box.body.stores[0].value):
        return None
    moved = (k for k in box.in_memory if box.index_changes(along[-1], [k]))
    if any(box.distance(rows, k) <= box.distance(along[-1], k) for k in moved):
        return None
    lanes, across = fill_lanes(box, along, MIN_LANES), tile(rows, box.pitch(0), TILE)
    return Schedule(Style.MAP, tuple(lanes), (across,), transposes=True, widest=machine.float_lanes)


def _float_pixels(box: Box, dims: Sequence[Dim], machine: Machine) -> Schedule[int] | None:
    """A vector for each pixel's channels, where a window would hold too few of the pixels used."""
    channels, along = dims[0], dims[-1]
    taps = [k for k in box.in_memory if box.index_changes(along, [k])]
    if len(dims) != 2 or channels.extent not in (3, 4) or len(taps) != BILINEAR_TAPS:
        return None
    # The first pass of a longer filter does better by sharing its windows among rows.
    if box.in_scratch(0) and not _are_in_two_rows(box, taps, channels):
        return None
    if not all(box.is_adjacent(channels, k) for k in [0, *taps]) or box.pitch(taps[0]) < 4:
        return None
    pixels_apart = box.distance(along, taps[0]) / (channels.extent * box.pitch(taps[0]))
    source = box.access(taps[0]).buffer
    is_near = source is not None and source.size <= machine.l2_bytes
    rows_share = any(not box.index_changes(dim) for dim in box.dims[2:])
    likes_windows = machine.float_lanes >= MIN_LANES and (is_near or rows_share)
    if pixels_apart < (FAR_PIXELS if likes_windows else 1):
        return None
    lanes = (stepping(channels, channels.extent),)
    return Schedule(Style.MAP, lanes, (_up_to(FEW, along),), by_pixel=True)


def _are_in_two_rows(box: Box, taps: Sequence[int], channels: Dim) -> bool:
    """Two rows either have an index each, or share one and lie far apart by their offsets."""
    offsets, pixel_bytes = [box.offsets[k] for k in taps], channels.extent * box.pitch(taps[0])
    are_apart = max(offsets) - min(offsets) >= len(taps) * pixel_bytes
    return len({box.operands[k].args for k in taps}) == (1 if are_apart else 2)


def _only_moves(box: Box) -> bool:
    """Whether there is no arithmetic, on the values or on the indices, that wants vectors."""
    value = box.body.stores[0].value
    while value.op in (Op.AFTER, Op.BITCAST):
        value = value.args[0]
    return value.op is Op.LOAD and box.cost <= MOVING_COST


def _sure_points(box: Box) -> int:
    """The points of all bands, or of one if a run-time count may end them early."""
    return box.points * (1 if box.blocks else box.band_count)


def _up_to(step: int, dim: Dim) -> Loop[int]:
    return stepping(dim, power_below(min(step, dim.extent)))


def _picking_lanes(box: Box, along: Dim, machine: Machine) -> Loop[int]:
    return _up_to(max(machine.register_bytes // box.pitch(0), MIN_LANES), along)


def _slices(box: Box, inner: Sequence[Dim], along: Dim, machine: Machine) -> Schedule[int] | None:
    """Each index moves all of the `inner` loops, as it does a colour of a palette."""
    width = prod(dim.extent for dim in inner)
    if width > MAX_PANEL // 2 or (width > FEW and len(inner) > 1):
        return None
    whole = tuple(stepping(dim, dim.extent) for dim in inner)
    # Arithmetic on a box's coordinates has one kernel, so that no count of detections stalls.
    is_vector = width > MIN_LANES or (width >= FEW and not _only_moves(box))
    if is_vector or _sure_points(box) < MANY_LOADS * width:
        return Schedule(Style.MAP, whole)
    picking = Schedule(Style.MAP, (_picking_lanes(box, along, machine),), whole, transposes=True)
    if width <= FEW and picks(box, picking, machine):
        # Each vector's check of its indices ends in a branch, which narrow registers would feel.
        if machine.is_narrow and box.pitch(0) == 1:
            step = 2 * MAX_LANES if machine.in_order else MAX_LANES
            return replace(picking, lanes=(_up_to(step, along),), widest=step)
        return picking
    if not _only_moves(box):
        return Schedule(Style.MAP, (*whole, _up_to(MIN_LANES, along)))
    # Slices that are each one load join into vectors. Others are better stored one by one.
    if width in (2, 4):
        return Schedule(Style.MAP, (*whole, _up_to(FEW, along)))
    return Schedule(Style.MAP, whole, (_up_to(FEW, along),))


def _elements(box: Box, along: Dim, outer: Sequence[Dim], machine: Machine) -> Schedule[int] | None:
    """Each element of the innermost loop has an index of its own."""
    only_moves = _only_moves(box)
    if _sure_points(box) < MANY_LOADS:
        wide = not only_moves and along.extent >= MIN_LANES
        return Schedule(Style.MAP, (stepping(along, MIN_LANES),) if wide else ())
    sharing = [dim for dim in outer if dim.extent >= SHARING_ROWS and not box.index_changes(dim)]
    if along.extent <= SHORT_ROW and only_moves and not sharing:
        return Schedule(Style.MAP, unrolled=(stepping(along, along.extent),))
    if along.extent <= FEW:
        return None
    moved = [k for k in box.in_memory if box.index_changes(along, [k])]
    if sharing and along.extent >= MIN_LANES and all(box.is_adjacent(sharing[0], k) for k in moved):
        # Each index picks a run of memory, so a load brings one lane of a whole tile.
        across = tile(sharing[0], box.pitch(moved[0]), TILE)
        return Schedule(Style.MAP, (stepping(along, MIN_LANES),), (across,), transposes=True)
    rows = tuple(stepping(dim, SHARING_ROWS) for dim in sharing[:1])
    # The distance between the result's rows goes with the number of indices.
    picking = Schedule(Style.MAP, (_picking_lanes(box, along, machine),), rows, rows_apart=True)
    if picks(box, picking, machine):
        return picking
    if not only_moves:
        return replace(picking, lanes=(_up_to(MIN_LANES, along),))
    # Storing each element by itself is quicker than joining them into vectors.
    if not rows:
        return Schedule(Style.MAP, unrolled=(_up_to(FEW, along),))
    if along.extent <= SHORT_ROW:
        return Schedule(Style.MAP, unrolled=(stepping(along, 2), *rows))
    square = stepping(along, FEW), stepping(sharing[0], FEW)
    return Schedule(Style.MAP, unrolled=square, rows_apart=True)
