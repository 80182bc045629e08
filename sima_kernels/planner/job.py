"""A scheduled box as a kernel, and the run-time numbers that make it do this box."""

from collections.abc import Callable
from dataclasses import dataclass

from sima_kernels.caching import cached_property
from sima_kernels.ir.expr import Check
from sima_kernels.planner import tuning
from sima_kernels.planner.code import Code
from sima_kernels.planner.kernel import (
    INNER_LOOPS,
    Axis,
    Kernel,
    Operand,
    Pace,
    Record,
    Stretch,
)
from sima_kernels.planner.schedule import Schedule, Span
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import UINT8
from sima_kernels.spec.strides import Dim

# Strides up to this are compiled in, which lets neighbouring rows share a load or a store.
NEAR_BYTES = 256


@dataclass(eq=False)
class Buffer:
    """Memory that kernels address: `offset` bytes into the base numbered `base`."""

    size: int = 0
    base: int = -1
    offset: int = 0
    constant: Array | None = None


class Job:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.box = schedule, schedule.box
        fold = self.box.fold
        merging = (*fold.other, *fold.merged) if fold and schedule.merges else ()
        self.code = Code(self.box, (*fold.state, *merging) if fold else ())
        self.tables = [Buffer(constant=table) for table in self.code.tables]
        self.nanoseconds = tuning.nanoseconds(schedule)

    @property
    def buffers(self) -> list[Buffer | None]:
        return [access.buffer for access in self.box.operands] + self.tables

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

    @cached_property
    def _loops(self) -> list[Span]:
        loops = self.schedule.loops
        idle = Span(Dim(1, (0,) * len(self.box.operands)), 1)
        return loops + [idle] * (INNER_LOOPS - len(loops))

    @cached_property
    def kernel(self) -> Kernel:
        schedule, box, fold = self.schedule, self.box, self.box.fold
        code, merging = self.code, fold if schedule.merges else None
        stretches = tuple(
            Stretch(
                code.numbers(update.state),
                code.outputs(update.stores),
                code.optional(update.term),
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
            for (_, update), sweep in zip(fold.segments if fold else (), schedule.sweeps)
        )
        zeros_after = None
        if schedule.zeros_after:
            run, count = schedule.zeros_after
            zeros_after = (run and [span.dim for span in schedule.panel].index(run), count)
        operands = [
            Operand(
                each.type,
                each.buffer is not None,
                each.packed,
                each.plane,
                tuning.traffic(schedule, k),
            )
            for k, each in enumerate(box.operands)
        ]
        return Kernel(
            tuple(code.instructions),
            (*operands, *[Operand(UINT8, True, False, 1)] * len(self.tables)),
            len(code.arguments),
            tuple(map(self._axis, schedule.lanes)),
            tuple(map(self._axis, schedule.unrolled)),
            tuple(
                self._axis(span, compiled_in=span in schedule.panel)
                for span in self._loops[:INNER_LOOPS]
            ),
            code.outputs(box.stores),
            code.numbers(fold.start if fold else ()),
            code.numbers(fold.state if fold else ()),
            schedule.merges,
            code.numbers(merging.other if merging else ()),
            code.numbers(merging.merged if merging else ()),
            stretches,
            schedule.keeps_row,
            schedule.in_bulk,
            zeros_after,
        )

    def words(
        self, threads: int, rounds: int, check_number: Callable[[Check], int]
    ) -> tuple[list[int], int]:
        """The kernel's `words`, and how many units they divide the job into: about `rounds`."""
        words: list[int] = []
        offsets = self.box.offsets + [0] * len(self.tables)
        for buffer, offset, operand in zip(self.buffers, offsets, self.kernel.operands):
            start = buffer.offset * (8 if operand.packed else 1) if buffer else 0
            words += [buffer.base if buffer else 0, start + offset]
        for value in self.code.arguments:
            bits = check_number(value) if isinstance(value, Check) else value
            words.append(bits - (bits >> 63 << 64))

        def record(dim: Dim, trips: int = 1, strip: int = 1, bound: int = 0) -> int:
            strips = -(-trips // strip)
            words.extend((*Record(trips, strip, strips, bound), *self._strides(dim)))
            return strips

        for span in self.schedule.panel:
            record(span.dim)
        units = 1
        for span, strip in zip(
            self._loops, tuning.strips(self.schedule, self._loops, threads, rounds)
        ):
            units *= record(span.dim, span.trips, strip, span.dim.extent - span.count)
        for sweep in self.schedule.sweeps:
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
