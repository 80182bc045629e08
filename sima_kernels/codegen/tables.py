"""Looking a byte up in a table of 256 results, where that beats computing them."""

from sima_kernels.codegen import shuffles
from sima_kernels.codegen.builder import Builder, Value
from sima_kernels.codegen.target import Target
from sima_kernels.planner.kernel import table_cost


def pays(target: Target, size: int, cost: int, lanes: int) -> bool:
    """Whether a lookup of `size`-byte results is faster than `cost` vector instructions."""
    if target.permutes_bytes and size <= 4 and lanes >= 32:
        return cost >= table_cost(size)
    # One lane at a time costs as much as this many instructions on whole registers.
    return cost >= 3 * target.register_bytes // 2


def look_up(b: Builder, target: Target, table: Value, codes: Value, size: int) -> Value:
    element = f"i{8 * size}"
    if not target.permutes_bytes or size > 4 or codes.lanes < 32:
        indices = [b.convert("zext", b.lane(codes, k), "i64") for k in range(codes.lanes or 1)]
        found = [b.load(element, 0, b.offset(table, b.binary("mul", i, size))) for i in indices]
        return b.vector(found) if codes.lanes else found[0]
    indices64 = shuffles.part(b, codes, 0, 64)
    upper = b.binary("icmp slt", indices64, 0)
    quarters = [b.load("i8", 64 * size, b.offset(table, 64 * size * k)) for k in range(4)]
    planes = []
    for byte in range(size):
        rows = [b.shuffle(each, None, range(byte, each.lanes, size)) for each in quarters]
        low, high = (
            b.call("llvm.x86.avx512.vpermi2var.qi.512", rows[k], indices64, rows[k + 1])
            for k in (0, 2)
        )
        planes.append(b.select(upper, high, low))
    picks = [(plane, lane) for lane in range(codes.lanes) for plane in planes]
    pieces = [shuffles.assemble(b, picks[k : k + 64]) for k in range(0, len(picks), 64)]
    return b.bitcast(shuffles.join(b, pieces), element)
