"""From a manifest's frame and `slice_shape` to a tiled TensorSpec."""

from typing import Literal

import numpy as np

from sima_kernels.errors import KernelError, invalid
from sima_kernels.spec.layouts import Extents
from sima_kernels.spec.mla import ChannelTiles, MlaCBlocked, MlaTiled
from sima_kernels.spec.tensor import TensorSpec

Encoding = Literal["compact", "pad_to_16", "cblock16"]

_FIELD = "config_params.params.slice_shape"
_MAX_COMPARED_ELEMENTS = 4096


def tiled_spec(
    frame: TensorSpec,
    tile: Extents,
    encoding: Encoding,
    channel_tiles: ChannelTiles,
    *,
    batch: int,
    size: int,
) -> TensorSpec:
    """How `frame` is stored. Its shape may gain unit axes, since tiles need H, W and C.

    Where the frame can be read in two ways, the declared `size` decides.
    """
    specs = [
        TensorSpec(
            shape=shape, dtype=frame.dtype, layout=_layout(shape, extents, encoding, channel_tiles)
        )
        for shape, extents in _readings(frame.shape, tile, batch)
    ]
    fitting = [spec for spec in specs if spec.requirements.storage_bytes == size]
    first, *others = fitting or specs[:1]
    if not all(_same_addresses(first, other) for other in others):
        raise KernelError(
            "unsupported",
            _FIELD,
            f"the frame {list(frame.shape)} fits {size} bytes both as (N, C) and as (H, W); "
            "write its shape as [N, H, W, C]",
        )
    return first


def rests_on_inferred_order(spec: TensorSpec) -> bool:
    """Whether the other order of channel tiles would move elements, and SiMa states neither."""
    layout = spec.layout
    if not isinstance(layout, MlaTiled | MlaCBlocked):
        return False
    if isinstance(layout, MlaTiled) and layout.channels == "compact":
        return False
    # A manifest's tiles lie over the last axes. An absent depth would pair with the batch.
    has_depth = isinstance(layout, MlaTiled) and layout.axes[0] >= 0
    tile = layout.tile_shape if has_depth else layout.tile_shape[-3:]
    *spatial, channels = (extent > size for extent, size in zip(spec.shape[-len(tile) :], tile))
    return channels and any(spatial)


def _readings(shape: Extents, tile: Extents, batch: int) -> list[tuple[Extents, Extents]]:
    """Each (N, H, W, C) or longer shape that a frame may stand for, with its tile."""
    if len(shape) >= 4:
        return [(shape, tile)]
    if len(shape) == 2:
        rows, columns = shape
        as_channels = ((rows, 1, 1, columns), tile)
        as_image = ((1, rows, columns, 1), tile if len(tile) > 2 else (*tile, 1))
        return [as_channels] if batch > 1 else [as_channels, as_image]
    if len(shape) == 3 and batch > 1:
        return [((shape[0], 1, *shape[1:]), tile)]
    return [(_left_padded(shape, 4), tile)]


def _layout(
    shape: Extents, tile: Extents, encoding: Encoding, channel_tiles: ChannelTiles
) -> MlaTiled | MlaCBlocked:
    rank = len(shape)
    has_depth = rank > 4
    roles = 4 if has_depth else 3
    if any(extent != 1 for extent in tile[:-roles]):
        raise invalid(_FIELD, f"the tile {list(tile)} spans the batch axis, which is never tiled")
    depth, height, width, channels = _left_padded(tile, 4)[-4:]
    if encoding != "cblock16":
        return MlaTiled(
            axes=(rank - 4 if has_depth else -1, rank - 3, rank - 2, rank - 1),
            tile_shape=(depth, height, width, channels),
            channels=encoding,
            channel_tiles=channel_tiles,
        )
    if has_depth and shape[-4] > 1:
        raise KernelError(
            "unsupported", _FIELD, f"the frame has depth {shape[-4]}, but cblock holds only depth 1"
        )
    return MlaCBlocked(tile_shape=(height, width, channels), channel_tiles=channel_tiles)


def _left_padded(extents: Extents, length: int) -> Extents:
    return (1,) * (length - len(extents)) + extents


def _same_addresses(first: TensorSpec, second: TensorSpec) -> bool:
    """Whether two readings agree, as those of a [1, 1] score do. Large frames are not compared."""
    if first.elements > _MAX_COMPARED_ELEMENTS:
        return False
    offsets = [
        np.ravel(spec.byte_offsets(tuple(np.indices(spec.shape)))) for spec in (first, second)
    ]
    return np.array_equal(offsets[0], offsets[1])
