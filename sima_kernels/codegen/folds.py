"""A panel's accumulators: their start, their steps and the stores that follow. A map has none."""

from collections.abc import Sequence
from math import gcd
from typing import cast

from sima_kernels.caching import cached_property
from sima_kernels.codegen import shuffles
from sima_kernels.codegen.arithmetic import scalar_type
from sima_kernels.codegen.builder import Value, Variable, constant, word
from sima_kernels.codegen.context import Context, Offsets
from sima_kernels.codegen.footprints import Vector
from sima_kernels.codegen.panel import Panel, lane_vectors
from sima_kernels.codegen.shortcuts import opaque
from sima_kernels.ir.expr import ordered_after
from sima_kernels.ir.fold import Update
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.arguments import Number
from sima_kernels.planner.kernel import ROW_LANES
from sima_kernels.planner.schedule import Loop, Run, Style, padded, points

State = list[Value]
_PAIRWISE = Op.ADD, Op.MAXIMUM, Op.MINIMUM


def _line(count: int) -> tuple[tuple[int, ...], ...]:
    return tuple((lane,) for lane in range(count))


class _Across:
    """Each lane is one result. In the style ROW many panels have accumulators at the same time,
    and `turn` says which panel this is."""

    def __init__(self, context: Context) -> None:
        self.context, self.b, self.body = context, context.b, context.kernel.body
        self.schedule = schedule = context.kernel.schedule
        self.vectors = [
            Vector(lanes, position)
            for lanes in lane_vectors(context.kernel)
            for position in points(schedule.unrolled)
        ]
        turns = ROW_LANES // len(points(schedule.panel)) if schedule.style is Style.ROW else 1
        types = [scalar_type(context.kernel.code[number].type) for number in self.body.state]
        self._arrays = {
            vector: [self.b.stack(type, vector.width, turns) for type in types]
            for vector in self._accumulated()
        }

    def _accumulated(self) -> list[Vector]:
        return self.vectors

    def _variables(self, turn: Value) -> dict[Vector, list[Variable]]:
        return {at: [array.at(turn) for array in arrays] for at, arrays in self._arrays.items()}

    def _apply(self, results: Sequence[int], given: dict[int, Value]) -> State:
        """Instructions that depend only on the given values."""
        vector = Vector(_line(max(value.lanes for value in given.values()) or 1), ())
        still: Loop[Number] = Loop(1, (0,) * len(self.context.kernel.operands), 1, 0, 0)
        panel = Panel(self.context, [], (still,), ())
        for number, value in given.items():
            panel.bind(number, vector, value)
        return [panel.value(number, vector) for number in results]

    def start(self, offsets: Offsets, turn: Value) -> None:
        panel = Panel(self.context, offsets, self.schedule.lanes, self.schedule.unrolled)
        one_lane = self.vectors[0]._replace(lanes=self.vectors[0].lanes[:1])
        for variables in self._variables(turn).values():
            for variable, number in zip(variables, self.body.start):
                variable.set(panel.value(number, one_lane))

    def step(self, update: Update[int], run: Run[Number], offsets: Offsets, turn: Value) -> None:
        panel = Panel(
            self.context, offsets, self.schedule.lanes, self.schedule.unrolled + run.inside
        )
        visited = []
        for vector, variables in self._variables(turn).items():
            state = [variable.get() for variable in variables]
            for point in points(run.inside):
                visited.append(vector._replace(position=vector.position + point))
                state = self._next(panel, update, visited[-1], state)
            for variable, value in zip(variables, state):
                variable.set(value)
        for store in update.stores:
            written = self.context.kernel.code[store.destination].immediate
            # The steps of a scatter may write the same place, where the last must win. Its stride
            # along them is 0, and a panel always has that compiled in.
            in_turn = any(loop.strides[written] == 0 for loop in run.inside)
            for vectors in [[each] for each in visited] if in_turn else [visited]:
                panel.store(store, vectors)

    def _next(self, panel: Panel, update: Update[int], vector: Vector, state: State) -> State:
        for number, value in zip(self.body.state, state):
            panel.bind(number, vector, value)
        return [panel.value(number, vector) for number in update.state]

    def _results(self, turn: Value) -> dict[Vector, State]:
        return {at: [each.get() for each in held] for at, held in self._variables(turn).items()}

    def finish(self, offsets: Offsets, turn: Value) -> None:
        panel = Panel(self.context, offsets, self.schedule.lanes, self.schedule.unrolled)
        for vector, state in self._results(turn).items():
            for number, value in zip(self.body.state, state):
                # Or LLVM widens an argmax's every step to the int64 that it ends in.
                is_wide = value.lanes * value.bits >= 128 and value.scalar == "i32"
                panel.bind(number, vector, opaque(self.b, value) if is_wide else value)
        for store in self.body.stores:
            panel.store(store, self.vectors)


class _Along(_Across):
    """Each result has a vector of accumulators along the reduced loop, merged at the end."""

    @cached_property
    def _rows_in_register(self) -> int:
        """How many results keep their accumulators side by side, as short rows of bytes can."""
        kernel, count = self.context.kernel, self.schedule.accumulators
        runs = [run for segment in self.schedule.segments for run in segment.runs]
        are_bytes = all(kernel.code[number].type.itemsize == 1 for number in self.body.state)
        if not are_bytes or any(run.inside[0].step != count or run.skipped for run in runs):
            return 1
        return gcd(len(points(self.schedule.lanes)), kernel.machine.register_bytes // count or 1)

    def _accumulated(self) -> list[Vector]:
        rows, count = points(self.schedule.lanes), self.schedule.accumulators
        if (together := self._rows_in_register) == 1:
            return [Vector(_line(count), row) for row in rows]
        groups = (rows[first : first + together] for first in range(0, len(rows), together))
        return [
            Vector(tuple((k, *row) for row in some for k in range(count)), ()) for some in groups
        ]

    def step(self, update: Update[int], run: Run[Number], offsets: Offsets, turn: Value) -> None:
        count, length = self.schedule.accumulators, run.inside[0].step
        panel = Panel(self.context, offsets, run.inside + self.schedule.lanes, ())
        if self._rows_in_register > 1:
            for vector, variables in self._variables(turn).items():
                state = self._next(panel, update, vector, [each.get() for each in variables])
                for variable, value in zip(variables, state):
                    variable.set(value)
            return
        # A segment shorter than the accumulators goes in their last lanes.
        along = [0] * (count - length) + list(range(length))
        rows = list(self._variables(turn).items())
        # Rows in one vector take each instruction together, so that none waits for the last.
        together = max(self.context.kernel.machine.register_bytes // len(along), 1)
        for first in range(0, len(rows), together):
            some = rows[first : first + together]
            vector = Vector(tuple((k, *row.position) for row, _ in padded(some) for k in along), ())
            terms = {number: panel.value(number, vector) for number in self._terms(update)}
            for k, (_, variables) in enumerate(some):
                lanes = range(k * len(along), (k + 1) * len(along))
                self._take(update, terms, lanes, variables, run.skipped)

    def _take(
        self,
        update: Update[int],
        terms: dict[int, Value],
        lanes: range,
        variables: list[Variable],
        skipped: Number,
    ) -> None:
        """Fold some lanes of the terms into one row's accumulators, a round of those at a time."""
        b, count = self.b, self.schedule.accumulators
        before = state = [variable.get() for variable in variables]
        for first in lanes[::count]:
            given = {n: shuffles.part(b, value, first, count) for n, value in terms.items()}
            state = self._apply(update.state, given | dict(zip(self.body.state, state)))
        for variable, old, new in zip(variables, before, state):
            variable.set(b.select(self._first_lanes(skipped, old), old, new) if skipped else new)

    def _first_lanes(self, count: Number, like: Value) -> Value:
        """A mask, from a comparison in lanes as wide as those that it picks."""
        b, integer = self.b, f"i{max(like.bits, 8)}"
        limit = b.splat(b.convert("trunc", self.context.value(count), integer), like.lanes)
        return b.binary("icmp ult", b.constants(integer, range(like.lanes)), limit)

    def _terms(self, update: Update[int]) -> list[int]:
        """What an update takes from the data: the operands that do not depend on the state."""
        code, stateful = self.context.kernel.code, set(self.body.state)
        for number, instruction in enumerate(code):
            if stateful.intersection(instruction.args):
                stateful.add(number)
        reached = ordered_after(update.state, lambda n: code[n].args if n in stateful else ())
        return [n for n in reached if n not in stateful and code[n].op is not Op.LITERAL]

    def _results(self, turn: Value) -> dict[Vector, State]:
        states = padded(list(super()._results(turn).values()))
        return {self.vectors[0]: self._merged_by_pairs(states) or self._merged_by_halves(states)}

    def _merged_by_pairs(self, states: list[State]) -> State | None:
        """Merge neighbouring lanes, if the order is free and one instruction does that."""
        b, body, merged = self.b, self.body, []
        if any(update.position is not None for update in body.updates):
            return None
        for number, *operands, vectors in zip(body.merged, body.state, body.other, zip(*states)):
            op, type, args, _ = self.context.kernel.code[number]
            shortcut = self.context.target.shortcut(Op.PAIRWISE, vectors[0].scalar, 0)
            if not shortcut or op not in _PAIRWISE or set(args) != set(operands):
                return None
            value = shuffles.join(b, vectors)
            for _ in range(self.schedule.accumulators.bit_length() - 1):
                value = cast(Value, shortcut.emit(b, op, type, value))
            width = self.vectors[0].width
            merged.append(shuffles.part(b, value, 0, width) if width else b.lane(value, 0))
        return merged

    def _merged_by_halves(self, states: list[State]) -> State:
        """Merge the halves of each result's lanes, packing two vectors into one while there are."""
        b, body, half = self.b, self.body, self.schedule.accumulators // 2
        while half:
            alone: list[Sequence[Value | None]] = [[None] * len(body.state)]
            pairs = list(zip(states[::2], [*states[1::2], *alone]))
            lanes = states[0][0].lanes * min(len(states), 2)
            states = []
            for first, second in pairs:
                given = {}
                for numbers, upper in ((body.state, 0), (body.other, 1)):
                    picks = [lane for lane in range(lanes) if lane // half % 2 == upper]
                    for number, a, other in zip(numbers, first, second):
                        picked = b.shuffle(a, other, picks)
                        given[number] = picked if len(picks) > 1 else b.lane(picked, 0)
                states.append(self._apply(body.merged, given))
            half //= 2
        # Several vectors are left if there are more results than each has accumulators.
        return [shuffles.join(b, vectors) for vectors in zip(*states)] if states[1:] else states[0]


class _Scan(_Across):
    """One result, whose accumulator is in every lane of a vector along the scanned loop."""

    def _accumulated(self) -> list[Vector]:
        return [Vector(_line(self.schedule.accumulators), ())]

    def step(self, update: Update[int], run: Run[Number], offsets: Offsets, turn: Value) -> None:
        ((carry,),) = self._variables(turn).values()
        panel = Panel(self.context, offsets, run.inside, ())
        if run.inside:
            return self._scan(update, panel, carry)
        carry.set(*self._next(panel, update, self.vectors[0], [self.b.lane(carry.get(), 0)]))
        for store in update.stores:
            panel.store(store, self.vectors)

    def _scan(self, update: Update[int], panel: Panel, carry: Variable) -> None:
        """Log steps: each lane is combined with the one 1, 2, 4... below it."""
        b, count, term = self.b, self.schedule.accumulators, update.term
        (state,), (combined,), vector = self.body.state, update.state, Vector(_line(count), ())
        assert term is not None

        def combine(earlier: Value, later: Value) -> Value:
            return self._apply([combined], {state: earlier, term: later})[0]

        def shifted(values: Value, distance: int, fill: Value) -> Value:
            return b.shuffle(fill, values, range(count - distance, 2 * count - distance))

        scanned, identity = panel.value(term, vector), panel.value(self.body.start[0], vector)
        for power in range(count.bit_length() - 1):
            scanned = combine(shifted(scanned, 1 << power, identity), scanned)
        before = carry.get()
        inclusive = combine(before, scanned)
        # From `scanned`, so that the next vector waits for one combination and no shuffle.
        carry.set(combine(before, b.shuffle(scanned, None, [count - 1] * count)))
        panel.bind(state, vector, shifted(inclusive, 1, before))
        panel.bind(combined, vector, inclusive)
        for store in update.stores:
            panel.store(store, [vector])


class _Sparse(_Across):
    """One result. A vector of conditions becomes a word, and each bit that is set takes a step."""

    def step(self, update: Update[int], run: Run[Number], offsets: Offsets, turn: Value) -> None:
        b, context, (along,) = self.b, self.context, run.inside
        assert update.when is not None
        panel = Panel(context, offsets, run.inside, ())
        conditions = panel.value(update.when, Vector(_line(along.step), ()))
        bits = b.convert("zext", b.bitcast(conditions, f"i{along.step}", 0), "i64")
        left = b.variable(
            b.binary("and", bits, b.binary("shl", word(-1), context.value(run.skipped)))
        )
        with b.when(b.binary("icmp ne", left.get(), 0)), b.repeat() as again:
            bits = left.get()
            lane = b.intrinsic("cttz", bits, constant("i1", 1))
            at = [b.scaled_sum(x, lane, context.stride(along, k)) for k, x in enumerate(offsets)]
            super().step(update, Run(run.loop), at, turn)
            left.set(b.binary("and", bits, b.binary("sub", bits, 1)))
            again.set(b.binary("icmp ne", left.get(), 0))


def accumulators_for(context: Context) -> _Across:
    kinds = {Style.ALONG: _Along, Style.SCAN: _Scan, Style.SPARSE: _Sparse}
    return kinds.get(context.kernel.schedule.style, _Across)(context)
