"""Where one operand's part of a panel lies.

Every cell of the panel has a key: a row, whose address is known only at run time, and a constant
offset in it. Short rows, padding, reversal, byte planes and transposes are all just other keys.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sima_kernels.codegen import shuffles
from sima_kernels.codegen.builder import Builder, Value, constant
from sima_kernels.codegen.shuffles import BLOCK_BYTES, power_above, power_below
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
        # Arm cores detect streams by themselves, and hints have not been measured there.
        self.traffic = "cached" if target.is_arm else operand.traffic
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

    def key(self, point: Point) -> Key:
        """Its offset counts bits for a packed operand."""
        row = tuple(point[axis] for axis in self._run_time)
        return row, sum(index * stride for index, stride in zip(point, self._constant))

    def keys(self, vector: Vector) -> list[Key]:
        return [self.key(lane + vector.position) for lane in vector.lanes]

    def unit_keys(self, vector: Vector) -> list[Key]:
        """The key of each unit of the vector's value."""
        return [moved(key, plane) for key in self.keys(vector) for plane in self.planes]

    def prefetch(self, address: Value, size: int, distance: int, *, writes: bool) -> None:
        """Ask for the lines that lie `distance` bytes on. That never faults."""
        b = self.b
        b.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        for line in range(distance, distance + size, 64):
            ahead = b.offset(address, line)
            b.line(f"call void @llvm.prefetch.p0({ahead}, i32 {writes:d}, i32 3, i32 1)")

    def address(self, row: Row, offset: int) -> Value:
        if row not in self._addresses:
            distance = constant("i64", 0)
            for index, axis in zip(row, self._run_time):
                distance = self.b.scaled_sum(distance, index, self.strides[axis])
            if self.operand.packed:
                distance = self.b.binary("ashr", distance, 3)
            self._addresses[row] = self.b.offset(self.origin, distance)
        return self.b.offset(self._addresses[row], offset * self.unit)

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
            [(keys := columns[column]) and moved(keys[row], plane) for row, column in cells]  # type: ignore[misc]
            for cells in shuffles.tile_cells(lanes, len(members), BLOCK_BYTES // self.unit)
        ]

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


def moved(key: Key, distance: int) -> Key:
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


def is_run(keys: Sequence[Key | None]) -> bool:
    first = keys[0]
    return first is not None and all(key == moved(first, k) for k, key in enumerate(keys))
