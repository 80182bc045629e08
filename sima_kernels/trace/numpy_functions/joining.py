"""Joining, repeating and padding."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from sima_kernels.spec.arrays import Array
from sima_kernels.trace import indexing
from sima_kernels.trace.extents import VaryingExtent
from sima_kernels.trace.numpy_functions.common import (
    Axes,
    along,
    axis_of,
    converted,
    count,
    flat_unless,
    is_known,
    lifted,
    refusal,
    required,
    spread,
    tensor,
    typed,
)
from sima_kernels.trace.numpy_functions.table import Section
from sima_kernels.trace.tensor import Traced, call, copy_of, keeps_row_major

traces = Section("Joining and repeating")


@traces("concatenate", gives="as_is")
def concatenate(arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> Array:
    parts = [converted(tensor(each), dtype) for each in arrays]
    if axis is None:
        parts, axis = [part.flatten() for part in parts], 0
    joined = call("concat", *parts, axis=axis)
    return tensor(copy_of(joined, is_row_major=all(map(keeps_row_major, parts))))


@traces("stack", gives="as_is")
def stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Array:
    return concatenate([np.expand_dims(tensor(each), axis) for each in arrays], axis, dtype=dtype)


@traces("hstack", gives="as_is")
def hstack(tup: Sequence[Any], *, dtype: Any = None) -> Array:
    parts = [np.atleast_1d(tensor(each)) for each in tup]
    return concatenate(parts, min(parts[0].ndim - 1, 1), dtype=dtype)


@traces("vstack", gives="as_is")
def vstack(tup: Sequence[Any], *, dtype: Any = None) -> Array:
    return concatenate([np.atleast_2d(tensor(each)) for each in tup], 0, dtype=dtype)


@traces("dstack", gives="as_is")
def dstack(tup: Sequence[Any]) -> Array:
    return concatenate([np.atleast_3d(tensor(each)) for each in tup], 2)


@traces("column_stack", gives="as_is")
def column_stack(tup: Sequence[Any]) -> Array:
    return concatenate([x if x.ndim > 1 else np.atleast_2d(x).T for x in map(tensor, tup)], 1)


@traces("append")
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


@traces("insert")
def insert(arr: Array, obj: int, values: Any, axis: int | None = None) -> Array:
    (arr, axis), at = flat_unless(arr, axis), operator.index(obj)
    problem = f"np.insert: index {at} is out of range for axis {axis} of {arr.shape}"
    new = required(typed(values, arr.dtype), count(arr, axis) >= abs(at), problem)
    new = np.moveaxis(new[(*[None] * (arr.ndim - new.ndim), ...)], 0, axis)
    new, _ = np.broadcast_arrays(new, _slab(arr, axis))
    return concatenate([along(arr, axis, slice(at)), new, along(arr, axis, slice(at, None))], axis)


@traces("delete")
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    arr, axis = flat_unless(arr, axis)
    if not isinstance(obj, Traced):
        return along(arr, axis, np.delete(np.arange(arr.shape[axis]), obj))
    stays = spread(True, lifted(indexing.positions, arr, axis))
    stays[obj] = False
    return along(arr, axis, stays)


def _slab(x: Array, axis: int) -> Array:
    """A value with the shape of one slice, which `x` need not have. It is never computed."""
    return along(x, axis, slice(0)).sum(axis, keepdims=True)


def border(x: Array, axis: int, fill: Any, width: int = 1) -> Array:
    """Slices of one value, to be joined to `x`."""
    return _repeated(spread(fill, _slab(x, axis)), axis, width, axis)


def _repeated(x: Array, axis: int, times: int, new_axis: int) -> Array:
    """The whole axis repeated if `new_axis` is that axis, or each slice if it is the next."""
    if times == 1:
        return x
    if not is_known(x.shape[axis]) and any(is_known(n) and not n for n in x.shape):
        raise refusal("rows that hold nothing cannot be counted again; repeat before slicing them")
    copies = np.zeros((times, *[1] * (x.ndim - new_axis)), bool)
    x, _ = np.broadcast_arrays(along(x, new_axis, None), copies)
    return lifted(indexing.merged, x, axis, axis + 2)


@traces("repeat")
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    a, axis = flat_unless(a, axis)
    if isinstance(repeats, Traced):
        raise refusal("the counts must be known while tracing; repeat the most, and select")
    if np.ndim(repeats):
        return along(a, axis, np.repeat(np.arange(a.shape[axis]), repeats))
    return _repeated(a, axis, operator.index(repeats), axis + 1)


@traces("tile")
def tile(A: Array, reps: Any) -> Array:
    counts = [operator.index(n) for n in (reps if np.iterable(reps) else [reps])]
    x = A[(*[None] * (len(counts) - A.ndim), ...)]
    for axis, times in enumerate(counts, x.ndim - len(counts)):
        if 1 < times <= 4:
            x = concatenate([x] * times, axis)
        elif times != 1 and isinstance(x.shape[axis], VaryingExtent):
            # No reshape puts copies end to end when only the call knows where each starts.
            places = lifted(indexing.positions, _repeated(x, axis, times, axis + 1), axis)
            x = along(x, axis, places % count(x, axis))
        else:
            x = _repeated(x, axis, times, axis)
    return x


@traces("roll")
def roll(a: Array, shift: Any, axis: Axes = None) -> Array:
    if axis is None:
        return roll(a.flatten(), shift, 0).reshape(a.shape) if a.ndim != 1 else roll(a, shift, 0)
    pairs = [(shift, axis)] if isinstance(shift, Traced) else np.broadcast(shift, axis)
    for steps, each in pairs:
        k = axis_of(a, each)
        if isinstance(steps, Traced) or not is_known(a.shape[k]):
            places = lifted(indexing.positions, a, k) - steps
            a = along(a, k, places % call("length", a, axis=k))
        else:
            cut = -int(steps) % max(a.shape[k], 1)
            a = concatenate([along(a, k, slice(cut, None)), along(a, k, slice(cut))], k)
    return a


@traces("fft.fftshift")
def fftshift(x: Array, axes: Axes = None) -> Array:
    listed = range(x.ndim) if axes is None else np.atleast_1d(axes).tolist()
    return roll(x, [x.shape[axis] // 2 for axis in listed], listed)


@traces("pad")
def pad(array: Array, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Array:
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    if mode == "edge":
        return call("pad", array, widths=widths, mode=mode)
    if mode not in ("constant", "reflect", "symmetric", "wrap"):
        raise refusal(
            f"the mode {mode!r} cannot be traced; use constant, edge, reflect, symmetric or wrap"
        )
    is_plain = not isinstance(constant_values, Traced) and not np.ndim(constant_values)
    if mode == "constant" and is_plain and all(map(is_known, array.shape)):
        fill = np.asarray(constant_values).astype(array.dtype)
        return call("pad", array, widths=widths, value=fill.item())
    for axis, (before, after) in enumerate(widths):
        if not before and not after:
            continue
        if mode == "constant":
            fills = np.broadcast_to(typed(constant_values, array.dtype), (array.ndim, 2))[axis]
            head, tail = (border(array, axis, *each) for each in zip(fills, (before, after)))
        else:
            places = np.pad(np.arange(array.shape[axis]), (before, after), mode)
            head, _, tail = np.split(places, [before, len(places) - after])
            head, tail = along(array, axis, head), along(array, axis, tail)
        array = concatenate([head, array, tail], axis)
    return array
