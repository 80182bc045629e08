"""The type in which a kernel reads a parameter. It decides speed, and never a result.

A result depends on a parameter's value alone, whether that is a number, a list or an array of any
dtype, and whether it is part of the plan or passed at run time:

- A whole zero point meets an integer code exactly.
- Every other parameter is rounded once, to the precision of the arithmetic.
"""

from typing import Any

import numpy as np

from sima_kernels.ir.casts import cast, widen
from sima_kernels.ir.expr import Expr, checked, select
from sima_kernels.ir.quantization import SMALL_ZERO_POINT, centred
from sima_kernels.ops.parameters.rules import failed_check, is_whole, refuse_where
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import INT32, DType, integer_holding
from sima_kernels.spec.tensor import TensorSpec

# Integers of up to this width, and their differences, are exact in float32.
_NARROW_BITS = 16
# More zero points than this would not stay in the nearest cache as floats.
_FEW = 4096
_NARROW_INTEGERS = frozenset(map(np.dtype, ["int8", "uint8", "int16", "uint16"]))
_FLOAT32 = np.dtype("float32")


def is_operand(name: str, dtype: np.dtype[Any]) -> bool:
    """Whether a kernel reads arrays of this dtype well as they are, whatever their values."""
    return dtype in _NARROW_INTEGERS if name == "zero_point" else dtype == _FLOAT32


def operand(name: str, values: float | Array, codes: DType, precision: DType) -> Array:
    """A parameter's values, in the type in which to pass them to a kernel."""
    given = np.asarray(values, float if isinstance(values, int) else None)
    if is_operand(name, given.dtype):
        return given
    if name != "zero_point":
        return _rounded(name, given, precision)
    if codes.is_float:
        # The kernel checks what it is given, and rounding may carry a value just past int32.
        rounded = _rounded(name, given, precision)
        return given if (rounded >= INT32.max + 1.0).any() else rounded
    if is_whole(given):
        return given.astype(np.int16 if _largest(given) < 1 << 15 else np.int32)
    rounded = _rounded(name, given, precision)
    # Rounding must neither change a whole zero point nor make one out of a fraction.
    misleads = (rounded != given) & (rounded == np.rint(rounded))
    return given if misleads.any() else rounded


def constant_operand(name: str, values: float | Array, codes: DType, precision: DType) -> Array:
    """As `operand` for values that are part of a plan, which can spare the kernel a conversion."""
    given = operand(name, values, codes, precision)
    if given.dtype.kind == "f":
        return given.astype(precision.numpy) if given.itemsize < precision.itemsize else given
    if _is_wide(codes) and given.any():
        return given.astype(np.int32)
    if given.size > _FEW:
        narrowest = integer_holding(int(given.min()), int(given.max()))
        if narrowest.bits <= _NARROW_BITS:
            return given.astype(narrowest.numpy)
    return given.astype(precision.numpy) if _largest(given) <= SMALL_ZERO_POINT else given


def centred_by_value(code: Expr, zero_point: Expr, precision: DType) -> Expr:
    """`code - zero_point`, which is exact for a whole zero point even if that comes as a float."""
    as_given = centred(code, zero_point, precision)
    would_round = _is_wide(code.type) or zero_point.type.bits > precision.bits
    if not (code.type.is_integer and zero_point.type.is_float and would_round):
        return as_given
    whole, is_same = _as_integer(zero_point)
    return select(is_same, centred(code, whole, precision), as_given)


def required_whole(zero_point: Expr) -> Expr:
    """A float zero point that is passed at run time, as the integer that it must be."""
    check = failed_check("zero_point", "be whole, unless zero_point_first=True")
    return checked(*_as_integer(zero_point), check)


def _as_integer(zero_point: Expr) -> tuple[Expr, Expr]:
    """The int32 that a float truncates to, and whether the two are equal."""
    real, whole = widen(zero_point), cast(zero_point, INT32)
    return whole, cast(whole, real.type).equals(real)


def is_short_integer(type: DType) -> bool:
    return type.is_integer and type.bits <= _NARROW_BITS


def is_one_small_number(zero_point: float | Array | TensorSpec) -> bool:
    """Whether a zero point is the same for all values, whole, and exact beside narrow codes."""
    if isinstance(zero_point, TensorSpec):
        return zero_point.elements == 1 and is_short_integer(zero_point.type)
    given = np.asarray(zero_point)
    return given.size == 1 and is_whole(given) and _largest(given) <= SMALL_ZERO_POINT


def _is_wide(codes: DType) -> bool:
    return codes.is_integer and codes.bits > _NARROW_BITS


def _largest(whole: Array) -> int:
    return max(-int(whole.min()), int(whole.max())) if whole.size else 0


def _rounded(name: str, given: Array, precision: DType) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        rounded = given.astype(precision.numpy, copy=False)
    refuse_where(name, given, np.isinf(rounded), f"overflows {precision}")
    if name not in ("zero_point", "bias"):
        refuse_where(name, given, (rounded == 0) & (given != 0), f"vanishes in {precision}")
    return rounded
