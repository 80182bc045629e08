"""`exp`, `log` and their relatives for float32 and float64, from primitives alone.

Each reduces its argument to a small interval and evaluates a polynomial there.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

from sima_kernels.ir.expr import Expr, composite, copysign, select
from sima_kernels.ir.floats import multiply_add
from sima_kernels.ir.pairs import Pair, exact_product, exact_sum, ordered_sum
from sima_kernels.ir.primitives import Op
from sima_kernels.ir.rounding import anchor, rint
from sima_kernels.spec.dtypes import FLOAT32, FLOAT64, DType

# ln 2 in two parts, the first short enough that its product with any exponent is exact.
_LN2 = {
    FLOAT32: (0.693145751953125, 1.4286068203094173e-06),
    FLOAT64: (0.6931471803691238, 1.9082149292705877e-10),
}
# (exp(r) - 1 - r) / r**2 for |r| <= ln(2) / 2: a minimax fit, and a Taylor series.
_EXP_TERMS = {
    FLOAT32: [0.499999981, 0.166665432, 0.0416672018, 0.00836658044, 0.00138825102],
    FLOAT64: [1 / math.factorial(k) for k in range(2, 14)],
}
# exp(r) in the same interval: a minimax fit, whose relative error is below 1e-7.
_QUICK_EXP_TERMS = [1, 0.9999997, 0.49999148, 0.16667637, 0.04189799, 0.008290311]
# Below minus this, `expm1` rounds to -1 even in float64.
_TANH_SATURATES = 64
_LOG_TERMS = {FLOAT32: 4, FLOAT64: 10}
_LOG10_OF_E = Fraction("0.4342944819032518276511289189166050822944")


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Estrin's scheme, whose steps wait for each other less than Horner's."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2])]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _expm1_near_zero(r: Expr) -> Expr:
    return r + r * r * polynomial(r, _EXP_TERMS[r.type])


def _limit(type: DType, unit: float) -> float:
    return (type.bias + type.mantissa + 3) * unit


def _clamped(x: Expr, unit: float) -> Expr:
    """`x` within the range where `2 ** (x / unit)` changes. NaN stays NaN."""
    limit = _limit(x.type, unit)
    x = _raised(x, -limit)
    return select(x > limit, limit, x)


def _scaled(value: Expr, anchored_exponent: Expr) -> Expr:
    """`value * 2**k` in two steps, so that overflow and subnormal results come out right."""
    type = value.type
    biased = anchored_exponent.bits() + 2 * type.bias
    half = biased >> 1
    first, second = ((part << type.mantissa).bitcast(type) for part in (half, biased - half))
    return composite(Op.SCALE, value * first * second, value, anchored_exponent - anchor(type))


def _less_whole_ln2s(x: Expr, offset: int = 0) -> tuple[Expr, Expr, Expr]:
    """Anchored `k + offset`, an exact number near `x - k ln 2`, and how far above that it is."""
    origin = anchor(x.type) + offset
    anchored = x * (1 / math.log(2)) + origin
    k = anchored - origin
    high, low = _LN2[x.type]
    return anchored, x - k * high, k * low


def _reduced_within_range(x: Expr, offset: int = 0) -> tuple[Expr, Expr]:
    """Anchored `k + offset`, and `exp(x) / 2**k - 1`."""
    anchored, near, excess = _less_whole_ln2s(x, offset)
    return anchored, _expm1_near_zero(near - excess)


def _reduced(x: Expr) -> tuple[Expr, Expr]:
    return _reduced_within_range(_clamped(x, math.log(2)))


def exp(x: Expr) -> Expr:
    anchored, fraction = _reduced(x)
    return _scaled(fraction + 1, anchored)


def _raised(x: Expr, least: float) -> Expr:
    """NaN stays NaN."""
    return select(x < least, least, x)


def _power_of_two(biased: Expr) -> Expr:
    """From an anchored exponent that includes the bias."""
    return (biased.bits() << biased.type.mantissa).bitcast(biased.type)


def _headroom(type: DType) -> int:
    """Added to an exponent, it keeps the least power normal. With the bias it is even, so that
    ties round as they do without it."""
    return (type.mantissa + 4) | 1


def _exp_of_nonpositive(x: Expr) -> Expr:
    """The bits of `exp`, with one clamp and one power of two in place of two."""
    room = _headroom(x.type)
    x = _raised(x, -_limit(x.type, math.log(2)))
    biased, fraction = _reduced_within_range(x, x.type.bias + room)
    value, k = fraction + 1, biased - (anchor(x.type) + x.type.bias + room)
    return composite(Op.SCALE, value * _power_of_two(biased) * 2.0**-room, value, k)


def quick_exp(x: Expr, least: float) -> Expr:
    """`exp` of x up to 0, for softmax. float32 takes half the instructions, by fused multiply-adds.

    An x below `least` may count as that.
    """
    if x.type is not FLOAT32:
        return _exp_of_nonpositive(x)
    room = _headroom(x.type)
    x = _raised(x, max(least, -_limit(x.type, math.log(2))))
    origin = anchor(x.type) + x.type.bias + room
    biased = multiply_add(x, 1 / math.log(2), origin)
    k = biased - origin
    # One part of ln 2 will do: its error is a thirtieth of the rounding error in `x - maximum`.
    r = multiply_add(k, -math.log(2), x)

    def series(scale: float) -> Expr:
        *rest, highest = (scale * each for each in _QUICK_EXP_TERMS)
        value = x.like(highest)
        for coefficient in reversed(rest):
            value = multiply_add(value, r, coefficient)
        return value

    # Smaller coefficients take the headroom off again, and change no rounding.
    return composite(Op.SCALE, series(2.0**-room) * _power_of_two(biased), series(1), k)


def exp2(x: Expr) -> Expr:
    x = _clamped(x, 1)
    anchored = x + anchor(x.type)
    return _scaled(_expm1_near_zero((x - (anchored - anchor(x.type))) * math.log(2)) + 1, anchored)


def expm1(x: Expr) -> Expr:
    anchored, fraction = _reduced(x)
    near = _scaled(fraction, anchored) + (_scaled(x.like(1), anchored) - 1)
    return copysign(select(x > 40, _scaled(fraction + 1, anchored), near), x)


def _atanh_tail(s: Expr, terms: int) -> Expr:
    """`2 * atanh(s) / s - 2`."""
    square = s * s
    return square * polynomial(square, [2 / (2 * n + 3) for n in range(terms)])


def _exponent_and_fraction(x: Expr) -> tuple[Expr, Expr]:
    """k and f of `x = 2**k * (1 + f)`, with `1 + f` near 1, for positive finite x."""
    type = x.type
    tiny = x < 2.0 ** (1 - type.bias)
    bits = select(tiny, x * 2.0**type.mantissa, x).bits(signed=True)
    exponent = (bits - x.like(math.sqrt(0.5)).bits(signed=True)) >> type.mantissa
    f = (bits - (exponent << type.mantissa)).bitcast(type) - 1
    base = x.like(anchor(type))
    k = (exponent + base.bits(signed=True)).bitcast(type) - select(tiny, base + type.mantissa, base)
    return k, f


def _log_parts(x: Expr) -> tuple[Expr, Expr]:
    """k and `log(x / 2**k)`, for positive finite x."""
    k, f = _exponent_and_fraction(x)
    # log(1 + f) = 2 atanh(s), arranged so that f, which is exact, carries most of the result.
    s = f / (f + 2)
    return k, f - s * (f - _atanh_tail(s, _LOG_TERMS[x.type]))


def _log_edges(x: Expr, result: Expr) -> Expr:
    result = select(x < math.inf, result, x)
    return select(x > 0, result, select(x.equals(0), x.like(-math.inf), math.nan))


def log(x: Expr) -> Expr:
    k, rest = _log_parts(x)
    high, low = _LN2[x.type]
    return _log_edges(x, k * high + (k * low + rest))


def log2(x: Expr) -> Expr:
    k, rest = _log_parts(x)
    return _log_edges(x, k + rest * (1 / math.log(2)))


def constant_pair(value: Fraction, like: Expr) -> Pair:
    return Pair(like.like(float(value)), like.like(float(value - Fraction(float(value)))))


def _precise_log(x: Expr) -> Pair:
    """The logarithm of a positive finite float64, to about 68 bits."""
    k, f = _exponent_and_fraction(x)
    # s = f / (f + 2), with the remainder of that division as its low part.
    divisor = ordered_sum(f.like(2), f)
    reciprocal = 1 / divisor.high
    quotient = f * reciprocal
    back = exact_product(quotient, divisor.high)
    s = Pair(quotient, ((f - back.high) - back.low - quotient * divisor.low) * reciprocal)
    # 2 atanh(s) = 2 s + 2 s**3 / 3 + 2 s**5 / 5 + ..., whose later terms need no low part.
    square = s.squared()
    later = square.high * polynomial(square.high, [2 / n for n in range(7, 29, 2)])
    series = constant_pair(Fraction(2, 5), x).plus_smaller(Pair(later, x.like(0)))
    series = constant_pair(Fraction(2, 3), x).plus_smaller(series.times(square))
    near_one = Pair(s.high * 2, s.low * 2).plus_smaller(series.times(square).times(s))
    high, low = _LN2[FLOAT64]
    return ordered_sum(*Pair(k * high, k * low).plus_smaller(near_one))


def _precise_exp(x: Pair) -> Expr:
    """The exponential of a float64 pair, wrong by little more than its last rounding."""
    anchored, near, excess = _less_whole_ln2s(_clamped(x.high, math.log(2)))
    # Far beyond the range of `exp` the low part may be large, or NaN.
    r = exact_sum(near, select(abs(x.high) < 1000, x.low, 0) - excess)
    square = exact_product(r.high, r.high)
    later = polynomial(r.high, [1 / math.factorial(k) for k in range(3, 16)])
    linear = ordered_sum(r.high.like(1), r.high)
    rest = square.low * 0.5 + r.low * linear.high + square.high * r.high * later
    return _scaled(linear.plus_smaller(Pair(square.high * 0.5, rest)).rounded(), anchored)


def log10(x: Expr) -> Expr:
    """With bits to spare before the last rounding, so that a power of ten gives a whole number."""
    if x.type is FLOAT32:
        return (log(x.convert(FLOAT64)) / math.log(10)).convert(FLOAT32)
    return _log_edges(x, _precise_log(x).times(constant_pair(_LOG10_OF_E, x)).rounded())


def log1p(x: Expr) -> Expr:
    near = x + 1
    # The second term puts back what rounding `1 + x` lost.
    corrected = log(near) + select((near > 0) & (near < math.inf), (x - (near - 1)) / near, 0)
    return select(near.equals(1), x, corrected)


def logaddexp(a: Expr, b: Expr) -> Expr:
    gap = exact_sum(a, -b)
    # Equal infinities would make the difference NaN.
    small = _exp_of_nonpositive(select(a.equals(b), 0, -abs(gap.high)))
    # `exp` magnifies what rounding the difference lost, so that is put back.
    small -= select(abs(gap.high) < math.inf, small * select(a < b, -gap.low, gap.low), 0)
    # log(1 + e) = 2 atanh(s). With e at most 1, the series needs no reduction first.
    s = small / (small + 2)
    return a.maximum(b) + (small - s * (small - _atanh_tail(s, 2 * _LOG_TERMS[a.type])))


def sigmoid(x: Expr) -> Expr:
    small = _exp_of_nonpositive(-abs(x))
    return select(x < 0, small, 1) / (small + 1)


def tanh(x: Expr) -> Expr:
    # `expm1`, which from here down is -1, and so needs no subnormal power of two.
    anchored, fraction = _reduced_within_range(_raised(abs(x) * -2, -_TANH_SATURATES))
    scale = _power_of_two(anchored + x.type.bias)
    shrunk = fraction * scale + (scale - 1)
    return copysign(shrunk / (shrunk + 2), x)


def _half_exp(size: Expr) -> Expr:
    """`exp(size) / 2`, which is finite a little beyond where `exp` is."""
    anchored, fraction = _reduced(size)
    return _scaled(fraction + 1, anchored - 1)


def sinh(x: Expr) -> Expr:
    grown = expm1(abs(x))
    return copysign(select(abs(x) > 40, _half_exp(abs(x)), (grown + grown / (grown + 1)) * 0.5), x)


def cosh(x: Expr) -> Expr:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _log_of_sum(size: Expr, less_one: Expr) -> Expr:
    """`log1p(less_one)`, or `log(2 * size)` where that is the same and squares could overflow."""
    is_large = size > 2.0**30
    return log1p(select(is_large, size, less_one)) + select(is_large, size.like(math.log(2)), 0)


def arcsinh(x: Expr) -> Expr:
    size = abs(x)
    less_one = size + x * x / ((x * x + 1).sqrt() + 1)
    return copysign(_log_of_sum(select(size > 2.0**30, size - 1, size), less_one), x)


def arccosh(x: Expr) -> Expr:
    above = x - 1
    return select(x < 1, math.nan, _log_of_sum(above, above + (above * (x + 1)).sqrt()))


def arctanh(x: Expr) -> Expr:
    return copysign(log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x)


def cbrt(x: Expr) -> Expr:
    size = abs(x)
    near = exp(log(size) * (1 / 3))
    # One of Newton's steps removes the error that `exp` magnified.
    root = near + (size / (near * near) - near) * (1 / 3)
    return select((size > 0) & (size < math.inf), copysign(root, x), x)


def _unsigned_power(size: Expr, exponent: Expr) -> Expr:
    """`exp(log(size) * exponent)` in a wider precision, so that exact powers come out exact."""
    if size.type is FLOAT32:
        return exp(log(size.convert(FLOAT64)) * exponent.convert(FLOAT64)).convert(FLOAT32)
    logarithm = _precise_log(size)
    return _precise_exp(Pair(_log_edges(size, logarithm.high), logarithm.low).times_float(exponent))


def whole_power(base: Expr, exponent: int) -> Expr:
    """A float64 to a small power of 2 or more, by products of pairs."""
    # Scaled towards 1, the low parts stay in range wherever the result is finite and not zero.
    shift, size = 256 // exponent, abs(base)
    is_small = size < 1
    x = size * select(is_small, base.like(2.0**shift), 2.0**-shift)

    def raised(k: int) -> Pair:
        if k == 2:
            return exact_product(x, x)
        return raised(k - 1).times_float(x) if k % 2 else raised(k // 2).squared()

    product = raised(exponent)
    scaled = select(product.high < 2.0**1000, abs(product.rounded()), product.high)
    undo = 2.0 ** (shift * exponent)
    result = scaled * select(is_small, base.like(1 / undo), undo)
    return copysign(result, base) if exponent % 2 else result


def power(base: Expr, exponent: Expr) -> Expr:
    """With C's rules for signs, zeros and infinities."""
    size = abs(base)
    magnitude = select(size.equals(1) & ~exponent.is_nan(), 1, _unsigned_power(size, exponent))
    whole = rint(exponent).equals(exponent)
    odd = whole & rint(exponent * 0.5).differs(exponent * 0.5)
    result = select(odd, copysign(magnitude, base), magnitude)
    result = select((base < 0) & (size < math.inf) & ~whole, math.nan, result)
    return select(exponent.equals(0) | base.equals(1), 1, result)
