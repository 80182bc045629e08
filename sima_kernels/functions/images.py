"""From a camera's buffer to an RGB image, and from one size to another."""

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from sima_kernels.errors import translated
from sima_kernels.functions.eager import prepared_by, run
from sima_kernels.ir.tracer import Tracer
from sima_kernels.spec.frames import Frame
from sima_kernels.trace.tensor import call
from sima_kernels.trace.trees import as_leaf


@prepared_by
def _to_rgb(buffer: Any, frame: Frame) -> Any:
    return call("to_rgb", buffer, frame=frame)


@prepared_by
def _resize(x: Any, size: Any, method: str, axes: Any) -> Any:
    return call("resize", x, size=size, method=method, axes=axes)


def to_rgb(buffer: Any, frame: Frame, *, out: Any = None) -> Any:
    """The uint8 (height, width, 3) image in raw storage, or in the array that OpenCV hands over."""
    if type(buffer) is not ndarray and not isinstance(buffer, Tracer):
        with translated("buffer"):
            buffer = as_leaf(buffer)
    return run(_to_rgb, (buffer,), out, (frame,))


def resize(
    x: Any,
    size: Sequence[int],
    *,
    method: str = "linear",
    axes: Sequence[int] | None = None,
    out: Any = None,
) -> Any:
    """`x` at a new (height, width), which are its `axes`.

    On uint8, `linear`, `nearest` and `area` have OpenCV's bits, and `linear_antialias` and
    `cubic_antialias` Pillow's.
    """
    return run(_resize, (x,), out, (size, method, axes))
