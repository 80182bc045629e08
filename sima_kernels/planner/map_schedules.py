"""Panels for boxes without a fold: straight, transposing, or a plain copy."""

from collections.abc import Sequence
from itertools import product
from math import prod

from sima_kernels.ir.expr import Immediate, walk
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.box import Box
from sima_kernels.planner.costs import L1_WAYS, SET_PERIOD
from sima_kernels.planner.lanes import (
    LIGHT_STEP,
    MAX_LANES,
    MAX_PANEL,
    MIN_LANES,
    TILE,
    best_step,
    evenly,
    fill_lanes,
    heavy_operands,
    is_scattered,
    powers_of_two,
)
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.schedule import Loop, Schedule, Style, dim_of, power_below, stepping
from sima_kernels.spec.strides import Dim

# libc's memcpy and memset beat a plain loop on runs of at least this many bytes.
COPY_FROM_BYTES = 1 << 13
# From this many elements on, a box is worth a kernel that suits only its own shape.
LARGE_BOX = 1 << 17
# With at most this many channels, splitting or joining them is a shuffle and not a transpose.
FEW_CHANNELS = 4
# More instructions than this for a pixel mean several colour conversions, as under a resize.
HEAVY_PIXEL = 80
# From this many taps on, loading their shuffles and weights costs more than using them, so rows
# share them.
LONG_FILTER, FILTER_ROWS = 4, 4
# The instructions of one to three functions such as tanh. More would be slow to compile twice.
LONG_CHAINS = range(32, 128)


def is_copy(box: Box, run: Dim) -> bool:
    """Whether long runs are copied unchanged, or filled with one byte."""
    if box.folds or len(box.body.stores) > 1 or box.is_indexed or box.band_starts:
        return False
    value, size = box.body.stores[0].value, box.access(0).type.itemsize
    source = value.args[0] if value.op is Op.BITCAST else value
    fills = isinstance(source, Immediate) and (size == 1 or source.encoded == 0)
    plain = not box.packed and all(node.access.plane == 1 for node in box.operands)
    long = all(stride == size for stride in run.strides) and run.extent * size >= COPY_FROM_BYTES
    return (fills or source.op is Op.LOAD) and plain and long


def map_panel(box: Box, dims: Sequence[Dim], machine: Machine, zeros: int) -> Schedule[int]:
    if paired := _pixel_pairs(box, dims, machine):
        return paired
    by_lane = not box.has_planned_indices and box.index_changes(dims[0])
    is_heavy = box.cost > HEAVY_PIXEL or (box.is_indexed and machine.is_narrow)
    if box.choices and (is_heavy or by_lane):
        # A whole register of bytes would be four of each int32 value, and those would spill.
        # An in-order core would rather spill than wait for each result.
        is_lighter = by_lane or machine.in_order or box.cost < 2 * HEAVY_PIXEL
        width = max(machine.register_bytes // 2, MIN_LANES if is_lighter else 0)
        lanes = _without_ragged_row(fill_lanes(box, dims, width, limit=width))
        # A tap's three channels are finished together, which frees what they share.
        by_tap = box.is_indexed and not by_lane
        return Schedule(Style.MAP, tuple(lanes), widest=width, in_step=by_tap)
    waits = not zeros and _waits_on_itself(box, dims[0], machine)
    # Where an index only picks the row, a long chain of arithmetic matters more than the picking.
    if box.index_changes(dims[0]) or (any(map(box.index_changes, dims[1:2])) and not waits):
        return _resampling(box, dims, machine)
    if box.choices and _pixels_fill_registers(box, dims[0], machine):
        return Schedule(Style.MAP, (stepping(dims[0], MIN_LANES // 2),))
    if machine.interleaves and _has_mixed_channels(box, dims):
        lanes = fill_lanes(box, dims[1:], MAX_LANES, limit=MAX_LANES)
        return Schedule(Style.MAP, tuple(lanes), (stepping(dims[0], dims[0].extent),))
    if found := crossing(box, dims, dims[0]):
        return _transposing(box, dims, machine, *found)
    scattered = any(is_scattered(box, dims[0], k) for k in heavy_operands(box))
    if waits and not scattered:
        return Schedule(Style.MAP, (stepping(dims[0], 8 * machine.float_lanes),), in_step=True)
    shares = machine.shares_kernels and MIN_LANES < dims[0].extent < MAX_LANES and not zeros
    lanes = fill_lanes(box, dims, MIN_LANES if scattered or shares else MAX_LANES, zeros=zeros)
    if not scattered and not zeros and _is_short_row(box, dims, machine):
        lanes = [stepping(dims[0], dims[0].extent)]
    # Short outer loops join the panel whole, since they would cost more to count than to unroll.
    panel = list(lanes)
    for dim in dims[len(lanes) :]:
        if panel[-1].trips > 1 or prod(loop.step for loop in panel) * dim.extent > MAX_PANEL // 2:
            break
        panel.append(stepping(dim, dim.extent))
    return Schedule(Style.MAP, tuple(lanes), tuple(panel[len(lanes) :]))


def _pixel_pairs(box: Box, dims: Sequence[Dim], machine: Machine) -> Schedule[int] | None:
    """Lanes along a row whose pixels share their chroma in pairs, and two rows if those do too."""
    pairs = [d for d in dims if d.extent == 2 and not all(d.strides[k] for k in box.in_memory)]
    if len(dims) < 2 or dims[0] not in pairs or any(map(box.index_changes, dims[:2])):
        return None
    if not any(node.op is Op.HIGH_HALF for node in walk(box.body.work())):
        return None
    count = power_below(min(machine.register_bytes // 2, dims[1].extent))
    lanes = stepping(dims[0], 2), stepping(dims[1], count)
    rows = [stepping(dim, 2) for dim in dims[2:] if dim in pairs and not box.index_changes(dim)]
    return Schedule(Style.MAP, lanes, tuple(rows[:1]), in_pairs=True)


def _pixels_fill_registers(box: Box, pixels: Dim, machine: Machine) -> bool:
    """Whether the fewest lanes of whole pixels, as of nine float32 channels, would spill."""
    channels = prod(dim.extent for dim in box.dims if any(dim.strides[k] for k in box.choices))
    fills = MIN_LANES * channels * box.pitch(0) >= machine.registers * machine.register_bytes
    return fills and machine.interleaves and pixels.extent >= MIN_LANES and not box.packed


def _is_short_row(box: Box, dims: Sequence[Dim], machine: Machine) -> bool:
    """Whether a row such as a head's 85 channels goes whole, which wastes fewer lanes.

    That shows in narrow registers, in a band's phases, which do not wait for memory, and over many
    rows.
    """
    if any(map(box.in_scratch, box.in_memory)):
        gains = box.cost < LONG_CHAINS.start
    else:
        gains = box.cost <= LIGHT_STEP and (machine.is_narrow or box.points >= LARGE_BOX)
    fits = len(dims) > 1 and MAX_LANES < dims[0].extent <= MAX_PANEL
    return fits and gains and not machine.shares_kernels


def _has_mixed_channels(box: Box, dims: Sequence[Dim]) -> bool:
    """Whether dense pixels of 3 or 4 channels are written, and some are read in another order."""
    if len(dims) < 2 or dims[0].extent not in (3, 4) or dims[1].extent < MIN_LANES:
        return False
    channel, pixel = dims[:2]
    moved = [
        k
        for k in heavy_operands(box)
        if pixel.strides[k] != channel.extent * box.pitch(k) or channel.strides[k] != box.pitch(k)
    ]

    def is_taken_apart(k: int) -> bool:
        """By one load, or for every other pixel of three bytes, by two."""
        is_halved = (pixel.strides[k], box.pitch(k)) == (6, 1)
        return is_halved or pixel.strides[k] in range(0, 5 * box.pitch(k), box.pitch(k))

    return bool(moved) and 0 not in moved and all(map(is_taken_apart, moved))


def _waits_on_itself(box: Box, row: Dim, machine: Machine) -> bool:
    """Whether a step is too long for the CPU to overlap the next, and has only four registers."""
    indices = [index for operand in box.operands for index in operand.args]
    by_lane = set(walk(box.body.work())).difference(walk(indices))
    fits_32_bits = all(node.type.itemsize <= 4 for node in by_lane)
    has_few = fits_32_bits and not machine.is_narrow
    return has_few and box.cost in LONG_CHAINS and row.extent >= 8 * MAX_LANES


def _resampling(box: Box, dims: Sequence[Dim], machine: Machine) -> Schedule[int]:
    """Lanes along a row that is read by an index. A long filter takes several rows at once."""
    lanes = fill_lanes(box, dims, MIN_LANES)
    taps = sum(any(box.index_changes(dim, [k]) for dim in dims[:2]) for k in box.in_memory)
    rows = [d for d in dims[len(lanes) :] if d.extent >= FILTER_ROWS and not box.index_changes(d)]
    # Floats fill a register with few pixels, so in one channel even two taps are mostly loading.
    floats = [k for k in box.in_memory if box.access(k).type.is_float]
    float_taps = sum(box.index_changes(dims[0], [k]) for k in floats)
    is_wide_plane = float_taps > 1 and box.has_planned_indices and machine.float_lanes >= MIN_LANES
    if (taps < LONG_FILTER and not is_wide_plane) or not rows:
        # A register of several windows needs an address for each, and 64 pixels' would spill.
        if machine.shuffles_by_block and taps > 1 and len(lanes) > 1 and box.has_planned_indices:
            return Schedule(Style.MAP, tuple(lanes))
        return Schedule(Style.MAP, tuple(fill_lanes(box, dims, MAX_LANES)))
    # A row that fits one panel is a thumbnail's, where sharing saves less than it takes to compile.
    is_short = lanes[-1].trips == 1
    unrolled = () if is_short else (evenly(rows[0], FILTER_ROWS),)
    if machine.float_lanes < MIN_LANES and lanes[-1].step == MIN_LANES:
        # In narrower registers, 16 pixels are several times the code and no quicker.
        lanes[-1] = stepping(dim_of(lanes[-1]), MIN_LANES // 2)
    lanes = _without_ragged_row(lanes)
    return Schedule(
        Style.MAP, tuple(lanes), unrolled, widest=machine.float_lanes, in_step=not is_short
    )


def _without_ragged_row(lanes: list[Loop[int]]) -> list[Loop[int]]:
    """A row of 14 pixels as two steps of 8. Whole, it would repeat a long body for each vector."""
    *inner, row = lanes
    return [*inner, stepping(dim_of(row), powers_of_two(1, row.step)[-1])]


def with_transpose(
    box: Box, dims: Sequence[Dim], lanes: Sequence[Loop[int]], machine: Machine
) -> Schedule[int]:
    """Lanes that packed bits have dictated, and a tile if another operand lies across them."""
    spare = [dim for dim in dims if dim not in map(dim_of, lanes)]
    found = crossing(box, spare, dim_of(lanes[0]))
    unrolled = () if found is None else (tile(found[1], box.pitch(found[0]), TILE),)
    # One register holds 32 codes of four bits.
    are_nibbles = all(box.pitch(k) == 4 for k in box.packed)
    widest = 2 * MIN_LANES if machine.is_narrow and are_nibbles and not unrolled else None
    return Schedule(Style.MAP, tuple(lanes), unrolled, transposes=bool(unrolled), widest=widest)


def crossing(box: Box, dims: Sequence[Dim], along: Dim) -> tuple[int, Dim] | None:
    """An operand that is scattered along a loop, and another loop along which it is adjacent.

    Every second element, as of a slice with a step, is near enough.
    """
    for operand in heavy_operands(box):
        if along.strides[operand] and not box.is_adjacent(along, operand):
            steps = (1, 2) if is_scattered(box, along, operand) else (1,)
            for step, dim in product(steps, dims):
                if abs(dim.strides[operand]) == step * box.pitch(operand):
                    return operand, dim
    return None


def tile(dim: Dim, size: int, most: int) -> Loop[int]:
    """The unrolled side of a transpose: at least the 16 bytes that one load brings."""
    least = max(TILE // size, 4)
    most = max(most, least)
    # A loop of up to one and a half tiles goes whole, as the 21 classes of a segmenter do.
    if dim.extent <= most + most // 2:
        return stepping(dim, dim.extent)
    return stepping(dim, best_step(dim.extent, powers_of_two(least, most)))


def _transposing(
    box: Box, dims: Sequence[Dim], machine: Machine, operand: int, across: Dim
) -> Schedule[int]:
    along = dims[0]
    if _narrows_pixels(box, along, across, machine):
        pixels = stepping(along, MAX_LANES)
        return Schedule(Style.MAP, (stepping(across, across.extent), pixels))
    # Shuffle the narrower type, and keep the lanes for the longer loop.
    wider = box.pitch(operand) > box.pitch(0) and across.extent >= MIN_LANES
    short = along.extent < min(MIN_LANES, across.extent)
    # A short output row that another loop continues is better joined with that loop.
    continued = dims[1] != across and dims[1].strides[0] == along.extent * along.strides[0]
    joins = along.extent < MIN_LANES and continued
    if box.is_adjacent(along, 0) and (wider or short) and not joins:
        operand, along, across = 0, across, along
    size = box.access(operand).type.itemsize
    width = max(machine.register_bytes // size, MIN_LANES)
    # The tile takes half the registers, and leaves the rest for the shuffles and the arithmetic.
    rows = min(TILE, machine.registers * machine.register_bytes // (2 * width * size))
    if across.extent <= FEW_CHANNELS:
        width = MAX_LANES
    rest = [dim for dim in dims if dim not in (along, across)]
    lanes = fill_lanes(box, [along, *rest], width, limit=width)
    unrolled = tile(across, box.pitch(operand), rows)
    if unrolled.step > L1_WAYS and _rows_evict_each_other(box, across, machine):
        unrolled = stepping(across, L1_WAYS)
    # Two registers of a plane go out by one paired store.
    widest = 2 * MIN_LANES if machine.interleaves and across.extent <= FEW_CHANNELS else None
    return Schedule(Style.MAP, tuple(lanes), (unrolled,), transposes=True, widest=widest)


def _narrows_pixels(box: Box, pixels: Dim, channels: Dim, machine: Machine) -> bool:
    """Whether dense pixels become planes of a narrower type, which is the cheaper one to split."""

    def is_wide_and_dense(k: int) -> bool:
        pitch = box.pitch(k)
        is_dense = (channels.strides[k], pixels.strides[k]) == (pitch, channels.extent * pitch)
        return is_dense and pitch > box.pitch(0)

    # Arm splits pixels as it loads them, and older x86 has no quick shuffle of bytes.
    gains = channels.extent in (3, 4) and not machine.is_narrow
    is_plane = box.is_adjacent(pixels, 0) and pixels.extent >= MAX_LANES
    sources = (k for k in heavy_operands(box) if k and pixels.strides[k])
    return gains and is_plane and all(map(is_wide_and_dense, sources))


def _rows_evict_each_other(box: Box, rows: Dim, machine: Machine) -> bool:
    """As the output's planes of 128 x 128 do. Arm's caches differ, and have not been timed."""
    gains = not machine.is_narrow and not machine.shares_kernels and box.points >= LARGE_BOX
    return gains and rows.strides[0] % SET_PERIOD == 0
