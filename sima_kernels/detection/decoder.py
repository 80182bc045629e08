"""`BoxDecoder`: a family's formulas, then the threshold and NMS, as one fused call."""

import re
from collections.abc import Callable
from itertools import islice
from reprlib import repr as shorten
from typing import Annotated, Any, Literal, NamedTuple, get_args

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from sima_kernels.detection import families, selection
from sima_kernels.detection.checks import check, named
from sima_kernels.detection.families import Candidates, Heads, Tensor
from sima_kernels.errors import invalid, unknown
from sima_kernels.functions.eager import prepared_by, tensor
from sima_kernels.functions.fit import Fit
from sima_kernels.ops.parameters.field import real_array
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.fields import Positive, Size, number, one_of
from sima_kernels.spec.model import Model
from sima_kernels.trace.tensor import Traced, value_of

Family = Literal["yolov8", "yolo26", "yolov5", "yolox", "ssd", "detr", "decoded"]
Scores = Literal["logits", "probabilities"]
_USUAL_IOU = 0.7
# Priors may overhang the picture a little. Far beyond that, they are in pixels.
_LARGEST_PRIOR = 4


class _Recipe(NamedTuple):
    decode: Callable[[Heads, "BoxDecoder"], Candidates]
    select: Callable[[Candidates, "BoxDecoder"], selection.Chosen]


_RECIPES = {
    "yolov8": _Recipe(families.yolov8, selection.after_nms),
    "yolo26": _Recipe(families.yolo26, selection.best_pairs),
    "yolov5": _Recipe(families.yolov5, selection.after_nms),
    "yolox": _Recipe(families.yolox, selection.after_nms),
    "ssd": _Recipe(families.ssd, selection.after_nms),
    "detr": _Recipe(families.detr, selection.best_candidates),
    "decoded": _Recipe(families.decoded, selection.after_nms),
}


def read_family(name: object, field: str = "") -> str:
    if isinstance(name, str) and name.lower() in _RECIPES:
        return name.lower()
    if isinstance(name, str) and re.fullmatch("yolov?(9|11)", name.lower()):
        raise invalid(field, f"{name!r} has the heads of YOLOv8; give 'yolov8'")
    # A like name may have other formulas, as `rtdetr` and `detr` do, so none is suggested.
    raise unknown("family", name, _RECIPES, field, guess=False)


def _read_table(value: Any) -> Array | None:
    if value is None:
        return None
    with np.errstate(over="ignore"):
        table = np.array(real_array(value), np.float32, order="C")
    if not np.isfinite(table).all():
        raise invalid("", "every number must be finite")
    table.flags.writeable = False
    return table


_Table = Annotated[
    Any, PlainValidator(_read_table), PlainSerializer(np.ndarray.tolist, when_used="unless-none")
]
_Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(number)]


class BoxDecoder(Model):
    """Turns the heads of one `family` of detectors, whose input is `size`, into detections.

    `scores` says what the class heads hold. A candidate passes if its score is above `confidence`.
    `iou` is 0.7 unless given, in the families that have NMS. `anchors` is (levels, a, 2) in pixels,
    for yolov5. `priors` is (n, 4), centres and sizes from 0 to 1, for ssd.

    >>> decoder = BoxDecoder(family="decoded", size=(64, 64), scores="probabilities")
    >>> found = decoder(boxes=np.float32([[[20, 20, 8, 4]]]), scores=np.float32([[[0.1, 0.5]]]))
    >>> found["boxes"].tolist(), found["classes"].tolist()
    ([[16.0, 18.0, 24.0, 22.0]], [1])
    """

    family: Annotated[Family, BeforeValidator(read_family)]
    size: Size
    scores: Annotated[Scores, one_of("kind of scores", *get_args(Scores))]
    confidence: _Fraction = 0.25
    iou: _Fraction | None = None
    limit: Positive = 300
    anchors: _Table = None
    priors: _Table = None

    def model_post_init(self, context: Any) -> None:
        has_nms = _RECIPES[self.family].select is selection.after_nms
        if self.iou is not None and not has_nms:
            raise invalid("iou", f"has no meaning for {self.family}, which has no NMS; remove it")
        if self.iou is None and has_nms:
            self._fill_in("iou", _USUAL_IOU)
        self._check_table("anchors", "yolov5", 3, 2, "(levels, anchors, 2): widths and heights")
        self._check_table("priors", "ssd", 2, 4, "(n, 4): centres and sizes from 0 to 1")
        if self.priors is not None and (largest := self.priors.max()) > _LARGEST_PRIOR:
            problem = f"must run from 0 to about 1, but holds {largest:g}"
            raise invalid("priors", f"{problem}; divide pixels by the input's width and height")

    def _check_table(self, name: str, family: str, rank: int, columns: int, form: str) -> None:
        table = getattr(self, name)
        if self.family != family:
            if table is not None:
                raise invalid(name, f"is only for {family}, not {self.family}")
        elif table is None:
            raise invalid(name, f"is required for {family}, as {form}")
        elif table.ndim != rank or table.shape[-1] != columns or not table.size:
            raise invalid(name, f"has the shape {table.shape}, but must be {form}")
        elif (table[..., -2:] <= 0).any():
            raise invalid(name, "every width and height must be above 0")

    def __call__(
        self,
        boxes: Any,
        scores: Any = None,
        keypoints: Any = None,
        coefficients: Any = None,
        prototypes: Any = None,
        fit: Fit | None = None,
    ) -> dict[str, Any]:
        """The detections, best first. Each role is a float head, or a list with one for each level.

        With `fit`, boxes and keypoints are in the pixels of its source.
        """
        tensors: list[Any] = []
        counts = []
        for role in boxes, scores, keypoints, coefficients, prototypes:
            levels = () if role is None else role if isinstance(role, (list, tuple)) else (role,)
            tensors += levels
            counts.append(len(levels))
        if fit is not None and type(fit) is not Fit:
            raise invalid("fit", f"must be an sk.Fit, not {shorten(fit)}")
        if not tensors or any(type(each) is not np.ndarray for each in tensors):
            roles = _by_role(tensors, counts)._asdict().items()
            tensors = [tensor(head, name) for role in roles for name, head in named(*role)]
        if not tensors:
            check(_by_role(tensors, counts), self)
        options = self, fit, tuple(counts)
        return _detect.run(tuple(tensors), None, options, True)  # type: ignore[no-any-return]


def _by_role(tensors: Any, counts: Any) -> Heads:
    remaining = iter(tensors)
    return Heads(*(list(islice(remaining, count)) for count in counts))


@prepared_by
def _detect(*arguments: Any) -> dict[str, Tensor]:
    *tensors, decoder, fit, counts = arguments
    if fit and fit.target != decoder.size:
        raise invalid("fit", f"has the target {fit.target}, but the size is {decoder.size}")
    # A head that is an array beside traced ones becomes a constant.
    given = [Traced(value_of(each)) for each in tensors]
    check(_by_role(given, counts), decoder)
    floats = [head if head.dtype == np.float32 else head.astype(np.float32) for head in given]
    heads = _by_role(floats, counts)

    recipe = _RECIPES[decoder.family]
    candidates = recipe.decode(heads, decoder)
    rows, boxes, scores, classes = recipe.select(candidates, decoder)
    found = {"boxes": fit.boxes(boxes) if fit else boxes, "scores": scores, "classes": classes}
    if candidates.keypoints is not None:
        points = candidates.keypoints[rows]
        found["keypoints"] = fit.points(points) if fit else points
    if heads.prototypes:
        coefficients = families.rows(heads.coefficients)[rows]
        found["masks"] = selection.masks(coefficients, heads.prototypes[0], boxes, decoder.size)
    return found
