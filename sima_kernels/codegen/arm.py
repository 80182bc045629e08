"""Shortcuts for aarch64. Every such CPU has NEON."""

from functools import partial

from sima_kernels.codegen import arm_shuffles, shuffles
from sima_kernels.codegen.builder import Builder, Value, constant
from sima_kernels.codegen.shortcuts import (
    ANCHOR,
    Shortcut,
    entries,
    fills,
    flipped_dot,
    from_half,
    intrinsic,
    is_float,
    nearest_code,
    opaque,
    pair_of_tops,
    quotient_code,
    to_half,
    whole_quotient,
    with_other_sign,
    word,
)
from sima_kernels.ir.primitives import Op
from sima_kernels.spec.dtypes import DType

# Stands for a feature in the rows that only small cores such as the A55 gain from.
IN_ORDER = "in-order"
# LLVM has no timings for these, and takes the A57's. The Neoverse N1 is the A76's twin.
_TIMED_AS = dict.fromkeys(("cortex-a76", "cortex-a76ae", "cortex-a77"), "neoverse-n1")


def tuning(cpu: str, features: str, in_order: bool) -> str:
    """Code for any CPU suits the in-order cores, since the others reorder it themselves."""
    if not in_order and cpu != "generic":
        return f'"tune-cpu"="{_TIMED_AS.get(cpu, cpu)}"'
    # A paired load of two registers holds such a core up for longer than two loads do.
    features = ",".join(filter(None, [features, "+disable-ldp"]))
    return f'"tune-cpu"="cortex-a55" "target-features"="{features}"'


def _pair_dot(b: Builder, first: Value, second: Value) -> Value:
    """`smull` on each half of a register, and `addp` on neighbours."""

    def register(x: Value, y: Value) -> Value:
        halves = [
            [shuffles.part(b, b.bitcast(each, "i16"), k, 4) for each in (x, y)] for k in (0, 4)
        ]
        products = (b.call("llvm.aarch64.neon.smull.v4i32", *pair, like=x) for pair in halves)
        return b.call("llvm.aarch64.neon.addp.v4i32", *products)

    return shuffles.by_register(b, 16, register, first, second)


def _neighbour_sum(b: Builder, left: Value, right: Value) -> Value:
    """`uaddlp`. Interleaving the two undoes the shuffles that parted them."""
    both = b.shuffle(left, right, [k // 2 + k % 2 * left.lanes for k in range(2 * left.lanes)])
    add = partial(b.call, "llvm.aarch64.neon.uaddlp.v8i16.v16i8", like=constant("i16", 0, 8))
    return shuffles.by_register(b, 16, add, both)


def _high_product(b: Builder, first: Value, second: Value) -> Value:
    """`sqdmulh` gives the high half of twice the product."""
    doubled = partial(b.call, "llvm.aarch64.neon.sqdmulh.v8i16")
    return b.binary("ashr", shuffles.by_register(b, 16, doubled, first, second), 1)


def _rounded_shift(b: Builder, value: Value, bits: Value) -> Value:
    """`srshr`, which joins a narrowing that follows it."""
    shift = partial(b.call, "llvm.aarch64.neon.srshl.v8i16")
    return shuffles.by_register(b, 16, shift, value, b.binary("mul", bits, -1))


def _sdot(b: Builder, total: Value, *words: Value) -> Value:
    return b.call("llvm.aarch64.neon.sdot.v4i32.v16i8", total, *(b.bitcast(w, "i8") for w in words))


def _word_dot(b: Builder, *operands: Value) -> Value:
    """`sdot` takes signed bytes, so the pixels are flipped, and that is undone once at the end."""

    def register(*parts: Value) -> Value:
        total = excess = constant("i32", 0, 4)
        for digit in (1, 2, 3):
            total, excess = b.binary("shl", total, 8), b.binary("shl", excess, 8)
            for pixels, digits in zip(parts[::4], parts[digit::4]):
                total, excess = flipped_dot(_sdot, b, total, excess, pixels, digits)
        return b.binary("sub", total, excess)

    return shuffles.by_register(b, 16, register, *operands)


def _signed_dot(b: Builder, total: Value, first: Value, second: Value) -> Value:
    """A word that all lanes share is taken by element. LLVM would load it by `ld1r`, which takes
    another instruction for its address."""
    if b.origin(first) == "splat":
        alone = opaque(b, b.shuffle(first, None, [0, None]))
        first, second = second, b.shuffle(alone, None, [0] * total.lanes)
    return shuffles.by_register(b, 16, partial(_sdot, b), total, first, second)


def _centred(b: Builder, code: Value, zero_point: Value) -> Value:
    """The addition joins the widening, and no conversion is left: the A76 has half their rate."""
    anchor = constant("float", ANCHOR, code.lanes)
    anchored = b.bitcast(b.binary("add", code, ANCHOR), "float")
    return b.binary("fsub", anchored, b.binary("fadd", zero_point, anchor))


def _centred_as_integers(b: Builder, code: Value, zero_point: Value) -> Value:
    """The subtraction joins the widening, which leaves a small core less to wait for."""
    difference = b.binary("sub", code, b.convert("fptosi", zero_point, "i32"))
    return b.convert("sitofp", difference, "float")


def _select(b: Builder, condition: Value, chosen: Value, other: Value) -> Value:
    """Or LLVM makes `x if x > 0 else 0` an `fmaxnm`, which passes a signalling NaN on."""

    def fenced(value: Value) -> Value:
        return value if value.is_constant else b.intrinsic("arithmetic.fence", value)

    # A NaN fails a plain comparison, so `0 if x < 0 else x` keeps it, and may become an `fmax`.
    is_plain = b.origin(condition) == "fcmp"
    return b.select(condition, fenced(chosen), other if is_plain else fenced(other))


def _clamped(b: Builder, value: Value, low: Value, high: Value) -> Value:
    """`fmin` comes first, since it turns any NaN into the quiet kind that `fmaxnm` drops."""
    return b.intrinsic("maxnum", b.intrinsic("minimum", value, high), low)


def _saturate(last: str, b: Builder, value: Value) -> Value:
    while value.bits > 8:
        name, scalar = last if value.bits == 16 else "sqxtn", f"i{value.bits // 2}"
        half = constant(scalar, 0, 128 // value.bits)
        narrow = partial(b.call, f"llvm.aarch64.neon.{name}.v{half.lanes}{scalar}", like=half)
        value = shuffles.by_register(b, 16, narrow, value)
    return value


def _to_bfloat16(b: Builder, value: Value) -> Value:
    """On the two halves of each float, of which a register holds twice as many."""
    halves = b.bitcast(value, "i16")
    low, high = (b.shuffle(halves, None, range(k, halves.lanes, 2)) for k in (0, 1))
    is_even = b.binary("and", b.binary("xor", high, -1), 1)
    rounded = b.binary("add", high, b.binary("lshr", b.intrinsic("usub.sat", low, is_even), 15))
    is_number = b.binary("fcmp ord", value, value)
    return b.select(is_number, rounded, constant("i16", 0x7FC0, value.lanes))


def _pairwise(b: Builder, op: Op, type: DType, value: Value) -> Value:
    """`addp`, `smaxp` and their like, which halve two registers into one."""
    kind = "f" if type.is_float else "s" if type.signed else "u"
    name = {Op.ADD: "add", Op.MAXIMUM: f"{kind}max", Op.MINIMUM: f"{kind}min"}[op]
    lanes = 128 // value.bits
    suffix = f"v{lanes}{'f' if type.is_float else 'i'}{value.bits}"

    def two_registers(both: Value) -> Value:
        halves = (shuffles.part(b, both, first, lanes) for first in (0, lanes))
        return b.call(f"llvm.aarch64.neon.{name}p.{suffix}", *halves)

    filled = b.shuffle(value, None, [k % value.lanes for k in range(max(value.lanes, 2 * lanes))])
    return shuffles.by_register(b, 32, two_registers, filled)


SHORTCUTS = (
    # LLVM aborts on a lone half that is put together from two bytes.
    Shortcut(Op.FROM_HALF, "neon", from_half, fills(4)),
    Shortcut(Op.TO_HALF, "neon", to_half),
    Shortcut(Op.NEAREST_WHOLE, "neon", intrinsic("roundeven")),
    Shortcut(Op.FLOOR, "neon", intrinsic("floor")),
    Shortcut(Op.MULTIPLY_ADD, "neon", intrinsic("fma")),
    Shortcut(Op.PRODUCT_ERROR, "neon", intrinsic("fma")),
    Shortcut(Op.WHOLE_QUOTIENT, "neon", whole_quotient),
    Shortcut(Op.AT_LEAST, "neon", intrinsic("maximumnum"), is_float),
    Shortcut(Op.AT_MOST, "neon", intrinsic("minimumnum"), is_float),
    Shortcut(Op.SELECT, "neon", _select, is_float),
    Shortcut(Op.MAXIMUM, "neon", intrinsic("maximum"), is_float),
    Shortcut(Op.MINIMUM, "neon", intrinsic("minimum"), is_float),
    Shortcut(Op.TO_BFLOAT16, "neon", _to_bfloat16, fills(32)),
    Shortcut(Op.CENTRED, IN_ORDER, _centred_as_integers, fills(16)),
    Shortcut(Op.CENTRED, "neon", _centred, fills(16)),
    Shortcut(Op.NEAREST_CODE, "neon", partial(nearest_code, _clamped)),
    Shortcut(Op.QUOTIENT_CODE, "neon", partial(quotient_code, _clamped)),
    Shortcut(Op.BLOCK_QUOTIENT_CODE, "neon", partial(quotient_code, _clamped)),
    Shortcut(Op.TO_INT8, "neon", partial(_saturate, "sqxtn"), fills(32)),
    Shortcut(Op.TO_UINT8, "neon", partial(_saturate, "sqxtun"), fills(32)),
    Shortcut(Op.DEINTERLEAVE, "neon", arm_shuffles.deinterleave),
    Shortcut(Op.INTERLEAVE, "neon", arm_shuffles.interleave),
    Shortcut(Op.PAIRWISE, "neon", _pairwise, lambda scalar, _: scalar not in ("i1", "i64")),
    Shortcut(Op.PAIR_DOT, "neon", _pair_dot, fills(16)),
    Shortcut(Op.PAIR_OF_TOPS, "neon", partial(pair_of_tops, blends=False), fills(16)),
    Shortcut(Op.NEIGHBOUR_SUM, "neon", _neighbour_sum, fills(16)),
    Shortcut(Op.HIGH_PRODUCT, "neon", _high_product, fills(16)),
    Shortcut(Op.ROUNDED_SHIFT, "neon", _rounded_shift, fills(16)),
    Shortcut(Op.SHORT_TO_UINT8, "neon", partial(_saturate, "sqxtun"), fills(16)),
    Shortcut(Op.WORD_DOT, "dotprod", _word_dot, fills(16)),
    Shortcut(Op.WORD, "neon", word, fills(4)),
    Shortcut(Op.SIGNED_DOT, "dotprod", _signed_dot, fills(16)),
    Shortcut(Op.MIXED_DOT, "dotprod", with_other_sign(_signed_dot), fills(16)),
    Shortcut(Op.FROM_FLOAT4, IN_ORDER, arm_shuffles.from_float4_by_halves, fills(16)),
    Shortcut(Op.FROM_FLOAT4, "neon", arm_shuffles.from_float4, fills(16)),
    Shortcut(Op.PERMUTE, "neon", arm_shuffles.permute),
    Shortcut(Op.LOOKUP, IN_ORDER, arm_shuffles.look_up_in_turn, entries(2, least_lanes=16)),
    Shortcut(Op.LOOKUP, "neon", arm_shuffles.look_up, entries(2, least_lanes=16)),
)

# As in x86.py, the features of a CPU that is known only by name show in how it compiles this.
PROBE = """
define i32 @probe(<16 x i8> %bytes) {
  %wide = sext <16 x i8> %bytes to <16 x i32>
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %wide)
  ret i32 %sum
}
"""
SIGNS = {"dotprod": r"sdot"}
