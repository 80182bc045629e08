"""Drafting the jobs of stored nests, and weighing them against those with less fusion.

A draft changes nothing, so the planner can make several and keep one.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from math import inf
from typing import NamedTuple

from sima_kernels.ir import storage
from sima_kernels.ir.expr import Expr, ordered_after
from sima_kernels.ir.fold import Store
from sima_kernels.ir.index import CannotFuse, Index, boxes
from sima_kernels.ir.nest import Effect, Formula, Joined, Location, Nest, Procedure, Statement
from sima_kernels.planner.box import Box, make_box
from sima_kernels.planner.costs import CACHE_LINE
from sima_kernels.planner.estimates import estimate
from sima_kernels.planner.fusion import SPARE_COST, cuts
from sima_kernels.planner.job import Job
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.padding import schedule_all
from sima_kernels.planner.placement import Evaluation, Placement, long_rows_together, own_placement
from sima_kernels.planner.schedule import N, Schedule

# Enough for two nested tilings clipped on every axis. More means that they do not nest.
MAX_FUSED_BOXES = 160
LAST_RESORT_BOXES = 4096
# Past this many kernels for one nest, storing an operand saves seconds of compiling.
MAX_KERNELS = 28
# Another pass is not worth a gain of less than this.
BRIEF_NANOSECONDS = 1000
# Estimates are rough, so fusion is undone only for one that is this many times better.
CLEAR_GAIN = 1.1


class Cut(NamedTuple):
    """A fused nest to store, and the time of it and its readers then.

    If that counts on a second cut, it includes a margin for the estimates' roughness.
    """

    nest: Nest
    nanoseconds: float


class Drafter(NamedTuple):
    """Nests in `placed` are read from memory, and all others are fused into their readers."""

    placed: Mapping[Nest, Placement]
    machine: Machine

    def jobs(self, nests: Sequence[Nest], limit: int) -> list[list[Job]]:
        """The jobs of these nests. Each list must finish before the next begins.

        Raises `CannotFuse` past `limit` boxes, and for too many kernels except as the last resort.
        """
        first, target = nests[0], self.placed[nests[0]]
        statements = first.statements if isinstance(first, Procedure) else None
        if statements is None:
            jobs = self._scheduled(self._element_boxes(nests, limit) + self._padding(first, limit))
            ordered = [jobs + self.padding_jobs(nests[1:], limit)]
        else:
            ordered = []
            for order in sorted({0, *(each.order for each in statements)}):
                due = [each for each in statements if each.order == order]
                found = [box for each in due for box in self._statement_boxes(first, each, limit)]
                found += self._padding(first, limit) if order == 0 else []
                ordered.append(self._scheduled(found))
        if limit < LAST_RESORT_BOXES:
            regions = len(storage.padding(target.spec)) + len(statements or [None])
            require_few_kernels(chain(*ordered), regions + len(first.sources))
        return ordered

    def padding_jobs(self, nests: Sequence[Nest], limit: int) -> list[Job]:
        return [job for nest in nests for job in self._scheduled(self._padding(nest, limit))]

    def draft(self, nests: Sequence[Nest]) -> list[Job] | None:
        """All the jobs of these nests, or None if they cannot be computed as they stand."""
        try:
            return [*chain(*self.jobs(nests, MAX_FUSED_BOXES))]
        except CannotFuse:
            return None

    def best_cut(
        self, nests: Sequence[Nest], jobs: Sequence[Job] | None, *, looks_ahead: bool = True
    ) -> Cut | None:
        """The fused nest whose storing saves most time, or without `jobs` makes some possible.

        If the best gains only a little, it may still pay with a second cut, as a resize's two
        passes do before a transpose.
        """
        candidates = cuts(nests, self.fused(nests))
        total, wasted = estimate(jobs) if jobs is not None and candidates else (inf, inf)
        best, least, to_beat = None, total, total / CLEAR_GAIN
        for cut in candidates:
            # Most plans waste too little to repay a store and a load, and draft no other loops.
            trip = 2 * cut.elements * cut.type.itemsize / self.machine.bytes_per_nanosecond
            floor = total - wasted + max(trip, BRIEF_NANOSECONDS)
            wastes_little = floor > min(least, to_beat)
            if jobs is not None and wastes_little and not _saves_more(cut, self.fused([cut]), jobs):
                continue
            apart = self._storing(cut)
            time = time_of(apart.draft([cut]))
            if time < least and (time := time + time_of(apart.draft(nests))) < least:
                best, least = cut, time
        if best and least >= to_beat and looks_ahead:
            twice = sum(map(self._storing(best)._time_with_a_cut, ([best], nests)))
            least = twice * CLEAR_GAIN  # Two cuts need the margin twice.
        return Cut(best, least) if best and least < to_beat else None

    def _storing(self, nest: Nest) -> "Drafter":
        return Drafter({**self.placed, nest: own_placement(nest)}, self.machine)

    def _time_with_a_cut(self, nests: Sequence[Nest]) -> float:
        jobs = self.draft(nests)
        cut = self.best_cut(nests, jobs, looks_ahead=False)
        return cut.nanoseconds if cut else time_of(jobs)

    def reached(self, nests: Sequence[Nest]) -> list[Nest]:
        """The nests that are fused into these, and the stored ones that they read."""

        def fused_sources(nest: Nest) -> list[Nest]:
            return [] if nest in self.placed else [source for source, _ in nest.sources]

        return ordered_after(
            [source for nest in nests for source, _ in nest.sources], fused_sources
        )

    def fused(self, nests: Sequence[Nest]) -> list[Nest]:
        return [each for each in self.reached(nests) if each not in self.placed]

    def _element_boxes(self, nests: Sequence[Nest], limit: int) -> list[Box]:
        targets = [self.placed[nest] for nest in nests]

        def stores(at: Index) -> Sequence[Effect]:
            return Evaluation(self.placed).stores(nests, targets, at)

        rows = long_rows_together(nests, self.placed)
        found = boxes("i", nests[0].shape, stores, limit, long_rows=rows)
        return [make_box(loops, effects, self.machine) for loops, effects in found]

    def _statement_boxes(self, nest: Nest, statement: Statement, limit: int) -> list[Box]:
        def body(at: Index) -> Sequence[Effect]:
            readers = Evaluation(self.placed).readers(nest)
            return statement.body(at, self.placed[nest].write, *readers)

        return self._boxes(statement, body, limit)

    def _padding(self, nest: Nest, limit: int) -> list[Box]:
        target = self.placed[nest]

        def write_raw(at: Index, value: Expr, raw: Location) -> Store[Expr]:
            return storage.store(target.buffer, raw, value)

        return [
            box
            for each in storage.padding(target.spec)
            for box in self._boxes(each, partial(each.body, write=write_raw), limit)
        ]

    def _boxes(
        self, statement: Statement, body: Callable[[Index], Sequence[Effect]], limit: int
    ) -> list[Box]:
        return [
            make_box(loops, effects, self.machine, is_padding=statement.is_padding)
            for loops, effects in boxes("i", statement.extents, body, limit)
        ]

    def _scheduled(self, found: list[Box]) -> list[Job]:
        return [Job(box, chosen, self.machine) for box, chosen in schedule_all(found, self.machine)]


def _saves_more(nest: Nest, fused: Sequence[Nest], jobs: Iterable[Job]) -> bool:
    """Whether storing it may save more than the instructions that estimates count as wasted.

    Bytes are cheaper to shuffle than the floats that they come from, or than the windows of an
    index. An index may also repeat costly arithmetic, or read every part of a concatenation.
    """
    is_joined = isinstance(nest, Formula) and isinstance(nest.pattern, Joined)
    is_costly = sum(each.cost for each in (nest, *fused)) > SPARE_COST
    from_floats = any(source.type.is_float for source, _ in nest.sources)
    if is_costly and not (from_floats or is_joined):
        return False  # Estimates make too much of the integer arithmetic that converts colours.
    is_repeated = (is_joined or is_costly) and any(job.box.is_indexed for job in jobs)
    # A few bytes, such as the colour of some padding, stay in registers anyway.
    return (nest.type.itemsize == 1 and nest.elements > CACHE_LINE) or is_repeated


def require_few_kernels(jobs: Iterable[Job], expected: int) -> None:
    """`expected` are those that no other way of computing the nest would save."""
    counted = [job for job in jobs if not job.box.is_remainder]
    # Most nests have too few jobs to matter, and making their kernels to compare them takes time.
    if sum(_effort(job.schedule) for job in counted) <= MAX_KERNELS + expected:
        return
    kernels = {job.kernel for job in counted}
    effort = sum(_effort(kernel.schedule) for kernel in kernels)
    if len(kernels) > 1 and effort > MAX_KERNELS + expected:
        raise CannotFuse(f"it would take {len(kernels)} kernels, which are slow to compile")


def _effort(schedule: Schedule[N]) -> int:
    """Of compiling, where a kernel without a fold takes 1."""
    return 1 + 2 * len(schedule.segments)


def time_of(jobs: Sequence[Job] | None) -> float:
    return inf if jobs is None else estimate(jobs).total
