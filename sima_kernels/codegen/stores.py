"""Storing: gather adjacent keys into runs, and never touch a byte between them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby, product

from sima_kernels.codegen import shuffles
from sima_kernels.codegen.builder import Value, constant
from sima_kernels.codegen.footprints import Footprint, Key, Row, Vector, is_run, moved, prefetch
from sima_kernels.codegen.shortcuts import in_own_register, opaque
from sima_kernels.codegen.shuffles import BLOCK_BYTES, Pick
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.kernel import Hint
from sima_kernels.planner.schedule import Zeros, cover, power_above

# Stores are buffered, so their lines need not be asked for as early as those of loads.
STORE_PREFETCH_DISTANCE, MASKED_PREFETCH_DISTANCE = 512, 2048
# A masked store takes about as long as this many plain ones.
MASKED_FROM_STORES = 3

Source = tuple[Value, Sequence[Key | None]]


class Storer(Footprint):
    # Told the address and the size of each store.
    on_store: Callable[[Value, int], None] | None = None

    def store(
        self,
        vectors: Sequence[Vector],
        compute: Callable[[Vector], Value],
        zeros: Zeros | None,
    ) -> None:
        """Store the bits that `compute` gives, and zeros in the padding that follows them."""
        # Whatever is already a run goes out at once, which keeps few registers live.
        waiting: list[Source] = []
        done: set[Vector | None] = set()
        for _, group in groupby(vectors, lambda vector: vector.lanes):
            ready: list[Source] = []
            for vector in group:
                axis = self._cross_axis(vector) if vector.width else None
                if self.operand.packed:
                    sources = [self._packed(vector, compute(vector))]
                elif axis is None or self.counts[axis] <= 2:
                    granules = self.granule_keys(vector)
                    sources = [
                        (self.b.bitcast(compute(vector), self.scalar, len(granules)), granules)
                    ]
                elif vector not in done:
                    members, _ = self._tile(vector, axis)
                    done.update(members)
                    rows = self._transposed(members, compute)
                    whole_blocks = self.counts[axis] * self.granule >= BLOCK_BYTES and not zeros
                    (ready if whole_blocks else waiting).extend(rows)
                    continue
                else:
                    continue
                for value, keys in sources:
                    if keys[0] and is_run(keys) and len(keys) > 1 and not zeros:
                        self._put(value, keys[0])
                    else:
                        waiting.append((value, keys))
            self._store_blocks(ready)
        if zeros:
            zero = constant(self.scalar, 0, 1)
            waiting += [(zero, [key]) for key in self._padding(*zeros)]
        self._store_runs(waiting)

    def _put(self, value: Value, key: Key) -> None:
        b, address, size = self.b, self.address(*key), value.lanes * value.bits // 8
        if self.target.is_arm and size == 2 * BLOCK_BYTES and any(key[0]):
            # An export knows its strides, and LLVM would use offsets too long for a paired store.
            address = b.offset(in_own_register(b, self.address(key[0], 0)), key[1] * self.granule)
        if self.on_store:
            self.on_store(address, size)
        if self.operand.hint is Hint.STREAM and size >= BLOCK_BYTES:
            return self._stream(value, address, size)
        if self.operand.hint is not Hint.NONE and size >= 32:
            prefetch(b, b.offset(address, STORE_PREFETCH_DISTANCE), size, writes=True)
        # From a vector of one lane LLVM would rebuild the shuffle that `Builder.shuffle` avoids.
        b.store(b.lane(value, 0) if value.lanes == 1 else value, address)

    def _stream(self, value: Value, address: Value, size: int) -> None:
        """A store around the cache needs alignment: to a register if possible, or to a block."""
        b = self.b
        # The fence keeps the type, since LLVM drops the hint from a store of halves.
        value = b.intrinsic("arithmetic.fence", b.bitcast(value, "float"))
        bits, done = b.convert("ptrtoint", address, "i64"), b.fresh()
        for alignment in dict.fromkeys((min(size, self.machine.register_bytes), BLOCK_BYTES)):
            aligned, otherwise = b.fresh(), b.fresh()
            b.branch(
                b.binary("icmp eq", b.binary("and", bits, alignment - 1), 0), aligned, otherwise
            )
            b.label(aligned)
            b.line(f"store {value}, {address}, align {alignment}, !nontemporal !{{i32 1}}")
            b.jump(done)
            b.label(otherwise)
        b.line(f"store volatile {value}, {address}, align 1")  # Or LLVM merges the stores.
        b.jump(done)
        b.label(done)

    def _store_blocks(self, sources: Sequence[Source]) -> None:
        """Transposed rows, a block at a time and in the order of their addresses."""
        size = BLOCK_BYTES // self.granule
        blocks = {
            keys[first]: (value, first)
            for value, keys in sources
            for first in range(0, len(keys), size)
        }
        keys = sorted(filter(None, blocks))
        while keys:
            four = [blocks[key] for key in keys[:4]]
            is_column = len(four) == 4 and len({first for _, first in four}) == 1
            if is_column and is_run(keys[:4], size) and four[0][0].lanes == 4 * size:
                count, value = 4, self._column([each for each, _ in four], four[0][1] // size)
            else:
                count, value = 1, shuffles.part(self.b, *four[0], size)
            self._put(value, keys[0])
            keys = keys[count:]

    def _column(self, registers: Sequence[Value], number: int) -> Value:
        """One block of each of four registers. The other columns share the first two shuffles."""
        b, size = self.b, BLOCK_BYTES // self.granule

        def picked(low: Value, high: Value, *blocks: int) -> Value:
            return b.shuffle(low, high, [block * size + k for block in blocks for k in range(size)])

        first, place = number // 2 * 2, number % 2
        blocks = first, first + 1, first + 4, first + 5
        low, high = (opaque(b, picked(registers[k], registers[k + 1], *blocks)) for k in (0, 2))
        return picked(low, high, *range(place, 8, 2))

    def _packed(self, vector: Vector, value: Value) -> Source:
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
        self, members: Sequence[Vector | None], compute: Callable[[Vector], Value]
    ) -> list[Source]:
        b, planes = self.b, len(self.planes)
        stand_in = next(filter(None, members))
        whole = [b.bitcast(compute(member or stand_in), self.scalar) for member in members]
        sources: list[Source] = []
        for byte, plane in enumerate(self.planes):
            columns = [b.shuffle(each, None, range(byte, each.lanes, planes)) for each in whole]
            rows = shuffles.interleave(b, columns, len(members).bit_length() - 1)
            sources += zip(rows, self._tile_keys(members, plane))
        return sources

    def _padding(self, axis: int | None, count: int) -> list[Key]:
        ranges = [range(n - 1 if k == axis else 0, n) for k, n in enumerate(self.counts)]
        return [
            moved(self.key(point), plane + extra)
            for point in product(*ranges)
            for plane in self.planes
            for extra in range(1, count + 1)
        ]

    def _put_channels(self, row: Row, offsets: Sequence[int], places: dict[int, Pick]) -> int:
        """Stores the start of a run, if whole registers take turns in it. Gives that length."""
        lanes = self.machine.register_bytes // self.granule
        shortcut = self.target.shortcut(Op.INTERLEAVE, self.scalar, lanes)
        shuffles_freely = self.machine.shuffle_bytes(self.granule) > BLOCK_BYTES
        if not shortcut or shuffles_freely or self.on_store or self.operand.hint is Hint.STREAM:
            return 0
        for count in (3, 4):
            picks = [places[offset] for offset in offsets[: count * lanes]]
            channels = [picks[k::count] for k in range(count)]
            if len(picks) == count * lanes and all(map(_is_register, channels)):
                vectors = [shuffles.assemble(self.b, each) for each in channels]
                shortcut.emit(self.b, vectors, self.address(row, offsets[0]))
                return len(picks)
        return 0

    def _put_masked(self, row: Row, places: dict[int, Pick]) -> list[int]:
        """Stores several short runs at a time, if the CPU can. Gives the offsets that are left.

        Lines with gaps cannot go around the cache, so these stores have a prefetch and no hint.
        """
        b, widest = self.b, self.machine.shuffle_bytes(self.granule) // self.granule
        shortcut = self.target.shortcut(Op.MASKED_STORE, self.scalar, widest)
        waiting, left = sorted(places), []
        while shortcut and waiting:
            first = waiting[0]
            near = [offset for offset in waiting[:widest] if offset < first + widest]
            runs = _runs(near)
            if sum(len(cover(len(run), widest)) for run in runs) < MASKED_FROM_STORES:
                near = _runs(waiting)[0]
                left += near
            else:
                lanes = range(first, first + power_above(near[-1] - first + 1))
                mask = b.constants("i1", (lane in places for lane in lanes))
                value = shuffles.assemble(b, [*map(places.get, lanes)])
                address, size = self.address(row, first), len(lanes) * self.granule
                # The CPU does not fetch ahead for these as it does for plain stores.
                prefetch(b, b.offset(address, MASKED_PREFETCH_DISTANCE), size, writes=True)
                shortcut.emit(b, mask, value, address)
            waiting = waiting[len(near) :]
        return left + waiting

    def _store_runs(self, sources: Sequence[Source]) -> None:
        b, widest = self.b, self.machine.shuffle_bytes(self.granule) // self.granule
        rows: dict[Row, dict[int, Pick]] = defaultdict(dict)
        for value, keys in sources:
            for first in range(0, len(keys), step := self.machine.register_bytes // self.granule):
                piece = shuffles.part(b, value, first, min(step, len(keys)))
                for lane, key in enumerate(keys[first : first + step]):
                    if key is not None:
                        rows[key[0]].setdefault(key[1], (piece, lane))
        for row, places in sorted(rows.items()):
            for offsets in _runs(self._put_masked(row, places)):
                while done := self._put_channels(row, offsets, places):
                    offsets = offsets[done:]
                for first, count in cover(len(offsets), widest):
                    picks = [places[offset] for offset in offsets[first : first + count]]
                    self._put(shuffles.assemble(b, picks), (row, offsets[first]))


def _runs(offsets: Sequence[int]) -> list[list[int]]:
    """Sorted offsets, parted at their gaps."""
    groups = groupby(enumerate(offsets), lambda each: each[1] - each[0])
    return [[offset for _, offset in run] for _, run in groups]


def _is_register(picks: Sequence[Pick]) -> bool:
    """Whether they are a vector's own lanes, in order, or all the zero of some padding."""
    vector, first = picks[0] or (None, 0)
    step = 0 if vector and vector.is_constant else 1
    return all(pick == (vector, first + k * step) for k, pick in enumerate(picks))
