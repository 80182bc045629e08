"""NEON's ways to move bytes between lanes: structured loads and stores, and table lookups."""

from collections.abc import Sequence
from functools import partial, reduce

from sima_kernels.codegen import shuffles
from sima_kernels.codegen.builder import Builder, Value
from sima_kernels.codegen.shortcuts import FLOAT4_VALUES, from_half, opaque

_TBL4 = "llvm.aarch64.neon.tbl4.v16i8"


def deinterleave(b: Builder, count: int, like: Value, pointer: Value) -> list[Value]:
    """`ld3` or `ld4`."""
    name = f"llvm.aarch64.neon.ld{count}.v{like.lanes}{like.scalar}.p0"
    return b.read_by(name, count, like, pointer)


def interleave(b: Builder, vectors: Sequence[Value], pointer: Value) -> None:
    """`st2`, `st3` or `st4`."""
    name = f"llvm.aarch64.neon.st{len(vectors)}.v{vectors[0].lanes}{vectors[0].scalar}.p0"
    b.store_by(name, vectors, pointer)


def permute(
    b: Builder, picks: Value, used: Value, windows: Sequence[Value], earlier: Value
) -> Value:
    """`tbl`, which takes 16 bytes from up to four registers, and gives 0 for a negative pick."""
    assert picks.lanes == 16 * len(windows), "planned for another machine"
    pieces = []
    for k, window in enumerate(windows):
        registers = [shuffles.part(b, window, first, 16) for first in range(0, window.lanes, 16)]
        name = f"llvm.aarch64.neon.tbl{len(registers)}.v16i8"
        piece = b.call(name, *registers, shuffles.part(b, picks, 16 * k, 16))
        # LLVM 20 aborts on a shuffle of two `tbl2` whose picks are not constants.
        pieces.append(opaque(b, piece) if len(registers) == 2 else piece)
    return b.binary("or", earlier, shuffles.join(b, pieces))


def _quarters(b: Builder, plane: Value, codes: Value) -> list[tuple[Value, ...]]:
    """For each 64 entries of a table: their four registers, and the codes counted from there."""
    rows = [b.read("i8", 16, b.offset(plane, first)) for first in range(0, 256, 16)]
    return [(*rows[k : k + 4], b.binary("sub", codes, 16 * k)) for k in range(0, 16, 4)]


def look_up(b: Builder, plane: Value, codes: Value) -> Value:
    """A `tbl` for each quarter of the table, which gives 0 for a code outside it."""

    def register(index: Value) -> Value:
        found = (b.call(_TBL4, *quarter) for quarter in _quarters(b, plane, index))
        return reduce(partial(b.binary, "or"), found)

    return shuffles.by_register(b, 16, register, codes)


def look_up_in_turn(b: Builder, plane: Value, codes: Value) -> Value:
    """`tbx` keeps the lanes that it misses. That saves the `orr`, but a big core takes longer."""

    def register(index: Value) -> Value:
        first, *others = _quarters(b, plane, index)
        found = b.call(_TBL4, *first)
        for quarter in others:
            found = b.call("llvm.aarch64.neon.tbx4.v16i8", found, *quarter)
        return found

    return shuffles.by_register(b, 16, register, codes)


def from_float4(b: Builder, codes: Value) -> Value:
    """A `tbl` for each of the two bytes of a value that are not 0."""

    def register(index: Value) -> Value:
        planes = (b.constants("i8", FLOAT4_VALUES >> shift & 255) for shift in (16, 24))
        low, high = (b.call("llvm.aarch64.neon.tbl1.v16i8", plane, index) for plane in planes)
        halves = b.bitcast(b.shuffle(low, high, [k // 2 + k % 2 * 16 for k in range(32)]), "i16")
        return b.bitcast(b.binary("shl", b.convert("zext", halves, "i32"), 16), "float")

    return shuffles.by_register(b, 16, register, b.binary("and", codes, 15))


def from_float4_by_halves(b: Builder, codes: Value) -> Value:
    """As a float16 a value has one byte that is not 0. Big cores convert those at half the rate."""
    table = b.constants("i8", FLOAT4_VALUES.view("f4").astype("f2").view("u2") >> 8)
    register = partial(b.call, "llvm.aarch64.neon.tbl1.v16i8", table)
    high = shuffles.by_register(b, 16, register, b.binary("and", codes, 15))
    return from_half(b, b.binary("shl", b.convert("zext", high, "i16"), 8))
