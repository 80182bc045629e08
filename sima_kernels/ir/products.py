"""The loops of a matrix product, whatever its step does."""

from collections.abc import Callable

from sima_kernels.ir.casts import cast
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.fold import Combine, State, Update, fold
from sima_kernels.ir.index import Index
from sima_kernels.ir.nest import Formula, Nest, Read, Use
from sima_kernels.spec.dtypes import DType


def matrix_product(
    a: Nest,
    b: Nest,
    batch: tuple[int, ...],
    type: DType,
    zero: Expr,
    add_product: Callable[[Expr, Expr, Expr], Expr],
    merge: Combine | None = None,
) -> Formula:
    """Folds `add_product(total, x, y)` over the rows of `a` and the columns of `b`.

    Their leading axes broadcast to `batch`. With `merge`, the steps may take any order.
    """
    rows, columns = a.shape[-2:-1], b.shape[1:][-1:]

    def element(at: Index, read_a: Read, read_b: Read) -> Expr:
        items, row = at[: len(batch)], at[len(batch) :][: len(rows)]
        column = at[len(at) - len(columns) :]

        def item_of(factor: Nest) -> Index:
            own = factor.shape[:-2]
            return tuple(0 if n == 1 else i for i, n in zip(items[len(batch) - len(own) :], own))

        def step(along: Index, state: State) -> Update[Expr]:
            x, y = read_a(item_of(a) + row + along), read_b(item_of(b) + along + column)
            return Update((add_product(state[0], x, y),))

        (total,) = fold(a.shape[-1:], [zero], step, ordered=not merge, merge=merge).results
        return cast(total, type, wrap=True)

    sources = (a, Use.MANY), (b, Use.MANY)
    return Formula(batch + rows + columns, type, sources, element, steps=a.shape[-1])
