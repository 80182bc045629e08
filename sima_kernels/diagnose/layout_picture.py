"""How a tensor lies in memory: addresses over the tensor, its first bytes, and the whole buffer."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from sima_kernels.diagnose import canvas
from sima_kernels.diagnose.candidates import tiled_axes
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.mla import MlaCBlocked, MlaTiled
from sima_kernels.spec.tensor import TensorSpec

MAX_CELLS = 512  # Along one axis of a map.
MAX_TILE_LINES = 100
FIRST_ROWS, FIRST_COLUMNS = 12, 16
STRIP_BINS = 400
STRIP_SAMPLE = 1 << 21
# Neighbouring pixels get different colours, which come round again.
PIXEL_COLOURS = ("#9ecae1", "#fdd0a2", "#a1d99b", "#dab6e3", "#fff3a0", "#fbb4b9", "#99e0d8")


def draw_layouts(tensors: Mapping[str, TensorSpec], path: str | os.PathLike[str]) -> None:
    drawn = {name: spec for name, spec in tensors.items() if spec.elements}
    titles = [f"{name}: {spec.summary()}\n{_sizes(spec)}" for name, spec in drawn.items()]
    with canvas.rows(path, titles, row_inches=5) as rows:
        for row, spec in zip(rows, drawn.values()):
            planes, channel = canvas.planes(spec), canvas.roles(spec)[2]
            grid = row.add_gridspec(2, len(planes) + 1, height_ratios=(6, 1))
            for column, plane in enumerate(planes):
                _addresses(row.add_subplot(grid[0, column]), spec, *plane)
            _first_bytes(row.add_subplot(grid[0, -1]), spec, channel)
            _whole_buffer(row.add_subplot(grid[1, :]), spec, channel)


def _sizes(spec: TensorSpec) -> str:
    span = spec.requirements.storage_bytes - _start(spec)
    used = (
        -(-spec.elements * spec.type.bits // 8)
        if spec.packed
        else spec.elements * spec.type.itemsize
    )
    spare = (
        f"{span - used:,} of them padding ({1 - used / span:.0%})" if span > used else "no padding"
    )
    return f"{span:,} bytes, {spare if span >= used else 'some read more than once'}"


def _corner(spec: TensorSpec) -> list[int]:
    """The index of the element that lies first."""
    strides = spec.strides or [0] * len(spec.shape)
    return [extent - 1 if stride < 0 else 0 for extent, stride in zip(spec.shape, strides)]


def _start(spec: TensorSpec) -> int:
    return int(spec.byte_offsets(_corner(spec))[0])


def _addresses(panel: Any, spec: TensorSpec, down: int | None, across: int | None) -> None:
    index: list[Any] = [0] * len(spec.shape)
    for axis, shape in ((down, (-1, 1)), (across, (1, -1))):
        if axis is not None:
            cells = min(spec.shape[axis], MAX_CELLS)
            index[axis] = (np.arange(cells) * spec.shape[axis] // cells).reshape(shape)
    offsets = np.atleast_2d(spec.byte_offsets(index)[0])
    image = panel.imshow(offsets, cmap="viridis", extent=canvas.bounds(spec, down, across))
    bar = panel.figure.colorbar(image, ax=panel, format="{x:,.0f}")
    bar.locator.set_params(integer=True, min_n_ticks=1)
    canvas.label_indices(panel, spec, down, across)
    tile, has_lines = _tile(spec), False
    for axis, line in ((down, panel.axhline), (across, panel.axvline)):
        edges = (
            range(tile[axis], canvas.extent(spec, axis), tile[axis]) if axis in tile else range(0)
        )
        for edge in edges if len(edges) <= MAX_TILE_LINES else ():
            line(edge - 0.5, color="white", lw=1.2 if len(edges) < 20 else 0.4)
            has_lines = True
    panel.set_title(f"Byte offset, other indices 0{'; white: tile edges' if has_lines else ''}")


def _tile(spec: TensorSpec) -> dict[Any, int]:
    layout = spec.layout
    if isinstance(layout, MlaTiled | MlaCBlocked):
        return dict(zip(tiled_axes(layout, len(spec.shape)), layout.tile_shape))
    return {}


def _first_elements(spec: TensorSpec, end: int) -> tuple[Array, ...]:
    """Indices that include every element before byte `end`, since offsets grow along each axis."""
    corner, reached = _corner(spec), []
    for axis, extent in enumerate(spec.shape):
        steps = np.arange(min(extent, 4 * FIRST_ROWS * FIRST_COLUMNS))
        along = abs(corner[axis] - steps)
        offsets = spec.byte_offsets([*corner[:axis], along, *corner[axis + 1 :]])[0]
        repeats = spec.strides is not None and spec.strides[axis] == 0
        reached.append(along[: 1 if repeats else np.count_nonzero(offsets < end)])
    while np.prod([len(each) for each in reached], dtype=float) > STRIP_SAMPLE:  # Overlapping axes.
        reached = [each[: (len(each) + 1) // 2] for each in reached]
    return tuple(grid.ravel() for grid in np.meshgrid(*reached, indexing="ij"))


def _first_bytes(panel: Any, spec: TensorSpec, channel: int | None) -> None:
    from matplotlib.colors import to_rgb

    start = _start(spec)
    length = min(FIRST_ROWS * FIRST_COLUMNS, spec.requirements.storage_bytes - start)
    index = _first_elements(spec, start + length)
    channels = np.zeros(1, int) if channel is None else index[channel]
    # The rank of each element's pixel, among those that are drawn.
    others = [each for axis, each in enumerate(index) if axis != channel] or [0 * channels]
    pixels = np.unique(np.stack(others), axis=1, return_inverse=True)[1].ravel()
    colours = np.ones((FIRST_ROWS * FIRST_COLUMNS, 3))
    colours[:length] = to_rgb(canvas.GREY)
    labels = {}
    for byte, offsets in enumerate(spec.byte_offsets(index)):
        cells = np.atleast_1d(offsets) - start
        for element in np.flatnonzero(cells < length)[::-1]:
            colour = np.array(to_rgb(PIXEL_COLOURS[pixels[element] % len(PIXEL_COLOURS)]))
            colours[cells[element]] = colour
            labels[cells[element]] = f"{channels[element]}" if byte == 0 else "+"
    panel.imshow(colours.reshape(FIRST_ROWS, FIRST_COLUMNS, 3))
    for cell, label in labels.items():
        row, column = divmod(cell, FIRST_COLUMNS)
        panel.text(column, row, label, ha="center", va="center", fontsize=6.5)
    filled = range(-(-length // FIRST_COLUMNS))
    panel.set_yticks(filled, [f"{start + row * FIRST_COLUMNS:,}" for row in filled])
    panel.set_xticks(range(0, FIRST_COLUMNS, 4))
    panel.set_xticks(np.arange(FIRST_COLUMNS) - 0.5, minor=True)
    panel.set_yticks(np.arange(FIRST_ROWS) - 0.5, minor=True)
    panel.grid(which="minor", color="white", lw=1)
    panel.tick_params(which="both", length=0)
    panel.spines[:].set_visible(False)
    more = "\n+: a higher byte of the element" if spec.type.itemsize > 1 else ""
    if spec.packed:
        more += "\nthe number is that of the first element to start in the byte"
    panel.set_title(f"The first {length} bytes, numbered by {canvas.axis_label(spec, channel)}")
    panel.set_xlabel(f"one colour per pixel or row; grey: padding{more}", fontsize=8)


def _whole_buffer(panel: Any, spec: TensorSpec, channel: int | None) -> None:
    """Each column is a stretch of the buffer, filled to the share of its bytes that hold values."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize, to_rgba
    from matplotlib.ticker import MaxNLocator

    start, end = _start(spec), spec.requirements.storage_bytes
    is_sample = spec.elements > STRIP_SAMPLE
    positions = np.arange(min(spec.elements, STRIP_SAMPLE))
    if is_sample:
        positions = np.random.default_rng(0).integers(spec.elements, size=STRIP_SAMPLE)
    index = np.unravel_index(positions, spec.shape) if spec.shape else ()
    channels = 0 * positions if channel is None else index[channel]
    width = -(-(end - start) // STRIP_BINS)
    if width > 2:  # Whole pixels in each column, or their rhythm would show as noise.
        period = _period(spec, channel)
        width = -(-width // period) * period if period <= 8 * width else width
    edges = np.append(np.arange(start, end, width), end)
    bins = [(np.atleast_1d(offsets) - start) // width for offsets in spec.byte_offsets(index)]
    held = sum(np.bincount(each, minlength=len(edges) - 1) for each in bins)
    total = sum(np.bincount(each, channels, len(edges) - 1) for each in bins)
    share = held * (spec.elements / positions.size) / np.diff(edges)
    if spec.packed or spec.is_row_major:
        share = np.ones(len(share))
    last = max(canvas.extent(spec, channel) - 1, 1)
    scale = ScalarMappable(Normalize(0, last), "plasma")
    colours = scale.to_rgba(total / np.maximum(held, 1))
    filled = (np.arange(50)[::-1, None, None] + 0.5) / 50 < share[:, None]
    image = np.where(filled, colours, to_rgba(canvas.GREY))
    panel.imshow(image, extent=(start, start + width * len(share), 0, 1))
    panel.set(xlim=(start, end), yticks=[])
    panel.xaxis.set_major_formatter("{x:,.0f}")
    panel.xaxis.get_major_locator().set_params(integer=True)
    panel.figure.colorbar(scale, ax=panel, aspect=4, pad=0.01, ticks=MaxNLocator(2, integer=True))
    shade = f"colour: mean index on {canvas.axis_label(spec, channel)}"
    how = ", from a sample" if is_sample else ""
    panel.set_title(f"The whole buffer{how}. Grey: the share of padding; {shade}", loc="left")


def _period(spec: TensorSpec, channel: int | None) -> int:
    """The bytes from one pixel to the next."""
    across = canvas.roles(spec)[1]
    if across is None or channel is None:
        return 1
    first, second = ([int(axis == across) * at for axis in range(len(spec.shape))] for at in (0, 1))
    return max(abs(int(spec.byte_offsets(second)[0] - spec.byte_offsets(first)[0])), 1)
