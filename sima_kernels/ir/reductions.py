"""Reductions as in-order folds whose lanes are parallel axes.

A long axis is first folded into a few interleaved partial results for each chunk, which gives
vectors and threads something to do. The tree depends on the reduced extents alone, so a float sum
has the same bits for every layout and thread count.
"""

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import NamedTuple

import numpy as np

from sima_kernels.ir.casts import argument, cast, machine_type, widen
from sima_kernels.ir.evaluate import byte_sources, tabulate
from sima_kernels.ir.expr import Expr, literal, placeholder, select, substituted
from sima_kernels.ir.index import Index, Position, below, to_expr, unravel
from sima_kernels.ir.monoids import CumMax, CumMin, Monoid
from sima_kernels.ir.nest import Fold, Nest, Pass, Read, Segment, Store, Update, Use, Write, fold
from sima_kernels.spec.dtypes import BOOL, FLOAT64, INT64, UINT8, DType, integer, integer_holding
from sima_kernels.spec.strides import dot, row_major

CHUNK_ROWS = 256
MIN_ROWS = 16
# With this many results side by side in memory, an exact fold needs no partial results.
WIDE = 256

# Folds the values that a function gives over a grid.
Folder = Callable[[Sequence[int], Callable[[Index], Expr]], Expr]


class _Chunks(NamedTuple):
    """`count` positions as chunks of CHUNK_ROWS rows of `lanes`, of which the last may be short."""

    count: int  # type: ignore[assignment]
    lanes: int

    @property
    def shape(self) -> tuple[int, int]:
        return -(-(self.count // self.lanes) // CHUNK_ROWS), self.lanes

    def rows(self, chunk: Position, lane: Position) -> int:
        whole, spare = divmod(self.count, self.lanes)
        last = self.shape[0] - 1
        if below(chunk, last):
            return CHUNK_ROWS
        return whole - last * CHUNK_ROWS + (spare > 0 and below(lane, spare))

    def position(self, chunk: Position, row: Position, lane: Position) -> Position:
        return (chunk * CHUNK_ROWS + row) * self.lanes + lane


def _chunks(extents: Sequence[int], type: DType) -> _Chunks | None:
    count, lanes = prod(extents), 64 if type.itemsize <= 2 else 32
    if count < MIN_ROWS * lanes:
        return None
    # Whole trailing axes as lanes keep a padded or cropped input's addresses affine.
    trailing = next(n for k in reversed(range(len(extents))) if (n := prod(extents[k:])) >= lanes)
    return _Chunks(count, trailing if trailing * MIN_ROWS <= count and trailing <= 4096 else lanes)


def _direct(source: Nest, axes: Sequence[int], type: DType, folder: Folder) -> Nest:
    kept = [axis for axis in range(len(source.shape)) if axis not in axes]
    places = [[*kept, *axes].index(axis) for axis in range(len(source.shape))]

    def element(at: Index, read: Read) -> Expr:
        extents = [source.shape[axis] for axis in axes]
        return folder(extents, lambda along: read(tuple((at + along)[place] for place in places)))

    shape = tuple(source.shape[axis] for axis in kept)
    return Nest(shape, type, ((source, Use.ONCE),), element, folds=True)


def _longest_run(shape: Sequence[int], axes: Sequence[int]) -> range:
    """The neighbouring reduced axes that hold the most elements."""
    runs = [
        range(first, next(end for end in range(first, len(shape) + 1) if end not in axes))
        for first in axes
    ]
    return max(runs, key=lambda run: prod(shape[axis] for axis in run))


def _in_stages(
    source: Nest,
    axes: Sequence[int],
    exact: bool,
    stage: Callable[[DType, int], tuple[DType, Folder]],
) -> Nest:
    """`stage(type, count)` gives the result type and folder for `count` values of `type`."""
    count = prod(source.shape[axis] for axis in axes)
    if _chunks([count], source.type) is None or (
        exact and prod(source.shape[axes[-1] + 1 :]) >= WIDE
    ):
        return _direct(source, axes, *stage(source.type, count))
    run = _longest_run(source.shape, axes)
    extents = source.shape[run.start : run.stop]
    chunks = _chunks(extents, source.type)
    if chunks is None:
        partial, added = _direct(source, run, *stage(source.type, prod(extents))), 0
    else:
        type, folder = stage(source.type, CHUNK_ROWS + 1)

        def element(at: Index, read: Read) -> Expr:
            before, (chunk, lane), after = (
                at[: run.start],
                at[run.start : run.start + 2],
                at[run.start + 2 :],
            )
            return folder(
                [chunks.rows(chunk, lane)],
                lambda row: read(
                    (*before, *unravel(chunks.position(chunk, row[0], lane), extents), *after)
                ),
            )

        shape = (*source.shape[: run.start], *chunks.shape, *source.shape[run.stop :])
        partial, added = Nest(shape, type, ((source, Use.ONCE),), element, folds=True), 2
    rest = [a if a < run.start else a - len(run) + added for a in axes if a not in run]
    rest = sorted([*rest, *range(run.start, run.start + added)])
    return _in_stages(partial, rest, exact, stage) if rest else partial


def in_order(source: Nest, axes: Sequence[int], monoid: Monoid, type: DType) -> Nest:
    """A fold in `type`, in index order."""
    return _direct(source, axes, type, _folder(monoid, type, ordered=True))


def _folder(monoid: Monoid, type: DType, *, ordered: bool) -> Folder:
    def folder(extents: Sequence[int], read: Callable[[Index], Expr]) -> Expr:
        def step(at: Index, state: tuple[Expr, ...]) -> Update:
            return Update((monoid.combine(state[0], cast(read(at), type, wrap=True)),))

        return fold(extents, [monoid.start(type)], step, ordered=ordered).results[0]

    return folder


def _compensated_sum(extents: Sequence[int], read: Callable[[Index], Expr]) -> Expr:
    """Knuth's two-sum, which carries each addition's rounding error along."""

    def step(at: Index, state: tuple[Expr, ...]) -> Update:
        (total, error), value = state, read(at)
        following = total + value
        taken = following - total
        return Update((following, error + ((total - (following - taken)) + (value - taken))))

    total, error = fold(extents, [literal(0, FLOAT64)] * 2, step).results
    return select(abs(error) < inf, total + error, total)


def total(source: Nest, axes: Sequence[int], monoid: Monoid) -> Nest:
    """A sum, or a product of integers, in a type that is wide enough."""

    def stage(type: DType, count: int) -> tuple[DType, Folder]:
        if source.type is FLOAT64:
            return FLOAT64, _compensated_sum
        if type.is_float:
            wide = FLOAT64
        elif monoid.ufunc == "add":
            wide = integer_holding(type.min * max(count, 1), type.max * count)
        else:
            wide = monoid.result_type(type)
        return wide, _folder(monoid, wide, ordered=type.is_float)

    return _in_stages(source, axes, not source.type.is_float, stage)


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
    step: Callable[..., Sequence[Expr]],
    terms: Sequence[Sequence[Expr]],
) -> tuple[Expr, ...]:
    state = tuple(placeholder(value.type) for value in start)
    steps = [
        Segment(loops, Update(tuple(step(*state, *term))))
        for (loops, _), term in zip(segments, terms)
    ]
    return Fold(tuple(start), state, steps).results


def extreme(source: Nest, axes: Sequence[int], monoid: Monoid) -> Nest:
    """The maximum or minimum."""

    def folder(extents: Sequence[int], read: Callable[[Index], Expr]) -> Expr:
        segments = _terms(extents, read, ordered=False)
        values = [update.state[0] for _, update in segments]
        keys, back = _codes(values) or (
            list(map(widen, values)),
            lambda key: cast(key, source.type),
        )
        start = monoid.start(keys[0].type)
        return back(
            *_refolded(
                segments, [start], lambda a, b: [monoid.combine(a, b)], [[key] for key in keys]
            )
        )

    return _in_stages(source, axes, True, lambda type, count: (type, folder))


def _best(
    segments: Sequence[Segment],
    keys: Sequence[Expr],
    positions: Sequence[Expr],
    largest: bool,
    in_order: bool,
) -> tuple[Expr, ...]:
    """The first largest or smallest key and its position. As in NumPy, NaN beats every number."""
    type = keys[0].type

    def step(best: Expr, where: Expr, key: Expr, position: Expr) -> list[Expr]:
        wins = ~(key <= best) if largest else ~(key >= best)
        ties = key.equals(best)
        if type.is_float:
            wins, ties = wins & best.equals(best), ties | (key.is_nan() & best.is_nan())
        if not in_order:
            wins |= ties & (position < where)
        following = (
            select(wins, key, best)
            if type.is_float
            else (best.maximum if largest else best.minimum)(key)
        )
        return [following, select(wins, position, where)]

    index_type = positions[0].type
    start = [
        (CumMax if largest else CumMin).start(type),
        literal(0 if in_order else index_type.max, index_type),
    ]
    return _refolded(segments, start, step, list(zip(keys, positions)))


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
    chunks = _chunks(extents, source.type)
    if chunks is None or prod(after) >= WIDE:
        return _direct(
            source, axes, INT64, lambda extents, read: _first_best(extents, read, largest)[1]
        )
    type = UINT8 if source.type is BOOL else machine_type(source.type)
    # One tensor holds the partial results: the values' bits, then their positions.
    held = integer_holding(0, chunks.count, at_least=type.bits)
    split = len(before)

    def from_source(
        read: Read, at: Index, rows: int, place: Callable[[Position], Position]
    ) -> Sequence[Expr]:
        def value(row: Index) -> Expr:
            return read((*at[:split], *unravel(place(row[0]), extents), *at[split:]))

        best, row = _first_best([rows], value, largest)
        return best, (to_expr(place(0)) + row * argument(chunks.lanes, INT64)).convert(held)

    def from_partial(
        read: Read, at: Index, rows: int, place: Callable[[Position], Position]
    ) -> Sequence[Expr]:
        def step(row: Index, state: tuple[Expr, ...]) -> Update:
            return Update(tuple(read((k, *at[:split], place(row[0]), *at[split:])) for k in (0, 1)))

        segments = fold([rows], (), step).segments
        bits, positions = zip(*(update.state for _, update in segments))
        keys = [each.convert(integer(type.bits)).bitcast(type) for each in bits]
        return _best(segments, keys, positions, largest, in_order=False)

    def partial_of(nest: Nest, chunks: _Chunks, best_of: Callable[..., Sequence[Expr]]) -> Nest:
        def body(at: Index, write: Write, read: Read) -> list[Store]:
            (chunk, lane), kept = at[split : split + 2], (*at[:split], *at[split + 2 :])
            best, position = best_of(
                read, kept, chunks.rows(chunk, lane), lambda row: chunks.position(chunk, row, lane)
            )
            where = (*at[:split], chunk * chunks.lanes + lane, *at[split + 2 :])
            return [write((0, *where), best.bits().convert(held)), write((1, *where), position)]

        passes = (Pass((*before, *chunks.shape, *after), body),)
        shape = (2, *before, prod(chunks.shape), *after)
        return Nest(shape, held, ((nest, Use.ONCE),), passes=passes, folds=True)

    partial = partial_of(source, chunks, from_source)
    while (further := _chunks([partial.shape[split + 1]], held)) is not None:
        partial = partial_of(partial, further, from_partial)
    count = partial.shape[split + 1]

    def element(at: Index, read: Read) -> Expr:
        return from_partial(read, at, count, lambda row: row)[1].convert(INT64)

    return Nest((*before, *after), INT64, ((partial, Use.ONCE),), element, folds=True)
