"""The primitives as LLVM instructions, for any number of lanes. None of them calls a library."""

from collections.abc import Sequence

from sima_kernels.codegen import shuffles
from sima_kernels.codegen.builder import Builder, Value, constant
from sima_kernels.codegen.target import Target
from sima_kernels.spec.dtypes import BOOL, DType

# The instruction for floats, signed and unsigned integers.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}


def scalar_type(type: DType) -> str:
    if type.is_float and not type.is_narrow_float:
        return "float" if type.bits == 32 else "double"
    return "i1" if type is BOOL else f"i{8 * type.itemsize}"


def compute(
    b: Builder, target: Target, op: str, args: Sequence[Value], given: DType, result: DType
) -> Value:
    """`given` is the type of the last operand."""
    first = args[0]
    if op == "select":
        return b.select(*args)
    if op == "bitcast":
        return b.bitcast(first, scalar_type(result))
    if op == "convert":
        return _convert(b, first, given, result)
    if op == "neg":
        return b.emit(*first[:2], f"fneg {first}")
    if op in ("abs", "sqrt"):
        return b.intrinsic({"abs": "fabs"}.get(op, op), first)
    if op in ("at_least", "at_most", "maximum", "minimum"):
        return _extreme(b, target, op, given, *args)
    if op == "rem" and given.is_float:
        return _fmod(b, given, *args)
    return b.binary(_BINARY[op][0 if given.is_float else 1 if given.signed else 2], *args)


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


def _extreme(b: Builder, target: Target, op: str, type: DType, x: Value, y: Value) -> Value:
    which = "max" if op in ("at_least", "maximum") else "min"
    if not type.is_float:
        return b.intrinsic(("s" if type.signed else "u") + which, x, y)
    clamps = op.startswith("at_")
    if target.is_arm:
        return b.intrinsic(which + "num" if clamps else op, x, y)

    def native(first: Value, second: Value) -> Value:
        """x86's instruction, which gives the second operand on a tie or a NaN."""
        wins = b.binary("fcmp ogt" if which == "max" else "fcmp olt", first, second)
        return b.select(wins, first, second)

    if clamps:
        return native(x, y)
    # The two orders differ only for NaNs and zeros, and merging their bits settles both.
    # The fence stops LLVM from turning the two into integer selects.
    orders = (b.intrinsic("arithmetic.fence", native(*pair)) for pair in ((x, y), (y, x)))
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
        again.set(b.binary("icmp ne", b.bitcast(active, f"i{max(x.lanes, 1)}", 0), 0))
    return b.intrinsic("copysign", rest.get(), x)


def convert_half(b: Builder, value: Value, result: DType) -> Value:
    if result.is_narrow_float:
        return b.bitcast(b.convert("fptrunc", value, "half"), "i16")
    return b.convert("fpext", b.bitcast(value, "half"), "float")


def scale(b: Builder, value: Value, exponent: Value) -> Value:
    """`value * 2**exponent` with one rounding, by AVX-512's instruction."""
    count = 512 // value.bits
    name = f"llvm.x86.avx512.mask.scalef.p{'s' if value.bits == 32 else 'd'}.512"
    every_lane, current_rounding = constant(f"i{count}", -1), constant("i32", 4)
    pieces = []
    for first in range(0, value.lanes, count):
        x, k = (shuffles.part(b, each, first, count) for each in (value, exponent))
        pieces.append(b.call(name, x, k, x, every_lane, current_rounding))
    return shuffles.join(b, pieces)
