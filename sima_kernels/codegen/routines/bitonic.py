"""Sorting values without their positions, by a bitonic network of vector minima and maxima.

Every exchange puts the smaller key first. So a row need not be padded to a power of two: exchanges
with keys beyond its last block would change nothing.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from math import inf
from operator import gt

from sima_kernels.codegen.routines.language import Array, Code, Number, select
from sima_kernels.codegen.routines.sorting import is_ordered
from sima_kernels.codegen.shuffles import BLOCK_BYTES
from sima_kernels.ir.ordering import BLOCK_REGISTERS
from sima_kernels.spec.dtypes import BOOL, FLOAT64, DType

# So many rounds of exchanges share one trip to memory.
_ROUNDS = 3


def sort_values(code: Code, arrays: Mapping[str, Array], numbers: Mapping[str, Number]) -> None:
    keys, count, type = arrays["keys"], arrays["count"][0], arrays["values"].type
    values, result = (arrays[name].viewed_as(keys.type) for name in ("values", "result"))
    # Few CPUs have a minimum of int64, and all have one of float64. That loses the sign of a zero,
    # and a NaN is sorted as infinity, so `_restore_ties` puts both right.
    as_floats = type is FLOAT64
    network = _Network(code, keys.viewed_as(type) if as_floats else keys, count)
    has_odd_ties = code.variable(0, BOOL)

    def read(first: Number, bits: Number) -> None:
        if type.is_float:
            is_nan = _is_nan(bits, type)
            is_odd = is_nan | bits.equals(keys.type.min)
            has_odd_ties.set(has_odd_ties | is_odd.as_bits().differs(0))
            bits = select(~is_nan, bits, _infinity_bits(type))
            bits = bits if as_floats else _in_float_order(bits)
        keys[first] = bits

    def write(first: Number, mask: Number | None) -> None:
        key = keys.vector(first, code.lanes(type))
        bits = _in_float_order(key) if type.is_float and not as_floats else key
        if mask is None:
            result[first] = bits
        else:
            result.set_some(first, mask, bits)

    _read_each(code, values, count, type, read)
    network.sort()
    _for_each(code, keys.type, count, write)
    if type.is_float:
        with code.when(has_odd_ties):
            _restore_ties(code, values, result, count, type)


def _for_each(
    code: Code, type: DType, count: Number, step: Callable[[Number, Number | None], None]
) -> None:
    """`step(first, None)` on whole vectors, and then with a mask of the lanes that are left."""
    lanes = code.lanes(type)
    whole = count & -lanes
    with code.range(0, whole, lanes) as first:
        step(first, None)
    with code.when(whole < count):
        step(whole, code.lane_numbers(type, lanes) < (count - whole).to(type))


def _read_each(
    code: Code, values: Array, count: Number, type: DType, step: Callable[[Number, Number], None]
) -> None:
    """`step(first, bits)` on each vector. The last is filled up with the largest number."""
    largest = _infinity_bits(type) if type.is_float else type.max

    def read(first: Number, mask: Number | None) -> None:
        if mask is None:
            step(first, values.vector(first, code.lanes(type)))
        else:
            step(first, values.some(first, mask, largest))

    _for_each(code, values.type, count, read)


def _in_float_order(bits: Number) -> Number:
    """From a float's bits to an integer in the same order, and back."""
    return select(bits < 0, bits ^ bits.type.max, bits)


def _infinity_bits(type: DType) -> int:
    return (1 << (type.bits - 1)) - (1 << type.mantissa)


def _is_nan(bits: Number, type: DType) -> Number:
    is_nan: Number = (bits & bits.type.max) > _infinity_bits(type)
    return is_nan


def _restore_ties(code: Code, values: Array, result: Array, count: Number, type: DType) -> None:
    """Zeros and NaNs tie but differ in their bits, so a stable sort has them in the first order."""
    next_zero, next_nan = code.variable(0), code.variable(count)

    def find_starts(first: Number, bits: Number) -> None:
        is_nan = _is_nan(bits, type)
        is_negative = (bits < 0) & bits.differs(values.type.min) & ~is_nan
        next_zero.set(next_zero + is_negative.count_true())
        next_nan.set(next_nan - is_nan.count_true())

    def copy_ties(first: Number, bits: Number) -> None:
        is_zero = (bits & values.type.max).equals(0)
        for is_tied, place in ((is_zero, next_zero), (_is_nan(bits, type), next_nan)):
            with code.true_lanes(is_tied) as lane:
                result[place] = values[first + lane]
                place.set(place + 1)

    _read_each(code, values, count, type, find_starts)
    _read_each(code, values, count, type, copy_ties)


def _halving(first: int, last: int = 1) -> Iterator[int]:
    """The powers of two from one down to another."""
    return (1 << bit for bit in reversed(range(last.bit_length() - 1, first.bit_length())))


def _sorting_masks(count: int) -> list[int]:
    """The exchanges that sort so many keys, a power of two."""
    sizes = sorted(_halving(count))[1:]
    return [mask for size in sizes for mask in (size - 1, *_halving(size // 4))]


class _Network:
    """A block is as many keys as are sorted in registers.

    `keys` has room for whole blocks, and one more vector that stands for all the keys beyond them.
    """

    def __init__(self, code: Code, keys: Array, count: Number) -> None:
        self.code, self._keys = code, keys
        self._lanes = code.lanes(keys.type)
        self._block = BLOCK_REGISTERS * self._lanes
        self._count, self._end = count, (count + (self._block - 1)) & -self._block

    def sort(self) -> None:
        code, count, shorter = self.code, self._count, 0
        # A short row takes only the registers that it fills.
        for size in sorted(_halving(self._block // 2, 2 * self._lanes)):
            with code.when((count > shorter) & (count <= size)):
                self._pad(size)
                self._within_block(0, _sorting_masks(size), size)
            shorter = size
        # Longer rows take whole blocks, unless they are in order already.
        with code.when(count > shorter), code.when(~is_ordered(code, self._keys, count, gt)):
            self._pad(self._end + 1)
            self._sort_blocks()

    def _pad(self, end: Number | int) -> None:
        """The vectors after those that hold keys get keys that go last."""
        code, type, lanes = self.code, self._keys.type, self._lanes
        with code.range((self._count + (lanes - 1)) & -lanes, end, lanes) as first:
            self._keys[first] = code.number(inf if type.is_float else type.max, type, lanes)

    def _sort_blocks(self) -> None:
        """Depth first, so that most exchanges find their keys in the nearest cache."""
        code, block, end = self.code, self._block, self._end
        with code.range(0, end, block) as first:
            self._within_block(first, _sorting_masks(block), block)
            done, run = first + block, code.variable(block)

            def ends_two_runs() -> Number:
                is_last: Number = done.equals(end) & (run < end)
                return (done & (run * 2 - 1)).equals(0) | is_last

            with code.while_(ends_two_runs):
                start = first & (run * -2)
                with code.when(start + run < done):
                    self._merge(start, run, done)
                run.set(run * 2)

    def _merge(self, start: Number, run: Number, end: Number) -> None:
        """Merge a sorted run with the one after it, which may be shorter."""
        code, block = self.code, self._block
        self._across_blocks(start, run, mirrored=True)
        with code.range(start, end, block) as first:
            distance = code.variable(run >> _ROUNDS)
            with code.while_(lambda: distance >= block):
                with code.when((first & (distance * 2 - 1)).equals(0)):
                    self._across_blocks(first, distance)
                distance.set(distance >> _ROUNDS)
            self._within_block(first, _halving(block // 2), block)

    def _across_blocks(self, start: Number, distance: Number, *, mirrored: bool = False) -> None:
        """Exchange keys at a distance, and in each further round at half the last distance.

        If `mirrored`, the first round reads the upper half backwards. Rounds that go below a
        block's length are repeated within it, which changes nothing.
        """
        keys, lanes, end = self._keys, self._lanes, self._end
        step, count = distance >> (_ROUNDS - 1), 1 << _ROUNDS
        widest, *others = _halving(count // 2 * lanes, lanes)
        with self.code.range(0, step.at_most(end - start), lanes) as lower:
            upper = step - lanes - lower if mirrored else lower
            offsets = [step * k + (lower if k < count // 2 else upper) for k in range(count)]
            places = [(start + offset).at_most(end) for offset in offsets]
            vectors = [keys.vector(place, lanes) for place in places]
            _exchange_all(vectors, [2 * widest - 1 if mirrored else widest, *others])
            for place, vector in zip(places, vectors):
                keys[place] = vector

    def _within_block(self, first: Number | int, masks: Iterable[int], size: int) -> None:
        block, lanes = self._keys.after(first), self._lanes
        vectors = [block.vector(k * lanes, lanes) for k in range(size // lanes)]
        _exchange_all(vectors, masks)
        for k, vector in enumerate(vectors):
            block[k * lanes] = vector


def _exchange_all(vectors: list[Number], masks: Iterable[int]) -> None:
    """For each mask in turn, exchange key `k` of the vectors with key `k ^ mask`."""
    lanes = vectors[0].lanes
    for are_within, group in groupby(masks, lambda mask: mask < lanes):
        some = list(group)
        if are_within:
            for k in range(0, len(vectors), 2):
                vectors[k : k + 2] = _exchanged_within(vectors[k], vectors[k + 1], some)
            continue
        for across, turn in (divmod(mask, lanes) for mask in some):
            for k in range(len(vectors)):
                if k < (other := k ^ across):
                    vectors[k], vectors[other] = _exchanged(vectors[k], vectors[other], turn)


def _turned(vector: Number, mask: int) -> Number:
    return vector.shuffled([lane ^ mask for lane in range(vector.lanes)]) if mask else vector


def _exchanged(lower: Number, upper: Number, mask: int) -> tuple[Number, Number]:
    """Lane `k` of one vector is compared with lane `k ^ mask` of the other."""
    partner = _turned(upper, mask)
    return lower.at_most(partner), _turned(lower.at_least(partner), mask)


def _exchanged_within(first: Number, second: Number, masks: Iterable[int]) -> list[Number]:
    """Exchanges inside each of two vectors. For each mask, one vector gathers the earlier keys of
    both and the other their partners, so that no lane of a minimum or maximum is wasted."""
    lanes = first.lanes
    # The key that each lane of the two vectors holds.
    held = list(range(2 * lanes))

    def gathered(keys: Sequence[int]) -> Number:
        return first.shuffled([held.index(key) for key in keys], second)

    for mask in masks:
        # Shuffles are cheapest if they move whole parts of 16 bytes, or stay inside each.
        part = max(BLOCK_BYTES // first.type.itemsize, 1 << mask.bit_length())
        order = sorted(range(2 * lanes), key=lambda place: place % lanes // part)
        earlier = [held[place] for place in order if held[place] < held[place] ^ mask]
        later = [key ^ mask for key in earlier]
        first, second = _exchanged(gathered(earlier), gathered(later), 0)
        held = earlier + later
    return [gathered(range(lanes)), gathered(range(lanes, 2 * lanes))]
