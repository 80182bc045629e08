"""What routines are written in: numbers with Python's operators, arrays, and loops.

Python runs a routine's source once, and each operator writes an instruction. So a branch of the
generated code is `with code.when(...)`, while Python's own `if` and `for` act while compiling.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TypeAlias

from sima_kernels.codegen.arithmetic import scalar_type
from sima_kernels.codegen.builder import Builder, Value, constant
from sima_kernels.ir.expr import encode
from sima_kernels.spec.dtypes import BOOL, INT64, UINT8, DType

Operand: TypeAlias = "Number | float"


def _operator(on_integers: str, on_floats: str = "") -> Callable[["Number", Operand], "Number"]:
    def method(self: "Number", other: Operand) -> "Number":
        op = on_floats if self.type.is_float else on_integers
        result = self.b.binary(op, *_same_lanes(self, self.like(other)))
        return Number(self.b, BOOL if result.scalar == "i1" else self.type, result)

    return method


def _same_lanes(*numbers: "Number") -> list[Value]:
    lanes = max(each.lanes for each in numbers)
    return [each.b.splat(each.value, lanes) for each in numbers]


class Number:
    """A signed integer, a float or a truth value, or a vector of them."""

    def __init__(self, b: Builder, type: DType, value: Value) -> None:
        self.b, self.type, self.lanes, self._value = b, type, value.lanes, value

    @property
    def value(self) -> Value:
        return self._value

    def like(self, other: Operand) -> "Number":
        if isinstance(other, Number):
            return other
        return Number(self.b, self.type, constant(self._value.scalar, encode(other, self.type)))

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __truediv__ = _operator("sub", "fsub"), _operator("", "fdiv")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    # These four take their operands as unsigned.
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")
    # Every comparison with NaN is false.
    __lt__, __le__ = _operator("icmp slt", "fcmp olt"), _operator("icmp sle", "fcmp ole")
    __gt__, __ge__ = _operator("icmp sgt", "fcmp ogt"), _operator("icmp sge", "fcmp oge")
    equals, differs = _operator("icmp eq", "fcmp oeq"), _operator("icmp ne", "fcmp one")

    def __invert__(self) -> "Number":
        return self ^ (1 if self.type is BOOL else -1)

    def __bool__(self) -> bool:
        raise TypeError("a number has no truth value while compiling")

    def at_least(self, other: Operand) -> "Number":
        """The larger one, or `other` if either is NaN."""
        return select(self > other, self, other)

    def at_most(self, other: Operand) -> "Number":
        """The smaller one, or `other` if either is NaN."""
        return select(self < other, self, other)

    def to(self, type: DType) -> "Number":
        """As an integer type. A float must fit it."""
        if self.type.is_float:
            op = "fptosi"
        elif self.type in (BOOL, UINT8):
            op = "zext"
        else:
            op = "sext" if type.bits > self.type.bits else "trunc"
        return Number(self.b, type, self.b.convert(op, self.value, scalar_type(type)))

    def bit_length(self) -> "Number":
        """Of an integer that is taken as unsigned."""
        zeros = self.b.intrinsic("ctlz", self.value, constant("i1", 0))
        return self.like(self.type.bits) - Number(self.b, self.type, zeros)

    def spread(self, lanes: int) -> "Number":
        return Number(self.b, self.type, self.b.splat(self.value, lanes))

    def lane(self, index: int) -> "Number":
        return Number(self.b, self.type, self.b.lane(self.value, index))

    def part(self, first: int, lanes: int) -> "Number":
        return self.shuffled(range(first, first + lanes))

    def shuffled(self, picks: Sequence[int], other: "Number | None" = None) -> "Number":
        """The lanes with these numbers. Those of `other` follow this vector's own."""
        second = None if other is None else other.value
        return Number(self.b, self.type, self.b.shuffle(self.value, second, picks))

    def reduce(self, combine: Callable[["Number", "Number"], "Number"]) -> "Number":
        """All lanes combined into one number."""
        if self.lanes == 2:
            return combine(self.lane(0), self.lane(1))
        half = self.lanes // 2
        return combine(self.part(0, half), self.part(half, half)).reduce(combine)

    def running_sums(self) -> "Number":
        """Each lane plus all those before it."""
        sums, zeros, lanes = self, self.like(0).spread(self.lanes).value, self.lanes
        for step in (1 << k for k in range(lanes.bit_length() - 1)):
            moved = self.b.shuffle(zeros, sums.value, range(lanes - step, 2 * lanes - step))
            sums += Number(self.b, self.type, moved)
        return sums

    def any(self) -> "Number":
        return Number(self.b, BOOL, self.b.any_lane(self.value))

    def as_bits(self) -> "Number":
        """Truth values as an int64, with a bit for each lane."""
        bits = self.b.bitcast(self.value, f"i{self.lanes}", 0) if self.lanes else self.value
        return Number(self.b, INT64, self.b.convert("zext", bits, "i64"))

    def count_true(self) -> "Number":
        return Number(self.b, INT64, self.b.intrinsic("ctpop", self.as_bits().value))


def select(condition: Number, chosen: Number, otherwise: Operand) -> Number:
    value = condition.b.select(*_same_lanes(condition, chosen, chosen.like(otherwise)))
    return Number(condition.b, chosen.type, value)


class Variable(Number):
    """A number that can be set. Each use reads it anew."""

    def __init__(self, initial: Number) -> None:
        super().__init__(initial.b, initial.type, initial.value)
        self._place = self.b.variable(self._value)

    @property
    def value(self) -> Value:
        return self._place.get()

    def set(self, value: Operand) -> None:
        self._place.set(self.like(value).value)


class Array:
    """Elements in memory, with no bounds checks. Its index is a number of any integer type."""

    def __init__(self, b: Builder, type: DType, pointer: Value) -> None:
        self.b, self.type, self.pointer = b, type, pointer

    def viewed_as(self, type: DType) -> "Array":
        return Array(self.b, type, self.pointer)

    def after(self, count: Number | int) -> "Array":
        """The array that starts `count` elements later."""
        size = self.type.itemsize
        distance = count * size if isinstance(count, int) else (count.to(INT64) * size).value
        return Array(self.b, self.type, self.b.offset(self.pointer, distance))

    def vector(self, first: Number | int, lanes: int) -> Number:
        loaded = self.b.load(scalar_type(self.type), lanes, self.after(first).pointer)
        return Number(self.b, self.type, loaded)

    def some(self, first: Number, mask: Number, others: int) -> Number:
        """A vector of which only the lanes in a mask are read."""
        fill = constant(scalar_type(self.type), encode(others, self.type), mask.lanes)
        loaded = self.b.load_some(mask.value, self.after(first).pointer, fill)
        return Number(self.b, self.type, loaded)

    def set_some(self, first: Number, mask: Number, value: Number) -> None:
        self.b.store_some(mask.value, value.value, self.after(first).pointer)

    def __getitem__(self, index: Number | int) -> Number:
        return self.vector(index, 0)

    def __setitem__(self, index: Number | int, value: Number) -> None:
        """A vector sets as many elements as it has lanes."""
        assert value.type is self.type, (value.type, self.type)
        self.b.store(value.value, self.after(index).pointer)


class Code:
    """The function that is being written."""

    def __init__(self, b: Builder, register_bytes: int) -> None:
        self.b, self._register_bytes = b, register_bytes

    def lanes(self, type: DType) -> int:
        """How many values a register holds."""
        return self._register_bytes // type.itemsize

    def number(self, value: Operand, type: DType = INT64, lanes: int = 0) -> Number:
        if isinstance(value, Number):
            return value
        return Number(self.b, type, constant(scalar_type(type), encode(value, type), lanes))

    def variable(self, value: Operand, type: DType = INT64, lanes: int = 0) -> Variable:
        return Variable(self.number(value, type, lanes))

    def lane_numbers(self, type: DType, lanes: int) -> Number:
        return Number(self.b, type, self.b.constants(scalar_type(type), range(lanes)))

    def when(self, condition: Number) -> AbstractContextManager[None]:
        return self.b.when(condition.value)

    @contextmanager
    def while_(self, condition: Callable[[], Number]) -> Iterator[None]:
        with self.when(condition()), self.until(lambda: ~condition()):
            yield

    @contextmanager
    def until(self, condition: Callable[[], Number]) -> Iterator[None]:
        """Runs the block at least once."""
        with self.b.repeat() as again:
            yield
            again.set((~condition()).value)

    @contextmanager
    def range(self, first: Operand, end: Operand, step: Operand = 1) -> Iterator[Number]:
        index = self.variable(first)
        with self.while_(lambda: index < end):
            yield index
            index.set(index + step)

    @contextmanager
    def true_lanes(self, vector: Number) -> Iterator[Number]:
        """Loops over the numbers of the lanes that are true, from the lowest."""
        left = Variable(vector.as_bits())
        with self.while_(lambda: left.differs(0)):
            lowest = self.b.intrinsic("cttz", left.value, constant("i1", 1))
            yield Number(self.b, INT64, lowest)
            left.set(left & (left - 1))
