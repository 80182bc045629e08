"""Moving lanes about: joining, picking, transposing and bit packing, in target-neutral shuffles."""

from collections.abc import Callable, Sequence
from math import gcd

from sima_kernels.codegen.builder import Builder, Value, constant
from sima_kernels.planner.schedule import padded

# x86 and NEON both interleave cheaply within blocks of this size.
BLOCK_BYTES = 16

Pick = tuple[Value, int] | None


def part(b: Builder, vector: Value, first: int, count: int) -> Value:
    return b.shuffle(
        vector, None, [k if k < vector.lanes else None for k in range(first, first + count)]
    )


def join(b: Builder, vectors: Sequence[Value]) -> Value:
    """Equal vectors end to end, padded to a power of two of them."""
    first = vectors[0]
    bits = first.lanes * first.bits
    if len(vectors) > 1 and bits <= 64:
        words = [b.bitcast(each, f"i{bits}", 0) for each in vectors]
        return b.bitcast(b.vector(padded(words)), first.scalar)
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], None])
        vectors = [b.shuffle(low, high, range(2 * low.lanes)) for low, high in pairs]
    return vectors[0]


def by_register(b: Builder, size: int, emit: Callable[..., Value], *operands: Value) -> Value:
    """`emit` on each `size` bytes of the operands."""
    count = 8 * size // operands[0].bits
    return join(
        b,
        [
            emit(*(part(b, each, first, count) for each in operands))
            for first in range(0, operands[0].lanes, count)
        ],
    )


def assemble(b: Builder, picks: Sequence[Pick]) -> Value:
    """A vector of the picked lanes, through a balanced tree of two-source shuffles."""
    places: dict[Value, dict[int, int]] = {}
    for lane, pick in enumerate(picks):
        if pick is not None:
            places.setdefault(pick[0], {})[lane] = pick[1]
    pending = list(places.items())
    lanes = range(len(picks))
    while len(pending) > 1:
        (first, from_first), (second, from_second), *pending = pending
        width = max(first.lanes, second.lanes)
        where = from_first | {lane: width + index for lane, index in from_second.items()}
        first, second = (part(b, each, 0, width) for each in (first, second))
        merged = b.shuffle(first, second, [where.get(lane) for lane in lanes])
        pending.append((merged, {lane: lane for lane in where}))
    vector, where = pending[0]
    return b.shuffle(vector, None, [where.get(lane) for lane in lanes])


def interleave(b: Builder, vectors: Sequence[Value], rounds: int) -> list[Value]:
    """Perfect shuffles of the blocks at each position of the vectors, taken as one sequence.

    Each round rotates the bits of an element's number by one, so `log2(rows)` rounds transpose.
    """
    lanes, block = vectors[0].lanes, BLOCK_BYTES * 8 // vectors[0].bits
    low = [k // block * block + k % block // 2 + k % 2 * lanes for k in range(lanes)]
    high = [pick + block // 2 for pick in low]
    result = list(vectors)
    for _ in range(rounds):
        pairs = zip(result, result[len(result) // 2 :])
        result = [b.shuffle(*pair, half) for pair in pairs for half in (low, high)]
    return result


def widened(b: Builder, vector: Value, first: int, step: int) -> Value:
    """Some evenly spaced bytes of a vector, each as an int32."""
    zero = vector.lanes
    picks = [pick for k in range(first, vector.lanes, step) for pick in (k, zero, zero, zero)]
    return b.bitcast(b.shuffle(vector, constant("i8", 0, vector.lanes), picks), "i32")


def high_halves(b: Builder, even: Value, odd: Value, *, blends: bool) -> Value:
    """The upper 16 bits of each int32 of two vectors, which take turns.

    `blends` takes a shift and a blend, for a CPU that cannot permute 16-bit lanes freely.
    """
    count, moved = 2 * even.lanes, 0 if blends else 1
    even = b.binary("lshr", even, 16) if blends else even
    picks = [k + count if k % 2 else k + moved for k in range(count)]
    return b.shuffle(b.bitcast(even, "i16"), b.bitcast(odd, "i16"), picks)


def tile_places(lanes: int, columns: int, block: int) -> list[list[tuple[int, int]]]:
    """The (row, column) in each lane of the row-major side of an `interleave`."""
    return [
        [
            (lane // block * block + number // columns, number % columns)
            for lane in range(lanes)
            for number in [vector * block + lane % block]
        ]
        for vector in range(columns)
    ]


def group_size(bits: int) -> int:
    """How many packed elements fill a whole number of bytes."""
    return 8 // gcd(8, bits)


def _halvings(bits: int) -> list[tuple[int, int, int]]:
    """To spread a group over its bytes: each shift, with masks for what stays and what moves."""
    group, steps = group_size(bits), []
    half = group // 2
    while half:
        stay = sum(((1 << half * bits) - 1) << 8 * start for start in range(0, group, 2 * half))
        steps.append((half * (8 - bits), stay, stay << 8 * half))
        half //= 2
    return steps


def _keep(b: Builder, value: Value, mask: int) -> Value:
    return b.binary("and", value, constant(value.scalar, mask, value.lanes))


def unpack(b: Builder, groups: Value, bits: int) -> Value:
    """One byte per element, from integers that each hold a group in their low bits."""
    for shift, stay, move in _halvings(bits):
        groups = b.binary(
            "or", _keep(b, groups, stay), _keep(b, b.binary("shl", groups, shift), move)
        )
    return b.bitcast(groups, "i8")


def pack(b: Builder, elements: Value, bits: int) -> Value:
    """The reverse of `unpack`."""
    groups = b.bitcast(elements, f"i{8 * group_size(bits)}")
    for shift, stay, move in reversed(_halvings(bits)):
        groups = b.binary(
            "or", _keep(b, groups, stay), b.binary("lshr", _keep(b, groups, move), shift)
        )
    return groups
