"""Loading and storing one operand's part of a panel.

Every cell of the panel has a key: a row, whose address is known only at run time, and a constant
offset in it. Loads cover the keys with windows that stay between real elements, and shuffle.
Stores gather adjacent keys into runs. Short rows, padding, reversal, byte planes and transposes
are all just other keys.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby, product
from typing import NamedTuple

from sima_kernels.codegen import shuffles
from sima_kernels.codegen.builder import Builder, Value, constant
from sima_kernels.codegen.shuffles import BLOCK_BYTES, Pick, power_above, power_below
from sima_kernels.codegen.target import Target
from sima_kernels.planner.kernel import Operand

Point = tuple[int, ...]
Row = tuple[int, ...]
Key = tuple[Row, int]


class Vector(NamedTuple):
    """Points of the lane axes, at one position of the unrolled axes."""

    lanes: tuple[Point, ...]
    position: Point

    @property
    def width(self) -> int:
        """The lane count of its values, which is 0 for scalars."""
        return len(self.lanes) if len(self.lanes) > 1 else 0


class Cells:
    """`counts` and `strides` go with the lane axes, then the unrolled ones."""

    def __init__(
        self,
        b: Builder,
        target: Target,
        operand: Operand,
        origin: Value,
        counts: Sequence[int],
        strides: Sequence[int | Value],
    ) -> None:
        self.b, self.target, self.operand, self.origin = b, target, operand, origin
        self.counts, self.strides = counts, strides
        planar = operand.plane != 1
        # Keys count units: whole elements, or bytes where elements are split or packed.
        self.unit = 1 if planar else operand.type.itemsize
        self.scalar = f"i{8 * self.unit}"
        self.planes = [k * operand.plane for k in range(operand.type.itemsize if planar else 1)]
        self._run_time = [k for k, stride in enumerate(strides) if isinstance(stride, Value)]
        self._constant = [
            stride // self.unit if isinstance(stride, int) else 0 for stride in strides
        ]
        self._addresses: dict[Row, Value] = {}
        self._windows: dict[tuple[Row, int, int], Value] = {}
        self._tiles: dict[tuple[Vector, int], list[Value]] = {}

    def key(self, point: Point) -> Key:
        """Its offset counts bits for a packed operand."""
        row = tuple(point[axis] for axis in self._run_time)
        return row, sum(index * stride for index, stride in zip(point, self._constant))

    def keys(self, vector: Vector) -> list[Key]:
        return [self.key(lane + vector.position) for lane in vector.lanes]

    def address(self, row: Row, offset: int) -> Value:
        if row not in self._addresses:
            distance = constant("i64", 0)
            for index, axis in zip(row, self._run_time):
                distance = self.b.scaled_sum(distance, index, self.strides[axis])
            if self.operand.packed:
                distance = self.b.binary("ashr", distance, 3)
            self._addresses[row] = self.b.offset(self.origin, distance)
        return self.b.offset(self._addresses[row], offset * self.unit)

    @cached_property
    def _extent(self) -> tuple[int, int]:
        """The units between the first and last real cell of a row, which are safe to read."""
        ends = [(count - 1) * stride for count, stride in zip(self.counts, self._constant)]
        low, high = sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends)
        if self.operand.packed:
            return low // 8, -(-(high + self.operand.type.bits) // 8)
        return low, high + self.planes[-1] + 1

    def _cross_axis(self, vector: Vector) -> int | None:
        """An unrolled axis along which cells are adjacent, if transposing beats picking lanes."""
        keys = self.keys(vector)
        if self.operand.packed or len(keys) < BLOCK_BYTES // self.unit:
            return None
        (row, first), (next_row, second) = keys[:2]
        if row == next_row and abs(second - first) <= 4:
            return None
        unrolled = range(len(vector.lanes[0]), len(self.counts))
        return next(
            (k for k in unrolled if abs(self._constant[k]) == 1 and self.counts[k] > 1), None
        )

    def _tile(self, vector: Vector, axis: int) -> tuple[list[Vector | None], int]:
        """The vectors that are transposed together with this one, and its place among them."""
        count, at = self.counts[axis], axis - len(vector.lanes[0])
        columns = min(BLOCK_BYTES // self.unit, power_above(count))
        first = max(min(vector.position[at] // columns * columns, count - columns), 0)
        members: list[Vector | None] = [
            vector._replace(position=(*vector.position[:at], k, *vector.position[at + 1 :]))
            for k in range(first, min(first + columns, count))
        ]
        members += [None] * (columns - len(members))
        members = members[:: self._constant[axis]]
        return members, members.index(vector)

    def _tile_keys(self, members: Sequence[Vector | None], plane: int) -> list[list[Key | None]]:
        columns = [member and self.keys(member) for member in members]
        lanes = max(len(keys or ()) for keys in columns)
        return [
            [(keys := columns[column]) and _moved(keys[row], plane) for row, column in cells]  # type: ignore[misc]
            for cells in shuffles.tile_cells(lanes, len(members), BLOCK_BYTES // self.unit)
        ]

    def load(self, vector: Vector) -> Value:
        """The bits of the vector's elements, as integers."""
        b, element = self.b, f"i{8 * self.operand.type.itemsize}"
        if self.operand.packed:
            return self._load_packed(vector)
        axis = self._cross_axis(vector) if vector.width else None
        if axis is None:
            keys = [_moved(key, plane) for key in self.keys(vector) for plane in self.planes]
            return b.bitcast(self._fetch(keys), element, vector.width)
        members, place = self._tile(vector, axis)
        planes = []
        for plane in self.planes:
            name = (next(filter(None, members)), plane)
            if name not in self._tiles:
                rows = [self._fetch(keys) for keys in self._tile_keys(members, plane)]
                rounds = (BLOCK_BYTES // self.unit).bit_length() - 1
                self._tiles[name] = shuffles.interleave(b, rows, rounds)
            planes.append(self._tiles[name][place])
        picks = [(plane, lane) for lane in range(vector.width) for plane in planes]
        return b.bitcast(shuffles.assemble(b, picks), element)

    def _group_bytes(self, vector: Vector) -> tuple[list[Key | None], int]:
        """For each group of a packed vector, its bytes and then None up to the group's size."""
        bits = self.operand.type.bits
        group, keys = shuffles.group_size(bits), self.keys(vector)
        real = len(set(vector.lanes))
        found: list[Key | None] = []
        for first in range(0, max(len(keys), group), group):
            used = -(-min(max(real - first, 0), group) * bits // 8)
            found += [(keys[first][0], keys[first][1] // 8 + k) for k in range(used)]
            found += [None] * (group - used)
        return found, real

    def _load_packed(self, vector: Vector) -> Value:
        b, bits = self.b, self.operand.type.bits
        group = shuffles.group_size(bits)
        keys, real = self._group_bytes(vector)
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
            loaded = self.b.load(self.scalar, count, self.address(row, first))
            self._windows[row, first, count] = loaded
        return self._windows[row, first, count]

    def _fetch(self, keys: Sequence[Key | None]) -> Value:
        if not any(keys):
            return constant(self.scalar, 0, len(keys))
        if keys[0] and all(key == _moved(keys[0], k) for k, key in enumerate(keys)):
            return self._window(*keys[0], len(keys))
        register = self.target.shuffle_bytes(self.unit) // self.unit
        if len(keys) > register:
            pieces = [self._fetch(keys[k : k + register]) for k in range(0, len(keys), register)]
            return shuffles.join(self.b, pieces)
        low, high = self._extent
        sizes = [1 << k for k in range(min(register, high - low).bit_length())]
        covers = [(size, self._cover(keys, size, on_grid)) for size in sizes for on_grid in (1, 0)]
        size, starts = min(covers, key=lambda cover: self._effort(len(keys), *cover))
        windows = list(dict.fromkeys(starts.values()))
        # Small windows are first laid end to end, which costs less than shuffling each.
        together = max(len(keys), BLOCK_BYTES // self.unit) // size or 1
        sources = [
            shuffles.join(self.b, [self._window(*each, size) for each in windows[k : k + together]])
            for k in range(0, len(windows), together)
        ]
        numbers = {window: divmod(k, together) for k, window in enumerate(windows)}

        def pick(key: Key) -> Pick:
            source, slot = numbers[starts[key]]
            return sources[source], slot * size + key[1] - starts[key][1]

        return shuffles.assemble(self.b, [key and pick(key) for key in keys])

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
        windows = len(set(starts.values()))
        sources = -(-windows // (max(lanes, BLOCK_BYTES // self.unit) // size or 1))
        return windows * (1 + size * self.unit / 256) + 2 * (sources - 1)

    def store(
        self, values: dict[Vector, Value], zeros_after: tuple[int | None, int] | None
    ) -> None:
        """Store the bits of each vector's elements, and zeros in the padding that follows them."""
        b = self.b
        sources: list[tuple[Value, Sequence[Key | None]]] = []
        widest, done = self.target.shuffle_bytes(self.unit), set()
        for vector, value in values.items():
            axis = self._cross_axis(vector) if vector.width else None
            if self.operand.packed:
                sources.append(self._packed(vector, value))
            elif axis is None or self.counts[axis] <= 2:
                keys = [_moved(key, plane) for key in self.keys(vector) for plane in self.planes]
                sources.append((b.bitcast(value, self.scalar, len(keys)), keys))
            elif vector not in done:
                members, _ = self._tile(vector, axis)
                done.update(members)
                sources += self._transposed(members, values)
                if self.counts[axis] * self.unit >= BLOCK_BYTES:
                    widest = BLOCK_BYTES
        if zeros_after:
            zero = constant(self.scalar, 0, 1)
            sources += [(zero, [key]) for key in self._padding(*zeros_after)]
        self._store_runs(sources, widest // self.unit)

    def _packed(self, vector: Vector, value: Value) -> tuple[Value, list[Key | None]]:
        b, bits = self.b, self.operand.type.bits
        keys, real = self._group_bytes(vector)
        value = b.bitcast(value, "i8", len(vector.lanes))
        spare_bits_zero = [lane if lane < real else value.lanes for lane in range(len(keys))]
        groups = shuffles.pack(
            b, b.shuffle(value, constant("i8", 0, value.lanes), spare_bits_zero), bits
        )
        if (group := shuffles.group_size(bits)) * bits == 8:
            return b.convert("trunc", groups, "i8"), keys[::group]
        return b.bitcast(groups, "i8"), keys

    def _transposed(
        self, members: Sequence[Vector | None], values: dict[Vector, Value]
    ) -> list[tuple[Value, Sequence[Key | None]]]:
        b, planes = self.b, len(self.planes)
        stand_in = next(filter(None, members))
        whole = [b.bitcast(values[member or stand_in], self.scalar) for member in members]
        sources: list[tuple[Value, Sequence[Key | None]]] = []
        for byte, plane in enumerate(self.planes):
            columns = [b.shuffle(each, None, range(byte, each.lanes, planes)) for each in whole]
            rows = shuffles.interleave(b, columns, len(members).bit_length() - 1)
            sources += zip(rows, self._tile_keys(members, plane))
        return sources

    def _padding(self, axis: int | None, count: int) -> list[Key]:
        ranges = [range(n - 1 if k == axis else 0, n) for k, n in enumerate(self.counts)]
        return [
            _moved(self.key(point), plane + extra)
            for point in product(*ranges)
            for plane in self.planes
            for extra in range(1, count + 1)
        ]

    def _store_runs(
        self, sources: Sequence[tuple[Value, Sequence[Key | None]]], widest: int
    ) -> None:
        b = self.b
        if all(
            keys[0]
            and all(key == _moved(keys[0], k) for k, key in enumerate(keys))
            and len(keys) > 1
            for _, keys in sources
        ):
            for value, keys in sources:
                assert keys[0]
                b.store(value, self.address(*keys[0]))
            return
        rows: dict[Row, dict[int, Pick]] = defaultdict(dict)
        for value, keys in sources:
            for first in range(0, len(keys), step := self.target.register_bytes // self.unit):
                piece = shuffles.part(b, value, first, min(step, len(keys)))
                for lane, key in enumerate(keys[first : first + step]):
                    if key is not None:
                        rows[key[0]].setdefault(key[1], (piece, lane))
        for row, cells in sorted(rows.items()):
            for _, run in groupby(enumerate(sorted(cells)), lambda each: each[1] - each[0]):
                offsets = [offset for _, offset in run]
                for first, count in cover(len(offsets), widest):
                    picks = [cells[offset] for offset in offsets[first : first + count]]
                    b.store(shuffles.assemble(b, picks), self.address(row, offsets[first]))


def _moved(key: Key, distance: int) -> Key:
    return key[0], key[1] + distance


def cover(length: int, widest: int, narrowest: int = 1) -> list[tuple[int, int]]:
    """Pieces of a run as (first, count), each a power of two; the last may overlap."""
    pieces, done = [], 0
    while done < length:
        left = length - done
        count = min(power_below(left), widest)
        if left < min(widest, 16) and max(power_above(left), narrowest) <= length:
            count = max(power_above(left), narrowest)
        pieces.append((min(done, length - count), count))
        done += count
    return pieces
