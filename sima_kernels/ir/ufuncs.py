"""Elementwise functions on values of any dtype, with NumPy 2's type rules on any NumPy."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from sima_kernels.errors import invalid
from sima_kernels.ir import clipping, division, elementary, rounding, trigonometry
from sima_kernels.ir.casts import argument, cast, machine_type, widen
from sima_kernels.ir.expr import Expr, Operand, compiled_in, copysign, literal, select
from sima_kernels.spec.dtypes import BOOL, FLOAT16, FLOAT64, INT64, UINT64, DType, integer, lookup

# The powers of a float that `_constant_power` takes.
ARITHMETIC_EXPONENTS = frozenset({0.5, *range(-1, 17)})


def promote(a: DType, b: DType) -> DType:
    if a is b or b is BOOL:
        return a
    if a is BOOL:
        return b
    for narrow, other in ((a, b), (b, a)):
        if narrow.name == "bfloat16" and other.is_integer and other.bits <= 8:
            return narrow
    return lookup(
        np.promote_types(*(t.name if t.in_numpy else machine_type(t).name for t in (a, b)))
    )


def result_type(values: Sequence[Operand]) -> DType:
    """Python numbers are weak: they decide the kind of the result, but not its size."""
    type = reduce(promote, (value.type for value in values if isinstance(value, Expr)), BOOL)
    if not type.is_float and any(isinstance(value, float) for value in values):
        return FLOAT64
    if type is BOOL and any(not isinstance(value, Expr | bool) for value in values):
        return INT64
    return type


def float_type(type: DType) -> DType:
    """The type in which NumPy takes `exp` of `type`."""
    return type if type.is_float else promote(type, FLOAT16)


def as_type(value: Operand, type: DType) -> Expr:
    return cast(value, type, wrap=True) if isinstance(value, Expr) else argument(value, type)


def _quotient(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Truncated quotient and remainder of integers; both are 0 for a divisor of 0."""
    if division.is_scalar_argument(b):
        return division.truncated(a, b)
    negates = b.equals(-1) if b.type.signed else literal(0, BOOL)
    safe = select(b.equals(0) | negates, 1, b)
    return select(b.equals(0), 0, select(negates, -a, a / safe)), a.fmod(safe)


def _divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    if a.type.is_integer and division.is_scalar_argument(b):
        return division.floored(a, b)
    rest = _fmod(a, b)
    crosses = rest.differs(0) & ((rest < 0) ^ (b < 0))
    whole = (a - rest) / b if a.type.is_float else _quotient(a, b)[0]
    whole, rest = select(crosses, whole - 1, whole), select(crosses, rest + b, rest)
    if not a.type.is_float:
        return whole, rest
    down = rounding.floor(whole)
    whole = select(whole - down > 0.5, down + 1, down)
    return select(b.equals(0), a / b, copysign(whole, a / b)), copysign(rest, b)


def _fmod(a: Expr, b: Expr) -> Expr:
    return a.fmod(b) if a.type.is_float else _quotient(a, b)[1]


def _shift(a: Expr, count: Expr, left: bool) -> Expr:
    inside = count.bits() < a.type.bits
    shifted = (operator.lshift if left else operator.rshift)(a, select(inside, count, 0))
    return select(inside, shifted, a >> (a.type.bits - 1) if a.type.signed and not left else 0)


def _repeated_product(base: Expr, exponent: int) -> Expr:
    if exponent <= 1:
        return base if exponent else base.like(1)
    half = _repeated_product(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def _constant_power(base: Expr, exponent: float) -> Expr | None:
    """Powers that plain arithmetic gives faster than logarithms, and about as exactly."""
    if not base.type.is_float:
        return _repeated_product(base, int(exponent)) if exponent >= 0 else None
    if exponent == 0.5:
        return base.sqrt()
    if exponent not in ARITHMETIC_EXPONENTS:
        return None
    # Each product rounds. A float32 has bits to spare in float64, and a float64 has none.
    if base.type is FLOAT64 and exponent > 4:
        return elementary.whole_power(base, int(exponent))
    if exponent <= 2:
        return 1 / base if exponent == -1 else _repeated_product(base, int(exponent))
    return _repeated_product(base.convert(FLOAT64), int(exponent)).convert(base.type)


def _power(base: Expr, exponent: Expr) -> Expr:
    if not base.type.is_float:
        raise invalid("", "an integer power needs a constant exponent of 0 or more; use a float")
    return elementary.power(base, exponent)


def _sign(x: Expr) -> Expr:
    return select(x > 0, 1, select(x < 0, -1, select(x.equals(0), 0, x)))


def _if_float(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda x: function(x) if x.type.is_float else x


def _skipping_nan(extreme: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: select(a.is_nan(), b, select(b.is_nan(), a, extreme(a, b)))


class Ufunc(NamedTuple):
    """`computes_in` says how the operands' common type is adjusted, or which kinds it may have."""

    arity: int
    computes_in: Literal["any", "number", "counted", "float", "quotient", "bits", "shift", "truth"]
    compute: Callable[..., Expr]


_COMPARISONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Expr.equals,
    "not_equal": Expr.differs,
}
_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_ELEMENTARY = ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sigmoid", "cbrt")
_HYPERBOLIC = ("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh")
_CIRCULAR = ("sin", "cos", "tan", "arcsin", "arccos", "arctan")

UFUNCS = {
    "add": Ufunc(2, "any", lambda a, b: a | b if a.type is BOOL else a + b),
    "subtract": Ufunc(2, "number", operator.sub),
    "multiply": Ufunc(2, "any", lambda a, b: a & b if a.type is BOOL else a * b),
    "divide": Ufunc(2, "quotient", operator.truediv),
    "floor_divide": Ufunc(2, "counted", lambda a, b: _divmod(a, b)[0]),
    "remainder": Ufunc(2, "counted", lambda a, b: _divmod(a, b)[1]),
    "fmod": Ufunc(2, "counted", _fmod),
    "power": Ufunc(2, "counted", _power),
    "negative": Ufunc(1, "number", operator.neg),
    "positive": Ufunc(1, "number", lambda x: x),
    "absolute": Ufunc(1, "any", abs),
    "fabs": Ufunc(1, "float", abs),
    "sign": Ufunc(1, "number", _sign),
    "square": Ufunc(1, "counted", lambda x: x * x),
    "reciprocal": Ufunc(
        1, "counted", lambda x: 1 / x if x.type.is_float else _quotient(x.like(1), x)[0]
    ),
    "sqrt": Ufunc(1, "float", Expr.sqrt),
    "logaddexp": Ufunc(2, "float", elementary.logaddexp),
    "arctan2": Ufunc(2, "float", trigonometry.arctan2),
    "hypot": Ufunc(2, "float", trigonometry.hypot),
    "heaviside": Ufunc(
        2, "float", lambda x, at_zero: select(x.equals(0), at_zero, _sign(x).maximum(0))
    ),
    "copysign": Ufunc(2, "float", copysign),
    "signbit": Ufunc(1, "float", lambda x: x.bits(signed=True) < 0),
    "rint": Ufunc(1, "float", rounding.rint),
    "floor": Ufunc(1, "any", _if_float(rounding.floor)),
    "ceil": Ufunc(1, "any", _if_float(rounding.ceil)),
    "trunc": Ufunc(1, "any", _if_float(rounding.trunc)),
    "maximum": Ufunc(2, "any", Expr.maximum),
    "minimum": Ufunc(2, "any", Expr.minimum),
    "fmax": Ufunc(2, "any", _skipping_nan(Expr.maximum)),
    "fmin": Ufunc(2, "any", _skipping_nan(Expr.minimum)),
    "clip": Ufunc(3, "any", clipping.clip),
    "isnan": Ufunc(1, "float", Expr.is_nan),
    "isinf": Ufunc(1, "float", lambda x: abs(x).equals(math.inf)),
    "isfinite": Ufunc(1, "float", lambda x: abs(x) < math.inf),
    "invert": Ufunc(1, "bits", operator.invert),
    "left_shift": Ufunc(2, "shift", lambda a, count: _shift(a, count, left=True)),
    "right_shift": Ufunc(2, "shift", lambda a, count: _shift(a, count, left=False)),
    "logical_not": Ufunc(1, "truth", operator.invert),
    "where": Ufunc(3, "any", select),
    **{name: Ufunc(2, "any", compare) for name, compare in _COMPARISONS.items()},
    **{f"bitwise_{name}": Ufunc(2, "bits", logic) for name, logic in _LOGIC.items()},
    **{f"logical_{name}": Ufunc(2, "truth", logic) for name, logic in _LOGIC.items()},
    **{name: Ufunc(1, "float", getattr(elementary, name)) for name in _ELEMENTARY + _HYPERBOLIC},
    **{name: Ufunc(1, "float", getattr(trigonometry, name)) for name in _CIRCULAR},
    **dict.fromkeys(("degrees", "rad2deg"), Ufunc(1, "float", lambda x: x * (180 / math.pi))),
    **dict.fromkeys(("radians", "deg2rad"), Ufunc(1, "float", lambda x: x * (math.pi / 180))),
}


def operand_type(name: str, values: Sequence[Operand]) -> DType:
    """The type that a ufunc converts its operands to."""
    rule, type = UFUNCS[name].computes_in, result_type(values)
    if (rule == "number" and type is BOOL) or (rule in ("bits", "shift") and type.is_float):
        raise invalid("", f"{name} does not take {type} values; convert them with astype")
    if rule == "float":
        typed = [float_type(value.type) for value in values if isinstance(value, Expr)]
        strong = len(typed) == len(values) and not type.is_float
        return reduce(promote, typed) if strong else float_type(type)
    if rule == "quotient" and not type.is_float:
        return FLOAT64
    if rule in ("counted", "shift") and type is BOOL:
        return integer(8, signed=True)
    return type


def _truth(value: Operand) -> Expr:
    return as_type(value if isinstance(value, Expr) else bool(value), BOOL)


def _compare_integers(name: str, a: Operand, b: Operand) -> Expr | None:
    """Comparisons that NumPy makes exactly although no integer type holds both sides."""
    if any(isinstance(x, float) or (isinstance(x, Expr) and x.type.is_float) for x in (a, b)):
        return None
    common = result_type([a, b])
    fits = all(isinstance(x, Expr) or common.min <= x <= common.max for x in (a, b))
    if fits and not common.is_float:
        return None

    def sign_and_bits(x: Operand) -> tuple[Expr, Expr]:
        signed = x.type.signed if isinstance(x, Expr) else x < 0
        wide = as_type(x, INT64 if signed else UINT64)
        return (wide >= 0).convert(UINT64), wide.bits()

    (a_sign, a_bits), (b_sign, b_bits) = sign_and_bits(a), sign_and_bits(b)
    compare = UFUNCS[name].compute
    return select(a_sign.equals(b_sign), compare(a_bits, b_bits), compare(a_sign, b_sign))


def apply(name: str, *values: Operand) -> Expr:
    """The ufunc `name`, rounded to its result type."""
    ufunc = UFUNCS[name]
    if ufunc.computes_in == "truth":
        return ufunc.compute(*map(_truth, values))
    if name == "where":
        type = result_type(values[1:])
        return select(_truth(values[0]), *(as_type(value, type) for value in values[1:]))
    if name in _COMPARISONS and (exact := _compare_integers(name, *values)) is not None:
        return exact
    type = operand_type(name, values)
    if name == "clip" and type.is_integer:  # As in NumPy, a bound beyond the type does nothing.
        values = tuple(
            v if isinstance(v, Expr) else min(max(v, type.min), type.max) for v in values
        )
    operands = [widen(as_type(value, type)) for value in values]
    if name in ("floor_divide", "remainder", "fmod") and type.is_integer:
        # Compiled in, a divisor becomes a multiplication that vectorises.
        operands[1] = compiled_in(operands[1])
    result = None
    if name == "power" and not isinstance(values[1], Expr):
        result = _constant_power(operands[0], values[1])
    if result is None:
        result = ufunc.compute(*operands)
    return result if result.type is BOOL else cast(result, type, wrap=True)
