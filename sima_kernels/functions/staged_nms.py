"""`nms` on arrays, whose number of boxes changes from call to call.

A plan fixes its shapes. So the arrays are copied into buffers of a round capacity, and the plan for
those is told how many rows are in use.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from sima_kernels.errors import KernelError
from sima_kernels.ir.lengths import Length
from sima_kernels.ir.nest import Nest, mapped
from sima_kernels.ir.suppression import suppression
from sima_kernels.ir.views import view
from sima_kernels.ops import nms
from sima_kernels.runtime import lengths, pool
from sima_kernels.spec.arrays import Array, as_array, is_array
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.graph import trace
from sima_kernels.trace.tensor import call

# Unused capacity takes no time, and a detector of 640 by 640 pixels has 8,400 cells.
_LEAST_CAPACITY_BITS = 14
_DType = np.dtype[Any]
_FLOAT32, _INT32, _INT64 = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.int64)


class _Plan(nms.Plan):
    """Its first input is the number of rows, and its result ends with the number kept."""

    def lower(self, *inputs: Nest) -> list[Nest]:
        count, boxes, scores, *classes = inputs
        used = view(scores, (Length(scores.elements, mapped(lambda n: n, count)),), lambda at: at)
        return [suppression(boxes, used, *classes, iou=self.params.iou, limit=self.params.limit)]


class _Stage:
    """The buffers, and an executor that is bound to them. One call uses it at a time."""

    def __init__(self, capacity: int, arrays: Sequence[Array], params: nms.Params) -> None:
        self.capacity = capacity
        buffers = [np.zeros((capacity, *each.shape[1:]), each.dtype) for each in arrays]
        inputs = np.zeros((), np.int64), *buffers
        executor = _Plan(inputs=tuple(map(TensorSpec.of, inputs)), params=params).compile(threads=1)
        self.call = executor.bound("call_staged", (*inputs, executor(*inputs)))


def _checked(boxes: Array, scores: Array, classes: Array | None, **options: Any) -> nms.Params:
    """Refuse the call for any reason that a traced one would be."""
    arrays = (boxes, scores) if classes is None else (boxes, scores, classes)
    graph = trace(
        lambda boxes, scores, *classes: call("nms", boxes, scores, *classes, **options), arrays, {}
    )
    params: nms.Params = graph.pipeline().steps[0].plan.params
    return params


@lru_cache(maxsize=64, typed=True)
def _params(
    boxes: _DType, scores: _DType, classes: _DType | None, iou: Any, limit: Any
) -> nms.Params:
    """The options, checked along with the arrays' types."""
    labels = None if classes is None else np.zeros(1, classes)
    return _checked(np.zeros((1, 4), boxes), np.zeros(1, scores), labels, iou=iou, limit=limit)


@lru_cache(maxsize=16, typed=True)
def _idle_stages(*kind_of_call: object) -> list[_Stage]:
    return []


def nms_as_they_are(boxes: Any, scores: Any, classes: Any, iou: Any, limit: Any) -> Array | None:
    """None unless they are dense arrays of the types that an idle stage holds, and fit in it."""
    try:
        idle = _idle_stages(None if classes is None else classes.itemsize > 4, iou, limit)
        stage = idle.pop()
    except (AttributeError, IndexError, TypeError):
        return None
    kept: Array | None = (
        stage.call(boxes, scores) if classes is None else stage.call(boxes, scores, classes)
    )
    idle.append(stage)
    return kept


def nms_of_arrays(
    boxes: Array, scores: Array, classes: Array | None, iou: float, limit: int | None, out: Any
) -> Array:
    count = scores.size
    fits = boxes.shape == (count, 4) and scores.ndim == 1
    if not fits or (classes is not None and classes.shape != scores.shape):
        _checked(boxes, scores, classes, iou=iou, limit=limit)
    try:
        params = _params(boxes.dtype, scores.dtype, getattr(classes, "dtype", None), iou, limit)
    except TypeError:  # An option has no hash. It is a 0-d array, or else wrong.
        params = _checked(boxes, scores, classes, iou=iou, limit=limit)
        iou, limit = params.iou, params.limit
    if boxes.itemsize > 4 or scores.itemsize > 4:
        with np.errstate(over="ignore"):  # As in a kernel, what is too large becomes infinite.
            arrays = [_dense(boxes, _FLOAT32), _dense(scores, _FLOAT32)]
    else:
        arrays = [_dense(boxes, _FLOAT32), _dense(scores, _FLOAT32)]
    is_wide = None if classes is None else classes.itemsize > 4
    if classes is not None:
        arrays.append(_dense(classes, _INT64 if is_wide else _INT32))

    idle = _idle_stages(is_wide, iou, limit)
    try:
        stage = idle.pop()
    except IndexError:
        stage = None
    if stage is None or stage.capacity < count:
        _checked(boxes, scores, classes, iou=iou, limit=limit)
        stage = _Stage(1 << max((count - 1).bit_length(), _LEAST_CAPACITY_BITS), arrays, params)
    kept: Array = stage.call(*arrays)
    idle.append(stage)
    if out is not None:
        out, room = lengths.wholes_of([out, kept])
        whole = _with_room(out, len(room))
        whole[: len(kept)] = kept
        kept = pool.builtin("leading_rows")(whole, len(kept))
    return kept


def _dense(array: Array, type: _DType) -> Array:
    dense = array.astype(type, "C", copy=False)
    # The executor knows a dtype by its address, and an unpickled array has a copy of its own.
    return dense if dense.dtype is type else dense.view(type)


def _with_room(out: Any, room: int) -> Array:
    array = as_array(out, "out") if is_array(out) else None
    if array is None or array.dtype != np.int64 or array.ndim != 1 or array.size < room:
        got = type(out).__name__ if array is None else f"{array.dtype} {array.shape}"
        problem = f"expected an int64 array with room for {room} indices, got {got}"
        raise KernelError("invalid_buffer", "out", problem)
    if not array.flags.writeable:
        raise KernelError("invalid_buffer", "out", "is read-only")
    return array
