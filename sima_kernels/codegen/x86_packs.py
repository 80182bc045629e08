"""x86's ways to narrow integers with saturation.

A pack works within each 16 bytes. LLVM puts the lanes back in order after every one, where a single
shuffle at the end will do.
"""

from sima_kernels.codegen import shuffles
from sima_kernels.codegen.builder import Builder, Value, constant
from sima_kernels.codegen.shortcuts import clamped_by_selects, corrected_quotient, quotient_code

# A bound up to this leaves an int16 room for every code beyond it.
_SHORT_BOUND = 0x46F0_0000  # 30,720 as a float32


def _pack(b: Builder, name: str, low: Value, high: Value) -> Value:
    """Two registers as one, with lanes half as wide. Their blocks of 16 bytes take turns."""
    name = f"avx512.{name}.512" if low.lanes * low.bits == 512 else f"avx2.{name}"
    like = constant(f"i{low.bits // 2}", 0, 2 * low.lanes)
    return b.call(f"llvm.x86.{name}", low, high, like=like)


def _registers(b: Builder, value: Value, count: int) -> list[Value]:
    lanes = value.lanes // count
    return [shuffles.part(b, value, first, lanes) for first in range(0, value.lanes, lanes)]


def _as_shorts(b: Builder, four_registers: Value) -> list[Value]:
    registers = _registers(b, four_registers, 4)
    return [_pack(b, "packssdw", *registers[:2]), _pack(b, "packssdw", *registers[2:])]


def _as_bytes(b: Builder, sign: str, shorts: list[Value]) -> Value:
    """After two rounds of packs, each block has four lanes of each of the four registers."""
    fours = b.bitcast(_pack(b, f"pack{sign}swb", *shorts), "i32")
    blocks = fours.lanes // 4
    picks = [k % blocks * 4 + k // blocks for k in range(fours.lanes)]
    return b.bitcast(b.shuffle(fours, None, picks), "i8")


def saturate(sign: str, size: int, b: Builder, value: Value) -> Value:
    """Four registers of `size` bytes by three packs and a shuffle."""
    return shuffles.by_register(b, 4 * size, lambda x: _as_bytes(b, sign, _as_shorts(b, x)), value)


def short_to_uint8(b: Builder, value: Value) -> Value:
    """64 lanes by a pack and a shuffle, where LLVM would take five instructions."""

    def two_registers(both: Value) -> Value:
        packed = _pack(b, "packuswb", *_registers(b, both, 2))
        return b.shuffle(packed, None, [k // 8 % 4 * 16 + k // 32 * 8 + k % 8 for k in range(64)])

    return shuffles.by_register(b, 128, two_registers, value)


def shifted_to_short(b: Builder, value: Value, bits: Value) -> Value:
    """The clamp changes nothing, but lets LLVM narrow by a pack alone."""
    least, most = (constant("i32", bound, value.lanes) for bound in (-0x8000, 0x7FFF))
    raised = b.intrinsic("smax", b.binary("ashr", value, bits), least)
    return b.convert("trunc", b.intrinsic("smin", raised, most), "i16")


def packed_quotient_code(b: Builder, *operands: Value) -> Value:
    """QUOTIENT_CODE with no clamp from below. A NaN or an overflow converts to the least int32.

    The last pack raises what is negative to 0, so codes pass through it counted from the lowest.
    With a zero point so far off that an int16 cannot hold those, both bounds are clamped after all.
    """

    def four_registers(x: Value, divisor: Value, low: Value, high: Value, zero: Value) -> Value:
        most = b.binary("fmul", high, divisor)
        lowered = b.select(b.binary("fcmp olt", most, x), most, x)
        *first, last = zip(_registers(b, lowered, 4), _registers(b, divisor, 4))
        # The divider works beside the multipliers, and has time for one register in four.
        parts = [*(corrected_quotient(b, *each) for each in first), b.binary("fdiv", *last)]
        quotient = shuffles.join(b, parts)
        whole, least = (shuffles.by_register(b, 32, nearest, each) for each in (quotient, low))
        pairs = zip(_as_shorts(b, whole), _as_shorts(b, least))
        above_least = _as_bytes(b, "u", [b.intrinsic("ssub.sat", *pair) for pair in pairs])
        return b.binary("add", above_least, b.binary("add", b.convert("trunc", least, "i8"), zero))

    def nearest(register: Value) -> Value:
        return b.call("llvm.x86.avx.cvt.ps2dq.256", register, like=constant("i32", 0, 8))

    codes, low = b.variable(shuffles.by_register(b, 128, four_registers, *operands)), operands[2]
    bound = constant("float", _SHORT_BOUND, low.lanes)
    with b.when(b.any_lane(b.binary("fcmp ogt", b.intrinsic("fabs", low), bound))):
        codes.set(quotient_code(clamped_by_selects, b, *operands))
    return codes.get()
