"""A camera's or a video decoder's buffer as an RGB image."""

from math import prod
from typing import Literal, NamedTuple

from sima_kernels.errors import invalid
from sima_kernels.ir.casts import high_half
from sima_kernels.ir.expr import Expr, cost, placeholder
from sima_kernels.ir.index import Index, Position, choose, dynamic, resolve, to_expr
from sima_kernels.ir.nest import Formula, Location, Nest, Read, Use
from sima_kernels.ir.views import squeezed, view
from sima_kernels.plan import UnaryPlan
from sima_kernels.spec.dtypes import INT32, UINT8
from sima_kernels.spec.frames import FORMATS, Color, Frame, Samples
from sima_kernels.spec.model import Model
from sima_kernels.spec.tensor import TensorSpec

# Coefficients have this many bits after the point.
_BITS = 20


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
    return _Matrix(0 if full_range else 16, *(round(each * 2**_BITS) for each in real))


_MATRICES: dict[Color, _Matrix] = {
    # OpenCV's, which come from the standard's rounded to three decimals.
    "bt601": _Matrix(16, 1220542, 1673527, -409993, -852492, 2116026),
    "bt709": _standard(0.2126, 0.0722, full_range=False),
    "bt601_full": _standard(0.299, 0.114, full_range=True),
    "bt709_full": _standard(0.2126, 0.0722, full_range=True),
}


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
        return [_from_yuv(buffer, frame, frame.color) if frame.color else _reordered(buffer, frame)]


def _place(frame: Frame, samples: Samples, row: Position, column: Position) -> Position:
    plane = frame.planes[samples.plane]
    return plane.offset + row * plane.pitch + column * samples.step + samples.first


def _byte(buffer: Nest, read: Read, place: Position) -> Expr:
    return read((0,) * len(buffer.shape), Location(UINT8, place))


def _reordered(buffer: Nest, frame: Frame) -> Nest:
    red, green, _ = FORMATS[frame.format].components
    shape, step = (frame.height, frame.width, 3), green.first - red.first
    if buffer.shape == (frame.height, frame.width, red.step):
        # Read by index, a part of a larger picture needs no copy.
        return view(buffer, shape, lambda at: (*at[:2], red.first + at[2] * step))

    def element(at: Index, read: Read) -> Expr:
        row, column, channel = at
        return _byte(buffer, read, _place(frame, red, row, column) + channel * step)

    return Formula(shape, UINT8, ((buffer, Use.RAW),), element)


def _from_yuv(buffer: Nest, frame: Frame, color: Color) -> Nest:
    (luma, *chroma), shared_by = FORMATS[frame.format]
    assert shared_by

    def element(at: Index, read: Read) -> Expr:
        row, column, channel = at
        shared = _shared(row, shared_by[0]), _shared(column, shared_by[1])
        places = [_place(frame, luma, row, column), *(_place(frame, c, *shared) for c in chroma)]
        return choose(channel, _rgb(_MATRICES[color], *(_byte(buffer, read, p) for p in places)))

    pixel = cost(_rgb(_MATRICES[color], *(placeholder(UINT8) for _ in "yuv")))
    shape = frame.height, frame.width, 3
    return Formula(shape, UINT8, ((buffer, Use.RAW),), element, cost=pixel // 3)


def _shared(position: Position, pixels: int) -> Position:
    """The chroma sample of a row or a column, where so many pixels share one."""
    _, strides, _ = resolve(position)
    if all(stride % pixels == 0 for stride in strides.values()):
        return position // pixels
    # Dividing the position would split the loop into odd and even steps, which halves the lanes.
    return dynamic(to_expr(position) >> (pixels.bit_length() - 1))


def _rgb(matrix: _Matrix, *samples: Expr) -> list[Expr]:
    y, u, v = (each.convert(INT32) for each in samples)
    luma = y.at_least(matrix.black) * matrix.luma

    def channel(*terms: tuple[Expr, int]) -> Expr:
        # Taking off black and the chroma's 128, and rounding, all go into one constant.
        constant = (1 << (_BITS - 1)) - matrix.black * matrix.luma - 128 * sum(k for _, k in terms)
        total = sum((chroma * k for chroma, k in terms), luma + constant)
        return (high_half(total) >> (_BITS - 16)).at_least(0).at_most(255).convert(UINT8)

    red, blue = channel((v, matrix.red_v)), channel((u, matrix.blue_u))
    return [red, channel((u, matrix.green_u), (v, matrix.green_v)), blue]


def misfit(buffer: TensorSpec, frame: Frame) -> str | None:
    """Why a buffer is not the frame's, if it is not."""
    if buffer.type is not UINT8:
        return f"is {buffer.dtype}, but a frame's bytes are uint8"
    shape, size, needed = buffer.shape, buffer.elements, frame.storage_bytes
    name = f"the {frame.format} frame of height {frame.height} and width {frame.width}"
    may_be_longer = frame.pitch is not None or frame.plane_offsets is not None
    if size < needed or (size > needed and not may_be_longer):
        advice = "; if it is padded, give pitch or plane_offsets" if size > needed else ""
        return f"has {size:,} bytes, but {name} takes {needed:,}{advice}"
    if len(squeezed(shape)) <= 1:
        return None
    # The size alone would let a portrait frame pass for a landscape one, or planes for pixels.
    pitch, pixel_bytes = frame.planes[0].pitch, FORMATS[frame.format].pixel_bytes
    if prod(shape[1:]) != pitch or shape[2:] not in ((), (pixel_bytes,)):
        rows = f"rows of {pitch} bytes, {pixel_bytes} for each pixel"
        return f"has the shape {shape}, but {name} has {rows}"
    return None
