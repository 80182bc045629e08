"""A scheduled box as a kernel, and the arguments that make that kernel do this box."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from math import inf, prod
from typing import NamedTuple, cast

from sima_kernels.caching import cached_property
from sima_kernels.ir.access import Buffer
from sima_kernels.ir.expr import Check
from sima_kernels.ir.lengths import Blocks
from sima_kernels.planner import costs
from sima_kernels.planner.arguments import Arguments, Number, RunTimeCount, Slot
from sima_kernels.planner.box import Box
from sima_kernels.planner.code import Code, Table, Tables
from sima_kernels.planner.kernel import (
    INNER_LOOPS,
    Beside,
    Hint,
    Kernel,
    Lookahead,
    Operand,
    Strips,
)
from sima_kernels.planner.lanes import MIN_LANES
from sima_kernels.planner.lookahead import Prefetch
from sima_kernels.planner.lookups import lookups
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.picks import picks
from sima_kernels.planner.routines import RoutineKernel
from sima_kernels.planner.schedule import Loop, Run, Schedule, SegmentLoops, Style, dim_of, stepping
from sima_kernels.planner.windows import permutes
from sima_kernels.spec.dtypes import UINT8
from sima_kernels.spec.strides import Dim

# Strides up to this are compiled into a panel, so that neighbouring rows can share a load.
NEAR_BYTES = 256
# So is a distance up to this between two operands that move together.
TAP_BYTES = 64
# What the last vector of a longer row skips is passed at run time, which costs it next to nothing.
LONG_ROW = 64


class Call(NamedTuple):
    """A job as the executor sees it. With `blocks`, it has `tasks` for each of those."""

    kernel: Kernel | RoutineKernel
    arguments: list[int]
    tasks: int
    blocks: Blocks | None = None
    nanoseconds: float = 0


class Job:
    def __init__(
        self,
        box: Box,
        schedule: Schedule[int],
        machine: Machine,
        prefetches: Sequence[Prefetch] = (),
        *,
        in_place: bool = False,
        fetched: Collection[Buffer] = (),
    ) -> None:
        self.box, self.schedule, self.machine, self.in_place = box, schedule, machine, in_place
        self.tables, self.fetched = Tables(box), fetched
        replaced = lookups(box, self.tables)
        if schedule.style in (Style.MAP, Style.ACROSS, Style.ROW) and box.is_indexed:
            replaced |= picks(box, schedule, machine)
            replaced = permutes(box, schedule, machine, self.tables, replaced)
        merges = schedule.style is Style.ALONG
        self.code = Code(
            box, box.body if merges else box.body._replace(other=(), merged=()), replaced
        )
        self.lookahead = {
            self.tables.append(Table(s.buffer, dict(zip(box.bands, s.strides)), s.offset)): s
            for s in prefetches
        }
        self.nanoseconds = costs.nanoseconds(box, schedule, machine)

    @property
    def lanes(self) -> int:
        return costs.lanes(self.schedule)

    @property
    def buffers(self) -> list[Buffer]:
        own = (node.access.buffer for node in self.box.operands)
        return [*filter(None, own), *(table.buffer for table in self.tables.all), *self.box.counts]

    @cached_property
    def kernel(self) -> Kernel:
        """It depends neither on the threads nor on where the buffers lie."""
        kernel = self.call(1, 1, lambda check: 0).kernel
        assert isinstance(kernel, Kernel)
        return kernel

    def call(self, threads: int, tasks: int, number_of: Callable[[Check], int]) -> Call:
        """The job in about `tasks` tasks for each band."""
        box, schedule, binder = self.box, self.schedule, _Binder(self)
        add = binder.arguments.add
        idle = stepping(Dim(1, (0,) * len(box.operands)), 1)
        loops = [*schedule.loops, *[idle] * (INNER_LOOPS - len(schedule.loops))]
        inner = loops[:INNER_LOOPS]
        outer = loops[INNER_LOOPS:] + [stepping(dim, 1) for dim in box.bands]
        assert all(loop.step == 1 for loop in outer), "an outer loop would skip elements"
        lengths = costs.strip_lengths(box, schedule, loops, self.machine, threads, tasks)
        counts = [-(-loop.trips // length) for loop, length in zip(inner, lengths)]
        operands = binder.operands()
        kernel = Kernel(
            machine=self.machine,
            code=tuple(self.code.instructions),
            body=self.code.body,
            constants=tuple(
                add(number_of(value) if isinstance(value, Check) else value)
                for value in self.code.constants
            ),
            operands=operands,
            windows=tuple(self.tables.windows),
            lookahead=tuple(
                Lookahead(k, each.pace, add(each.scratch.offset), each.doublings)
                for k, each in self.lookahead.items()
            ),
            schedule=binder.schedule(replace(schedule, loops=tuple(inner))),
            strips=tuple(Strips(add(length), add(count)) for length, count in zip(lengths, counts)),
            outer_loops=binder.arguments.add_rows(
                1 + len(operands), [(loop.trips, *binder.strides(loop)) for loop in outer]
            ),
            in_place=self.in_place,
        )
        counts += [loop.trips for loop in outer if not isinstance(loop.trips, Blocks)]
        return Call(kernel, binder.arguments.values, prod(counts), box.blocks, self.nanoseconds)


class _Binder:
    """Decides which of a job's numbers are compiled in, and passes the others as arguments."""

    def __init__(self, job: Job) -> None:
        self.job, self.box, self.arguments = job, job.box, Arguments()
        whole = [dim_of(loop) for loop in job.schedule.unrolled if loop.trips == 1]
        others = [dim for dim in self.box.dims + self.box.bands if dim not in whole]
        others += [dim for dims in self.box.reduced or () for dim in dims]
        count, buffers = len(self.box.operands), [table.buffer for table in job.tables.all]
        self.followed = [*map(self._followed, range(count))]
        self.followed += [count + buffers.index(buffer) for buffer in buffers]
        # A choice that changes only along unrolled loops is made while compiling.
        self.settled = {k for k in self.box.choices if not any(dim.strides[k] for dim in others)}

    def _followed(self, operand: int) -> int:
        """The first operand that moves as this one does and lies near it, as a filter's taps do.

        They then share one address, which spares the loop a register for each.
        """
        own, offsets = self.box.access(operand), self.box.offsets
        if own.buffer is None or own.packed:
            return operand
        # A filter's weights lie a row apart, and the length of that row seldom changes.
        near = inf if own.buffer.constant is not None else TAP_BYTES
        return next(
            k
            for k, other in enumerate(node.access for node in self.box.operands)
            if (other.buffer, other.strides, other.packed) == (own.buffer, own.strides, False)
            # It shares the other's strides, which are compiled in only as whole elements.
            and self.box.pitch(k) == self.box.pitch(operand)
            and (k == operand or abs(offsets[k] - offsets[operand]) <= near)
        )

    def _base(self, buffer: Buffer) -> Slot | None:
        """All constants lie in one base, and most other buffers have their own."""
        key = "constants" if buffer.constant is not None else buffer
        return None if buffer.is_scratch else self.arguments.add(buffer.base or 0, shared_as=key)

    def _hint(self, operand: int) -> tuple[Hint, Number]:
        about = self.box, self.job.schedule, self.job.machine, operand
        hint, is_fetched = costs.hint(*about), self.box.access(operand).buffer in self.job.fetched
        if hint is Hint.NONE or (hint is Hint.PREFETCH and is_fetched):
            return Hint.NONE, 0
        # This distance depends on the pitch. It is passed, so that all pitches share a kernel.
        if operand and (distance := costs.later_row_distance(self.box, self.job.schedule, operand)):
            return hint, self.arguments.add(distance)
        return hint, costs.prefetch_distance(*about)

    def operands(self) -> tuple[Operand, ...]:
        job, add, found = self.job, self.arguments.add, []
        for k, node in enumerate(self.box.operands):
            buffer, offset = node.access.buffer, self.box.offsets[k]
            if buffer is None:
                found.append(Operand(node.type, None, offset if k in self.settled else add(offset)))
                continue
            base, followed = self._base(buffer), self.followed[k]
            start: Slot | Beside = Beside(followed, offset - self.box.offsets[followed])
            if followed == k:
                start = add(offset + buffer.offset * (8 if node.access.packed else 1))
            access = node.access
            found.append(
                Operand(access.type, base, start, access.packed, access.plane, *self._hint(k))
            )
        for k, (buffer, _, offset) in enumerate(job.tables.all, len(found)):
            start = (
                add(buffer.offset + offset)
                if self.followed[k] == k
                else Beside(self.followed[k], offset)
            )
            found.append(Operand(UINT8, self._base(buffer), start, by_trip=True))
        return tuple(found)

    def strides(self, loop: Loop[int]) -> tuple[int, ...]:
        dim = dim_of(loop)
        return loop.strides + tuple(table.strides.get(dim, 0) for table in self.job.tables.all)

    def _is_compiled_in(self, operand: int, stride: int) -> bool:
        """Whether a stride within the panel is."""
        access = self.box.access(operand)
        if access.buffer is None:
            return abs(stride) <= 1
        if access.packed:
            return abs(stride) <= 8 * NEAR_BYTES
        row, spare = divmod(abs(stride), self.box.pitch(operand))
        is_shared = self.job.machine.shares_kernels and row > MIN_LANES
        return abs(stride) <= NEAR_BYTES and not spare and not is_shared

    def _is_innermost(self, loop: Loop[int]) -> bool:
        schedule = self.job.schedule
        runs = [run.loop for segment in schedule.segments for run in segment.runs]
        return loop in (runs or schedule.loops[:1])

    def _strides(self, loop: Loop[int], *, in_panel: bool) -> tuple[Number, ...]:
        apart = self.job.schedule.rows_apart and loop in self.job.schedule.unrolled[-1:]
        is_innermost = self._is_innermost(loop)

        def is_fixed(k: int, stride: int) -> bool:
            if k >= len(self.box.operands):  # Most tables never move.
                moves = self.job.tables.all[k - len(self.box.operands)].strides
                return not moves or (in_panel and stride == 0)
            if apart:
                return stride == 0
            # If LLVM sees a stride of 0, it finds a row's address or a scale's reciprocal once.
            # An indexed operand gains nothing by it, and one row would need a kernel of its own.
            if stride == 0 and (
                self.box.blocks or (is_innermost and not self.box.operands[k].args)
            ):
                return True
            return k in self.settled or (in_panel and self._is_compiled_in(k, stride))

        found: list[Number] = []
        for k, stride in enumerate(self.strides(loop)):
            if self.followed[k] != k:
                found.append(found[self.followed[k]])
            else:
                found.append(stride if is_fixed(k, stride) else self.arguments.add(stride))
        return tuple(found)

    def _one_step(self, loops: tuple[Loop[int], ...]) -> tuple[Loop[Number], ...]:
        """Loops of a panel, as the panel sees them."""
        return tuple(Loop(loop.step, self._strides(loop, in_panel=True), 1, 0, 0) for loop in loops)

    def _counted(self, loop: Loop[int]) -> Loop[Number]:
        add = self.arguments.add
        strides = self._strides(loop, in_panel=loop.step > 1 or loop in self.job.schedule.panel)
        ended_by = None
        if isinstance(blocks := loop.trips, Blocks):
            count = blocks.length.buffer
            ended_by = RunTimeCount(
                add(count.base or 0), add(count.offset), blocks.rows, add(blocks.within)
            )
        return Loop(loop.step, strides, add(loop.trips), add(loop.first), add(loop.last), ended_by)

    def _run(self, run: Run[int]) -> Run[Number]:
        is_long = run.inside and dim_of(run.inside[0]).extent > LONG_ROW
        is_passed = run.skipped and (self.job.machine.shares_kernels or is_long)
        skipped = self.arguments.add(run.skipped) if is_passed else run.skipped
        return Run(self._counted(run.loop), self._one_step(run.inside), skipped)

    def schedule(self, given: Schedule[int]) -> Schedule[Number]:
        segments = tuple(
            SegmentLoops(
                tuple(map(self._run, runs)),
                tuple(map(self._counted, outer)),
            )
            for runs, outer in given.segments
        )
        # Everything but the loops is compiled in as it is.
        return replace(
            cast(Schedule[Number], given),
            lanes=self._one_step(given.lanes),
            unrolled=self._one_step(given.unrolled),
            loops=tuple(map(self._counted, given.loops)),
            segments=segments,
        )
