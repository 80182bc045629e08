"""Another plan applied to each item of a batch, as one more loop axis."""

from typing import Annotated, Any, Literal

from pydantic import (
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
)

from sima_kernels.errors import invalid
from sima_kernels.ir.batching import batched
from sima_kernels.ir.nest import Nest
from sima_kernels.limits import MAX_OPERANDS
from sima_kernels.plan import NaryPlan
from sima_kernels.plan import Plan as BasePlan
from sima_kernels.spec.fields import Flag, listing
from sima_kernels.spec.model import Model


def _inner_plan(data: Any) -> BasePlan:
    from sima_kernels.ops import build  # The table of ops includes this one.

    return build(data)


class Params(Model):
    """`mapped` says which inputs have a leading batch axis. Every output has one."""

    plan: Annotated[
        BasePlan,
        PlainValidator(_inner_plan),
        PlainSerializer(lambda plan: plan.to_data(), when_used="json"),
        WithJsonSchema({"type": "object"}),
    ]
    mapped: Annotated[tuple[Flag, ...], listing(MAX_OPERANDS)]


class Plan(NaryPlan):
    op: Literal["vmap"] = "vmap"
    params: Params

    def lower(self, *inputs: Nest) -> list[Nest]:
        inner, mapped = self.params.plan, self.params.mapped
        if not len(inputs) == len(mapped) == len(inner.input_specs) or not any(mapped):
            rule = f"one entry per input of the plan ({len(inner.input_specs)}), at least one true"
            raise invalid("params.mapped", f"it and inputs need {rule}")
        if inner.varying_outputs:
            problem = f"{inner.op} gives a value whose length varies, which a batch cannot hold"
            raise invalid("params.plan", f"{problem}; call the function for each item")
        extent = inputs[mapped.index(True)].shape[:1] or (1,)
        items, batches = [], {}
        for k, (source, spec, has_axis) in enumerate(zip(inputs, inner.input_specs, mapped)):
            wanted = extent * has_axis + spec.shape
            if (source.shape, source.type) != (wanted, spec.type):
                raise invalid(
                    f"inputs[{k}]", f"is {source.type} {source.shape}, not {spec.dtype} {wanted}"
                )
            items.append(Nest(spec.shape, spec.type) if has_axis else source)
            if has_axis:
                batches[items[-1]] = source
        return batched(inner.lower(*items), batches, extent[0])
