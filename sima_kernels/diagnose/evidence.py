"""Whether a trial's fit means anything, or could be chance."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sima_kernels.diagnose.case import Case
from sima_kernels.diagnose.measure import OutputError, measure
from sima_kernels.diagnose.parameters import FLOAT32_NOISE, counts_codes, saturated
from sima_kernels.spec.arrays import Array

# One fit beats another if its squared error is smaller by this factor, and this much likelier:
# the number of elements times the logarithm of that factor, which is chi-squared for noise.
LEAST_GAIN, LEAST_CHI_SQUARED = 1.08, 30
# A quantized network has a bias and a gain of its own, about as large as its noise. So a new value
# is sure only if the typical error is this many times larger without it.
CLEAR_GAIN = 2
# Thousands of readings are tried, so what one of them puts right must be rarer than that by far.
LEAST_BITS = 24
# Errors that follow their neighbours' more closely than this are a pattern, not noise.
LARGEST_CORRELATION = 0.8
# If a line for each channel explains more of the error than this, its parameters are wrong.
LARGEST_SHARE_ON_LINES = 0.85
FEWEST_FOR_A_LINE = 8
_LEVELS = 256


class Noise(NamedTuple):
    """The size of the mismatches that need no suspect, as shares of the golden values' range."""

    typical: float
    largest: float


# A quantized network is some steps from its float original. On the way into a network, only the
# rounding of another library can differ.
AFTER_NETWORK, BEFORE_NETWORK = Noise(0.04, 0.25), Noise(0.01, 0.025)


@dataclass(frozen=True)
class FitQuality:
    """How well an output matches, without the arrays, which a search could not all keep."""

    elements: int
    mismatches: int
    error: float
    """The mean squared difference. Unlike the mismatches, a coarser scale cannot lessen it."""
    is_noise: bool
    """Whether what is left is no more than a board differs by from a float model."""

    def beats(self, other: "FitQuality") -> bool:
        if not other.error:
            return not self.error and self.mismatches < other.mismatches
        # An error too slight for the squares to show may still take many values over the edge.
        clears = not self.mismatches and other.mismatches >= LEAST_CHI_SQUARED
        gain = other.error / self.error if self.error else math.inf
        is_clear = gain >= LEAST_GAIN and self.elements * math.log(gain) >= LEAST_CHI_SQUARED
        return is_clear or (clears and gain > 1)


@np.errstate(all="ignore")
def assessed(part: Case, tolerance: float) -> FitQuality:
    """For a case with a single output."""
    result, left_out = measure(part, tolerance), part.left_out()
    counted = ~(left_out | saturated(part, result.wrong * (result.golden - result.actual)))
    differences = np.subtract(result.actual, result.golden, dtype=np.float64)
    is_equal = (result.errors == 0) | (np.abs(differences) < FLOAT32_NOISE * np.abs(result.golden))
    differences = np.where(counted & ~is_equal, differences, 0)
    differences = np.nan_to_num(differences, nan=np.inf, posinf=np.inf, neginf=-np.inf)
    elements = int(np.count_nonzero(counted))
    error = float(np.vdot(differences, differences)) / max(elements, 1)
    wrong = result.wrong & counted
    is_before = any(step.plan.op in ("to_rgb", "resize", "quant") for step in part.pipeline.steps)
    noise, misses = BEFORE_NETWORK if is_before else AFTER_NETWORK, np.where(wrong, differences, 0)
    # Counted in codes, the errors of scores cannot hide behind boxes that are joined to them.
    units: list[Array | int] = [1, result.step] if counts_codes(part) else [1]
    is_noise = not wrong.any() or (
        all(_is_noise(misses / unit, result.golden / unit, noise) for unit in units)
        and not _lies_on_lines(differences, result.actual, int(np.count_nonzero(wrong)))
    )
    return FitQuality(elements, int(np.count_nonzero(result.wrong & ~left_out)), error, is_noise)


def _is_noise(differences: Array, golden: Array, noise: Noise) -> bool:
    finite = golden[np.isfinite(golden)]
    extent, squares = np.ptp(finite) if finite.size else 0, np.vdot(differences, differences)
    typical = np.sqrt(squares / (np.count_nonzero(differences) or 1))
    if typical > noise.typical * extent or np.abs(differences).max() > noise.largest * extent:
        return False
    lines = (np.moveaxis(differences, axis, 0) for axis in range(differences.ndim))
    return all(np.sum(it[1:] * it[:-1]) <= LARGEST_CORRELATION * squares for it in lines)


def _lies_on_lines(differences: Array, actual: Array, mismatches: int) -> bool:
    """Whether, along some axis, each index has its own scale or zero point."""
    squares = np.vdot(differences, differences)
    for axis, extent in enumerate(differences.shape):
        if extent == 1 or mismatches < FEWEST_FOR_A_LINE * extent:
            continue
        x, y = (np.moveaxis(it, axis, 0).reshape(extent, -1) for it in (actual, differences))
        x = x - x.mean(axis=1, keepdims=True)
        by_slopes = np.nansum((x * y).sum(axis=1) ** 2 / (x * x).sum(axis=1))
        by_shifts = np.sum(y.sum(axis=1) ** 2) / y.shape[1]
        if by_slopes + by_shifts > LARGEST_SHARE_ON_LINES * squares:
            return True
    return False


@np.errstate(all="ignore")
def is_telling(before: OutputError) -> bool:
    """Whether the mismatches hold enough to tell one placement of the elements from the others.

    A value that few elements have says much. The zeros among sparse scores say nothing, since
    every layout puts them right.
    """
    finite = np.isfinite(before.golden)
    values = before.golden[finite]
    if not values.size or not np.ptp(values):
        return False
    levels = ((values - values.min()) / np.ptp(values) * _LEVELS).astype(int)
    shares = np.bincount(levels)[levels[before.wrong[finite]]] / values.size
    return bool(-np.log2(shares).sum() >= LEAST_BITS)
