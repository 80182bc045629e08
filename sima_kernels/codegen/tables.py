"""The primitives that shuffle bytes by values in registers: LOOKUP, PERMUTE and PICK."""

from collections.abc import Mapping, Sequence
from functools import partial

from sima_kernels.codegen import shuffles
from sima_kernels.codegen.builder import Builder, Value, constant
from sima_kernels.codegen.context import Context
from sima_kernels.codegen.footprints import Vector, prefetch
from sima_kernels.codegen.loads import Loader
from sima_kernels.codegen.shortcuts import in_own_register
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.costs import CACHE_LINE
from sima_kernels.planner.kernel import Windows
from sima_kernels.planner.schedule import power_above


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
    indices = [b.convert("zext", code, "i64") for code in _one_by_one(context, codes)]
    found = [b.read(f"i{8 * size}", 0, b.offset(table, b.binary("mul", i, size))) for i in indices]
    return b.vector(found) if codes.lanes else found[0]


def _one_by_one(context: Context, codes: Value) -> list[Value]:
    """Bytes leave a vector in fours, which the idle integer units split.

    An out-of-order Arm core moves each byte out sooner than it splits it.
    """
    b, gains = context.b, context.kernel.machine.in_order or not context.target.is_arm
    if not (gains and codes.lanes and codes.lanes % 8 == 0):
        return [b.lane(codes, k) for k in range(codes.lanes or 1)]
    fours = b.bitcast(codes, "i32")
    # LLVM would otherwise go back to taking each byte from the vector.
    words = [in_own_register(b, b.lane(fours, k)) for k in range(fours.lanes)]
    return [b.convert("trunc", b.binary("lshr", w, 8 * k), "i8") for w in words for k in range(4)]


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
    emit = shortcut.emit if shortcut else _byte_by_byte
    found = constant("i8", 0, pieces[vector] * piece)
    for number in range(windows.rounds):
        first, count = number * sum(pieces) + sum(pieces[:vector]), pieces[vector]
        offsets = (b.read("i32", 0, b.offset(starts, 4 * (first + k))) for k in range(count))
        addresses = [b.offset(source, b.convert("sext", offset, "i64")) for offset in offsets]
        loaded = [b.read("i8", windows.size, address) for address in addresses]
        picked = b.read("i8", count * piece, b.offset(picks, first * piece))
        if number == 0:  # Later rounds replace the bytes that this one lacks.
            used = b.constants("i1", [windows.used[k % size] for k in range(picked.lanes)])
        else:
            used = b.binary("icmp sge", picked, 0)
        found = emit(b, picked, used, loaded, found)
    return b.bitcast(shuffles.part(b, found, 0, lanes[vector] * size), f"i{8 * size}")


def prefetch_windows(
    context: Context, windows: Windows, source: Value, starts: Value, lanes: Sequence[int]
) -> None:
    """Ask for every window that `permute` loads for the panel's vectors."""
    b, piece = context.b, context.kernel.machine.shuffle_bytes(1)
    pieces = sum(-(-count * len(windows.used) // piece) for count in lanes)
    # Neighbouring windows that are narrower than a cache line mostly lie in the same one.
    for k in range(0, windows.rounds * pieces, max(CACHE_LINE // windows.size, 1)):
        offset = b.convert("sext", b.read("i32", 0, b.offset(starts, 4 * k)), "i64")
        prefetch(b, b.offset(source, offset), windows.size)


def load_entries(
    context: Context, operand: int, origin: Value, extent: int, spacing: int
) -> dict[int, Value]:
    """Windows that hold a PICK's entries, by the first of each. The last may overlap another."""
    b, machine, source = context.b, context.kernel.machine, context.kernel.operands[operand]
    loader = Loader(context, source, origin, [extent], [spacing], indexed=())
    count = machine.window_for(extent * source.type.itemsize) // source.type.itemsize
    # The loader makes vectors whose length is a power of two.
    lanes = range(power_above(count))
    windows = {}
    for start in range(0, extent, count):
        first = max(min(start, extent - count), 0)
        entries = tuple((min(first + lane, extent - 1),) for lane in lanes)
        window = loader.load(Vector(entries, ()))
        if context.target.is_arm and spacing != source.type.itemsize:
            # Or the loop would copy each register out of the group that an `ld3` filled.
            window = shuffles.by_register(b, 16, partial(in_own_register, b), window)
        windows[first] = shuffles.part(b, window, 0, count)
    return windows


def pick(context: Context, windows: Mapping[int, Value], positions: Value) -> Value:
    """The entry at each of the int64 `positions`."""
    b, piece = context.b, context.kernel.machine.shuffle_bytes(1)
    scalar, count, _ = windows[0]
    size = windows[0].bits // 8
    shortcut = context.target.shortcut(Op.PERMUTE, "i8", count * size)
    narrow = b.convert("trunc", positions, scalar)
    narrow = b.shuffle(
        narrow, None, [k % narrow.lanes for k in range(max(narrow.lanes, piece // size))]
    )
    # Multiplying by `spread` puts the offset of an entry in each of its bytes.
    spread, ramp = (int.from_bytes(bytes(each), "little") for each in ([size] * size, range(size)))
    found = constant("i8", 0, narrow.lanes * size)
    for first, window in windows.items():
        place = b.binary("sub", narrow, first)
        picks = b.binary("add", b.binary("mul", place, spread), ramp)
        used = constant("i1", 1, narrow.lanes * size)
        if len(windows) > 1:
            outside = b.convert("sext", b.binary("icmp uge", place, count), scalar)
            picks = b.binary("or", picks, outside)
            used = b.binary("icmp sge", b.bitcast(picks, "i8"), 0)
        sources = [b.bitcast(window, "i8")] * (used.lanes // piece)
        emit = shortcut.emit if shortcut else _byte_by_byte
        found = emit(b, b.bitcast(picks, "i8"), used, sources, found)
    return shuffles.part(b, b.bitcast(found, scalar), 0, positions.lanes)


def _byte_by_byte(
    b: Builder, picks: Value, used: Value, windows: Sequence[Value], earlier: Value
) -> Value:
    """What a PERMUTE shortcut does: each piece's bytes from its window, or else the `earlier` ones.

    A pick is negative wherever it is not `used`, so a shortcut that gives 0 there merges by `or`.
    """
    piece = picks.lanes // len(windows)
    safe = b.intrinsic("smax", picks, constant("i8", 0, picks.lanes))
    found = [b.lane(windows[k // piece], b.lane(safe, k)) for k in range(picks.lanes)]
    return b.select(used, b.vector(found), earlier)
