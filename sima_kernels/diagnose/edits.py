"""Changes to a spec that undo the usual mistakes.

An edit sets fields to fixed values, so applying it twice, for two outputs, does no harm.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sima_kernels.diagnose.case import Case, other_sign
from sima_kernels.diagnose.lineage import (
    Site,
    assemble,
    input_sites,
    read_sites,
    run_time_parameters,
    with_inputs,
    written_sites,
)
from sima_kernels.ir.rounding import ROUNDINGS
from sima_kernels.pipeline import Pipeline, Step
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.layouts import Layout
from sima_kernels.spec.tensor import TensorSpec

# New `Params` fields, by the tensor that their step writes.
ParamChanges = Mapping[object, Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Edit:
    suspect: str
    description: str
    apply: Callable[[Case], Case]
    # For a fault that no spec field states, `apply` repairs the data and this adds the steps.
    splice: Callable[[Pipeline], Pipeline] | None = None


def relayout(suspect: str, site: Site, layout: Layout) -> Edit:
    fields = layout.model_dump(mode="json", exclude_defaults=True)
    details = "".join(f" {key}={value}" for key, value in fields.items())
    description = f"{site.tensor!r} is stored as {layout.model_dump()['kind']}{details}"
    return Edit(suspect, description, partial(_with_specs, sites=[site], update={"layout": layout}))


def header_edits(part: Case) -> Iterator[Edit]:
    """The bytes that a dump has too many may come before the tensor."""
    for site in input_sites(part.pipeline):
        surplus = part.dumps[site.tensor].size - site.spec.requirements.storage_bytes
        if surplus > 0 and site.spec == part.pipeline.inputs[site.tensor]:
            start = site.spec.offset + surplus
            move = partial(_with_specs, sites=[site], update={"offset_bytes": start})
            yield Edit("header", f"{site.tensor!r} starts at byte {start:,}", move)


def arithmetic_edits(part: Pipeline) -> Iterator[Edit]:
    """Suspects that keep every element in its place."""
    yield from _signedness(part)
    scaled = _scaled_steps(part)
    # A convention is wrong in every step or, where heads are joined, perhaps in just one.
    for steps in [scaled, *([step] for step in scaled[:4] if len(scaled) > 1)] if scaled else []:
        if negated := _zero_points(steps, np.negative):
            yield param_edit("zero_point_sign", "the zero point has the other sign", negated)
        yield _inverted_scale(steps)
    for step in scaled:
        yield from _other_axes(step)


def rounding_edits(part: Pipeline) -> Iterator[Edit]:
    steps = [step for step in part.steps if step.plan.op == "quant"]
    own = bool(steps) and steps[0].plan.params.zero_point_first
    for first in (own, not own) if steps else ():
        for rounding in ROUNDINGS:
            fields = {"rounding": rounding, "zero_point_first": first}
            description = f"rounding is {rounding}, {'after' if first else 'before'} the zero point"
            yield param_edit("rounding", description, {s.writes: fields for s in steps})


def scale_field(params: Any) -> str:
    names = ("scale", "divisor", "multiplier")
    return next(name for name in names if getattr(params, name, None) is not None)


def shifted_zero_points(steps: Iterable[Step], shift: int) -> ParamChanges:
    return _zero_points(steps, lambda zero_point: zero_point + shift)


def _zero_points(steps: Iterable[Step], change: Callable[[Array], Array]) -> ParamChanges:
    """New values for the zero points that the spec itself holds, where they differ."""
    changes: dict[object, Mapping[str, Any]] = {}
    for step in steps:
        if "zero_point" not in run_time_parameters(step.plan):
            given = np.asarray(step.plan.params.zero_point)
            changed = change(given.astype(np.result_type(given, np.int64)))
            if (changed != given).any():
                changes[step.writes] = {"zero_point": changed}
    return changes


def with_params(case: Case, changes: ParamChanges) -> Case:
    def changed(step: Step) -> Step:
        if step.writes not in changes:
            return step
        params = step.plan.params.model_copy(update=changes[step.writes])
        return with_inputs(step, step.plan.input_specs, params=params)

    return _rebuilt(case, case.pipeline.inputs, map(changed, case.pipeline.steps))


def _signedness(part: Pipeline) -> Iterator[Edit]:
    sites = [site for step in part.steps for site in (*read_sites(step), *written_sites(step))]
    signs = {site.spec.dtype: other_sign(site.spec) for site in sites}
    for dtype, other in signs.items():
        if other == dtype:
            continue
        same = [site for site in sites if site.spec.dtype == dtype]
        retype = partial(_with_specs, sites=same, update={"dtype": other})
        description = f"the codes are {other}, not {dtype}"
        yield Edit("signedness", description, retype)
        # Converters that change the sign move the zero point by half the range to match.
        half = 1 << (same[0].spec.type.bits - 1)
        shift = half if same[0].spec.type.signed else -half
        if half < 1 << 16 and (moved := shifted_zero_points(_scaled_steps(part), shift)):
            move = partial(with_params, changes=moved)
            description += f", and the zero point moves by {shift:+} with them"
            yield Edit("signedness", description, _composed(retype, move))


def _inverted_scale(steps: Sequence[Step]) -> Edit:
    def inverted(params: Any) -> dict[str, Any]:
        name = scale_field(params)
        opposite = "divisor" if hasattr(params, "divisor") else "multiplier"
        return {name: None, opposite if name == "scale" else "scale": getattr(params, name)}

    changes: ParamChanges = {step.writes: inverted(step.plan.params) for step in steps}
    old, new = changes[steps[0].writes]
    return param_edit("inverted_scale", f"the {old} is really a {new}", changes)


def _other_axes(step: Step) -> Iterator[Edit]:
    params, shape = step.plan.params, step.plan.input_specs[0].shape
    if params.axis is None:
        return
    own = params.axis % len(shape)
    for axis in range(len(shape)):
        if axis != own and shape[axis] == shape[own]:
            fields: dict[str, Any] = {"axis": axis}
            if params.block_size:
                arrays = {name: value for name, value in params if np.ndim(value) == len(shape)}
                fields |= {name: value.swapaxes(own, axis) for name, value in arrays.items()}
            description = f"the parameters lie along axis {axis}, not {params.axis}"
            yield param_edit("wrong_axis", description, {step.writes: fields})


def _scaled_steps(part: Pipeline) -> list[Step]:
    return [step for step in part.steps if step.plan.op in ("dequant", "quant")]


def param_edit(suspect: str, what: str, changes: ParamChanges) -> Edit:
    return Edit(suspect, what, partial(with_params, changes=changes))


def _composed(
    first: Callable[[Case], Case], then: Callable[[Case], Case]
) -> Callable[[Case], Case]:
    return lambda case: then(first(case))


def _with_specs(case: Case, sites: Iterable[Site], update: Mapping[str, Any]) -> Case:
    """Change the specs of these sites wherever they occur."""

    def key(site: Site) -> object:
        # Leaves out the field that another edit of the same site may have changed.
        kept = site.spec.layout if "layout" in update else site.spec.type.bits
        return site.tensor, site.spec.shape, site.spec.offset_bytes, kept

    keys = set(map(key, sites))

    def changed(site: Site) -> TensorSpec:
        return site.spec.model_copy(update=update) if key(site) in keys else site.spec

    def changed_step(step: Step) -> Step:
        written = written_sites(step)[0]
        fields = {} if changed(written) == written.spec else {"output": changed(written)}
        return with_inputs(step, list(map(changed, read_sites(step))), **fields)

    inputs = {name: changed(Site(name, spec)) for name, spec in case.pipeline.inputs.items()}
    return _rebuilt(case, inputs, map(changed_step, case.pipeline.steps))


def _rebuilt(case: Case, inputs: Mapping[str, TensorSpec], steps: Iterable[Step]) -> Case:
    return replace(case, pipeline=assemble(inputs, steps, case.pipeline.outputs))
