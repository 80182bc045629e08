"""The primitives that read the planner's tables: LOOKUP and PERMUTE."""

from collections.abc import Sequence
from functools import partial, reduce

from sima_kernels.codegen import shuffles
from sima_kernels.codegen.builder import Builder, Value, constant
from sima_kernels.codegen.context import Context
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.kernel import Windows


def look_up(context: Context, table: Value, size: int, codes: Value) -> Value:
    """`table` holds 256 results of `size` bytes, then a plane of 256 for each of their bytes.

    A shortcut looks up one plane. It is chosen by the type of the results.
    """
    b = context.b
    if shortcut := context.target.shortcut(Op.LOOKUP, f"i{8 * size}", codes.lanes):
        planes = [shortcut.emit(b, b.offset(table, 256 * (size + k)), codes) for k in range(size)]
        picks = [(plane, lane) for lane in range(codes.lanes) for plane in planes]
        piece = context.kernel.machine.register_bytes
        pieces = [shuffles.assemble(b, picks[k : k + piece]) for k in range(0, len(picks), piece)]
        return b.bitcast(shuffles.join(b, pieces), f"i{8 * size}")
    indices = [b.convert("zext", b.lane(codes, k), "i64") for k in range(codes.lanes or 1)]
    found = [b.read(f"i{8 * size}", 0, b.offset(table, b.binary("mul", i, size))) for i in indices]
    return b.vector(found) if codes.lanes else found[0]


def permute(
    context: Context,
    windows: Windows,
    source: Value,
    starts: Value,
    picks: Value,
    lanes: Sequence[int],
    vector: int,
) -> Value:
    """One of the panel's vectors, whose lengths are `lanes`, as integers."""
    b, piece, size = context.b, context.kernel.machine.shuffle_bytes(1), len(windows.used)
    pieces = [-(-count * size // piece) for count in lanes]
    shortcut = context.target.shortcut(Op.PERMUTE, "i8", windows.size)
    rounds = []
    for number in range(windows.rounds):
        first, count = number * sum(pieces) + sum(pieces[:vector]), pieces[vector]
        offsets = (b.read("i32", 0, b.offset(starts, 4 * (first + k))) for k in range(count))
        addresses = [b.offset(source, b.convert("sext", offset, "i64")) for offset in offsets]
        loaded = [b.read("i8", windows.size, address) for address in addresses]
        picked = b.read("i8", count * piece, b.offset(picks, first * piece))
        if windows.rounds == 1:
            used = b.constants("i1", [windows.used[k % size] for k in range(picked.lanes)])
        else:
            used = b.binary("icmp sge", picked, 0)
        rounds.append((shortcut.emit if shortcut else _byte_by_byte)(b, picked, used, loaded))
    whole = shuffles.part(b, reduce(partial(b.binary, "or"), rounds), 0, lanes[vector] * size)
    return b.bitcast(whole, f"i{8 * size}")


def _byte_by_byte(b: Builder, picks: Value, used: Value, windows: Sequence[Value]) -> Value:
    """What a PERMUTE shortcut does: each piece's bytes from its window, and 0 where not `used`."""
    piece, zeros = picks.lanes // len(windows), constant("i8", 0, picks.lanes)
    safe = b.select(used, picks, zeros)
    found = [b.lane(windows[k // piece], b.lane(safe, k)) for k in range(picks.lanes)]
    return b.select(used, b.vector(found), zeros)
