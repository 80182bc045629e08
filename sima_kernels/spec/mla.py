"""SiMa's tiled layouts. `docs/layouts.md` has the formula, and says which rules are inferred."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from typing import Annotated, Any, ClassVar, Literal

from sima_kernels.errors import invalid
from sima_kernels.spec.fields import Int, Positive, one_of
from sima_kernels.spec.layouts import Extents, Layout, Padding, Place
from sima_kernels.spec.strides import dot, round_up, row_major

ALIGNMENT = 16
CHANNEL_BLOCK = 16
_C = 3  # Roles are numbered D, H, W, C.

ChannelTiles = Annotated[
    Literal["outermost", "innermost"], one_of("tile order", "outermost", "innermost")
]


@dataclass(frozen=True)
class _Tiling:
    """One batch item: its extents and tile by role, and the roles in the order tiles are stored."""

    extents: Extents
    tile: Extents
    order: Extents
    encoding: str
    size: int

    def kinds(self, role: int) -> list[tuple[int, int, int]]:
        """The whole tiles and the clipped one along a role, as (first tile, tiles, extent)."""
        whole, rest = divmod(self.extents[role], self.tile[role])
        both = (0, whole, self.tile[role]), (whole, 1, rest)
        return [(first, tiles, extent) for first, tiles, extent in both if tiles and extent]

    def width(self, channels: Any) -> Any:
        return channels if self.encoding == "compact" else round_up(channels, CHANNEL_BLOCK)

    def payload(self, tile: dict[int, Any]) -> Any:
        return tile[0] * tile[1] * tile[2] * self.width(tile[_C]) * self.size

    def slab_bytes(self, tile: dict[int, Any]) -> Any:
        """Bytes of all the tiles whose leading roles have these extents."""
        if len(tile) == len(self.order):
            return round_up(self.payload(tile), ALIGNMENT)
        role = self.order[len(tile)]
        return sum(
            count * self.slab_bytes({**tile, role: extent}) for _, count, extent in self.kinds(role)
        )

    def tile_at(self, tiles: Sequence[Any]) -> tuple[Any, dict[int, Any]]:
        """Where a tile starts, and its extents."""
        start: Any = 0
        tile: dict[int, Any] = {}
        for role in self.order:
            full = self.tile[role]
            whole, rest = divmod(self.extents[role], full)
            start = start + tiles[role] * self.slab_bytes({**tile, role: full})
            tile[role] = rest + (tiles[role] < whole) * (full - rest) if rest else full
        return start, tile

    def place(self, tiles: Sequence[Any], local: Sequence[Any]) -> Place:
        start, tile = self.tile_at(tiles)
        cell = (local[0] * tile[1] + local[1]) * tile[2] + local[2]
        if self.encoding != "cblock":
            width = self.width(tile[_C])
            return Place(start + cell * (self.size * width) + local[_C], width)
        block, lane = divmod(local[_C], CHANNEL_BLOCK)
        cell = block * (tile[0] * tile[1] * tile[2]) + cell
        return Place(start + cell * (self.size * CHANNEL_BLOCK) + lane, CHANNEL_BLOCK)

    def padding(self, items: int) -> list[Padding]:
        """Spare channels and the gaps that align tiles. The first axis of each is the item."""
        item_bytes = self.slab_bytes({})

        def spare_channel(first: int, channels: int, at: Sequence[Any]) -> Place:
            tiles, local = zip(*map(divmod, at[1:4], self.tile))
            offset, plane = self.place((*tiles, at[4] + first), (*local, at[5] + channels))
            return Place(at[0] * item_bytes + offset, plane)

        def gap(firsts: Extents, at: Sequence[Any]) -> Place:
            start, tile = self.tile_at([first + step for first, step in zip(firsts, at[1:])])
            return Place(at[0] * item_bytes + start + self.payload(tile) + at[5])

        regions = [
            Padding(
                (items, *self.extents[:_C], count, self.width(channels) - channels),
                self.size,
                partial(spare_channel, first, channels),
            )
            for first, count, channels in self.kinds(_C)
        ]
        for kinds in product(*map(self.kinds, range(4))):
            firsts, counts, tile = zip(*kinds)
            spare = -self.payload(dict(enumerate(tile))) % ALIGNMENT
            regions.append(Padding((items, *counts, spare), 1, partial(gap, firsts)))
        return [region for region in regions if 0 not in region.extents]


class _MlaLayout(Layout):
    padded: ClassVar[bool] = True

    def _geometry(self, rank: int) -> tuple[Extents, Extents, str, str]:
        """The axis and the tile extent of each role, the encoding and the channel tiles' order."""
        raise NotImplementedError

    def _tiling(self, shape: Extents, size: int) -> tuple[_Tiling, Extents, list[int]]:
        """The tiling of one item, the axis of each role, and the axes that count items."""
        axes, tile, encoding, channel_tiles = self._geometry(len(shape))
        extents = tuple(shape[axis] if axis >= 0 else 1 for axis in axes)
        clipped = tuple(max(min(pair), 1) for pair in zip(tile, extents))
        order = (_C, 0, 1, 2) if channel_tiles == "outermost" else (0, 1, 2, _C)
        outer = [axis for axis in range(len(shape)) if axis not in axes]
        return _Tiling(extents, clipped, order, encoding, size), axes, outer

    def place(self, shape: Extents, size: int, index: Sequence[Any]) -> Place:
        tiling, axes, outer = self._tiling(shape, size)
        positions = [index[axis] if axis >= 0 else 0 for axis in axes]
        offset, plane = tiling.place(*zip(*map(divmod, positions, tiling.tile)))
        strides = row_major([shape[axis] for axis in outer], tiling.slab_bytes({}))
        return Place(dot([index[axis] for axis in outer], strides) + offset, plane)

    def storage_bytes(self, shape: Extents, size: int) -> int:
        tiling, _, outer = self._tiling(shape, size)
        return int(tiling.slab_bytes({})) * prod(shape[axis] for axis in outer)

    def alignment_bytes(self, size: int) -> int:
        return ALIGNMENT

    def padding(self, shape: Extents, size: int) -> list[Padding]:
        tiling, _, outer = self._tiling(shape, size)
        return tiling.padding(prod(shape[axis] for axis in outer))


class MlaTiled(_MlaLayout):
    """SiMa's tiles. `axes` and `tile_shape` are in D, H, W, C order, with -1 for an absent axis."""

    kind: Literal["mla_tiled"] = "mla_tiled"
    axes: tuple[Int, Int, Int, Int]
    tile_shape: tuple[Positive, Positive, Positive, Positive]
    channels: Annotated[
        Literal["compact", "pad_to_16"], one_of("channel storage", "compact", "pad_to_16")
    ] = "compact"
    channel_tiles: ChannelTiles = "outermost"

    def model_post_init(self, context: Any) -> None:
        for role, (axis, extent) in enumerate(zip(self.axes, self.tile_shape)):
            if axis < -1 or (axis == -1 and role == _C):
                rule = "an axis counted from 0, or -1 for an absent D, H or W; C is required"
                raise invalid(f"axes[{role}]", f"{axis} must be {rule}")
            if axis >= 0 and axis in self.axes[:role]:
                raise invalid(f"axes[{role}]", f"axis {axis} is given two roles")
            if axis == -1 and extent != 1:
                raise invalid(f"tile_shape[{role}]", f"{extent} must be 1, as the axis is absent")

    def check(self, shape: Extents, size: int) -> None:
        for role, axis in enumerate(self.axes):
            if axis >= len(shape):
                raise invalid(f"axes[{role}]", f"the shape {shape} has no axis {axis}")

    def _geometry(self, rank: int) -> tuple[Extents, Extents, str, str]:
        return self.axes, self.tile_shape, self.channels, self.channel_tiles


class MlaCBlocked(_MlaLayout):
    """SiMa's CBlock16 over the last three axes H, W, C."""

    kind: Literal["mla_cblocked"] = "mla_cblocked"
    tile_shape: tuple[Positive, Positive, Positive]
    channel_tiles: ChannelTiles = "outermost"

    def check(self, shape: Extents, size: int) -> None:
        if len(shape) < 3:
            fix = "add leading axes of extent 1"
            raise invalid(
                "", f"mla_cblocked needs axes H, W and C, but the shape is {shape}; {fix}"
            )

    def _geometry(self, rank: int) -> tuple[Extents, Extents, str, str]:
        axes = (-1, rank - 3, rank - 2, rank - 1)
        return axes, (1, *self.tile_shape), "cblock", self.channel_tiles
