"""Sorting integer keys with their positions, largest first. Equal keys keep their order."""

from collections.abc import Callable, Mapping
from math import isqrt
from operator import gt, lt
from typing import NamedTuple

from sima_kernels.codegen.routines.language import Array, Code, Number, select
from sima_kernels.ir.ordering import BUCKETS
from sima_kernels.spec.dtypes import BOOL, INT32, INT64

# Comparing all pairs of keys is quicker than radix passes, up to this many vector comparisons.
_FEW_PAIRS = 576
# After one radix pass it also finishes the runs, if none has more registers of keys than this.
_RUN_REGISTERS = 10

_OfKey = Callable[[Number], Number]


class Entries(NamedTuple):
    """Keys, and where each came from. Both arrays have a vector of room past their last entry."""

    keys: Array
    positions: Array

    def put(self, index: Number, key: Number, position: Number) -> None:
        self.keys[index] = key.to(self.keys.type)
        self.positions[index] = position.to(INT32)


def extremes(code: Code, keys: Array, count: Number) -> tuple[Number, Number]:
    """The largest key and the smallest, of at least a register of them."""
    lanes = code.lanes(keys.type)
    last = keys.vector(count - lanes, lanes)
    largest, smallest = code.variable(last), code.variable(last)
    with code.range(0, count - lanes, lanes) as first:
        largest.set(largest.at_least(keys.vector(first, lanes)))
        smallest.set(smallest.at_most(keys.vector(first, lanes)))
    return largest.reduce(Number.at_least), smallest.reduce(Number.at_most)


def is_ordered(
    code: Code, keys: Array, count: Number, is_wrong: Callable[[Number, Number], Number]
) -> Number:
    """Whether `is_wrong(key, next_key)` never holds. The keys must be more than a register."""
    lanes = code.lanes(keys.type)
    last, first, is_right = count - 1 - lanes, code.variable(0), code.variable(1, BOOL)
    with code.until(lambda: ~is_right | (first >= last + lanes)):
        at = first.at_most(last)
        is_right.set(~is_wrong(keys.vector(at, lanes), keys.vector(at + 1, lanes)).any())
        first.set(first + lanes)
    return is_right


class Sorter:
    def __init__(self, code: Code, scratch: Mapping[str, Array]) -> None:
        self.code, self._lanes = code, code.lanes(scratch["sort_keys"].type)
        self.entries = Entries(scratch["sort_keys"], scratch["sort_positions"])
        self._spare = Entries(scratch["spare_keys"], scratch["spare_positions"])
        self._buckets, self._places = scratch["buckets"], scratch["places"]

    def sort(self, count: Number) -> None:
        """Sort the first `count` entries."""
        code, keys, few = self.code, self.entries.keys, count <= isqrt(_FEW_PAIRS * self._lanes)
        with code.when(few):
            self._by_counting(count, lambda key: count.like(0), lambda key: count)
        with code.when(~few), code.when(~is_ordered(code, keys, count, lt)):
            is_reversed = is_ordered(code, keys, count, gt)
            with code.when(is_reversed):
                self._by_reversing(count)
            with code.when(~is_reversed):
                self._by_radix(count)

    def _by_reversing(self, count: Number) -> None:
        """Of keys that rise. Each run of equal ones keeps its own order."""
        code, (keys, positions) = self.code, self.entries
        start = code.variable(0)
        with code.range(1, count + 1) as end:
            ends_run = end.equals(count) | keys[end].differs(keys[start])
            with code.when(ends_run):
                with code.range(start, end) as index:
                    self._spare.put(count - end + index - start, keys[index], positions[index])
                start.set(end)
        self._copy_back(count)

    def _by_counting(self, count: Number, start_of: _OfKey, end_of: _OfKey) -> None:
        """An entry's place is the number of those that go before it.

        Entries are already in order but for runs, and a key tells where its run starts and ends.
        """
        code, lanes, (keys, positions) = self.code, self._lanes, self.entries
        type = keys.type
        with code.range(0, count, lanes) as first:
            end = (first + lanes).at_most(count)
            start = start_of(keys[first])
            own, places = keys.vector(first, lanes), code.variable(start.to(type).spread(lanes))
            with code.range(start, first) as earlier:
                places.set(places + (keys[earlier] >= own).to(type))
            with code.range(first, end) as near:
                is_earlier = (near - first).to(type) < code.lane_numbers(type, lanes)
                goes_before = (keys[near] > own) | (is_earlier & keys[near].equals(own))
                places.set(places + goes_before.to(type))
            with code.range(end, end_of(keys[end - 1])) as later:
                places.set(places + (keys[later] > own).to(type))
            self._places[0] = places.to(INT32)
            with code.range(first, end) as index:
                self._spare.put(self._places[index - first], keys[index], positions[index])
        self._copy_back(count)

    def _by_radix(self, count: Number) -> None:
        """Into buckets, by eight bits at a time of each key's distance below the largest."""
        code, buckets = self.code, self._buckets
        largest, smallest = extremes(code, self.entries.keys, count)
        bits = (largest - smallest).bit_length()
        shift = code.variable((bits - 8).at_least(0))

        def bucket_of(key: Number) -> Number:
            return ((largest - key) >> shift) & (BUCKETS - 1)

        def start_of(key: Number) -> Number:
            bucket = bucket_of(key)
            return select(bucket > 0, buckets[(bucket - 1).at_least(0)], 0).to(INT64)

        # If the highest bits leave only short runs, counting finishes sooner than more passes.
        has_short_runs = self._find_starts(count, bucket_of) <= _RUN_REGISTERS * self._lanes
        needs_one_pass = has_short_runs | (bits <= 8)
        with code.when(needs_one_pass):
            self._distribute(count, bucket_of)
            with code.when(bits > 8):
                self._by_counting(count, start_of, lambda key: buckets[bucket_of(key)].to(INT64))
        with code.when(~needs_one_pass):
            shift.set(0)
            with code.until(lambda: shift >= bits):
                self._find_starts(count, bucket_of)
                self._distribute(count, bucket_of)
                shift.set(shift + 8)

    def _find_starts(self, count: Number, bucket_of: _OfKey) -> Number:
        """Note where each bucket will start, and give the size of the largest."""
        code, buckets, lanes = self.code, self._buckets, self.code.lanes(INT32)
        with code.range(0, BUCKETS, lanes) as first:
            buckets[first] = code.number(0, INT32, lanes)
        with code.range(0, count) as index:
            buckets[bucket_of(self.entries.keys[index])] += 1
        total, largest = code.variable(0, INT32), code.variable(0, INT32, lanes)
        with code.range(0, BUCKETS, lanes) as first:
            sizes = buckets.vector(first, lanes)
            ends = sizes.running_sums()
            buckets[first] = ends - sizes + total
            total.set(total + ends.lane(lanes - 1))
            largest.set(largest.at_least(sizes))
        return largest.reduce(Number.at_least)

    def _distribute(self, count: Number, bucket_of: _OfKey) -> None:
        """Move the entries to their buckets, each of which then notes where it ends."""
        buckets, (keys, positions) = self._buckets, self.entries
        with self.code.range(0, count) as index:
            key = keys[index]
            place = buckets[bucket_of(key)]
            buckets[bucket_of(key)] = place + 1
            self._spare.put(place, key, positions[index])
        self._copy_back(count)

    def _copy_back(self, count: Number) -> None:
        with self.code.range(0, count, self._lanes) as first:
            for target, source in zip(self.entries, self._spare):
                target[first] = source.vector(first, self._lanes)
