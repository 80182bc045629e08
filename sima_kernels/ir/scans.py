"""The state that a scan carries for each monoid."""

from collections.abc import Callable
from typing import NamedTuple

from sima_kernels.ir.casts import argument, widen
from sima_kernels.ir.elementary import exp, log1p
from sima_kernels.ir.expr import Expr, by_extremes, select
from sima_kernels.ir.floats import in_float_order
from sima_kernels.ir.fold import State, Update
from sima_kernels.ir.monoids import CumLogaddexp, CumMax, CumSum, Monoid
from sima_kernels.spec.dtypes import DType


class Running(NamedTuple):
    start: State
    step: Callable[[State, Expr], Update[Expr]]
    result: Callable[[State], Expr]


def running_total(monoid: Monoid, type: DType, *, inclusive: bool) -> Running:
    start = monoid.start(type)
    if monoid is CumLogaddexp:
        return Running(
            (widen(start), widen(start).like(0)), _add_power, lambda s: s[0] + log1p(s[1])
        )
    if not monoid.is_exact(type):
        if monoid is CumSum and inclusive:
            start = argument(-0.0, type)  # The one value that leaves a leading -0 as it is.
        return Running((start,), lambda s, x: Update((monoid.combine(s[0], x),)), lambda s: s[0])

    if type.is_float:
        return _float_extreme(monoid, widen(start))

    def step(state: State, value: Expr) -> Update[Expr]:
        term = widen(value)
        return Update((monoid.combine(state[0], term),), term=term)

    return Running((widen(start),), step, lambda s: s[0])


def first_power(type: DType) -> Running:
    """A log-sum-exp of one value, which needs no exp: the value, plus the log of 1."""
    start = widen(CumLogaddexp.start(type))
    return Running((start,), lambda s, x: Update((s[0].maximum(widen(x)),)), lambda s: s[0] + 0)


def _float_extreme(monoid: Monoid, start: Expr) -> Running:
    """Where floats take several instructions to combine, the state is their rank as an integer."""

    def by_machine(with_ranks: Expr, with_floats: Expr) -> Expr:
        return by_extremes(with_ranks, cheap=with_floats.bits(signed=True))

    def held(value: Expr) -> Expr:
        return by_machine(_ranked(value, monoid is CumMax), value)

    def step(state: State, value: Expr) -> Update[Expr]:
        pair = state[0], held(widen(value))
        floats = (each.bitcast(start.type) for each in pair)
        return Update((by_machine(monoid.combine(*pair), monoid.combine(*floats)),), term=pair[1])

    def result(state: State) -> Expr:
        return by_machine(in_float_order(state[0]), state[0]).bitcast(start.type)

    return Running((held(start),), step, result)


def _add_power(state: State, value: Expr) -> Update[Expr]:
    """The sum is `exp(peak) * (1 + rest)`, so that no step waits for an exp or a log."""
    (peak, rest), x = state, widen(value)
    ratio = exp(select(x.equals(peak), 0, -abs(x - peak)))
    return Update((peak.maximum(x), select(x > peak, (rest + 1) * ratio, rest + ratio)))


def _ranked(value: Expr, largest: bool) -> Expr:
    """An integer that is ordered as the floats are, with NaN at the end that wins."""
    key = in_float_order(value.bits(signed=True))
    return select(value.is_nan(), key.type.max if largest else key.type.min, key)
