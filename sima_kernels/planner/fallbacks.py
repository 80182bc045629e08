"""Adding each stored nest to the passes, through more of the workspace where it cannot be fused."""

from collections.abc import Sequence

from sima_kernels.errors import KernelError
from sima_kernels.ir.index import CannotFuse
from sima_kernels.ir.nest import Nest, Routine, Use, mapped
from sima_kernels.planner.band_choice import Banded
from sima_kernels.planner.drafts import LAST_RESORT_BOXES, MAX_FUSED_BOXES, Drafter
from sima_kernels.planner.fusion import Stored
from sima_kernels.planner.job import Job
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.passes import Intermediate, Pass, interleaved
from sima_kernels.planner.placement import Placement, own_placement
from sima_kernels.planner.routines import RoutineJob


def copy_of(nest: Nest) -> Nest:
    copy = mapped(lambda value: value, nest)
    copy.origin = nest.origin
    return copy


class PassBuilder:
    """Each nest that a fallback stores or copies gets its new place in `placed`."""

    def __init__(self, placed: dict[Nest, Placement], machine: Machine) -> None:
        self.passes: list[Pass] = []
        # The fused nests that turned out to be better stored, and why.
        self.cuts: dict[Nest, str] = {}
        self._placed = placed
        self._drafter = Drafter(placed, machine)

    def add_bands(self, root: Stored, banded: Banded) -> None:
        paddings = self._drafter.padding_jobs(root.nests, MAX_FUSED_BOXES)
        self._add(Pass(banded.groups + interleaved(paddings)), root)
        self.passes[-1].intermediates += [
            Intermediate(nest, each.reason, in_scratch=True)
            for each in reversed(banded.producers)
            for nest in each.nests
        ]

    def compute(self, stored: Stored, *, may_copy_output: bool = True) -> None:
        """Try ever more copying: of one fused nest, the output, tiled sources, and all it reads."""
        nest = stored.nests[0]
        for source in self._read_as_bytes(stored.nests):
            self._store_row_major(source, "its reader needs its bytes in row-major order")
        if isinstance(nest, Routine):
            self._add(
                Pass(routines=[RoutineJob(nest, self._placed, self._drafter.machine)]), stored
            )
            return
        limit = MAX_FUSED_BOXES + len(nest.sources)
        try:
            ordered = self._drafter.jobs(stored.nests, limit)
        except CannotFuse as obstacle:
            jobs, reason = None, str(obstacle)
        else:
            jobs = [job for each in ordered for job in each]
            reason = "fused, it would leave vectors partly empty, or fill them lane by lane"
        if cut := self._drafter.best_cut(stored.nests, jobs):
            self.cuts[cut.nest] = reason
            self._store_row_major(cut.nest, reason)
            self.compute(stored, may_copy_output=may_copy_output)
            return
        if jobs is not None:
            self._add_in_order(ordered, stored)
            return
        if len(stored.nests) > 1:
            for each in stored.nests:
                self.compute(Stored([each], stored.reason))
            return
        target = self._placed[nest]
        if target.spec.strides is None and may_copy_output:
            copy = copy_of(nest)
            self._placed |= {nest: own_placement(nest), copy: target}
            self.compute(Stored([nest], reason))
            self.compute(Stored([copy], stored.reason), may_copy_output=False)
            return
        tiled = [
            each
            for each in self._drafter.reached(stored.nests)
            if each in self._placed and self._placed[each].spec.strides is None
        ]
        for source in tiled:
            self._store_row_major(source, reason)
        if tiled and not (reason := self._attempt(stored, limit)):
            return
        for source, _ in nest.sources:
            self._store_row_major(source, reason)
        if reason := self._attempt(stored, LAST_RESORT_BOXES):
            problem = f"cannot compute a tensor of shape {nest.shape}, because {reason}"
            raise KernelError("unsupported", "", f"{problem}; use simpler layouts or access maps")

    def _read_as_bytes(self, nests: Sequence[Nest]) -> list[Nest]:
        readers = [*nests, *self._drafter.fused(nests)]
        return [source for each in readers for source, use in each.sources if use is Use.RAW]

    def _store_row_major(self, nest: Nest, reason: str) -> None:
        """Have a nest in row-major order from here on."""
        if nest in self._placed and self._placed[nest].spec.is_row_major:
            return
        stored = copy_of(nest) if nest in self._placed else nest
        self._placed[stored] = own_placement(stored)
        if stored is nest and nest.elements:
            self.compute(Stored([nest], reason))
        elif nest.elements and (
            failure := self._attempt(Stored([stored], reason), LAST_RESORT_BOXES)
        ):
            raise KernelError("unsupported", "", f"cannot copy {nest.shape}, because {failure}")
        self._placed[nest] = self._placed[stored]

    def _attempt(self, stored: Stored, limit: int) -> str:
        """Add the passes that compute these nests as they stand, or give the reason against it."""
        try:
            self._add_in_order(self._drafter.jobs(stored.nests, limit), stored)
        except CannotFuse as reason:
            return str(reason)
        return ""

    def _add_in_order(self, ordered: list[list[Job]], stored: Stored) -> None:
        for jobs in filter(None, ordered):
            self._add(Pass(interleaved(jobs)), stored)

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
