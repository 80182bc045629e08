"""The one sort: integer keys with their positions, largest first. Equal keys keep their order."""

from collections.abc import Mapping
from typing import NamedTuple

from sima_kernels.codegen.routines.language import Array, Code, Number, select
from sima_kernels.ir.ordering import BUCKETS
from sima_kernels.spec.dtypes import INT32

# Up to this many registers of keys, comparing all pairs is quicker than radix passes.
_FEW_REGISTERS = 12


class Entries(NamedTuple):
    """Keys, and where each came from. Both arrays have a vector of room past their last entry."""

    keys: Array
    positions: Array

    def put(self, index: Number, key: Number, position: Number) -> None:
        self.keys[index] = key.to(self.keys.type)
        self.positions[index] = position.to(INT32)


class Sorter:
    def __init__(self, code: Code, scratch: Mapping[str, Array]) -> None:
        self.code, self._lanes = code, code.lanes(scratch["sort_keys"].type)
        self.entries = Entries(scratch["sort_keys"], scratch["sort_positions"])
        self._spare = Entries(scratch["spare_keys"], scratch["spare_positions"])
        self._buckets = scratch["buckets"]

    def sort(self, count: Number) -> None:
        """Sort the first `count` entries."""
        few = count <= _FEW_REGISTERS * self._lanes
        with self.code.when(few):
            self._by_counting(count)
        with self.code.when(~few):
            self._by_radix(count)

    def _by_counting(self, count: Number) -> None:
        """An entry's place is the number of those that go before it. No branch depends on a key."""
        code, lanes, (keys, positions) = self.code, self._lanes, self.entries
        type = keys.type
        with code.range(0, count, lanes) as first:
            end = (first + lanes).at_most(count)
            own, places = keys.vector(first, lanes), code.variable(0, type, lanes)
            with code.range(0, first) as earlier:
                places.set(places + (keys[earlier] >= own).to(type))
            with code.range(first, end) as near:
                is_earlier = (near - first).to(type) < code.lane_numbers(type, lanes)
                goes_before = select(is_earlier, keys[near] >= own, keys[near] > own)
                places.set(places + goes_before.to(type))
            with code.range(end, count) as later:
                places.set(places + (keys[later] > own).to(type))
            self._buckets[0] = places.to(INT32)
            with code.range(first, end) as index:
                self._spare.put(self._buckets[index - first], keys[index], positions[index])
        self._copy_back(count)

    def _by_radix(self, count: Number) -> None:
        """A pass for each byte of the keys' distances below the largest, from the lowest byte."""
        code, buckets, (keys, positions) = self.code, self._buckets, self.entries
        largest, smallest = self._extremes(count)
        shift, unsorted_bytes = code.variable(0, keys.type), code.variable(largest - smallest)

        def bucket_of(key: Number) -> Number:
            return ((largest - key) >> shift) & (BUCKETS - 1)

        with code.while_(lambda: unsorted_bytes.differs(0)):
            with code.range(0, BUCKETS, self._lanes) as first:
                buckets[first] = code.number(0, INT32, self._lanes)
            with code.range(0, count) as index:
                buckets[bucket_of(keys[index])] += 1
            # Each bucket's size gives way to the place of its next entry.
            total = code.variable(0, INT32)
            with code.range(0, BUCKETS) as bucket:
                size, buckets[bucket] = buckets[bucket], total
                total.set(total + size)
            with code.range(0, count) as index:
                key = keys[index]
                place = buckets[bucket_of(key)]
                buckets[bucket_of(key)] = place + 1
                self._spare.put(place, key, positions[index])
            self._copy_back(count)
            shift.set(shift + 8)
            unsorted_bytes.set(unsorted_bytes >> 8)

    def _extremes(self, count: Number) -> tuple[Number, Number]:
        """The largest key and the smallest. There is more than a vector of them."""
        code, lanes, keys = self.code, self._lanes, self.entries.keys
        last = keys.vector(count - lanes, lanes)
        largest, smallest = code.variable(last), code.variable(last)
        with code.range(0, count - lanes, lanes) as first:
            largest.set(largest.at_least(keys.vector(first, lanes)))
            smallest.set(smallest.at_most(keys.vector(first, lanes)))
        return largest.reduce(Number.at_least), smallest.reduce(Number.at_most)

    def _copy_back(self, count: Number) -> None:
        with self.code.range(0, count, self._lanes) as first:
            for target, source in zip(self.entries, self._spare):
                target[first] = source.vector(first, self._lanes)
