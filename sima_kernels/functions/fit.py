"""How a picture goes into a model's input, and how the model's results come back."""

from math import ceil
from typing import Annotated, Any, Literal, get_args

import numpy as np

from sima_kernels.caching import cached_property
from sima_kernels.errors import KernelError, invalid, translated
from sima_kernels.functions.eager import prepared_by, rows
from sima_kernels.limits import MAX_IMAGE_SIDE, require_within
from sima_kernels.ops import cast, resize
from sima_kernels.ops.pad import Value
from sima_kernels.ops.resize import Method, MethodName, image_axes
from sima_kernels.plan import Plan
from sima_kernels.spec.fields import Side, Size, one_of, two_numbers, whole_number
from sima_kernels.spec.model import Model
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.tensor import call, record

Mode = Literal["stretch", "letterbox", "letterbox_top_left", "letterbox_sima", "crop"]


class Fit(Model):
    """One geometry from `source` to `target`, each a height and a width, for both directions.

    `fill` is the border of a letterbox: a number, or one for each channel. `shorter_side` is the
    length to which `crop` first resizes that side.

    >>> fit = Fit(source=(1080, 1920), target=(640, 640), mode="letterbox")
    >>> fit.size, fit.offset
    ((360, 640), (140, 0))
    """

    source: Size
    target: Size
    mode: Annotated[Mode, one_of("mode", *get_args(Mode))]
    method: Method = "linear"
    fill: Value = 114
    shorter_side: Side | None = None

    def model_post_init(self, context: Any) -> None:
        if self.shorter_side and self.mode != "crop":
            raise invalid("shorter_side", f"is only for the mode crop, not {self.mode}")
        field = "shorter_side" if self.shorter_side else "target"
        require_within(max(self.size), MAX_IMAGE_SIDE, "pixels on a resized side", field)
        if self.mode == "crop" and any(n < wanted for n, wanted in zip(self.size, self.target)):
            problem = f"{self.shorter_side} gives a picture of {self.size}"
            raise invalid(field, f"{problem}, which does not cover the target {self.target}")

    def _identity(self) -> object:
        return repr(self)  # repr tells a fill of -0.0 from 0.0, in a list too.

    @cached_property
    def size(self) -> tuple[int, int]:
        """The height and width of the resized picture."""
        height, width = map(self._resized, (0, 1))
        return max(height, 1), max(width, 1)

    def _resized(self, axis: int) -> int:
        """One side of the picture, rounded as the mode's publisher rounds it."""
        length, wanted = self.source[axis], self.target[axis]
        other_length, other_wanted = self.source[1 - axis], self.target[1 - axis]
        ratio = min(wanted / length, other_wanted / other_length)
        match self.mode:
            case "stretch":
                return wanted
            case "letterbox":
                return round(length * ratio)
            case "letterbox_top_left":
                return int(length * ratio)
            case "letterbox_sima":
                if wanted * other_length <= other_wanted * length:
                    return wanted
                return min(
                    ceil(np.float32(length * other_wanted) / np.float32(other_length)), wanted
                )
            case "crop":
                if self.shorter_side:
                    return self.shorter_side * length // min(self.source)
                return max(wanted, length * other_wanted // other_length)

    @cached_property
    def offset(self) -> tuple[int, int]:
        """The picture's top and left in the target, which are negative for a crop."""
        if self.mode == "letterbox_top_left":
            return 0, 0
        spare = (wanted - length for wanted, length in zip(self.target, self.size))
        top, left = (round(each / 2) if self.mode == "crop" else each // 2 for each in spare)
        return top, left

    def image(self, x: Any, axes: Any = None, *, out: Any = None) -> Any:
        """A source image, resized and then padded or cropped to the target."""
        return _image.run((x,), out, (self, axes))

    def boxes(self, b: Any, *, out: Any = None) -> Any:
        """Rows of x1, y1, x2, y2, from the target's pixels to the source's, and clipped to it."""
        return _boxes.run((rows(b, "b", 4),), out, (self,))

    def points(self, p: Any, *, out: Any = None) -> Any:
        """Rows of x and y, from the target's pixels to the source's. A third value is kept."""
        return _points.run((rows(p, "p", 2),), out, (self,))

    def restore(
        self, x: Any, method: MethodName = "linear", axes: Any = None, *, out: Any = None
    ) -> Any:
        """A map of the whole target at any resolution, such as logits, as one of the source."""
        return _restore.run((x,), out, (self, method, axes))


def _axes(x: Any, axes: Any) -> tuple[int, int]:
    """A traced image's height and width axes, counted from 0."""
    with translated("axes"):
        given = None if axes is None else tuple(map(whole_number, two_numbers(axes)))
    return image_axes(x.spec.shape, given, "axes")


def _cut(x: Any, axes: tuple[int, int], corner: tuple[int, ...], size: tuple[int, int]) -> Any:
    parts = {axis: slice(start, start + n) for axis, start, n in zip(axes, corner, size)}
    return x[tuple(parts.get(axis, slice(None)) for axis in range(x.ndim))]


@prepared_by
def _image(x: Any, fit: Fit, given_axes: Any) -> Any:
    axes = _axes(x, given_axes)

    # Checked while planning, which a shapeless trace repeats for each new shape.
    def resized(spec: TensorSpec) -> Plan:
        size = tuple(spec.shape[axis] for axis in axes)
        if size != fit.source:
            problem = f"has the height and width {size}, but the Fit's source is {fit.source}"
            raise KernelError("invalid_buffer", "x", problem)
        return resize.Plan(
            input=spec, params=resize.Params(size=fit.size, method=fit.method, axes=axes)
        )

    picture = record(resized, x)
    if fit.mode == "stretch":
        return picture
    if fit.mode == "crop":
        return _cut(picture, axes, tuple(-each for each in fit.offset), fit.target)
    padded = _padded(picture, fit, axes)  # This checks the fill, even where there is no border.
    return picture if fit.size == fit.target else padded


def _padded(picture: Any, fit: Fit, axes: tuple[int, int]) -> Any:
    borders = {
        axis: (before, wanted - length - before)
        for axis, before, length, wanted in zip(axes, fit.offset, fit.size, fit.target)
    }
    order = list(range(picture.ndim))
    if isinstance(fit.fill, tuple):
        # `pad` takes a value for each index of the last axis, so the channels go there.
        others = [axis for axis in order if axis not in axes]
        channels = picture.spec.shape[others[-1]] if others else 1
        if len(fit.fill) != channels:
            problem = f"has {len(fit.fill)} values, but the image has {channels} channels"
            raise invalid("fill", problem)
        if others:
            order[others[-1]], order[-1] = order[-1], order[others[-1]]
    fill = fit.fill[0] if isinstance(fit.fill, tuple) and len(fit.fill) == 1 else fit.fill
    widths = [borders.get(axis, (0, 0)) for axis in order]
    try:
        padded = call("pad", _reordered(picture, order), widths=widths, value=fill)
    except KernelError as error:
        raise KernelError(
            error.code, error.field.replace("params.value", "fill"), error.message
        ) from None
    return _reordered(padded, order)


def _reordered(x: Any, order: list[int]) -> Any:
    return x if order == sorted(order) else x.transpose(order)


@prepared_by
def _restore(x: Any, fit: Fit, method: str, given_axes: Any) -> Any:
    if fit.mode == "crop":
        raise invalid("mode", "is crop, so the target lacks parts of the source that restore needs")
    axes = _axes(x, given_axes)
    whole = call("resize", x, size=fit.target, method=method, axes=axes)
    picture = _cut(whole, axes, fit.offset, fit.size)
    return call("resize", picture, size=fit.source, method=method, axes=axes)


def _in_source(table: Any, fit: Fit, field: str, columns: str, meaning: str) -> Any:
    """Coordinates in the source's pixels. `columns` says which are x and y; others are kept."""

    def as_floats(spec: TensorSpec) -> Plan:
        if spec.shape[-1:] != (len(columns),):
            problem = f"has the shape {spec.shape}, but its last axis must hold {meaning}"
            raise KernelError("invalid_buffer", field, problem)
        dtype = spec.dtype if spec.dtype == "float64" else "float32"
        return cast.Plan(input=spec, output=TensorSpec(shape=spec.shape, dtype=dtype))

    values = record(as_floats, table)
    offsets = dict(zip("yx", fit.offset))
    gains = {name: resized / length for name, resized, length in zip("yx", fit.size, fit.source)}
    moved = values - np.array([offsets.get(name, 0) for name in columns], values.dtype)
    return moved / np.array([gains.get(name, 1) for name in columns], values.dtype)


@prepared_by
def _boxes(b: Any, fit: Fit) -> Any:
    boxes = _in_source(b, fit, "b", "xyxy", "x1, y1, x2, y2")
    return np.minimum(np.maximum(boxes, 0), np.array(fit.source[::-1] * 2, boxes.dtype))


@prepared_by
def _points(p: Any, fit: Fit) -> Any:
    columns = "xyv" if p.spec.shape[-1:] == (3,) else "xy"
    return _in_source(p, fit, "p", columns, "x and y, and perhaps a visibility")
