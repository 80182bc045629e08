"""Functions that give views, and those that only ask about a shape or a type."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from sima_kernels import ops
from sima_kernels.errors import invalid
from sima_kernels.plan import Plan
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.layouts import Strided
from sima_kernels.spec.strides import row_major
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace import indexing, nodes
from sima_kernels.trace.extents import VaryingExtent
from sima_kernels.trace.memory import View
from sima_kernels.trace.nodes import Value
from sima_kernels.trace.numpy_functions.common import (
    Axes,
    along,
    axes_of,
    axis_of,
    is_known,
    on_axis,
    spread,
    tensor,
)
from sima_kernels.trace.numpy_functions.table import Section
from sima_kernels.trace.tensor import Traced, call, record, value_of

traces = Section("Shapes and views")
view = partial(traces, gives="as_is")


def _read_only(x: Any, read: Callable[[Any], Any]) -> Array:
    return x.viewed(View(lambda value: value_of(read(Traced(value)))))


@traces("shape")
def shape(a: Array) -> tuple[int, ...]:
    return a.shape


@traces("ndim")
def ndim(a: Array) -> int:
    return a.ndim


@traces("size")
def size(a: Array, axis: int | None = None) -> int:
    return a.size if axis is None else a.shape[axis]


@traces(".itemsize")
def itemsize(a: Array) -> int:
    return a.dtype.itemsize


@traces(".nbytes")
def nbytes(a: Array) -> int:
    return a.size * a.dtype.itemsize


@traces("result_type")
def result_type(*operands: Any) -> np.dtype[Any]:
    return np.result_type(*(x.dtype if isinstance(x, Traced) else x for x in operands))


@view("reshape")
def reshape(a: Array, shape: Any = None, order: Any = "C", *, newshape: Any = None) -> Array:
    return a.reshape(newshape if shape is None else shape, order=order)


@view("ravel")
def ravel(a: Array, order: Any = "C") -> Array:
    return a.ravel(order)


@view("transpose")
def transpose(a: Array, axes: Sequence[int] | None = None) -> Array:
    return a.transpose(axes)


@view("moveaxis")
def moveaxis(a: Array, source: Axes, destination: Axes) -> Array:
    moved = dict(zip(axes_of(a.ndim, destination), axes_of(a.ndim, source), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved.values())
    order = [moved[axis] if axis in moved else next(others) for axis in range(a.ndim)]
    return a if order == sorted(order) else a.transpose(order)


@view("swapaxes")
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    first, second = axis_of(a, axis1), axis_of(a, axis2)
    return a.transpose([{first: second, second: first}.get(k, k) for k in range(a.ndim)])


@view("matrix_transpose", ".mT")
def matrix_transpose(x: Array) -> Array:
    return swapaxes(x, -1, -2)


@view("rollaxis")
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    before = start + a.ndim if start < 0 else start
    return moveaxis(a, axis, before - 1 if axis_of(a, axis) < before else before)


@view("expand_dims")
def expand_dims(a: Array, axis: int | Sequence[int]) -> Array:
    rank = a.ndim + np.size(axis)
    added = axes_of(rank, axis)
    return a[tuple(None if k in added else slice(None) for k in range(rank))] if added else a


@view("squeeze")
def squeeze(a: Array, axis: Axes = None) -> Array:
    axes = [k for k, n in enumerate(a.shape) if n == 1] if axis is None else axes_of(a.ndim, axis)
    if any(is_known(a.shape[k]) and a.shape[k] != 1 for k in axes):
        raise invalid("axis", f"{axis} of the shape {a.shape} does not have the extent 1")

    def without(shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(extent for k, extent in enumerate(shape) if k not in axes)

    def write(old: Value, new: Value) -> Value:
        return value_of(expand_dims(tensor(Traced(new)), axes))

    read = partial(indexing.keeping_rows, new_shape=without)
    return tensor(a).viewed(View(read, write, keeps_order=True, is_reshape=True))


def _at_least(keys: Sequence[Any]) -> Callable[..., Any]:
    """`keys` has the index that adds the missing axes, for each rank that is too low."""

    def function(*arrays: Array) -> Any:
        results = tuple(x[keys[x.ndim]] if x.ndim < len(keys) else x for x in arrays)
        return results[0] if len(results) == 1 else results

    return function


view("atleast_1d")(_at_least([None]))
view("atleast_2d")(_at_least([(None, None), None]))
view("atleast_3d")(_at_least([(None, None, None), (None, ..., None), (..., None)]))


@view("flip")
def flip(m: Array, axis: Axes = None) -> Array:
    axes = axes_of(m.ndim, axis)
    return m[tuple(slice(None, None, -1 if k in axes else None) for k in range(m.ndim))]


@view("flipud")
def flipud(m: Array) -> Array:
    return flip(m, 0)


@view("fliplr")
def fliplr(m: Array) -> Array:
    return flip(m, 1)


@view("rot90")
def rot90(m: Array, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    first, second = axes_of(m.ndim, axes)
    flipped = flip(m, [[], [second], [first, second], [first]][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


@view("array_split")
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis, cuts = axis_of(ary, axis), indices_or_sections
    if not np.ndim(cuts):
        if cuts < 1:
            raise invalid("", f"cannot make {cuts} sections")
        each, longer = divmod(ary.shape[axis], int(cuts))
        cuts = accumulate(each + 1 if k < longer else each for k in range(int(cuts) - 1))
    return [along(ary, axis, slice(*ends)) for ends in pairwise([0, *cuts, None])]


@view("split")
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if not np.ndim(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        problem = f"{ary.shape[axis]} does not divide into {indices_or_sections} equal sections"
        raise invalid("", f"{problem}; use np.array_split")
    return array_split(ary, indices_or_sections, axis)


@view("hsplit")
def hsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, min(ary.ndim - 1, 1))


view("vsplit")(partial(split, axis=0))
view("dsplit")(partial(split, axis=2))


@view("unstack")
def unstack(x: Array, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(moveaxis(x, axis, 0))


@view("broadcast_to")
def broadcast_to(array: Array, shape: Any) -> Array:
    given = [*shape] if np.iterable(shape) else [shape]
    axis = next((k for k, n in enumerate(given) if isinstance(n, VaryingExtent)), None)
    extents = [1 if k == axis else operator.index(n) for k, n in enumerate(given)]
    if axis is None:
        return _read_only(array, lambda x: call("broadcast", x, shape=extents))
    rows = on_axis(tensor(Traced(given[axis].arange())), axis, len(given))
    model, _ = broadcast_arrays(rows, broadcast_to(tensor(False), extents))
    return _read_only(array, partial(spread, model=model))


@view("broadcast_arrays")
def broadcast_arrays(*args: Array) -> tuple[Array, ...]:
    model = value_of(reduce(np.logical_or, args))
    return tuple(tensor(x).viewed(View(partial(indexing.spread, model=model))) for x in args)


@view("diagonal")
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    def read(x: Array) -> Array:
        square = moveaxis(x, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
        *others, rows, columns = square.shape
        return square.reshape(*others, rows * columns)[..., :: columns + 1][
            ..., : min(rows, columns)
        ]

    return _read_only(a, read)


@view("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Array, window_shape: Any, axis: Axes = None) -> Array:
    widths = np.atleast_1d(window_shape).tolist()
    axes = range(x.ndim) if axis is None else [axis_of(x, k) for k in np.atleast_1d(axis)]

    def build(spec: TensorSpec) -> Plan:
        extents, steps = list(spec.shape), [n * spec.type.itemsize for n in row_major(spec.shape)]
        for k, width in zip(axes, widths, strict=True):
            if not 0 < width <= extents[k]:
                raise invalid("window_shape", f"{window_shape} does not fit the shape {spec.shape}")
            extents[k] -= width - 1
        layout = Strided(strides_bytes=(*steps, *(steps[k] for k in axes)))
        windows = TensorSpec(
            shape=(*extents, *widths), dtype=spec.dtype, layout=layout, offset_bytes=0
        )
        return ops.view.Plan(input=spec, params=ops.view.Params(spec=windows))

    return _read_only(x, partial(record, build))


@view(".view")
def view_as(a: Array, dtype: Any = None) -> Array:
    def reinterpreted(value: Value, dtype: Any) -> Value:
        x, to = tensor(Traced(value)), np.dtype(dtype)
        if x.dtype.kind in "iu" and to.kind in "iu" and x.dtype.itemsize == to.itemsize:
            return value_of(x.astype(to))

        def build(spec: TensorSpec) -> Plan:
            last = [n * x.dtype.itemsize // to.itemsize for n in spec.shape[-1:]]
            seen = TensorSpec(shape=(*spec.shape[:-1], *last), dtype=to)
            return ops.view.Plan(input=spec, params=ops.view.Params(spec=seen))

        return nodes.record(build, value)[0]

    if dtype is None or dtype == a.dtype:
        return a[...]
    read = partial(reinterpreted, dtype=dtype)
    return tensor(a).viewed(View(read, lambda old, new: reinterpreted(new, a.dtype)))
