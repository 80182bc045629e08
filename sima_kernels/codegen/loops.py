"""A kernel's function: from a task's number to its loops, and those around the panel."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

from sima_kernels.codegen.builder import Builder, Value, Variable, word
from sima_kernels.codegen.context import END_TASK, FIRST_TASK, PARAMETERS, Context, Offsets
from sima_kernels.codegen.folds import accumulators_for
from sima_kernels.codegen.footprints import Vector
from sima_kernels.codegen.panel import Panel
from sima_kernels.codegen.routines import write_routine
from sima_kernels.codegen.target import Target
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.arguments import Number
from sima_kernels.planner.kernel import Beside, Hint, Kernel
from sima_kernels.planner.routines import RoutineKernel
from sima_kernels.planner.schedule import Loop, Style

# Windows are prefetched this many rows ahead. Two were too few for a cold 1080p frame into tiles.
PREFETCHED_ROWS = 4


class _Strip(NamedTuple):
    """The trips of a parallel loop that one task takes."""

    loop: Loop[Number]
    first: Value
    end: Value


def kernel_source(
    kernel: Kernel | RoutineKernel, name: str, target: Target
) -> tuple[str, set[str]]:
    """The function's definition, less the word `define`, and the declarations it needs."""
    if isinstance(kernel, RoutineKernel):
        b = Builder()
        write_routine(b, kernel)
    else:
        b = Builder(in_place=kernel.in_place)
        if not kernel.machine.takes_shortcuts:
            target = replace(target, takes_shortcuts=False)
        _Writer(Context(b, target, kernel)).write()
    attributes = f'noinline nounwind "no-builtins" {target.tuning}'
    return f"i64 @{name}({PARAMETERS}) {attributes} {{\n{b.body()}\n}}", b.declarations


def trips_within(b: Builder, count: Value, rows: int, within: Value) -> tuple[Value, Value]:
    """The first trip of a loop over `Blocks`, and the one after its last."""
    first_row = b.binary("sub", count, b.binary("urem", count, within))
    return b.binary("udiv", first_row, rows), b.binary("udiv", count, rows)


class _Writer:
    def __init__(self, context: Context) -> None:
        self.context, self.b, self.kernel = context, context.b, context.kernel
        self.schedule = context.kernel.schedule

    def write(self) -> None:
        b, value = self.b, self.context.value
        with b.loop(FIRST_TASK, END_TASK, never_empty=True) as task:
            # A task's number has a digit for the strip of each inner loop, then one for each outer.
            digits, strips = b.variable(task), []
            for loop, (length, count) in zip(self.schedule.loops, self.kernel.strips):
                first = b.binary("mul", self._next_digit(digits, value(count)), value(length))
                end = b.intrinsic("umin", b.binary("add", first, value(length)), value(loop.trips))
                strips.append(_Strip(loop, first, end))
            offsets = self._outer_offsets(digits)
            row = strips.pop(0) if self.schedule.style in (Style.ROW, Style.COPY) else None
            with ExitStack() as stack:
                start = offsets
                trips: list[Value] = []
                for strip in reversed(strips):
                    offsets, trip = stack.enter_context(self._parallel(offsets, strip))
                    trips.insert(0, b.binary("add", strip.first, trip))
                if self._prefetches_windows():
                    self._prefetch_later_row(start, trips)
                if row and self.schedule.style is Style.COPY:
                    self._copy(offsets, row)
                else:
                    self._fold_and_store(offsets, row)
        if self.kernel.operands[0].hint is Hint.STREAM:
            b.line("fence seq_cst")  # Other threads must see stores that went around the cache.
        b.ret(word(0))

    def _prefetches_windows(self) -> bool:
        """A check must fail where the work reaches it, so its index is not computed early."""
        kernel = self.kernel
        is_map = self.schedule.style is Style.MAP and not kernel.body.state
        return (
            bool(kernel.windows) and is_map and kernel.machine.takes_hints and not kernel.has_checks
        )

    def _prefetch_later_row(self, offsets: Offsets, trips: list[Value]) -> None:
        """A resize skips rows, which the CPU cannot foresee. The second loop is usually theirs."""
        b = self.b
        later, carry = trips[:1], word(PREFETCHED_ROWS)
        # After a tile's last row come the first rows of the next tile.
        for loop, trip in zip(self.schedule.loops[1:], trips[1:]):
            count, ahead = self.context.value(loop.trips), b.binary("add", trip, carry)
            wraps = b.binary("icmp uge", ahead, count)
            wrapped = b.select(wraps, b.binary("sub", ahead, count), ahead)
            later.append(b.intrinsic("umin", wrapped, b.binary("sub", count, 1)))
            carry = b.convert("zext", wraps, "i64")
        for loop, trip in zip(self.schedule.loops, later):
            offsets = self._moved(offsets, loop, self._position(loop, trip), trip)
        Panel(self.context, offsets, self.schedule.lanes, self.schedule.unrolled).prefetch_windows()

    def _position(self, loop: Loop[Number], trip: Value) -> Value:
        if loop.step == 1:
            return trip
        last = self.context.value(loop.last)
        return self.b.intrinsic("umin", self.b.binary("mul", trip, loop.step), last)

    def _next_digit(self, digits: Variable, base: Value) -> Value:
        """Take the lowest digit off a number. Most bases are 1, and need no division."""
        b = self.b
        digit = b.variable(word(0))
        with b.when(b.binary("icmp ne", base, 1)):
            number = digits.get()
            digit.set(b.binary("urem", number, base))
            digits.set(b.binary("udiv", number, base))
        return digit.get()

    def _outer_offsets(self, digits: Variable) -> Offsets:
        b, context, table = self.b, self.context, self.kernel.outer_loops
        starts = [operand.offset for operand in self.kernel.operands]
        totals = {
            k: b.variable(context.value(at))
            for k, at in enumerate(starts)
            if not isinstance(at, Beside)
        }
        with b.loop(word(0), context.value(table.length)) as row:
            distance = b.binary("mul", row, 8 * len(table.columns))
            trips, *strides = (context.argument(slot, distance) for slot in table.columns)
            position = self._next_digit(digits, trips)
            for k, total in totals.items():
                total.set(b.scaled_sum(total.get(), position, strides[k]))
        return self._with_those_beside({k: total.get() for k, total in totals.items()})

    def _with_those_beside(self, offsets: dict[int, Value]) -> Offsets:
        for k, operand in enumerate(self.kernel.operands):
            if isinstance(at := operand.offset, Beside):
                offsets[k] = self.b.binary("add", offsets[at.operand], at.distance)
        return [offsets[k] for k in sorted(offsets)]

    def _moved(self, offsets: Offsets, loop: Loop[Number], position: Value, trip: Value) -> Offsets:
        moved = {
            k: self.b.scaled_sum(
                at, trip if each.by_trip else position, self.context.stride(loop, k)
            )
            for k, (at, each) in enumerate(zip(offsets, self.kernel.operands))
            if not isinstance(each.offset, Beside)
        }
        return self._with_those_beside(moved)

    @contextmanager
    def _parallel(self, offsets: Offsets, strip: _Strip | None) -> Iterator[tuple[Offsets, Value]]:
        """A strip of a parallel loop, if there is one; gives the trip's number within the strip."""
        if strip is None:
            yield offsets, word(0)
            return
        b, (loop, first, end) = self.b, strip
        if self.schedule.last_step_apart and loop is self.schedule.loops[0]:
            with self._last_step_apart(strip) as (position, trip):
                yield self._moved(offsets, loop, position, trip), b.binary("sub", trip, first)
            return
        with b.loop(first, end, never_empty=True) as trip:
            position = self._position(loop, trip)
            yield self._moved(offsets, loop, position, trip), b.binary("sub", trip, first)

    @contextmanager
    def _last_step_apart(self, strip: _Strip) -> Iterator[tuple[Value, Value]]:
        """The loop runs again for an overlapping last step, so that no load waits for a minimum."""
        b, (loop, first, end) = self.b, strip
        last, done = self.context.value(loop.last), b.variable(first)
        whole = b.intrinsic("umin", b.binary("add", b.binary("udiv", last, loop.step), 1), end)
        with b.repeat() as again:
            start = done.get()
            stop = b.select(b.binary("icmp ult", start, whole), whole, end)
            origin = b.binary("mul", start, loop.step)
            back = b.binary("sub", b.intrinsic("umin", origin, last), origin)
            with b.loop(start, stop, never_empty=True) as trip:
                yield b.scaled_sum(back, trip, loop.step), trip
            done.set(stop)
            again.set(b.binary("icmp ne", stop, end))

    @contextmanager
    def _reduced(self, offsets: Offsets, loop: Loop[Number]) -> Iterator[Offsets]:
        b, value = self.b, self.context.value
        first, end = word(0), value(loop.trips)
        if ending := loop.ended_by:
            count = b.read("i64", 0, b.offset(self.context.base(ending.base), value(ending.offset)))
            first, end = trips_within(b, count, ending.rows, value(ending.within))
        with b.loop(first, end) as trip:
            yield self._moved(offsets, loop, b.scaled_sum(value(loop.first), trip, loop.step), trip)

    def _fold_and_store(self, offsets: Offsets, row: _Strip | None) -> None:
        """With a `row` of accumulators, its loop goes inside the reduced ones."""
        body, accumulators = self.kernel.body, accumulators_for(self.context)
        if body.state:
            with self._parallel(offsets, row) as place:
                accumulators.start(*place)
        for update, segment in zip(body.updates, self.schedule.segments):
            with ExitStack() as stack:
                outer = offsets
                for loop in reversed(segment.outer):
                    outer = stack.enter_context(self._reduced(outer, loop))
                for run in segment.runs:
                    with self._reduced(outer, run.loop) as at, self._parallel(at, row) as place:
                        accumulators.step(update, run, *place)
        if body.stores:
            with self._parallel(offsets, row) as place:
                accumulators.finish(*place)

    def _copy(self, offsets: Offsets, row: _Strip) -> None:
        """A strip by memcpy, or by memset if nothing is loaded."""
        b, code, (store,) = self.b, self.kernel.code, self.kernel.body.stores
        moved = self._moved(offsets, row.loop, row.first, row.first)
        panel = Panel(self.context, moved, self.schedule.lanes, ())
        if loads := [each.immediate for each in code if each.op is Op.LOAD]:
            function, source = "memcpy.p0.p0", panel.origin(loads[0])
        else:
            value = panel.value(store.value, Vector(((0,),), ()))
            function = "memset.p0"
            source = b.convert("trunc", b.bitcast(value, f"i{value.bits}"), "i8")
        written = code[store.destination]
        size = b.binary("mul", b.binary("sub", row.end, row.first), written.type.itemsize)
        target = panel.origin(written.immediate)
        b.declarations.add(f"declare void @llvm.{function}.i64(ptr, {source.type}, i64, i1)")
        b.line(f"call void @llvm.{function}.i64({target}, {source}, {size}, i1 false)")
