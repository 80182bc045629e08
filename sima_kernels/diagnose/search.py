"""Find the edits that explain one output's mismatches, by running each corrected spec."""

import time
from collections.abc import Iterable, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from sima_kernels.diagnose import edits, fitting, lineage, screening
from sima_kernels.diagnose.case import Case
from sima_kernels.diagnose.edits import Edit
from sima_kernels.diagnose.measure import OutputError, is_constant, measure
from sima_kernels.diagnose.shuffles import shuffle_edits

# A suspect fits if it leaves at most this share of the mismatches, or of the distance.
SHARE_LEFT = 0.25
# Two outputs are alike if they are everywhere within this share of the golden values' range.
ALIKE = 0.02
_SHIFTS = {"zero_point", "zero_point_sign"}


class Trial(NamedTuple):
    edits: tuple[Edit, ...]
    after: OutputError
    distance: float

    @property
    def mismatches(self) -> int:
        return self.after.mismatches

    @property
    def suspects(self) -> frozenset[str]:
        return frozenset(edit.suspect for edit in self.edits)

    @property
    def rank(self) -> tuple[int, int]:
        return self.mismatches, len(self.suspects)


def applied(case: Case, chosen: Iterable[Edit]) -> Case:
    for edit in chosen:
        case = edit.apply(case)
    return case


class Search:
    """Single suspects first, then pairs; it ends as soon as a round leaves no mismatch."""

    def __init__(self, case: Case, before: OutputError, tolerance: float, deadline: float) -> None:
        self._case, self._before = case, before
        self._tolerance, self._deadline = tolerance, deadline
        self._part = case.only(before.name)
        self._found: list[Trial] = []
        self._distance = _distance(before.actual, before.golden)
        self._spread = _distance(np.median(before.golden), before.golden)

    def best(self) -> list[Trial]:
        """The trials that fit best and equally well, one for each set of suspects."""
        # Any scale that flattens the output would explain a constant.
        if not is_constant(self._before.golden):
            self._run()
        # A coarser scale widens the tolerance, so few mismatches may hide a far greater error.
        nearest = min((trial.distance for trial in self._found), default=0)
        found = [
            it for it in self._found if not it.mismatches or SHARE_LEFT * it.distance <= nearest
        ]
        found.sort(key=lambda trial: (trial.rank, trial.distance))
        equals: dict[object, Trial] = {}
        for trial in found:
            if trial.rank == found[0].rank:
                equals.setdefault(trial.suspects, trial)
        return list(equals.values())

    def _run(self) -> None:
        arithmetic = list(edits.arithmetic_edits(self._part.pipeline))
        self._round([edit] for edit in arithmetic)
        if self._fit_after([]):
            return
        if self._before.max_steps <= 1:
            rounding = edits.rounding_edits(self._part.pipeline)
            if any(self._round([[edit]]) for edit in rounding):
                return
        headers = [[edit] for edit in edits.header_edits(self._part)]
        if self._round(headers):
            return
        by_site = self._layout_edits()
        layouts = [[edit] for site in by_site[:4] for edit in site]
        together = [site[0] for site in by_site]
        if any(self._round([each]) for each in [*layouts[:1], together, *layouts[1:]] if each):
            return
        shuffles = self._shuffle_edits()
        if self._round([edit] for edit in shuffles):
            return
        placements = [*([together] if together else []), *([edit] for edit in shuffles)]
        pairs = [[*placement, edit] for placement, edit in product(placements, arithmetic)]
        pairs += [[a, b] for a, b in combinations(arithmetic, 2) if a.suspect != b.suspect]
        if self._round(pairs):
            return
        signs = [[edit] for edit in arithmetic[:1] if edit.suspect == "signedness"]
        if not any(self._fit_after(first) for first in [*placements, *headers, *signs]):
            self._follow_zero_point()

    def _fit_after(self, first: Sequence[Edit]) -> bool:
        """Try parameters fitted once `first` is applied, and say whether nothing is left now."""
        try:
            part = applied(self._case, first).only(self._before.name)
            is_usable = not part.misfit() and time.monotonic() <= self._deadline
            fits = list(fitting.fitted_edits(part)) if is_usable else []
        except ValueError:  # The edited spec is invalid, or cannot run on this dump.
            fits = []
        for fitted in fits:
            trial = self._tried((*first, *fitted))
            if trial and self._fits(trial) and not any(_repeats(trial, it) for it in self._found):
                # On some data a sign and a zero point explain the same. Codes that start at zero
                # are by far the commoner, and the earlier of equal trials corrects the spec.
                is_likelier = fitting.starts_at_zero(applied(part, fitted))
                self._found.insert(0 if is_likelier else len(self._found), trial)
        return self._is_solved()

    def _follow_zero_point(self) -> None:
        """A wrong zero point spoils every element, which hides the few that a layout misplaces."""
        shifted = [trial for trial in self._found if trial.suspects == {"zero_point"}]
        for first in shifted[:1]:
            rest = Search(
                applied(self._case, first.edits), first.after, self._tolerance, self._deadline
            )
            rest._layout_edits()
            self._found += [it._replace(edits=(*it.edits, *first.edits)) for it in rest._found]

    def _is_solved(self) -> bool:
        return any(trial.mismatches == 0 for trial in self._found)

    def _layout_edits(self) -> list[list[Edit]]:
        """For each stored tensor that has any, its likeliest other layouts."""
        part, before = self._part, self._before
        sites = [(site, screening.screen_input) for site in lineage.input_sites(part.pipeline)]
        if part.goldens[before.name].stored and part.pipeline.steps:
            output = lineage.Site(before.name, before.spec), screening.screen_output
            # The side that holds codes is the one in doubt.
            holds_codes = all(before.spec.type.bits < site.spec.type.bits for site, _ in sites)
            sites.insert(0 if holds_codes else len(sites), output)
        by_site = []
        for site, screen in sites:
            found = screen(part, site, before, self._deadline)
            by_site.append([edits.relayout(suspect, site, layout) for suspect, layout in found])
            if found and self._round([by_site[-1][:1]]):
                break
        return [site for site in by_site if site]

    def _shuffle_edits(self) -> list[Edit]:
        part, name, found = self._part, self._before.name, {}
        for site in lineage.input_sites(part.pipeline):
            if site.spec.dtype not in ("float32", "float64"):
                for edit in shuffle_edits(site, part.dumps[site.tensor].size, is_input=True):
                    found[edit.description] = edit
        golden, spec = part.goldens[name], self._before.spec
        is_whole = name in self._case.pipeline.outputs and part.pipeline.steps
        if golden.stored and is_whole and spec.dtype not in ("float32", "float64"):
            size = spec.requirements.storage_bytes
            for edit in shuffle_edits(lineage.Site(name, spec), size, is_input=False):
                found[edit.description] = edit
        return list(found.values())

    def _round(self, trials: Iterable[Sequence[Edit]]) -> bool:
        """Run the trials, and say whether any so far leaves no mismatch."""
        for chosen in trials:
            if time.monotonic() > self._deadline:
                break
            if (trial := self._tried(tuple(chosen))) and self._fits(trial):
                self._found.append(trial)
        return self._is_solved()

    def _tried(self, chosen: tuple[Edit, ...]) -> Trial | None:
        try:
            case = applied(self._case, chosen).only(self._before.name)
            if case.misfit():
                return None
            after = measure(case, self._tolerance)
        except ValueError:  # The edited spec is invalid, or cannot run on this dump.
            return None
        return Trial(chosen, after, _distance(after.actual, after.golden))

    def _fits(self, trial: Trial) -> bool:
        before = self._before
        if trial.mismatches and trial.distance > self._distance:
            return False
        if trial.mismatches <= SHARE_LEFT * before.mismatches:
            return True
        # Against a float model, a board's own noise leaves many mismatches, but small ones. A flat
        # output is near sparse scores too, so what could flatten it must do far better than that.
        rival = self._distance if trial.suspects <= _SHIFTS else min(self._distance, self._spread)
        return (
            before.elements >= screening.FEW
            and trial.mismatches < before.mismatches
            and trial.distance <= SHARE_LEFT * rival
        )


@np.errstate(all="ignore")
def _repeats(fitted: Trial, named: Trial) -> bool:
    """Whether a fit only rediscovers a mistake that has a name, such as an inverted scale."""
    # Another sign reads other codes differently, however well it agrees on these.
    if "signedness" in named.suspects - fitted.suspects:
        return False
    if fitted.mismatches < SHARE_LEFT * named.mismatches:
        return False
    golden = fitted.after.golden
    apart = np.abs(fitted.after.actual - named.after.actual)
    return not (apart > ALIKE * np.ptp(golden[np.isfinite(golden)])).any()


@np.errstate(all="ignore")
def _distance(values: object, golden: np.typing.NDArray[np.float64]) -> float:
    """The Euclidean distance where golden values are finite. A few lost detections show in it."""
    distances = np.asarray(np.abs(golden - np.asarray(values)))[np.isfinite(golden)]
    return float(np.linalg.norm(np.nan_to_num(distances, nan=np.inf, posinf=np.inf)))
