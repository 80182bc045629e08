"""Seeded sizes, images, frames and boxes, which the differential fuzzer draws from too."""

import math

import numpy as np

from tests.reference import images


def lengths(rng, most=150):
    """One side before and after: shrunk, enlarged, kept, by a whole factor, or one pixel."""
    short, long = sorted(rng.integers(1, most, 2, endpoint=True).tolist())
    factor = int(rng.choice([2, 2, 3, 4, 7]))
    part = max(long // factor, 1)
    kinds = [(long, short)] * 4 + [(short, long)] * 3 + [(part * factor, part)] * 2
    kinds += [(part, part * factor), (short, short), (1, short), (long, 1)]
    return kinds[rng.integers(len(kinds))]


def sizes(rng, most=150):
    """A source's size and a target's. Now and then both sides shrink by one whole factor."""
    source, target = zip(lengths(rng, most), lengths(rng, most))
    if rng.random() < 0.15:
        factor = int(rng.choice([2, 2, 3, 6]))
        target = tuple(max(n // factor, 1) for n in source)
        source = tuple(n * factor for n in target)
    return source, target


def pixels(rng, shape, dtype="uint8"):
    """Noise, with runs of black and white, which a cubic overshoots."""
    values = rng.integers(-60, 316, shape).clip(0, 255)
    return (values if dtype == "uint8" else values + rng.random(shape)).astype(dtype)


def frame(rng, format, most=150):
    """A Frame's fields and its flat buffer, often with padded rows, gaps and reordered planes."""
    height, width = rng.integers(1, most, 2, endpoint=True).tolist()
    fields = {"height": height, "width": width, "format": format}
    if format in images.YUV_FORMATS:
        fields |= {"width": width + width % 2, "color": str(rng.choice(images.COLORS))}
        fields["height"] += 0 if format in ("yuyv", "uyvy") else height % 2
    if rng.random() < 0.5:
        spare = int(rng.integers(0, 20)) * (2 if format == "i420" else 1)
        fields["pitch"] = fields["width"] * images.PIXEL_BYTES[format] + spare
    shapes = images.plane_shapes(fields["height"], fields["width"], format, fields.get("pitch"))
    end = sum(map(math.prod, shapes))
    if rng.random() < 0.4:
        offsets, end = [0] * len(shapes), 0
        for plane in rng.permutation(len(shapes)):
            offsets[plane] = end + int(rng.choice([0, 1, 64]))
            end = offsets[plane] + math.prod(shapes[plane])
        fields["plane_offsets"] = offsets
    return fields, pixels(rng, end)


def boxes(rng, count, height, width):
    """Mostly inside the image; some overhang it, and some are empty or reversed."""
    xs, ys = (np.sort(rng.integers(-3, n + 4, (2, count)), 0) for n in (width, height))
    drawn = np.stack([xs[0], ys[0], xs[1], ys[1]], 1)
    return np.where(rng.random((count, 1)) < 0.1, drawn[:, [2, 1, 0, 3]], drawn)
