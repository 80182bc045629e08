"""Shortcuts for x86-64."""

from functools import partial

from sima_kernels.codegen import shuffles, x86_packs, x86_shuffles
from sima_kernels.codegen.builder import Builder, Value, constant
from sima_kernels.codegen.shortcuts import (
    Shortcut,
    clamped_by_selects,
    entries,
    fills,
    from_end,
    from_half,
    intrinsic,
    is_float,
    is_scalar,
    opaque,
    pair_of_tops,
    quotient_code,
    to_half,
    whole_quotient,
    with_other_sign,
    word,
)
from sima_kernels.ir.primitives import Op

# Without realigning the stack, a spilled register may cross a page, which can triple a loop's time.
TUNING = '"min-legal-vector-width"="512" "prefer-vector-width"="512" "stackrealign"'
# LLVM would shuffle with AMD's `insertq`, which makes a loop of AVX code ten times as slow.
UNWANTED = "-sse4a"
_CURRENT_ROUNDING = constant("i32", 4)
_ONE = 0x3FF0_0000_0000_0000
_QUIET_NAN = {"float": 0x7FC0_0000, "double": 0x7FF8_0000_0000_0000}


def _suffix(value: Value) -> str:
    return f"p{'s' if value.bits == 32 else 'd'}.{value.lanes * value.bits}"


def _every_lane(value: Value) -> Value:
    return constant(f"i{max(value.lanes, 8)}", -1)


def _scale(b: Builder, value: Value, exponent: Value) -> Value:
    def register(x: Value, k: Value) -> Value:
        name = f"llvm.x86.avx512.mask.scalef.{_suffix(x)}"
        return b.call(name, x, k, x, _every_lane(x), _CURRENT_ROUNDING)

    return shuffles.by_register(b, 64, register, value, exponent)


def _extreme(selector: int, b: Builder, first: Value, second: Value) -> Value:
    """`vrange` orders the zeros as IEEE 754 does, but passes over a NaN."""

    def register(x: Value, y: Value) -> Value:
        name, nan = f"llvm.x86.avx512.mask.range.{_suffix(x)}", _QUIET_NAN[x.scalar]
        rounding = [_CURRENT_ROUNDING] if x.lanes * x.bits == 512 else []
        chosen = b.call(name, x, y, constant("i32", selector), x, _every_lane(x), *rounding)
        return b.select(b.binary("fcmp ord", x, y), chosen, constant(x.scalar, nan, x.lanes))

    return shuffles.by_register(b, min(first.lanes * first.bits // 8, 64), register, first, second)


def _on_halfwords(name: str, size: int, b: Builder, first: Value, second: Value) -> Value:
    """An intrinsic of two vectors of 16-bit lanes, for each register of `size` bytes."""

    def register(x: Value, y: Value) -> Value:
        return b.call(name, b.bitcast(x, "i16"), b.bitcast(y, "i16"), like=x)

    return shuffles.by_register(b, size, register, first, second)


def _wide_upper_product(b: Builder, first: Value, second: Value) -> Value:
    """`pmuludq` on the even lanes and on the odd ones where they lie, so that none is widened."""
    x, y, lanes = b.bitcast(first, "i64"), b.bitcast(second, "i64"), first.lanes
    even = b.binary("mul", b.binary("and", x, 0xFFFF_FFFF), b.binary("and", y, 0xFFFF_FFFF))
    odd = b.binary("mul", b.binary("lshr", x, 32), b.binary("lshr", y, 32))
    upper_halves = [lanes + k if k % 2 else k + 1 for k in range(lanes)]
    return b.shuffle(b.bitcast(even, "i32"), b.bitcast(odd, "i32"), upper_halves)


def _byte_quotient(name: str, size: int, b: Builder, first: Value, multiplier: Value) -> Value:
    """`pmulhuw` on the even bytes and on the odd ones where they lie, so that none is shuffled."""

    def quotient(low_bytes: Value, start: int) -> Value:
        own = b.shuffle(multiplier, None, range(start, multiplier.lanes, 2))
        return _on_halfwords(name, size, b, b.binary("add", low_bytes, 1), own)

    pairs = b.bitcast(first, "i16")
    even, odd = quotient(b.binary("and", pairs, 0xFF), 0), quotient(b.binary("lshr", pairs, 8), 1)
    return b.bitcast(b.binary("or", even, b.binary("shl", odd, 8)), "i8")


def _rounded_shift(name: str, size: int, b: Builder, value: Value, bits: Value) -> Value:
    """`pmulhrsw` divides a product by 2**15, and rounds halves up."""
    factor = b.binary("lshr", constant("i16", -(1 << 15), bits.lanes), bits)
    return _on_halfwords(f"llvm.x86.{name}", size, b, value, factor)


def _word_dot(size: int, b: Builder, *operands: Value) -> Value:
    """`vpdpbusd` for each digit of the weights, in three sums that do not wait for each other."""

    def register(*parts: Value) -> Value:
        zero = total = constant("i32", 0, size // 4)
        for digit in (1, 2, 3):
            dot = zero
            for pixels, digits in zip(parts[::4], parts[digit::4]):
                dot = _mixed_dot(size, b, dot, pixels, digits)
            total = b.binary("add", b.binary("shl", total, 8), dot)
        return total

    return shuffles.by_register(b, size, register, *operands)


def _top_dot(name: str, size: int, b: Builder, *operands: Value) -> Value:
    """`pmaddubsw`. Its sums may wrap, since the result keeps only 16 of their bits."""

    def register(*parts: Value) -> Value:
        zero = total = constant("i16", 0, size // 2)
        for pair in zip(parts[::2], parts[1::2]):
            products = b.call(name, *(b.bitcast(each, "i8") for each in pair), like=zero)
            total = b.binary("add", total, products)
        halves = b.bitcast(total, "i32")
        return b.binary("and", b.binary("add", halves, b.binary("shl", halves, 16)), 0xFFFF_0000)

    return shuffles.by_register(b, size, register, *operands)


def _mixed_dot(widest: int, b: Builder, *operands: Value) -> Value:
    size = min(widest, 4 * operands[0].lanes)
    register = partial(b.call, f"llvm.x86.avx512.vpdpbusd.{8 * size}")
    return shuffles.by_register(b, size, register, *operands)


def _dot_by_pairs(b: Builder, total: Value, first: Value, second: Value) -> Value:
    """Without VNNI: 16-bit shifts widen the even bytes and the odd ones for `pmaddwd`."""

    def widened(word: Value) -> list[Value]:
        halves = b.bitcast(word, "i16")
        both = b.binary("shl", halves, 8), halves
        return [b.bitcast(b.binary("ashr", each, 8), "i32") for each in both]

    for pair in zip(widened(first), widened(second)):
        total = b.binary("add", total, _on_halfwords("llvm.x86.avx2.pmadd.wd", 32, b, *pair))
    return total


def _sum_by_fma(b: Builder, total: Value, value: Value) -> Value:
    """On the multipliers, which AMD's cores have beside their adders."""
    return b.intrinsic("fma", value, opaque(b, constant("double", _ONE, value.lanes)), total)


def _to_half_in_registers(b: Builder, value: Value) -> Value:
    """Two results share a store. Converting straight into memory takes a Zen twice as long."""
    return shuffles.by_register(b, 64, lambda both: opaque(b, to_half(b, both)), value)


def _select(b: Builder, condition: Value, *options: Value) -> Value:
    """Keeps bit logic out of a masked instruction, where LLVM up to 22.1.0 gets it wrong.

    https://github.com/llvm/llvm-project/issues/157929
    """

    def fenced(value: Value) -> Value:
        if value.bits < 32 or b.origin(value) not in ("or", "xor", "add", "copysign"):
            return value
        as_float = b.bitcast(value, "float" if value.bits == 32 else "double")
        return b.bitcast(b.intrinsic("arithmetic.fence", as_float), value.scalar)

    return b.select(condition, *map(fenced, options))


def _on_all_lanes(name: str, b: Builder, first: Value, second: Value) -> Value:
    """Hides the result, so that LLVM computes every lane of it.

    LLVM 22 aborts if it keeps only a few, where an operand was widened from a float's bits. A sum
    of integers counts as that, since `opaque` passes it through floats.
    """
    return opaque(b, b.binary(name, first, second))


def _wide_words(scalar: str, lanes: int) -> bool:
    return scalar == "i64" and lanes >= 8


def _float_vectors(scalar: str, lanes: int) -> bool:
    return is_float(scalar, lanes) and fills(16)(scalar, lanes)


def _wide_bytes(scalar: str, lanes: int) -> bool:
    return scalar == "i8" and lanes >= 32


def _eight_words(scalar: str, lanes: int) -> bool:
    return scalar == "i64" and lanes == 8


def _blocks(scalar: str, lanes: int) -> bool:
    return lanes == 16


SHORTCUTS = (
    Shortcut(Op.FROM_HALF, "f16c", from_half),
    Shortcut(Op.TO_HALF, "f16c", _to_half_in_registers, fills(64)),
    Shortcut(Op.TO_HALF, "f16c", to_half),
    Shortcut(Op.MULTIPLY_ADD, "fma", intrinsic("fma")),
    Shortcut(Op.PRODUCT_ERROR, "fma", intrinsic("fma")),
    Shortcut(Op.NEAREST_WHOLE, "avx2", intrinsic("roundeven")),
    Shortcut(Op.FLOOR, "avx2", intrinsic("floor")),
    Shortcut(Op.WHOLE_QUOTIENT, "fma", whole_quotient),
    Shortcut(Op.SUM_BY_FMA, "fma", _sum_by_fma, fills(32)),
    Shortcut(Op.SCALE, "avx512bw", _scale, fills(64)),
    Shortcut(Op.MAXIMUM, "avx512bw", partial(_extreme, 0b0101), _float_vectors),
    Shortcut(Op.MINIMUM, "avx512bw", partial(_extreme, 0b0100), _float_vectors),
    Shortcut(Op.TO_INT8, "avx512bw", partial(x86_packs.saturate, "s", 64), fills(256)),
    Shortcut(Op.TO_INT8, "avx2", partial(x86_packs.saturate, "s", 32), fills(128)),
    Shortcut(Op.TO_UINT8, "avx512bw", partial(x86_packs.saturate, "u", 64), fills(256)),
    Shortcut(Op.TO_UINT8, "avx2", partial(x86_packs.saturate, "u", 32), fills(128)),
    Shortcut(Op.SHORT_TO_UINT8, "avx512bw", x86_packs.short_to_uint8, fills(128)),
    Shortcut(Op.INTERLEAVE, "avx2", x86_shuffles.interleave, _wide_bytes),
    Shortcut(Op.JOINED_LOADS, "avx512bw", x86_shuffles.joined_loads, _eight_words),
    Shortcut(Op.HIGH_HALF, "avx512bw", x86_shuffles.high_halves, fills(128)),
    *(
        Shortcut(Op.ROUNDED_SHIFT, feature, partial(_rounded_shift, name, size), fills(size))
        for feature, name, size in (
            ("avx512bw", "avx512.pmul.hr.sw.512", 64),
            ("avx2", "avx2.pmul.hr.sw", 32),
            ("ssse3", "ssse3.pmul.hr.sw.128", 16),
        )
    ),
    Shortcut(Op.SHIFTED_TO_SHORT, "avx512bw", x86_shuffles.shifted_to_high_halves, fills(128)),
    Shortcut(Op.SHIFTED_TO_SHORT, "sse2", x86_packs.shifted_to_short, fills(16)),
    Shortcut(Op.PAIR_OF_TOPS, "sse2", partial(pair_of_tops, blends=True), fills(16)),
    Shortcut(Op.PAIR_OF_BYTES, "avx512vbmi", x86_shuffles.pair_of_bytes, fills(32)),
    Shortcut(Op.PICKED_PAIR, "avx512vbmi", x86_shuffles.picked_pair, fills(64)),
    Shortcut(Op.FROM_END, "sse2", from_end, is_scalar),
    Shortcut(Op.SELECT, "avx512bw", _select, fills(1)),
    Shortcut(Op.MUL, "avx512bw", partial(_on_all_lanes, "mul"), _wide_words),
    Shortcut(Op.SHL, "avx512bw", partial(_on_all_lanes, "shl"), _wide_words),
    Shortcut(
        Op.PAIR_DOT,
        "avx512bw",
        partial(_on_halfwords, "llvm.x86.avx512.pmaddw.d.512", 64),
        fills(64),
    ),
    Shortcut(Op.PAIR_DOT, "avx2", partial(_on_halfwords, "llvm.x86.avx2.pmadd.wd", 32), fills(32)),
    Shortcut(Op.PAIR_DOT, "sse2", partial(_on_halfwords, "llvm.x86.sse2.pmadd.wd", 16), fills(16)),
    Shortcut(
        Op.UPPER_PRODUCT,
        "avx512bw",
        partial(_on_halfwords, "llvm.x86.avx512.pmulhu.w.512", 64),
        fills(64),
    ),
    Shortcut(
        Op.UPPER_PRODUCT, "avx2", partial(_on_halfwords, "llvm.x86.avx2.pmulhu.w", 32), fills(32)
    ),
    Shortcut(
        Op.UPPER_PRODUCT, "sse2", partial(_on_halfwords, "llvm.x86.sse2.pmulhu.w", 16), fills(16)
    ),
    Shortcut(
        Op.BYTE_QUOTIENT,
        "avx512bw",
        partial(_byte_quotient, "llvm.x86.avx512.pmulhu.w.512", 64),
        fills(128),
    ),
    Shortcut(
        Op.BYTE_QUOTIENT, "avx2", partial(_byte_quotient, "llvm.x86.avx2.pmulhu.w", 32), fills(64)
    ),
    Shortcut(
        Op.BYTE_QUOTIENT, "sse2", partial(_byte_quotient, "llvm.x86.sse2.pmulhu.w", 16), fills(32)
    ),
    Shortcut(Op.WIDE_UPPER_PRODUCT, "sse2", _wide_upper_product, fills(16)),
    Shortcut(Op.WORD_DOT, "avx512vnni", partial(_word_dot, 64), fills(64)),
    Shortcut(Op.WORD_DOT, "avxvnni", partial(_word_dot, 32), fills(32)),
    Shortcut(
        Op.TOP_DOT, "avx512bw", partial(_top_dot, "llvm.x86.avx512.pmaddubs.w.512", 64), fills(64)
    ),
    Shortcut(Op.TOP_DOT, "avx2", partial(_top_dot, "llvm.x86.avx2.pmadd.ub.sw", 32), fills(32)),
    Shortcut(Op.WORD, "sse2", word, fills(4)),
    Shortcut(Op.MASKED_STORE, "avx512bw", Builder.store_some, fills(16)),
    Shortcut(Op.MIXED_DOT, "avx512vnni", partial(_mixed_dot, 64), fills(16)),
    Shortcut(Op.MIXED_DOT, "avxvnni", partial(_mixed_dot, 32), fills(16)),
    Shortcut(Op.SIGNED_DOT, "avx512vnni", with_other_sign(partial(_mixed_dot, 64)), fills(16)),
    Shortcut(Op.SIGNED_DOT, "avxvnni", with_other_sign(partial(_mixed_dot, 32)), fills(16)),
    Shortcut(Op.SIGNED_DOT, "avx2", _dot_by_pairs, fills(32)),
    Shortcut(Op.QUOTIENT_CODE, "avx512bw", partial(quotient_code, clamped_by_selects)),
    Shortcut(Op.QUOTIENT_CODE, "avx2+fma", x86_packs.packed_quotient_code, _wide_bytes),
    Shortcut(Op.QUOTIENT_CODE, "fma", partial(quotient_code, clamped_by_selects)),
    Shortcut(Op.FROM_FLOAT4, "avx512bw", x86_shuffles.from_float4_widely, fills(16)),
    Shortcut(Op.FROM_FLOAT4, "avx2", x86_shuffles.from_float4, fills(8)),
    Shortcut(Op.PERMUTE, "avx512vbmi", x86_shuffles.permute_widely, fills(64)),
    Shortcut(Op.PERMUTE, "avx512bw", partial(x86_shuffles.permute_blocks, 64), _blocks),
    Shortcut(Op.PERMUTE, "avx2", partial(x86_shuffles.permute_blocks, 32), _blocks),
    Shortcut(Op.PERMUTE, "ssse3", partial(x86_shuffles.permute_blocks, 16), _blocks),
    Shortcut(Op.LOOKUP, "avx512vbmi", x86_shuffles.look_up_widely, entries(4, least_lanes=8)),
    Shortcut(
        Op.LOOKUP, "avx512bw", partial(x86_shuffles.look_up_blocks, 64), entries(1, least_lanes=16)
    ),
    Shortcut(
        Op.LOOKUP, "avx2", partial(x86_shuffles.look_up_blocks, 32), entries(1, least_lanes=16)
    ),
    Shortcut(
        Op.LOOKUP, "ssse3", partial(x86_shuffles.look_up_blocks, 16), entries(1, least_lanes=16)
    ),
)

# LLVM does not list the features of a CPU that is known only by name. They show in how it compiles
# this function.
PROBE = """
define void @probe(ptr %p, ptr %q, ptr %r, ptr %s) "min-legal-vector-width"="512" {
  %a = load <64 x i8>, ptr %p
  %sum = add <64 x i8> %a, splat (i8 3)
  store <64 x i8> %sum, ptr %p
  %b = load <64 x i8>, ptr %q
  %moved = shufflevector <64 x i8> %b, <64 x i8> poison, <64 x i32> <MASK>
  store <64 x i8> %moved, ptr %q
  %half = load <8 x half>, ptr %r
  %wide = fpext <8 x half> %half to <8 x float>
  store <8 x float> %wide, ptr %r
  %x = load float, ptr %s
  %fused = call float @llvm.fma.f32(float %x, float %x, float %x)
  store float %fused, ptr %s
  ret void
}

define i32 @dots(<64 x i8> %a, <64 x i8> %b) "min-legal-vector-width"="512" {
  %unsigned = zext <64 x i8> %a to <64 x i32>
  %signed = sext <64 x i8> %b to <64 x i32>
  %products = mul <64 x i32> %unsigned, %signed
  %sum = call i32 @llvm.vector.reduce.add.v64i32(<64 x i32> %products)
  ret i32 %sum
}
""".replace("MASK", ", ".join(f"i32 {k * 37 % 64}" for k in range(64)))
SIGNS = {
    "sse2": r"paddb",
    "ssse3": r"pshufb|vpermb|vpperm",
    "avx2": r"vpaddb.*%[yz]mm",
    "avx512bw": r"vpaddb.*%zmm",
    "avx512vbmi": r"vpermb",
    "avx512vnni": r"vpdpbusd.*%zmm",
    "avxvnni": r"\{vex\}\s+vpdpbusd",
    "f16c": r"vcvtph2ps",
    "fma": r"vfmadd",
}
