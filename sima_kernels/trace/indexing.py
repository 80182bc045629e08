"""NumPy's basic indexing, as a slice and then a reshape."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sima_kernels import ops
from sima_kernels.errors import KernelError, invalid
from sima_kernels.plan import Plan
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.extents import refuse_extent
from sima_kernels.trace.nodes import Value, record

Shape = tuple[int, ...]


def reshaped(value: Value, new_shape: Callable[[Shape], Shape]) -> Value:
    """A reshape that follows the operand's extents when it is replayed."""

    def build(spec: TensorSpec) -> Plan:
        return ops.reshape.Plan(input=spec, params=ops.reshape.Params(shape=new_shape(spec.shape)))

    return record(build, value)[0]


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
        if isinstance(entry, bool) or not (
            entry is ... or isinstance(entry, int | np.integer | slice | None)
        ):
            advice = "use sk.take or sk.gather for indices, and sk.where for a mask"
            raise KernelError(
                "trace", "", f"only integers, slices, ... and None can index; {advice}"
            )
    spare = rank - sum(entry is not None and entry is not ... for entry in entries)
    if spare < 0 or entries.count(...) > 1:
        raise invalid("index", f"{key} has {len(entries)} entries, too many for rank {rank}")
    at = entries.index(...) if ... in entries else len(entries)
    entries[at : at + 1] = [slice(None)] * spare
    return [int(entry) if isinstance(entry, np.integer) else entry for entry in entries]
