"""The primitives as LLVM instructions, for any CPU and lanes. None of them calls a library."""

from collections.abc import Sequence

from sima_kernels.codegen.builder import Builder, Value, constant
from sima_kernels.codegen.shortcuts import opaque
from sima_kernels.codegen.shuffles import part
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.kernel import CHECK_BITS
from sima_kernels.spec.dtypes import BOOL, DType

# The instruction for floats, signed and unsigned integers.
_BINARY = {
    Op.ADD: ("fadd", "add", "add"),
    Op.SUB: ("fsub", "sub", "sub"),
    Op.MUL: ("fmul", "mul", "mul"),
    Op.DIV: ("fdiv", "sdiv", "udiv"),
    Op.REM: ("", "srem", "urem"),
    Op.AND: ("", "and", "and"),
    Op.OR: ("", "or", "or"),
    Op.XOR: ("", "xor", "xor"),
    Op.SHL: ("", "shl", "shl"),
    Op.SHR: ("", "ashr", "lshr"),
    Op.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    Op.LE: ("fcmp ole", "icmp sle", "icmp ule"),
    Op.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    Op.NE: ("fcmp une", "icmp ne", "icmp ne"),
}


def scalar_type(type: DType) -> str:
    if type.is_float and not type.is_narrow_float:
        return "float" if type.bits == 32 else "double"
    return "i1" if type is BOOL else f"i{8 * type.itemsize}"


def compute(b: Builder, op: Op, args: Sequence[Value], given: DType, result: DType) -> Value:
    """A primitive on any CPU. `given` is the type of its last operand."""
    first = args[0]
    match op:
        case Op.SELECT:
            return b.select(*args)
        case Op.CHOOSE:
            chosen = args[-1]
            for number, option in enumerate(args[1:-1]):
                chosen = b.select(b.binary("icmp eq", first, number), option, chosen)
            return chosen
        case Op.BITCAST:
            return b.bitcast(first, scalar_type(result))
        case Op.CONVERT:
            return _convert(b, first, given, result)
        case Op.NEG:
            return b.emit(first.scalar, first.lanes, f"fneg {first}")
        case Op.ABS:
            return b.intrinsic("fabs", first)
        case Op.SQRT:
            return b.intrinsic("sqrt", first)
        case Op.AT_LEAST | Op.AT_MOST | Op.MAXIMUM | Op.MINIMUM:
            return _extreme(b, op, given, *args)
        case Op.REM if given.is_float:
            return _fmod(b, given, *args)
    for_floats, signed, unsigned = _BINARY[op]
    return b.binary(for_floats if given.is_float else signed if given.signed else unsigned, *args)


def _convert(b: Builder, value: Value, source: DType, result: DType) -> Value:
    grows = result.itemsize > source.itemsize or source is BOOL
    if source.is_float and result.is_float:
        op = "fpext" if grows else "fptrunc"
    elif source.is_float:
        op = "fptosi" if result.signed else "fptoui"
    elif result.is_float:
        op = "sitofp" if source.signed else "uitofp"
    else:
        op = ("sext" if source.signed else "zext") if grows else "trunc"
    return b.convert(op, value, scalar_type(result))


def _extreme(b: Builder, op: Op, type: DType, x: Value, y: Value) -> Value:
    which = "max" if op in (Op.AT_LEAST, Op.MAXIMUM) else "min"
    if not type.is_float:
        return b.intrinsic(("s" if type.signed else "u") + which, x, y)

    def pick(first: Value, second: Value) -> Value:
        """The second operand on a tie or a NaN, which x86 has one instruction for."""
        wins = b.binary("fcmp ogt" if which == "max" else "fcmp olt", first, second)
        return b.select(wins, first, second)

    if op in (Op.AT_LEAST, Op.AT_MOST):
        return pick(x, y)
    # The two orders differ only for NaNs and zeros, and merging their bits settles both.
    # The fence stops LLVM from turning the two into integer selects.
    orders = (b.intrinsic("arithmetic.fence", pick(*pair)) for pair in ((x, y), (y, x)))
    one, other = (b.bitcast(each, f"i{type.bits}") for each in orders)
    merged = b.binary("or", one, other)
    if which == "max":
        mixed_signs = b.binary("and", b.binary("xor", one, other), 1 << (type.bits - 1))
        merged = b.binary("xor", merged, mixed_signs)
    return b.bitcast(merged, x.scalar)


def _fmod(b: Builder, type: DType, x: Value, y: Value) -> Value:
    """C's fmod by long division, in which every subtraction is exact."""
    integer, fraction = f"i{type.bits}", (1 << type.mantissa) - 1

    def number(bits: int) -> Value:
        return constant(x.scalar, bits, x.lanes)

    infinity, divisor = (1 << (type.bits - 1)) - 1 - fraction, b.intrinsic("fabs", y)
    size = b.intrinsic("fabs", x)
    defined = b.binary(
        "and",
        b.binary("fcmp olt", size, number(infinity)),
        b.binary("fcmp ogt", divisor, number(0)),
    )
    rest = b.variable(b.select(defined, size, number(infinity | 1 << (type.mantissa - 1))))

    def normalised(value: Value) -> Value:
        """Bits whose exponent field goes on below the normal range."""
        lift = (type.bias + type.mantissa) << type.mantissa
        lifted = b.bitcast(b.binary("fmul", value, number(lift)), integer)
        lowered = b.binary("sub", lifted, type.mantissa << type.mantissa)
        tiny = b.binary("fcmp olt", value, number(fraction + 1))
        return b.select(tiny, lowered, b.bitcast(value, integer))

    divisor_bits = normalised(divisor)
    with b.repeat() as again:
        left = rest.get()
        # Take away the divisor times the largest power of two that fits. That power can be beyond
        # the range of a float, so it is applied in three parts.
        doublings = b.binary("lshr", b.binary("sub", normalised(left), divisor_bits), type.mantissa)
        multiple = divisor
        for _ in range(3):
            some = b.intrinsic("umin", doublings, constant(integer, type.bias, x.lanes))
            power = b.binary("shl", b.binary("add", some, type.bias), type.mantissa)
            multiple = b.binary("fmul", multiple, b.bitcast(power, x.scalar))
            doublings = b.binary("sub", doublings, some)
        active = b.binary("fcmp oge", left, divisor)
        rest.set(b.select(active, b.binary("fsub", left, multiple), left))
        again.set(b.any_lane(active))
    return b.intrinsic("copysign", rest.get(), x)


def check(b: Builder, number: Value, valid: Value, shown: Value, register_bytes: int) -> None:
    """Leave the kernel unless every lane is valid, with `shown` from the first that is not."""
    invalid = merged = b.binary("xor", valid, 1)
    while merged.lanes > register_bytes:  # Testing a register costs NEON far more than merging two.
        half = merged.lanes // 2
        merged = b.binary("or", part(b, merged, 0, half), part(b, merged, half, half))
    with b.when(b.any_lane(merged)):
        if valid.lanes >= 16:  # Or NEON would gather the lanes' bits before it knows of a failure.
            invalid = b.binary("icmp ne", opaque(b, b.convert("sext", invalid, "i8")), 0)
        failed = b.bitcast(invalid, f"i{valid.lanes or 1}", 0)
        shown = b.lane(shown, b.intrinsic("cttz", failed, constant("i1", 1)))
        limit = (1 << (63 - CHECK_BITS)) - 1
        shown = b.intrinsic("smin", shown, constant("i64", limit))
        shown = b.intrinsic("smax", shown, constant("i64", -limit))
        b.ret(b.binary("or", b.binary("shl", shown, CHECK_BITS), number))
