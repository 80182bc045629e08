"""Where one operand's part of a panel lies.

Every point of the panel has a key: a row, whose address is known only at run time, and a constant
offset in it. Short rows, padding, reversal, byte planes and transposes are all just other keys.
Four rows of 3 bytes that lie 16 apart have the offsets 0 1 2, 16 17 18 and so on in one row. If
that stride were passed at run time, or an index moved them, they would be four rows of 0 1 2.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sima_kernels.codegen import shuffles
from sima_kernels.codegen.builder import Builder, Value, constant
from sima_kernels.codegen.context import Context
from sima_kernels.codegen.shuffles import BLOCK_BYTES
from sima_kernels.planner.costs import CACHE_LINE
from sima_kernels.planner.kernel import Operand
from sima_kernels.planner.schedule import Point, power_above

Row = tuple[int, ...]
Key = tuple[Row, int]
# Lanes that lie up to this many granules apart, as one channel of RGBA does, are picked directly.
_NEAR = 4


class Vector(NamedTuple):
    """Points of the loops in the lanes, at one position of the unrolled loops."""

    lanes: tuple[Point, ...]
    position: Point

    @property
    def width(self) -> int:
        """The lane count of its values, which is 0 for scalars."""
        return len(self.lanes) if len(self.lanes) > 1 else 0


class Footprint:
    """`counts` and `strides` go with the loops in the lanes, then the unrolled ones. Along those
    in `indexed`, a run-time index moves the operand too."""

    def __init__(
        self,
        context: Context,
        operand: Operand,
        origin: Value,
        counts: Sequence[int],
        strides: Sequence[int | Value],
        indexed: Sequence[int],
    ) -> None:
        self.b, self.machine, self.target = context.b, context.kernel.machine, context.target
        self.operand, self.origin = operand, origin
        self.ahead = context.value(operand.ahead) if operand.ahead else None
        self.counts, self.strides = counts, strides
        planar = operand.plane != 1
        # Keys count granules: whole elements, or bytes where elements are split or packed.
        self.granule = 1 if planar else operand.type.itemsize
        self.scalar = f"i{8 * self.granule}"
        self.planes = [k * operand.plane for k in range(operand.type.itemsize if planar else 1)]
        known = {k: n for k, n in enumerate(strides) if isinstance(n, int) and k not in indexed}
        self._run_time = [k for k in range(len(strides)) if k not in known]
        self._constant = [known.get(k, 0) // self.granule for k in range(len(strides))]
        self._indices: dict[Row, Sequence[Value]] = {}
        self._addresses: dict[Row, Value] = {}

    def move_rows(self, vector: Vector, distances: Sequence[Sequence[Value]]) -> None:
        """Say how many bytes each index moves each lane."""
        self._indices |= {row: each for (row, _), each in zip(self.keys(vector), distances)}

    def key(self, point: Point) -> Key:
        """Its offset counts bits for a packed operand."""
        row = tuple(point[axis] for axis in self._run_time)
        return row, sum(index * stride for index, stride in zip(point, self._constant))

    def keys(self, vector: Vector) -> list[Key]:
        return [self.key(lane + vector.position) for lane in vector.lanes]

    def granule_keys(self, vector: Vector) -> list[Key]:
        """The key of each granule of the vector's value."""
        return [moved(key, plane) for key in self.keys(vector) for plane in self.planes]

    def address(self, row: Row, offset: int) -> Value:
        if row not in self._addresses:
            distance = constant("i64", 0)
            for index, axis in zip(row, self._run_time):
                distance = self.b.scaled_sum(distance, index, self.strides[axis])
            if self.operand.packed:
                distance = self.b.binary("ashr", distance, 3)
            address = self.b.offset(self.origin, distance)
            for moved_by in self._indices.get(row, ()):
                address = self.b.offset(address, moved_by)
            self._addresses[row] = address
        return self.b.offset(self._addresses[row], offset * self.granule)

    def _cross_axis(self, vector: Vector) -> int | None:
        """The unrolled loop along which elements are adjacent, if transposing beats picking."""
        keys = self.keys(vector)
        if self.operand.packed or len(keys) < BLOCK_BYTES // self.granule:
            return None
        (row, first), (next_row, second) = keys[:2]
        if row == next_row and abs(second - first) <= _NEAR:
            return None
        unrolled = range(len(vector.lanes[0]), len(self.counts))
        return next(
            (k for k in unrolled if abs(self._constant[k]) == 1 and self.counts[k] > 1), None
        )

    def _tile(self, vector: Vector, axis: int) -> tuple[list[Vector | None], int]:
        """The vectors that are transposed together with this one, and its place among them."""
        count, at = self.counts[axis], axis - len(vector.lanes[0])
        columns = min(BLOCK_BYTES // self.granule, power_above(count))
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
            [(keys := columns[column]) and moved(keys[row], plane) for row, column in places]  # type: ignore[misc]
            for places in shuffles.tile_places(lanes, len(members), BLOCK_BYTES // self.granule)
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


def prefetch(
    b: Builder, address: Value, size: int, *, writes: bool = False, soon: bool = True
) -> None:
    """Ask for the lines at an address, which never faults. Those not needed soon stay out of L1."""
    b.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
    for line in range(0, size, CACHE_LINE):
        hints = f"i32 {writes:d}, i32 {3 if soon else 2}, i32 1"
        b.line(f"call void @llvm.prefetch.p0({b.offset(address, line)}, {hints})")


def moved(key: Key, distance: int) -> Key:
    return key[0], key[1] + distance


def is_run(keys: Sequence[Key | None], step: int = 1) -> bool:
    first = keys[0]
    return first is not None and all(key == moved(first, k * step) for k, key in enumerate(keys))
