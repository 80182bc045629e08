"""Other layouts that a stored tensor may really have, likeliest first."""

import re
from collections.abc import Iterator
from itertools import permutations, product
from math import prod

from sima_kernels.spec.layouts import Blocked, Contiguous, Layout, Strided
from sima_kernels.spec.mla import MlaCBlocked, MlaTiled
from sima_kernels.spec.strides import round_up, row_major
from sima_kernels.spec.tensor import TensorSpec

Candidate = tuple[str, Layout]
Extents = tuple[int, ...]

CHANNEL_BLOCKS = (16, 32, 8, 4, 64, 2)
ALIGNMENTS = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 4096)
NEAR_PITCHES = 64  # Pitches this close to the dense one are all tried.
MAX_TILE_COUNT = 1024
_CHANNELS_LAST = ("", "C", "NC", "HWC", "NHWC", "NDHWC", "BNDHWC")
_CHANNELS_FIRST = ("", "C", "NC", "CHW", "NCHW", "NCDHW", "BNCDHW")


def candidates(spec: TensorSpec, room: int) -> Iterator[Candidate]:
    """Each suspect's name and layout. `room` is the bytes from the tensor's start to the end."""
    layout = spec.layout
    if spec.packed or not spec.shape:
        return
    if isinstance(layout, MlaTiled | MlaCBlocked):
        other = "innermost" if layout.channel_tiles == "outermost" else "outermost"
        yield "channel_tile_order", layout.model_copy(update={"channel_tiles": other})
        yield from (("channel_block", each) for each in _encodings(layout, len(spec.shape)))
        yield "tile_shape", Contiguous()
        yield from (("tile_shape", each) for each in _tilings(layout, spec.shape))
        return
    if spec.strides is None:
        yield from (("channel_block", each) for each in _channel_blocks(spec, room))
    if isinstance(layout, Strided) and _in_order(spec.shape, layout.strides_bytes):
        yield "row_pitch", Contiguous()
    yield from (("axis_order", each) for each in _axis_orders(spec))
    dense = row_major(spec.shape, spec.type.itemsize)
    for strides in dict.fromkeys([spec.strides or dense, dense]):
        yield from (("row_pitch", each) for each in _pitches(spec, strides, room))
    yield from (("row_pitch", each) for each in _aligned_shapes(spec, room))
    if spec.type.bits < 8:
        return
    if spec.strides is not None:
        yield from (("channel_block", each) for each in _channel_blocks(spec, room))
    whole = _one_tile(spec.shape)
    if spec.type.itemsize > 1:
        yield "byte_planes", whole
        yield from (("byte_planes", each) for each in _encodings(whole, len(spec.shape)))
    if len(spec.shape) >= 3 and spec.type.itemsize <= 2:
        blocked = MlaCBlocked(tile_shape=whole.tile_shape[1:])
        for pair in zip(_tilings(whole, spec.shape), _tilings(blocked, spec.shape)):
            yield from (("tile_shape", each) for each in pair)


def _in_order(shape: Extents, strides: Extents) -> bool:
    used = [stride for extent, stride in zip(shape, strides) if extent > 1]
    return used == sorted(used, reverse=True)


def _namings(spec: TensorSpec) -> list[str]:
    """Names for the axes. The spec's shape says nothing of them, but H and W are often equal."""
    if isinstance(spec.layout, Blocked):
        return [spec.layout.axes]
    names = [_CHANNELS_LAST[len(spec.shape)], _CHANNELS_FIRST[len(spec.shape)]]
    return names[::-1] if channel_axis(spec) < len(spec.shape) - 1 else names


def channel_axis(spec: TensorSpec) -> int:
    """The layout's channel axis, or a guess from the shape."""
    layout, shape = spec.layout, spec.shape
    if isinstance(layout, MlaTiled):
        return layout.axes[-1]
    if isinstance(layout, Blocked) and "C" in layout.axes:
        return layout.axes.index("C")
    if len(shape) < 3 or isinstance(layout, MlaCBlocked):
        return len(shape) - 1
    first, middle, last = (max(extent, 1) for extent in shape[-3:])
    is_planar = max(middle / last, last / middle) < max(middle / first, first / middle)
    return len(shape) - (3 if is_planar and middle > 1 and first > 1 else 1)


def tiled_axes(layout: MlaTiled | MlaCBlocked, rank: int) -> Extents:
    """The axis of each entry of `tile_shape`, or -1."""
    return layout.axes if isinstance(layout, MlaTiled) else (rank - 3, rank - 2, rank - 1)


def _axis_orders(spec: TensorSpec) -> Iterator[Layout]:
    rank, namings = len(spec.shape), _namings(spec)
    if spec.type.bits < 8:
        return
    yield Contiguous()
    usual = [_CHANNELS_LAST[rank], _CHANNELS_FIRST[rank]]
    for axes, order in product(namings, usual):
        if sorted(axes) == sorted(order):
            yield Blocked(axes=axes, order=order)
    for letters in permutations(namings[0]):
        yield Blocked(axes=namings[0], order="".join(letters))


def _pitches(spec: TensorSpec, strides: Extents, room: int) -> Iterator[Layout]:
    """For each axis, other distances between its rows; the axes outside it follow densely."""
    shape = spec.shape
    order = sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1, -strides[axis], axis))
    if min(strides) < 0:
        return
    for level in reversed(range(len(order))):
        outer = order[: level + 1]
        rows = prod(shape[axis] for axis in outer)
        if rows == 1:
            continue
        inner = order[level + 1 :]
        dense = strides[inner[0]] * shape[inner[0]] if inner else spec.type.itemsize
        aligned = [round_up(dense, alignment) for alignment in ALIGNMENTS]
        near = range(dense, dense + NEAR_PITCHES * spec.type.itemsize, spec.type.itemsize)
        filling = [room // rows, (room - dense) // (rows - 1)]
        for pitch in dict.fromkeys([*filling, *aligned, *near]):
            if dense <= pitch <= room // (rows - 1):
                changed = dict(zip(outer, row_major([shape[axis] for axis in outer], pitch)))
                yield Strided(
                    strides_bytes=tuple(changed.get(*each) for each in enumerate(strides))
                )


def _aligned_shapes(spec: TensorSpec, room: int) -> Iterator[Layout]:
    """The last two axes both padded, where the dump ends in the padding after the last element."""
    size = spec.type.itemsize
    for steps in product((2, *ALIGNMENTS), repeat=2) if len(spec.shape) > 2 else ():
        stored = (*spec.shape[:-2], *map(round_up, spec.shape[-2:], steps))
        layout = Strided(strides_bytes=row_major(stored, size))
        if layout.storage_bytes(spec.shape, size) <= room <= prod(stored) * size:
            yield layout


def _channel_blocks(spec: TensorSpec, room: int) -> Iterator[Layout]:
    rank = len(spec.shape)
    for axes, block in product(_namings(spec), CHANNEL_BLOCKS):
        if "C" not in axes:
            continue
        orders = [_CHANNELS_FIRST[rank], _CHANNELS_LAST[rank], axes]
        orders.append(_CHANNELS_LAST[rank].replace("WC", "CW"))
        orders = [f"{order}{block}c" for order in orders if sorted(order) == sorted(axes)]
        if isinstance(spec.layout, Blocked):
            orders.insert(0, re.sub("[0-9]+c", f"{block}c", spec.layout.order))
        for order in dict.fromkeys(orders):
            yield Blocked(axes=axes, order=order)
            # Some vendors pad channels beyond the last block, which only the size gives away.
            at = axes.index("C")
            channels = room * spec.shape[at] // (spec.elements * spec.type.itemsize)
            padded = (*spec.shape[:at], channels, *spec.shape[at + 1 :])
            yield Blocked(axes=axes, order=order, padded_shape=padded)


def _one_tile(shape: Extents) -> MlaTiled:
    rank = len(shape)
    axes = (-1, max(rank - 3, -1), max(rank - 2, -1), rank - 1)
    height, width, channels = (1, 1, *shape)[-3:]
    return MlaTiled(axes=axes, tile_shape=(1, height, width, channels))


def _encodings(layout: MlaTiled | MlaCBlocked, rank: int) -> Iterator[Layout]:
    """The same tiles with channels stored in each of SiMa's ways."""
    depth, height, width, channel = (1, *layout.tile_shape)[-4:]
    last_three, tile = (-1, rank - 3, rank - 2, rank - 1), (depth, height, width, channel)
    axes, order = getattr(layout, "axes", last_three), layout.channel_tiles
    for channels in ("compact", "pad_to_16"):
        yield MlaTiled(axes=axes, tile_shape=tile, channels=channels, channel_tiles=order)
    if rank >= 3 and axes == last_three:
        yield MlaCBlocked(tile_shape=tile[1:], channel_tiles=order)


def _tilings(layout: MlaTiled | MlaCBlocked, shape: Extents) -> Iterator[Layout]:
    extents = tuple(shape[axis] if axis >= 0 else 1 for axis in tiled_axes(layout, len(shape)))
    for tile in _tile_shapes(layout.tile_shape, extents):
        orders = ("outermost", "innermost") if tile[-1] < extents[-1] else ("outermost",)
        for order in sorted(orders, key=lambda each: each != layout.channel_tiles):
            yield layout.model_copy(update={"tile_shape": tile, "channel_tiles": order})


def _tile_shapes(own: Extents, extents: Extents) -> Iterator[Extents]:
    """The same extents in another order, one extent changed, then round and even tiles."""
    seen = {own}
    even = [_even_splits(extent) for extent in extents]
    neat = [
        [size for size in sizes if extent % size == 0 or size.bit_count() == 1]
        for extent, sizes in zip(extents, even)
    ]
    # Channel tiles are rare, and whole blocks of 16 where they occur.
    channels = [size for size in neat[-1] if size in (extents[-1], own[-1]) or size % 16 == 0]
    one_changed = [
        product(*(sizes if role == changed else [own[role]] for role, sizes in enumerate(even)))
        for changed in range(len(own))
    ]
    same_volume = (tile for tile in product(*neat) if prod(tile) == prod(own))
    likely, rest = product(*neat[:-1], channels), product(*even[:-1], [min(own[-1], extents[-1])])
    for group in (permutations(own), *one_changed, same_volume, likely, rest):
        for tile in group:
            if tile not in seen and all(n > 1 or size == 1 for n, size in zip(extents, tile)):
                seen.add(tile)
                yield tile


def _even_splits(extent: int) -> list[int]:
    """Powers of two, and the tile extents that cut an axis into nearly equal parts."""
    sizes = {-(-extent // count) for count in range(1, min(extent, MAX_TILE_COUNT) + 1)}
    return sorted(sizes | {1 << power for power in range(extent.bit_length())}, reverse=True)
