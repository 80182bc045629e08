"""Sums and products."""

from collections.abc import Callable, Sequence
from math import inf, prod

from sima_kernels.ir.casts import cast
from sima_kernels.ir.chunks import Folder, Level, in_levels, reduced_over
from sima_kernels.ir.expr import Expr, composite, literal, select
from sima_kernels.ir.fold import Combine, State, Update, fold
from sima_kernels.ir.index import Index, below, to_expr
from sima_kernels.ir.monoids import Monoid
from sima_kernels.ir.nest import Nest
from sima_kernels.ir.primitives import Op
from sima_kernels.spec.dtypes import FLOAT64, DType, integer_holding
from sima_kernels.spec.strides import dot, row_major

# These fix the bits of float sums, so no machine may change them.
# A sum along trailing axes takes turns among this many accumulators, if it has two values for each.
_WAYS = 8
# A last axis this long starts the turns afresh, so that padded rows need no copy.
_RESTARTING_ROW = 64
# The accumulators of a bounded sum, from a length on. Each adds up to this many values plainly.
_BOUNDED_WAYS = ((64, 1024), (16, 32))
_PLAIN_TERMS = 16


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
    # This is (state[0] - (total - taken)) + (other[0] - taken). On x86, three of its additions
    # run as multiply-adds, beside the others.
    error = _sum_by_fma(_sum_by_fma(state[0], taken - total), _sum_by_fma(other[0], -taken))
    return total, state[1] + (error + other[1] if other[1:] else error)


def _sum_by_fma(a: Expr, b: Expr) -> Expr:
    return composite(Op.SUM_BY_FMA, a + b, a, b)


def _widened_added(state: State, other: State) -> State:
    return (_sum_by_fma(state[0], other[0]),)


def _interleaving(start: State, add: Combine, merge: Combine, ways: int) -> Callable[..., State]:
    """Adds values of the type of `start` into `ways` accumulators in turn, or with 0 into one."""

    def folder(extents: Sequence[int], read: Callable[[Index], Expr]) -> State:
        def step(at: Index, state: State) -> Update[Expr]:
            following = add(state, (cast(read(at), start[0].type),))
            if not ways:
                return Update(following)
            restarts = extents[-1] >= _RESTARTING_ROW
            position = at[-1] if restarts else dot(at, row_major(extents))
            return Update(following, position=to_expr(position))

        return fold(extents, start, step, merge=merge if ways else None, ways=ways).results

    return folder


def float_sum(source: Nest, axes: Sequence[int]) -> Nest:
    """A sum in float64, which for float64 values also carries the rounding errors along."""
    start = (literal(0, FLOAT64),) * (2 if source.type is FLOAT64 else 1)

    def folder_for(level: Level) -> tuple[DType, Folder]:
        def folder(extents: Sequence[int], read: Callable[[Index], Expr]) -> Expr:
            ways = _WAYS if level.trailing and prod(extents) >= 2 * _WAYS else 0
            add = _added if level.type is FLOAT64 else _widened_added
            total, *error = _interleaving(start, add, _added, ways)(extents, read)
            return select(abs(error[0]) < inf, total + error[0], total) if error else total

        return FLOAT64, folder

    return in_levels(source, axes, folder_for, shares=False)


def _kahan(state: State, other: State) -> State:
    """A total and what it holds too much, plus a value."""
    (total, excess), (value,) = state, other
    corrected = value - excess
    following = total + corrected
    return following, (following - total) - corrected


def _each_added(state: State, other: State) -> State:
    return tuple(a + b for a, b in zip(state, other))


def _four_at_a_time(
    count: int, read: Callable[[Index], Expr], ways: int
) -> tuple[list[int], Callable[[Index], Expr]]:
    """A shorter row with the same sum: its four quarters added up, and then what is left over."""
    quarter = count // (4 * ways) * ways

    def shorter(at: Index) -> Expr:
        if not below(at[0], quarter):
            return read((at[0] + 3 * quarter,))
        a, b, c, d = (read((at[0] + k * quarter,)) for k in range(4))
        return (a + b) + (c + d)

    return [count - 3 * quarter], shorter


def bounded_sum(source: Nest, axes: Sequence[int], whole_rows: int) -> Nest:
    """A sum of values from 0 to 1 in their own type, which is quicker than `float_sum`."""

    def folder_for(level: Level) -> tuple[DType, Folder]:
        def folder(extents: Sequence[int], read: Callable[[Index], Expr]) -> Expr:
            count, zero = prod(extents), literal(0, level.type)
            ways = next((n for n, least in _BOUNDED_WAYS if level.trailing and count >= least), 0)
            if count <= _PLAIN_TERMS * max(ways, 1):
                return _interleaving((zero,), _each_added, _each_added, ways)(extents, read)[0]
            if ways and len(extents) == 1:
                extents, read = _four_at_a_time(count, read, ways)
            total, excess = _interleaving((zero, zero), _kahan, _each_added, ways)(extents, read)
            return total - excess

        return level.type, folder

    return in_levels(source, axes, folder_for, shares=False, whole_rows=whole_rows)
