"""From every candidate to the detections, as traced NumPy."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sima_kernels.detection.families import Candidates, Tensor, probability
from sima_kernels.functions.selection import nms, top_k

if TYPE_CHECKING:
    from sima_kernels.detection.decoder import BoxDecoder


class Chosen(NamedTuple):
    """The detections, best first. `rows` says which candidate each one is."""

    rows: Tensor
    boxes: Tensor
    scores: Tensor
    classes: Tensor


def after_nms(candidates: Candidates, decoder: "BoxDecoder") -> Chosen:
    assert decoder.iou is not None and candidates.classes is not None
    passed = np.flatnonzero(candidates.scores > decoder.confidence)
    boxes, scores = candidates.boxes[passed], candidates.scores[passed]
    classes = candidates.classes[passed].astype(np.int32)
    kept = nms(boxes, scores, classes, iou=decoder.iou, limit=decoder.limit)
    return Chosen(passed[kept], boxes[kept], scores[kept], classes[kept])


def best_candidates(candidates: Candidates, decoder: "BoxDecoder") -> Chosen:
    assert candidates.classes is not None
    scores, rows = _best(candidates.scores, decoder)
    return Chosen(rows, candidates.boxes[rows], scores, candidates.classes[rows].astype(np.int32))


def best_pairs(candidates: Candidates, decoder: "BoxDecoder") -> Chosen:
    """The best pairs of a cell and a class. They all lie in the cells with the best scores."""
    values = candidates.scores
    # A NaN must not hide the other classes of its cell, so such a cell stays for a second look.
    cells = np.flatnonzero(~(probability(values.max(axis=1), decoder) <= decoder.confidence))
    peaks = np.where(np.isnan(values), -np.inf, values).max(axis=1)[cells]
    cells = np.sort(cells[_best(probability(peaks, decoder), decoder)[1]])
    scores, pairs = _best(probability(values[cells], decoder).ravel(), decoder)
    rows, classes = cells[pairs // values.shape[1]], pairs % values.shape[1]
    return Chosen(rows, candidates.boxes[rows], scores, classes.astype(np.int32))


def _best(scores: Tensor, decoder: "BoxDecoder") -> tuple[Tensor, Tensor]:
    """The best scores that pass, and their positions."""
    passed = np.flatnonzero(scores > decoder.confidence)
    best, order = top_k(scores[passed], decoder.limit)
    return best, passed[order]


def masks(coefficients: Tensor, prototypes: Tensor, boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """Where each detection's logits are above 0, inside its box."""
    _, height, width, channels = prototypes.shape
    logits = (coefficients @ prototypes.reshape(-1, channels).T).reshape(-1, height, width)
    edges = boxes * np.array([width / size[1], height / size[0]] * 2, np.float32)
    x1, y1, x2, y2 = (edges[:, k, None, None] for k in range(4))
    x, y = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    return (logits > 0) & (x >= x1) & (x < x2) & (y >= y1) & (y < y2)
