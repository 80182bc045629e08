"""Conversions between any two types."""

import numpy as np

from sima_kernels.errors import invalid
from sima_kernels.ir import floats
from sima_kernels.ir.evaluate import evaluate
from sima_kernels.ir.expr import Expr, Immediate, composite, encode, literal, select
from sima_kernels.ir.primitives import Op
from sima_kernels.ir.rounding import just_below
from sima_kernels.spec.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT16,
    INT32,
    UINT8,
    UINT32,
    DType,
    integer,
)

# The bits after the point in the fixed-point numbers of a colour conversion.
TOP_SHIFT = 20
_CODES = (Op.NEAREST_CODE, Op.QUOTIENT_CODE, Op.BLOCK_QUOTIENT_CODE)


def machine_type(type: DType) -> DType:
    """The type in which arithmetic on `type` is done."""
    if type.is_narrow_float:
        return FLOAT32
    return integer(8, type.signed) if type.bits < 8 else type


def widen(value: Expr) -> Expr:
    """The same number in its machine type."""
    if value.type.is_narrow_float:
        return floats.decode(value)
    return value.bitcast(machine_type(value.type))


def from_low_bits(byte: Expr, type: DType) -> Expr:
    """The sub-byte value in the low bits of a uint8."""
    code = byte & ((1 << type.bits) - 1)
    if type.is_integer and type.signed:
        code = (code ^ -type.min) + type.min
    return code.bitcast(type)


def cast(value: Expr, to: DType, *, wrap: bool = False, saturate: bool = False) -> Expr:
    """As `sk.cast`. `wrap` is NumPy's rule between integers, and `saturate` ONNX's for floats."""
    source = value.type
    if source is to and not saturate:
        return value
    value = widen(value)
    if to is BOOL:
        return value.differs(0)
    if source is BOOL:
        value = value.convert(UINT8)
    if to.is_narrow_float:
        return floats.encode(_roundable_float32(value, to), to, saturate=saturate)
    if to.is_float:
        return value.convert(to)
    if source.is_float:
        return _truncate(value, to).bitcast(to)
    if wrap:
        return from_low_bits(value.convert(UINT8), to) if to.bits < 8 else value.convert(to)
    clamped = value.at_least(to.min) if to.min > source.min else value
    clamped = clamped.at_most(to.max) if to.max < source.max else clamped
    result = clamped.convert(machine_type(to)).bitcast(to)
    if source is INT32 and to.bits == 8:
        return composite(Op.TO_INT8 if to.signed else Op.TO_UINT8, result, value)
    if source is INT16 and to is UINT8:
        return composite(Op.SHORT_TO_UINT8, result, value)
    return result


def without_narrowing(node: Expr) -> Expr:
    """The same value. If it widens a code, it starts from the int32 that the code came from."""
    if node.op is not Op.CONVERT or node.type.bits < 32:
        return node
    (code,) = node.args
    if code.op is Op.BITCAST and code.type is machine_type(code.args[0].type):
        (code,) = code.args
    if code.op in (Op.TO_INT8, Op.TO_UINT8):
        return code.args[1].at_least(code.type.min).at_most(code.type.max).convert(node.type)
    if code.op not in _CODES or code.type is INT32:
        return node
    definition, *operands, low, high, _ = code.args
    # The code's own zero point has only the low bits, but the lower bound gives all of them.
    zero_point = (code.type.min - low).convert(INT32)
    wide = without_narrowing(cast(definition, INT32))
    return composite(code.op, wide, *operands, low, high, zero_point).convert(node.type)


def _roundable_float32(value: Expr, to: DType) -> Expr:
    """A float32 near enough that narrowing it to `to` rounds `value` just once."""
    if value.type is FLOAT32 or value.type.bits <= 16:
        return value.convert(FLOAT32)
    if value.type.is_integer and value.type.bits == 64:
        value = select(abs(value).bits() < 1 << 53, value, _cut_to_odd(value, 11))
    wide = value.convert(FLOAT64)
    # Subnormal float32s have fewer bits, which matters only to a type that reaches as low.
    if value.type.is_float and to.bias == FLOAT32.bias:
        return floats.round_to_odd(wide)
    spare = FLOAT64.mantissa - FLOAT32.mantissa
    return _cut_to_odd(wide.bits(signed=True), spare).bitcast(FLOAT64).convert(FLOAT32)


def _cut_to_odd(bits: Expr, count: int) -> Expr:
    """Clears the lowest `count` bits, and sets the next one if any of them was set."""
    low = (1 << count) - 1
    return (bits | ((bits & low) + low)) & ~low


def _truncate(value: Expr, to: DType) -> Expr:
    held = machine_type(to)
    number = select(value.is_nan(), 0, value)
    if to.bits <= value.type.mantissa:
        clamped = number.at_least(to.min).at_most(to.max)
        return clamped.convert(integer(32, True) if to.bits < 32 else held).convert(held)
    # The largest integer has no float, so clamp to the float just below it.
    highest = just_below(float(to.max + 1), value.type)
    return select(value > highest, to.max, number.at_least(to.min).at_most(highest).convert(held))


def argument(value: float, type: DType) -> Immediate:
    """A constant that is passed at run time, so that another value compiles nothing."""
    if type.is_narrow_float:
        bits = int(evaluate(cast(literal(value, FLOAT64), type), {})[0])
    elif type.is_float:
        with np.errstate(over="ignore"):
            bits = encode(float(np.array(float(value), type.numpy)), type)
    elif type.min <= value <= type.max and value == int(value):
        bits = encode(value, type)
    else:
        raise invalid("", f"{value} does not fit {type}, whose range is {type.min} to {type.max}")
    return Immediate(Op.ARGUMENT, type, bits)


def pair(low: Expr, high: Expr) -> Expr:
    """Two integers that each fit an int16, as the halves of an int32 for `pair_dot`."""
    halves = [cast(each, INT16, wrap=True) if each.type.signed else each for each in (low, high)]
    first, second = (each.bits().convert(UINT32) for each in halves)
    both = (first | (second << 16)).bitcast(INT32)
    return composite(Op.PAIR_OF_BYTES, both, low, high) if low.type is high.type is UINT8 else both


def pair_of_tops(low: Expr, high: Expr) -> Expr:
    """A `pair` of two int32 without their `TOP_SHIFT` lowest bits, each saturated to a uint8."""
    definition = pair(*(cast(each >> TOP_SHIFT, UINT8) for each in (low, high)))
    return composite(Op.PAIR_OF_TOPS, definition, low, high)


def alternate_bytes(word: Expr, first: int) -> Expr:
    """The bytes `first` and `first + 2` of a uint32, as a `pair`."""
    return ((word >> 8 * first) & 0x00FF_00FF).bitcast(INT32)


def pair_dot(a: Expr, b: Expr) -> Expr:
    """`a.low * b.low + a.high * b.high`, which most CPUs have one instruction for."""
    definition = ((a << 16) >> 16) * ((b << 16) >> 16) + (a >> 16) * (b >> 16)
    return composite(Op.PAIR_DOT, definition, a, b)


def high_half(value: Expr) -> Expr:
    """`value >> 16` of an int32, as an int16, of which a register holds twice as many."""
    return composite(Op.HIGH_HALF, (value >> 16).convert(INT16), value)


def shifted_to_short(value: Expr, bits: int) -> Expr:
    """`value >> bits` of an int32, as an int16, which it must fit. `bits` is at most 16."""
    definition = high_half(value << (16 - bits))
    return composite(Op.SHIFTED_TO_SHORT, definition, value, value.like(bits))


def rounded_shift(value: Expr, bits: int) -> Expr:
    """An int16 over `2**bits`, with halves rounded up. `bits` is from 2 to 14."""
    definition = ((value >> (bits - 1)) + 1) >> 1
    return composite(Op.ROUNDED_SHIFT, definition, value, value.like(bits))


def high_product(a: Expr, b: Expr) -> Expr:
    """`a * b >> 16` of two int16, which must not both be -32768."""
    definition = ((a.convert(INT32) * b.convert(INT32)) >> 16).convert(INT16)
    return composite(Op.HIGH_PRODUCT, definition, a, b)
