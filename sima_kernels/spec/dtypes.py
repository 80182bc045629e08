"""The table of element types."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from sima_kernels.caching import cached_property
from sima_kernels.errors import invalid, unknown
from sima_kernels.locks import importing

# Which codes of a float are not finite numbers: infinities and NaNs as in IEEE 754, the all-ones
# magnitude ("fn"), the code of -0 ("fnuz"), or none.
Specials = Literal["ieee", "fn", "fnuz", "none"]
# The names in `DTYPES` and `ALIASES`, for type checkers.
# fmt: off
_Integer = Literal[
    "int2", "int4", "int8", "int16", "int32", "int64",
    "uint2", "uint3", "uint4", "uint5", "uint6", "uint8", "uint16", "uint32", "uint64",
]
Name = Literal[
    "bool", _Integer, "float64", "float32", "float16", "bfloat16", "fp32", "fp16", "bf16",
    "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu",
    "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn",
]
# fmt: on
# What a user may give as a dtype.
DTypeLike: TypeAlias = "Name | np.dtype[Any] | type[Any]"


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    name: Name
    kind: Literal["bool", "int", "float"]
    bits: int
    signed: bool
    mantissa: int = 0
    bias: int = 0
    specials: Specials = "none"

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return lookup, (self.name,)

    @cached_property
    def itemsize(self) -> int:
        """Bytes that one element takes when it is not packed."""
        return -(-self.bits // 8)

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def is_integer(self) -> bool:
        return self.kind == "int"

    @cached_property
    def is_narrow_float(self) -> bool:
        """Whether values are held as codes, and widened to float32 for arithmetic."""
        return self.is_float and self.bits < 32

    @cached_property
    def in_numpy(self) -> bool:
        return self.name == "float16" or (self.bits >= 8 and not self.is_narrow_float)

    @property
    def _largest_magnitude(self) -> int:
        """The code with every bit set but the sign."""
        return (1 << (self.bits - 1 if self.signed else self.bits)) - 1

    @cached_property
    def largest_code(self) -> int:
        """The code of a float type's largest finite value."""
        reserved = {"ieee": 1 << self.mantissa, "fn": 1}.get(self.specials, 0)
        return self._largest_magnitude - reserved

    @cached_property
    def max(self) -> Any:
        if self.is_float:
            exponent, fraction = divmod(self.largest_code, 1 << self.mantissa)
            return (1 + fraction / (1 << self.mantissa)) * 2.0 ** (exponent - self.bias)
        return self._largest_magnitude if self.is_integer else 1

    @cached_property
    def min(self) -> Any:
        if self.is_float:
            return -self.max if self.signed else 2.0**-self.bias
        return -self.max - 1 if self.signed else 0

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The dtype of an array with one element per item."""
        if self.in_numpy:
            return np.dtype(self.name)
        if self.name in ("uint3", "uint5", "uint6"):
            return np.dtype(np.uint8)
        with importing():
            import ml_dtypes  # Slow to import, so only those who use its types pay.

        scalar: type[np.generic] = getattr(ml_dtypes, self.name)
        return np.dtype(scalar)


DTYPES: dict[str, DType] = {
    dtype.name: dtype
    for dtype in (
        DType("bool", "bool", 8, False),
        *(
            DType(name, "int", int(name.partition("int")[2]), name.startswith("int"))
            for name in get_args(_Integer)
        ),
        DType("float64", "float", 64, True, 52, 1023, "ieee"),
        DType("float32", "float", 32, True, 23, 127, "ieee"),
        DType("float16", "float", 16, True, 10, 15, "ieee"),
        DType("bfloat16", "float", 16, True, 7, 127, "ieee"),
        DType("float8_e4m3fn", "float", 8, True, 3, 7, "fn"),
        DType("float8_e4m3fnuz", "float", 8, True, 3, 8, "fnuz"),
        DType("float8_e5m2", "float", 8, True, 2, 15, "ieee"),
        DType("float8_e5m2fnuz", "float", 8, True, 2, 16, "fnuz"),
        DType("float8_e8m0fnu", "float", 8, False, 0, 127, "fn"),
        DType("float6_e2m3fn", "float", 6, True, 3, 1),
        DType("float6_e3m2fn", "float", 6, True, 2, 3),
        DType("float4_e2m1fn", "float", 4, True, 1, 1),
    )
}
_ABSTRACT = {
    np.generic,
    np.number,
    np.inexact,
    np.floating,
    np.integer,
    np.signedinteger,
    np.unsignedinteger,
}
ALIASES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


@lru_cache(maxsize=64)  # NumPy works a name out in Python, each time.
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name


def lookup(dtype: object) -> DType:
    """The type with this name, or of this NumPy dtype or scalar class.

    >>> lookup("BF16"), lookup(np.int8)
    (bfloat16, int8)
    """
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and dtype not in _ABSTRACT):
        described = np.dtype(dtype)
        if described.byteorder == ">":
            fix = "convert the array with x.astype(x.dtype.newbyteorder('<'))"
            raise invalid("", f"{described.str!r} is big-endian, storage is little-endian; {fix}")
        dtype = _name_of(described)
    name = dtype.lower() if isinstance(dtype, str) else ""
    found = DTYPES.get(ALIASES.get(name, name))
    if found is None and re.fullmatch("float|int|uint|[<>=|]?[iuf][0-9]+", name):
        raise invalid("", f"{dtype!r} does not say its size in bits; write it like int8 or float32")
    if found is None:
        raise unknown("dtype", dtype, DTYPES)
    return found


def integer(bits: int, signed: bool = False) -> DType:
    return DTYPES[f"{'' if signed else 'u'}int{bits}"]


def integer_holding(low: int, high: int, at_least: int = 8) -> DType:
    """The narrowest whole-byte integer type that holds the range, or else a 64-bit one."""
    choices = [integer(bits, low < 0) for bits in (8, 16, 32, 64) if bits >= at_least]
    return next((each for each in choices if each.min <= low and high <= each.max), choices[-1])


BOOL, UINT8, UINT32 = DTYPES["bool"], DTYPES["uint8"], DTYPES["uint32"]
INT16, INT32, INT64 = DTYPES["int16"], DTYPES["int32"], DTYPES["int64"]
INT8, UINT16, UINT64 = DTYPES["int8"], DTYPES["uint16"], DTYPES["uint64"]
FLOAT16, FLOAT32, FLOAT64 = DTYPES["float16"], DTYPES["float32"], DTYPES["float64"]
BFLOAT16, FLOAT4 = DTYPES["bfloat16"], DTYPES["float4_e2m1fn"]
