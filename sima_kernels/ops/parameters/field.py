"""A parameter as users give it, in Python and in JSON."""

from collections.abc import Sequence
from reprlib import repr as shorten
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from sima_kernels.errors import invalid
from sima_kernels.limits import MAX_RANK
from sima_kernels.spec.arrays import Array, as_array, is_array
from sima_kernels.spec.fields import number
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


def read_values(value: Any) -> float | Array:
    """A number, or a read-only copy of an array."""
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


def _read_parameter(value: Any) -> float | Array | TensorSpec:
    if isinstance(value, TensorSpec | dict):
        return TensorSpec.model_validate(value)
    return read_values(value)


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
