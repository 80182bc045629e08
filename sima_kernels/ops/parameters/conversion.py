"""A conversion whose parameters are per tensor, per axis or per block."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from sima_kernels.errors import invalid, translated
from sima_kernels.ir.casts import argument
from sima_kernels.ir.expr import Expr, cost, placeholder
from sima_kernels.ir.index import Index
from sima_kernels.ir.lengths import capacities, length_of
from sima_kernels.ir.nest import Formula, Known, Nest, Read, Use, constant
from sima_kernels.ir.varying import require_fixed, require_same_length
from sima_kernels.ops.parameters.operands import constant_operand
from sima_kernels.ops.parameters.rules import check_values, checked_in_kernel
from sima_kernels.plan import Conversion, resolve_axis
from sima_kernels.spec.dtypes import DType
from sima_kernels.spec.model import Model, comparable
from sima_kernels.spec.tensor import TensorSpec


def count_of(parameter: Any) -> int:
    return parameter.elements if isinstance(parameter, TensorSpec) else np.size(parameter)


class ScaleParams(Model):
    """What quant and dequant share. `alternatives` are the two ways to give the scale."""

    alternatives: ClassVar[tuple[str, str]]
    parameter_names: ClassVar[tuple[str, ...]]

    def model_post_init(self, context: Any) -> None:
        given = self.given()
        if sum(name in given for name in self.alternatives) != 1:
            raise invalid(
                self.alternatives[0], "give exactly one of {} and {}".format(*self.alternatives)
            )
        axis, block_size = getattr(self, "axis"), getattr(self, "block_size")  # noqa: B009
        if block_size is not None and axis is None:
            raise invalid("axis", "is required with block_size")
        for name, values in given.items():
            if not isinstance(values, TensorSpec):
                check_values(name, values, may_be_zero=self.may_be_zero(name, np.ndim(values)))
            if axis is None and (count := count_of(values)) != 1:
                raise invalid("axis", f"is required, because {name} has {count} values")

    @classmethod
    def may_be_zero(cls, name: str, rank: int) -> bool:
        return name in ("zero_point", "bias")

    def given(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self.parameter_names}
        return {name: value for name, value in values.items() if value is not None}

    def _identity(self) -> object:
        def as_floats(value: Any) -> Any:
            return (
                np.asarray(value, np.float64)
                if isinstance(value, int | float | np.ndarray)
                else value
            )

        return comparable(
            {name: as_floats(getattr(self, name)) for name in type(self).model_fields}
        )


class ScaledConversion(Conversion):
    """The parameters that are given as specs are its further inputs."""

    @property
    def input_specs(self) -> tuple[TensorSpec, ...]:
        return (self.input, *self.run_time_parameters.values())

    @property
    def run_time_parameters(self) -> dict[str, TensorSpec]:
        given = self.params.given()
        return {name: value for name, value in given.items() if isinstance(value, TensorSpec)}

    def input_fields(self, specs: Sequence[TensorSpec]) -> dict[str, Any]:
        fields = super().input_fields(specs)
        if parameters := dict(zip(self.run_time_parameters, specs[1:])):
            fields["params"] = self.params.model_copy(update=parameters)
        return fields

    def scaled(
        self, inputs: Sequence[Nest], codes: DType, precision: DType, formula: Callable[..., Expr]
    ) -> list[Nest]:
        """The nest of `formula(value, **parameters)`."""
        source, *run_time = inputs
        sources, readers = [(source, Use.SAME)], {}
        samples: dict[str, Expr] = {}
        for name, given in self.params.given().items():
            with translated("params"):
                if isinstance(given, TensorSpec):
                    may_be_zero = self.params.may_be_zero(name, len(given.shape))
                    nest = checked_in_kernel(
                        name, run_time.pop(0), precision, may_be_zero=may_be_zero
                    )
                else:
                    nest = constant(constant_operand(name, given, codes, precision))
                if nest.elements > 1 or length_of(nest.shape):
                    self._require_known_extents(name, source, nest)
                locate = self._locator(name, capacities(nest.shape))
            samples[name] = placeholder(nest.type)
            if isinstance(nest, Known) and nest.elements == 1:
                samples[name] = argument(nest.values.item(), nest.type)
            else:
                readers[name] = locate
                sources.append((nest, Use.MANY))

        def element(at: Index, read: Read, *reads: Read) -> Expr:
            varying = {
                name: each(locate(at)) for (name, locate), each in zip(readers.items(), reads)
            }
            return formula(read(at), **(samples | varying))

        sample = formula(placeholder(source.type), **samples)
        return [Formula(source.shape, sample.type, tuple(sources), element, cost=cost([sample]))]

    def _require_known_extents(self, name: str, source: Nest, parameter: Nest) -> None:
        """A parameter that changes along an axis whose length varies must have that length."""
        axis = resolve_axis(self.params.axis or 0, len(source.shape), "axis")
        if self.params.block_size is None:
            require_same_length([source.shape[axis], *parameter.shape[:1]], name)
            return
        require_fixed(source.shape[axis], "axis", "a block")
        for other, pair in enumerate(zip(source.shape, parameter.shape)):
            if other != axis or length_of(pair):
                require_same_length(pair, name)

    def _locator(self, name: str, given: tuple[int, ...]) -> Callable[[Index], Index]:
        shape, block = self.input.shape, self.params.block_size
        axis = self.params.axis
        if axis is not None:
            axis = resolve_axis(axis, len(shape), "axis")
        if all(extent == 1 for extent in given):
            return lambda at: (0,) * len(given)
        wanted: tuple[int, ...]
        if block is None:
            wanted, rule = (shape[axis],), f"one value for each index of axis {axis}"
        else:
            wanted = (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :])
            rule = f"one value for each block of {block} along axis {axis}"
        if given != wanted and not (0 in given and 0 in wanted):
            raise invalid(name, f"has shape {given}, but {rule} of {shape} is {wanted}")
        if block is None:
            return lambda at: (at[axis],)
        return lambda at: (*at[:axis], at[axis] // block, *at[axis + 1 :])
