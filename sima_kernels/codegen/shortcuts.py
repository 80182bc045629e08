"""A shortcut is an instruction set's own way to compute a primitive, with the same bits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sima_kernels.codegen import shuffles
from sima_kernels.codegen.builder import Builder, Value, bits_of, constant
from sima_kernels.ir.byte_products import SIGN_BITS
from sima_kernels.ir.casts import TOP_SHIFT
from sima_kernels.ir.primitives import Op

# Brings a value between two bounds. NaN gives the lower.
Clamp = Callable[[Builder, Value, Value, Value], Value]
# The bits of 1.5 * 2**23, the float32 in whose low bits a whole number lands when added to it.
ANCHOR = 0x4B40_0000
# The float32 bits of each float4_e2m1fn code.
FLOAT4_VALUES = np.outer([1.0, -1.0], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).astype("f4").view("u4").ravel()


def _anything(scalar: str, lanes: int) -> bool:
    return True


class Shortcut(NamedTuple):
    """A row of `x86.SHORTCUTS` or `arm.SHORTCUTS`. The first row that fits is taken.

    `emit(builder, *operands)` writes it, if the CPU has `feature` (LLVM's names, joined by "+") and
    `accepts(scalar, lanes)` holds for the last operand. A composite's definition is no operand.
    """

    op: Op
    feature: str
    emit: Callable[..., Any]
    accepts: Callable[[str, int], bool] = _anything

    def suits(self, features: set[str]) -> bool:
        return features.issuperset(self.feature.split("+"))


def is_float(scalar: str, lanes: int) -> bool:
    return scalar in ("float", "double")


def is_scalar(scalar: str, lanes: int) -> bool:
    return lanes == 0


def fills(size: int) -> Callable[[str, int], bool]:
    """Accepts vectors of at least `size` bytes."""
    return lambda scalar, lanes: lanes * bits_of(scalar) >= 8 * size


def entries(size: int, least_lanes: int) -> Callable[[str, int], bool]:
    """Accepts a LOOKUP whose results have at most `size` bytes."""
    return lambda scalar, lanes: bits_of(scalar) <= 8 * size and lanes >= least_lanes


def intrinsic(name: str) -> Callable[..., Value]:
    """One of LLVM's own intrinsics, which without the right instruction would call a library."""
    return lambda b, *operands: b.intrinsic(name, *operands)


def opaque(b: Builder, value: Value) -> Value:
    """The same vector, hidden from LLVM's rewriting. Given a constant, it can make worse code."""
    hidden = b.intrinsic("arithmetic.fence", b.bitcast(value, "double"))
    return b.bitcast(hidden, value.scalar, value.lanes)


def in_own_register(b: Builder, value: Value) -> Value:
    """A scalar or one NEON register, passed through assembly text that has no instruction."""
    kind = "w" if value.lanes else "r"
    text = f'call {value.type} asm "", "={kind},0"({value}) nounwind memory(none)'
    return b.emit(value.scalar, value.lanes, text)


def from_half(b: Builder, codes: Value) -> Value:
    return b.convert("fpext", b.bitcast(codes, "half"), "float")


def to_half(b: Builder, value: Value) -> Value:
    return b.bitcast(b.convert("fptrunc", value, "half"), "i16")


def word(b: Builder, *four: Value) -> Value:
    """Two rounds of interleaving, in place of shifts on wide lanes."""

    def zipped(low: Value, high: Value) -> Value:
        picks = [k // 2 + k % 2 * low.lanes for k in range(2 * low.lanes)]
        return b.bitcast(b.shuffle(low, high, picks), f"i{2 * low.bits}")

    return zipped(zipped(*four[:2]), zipped(*four[2:]))


def pair_of_tops(b: Builder, low: Value, high: Value, *, blends: bool) -> Value:
    """Both are shifted and clamped at once, as the halves of the lanes that they came in."""
    tops = b.binary("ashr", shuffles.high_halves(b, low, high, blends=blends), TOP_SHIFT - 16)
    least, most = (constant("i16", bound, tops.lanes) for bound in (0, 255))
    return b.bitcast(b.intrinsic("smin", b.intrinsic("smax", tops, least), most), "i32")


def flipped_dot(
    dot: Callable[..., Value], b: Builder, total: Value, excess: Value, first: Value, second: Value
) -> tuple[Value, Value]:
    """`dot` with the top bits of `first` flipped, which moves each byte by 128, and the sum that
    this adds. Vectors with the same `second` share that sum."""
    sign_bits = constant("i32", SIGN_BITS, total.lanes)
    flipped = b.binary("xor", first, sign_bits)
    return dot(b, total, flipped, second), dot(b, excess, sign_bits, second)


def with_other_sign(dot: Callable[..., Value]) -> Callable[..., Value]:
    """SIGNED_DOT from MIXED_DOT, or the reverse."""

    def emit(b: Builder, total: Value, first: Value, second: Value) -> Value:
        zero = constant("i32", 0, total.lanes)
        return b.binary("sub", *flipped_dot(dot, b, total, zero, first, second))

    return emit


def from_end(b: Builder, index: Value, extent: Value) -> Value:
    """The addition's carry picks the result. A branch would be missed on indices of mixed sign."""
    moved = b.binary("add", index, extent)
    carries = b.binary("icmp ult", moved, index)
    return b.emit(index.scalar, 0, f"select {carries}, {moved}, {index}, !unpredictable !{{}}")


def corrected_quotient(b: Builder, value: Value, divisor: Value) -> Value:
    """A multiplication by the reciprocal and one fused correction, in place of a division.

    The two agree unless a step overflows or underflows (Brisebarre, Muller and Raina, 2004).
    `tests/functions/test_quotients.py` checks that beside every tie, for every divisor.
    """
    reciprocal = b.binary("fdiv", constant("float", 127 << 23, value.lanes), divisor)
    rough = b.binary("fmul", value, reciprocal)
    rest = b.intrinsic("fma", rough, b.emit("float", value.lanes, f"fneg {divisor}"), value)
    return b.intrinsic("fma", rest, reciprocal, rough)


def clamped_by_selects(b: Builder, value: Value, low: Value, high: Value) -> Value:
    raised = b.select(b.binary("fcmp ogt", value, low), value, low)
    return b.select(b.binary("fcmp olt", raised, high), raised, high)


def _low_bits(b: Builder, clamped: Value, zero_point: Value) -> Value:
    anchored = b.binary("fadd", clamped, constant("float", ANCHOR, clamped.lanes))
    whole = b.convert("trunc", b.bitcast(anchored, "i32"), zero_point.scalar)
    # Truncating to 8 or 16 bits drops the anchor. An int32 code has to have it subtracted.
    return b.binary("add", whole, b.binary("sub", zero_point, ANCHOR % (1 << zero_point.bits)))


def nearest_code(clamp: Clamp, b: Builder, value: Value, *rest: Value) -> Value:
    low, high, zero_point = rest
    return _low_bits(b, clamp(b, value, low, high), zero_point)


def quotient_code(clamp: Clamp, b: Builder, value: Value, divisor: Value, *rest: Value) -> Value:
    *bounds, zero_point = rest
    low, high = (b.binary("fmul", bound, divisor) for bound in bounds)
    return _low_bits(b, corrected_quotient(b, clamp(b, value, low, high), divisor), zero_point)


def whole_quotient(b: Builder, value: Value, divisor: Value, anchor: Value) -> Value:
    def power_of_two(exponent: int) -> Value:
        return constant("float", (127 + exponent) << 23, value.lanes)

    quotient = b.variable(corrected_quotient(b, value, divisor))
    small = b.binary("fcmp ult", divisor, power_of_two(-60))
    with b.when(b.any_lane(b.binary("or", small, b.binary("fcmp ugt", divisor, power_of_two(60))))):
        quotient.set(b.binary("fdiv", value, divisor))
    return b.binary("fadd", quotient.get(), anchor)
