"""The primitives in NumPy, for what the planner works out ahead: constants and tables."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from sima_kernels.ir.expr import Expr, ordered_after, walk
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import BOOL, UINT8, DType


def _held_as(type: DType) -> np.dtype[Any]:
    if type.is_float and not type.is_narrow_float:
        return type.numpy
    letter = "b" if type is BOOL else "i" if type.is_integer and type.signed else "u"
    return np.dtype(f"{letter}{type.itemsize}")


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _ieee(extreme: np.ufunc, on_tie: np.ufunc) -> Callable[[Array, Array], Any]:
    def apply(a: Array, b: Array) -> Any:
        bits = f"u{a.itemsize}"
        return np.where(a == b, on_tie(a.view(bits), b.view(bits)).view(a.dtype), extreme(a, b))

    return apply


_PRIMITIVES: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": np.fmod,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "at_least": lambda x, bound: np.where(x > bound, x, bound),
    "at_most": lambda x, bound: np.where(x < bound, x, bound),
    "maximum": _ieee(np.maximum, np.bitwise_and),
    "minimum": _ieee(np.minimum, np.bitwise_or),
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "select": np.where,
    "either": lambda portable, *inputs: portable,
}


def evaluate(root: Expr, leaves: Mapping[Expr, Array]) -> Array:
    """`root` as a 1-D array, given its leaves. Narrow floats come as their codes."""
    values = dict(leaves)
    with np.errstate(all="ignore"):
        for node in ordered_after([root], lambda node: () if node in leaves else node.args):
            if node in values:
                continue
            held, args = _held_as(node.type), [values[arg] for arg in node.args]
            if node.op in ("literal", "argument"):
                values[node] = np.array([node.value], f"u{held.itemsize}").view(held)
            elif node.op == "convert":
                values[node] = args[0].astype(held)
            elif node.op == "bitcast":
                values[node] = args[0].view(held)
            else:
                values[node] = _PRIMITIVES[node.op](*args)
    return values[root]


def byte_sources(roots: Iterable[Expr]) -> dict[Expr, Expr]:
    """For each node that is a function of one loaded byte and nothing else, that load."""
    leaves: dict[Expr, set[Expr]] = {}
    for node in walk(roots):
        if node.op in ("load", "index", "state", "result", "checked"):
            leaves[node] = {node}
        else:  # Two are enough to rule a node out.
            leaves[node] = set(islice(set().union(*(leaves[arg] for arg in node.args)), 2))
    only = {node: next(iter(found)) for node, found in leaves.items() if len(found) == 1}
    return {node: leaf for node, leaf in only.items() if leaf.op == "load" and leaf.type is UINT8}


def tabulate(root: Expr, source: Expr) -> Array:
    """`root` for each of the 256 values of the byte it depends on."""
    return evaluate(root, {source: np.arange(256, dtype=np.uint8)})
