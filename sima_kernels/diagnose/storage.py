"""Between a tensor's values and its stored bytes, a flat uint8 array."""

import numpy as np

from sima_kernels.ir.views import squeezed
from sima_kernels.ops import cast
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.layouts import Layout, Strided
from sima_kernels.spec.tensor import TensorSpec

_PATTERN = 4  # Buffers are filled with a byte, or with a word such as 0xDEADBEEF.
SHORTEST_TAIL = 32


def bytes_of(array: Array) -> Array:
    """The elements' bytes in row-major order."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def fits(spec: TensorSpec, size: int) -> bool:
    needed = spec.requirements.storage_bytes
    return size == needed or (size > needed and spec.is_view)


def padded_bytes(spec: TensorSpec) -> int:
    """The storage with the padding after its last row."""
    return max(spec.requirements.storage_bytes, spec.offset + rows_bytes(spec.layout, spec.shape))


def rows_bytes(layout: Layout, shape: tuple[int, ...]) -> int:
    """What a strided layout takes in whole rows, and 0 for any other."""
    strides = layout.strides_bytes if isinstance(layout, Strided) else ()
    return max((extent * stride for extent, stride in zip(shape, strides)), default=0)


def unwritten_from(stored: Array) -> int:
    """The byte from which a buffer only repeats a short pattern, or its size if it does not."""
    changes = stored[_PATTERN:] != stored[:-_PATTERN]
    start = changes.size - int(changes[::-1].argmax()) if changes.any() else 0
    return start if stored.size - start >= SHORTEST_TAIL else stored.size


def stacked(shape: tuple[int, ...], frame: tuple[int, ...]) -> int | None:
    """How many tensors of the shape `frame` an array holds, if any."""

    def is_frame(axes: tuple[int, ...]) -> bool:
        # As for an executor, axes of extent 1 do not matter, unless that leaves a flat array.
        return axes == frame or (len(axes) > 1 and squeezed(axes) == squeezed(frame))

    if is_frame(shape):
        return 1
    along_batch = len(frame) > 1 and frame[0] == 1 and shape[1:] == frame[1:]
    return shape[0] if shape and (is_frame(shape[1:]) or along_batch) else None


def frames_view(spec: TensorSpec, frames: Array) -> Array:
    """The values in each row of a C-contiguous uint8 array, for a spec that has strides."""
    assert spec.strides is not None
    shape = (len(frames), *spec.shape)
    if 0 in shape:
        return np.empty(shape, spec.type.numpy)
    strides = (frames.shape[1], *spec.strides)
    return np.ndarray(shape, spec.type.numpy, frames.data, spec.offset, strides)


def values_of(spec: TensorSpec, stored: Array) -> Array:
    """The array of the logical shape that `stored` holds."""
    if spec.strides is not None:
        return frames_view(spec, stored[np.newaxis])[0, ...]
    dense = TensorSpec(shape=spec.shape, dtype=spec.dtype).unpacked()
    own = stored[: spec.requirements.storage_bytes]
    return np.asarray(cast.Plan(input=spec, output=dense).run(own.data))


def stored_frames(spec: TensorSpec, values: Array) -> Array:
    """A row of storage for each of a stack of tensors, for a spec that has strides."""
    frames = np.zeros((len(values), spec.requirements.storage_bytes), np.uint8)
    frames_view(spec, frames)[...] = values
    return frames
