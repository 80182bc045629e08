"""The taps of each resizing method: which pixels of an axis a result reads, and their weights.

Every rounding here is that of the library whose bits the method gives.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sima_kernels.ir.evaluate import evaluate
from sima_kernels.ir.expr import Expr, literal, placeholder, select
from sima_kernels.ir.rounding import floor, rint
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import FLOAT32, FLOAT64, INT32

# The bits after the point in the integer weights of OpenCV and of Pillow.
OPENCV_BITS = 11
PILLOW_BITS = 22
# OpenCV's area method ignores a pixel of which it covers no more than this.
_SLIVER = 1e-3


class Taps(NamedTuple):
    """A row for each result, and a column for each tap. More than two taps are neighbours."""

    positions: Array
    weights: Array

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])


class Tap(NamedTuple):
    """One tap of one result, for sizes that may be known only at run time."""

    position: Expr
    weight: Expr


class Point(NamedTuple):
    """A place on the source's axis: the int32 pixel before it, and a float32 part of a pixel."""

    pixel: Expr
    fraction: Expr


# Gives the point of a result from its index and the lengths of source and target, all in float64.
Locate = Callable[[Expr, Expr, Expr], Point]


def centre(index: Expr, source: Expr, target: Expr) -> Point:
    """The centre of a result's pixel, where linear interpolation samples."""
    place = ((index + 0.5) * (1 / (target / source)) - 0.5).convert(FLOAT32)
    pixel = floor(place)
    return Point(pixel.convert(INT32), place - pixel)


def overlap(index: Expr, source: Expr, target: Expr) -> Point:
    """How far a result's pixel reaches into a second source pixel, as `area` enlarges."""
    gain = target / source
    pixel = floor(index * (1 / gain))
    beyond = ((index + 1) - (pixel + 1) * gain).convert(FLOAT32).at_least(0)
    return Point(pixel.convert(INT32), beyond - floor(beyond))


def interpolating(point: Point, source: Expr, *, blends_edges: bool) -> tuple[Tap, Tap]:
    """The taps on either side of a point, on an axis whose int32 length is `source`.

    Past an edge both are the edge's pixel. OpenCV still blends such rows, which shows in uint8.
    """
    pixel, fraction = point
    last = source - 1
    if not blends_edges:
        fraction = select((pixel < 0) | (pixel >= last), 0, fraction)
    before, after = (each.at_most(last).at_least(0) for each in (pixel, pixel + 1))
    return Tap(before, 1 - fraction), Tap(after, fraction)


def opencv_weight(weight: Expr) -> Expr:
    return rint(weight * 2**OPENCV_BITS).convert(INT32)


def linear(source: int, target: int, locate: Locate, *, integers: bool, rows: bool) -> Taps:
    """`interpolating` for every result, without a tap that never counts."""
    index = placeholder(FLOAT64)
    point = locate(index, literal(source, FLOAT64), literal(target, FLOAT64))
    taps = interpolating(point, literal(source, INT32), blends_edges=integers and rows)

    def listed(values: list[Expr]) -> Array:
        indices = {index: np.arange(target, dtype=np.float64)}
        return np.stack([evaluate(value, indices) for value in values], -1)

    weights = listed([opencv_weight(tap.weight) if integers else tap.weight for tap in taps])
    counts = weights.any(0)
    return Taps(listed([tap.position for tap in taps])[:, counts], weights[:, counts])


def _scale(source: int, target: int) -> float:
    """OpenCV's ratio of lengths, which is not always `source / target` in its last bit."""
    return 1 / (target / source)


def nearest(source: int, target: int) -> Array:
    return np.minimum((np.arange(target) * _scale(source, target)).astype(np.int64), source - 1)


def is_whole_factor(source: int, target: int) -> bool:
    return _scale(source, target).is_integer()


def blocks(source: int, target: int) -> Taps:
    """The pixels under each result, where a whole number of them are."""
    positions = np.arange(source).reshape(target, -1)
    return Taps(positions, np.ones(positions.shape, np.int32))


def area(source: int, target: int) -> Taps:
    """The share of each result that each pixel covers, on an axis that does not grow."""
    scale = _scale(source, target)
    start = np.arange(target)[:, None] * scale
    end, length = start + scale, np.minimum(scale, source - start)
    after = np.minimum(np.floor(end), source - 1)
    first = np.minimum(np.ceil(start), after)
    positions = first - 1 + np.arange(int(scale) + 3)
    covered = np.select(
        [positions < first, positions < after, positions == after],
        [first - start, 1, np.minimum(np.minimum(end - after, 1), length)],
    )
    weights = np.where(covered > _SLIVER, covered / length, 0).astype(np.float32)
    return _trimmed(Taps(positions.astype(np.int64), weights), source)


class Filter(NamedTuple):
    """`weight` is a function of the distance from the centre, which is 0 from `radius` on."""

    radius: int
    weight: Callable[[Array], Array]


def _cubic(x: Array) -> Array:
    """Keys' cubic with a = -0.5."""
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)


TRIANGLE = Filter(1, lambda x: 1 - x)
CUBIC = Filter(2, _cubic)


def antialiased(source: int, target: int, filter: Filter, *, integers: bool) -> Taps:
    """Pillow's taps: the filter is stretched by the factor that the axis shrinks by."""
    scale = source / target
    stretch = max(scale, 1.0)
    reach = filter.radius * stretch
    middle = (np.arange(target)[:, None] + 0.5) * scale
    first = np.maximum((middle - reach + 0.5).astype(np.int64), 0)
    end = np.minimum((middle + reach + 0.5).astype(np.int64), source)
    positions = first + np.arange((end - first).max())
    distance = np.abs((positions - middle + 0.5) * (1 / stretch))
    weights = np.where((positions < end) & (distance < filter.radius), filter.weight(distance), 0)
    # `sum` would add in another order than Pillow does.
    weights /= weights.cumsum(1)[:, -1:]
    if integers:
        weights = np.trunc(weights * 2**PILLOW_BITS + np.copysign(0.5, weights))
    return _trimmed(Taps(positions, weights.astype(np.int32 if integers else np.float32)), source)


def _trimmed(taps: Taps, source: int) -> Taps:
    """The fewest neighbouring taps that hold every weight but the zeros, and lie on the axis."""
    counts = taps.weights != 0
    first, end = counts.argmax(1), taps.width - counts[:, ::-1].argmax(1)
    width = int((end - first).max())
    starts = np.minimum(taps.positions[:, 0] + first, source - width)
    weights = np.zeros((len(starts), width), taps.weights.dtype)
    results = np.nonzero(counts)[0]
    weights[results, taps.positions[counts] - starts[results]] = taps.weights[counts]
    return Taps(starts[:, None] + np.arange(width), weights)
