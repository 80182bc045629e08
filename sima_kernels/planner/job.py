"""A scheduled box as a kernel, and the run-time numbers that make it do this box."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, prod
from typing import Any, Literal

from sima_kernels.caching import cached_property
from sima_kernels.ir.evaluate import byte_sources, tabulate
from sima_kernels.ir.expr import Check, Expr, cost, walk
from sima_kernels.ir.nest import Store
from sima_kernels.planner.kernel import (
    INNER_LOOPS,
    ROW_LANES,
    Axis,
    Instruction,
    Kernel,
    Operand,
    Output,
    Pace,
    Record,
    Stretch,
    table_cost,
)
from sima_kernels.planner.schedule import LANES, Schedule, Span
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import BOOL, UINT8
from sima_kernels.spec.strides import Dim, merged

# Strides up to this are compiled in, which lets neighbouring rows share a load or a store.
NEAR_BYTES = 256
# Jobs that move more than this leave the second-level cache, and are worth prefetching for.
PREFETCH_BYTES = 1_500_000
# Outputs of jobs that move more than this cannot stay in any cache, so they are stored around it.
STREAM_BYTES = 45_000_000
TABLE_MIN_ELEMENTS = 4096
# The bytes of a transposed operand that a strip keeps in the first-level cache.
STRIP_BYTES = 16 << 10


@dataclass(eq=False)
class Buffer:
    """Memory that kernels address: `offset` bytes into the base numbered `base`."""

    size: int = 0
    base: int = -1
    offset: int = 0
    constant: Array | None = None


class Job:
    def __init__(self, plan: Schedule) -> None:
        self.plan, self.box = plan, plan.box
        self.tables: list[Buffer] = []
        # Numbers, and checks, which the program numbers.
        self.arguments: list[int | Check] = []
        self._code: list[Instruction] = []
        self._numbers: dict[Expr, int] = {}
        self._encode()

    @property
    def buffers(self) -> list[Buffer | None]:
        return [access.buffer for access in self.box.operands] + self.tables

    @cached_property
    def elements(self) -> int:
        return self.box.points * self.box.steps

    @cached_property
    def bytes_moved(self) -> int:
        return round(sum(map(self.box.traffic, self.box.in_memory())))

    @cached_property
    def nanoseconds(self) -> float:
        """A rough time on one thread, which only decides how the work is shared."""
        in_register = any(run.in_register for sweep in self.plan.sweeps for run in sweep.runs)
        lanes = 4 if in_register else min(prod(span.count for span in self.plan.lanes), LANES)
        lanes = max(lanes, min(self.plan.merges, LANES))
        work = cost(self.box.roots) / max(len(self.box.reduced), 1) + 4 * self.plan.transposes
        return max(
            self.bytes_moved / 100, (not self.plan.in_bulk) * self.elements * work / (10 * lanes)
        )

    def _encode(self) -> None:
        merges = self.box.fold.merged if self.box.fold and self.plan.merges else ()
        nodes = walk([*self.box.roots, *merges])
        looked_up = self._worth_a_table(nodes)
        for node in nodes:
            args = tuple(self._numbers[arg] for arg in node.args)
            self._numbers[node] = self._emit(
                Instruction(node.op, node.type, args, self._value(node))
            )
            if node in looked_up:
                source = looked_up[node]
                detail = (len(self.buffers), cost([node]))
                self.tables.append(Buffer(constant=tabulate(node, source)))
                args = (self._numbers[node], self._numbers[source])
                self._numbers[node] = self._emit(
                    Instruction("either", node.type, args, ("table", detail))
                )

    def _emit(self, instruction: Instruction) -> int:
        self._code.append(instruction)
        return len(self._code) - 1

    def _number(self, state: Expr) -> int:
        """An accumulator's instruction, which no expression need have used."""
        if state not in self._numbers:
            self._numbers[state] = self._emit(Instruction(state.op, state.type, (), None))
        return self._numbers[state]

    def _value(self, node: Expr) -> Any:
        if node.op in ("argument", "checked"):
            self.arguments.append(node.value)
            return len(self.arguments) - 1
        if node.op == "result":
            return node.value[1]
        return self.box.numbers.get(node, node.value)

    def _worth_a_table(self, nodes: Sequence[Expr]) -> dict[Expr, Expr]:
        """The longest chains on one loaded byte. The generator decides if a lookup is faster."""
        if self.elements < TABLE_MIN_ELEMENTS or self.box.has_run_time_offsets():
            return {}
        sources = byte_sources(self.box.roots)
        ends = [arg for node in nodes if node not in sources for arg in node.args]
        return {
            node: sources[node]
            for node in (*self.box.roots, *ends)
            if node in sources
            and node.type is not BOOL
            and cost([node]) >= table_cost(node.type.itemsize)
        }

    def _strides(self, dim: Dim) -> tuple[int, ...]:
        return dim.strides + (0,) * len(self.tables)

    def _axis(self, span: Span, *, compiled_in: bool = True) -> Axis:
        def known(operand: int, stride: int) -> int | None:
            access = self.box.operands[operand]
            whole = access.packed or access.buffer is None or stride % self.box.unit(operand) == 0
            near = abs(stride) <= NEAR_BYTES * (8 if access.packed else 1)
            if access.buffer is None:
                near = abs(stride) <= 1
            return stride if compiled_in and whole and near else None

        strides = tuple(known(*each) for each in enumerate(span.dim.strides))
        return Axis(span.count, strides + (0,) * len(self.tables))

    def _outputs(self, stores: Sequence[Store]) -> tuple[Output, ...]:
        return tuple(
            Output(
                self.box.numbers[access],
                self._numbers[value],
                None if access.run_time_offset is None else self._numbers[access.run_time_offset],
            )
            for access, value in stores
        )

    @cached_property
    def _loops(self) -> list[Span]:
        loops = self.plan.loops
        idle = Span(Dim(1, (0,) * len(self.box.operands)), 1)
        return loops + [idle] * (INNER_LOOPS - len(loops))

    @cached_property
    def kernel(self) -> Kernel:
        plan, box, fold = self.plan, self.box, self.box.fold
        state = tuple(map(self._number, fold.state)) if fold else ()
        other = tuple(map(self._number, fold.other)) if fold and plan.merges else ()
        stretches = tuple(
            Stretch(
                tuple(self._numbers[value] for value in update.state),
                self._outputs(update.stores),
                None if update.term is None else self._numbers[update.term],
                tuple(
                    Pace(
                        self._axis(run.loop, compiled_in=run.loop.count > 1),
                        tuple(map(self._axis, run.unrolled)),
                        run.in_register,
                        run.skipped,
                    )
                    for run in sweep.runs
                ),
                tuple(self._axis(Span(dim, 1), compiled_in=False) for dim in sweep.loops),
            )
            for (_, update), sweep in zip(fold.segments if fold else (), plan.sweeps)
        )
        zeros_after = None
        if plan.zeros_after:
            run, count = plan.zeros_after
            zeros_after = (run and [span.dim for span in plan.panel].index(run), count)
        operands = [
            Operand(access.type, access.buffer is not None, access.packed, access.plane)
            for access in box.operands
        ]
        return Kernel(
            tuple(self._code),
            (*operands, *[Operand(UINT8, True, False, 1)] * len(self.tables)),
            len(self.arguments),
            tuple(map(self._axis, plan.lanes)),
            tuple(map(self._axis, plan.unrolled)),
            tuple(
                self._axis(span, compiled_in=span in plan.panel)
                for span in self._loops[:INNER_LOOPS]
            ),
            self._outputs(box.stores),
            tuple(self._numbers[value] for value in fold.start) if fold else (),
            state,
            plan.merges,
            other,
            tuple(map(self._number, fold.merged)) if fold and plan.merges else (),
            stretches,
            plan.keeps_row,
            plan.in_bulk,
            zeros_after,
            self._traffic(),
        )

    def _traffic(self) -> Literal["cached", "prefetched", "streamed"]:
        box, panel = self.box, self.plan.panel
        if self.bytes_moved < PREFETCH_BYTES or box.has_run_time_offsets() or self.plan.in_bulk:
            return "cached"
        output = box.operands[0]
        if (
            self.bytes_moved < STREAM_BYTES
            or box.fold
            or not panel
            or output.packed
            or output.plane > 1
        ):
            return "prefetched"
        # Streaming pays only if whole cache lines are written, in aligned pieces.
        run = merged(Dim(dim.extent, dim.strides[:1]) for dim in box.dims)[0]
        steps = [span.count * span.dim.strides[0] for span in self.plan.loops[:2]]
        steps += [dim.strides[0] for dim in box.dims if dim.strides[0] >= 64]
        whole = run.strides[0] == output.type.itemsize and run.extent >= 4096
        return "streamed" if whole and not any(step % 16 for step in steps) else "prefetched"

    def _strips(self, threads: int, rounds: int) -> list[int]:
        """How many trips of each inner loop make one unit of work."""
        plan, loops = self.plan, self._loops[:INNER_LOOPS]
        all_trips = prod(span.trips for span in self._loops)
        wanted = max(all_trips / rounds, 1)
        strips: list[int] = []
        for level, span in enumerate(loops):
            most = ceil(wanted)
            if level == 0 and plan.keeps_row:
                pieces = -(-threads * span.trips // all_trips)
                most = min(ROW_LANES // prod(s.count for s in plan.panel), -(-span.trips // pieces))
            elif plan.transposes and not plan.sweeps and loops[1] in plan.unrolled:
                # A strip of the lanes' loop at a time, across the whole of the other.
                if level == 0:
                    row_bytes = min(loops[1].dim.extent, 64)
                    share = max(int(wanted / loops[1].trips), 256 // span.count)
                    most = min(STRIP_BYTES // (span.count * row_bytes), share)
                elif level == 1:
                    # Threads that share short output rows take each other's cache lines.
                    shares_rows = loops[0].trips * span.trips == all_trips and abs(
                        span.dim.strides[0]
                    ) > abs(loops[0].dim.strides[0])
                    most = (
                        -(-span.trips // threads)
                        if shares_rows and span.trips >= 2 * threads
                        else span.trips
                    )
            pieces = -(-span.trips // max(most, 1))
            strips.append(-(-span.trips // pieces))
            wanted /= strips[-1]
        return strips

    def words(
        self, threads: int, rounds: int, check_number: Callable[[Check], int]
    ) -> tuple[list[int], int]:
        """The kernel's `words`, and how many units they divide the job into: about `rounds`."""
        words: list[int] = []
        offsets = self.box.offsets + [0] * len(self.tables)
        for buffer, offset, operand in zip(self.buffers, offsets, self.kernel.operands):
            start = buffer.offset * (8 if operand.packed else 1) if buffer else 0
            words += [buffer.base if buffer else 0, start + offset]
        for value in self.arguments:
            bits = check_number(value) if isinstance(value, Check) else value
            words.append(bits - (bits >> 63 << 64))

        def record(dim: Dim, trips: int = 1, strip: int = 1, bound: int = 0) -> int:
            strips = -(-trips // strip)
            words.extend((*Record(trips, strip, strips, bound), *self._strides(dim)))
            return strips

        for span in self.plan.panel:
            record(span.dim)
        units = 1
        for span, strip in zip(self._loops, self._strips(threads, rounds)):
            units *= record(span.dim, span.trips, strip, span.dim.extent - span.count)
        for sweep in self.plan.sweeps:
            for dim in sweep.loops:
                record(dim, dim.extent)
            for run in sweep.runs:
                record(run.loop.dim, run.trips, bound=run.first)
                for span in run.unrolled:
                    record(span.dim)
        words.append(len(self._loops) - INNER_LOOPS)
        for span in self._loops[INNER_LOOPS:]:
            units *= record(span.dim, span.trips)
        return words, units
