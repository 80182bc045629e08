"""Looking a byte up in a table of 256 results, where that beats computing them."""

from sima_kernels.codegen import shuffles
from sima_kernels.codegen.builder import Builder, Value
from sima_kernels.codegen.target import Target
from sima_kernels.planner.kernel import table_cost


def _permutes(target: Target, size: int, lanes: int) -> bool:
    return target.permutes_bytes and size <= 4 and lanes >= 32


def pays(target: Target, size: int, cost: int, lanes: int) -> bool:
    """Whether a lookup of `size`-byte results is faster than `cost` vector instructions."""
    if _permutes(target, size, lanes):
        return cost * lanes >= table_cost(size) * 64
    # One lane at a time costs as much as this many instructions on whole registers.
    return cost >= max(target.register_bytes, 24)


def look_up(b: Builder, target: Target, table: Value, codes: Value, size: int) -> Value:
    """`table` holds the 256 results, and then for each of their bytes a plane of 256."""
    element = f"i{8 * size}"
    if not _permutes(target, size, codes.lanes):
        indices = [b.convert("zext", b.lane(codes, k), "i64") for k in range(codes.lanes or 1)]
        found = [b.load(element, 0, b.offset(table, b.binary("mul", i, size))) for i in indices]
        return b.vector(found) if codes.lanes else found[0]
    index = shuffles.part(b, codes, 0, 64)
    upper = b.binary("icmp slt", index, 0)
    planes = []
    for byte in range(size):
        rows = [b.load("i8", 64, b.offset(table, 256 * (size + byte) + 64 * k)) for k in range(4)]
        low, high = (
            b.call("llvm.x86.avx512.vpermi2var.qi.512", rows[k], index, rows[k + 1]) for k in (0, 2)
        )
        planes.append(b.select(upper, high, low))
    picks = [(plane, lane) for lane in range(codes.lanes) for plane in planes]
    pieces = [shuffles.assemble(b, picks[k : k + 64]) for k in range(0, len(picks), 64)]
    return b.bitcast(shuffles.join(b, pieces), element)
