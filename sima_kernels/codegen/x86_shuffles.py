"""x86's ways to move bytes between lanes: permutations, interleaving and table lookups."""

from collections.abc import Sequence
from functools import partial

from sima_kernels.codegen import shuffles
from sima_kernels.codegen.builder import Builder, Value, constant
from sima_kernels.codegen.shortcuts import FLOAT4_VALUES, opaque


def interleave(b: Builder, vectors: Sequence[Value], pointer: Value) -> None:
    """LLVM knows a short sequence for this, if it sees one shuffle and not its operands."""
    every, lanes = shuffles.join(b, [opaque(b, each) for each in vectors]), vectors[0].lanes
    low, high = (shuffles.part(b, every, first, 2 * lanes) for first in (0, 2 * lanes))
    picks = [channel * lanes + k for k in range(lanes) for channel in range(len(vectors))]
    b.store(b.shuffle(low, high, picks), pointer)


def permute_widely(
    b: Builder, picks: Value, used: Value, windows: Sequence[Value], earlier: Value
) -> Value:
    """Each 64 bytes from a window of 64 or 128."""
    assert picks.lanes == 64 * len(windows), "planned for another machine"
    pieces = []
    for k, window in enumerate(windows):
        indices, low = shuffles.part(b, picks, 64 * k, 64), shuffles.part(b, window, 0, 64)
        if window.lanes == 64:
            pieces.append(b.call("llvm.x86.avx512.permvar.qi.512", low, indices))
        else:
            high = shuffles.part(b, window, 64, 64)
            pieces.append(b.call("llvm.x86.avx512.vpermi2var.qi.512", low, indices, high))
    masks = [shuffles.part(b, used, 64 * k, 64) for k in range(len(pieces))]
    if used.is_constant:
        masks = [opaque(b, mask) for mask in masks]
    rest = [shuffles.part(b, earlier, 64 * k, 64) for k in range(len(pieces))]
    return shuffles.join(b, [b.select(*each) for each in zip(masks, pieces, rest)])


def _shuffle_blocks(widest: int, b: Builder, picks: Value, windows: Sequence[Value]) -> Value:
    """`pshufb`, in which each 16 bytes come from their own window, and a negative pick gives 0."""
    names = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}
    size = min(widest, picks.lanes)
    register = partial(b.call, f"llvm.x86.{names[size]}")
    return shuffles.by_register(b, size, register, shuffles.join(b, windows), picks)


def permute_blocks(
    widest: int, b: Builder, picks: Value, used: Value, windows: Sequence[Value], earlier: Value
) -> Value:
    return b.binary("or", earlier, _shuffle_blocks(widest, b, picks, windows))


def pair_of_bytes(b: Builder, low: Value, high: Value) -> Value:
    """One shuffle for each 16 lanes."""
    used = b.constants("i1", [k % 2 == 0 for k in range(64)])
    both = b.shuffle(low, high, range(2 * low.lanes))
    pieces = []
    for first in range(0, low.lanes, 16):
        picks = [first + k // 4 + (low.lanes if k % 4 == 2 else 0) for k in range(64)]
        hidden = opaque(b, b.constants("i8", picks))
        pieces.append(permute_widely(b, hidden, used, [both], constant("i8", 0, 64)))
    return b.bitcast(shuffles.join(b, pieces), "i32")


def picked_pair(b: Builder, words: Value, places: Value) -> Value:
    """One shuffle for each 16 lanes."""
    used = b.constants("i1", [k % 2 == 0 for k in range(4 * words.lanes)])
    starts = b.constants("i32", [k % 16 * 0x8_0008 for k in range(words.lanes)])
    picks = opaque(b, b.bitcast(b.binary("add", places, starts), "i8"))
    windows = [b.bitcast(shuffles.part(b, words, k, 16), "i8") for k in range(0, words.lanes, 16)]
    return b.bitcast(permute_widely(b, picks, used, windows, constant("i8", 0, used.lanes)), "i32")


def high_halves(b: Builder, value: Value) -> Value:
    """One shuffle for each 32 lanes."""
    picks = opaque(b, b.constants("i16", range(1, 64, 2)))

    def two_registers(both: Value) -> Value:
        low, high = (b.bitcast(shuffles.part(b, both, first, 16), "i16") for first in (0, 16))
        return b.call("llvm.x86.avx512.vpermi2var.hi.512", low, picks, high)

    return shuffles.by_register(b, 128, two_registers, value)


def shifted_to_high_halves(b: Builder, value: Value, bits: Value) -> Value:
    """SHIFTED_TO_SHORT, by moving the wanted bits to the top of each lane."""
    return high_halves(
        b, b.binary("shl", value, b.binary("sub", constant("i32", 16, bits.lanes), bits))
    )


def look_up_widely(b: Builder, plane: Value, codes: Value) -> Value:
    index = shuffles.part(b, codes, 0, 64)
    rows = [b.read("i8", 64, b.offset(plane, 64 * k)) for k in range(4)]
    low, high = (
        b.call("llvm.x86.avx512.vpermi2var.qi.512", rows[k], index, rows[k + 1]) for k in (0, 2)
    )
    return b.select(b.binary("icmp slt", index, 0), high, low)


def look_up_blocks(widest: int, b: Builder, plane: Value, codes: Value) -> Value:
    """A `pshufb` for each row of 16 entries, in which a code that has gone negative gives 0.

    A code so reads every row of its half up to its own. Each row is xored with the one before it,
    and all but the last cancel.
    """
    found = constant("i8", 0, codes.lanes)
    for half in (0, 128):
        index, previous = b.binary("xor", codes, half), constant("i8", 0, 16)
        for first in range(half, half + 128, 16):
            row = b.read("i8", 16, b.offset(plane, first))
            windows = [b.binary("xor", row, previous)] * (codes.lanes // 16)
            found = b.binary("xor", found, _shuffle_blocks(widest, b, index, windows))
            index, previous = b.intrinsic("ssub.sat", index, constant("i8", 16, codes.lanes)), row
    return found


def from_float4_widely(b: Builder, codes: Value) -> Value:
    permute = partial(b.call, "llvm.x86.avx512.permvar.si.512", b.constants("i32", FLOAT4_VALUES))
    return b.bitcast(shuffles.by_register(b, 64, permute, b.convert("zext", codes, "i32")), "float")


def from_float4(b: Builder, codes: Value) -> Value:
    """`vpermd` has room for the eight magnitudes."""
    wide = b.convert("zext", codes, "i32")
    permute = partial(b.call, "llvm.x86.avx2.permd", b.constants("i32", FLOAT4_VALUES[:8]))
    sign = b.binary("and", b.binary("shl", wide, 28), 1 << 31)
    return b.bitcast(b.binary("or", shuffles.by_register(b, 32, permute, wide), sign), "float")


def joined_loads(b: Builder, lanes: Sequence[Value]) -> Value:
    """A masked broadcast loads a lane and puts it in place in one instruction."""
    found, *others = (b.splat(lane, len(lanes)) for lane in lanes)
    for k, other in enumerate(others, 1):
        mask = opaque(b, b.constants("i1", [lane == k for lane in range(64)]))
        found = b.select(shuffles.part(b, mask, 0, len(lanes)), other, found)
    return found
