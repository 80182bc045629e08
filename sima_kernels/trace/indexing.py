"""NumPy's basic indexing, as a slice and then a reshape."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from sima_kernels import ops
from sima_kernels.errors import KernelError, invalid
from sima_kernels.ir.index import replaced
from sima_kernels.ir.lengths import varying_axis
from sima_kernels.ir.tracer import Tracer
from sima_kernels.plan import Plan
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.extents import VaryingExtent, refuse_extent
from sima_kernels.trace.nodes import Value, record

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


def with_same_length(value: Value, wanted: Sequence[Any]) -> Value:
    """A reshape that names the value's own varying length, and may have -1 for another axis."""
    own = [isinstance(n, VaryingExtent) and n.length in value.shape for n in wanted]
    fixed = [n for n, is_own in zip(wanted, own) if not is_own]
    for extent in fixed:
        refuse_extent(extent)

    def new_shape(shape: Shape) -> Shape:
        row, given = abs(prod(shape)), abs(prod(fixed))
        rest = row // given if given and -1 in fixed else 1
        if rest * given != row:
            raise invalid("shape", f"{tuple(wanted)} cannot hold the elements of {value.shape}")
        return tuple(-1 if is_own else rest if n == -1 else n for n, is_own in zip(wanted, own))

    return reshaped(value, new_shape)


def indexed(value: Value, key: Any) -> Value:
    """`value[key]`."""
    entries = _basic_index(key, len(value.spec.shape))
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
    return sliced if keeps_axes else reshaped(sliced, new_shape)


def _basic_index(key: Any, rank: int) -> list[int | slice | None]:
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
