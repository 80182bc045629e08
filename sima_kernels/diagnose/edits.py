"""Changes to a spec: what an edit is, and the ways to make one.

An edit sets fields to fixed values, so applying it twice, for two outputs, does no harm.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sima_kernels.diagnose.case import Case
from sima_kernels.diagnose.lineage import (
    Site,
    keeps_values,
    read_sites,
    run_time_parameters,
    with_inputs,
    written_sites,
)
from sima_kernels.pipeline import Pipeline, Step
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.tensor import TensorSpec, bytes_spec

Fields = Mapping[str, Any]
# New `Params` fields, by what their step writes.
ParamChanges = Mapping[object, Fields]


@dataclass(frozen=True, eq=False)
class Edit:
    suspects: tuple[str, ...]
    description: str
    subjects: frozenset[object]
    """What it sets. Edits that share a subject exclude each other."""
    apply: Callable[[Case], Case]
    splice: Callable[[Pipeline], Pipeline] | None = None
    """For a fault that no spec field states, `apply` repairs the data and this adds the steps."""
    moves: bool = False
    """Whether it moves elements, as a layout does and a scale does not."""
    uncertainty: float | None = None
    """For a value that is fitted to the data, the share by which it may be off."""
    is_within_noise: bool = False
    """Whether a fitted value changes so little that a network's own error could be the cause."""
    doubt: str | None = None
    """Why the data cannot confirm it, as a note on the output. It then corrects no spec."""

    def excludes(self, others: Iterable["Edit"]) -> bool:
        return any(self.subjects & other.subjects for other in others)


Edits = tuple[Edit, ...]


def applied(case: Case, chosen: Iterable[Edit]) -> Case:
    for edit in chosen:
        case = edit.apply(case)
    return case


def param_edit(suspect: str, description: str, changes: ParamChanges) -> Edit:
    subjects = frozenset((step, name) for step, fields in changes.items() for name in fields)
    return Edit((suspect,), description, subjects, partial(with_params, changes=changes))


def with_params(case: Case, changes: ParamChanges) -> Case:
    def changed(step: Step) -> Step:
        if step.writes not in changes:
            return step
        params = step.plan.params.model_copy(update=changes[step.writes])
        return with_inputs(step, step.plan.input_specs, params=params)

    return rebuilt(case, case.pipeline.inputs, map(changed, case.pipeline.steps))


def scale_field(params: Any) -> str:
    names = ("scale", "divisor", "multiplier")
    return next(name for name in names if getattr(params, name, None) is not None)


def shifted_zero_points(steps: Iterable[Step], shift: int) -> ParamChanges:
    return new_zero_points(steps, lambda zero_point: zero_point + shift)


def new_zero_points(steps: Iterable[Step], change: Callable[[Array], Array]) -> ParamChanges:
    """New values for the zero points that the spec itself holds, where they differ."""
    changes: dict[object, Fields] = {}
    for step in steps:
        if "zero_point" not in run_time_parameters(step.plan):
            given = np.asarray(step.plan.params.zero_point)
            changed = change(given.astype(np.result_type(given, np.int64)))
            if (changed != given).any():
                changes[step.writes] = {"zero_point": changed}
    return changes


class Use(NamedTuple):
    """A site, named in a way that lasts while its spec is edited.

    That is the tensor alone or, for a view of its bytes, also the step and operand that read it.
    """

    tensor: str
    step: object = None
    operand: int = 0


def read_uses(pipeline: Pipeline, step: Step) -> list[Use]:
    return [
        Use(name) if spec == pipeline.specs[name] else Use(name, step.writes, operand)
        for operand, (name, spec) in enumerate(read_sites(step))
    ]


def uses_of(pipeline: Pipeline, site: Site) -> frozenset[Use]:
    if site.spec == pipeline.specs[site.tensor]:
        return frozenset([Use(site.tensor)])
    return frozenset(
        use
        for step in pipeline.steps
        for use, read in zip(read_uses(pipeline, step), read_sites(step))
        if read == site
    )


def uses_of_copies(pipeline: Pipeline, site: Site) -> frozenset[Use]:
    """The uses of a site and of every tensor that holds the same values in the same type."""
    found = {site}
    for step in [*reversed(pipeline.steps), *pipeline.steps]:
        sites = {*read_sites(step), *written_sites(step)}
        if keeps_values(step.plan) and sites & found:
            found |= {each for each in sites if each.spec.dtype == site.spec.dtype}
    return frozenset(use for each in found for use in uses_of(pipeline, each))


def with_specs(case: Case, updates: Mapping[Use, Fields]) -> Case:
    """Change fields of the specs through which tensors are read and written."""
    pipeline = case.pipeline

    def changed(use: Use, spec: TensorSpec) -> TensorSpec:
        return spec.model_copy(update=updates[use]) if use in updates else spec

    def changed_step(step: Step) -> Step:
        name, spec = written_sites(step)[0]
        fields = {"output": changed(Use(name), spec)} if Use(name) in updates else {}
        specs = map(changed, read_uses(pipeline, step), step.plan.input_specs)
        return with_inputs(step, list(specs), **fields)

    inputs = {name: changed(Use(name), spec) for name, spec in pipeline.inputs.items()}
    # A buffer that is read through views is as long as its dump, wherever they then lie.
    for use in updates:
        if use.step is not None and use.tensor in inputs:
            inputs[use.tensor] = bytes_spec(case.dumps[use.tensor].size)
    return rebuilt(case, inputs, map(changed_step, pipeline.steps))


def rebuilt(case: Case, inputs: Mapping[str, TensorSpec], steps: Iterable[Step]) -> Case:
    return replace(case, pipeline=Pipeline(inputs, [*steps], [*case.pipeline.outputs]))
