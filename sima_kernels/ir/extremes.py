"""Maxima and minima, and where they are."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np

from sima_kernels.ir.casts import argument, cast, machine_type, widen
from sima_kernels.ir.chunks import Chunks, folded_over, in_stages
from sima_kernels.ir.evaluate import byte_sources, tabulate
from sima_kernels.ir.expr import Expr, literal, placeholder, select, substituted
from sima_kernels.ir.index import Index, Position, to_expr, unravel
from sima_kernels.ir.monoids import CumMax, CumMin, Monoid
from sima_kernels.ir.nest import (
    Combine,
    Fold,
    Nest,
    Pass,
    Read,
    Segment,
    Store,
    Update,
    Use,
    Write,
    fold,
)
from sima_kernels.spec.dtypes import BOOL, INT64, UINT8, integer, integer_holding
from sima_kernels.spec.strides import dot, row_major


def _terms(extents: Sequence[int], read: Callable[[Index], Expr], ordered: bool) -> list[Segment]:
    """Each segment's value and position, before any accumulator is chosen."""

    def step(at: Index, state: tuple[Expr, ...]) -> Update:
        return Update((read(at), to_expr(dot(at, row_major(extents)))) if ordered else (read(at),))

    return fold(extents, (), step, ordered=ordered).segments


def _codes(values: Sequence[Expr]) -> tuple[list[Expr], Callable[[Expr], Expr]] | None:
    """Bytes that are ordered as the values are, and the way back, if the values are one strictly
    monotonic function of loaded bytes."""
    sources = byte_sources(values)
    if not values or values[0].type.itemsize == 1 or any(value not in sources for value in values):
        return None
    first, *others = (tabulate(widen(value), sources[value]) for value in values)
    if any(first.tobytes() != other.tobytes() for other in others):
        return None
    # Unsigned or signed codes, rising or falling.
    rankings = {flip: first[np.arange(256) ^ flip] for flip in (0x00, 0x80, 0x7F, 0xFF)}
    flips = [flip for flip, ranked in rankings.items() if (ranked[1:] > ranked[:-1]).all()]
    if not flips:
        return None
    mask, model = argument(flips[0], UINT8), values[0]
    codes = [sources[value] ^ mask for value in values]
    return codes, lambda code: substituted(model, sources[model], code ^ mask)


def _refolded(
    segments: Sequence[Segment],
    start: Sequence[Expr],
    terms: Sequence[tuple[Expr, ...]],
    step: Combine,
    merge: Combine,
) -> tuple[Expr, ...]:
    state = tuple(placeholder(value.type) for value in start)
    steps = [Segment(each.loops, Update(step(state, term))) for each, term in zip(segments, terms)]
    folded = Fold(tuple(start), state, steps)
    folded.merge_with(merge)
    return folded.results


def extreme(source: Nest, axes: Sequence[int], monoid: Monoid) -> Nest:
    """The maximum or minimum."""

    def combine(a: tuple[Expr, ...], b: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return (monoid.combine(a[0], b[0]),)

    def folder(extents: Sequence[int], read: Callable[[Index], Expr]) -> Expr:
        segments = _terms(extents, read, ordered=False)
        values = [update.state[0] for _, update in segments]
        keys, back = _codes(values) or ([*map(widen, values)], lambda key: cast(key, source.type))
        terms = [(key,) for key in keys]
        return back(*_refolded(segments, [monoid.start(keys[0].type)], terms, combine, combine))

    return in_stages(source, axes, lambda type, count, trailing: (type, folder), may_repeat=True)


def _better(
    largest: bool, in_order: bool, held: tuple[Expr, ...], other: tuple[Expr, ...]
) -> tuple[Expr, ...]:
    """The better of two (key, position) pairs, the earlier on a tie. As in NumPy, NaN is best."""
    (best, where), (key, position) = held, other
    wins, ties = ~(key <= best) if largest else ~(key >= best), key.equals(best)
    if key.type.is_float:
        wins, ties = wins & best.equals(best), ties | (key.is_nan() & best.is_nan())
        following = select(wins, key, best)
    else:
        following = best.maximum(key) if largest else best.minimum(key)
    if not in_order:
        wins |= ties & (position < where)
    return following, select(wins, position, where)


def _best(
    segments: Sequence[Segment],
    keys: Sequence[Expr],
    positions: Sequence[Expr],
    largest: bool,
    in_order: bool,
) -> tuple[Expr, ...]:
    """The best key and its position; `in_order` says that positions rise from 0."""
    index_type = positions[0].type
    nowhere = literal(0 if in_order else index_type.max, index_type)
    start = [(CumMax if largest else CumMin).start(keys[0].type), nowhere]
    step, merge = partial(_better, largest, in_order), partial(_better, largest, False)
    return _refolded(segments, start, list(zip(keys, positions)), step, merge)


def _first_best(
    extents: Sequence[int], read: Callable[[Index], Expr], largest: bool
) -> tuple[Expr, Expr]:
    """The best value over a grid, and its row-major position as an int64."""
    segments = _terms(extents, read, ordered=True)
    values = [update.state[0] for _, update in segments]
    keys, back = _codes(values) or (list(map(_comparable, values)), None)
    index_type = integer_holding(0, prod(extents) - 1, at_least=min(keys[0].type.bits, 64))
    positions = [update.state[1].convert(index_type) for _, update in segments]
    key, position = _best(segments, keys, positions, largest, in_order=True)
    return _comparable(back(key)) if back else key, position.convert(INT64)


def _comparable(value: Expr) -> Expr:
    return value.convert(UINT8) if value.type is BOOL else widen(value)


def arg_extreme(source: Nest, axes: range, largest: bool) -> Nest:
    """The position of the first maximum or minimum over neighbouring axes."""
    extents = source.shape[axes.start : axes.stop]
    before, after = source.shape[: axes.start], source.shape[axes.stop :]
    chunks = Chunks.of(prod(extents), prod(after))
    if chunks is None:
        return folded_over(
            source, axes, INT64, lambda grid, read: _first_best(grid, read, largest)[1]
        )
    type = UINT8 if source.type is BOOL else machine_type(source.type)
    # One tensor holds the partial results: the values' bits, then their positions.
    held, split = integer_holding(0, chunks.length, at_least=type.bits), len(before)

    def from_source(read: Read, at: Index, first: Position, rows: int, step: int) -> Sequence[Expr]:
        def value(row: Index) -> Expr:
            return read((*at[:split], *unravel(first + row[0] * step, extents), *at[split:]))

        best, row = _first_best([rows], value, largest)
        return best, (to_expr(first) + row * step).convert(held)

    def from_parts(read: Read, at: Index, first: Position, rows: int, step: int) -> Sequence[Expr]:
        def pair(row: Index, state: tuple[Expr, ...]) -> Update:
            index = (*at[:split], first + row[0] * step, *at[split:])
            return Update((read((0, *index)), read((1, *index))))

        segments = fold([rows], (), pair).segments
        bits, positions = zip(*(update.state for _, update in segments))
        keys = [each.convert(integer(type.bits)).bitcast(type) for each in bits]
        return _best(segments, keys, positions, largest, in_order=False)

    def parts_of(nest: Nest, chunks: Chunks, best_of: Callable[..., Sequence[Expr]]) -> Nest:
        def body(at: Index, write: Write, read: Read) -> list[Store]:
            outer, (chunk, lane, *inner) = at[:split], at[split:]
            span = chunks.span(chunk, lane, may_repeat=True)
            best, position = best_of(read, (*outer, *inner), *span, chunks.lanes)
            where = (*outer, chunk * chunks.lanes + lane, *inner)
            return [write((0, *where), best.bits().convert(held)), write((1, *where), position)]

        passes = (Pass((*before, *chunks.shape, *after), body),)
        shape = (2, *before, prod(chunks.shape), *after)
        return Nest(shape, held, ((nest, Use.ONCE),), passes=passes, folds=True)

    parts = parts_of(source, chunks, from_source)
    while further := Chunks.of(parts.shape[split + 1], prod(after)):
        parts = parts_of(parts, further, from_parts)

    def element(at: Index, read: Read) -> Expr:
        return from_parts(read, at, 0, parts.shape[split + 1], 1)[1].convert(INT64)

    return Nest((*before, *after), INT64, ((parts, Use.ONCE),), element, folds=True)
