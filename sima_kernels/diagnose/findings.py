"""From the trials that were run to the suspects that are offered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sima_kernels.diagnose.edits import Edits
from sima_kernels.diagnose.evidence import CLEAR_GAIN, FitQuality, is_telling
from sima_kernels.diagnose.measure import OutputError

# A suspect that leaves more than noise is still listed if it leaves at most this share.
SHARE_LEFT = 0.25
LARGEST_UNCERTAINTY = 0.01
_ADVICE = "try a frame with more in it"


class Trial(NamedTuple):
    edits: Edits
    fit: FitQuality
    starts_at_zero: bool = False
    """Whether each zero point is then the lowest code."""

    @property
    def suspects(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for edit in self.edits for name in edit.suspects))

    @property
    def placement(self) -> Edits:
        return tuple(edit for edit in self.edits if edit.moves)


class Finding(NamedTuple):
    trials: Sequence[Trial] = ()
    """Those that fit equally well, the likeliest first."""
    is_settled: bool = False
    """Whether the first, or the spec itself if there is none, may go into a corrected spec."""
    note: str | None = None


def unbeaten(trials: Sequence[Trial]) -> list[Trial]:
    """The simplest trials that none beats, the likeliest first."""
    if not trials:
        return []
    closest = min(trials, key=lambda it: (it.fit.error, it.fit.mismatches))
    good = [trial for trial in trials if not closest.fit.beats(trial.fit)]
    fewest = min(len(trial.suspects) for trial in good)

    def doubt(trial: Trial) -> tuple[bool, int, float]:
        # On some data a sign and a zero point explain the same. Codes that start at zero are by
        # far the commoner. Otherwise a mistake that has a name comes before a fitted number.
        fitted = [edit for edit in trial.edits if edit.uncertainty is not None]
        return not trial.starts_at_zero, len(fitted), trial.fit.error

    return sorted((trial for trial in good if len(trial.suspects) == fewest), key=doubt)


def conclude(trials: Sequence[Trial], before: OutputError) -> Finding:
    equals = unbeaten(trials)
    if not equals or not (equals[0].fit.is_noise or _explains_most(equals[0], before)):
        return Finding()
    best = equals[0]
    if not best.edits:
        return Finding(is_settled=best.fit.is_noise)
    if best.placement and not is_telling(before):
        return Finding(note=f"has too few mismatches to show where its elements lie; {_ADVICE}")
    if doubted := _within_noise(best, trials):
        facts = " and ".join(edit.description for edit in doubted)
        rest = tuple(edit for edit in best.edits if edit not in doubted)
        sure = [trial for trial in trials if set(trial.edits) <= set(rest)]
        note = (
            f"fits best if {facts}, but a quantized network's own bias could "
            "account for that; take the parameters from the model"
        )
        return Finding(conclude(sure, before).trials, note=note)
    placements: dict[object, Trial] = {}
    signs: dict[bool, Trial] = {}
    for trial in equals:
        placements.setdefault(tuple(edit.description for edit in trial.placement), trial)
        # Other trials only say the same in other words, as a fitted scale and an inverted one do.
        signs.setdefault("signedness" in trial.suspects, trial)
    if len(placements) > 1:
        return Finding([*placements.values()], note=f"fits several layouts equally well; {_ADVICE}")
    if (share := max(edit.uncertainty or 0 for edit in best.edits)) > LARGEST_UNCERTAINTY:
        return Finding([best], note=f"is so noisy that a fitted scale may be {share:.1%} off")
    if doubt := next((edit.doubt for edit in best.edits if edit.doubt), None):
        return Finding([best], note=doubt)
    return Finding([*signs.values()], best.fit.is_noise)


def _within_noise(best: Trial, trials: Sequence[Trial]) -> Edits:
    """The edits of parameters that gain too little to be sure of."""
    # A sign and a zero point may each change much, and together next to nothing.
    if best.fit.mismatches and {"zero_point", "zero_point_sign"} & set(best.suspects):
        plain = next((trial for trial in trials if trial.edits == best.placement), None)
        if plain and plain.fit.error < CLEAR_GAIN**2 * best.fit.error:
            return tuple(edit for edit in best.edits if not edit.moves)
    return tuple(edit for edit in best.edits if edit.is_within_noise)


@np.errstate(all="ignore")
def _explains_most(trial: Trial, before: OutputError) -> bool:
    fit = trial.fit
    if "scale" in trial.suspects:  # Some line comes near any curve.
        return False
    if fit.mismatches * before.elements <= SHARE_LEFT * before.mismatches * fit.elements:
        return True
    # Against a float model, noise leaves many mismatches, but small ones. A flat output is near
    # sparse scores too, so the error must also be far less than a constant's.
    finite = np.isfinite(before.golden)
    golden, actual = before.golden[finite], before.actual[finite]
    rival = np.fmin(np.mean((actual - golden) ** 2), np.var(golden)) if golden.size else 0
    return bool(fit.error <= SHARE_LEFT**2 * rival)
