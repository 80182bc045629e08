"""Combining updates with the elements at their positions, one after another."""

import operator
from collections.abc import Callable, Mapping
from functools import partial

from sima_kernels.codegen.routines.language import Array, Code, Number, select

_TOGETHER = 4


def _scatter(
    combine: Callable[[Number, Number], Number],
    code: Code,
    arrays: Mapping[str, Array],
    numbers: Mapping[str, Number],
) -> None:
    result, positions, updates = arrays["result"], arrays["positions"], arrays["updates"]
    with code.range(0, numbers["extent"]) as place:
        result[place] = arrays["x"][place]

    def update(k: Number, value: Number) -> None:
        place = positions[k]
        result[place] = combine(result[place], value)

    count, is_shared = arrays["count"][0], numbers["step"].equals(0)
    with code.when(is_shared):
        # A histogram's one update stays in a register, and four steps share the loop's own work.
        shared, whole = updates[0], count - count % _TOGETHER
        with code.range(0, whole, _TOGETHER) as k:
            for later in range(_TOGETHER):
                update(k + later, shared)
        with code.range(whole, count) as k:
            update(k, shared)
    with code.when(~is_shared), code.range(0, count) as k:
        update(k, updates[k])


def _larger(old: Number, new: Number) -> Number:
    """As in NumPy, a NaN wins."""
    return select(old.equals(old), old.at_least(new), old)


def _smaller(old: Number, new: Number) -> Number:
    return select(old.equals(old), old.at_most(new), old)


scatter_sum = partial(_scatter, operator.add)
scatter_max = partial(_scatter, _larger)
scatter_min = partial(_scatter, _smaller)
