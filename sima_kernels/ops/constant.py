"""A tensor whose values are part of the plan, such as an array that a traced function uses."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from sima_kernels.errors import invalid, translated
from sima_kernels.ir.casts import argument
from sima_kernels.ir.nest import Formula, Nest, constant
from sima_kernels.plan import Plan as BasePlan
from sima_kernels.spec.dtypes import lookup
from sima_kernels.spec.fields import (
    NUMBER_SCHEMA,
    DTypeName,
    number,
    to_json_number,
)
from sima_kernels.spec.model import Model
from sima_kernels.spec.tensor import TensorSpec


def _read_values(values: Any) -> Any:
    if isinstance(values, np.ndarray):
        return values
    if not isinstance(values, list | tuple):
        raise invalid("", "expected a flat list of numbers")
    return [number(value) for value in values]


class Params(Model):
    """`values` are in row-major order."""

    dtype: DTypeName
    values: Annotated[
        Any,
        PlainValidator(_read_values),
        PlainSerializer(lambda array: [*map(to_json_number, array.tolist())], when_used="json"),
        WithJsonSchema({"type": "array", "items": NUMBER_SCHEMA}),
    ]

    def model_post_init(self, context: Any) -> None:
        type, values = lookup(self.dtype), self.values
        exact = isinstance(values, np.ndarray) and type.bits >= 8 and values.dtype == type.numpy
        if not exact and not type.is_float:
            with translated("values"):
                for value in set(
                    np.ravel(values).tolist() if isinstance(values, np.ndarray) else values
                ):
                    argument(value, type)
        with np.errstate(over="ignore"):
            wide = (
                values
                if exact
                else np.array(values, float if type.is_float else f"{'i' if type.signed else 'u'}8")
            )
            kept = np.array(wide, order="C").astype(type.numpy).reshape(-1)
        if kept.dtype == bool:  # Any byte but 0 is true, and plans are compared by their bytes.
            kept = kept.view(np.uint8) != 0
        kept.flags.writeable = False
        self._fill_in("values", kept)


class Plan(BasePlan):
    op: Literal["constant"] = "constant"
    output: TensorSpec
    params: Params

    @property
    def input_specs(self) -> tuple[TensorSpec, ...]:
        return ()

    def lower(self, *inputs: Nest) -> list[Nest]:
        values, shape, type = self.params.values, self.output.shape, lookup(self.params.dtype)
        if values.size != self.output.elements:
            raise invalid("params.values", f"has {values.size} values, but the shape is {shape}")
        if values.size == 1:
            value = argument(values.item(), type)
            return [Formula(shape, type, element=lambda at: value)]
        return [constant(values.reshape(shape), type)]
