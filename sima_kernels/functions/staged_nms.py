"""`nms` on arrays, whose number of boxes changes from call to call.

A plan fixes its shapes. So the plan is for buffers of a round capacity, which the arrays are copied
into or stand in for, and it is told how many rows are in use.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from sima_kernels.errors import KernelError
from sima_kernels.ir.index import Index
from sima_kernels.ir.lengths import Length
from sima_kernels.ir.nest import Nest, mapped
from sima_kernels.ir.suppression import suppression
from sima_kernels.ir.views import view
from sima_kernels.ops import nms
from sima_kernels.runtime import lengths
from sima_kernels.spec.arrays import Array, as_array, is_array
from sima_kernels.spec.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.graph import trace
from sima_kernels.trace.recent import RecentCalls
from sima_kernels.trace.tensor import call

# Unused capacity takes no time, and a detector of 640 by 640 pixels has 8,400 cells.
_LEAST_CAPACITY_BITS = 14
# Of the boxes, the scores and the classes: the types that no kernel has to convert.
_ROUTINE_TYPES = (FLOAT32,), (), (INT32, INT64)

recent_stages = RecentCalls()


class _Plan(nms.Plan):
    """Its first input is the number of rows and the IoU. Its result ends with the number kept."""

    def lower(self, *inputs: Nest) -> list[Nest]:
        numbers, *arrays = inputs
        rows = Length(arrays[1].elements, view(numbers, (), lambda at: (0,)))
        bits = view(numbers, (), lambda at: (1,))
        iou = mapped(lambda word: word.bitcast(FLOAT64).convert(FLOAT32), bits)
        used = [
            each if _is_read_by_row(each.type, k) else view(each, (rows, *each.shape[1:]), _same)
            for k, each in enumerate(arrays)
        ]
        return [suppression(*used, iou=iou, limit=self.params.limit)]


def _same(at: Index) -> Index:
    return at


def _is_read_by_row(type: DType, number: int) -> bool:
    """Whether the routine reads this input as it is. A kernel would read on to a vector's end."""
    return type in _ROUTINE_TYPES[number]


class _Stage:
    """The buffers, and an executor that is bound to them. It declines a call while in use."""

    def __init__(self, capacity: int, arrays: Sequence[Array], params: nms.Params) -> None:
        self.capacity = capacity
        self.buffers = [np.zeros((capacity, *each.shape[1:]), each.dtype) for each in arrays]
        for k, buffer in enumerate(self.buffers):
            buffer.flags.writeable = not _is_read_by_row(TensorSpec.of(buffer).type, k)
        inputs = np.zeros(2, np.int64), *self.buffers
        executor = _Plan(inputs=tuple(map(TensorSpec.of, inputs)), params=params).compile(threads=1)
        self._executor, self._found = executor, executor(*inputs)
        self.call_for = lru_cache(maxsize=16)(self._call_for)

    def _call_for(self, iou: float) -> Callable[..., Any]:
        numbers = np.array([0, iou], np.float64).view(np.int64)
        return self._executor.bound("call_staged", (numbers, *self.buffers, self._found))

    def run(self, arrays: tuple[Array, ...], iou: float) -> Array | None:
        kept: Array | None = self.call_for(iou)(arrays, None)
        if kept is None:  # A dtype is known by its address, and an unpickled array has its own.
            pairs = zip(arrays, self.buffers)
            dense = tuple(np.ascontiguousarray(each).view(like.dtype) for each, like in pairs)
            kept = self.call_for(iou)(dense, None)
        return kept


def _checked(boxes: Array, scores: Array, classes: Array | None, **options: Any) -> nms.Params:
    """Refuse the call for any reason that a traced one would be."""
    arrays = (boxes, scores) if classes is None else (boxes, scores, classes)
    graph = trace(
        lambda boxes, scores, *classes: call("nms", boxes, scores, *classes, **options), arrays, {}
    )
    params: nms.Params = graph.pipeline().steps[0].plan.params
    return params


@lru_cache(maxsize=16, typed=True)
def _stages(*kind_of_call: object) -> list[_Stage]:
    return []


def nms_of_arrays(
    boxes: Array, scores: Array, classes: Array | None, iou: float, limit: int | None, out: Any
) -> Array:
    count = scores.size
    fits = boxes.shape == (count, 4) and scores.ndim == 1
    if not fits or (classes is not None and classes.shape != scores.shape):
        _checked(boxes, scores, classes, iou=iou, limit=limit)
    is_usual = isinstance(iou, float | np.floating) and 0 <= iou <= 1
    threshold = (
        float(iou) if is_usual else _checked(boxes, scores, classes, iou=iou, limit=limit).iou
    )
    class_type = None if classes is None else classes.dtype
    try:
        stages = _stages(boxes.dtype, scores.dtype, class_type, limit)
    except TypeError:  # The limit has no hash. It is a 0-d array, or else wrong.
        params = _checked(boxes, scores, classes, iou=iou, limit=limit)
        return nms_of_arrays(boxes, scores, classes, params.iou, params.limit, out)
    arrays = (boxes, scores) if classes is None else (boxes, scores, classes)
    for stage in stages:
        if (kept := stage.run(arrays, threshold)) is not None:
            break
    else:
        params = _checked(boxes, scores, classes, iou=iou, limit=limit)
        stage = _Stage(1 << max((count - 1).bit_length(), _LEAST_CAPACITY_BITS), arrays, params)
        kept = stage.run(arrays, threshold)
        stages[:] = [stage, *(each for each in stages if each.capacity >= stage.capacity)]
    assert kept is not None
    if recent_stages.is_due():
        recent_stages.add((iou, limit), stage.call_for(threshold), None)
    if out is not None:
        whole, room = lengths.wholes_of([out, kept])
        if whole is not out and whole.size < room.size:  # An earlier result, of fewer boxes.
            return kept
        whole = _with_room(whole, len(room))
        whole[: len(kept)] = kept
        kept = lengths.cutter()(whole, len(kept))
    return kept


def _with_room(out: Any, room: int) -> Array:
    array = as_array(out, "out") if is_array(out) else None
    if array is None or array.dtype != np.int64 or array.ndim != 1 or array.size < room:
        got = type(out).__name__ if array is None else f"{array.dtype} {array.shape}"
        problem = f"expected an int64 array with room for {room} indices, got {got}"
        raise KernelError("invalid_buffer", "out", problem)
    if not array.flags.writeable:
        raise KernelError("invalid_buffer", "out", "is read-only")
    return array
