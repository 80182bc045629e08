"""Double-double arithmetic: a number held as the sum of two floats, for twice the precision.

Where `high` is not finite, `low` means nothing.
"""

from typing import NamedTuple

from sima_kernels.ir.expr import Expr, composite
from sima_kernels.ir.primitives import Op


class Pair(NamedTuple):
    """`high` is what plain arithmetic gives, and `low` is the small rest."""

    high: Expr
    low: Expr

    def plus_smaller(self, other: "Pair") -> "Pair":
        total = ordered_sum(self.high, other.high)
        return Pair(total.high, total.low + (self.low + other.low))

    def times(self, other: "Pair") -> "Pair":
        product = exact_product(self.high, other.high)
        return Pair(product.high, product.low + (self.high * other.low + self.low * other.high))

    def times_float(self, factor: Expr) -> "Pair":
        product = exact_product(self.high, factor)
        return Pair(product.high, product.low + self.low * factor)

    def squared(self) -> "Pair":
        product = exact_product(self.high, self.high)
        return Pair(product.high, product.low + self.high * self.low * 2)

    def rounded(self) -> Expr:
        return self.high + self.low


def exact_sum(a: Expr, b: Expr) -> Pair:
    """Knuth's two-sum."""
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def ordered_sum(a: Expr, b: Expr) -> Pair:
    """`exact_sum` in half the steps, where `a` is zero or at least as large as `b`."""
    total = a + b
    return Pair(total, b - (total - a))


def exact_product(a: Expr, b: Expr) -> Pair:
    """Dekker's product: halves of the operands multiply without rounding.

    Where a step overflows or underflows, `low` differs between CPUs with and without a fused
    multiply-add. No result may depend on it there.
    """
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    rest = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    return Pair(product, composite(Op.PRODUCT_ERROR, rest, a, b, -product))


def _halves(x: Expr) -> Pair:
    """Split by rounding the bits. Veltkamp's multiplication would overflow on large numbers."""
    unit = 1 << (x.type.mantissa // 2 + 1)
    high = ((x.bits(signed=True) + unit // 2) & -unit).bitcast(x.type)
    return Pair(high, x - high)
