"""Refusing heads that do not fit a family. Each error names the head, as in `boxes[1]`."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import TYPE_CHECKING

from sima_kernels.detection.code_ranges import code_ranges
from sima_kernels.detection.families import DFL_BINS, Heads, Tensor
from sima_kernels.errors import KernelError
from sima_kernels.limits import MAX_DETECTOR_CELLS, require_within
from sima_kernels.trace.nodes import Value
from sima_kernels.trace.tensor import value_of

if TYPE_CHECKING:
    from sima_kernels.detection.decoder import BoxDecoder

_GRID, _ROWS = "(1, height, width, channels)", "(1, candidates, channels)"
_FORMS = {"ssd": {4: _GRID, 3: _ROWS}, "detr": {3: _ROWS}, "decoded": {3: _ROWS}}
_CENTRE_AND_SIZE = 4, "a centre and a size"
_BOX_CHANNELS = {
    "yolov8": (4 * DFL_BINS, f"{DFL_BINS} bins for each side"),
    "yolo26": (4, "the distance to each side"),
    "yolox": (5, "a centre, a size and the objectness"),
    "detr": _CENTRE_AND_SIZE,
    "decoded": _CENTRE_AND_SIZE,
}
# A box and its objectness come before the classes of each of YOLOv5's anchors.
_YOLOV5_BEFORE_CLASSES = 5
_WITH_EXTRAS = ("yolov8", "yolo26")
WITH_SOFTMAX = ("ssd", "detr")


def check(heads: Heads, decoder: "BoxDecoder") -> None:
    family = decoder.family
    _check_roles(heads, family)
    for role, levels in heads._asdict().items():
        for name, head in named(role, levels):
            _check_tensor(name, head, family)
    cells = sum(head.size // head.shape[-1] for head in heads.boxes)
    require_within(cells, MAX_DETECTOR_CELLS, "cells", "boxes")
    if family in _BOX_CHANNELS:
        channels, meaning = _BOX_CHANNELS[family]
        for name, head in named("boxes", heads.boxes):
            if head.shape[-1] != channels:
                raise _misfit(name, head, f"{family} needs {channels} channels last: {meaning}")
    if family not in _FORMS:
        _check_strides(heads.boxes, decoder.size)
    for role in ("scores", "keypoints", "coefficients"):
        _check_cells(role, getattr(heads, role), heads.boxes)
    if family == "ssd":
        _check_ssd(heads, len(decoder.priors))
    else:
        _check_channels(heads, family)
    if family == "yolov5":
        _check_yolov5(heads.boxes, *decoder.anchors.shape[:2])
    if family == "decoded":
        for name, head in named("boxes", heads.boxes):
            check_pixels(name, value_of(head), decoder.size)
    _check_ranges(heads, decoder)


def named(role: str, levels: Sequence[Tensor]) -> Iterator[tuple[str, Tensor]]:
    for k, head in enumerate(levels):
        yield f"{role}[{k}]" if len(levels) > 1 else role, head


def _refused(name: str, problem: str) -> KernelError:
    return KernelError("invalid_buffer", name, problem)


def _misfit(name: str, head: Tensor, rule: str) -> KernelError:
    return _refused(name, f"has the shape {head.shape}, but {rule}")


def _check_roles(heads: Heads, family: str) -> None:
    if not heads.boxes:
        raise _refused("boxes", "is required: a head, or a list with one for each level")
    if family == "yolov5" and heads.scores:
        raise _refused("scores", "is not for yolov5, whose joint heads are given as boxes")
    if family != "yolov5" and not heads.scores:
        raise _refused("scores", f"is required for {family}")
    for role in ("keypoints", "coefficients", "prototypes"):
        if getattr(heads, role) and family not in _WITH_EXTRAS:
            raise _refused(role, f"is only for {' and '.join(_WITH_EXTRAS)}, not {family}")
    if heads.coefficients and not heads.prototypes:
        raise _refused("prototypes", "is required with coefficients")
    if heads.prototypes and not heads.coefficients:
        raise _refused("coefficients", "is required with prototypes")
    if len(heads.prototypes) > 1:
        raise _refused("prototypes", f"must be one head, not {len(heads.prototypes)}")


def _check_tensor(name: str, head: Tensor, family: str) -> None:
    if not head.spec.type.is_float:
        advice = "turn codes into real values with sk.dequantize"
        raise _refused(name, f"is {head.spec.dtype}, but must be a float type; {advice}")
    if value_of(head).varying_shape:
        advice = "give every candidate, with a low score for those to leave out"
        raise _misfit(name, head, f"a head's length cannot vary; {advice}")
    forms = _FORMS.get(family, {4: _GRID})
    if head.ndim not in forms or head.shape[0] != 1:
        raise _misfit(name, head, f"a head of {family} is {' or '.join(forms.values())}")
    if 0 in head.shape:
        raise _misfit(name, head, "a head cannot be empty")


def _check_strides(levels: Sequence[Tensor], size: tuple[int, int]) -> None:
    finer = 0
    for name, head in named("boxes", levels):
        height, width = head.shape[1:3]
        stride = size[0] // height
        if (height * stride, width * stride) != size:
            rule = f"a grid of {height} by {width} does not divide the size {size} into squares"
            raise _misfit(name, head, rule)
        if stride <= finer:
            rule = f"its stride {stride} follows {finer}; give the finest level first"
            raise _misfit(name, head, rule)
        finer = stride


def _check_finest_first(levels: Sequence[Tensor]) -> None:
    """SSD's grids need not divide the size, but in another order they would miss their priors."""
    grids = [(name, head) for name, head in named("boxes", levels) if head.ndim == 4]
    for (other, before), (name, head) in pairwise(grids):
        if prod(head.shape[1:3]) > prod(before.shape[1:3]):
            raise _misfit(name, head, f"{other} has fewer cells; give the finest level first")


def _check_cells(role: str, levels: Sequence[Tensor], boxes: Sequence[Tensor]) -> None:
    if levels and len(levels) != len(boxes):
        raise _refused(role, f"needs a head for each of {len(boxes)} levels, not {len(levels)}")
    for (name, head), (other, box) in zip(named(role, levels), named("boxes", boxes)):
        if head.shape[:-1] != box.shape[:-1]:
            raise _misfit(name, head, f"it must have the cells of {other}, which is {box.shape}")


def _check_channels(heads: Heads, family: str) -> None:
    for role, levels in heads._asdict().items():
        for name, head in named(role, levels):
            channels, wanted = head.shape[-1], levels[0].shape[-1]
            if channels != wanted:
                raise _misfit(name, head, f"it must have the {wanted} channels of {role}[0]")
            if role == "keypoints" and channels % 3:
                raise _misfit(name, head, "each keypoint has 3 channels: x, y and its visibility")
            if role == "prototypes" and channels != (count := heads.coefficients[0].shape[-1]):
                raise _misfit(name, head, f"it needs a channel for each of {count} coefficients")
            if role == "scores" and family == "detr" and channels < 2:
                raise _misfit(name, head, "detr needs at least one class and the background")


def _check_yolov5(boxes: Sequence[Tensor], levels: int, anchors: int) -> None:
    if len(boxes) != levels:
        problem = f"needs a head for each of {levels} levels of anchors, not {len(boxes)}"
        raise _refused("boxes", problem)
    name, head = next(named("boxes", boxes))
    each, spare = divmod(head.shape[-1], anchors)
    if spare or each <= _YOLOV5_BEFORE_CLASSES:
        rule = f"{anchors} anchors need {anchors} * ({_YOLOV5_BEFORE_CLASSES} + classes) channels"
        raise _misfit(name, head, rule)


def _check_ssd(heads: Heads, priors: int) -> None:
    _check_finest_first(heads.boxes)
    classes = None
    for (box_name, box), (name, head) in zip(
        named("boxes", heads.boxes), named("scores", heads.scores)
    ):
        anchors, spare = divmod(box.shape[-1], 4)
        if spare:
            raise _misfit(box_name, box, "ssd needs 4 channels for each anchor")
        classes = classes or head.shape[-1] // anchors
        if classes < 2 or head.shape[-1] != anchors * classes:
            rule = f"each of the {anchors} anchors of {box_name} needs the background and"
            raise _misfit(name, head, f"{rule} the classes, as many at every level")
    if (count := sum(box.size for box in heads.boxes) // 4) != priors:
        raise _refused("boxes", f"holds {count:,} anchors, but there are {priors:,} priors")


def check_pixels(name: str, boxes: Value, size: tuple[int, int]) -> None:
    for codes in code_ranges(boxes):
        if codes.holds_only_fractions and codes.high < min(size) / 2:
            problem = f"its codes run {codes.span}, which is no range for pixels"
            advice = "multiply boxes that run from 0 to 1 by the size before a BoxDecoder gets them"
            raise _refused(name, f"{problem}; {advice}")


def _check_ranges(heads: Heads, decoder: "BoxDecoder") -> None:
    role = "boxes" if decoder.family == "yolov5" else "scores"
    for name, head in named(role, getattr(heads, role)):
        for codes in code_ranges(value_of(head)):
            if decoder.scores == "logits":
                fits = codes.may_hold_logits(of_softmax=decoder.family in WITH_SOFTMAX)
            else:
                fits = codes.may_hold_probabilities
            if not fits:
                other = "probabilities" if decoder.scores == "logits" else "logits"
                problem = f"its codes run {codes.span}, which is no range for {decoder.scores}"
                advice = f"check its scale and zero point, or give scores={other!r}"
                raise _refused(name, f"{problem}; {advice}")
