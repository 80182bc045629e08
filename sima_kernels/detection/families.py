"""What each family's heads mean, as traced NumPy.

Each function decodes every candidate, in its publisher's order. The planner then computes only the
rows that are selected, so a changed copy is as fast as the original.
"""

from collections.abc import Sequence
from math import log
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sima_kernels.functions.elementwise import sigmoid
from sima_kernels.functions.folds import softmax
from sima_kernels.spec.arrays import Array

if TYPE_CHECKING:
    from sima_kernels.detection.decoder import BoxDecoder

# A traced tensor. Its operators are made at import, so a type checker does not see them.
Tensor = Any
DFL_BINS = 16
# SSD divides its offsets by these, and lets a box grow to at most so many times its prior.
_SSD_CENTRE_WEIGHT, _SSD_SIZE_WEIGHT, _SSD_MOST_GROWTH = 10, 5, 62.5


class Heads(NamedTuple):
    """Each role's tensors, finest level first. A role that is not given has none."""

    boxes: Sequence[Tensor]
    scores: Sequence[Tensor]
    keypoints: Sequence[Tensor]
    coefficients: Sequence[Tensor]
    prototypes: Sequence[Tensor]


class Candidates(NamedTuple):
    """A row for each candidate, in the pixels of the model's input."""

    boxes: Tensor
    # Each candidate's best score and class. For yolo26, the values of all classes instead.
    scores: Tensor
    classes: Tensor | None
    keypoints: Tensor | None = None


def yolov8(heads: Heads, decoder: "BoxDecoder") -> Candidates:
    cell, stride = grid(heads.boxes, decoder.size)
    bins = softmax(rows(heads.boxes).reshape(-1, 4, DFL_BINS))
    distances = (bins * np.arange(DFL_BINS, dtype=np.float32)).sum(axis=-1)
    values = rows(heads.scores)
    return Candidates(
        boxes=_around(cell + 0.5, distances) * stride,
        scores=probability(values.max(axis=1), decoder),
        classes=values.argmax(axis=1),
        keypoints=_keypoints(heads.keypoints, 2, cell, stride),
    )


def yolo26(heads: Heads, decoder: "BoxDecoder") -> Candidates:
    cell, stride = grid(heads.boxes, decoder.size)
    return Candidates(
        boxes=_around(cell + 0.5, rows(heads.boxes)) * stride,
        scores=rows(heads.scores),
        classes=None,
        keypoints=_keypoints(heads.keypoints, 1, cell + 0.5, stride),
    )


def yolov5(heads: Heads, decoder: "BoxDecoder") -> Candidates:
    """Its one sigmoid covers the whole head, so "probabilities" means the box channels too."""
    count = decoder.anchors.shape[1]
    planes = [
        head.reshape(*head.shape[1:3], count, -1).transpose(2, 0, 1, 3) for head in heads.boxes
    ]
    cell, stride = grid(planes, decoder.size)
    cells = [height * width for _, height, width, _ in (plane.shape for plane in planes)]
    anchor = np.repeat(decoder.anchors.reshape(-1, 2), np.repeat(cells, count), axis=0)
    joint = rows(planes)
    box, values = 2 * probability(joint[:, :4], decoder), joint[:, 5:]
    return Candidates(
        boxes=_corners((box[:, :2] - 0.5 + cell) * stride, box[:, 2:] * box[:, 2:] * anchor),
        scores=probability(joint[:, 4], decoder) * probability(values.max(axis=1), decoder),
        classes=values.argmax(axis=1),
    )


def yolox(heads: Heads, decoder: "BoxDecoder") -> Candidates:
    cell, stride = grid(heads.boxes, decoder.size)
    box, values = rows(heads.boxes), rows(heads.scores)
    return Candidates(
        boxes=_corners((box[:, :2] + cell) * stride, np.exp(box[:, 2:4]) * stride),
        scores=probability(box[:, 4], decoder) * probability(values.max(axis=1), decoder),
        classes=values.argmax(axis=1),
    )


def ssd(heads: Heads, decoder: "BoxDecoder") -> Candidates:
    offsets = rows([head.reshape(-1, 4) for head in heads.boxes])
    values = rows([head.reshape(box.size // 4, -1) for head, box in zip(heads.scores, heads.boxes)])
    priors = decoder.priors * _extents(decoder.size)
    growth = np.minimum(offsets[:, 2:] / _SSD_SIZE_WEIGHT, log(_SSD_MOST_GROWTH))
    centre = priors[:, :2] + offsets[:, :2] / _SSD_CENTRE_WEIGHT * priors[:, 2:]
    return Candidates(
        boxes=_corners(centre, priors[:, 2:] * np.exp(growth)),
        scores=_shares(values, decoder)[:, 1:].max(axis=1),
        classes=values[:, 1:].argmax(axis=1) + 1,
    )


def detr(heads: Heads, decoder: "BoxDecoder") -> Candidates:
    box, values = rows(heads.boxes), rows(heads.scores)
    return Candidates(
        boxes=_corners(box[:, :2], box[:, 2:]) * _extents(decoder.size),
        scores=_shares(values, decoder)[:, :-1].max(axis=1),
        classes=values[:, :-1].argmax(axis=1),
    )


def decoded(heads: Heads, decoder: "BoxDecoder") -> Candidates:
    box, values = rows(heads.boxes), rows(heads.scores)
    return Candidates(
        boxes=_corners(box[:, :2], box[:, 2:]),
        scores=probability(values.max(axis=1), decoder),
        classes=values.argmax(axis=1),
    )


def rows(levels: Sequence[Tensor]) -> Tensor:
    """The channels of every cell, level after level."""
    flat = [level.reshape(-1, level.shape[-1]) for level in levels]
    return np.concatenate(flat) if len(flat) > 1 else flat[0]


def grid(levels: Sequence[Tensor], size: tuple[int, int]) -> tuple[Array, Array]:
    """For each of `rows(levels)`, its cell's x and y, and its stride."""
    cells, strides = [], []
    for level in levels:
        _, y, x = np.indices(level.shape[:3], np.float32).reshape(3, -1)
        cells.append(np.stack([x, y], axis=1))
        strides.append(np.full((len(x), 1), size[0] // level.shape[1], np.float32))
    return np.concatenate(cells), np.concatenate(strides)


def probability(values: Tensor, decoder: "BoxDecoder") -> Tensor:
    return sigmoid(values) if decoder.scores == "logits" else values


def _shares(values: Tensor, decoder: "BoxDecoder") -> Tensor:
    return softmax(values) if decoder.scores == "logits" else values


def _extents(size: tuple[int, int]) -> Array:
    """The width and the height, twice: what scales a box whose numbers run from 0 to 1."""
    return np.array(size[::-1] * 2, np.float32)


def _corners(centre: Tensor, size: Tensor) -> Tensor:
    return np.concatenate([centre - size / 2, centre + size / 2], axis=1)


def _around(centre: Array, distances: Tensor) -> Tensor:
    """Boxes from the distances to their left, top, right and bottom."""
    return np.tile(centre, 2) + distances * np.array([-1, -1, 1, 1], np.float32)


def _keypoints(levels: Sequence[Tensor], gain: int, origin: Array, stride: Array) -> Tensor | None:
    if not levels:
        return None
    points = rows(levels).reshape(len(origin), -1, 3)
    position = (points[..., :2] * gain + origin[:, None]) * stride[:, None]
    return np.concatenate([position, sigmoid(points[..., 2:])], axis=-1)
