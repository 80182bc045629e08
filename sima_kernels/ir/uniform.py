"""Values that change along no loop, which LLVM computes once, before the loops."""

from collections.abc import Sequence

from sima_kernels.ir.access import Addressed
from sima_kernels.ir.expr import Expr, Immediate, cost, ordered_after, shortcut_operands


def _uniform_nodes(roots: Sequence[Expr]) -> set[Expr]:
    found: set[Expr] = set()
    for node in ordered_after(roots, shortcut_operands):
        if isinstance(node, Addressed):
            may_be = not node.access.strides
        else:
            may_be = bool(node.args) or isinstance(node, Immediate)
        if may_be and found.issuperset(shortcut_operands(node)):
            found.add(node)
    return found


def is_uniform(value: Expr) -> bool:
    return value in _uniform_nodes([value])


def uniform_cost(roots: Sequence[Expr]) -> int:
    """The part of `cost(roots)` that is not paid for each element."""
    return cost(_uniform_nodes(roots))
