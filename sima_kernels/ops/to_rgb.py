"""A camera's or a video decoder's buffer as an RGB image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Literal, NamedTuple

from sima_kernels.errors import invalid
from sima_kernels.ir.casts import TOP_SHIFT, argument, cast, high_half, pair_of_tops, rounded_shift
from sima_kernels.ir.expr import Expr, cost, placeholder
from sima_kernels.ir.index import Index, Position, choose, dynamic, resolve, to_expr
from sima_kernels.ir.nest import Formula, Location, Nest, Read, Source, Use
from sima_kernels.ir.views import squeezed, view
from sima_kernels.plan import UnaryPlan
from sima_kernels.spec.dtypes import INT32, INT64, UINT8, UINT32, UINT64, DType
from sima_kernels.spec.frames import FORMATS, Color, Frame, Samples
from sima_kernels.spec.model import Model
from sima_kernels.spec.tensor import TensorSpec


class _Matrix(NamedTuple):
    """Black's luma, and the coefficients from YUV to RGB."""

    black: int
    luma: int
    red_v: int
    green_u: int
    green_v: int
    blue_u: int


def _standard(red: float, blue: float, *, full_range: bool) -> _Matrix:
    """The matrix of a standard in whose luma red and blue have these shares."""
    green = 1 - red - blue
    luma, chroma = (1, 1) if full_range else (255 / 219, 255 / 224)
    red_v, blue_u = 2 * (1 - red) * chroma, 2 * (1 - blue) * chroma
    real = luma, red_v, -blue_u * blue / green, -red_v * red / green, blue_u
    return _Matrix(0 if full_range else 16, *(round(each * 2**TOP_SHIFT) for each in real))


_MATRICES: dict[Color, _Matrix] = {
    # OpenCV's, which come from the standard's rounded to three decimals.
    "bt601": _Matrix(16, 1220542, 1673527, -409993, -852492, 2116026),
    "bt709": _standard(0.2126, 0.0722, full_range=False),
    "bt601_full": _standard(0.299, 0.114, full_range=True),
    "bt709_full": _standard(0.2126, 0.0722, full_range=True),
}


@dataclass(eq=False, kw_only=True)
class Converted(Formula):
    """A YUV frame as RGB, which a reader at run-time columns can convert for itself.

    `neighbours(read, row, column, *starts)` gives each channel of the pixel at an int32 column,
    in a `pair` with that of the next one, or with any byte at a row's end. `read` reads `buffer`.
    It also takes what each of `starts` makes of the column, which the reader can keep from row to
    row.
    """

    buffer: Source
    starts: Sequence[Callable[[Expr], Expr]]
    neighbours: Callable[..., list[Expr]]


class Params(Model):
    frame: Frame


class Plan(UnaryPlan):
    op: Literal["to_rgb"] = "to_rgb"
    params: Params

    def check(self) -> None:
        if problem := misfit(self.input, self.params.frame):
            raise invalid("input", problem)

    def lower(self, *inputs: Nest) -> list[Nest]:
        (buffer,), frame = inputs, self.params.frame
        if not frame.color:
            return [_reordered(buffer, frame)]
        is_stored = self.input.is_row_major and not isinstance(buffer, Formula)
        return [_from_yuv(buffer, frame, frame.color, is_stored=is_stored)]


def _has_rows(buffer: Nest, frame: Frame) -> bool:
    """Whether each row of each plane is a row of the array.

    Such an array is read by index, so one whose rows lie apart, as a slice's do, needs no copy.
    """
    pitch = frame.planes[0].pitch
    are_whole_rows = all(each.pitch == pitch and each.offset % pitch == 0 for each in frame.planes)
    return are_whole_rows and not _is_flat(buffer.shape)


def _has_half_rows(buffer: Nest, frame: Frame) -> bool:
    """Whether each chroma row is the left or the right half of a row of the array, as in I420."""
    luma, *chroma = frame.planes
    are_halves = all(2 * p.pitch == luma.pitch and p.offset % p.pitch == 0 for p in chroma)
    return are_halves and luma.offset % luma.pitch == 0 and not _is_flat(buffer.shape)


def _index(buffer: Nest, frame: Frame, samples: Samples, row: Position, column: Position) -> Index:
    """Where a sample is in an array of rows, which may have an axis for a pixel's bytes."""
    plane = frame.planes[samples.plane]
    row = row + plane.offset // plane.pitch
    if plane.pitch < frame.planes[0].pitch:
        half = to_expr(row)
        row, column = dynamic(half >> 1), column + dynamic((half & 1) * plane.pitch)
    if len(buffer.shape) == 2:
        return row, column * samples.step + samples.first
    pixel_bytes = buffer.shape[2]
    pixel, byte = divmod(samples.first, pixel_bytes)
    return row, column * (samples.step // pixel_bytes) + pixel, byte


def _offset(frame: Frame, samples: Samples, row: Position, column: Position) -> Position:
    """Where a sample is in flat storage."""
    plane = frame.planes[samples.plane]
    return plane.offset + row * plane.pitch + column * samples.step + samples.first


def _byte(buffer: Nest, read: Read, offset: Position) -> Expr:
    return read((0,) * len(buffer.shape), Location(UINT8, offset))


def _reordered(buffer: Nest, frame: Frame) -> Nest:
    red, green, _ = FORMATS[frame.format].components
    # The bytes from channel to channel: 1 in RGB, -1 in BGR and 0 in gray.
    shape, step = (frame.height, frame.width, 3), green.first - red.first

    def index(at: Index) -> Index:
        row, column, channel = at
        *outer, last = _index(buffer, frame, red, row, column)
        return *outer, last + channel * step

    def element(at: Index, read: Read) -> Expr:
        row, column, channel = at
        return _byte(buffer, read, _offset(frame, red, row, column) + channel * step)

    if _has_rows(buffer, frame):
        return view(buffer, shape, index)
    return Formula(shape, UINT8, ((buffer, Use.RAW),), element)


def _from_yuv(buffer: Nest, frame: Frame, color: Color, *, is_stored: bool) -> Nest:
    (luma, *chroma), shared_by = FORMATS[frame.format]
    assert shared_by
    matrix = _MATRICES[color]
    by_index = _has_rows(buffer, frame) or (not is_stored and _has_half_rows(buffer, frame))
    # A word must fit in a row, and I420's chroma rows have half as many bytes as it has pixels.
    by_words = (is_stored or not by_index) and frame.width >= 2 * UINT32.itemsize
    # Planes whose words are alike, as NV12's two are, share the columns where those start.
    words = [_word(frame, plane) for plane in range(len(frame.planes)) if by_words]
    kinds = list(dict.fromkeys(words))

    def sample(read: Read, samples: Samples, row: Position, column: Position) -> Expr:
        if by_index:
            return read(_index(buffer, frame, samples, row, column))
        return _byte(buffer, read, _offset(frame, samples, row, column))

    def samples(read: Read, row: Position, column: Position) -> list[Expr]:
        by_blocks = _runs_over_pairs(column)
        shared = [_shared(*each, by_blocks=by_blocks) for each in zip((row, column), shared_by)]
        y, uv = sample(read, luma, row, column), (sample(read, each, *shared) for each in chroma)
        # Luma that a shuffle must pick out is widened by that same shuffle.
        return [y if by_blocks else y.convert(INT32), *uv]

    def element(at: Index, read: Read) -> Expr:
        row, column, channel = at
        return choose(channel, _rgb(matrix, *samples(read, row, column)))

    def word(read: Read, number: int, row: Position, start: Expr) -> Expr:
        plane, row = frame.planes[number], _shared(row, shared_by[0]) if number else row
        offset = plane.offset + row * plane.pitch + dynamic(start.convert(INT64))
        return read((0,) * len(buffer.shape), Location(words[number][0], offset))

    def neighbours(read: Read, row: Position, column: Expr, *starts: Expr) -> list[Expr]:
        if by_words:
            starts = tuple(starts[kinds.index(each)] for each in words)
            loaded = [word(read, plane, row, start) for plane, start in enumerate(starts)]
            pixels = _neighbours_in_words(frame, loaded, starts, column)
        else:
            columns = column, (column + 1).at_most(argument(frame.width - 1, INT32))
            pixels = [samples(read, row, dynamic(each.convert(INT64))) for each in columns]
        left, right = (_fixed_point_rgb(matrix, *yuv, bias=1 << TOP_SHIFT - 1) for yuv in pixels)
        return [*map(pair_of_tops, left, right)]

    pixel = cost(_rgb(matrix, *(placeholder(UINT8) for _ in "yuv")))
    shape, use = (frame.height, frame.width, 3), Use.MANY if by_index else Use.RAW
    return Converted(
        shape,
        UINT8,
        ((buffer, use),),
        element,
        cost=pixel // 3,
        buffer=(buffer, Use.RAW if by_words else use),
        starts=[partial(_word_start, frame, *kind) for kind in kinds],
        neighbours=neighbours,
    )


def _word(frame: Frame, plane: int) -> tuple[DType, int]:
    """A word that holds a plane's samples of four pixels, and the bytes that two of them take."""
    luma, chroma, _ = FORMATS[frame.format].components
    group = chroma.step if plane else 2 * luma.step
    return UINT32 if 2 * group <= UINT32.itemsize else UINT64, group


def _word_start(frame: Frame, word: DType, group: int, column: Expr) -> Expr:
    """Where in its row the word with this pixel and the next starts. The last starts early."""
    last = argument(frame.width // 2 * group - word.itemsize, INT32)
    return ((column >> 1) * group).at_most(last)


def _neighbours_in_words(
    frame: Frame, words: Sequence[Expr], starts: Sequence[Expr], column: Expr
) -> list[list[Expr]]:
    """Y, U and V of a pixel and of the next, from a word of each plane."""

    def moved(word: Expr, by_bytes: Expr) -> Expr:
        return word >> (by_bytes * 8).convert(word.type)

    def from_sample(samples: Samples, number: Expr) -> Expr:
        return moved(words[samples.plane], number * samples.step - starts[samples.plane])

    def byte(word: Expr, number: int) -> Expr:
        return (word >> 8 * number).convert(UINT32) & 0xFF

    luma, *chroma = FORMATS[frame.format].components
    lumas = from_sample(luma, column)
    left, right = ([byte(lumas, luma.first + k * luma.step)] for k in (0, 1))
    for each in chroma:
        word = from_sample(each, column >> 1)
        left.append(byte(word, each.first))
        right.append(byte(moved(word, (column & 1) * each.step), each.first))
    return [left, right]


def _runs_over_pairs(position: Position) -> bool:
    """Whether it takes every pixel of whole pairs, so that halving it cuts no loop."""
    offset, strides, scales = resolve(position)
    odd = [(k, loop.extent) for loop, k in strides.items() if k % 2]
    is_even = all(each % 2 == 0 for each in (offset, *scales.values()))
    return is_even and len(odd) == 1 and odd[0][0] == 1 and odd[0][1] % 2 == 0


def _shared(position: Position, pixels: int, *, by_blocks: bool = False) -> Position:
    """The chroma sample of a row or a column, where so many pixels share one.

    `by_blocks` gives those pixels a loop of their own, in which their chroma is multiplied once.
    """
    _, strides, _ = resolve(position)
    is_whole = all(stride % pixels == 0 for stride in strides.values())
    if is_whole or (by_blocks and _runs_over_pairs(position)):
        return position // pixels
    # Dividing the position would cut its loop into many boxes.
    return dynamic(to_expr(position) >> (pixels.bit_length() - 1))


def _fixed_point_rgb(matrix: _Matrix, y: Expr, *chroma: Expr, bias: int = 0) -> list[Expr]:
    luma = (y.at_least(matrix.black) - matrix.black).convert(INT32) * matrix.luma
    luma = luma + bias if bias else luma
    u, v = (each.convert(INT32) - 128 for each in chroma)
    colours = v * matrix.red_v, u * matrix.green_u + v * matrix.green_v, u * matrix.blue_u
    return [luma + colour for colour in colours]


def _rgb(matrix: _Matrix, *yuv: Expr) -> list[Expr]:
    # Dropping the lower half first cannot change which way the rest rounds.
    halves = map(high_half, _fixed_point_rgb(matrix, *yuv))
    return [cast(rounded_shift(half, TOP_SHIFT - 16), UINT8) for half in halves]


def _is_flat(shape: tuple[int, ...]) -> bool:
    return len(squeezed(shape)) <= 1


def misfit(buffer: TensorSpec, frame: Frame) -> str | None:
    """Why a buffer is not the frame's, if it is not."""
    if buffer.type is not UINT8:
        return f"is {buffer.dtype}, but a frame's bytes are uint8"
    problem = _wrong_shape(buffer.shape, frame)
    if problem and len(buffer.shape) > 1 and not _wrong_shape(buffer.shape[1:], frame):
        return f"has the shape {buffer.shape}, which is a batch of frames; give one, or use vmap"
    return problem


def _wrong_shape(shape: tuple[int, ...], frame: Frame) -> str | None:
    size, needed, pitch = prod(shape), frame.storage_bytes, frame.planes[0].pitch
    name = f"the {frame.format} frame of height {frame.height} and width {frame.width}"
    if frame.pitch and not _is_flat(shape) and prod(shape[1:]) == frame.row_bytes < pitch:
        advice = "an array's strides are followed, so leave pitch out"
        return f"has rows of {frame.row_bytes} bytes, but the pitch is {pitch}; {advice}"
    may_be_longer = frame.pitch is not None or frame.plane_offsets is not None
    if size < needed or (size > needed and not may_be_longer):
        advice = "; if it is padded, give pitch or plane_offsets" if size > needed else ""
        return f"has {size:,} bytes, but {name} takes {needed:,}{advice}"
    if _is_flat(shape):
        return None
    # The size alone would let a portrait frame pass for a landscape one, or planes for pixels.
    pixel_bytes = FORMATS[frame.format].pixel_bytes
    if prod(shape[1:]) != pitch or shape[2:] not in ((), (pixel_bytes,)):
        rows = f"rows of {pitch} bytes, {pixel_bytes} for each pixel"
        return f"has the shape {shape}, but {name} has {rows}"
    return None
