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


def order_bytes(code: Code, arrays: Mapping[str, Array], numbers: Mapping[str, Number]) -> None:
    """The positions of int8 keys: the largest first, and the earlier among equals."""
    count, places, keys = arrays["count"][0], arrays["sizes"], arrays["values"].viewed_as(UINT8)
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
        arrays["result"][place] = index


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
