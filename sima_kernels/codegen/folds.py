"""A panel's accumulators: their start, their steps and the outputs that follow. A map has none."""

from collections.abc import Sequence

from sima_kernels.codegen.arithmetic import scalar_type
from sima_kernels.codegen.builder import Value, Variable
from sima_kernels.codegen.cells import Vector
from sima_kernels.codegen.panel import Context, Panel, Side, lane_groups, points
from sima_kernels.planner.kernel import Pace, Stretch

Offsets = Sequence[Value]
State = list[Value]


def _line(count: int) -> tuple[tuple[int, ...], ...]:
    return tuple((lane,) for lane in range(count))


class Folding:
    """Each lane is one result. `slots` panels have accumulators at the same time."""

    def __init__(self, context: Context, lanes: list[Side], unrolled: list[Side], slots: int):
        self.context, self.b, self.kernel = context, context.b, context.kernel
        self.lanes, self.unrolled = lanes, unrolled
        self.vectors = [
            Vector(group, position)
            for group in lane_groups(context, lanes)
            for position in points(unrolled)
        ]
        types = [scalar_type(self.kernel.code[number].type) for number in self.kernel.state]
        self._arrays = {
            vector: [self.b.stack(type, vector.width, slots) for type in types]
            for vector in self._accumulated()
        }

    def _accumulated(self) -> list[Vector]:
        return self.vectors

    def _variables(self, slot: Value) -> dict[Vector, list[Variable]]:
        return {at: [array.at(slot) for array in arrays] for at, arrays in self._arrays.items()}

    def _apply(self, results: Sequence[int], given: dict[int, Value]) -> State:
        """Instructions that depend only on the given values."""
        vector = Vector(_line(max(value.lanes for value in given.values()) or 1), ())
        panel = Panel(self.context, [], [Side(1, [0] * len(self.kernel.operands))], [])
        for number, value in given.items():
            panel.bind(number, vector, value)
        return [panel.value(number, vector) for number in results]

    def start(self, offsets: Offsets, slot: Value) -> None:
        panel = Panel(self.context, offsets, self.lanes, self.unrolled)
        for variables in self._variables(slot).values():
            for variable, number in zip(variables, self.kernel.start):
                variable.set(
                    panel.value(number, self.vectors[0]._replace(lanes=self.vectors[0].lanes[:1]))
                )

    def step(
        self, stretch: Stretch, pace: Pace, taps: list[Side], offsets: Offsets, slot: Value
    ) -> None:
        panel = Panel(self.context, offsets, self.lanes, self.unrolled + taps)
        visited = []
        for vector, variables in self._variables(slot).items():
            state = [variable.get() for variable in variables]
            for tap in points(taps):
                visited.append(vector._replace(position=vector.position + tap))
                state = self._next(panel, stretch, visited[-1], state)
            for variable, value in zip(variables, state):
                variable.set(value)
        for output in stretch.outputs:
            panel.store(output, visited)

    def _next(self, panel: Panel, stretch: Stretch, vector: Vector, state: State) -> State:
        for number, value in zip(self.kernel.state, state):
            panel.bind(number, vector, value)
        return [panel.value(number, vector) for number in stretch.state]

    def _results(self, slot: Value) -> dict[Vector, State]:
        return {at: [each.get() for each in held] for at, held in self._variables(slot).items()}

    def finish(self, offsets: Offsets, slot: Value) -> None:
        panel, results = (
            Panel(self.context, offsets, self.lanes, self.unrolled),
            self._results(slot),
        )
        for number, instruction in enumerate(self.kernel.code):
            if instruction.op == "result":
                for vector, state in results.items():
                    panel.bind(number, vector, state[instruction.value])
        for output in self.kernel.outputs:
            panel.store(output, self.vectors)


class Merging(Folding):
    """Each result has a vector of accumulators along the reduced loop, merged at the end."""

    def _accumulated(self) -> list[Vector]:
        return [Vector(_line(self.kernel.merges), row) for row in points(self.lanes)]

    def step(
        self, stretch: Stretch, pace: Pace, taps: list[Side], offsets: Offsets, slot: Value
    ) -> None:
        b, count = self.b, self.kernel.merges
        panel = Panel(self.context, offsets, taps, self.lanes)
        # A segment shorter than the vector goes in its last lanes.
        lanes = ((0,),) * (count - taps[0].count) + _line(taps[0].count)
        picks = [lane + count * (lane >= pace.skipped) for lane in range(count)]
        for vector, variables in self._variables(slot).items():
            state = [variable.get() for variable in variables]
            following = self._next(panel, stretch, vector._replace(lanes=lanes), state)
            for variable, old, new in zip(variables, state, following):
                variable.set(b.shuffle(old, new, picks) if pace.skipped else new)

    def _results(self, slot: Value) -> dict[Vector, State]:
        """Merge the halves of each result's lanes, packing two vectors into one while there are."""
        b, kernel = self.b, self.kernel
        states, half = list(super()._results(slot).values()), kernel.merges // 2
        while half:
            alone: list[Sequence[Value | None]] = [[None] * len(kernel.state)]
            pairs = list(zip(states[::2], [*states[1::2], *alone]))
            lanes = states[0][0].lanes * min(len(states), 2)
            states = []
            for first, second in pairs:
                given = {}
                for numbers, upper in ((kernel.state, 0), (kernel.other, 1)):
                    picks = [lane for lane in range(lanes) if lane // half % 2 == upper]
                    for number, a, other in zip(numbers, first, second):
                        picked = b.shuffle(a, other, picks)
                        given[number] = picked if len(picks) > 1 else b.lane(picked, 0)
                states.append(self._apply(kernel.merged, given))
            half //= 2
        return {self.vectors[0]: states[0]}


class Scanning(Folding):
    """One result, whose accumulator is in every lane of a vector along the scanned loop."""

    def _accumulated(self) -> list[Vector]:
        paces = (pace for stretch in self.kernel.stretches for pace in stretch.paces)
        return [Vector(_line(max(pace.loop.count for pace in paces)), ())]

    def step(
        self, stretch: Stretch, pace: Pace, taps: list[Side], offsets: Offsets, slot: Value
    ) -> None:
        ((carry,),) = self._variables(slot).values()
        panel = Panel(self.context, offsets, taps, [])
        if pace.in_register:
            return self._scan(stretch, panel, carry)
        carry.set(*self._next(panel, stretch, self.vectors[0], [self.b.lane(carry.get(), 0)]))
        for output in stretch.outputs:
            panel.store(output, self.vectors)

    def _scan(self, stretch: Stretch, panel: Panel, carry: Variable) -> None:
        """MLX's `simd_scan` and `simd_exclusive_scan`: combine with the lane 1, 2, 4... below."""
        b, count, term = self.b, panel.sides[0].count, stretch.term
        (state,), (combined,), vector = self.kernel.state, stretch.state, Vector(_line(count), ())
        assert term is not None

        def combine(earlier: Value, later: Value) -> Value:
            return self._apply([combined], {state: earlier, term: later})[0]

        def shifted(values: Value, distance: int, fill: Value) -> Value:
            return b.shuffle(fill, values, range(count - distance, 2 * count - distance))

        scanned, identity = panel.value(term, vector), panel.value(self.kernel.start[0], vector)
        for power in range(count.bit_length() - 1):
            scanned = combine(shifted(scanned, 1 << power, identity), scanned)
        before = carry.get()
        inclusive = combine(before, scanned)
        # From `scanned`, so that the next vector waits for one combination and no shuffle.
        carry.set(combine(before, b.shuffle(scanned, None, [count - 1] * count)))
        panel.bind(state, vector, shifted(inclusive, 1, before))
        panel.bind(combined, vector, inclusive)
        for output in stretch.outputs:
            panel.store(output, [vector])
