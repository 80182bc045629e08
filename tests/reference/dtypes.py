"""The element types by name, and values to try them on."""

import ml_dtypes
import numpy as np

WHOLE_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
SUB_BYTE_INTEGERS = ["int2", "int4", "uint2", "uint3", "uint4", "uint5", "uint6"]
WIDE_FLOATS = ["float16", "bfloat16", "float32", "float64"]
FLOAT8S = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
SUB_BYTE_FLOATS = ["float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
INTEGERS = WHOLE_INTEGERS + SUB_BYTE_INTEGERS
FLOATS = WIDE_FLOATS + FLOAT8S + SUB_BYTE_FLOATS
ALL = ["bool", *INTEGERS, *FLOATS]


def numpy_dtype(name):
    """The dtype of an array with one element per item."""
    if name in ("uint3", "uint5", "uint6"):
        return np.dtype("uint8")
    return np.dtype(getattr(ml_dtypes, name, name))


def bits(name):
    return 8 if name == "bool" else int("".join(filter(str.isdigit, name.split("_")[0])))


def limits(name):
    """The lowest and highest value of an integer type."""
    if name.startswith("u"):
        return 0, 2 ** bits(name) - 1
    return -(2 ** (bits(name) - 1)), 2 ** (bits(name) - 1) - 1


def every_code(name):
    """All the values of a type of at most 16 bits."""
    dtype = numpy_dtype(name)
    count = 2 if name == "bool" else 2 ** bits(name)
    return np.arange(count, dtype=f"u{dtype.itemsize}").view(dtype)


def random_codes(name, shape, seed=0):
    """Uniform bit patterns, so floats include NaNs, infinities and subnormals."""
    dtype = numpy_dtype(name)
    highest = 1 if name == "bool" else 2 ** bits(name) - 1
    rng = np.random.default_rng(seed)
    return rng.integers(0, highest, shape, f"u{dtype.itemsize}", endpoint=True).view(dtype)
