"""From a camera's buffer to an RGB image, and from one size to another."""

from collections.abc import Sequence
from typing import Any

from numpy import frombuffer, ndarray, uint8

from sima_kernels.errors import KernelError
from sima_kernels.functions.eager import prepared_by, rows, tensor
from sima_kernels.ops.resize import MethodName
from sima_kernels.ops.to_rgb import misfit
from sima_kernels.spec.frames import Frame
from sima_kernels.trace.leaves import UNTYPED
from sima_kernels.trace.tensor import call


@prepared_by
def _to_rgb(buffer: Any, frame: Frame) -> Any:
    if isinstance(frame, Frame) and (problem := misfit(buffer.spec, frame)):
        raise KernelError("invalid_buffer", "buffer", problem)
    return call("to_rgb", buffer, frame=frame)


@prepared_by
def _resize(x: Any, size: Any, method: str, axes: Any) -> Any:
    return call("resize", x, size=size, method=method, axes=axes)


@prepared_by
def _crop_resize(image: Any, boxes: Any, size: Any) -> Any:
    return call("crop_resize", image, boxes, size=size)


def to_rgb(buffer: Any, frame: Frame, *, out: Any = None) -> Any:
    """The uint8 (height, width, 3) image in raw storage, or in the array that OpenCV hands over."""
    if type(buffer) is not ndarray:
        buffer = (
            frombuffer(buffer, uint8) if isinstance(buffer, UNTYPED) else tensor(buffer, "buffer")
        )
    return _to_rgb.run((buffer,), out, (frame,))


def resize(
    x: Any,
    size: Sequence[int],
    *,
    method: MethodName = "linear",
    axes: Sequence[int] | None = None,
    out: Any = None,
) -> Any:
    """`x` at a new (height, width), which are its `axes`.

    On uint8, `linear`, `nearest` and `area` have OpenCV's bits, and `linear_antialias` and
    `cubic_antialias` Pillow's.
    """
    return _resize.run((x,), out, (size, method, axes))


def crop_resize(image: Any, boxes: Any, size: Sequence[int], *, out: Any = None) -> Any:
    """`resize(image[y1:y2, x1:x2], size)` for each row of integer `boxes`, stacked.

    Boxes are first clipped to the image, and an empty one gives zeros.
    """
    return _crop_resize.run((tensor(image, "image"), rows(boxes, "boxes", 4)), out, (size,))
