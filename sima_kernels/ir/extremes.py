"""Maxima and minima, and where they are."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np

from sima_kernels.ir.access import Var
from sima_kernels.ir.casts import cast, machine_type, widen
from sima_kernels.ir.chunks import Chunks, in_levels, reduced_over
from sima_kernels.ir.evaluate import byte_sources, tabulate
from sima_kernels.ir.expr import (
    Expr,
    Lookup,
    by_extremes,
    copysign,
    cost,
    either,
    literal,
    select,
    substituted,
)
from sima_kernels.ir.floats import bfloat16_code, in_float_order
from sima_kernels.ir.fold import State, fold_terms, segments
from sima_kernels.ir.index import Index, to_expr
from sima_kernels.ir.lengths import length_of
from sima_kernels.ir.monoids import CumMax, CumMin, Monoid
from sima_kernels.ir.nest import Nest, mapped
from sima_kernels.ir.views import reshaped
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import (
    BFLOAT16,
    BOOL,
    INT8,
    INT16,
    INT64,
    UINT8,
    DType,
    integer,
    integer_holding,
)
from sima_kernels.spec.strides import dot, row_major

# Computing a value that costs less than this is quicker than looking its byte up.
_LOOKUP_COST = 12

Value = Callable[[Index], Expr]
Terms = Sequence[tuple[list[Var], State]]


def _ranks(results: Array) -> Array:
    """Integers in the order of IEEE 754's maximum, which has -0 below 0."""
    if results.dtype.kind != "f":
        return results
    bits = results.view(f"i{results.itemsize}")
    return np.where(bits < 0, ~bits ^ np.iinfo(bits.dtype).min, bits)


def _codes(
    values: Sequence[Expr], *, keeps_ties: bool = False
) -> tuple[list[Expr], Callable[[Expr], Expr]] | None:
    """Bytes that are ordered as the values are, and the way back, if the values are one monotonic
    function of loaded bytes. With `keeps_ties`, equal values get equal bytes, as argmax needs."""
    sources = byte_sources(values)
    if not values or values[0].type.itemsize == 1 or any(value not in sources for value in values):
        return None
    first, *others = (tabulate(widen(value), sources[value]) for value in values)
    if any(first.tobytes() != other.tobytes() for other in others) or np.isnan(first).any():
        return None
    order = first if keeps_ties else _ranks(first)
    # Unsigned or signed codes, rising or falling.
    rankings = {flip: order[np.arange(256) ^ flip] for flip in (0x00, 0x80, 0x7F, 0xFF)}
    flips = [flip for flip, ranked in rankings.items() if (ranked[1:] >= ranked[:-1]).all()]
    if not flips:
        return None
    mask, model = literal(flips[0], UINT8), values[0]
    # Signed codes are compared as they are, which saves flipping the top bit of each.
    codes = [
        sources[value].bitcast(INT8) if flips[0] == 0x80 else sources[value] ^ mask
        for value in values
    ]
    # A sigmoid gives 1 for several codes. A table then puts the lowest of those in place of each.
    lowest = np.searchsorted(rankings[flips[0]], order).astype(np.uint8)
    if keeps_ties and len(set(lowest)) < len(lowest):
        if cost([model]) < _LOOKUP_COST:
            return None
        codes = [Lookup(sources[value], UINT8, lowest) for value in values]

    def back(code: Expr) -> Expr:
        return substituted(model, sources[model], code.bits() if code.type.signed else code ^ mask)

    return codes, back


def _bfloat16_keys(
    values: Sequence[Expr], type: DType, monoid: Monoid
) -> tuple[list[Expr], Callable[[Expr], Expr]] | None:
    """Int16s in the order of bfloat16 values, and the way back. A vector holds twice as many."""
    codes = [code for value in values if (code := bfloat16_code(widen(value))) is not None]
    if not codes or len(codes) < len(values):
        return None
    # NaNs lie at both ends of that order. Those at the losing end wrap round to the winning one.
    nans = (1 << BFLOAT16.mantissa) - 1
    turn = -nans if monoid is CumMax else nans
    keys = [in_float_order(code.bitcast(INT16)) + turn for code in codes]
    return keys, lambda key: cast(in_float_order(key - turn).bitcast(BFLOAT16), type)


def _keys(
    extents: Sequence[int], value: Value, type: DType, monoid: Monoid | None = None
) -> tuple[Terms, Callable[[Expr], Expr]]:
    """What to compare in each segment, and the way from the winner back to a value of `type`."""
    loops, values = zip(*segments(extents, value, ordered=False))
    if monoid and type is BOOL:  # Masks would be merged one lane at a time.
        as_bytes = [(each, (value.convert(UINT8),)) for each, value in zip(loops, values)]
        return as_bytes, lambda key: key > 0
    narrow = _codes(values) or (monoid and _bfloat16_keys(values, type, monoid))
    keys, back = narrow or ([*map(widen, values)], lambda key: cast(key, type))
    return [(each, (key,)) for each, key in zip(loops, keys)], back


def _extreme_of(type: DType, monoid: Monoid, extents: Sequence[int], value: Value) -> Expr:
    def combine(a: State, b: State) -> State:
        return (monoid.combine(a[0], b[0]),)

    terms, back = _keys(extents, value, type, monoid)
    (result,) = fold_terms(terms, (monoid.start(terms[0][1][0].type),), combine, combine)
    if result.type.is_float:
        result = either(
            result, _beside_its_position(terms, monoid), _beside_its_opposite(terms, monoid)
        )
    return back(result)


def extreme(source: Nest, axes: Sequence[int], monoid: Monoid) -> Nest:
    """The maximum or minimum."""
    folder = partial(_extreme_of, source.type, monoid)
    return in_levels(source, axes, lambda level: (level.type, folder), may_repeat=True)


def block_extremes(source: Nest, axis: int, size: int, monoid: Monoid) -> Nest:
    """The extreme of every `size` values along all axes from `axis` on, and of the rest."""
    blocks = Chunks(prod(source.shape[axis:]), size, lanes=1, may_repeat=True)
    (results,) = blocks.partial_results(
        [source],
        range(axis, len(source.shape)),
        [source.type],
        lambda _, *values: (_extreme_of(source.type, monoid, *values),),
    )
    return reshaped(results, results.shape[:-1])


def largest_number(source: Nest, axes: Sequence[int], whole_rows: int) -> Nest:
    """The maximum where NaNs and the sign of a zero do not matter, which is quicker to find."""

    def combine(a: State, b: State) -> State:
        clamped = b[0].at_least(a[0])
        if not clamped.type.is_float:
            return (clamped,)
        # On NEON it is the clamp that takes two instructions, to skip a signalling NaN.
        return (by_extremes(clamped, cheap=CumMax.combine(a[0], b[0])),)

    def folder(extents: Sequence[int], value: Value) -> Expr:
        terms, back = _keys(extents, value, source.type)
        return back(*fold_terms(terms, (CumMax.start(terms[0][1][0].type),), combine, combine))

    return in_levels(
        source, axes, lambda level: (level.type, folder), may_repeat=True, whole_rows=whole_rows
    )


def _beside_its_position(terms: Terms, monoid: Monoid) -> Expr:
    """A float extreme from the accumulator that `arg_extreme` has anyway, and one for its sign.

    The first takes -0 for 0. But a maximum is negative only if all values are, a minimum if any is.
    """
    largest, type = monoid is CumMax, terms[0][1][0].type

    def combine(held: State, other: State) -> State:
        (best, signs), (key, bits) = held, other
        return _contest(largest, best, key)[0], signs & bits if largest else signs | bits

    start = monoid.start(type), literal(-1 if largest else 0, integer(type.bits))
    pairs = [(loops, (key, key.bits())) for loops, (key,) in terms]
    best, signs = fold_terms(pairs, start, combine, combine)
    return copysign(best, signs.bitcast(type))


def _beside_its_opposite(terms: Terms, monoid: Monoid) -> Expr:
    """A float extreme from three integer extremes of the bits, which give the opposite one too.

    As signed integers, positive floats rise from 0 to their NaNs, and negative ones fall from the
    lowest integer, which is -0, to theirs. As unsigned integers, the negative ones are largest.
    """
    type = terms[0][1][0].type
    signed = integer(type.bits, signed=True)

    def combine(a: State, b: State) -> State:
        return a[0].minimum(b[0]), a[1].maximum(b[1]), a[2].maximum(b[2])

    bits = [(loops, (key.bits(signed=True),) * 2 + (key.bits(),)) for loops, (key,) in terms]
    start = literal(signed.max, signed), literal(signed.min, signed), literal(0, integer(type.bits))
    least, most, most_negative = fold_terms(bits, start, combine, combine)
    high = select(most < 0, least, most).bitcast(type)
    low = select(least < 0, most_negative.bitcast(signed), least).bitcast(type)
    wanted, opposite = (high, low) if monoid is CumMax else (low, high)
    # Without any value, as under a mask that keeps none, the accumulators are as they started.
    found = select(opposite.is_nan(), opposite, wanted)
    return select(least > most, monoid.start(type), found)


def _contest(largest: bool, best: Expr, key: Expr) -> tuple[Expr, Expr]:
    """The better of the two, and whether that is `key`. As in NumPy, the first NaN is best."""
    wins = ~(key <= best) if largest else ~(key >= best)
    if not key.type.is_float:
        return best.maximum(key) if largest else best.minimum(key), wins
    wins &= best.equals(best)
    # On SSE and AVX2, each step would wait for two comparisons and a blend, so they use `maxps`.
    # That ignores a NaN key, so the result's bits are then all set: a NaN, which `maxps` keeps.
    # The key has won if the bits change.
    unsigned = integer(key.type.bits)
    nan = select(key.is_nan(), literal(unsigned.max, unsigned), literal(0, unsigned))
    bits = select(key > best if largest else key < best, key, best).bits() | nan
    return (
        by_extremes(select(wins, key, best), dear=bits.bitcast(key.type)),
        by_extremes(wins, dear=~bits.equals(best.bits())),
    )


def _better(largest: bool, rising: bool, held: State, other: State) -> State:
    """The better of two (key, position) pairs, the earlier on a tie.

    `rising` says that the other position is known to be the later one.
    """
    (best, where), (key, position) = held, other
    (following, wins), ties = _contest(largest, best, key), key.equals(best)
    if key.type.is_float:
        ties |= key.is_nan() & best.is_nan()
    if not rising:
        wins |= ties & (position < where)
    return following, select(wins, position, where)


def _best(terms: Terms, largest: bool, *, rising: bool) -> State:
    """The best of (key, position) pairs. `rising` says that the positions count up from 0."""
    key, position = terms[0][1]
    nowhere = literal(0 if rising else position.type.max, position.type)
    start = (CumMax if largest else CumMin).start(key.type), nowhere
    step, merge = partial(_better, largest, rising), partial(_better, largest, False)
    return fold_terms(terms, start, step, merge)


def _comparable(value: Expr) -> Expr:
    return value.convert(UINT8) if value.type is BOOL else widen(value)


def _first_best(largest: bool, extents: Sequence[int], value: Value) -> State:
    """The best value over a grid, and its row-major position as an int64."""

    def pair(at: Index) -> State:
        return value(at), to_expr(dot(at, row_major(extents)))

    found = segments(extents, pair, ordered=True)
    values = [value for _, (value, _) in found]
    keys, back = _codes(values, keeps_ties=True) or ([*map(_comparable, values)], None)
    # As wide as the keys, so that one comparison's mask selects both.
    counter = integer_holding(0, prod(extents) - 1, at_least=keys[0].type.bits)
    terms = [(loops, (key, at.convert(counter))) for (loops, (_, at)), key in zip(found, keys)]
    key, position = _best(terms, largest, rising=True)
    return _comparable(back(key)) if back else key, position.convert(INT64)


def _best_of_parts(largest: bool, extents: Sequence[int], value: Value, position: Value) -> State:
    terms = segments(extents, lambda at: (value(at), position(at)), ordered=False)
    return _best(terms, largest, rising=False)


def arg_extreme(source: Nest, axes: range, largest: bool) -> Nest:
    """The position of the first maximum or minimum over neighbouring axes."""
    side_by_side = prod(source.shape[axes.stop :])
    chunks = Chunks.of(prod(source.shape[axes.start : axes.stop]), side_by_side, may_repeat=True)
    if chunks is None or length_of(source.shape[axes.start : axes.stop]):
        return reduced_over([source], axes, [source.type, INT64], partial(_first_best, largest))[1]

    key_type = UINT8 if source.type is BOOL else machine_type(source.type)
    types = [key_type, integer_holding(0, chunks.length, at_least=key_type.bits)]

    def from_source(first: Expr, extents: Sequence[int], value: Value) -> State:
        best, row = _first_best(largest, extents, value)
        return best, (first + row * chunks.lanes).convert(types[1])

    def from_parts(first: Expr, extents: Sequence[int], value: Value, position: Value) -> State:
        return _best_of_parts(largest, extents, value, position)

    parts = chunks.partial_results([source], axes, types, from_source)
    # Each level leaves two axes, for its chunks and their lanes.
    both = range(axes.start, axes.start + 2)
    while further := Chunks.of(
        prod(parts[0].shape[both.start : both.stop]), side_by_side, may_repeat=True
    ):
        parts = further.partial_results(parts, both, types, from_parts)
    _, position = reduced_over(parts, both, types, partial(_best_of_parts, largest))
    return mapped(lambda value: value.convert(INT64), position)
