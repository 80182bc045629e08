"""Evaluating a kernel's code over one panel, each value once and on as few lanes as it needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, product
from typing import NamedTuple, TypeVar

from sima_kernels.codegen import arithmetic, tables
from sima_kernels.codegen.arithmetic import scalar_type
from sima_kernels.codegen.builder import Builder, Value, constant
from sima_kernels.codegen.cells import Cells, Point, Vector, cover
from sima_kernels.codegen.loads import Loader
from sima_kernels.codegen.shuffles import power_above
from sima_kernels.codegen.stores import Storer
from sima_kernels.codegen.target import Target
from sima_kernels.planner.kernel import CHECK_BITS, Kernel, Output
from sima_kernels.spec.dtypes import BOOL

_Cells = TypeVar("_Cells", bound=Cells)


class Side(NamedTuple):
    """An axis of the panel, with each operand's stride as a constant or a run-time value."""

    count: int  # type: ignore[assignment]
    strides: list[int | Value]


@dataclass
class Context:
    """What is the same throughout a kernel."""

    b: Builder
    target: Target
    kernel: Kernel
    bases: list[Value]
    arguments: list[Value]


def points(sides: Sequence[Side]) -> list[Point]:
    """Every position, the first side varying fastest."""
    return [point[::-1] for point in product(*(range(side.count) for side in reversed(sides)))]


def lane_groups(context: Context, lanes: Sequence[Side]) -> list[tuple[Point, ...]]:
    """The lane axes' points, cut into vectors."""
    every = points(lanes)
    packed = any(operand.packed for operand in context.kernel.operands)
    # Too few points for overlapping vectors fill just one, by repeating the last.
    few = 8 if packed else 16 if len(lanes) > 1 else 4
    if len(every) < few:
        return [tuple(every + every[-1:] * (power_above(len(every)) - len(every)))]
    widest = max(context.target.register_bytes, 16)
    return [tuple(every[k : k + n]) for k, n in cover(len(every), widest, 8 if packed else 4)]


class Panel:
    def __init__(
        self,
        context: Context,
        offsets: Sequence[Value],
        lanes: Sequence[Side],
        unrolled: Sequence[Side],
    ) -> None:
        self.context, self.b, self.code = context, context.b, context.kernel.code
        self.offsets, self.sides, self.lane_axes = offsets, [*lanes, *unrolled], len(lanes)
        self._values: dict[tuple[int, Vector], Value] = {}
        self._loaders: dict[tuple[int, Value | None], Loader] = {}
        # For each instruction, a bit for each side along which its value can change.
        self._varies: list[int] = []
        for op, _, args, value in self.code:
            mask = -1 if op in ("state", "result") else 0
            if op in ("load", "index"):
                mask = sum((side.strides[value] != 0) << k for k, side in enumerate(self.sides))
            for arg in args:
                mask |= self._varies[arg]
            self._varies.append(mask)

    def _narrowed(self, number: int, vector: Vector) -> Vector:
        """The vector without the axes that an instruction ignores."""
        mask, lanes = self._varies[number], vector.lanes
        if not mask & ((1 << self.lane_axes) - 1):
            lanes = ((0,) * self.lane_axes,)
        position = enumerate(vector.position, self.lane_axes)
        return Vector(lanes, tuple(index * (mask >> axis & 1) for axis, index in position))

    def bind(self, number: int, vector: Vector, value: Value) -> None:
        """Supply an instruction's value, such as an accumulator's."""
        self._varies[number] = -1
        self._values[number, vector] = value

    def value(self, number: int, vector: Vector) -> Value:
        """An instruction's value on all the vector's lanes."""
        pending = [(number, self._narrowed(number, vector))]
        wanted = pending[0]
        while pending:
            if pending[-1] in self._values:
                pending.pop()
                continue
            current, at = pending[-1]
            needs = [(arg, self._narrowed(arg, at)) for arg in self._operands(current, at)]
            if missing := [need for need in needs if need not in self._values]:
                pending += reversed(missing)
            else:
                args = [self._values[need] for need in needs]
                self._values[current, at] = self._compute(current, at, args)
        return self.b.splat(self._values[wanted], vector.width)

    def _takes_shortcut(self, number: int, vector: Vector) -> bool:
        _, type, _, (name, detail) = self.code[number]
        if name == "half":
            return self.context.target.converts_half
        if name == "scale":
            return self.context.target.register_bytes == 64 and vector.width * type.itemsize >= 64
        return tables.pays(self.context.target, type.itemsize, detail[1], vector.width)

    def _operands(self, number: int, vector: Vector) -> tuple[int, ...]:
        op, _, args, _ = self.code[number]
        if op == "either":
            return args[1:] if self._takes_shortcut(number, vector) else args[:1]
        return args

    def _compute(self, number: int, vector: Vector, args: list[Value]) -> Value:
        b, context = self.b, self.context
        op, type, operands, value = self.code[number]
        scalar = scalar_type(type)
        if op == "literal":
            return constant(scalar, value & 1 if type is BOOL else value)
        if op == "argument":
            bits = "i1" if type is BOOL else f"i{8 * type.itemsize}"
            return b.bitcast(b.convert("trunc", context.arguments[value], bits), scalar)
        if op == "load":
            return b.bitcast(self._loader(value, *args).load(vector), scalar)
        if op == "index":
            return self._index(value, vector)
        if op == "checked":
            return self._checked(context.arguments[value], *args)
        if op == "after":
            return b.splat(args[0], vector.width)
        args = [b.splat(arg, vector.width) for arg in args]
        if op == "select" and vector.width and context.target.register_bytes == 64:
            args[1:] = [self._fenced(*each) for each in zip(operands[1:], args[1:])]
        if op != "either":
            given = self.code[operands[-1]].type
            return arithmetic.compute(b, context.target, op, args, given, type)
        if not self._takes_shortcut(number, vector):
            return args[0]
        if value[0] == "half":
            return arithmetic.convert_half(b, args[0], type)
        if value[0] == "scale":
            return arithmetic.scale(b, *args)
        table = self._origin(value[1][0])
        return b.bitcast(tables.look_up(b, context.target, table, args[0], type.itemsize), scalar)

    def _fenced(self, number: int, value: Value) -> Value:
        """Keeps bit logic out of a masked instruction, where LLVM up to 22.1.0 gets it wrong.

        https://github.com/llvm/llvm-project/issues/157929
        """
        while self.code[number].op in ("bitcast", "either"):
            number = self.code[number].args[0]
        op, type, _, _ = self.code[number]
        merges_bits = op in ("or", "xor", "rem") or (op == "add" and type.is_integer)
        if not merges_bits or value.bits < 32:
            return value
        as_float = self.b.bitcast(value, "float" if value.bits == 32 else "double")
        return self.b.bitcast(self.b.intrinsic("arithmetic.fence", as_float), value.scalar)

    def _index(self, operand: int, vector: Vector) -> Value:
        b, total = self.b, self.offsets[operand]
        for index, side in zip(vector.position, self.sides[self.lane_axes :]):
            total = b.scaled_sum(total, index, side.strides[operand])
        total = b.splat(total, vector.width)
        for axis, side in enumerate(self.sides[: self.lane_axes] if vector.width else ()):
            steps = ", ".join(f"i64 {lane[axis]}" for lane in vector.lanes)
            stride = side.strides[operand]
            spread = stride if isinstance(stride, int) else b.splat(stride, vector.width)
            total = b.scaled_sum(total, Value("i64", vector.width, f"<{steps}>"), spread)
        return total

    def _checked(self, check: Value, value: Value, valid: Value, shown: Value) -> Value:
        """`value`, after leaving the kernel unless it is valid in every lane."""
        b = self.b
        failed = b.binary("xor", b.bitcast(valid, f"i{valid.lanes or 1}", 0), -1)
        with b.when(b.binary("icmp ne", failed, 0)):
            if shown.lanes:
                first = b.intrinsic("cttz", failed, constant("i1", 1))
                shown = b.emit("i64", 0, f"extractelement {shown}, {first}")
            limit = (1 << (63 - CHECK_BITS)) - 1
            shown = b.intrinsic("smin", shown, constant("i64", limit))
            shown = b.intrinsic("smax", shown, constant("i64", -limit))
            b.line(f"ret {b.binary('or', b.binary('shl', shown, CHECK_BITS), check)}")
        return value

    def _origin(self, operand: int) -> Value:
        offset = self.offsets[operand]
        if self.context.kernel.operands[operand].packed:
            offset = self.b.binary("ashr", offset, 3)
        return self.b.offset(self.context.bases[operand], offset)

    def _cells(self, kind: type[_Cells], operand: int, run_time_offset: Value | None) -> _Cells:
        return kind(
            self.b,
            self.context.target,
            self.context.kernel.operands[operand],
            self.b.offset(self._origin(operand), run_time_offset or 0),
            [side.count for side in self.sides],
            [side.strides[operand] for side in self.sides],
        )

    def _loader(self, operand: int, run_time_offset: Value | None = None) -> Loader:
        if (operand, run_time_offset) not in self._loaders:
            self._loaders[operand, run_time_offset] = self._cells(Loader, operand, run_time_offset)
        return self._loaders[operand, run_time_offset]

    def store(self, output: Output, vectors: Sequence[Vector]) -> None:
        """Compute and store an output at these vectors."""

        def run_time_offset(vector: Vector) -> Value | None:
            if output.run_time_offset is None:
                return None
            return self.value(output.run_time_offset, vector._replace(lanes=vector.lanes[:1]))

        def bits(vector: Vector) -> Value:
            value = self.value(output.value, vector)
            return self.b.bitcast(value, f"i{value.bits}")

        for offset, group in groupby(vectors, run_time_offset):
            storer = self._cells(Storer, output.operand, offset)
            storer.store(list(group), bits, self.context.kernel.zeros_after)

    def store_in_bulk(self, output: Output, count: Value) -> None:
        """`count` elements by memcpy from operand 1, or by memset if there is none."""
        b, operands = self.b, self.context.kernel.operands
        size = b.binary("mul", count, operands[0].type.itemsize)
        if len(operands) > 1:
            function, source = "memcpy.p0.p0", self._origin(1)
        else:
            value = self.value(output.value, Vector(((0,),), ()))
            function, source = (
                "memset.p0",
                b.convert("trunc", b.bitcast(value, f"i{value.bits}"), "i8"),
            )
        b.declarations.add(f"declare void @llvm.{function}.i64(ptr, {source.type}, i64, i1)")
        b.line(f"call void @llvm.{function}.i64({self._origin(0)}, {source}, {size}, i1 false)")
