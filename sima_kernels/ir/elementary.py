"""`exp`, `log` and their relatives for float32 and float64, from primitives alone.

Each reduces its argument to a small interval and evaluates a polynomial there.
"""

import math
from collections.abc import Sequence

from sima_kernels.ir.expr import Expr, copysign, either, select
from sima_kernels.ir.rounding import anchor, rint
from sima_kernels.spec.dtypes import FLOAT32, FLOAT64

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
_LOG_TERMS = {FLOAT32: 4, FLOAT64: 10}


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Estrin's scheme, whose steps wait for each other less than Horner's."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2])]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _expm1_near_zero(r: Expr) -> Expr:
    return r + r * r * _polynomial(r, _EXP_TERMS[r.type])


def _clamped(x: Expr, unit: float) -> Expr:
    """`x` within the range where `2 ** (x / unit)` changes. NaN stays NaN."""
    limit = (x.type.bias + x.type.mantissa + 3) * unit
    x = select(x < -limit, -limit, x)
    return select(x > limit, limit, x)


def _scaled(value: Expr, anchored_exponent: Expr) -> Expr:
    """`value * 2**k` in two steps, so that overflow and subnormal results come out right."""
    type = value.type
    biased = anchored_exponent.bits() + 2 * type.bias
    half = biased >> 1
    first, second = ((part << type.mantissa).bitcast(type) for part in (half, biased - half))
    return either("scale", value * first * second, value, anchored_exponent - anchor(type))


def _reduced(x: Expr) -> tuple[Expr, Expr]:
    """Anchored k, and `exp(x) / 2**k - 1`."""
    x = _clamped(x, math.log(2))
    anchored = x * (1 / math.log(2)) + anchor(x.type)
    k = anchored - anchor(x.type)
    high, low = _LN2[x.type]
    return anchored, _expm1_near_zero((x - k * high) - k * low)


def exp(x: Expr) -> Expr:
    anchored, fraction = _reduced(x)
    return _scaled(fraction + 1, anchored)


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
    return square * _polynomial(square, [2 / (2 * n + 3) for n in range(terms)])


def _log_parts(x: Expr) -> tuple[Expr, Expr]:
    """k and `log(x / 2**k)`, for positive finite x."""
    type = x.type
    tiny = x < 2.0 ** (1 - type.bias)
    bits = select(tiny, x * 2.0**type.mantissa, x).bits(signed=True)
    exponent = (bits - x.like(math.sqrt(0.5)).bits(signed=True)) >> type.mantissa
    f = (bits - (exponent << type.mantissa)).bitcast(type) - 1
    base = x.like(anchor(type))
    k = (exponent + base.bits(signed=True)).bitcast(type) - select(tiny, base + type.mantissa, base)
    # log(1 + f) = 2 atanh(s), arranged so that f, which is exact, carries most of the result.
    s = f / (f + 2)
    return k, f - s * (f - _atanh_tail(s, _LOG_TERMS[type]))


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


def log10(x: Expr) -> Expr:
    return (log(x.convert(FLOAT64)) / math.log(10)).convert(x.type)


def log1p(x: Expr) -> Expr:
    near = x + 1
    # The second term puts back what rounding `1 + x` lost.
    corrected = log(near) + select((near > 0) & (near < math.inf), (x - (near - 1)) / near, 0)
    return select(near.equals(1), x, corrected)


def logaddexp(a: Expr, b: Expr) -> Expr:
    # Equal infinities would make the difference NaN.
    gap = select(a.equals(b), 0, -abs(a - b))
    # log(1 + e) = 2 atanh(s). With e at most 1, the series needs no reduction first.
    small = exp(gap)
    s = small / (small + 2)
    return a.maximum(b) + (small - s * (small - _atanh_tail(s, 2 * _LOG_TERMS[a.type])))


def sigmoid(x: Expr) -> Expr:
    small = exp(-abs(x))
    return select(x < 0, small, 1) / (small + 1)


def tanh(x: Expr) -> Expr:
    shrunk = expm1(abs(x) * -2)
    return copysign(shrunk / (shrunk + 2), x)


def power(base: Expr, exponent: Expr) -> Expr:
    """Through float64 logarithms, with C's rules for signs, zeros and infinities."""
    size = abs(base)
    wide = exp(log(size.convert(FLOAT64)) * exponent.convert(FLOAT64)).convert(base.type)
    magnitude = select(size.equals(1) & ~exponent.is_nan(), 1, wide)
    whole = rint(exponent).equals(exponent)
    odd = whole & rint(exponent * 0.5).differs(exponent * 0.5)
    result = select(odd, copysign(magnitude, base), magnitude)
    result = select((base < 0) & (size < math.inf) & ~whole, math.nan, result)
    return select(exponent.equals(0) | base.equals(1), 1, result)
