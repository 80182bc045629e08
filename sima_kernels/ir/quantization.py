"""The arithmetic of quantizing and dequantizing one value."""

from sima_kernels.ir.casts import argument, cast, machine_type, widen
from sima_kernels.ir.evaluate import evaluate
from sima_kernels.ir.expr import Expr, Immediate, composite, copysign, literal, select
from sima_kernels.ir.primitives import Op
from sima_kernels.ir.rounding import ROUNDINGS, Rounding, anchor, anchored
from sima_kernels.spec.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT64, DType

# Zero points up to this size are exact in float32 arithmetic on codes of up to 16 bits.
SMALL_ZERO_POINT = 1 << 20
# Work on a scale and a zero point alone is repaid once this many values share them.
_SHORT_RUN = 32
# x86-64 divides faster than Arm, so there a reciprocal needs this many.
_LONG_RUN = 256


def working_type(real: DType) -> DType:
    """The precision of the arithmetic, given the type of the unquantized side."""
    return FLOAT64 if real is FLOAT64 else FLOAT32


def centred(code: Expr, zero_point: Expr, precision: DType) -> Expr:
    """`code - zero_point`, which between integers is exact and then rounded once."""
    if code.type.is_float or zero_point.type.is_float:
        return cast(code, precision) - cast(zero_point, precision)
    widest = max(code.type.bits, zero_point.type.bits)
    if code.type.bits == widest == 32 and precision is FLOAT32:
        # The differences of the halves are exact, which is quicker than a detour by float64.
        (high, low), (zero_high, zero_low) = _halves(code), _halves(zero_point)
        return (high - zero_high).convert(FLOAT32) * 65536.0 + (low - zero_low).convert(FLOAT32)
    if code.type.bits <= 16 < widest and precision is FLOAT32:
        # Zero points are checked to fit int32. `code - low` and `high * 65536` are exact in
        # float32, so only their difference rounds.
        zero_high, zero_low = _halves(zero_point)
        near = (cast(code, INT32) - zero_low).convert(FLOAT32)
        return near - zero_high.convert(FLOAT32) * 65536.0
    if widest <= 16 or code.type.bits <= 32:
        exact = precision if widest <= 16 else FLOAT64
        return (cast(code, exact) - cast(zero_point, exact)).convert(precision)
    # The difference needs 65 bits: a sign and a magnitude, or 2**64 and a small remainder.
    offset = cast(zero_point, INT64)
    wrapped = code.bits() - offset.bits()
    negative = code < offset if code.type.signed else (offset > 0) & (code < offset.bits())
    magnitude = select(negative, -wrapped, wrapped).convert(precision)
    if code.type is UINT64:
        magnitude = select((offset < 0) & (wrapped < code), magnitude + 2.0**64, magnitude)
    return select(negative, -magnitude, magnitude)


def _halves(value: Expr) -> tuple[Expr, Expr]:
    whole = value if value.type.bits == 32 else cast(value, INT32)
    return (whole >> 16).bitcast(INT32), (whole & 0xFFFF).bitcast(INT32)


def centred_on_whole(code: Expr, zero_point: Expr, precision: DType) -> Expr:
    """`centred` in float32, for narrow integer codes and a small, whole zero point."""
    operands = cast(code, INT32), cast(zero_point, precision)
    return composite(Op.CENTRED, centred(code, zero_point, precision), *operands)


def to_code(
    scaled: Expr,
    zero_point: Expr,
    type: DType,
    rounding: Rounding,
    *,
    zero_point_first: bool,
    run: float,
) -> Expr:
    """The integer code for a value that has been scaled.

    `run` values in a row share their parameters. If they are many, more is worked out from those.
    """
    if zero_point_first:
        scaled += cast(zero_point, scaled.type)
    if type.bits == 64:
        offset = literal(0, INT64) if zero_point_first else cast(zero_point, INT64)
        return _saturated_sum(ROUNDINGS[rounding](scaled.convert(FLOAT64)), offset, type)
    small = zero_point_first or zero_point.type.is_float or zero_point.type.bits <= 16
    if type.bits > 16:
        scaled = scaled.convert(FLOAT64)
    elif not small and scaled.type is FLOAT32:
        # Each sum is of whole numbers, so it is exact unless it is far outside the codes.
        high, low = (half.convert(FLOAT32) for half in _halves(zero_point))
        scaled = ROUNDINGS[rounding](scaled) + high * 65536.0 + low
        # What is left to do is to saturate a whole number.
        return to_code(
            scaled, scaled.like(-0.0), type, "nearest_even", zero_point_first=True, run=run
        )
    base = scaled.like(anchor(scaled.type))
    # The code is read from the bits of `anchor + value`, which rise with the value only while that
    # sum is positive. The lower bound keeps it so, and turns NaN into the lowest code.
    total = anchored(scaled.at_least(-anchor(scaled.type) / 3), rounding)
    origin = base if zero_point_first else base - cast(zero_point, scaled.type)
    code = code_of(total, origin, type)
    if not (run >= _SHORT_RUN and rounding == "nearest_even" and scaled.type is FLOAT32):
        return code
    offset = base - origin
    # `without_narrowing` finds the zero point again from the lower of these bounds.
    rest = type.min - offset, type.max - offset, offset.convert(INT32).convert(machine_type(type))
    if scaled.op is Op.DIV:
        op = Op.QUOTIENT_CODE if run >= _LONG_RUN else Op.BLOCK_QUOTIENT_CODE
        return composite(op, code, *_with_ordinary_divisor(*scaled.args), *rest)
    return composite(Op.NEAREST_CODE, code, scaled, *rest)


def _with_ordinary_divisor(value: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """The same quotient, of a positive divisor whose reciprocal and multiples stay in range."""
    least, most = 2.0**-60, 2.0**60
    if isinstance(divisor, Immediate) and least <= evaluate(divisor, {})[0] <= most:
        return value, divisor
    size = abs(divisor)
    shift = select(size < least, size.like(2.0**90), select(size > most, size.like(2.0**-90), 1))
    return value * copysign(shift, divisor), size * shift


def code_of(total: Expr, origin: Expr, type: DType) -> Expr:
    """The difference of two positive anchored numbers, saturated."""
    return cast(total.bits(signed=True) - origin.bits(signed=True), type)


def limited(code: Expr, low: int, high: int) -> Expr:
    """A code within a narrower range. Clamping comes last, when a register holds the most."""
    held = widen(code)
    clamped = held.at_least(argument(low, held.type)).at_most(argument(high, held.type))
    return clamped.bitcast(code.type)


def _saturated_sum(whole: Expr, offset: Expr, type: DType) -> Expr:
    """A whole float64 plus a 32-bit offset, added in halves because no type holds every sum."""
    whole = whole.at_least(-(2.0**65)).at_most(2.0**65)
    high = (whole * 2.0**-32).convert(INT64)
    low = (whole - high.convert(FLOAT64) * 2.0**32).convert(INT64) + offset
    high += low >> 32
    total = ((high << 32) | (low & 0xFFFFFFFF)).bitcast(type)
    return select(high < type.min >> 32, type.min, select(high > type.max >> 32, type.max, total))


def to_small_float(scaled: Expr, zero_point: Expr, type: DType, *, saturate: bool) -> Expr:
    offset = cast(zero_point, scaled.type)
    # As in ONNX, -0 keeps its sign except in float4, where the zero point is always added.
    shifted = scaled + offset if type.bits == 4 else scaled - (0 - offset)
    return cast(widen(shifted), type, saturate=saturate)
