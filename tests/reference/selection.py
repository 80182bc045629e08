"""Top-k and non-maximum suppression, as plainly as they can be written."""

import math

import numpy as np


def top_k(x, k, axis=-1):
    def rank(value):
        return (1, 0, 0) if value != value else (0, value, math.copysign(1, value))

    def best(row):
        ranks = [rank(value) for value in row.tolist()]
        # Python's sort is stable in reverse too.
        return np.array(sorted(range(len(row)), key=ranks.__getitem__, reverse=True)[:k], np.int64)

    indices = np.apply_along_axis(best, axis, x)
    return np.take_along_axis(x, indices, axis), indices


def nms(boxes, scores, classes=None, *, iou, limit=None):
    boxes, scores = np.float32(boxes).reshape(-1, 4), np.float32(scores)
    classes = np.zeros(len(scores)) if classes is None else classes
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    standing, kept = ~np.isnan(scores), []
    with np.errstate(all="ignore"):
        areas = (high - low).prod(1)
        for best in np.argsort(-scores, kind="stable"):
            if standing[best] and len(kept) != limit:
                kept.append(best)
                sides = np.minimum(high, high[best]) - np.maximum(low, low[best])
                shared = sides.prod(1)
                above = shared / (areas + areas[best] - shared) > np.float32(iou)
                standing &= ~(above & (sides > 0).all(1) & (classes == classes[best]))
    return np.array(kept, np.int64)
