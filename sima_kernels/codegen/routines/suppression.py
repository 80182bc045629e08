"""Greedy non-maximum suppression: each box that is kept strikes out those that it overlaps.

Boxes are laid out so that neighbours of one class share a block of lanes, under a tree of the
blocks' bounds. A box then meets only the few blocks that it touches, however many there are.
"""

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from sima_kernels.codegen.routines.language import Array, Code, Number, select
from sima_kernels.codegen.routines.selection import Selector
from sima_kernels.ir.suppression import BLOCK, LEVELS, NO_SCORE, SIDES
from sima_kernels.spec.dtypes import FLOAT32, INT32, INT64

# Up to so many boxes need no tree: each meets all that rank below it. Keys are a register's lanes.
_FEW_BOXES = {4: 160, 8: 256, 16: 320}
# With a limit, the best candidates usually suffice. If not, this many times more are tried.
_FIRST_TRY, _GROWTH = 3, 4
# The side of the grid in which places are told apart.
_CELLS = 256


class Bounds(NamedTuple):
    """A box or a vector of them, with the range of classes as a third dimension."""

    low: tuple[Number, ...]
    high: tuple[Number, ...]

    def touches(self, other: "Bounds") -> Number:
        (x1, y1, *first), (x2, y2, *last) = self
        result = (x1 < other.high[0]) & (other.low[0] < x2)
        result &= (y1 < other.high[1]) & (other.low[1] < y2)
        if first:
            result &= (first[0] <= other.high[2]) & (other.low[2] <= last[0])
        return result

    def area(self) -> Number:
        return (self.high[0] - self.low[0]) * (self.high[1] - self.low[1])

    def iou(self, other: "Bounds") -> Number:
        """Of boxes that touch, with the roundings of ONNX Runtime and torchvision."""
        low = tuple(map(Number.at_least, self.low[:2], other.low))
        high = tuple(map(Number.at_most, self.high[:2], other.high))
        shared = Bounds(low, high).area()
        return shared / (self.area() + other.area() - shared)


class Level(NamedTuple):
    """An array for each side. Level 0 has the boxes, and each next the bounds of its blocks."""

    low: tuple[Array, ...]
    high: tuple[Array, ...]

    def get(self, first: Number, lanes: int = 0) -> Bounds:
        return Bounds(*(tuple(side.vector(first, lanes) for side in end) for end in self))

    def put(self, first: Number, bounds: Bounds) -> None:
        for side, value in zip((*self.low, *self.high), (*bounds.low, *bounds.high)):
            side[first] = value


def suppress(code: Code, arrays: Mapping[str, Array], numbers: Mapping[str, Number]) -> None:
    """The result is room for `limit` positions, and then how many boxes are kept."""
    count, limit = arrays["count"][0], numbers["limit"]
    selector = Selector(code, arrays, count)
    boxes = _Boxes(code, arrays, selector)
    tried, kept = code.variable(0), code.variable(0)
    with code.while_(lambda: (kept < limit) & (tried < count)):
        wanted = (limit * _FIRST_TRY).at_least(tried * _GROWTH)
        tried.set(select(wanted * 2 < count, wanted, count))
        selector.select(count, tried)
        scored = boxes.take_candidates(tried)
        boxes.arrange(scored)
        kept.set(boxes.keep_greedily(scored, limit, arrays["result"]))
        tried.set(select(scored < tried, count, tried))
    arrays["result"][limit] = kept


class _Boxes:
    """A candidate has a position in the input, a rank by its score, and a slot in the tree."""

    def __init__(self, code: Code, arrays: Mapping[str, Array], selector: Selector) -> None:
        self.code, self._sorter = code, selector.sorter
        self._corners, self._classes = arrays["boxes"], arrays.get("classes")
        self._threshold, self._lanes = arrays["iou"][0], min(code.lanes(FLOAT32), BLOCK)
        self._position_of_rank, self._slot_of_rank = arrays["positions"], arrays["slots"]
        # An int32 for each slot, which is 0 once its box has fallen.
        self._standing = arrays["standing"]
        self._levels = [
            Level(*(tuple(arrays[n] for s in end if (n := f"{s}{k}") in arrays) for end in SIDES))
            for k in range(LEVELS)
        ]

    def take_candidates(self, count: Number) -> Number:
        """Note the selected positions, and give how many of them have a score."""
        code, (keys, positions) = self.code, self._sorter.entries
        with code.range(0, count, BLOCK) as rank:
            self._position_of_rank[rank] = positions.vector(rank, BLOCK)
        scored = code.variable(count)
        with code.while_(lambda: (scored > 0) & keys[(scored - 1).at_least(0)].equals(NO_SCORE)):
            scored.set(scored - 1)
        return scored

    def arrange(self, count: Number) -> None:
        """Give each of the first `count` ranks a slot, and if they are many build the tree."""
        code, entries = self.code, self._sorter.entries
        with code.range(0, count, BLOCK) as rank:
            entries.positions[rank] = code.lane_numbers(INT32, BLOCK) + rank.to(INT32)
            self._standing[rank] = code.number(1, INT32, BLOCK)
        with code.when(self._are_many(count)):
            self._write_places(count)
            self._sorter.sort(count)
        with code.range(0, count) as slot:
            rank = entries.positions[slot]
            self._slot_of_rank[rank] = slot.to(INT32)
            self._levels[0].put(slot, self._box(rank))
        self._levels[0].put(count, self._nothing())
        with code.when(self._are_many(count)):
            self._build_tree(count)

    def _are_many(self, count: Number) -> Number:
        return count > _FEW_BOXES[self.code.lanes(FLOAT32)]

    def _build_tree(self, count: Number) -> None:
        for below, above in zip(self._levels, self._levels[1:]):
            count = _blocks(count)
            with self.code.range(0, count) as block:
                low, high = below.get(block * BLOCK, BLOCK)
                low = tuple(side.reduce(Number.at_most) for side in low)
                high = tuple(side.reduce(Number.at_least) for side in high)
                above.put(block, Bounds(low, high))
            above.put(count, self._nothing())

    def _nothing(self) -> Bounds:
        """A block of boxes that touch nothing, and whose corners widen no bounds."""
        far = self.code.number(inf, FLOAT32, BLOCK)
        label = [self.code.number(0, self._classes.type, BLOCK)] if self._classes else []
        return Bounds((far, far, *label), (far * -1, far * -1, *label))

    def _opposite_corners(self, rank: Number) -> tuple[Number, Number]:
        """Each is a vector of x and y."""
        first = self._position_of_rank[rank].to(INT64) * 4
        return self._corners.vector(first, 2), self._corners.vector(first + 2, 2)

    def _box(self, rank: Number) -> Bounds:
        """With its corners in order. Along an axis that has a NaN, it is as `_nothing`."""
        a, b = self._opposite_corners(rank)
        is_number = a.equals(a) & b.equals(b)
        low, high = select(is_number, a.at_most(b), inf), select(is_number, a.at_least(b), -inf)
        label = [self._classes[self._position_of_rank[rank]]] if self._classes else []
        return Bounds((low.lane(0), low.lane(1), *label), (high.lane(0), high.lane(1), *label))

    def _write_places(self, count: Number) -> None:
        """Give each rank a key that is close for close boxes of a class. It only affects speed."""
        code, keys = self.code, self._sorter.entries.keys
        # Slots are not filled yet, so their arrays can hold the centres, doubled.
        centres = self._levels[0].low[:2]
        with code.range(0, count) as rank:
            centre = Number.__add__(*self._opposite_corners(rank))
            centres[0][rank], centres[1][rank] = centre.lane(0), centre.lane(1)
            label = self._classes[self._position_of_rank[rank]] if self._classes else rank.like(0)
            keys[rank] = label.to(INT32) << 16
        for axis, centre_of in enumerate(centres):
            centre_of[count] = centre_of[0].spread(BLOCK)
            low, high = code.variable(inf, FLOAT32, BLOCK), code.variable(-inf, FLOAT32, BLOCK)
            with code.range(0, count, BLOCK) as rank:
                centre = centre_of.vector(rank, BLOCK)
                low.set(select(centre > -inf, centre.at_most(low), low))
                high.set(select(centre < inf, centre.at_least(high), high))
            origin = low.reduce(Number.at_most)
            scale = origin.like(_CELLS) / (high.reduce(Number.at_least) - origin)
            with code.range(0, count, BLOCK) as rank:
                cell = ((centre_of.vector(rank, BLOCK) - origin) * scale).at_least(0)
                bits = _spaced_out(cell.at_most(_CELLS - 1).to(INT32))
                keys[rank] = keys.vector(rank, BLOCK) | (bits << axis)

    def keep_greedily(self, count: Number, limit: Number, result: Array) -> Number:
        """Write the positions that are kept, and give their number."""
        code = self.code
        rank, kept, top = code.variable(0), code.variable(0), count
        for _ in range(LEVELS):
            top = _blocks(top)
        with code.while_(lambda: (rank < count) & (kept < limit)):
            slot = self._slot_of_rank[rank]
            with code.when(self._standing[slot].differs(0)):
                result[kept] = self._position_of_rank[rank].to(INT64)
                kept.set(kept + 1)
                box = self._levels[0].get(slot)
                with code.when(self._are_many(count)), code.range(0, top) as block:
                    self._strike(box, LEVELS - 1, block)
                with (
                    code.when(~self._are_many(count)),
                    code.range((rank + 1) & -self._lanes, count, self._lanes) as first,
                ):
                    self._strike_register(box, first)
            rank.set(rank + 1)
        return kept

    def _strike(self, box: Bounds, level: int, block: Number) -> None:
        """Strike out what `box` overlaps below a block. Those already kept are past caring."""
        first = block * BLOCK
        if level:
            with self.code.true_lanes(self._levels[level].get(first, BLOCK).touches(box)) as lane:
                self._strike(box, level - 1, first + lane)
            return
        for offset in range(0, BLOCK, self._lanes):
            self._strike_register(box, first + offset)

    def _strike_register(self, box: Bounds, first: Number) -> None:
        """With more at a time, NEON would pack each comparison's masks and unpack them again."""
        others = self._levels[0].get(first, self._lanes)
        falls = others.touches(box) & (others.iou(box) > self._threshold)
        self._standing[first] = select(~falls, self._standing.vector(first, self._lanes), 0)


def _blocks(count: Number) -> Number:
    return (count + (BLOCK - 1)) // BLOCK


def _spaced_out(byte: Number) -> Number:
    """Its bits at the even places, so that two can be interleaved into a Morton code."""
    for shift, mask in ((4, 0x0F0F), (2, 0x3333), (1, 0x5555)):
        byte = (byte | (byte << shift)) & mask
    return byte
