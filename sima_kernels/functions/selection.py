"""Choosing the best values, and the best boxes."""

from typing import Any

from numpy import int64, ndarray, zeros

from sima_kernels.functions.eager import prepared_by, single_op, tensor
from sima_kernels.functions.staged_nms import nms_of_arrays, recent_stages
from sima_kernels.functions.variable_plans import record_nms
from sima_kernels.ir.tracer import Tracer

_TOP_K, _NMS = single_op("top_k", "k", "axis"), prepared_by(record_nms)


def top_k(x: Any, k: int, axis: int = -1, *, out: Any = None) -> Any:
    """`(values, indices)` of the `k` largest along `axis`, or of all if it is shorter.

    The largest is first. As in `max`, that is NaN, and 0 is above -0. Among equals the lower index
    is first.
    """
    return _TOP_K.run((x,), out, (k, axis), type(k) is type(axis) is int)


def nms(
    boxes: Any,
    scores: Any,
    classes: Any = None,
    *,
    iou: float,
    limit: int | None = None,
    out: Any = None,
) -> Any:
    """The indices of at most `limit` boxes that greedy non-maximum suppression keeps, best first.

    Each row of `boxes` is x1, y1, x2, y2. A box falls if its IoU with a kept box of the same class
    is above `iou`. Equal scores go to the lower index, and a NaN score is never kept.
    """
    given = (boxes, scores) if classes is None else (boxes, scores, classes)
    if (kept := recent_stages.run(given, out, (iou, limit))) is not None:
        return kept
    if not type(boxes) is type(scores) is ndarray or type(classes) not in (ndarray, type(None)):
        boxes, scores = _rows(boxes, "boxes", 4), _rows(scores, "scores")
        classes = None if classes is None else _rows(classes, "classes")
        if any(isinstance(each, Tracer) for each in (boxes, scores, classes)):
            tensors = (boxes, scores) if classes is None else (boxes, scores, classes)
            return _NMS.run(tensors, out, (iou, limit))
    return nms_of_arrays(boxes, scores, classes, iou, limit, out)


def _rows(value: Any, field: str, *row: int) -> Any:
    """An empty list says nothing of its rows' shape or type."""
    is_empty = type(value) in (list, tuple) and not value
    return zeros((0, *row), int64) if is_empty else tensor(value, field)
