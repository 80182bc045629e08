"""A kernel's function: the odometer over units, the inner loops, and the fold."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from sima_kernels.codegen.arithmetic import scalar_type
from sima_kernels.codegen.builder import Builder, Value, Variable, word
from sima_kernels.codegen.cells import Vector
from sima_kernels.codegen.panel import Context, Panel, Side, lane_groups, points
from sima_kernels.codegen.target import Target
from sima_kernels.planner.kernel import ROW_LANES, Axis, Kernel, Pace, Record, Stretch

_ATTRIBUTES = (
    'noinline nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" "no-builtins"'
)

Offsets = list[Value]
Accumulators = dict[Vector, list[Variable]]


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
        self.vectors = [
            Vector(lanes, position)
            for lanes in lane_groups(self.context, self.lanes)
            for position in points(self.unrolled)
        ]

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
            row = ranges.pop(0) if self.kernel.keeps_row else None
            with ExitStack() as stack:
                for each in reversed(ranges):
                    offsets, _ = stack.enter_context(self._parallel(offsets, each))
                self._body(offsets, row)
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
        b, kernel = self.b, self.kernel
        slots = ROW_LANES // len(points(self.lanes + self.unrolled)) if row else 1
        types = [scalar_type(kernel.code[number].type) for number in kernel.state]
        arrays = {at: [b.stack(type, at.width, slots) for type in types] for at in self.vectors}

        @contextmanager
        def each_panel(offsets: Offsets) -> Iterator[tuple[Offsets, Accumulators]]:
            with self._parallel(offsets, row) as (inner, slot):
                yield inner, {at: [each.at(slot) for each in arrays[at]] for at in self.vectors}

        if kernel.state:
            with each_panel(offsets) as (inner, accumulators):
                panel = Panel(self.context, inner, self.lanes, self.unrolled)
                for vector, variables in accumulators.items():
                    for variable, number in zip(variables, kernel.start):
                        variable.set(panel.value(number, vector))
        for stretch in kernel.stretches:
            with ExitStack() as stack:
                outer = offsets
                for axis in reversed(stretch.loops):
                    outer = stack.enter_context(self._reduced(outer, axis))
                for pace in stretch.paces:
                    step = self._scan_in_register if pace.in_register else self._fold_steps
                    with self._reduced(outer, pace.loop) as moved, each_panel(moved) as place:
                        step(stretch, pace, *place)
        if kernel.outputs:
            with each_panel(offsets) as (inner, accumulators):
                self._finish(inner, accumulators)

    def _finish(self, offsets: Offsets, accumulators: Accumulators) -> None:
        panel = Panel(self.context, offsets, self.lanes, self.unrolled)
        for number, instruction in enumerate(self.kernel.code):
            if instruction.op == "result":
                for vector, variables in accumulators.items():
                    panel.bind(number, vector, variables[instruction.value].get())
        for output in self.kernel.outputs:
            panel.store(output, self.vectors)

    def _fold_steps(
        self, stretch: Stretch, pace: Pace, offsets: Offsets, accumulators: Accumulators
    ) -> None:
        taps = self._sides(pace.unrolled)
        panel = Panel(self.context, offsets, self.lanes, self.unrolled + taps)
        visited = []
        for vector, variables in accumulators.items():
            state = [variable.get() for variable in variables]
            for tap in points(taps):
                visited.append(at := vector._replace(position=vector.position + tap))
                for number, value in zip(self.kernel.state, state):
                    panel.bind(number, at, value)
                state = [panel.value(number, at) for number in stretch.state]
            for variable, value in zip(variables, state):
                variable.set(value)
        for output in stretch.outputs:
            panel.store(output, visited)

    def _scan_in_register(
        self, stretch: Stretch, pace: Pace, offsets: Offsets, accumulators: Accumulators
    ) -> None:
        """MLX's `simd_scan` and `simd_exclusive_scan`: combine with the lane 1, 2, 4... below."""
        b, lanes, term = self.b, self._sides(pace.unrolled), stretch.term
        assert term is not None
        ((carry,),), (state,), (combined,) = accumulators.values(), self.kernel.state, stretch.state
        vector = Vector(tuple(points(lanes)), ())
        count = vector.width

        def combine(earlier: Value, later: Value) -> Value:
            step = Panel(self.context, offsets, lanes, [])
            step.bind(state, vector, earlier)
            step.bind(term, vector, later)
            return step.value(combined, vector)

        def shifted(values: Value, distance: int, fill: Value) -> Value:
            return b.shuffle(fill, values, range(count - distance, 2 * count - distance))

        panel = Panel(self.context, offsets, lanes, [])
        scanned, identity = panel.value(term, vector), panel.value(self.kernel.start[0], vector)
        for power in range(count.bit_length() - 1):
            scanned = combine(shifted(scanned, 1 << power, identity), scanned)
        before = b.splat(carry.get(), count)
        inclusive = combine(before, scanned)
        carry.set(b.lane(inclusive, count - 1))
        panel.bind(state, vector, shifted(inclusive, 1, before))
        panel.bind(combined, vector, inclusive)
        for output in stretch.outputs:
            panel.store(output, [vector])
