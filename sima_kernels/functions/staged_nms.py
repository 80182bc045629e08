"""`nms` on arrays, whose number of boxes changes from call to call.

A plan fixes its shapes. So the arrays are copied into buffers of a round capacity, and the plan for
those is told how many rows are in use.
"""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from sima_kernels.errors import KernelError
from sima_kernels.ir.lengths import Length
from sima_kernels.ir.nest import Nest, mapped
from sima_kernels.ir.suppression import suppression
from sima_kernels.ir.views import view
from sima_kernels.ops import nms
from sima_kernels.runtime import lengths
from sima_kernels.spec.arrays import Array, as_array, is_array
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.graph import trace
from sima_kernels.trace.tensor import call

# Unused capacity takes no time, and a detector of 640 by 640 pixels has 8,400 cells.
_LEAST_CAPACITY_BITS = 14


class _Plan(nms.Plan):
    """Its first input is the number of rows, and its result ends with the number kept."""

    def lower(self, *inputs: Nest) -> list[Nest]:
        count, boxes, scores, *classes = inputs
        used = view(scores, (Length(scores.elements, mapped(lambda n: n, count)),), lambda at: at)
        return [suppression(boxes, used, *classes, iou=self.params.iou, limit=self.params.limit)]


class _Stage:
    """The buffers, and an executor that is bound to them. One call uses it at a time."""

    def __init__(self, capacity: int, classes: Array | None, params: nms.Params) -> None:
        count = np.zeros((), np.int64)
        self.count = count.reshape(1).data  # A memoryview is set sooner than an array.
        self.boxes = np.zeros((capacity, 4), np.float32)
        self.scores = np.zeros(capacity, np.float32)
        inputs = [count, self.boxes, self.scores]
        if classes is not None:
            self.classes = np.zeros(capacity, np.int64 if classes.itemsize > 4 else np.int32)
            inputs.append(self.classes)
        executor = _Plan(inputs=tuple(map(TensorSpec.of, inputs)), params=params).compile(threads=1)
        self.kept = executor(*inputs)
        self.room, self.counts = self.kept.size - 1, self.kept[-1:]
        self.launch = partial(executor.bound(), *inputs, self.kept)


def _checked(boxes: Array, scores: Array, classes: Array | None, **options: Any) -> nms.Params:
    """Refuse the call for any reason that a traced one would be."""
    arrays = (boxes, scores) if classes is None else (boxes, scores, classes)
    graph = trace(
        lambda boxes, scores, *classes: call("nms", boxes, scores, *classes, **options), arrays, {}
    )
    params: nms.Params = graph.pipeline().steps[0].plan.params
    return params


@lru_cache(maxsize=16, typed=True)
def _idle_stages(*kind_of_call: object) -> list[_Stage]:
    return []


def nms_of_arrays(
    boxes: Array, scores: Array, classes: Array | None, iou: float, limit: int | None, out: Any
) -> Array:
    count = scores.size
    bits = (count >> _LEAST_CAPACITY_BITS).bit_length() + _LEAST_CAPACITY_BITS
    fits = boxes.shape == (count, 4) and scores.ndim == 1
    if not fits or (classes is not None and classes.shape != scores.shape):
        _checked(boxes, scores, classes, iou=iou, limit=limit)
    class_type = None if classes is None else classes.dtype
    try:
        idle = _idle_stages(bits, boxes.dtype, scores.dtype, class_type, iou, limit)
    except TypeError:  # An option has no hash. It is a 0-d array, or else wrong.
        params = _checked(boxes, scores, classes, iou=iou, limit=limit)
        return nms_of_arrays(boxes, scores, classes, params.iou, params.limit, out)
    try:
        stage = idle.pop()
    except IndexError:
        stage = _Stage(1 << bits, classes, _checked(boxes, scores, classes, iou=iou, limit=limit))

    stage.count[0], stage.boxes[:count], stage.scores[:count] = count, boxes, scores
    if classes is not None:
        stage.classes[:count] = classes
    status = stage.launch()
    assert not status
    room = count if count < stage.room else stage.room
    if out is None:
        whole = stage.kept[:room].copy()
    else:
        whole = _with_room(lengths.wholes_of([out])[0], room)
        whole[:room] = stage.kept[:room]
    (result,) = lengths.cut([whole], (0,), stage.counts)
    idle.append(stage)
    return result


def _with_room(out: Any, room: int) -> Array:
    array = as_array(out, "out") if is_array(out) else None
    if array is None or array.dtype != np.int64 or array.ndim != 1 or array.size < room:
        got = type(out).__name__ if array is None else f"{array.dtype} {array.shape}"
        problem = f"expected an int64 array with room for {room} indices, got {got}"
        raise KernelError("invalid_buffer", "out", problem)
    if not array.flags.writeable:
        raise KernelError("invalid_buffer", "out", "is read-only")
    return array
