"""Histograms, and other totals by index."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sima_kernels.spec.arrays import Array
from sima_kernels.trace.flags import in_dynamic_tracing
from sima_kernels.trace.nodes import Value
from sima_kernels.trace.numpy_functions.common import (
    as_type,
    count,
    floats,
    is_float,
    is_known,
    positions,
    refusal,
    required,
    spread,
    tensor,
    typed,
)
from sima_kernels.trace.numpy_functions.selecting import checked
from sima_kernels.trace.numpy_functions.table import Section
from sima_kernels.trace.selection import from_start
from sima_kernels.trace.tensor import Traced, call, value_of

traces = Section("Counting")

# Up to this many bins, comparing vectors of values with each is quicker than counting one by one.
_MAX_COMPARED_BINS = 32
# Ops whose results are all elements of their first operand.
_MOVES = ("reshape", "slice", "transpose", "take", "gather", "broadcast", "sort")


def _bound(value: Value) -> int | None:
    """A number that all elements are known to be below, without being negative."""
    while value.node and value.op in _MOVES:
        value = value.node.operands[0]
    if value.node and value.op in ("argmax", "argmin") and not in_dynamic_tracing():
        (source,), axis = value.node.operands, value.node.plan.params.axis
        return source.spec.elements if axis is None else source.spec.shape[axis]
    return {"bool": 2, "uint8": 256}.get(value.spec.dtype)


def _counts(x: Array, bins: int, weights: Any) -> Array:
    """How often each of 0 to `bins - 1` occurs in a vector. Any other value is an error."""
    updates = np.ones(1, np.int64) if weights is None else as_type(weights, np.float64)
    return call("scatter_reduce", np.broadcast_to(typed(0, updates.dtype), bins), x, updates)


def _few_counts(x: Array, bins: int) -> Array:
    return (as_type(x, np.uint8) == np.arange(bins, dtype=np.uint8)[:, None]).sum(1)


def _weights_for(x: Array, weights: Any) -> Any:
    if weights is None:
        return None
    weights = tensor(weights)
    if value_of(weights).shape != value_of(x).shape:
        raise ValueError(f"the weights {weights!r} must have the shape of {x!r}")
    return weights.flatten()


@traces("bincount")
def bincount(x: Array, weights: Any = None, minlength: int = 0) -> Array:
    if x.ndim != 1 or is_float(x):
        raise ValueError(f"it needs a vector of integers, not {x!r}")
    weights, bound = _weights_for(x, weights), _bound(value_of(x))
    if bound is None and not minlength:
        raise refusal("the number of bins is not known while tracing; give it as minlength=")
    bins = max(bound or 0, operator.index(minlength))
    if weights is not None or bins > _MAX_COMPARED_BINS:
        counts = _counts(x.astype(np.uint8) if x.dtype == bool else x, bins, weights)
    elif bound is None:
        ends = np.stack([x.min(initial=0), x.max(initial=0)])
        # The lower end is 0, unless the check fails with the value that is outside.
        counts = _few_counts(x, bins) + checked(ends, bins).min()
    else:
        counts = _few_counts(x, bins)
    if bins == minlength:
        return counts
    if weights is None:
        # The last bin that was hit is found without reading the values again.
        length = np.where(counts > 0, np.arange(1, bins + 1), 0).max()
    else:
        length = np.where(count(x, 0) > 0, x.max(initial=0).astype(np.int64) + 1, 0)
    return counts[np.arange(bins) < np.maximum(length, minlength)]


def _ends(a: Array) -> tuple[Array, Array]:
    """The range of a histogram that is given none."""
    if not value_of(a).spec.elements:
        return typed(0, a.dtype), typed(1, a.dtype)
    if not is_known(a.shape[0]):
        # The 0 and the 1 count only if there is nothing else.
        padded, size = np.append(a, np.array([0, 1], a.dtype)), count(a, 0)
        a = np.where((positions(padded, 0) < size) | (size == 0), padded, padded[0])
    return a.min(), a.max()


@traces("histogram")
def histogram(
    a: Array, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Array, Array]:
    if isinstance(bins, str):
        raise refusal(f"bins={bins!r} depends on the data; give a number or the edges")
    a, weights = a.flatten(), _weights_for(a, weights)
    if np.ndim(bins):
        edges = bins if isinstance(bins, Traced) else np.histogram_bin_edges([], bins)
        edges = required(edges, ~(edges[1:] < edges[:-1]), "np.histogram: bins must not fall")
    elif range is None or any(isinstance(end, Traced) for end in range):
        low, high = _ends(a) if range is None else range
        problem = "the values hold NaN or infinity; give range=, or select with np.isfinite"
        if range is not None:
            problem = "the ends of the range must be finite and in order"
        is_valid = np.isfinite(low) & np.isfinite(high) & (low <= high)
        margin = as_type(np.where(low == high, 0.5, 0), floats(a).dtype)
        edges = np.linspace(low - margin, high + margin, bins + 1, dtype=floats(a).dtype)
        edges = required(edges, is_valid, f"np.histogram: {problem}")
    else:
        edges = np.histogram_bin_edges(np.empty(0, a.dtype), bins, range)
    edges, size = tensor(edges), len(bins) - 1 if np.ndim(bins) else operator.index(bins)
    # The last bin includes its right edge. Values outside all bins go to one more.
    place = np.searchsorted(edges[1:-1], a, "right")
    place = np.where((a >= edges[0]) & (a <= edges[-1]), place, size)
    if weights is None and size <= _MAX_COMPARED_BINS:
        counts = _few_counts(place, size)
    else:
        counts = _counts(place, size + 1, weights)[:size]
    if density:
        return counts / np.diff(edges).astype(np.float64) / counts.sum(), edges
    return as_type(counts, None if weights is None else weights.dtype), edges


def _at(reduce: str, *, negates: bool = False) -> Callable[..., None]:
    def function(a: Array, indices: Any, b: Any) -> None:
        wide = np.result_type(a.dtype, np.float32) if is_float(a) else np.dtype(np.int64)
        if not is_float(a) and is_float(tensor(b)):
            raise refusal(f"it cannot put floats into {a!r}; convert them with .astype")
        if a.dtype == np.uint64 and reduce != "sum":
            raise refusal("it cannot be traced for uint64; use int64")
        flat = as_type(a.flatten(), wide)
        if a.ndim == 1 and isinstance(indices, Traced) and indices.spec.type.is_integer:
            places = from_start(indices, len(a))
        else:
            places = positions(flat, 0).reshape(a.shape)[indices]
        values, type = typed(b, wide), value_of(a).spec.type
        if reduce != "sum" and not type.is_float and not np.can_cast(tensor(b).dtype, a.dtype):
            # NumPy would wrap after each update, so that the result depends on their order.
            fits = (tensor(b) >= type.min) & (tensor(b) <= type.max)
            values = required(values, fits, f"np.{reduce}imum.at: a value does not fit {a.dtype}")
        values = (spread(values, places) if values.ndim else values).flatten()
        updates = -values if negates else values
        flat = call("scatter_reduce", flat, places.flatten(), updates, reduce=reduce)
        a[...] = flat.reshape(a.shape)

    return function


traces("add.at", gives="as_is")(_at("sum"))
traces("subtract.at", gives="as_is")(_at("sum", negates=True))
traces("maximum.at", gives="as_is")(_at("max"))
traces("minimum.at", gives="as_is")(_at("min"))
