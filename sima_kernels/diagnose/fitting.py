"""Fit scales and zero points to the data.

In units of the spec's own scale, real values lie on a line over the codes. Its slope corrects the
scale and its root the zero point, by one factor and one shift for all channels.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sima_kernels.diagnose import edits, lineage, parameters
from sima_kernels.diagnose.case import Case
from sima_kernels.diagnose.edits import Edit
from sima_kernels.pipeline import Step
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import DType

FEWEST = 8  # Some line goes through any handful of points.
# Below this, values do not follow their codes, and a new scale would only hide that.
LEAST_CORRELATION = 0.9
# A line that changes fewer parameters wins unless its error is this many times the best one's.
SLACK = 1.1


class Line(NamedTuple):
    """`real = factor * (code - shift)`, with codes counted from the spec's zero point."""

    factor: float
    shift: int


def fitted_edits(part: Case) -> Iterator[list[Edit]]:
    """Sets of edits to try, for a case with a single output."""
    steps = [*parameters.coded(part, "dequant"), *parameters.coded(part, "quant")]
    lines = [(step, line) for step in steps if (line := _line(part, step)) is not None]
    if found := [edit for step, line in lines for edit in _edits(step, line)]:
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
    plan = step.plan
    return (plan.input_specs[0] if plan.op == "dequant" else plan.output).type


@np.errstate(all="ignore")
def _points(part: Case, step: Step) -> tuple[Array, Array] | None:
    """Codes less their zero point, and real values over their scale, where both are known."""
    output = lineage.Site(*next(iter(part.pipeline.outputs.items())))

    def at_output(values: Array) -> Any:
        return lineage.carry(part.pipeline, lambda each: values if each is step else None)

    if (given := at_output(part.actual(lineage.read_sites(step)[0]).astype(np.float64))) is None:
        return None
    golden = part.golden(output).astype(np.float64)
    if step.plan.op == "dequant":
        codes, reals = given, golden
        if step.plan.params.bias is not None:
            reals = reals - at_output(parameters.spread(part, step, "bias"))
    else:  # A saturated code says little of its value.
        is_inside = (golden > _code_type(step).min) & (golden < _code_type(step).max)
        codes, reals = np.where(is_inside, golden, np.nan), given
    codes = codes - at_output(parameters.spread(part, step, "zero_point"))
    reals = reals / at_output(parameters.scale(part, step))
    known = np.isfinite(codes) & np.isfinite(reals)
    return (codes[known], reals[known]) if np.count_nonzero(known) >= FEWEST else None


@np.errstate(all="ignore")
def _line(part: Case, step: Step) -> Line | None:
    """The line that changes the fewest parameters, of those that fit about as well as the best."""
    if (points := _points(part, step)) is None:
        return None
    codes, reals = points

    def through(shift: float) -> Line:
        return Line(_factor(codes - shift, reals, step), int(shift))

    # The median finds the zero point of sparse scores even if the rest is out of place.
    lines = [Line(1, 0), Line(1, int(np.rint(np.median(codes - reals))))]
    covariance = np.cov(codes, reals)
    if covariance[0, 1] > LEAST_CORRELATION * np.sqrt(covariance[0, 0] * covariance[1, 1]):
        root = codes.mean() - reals.mean() * covariance[0, 0] / covariance[0, 1]
        lines += [through(0), through(np.rint(root))]
    lines = [line for line in lines if _is_possible(step, line)]
    errors = [np.sqrt(np.mean((reals - factor * (codes - shift)) ** 2)) for factor, shift in lines]
    float_noise = parameters.FLOAT32_NOISE * np.sqrt(np.mean(reals**2))
    good = (
        line for line, error in zip(lines, errors) if error <= SLACK * min(errors) + float_noise
    )
    return next(good, None)


def _factor(codes: Array, reals: Array, step: Step) -> float:
    """The slope of a line through the origin."""
    if step.plan.op == "quant" and codes.any():
        # Each code bounds the factors that round to it, which is far sharper than least squares.
        sizes, values = np.abs(codes), reals * np.sign(codes)
        low, high = (
            (values / (sizes + 0.5)).max(),
            (values / (sizes - 0.5))[sizes > 0.5].min(initial=np.inf),
        )
        if low <= high:
            return float(low + high) / 2
    return float(np.sum(codes * reals) / np.sum(codes * codes))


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
        found.append(edits.param_edit("zero_point", f"the zero point is {fact}", changes))
    if line.factor != 1:
        name = edits.scale_field(params)
        old, factor = getattr(params, name), line.factor if name == "scale" else 1 / line.factor
        new: Any = (np.asarray(old, np.float64) * factor).astype(np.float32)
        fact = f"{factor:.7g} times the spec's"
        if new.ndim == 0:
            new = float(str(new))  # the shortest decimal of that float32
            fact = f"{new}, not {old:.8g}"
        found.append(edits.param_edit("scale", f"the {name} is {fact}", {step.writes: {name: new}}))
    return found
