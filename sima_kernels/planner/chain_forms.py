"""Other ways to compute a chain. Each is a guess from its results, and counts only once proved."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sima_kernels.ir.expr import Expr, Lookup, ordered_after, select
from sima_kernels.ir.floats import multiply_add
from sima_kernels.ir.index import choose
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.chain import CODES, Chain
from sima_kernels.planner.machine import Machine
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import BOOL, FLOAT32, INT8, UINT8, UINT16

# Efforts are as in `Chain.effort`. A chain that takes no more than this is as fast as a copy.
_FREE = 8
# A lookup by byte shuffles, by the bytes that one shuffle picks from and then the result's size.
_SHUFFLED_LOOKUP = {128: {1: 8, 2: 28, 4: 44}, 64: {1: 28, 2: 60}, 16: {1: 48}}
# A lookup lane by lane: for each lane, and at the least.
_LANE_LOOKUP, _LEAST_LANE_LOOKUP = 4, 96
# The channels' loop is unrolled, and each has a table of its own.
MAX_TABLES = 4
# Any slope that 256 codes can tell apart has a value with this many binary places.
_PLACES = 16


class Form(NamedTuple):
    """`name` is what `explain` says."""

    name: str
    value: Expr


def cheapest_form(chain: Chain, machine: Machine) -> Form | None:
    """A form that beats the chain as it is written."""
    effort = chain.effort(chain.end)
    if effort <= _FREE:
        return None
    if threshold := next((f for f in _thresholds(chain) if chain.equals(f.value)), None):
        return threshold
    if chain.end.type is BOOL:
        return None
    table_effort = _table_effort(chain, machine)
    limit = min(effort, table_effort or effort)
    # A new divisor must compile nothing, so all get the one form that nearly all of them have.
    for least, guesses in _GUESSES[-1:] if _is_dequant_by_divisor(chain) else _GUESSES:
        for form in guesses(chain, machine) if least < limit else ():
            if chain.effort(form.value) < limit and chain.equals(form.value):
                return form
    return _tables(chain) if table_effort and table_effort <= effort else None


def _is_dequant_by_divisor(chain: Chain) -> bool:
    steps = [step.op for step in chain.steps(chain.end) if step.op.cost > 1 or step.op is Op.MUL]
    return chain.byte.op is Op.LOAD and chain.end.type is FLOAT32 and steps == [Op.DIV]


def _table_effort(chain: Chain, machine: Machine) -> int | None:
    if chain.channels > MAX_TABLES:
        return None
    by_size = _SHUFFLED_LOOKUP.get(max(machine.window_sizes, default=0), {})
    by_lane = max(_LANE_LOOKUP * machine.register_bytes, _LEAST_LANE_LOOKUP)
    return by_size.get(chain.end.type.itemsize, by_lane)


def _tables(chain: Chain) -> Form:
    lookups = [Lookup(chain.byte, chain.end.type, results) for results in chain.results]
    name = "has a 256-entry table" + (" for each channel" if chain.loops else "")
    return Form(name, choose(chain.channel, lookups))


def _thresholds(chain: Chain) -> Iterator[Form]:
    """A condition that holds on one run of codes, which may wrap around from 255 to 0."""
    type = chain.end.type
    if type not in (BOOL, UINT8) or chain.results.view(np.uint8).max() > 1:
        return
    holds = chain.results.astype(bool)
    first, count = (holds & ~np.roll(holds, 1, axis=1)).argmax(1), holds.sum(1)
    distance = chain.code(UINT8) - chain.constant(first, UINT8)
    # Counting the codes that pass would not fit a byte when all do.
    any_pass = chain.constant(count, UINT16).differs(0)
    passes = (distance <= chain.constant(count - 1, UINT8)) & any_pass
    yield Form("compares the codes", passes.convert(type))


def _offsets(chain: Chain, machine: Machine) -> Iterator[Form]:
    """The byte itself, or with one constant."""
    if chain.end.type not in (UINT8, INT8):
        return
    results, byte, type = chain.results.view(np.uint8), chain.code(UINT8), chain.end.type
    first = results[:, :1]
    if (results == CODES).all():
        yield Form("drops a chain that changes no byte", chain.code(type))
    if (results == CODES ^ first).all():
        yield Form("has a chain as one xor", (byte ^ chain.constant(first, UINT8)).bitcast(type))
    if (results == CODES + first).all():
        yield Form("has a chain as one add", (byte + chain.constant(first, UINT8)).bitcast(type))


def _integer_lines(chain: Chain, machine: Machine) -> Iterator[Form]:
    """`(slope * code + offset) >> 16` in 16-bit lanes, perhaps with a constant at each end."""
    if chain.end.type not in (UINT8, INT8):
        return

    def constant(values: Array) -> Expr:
        return chain.constant(values, UINT16)

    for is_clamped in (False, True):
        # Flipping the top bit puts signed codes in order.
        for flip in (0, 128):
            results = chain.results[:, CODES ^ flip]
            line = _fit_line(results.astype(np.int64).tobytes(), is_clamped)
            if line is None:
                continue
            code = chain.code(UINT8) ^ flip if flip else chain.code(UINT8)
            wide = code.convert(UINT16)
            # The product has more than 16 bits, so its low byte is worked out apart.
            carry = (wide * constant(line.slope & 255) + constant(line.offset & 255)) >> 8
            high = wide * constant(line.slope >> 8) + constant(line.offset >> 8) + carry
            value = (high >> 8).convert(UINT8)
            if is_clamped:
                start, end = (chain.constant(results[:, k], UINT8) for k in (0, -1))
                value = select(code < chain.constant(line.first, UINT8), start, value)
                value = select(code > chain.constant(line.last, UINT8), end, value)
            yield Form("has a chain as a 16-bit multiply and shift", value.bitcast(chain.end.type))


class _Line(NamedTuple):
    """For each channel. It holds from the code `first` to the code `last`."""

    slope: Array
    offset: Array
    first: Array
    last: Array


@lru_cache(maxsize=64)  # The boxes of a tiled tensor all have the same chain.
def _fit_line(table: bytes, is_clamped: bool) -> _Line | None:
    """The line that int64 results lie on when it is rounded down, if there is one."""
    results = np.frombuffer(table, np.int64).reshape(-1, len(CODES))
    steps = np.diff(results)
    if ((steps > 0).any(1) & (steps < 0).any(1)).any():
        return None
    first, last = np.zeros(len(results), np.int64), np.full(len(results), 255)
    if is_clamped:
        first = (results != results[:, :1]).argmax(1)
        last = np.maximum(255 - (results != results[:, -1:])[:, ::-1].argmax(1), first)
    codes = np.clip(np.arange(256), first[:, None], last[:, None])
    wanted = np.take_along_axis(results, codes, 1) << _PLACES
    rise, run, one = wanted[:, -1] - wanted[:, 0], np.maximum(last - first, 1), 1 << _PLACES
    low, high = (rise - one) // run, (rise + one) // run
    while True:
        slope = (low + high) // 2
        # Each code allows the offsets from this one to just below one more.
        least = wanted - slope[:, None] * codes
        misses = np.ptp(least, axis=1) >= one
        if not misses.any():
            return _Line(slope, least.max(1), first, last)
        if (misses & (low >= high)).any():
            return None
        too_flat = least.argmax(1) > least.argmin(1)
        low = np.where(misses & too_flat, slope + 1, low)
        high = np.where(misses & ~too_flat, slope - 1, high)


def _divisions(chain: Chain) -> list[Expr]:
    """By constants. Floats are left alone without one, so that no scale changes a dequant."""
    steps = chain.steps(chain.end)
    varying = {chain.byte, *steps}
    return [s for s in steps if s.op is Op.DIV and s.type is FLOAT32 and s.args[1] not in varying]


def _float_lines(chain: Chain, machine: Machine) -> Iterator[Form]:
    if chain.end.type is not FLOAT32 or not _divisions(chain):
        return
    at_zero = chain.results[:, 0]
    # The slope is exact at a code that is a power of two, unless the offset has rounded it.
    with np.errstate(all="ignore"):
        slope = chain.constant((chain.results[:, 64] - at_zero) / 64, FLOAT32)
    for type in (UINT8, INT8):
        code = chain.code(type).convert(FLOAT32)
        if not at_zero.any():
            yield Form("has a chain as one multiply", code * slope)
        elif machine.has_multiply_add:
            value = multiply_add(code, slope, chain.constant(at_zero, FLOAT32))
            yield Form("has a chain as one multiply-add", value)


def _reciprocals(chain: Chain, machine: Machine) -> Iterator[Form]:
    """The chain itself, multiplying by each divisor's reciprocal as one float, or else as two."""
    parts = {}
    for division in _divisions(chain):
        with np.errstate(all="ignore"):
            exact = 1 / chain.tabulate(division.args[1])[:, 0].astype(np.float64)
            rounded = exact.astype(np.float32)
            parts[division] = [chain.constant(each, FLOAT32) for each in (rounded, exact - rounded)]

    def with_quotients(quotient: Callable[[Expr, Expr, Expr], Expr]) -> Form:
        copies = {chain.byte: chain.byte}
        for node in ordered_after([chain.end], lambda each: () if each in copies else each.args):
            if node in parts:
                copies[node] = quotient(copies[node.args[0]], *parts[node])
            elif node not in copies:
                args = tuple(copies[arg] for arg in node.args)
                copies[node] = node if args == node.args else node.with_args(args)
        return Form("multiplies where a chain divides", copies[chain.end])

    if parts and not _is_dequant_by_divisor(chain):
        yield with_quotients(lambda x, rounded, rest: x * rounded)
    if parts and machine.has_multiply_add:
        yield with_quotients(lambda x, rounded, rest: multiply_add(x, rounded, x * rest))


# Cheapest first, each with the least effort that it can take.
_GUESSES = ((0, _offsets), (8, _float_lines), (18, _integer_lines), (8, _reciprocals))
