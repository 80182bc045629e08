"""Scales, zero points and biases: how they are given, checked and read at an index."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from reprlib import repr as shorten
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from sima_kernels.errors import invalid, join_path, translated
from sima_kernels.ir.casts import argument, cast
from sima_kernels.ir.expr import Check, Expr, checked, cost, placeholder
from sima_kernels.ir.index import Index
from sima_kernels.ir.nest import Nest, Read, Use, constant, mapped
from sima_kernels.ir.quantization import SMALL_ZERO_POINT
from sima_kernels.limits import MAX_RANK
from sima_kernels.plan import Conversion, resolve_axis
from sima_kernels.spec.arrays import Array, as_array, is_array
from sima_kernels.spec.dtypes import BOOL, FLOAT64, INT32, DType, integer_holding
from sima_kernels.spec.fields import number
from sima_kernels.spec.model import Model, comparable
from sima_kernels.spec.tensor import TensorSpec


def _refuse_booleans(values: Sequence[Any], depth: int = 1) -> None:
    kinds = set(map(type, values))
    if kinds & {bool, np.bool_}:
        raise invalid("", "expected numbers, got true or false")
    if kinds & {list, tuple}:
        if depth >= MAX_RANK:
            raise invalid("", f"has more than {MAX_RANK} axes")
        for inner in values:
            if isinstance(inner, list | tuple):
                _refuse_booleans(inner, depth + 1)


def real_array(value: Any) -> Array:
    """Integers as they are, and floats as float32 or, where that would round them, float64."""
    if isinstance(value, list | tuple | range):
        _refuse_booleans(value)
        try:
            value = np.array(value)
        except ValueError:
            raise invalid("", "its rows must all have one length") from None
    array = as_array(value)
    if array.dtype.kind in "bcOSUMm" or array.dtype.type is np.void:
        got = (
            "true or false"
            if array.dtype.kind == "b"
            else shorten(array.tolist()[:3] if array.ndim else array.item())
        )
        raise invalid("", f"expected finite real numbers of at most 64 bits, got {got}")
    if array.dtype.kind in "iu":
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    if "int" in array.dtype.name:
        return array.astype(np.int8)
    return array.astype(np.float64 if array.itemsize > 4 else np.float32, copy=False)


def _read_parameter(value: Any) -> "float | Array | TensorSpec":
    if isinstance(value, TensorSpec | dict):
        return TensorSpec.model_validate(value)
    if isinstance(value, list | tuple | range) or is_array(value):
        array = real_array(value)
        if array.ndim:
            # JSON cannot tell empty shapes apart.
            kept = np.array(array if array.size else np.zeros(0), order="C")
            kept.flags.writeable = False
            return kept
        value = array.item()
    if isinstance(value, bool):
        raise invalid("", f"expected a number, got {value}")
    return number(value)


def _write_parameter(value: Any) -> Any:
    if isinstance(value, TensorSpec):
        return value.model_dump(mode="json", exclude_none=True)
    return value.tolist() if isinstance(value, np.ndarray) else value


# A number, an array, or the spec of a tensor that is passed at run time as a further input.
Parameter = Annotated[
    Any,
    PlainValidator(_read_parameter),
    PlainSerializer(_write_parameter, when_used="json-unless-none"),
    WithJsonSchema({"type": ["number", "array", "object"]}),
]


def refuse_where(field: str, values: Any, bad: Any, rule: str) -> None:
    """Name the first value that breaks a rule."""
    if bad.any() if isinstance(bad, np.ndarray) else bad:
        index = [int(k) for k in np.argwhere(bad)[0]] if np.ndim(bad) else []
        raise invalid(join_path(field, *index), f"{np.asarray(values)[tuple(index)]} {rule}")


def check_values(name: str, values: Any, *, zeros_allowed: bool = False) -> None:
    """The rules that hold for a parameter in any plan."""
    if isinstance(values, int) or (isinstance(values, np.ndarray) and values.dtype.kind != "f"):
        if name == "zero_point" and np.asarray(values).itemsize < 4:
            return
    else:
        refuse_where(name, values, ~np.isfinite(values), "is not finite")
    if name == "zero_point":
        outside = (values < INT32.min) | (values >= INT32.max + 1.0)
        refuse_where(name, values, outside, "does not fit int32")
    elif name != "bias" and not (zeros_allowed and isinstance(values, np.ndarray)):
        refuse_where(name, values, values == 0, "is not allowed: it would lose every value")


def in_precision(name: str, values: Any, precision: DType) -> Array:
    """A parameter in the type that the arithmetic reads it in."""
    given = np.asarray(values, float if isinstance(values, int) else None)
    if name == "zero_point" and is_whole(given):
        small = (
            given.itemsize <= 2
            or not given.size
            or max(-int(given.min()), int(given.max())) <= SMALL_ZERO_POINT
        )
        return given.astype(precision.numpy if small else np.int32)
    if given.dtype == precision.numpy:
        return given
    with np.errstate(over="ignore", under="ignore"):
        rounded = given.astype(precision.numpy)
    refuse_where(name, values, np.isinf(rounded), f"overflows {precision}")
    if name not in ("zero_point", "bias"):
        refuse_where(name, values, (rounded == 0) & (given != 0), f"vanishes in {precision}")
    return rounded


def is_whole(values: Any) -> bool:
    array = np.asarray(values)
    return array.dtype.kind != "f" or bool((array == np.rint(array)).all())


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
                check_values(name, values, zeros_allowed=self.allows_zeros(name))
            count = values.elements if isinstance(values, TensorSpec) else np.size(values)
            if axis is None and count != 1:
                raise invalid("axis", f"is required, because {name} has {count} values")

    @classmethod
    def allows_zeros(cls, name: str) -> bool:
        return False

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
    """A conversion whose parameters are per tensor, per axis or per block."""

    @property
    def input_specs(self) -> tuple[TensorSpec, ...]:
        run_time = [each for each in self.params.given().values() if isinstance(each, TensorSpec)]
        return (self.input, *run_time)

    def scaled(
        self, inputs: Sequence[Nest], precision: DType, formula: Callable[..., Expr]
    ) -> list[Nest]:
        """The nest of `formula(value, **parameters)`."""
        source, *run_time = inputs
        sources, readers = [(source, Use.SAME)], {}
        samples: dict[str, Expr] = {}
        for name, given in self.params.given().items():
            with translated("params"):
                if isinstance(given, TensorSpec):
                    nest = self._guarded(name, run_time.pop(0), precision)
                else:
                    nest = self._constant(name, given, precision)
                locate = self._locator(name, nest.shape)
            samples[name] = placeholder(nest.type)
            if nest.constant is not None and nest.elements == 1:
                samples[name] = argument(nest.constant.item(), nest.type)
            else:
                readers[name] = locate
                sources.append((nest, Use.MANY))

        def element(at: Index, read: Read, *reads: Read) -> Expr:
            varying = {
                name: each(locate(at)) for (name, locate), each in zip(readers.items(), reads)
            }
            return formula(read(at), **(samples | varying))

        sample = formula(placeholder(source.type), **samples)
        return [Nest(source.shape, sample.type, tuple(sources), element, cost=cost([sample]))]

    def _guarded(self, name: str, values: Nest, precision: DType) -> Nest:
        """A parameter that is passed at run time, so that the kernel must check it."""
        if values.type is BOOL:
            raise invalid(f"{name}.dtype", "is bool, but must be a type of number")
        if name == "zero_point" and values.type.is_integer and values.type.max <= INT32.max:
            return values
        may_be_zero = name in ("zero_point", "bias") or bool(
            values.shape and self.params.allows_zeros(name)
        )
        limit = INT32.max if name == "zero_point" else precision.max
        rule = "fit int32" if name == "zero_point" else f"be finite in {precision}"
        problem = (
            f"a value that is passed at run time must {rule}{'' if may_be_zero else ', and not 0'}"
        )

        def guard(value: Expr) -> Expr:
            size = abs(
                cast(
                    value, FLOAT64 if name == "zero_point" and value.type.is_integer else precision
                )
            )
            valid = size <= limit if may_be_zero else (size <= limit) & (size > 0)
            return checked(value, valid, Check("invalid_spec", f"params.{name}", problem))

        return replace(mapped(guard, values), cost=0)

    def _constant(self, name: str, given: Any, precision: DType) -> Nest:
        values = in_precision(name, given, precision)
        # A wide code is not exact as a float, so its zero point must be subtracted as an integer.
        wide = self.input.type.is_integer and self.input.type.bits > 16
        if name == "zero_point" and wide and values.any() and is_whole(given):
            values = values.astype(np.int32)
        elif name == "zero_point" and values.size > 4096 and is_whole(given):
            # Too many to stay in the nearest cache as floats.
            narrow = integer_holding(int(values.min()), int(values.max()))
            values = values.astype(narrow.numpy) if narrow.bits <= 16 and not wide else values
        return constant(values)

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
