"""A kernel's function: the odometer over units, the inner loops, and the fold."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from sima_kernels.codegen.builder import Builder, Value, Variable, word
from sima_kernels.codegen.folds import Folding, Merging, Scanning
from sima_kernels.codegen.panel import Context, Panel, Side, points
from sima_kernels.codegen.target import Target
from sima_kernels.planner.kernel import ROW_LANES, Axis, Kernel, Record

_ATTRIBUTES = (
    'noinline nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" "no-builtins"'
)

Offsets = list[Value]


class _Loop(NamedTuple):
    side: Side
    trips: Value
    strip: Value
    strips: Value
    bound: Value


def kernel_source(kernel: Kernel, name: str, target: Target) -> tuple[str, set[str]]:
    """The function's definition, less the word `define`, and the declarations it needs."""
    b = Builder()
    _Writer(b, target, kernel).write()
    header = f"i64 @{name}(ptr %bases, ptr %words, i64 %first, i64 %end) {_ATTRIBUTES}"
    return f"{header} {{\n{b.body()}\n}}", b.declarations


class _Writer:
    def __init__(self, b: Builder, target: Target, kernel: Kernel) -> None:
        self.b, self.kernel = b, kernel
        self._cursor = Value("ptr", 0, "%words")
        bases, self.offsets = [], []
        for _ in kernel.operands:
            slot = b.offset(Value("ptr", 0, "%bases"), b.binary("mul", self._next_word(), 8))
            bases.append(b.load("ptr", 0, slot))
            self.offsets.append(self._next_word())
        arguments = [self._next_word() for _ in range(kernel.arguments)]
        self.context = Context(b, target, kernel, bases, arguments)
        # By identity, because two axes can be equal and yet have different records.
        self._records = {id(axis): self._next_record(axis) for axis in kernel.axes()}
        self.lanes, self.unrolled = self._sides(kernel.lanes), self._sides(kernel.unrolled)

    def _next_word(self) -> Value:
        value = self.b.load("i64", 0, self._cursor)
        self._cursor = self.b.offset(self._cursor, 8)
        return value

    def _next_record(self, axis: Axis) -> _Loop:
        fields = [self._next_word() for _ in Record._fields]
        strides = [(self._next_word(), known) for known in axis.strides]
        side = Side(axis.count, [given if known is None else known for given, known in strides])
        return _Loop(side, *fields)

    def _sides(self, axes: Sequence[Axis]) -> list[Side]:
        return [self._records[id(axis)].side for axis in axes]

    def _moved(self, offsets: Offsets, position: Value, side: Side) -> Offsets:
        return [self.b.scaled_sum(at, position, step) for at, step in zip(offsets, side.strides)]

    def write(self) -> None:
        b = self.b
        outer_loops, outer_records = self._next_word(), self._cursor
        with b.loop(Value("i64", 0, "%first"), Value("i64", 0, "%end")) as unit:
            rest, ranges = b.variable(unit), []
            for axis in self.kernel.loops:
                loop = self._records[id(axis)]
                first = b.binary("mul", self._digit(rest, loop.strips), loop.strip)
                end = b.intrinsic("umin", b.binary("add", first, loop.strip), loop.trips)
                ranges.append((loop, first, end))
            offsets = self._odometer(rest, outer_loops, outer_records)
            row = ranges.pop(0) if self.kernel.keeps_row or self.kernel.in_bulk else None
            with ExitStack() as stack:
                for each in reversed(ranges):
                    offsets, _ = stack.enter_context(self._parallel(offsets, each))
                self._body(offsets, row)
        if (
            self.kernel.operands[0].traffic == "streamed"
        ):  # Other threads must see these stores too.
            b.line("fence seq_cst")
        b.line("ret i64 0")

    def _digit(self, rest: Variable, base: Value) -> Value:
        """Take the lowest digit off a unit's number. Most bases are 1, and need no division."""
        b = self.b
        digit = b.variable(word(0))
        with b.when(b.binary("icmp ne", base, 1)):
            number = rest.get()
            digit.set(b.binary("urem", number, base))
            rest.set(b.binary("udiv", number, base))
        return digit.get()

    def _odometer(self, rest: Variable, loops: Value, records: Value) -> Offsets:
        b, operands = self.b, len(self.kernel.operands)
        totals = [b.variable(offset) for offset in self.offsets]
        with b.when(b.binary("icmp ne", loops, 0)), b.loop(word(0), loops) as number:
            size = 8 * (len(Record._fields) + operands)
            self._cursor = b.offset(records, b.binary("mul", number, size))
            loop = self._next_record(Axis(1, (None,) * operands))
            moved = self._moved(
                [total.get() for total in totals], self._digit(rest, loop.trips), loop.side
            )
            for total, offset in zip(totals, moved):
                total.set(offset)
        return [total.get() for total in totals]

    @contextmanager
    def _parallel(
        self, offsets: Offsets, span: tuple[_Loop, Value, Value] | None
    ) -> Iterator[tuple[Offsets, Value]]:
        """A strip of a parallel loop, if there is one; gives the trip's number within the strip."""
        if span is None:
            yield offsets, word(0)
            return
        b, (loop, first, end) = self.b, span
        with b.loop(first, end) as trip:
            position = trip
            if loop.side.count > 1:
                position = b.intrinsic("umin", b.binary("mul", trip, loop.side.count), loop.bound)
            yield self._moved(offsets, position, loop.side), b.binary("sub", trip, first)

    @contextmanager
    def _reduced(self, offsets: Offsets, axis: Axis) -> Iterator[Offsets]:
        b, loop = self.b, self._records[id(axis)]
        with b.when(b.binary("icmp ne", loop.trips, 0)), b.loop(word(0), loop.trips) as trip:
            yield self._moved(offsets, b.scaled_sum(loop.bound, trip, axis.count), loop.side)

    def _body(self, offsets: Offsets, row: tuple[_Loop, Value, Value] | None) -> None:
        kernel = self.kernel
        if kernel.in_bulk and row:
            loop, first, end = row
            panel = Panel(self.context, self._moved(offsets, first, loop.side), self.lanes, [])
            return panel.store_in_bulk(kernel.outputs[0], self.b.binary("sub", end, first))
        slots = ROW_LANES // len(points(self.lanes + self.unrolled)) if row else 1
        scans = any(pace.in_register for each in kernel.stretches for pace in each.paces)
        style = Merging if kernel.merges else Scanning if scans else Folding
        folding = style(self.context, self.lanes, self.unrolled, slots)
        if kernel.state:
            with self._parallel(offsets, row) as place:
                folding.start(*place)
        for stretch in kernel.stretches:
            with ExitStack() as stack:
                outer = offsets
                for axis in reversed(stretch.loops):
                    outer = stack.enter_context(self._reduced(outer, axis))
                for pace in stretch.paces:
                    with self._reduced(outer, pace.loop) as at, self._parallel(at, row) as place:
                        folding.step(stretch, pace, self._sides(pace.unrolled), *place)
        if kernel.outputs:
            with self._parallel(offsets, row) as place:
                folding.finish(*place)
