"""Find the edits that explain one output's mismatches, by running each corrected spec.

Where the elements lie is settled apart from what is done to them. Each placement that is worth a
try is refined: conventions are changed one at a time, and the scale and the zero point are
fitted, for as long as that helps. Of all trials, the simplest that no other beats is the answer.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from sima_kernels.diagnose import fitting, frames, heads, lineage, shuffles, tails
from sima_kernels.diagnose.case import Case
from sima_kernels.diagnose.conventions import convention_edits
from sima_kernels.diagnose.edits import Edit, Edits, applied
from sima_kernels.diagnose.evidence import FitQuality, assessed
from sima_kernels.diagnose.findings import Finding, Trial, conclude, unbeaten
from sima_kernels.diagnose.lineage import Site
from sima_kernels.diagnose.measure import OutputError, is_constant, measure
from sima_kernels.diagnose.readings import reading_edits, reversible_axes, spare_block_edits
from sima_kernels.diagnose.screening import Screen
from sima_kernels.diagnose.stepping import Stepper

MAX_REFINED = 2  # The placements of one batch that are refined.
MAX_CHANGES = 4  # The times that one of them has a convention changed.


def spare_blocks(part: Case, tolerance: float) -> Finding:
    """For an output that matches, though a buffer may be too long: blocks of padding at its end."""
    if not part.misfit():
        return Finding(is_settled=True)
    chosen = tuple(spare_block_edits(part))
    if (edited := applied(part, chosen)).misfit():
        return Finding()
    return Finding([Trial(chosen, assessed(edited, tolerance))], is_settled=True)


class Search:
    def __init__(self, case: Case, before: OutputError, tolerance: float, deadline: float) -> None:
        self._case, self._before = replace(case, stepper=Stepper()), before
        self._tolerance, self._deadline = tolerance, deadline
        self._trials: dict[object, Trial | None] = {}

    def run(self) -> Finding:
        # Any scale that flattens the output would explain a constant.
        if is_constant(self._before.golden):
            return Finding()
        self._try_placements([()])
        swaps = [(edit,) for edit in heads.swap_edits(self._case, self._part(()).pipeline)]
        for batch in self._placements(swaps):
            if self._is_over():
                break
            self._try_placements(batch)
        self._try_stale_tails()
        return conclude([*filter(None, self._trials.values())], self._before)

    def _placements(self, swaps: Sequence[Edits]) -> Iterator[Sequence[Edits]]:
        """Batches of ways to place the elements, the likeliest first."""
        part = self._part(())
        joins = [(edit,) for edit in heads.join_edits(part.pipeline)]
        yield joins
        # An order that puts most heads right leaves only the others to be read anew.
        if (best := self._best()) and best.placement in joins:
            yield from self._readings(best.placement)
        yield swaps
        yield [(edit,) for edit in frames.placement_edits(part)]
        is_whole = self._before.name in self._case.pipeline.outputs
        yield [(edit,) for edit in shuffles.shuffle_edits(part, with_output=is_whole)]
        yield from self._readings(())
        output = Site(self._before.name, self._before.spec)
        if is_whole and part.pipeline.steps:
            axes = reversible_axes(output.spec)
            yield [(shuffles.reversal_edit(part.pipeline, output, axis),) for axis in axes]
        for swap in swaps:
            yield from self._readings(swap)
        if not part.misfit():
            yield [(edit,) for edit in tails.cut_edits(part, self._before)]

    def _readings(self, placed: Edits) -> Iterator[Sequence[Edits]]:
        """Other readings of each buffer. What helps for one is kept for the next."""
        if self._is_over():
            return
        case, part = applied(self._case, placed), self._part(placed)
        result = measure(part.resized(), self._tolerance) if placed else self._before
        # A frame's bytes are placed by the frame, not by a layout.
        framed = frames.frames_of(part)
        sites = [site for site in lineage.input_sites(part.pipeline) if site.tensor not in framed]
        if part.goldens[result.name].stored and part.pipeline.steps:
            # The side that holds codes is the one in doubt.
            holds_codes = all(result.spec.type.bits <= site.spec.type.bits for site in sites)
            sites.insert(0 if holds_codes else len(sites), Site(result.name, result.spec))
        for site in sites:
            screen = Screen(part, site, result, self._deadline)
            found: list[Edits] = []
            if not screen.is_scored and (best := self._best()) and best.fit.is_noise:
                continue
            for readings in screen.batches():
                batch = [(*placed, *reading_edits(case, part, site, it)) for it in readings]
                found += batch
                yield batch
                if self._is_over():
                    return
            if (best := self._best()) is None:
                # Nothing can run until every buffer is read at its size.
                placed = found[0] if found else placed
            elif best.placement in found:
                placed = best.placement

    def _try_stale_tails(self) -> None:
        """These come last, since leaving elements out would hide any other fault in them."""
        if (best := self._best()) is None or not best.fit.mismatches:
            return
        # A line that was fitted to stale values as well is of no use.
        kept = tuple(edit for edit in best.edits if edit.uncertainty is None)
        if self._tried(kept):
            part = self._part(kept)
            result = measure(part, self._tolerance)
            for edit in tails.stale_edits(part, result, only_if_exact=best.fit.is_noise):
                if not edit.excludes(kept):
                    self._ranked([(*kept, edit)])

    def _is_over(self) -> bool:
        """Noise ends the search only once elements have moved: a smooth picture hides a shift."""
        best = self._best()
        is_done = best and (not best.fit.mismatches or (best.fit.is_noise and best.placement))
        return bool(is_done) or time.monotonic() > self._deadline

    def _try_placements(self, placements: Iterable[Edits]) -> None:
        for placement, fit in self._ranked(placements)[:MAX_REFINED]:
            best = self._best()
            if not (best and best.fit.is_noise and best.fit.beats(fit)):
                self._refine(placement, fit)

    def _refine(self, chosen: Edits, reached: FitQuality) -> None:
        """Take the best change of one convention, again and again. It may undo an earlier one."""
        options: list[Edit] = []
        for _ in range(MAX_CHANGES):
            trial = self._tried(chosen)
            if trial is None or not trial.fit.mismatches:
                return
            part = self._part(chosen)
            offered = convention_edits(part, measure(part, self._tolerance))
            options += [edit for edit in offered if not edit.excludes(options)]
            ranked = self._ranked(
                (*(kept for kept in chosen if not edit.excludes([kept])), edit)
                for edit in options
                if edit not in chosen
            )
            if not ranked or not ranked[0][1].beats(reached):
                return
            chosen, reached = ranked[0]

    def _ranked(self, options: Iterable[Edits]) -> list[tuple[Edits, FitQuality]]:
        """By the least error that each option gives, as it is or with its parameters fitted."""
        reached: dict[Edits, FitQuality] = {}
        for chosen in options:
            if trial := self._tried(chosen):
                reached[chosen] = trial.fit
                # Other conventions could at best tie. Other placements that tie must be known.
                if (
                    not (trial.fit.error or trial.fit.mismatches)
                    and chosen
                    and not chosen[-1].moves
                ):
                    return [(chosen, trial.fit)]
        for chosen in reached:
            for fitted in self._fitted(chosen):
                if (trial := self._tried(fitted)) and trial.fit.error < reached[chosen].error:
                    reached[chosen] = trial.fit
        return sorted(reached.items(), key=lambda it: it[1].error)

    def _fitted(self, chosen: Edits) -> Iterator[Edits]:
        best, suspects = self._best(), {name for edit in chosen for name in edit.suspects}
        is_needless = best and not best.fit.mismatches and len(best.suspects) <= len(suspects)
        if not is_needless and time.monotonic() <= self._deadline:
            for found in fitting.fitted_edits(self._part(chosen)):
                if not any(edit.excludes(chosen) for edit in found):
                    yield *chosen, *found

    def _part(self, chosen: Edits) -> Case:
        return applied(self._case, chosen).only(self._before.name)

    def _tried(self, chosen: Edits) -> Trial | None:
        key = frozenset((edit.subjects, edit.description) for edit in chosen)
        if key not in self._trials and (not chosen or time.monotonic() <= self._deadline):
            self._trials[key] = None
            try:
                if not (part := self._part(chosen)).misfit():
                    fit = assessed(part, self._tolerance)
                    self._trials[key] = Trial(chosen, fit, fitting.starts_at_zero(part))
            except ValueError:  # The edited spec is invalid, or cannot run on this dump.
                pass
        return self._trials.get(key)

    def _best(self) -> Trial | None:
        return next(iter(unbeaten([*filter(None, self._trials.values())])), None)
