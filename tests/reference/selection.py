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
    (left, right), (top, bottom) = (
        (np.minimum(a, b), np.maximum(a, b)) for a, b in (boxes.T[0::2], boxes.T[1::2])
    )
    standing, kept = ~np.isnan(scores), []
    with np.errstate(all="ignore"):
        areas = (right - left) * (bottom - top)
        for best in np.argsort(-scores, kind="stable"):
            if standing[best] and len(kept) != limit:
                kept.append(best)
                width = np.minimum(right, right[best]) - np.maximum(left, left[best])
                height = np.minimum(bottom, bottom[best]) - np.maximum(top, top[best])
                shared = width * height
                above = shared / (areas + areas[best] - shared) > np.float32(iou)
                standing &= ~(above & (width > 0) & (height > 0) & (classes == classes[best]))
    return np.array(kept, np.int64)
