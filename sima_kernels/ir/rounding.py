"""Rounding to whole numbers. The definitions only add, which every CPU vectorises."""

from typing import Literal, get_args

import numpy as np

from sima_kernels.ir.expr import Expr, composite, copysign, select
from sima_kernels.ir.primitives import Op
from sima_kernels.spec.dtypes import DType

Rounding = Literal[
    "nearest_even",
    "nearest_away",
    "nearest_up",
    "toward_zero",
    "toward_positive",
    "toward_negative",
]


def anchor(type: DType) -> float:
    """A float whose last place is 1: a small number added to it lands, rounded, in its low bits."""
    return 1.5 * 2.0**type.mantissa


def just_below(number: float, type: DType) -> float:
    """The next float towards 0. Rounding away adds that for 0.5, so that 0.49999997 stays down."""
    return float(np.nextafter(type.numpy.type(number), type.numpy.type(0)))


def anchored(value: Expr, rounding: Rounding) -> Expr:
    """`anchor + round(value)`: exact below a third of the anchor, and as far off beyond that."""
    base = anchor(value.type)
    if rounding in ("toward_zero", "nearest_away"):
        magnitude = abs(value)
        if rounding == "nearest_away":
            magnitude += just_below(0.5, value.type)
        return copysign(anchored(magnitude, "toward_negative") - base, value) + base
    near = value + base
    if rounding == "nearest_up":
        return _tie_raised(near, value - (near - base))
    if rounding == "toward_positive":
        return select(near - base < value, near + 1, near)
    if rounding == "toward_negative":
        return select(near - base > value, near - 1, near)
    return near


def _tie_raised(near: Expr, remainder: Expr) -> Expr:
    """Adding 0.5 and rounding down would not do: in float32, 0.49999997 + 0.5 is 1."""
    return select(remainder.equals(0.5), near + 1, near)


def anchored_quotient(value: Expr, divisor: Expr) -> Expr:
    """`anchored(value / divisor)` to nearest, in float32, for quotients that lie within 256 of 0.

    It is faster than a division where one divisor serves many values.
    """
    base = value.like(anchor(value.type))
    return composite(Op.WHOLE_QUOTIENT, value / divisor + base, value, divisor, base)


def rint(value: Expr) -> Expr:
    whole = 2.0**value.type.mantissa
    near = select(abs(value) < whole, copysign((abs(value) + whole) - whole, value), value)
    return composite(Op.NEAREST_WHOLE, near, value)


def floor(value: Expr) -> Expr:
    near = rint(value)
    return composite(Op.FLOOR, select(near > value, near - 1, near), value)


def ceil(value: Expr) -> Expr:
    return -floor(-value)


def trunc(value: Expr) -> Expr:
    return copysign(floor(abs(value)), value)


def away(value: Expr) -> Expr:
    return copysign(floor(abs(value) + just_below(0.5, value.type)), value)


def up(value: Expr) -> Expr:
    near = rint(value)
    return _tie_raised(near, value - near)


# For values of any size, where `anchored` does not reach.
ROUNDINGS = dict(zip(get_args(Rounding), (rint, away, up, trunc, ceil, floor)))
