"""Evaluating a kernel's code over one panel, each value once and on as few lanes as it needs."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from itertools import groupby
from math import ceil
from typing import TypeVar, cast

from sima_kernels.codegen import arithmetic, shuffles, tables
from sima_kernels.codegen.arithmetic import scalar_type
from sima_kernels.codegen.builder import Value, constant
from sima_kernels.codegen.context import Context, Loops, Offsets
from sima_kernels.codegen.footprints import Footprint, Key, Vector, prefetch
from sima_kernels.codegen.loads import Loader, Siblings
from sima_kernels.codegen.shortcuts import Shortcut, opaque
from sima_kernels.codegen.stores import Storer
from sima_kernels.ir.expr import ordered_after
from sima_kernels.ir.fold import Store
from sima_kernels.ir.primitives import COMPOSITES, Op
from sima_kernels.planner.kernel import Beside, Instruction, Kernel
from sima_kernels.planner.schedule import Point, power_above, vectors
from sima_kernels.spec.dtypes import BOOL, FLOAT32, INT8, INT32, UINT8

_Footprint = TypeVar("_Footprint", bound=Footprint)
_EVERY_LOOP = -1
# The bit of the first loop. It runs over a pair if `in_pairs`, and over channels if `by_pixel`.
_PAIR = _CHANNELS = 1
# An index that takes no more than these is quicker to read again for each lane than to extract.
_READING = frozenset({Op.LOAD, Op.CONVERT, Op.BITCAST, Op.MUL, Op.LITERAL, Op.ARGUMENT})


def lane_vectors(kernel: Kernel) -> list[tuple[Point, ...]]:
    packed = any(operand.packed for operand in kernel.operands)
    return vectors(kernel.schedule, kernel.machine, packed=packed)


class Panel:
    def __init__(self, context: Context, offsets: Offsets, lanes: Loops, unrolled: Loops) -> None:
        self.context, self.b, self.kernel = context, context.b, context.kernel
        self.code, self.offsets = context.kernel.code, offsets
        self.lanes, self.unrolled, self.loops = lanes, unrolled, lanes + unrolled
        self._has_checks = context.kernel.has_checks
        self._values: dict[tuple[int, Vector], Value] = {}
        self._loaders: dict[int, Loader] = {}
        self._shared_loads: dict[int, dict[Key, list[Value]]] = {}
        self._scalars: dict[Value, list[Value]] = {}
        # For each instruction, a bit for each of the loops along which its value can change.
        self._changes: list[int] = []
        for instruction in self.code:
            self._changes.append(
                self._own_changes(instruction) | self._changes_of(instruction.args)
            )

    def _own_changes(self, instruction: Instruction) -> int:
        def moves(operand: int) -> int:
            return sum(1 << k for k, loop in enumerate(self.loops) if loop.strides[operand] != 0)

        if instruction.op is Op.PERMUTE:
            windows = self.kernel.windows[instruction.immediate]
            return (1 << len(self.lanes)) - 1 | moves(windows.source) | moves(windows.picks)
        if self._is_pixel_weight(instruction):
            return moves(instruction.immediate) | _CHANNELS
        if instruction.op in (Op.LOAD, Op.INDEX, Op.LOOKUP, Op.PICK):
            return moves(instruction.immediate)
        return _EVERY_LOOP if instruction.op is Op.STATE else 0

    def _is_pixel_weight(self, instruction: Instruction) -> bool:
        """Such a float stays a vector, since turning a scalar's test into a mask is slow."""
        op, type, indices, _ = instruction
        return self.kernel.schedule.by_pixel and op is Op.LOAD and type is FLOAT32 and not indices

    def _changes_of(self, numbers: Sequence[int]) -> int:
        changes = 0
        for number in numbers:
            changes |= self._changes[number]
        return changes

    def _narrowed(self, number: int, vector: Vector) -> Vector:
        """The vector without the loops that an instruction ignores."""
        changes, lanes = self._changes[number], vector.lanes
        if not changes & ((1 << len(self.lanes)) - 1):
            lanes = ((0,) * len(self.lanes),)
        elif self.kernel.schedule.in_pairs and not changes & _PAIR:
            lanes = tuple((0, *lane[1:]) for lane in lanes)
        return Vector(lanes, _masked(vector.position, changes >> len(self.lanes)))

    def bind(self, number: int, vector: Vector, value: Value) -> None:
        """Supply an instruction's value, such as an accumulator's."""
        self._values[number, vector] = value
        if self._changes[number] != _EVERY_LOOP:
            self._changes[number] = _EVERY_LOOP
            for later in range(number + 1, len(self.code)):
                self._changes[later] |= self._changes_of(self.code[later].args)

    def value(self, number: int, vector: Vector) -> Value:
        """An instruction's value on all the vector's lanes."""
        pending = [(number, self._narrowed(number, vector))]
        wanted = pending[0]
        while pending:
            if pending[-1] in self._values:
                pending.pop()
                continue
            current, at = pending[-1]
            needs = [
                (arg, self._narrowed(arg, part))
                for arg in self._needs(self.code[current], at)
                for part in self._parts(self.code[current], at)
            ]
            if missing := [need for need in needs if need not in self._values]:
                # LLVM lifts a scale's check out of the loop only if no prefetch comes before it.
                if self._has_checks:
                    missing.sort(key=lambda need: self._changes[need[0]] != 0)
                pending += reversed(missing)
            else:
                args = [self._values[need] for need in needs]
                self._values[current, at] = self._compute(self.code[current], at, args)
        return self.b.splat(self._values[wanted], vector.width)

    def _parts(self, instruction: Instruction, vector: Vector) -> list[Vector]:
        """The vectors on which an instruction's operands are computed.

        With lanes in pairs, the int32 values between bytes and a HIGH_HALF are computed for the
        even lanes and for the odd ones. Both then find the values that they share.
        """
        op, _, args, _ = instruction
        if not self.kernel.schedule.in_pairs or not vector.width:
            return [vector]
        if op is Op.HIGH_HALF and vector.width > 2:
            return [vector._replace(lanes=vector.lanes[first::2]) for first in (0, 1)]
        is_parted = len({lane[0] for lane in vector.lanes}) == 1
        if is_parted and self._widens_byte(instruction) and self._changes[args[0]] & _PAIR:
            whole = tuple((k, *lane[1:]) for lane in vector.lanes for k in (0, 1))
            return [vector._replace(lanes=whole)]
        return [vector]

    def _widens_byte(self, instruction: Instruction) -> bool:
        op, type, args, _ = instruction
        return op is Op.CONVERT and type is INT32 and self.code[args[0]].type is UINT8

    def _shortcut(self, instruction: Instruction, vector: Vector) -> Shortcut | None:
        last = scalar_type(self.code[instruction.args[-1]].type)
        return self.context.target.shortcut(instruction.op, last, vector.width)

    def _needs(self, instruction: Instruction, vector: Vector) -> tuple[int, ...]:
        """The operands that must be computed first, on the same lanes."""
        op, _, args, _ = instruction
        if op in COMPOSITES:
            is_split = len(self._parts(instruction, vector)) > 1
            return args[1:] if is_split or self._shortcut(instruction, vector) else args[:1]
        if op is Op.CHOOSE and (choice := self._settled(args[0], vector)) is not None:
            return (args[1 + choice],)
        if op is Op.AFTER:
            return args[:1]
        return () if op in (Op.LOAD, Op.PICK) else args

    def _settled(self, index: int, vector: Vector) -> int | None:
        """The value of an INDEX, if it is known while compiling."""
        op, _, _, operand = self.code[index]
        if op is not Op.INDEX or not isinstance(first := self.kernel.operands[operand].offset, int):
            return None
        strides = (self.context.stride(loop, operand) for loop in self.unrolled)
        return first + sum(k * at for k, at in zip(strides, vector.position) if isinstance(k, int))

    def _compute(self, instruction: Instruction, vector: Vector, args: list[Value]) -> Value:
        b, context, (op, type, operands, immediate) = self.b, self.context, instruction
        scalar = scalar_type(type)
        match op:
            case Op.LITERAL:
                return constant(scalar, immediate & 1 if type is BOOL else immediate)
            case Op.ARGUMENT:
                given = context.value(self.kernel.constants[immediate])
                bits = "i1" if type is BOOL else f"i{8 * type.itemsize}"
                return b.bitcast(b.convert("trunc", given, bits), scalar)
            case Op.INDEX:
                return self._index(immediate, vector)
            case Op.LOAD if vector.width and self._is_pixel_weight(instruction):
                return b.bitcast(opaque(b, self._load(instruction, vector)), scalar)
            case Op.LOAD:
                return b.bitcast(self._load(instruction, vector), scalar)
            case Op.PERMUTE:
                return b.bitcast(self._permute(immediate, vector, args), scalar)
            case Op.PICK:
                return b.bitcast(self._pick(instruction, vector), scalar)
            case Op.LOOKUP:
                table, codes = self._origin_at(immediate, vector), b.splat(args[0], vector.width)
                return b.bitcast(tables.look_up(context, table, type.itemsize, codes), scalar)
            case Op.CHECKED:
                number, (_, valid, shown) = context.value(self.kernel.constants[immediate]), args
                arithmetic.check(b, number, valid, shown, self.kernel.machine.register_bytes)
                return b.splat(args[0], vector.width)
            case Op.AFTER:
                self.value(operands[1], self._distinct_lanes(operands[1], vector))
                return b.splat(args[0], vector.width)
            case Op.CONVERT if args[0].lanes > vector.width:
                return shuffles.widened(b, args[0], vector.lanes[0][0], 2)
            case Op.CONVERT if widened := self._widened_load(instruction, vector):
                return widened
            case Op.HIGH_HALF if len(args) == 2:
                even, odd = (b.splat(arg, vector.width // 2) for arg in args)
                blends = self.kernel.machine.shuffle_bytes(2) < self.kernel.machine.register_bytes
                return shuffles.high_halves(b, even, odd, blends=blends)
        args = [b.splat(arg, vector.width) for arg in args]
        if shortcut := self._shortcut(instruction, vector):
            return cast(Value, shortcut.emit(b, *args))
        if op in COMPOSITES or (op is Op.CHOOSE and len(args) == 1):
            return args[0]
        return arithmetic.compute(b, op, args, self.code[operands[-1]].type, type)

    def _offset_at(self, operand: int, position: Point, first: Value | None = None) -> Value:
        """An operand's offset at the first lane of a position of the unrolled loops."""
        total = first or self.offsets[operand]
        for index, loop in zip(position, self.unrolled):
            total = self.b.scaled_sum(total, index, self.context.stride(loop, operand))
        return total

    def _index(self, operand: int, vector: Vector) -> Value:
        b = self.b
        total = b.splat(self._offset_at(operand, vector.position), vector.width)
        for axis, loop in enumerate(self.lanes):
            stride, steps = self.context.stride(loop, operand), [at[axis] for at in vector.lanes]
            spread = stride if isinstance(stride, int) else b.splat(stride, vector.width)
            total = b.scaled_sum(
                total, b.constants("i64", steps) if vector.width else steps[0], spread
            )
        return total

    def origin(self, operand: int) -> Value:
        """The address of an operand at the panel's first point."""
        offset = self.offsets[operand]
        if self.kernel.operands[operand].packed:
            offset = self.b.binary("ashr", offset, 3)
        return self.b.offset(self.context.bases[operand], offset)

    def _origin_at(self, operand: int, vector: Vector) -> Value:
        return self.b.offset(self.context.bases[operand], self._offset_at(operand, vector.position))

    def _permute(self, number: int, vector: Vector, indices: Sequence[Value]) -> Value:
        windows = self.kernel.windows[number]
        source, starts, picks = (
            self._origin_at(k, vector) for k in (windows.source, windows.starts, windows.picks)
        )
        for index in indices:
            source = self.b.offset(source, index)
        every = lane_vectors(self.kernel)
        lanes, at = [len(each) for each in every], every.index(vector.lanes)
        return tables.permute(self.context, windows, source, starts, picks, lanes, at)

    def prefetch_windows(self) -> None:
        """Ask for the memory that each PERMUTE loads at the first position of the panel."""
        every = lane_vectors(self.kernel)
        first = Vector(every[0][:1], (0,) * len(self.unrolled))
        permutes = (each for each in self.code if each.op is Op.PERMUTE)
        # Values that share their windows differ only in their picks.
        distinct = dict.fromkeys(
            (self.kernel.windows[each.immediate]._replace(picks=0), each.args) for each in permutes
        )
        for windows, indices in distinct:
            if self.kernel.operands[windows.source].base is None:
                continue  # Scratch is in the cache already.
            source = self.origin(windows.source)
            for index in indices:
                source = self.b.offset(source, self.value(index, first))
            starts, lanes = self.origin(windows.starts), [len(each) for each in every]
            tables.prefetch_windows(self.context, windows, source, starts, lanes)

    def _pick(self, instruction: Instruction, vector: Vector) -> Value:
        _, type, (index, *rest), operand = instruction
        extent, spacing = (self.code[number].immediate for number in rest[:2])
        # Entries that lie apart never move, so they are brought together once, before the loops.
        is_dense = spacing == type.itemsize
        with nullcontext() if is_dense else self.b.at_entry():
            start = self.context.first_offset(operand)
            offset = self._offset_at(operand, vector.position, None if is_dense else start)
            origin = self.b.offset(self.context.bases[operand], offset)
            for band_start in rest[2:]:
                distance = self.value(band_start, vector._replace(lanes=vector.lanes[:1]))
                origin = self.b.offset(origin, distance)
            windows = tables.load_entries(self.context, operand, origin, extent, spacing)
        return tables.pick(self.context, windows, self.value(index, vector))

    def _distinct_lanes(self, number: int, vector: Vector) -> Vector:
        """The lanes of a vector on which an instruction can differ, such as one for each pixel."""
        changes = self._changes[number]
        lanes = list(dict.fromkeys(_masked(lane, changes) for lane in vector.lanes))
        if changes == _EVERY_LOOP or power_above(len(lanes)) == len(vector.lanes):
            return vector
        return vector._replace(lanes=(*lanes, *lanes[-1:] * (power_above(len(lanes)) - len(lanes))))

    def _only_reads(self, number: int) -> bool:
        op, _, args, _ = self.code[number]
        return op in _READING and all(map(self._only_reads, args))

    def _index_by_lane(self, index: int, vector: Vector) -> list[Value]:
        """A run-time index as a scalar for each lane."""
        lanes = [_masked(lane, self._changes[index]) for lane in vector.lanes]
        if self._only_reads(index) or len(set(lanes)) == 1:
            return [self.value(index, vector._replace(lanes=(lane,))) for lane in lanes]
        distinct = self._distinct_lanes(index, vector)
        together = self.value(index, distinct)
        if together not in self._scalars:
            self._scalars[together] = self.b.scalars(together)
        scalars = self._scalars[together]
        found = {
            _masked(lane, self._changes[index]): at for lane, at in zip(distinct.lanes, scalars)
        }
        return [found[lane] for lane in lanes]

    def _footprint(
        self, kind: type[_Footprint], operand: int, origin: Value, changes: int
    ) -> _Footprint:
        return kind(
            self.context,
            self.kernel.operands[operand],
            origin,
            [loop.step for loop in self.loops],
            [self.context.stride(loop, operand) for loop in self.loops],
            indexed=[axis for axis in range(len(self.loops)) if changes >> axis & 1],
        )

    def _load(self, instruction: Instruction, vector: Vector) -> Value:
        _, _, indices, operand = instruction
        if operand not in self._loaders:
            changes = self._changes_of(indices)
            self._loaders[operand] = self._footprint(Loader, operand, self.origin(operand), changes)
            if not indices:
                self._loaders[operand].siblings = self._siblings(operand)
            elif self.kernel.schedule.by_pixel:
                self._loaders[operand].taps = self._siblings(operand, indices).others
        loader = self._loaders[operand]
        if indices:
            by_lane = zip(*(self._index_by_lane(index, vector) for index in indices))
            loader.move_rows(vector, list(by_lane))
        return loader.load(vector)

    def _widened_load(self, conversion: Instruction, vector: Vector) -> Value | None:
        """A conversion of loaded bytes to 32 bits, where that is cheaper without the bytes."""
        byte = self.code[conversion.args[0]]
        # Loads are unsigned, so an int8 is a load's bitcast.
        load = self.code[byte.args[0]] if byte.op is Op.BITCAST else byte
        op, _, indices, operand = load
        is_byte = op is Op.LOAD and not indices and byte.type in (INT8, UINT8)
        if not is_byte or conversion.type not in (INT32, FLOAT32):
            return None
        if wide := self._loaders[operand].load_channel_widened(vector, is_signed=byte.type.signed):
            return arithmetic.compute(self.b, Op.CONVERT, [wide], INT32, conversion.type)
        is_plain = byte is load and self._widens_byte(conversion)
        return self._loaders[operand].load_widened(vector) if is_plain else None

    def _siblings(self, operand: int, indices: tuple[int, ...] = ()) -> Siblings:
        """The loads at these run-time indices that share the operand's address."""
        operands = self.kernel.operands

        def place(number: int) -> Beside:
            offset = operands[number].offset
            return offset if isinstance(offset, Beside) else Beside(number, 0)

        loaded = (at.immediate for at in self.code if at.op is Op.LOAD and at.args == indices)
        like = operands[operand]._replace(offset=0)
        alike = [place(k) for k in loaded if operands[k]._replace(offset=0) == like]
        own = place(operand)
        distances = [at.distance - own.distance for at in alike if at.operand == own.operand]
        return Siblings(own.distance, distances, self._shared_loads.setdefault(own.operand, {}))

    def store(self, store: Store[int], vectors: Sequence[Vector]) -> None:
        """Compute and store a value at these vectors, in each of which its indices are the same."""
        _, _, indices, operand = self.code[store.destination]

        def moves(vector: Vector) -> list[Value]:
            return [self.value(index, vector._replace(lanes=vector.lanes[:1])) for index in indices]

        def bits(vector: Vector) -> Value:
            if self.kernel.schedule.in_step:
                together = [v for v in vectors if v.lanes == vector.lanes or not self.unrolled]
                self._compute_in_step(store.value, together)
            value = self.value(store.value, vector)
            return self.b.bitcast(value, f"i{value.bits}")

        for distances, group in groupby(vectors, moves):
            origin = self.origin(operand)
            for distance in distances:
                origin = self.b.offset(origin, distance)
            storer = self._footprint(Storer, operand, origin, 0)
            if self.kernel.lookahead:
                storer.on_store = partial(self._look_ahead, operand)
            storer.store(list(group), bits, self.kernel.schedule.zeros)

    def _compute_in_step(self, number: int, vectors: Sequence[Vector]) -> None:
        if (number, self._narrowed(number, vectors[0])) not in self._values:
            for each in ordered_after([number], lambda n: self._needs(self.code[n], vectors[0])):
                for vector in vectors:
                    self.value(each, self._narrowed(each, vector))

    def _look_ahead(self, stored: int, address: Value, size: int) -> None:
        b = self.b
        for operand, pace, start, doublings in self.kernel.lookahead:
            if pace == stored:
                first = b.offset(self.context.bases[pace], self.context.value(start))
                done = b.binary(
                    "sub", *(b.convert("ptrtoint", at, "i64") for at in (address, first))
                )
                done = b.binary("shl" if doublings > 0 else "lshr", done, abs(doublings))
                prefetch(
                    b, b.offset(self.origin(operand), done), ceil(size * 2**doublings), soon=False
                )


def _masked(point: Point, changes: int) -> Point:
    """A point with 0 along the loops whose bits are not set."""
    return tuple(index if changes >> axis & 1 else 0 for axis, index in enumerate(point))
