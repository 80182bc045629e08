"""The one selection: the positions of the k largest keys, in order. With every key it is a sort.

A first pass finds a floor that at least k keys reach. A second collects those keys, skipping whole
vectors that have none, and they are sorted. So the time hardly depends on the order of the keys.
"""

from collections.abc import Mapping
from functools import reduce

from sima_kernels.codegen.routines.language import Array, Code, Number, select
from sima_kernels.codegen.routines.sorting import Sorter, extremes
from sima_kernels.ir.ordering import GROUPS_PER_RESULT, MAX_LANES
from sima_kernels.spec.dtypes import INT32, INT64

# Groups get this many keys at a time, so that they seldom wait for their own last store.
_ROUNDS = 8
# For a k of up to half this, so few groups give a close floor that all pairs can be compared.
_FEW_GROUPS = 16


def top_positions(code: Code, arrays: Mapping[str, Array], numbers: Mapping[str, Number]) -> None:
    count = arrays["count"][0]
    k = numbers["k"].at_most(count)
    selector = Selector(code, arrays, numbers["room"])
    selector.select(count, k)
    with code.range(0, k) as rank:
        arrays["result"][rank] = selector.sorter.entries.positions[rank].to(INT64)


class Selector:
    """The sorter has `room` for entries: more than k, or else one for each key."""

    def __init__(self, code: Code, arrays: Mapping[str, Array], room: Number) -> None:
        self.code, self.sorter, self._room = code, Sorter(code, arrays), room
        self._keys, self._maxima = arrays["keys"], arrays["maxima"]
        # Several registers at a step make up for the cost of branching on a vector.
        self._lanes = min(4 * code.lanes(self._keys.type), MAX_LANES)

    def select(self, count: Number, k: Number) -> None:
        """Leave the best `k` of `count` keys as the sorter's first entries. `k` is 0 only if
        `count` is."""
        code, keys, lanes, entries = self.code, self._keys, self._lanes, self.sorter.entries
        floor = self._floor(count, k)
        has_floor = floor > keys.type.min
        # Only a key above the bar is collected. No bar lets the lowest key in, so without a floor
        # the first k are taken as they come.
        bar = code.variable(select(has_floor, floor - 1, floor))
        held = code.variable(select(has_floor, k.like(0), k))
        seen = code.variable(held)
        with code.range(0, held) as position:
            entries.put(position, keys[position], position)

        def collect(position: Number) -> None:
            entries.put(held, keys[position], position)
            held.set(held + 1)

        with code.until(lambda: seen >= count):
            with code.while_(lambda: (seen + lanes <= count) & (held <= self._room)):
                with code.when(self._has_key_above(seen, bar)):
                    with code.true_lanes(keys.vector(seen, lanes) > bar) as lane:
                        collect(seen + lane)
                    # Once k keys reach the floor, a later one that only equals it cannot win.
                    bar.set(select(held >= k, bar.at_least(floor), bar))
                seen.set(seen + lanes)
            with code.when(seen + lanes > count):
                register = code.lanes(keys.type)
                with code.while_(lambda: seen + register <= count):
                    with code.true_lanes(keys.vector(seen, register) > bar) as lane:
                        collect(seen + lane)
                    seen.set(seen + register)
                with code.range(seen, count) as position, code.when(keys[position] > bar):
                    collect(position)
                seen.set(count)
            self.sorter.sort(held)
            # If the room ran out, the best k stay, and the last of them is the key to beat.
            with code.when(seen < count):
                held.set(k)
                bar.set(entries.keys[k - 1].to(keys.type))

    def _has_key_above(self, first: Number, bar: Number) -> Number:
        """Of one step's keys. Maxima come first, since NEON is slow to gather a wide mask."""
        step, register = self._keys.after(first), self.code.lanes(self._keys.type)
        parts = (step.vector(start, register) for start in range(0, self._lanes, register))
        return (reduce(Number.at_least, parts) > bar).any()

    def _floor(self, count: Number, k: Number) -> Number:
        """A value that at least k keys reach, and seldom many more.

        Keys are dealt into groups. If k groups have a maximum that reaches a value, so do k keys.
        """
        code, lanes, type = self.code, self._lanes, self._keys.type
        groups = code.variable((k * GROUPS_PER_RESULT + (lanes - 1)).at_most(count) & -lanes)
        floor, wants_few = code.variable(type.min, type), k * 2 <= _FEW_GROUPS
        with code.when(groups > k):
            self._find_maxima(count, groups)
        # In a row shorter than a step, each key is a group of its own.
        with code.when((count < lanes) & wants_few):
            groups.set(count & -_FEW_GROUPS)
            with code.range(0, groups, _FEW_GROUPS) as group:
                self._maxima[group] = self._keys.vector(group, _FEW_GROUPS)
        with code.when(groups > k):
            are_few = wants_few & (groups >= _FEW_GROUPS)
            with code.when(are_few):
                floor.set(self._floor_by_counting(groups, k))
            with code.when(~are_few):
                floor.set(self._floor_by_bisecting(groups, k))
        return floor

    def _floor_by_counting(self, groups: Number, k: Number) -> Number:
        """The k-th largest maximum, once the groups are merged into a few."""
        code, maxima = self.code, self._maxima
        merged = code.variable(maxima.vector(0, _FEW_GROUPS))
        with code.range(_FEW_GROUPS, groups & -_FEW_GROUPS, _FEW_GROUPS) as group:
            merged.set(merged.at_least(maxima.vector(group, _FEW_GROUPS)))
        reaches = [(merged.lane(n) >= merged).to(INT32) for n in range(_FEW_GROUPS)]
        is_floor = reduce(Number.__add__, reaches) >= k.to(INT32)
        return select(is_floor, merged, maxima.type.min).reduce(Number.at_least)

    def _floor_by_bisecting(self, groups: Number, k: Number) -> Number:
        """It ends when the keys that are too many would cost less to sort than to search for."""
        code = self.code
        largest, smallest = extremes(code, self._maxima, groups)
        floor, ceiling, reaching = map(code.variable, (smallest, largest, groups))
        with code.while_(lambda: (floor < ceiling) & (reaching > k + k // 8 + 4)):
            middle = ceiling - ((ceiling - floor) >> 1)
            found = self._groups_reaching(middle, groups)
            floor.set(select(found >= k, middle, floor))
            ceiling.set(select(found >= k, ceiling, middle - 1))
            reaching.set(select(found >= k, found, reaching))
        return floor

    def _find_maxima(self, count: Number, groups: Number) -> None:
        """Any sample of the keys gives a valid floor, so this may leave some out."""
        code, keys, lanes, maxima = self.code, self._keys, self._lanes, self._maxima
        with code.range(0, groups, lanes) as group:
            maxima[group] = keys.vector(group, lanes)
        # An odd stride keeps a pattern, such as one strong channel, from falling into few groups.
        stride = groups + 1
        first = code.variable(stride)

        def deal(rounds: int, width: Number) -> None:
            with code.range(0, width, lanes) as group:
                dealt = [keys.vector(first + stride * k + group, lanes) for k in range(rounds)]
                maxima[group] = reduce(Number.at_least, [*dealt, maxima.vector(group, lanes)])
            first.set(first + stride * rounds)

        with code.while_(lambda: first + stride * _ROUNDS <= count):
            deal(_ROUNDS, groups)
        with code.while_(lambda: first + lanes <= count):
            deal(1, groups.at_most((count - first) & -lanes))

    def _groups_reaching(self, value: Number, groups: Number) -> Number:
        code, lanes = self.code, self._lanes
        totals = code.variable(0, INT32, lanes)
        with code.range(0, groups, lanes) as group:
            totals.set(totals + (self._maxima.vector(group, lanes) >= value).to(INT32))
        return totals.reduce(Number.__add__).to(INT64)
