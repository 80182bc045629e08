"""Colour conversion and resizing in plain NumPy, for images whose first two axes are resized.

`tests/images/test_reference.py` holds this to the bits of OpenCV and Pillow.
"""

import math

import numpy as np

METHODS = "linear", "nearest", "area", "linear_antialias", "cubic_antialias"
PIXEL_BYTES = {"gray": 1, "rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4}
PIXEL_BYTES |= {"nv12": 1, "nv21": 1, "i420": 1, "yuyv": 2, "uyvy": 2}
YUV_FORMATS = "nv12", "nv21", "i420", "yuyv", "uyvy"
COLORS = "bt601", "bt709", "bt601_full", "bt709_full"


def plane_shapes(height, width, format, pitch=None):
    """The rows and the pitch of each plane."""
    pitch = pitch or width * PIXEL_BYTES[format]
    chroma = {"nv12": [pitch], "nv21": [pitch], "i420": [pitch // 2] * 2}.get(format, [])
    return [(height, pitch), *((height // 2, each) for each in chroma)]


def to_rgb(buffer, height, width, format, color=None, pitch=None, plane_offsets=None):
    planes, end = [], 0
    for k, (rows, row_bytes) in enumerate(plane_shapes(height, width, format, pitch)):
        start = plane_offsets[k] if plane_offsets else end
        end = start + rows * row_bytes
        planes.append(buffer.reshape(-1)[start:end].reshape(rows, row_bytes))
    pixels = planes[0][:, : width * PIXEL_BYTES[format]].reshape(height, width, -1)
    if format not in YUV_FORMATS:
        return pixels[..., [0 if format == "gray" else format.index(name) for name in "rgb"]]
    if format in ("yuyv", "uyvy"):
        y = pixels[..., format.index("y")]
        u, v = (pixels.reshape(height, -1, 4)[..., format.index(name)] for name in "uv")
        return from_yuv(y, u.repeat(2, 1), v.repeat(2, 1), color)
    if format == "i420":
        u, v = planes[1:]
    else:
        even, odd = planes[1][:, 0::2], planes[1][:, 1::2]
        u, v = (even, odd) if format == "nv12" else (odd, even)
    u, v = (each[:, : width // 2].repeat(2, 0).repeat(2, 1) for each in (u, v))
    return from_yuv(pixels[..., 0], u, v, color)


def from_yuv(y, u, v, color):
    full = color.endswith("_full")
    if color == "bt601":
        matrix = [[1220542, 0, 1673527], [1220542, -409993, -852492], [1220542, 2116026, 0]]
    else:
        luma = np.array([0.299, 0.587, 0.114] if "601" in color else [0.2126, 0.7152, 0.0722])
        differences = [(np.eye(3)[k] - luma) / (2 - 2 * luma[k]) for k in (2, 0)]
        ranges = np.array([255] * 3 if full else [219, 224, 224]) / 255
        matrix = np.rint(np.linalg.inv([luma, *differences] * ranges[:, None]) * 2**20)
    y, u, v = (each.astype(np.int32) for each in (y, u, v))
    centred = np.stack([y if full else np.maximum(y - 16, 0), u - 128, v - 128], -1)
    return ((centred @ np.int32(matrix).T + 2**19) >> 20).clip(0, 255).astype(np.uint8)


def resize(x, size, method="linear", channels=None):
    """`channels` counts those that OpenCV would see, if other axes are a batch."""
    if method == "nearest" or x.shape[:2] == tuple(size):
        for axis, target in enumerate(size):
            source = x.shape[axis]
            at = [min(int(d * (1 / (target / source))), source - 1) for d in range(target)]
            x = x.take(at, axis)
        return x
    if method.endswith("_antialias"):
        return _pillow(x, size, cubic=method == "cubic_antialias")
    scales = [1 / (target / source) for source, target in zip(x.shape, size)]
    if scales == [2, 2] or (method == "area" and min(scales) >= 1):
        return _area(x, size, scales, channels or math.prod(x.shape[2:]))
    return _linear(x, size, method)


def crop_resize(image, boxes, size):
    crops = np.zeros((len(boxes), *size, *image.shape[2:]), image.dtype)
    for crop, box in zip(crops, boxes.tolist()):
        x1, y1, x2, y2 = (max(edge, 0) for edge in box)
        if (part := image[y1:y2, x1:x2]).size:
            crop[...] = resize(part, size)
    return crops


def placed(picture, target, offset, fill):
    """The target's pixels, with the picture's corner at `offset`, which may be outside it."""
    rows, columns = np.indices(target) - np.reshape(offset, (2, 1, 1))
    inside = (rows >= 0) & (rows < picture.shape[0]) & (columns >= 0) & (columns < picture.shape[1])
    result = np.full((*target, *picture.shape[2:]), fill, picture.dtype)
    result[inside] = picture[rows[inside], columns[inside]]
    return result


def _along(x, axis, taps, term=np.multiply):
    """For each list of (position, weight), the sum of the terms, in order."""
    slices = np.moveaxis(x, axis, 0)
    with np.errstate(invalid="ignore", over="ignore"):
        terms = ([term(slices[at], weight) for at, weight in each if weight] for each in taps)
        return np.stack([sum(each[1:], each[0]) for each in terms], axis)


def _as_floats(x):
    return x if x.dtype == np.float64 else x.astype(np.float32)


def _linear(x, size, method):
    def taps(axis):
        source, target = x.shape[axis], size[axis]
        scale = 1 / (target / source)
        for d in range(target):
            if method == "area":
                i = math.floor(d * scale)
                t = np.float32(max(np.float32(d + 1 - (i + 1) * (target / source)), 0) % 1)
            else:
                p = np.float32((d + 0.5) * scale - 0.5)
                i, t = math.floor(p), p - np.floor(p)
            if not 0 <= i < source - 1 and (axis == 1 or x.dtype != np.uint8):
                t = np.float32(0)
            weights = np.float32(1) - t, t
            if x.dtype == np.uint8:
                weights = [round(float(each) * 2048) for each in weights]
            yield zip((min(max(at, 0), source - 1) for at in (i, i + 1)), weights)

    if x.dtype != np.uint8:
        return _along(_along(_as_floats(x), 1, taps(1)), 0, taps(0)).astype(x.dtype)
    narrowed = _along(x.astype(np.int64), 1, taps(1)) >> 4
    quarters = _along(narrowed, 0, taps(0), lambda value, weight: (value * weight) >> 16)
    return ((quarters + 2) >> 2).astype(np.uint8)


def _area(x, size, scales, channels):
    if x.dtype == np.uint8 and all(scale.is_integer() for scale in scales):
        tall, wide = map(int, scales)
        total = x.reshape(size[0], tall, size[1], wide, *x.shape[2:]).sum((1, 3))
        if scales == [2, 2] and channels in (1, 3, 4):
            return ((total + 2) >> 2).astype(np.uint8)
        share = np.float32(1) / np.float32(tall * wide)
        return np.rint(total.astype(np.float32) * share).astype(np.uint8)

    def taps(axis):
        source, scale = x.shape[axis], scales[axis]
        for d in range(size[axis]):
            start, end = d * scale, d * scale + scale
            length = min(scale, source - start)
            pixels = range(math.floor(start), min(math.ceil(end), source))
            covered = [(at, min(at + 1, end) - max(at, start)) for at in pixels]
            yield [(at, np.float32(part / length)) for at, part in covered if part > 1e-3]

    means = _along(_along(_as_floats(x), 1, taps(1)), 0, taps(0))
    return (np.rint(means) if x.dtype == np.uint8 else means).astype(x.dtype)


def _pillow(x, size, cubic):
    def kernel(t):
        if not cubic:
            return max(1 - t, 0)
        if t < 1:
            return (1.5 * t - 2.5) * t * t + 1
        return (((t - 5) * t + 8) * t - 4) * -0.5 if t < 2 else 0

    def taps(source, target):
        scale = source / target
        stretch = max(scale, 1)
        reach = stretch * (2 if cubic else 1)
        for d in range(target):
            centre = (d + 0.5) * scale
            pixels = range(
                max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), source)
            )
            weights = np.array([kernel(abs((at - centre + 0.5) * (1 / stretch))) for at in pixels])
            weights = weights / weights.cumsum()[-1]
            whole = [int(each * 2**22 + math.copysign(0.5, each)) for each in weights]
            yield zip(pixels, whole if x.dtype == np.uint8 else np.float32(weights))

    result = x.astype(np.int64) if x.dtype == np.uint8 else _as_floats(x)
    very_tall = x.shape[0] > 100 * x.shape[1] and size[0] < x.shape[0]
    for axis in (0, 1) if very_tall else (1, 0):
        if x.shape[axis] != size[axis]:
            result = _along(result, axis, taps(x.shape[axis], size[axis]))
            if x.dtype == np.uint8:
                result = ((result + 2**21) >> 22).clip(0, 255)
    return result.astype(x.dtype)
