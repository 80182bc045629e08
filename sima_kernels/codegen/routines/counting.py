"""Sorting bytes, or their positions, by counting how often each value occurs."""

from collections.abc import Mapping

from sima_kernels.codegen.routines.language import Array, Code, Number
from sima_kernels.ir.ordering import BUCKETS
from sima_kernels.spec.dtypes import INT8, INT32, INT64, UINT8


def _count(code: Code, values: Array, count: Number, sizes: Array) -> None:
    with code.range(0, BUCKETS, code.lanes(INT32)) as first:
        sizes[first] = code.number(0, INT32, code.lanes(INT32))
    with code.range(0, count) as index:
        sizes[values[index]] += 1


def _never_rise(code: Code, keys: Array, count: Number) -> Number:
    """Whether there is more than a vector of keys, and none is above the one before."""
    lanes, done = code.lanes(keys.type), code.variable(1)
    so_far = code.variable(count > lanes)
    with code.while_(lambda: so_far & (done < count)):
        first = done.at_most(count - lanes)
        so_far.set(~(keys.vector(first, lanes) > keys.vector(first - 1, lanes)).any())
        done.set(done + lanes)
    return so_far


def order_bytes(code: Code, arrays: Mapping[str, Array], numbers: Mapping[str, Number]) -> None:
    """The positions of int8 keys: the largest first, and the earlier among equals."""
    count, keys, result = arrays["count"][0], arrays["values"], arrays["result"]
    # Keys in order have long runs of equals, where each step of counting waits for the last.
    are_in_order = _never_rise(code, keys, count)
    with code.when(are_in_order):
        lanes = code.lanes(INT64)
        with code.range(0, count, lanes) as index:
            first = index.at_most(count - lanes)
            result[first] = code.lane_numbers(INT64, lanes) + first
    with code.when(~are_in_order):
        _place(code, keys.viewed_as(UINT8), count, arrays["sizes"], result)


def _place(code: Code, keys: Array, count: Number, places: Array, result: Array) -> None:
    _count(code, keys, count, places)
    total = code.variable(0, INT32)
    with code.range(0, BUCKETS) as rank:
        key = (rank ^ int(INT8.max)) & (BUCKETS - 1)
        size, places[key] = places[key], total
        total.set(total + size)
    with code.range(0, count) as index:
        key = keys[index]
        place = places[key]
        places[key] = place + 1
        result[place] = index


def sort_bytes(code: Code, arrays: Mapping[str, Array], numbers: Mapping[str, Number]) -> None:
    count, sizes, lowest = arrays["count"][0], arrays["sizes"], int(arrays["values"].type.min)
    values, result = arrays["values"].viewed_as(UINT8), arrays["result"].viewed_as(INT8)
    _count(code, values, count, sizes)
    lanes, place = code.lanes(INT8), code.variable(0)
    with code.range(lowest, lowest + BUCKETS) as value:
        end, byte = place + sizes[value & (BUCKETS - 1)].to(INT64), value.to(INT8)
        # A vector may run on into the next values' places, but not past the row.
        is_roomy = end + lanes <= count
        with code.when(is_roomy), code.until(lambda: place >= end):
            result[place] = byte.spread(lanes)
            place.set(place + lanes)
        with code.when(~is_roomy):
            with code.while_(lambda: place + lanes <= end):
                result[place] = byte.spread(lanes)
                place.set(place + lanes)
            with code.range(place, end) as index:
                result[index] = byte
        place.set(end)
