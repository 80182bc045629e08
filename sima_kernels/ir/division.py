"""Integer division by a value that is the same for every element.

No CPU divides integers in vectors. So one division, outside the loops, gives a multiplier, and each
element takes the upper half of a product. A divisor of 0 gets a multiplier or shifts that give 0,
which spares each element a test.
"""

from sima_kernels.ir.expr import Expr, composite, select, walk
from sima_kernels.ir.primitives import Op
from sima_kernels.ir.uniform import is_uniform
from sima_kernels.spec.dtypes import FLOAT64, INT32, UINT16, integer


def is_scalar_argument(value: Expr) -> bool:
    """Whether a value comes from memory, and changes along no loop."""
    return any(node.op is Op.LOAD for node in walk([value])) and is_uniform(value)


def truncated(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The quotient rounded towards zero, and the remainder. Both are 0 for a divisor of 0."""
    whole = _magnitude_quotient(abs(a), b)
    if a.type.signed:
        negative = (a ^ b) >> (a.type.bits - 1)
        whole = (whole ^ negative) - negative
    return _with_remainder(a, b, whole)


def floored(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """As `truncated`, but rounded down."""
    if not a.type.signed:
        return truncated(a, b)
    # For n > 0, -n // d is ~((n - 1) // d), and n - 1 is ~-n. These masks are 0 or all ones.
    turns = b >> (a.type.bits - 1)
    flips_below = select(b.equals(0), a.type.min, -turns)
    flips = select(a < flips_below, a.like(-1), a.like(0))
    return _with_remainder(a, b, _magnitude_quotient((a + turns) ^ flips, b) ^ flips ^ turns)


def _with_remainder(a: Expr, b: Expr, whole: Expr) -> tuple[Expr, Expr]:
    return whole, select(b.equals(0), 0, a - whole * b)


def _magnitude_quotient(magnitude: Expr, divisor: Expr) -> Expr:
    """By the divisor's magnitude. Both are read as unsigned, so that the least integer has one."""
    n, d, bits = magnitude.bits(), abs(divisor).bits(), magnitude.type.bits
    if bits == 8:
        # The product is below (n + 1) / d, and by at most 256 / 65536, which is less than 1 / d.
        multiplier = _reciprocal(d.convert(UINT16))
        whole = _upper_half(n.convert(UINT16) + 1, multiplier).convert(n.type)
        whole = composite(Op.BYTE_QUOTIENT, whole, n, multiplier)
    elif bits == 64:
        # This multiplier is at most 1 below 2**64 / d, so the guess is right or 1 too small.
        guess = _upper_half(n, _reciprocal(d))
        whole = select(n - guess * d > d - 1, guess + 1, guess)
    else:
        whole = _by_rounded_up_multiplier(n, d, has_spare_bit=magnitude.type is INT32)
    return whole.bitcast(magnitude.type)


def _by_rounded_up_multiplier(n: Expr, d: Expr, *, has_spare_bit: bool) -> Expr:
    """Granlund and Montgomery, "Division by invariant integers using multiplication", section 4.

    The multiplier needs a bit more than `n`, which may have one to spare.
    """
    bits, wide = n.type.bits, d.at_least(1).convert(integer(2 * n.type.bits, signed=False))
    exponent = (2 * wide - 1).convert(FLOAT64).bits() >> FLOAT64.mantissa
    shift = (exponent - FLOAT64.bias).convert(wide.type)  # log2(d), rounded up.
    if has_spare_bit:
        multiplier = (((wide.like(1) << (shift + bits - 1)) - 1) / wide + 1).convert(n.type)
        product = n.convert(wide.type) * select(d.equals(0), 0, multiplier).convert(wide.type)
        return (product >> (shift + bits - 1)).convert(n.type)
    # For 0, as for 1, the upper half is 0. The two shifts then drop every bit of `n`.
    multiplier = ((((wide.like(1) << shift) - wide) << bits) / wide + 1).convert(n.type)
    upper, first = _upper_half(n, multiplier), select(d.equals(1), d.like(0), d.like(1))
    second = select(d.equals(0), bits - 1, shift.convert(n.type) - first)
    return (((n - upper) >> first) + upper) >> second


def _reciprocal(d: Expr) -> Expr:
    """As a fraction of the largest integer, rounded down."""
    return select(d.equals(0), 0, d.type.max / d.at_least(1))


def _upper_half(a: Expr, b: Expr) -> Expr:
    """Of the product of two unsigned integers."""
    if a.type.bits < 64:
        wide = integer(2 * a.type.bits, signed=False)
        upper = ((a.convert(wide) * b.convert(wide)) >> a.type.bits).convert(a.type)
        op = Op.UPPER_PRODUCT if a.type is UINT16 else Op.WIDE_UPPER_PRODUCT
        return composite(op, upper, a, b)
    low = 0xFFFF_FFFF
    middle = (a >> 32) * (b & low) + (((a & low) * (b & low)) >> 32)
    other_middle = (a & low) * (b >> 32) + (middle & low)
    return (a >> 32) * (b >> 32) + (middle >> 32) + (other_middle >> 32)
