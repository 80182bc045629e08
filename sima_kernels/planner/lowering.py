"""Turning stored nests into passes of jobs, through the workspace only where one pass cannot do."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby
from math import inf
from typing import NamedTuple

from sima_kernels.errors import KernelError
from sima_kernels.ir import storage
from sima_kernels.ir.access import Buffer
from sima_kernels.ir.expr import Expr, ordered_after
from sima_kernels.ir.fold import Store
from sima_kernels.ir.index import CannotFuse, Index, boxes
from sima_kernels.ir.lengths import length_of
from sima_kernels.ir.nest import (
    Effect,
    Formula,
    Location,
    Nest,
    Procedure,
    Routine,
    Statement,
    Use,
    mapped,
    sources_first,
)
from sima_kernels.planner import narrow_tiles
from sima_kernels.planner.bands import FEW_BANDS, in_bands
from sima_kernels.planner.box import make_box
from sima_kernels.planner.estimates import estimate
from sima_kernels.planner.fusion import Stored, cuts, fuse, stored_sources
from sima_kernels.planner.job import Job
from sima_kernels.planner.lookahead import lookahead
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.padding import schedule_all
from sima_kernels.planner.placement import Evaluation, Placement, own_placement
from sima_kernels.planner.routines import RoutineJob
from sima_kernels.planner.scheduling import schedule, whole_bytes
from sima_kernels.spec.tensor import TensorSpec

# Enough for two nested tilings clipped on every axis. More means that they do not nest.
MAX_BOXES = 160
_LAST_RESORT_BOXES = 4096
# Past this many kernels for one nest, storing an operand saves seconds of compiling. Each segment
# of a fold counts as two more.
MAX_KERNELS = 28
# Finding bands takes time for each phase, and a softmax inside a decoder needs fewer than this.
MAX_PHASES = 8
# A band is the least that a thread can take, so long ones must be many enough to share.
MAX_BAND_NANOSECONDS = 25_000
# Another pass is not worth a gain of less than this.
BRIEF_NANOSECONDS = 1000
# Estimates are rough, so fusion is undone only for one that is this many times better.
CLEAR_GAIN = 1.1
# Estimates know no caches, in which bands gain. A sum down columns, one column a band, still loses.
CLEAR_GAIN_OVER_BANDS = 1.5


class Group(NamedTuple):
    """Jobs that advance together: the phases of bands, or boxes whose outputs interleave.

    Those then write a cache line at one time, and from one thread.
    """

    jobs: list[Job]
    in_bands: bool = False


class Intermediate(NamedTuple):
    """A nest that is stored although it is not an output."""

    nest: Nest
    reason: str
    in_scratch: bool = False


@dataclass
class Pass:
    """Groups that need nothing from each other. Every thread finishes a pass before the next."""

    groups: list[Group] = field(default_factory=list)
    routines: list[RoutineJob] = field(default_factory=list)
    intermediates: list[Intermediate] = field(default_factory=list)
    written: set[Buffer] = field(default_factory=set)

    @property
    def jobs(self) -> list[Job]:
        return [job for group in self.groups for job in group.jobs]

    @property
    def buffers(self) -> list[Buffer]:
        return [b for jobs in (self.jobs, self.routines) for job in jobs for b in job.buffers]


def _copy(nest: Nest) -> Nest:
    return mapped(lambda value: value, nest)


def _is_computed(nest: Nest) -> bool:
    return isinstance(nest, Formula | Procedure | Routine)


def _writes_raw(nest: Nest) -> bool:
    return isinstance(nest, Routine) or (isinstance(nest, Procedure) and nest.writes_raw)


class Lowering:
    def __init__(
        self,
        inputs: Sequence[tuple[Nest, TensorSpec]],
        outputs: Sequence[tuple[Nest, TensorSpec]],
        machine: Machine,
    ) -> None:
        self.passes: list[Pass] = []
        self._machine = machine
        self._placed = {
            nest: Placement(Buffer(base=k), spec) for k, (nest, spec) in enumerate(inputs)
        }
        lengths = (length_of(nest.shape) for nest in sources_first([n for n, _ in outputs]))
        self._counts = {length.count: length.buffer for length in lengths if length}
        for count, buffer in self._counts.items():
            self._placed[count] = own_placement(count)._replace(buffer=buffer)
        results, wanted = [], {}
        for base, (nest, spec) in enumerate(outputs, len(inputs)):
            if isinstance(nest, Procedure) and nest.holds and spec.is_row_major and not spec.offset:
                # The bytes of a tensor in some layout are that tensor, which bands can compute.
                spec, nest = nest.holds, nest.sources[0][0]
            raw = _writes_raw(nest) and not spec.is_row_major
            if narrow_tiles.are_too_narrow(nest, spec):
                wanted[nest] = narrow_tiles.REASON
            copied = raw or not _is_computed(nest) or nest in self._placed or nest in wanted
            results.append(_copy(nest) if copied else nest)
            self._placed[results[-1]] = Placement(Buffer(base=base), spec)
        # The fused nests that turned out to be better stored, and why.
        self._cuts: dict[Nest, str] = dict(wanted)
        given = dict(self._placed)
        self._lower(results)
        if self._cuts != wanted:
            # Known from the start, they can be computed in bands, and change what else is fused.
            self.passes, self._placed = [], given
            self._lower(results)

    def _lower(self, results: list[Nest]) -> None:
        stored = fuse(results, dict(self._cuts))
        for nest in (nest for each in stored for nest in each.nests if nest not in self._placed):
            self._placed[nest] = own_placement(nest)
        computed = [
            each for each in stored if _is_computed(each.nests[0]) and each.nests[0].elements
        ]
        banded = self._find_bands(stored, computed)
        phases = {phase for producers, _ in banded.values() for phase in producers}
        for each in computed:
            if each in banded:
                self._add_bands(each, *banded[each])
            elif each not in phases:
                self._compute(each)

    def _find_bands(
        self, stored: list[Stored], computed: list[Stored]
    ) -> dict[Stored, tuple[list[Stored], list[Group]]]:
        """For each nest that is computed in bands, its producers and its groups of phases."""
        by_nest = {nest: each for each in stored for nest in each.nests}
        readers: dict[Stored, set[Stored]] = {each: set() for each in stored}
        for each in computed:
            for source in stored_sources(each, by_nest):
                readers[source].add(each)
        waiting = [each for each in computed if isinstance(each.nests[0], Formula)]
        found = {}
        while waiting:
            root = waiting.pop()
            private = self._private_producers(root, waiting, readers)
            # A single value, such as the whole tensor's maximum, may belong before the bands.
            spread = [each for each in private if each.nests[0].elements > 1]
            attempts = [private, self._private_producers(root, spread[::-1], readers)]
            for producers in filter(None, attempts if spread != private else attempts[:1]):
                with suppress(CannotFuse):
                    found[root] = producers, self._bands(root, producers)
                    waiting = [each for each in waiting if each not in producers]
                    break
        return found

    def _private_producers(
        self, root: Stored, candidates: list[Stored], readers: dict[Stored, set[Stored]]
    ) -> list[Stored]:
        """The candidates that only `root` needs, each before those it reads."""
        found = [root]
        for each in reversed(candidates):
            internal = all(self._placed[nest].buffer.base is None for nest in each.nests)
            length = length_of(each.nests[0].shape)
            alike = length is length_of(root.nests[0].shape) and each.nests[0] not in self._counts
            if internal and alike and readers[each] and readers[each] <= set(found):
                found.append(each)
            if len(found) == MAX_PHASES:
                break
        return found[1:]

    def _bands(self, root: Stored, producers: list[Stored]) -> list[Group]:
        machine, groups = self._machine, []
        for found in in_bands(root, producers, self._placed, machine):
            parts = [part for box in found for part in whole_bytes(box)]
            streams = lookahead(parts, machine)
            jobs = [
                Job(part, schedule(part, machine), machine, streams.get(k, ()))
                for k, part in enumerate(parts)
            ]
            groups.append(Group(jobs, in_bands=True))
        counts = [group.jobs[0].box.band_count for group in groups]
        times = [sum(job.nanoseconds for job in g.jobs) / n for g, n in zip(groups, counts)]
        if sum(counts) < FEW_BANDS // 2 and max(times) > MAX_BAND_NANOSECONDS:
            raise CannotFuse("its few bands could not be shared among threads")
        jobs = [job for group in groups for job in group.jobs]
        self._require_few_kernels(jobs, 4 * len(producers))
        banded = estimate(jobs)
        if banded.wasted > max(BRIEF_NANOSECONDS, banded.total * (1 - 1 / CLEAR_GAIN_OVER_BANDS)):
            phases = [(each.nests, self._draft(each.nests)) for each in (root, *producers)]
            if CLEAR_GAIN_OVER_BANDS * sum(_time_of(whole) for _, whole in phases) < banded.total:
                raise CannotFuse("its bands would leave vectors partly empty")
            if any(self._best_cut(nests, whole) for nests, whole in phases):
                raise CannotFuse("a phase is better cut in two")
        return groups

    def _add_bands(self, root: Stored, producers: list[Stored], groups: list[Group]) -> None:
        paddings = [
            job
            for nest in root.nests
            for job in self._jobs([nest], [], self._placed[nest], MAX_BOXES)
        ]
        self._add(Pass(groups + _interleaved(paddings)), root)
        self.passes[-1].intermediates += [
            Intermediate(nest, each.reason, in_scratch=True)
            for each in reversed(producers)
            for nest in each.nests
        ]

    def _compute(self, stored: Stored, *, may_copy_output: bool = True) -> None:
        """Try ever more copying: of one fused nest, the output, tiled sources, and all it reads."""
        nest = stored.nests[0]
        for source in self._read_as_bytes(stored.nests):
            self._store_row_major(source, "its reader needs its bytes in row-major order")
        if isinstance(nest, Routine):
            self._add(Pass(routines=[RoutineJob(nest, self._placed, self._machine)]), stored)
            return
        limit = MAX_BOXES + len(nest.sources)
        try:
            ordered = self._ordered_jobs(stored.nests, limit)
        except CannotFuse as obstacle:
            jobs, reason = None, str(obstacle)
        else:
            jobs = [job for each in ordered for job in each]
            reason = "fused, it would leave vectors partly empty, or fill them lane by lane"
        if cut := self._best_cut(stored.nests, jobs):
            self._cuts[cut] = reason
            self._store_row_major(cut, reason)
            self._compute(stored, may_copy_output=may_copy_output)
            return
        if jobs is not None:
            self._add_in_order(ordered, stored)
            return
        if len(stored.nests) > 1:
            for each in stored.nests:
                self._compute(Stored([each], stored.reason))
            return
        target = self._placed[nest]
        if target.spec.strides is None and may_copy_output:
            copy = _copy(nest)
            self._placed |= {nest: own_placement(nest), copy: target}
            self._compute(Stored([nest], reason))
            self._compute(Stored([copy], stored.reason), may_copy_output=False)
            return
        tiled = [
            each
            for each in self._reached(stored.nests)
            if each in self._placed and self._placed[each].spec.strides is None
        ]
        for source in tiled:
            self._store_row_major(source, reason)
        if tiled and not (reason := self._attempt(stored, limit)):
            return
        for source, _ in nest.sources:
            self._store_row_major(source, reason)
        if reason := self._attempt(stored, _LAST_RESORT_BOXES):
            problem = f"cannot compute a tensor of shape {nest.shape}, because {reason}"
            raise KernelError("unsupported", "", f"{problem}; use simpler layouts or access maps")

    def _reached(self, nests: Sequence[Nest]) -> list[Nest]:
        """The nests that are fused into these, and the stored ones that they read."""

        def fused_sources(nest: Nest) -> list[Nest]:
            return [] if nest in self._placed else [source for source, _ in nest.sources]

        return ordered_after(
            [source for nest in nests for source, _ in nest.sources], fused_sources
        )

    def _fused(self, nests: Sequence[Nest]) -> list[Nest]:
        return [each for each in self._reached(nests) if each not in self._placed]

    def _read_as_bytes(self, nests: Sequence[Nest]) -> list[Nest]:
        readers = [*nests, *self._fused(nests)]
        return [source for each in readers for source, use in each.sources if use is Use.RAW]

    def _store_row_major(self, nest: Nest, reason: str) -> None:
        """Have a nest in row-major order from here on."""
        if nest in self._placed and self._placed[nest].spec.is_row_major:
            return
        stored = _copy(nest) if nest in self._placed else nest
        self._placed[stored] = own_placement(stored)
        if stored is nest and nest.elements:
            self._compute(Stored([nest], reason))
        elif nest.elements and (
            failure := self._attempt(Stored([stored], reason), _LAST_RESORT_BOXES)
        ):
            raise KernelError("unsupported", "", f"cannot copy {nest.shape}, because {failure}")
        self._placed[nest] = self._placed[stored]

    def _attempt(self, stored: Stored, limit: int) -> str:
        """Add the passes that compute these nests as they stand, or give the reason against it."""
        try:
            self._add_in_order(self._ordered_jobs(stored.nests, limit), stored)
        except CannotFuse as reason:
            return str(reason)
        return ""

    def _ordered_jobs(self, nests: Sequence[Nest], limit: int) -> list[list[Job]]:
        """The jobs of these nests as they stand. Each list must finish before the next begins."""
        target = self._placed[nests[0]]
        statements = nests[0].statements if isinstance(nests[0], Procedure) else None
        if statements is None:
            ordered = [self._jobs(nests, None, target, limit)]
            for nest in nests[1:]:
                ordered[0] += self._jobs([nest], [], self._placed[nest], limit)
        else:
            orders = sorted({0, *(each.order for each in statements)})
            ordered = [
                self._jobs(nests, [s for s in statements if s.order == k], target, limit, k == 0)
                for k in orders
            ]
        if limit < _LAST_RESORT_BOXES:
            regions = len(storage.padding(target.spec)) + len(statements or [None])
            self._require_few_kernels(chain(*ordered), regions + len(nests[0].sources))
        return ordered

    def _draft(self, nests: Sequence[Nest]) -> list[Job] | None:
        """The jobs that these nests would have as they stand, if they can be computed so."""
        try:
            return [*chain(*self._ordered_jobs(nests, MAX_BOXES))]
        except CannotFuse:
            return None

    def _best_cut(self, nests: Sequence[Nest], jobs: Sequence[Job] | None) -> Nest | None:
        """The fused nest whose storing saves most time, or without `jobs` makes some possible."""
        candidates = cuts(nests, self._fused(nests))
        total, wasted = estimate(jobs) if jobs is not None and candidates else (inf, inf)
        best, least = None, total / CLEAR_GAIN
        for cut in candidates:
            # Most plans waste too little to repay a store and a load, and draft no other loops.
            trip = 2 * cut.elements * cut.type.itemsize / self._machine.bytes_per_nanosecond
            if jobs is not None and total - wasted + max(trip, BRIEF_NANOSECONDS) > least:
                continue
            self._placed[cut] = own_placement(cut)
            time = _time_of(self._draft([cut]))
            if time < least and (time := time + _time_of(self._draft(nests))) < least:
                best, least = cut, time
            del self._placed[cut]
        return best

    def _jobs(
        self,
        nests: Sequence[Nest],
        statements: Sequence[Statement] | None,
        target: Placement,
        limit: int,
        pads: bool = True,
    ) -> list[Job]:
        """The jobs of some statements, or with None of the nests' elements, and of the padding."""

        def elements(at: Index) -> Sequence[Effect]:
            return Evaluation(self._placed).stores(nests, [self._placed[n] for n in nests], at)

        def statement(each: Statement, at: Index) -> Sequence[Effect]:
            return each.body(at, target.write, *Evaluation(self._placed).readers(nests[0]))

        def write_raw(at: Index, value: Expr, raw: Location) -> Store[Expr]:
            return storage.store(target.buffer, raw, value)

        found = []
        if statements is None:
            for loops, effects in boxes("i", nests[0].shape, elements, limit):
                found.append(make_box(loops, effects, self._machine))
        grids = [(each, partial(statement, each)) for each in statements or ()]
        for each in storage.padding(target.spec) if pads else ():
            grids.append((each, partial(each.body, write=write_raw)))
        for each, body in grids:
            for loops, effects in boxes("i", each.extents, body, limit):
                found.append(make_box(loops, effects, self._machine, is_padding=each.is_padding))
        return [Job(*each, self._machine) for each in schedule_all(found, self._machine)]

    def _require_few_kernels(self, jobs: Iterable[Job], expected: int) -> None:
        kernels = {job.kernel for job in jobs if not job.box.is_remainder}
        effort = sum(1 + 2 * len(kernel.schedule.segments) for kernel in kernels)
        if len(kernels) > 1 and effort > MAX_KERNELS + expected:
            raise CannotFuse(f"it would take {len(kernels)} kernels, which are slow to compile")

    def _add_in_order(self, ordered: list[list[Job]], stored: Stored) -> None:
        for jobs in filter(None, ordered):
            self._add(Pass(_interleaved(jobs)), stored)

    def _add(self, work: Pass, stored: Stored) -> None:
        if not self.passes or self.passes[-1].written.intersection(work.buffers):
            self.passes.append(Pass())
        last = self.passes[-1]
        last.groups += work.groups
        last.routines += work.routines
        for nest in stored.nests:
            buffer = self._placed[nest].buffer
            if buffer.base is None and not any(buffer in each.written for each in self.passes):
                last.intermediates.append(Intermediate(nest, stored.reason))
            last.written.add(buffer)


def _time_of(jobs: Sequence[Job] | None) -> float:
    return inf if jobs is None else estimate(jobs).total


def _interleaved(jobs: list[Job]) -> list[Group]:
    """The jobs, grouped where the ranges of bytes that they write overlap."""
    groups: list[Group] = []
    for _, same_buffer in groupby(jobs, lambda job: (job.buffers[0], job.box.blocks)):
        end = -inf
        for job in sorted(same_buffer, key=lambda job: job.box.written_range()):
            low, high = job.box.written_range()
            if low >= end:
                groups.append(Group([]))
            groups[-1].jobs.append(job)
            end = max(end, high)
    return groups
