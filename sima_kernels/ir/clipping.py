"""`clip`, as IEEE 754's maximum and then its minimum."""

from sima_kernels.ir.expr import Expr, by_extremes, select
from sima_kernels.ir.uniform import is_uniform


def clip(x: Expr, low: Expr, high: Expr) -> Expr:
    direct = x.maximum(low).minimum(high)
    if not (x.type.is_float and is_uniform(low) and is_uniform(high)):
        return direct
    return by_extremes(_by_comparing(x, low, high), cheap=direct)


def _by_comparing(x: Expr, low: Expr, high: Expr) -> Expr:
    """Comparing misses a NaN bound and the sign of a zero, which masks of the bounds put right.

    Those are computed outside the loops. What is at least +0 has no sign, what is at most -0 has
    one, and a NaN is all ones.
    """
    all_ones = x.bits().type.max
    sign = all_ones - (all_ones >> 1)
    raised = select(x < low, low, x).bits() & (low.bits() | (all_ones >> 1))
    lowered = select(raised.bitcast(x.type) > high, high, raised.bitcast(x.type))
    forced = select(low.is_nan() | high.is_nan(), all_ones, high.bits() & sign)
    return (lowered.bits() | forced).bitcast(x.type)
