"""The values that a parameter may have: checked in Python if known, and otherwise in the kernel."""

from typing import Any

import numpy as np

from sima_kernels.errors import invalid, join_path
from sima_kernels.ir.casts import cast, widen
from sima_kernels.ir.expr import Check, Expr, checked
from sima_kernels.ir.nest import Nest, mapped
from sima_kernels.spec.dtypes import BOOL, FLOAT64, INT32, DType


def refuse_where(field: str, values: Any, bad: Any, rule: str) -> None:
    """Name the first value that breaks a rule."""
    if bad.any() if isinstance(bad, np.ndarray) else bad:
        index = [int(k) for k in np.argwhere(bad)[0]] if np.ndim(bad) else []
        raise invalid(join_path(field, *index), f"{np.asarray(values)[tuple(index)]} {rule}")


def is_whole(values: Any) -> bool:
    array = np.asarray(values)
    return array.dtype.kind != "f" or bool((array == np.rint(array)).all())


def check_values(name: str, values: Any, *, may_be_zero: bool) -> None:
    """The rules that hold at any precision. `operands.operand` refuses what does not fit one."""
    if isinstance(values, int) or (isinstance(values, np.ndarray) and values.dtype.kind != "f"):
        if name == "zero_point" and np.asarray(values).itemsize < 4:
            return
    else:
        refuse_where(name, values, ~np.isfinite(values), "is not finite")
    if name == "zero_point":
        outside = (values < INT32.min) | (values >= INT32.max + 1.0)
        refuse_where(name, values, outside, "does not fit int32")
    if not may_be_zero:
        refuse_where(name, values, values == 0, "is not allowed: it would lose every value")


def checked_in_kernel(name: str, values: Nest, precision: DType, *, may_be_zero: bool) -> Nest:
    """A parameter that is passed at run time, under the same rules."""
    if values.type is BOOL:
        raise invalid(f"{name}.dtype", "is bool, but must be a type of number")
    if name == "zero_point" and values.type.is_integer and values.type.max <= INT32.max:
        return values

    def fits_int32(value: Expr) -> Expr:
        real = widen(value) if value.type.is_float else cast(value, FLOAT64)
        fits: Expr = (real >= INT32.min) & (real < INT32.max + 1)
        return fits

    def fits_precision(value: Expr) -> Expr:
        size = abs(cast(value, precision))
        fits: Expr = size <= precision.max
        if not may_be_zero:
            fits &= size > 0
        elif name != "bias" and value.type.bits > precision.bits:
            fits &= (size > 0) | value.equals(0)  # It may be zero, but must not round to zero.
        return fits

    if name == "zero_point":
        is_valid, rule = fits_int32, "fit int32"
    elif may_be_zero:
        is_valid, rule = fits_precision, f"be finite in {precision}"
        rule += "" if name == "bias" else ", and not vanish in it"
    else:
        is_valid, rule = fits_precision, f"be finite in {precision}, and not 0"
    check = failed_check(name, rule)
    # The check costs nothing, so that it is fused and needs no workspace.
    return mapped(lambda value: checked(value, is_valid(value), check), values)


def failed_check(name: str, rule: str) -> Check:
    problem = f"a value that is passed at run time must {rule}"
    return Check("invalid_spec", f"params.{name}", problem)
