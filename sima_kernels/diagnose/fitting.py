"""Fit scales and zero points to the data.

In units of the spec's own scale, real values lie on a line over the codes. Its slope corrects the
scale and its root the zero point, by one factor and one shift for all channels.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sima_kernels.diagnose import edits, lineage, parameters
from sima_kernels.diagnose.case import Case
from sima_kernels.diagnose.edits import Edit
from sima_kernels.diagnose.evidence import CLEAR_GAIN
from sima_kernels.pipeline import Step
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import DType

FEWEST = 8  # Some line goes through any handful of points.
MAX_POINTS = 1 << 16
# Below this, values do not follow their codes, and a new scale would only hide that.
LEAST_CORRELATION = 0.9
# A line that changes fewer parameters wins unless its error is this many times the best one's.
SLACK = 1.03
_MORE_THAN_ROUNDING = 0.51  # Steps.
# A zero point that is fitted further than this from a code may as well be the next code.
_NEAR_A_CODE = 1 / 3
_BETWEEN_CODES = "fits a zero point that lies between two codes; take the parameters from the model"


class Line(NamedTuple):
    """`real = factor * (code - shift)`, with codes counted from the spec's zero point."""

    factor: float
    shift: int
    uncertainty: float = 0
    is_within_noise: bool = False
    is_between_codes: bool = False


class Points(NamedTuple):
    """Codes less their zero point, real values over their scale, and which scale that is."""

    codes: Array
    reals: Array
    channels: Array


def fitted_edits(part: Case) -> Iterator[list[Edit]]:
    """Sets of edits to try, for a case with a single output."""
    steps = [*parameters.coded(part, "dequant"), *parameters.coded(part, "quant")]
    known = [(step, points) for step in steps if (points := _points(part, step))]
    lines = [(step, line) for step, points in known if (line := _line(step, points))]
    if found := [edit for step, line in lines for edit in _edits(step, line)]:
        yield found
    if found := [edit for step, points in known for edit in _for_each_channel(step, points)]:
        yield found
    # A function such as sigmoid hides the line. The usual zero points may still fit.
    if not lines and len(steps) == 1 and (own := _single_zero_point(steps[0])) is not None:
        codes = _code_type(steps[0])
        for usual in dict.fromkeys([codes.min, 0, (codes.min + codes.max + 1) // 2]):
            if guessed := _edits(steps[0], Line(1, int(usual - own))):
                yield guessed


def starts_at_zero(part: Case) -> bool:
    """Whether every zero point is the lowest code, as it is for scores and after a ReLU."""
    steps = [*parameters.coded(part, "dequant"), *parameters.coded(part, "quant")]
    return all(_single_zero_point(step) == _code_type(step).min for step in steps)


def _single_zero_point(step: Step) -> float | None:
    given = step.plan.params.zero_point
    return given if isinstance(given, int | float) else None


def _code_type(step: Step) -> DType:
    return parameters.code_site(step).spec.type


def _at_output(part: Case, step: Step, values: Array) -> Any:
    return lineage.carry(part.pipeline, lambda each: values if each is step else None)


@np.errstate(all="ignore")
def _points(part: Case, step: Step) -> Points | None:
    output = lineage.output_site(part.pipeline)
    at_output = partial(_at_output, part, step)
    if (given := at_output(part.actual(lineage.read_sites(step)[0]))) is None:
        return None
    golden = part.golden(output)
    codes, reals = (given, golden) if step.plan.op == "dequant" else (golden, given)
    known = np.isfinite(codes.astype(np.float32)) & np.isfinite(reals) & ~part.left_out()
    limits = getattr(step.plan.params, "limits", None)
    for end in limits or (_code_type(step).min, _code_type(step).max):
        # A saturated code says little of its value, unless it is the zero of scores or of a ReLU.
        if step.plan.op == "quant" or np.mean(codes == end) <= parameters.RARE:
            known &= codes != end
    at = np.flatnonzero(known)
    if at.size < FEWEST:
        return None
    if at.size > MAX_POINTS:
        at = at[np.random.default_rng(0).integers(at.size, size=MAX_POINTS)]

    def parameter(values: Array) -> Any:
        return at_output(values).flat[at] if values.ndim else values

    codes, reals = codes.flat[at].astype(np.float64), reals.flat[at].astype(np.float64)
    if getattr(step.plan.params, "bias", None) is not None:
        reals = reals - parameter(parameters.spread(part, step, "bias"))
    scale = parameters.scale(part, step)
    codes = codes - parameter(parameters.spread(part, step, "zero_point"))
    channels = parameter(np.arange(scale.size, dtype=np.float64).reshape(scale.shape))
    reals = reals / parameter(scale)
    usable = np.isfinite(reals)
    channels = np.broadcast_to(channels, at.shape).astype(int)
    return Points(codes[usable], reals[usable], channels[usable]) if usable.any() else None


@np.errstate(all="ignore")
def _for_each_channel(step: Step, points: Points) -> list[Edit]:
    """Calibrating again gives each channel a new scale of its own."""
    params, (codes, reals, channels) = step.plan.params, points
    name = edits.scale_field(params)
    old = getattr(params, name)
    if not isinstance(old, np.ndarray) or old.size == 1 or params.block_size:
        return []
    counts, order = np.bincount(channels, minlength=old.size), np.argsort(channels)
    groups = [(codes[at], reals[at]) for at in np.split(order, counts.cumsum()[:-1])]
    roots = [root for group in groups if (root := _root(*group)) is not None]
    if 2 * len(roots) < len(groups):
        return []
    shift = Line(1, int(np.rint(np.median(roots))))
    if not _is_possible(step, shift):
        return []
    lines = [_through(*group, shift.shift) for group in groups]
    # A channel whose codes are all the zero point says nothing of its scale.
    lines = [line if 0 < line.factor < np.inf else Line(1, line.shift, 1) for line in lines]
    factors = np.array([line.factor for line in lines]) ** (1 if name == "scale" else -1)
    fact = f"each {name} is from {factors.min():.4g} to {factors.max():.4g} times the spec's"
    changes: edits.ParamChanges = {
        step.writes: {name: (old * factors.reshape(old.shape)).astype(np.float32)}
    }
    uncertainty = max(line.uncertainty for line in lines)
    # The rivals keep the spec's scales, or else its zero points.
    rivals = [[shift] * len(groups)]
    if shift.shift:
        rivals.append([_through(*group, 0) for group in groups])
    misses, *others = (
        np.concatenate([_misses(*group, line) for group, line in zip(groups, each)])
        for each in (lines, *rivals)
    )
    step_size = max(line.factor for line in lines)
    overall = shift._replace(
        uncertainty=uncertainty,
        is_within_noise=_is_within_noise(misses, others, step_size),
        is_between_codes=_is_between_codes(misses, np.median(roots) - shift.shift, step_size),
    )
    return [*_edits(step, overall), _fitted("scale", fact, changes, overall)]


def _fitted(suspect: str, description: str, changes: edits.ParamChanges, line: Line) -> Edit:
    edit = edits.param_edit(suspect, description, changes)
    return replace(
        edit,
        uncertainty=line.uncertainty,
        is_within_noise=line.is_within_noise,
        doubt=_BETWEEN_CODES if line.is_between_codes else None,
    )


@np.errstate(all="ignore")
def _line(step: Step, points: Points) -> Line | None:
    """The line that changes the fewest parameters, of those that fit about as well as the best."""
    codes, reals, _ = points

    # The median finds the zero point of sparse scores even if the rest is out of place.
    lines = [Line(1, 0), Line(1, int(np.rint(np.median(codes - reals))))]
    if (root := _root(codes, reals)) is not None:
        lines += [_through(codes, reals, shift) for shift in (0, round(root))]
    lines = [line for line in lines if _is_possible(step, line)]
    errors = [_rms(_misses(codes, reals, line)) for line in lines]
    allowed = SLACK * min(errors) + parameters.FLOAT32_NOISE * _rms(reals)
    best = next((line for line, error in zip(lines, errors) if error <= allowed), None)
    if best is None:
        return None
    # The rivals keep a parameter that the best line changes.
    rivals = [
        _misses(codes, reals, line)
        for line in lines
        if (best.shift and not line.shift) or (best.factor != 1 and line.factor == 1)
    ]
    misses = _misses(codes, reals, best)
    # A fitted slope takes up part of what rounding the root leaves.
    is_root_rounded = best.shift and best.factor != 1
    offset = root - best.shift if root and is_root_rounded else np.median(misses) / best.factor
    return best._replace(
        is_within_noise=_is_within_noise(misses, rivals, best.factor),
        is_between_codes=_is_between_codes(misses, offset, best.factor),
    )


def _misses(codes: Array, reals: Array, line: Line) -> Array:
    return np.asarray(reals - np.nan_to_num(line.factor) * (codes - line.shift))


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _is_within_noise(misses: Array, rivals: list[Array], step: float) -> bool:
    """Whether more than rounding is left, and a rival leaves not much more."""
    return _is_noisy(misses, step) and any(_rms(it) < CLEAR_GAIN * _rms(misses) for it in rivals)


def _is_between_codes(misses: Array, offset: float, step: float) -> bool:
    """`offset` is the distance in steps from the line's zero point to the data's."""
    return _is_noisy(misses, step) and bool(abs(offset) > _NEAR_A_CODE)


def _is_noisy(misses: Array, step: float) -> bool:
    return bool(np.abs(misses).max() > _MORE_THAN_ROUNDING * step)


def _root(codes: Array, reals: Array) -> float | None:
    """The code at which the best line gives zero, if the points lie on a line at all."""
    if codes.size < FEWEST:
        return None
    covariance = np.cov(codes, reals)
    if not covariance[0, 1] > LEAST_CORRELATION * np.sqrt(covariance[0, 0] * covariance[1, 1]):
        return None
    return float(codes.mean() - reals.mean() * covariance[0, 0] / covariance[0, 1])


def _through(codes: Array, reals: Array, shift: int) -> Line:
    """The line with this root. Its uncertainty is four standard errors of its slope."""
    codes = codes - shift
    if not codes.any():
        return Line(np.nan, shift)
    factor = _factor(codes, reals)
    return Line(factor, shift, float(4 * np.std(reals / factor - codes) / np.linalg.norm(codes)))


def _factor(codes: Array, reals: Array) -> float:
    """The slope of a line through the origin."""
    slope = float(np.sum(codes * reals) / np.sum(codes * codes))
    if np.allclose(reals, slope * codes, rtol=parameters.FLOAT32_NOISE, atol=0):
        return slope
    # Each code bounds the factors that round to it, which is far sharper than least squares.
    sizes, values = np.abs(codes), reals * np.sign(codes)
    low = (values / (sizes + 0.5)).max()
    high = (values / (sizes - 0.5))[sizes > 0.5].min(initial=np.inf)
    return float(low + high) / 2 if low <= high < np.inf else slope


def _is_possible(step: Step, line: Line) -> bool:
    """A zero point is a code, and parameters that are inputs are not the spec's to change."""
    params, codes = step.plan.params, _code_type(step)
    fixed = lineage.run_time_parameters(step.plan)
    if line.factor != 1 and (edits.scale_field(params) in fixed or not 0 < line.factor < np.inf):
        return False
    if line.shift == 0:
        return True
    if "zero_point" in fixed:
        return False
    moved = np.asarray(params.zero_point, np.float64) + line.shift
    return bool(((codes.min <= moved) & (moved <= codes.max)).all())


def _edits(step: Step, line: Line) -> list[Edit]:
    params, found = step.plan.params, []
    if line.shift:
        own = _single_zero_point(step)
        fact = (
            f"{line.shift:+} from the spec's" if own is None else f"{own + line.shift}, not {own}"
        )
        changes = edits.shifted_zero_points([step], line.shift)
        found.append(_fitted("zero_point", f"the zero point is {fact}", changes, line))
    if line.factor != 1:
        name = edits.scale_field(params)
        old, factor = getattr(params, name), line.factor if name == "scale" else 1 / line.factor
        new: Any = (np.asarray(old, np.float64) * factor).astype(np.float32)
        fact = f"{factor:.7g} times the spec's"
        if new.ndim == 0:
            new = float(str(new))  # the shortest decimal of that float32
            fact = f"{new}, not {old:.8g}"
        found.append(_fitted("scale", f"the {name} is {fact}", {step.writes: {name: new}}, line))
    return found
