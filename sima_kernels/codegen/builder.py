"""Writes one LLVM function as text.

`llvmlite.ir` cannot leave a shuffle's lanes undefined, and building its objects for 64-lane masks
takes longer than compiling them.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

_SIZES = {"half": 16, "float": 32, "double": 64, "ptr": 64}
# LLVM compares each two stores of an innermost loop, which for 700 of them takes seconds.
_MAX_COMPARED_STORES = 300


class Value(NamedTuple):
    """`lanes` is 0 for a scalar."""

    scalar: str
    lanes: int
    name: str

    @property
    def type(self) -> str:
        return type_name(self.scalar, self.lanes)

    @property
    def bits(self) -> int:
        """Of one lane."""
        return bits_of(self.scalar)

    @property
    def is_constant(self) -> bool:
        return not self.name.startswith("%")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def type_name(scalar: str, lanes: int) -> str:
    return f"<{lanes} x {scalar}>" if lanes else scalar


def bits_of(scalar: str) -> int:
    return _SIZES.get(scalar) or int(scalar[1:])


def constant(scalar: str, bits: int, lanes: int = 0) -> Value:
    """The value with these bits, in every lane."""
    text = str(bits)
    if scalar in ("float", "double"):
        if scalar == "float":
            (number,) = struct.unpack("<f", bits.to_bytes(4, "little"))
            bits = int.from_bytes(struct.pack("<d", number), "little")
        text = f"0x{bits:016X}"
    return Value(scalar, lanes, f"splat ({scalar} {text})" if lanes else text)


def word(number: int) -> Value:
    return constant("i64", number)


def _suffix(value: Value) -> str:
    """A value's type in the name of an intrinsic, such as v8f32."""
    kind = "i" if value.scalar[0] == "i" else "f"
    return f"{f'v{value.lanes}' if value.lanes else ''}{kind}{value.bits}"


class Builder:
    def __init__(self, *, in_place: bool = False) -> None:
        """A function that works `in_place` may write the memory of its inputs."""
        self._in_place = in_place
        self.declarations: set[str] = set()
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._stores_in_loop = 0
        self._origins: dict[str, str] = {}
        self._block_has_ended = False

    def fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, scalar: str, lanes: int, text: str) -> Value:
        name = f"%{self.fresh()}"
        self.line(f"{name} = {text}")
        self._origins[name] = text.partition(" ")[0]
        return Value(scalar, lanes, name)

    def origin(self, value: Value) -> str:
        """The instruction or intrinsic that made a value, bitcasts aside; "" for a constant."""
        return self._origins.get(value.name, "")

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Writes at the start of the function, from where a value reaches every block."""
        current, self._lines = self._lines, self._entry
        yield
        self._lines = current

    def body(self) -> str:
        return "\n".join(self._entry + self._lines)

    def binary(self, op: str, a: Value, b: "Value | int") -> Value:
        other = constant(a.scalar, b, a.lanes) if isinstance(b, int) else b
        assert other.type == a.type, (op, a, other)
        scalar = "i1" if op.startswith(("icmp", "fcmp")) else a.scalar
        return self.emit(scalar, a.lanes, f"{op} {a}, {other.name}")

    def scaled_sum(self, base: Value, position: "Value | int", stride: "Value | int") -> Value:
        if position == 0 or stride == 0:
            return base
        first = word(position) if isinstance(position, int) else position
        return self.binary("add", base, self.binary("mul", first, stride))

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.emit(a.scalar, a.lanes, f"select {condition}, {a}, {b}")

    def convert(self, op: str, value: Value, scalar: str) -> Value:
        if scalar == value.scalar:
            return value
        return self.emit(scalar, value.lanes, f"{op} {value} to {type_name(scalar, value.lanes)}")

    def bitcast(self, value: Value, scalar: str, lanes: int | None = None) -> Value:
        """The same bits as `scalar` lanes; by default a scalar of equal size stays a scalar."""
        if lanes is None:
            same = value.bits == bits_of(scalar)
            lanes = value.lanes if same else max(value.lanes, 1) * value.bits // bits_of(scalar)
        if (scalar, lanes) == value[:2]:
            return value
        result = self.emit(scalar, lanes, f"bitcast {value} to {type_name(scalar, lanes)}")
        self._origins[result.name] = self.origin(value)
        return result

    def call(self, name: str, *args: Value, like: Value | None = None) -> Value:
        """Call a function whose result has the type of `like`, or of its first argument."""
        first = like or args[0]
        self.declarations.add(f"declare {first.type} @{name}({', '.join(a.type for a in args)})")
        return self.emit(*first[:2], f"call {first.type} @{name}({', '.join(map(str, args))})")

    def intrinsic(self, name: str, *args: Value) -> Value:
        result = self.call(f"llvm.{name}.{_suffix(args[0])}", *args)
        self._origins[result.name] = name
        return result

    def shuffle(self, a: Value, b: Value | None, picks: Sequence[int | None]) -> Value:
        """Lanes of `a` followed by `b`; None leaves a lane undefined."""
        if len(picks) == a.lanes and all(pick in (lane, None) for lane, pick in enumerate(picks)):
            return a
        # A shuffle to one lane can abort LLVM 22: https://github.com/llvm/llvm-project/pull/185713
        if len(picks) == 1:
            source, index = divmod(picks[0] or 0, a.lanes)
            return self.vector([self.lane(b if source and b else a, index)])
        mask = ", ".join("i32 poison" if pick is None else f"i32 {pick}" for pick in picks)
        operands = f"{a}, {b or f'{a.type} poison'}, <{len(picks)} x i32> <{mask}>"
        return self.emit(a.scalar, len(picks), f"shufflevector {operands}")

    def lane(self, vector: Value, index: int | Value) -> Value:
        if not vector.lanes:
            return vector
        where = constant("i32", index) if isinstance(index, int) else index
        return self.emit(vector.scalar, 0, f"extractelement {vector}, {where}")

    def any_lane(self, condition: Value) -> Value:
        return self.binary("icmp ne", self.bitcast(condition, f"i{condition.lanes or 1}", 0), 0)

    def scalars(self, vector: Value) -> list[Value]:
        """Every lane. Going through the stack takes fewer instructions than extracting each."""
        place = self.variable(vector).pointer
        addresses = [self.offset(place, k * vector.bits // 8) for k in range(vector.lanes)]
        return [
            self.emit(vector.scalar, 0, f"load volatile {vector.scalar}, {a}") for a in addresses
        ]

    def constants(self, scalar: str, numbers: Iterable[int]) -> Value:
        """A vector of integers."""
        lanes = [f"{scalar} {number:d}" for number in numbers]
        return Value(scalar, len(lanes), f"<{', '.join(lanes)}>")

    def vector(self, scalars: Sequence[Value]) -> Value:
        result = Value(scalars[0].scalar, len(scalars), "poison")
        for index, scalar in enumerate(scalars):
            result = self.emit(*result[:2], f"insertelement {result}, {scalar}, i32 {index}")
        return result

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if value.is_constant:
            return Value(value.scalar, lanes, f"splat ({value})")
        spread = self.shuffle(self.vector([value]), None, [0] * lanes)
        self._origins[spread.name] = "splat"
        return spread

    def offset(self, pointer: Value, count: "Value | int") -> Value:
        if count == 0:
            return pointer
        distance = word(count) if isinstance(count, int) else count
        return self.emit("ptr", 0, f"getelementptr i8, {pointer}, {distance}")

    def read(self, scalar: str, lanes: int, pointer: Value) -> Value:
        """From memory that this function never writes, which lets LLVM move the load freely."""
        marks = f"!invariant.load !{{}}, !alias.scope {self._only_read}"
        text = f"load {type_name(scalar, lanes)}, {pointer}, align 1, {marks}"
        return self.emit(scalar, lanes, text)

    def read_input(self, scalar: str, lanes: int, pointer: Value) -> Value:
        """From the elements of a tensor."""
        return (self.load if self._in_place else self.read)(scalar, lanes, pointer)

    def load(self, scalar: str, lanes: int, pointer: Value) -> Value:
        """From any memory, at any alignment."""
        return self.emit(scalar, lanes, f"load {type_name(scalar, lanes)}, {pointer}, align 1")

    def store(self, value: Value, pointer: Value) -> None:
        self._stores_in_loop += 1
        self.line(f"store {value}, {pointer}, align 1, !noalias {self._only_read}")

    def load_some(self, mask: Value, pointer: Value, others: Value) -> Value:
        """`load` of the lanes in a mask. No other lane's memory is touched."""
        name = f"llvm.masked.load.{_suffix(others)}.p0"
        return self.call(name, pointer, constant("i32", 1), mask, others, like=others)

    def store_some(self, mask: Value, value: Value, pointer: Value) -> None:
        """`store` of the lanes in a mask."""
        name, args = (
            f"llvm.masked.store.{_suffix(value)}.p0",
            (value, pointer, constant("i32", 1), mask),
        )
        self.declarations.add(f"declare void @{name}({', '.join(a.type for a in args)})")
        self.line(f"call void @{name}({', '.join(map(str, args))})")

    def read_by(self, name: str, count: int, like: Value, pointer: Value) -> list[Value]:
        """`read_input` by an intrinsic that gives several vectors."""
        struct = f"{{{', '.join([like.type] * count)}}}"
        self.declarations.add(f"declare {struct} @{name}(ptr)")
        scope = "" if self._in_place else f", !alias.scope {self._only_read}"
        every = self.emit(struct, 0, f"call {struct} @{name}({pointer}){scope}")
        return [self.emit(*like[:2], f"extractvalue {every}, {k}") for k in range(count)]

    def store_by(self, name: str, vectors: Sequence[Value], pointer: Value) -> None:
        """`store` by an intrinsic that takes several vectors."""
        args = *vectors, pointer
        self.declarations.add(f"declare void @{name}({', '.join(a.type for a in args)})")
        self.line(f"call void @{name}({', '.join(map(str, args))}), !noalias {self._only_read}")

    @property
    def _only_read(self) -> str:
        """An alias scope. LLVM's last scheduler needs it to start a load before earlier stores."""
        self.declarations.add('!0 = !{!{!"only read", !{!"kernel"}}}')
        return "!0"

    def stack(self, scalar: str, lanes: int, count: int = 1) -> "Variable":
        name = f"%{self.fresh()}"
        self._entry.append(f"{name} = alloca [{count} x {type_name(scalar, lanes)}], align 64")
        return Variable(self, scalar, lanes, Value("ptr", 0, name))

    def variable(self, initial: Value) -> "Variable":
        variable = self.stack(*initial[:2])
        variable.set(initial)
        return variable

    def label(self, name: str) -> None:
        self.line(f"{name}:")
        self._block_has_ended = False

    def ret(self, value: Value) -> None:
        self.line(f"ret {value}")
        self._block_has_ended = True

    def branch(self, condition: Value, taken: str, otherwise: str) -> None:
        self.line(f"br {condition}, label %{taken}, label %{otherwise}")

    def jump(self, target: str) -> None:
        self.line(f"br label %{target}")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self.fresh(), self.fresh()
        self.branch(condition, inside, after)
        self.label(inside)
        yield
        if not self._block_has_ended:
            self.jump(after)
        self.label(after)

    @contextmanager
    def repeat(self) -> Iterator["Variable"]:
        """Runs the block, and again while it leaves the variable true."""
        again, start, after = self.stack("i1", 0), self.fresh(), self.fresh()
        self.jump(start)
        self.label(start)
        self._stores_in_loop = 0
        yield again
        if self._stores_in_loop > _MAX_COMPARED_STORES:
            # LLVM compares none in a loop that has inline assembly, even if that is empty.
            self.line('call void asm sideeffect "", ""() nounwind')
        self._stores_in_loop = 0
        self.branch(again.get(), start, after)
        self.label(after)

    @contextmanager
    def loop(self, first: Value, end: Value, *, never_empty: bool = False) -> Iterator[Value]:
        """Counts from `first` up to before `end`."""
        counter = self.variable(first)
        guard = nullcontext() if never_empty else self.when(self.binary("icmp slt", first, end))
        with guard, self.repeat() as again:
            index = counter.get()
            yield index
            following = self.binary("add nuw nsw", index, 1)
            counter.set(following)
            again.set(self.binary("icmp ne", following, end))


class Variable(NamedTuple):
    """A place on the stack, or an array of them, which LLVM keeps in registers if it can."""

    builder: Builder
    scalar: str
    lanes: int
    pointer: Value

    def at(self, index: Value) -> "Variable":
        text = f"getelementptr {type_name(self.scalar, self.lanes)}, {self.pointer}, {index}"
        return self._replace(pointer=self.builder.emit("ptr", 0, text))

    def get(self) -> Value:
        return self.builder.load(self.scalar, self.lanes, self.pointer)

    def set(self, value: Value) -> None:
        self.builder.store(self.builder.splat(value, self.lanes), self.pointer)
