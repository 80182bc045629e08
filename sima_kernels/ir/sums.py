"""Sums and products."""

from collections.abc import Callable, Sequence
from math import inf, prod

from sima_kernels.ir.casts import cast
from sima_kernels.ir.chunks import Folder, Level, in_levels, reduced_over
from sima_kernels.ir.expr import Expr, literal, select
from sima_kernels.ir.fold import State, Update, fold
from sima_kernels.ir.index import Index, to_expr
from sima_kernels.ir.monoids import Monoid
from sima_kernels.ir.nest import Nest
from sima_kernels.spec.dtypes import FLOAT64, DType, integer_holding
from sima_kernels.spec.strides import dot, row_major

# Float sums along trailing axes of at least this many values are interleaved.
_INTERLEAVED_FROM = 16


def combining(start: Expr, combine: Callable[[Expr, Expr], Expr], *, any_order: bool) -> Folder:
    """Folds values, converted to the type of `start`, into one accumulator."""

    def merge(a: State, b: State) -> State:
        return (combine(a[0], b[0]),)

    def folder(extents: Sequence[int], read: Callable[[Index], Expr]) -> Expr:
        def step(at: Index, state: State) -> Update[Expr]:
            return Update((combine(state[0], cast(read(at), start.type, wrap=True)),))

        if not any_order:
            return fold(extents, [start], step).results[0]
        return fold(extents, [start], step, ordered=False, merge=merge).results[0]

    return folder


def sequential(source: Nest, axes: Sequence[int], monoid: Monoid, type: DType) -> Nest:
    """A fold in `type`, in index order."""
    folder = combining(monoid.start(type), monoid.combine, any_order=False)
    return reduced_over([source], axes, [type], lambda *a: (folder(*a),), shares=False)[0]


def integer_total(source: Nest, axes: Sequence[int], monoid: Monoid) -> Nest:
    """A sum in the narrowest type that holds it, or a product in 64 bits."""

    def folder_for(level: Level) -> tuple[DType, Folder]:
        wide = monoid.result_type(level.type)
        if monoid.ufunc == "add":
            wide = integer_holding(
                level.type.min * max(level.values, 1), level.type.max * level.values
            )
        return wide, combining(monoid.start(wide), monoid.combine, any_order=True)

    return in_levels(source, axes, folder_for)


def _added(state: State, other: State) -> State:
    """A total, or with Knuth's two-sum a total and its rounding error, plus a value or its like."""
    total = state[0] + other[0]
    if len(state) == 1:
        return (total,)
    taken = total - state[0]
    error = (state[0] - (total - taken)) + (other[0] - taken)
    return total, state[1] + (error + other[1] if other[1:] else error)


def float_sum(source: Nest, axes: Sequence[int]) -> Nest:
    """A sum in float64, which for float64 values also carries the rounding errors along."""
    start = [literal(0, FLOAT64)] * (2 if source.type is FLOAT64 else 1)

    def folder_for(level: Level) -> tuple[DType, Folder]:
        def folder(extents: Sequence[int], read: Callable[[Index], Expr]) -> Expr:
            interleaved = level.trailing and prod(extents) >= _INTERLEAVED_FROM

            def step(at: Index, state: State) -> Update[Expr]:
                following = _added(state, (cast(read(at), FLOAT64),))
                if not interleaved:
                    return Update(following)
                # A long last axis starts the lanes afresh, so that padded rows need no copy.
                position = at[-1] if extents[-1] >= 64 else dot(at, row_major(extents))
                return Update(following, position=to_expr(position))

            folded = fold(extents, start, step, merge=_added if interleaved else None)
            total, *error = folded.results
            return select(abs(error[0]) < inf, total + error[0], total) if error else total

        return FLOAT64, folder

    return in_levels(source, axes, folder_for, shares=False)
