"""The monoids of scans and reductions."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sima_kernels.errors import translated
from sima_kernels.ir import ufuncs
from sima_kernels.ir.casts import argument
from sima_kernels.ir.expr import Expr
from sima_kernels.spec.dtypes import BOOL, INT64, UINT64, DType, lookup


def held_value(value: float, type: DType) -> Any:
    """`value`, or for an infinity that `type` lacks, its lowest or highest number."""
    if math.isinf(value) and type.specials != "ieee":
        return type.min if value < 0 else type.max
    return value


@dataclass(frozen=True)
class Monoid:
    """An associative ufunc and its identity.

    >>> print(CumMax.init("int8"), CumMax(3, 5))
    -128 5
    """

    name: str
    ufunc: str
    identity: float
    widens: bool = False

    def init(self, dtype: Any) -> Any:
        """The identity as a scalar of `dtype`."""
        with translated("dtype"):
            type = lookup(dtype)
        return type.numpy.type(held_value(self.identity, type))

    def __call__(self, a: Any = None, b: Any = None) -> Any:
        """Combine two values. `CumMax()` is `CumMax`, for those who think of it as a class."""
        return self if a is None and b is None else getattr(np, self.ufunc)(a, b)

    def start(self, type: DType) -> Expr:
        return argument(held_value(self.identity, type), type)

    def combine(self, a: Expr, b: Expr) -> Expr:
        return ufuncs.apply(self.ufunc, a, b)

    def result_type(self, type: DType) -> DType:
        """NumPy's for sums and products, and MLX's otherwise."""
        if type.is_float:
            return type
        if self.ufunc == "logaddexp":
            return lookup("float32")
        return (INT64 if type.signed or type is BOOL else UINT64) if self.widens else type

    def is_exact(self, type: DType) -> bool:
        """Whether values of `type` may be combined in any order with the same bits."""
        return not type.is_float or self.ufunc in ("maximum", "minimum")


CumMax = Monoid("cummax", "maximum", -math.inf)
CumMin = Monoid("cummin", "minimum", math.inf)
CumSum = Monoid("cumsum", "add", 0, widens=True)
CumProd = Monoid("cumprod", "multiply", 1, widens=True)
CumLogaddexp = Monoid("logcumsumexp", "logaddexp", -math.inf)

MONOIDS = {monoid.name: monoid for monoid in (CumMax, CumMin, CumSum, CumProd, CumLogaddexp)}
