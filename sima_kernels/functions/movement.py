"""Repeating, joining, padding and indexing."""

from collections.abc import Sequence
from reprlib import repr as shorten
from typing import Any, Literal

from numpy import int64, ndarray, zeros

from sima_kernels.errors import invalid
from sima_kernels.functions.eager import prepared_by, single_op
from sima_kernels.functions.variable_plans import record_pad

_BROADCAST = single_op("broadcast", "shape")
_CONCAT = single_op("concat", "axis")
_PAD = prepared_by(record_pad)
_GATHER = single_op("gather", "axis")
_TAKE = single_op("take", "axis")
_SCATTER = single_op("scatter", "axis")


def broadcast(x: Any, shape: Sequence[int], *, out: Any = None) -> Any:
    """As `numpy.broadcast_to`, but the result has memory of its own."""
    return _BROADCAST.run((x,), out, (shape,))


def concat(xs: Sequence[Any], axis: int = 0, *, out: Any = None) -> Any:
    """As `numpy.concatenate`."""
    tensors = tuple(xs) if hasattr(xs, "__iter__") else ()
    if not tensors:
        raise invalid("xs", f"expected a list of at least one array, got {shorten(xs)}")
    return _CONCAT.run(tensors, out, (axis,))


def pad(
    x: Any,
    widths: Any,
    *,
    mode: Literal["constant", "edge"] = "constant",
    value: Any = 0,
    out: Any = None,
) -> Any:
    """As `numpy.pad`, with the modes `constant` and `edge`.

    `value` is a number, or one for each index of the result's last axis, such as a colour.
    """
    return _PAD.run((x,), out, (widths, mode, value))


def gather(x: Any, index: Any, axis: int, *, out: Any = None) -> Any:
    """As `torch.gather`. An index out of range is an error."""
    return _GATHER.run((x, index), out, (axis,), type(axis) is int)


def take(x: Any, index: Any, axis: int, *, out: Any = None) -> Any:
    """As `numpy.take`: the axes of `index` replace `axis`."""
    if type(index) is not ndarray and type(index) in (list, tuple) and not index:
        index = zeros(0, int64)
    return _TAKE.run((x, index), out, (axis,), type(axis) is int)


def scatter(x: Any, index: Any, updates: Any, axis: int, *, out: Any = None) -> Any:
    """As `Tensor.scatter`: a copy of `x` with updates, of which the last duplicate wins."""
    return _SCATTER.run((x, index, updates), out, (axis,))
