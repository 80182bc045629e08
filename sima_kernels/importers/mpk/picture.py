"""From a camera's buffer to the float image that a detector was trained on."""

from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import BeforeValidator

from sima_kernels.errors import invalid
from sima_kernels.functions.fit import Fit, Mode
from sima_kernels.functions.images import to_rgb
from sima_kernels.pipeline import Pipeline
from sima_kernels.spec.fields import number, one_of
from sima_kernels.spec.frames import FORMATS, Frame
from sima_kernels.spec.model import Model
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.graph import trace

ChannelOrder = Literal["rgb", "bgr"]
# How far an end of the calibrated range may lie from black or white, as a share of their distance.
_RANGE_TOLERANCE = 0.15


def _for_each_channel(given: object) -> tuple[float, ...]:
    listed = given.tolist() if isinstance(given, np.ndarray) else given
    values = listed if isinstance(listed, list | tuple) else [listed]
    if len(values) not in (1, 3):
        raise invalid("", f"has {len(values)} values; give one, or one for each of 3 channels")
    numbers = tuple(float(number(value)) for value in values)
    if not all(0 <= value <= 1 for value in numbers):
        scale = "applies to pixels that are already divided by 255"
        raise invalid("", f"is {given}, but must be from 0 to 1, because it {scale}")
    return numbers


Channels = Annotated[tuple[float, ...], BeforeValidator(_for_each_channel)]


class Recipe(Model):
    """How a model's pictures are prepared. The values are `(pixel / 255 - mean) / std`."""

    mode: Annotated[Mode, one_of("mode", *get_args(Mode))]
    channel_order: Annotated[ChannelOrder, one_of("channel order", *get_args(ChannelOrder))] = "rgb"
    mean: Channels = (0,)
    std: Channels = (1,)

    def model_post_init(self, context: Any) -> None:
        if min(self.std) < np.finfo(np.float32).tiny:
            raise invalid("std", f"is {self.std}, but must be above 0")

    def normalised(self, pixels: Any) -> Any:
        if not any(self.mean) and set(self.std) == {1 / 255}:
            return pixels.astype(np.float32)  # Dividing twice would round some of the integers.
        mean, std = (np.array(values, np.float32) for values in (self.mean, self.std))
        return (pixels / np.float32(255) - mean) / std

    def check_range(self, calibrated: tuple[float, float]) -> None:
        """A model that was calibrated on other values than these was normalised another way."""
        values = self.normalised(np.array([[0], [255]], np.uint8))
        black, white = float(values.min()), float(values.max())
        distance = np.abs(np.subtract(calibrated, (black, white))).max()
        if distance > _RANGE_TOLERANCE * (white - black):
            given = f"the normalisation gives {black:.3g} to {white:.3g}"
            found = f"the pack was calibrated on {calibrated[0]:.3g} to {calibrated[1]:.3g}"
            raise invalid("mean", f"{given}, but {found}; give both of the model's mean= and std=")


_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
USUAL: dict[str, dict[str, object]] = {
    "yolov8": {"mode": "letterbox"},
    "yolo26": {"mode": "letterbox"},
    "yolov5": {"mode": "letterbox"},
    "yolox": {"mode": "letterbox_top_left", "channel_order": "bgr", "std": 1 / 255},
    "ssd": {"mode": "stretch", "mean": 0.5, "std": 0.5},
    "detr": {"mode": "stretch", **_IMAGENET},
    "decoded": {"mode": "letterbox"},
}


def picture_pipeline(frame: Frame, fit: Fit, recipe: Recipe) -> Pipeline:
    """From the input `buffer` to the float32 (1, height, width, 3) output `image`."""

    def prepare(buffer: Any) -> dict[str, Any]:
        pixels = to_rgb(buffer, frame)
        if recipe.channel_order == "bgr":
            pixels = pixels[..., ::-1]
        return {"image": recipe.normalised(fit.image(pixels))[None]}

    return trace(prepare, [_buffer_spec(frame)], {}, specs_are_inputs=True).pipeline()


def _buffer_spec(frame: Frame) -> TensorSpec:
    """Shaped as OpenCV hands the frame over. Such a spec takes its flat storage too."""
    pitch, pixel_bytes = frame.planes[0].pitch, FORMATS[frame.format].pixel_bytes
    rows, surplus = divmod(frame.storage_bytes, pitch)
    shape: tuple[int, ...] = (rows, pitch)
    if surplus:
        shape = (frame.storage_bytes,)
    elif pixel_bytes > 1 and pitch % pixel_bytes == 0:
        shape = (rows, pitch // pixel_bytes, pixel_bytes)
    # An offset, even of 0, lets the buffer be longer.
    may_be_longer = frame.pitch is not None or frame.plane_offsets is not None
    return TensorSpec(shape=shape, dtype="uint8", offset_bytes=0 if may_be_longer else None)
