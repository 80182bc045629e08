"""Loading: cover the keys with windows that stay between real elements, and shuffle."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from sima_kernels.caching import cached_property
from sima_kernels.codegen import shuffles
from sima_kernels.codegen.builder import Value, constant
from sima_kernels.codegen.footprints import Footprint, Key, Row, Vector, is_run, moved, prefetch
from sima_kernels.codegen.shortcuts import opaque
from sima_kernels.codegen.shuffles import BLOCK_BYTES, Pick
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.costs import CACHE_LINE


class Siblings(NamedTuple):
    """Operands that move together, such as the channels of a pixel, and the loads that they share.

    `own` is this one's distance in bytes from the first, and `others` theirs from this one.
    """

    own: int
    others: Sequence[int]
    loads: dict[Key, list[Value]]


class Loader(Footprint):
    # The distances in bytes of other loads at the same run-time index. What lies between is safe.
    taps: Sequence[int] = (0,)

    @cached_property
    def siblings(self) -> Siblings:
        return Siblings(0, (), {})

    @cached_property
    def _windows(self) -> dict[tuple[Row, int, int], Value]:
        return {}

    @cached_property
    def _prefetched(self) -> set[Key]:
        return set()

    @cached_property
    def _tiles(self) -> dict[tuple[Vector, int], list[Value]]:
        return {}

    @cached_property
    def _extent(self) -> tuple[int, int]:
        """The granules between the first and last real element of a row, which are safe to read."""
        ends = [(count - 1) * stride for count, stride in zip(self.counts, self._constant)]
        low, high = sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends)
        if self.operand.packed:
            return low // 8, -(-(high + self.operand.type.bits) // 8)
        # Taps may lie part of a granule apart, so both distances are rounded down.
        before, after = -min(self.taps) // self.granule, max(self.taps) // self.granule
        return low - before, high + after + self.planes[-1] + 1

    def load(self, vector: Vector) -> Value:
        """The bits of the vector's elements, as integers."""
        b, element = self.b, f"i{8 * self.operand.type.itemsize}"
        if self.operand.packed:
            return self._load_packed(vector)
        axis = self._cross_axis(vector) if vector.width else None
        if axis is not None and self.operand.type.itemsize == 1:
            keys = self.keys(vector)
            blocks = [keys[k : k + BLOCK_BYTES] for k in range(0, len(keys), BLOCK_BYTES)]
            # Every other pixel of an image lies too far apart to pick, but needs no transposing.
            if len(taken := [*filter(None, map(self._channel, blocks))]) == len(blocks):
                return shuffles.join(b, taken)
        if axis is None and len(self.planes) > 1 and vector.width * self.granule == BLOCK_BYTES:
            keys = self.keys(vector)
            planes = [self._fetch([moved(k, at) for k in keys]) for at in self.planes]
            if len(planes) == 2 and self.machine.shuffles_by_block:
                # LLVM would spread each plane over a register first, which takes twice as long.
                halves = [opaque(b, half) for half in shuffles.interleave(b, planes, 1)]
                return b.bitcast(shuffles.join(b, halves), element)
            return self._joined(planes)
        if axis is None:
            return b.bitcast(self._fetch(self.granule_keys(vector)), element, vector.width)
        members, place = self._tile(vector, axis)
        planes = []
        for plane in self.planes:
            name = (next(filter(None, members)), plane)
            if name not in self._tiles:
                rows = [self._fetch(keys) for keys in self._tile_keys(members, plane)]
                rounds = (BLOCK_BYTES // self.granule).bit_length() - 1
                self._tiles[name] = shuffles.interleave(b, rows, rounds)
            planes.append(self._tiles[name][place])
        return self._joined(planes)

    def load_widened(self, vector: Vector) -> Value | None:
        """Bytes that lie 2 or 4 apart as int32, by one shuffle for each register."""
        keys = self.keys(vector)
        step = keys[1][1] - keys[0][1] if len(keys) >= self.machine.float_lanes else 0
        if self.operand.packed or step not in (2, 4) or not is_run(keys, step):
            return None
        count, pieces = min(self.machine.register_bytes // step, len(keys)), []
        for row, first in keys[::count]:
            if (start := self._first_channel(first, step, count)) is None:
                return None
            window = self._window(row, start, count * step)
            pieces.append(shuffles.widened(self.b, window, first - start, step))
        return shuffles.join(self.b, pieces)

    def load_channel_widened(self, vector: Vector, *, is_signed: bool) -> Value | None:
        """Every third byte as an int32, where a shuffle stays within blocks of 16 bytes.

        Each block gets a window with four pixels, which the three channels share.
        """
        b, keys, lanes = self.b, self.keys(vector), self.machine.float_lanes
        suits = self.machine.shuffles_by_block and len(keys) >= lanes and len(self.planes) == 1
        if self.operand.packed or not suits or not is_run(keys, 3):
            return None
        pieces = []
        for row, first in keys[::lanes]:
            if (start := self._first_channel(first, 3, lanes)) is None:
                return None
            starts = [min(3 * k, 3 * lanes - BLOCK_BYTES) for k in range(0, lanes, 4)]
            windows = shuffles.join(b, [self._window(row, start + k, BLOCK_BYTES) for k in starts])
            picks = [windows.lanes] * windows.lanes
            # A signed byte goes to the top of its lane, from where a shift extends its sign.
            picks[3 * is_signed :: 4] = (
                k // 4 * BLOCK_BYTES + first - start + 3 * k - starts[k // 4] for k in range(lanes)
            )
            zeros = constant("i8", 0, windows.lanes)
            pieces.append(b.bitcast(opaque(b, b.shuffle(opaque(b, windows), zeros, picks)), "i32"))
        every = shuffles.join(b, pieces)
        return b.binary("ashr", every, 24) if is_signed else every

    def _joined(self, planes: Sequence[Value]) -> Value:
        """Elements from a vector for each of their planes."""
        picks = [(plane, lane) for lane in range(planes[0].lanes) for plane in planes]
        return self.b.bitcast(
            shuffles.assemble(self.b, picks), f"i{8 * self.operand.type.itemsize}"
        )

    def _load_packed(self, vector: Vector) -> Value:
        b, bits = self.b, self.operand.type.bits
        group = shuffles.group_size(bits)
        keys, real = self._group_bytes(vector)
        if bits == 4 and self.machine.is_narrow and len(keys) == vector.width == real:
            # Within one block, interleaving the two halves of each byte is a single instruction.
            pairs = self._fetch(keys[::2])
            halves = b.binary("and", pairs, 15), b.binary("lshr", pairs, 4)
            return b.shuffle(*halves, [k // 2 + k % 2 * pairs.lanes for k in range(real)])
        if group * bits == 8:
            groups = b.convert("zext", self._fetch(keys[::group]), f"i{8 * group}")
        else:
            groups = b.emit("i8", len(keys), f"freeze {self._fetch(keys)}")
            groups = b.bitcast(groups, f"i{8 * group}")
        elements = shuffles.unpack(b, groups, bits)
        if not vector.width:
            return b.lane(elements, 0)
        return b.shuffle(elements, None, [min(lane, real - 1) for lane in range(vector.width)])

    def _window(self, row: Row, first: int, count: int) -> Value:
        if (row, first, count) not in self._windows:
            self._prefetch(row, first, count * self.granule)
            loaded = self.b.read_input(self.scalar, count, self.address(row, first))
            self._windows[row, first, count] = loaded
        return self._windows[row, first, count]

    def _prefetch(self, row: Row, first: int, size: int) -> None:
        """Windows that begin in one line ask for the line ahead only once."""
        line = row, first * self.granule // CACHE_LINE
        if self._indices and (any(row) or min(self.taps) < 0):
            return  # The first tap of the first pixel asks for the others too.
        if self.ahead and size >= BLOCK_BYTES and line not in self._prefetched:
            self._prefetched.add(line)
            prefetch(self.b, self.b.offset(self.address(row, first), self.ahead), size)

    def _fetch(self, keys: Sequence[Key | None]) -> Value:
        if not any(keys):
            return constant(self.scalar, 0, len(keys))
        if keys[0] and is_run(keys):
            return self._window(*keys[0], len(keys))
        register = self.machine.shuffle_bytes(self.granule) // self.granule
        if len(keys) > register:
            pieces = [self._fetch(keys[k : k + register]) for k in range(0, len(keys), register)]
            return shuffles.join(self.b, pieces)
        if found := self._channel(keys) or self._lane_by_lane(keys):
            return found
        low, high = self._extent
        sizes = [1 << k for k in range(min(register, high - low).bit_length())]
        covers = [(size, self._cover(keys, size, on_grid)) for size in sizes for on_grid in (1, 0)]
        size, starts = min(covers, key=lambda cover: self._effort(len(keys), *cover))
        windows = list(dict.fromkeys(starts.values()))
        # Small windows are first laid end to end, which costs less than shuffling each.
        together = max(len(keys), BLOCK_BYTES // self.granule) // size or 1
        sources = [
            shuffles.join(self.b, [self._window(*each, size) for each in windows[k : k + together]])
            for k in range(0, len(windows), together)
        ]
        numbers = {window: divmod(k, together) for k, window in enumerate(windows)}

        def pick(key: Key) -> Pick:
            source, slot = numbers[starts[key]]
            return sources[source], slot * size + key[1] - starts[key][1]

        return shuffles.assemble(self.b, [key and pick(key) for key in keys])

    def _lane_by_lane(self, keys: Sequence[Key | None]) -> Value | None:
        """Lanes that each have an index of their own, if the CPU has a shortcut for those."""
        shortcut = self.target.shortcut(Op.JOINED_LOADS, self.scalar, len(keys))
        by_row = dict(filter(None, keys))
        if not (shortcut and self._indices and len(by_row) == len(keys)):
            return None
        lanes = [self.b.read_input(self.scalar, 0, self.address(*key)) for key in by_row.items()]
        return cast(Value, shortcut.emit(self.b, lanes))

    def _channel(self, keys: Sequence[Key | None]) -> Value | None:
        """Every third, fourth or sixth granule, by loads that take the channels apart."""
        shortcut = self.target.shortcut(Op.DEINTERLEAVE, self.scalar, len(keys))
        if not (shortcut and len(keys) * self.granule == BLOCK_BYTES and keys[0] and keys[1]):
            return None
        (row, first), count = keys[0], keys[1][1] - keys[0][1]
        if count not in (3, 4, 6) or not is_run(keys, count):
            return None
        if (start := self._first_channel(first, count, len(keys))) is None:
            return None
        own, _, loads = self.siblings
        # Every sixth is every other pixel of three channels, as when an image is halved.
        channels = 3 if count == 6 else count
        pixel, channel = divmod(first - start, channels)
        parts = []
        for at in range(start, start + count * len(keys), channels * len(keys)):
            name = (*row, channels, self.granule), at * self.granule + own
            if name not in loads:
                like = constant(self.scalar, 0, len(keys))
                loads[name] = shortcut.emit(self.b, channels, like, self.address(row, at))
            parts.append(loads[name][channel])
        every = shuffles.join(self.b, parts)
        return self.b.shuffle(every, None, range(pixel, every.lanes, len(parts)))

    def _first_channel(self, first: int, channels: int, pixels: int) -> int | None:
        """Where whole pixels that hold a channel begin, if all of them are safe to read."""
        others = self.siblings.others
        low = self._extent[0] - max(-min(others, default=0), 0) // self.granule
        high = self._extent[1] + max(others, default=0) // self.granule
        start = min(first - (first - low) % channels, high - channels * pixels)
        return start if start >= max(low, first - channels + 1) else None

    def _cover(self, keys: Iterable[Key | None], size: int, on_grid: int) -> dict[Key, Key]:
        """The window that holds each key. Windows on a grid are shared between vectors."""
        low, high = self._extent
        starts: dict[Key, Key] = {}
        current: Key | None = None
        for row, offset in sorted(set(filter(None, keys))):
            if current is None or current[0] != row or offset >= current[1] + size:
                current = row, min(offset - on_grid * ((offset - low) % size), high - size)
            starts[row, offset] = current
        return starts

    def _effort(self, lanes: int, size: int, starts: dict[Key, Key]) -> float:
        """A load for each window, the smaller on a tie, and two instructions for each join."""
        windows = len(set(starts.values()))
        sources = -(-windows // (max(lanes, BLOCK_BYTES // self.granule) // size or 1))
        # On Arm, a load into part of a register takes another instruction for its address.
        addresses = windows - sources if self.target.is_arm else 0
        return windows * (1 + size * self.granule / 256) + 2 * (sources - 1) + addresses
