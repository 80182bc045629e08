"""Fit a stage to the buffers that SiMa's runtime takes and hands out."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Literal

from sima_kernels.errors import invalid, translated
from sima_kernels.ops import pack, pad
from sima_kernels.pipeline import Pipeline, Step
from sima_kernels.plan import Plan
from sima_kernels.spec.fields import one_of
from sima_kernels.spec.layouts import Strided
from sima_kernels.spec.mla import ALIGNMENT
from sima_kernels.spec.tensor import TensorSpec

InputPadding = Annotated[Literal["total", "channels"], one_of("padding", "total", "channels")]


def with_padded_outputs(stage: Pipeline, paddings: Mapping[str, InputPadding]) -> Pipeline:
    """The stage with these of its outputs padded, under the names that they had."""
    padded = [name for name in stage.outputs if name in paddings]
    if not padded:
        return stage
    unpadded = {name: f"{name}~unpadded" for name in padded}
    steps = [step.renamed(unpadded) for step in stage.steps]
    for name in padded:
        with translated("pad_inputs", name):
            if name in stage.inputs:
                raise invalid("", "no step on the host writes it, so pass it to the MLA padded")
            plan = _padding_plan(stage.outputs[name], paddings[name])
        steps.append(Step(plan, [unpadded[name]], name))
    return stage.model_copy(update={"steps": steps})


def _padding_plan(spec: TensorSpec, padding: InputPadding) -> Plan:
    """Zeros that round an MLA input up to 16 bytes, as a whole or in each pixel."""
    if padding == "total":
        return pack.Plan(inputs=(spec,), params=pack.Params(alignment=ALIGNMENT))
    if spec.strides is None or len(spec.shape) < 2:
        raise invalid("", f"{spec.summary()} is tiled or packed, so it has no channels to pad")
    spare = -spec.shape[-1] % (ALIGNMENT // spec.type.itemsize)
    widths = (*((0, 0) for _ in spec.shape[:-1]), (0, spare))
    return pad.Plan(input=spec, params=pad.Params(widths=widths))


def taking_views(stage: Pipeline) -> Pipeline:
    """The stage, where each buffer that holds just one padded head becomes that strided tensor."""
    readings: dict[str, set[TensorSpec]] = defaultdict(set)
    for step in stage.steps:
        for name, spec in zip(step.reads, step.plan.input_specs):
            readings[name].add(spec)
    inputs = dict(stage.inputs)
    for name in stage.inputs:
        if len(readings[name]) == 1 and name not in stage.outputs:
            (spec,) = readings[name]
            if isinstance(spec.layout, Strided) and not spec.offset:
                inputs[name] = spec
    return stage.model_copy(update={"inputs": inputs})
