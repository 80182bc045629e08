"""Nests that resize one axis: each element is a weighted sum of a few of the source's."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from operator import add

import numpy as np

from sima_kernels.ir.casts import (
    cast,
    high_product,
    machine_type,
    pair,
    pair_dot,
    rounded_shift,
    shifted_to_short,
    widen,
)
from sima_kernels.ir.expr import Expr, composite, cost, literal, placeholder, select
from sima_kernels.ir.fold import State, Update, fold
from sima_kernels.ir.index import Index, Position, replaced
from sima_kernels.ir.nest import Formula, Nest, Read, Source, Use, constant, mapped, sources_first
from sima_kernels.ir.primitives import Op
from sima_kernels.ir.storage import PositionTable
from sima_kernels.ir.taps import OPENCV_BITS, Taps
from sima_kernels.ir.views import view
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import FLOAT32, INT16, UINT8, UINT16, DType

# What one step adds to a result's totals, given the step's pixels and then its weights.
Term = Callable[..., State]
# Between its passes OpenCV drops this many bits, so that a row fits int16.
_DROPPED_BITS = 4
# Along a row of pixels, which are slices shorter than this, so many taps are written out and not
# folded. Each is then a shuffle of the row.
_SHORT_SLICE = 16
_MAX_WRITTEN_OUT = 16
# The most channels of a pixel, and the results that take more than a few microseconds.
_PIXEL, _MANY_RESULTS = 4, 4096


def picked(source: Nest, axis: int, positions: Array) -> Nest:
    """The slices of `source` at these positions."""
    if np.array_equal(positions, np.arange(source.shape[axis])):
        return source
    table, shape = PositionTable(positions), replaced(source.shape, axis, len(positions))
    return view(source, shape, lambda at: replaced(at, axis, table[at[axis]]))


def is_along_row(source: Nest, axis: int) -> bool:
    return prod(source.shape[axis + 1 :]) < _SHORT_SLICE


def is_computed(source: Nest) -> bool:
    """Whether there is more to it than loading."""
    return any(nest.cost for nest in sources_first([source]))


def repays_long_code(shape: Sequence[int], axis: int) -> bool:
    """Whether a pass with this result has many pixels along its rows. A fold compiles sooner."""
    return prod(shape[axis + 1 :]) <= _PIXEL and prod(shape) >= _MANY_RESULTS


def summed(
    source: Nest,
    axis: int,
    positions: Array,
    weights: Sequence[Array],
    term: Term,
    finish: Callable[..., Expr] = lambda total: total,
    taps_per_step: int = 1,
) -> Nest:
    """`finish` of the totals of `term` over steps, which take the taps in order.

    Each table of weights has a row for each result and a column for each step.
    """
    results, width = positions.shape
    steps, shape = width // taps_per_step, replaced(source.shape, axis, results)
    place, along_row = _places(positions), is_along_row(source, axis)
    use = Use.PLANNED if along_row else Use.MANY
    # In one table, the weights share an address. Those that one vector needs lie side by side.
    order = (2, 0, 1) if along_row else (1, 2, 0)
    tables = [constant(np.ascontiguousarray(np.transpose(weights, order)))] if weights else []

    def weight(read: Read, *place: Position) -> Expr:
        return read(tuple(place[k] for k in order))

    def at_step(at: Index, step: Position, pixels: Sequence[Read], rest: Sequence[Read]) -> State:
        taps = (place(at[axis], step * taps_per_step + k) for k in range(taps_per_step))
        values = [read(replaced(at, axis, tap)) for read, tap in zip(pixels, taps)]
        return term(*values, *(weight(rest[0], k, at[axis], step) for k in range(len(weights))))

    def written_out(at: Index, *reads: Read) -> Expr:
        terms = [at_step(at, k, reads[k * taps_per_step :], reads[width:]) for k in range(steps)]
        return finish(*(reduce(add, parts) for parts in zip(*terms)))

    def folded(at: Index, *reads: Read) -> Expr:
        def step(along: Index, state: State) -> Update[Expr]:
            terms = at_step(at, along[0], reads, reads[taps_per_step:])
            return Update(tuple(map(add, state, terms)))

        # Adding -0 changes no float, and as an integer it is 0.
        return finish(*fold([steps], [literal(-0.0, each.type) for each in sample], step).results)

    def reading(taps: int) -> tuple[Source, ...]:
        # The source is listed for each tap, which tells the planner how often it is read.
        return ((source, use),) * taps + tuple((table, Use.MANY) for table in tables)

    sample = term(
        *(placeholder(each.type) for each in [source] * taps_per_step + tables * len(weights))
    )
    finished = finish(*(placeholder(total.type) for total in sample))
    step_cost = cost(sample) + len(sample)
    if width <= 2 or steps == 1 or (width <= _MAX_WRITTEN_OUT and repays_long_code(shape, axis)):
        work = steps * step_cost - len(sample) + cost([finished])
        if along_row:
            work += steps * Op.PERMUTE.cost
        return Formula(shape, finished.type, reading(width), written_out, cost=work)
    sources = reading(taps_per_step)
    return Formula(shape, finished.type, sources, folded, cost=step_cost, steps=steps)


def _places(positions: Array) -> Callable[[Position, Position], Position]:
    """Gives the position of a result's tap. Neighbouring taps need only a table of the first."""
    starts = PositionTable(positions[:, 0])
    if (np.diff(positions) == 1).all():
        return lambda result, tap: starts[result] + tap
    seconds = PositionTable(positions[:, 1])
    return lambda result, tap: (starts if tap == 0 else seconds)[result]


def totals(source: Nest, axis: int, taps: Taps, type: DType) -> Nest:
    """The plain sum of each result's taps, in an integer type that holds it."""
    # A load that takes three channels apart leaves each one's neighbours side by side.
    is_loaded_rgb = source.shape[axis + 1 :] == (3,) and not is_computed(source)
    if is_loaded_rgb and taps.width == 2 and source.type is UINT8 and type is UINT16:
        return summed(source, axis, taps.positions, [], _neighbour_sum, taps_per_step=2)
    return summed(source, axis, taps.positions, [], lambda pixel: (pixel.convert(type),))


def _neighbour_sum(left: Expr, right: Expr) -> State:
    total = left.convert(UINT16) + right.convert(UINT16)
    return (composite(Op.NEIGHBOUR_SUM, total, left, right),)


def float_term(pixel: Expr, weight: Expr) -> Expr:
    """A tap of weight 0 adds nothing, even if its pixel is infinite or NaN."""
    return select(weight.equals(0), -0.0, pixel * weight.convert(pixel.type))


def in_floats(source: Nest, axis: int, taps: Taps) -> Nest:
    """The weighted sums in float32, or in float64 if the source is."""
    working = machine_type(source.type) if source.type.is_float else FLOAT32
    if taps.width == 1 and (taps.weights == 1).all():
        return mapped(lambda x: cast(x, working), picked(source, axis, taps.positions[:, 0]))

    def term(pixel: Expr, weight: Expr) -> State:
        if source.type.is_float and not taps.weights.all():
            return (float_term(widen(pixel), weight),)
        return (cast(pixel, working) * weight.convert(working),)

    return summed(source, axis, taps.positions, [taps.weights], term)


def paired(weights: Array) -> Array:
    """Each two neighbouring weights as the halves of an int32, as `pair` packs them."""
    return np.ascontiguousarray(weights, np.int16).view(np.int32)


def opencv_column(pixels: Expr, weights: Expr) -> Expr:
    """OpenCV's horizontal step, from a pair of uint8 pixels and one of weights to an int16."""
    return shifted_to_short(pair_dot(pixels, weights), _DROPPED_BITS)


def opencv_row_term(value: Expr, weight: Expr) -> Expr:
    """One tap of OpenCV's vertical step: the high half of a product of two int16."""
    return high_product(value.convert(INT16), weight.convert(INT16))


def opencv_rounded(quarters: Expr) -> Expr:
    return cast(rounded_shift(quarters, 2), UINT8)


def opencv_columns(source: Nest, axis: int, taps: Taps) -> Nest:
    if taps.width == 1:
        pixels = picked(source, axis, taps.positions[:, 0])
        return mapped(lambda x: x.convert(INT16) << (OPENCV_BITS - _DROPPED_BITS), pixels)

    if is_computed(source) and (taps.weights.sum(1) == 1 << OPENCV_BITS).all():
        return _opencv_columns_in_int16(source, axis, taps)

    def term(left: Expr, right: Expr, weights: Expr) -> State:
        return (opencv_column(pair(left, right), weights),)

    return summed(source, axis, taps.positions, [paired(taps.weights)], term, taps_per_step=2)


def _opencv_columns_in_int16(source: Nest, axis: int, taps: Taps) -> Nest:
    """The same bits as the nearer pixel plus a share of the way to the other.

    Pixels that come from a colour conversion are in 16-bit lanes already, and stay in them.
    """
    far_first = np.argsort(taps.weights, 1, kind="stable")
    positions, weights = (np.take_along_axis(each, far_first, 1) for each in taps)
    # The far pixel has at most half the weight, which as a negative number fills an int16.
    shares = (-weights[:, :1] << (16 - OPENCV_BITS)).astype(np.int16)

    def term(far: Expr, near: Expr, share: Expr) -> State:
        far, near = (x.convert(INT16) << (OPENCV_BITS - _DROPPED_BITS) for x in (far, near))
        return (near + opencv_row_term(near - far, share),)

    return summed(source, axis, positions, [shares], term, taps_per_step=2)


def opencv_rows(source: Nest, axis: int, taps: Taps) -> Nest:
    def term(value: Expr, weight: Expr) -> State:
        return (opencv_row_term(value, weight),)

    weights = [taps.weights.astype(np.int16)]
    return summed(source, axis, taps.positions, weights, term, opencv_rounded)
