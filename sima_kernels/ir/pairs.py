"""Double-double arithmetic: a number held as the sum of two floats, for twice the precision.

It needs no fused multiply-add. Where `high` is not finite, `low` means nothing.
"""

from typing import NamedTuple

from sima_kernels.ir.expr import Expr


class Pair(NamedTuple):
    """`high` is what plain arithmetic gives, and `low` is the small rest."""

    high: Expr
    low: Expr

    def plus(self, other: "Pair") -> "Pair":
        total = exact_sum(self.high, other.high)
        return Pair(total.high, total.low + (self.low + other.low))

    def times(self, other: "Pair") -> "Pair":
        product = exact_product(self.high, other.high)
        return Pair(product.high, product.low + (self.high * other.low + self.low * other.high))

    def rounded(self) -> Expr:
        return self.high + self.low


def exact_sum(a: Expr, b: Expr) -> Pair:
    """Knuth's two-sum."""
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def exact_product(a: Expr, b: Expr) -> Pair:
    """Dekker's product: halves of the operands multiply without rounding."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    rest = (a_high * b_high - product) + a_high * b_low + a_low * b_high
    return Pair(product, rest + a_low * b_low)


def _halves(x: Expr) -> Pair:
    """Split by masking bits. Veltkamp's multiplication would overflow on large numbers."""
    low_bits = x.type.mantissa // 2 + 1
    high = (x.bits(signed=True) & -(1 << low_bits)).bitcast(x.type)
    return Pair(high, x - high)
