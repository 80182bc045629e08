"""NumPy's basic indexing, as a slice and then a reshape, and other steps that only move values."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from sima_kernels import ops
from sima_kernels.errors import KernelError, invalid
from sima_kernels.ir.function import Function
from sima_kernels.ir.index import replaced
from sima_kernels.ir.lengths import Length, length_of, varying_axis
from sima_kernels.ir.tracer import Tracer
from sima_kernels.ops.broadcast import common_shape
from sima_kernels.plan import Plan
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.extents import Extent, VaryingExtent, refuse_extent
from sima_kernels.trace.flags import in_dynamic_tracing
from sima_kernels.trace.nodes import Value, applied, constant, mapped, record

Shape = tuple[int, ...]


def reshaped(value: Value, new_shape: Callable[[Shape], Shape]) -> Value:
    """A reshape that follows the operand's extents when it is replayed.

    `new_shape` sees -1 for a length that varies.
    """
    axis = varying_axis(value.shape)

    def build(spec: TensorSpec) -> Plan:
        shape = new_shape(spec.shape if axis is None else replaced(spec.shape, axis, -1))
        return ops.reshape.Plan(input=spec, params=ops.reshape.Params(shape=shape))

    return record(build, value)[0]


def keeping_rows(value: Value, new_shape: Callable[[Shape], Shape]) -> Value:
    """As `reshaped`, for callers that keep every row whole, so that empty rows work too."""
    axis = varying_axis(value.shape)
    if axis is None or value.spec.elements or in_dynamic_tracing():
        return reshaped(value, new_shape)
    shape = new_shape(replaced(value.spec.shape, axis, -1))
    if 0 not in shape or [n for n in shape if n < 0] != [-1]:
        return reshaped(value, new_shape)
    # Beside an extent of 0, a -1 could be any length. So the rows are broadcast to the shape.
    rows = applied("sum", value, axis=tuple(k for k in range(len(value.shape)) if k != axis))
    column = reshaped(rows, lambda _: tuple(-1 if n == -1 else 1 for n in shape))
    empty = constant(np.zeros([*map(abs, shape)], value.spec.dtype))
    return mapped(lambda _, x: x, column, empty)


def with_same_length(value: Value, wanted: Sequence[Any]) -> Value:
    """A reshape that names the value's own varying length, and may have -1 for another axis."""
    own = [isinstance(n, VaryingExtent) and n.length in value.shape for n in wanted]
    fixed = [n for n, is_own in zip(wanted, own) if not is_own]
    for extent in fixed:
        refuse_extent(extent)

    def new_shape(shape: Shape) -> Shape:
        row, given = abs(prod(shape)), abs(prod(fixed))
        rest = row // given if given and -1 in fixed else 1
        if rest * given != row or fixed.count(-1) > (1 if given else 0):
            raise invalid("shape", f"{tuple(wanted)} cannot hold the elements of {value.shape}")
        return tuple(-1 if is_own else rest if n == -1 else n for n, is_own in zip(wanted, own))

    return keeping_rows(value, new_shape)


def indexed(value: Value, key: Any) -> Value:
    """`value[key]`."""
    entries = basic_index(key, len(value.spec.shape))
    per_axis = [entry for entry in entries if entry is not None]

    def build(spec: TensorSpec) -> Plan:
        parts = []
        for axis, (entry, extent) in enumerate(zip(per_axis, spec.shape)):
            if isinstance(entry, int) and not -extent <= entry < extent:
                problem = f"index {entry} is out of range for axis {axis} of {spec.shape}"
                raise KernelError("index", "index", problem)
            parts.append(slice(entry, entry + 1 or None) if isinstance(entry, int) else entry)
        bounds = {
            "start": [part.start for part in parts],
            "stop": [part.stop for part in parts],
            "step": [1 if part.step is None else part.step for part in parts],
        }
        return ops.slice.Plan.model_validate({"input": spec, "params": bounds})

    def new_shape(shape: Shape) -> Shape:
        extents = iter(shape)
        kept = [(entry, 1 if entry is None else next(extents)) for entry in entries]
        return tuple(extent for entry, extent in kept if not isinstance(entry, int))

    (sliced,) = record(build, value)
    keeps_axes = all(isinstance(entry, slice) for entry in entries)
    return sliced if keeps_axes else keeping_rows(sliced, new_shape)


def along(value: Value, axis: int, entry: slice | int | None) -> Value:
    """`value[:, ..., :, entry]`."""
    return indexed(value, (*[slice(None)] * axis, entry))


def extent_of(value: Value, axis: int) -> int:
    """An extent as a number, or the error that says why it is not one."""
    refuse_extent(shown(value, axis))
    return value.shape[axis]


def shown(value: Value, axis: int) -> int | Extent:
    """An extent as the user's code sees it."""
    if isinstance(extent := value.shape[axis], Length):
        return VaryingExtent(extent, partial(positions, value, axis))
    return Extent() if in_dynamic_tracing() else extent


def spread(value: Value, model: Value) -> Value:
    """The value broadcast to the shape of another, whose elements are not read."""

    def require_fit(given: Shape, wanted: Shape) -> None:
        pairs = zip(reversed(given), reversed(wanted))
        if len(given) > len(wanted) or any(n != 1 and int(n) != int(m) for n, m in pairs):
            raise invalid("", f"the shape {given} does not broadcast to {wanted}")

    def build(spec: TensorSpec, other: TensorSpec) -> Plan:
        require_fit(spec.shape, other.shape)
        params = ops.map.Params(function=Function(arity=2, result=0))
        return ops.map.Plan(inputs=(spec, other), params=params)

    common_shape([value.shape, model.shape], "")
    require_fit(value.shape, model.shape)
    if value.shape == model.shape and not in_dynamic_tracing():
        return value
    if model.is_fixed:
        return applied("broadcast", value, shape=model.shape)
    return record(build, value, model)[0]


def positions(value: Value, axis: int) -> Value:
    """`np.arange` of an extent, also of one that is not a number while tracing."""
    if not in_dynamic_tracing() and not isinstance(value.shape[axis], Length):
        return constant(np.arange(value.shape[axis]))
    others = [k for k in range(len(value.shape)) if k != axis]
    nothing = indexed(
        value, tuple(slice(0 if k in others else None) for k in range(len(value.shape)))
    )
    ones = spread(constant(np.array(1)), applied("sum", nothing, axis=others))
    return applied("cumsum", ones, axis=0, inclusive=False)


def merged(value: Value, axis: int, end: int) -> Value:
    """The value with one axis in place of those from `axis` up to `end`."""

    def new_shape(shape: Shape) -> Shape:
        covered = shape[axis:end]
        return *shape[:axis], -1 if -1 in covered else prod(covered), *shape[end:]

    reshape = reshaped if length_of(value.shape[axis:end]) else keeping_rows
    return value if end == axis + 1 else reshape(value, new_shape)


def transposed(value: Value, order: Sequence[int]) -> Value:
    return value if [*order] == sorted(order) else applied("transpose", value, axes=order)


def inverse(order: Sequence[int]) -> list[int]:
    """The order of axes that undoes a transpose."""
    return sorted(range(len(order)), key=order.__getitem__)


def basic_index(key: Any, rank: int) -> list[int | slice | None]:
    """One entry for each axis, and None for each new one."""
    entries = list(key) if isinstance(key, tuple) else [key]
    for entry in entries:
        for part in (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else [entry]:
            refuse_extent(part)
            if isinstance(part, Tracer):
                advice = "select with a mask, such as x[np.arange(len(x)) < k]"
                raise KernelError("trace", "", f"a slice's bounds cannot be traced; {advice}")
        if isinstance(entry, bool) or not (
            entry is ... or isinstance(entry, int | np.integer | slice | None)
        ):
            kinds = "integers, slices, ..., None, arrays of integers and masks"
            raise KernelError("trace", "", f"only {kinds} can index, not {type(entry).__name__}")
    spare = rank - sum(entry is not None and entry is not ... for entry in entries)
    if spare < 0 or entries.count(...) > 1:
        raise invalid("index", f"{key} has {len(entries)} entries, too many for rank {rank}")
    at = entries.index(...) if ... in entries else len(entries)
    entries[at : at + 1] = [slice(None)] * spare
    return [int(entry) if isinstance(entry, np.integer) else entry for entry in entries]
