"""Sorting and top-k: nests make integer keys and gather values, and a routine orders the keys.

Where no positions are wanted, quicker routines sort the values themselves. They also sort short
rows of keys that carry their positions.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np

from sima_kernels.ir.casts import argument, cast, widen
from sima_kernels.ir.expr import Expr, select
from sima_kernels.ir.extremes import arg_extreme, block_extremes, extreme
from sima_kernels.ir.floats import in_float_order
from sima_kernels.ir.index import Index, choose, dynamic, replaced, to_expr
from sima_kernels.ir.lengths import Length, length_of, varying_axis
from sima_kernels.ir.monoids import CumMax, CumMin, Monoid
from sima_kernels.ir.nest import Formula, Nest, Read, Routine, Scratch, Use, constant, mapped
from sima_kernels.ir.varying import sliced
from sima_kernels.ir.views import reshaped, transposed
from sima_kernels.spec.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    DType,
    integer,
)

# The most keys that the routine takes at one step.
MAX_LANES = 64
# More groups give a closer floor, and take longer to search.
GROUPS_PER_RESULT = 4
# Of a radix pass, which sorts by one byte.
BUCKETS = 256
# Room for fewer entries than this would have to be sorted too often.
_LEAST_ROOM = 1024
# Instructions for each key that is sorted.
_SORT_COST = 80
# A bitonic network sorts so many vectors in registers.
BLOCK_REGISTERS = 8
# It is the quicker sort for rows of these lengths, and takes about so many instructions for a key.
_BITONIC_LENGTHS = range(2, 1 << 22)
_BITONIC_COST = 12
# Counting is quicker for rows of at least so many bytes.
_COUNTED_FROM, _COUNTING_COST = 512, 4
# Positions in rows of these lengths are sorted as the low bits of their keys: by comparisons that
# are written out, so that each lane takes a row, or by the bitonic network.
_WRITTEN_OUT_LENGTHS, _PACKED_LENGTHS = range(2, 9), range(9, 257)
# Selecting beats sorting such a row only if it is longer than 32, and under a sixth is wanted.
_SHORT_ROW, _SELECTS_BELOW = 32, 6
# A few of a row's keys are found in a pass each, if all the passes read few keys.
_MAX_PASSES, _MAX_KEY_READS = 5, 400
# The passes are several kernels, which fewer rows than this do not repay compiling.
_MANY_ROWS = 64
# The largest key of a row that has at least so many blocks is found block by block.
_BLOCK_BYTES, _LEAST_BLOCKS = 2048, 8
# Bytes that lie no further apart than this are still quick to gather from a block.
_NEAR_BYTES = 16


def rising_key(value: Expr) -> Expr:
    """A signed integer in the order of `sk.max`: -0 is below 0, and every NaN is the largest."""
    if value.type is BOOL:
        return value.convert(INT8)
    value = widen(value)
    bits = value.bits(signed=True)
    if value.type.is_float:
        # With -inf as the lowest integer, the NaNs below it wrap round to join those above +inf.
        nans = (1 << value.type.mantissa) - 1
        return (in_float_order(bits) - nans).minimum(bits.type.max - 2 * nans + 1)
    return bits if value.type.signed else bits ^ bits.type.min


def falling_key(value: Expr) -> Expr:
    """A signed integer that is largest for what NumPy sorts first. Zeros are equal."""
    # Adding 0 turns -0 into 0.
    return ~rising_key(widen(value) + 0 if value.type.is_float else value)


def selection_scratch(type: DType, count: int, k: int, room: int) -> dict[str, Scratch]:
    """What selecting `k` of `count` keys needs, with `room` for entries to sort."""
    # A last step and the keys after it may overrun the room, and vectors run past the last entry.
    length = room + 3 * MAX_LANES
    keys, positions = Scratch(integer(max(type.bits, 32), True), length), Scratch(INT32, length)
    return {
        "sort_keys": keys,
        "sort_positions": positions,
        "spare_keys": keys,
        "spare_positions": positions,
        "buckets": Scratch(INT32, BUCKETS),
        "places": Scratch(INT32, MAX_LANES),
        "maxima": Scratch(type, min(k * GROUPS_PER_RESULT + MAX_LANES, count)),
    }


def top_positions(source: Nest, key: Callable[[Expr], Expr], k: int | None, axis: int) -> Nest:
    """Where along `axis` the `k` largest keys are: largest first, and the earlier among equals.

    Without `k`, that is all of them.
    """
    extent = source.shape[axis]
    if not isinstance(extent, Length) and min(extent, extent if k is None else k) == 1:
        return _along_axis(
            partial(_first_largest, axis=len(source.shape) - 1, key=key), source, axis
        )
    taken = extent if k is None else min(k, extent)
    can_pack = not isinstance(extent, Length) and source.type.bits <= 32
    if can_pack and (_packs(extent, taken) or _takes_passes(source, extent, taken)):
        return _along_axis(partial(_packed_positions, taken=taken), mapped(key, source), axis)
    is_own_key = key is rising_key and source.type is integer(8 * source.type.itemsize, True)
    keys = source if is_own_key else mapped(key, source)
    if k is None and keys.type is INT8 and int(extent) >= _COUNTED_FROM:
        return _along_axis(partial(_counted_rows, gives_positions=True), keys, axis)
    return _along_axis(partial(_along_rows, wanted=k), keys, axis)


def _packs(extent: int, taken: int) -> bool:
    """Whether the first `taken` positions are best found by sorting keys that hold them."""
    selects = extent > _SHORT_ROW and _SELECTS_BELOW * taken < extent
    return (
        taken > 0 and not selects and (extent in _WRITTEN_OUT_LENGTHS or extent in _PACKED_LENGTHS)
    )


def _takes_passes(source: Nest, extent: int, taken: int) -> bool:
    """Whether a pass over its rows for each key that is taken beats sorting and selecting."""
    are_few = 0 < taken <= _MAX_PASSES and taken * extent <= _MAX_KEY_READS
    # A run-time length may leave only a few rows.
    has_many_rows = source.elements >= _MANY_ROWS * extent and not length_of(source.shape)
    return are_few and has_many_rows and extent in _PACKED_LENGTHS


def _packed_positions(keys: Nest, taken: int) -> Nest:
    """Keys that hold their positions all differ, so any sort of them is stable."""
    type = INT32 if keys.type.bits <= 16 else INT64
    span = 1 << keys.shape[-1].bit_length()

    def element(at: Index, read: Read) -> Expr:
        return (~read(at)).convert(type) * span + to_expr(at[-1]).convert(type)

    packed = Formula(keys.shape, type, ((keys, Use.ONCE),), element, cost=4)
    sort: Callable[[Nest], Nest] = _sorted_rows
    if keys.shape[-1] in _WRITTEN_OUT_LENGTHS:
        sort = _sorted_short_rows
    elif _takes_passes(keys, keys.shape[-1], taken):
        sort = partial(_smallest, count=taken)
    positions = mapped(lambda key: (key & (span - 1)).convert(INT64), sort(packed))
    shape = (*keys.shape[:-1], taken)
    return Formula(shape, INT64, ((positions, Use.ONCE),), lambda at, read: read(at))


def _smallest(keys: Nest, count: int) -> Nest:
    """The `count` least of rows whose keys all differ. Each is the least above the one before."""
    *rows, _ = keys.shape

    def above(at: Index, read: Read, read_last: Read) -> Expr:
        return select(read(at) > read_last(at[:-1]), read(at), keys.type.max)

    found = [extreme(keys, [len(rows)], CumMin)]
    while len(found) < count:
        sources = (keys, Use.SAME), (found[-1], Use.MANY)
        rest = Formula(keys.shape, keys.type, sources, above, cost=2)
        found.append(extreme(rest, [len(rows)], CumMin))

    def element(at: Index, *reads: Read) -> Expr:
        return choose(at[-1], [read(at[:-1]) for read in reads])

    return Formula((*rows, count), keys.type, tuple((each, Use.MANY) for each in found), element)


def _sorted_short_rows(keys: Nest) -> Nest:
    """By odd-even transposition: neighbours are exchanged in as many turns as there are keys."""
    extent = keys.shape[-1]

    def element(at: Index, read: Read) -> Expr:
        row = [read((*at[:-1], k)) for k in range(extent)]
        for turn in range(extent):
            for k in range(turn % 2, extent - 1, 2):
                row[k : k + 2] = row[k].minimum(row[k + 1]), row[k].maximum(row[k + 1])
        return choose(at[-1], row)

    return Formula(keys.shape, keys.type, ((keys, Use.FEW),), element, cost=extent)


def position_of_extreme(source: Nest, axes: range, largest: bool) -> Nest:
    """`arg_extreme`, but long rows of bytes go block by block, since positions are wider."""
    if not _are_long_byte_rows(source, axes):
        return arg_extreme(source, axes, largest)
    key = rising_key if largest else falling_key
    return reshaped(_first_largest(source, axes.start, key), source.shape[: axes.start])


def value_of_extreme(source: Nest, axes: Sequence[int], monoid: Monoid) -> Nest:
    """`extreme`, by the blocks that `position_of_extreme` takes, so that the two share a pass."""
    # Blocks that run over several axes would make a cropped image slow to address.
    if len(axes) == 1 and _are_long_byte_rows(source, axes):
        source = block_extremes(source, axes[0], _BLOCK_BYTES, monoid)
    return extreme(source, axes, monoid)


def _are_long_byte_rows(source: Nest, axes: Sequence[int]) -> bool:
    first = len(source.shape) - len(axes)
    are_rows = all(axis >= first for axis in axes) and not length_of(source.shape)
    return are_rows and source.type in (INT8, UINT8) and _goes_by_blocks(source, first)


def _goes_by_blocks(source: Nest, axis: int) -> bool:
    """Whether the rows of all axes from `axis` on are searched a block at a time."""
    size = source.type.itemsize
    # Transposed rows of bytes are searched many at once, but their best blocks one by one.
    strides = [stride for stride, n in zip(source.strides or (), source.shape) if n != 1]
    if size == 1 and strides and abs(strides[-1]) > _NEAR_BYTES:
        return False
    return prod(source.shape[axis:]) * size >= _LEAST_BLOCKS * _BLOCK_BYTES


def _first_largest(source: Nest, axis: int, key: Callable[[Expr], Expr]) -> Nest:
    """The position of the largest key along all axes from `axis` on, with an axis of 1 for those.

    A maximum is much quicker to find than its position, so a long row has only its best block
    searched.
    """
    rows, extent = source.shape[:axis], prod(source.shape[axis:])
    keys, size = mapped(key, source), _BLOCK_BYTES // source.type.itemsize

    def search(nest: Nest) -> Nest:
        return reshaped(arg_extreme(nest, range(axis, len(nest.shape)), largest=True), (*rows, 1))

    if not _goes_by_blocks(source, axis):
        return search(keys)
    # NumPy sorts NaN last, where `min` would choose it.
    if key is falling_key and source.type.is_float:
        blocks = block_extremes(keys, axis, size, CumMax)
    else:
        monoid = CumMax if key is rising_key else CumMin
        blocks = mapped(key, block_extremes(source, axis, size, monoid))

    def start(block: Expr) -> Expr:
        # A short last block overlaps the one before, whose keys are all lower if it is the best.
        return (block * argument(size, INT64)).at_most(argument(extent - size, INT64))

    def candidate(at: Index, read: Read, read_start: Read) -> Expr:
        return key(read((*at[:axis], dynamic(read_start((*at[:axis], 0))) + at[axis])))

    starts = mapped(start, search(blocks))
    sources = (reshaped(source, (*rows, extent)), Use.FEW), (starts, Use.MANY)
    candidates = Formula((*rows, size), keys.type, sources, candidate, cost=keys.cost)
    return mapped(lambda found, first: found + first, search(candidates), starts)


def sorted_values(source: Nest, k: int | None, axis: int) -> Nest:
    """The first `k` values of a stable sort, or all of them."""
    type, extent = source.type, int(source.shape[axis])
    if k is None and type in (INT8, UINT8) and extent >= _COUNTED_FROM:
        return _along_axis(_counted_rows, source, axis)
    is_written_out = extent in _WRITTEN_OUT_LENGTHS and type.bits <= 32
    if k is None and extent in _BITONIC_LENGTHS and not is_written_out:
        if type in (INT32, INT64, FLOAT32, FLOAT64):
            return _along_axis(_sorted_rows, source, axis)
        if type in (INT8, UINT8, INT16, UINT16):
            wide = sorted_values(mapped(lambda x: cast(x, INT32), source), None, axis)
            return mapped(lambda x: cast(x, type, wrap=True), wide)
    return values_at(source, top_positions(source, falling_key, k, axis), axis)


def _sorted_rows(values: Nest) -> Nest:
    extent = values.shape[-1]
    keys = Scratch(integer(values.type.bits, True), int(extent) + BLOCK_REGISTERS * MAX_LANES)
    return Routine(
        values.shape,
        values.type,
        ((values, Use.RAW), (count_operand(extent), Use.RAW)),
        name="bitonic_sort",
        operands=("values", "count"),
        numbers={},
        scratch={"keys": keys},
        cost=int(extent) * _BITONIC_COST,
    )


def _counted_rows(values: Nest, *, gives_positions: bool = False) -> Nest:
    extent = values.shape[-1]
    return Routine(
        values.shape,
        INT64 if gives_positions else values.type,
        ((values, Use.RAW), (count_operand(extent), Use.RAW)),
        name="counting_argsort" if gives_positions else "counting_sort",
        operands=("values", "count"),
        numbers={},
        scratch={"sizes": Scratch(INT32, BUCKETS)},
        cost=(int(extent) + BUCKETS) * _COUNTING_COST,
    )


def _along_axis(routine: Callable[[Nest], Nest], source: Nest, axis: int) -> Nest:
    """A routine wants the axis last, and one whose length varies first."""
    varying = varying_axis(source.shape)
    order = sorted(range(len(source.shape)), key=lambda a: (a == axis, a != varying))
    result = routine(_in_order(source, order))
    return _in_order(result, [order.index(a) for a in range(len(order))])


def _in_order(nest: Nest, axes: list[int]) -> Nest:
    return nest if axes == sorted(axes) else transposed(nest, axes)


def _along_rows(keys: Nest, wanted: int | None) -> Nest:
    *rows, extent = keys.shape
    capacity = int(extent)
    taken = k = capacity if wanted is None else min(wanted, capacity)
    if isinstance(extent, Length):
        taken = sliced(keys, len(rows), slice(wanted)).shape[-1]
    room = min(max(2 * k, _LEAST_ROOM), capacity)
    return Routine(
        (*rows, taken),
        INT64,
        ((keys, Use.RAW), (count_operand(extent), Use.RAW)),
        name="selection",
        operands=("keys", "count"),
        numbers={"k": k, "room": room},
        scratch=selection_scratch(keys.type, capacity, k, room),
        cost=capacity * keys.type.itemsize // 4 + (k + 8) * _SORT_COST,
    )


def count_operand(extent: int) -> Nest:
    """Routines read their count from memory. A fixed one lies among the constants."""
    return extent.count if isinstance(extent, Length) else constant(np.array(extent, np.int64))


def values_at(source: Nest, positions: Nest, axis: int) -> Nest:
    """A gather that needs no check, since the positions are the routine's."""

    def element(at: Index, read: Read, read_position: Read) -> Expr:
        return read(replaced(at, axis, dynamic(read_position(at))))

    sources = (source, Use.INDEXED), (positions, Use.SAME)
    return Formula(positions.shape, source.type, sources, element)
