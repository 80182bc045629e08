"""Parts of an image that are known only at run time, each resized as `resize` would."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Literal, NamedTuple

from sima_kernels.errors import invalid
from sima_kernels.ir.casts import alternate_bytes, argument, cast, pair, widen
from sima_kernels.ir.expr import Expr, composite, cost, literal, placeholder, select
from sima_kernels.ir.index import Index, choose, dynamic, replaced, to_expr
from sima_kernels.ir.nest import Formula, Location, Nest, Read, Use, indexed_use, mapped
from sima_kernels.ir.primitives import Op
from sima_kernels.ir.resampling import float_term, opencv_column, opencv_rounded, opencv_row_term
from sima_kernels.ir.taps import Tap, centre, interpolating, opencv_weight
from sima_kernels.ir.views import broadcast, view
from sima_kernels.ops.resize import MAX_CHANNELS, halves_to_even, interpolates, require_pixels
from sima_kernels.ops.to_rgb import Converted
from sima_kernels.plan import NaryPlan
from sima_kernels.spec.dtypes import FLOAT64, INT16, INT32, INT64, UINT8, UINT32, UINT64
from sima_kernels.spec.fields import Size
from sima_kernels.spec.model import Model

# Gives x1, y1, x2 or y2 by its number.
_Box = Callable[[int], Expr]
# This holds two pixels of up to four channels.
_WORD = UINT64
# Loading words lane by lane and taking them apart, for each channel.
_WORD_COST = 16


class Params(Model):
    """`size` is the height and width of every result."""

    size: Size


class _Axis(NamedTuple):
    """An axis of the image, its length before and after, and where a box has its two edges."""

    number: int
    extent: int
    target: int
    edges: tuple[int, int]

    def span(self, box: _Box) -> tuple[Expr, Expr]:
        """The int32 start and length of a box that is clipped to the image."""
        extent = argument(self.extent, INT32)
        low, high = (cast(box(k), INT32).at_least(0).at_most(extent) for k in self.edges)
        return low, high - low

    def taps(self, box: _Box, index: Expr, *, integers: bool) -> list[Tap]:
        """The two taps of a result. Even those of an empty box lie in the image."""
        start, length = self.span(box)
        source, last = length.at_least(1), argument(self.extent - 1, INT32)
        lengths = source.convert(FLOAT64), argument(self.target, FLOAT64)
        point = centre(index.convert(INT32).convert(FLOAT64), *lengths)
        return [
            Tap((start + at).at_most(last), opencv_weight(weight) if integers else weight)
            for at, weight in interpolating(
                point, source, blends_edges=integers and not self.number
            )
        ]


class Plan(NaryPlan):
    takes_lengths = True
    op: Literal["crop_resize"] = "crop_resize"
    params: Params

    def lower(self, *inputs: Nest) -> list[Nest]:
        self.require_inputs("image", "boxes")
        image, boxes = inputs
        _check(image, boxes)
        rows = _Axis(0, image.shape[0], self.params.size[0], edges=(1, 3))
        columns = _Axis(1, image.shape[1], self.params.size[1], edges=(0, 2))
        if image.type is UINT8:
            # An image that is computed stays fused, so that only the pixels in boxes are.
            is_stored = not isinstance(image, Formula) and self.inputs[0].is_row_major
            crops = _in_bytes(image, boxes, rows, columns, is_stored=is_stored)
        else:
            crops = _in_floats(image, boxes, rows, columns)

        def has_pixels(box: _Box) -> Expr:
            return (rows.span(box)[1] > 0) & (columns.span(box)[1] > 0)

        def zeroed(value: Expr, is_kept: Expr) -> Expr:
            return cast(select(is_kept, value, 0), image.type)

        return [mapped(zeroed, crops, _for_each_box(boxes, has_pixels, crops.shape))]


def _check(image: Nest, boxes: Nest) -> None:
    if len(image.shape) not in (2, 3) or prod(image.shape[2:]) > MAX_CHANNELS:
        rule = f"a height, a width and at most {MAX_CHANNELS} channels, in that order"
        raise invalid("inputs[0].shape", f"the image is {image.shape}, but must have {rule}")
    require_pixels(image.shape[:2], "inputs[0].shape")
    if not interpolates(image):
        raise invalid("inputs[0].dtype", f"the image is {image.type}, but must be uint8 or float")
    if boxes.shape[1:] != (4,):
        rule = "a row of x1, y1, x2, y2 for each"
        raise invalid("inputs[1].shape", f"the boxes are {boxes.shape}, but must have {rule}")
    if not boxes.type.is_integer:
        rule = "must be whole pixels; round them, and cast them to an integer type"
        raise invalid("inputs[1].dtype", f"the boxes are {boxes.type}, but {rule}")


def _for_each_box(boxes: Nest, function: Callable[[_Box], Expr], shape: tuple[int, ...]) -> Nest:
    """`function` of each box, repeated over that box's result."""
    sample = function(lambda edge: placeholder(boxes.type))
    values = Formula(
        boxes.shape[:1],
        sample.type,
        ((boxes, Use.MANY),),
        lambda at, read: function(lambda edge: read((*at, edge))),
        cost=cost([sample]),
    )
    return view(values, shape, lambda at: at[:1])


def _tabled(boxes: Nest, axis: _Axis, part: Callable[..., Expr], *, integers: bool) -> Nest:
    """`part` of the two taps, for each box and each result along an axis."""

    def element(at: Index, read: Read) -> Expr:
        return part(*axis.taps(lambda edge: read((at[0], edge)), to_expr(at[1]), integers=integers))

    sample = element((0, 0), lambda at, raw=None: placeholder(boxes.type))
    shape = boxes.shape[0], axis.target
    return Formula(shape, sample.type, ((boxes, Use.MANY),), element, cost=cost([sample]))


def _blended(
    source: Nest,
    boxes: Nest,
    axis: _Axis,
    weights: Sequence[Callable[[Tap, Tap], Expr]],
    blend: Callable[..., Expr],
    *,
    integers: bool,
) -> Nest:
    """`source`, which has an image for each box, resized along one axis.

    `blend` takes the two pixels, and then what `weights` make of the two taps.
    """
    parts = (lambda first, _: first.position), (lambda _, second: second.position), *weights
    tables = [_tabled(boxes, axis, part, integers=integers) for part in parts]
    along = axis.number + 1

    def element(at: Index, read_first: Read, read_second: Read, *read_tables: Read) -> Expr:
        first, second, *factors = (read((at[0], at[along])) for read in read_tables)
        return blend(
            read_first(replaced(at, along, dynamic(first.convert(INT64)))),
            read_second(replaced(at, along, dynamic(second.convert(INT64)))),
            *factors,
        )

    sample = blend(*(placeholder(each.type) for each in (source, source, *tables[2:])))
    pixels = source, indexed_use(source.shape, along)
    sources = pixels, pixels, *((table, Use.MANY) for table in tables)
    shape = replaced(source.shape, along, axis.target)
    return Formula(shape, sample.type, sources, element, cost=cost([sample]))


def _repeated(image: Nest, boxes: Nest) -> Nest:
    return broadcast(image, (boxes.shape[0], *image.shape))


def _in_floats(image: Nest, boxes: Nest, rows: _Axis, columns: _Axis) -> Nest:
    def blend(first: Expr, second: Expr, *weights: Expr) -> Expr:
        return float_term(widen(first), weights[0]) + float_term(widen(second), weights[1])

    weights = (lambda first, _: first.weight), (lambda _, second: second.weight)
    narrowed = _blended(_repeated(image, boxes), boxes, columns, weights, blend, integers=False)
    return _blended(narrowed, boxes, rows, weights, blend, integers=False)


def _paired_weights(left: Tap, right: Tap) -> Expr:
    return pair(left.weight, right.weight)


def _columns_by_words(image: Nest, boxes: Nest, columns: _Axis) -> Nest:
    """OpenCV's horizontal step on row-major storage, where one load brings both taps' pixels.

    At the end of a row the word starts early, and is shifted. A second tap that is not the next
    pixel weighs nothing.
    """
    channels, row_bytes = prod(image.shape[2:]), prod(image.shape[1:])

    def start(left: Tap, right: Tap) -> Expr:
        return (left.position * channels).at_most(argument(row_bytes - _WORD.itemsize, INT32))

    def shift(left: Tap, right: Tap) -> Expr:
        return (left.position * channels - start(left, right)) * 8

    tables = [_tabled(boxes, columns, f, integers=True) for f in (start, shift, _paired_weights)]

    def element(at: Index, read: Read, *read_tables: Read) -> Expr:
        box, row, column, channel = (*at, 0)[:4]
        first, bits, weights = (read_table((box, column)) for read_table in read_tables)
        place = Location(_WORD, row * row_bytes + dynamic(first.convert(INT64)))
        word = read((0,) * len(image.shape), place) >> bits.convert(_WORD)
        return opencv_column(choose(channel, channel_pairs(word, channels)), weights)

    shape = boxes.shape[0], *replaced(image.shape, 1, columns.target)
    sources = (image, Use.RAW), *((table, Use.MANY) for table in tables)
    return Formula(shape, INT16, sources, element, cost=_WORD_COST)


def channel_pairs(word: Expr, channels: int) -> list[Expr]:
    """Each channel of the two pixels that begin a word, as a `pair`."""
    left, right = word.convert(UINT32), (word >> 8 * channels).convert(UINT32)
    # Each half has two channels of one pixel, so that a mask leaves a channel's pair.
    halves = (left & 0xFFFF) | (right << 16), (left >> 16) | (right & 0xFFFF_0000)

    def channel(k: int) -> Expr:
        places = literal(k | (k + channels) << 16, INT32)
        return composite(Op.PICKED_PAIR, alternate_bytes(halves[k // 2], k % 2), word, places)

    return [channel(k) for k in range(channels)]


def _columns_from_yuv(image: Converted, boxes: Nest, columns: _Axis) -> Nest:
    """OpenCV's horizontal step on a frame's own samples, so that the frame is never stored as RGB.

    A second tap that is not the next pixel weighs nothing.
    """

    def of_column(function: Callable[[Expr], Expr]) -> Callable[[Tap, Tap], Expr]:
        return lambda left, _: function(left.position)

    parts = _paired_weights, (lambda left, _: left.position), *map(of_column, image.starts)
    tables = [_tabled(boxes, columns, part, integers=True) for part in parts]

    def element(at: Index, read: Read, *read_tables: Read) -> Expr:
        box, row, column, channel = at
        weights, *places = (read_table((box, column)) for read_table in read_tables)
        return opencv_column(choose(channel, image.neighbours(read, row, *places)), weights)

    shape = boxes.shape[0], *replaced(image.shape, 1, columns.target)
    sources = image.buffer, *((table, Use.MANY) for table in tables)
    return Formula(shape, INT16, sources, element, cost=_WORD_COST + 2 * image.cost)


def _in_bytes(image: Nest, boxes: Nest, rows: _Axis, columns: _Axis, *, is_stored: bool) -> Nest:
    def blend(first: Expr, second: Expr, *weights: Expr) -> Expr:
        return opencv_row_term(first, weights[0]) + opencv_row_term(second, weights[1])

    def column(left: Expr, right: Expr, weights: Expr) -> Expr:
        return opencv_column(pair(left, right), weights)

    if isinstance(image, Converted):
        narrowed = _columns_from_yuv(image, boxes, columns)
    elif is_stored and prod(image.shape[1:]) >= _WORD.itemsize:
        narrowed = _columns_by_words(image, boxes, columns)
    else:
        each = _repeated(image, boxes)
        narrowed = _blended(each, boxes, columns, [_paired_weights], column, integers=True)
    weights = (lambda top, _: top.weight.convert(INT16)), (lambda _, low: low.weight.convert(INT16))
    quarters = _blended(narrowed, boxes, rows, weights, blend, integers=True)
    if not halves_to_even(prod(image.shape[2:])):
        return mapped(opencv_rounded, quarters)

    def is_halved(box: _Box) -> Expr:
        tall, wide = (a.span(box)[1].equals(argument(2 * a.target, INT32)) for a in (rows, columns))
        return tall & wide

    def rounded(total: Expr, ties_to_even: Expr) -> Expr:
        follows_even = (total & 4).equals(0)
        return opencv_rounded(select(ties_to_even & follows_even, total - 1, total))

    return mapped(rounded, quarters, _for_each_box(boxes, is_halved, quarters.shape))
