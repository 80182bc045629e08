"""The steps behind one tensor of a pipeline, and how elements travel through them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sima_kernels.errors import KernelError
from sima_kernels.ops.parameters import ScaledConversion
from sima_kernels.pipeline import Pipeline, Step, is_same_tensor, steps_behind
from sima_kernels.plan import Plan
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.tensor import TensorSpec


class Site(NamedTuple):
    """A tensor's name, and a spec through which it is read or written."""

    tensor: str
    spec: TensorSpec


def require_fixed_lengths(pipeline: Pipeline, user: str) -> None:
    """For whatever takes a tensor's size from its spec, which would include unwritten rows."""
    for number, step in enumerate(pipeline.steps):
        if step.plan.varying_outputs:
            problem = f"{step.plan.op} gives a value whose length varies, which {user} cannot take"
            advice = "call the pipeline from Python or C, or leave out the steps from this one on"
            raise KernelError("unsupported", f"steps[{number}]", f"{problem}; {advice}")


def read_sites(step: Step) -> list[Site]:
    return list(map(Site, step.reads, step.plan.input_specs))


def run_time_parameters(plan: Plan) -> list[str]:
    """The scales and zero points that are further inputs, in order."""
    return list(plan.run_time_parameters) if isinstance(plan, ScaledConversion) else []


def with_inputs(step: Step, specs: Sequence[TensorSpec], **fields: Any) -> Step:
    """The step with other input specs, and other fields of its plan."""
    if tuple(specs) != step.plan.input_specs:
        fields |= step.plan.input_fields(specs)
    return step.model_copy(update={"plan": step.plan.model_copy(update=fields)}) if fields else step


def with_uniform_specs(pipeline: Pipeline) -> Pipeline:
    """Steps spell each tensor that they read whole as its writer does, so that sites compare."""

    def uniform(site: Site) -> TensorSpec:
        own = pipeline.specs[site.tensor]
        return own if is_same_tensor(site.spec, own) else site.spec

    steps = [with_inputs(step, list(map(uniform, read_sites(step)))) for step in pipeline.steps]
    return pipeline.model_copy(update={"steps": steps})


def written_sites(step: Step) -> list[Site]:
    return list(map(Site, step.written, step.plan.output_specs))


def input_sites(pipeline: Pipeline) -> list[Site]:
    """Each way in which an input is read: whole, or through a view."""
    sites = (site for step in pipeline.steps for site in read_sites(step))
    return list(dict.fromkeys(site for site in sites if site.tensor in pipeline.inputs))


def output_site(pipeline: Pipeline) -> Site:
    """Of a pipeline with a single output."""
    return Site(*next(iter(pipeline.outputs.items())))


def only(pipeline: Pipeline, tensor: str) -> Pipeline:
    """The part of a pipeline that computes one tensor."""
    steps, needed = steps_behind(pipeline.steps, [tensor])
    inputs = {name: spec for name, spec in pipeline.inputs.items() if name in needed}
    return Pipeline(inputs, steps, [tensor])


def keeps_values(plan: Plan) -> bool:
    return plan.op == "cast" or plan.only_moves


def moved(step: Step, facts: Sequence[Array]) -> Array:
    """Where a step that `keeps_values` puts a float for each element that it reads."""
    if not step.plan.only_moves:
        return facts[0]
    *specs, output = (
        TensorSpec(shape=spec.shape, dtype="float64")
        for spec in (*step.plan.input_specs, step.plan.output)
    )
    plan = with_inputs(step, specs, output=output).plan
    result = plan.run(*(np.array(each, np.float64, order="C") for each in facts))
    # What is not NaN where every input is, such as a border, comes from no element.
    is_element = np.isnan(plan.run(*(np.full(spec.shape, np.nan) for spec in specs)))
    return np.where(is_element, result, np.nan)


def carry(
    part: Pipeline,
    seed: Callable[[Step], Array | None],
    move: Callable[[Step, Sequence[Array]], Array] = moved,
    passes: Callable[[Plan], bool] = keeps_values,
) -> Array | None:
    """Move facts about elements to where those elements end up in the single output of `part`.

    `seed` gives a float for each element that a step writes, or None to pass on what it reads.
    They go only through plans that `passes` accepts, by way of `move`.
    An element with no fact gets NaN; the result is None if no fact arrives at all.
    """
    facts: dict[Site, Array] = {}
    for step in part.steps:
        sources, target = read_sites(step), written_sites(step)[0]
        own = seed(step)
        if own is None and passes(step.plan) and any(site in facts for site in sources):
            known = [facts.get(site, np.broadcast_to(np.nan, site.spec.shape)) for site in sources]
            own = move(step, known)
        if own is not None:
            facts[target] = np.broadcast_to(own, target.spec.shape)
    return facts.get(output_site(part))
