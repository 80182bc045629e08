"""The error of one output, in quantization steps."""

from dataclasses import dataclass, field, replace

import numpy as np

from sima_kernels.diagnose import edits, lineage, parameters
from sima_kernels.diagnose.case import Case
from sima_kernels.diagnose.parameters import FLOAT32_NOISE
from sima_kernels.pipeline import Step
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import DType
from sima_kernels.spec.tensor import TensorSpec

HALF_STEP = 0.5


@dataclass(frozen=True, eq=False)
class OutputError:
    """How one output differs. Each element is `exact`, `rounded`, one of `ties` or a mismatch."""

    name: str
    spec: TensorSpec
    exact: int
    rounded: int
    """Different, but within the tolerance."""
    ties: int
    """One step apart, where the unrounded value lies on the boundary between the two."""
    mismatches: int
    notes: tuple[str, ...]
    actual: Array = field(repr=False)
    golden: Array = field(repr=False)
    step: Array = field(repr=False)
    """The size of a quantization step at each element."""
    errors: Array = field(repr=False)
    """The distance in steps; infinite where only one side is finite."""
    wrong: Array = field(repr=False)
    """Which elements are mismatches."""

    @property
    def elements(self) -> int:
        return self.spec.elements

    @property
    def max_steps(self) -> float:
        return float(self.errors.max(initial=0))

    @property
    def mean_steps(self) -> float:
        return float(self.errors.sum()) / max(self.elements, 1)

    @property
    def worst(self) -> tuple[int, ...] | None:
        """The index of the largest mismatch."""
        if not self.mismatches:
            return None
        position = np.where(self.wrong, self.errors, -1).argmax()
        return tuple(map(int, np.unravel_index(position, self.spec.shape)))


@np.errstate(all="ignore")
def measure(case: Case, tolerance: float) -> OutputError:
    """For a case with a single output."""
    site = lineage.output_site(case.pipeline)
    given, wanted = case.actual(site), case.golden(site)
    actual, golden = given.astype(np.float64), wanted.astype(np.float64)
    distance = np.abs(actual - golden)
    if given.dtype.kind in "iu" and given.dtype == wanted.dtype:  # float64 drops low bits of these
        larger, smaller = np.maximum(given, wanted), np.minimum(given, wanted)
        distance = (larger.astype(np.uint64) - smaller.astype(np.uint64)).astype(np.float64)
    exact = (distance == 0) | (np.isinf(actual) & (actual == golden))
    exact |= np.isnan(actual) & np.isnan(golden)

    step = np.broadcast_to(_step_sizes(case, site, actual), actual.shape)
    errors = np.where(exact, 0, np.nan_to_num(distance / step, nan=np.inf, posinf=np.inf))
    wrong = ~exact
    if tolerance:
        allowed = tolerance * step + _float_noise(site.spec.type, actual, step)
        wrong &= ~(np.isfinite(distance) & (distance <= allowed))
    ties = np.zeros(actual.shape, bool)
    if tolerance >= HALF_STEP and (wrong & (errors <= 1)).any():
        ties = wrong & (errors <= 1) & _on_boundary(case, actual, golden)
    wrong = np.asarray(wrong & ~ties)
    same, tied, mismatches = (int(np.count_nonzero(mask)) for mask in (exact, ties, wrong))
    return OutputError(
        name=site.tensor,
        spec=site.spec,
        exact=same,
        rounded=actual.size - same - tied - mismatches,
        ties=tied,
        mismatches=mismatches,
        notes=(),
        actual=actual,
        golden=golden,
        step=step,
        errors=errors,
        wrong=wrong,
    )


@np.errstate(all="ignore")
def with_notes(case: Case, result: OutputError) -> OutputError:
    """Add what is worth knowing whether or not the spec is right."""
    notes = []
    if result.mismatches and result.max_steps < 1 + HALF_STEP / 2:
        # Rounding moves some elements; only an offset moves nearly all of them.
        shifted = result.mismatches > 0.9 * result.elements
        notes.append(
            "nearly every element is one step off; check the zero point"
            if shifted
            else "no element is more than one step off, which is what rounding differently at an "
            "earlier stage gives; a tolerance of 1 accepts that"
        )
    if result.mismatches and is_constant(result.golden):
        notes.append(f"every golden value is {result.golden.flat[0]:g}; was that buffer written?")
    scaled = [parameters.scaled_input(case, step) for step in parameters.coded(case, "quant")]
    if result.spec.type.is_float and parameters.coded(case, "dequant"):
        scaled.append(result.golden / result.step)
    for steps in scaled:
        lost, nonzero = np.count_nonzero(np.abs(steps[steps != 0]) < 0.5), np.count_nonzero(steps)
        if 2 * lost > nonzero:
            notes.append(
                f"{lost:,} of {nonzero:,} nonzero values are under half a step, so they quantize "
                "to zero; if small values share a scale with large ones, as scores with boxes, "
                "give them a tensor or a scale of their own"
            )
    return replace(result, notes=tuple(notes))


def is_constant(values: Array) -> bool:
    """Whether there are enough values to tell that they are all the same."""
    return values.size >= 8 and bool((values == values.flat[0]).all())


def _spacing(dtype: DType, values: Array) -> Array:
    """The gap between a float type's neighbouring values."""
    exponent = np.where(values == 0, -dtype.bias, np.frexp(values)[1] - 1)
    return np.asarray(np.ldexp(1.0, np.maximum(exponent, 1 - dtype.bias) - dtype.mantissa))


def _float_noise(dtype: DType, actual: Array, step: Array) -> Array | float:
    if not dtype.is_float:
        return 0.0
    # Where a step is finer than the output type, the result was rounded once more.
    spacing = _spacing(dtype, actual)
    second_rounding = np.where(spacing == step, 0, spacing / 2)
    return np.asarray(second_rounding + FLOAT32_NOISE * (np.abs(actual) + 256 * step))


def _step_sizes(case: Case, site: lineage.Site, actual: Array) -> Array | float:
    """One code of the dequant behind each element, or else the coarsest float's spacing."""
    if not site.spec.type.is_float:
        return 1.0
    steps = case.pipeline.steps
    types = [site.spec.type, *(spec.type for step in steps for spec in step.plan.input_specs)]
    coarsest = min((each for each in types if each.is_float), key=lambda each: each.mantissa)
    scale = lineage.carry(
        case.pipeline,
        lambda step: np.abs(parameters.scale(case, step)) if step.plan.op == "dequant" else None,
    )
    coded = parameters.coded(case, "dequant")
    if scale is not None and coded:
        return np.where(scale > 0, scale, _spacing(coarsest, actual))
    if scale is not None:
        scale = np.where(scale > 0, scale, 1)
        return np.asarray(scale * _spacing(coarsest, actual / scale))
    sizes = _spacing(coarsest, actual)
    # Behind a function such as sigmoid, a step is what one code more or less does to the result.
    for shift in (-1, 1) if coded else ():
        moved = edits.with_params(case, edits.shifted_zero_points(coded, shift))
        sizes = np.fmax(sizes, np.abs(moved.actual(site).astype(np.float64) - actual))
    return sizes


def _on_boundary(case: Case, actual: Array, golden: Array) -> Array:
    """Whether the value before rounding could go to either of the two neighbours."""
    directed = False

    def unrounded(step: Step) -> Array | None:
        nonlocal directed
        plan = step.plan
        if plan.op == "quant":
            directed |= plan.params.rounding.startswith("toward")
            return np.asarray(
                parameters.scaled_input(case, step) + parameters.spread(case, step, "zero_point")
            )
        if plan.op == "cast" and 0 < plan.output.type.mantissa < plan.input_specs[0].type.mantissa:
            return case.actual(lineage.read_sites(step)[0]).astype(np.float64)
        return None

    value = lineage.carry(case.pipeline, unrounded)
    if value is None:
        return np.zeros(actual.shape, bool)
    boundary = np.rint(value) if directed else (actual + golden) / 2
    noise = FLOAT32_NOISE * (np.abs(value) + 256 * np.abs(actual - golden))
    return np.asarray(np.abs(value - boundary) <= np.minimum(noise, np.abs(actual - golden) / 16))
