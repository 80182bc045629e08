"""The primitives in NumPy, for what the planner works out ahead: constants and tables."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from sima_kernels.ir.access import Addressed
from sima_kernels.ir.expr import Expr, Immediate, ordered_after, walk
from sima_kernels.ir.primitives import COMPOSITES, Op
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


_IN_NUMPY: dict[Op, Callable[..., Any]] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: _divide,
    Op.REM: np.fmod,
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.SQRT: np.sqrt,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHL: np.left_shift,
    Op.SHR: np.right_shift,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.AT_LEAST: lambda x, bound: np.where(x > bound, x, bound),
    Op.AT_MOST: lambda x, bound: np.where(x < bound, x, bound),
    Op.BY_EXTREMES: lambda cheap, usual, dear: usual,
    Op.MAXIMUM: _ieee(np.maximum, np.bitwise_and),
    Op.MINIMUM: _ieee(np.minimum, np.bitwise_or),
    Op.SELECT: np.where,
    Op.CHOOSE: lambda index, *options: np.choose(index, options),
    **dict.fromkeys(COMPOSITES, lambda definition, *operands: definition),
}
# What `evaluate` can compute from a node's operands alone.
PURE = frozenset({*_IN_NUMPY, Op.LITERAL, Op.ARGUMENT, Op.CONVERT, Op.BITCAST})


def evaluate(
    root: Expr,
    leaves: Mapping[Expr, Array],
    offsets: Callable[[Addressed], Array] | None = None,
) -> Array:
    """`root` as an array, given its leaves. Narrow floats come as their codes.

    With `offsets`, which gives the affine part of a node's address at each point of some grid,
    it also computes indices and reads constant buffers.
    """
    values = dict(leaves)
    with np.errstate(all="ignore"):
        for node in ordered_after([root], lambda node: () if node in leaves else node.args):
            if node in values:
                continue
            held, args = _held_as(node.type), [values[arg] for arg in node.args]
            if isinstance(node, Immediate):
                values[node] = np.array([node.encoded], f"u{held.itemsize}").view(held)
            elif isinstance(node, Addressed):
                assert offsets is not None
                values[node] = _read(node, offsets(node), args)
            elif node.op is Op.CONVERT:
                values[node] = args[0].astype(held)
            elif node.op is Op.BITCAST:
                values[node] = args[0].view(held)
            else:
                values[node] = _IN_NUMPY[node.op](*args)
    return values[root]


def _read(node: Addressed, offsets: Array, indices: list[Array]) -> Array:
    buffer, held = node.access.buffer, _held_as(node.type)
    addresses = sum((index * scale for index, scale in zip(indices, node.access.scales)), offsets)
    if buffer is None:
        return addresses
    assert buffer.constant is not None
    entries: Array = np.ascontiguousarray(buffer.constant).reshape(-1).view(held)
    return entries[addresses // held.itemsize]  # type: ignore[no-any-return]


def is_known(roots: Iterable[Expr]) -> bool:
    """Whether expressions depend only on the loops and on constants, so that they evaluate."""
    for node in walk(roots):
        if not isinstance(node, Addressed):
            if node.op not in PURE:
                return False
        elif (buffer := node.access.buffer) is not None:
            values = buffer.constant
            # A view can read a constant's bytes as another type, at any address.
            if values is None or values.dtype != node.access.type.numpy or node.access.packed:
                return False
            offsets = [node.access.offset, *(stride for _, stride in node.access.strides)]
            if node.access.plane != 1 or any(each % values.itemsize for each in offsets):
                return False
    return True


def byte_sources(roots: Iterable[Expr]) -> dict[Expr, Expr]:
    """For each node that is a function of one loaded byte and nothing else, that load."""
    leaves: dict[Expr, set[Expr]] = {}
    for node in walk(roots):
        if node.op not in PURE:
            leaves[node] = {node}
        else:  # Two are enough to rule a node out.
            leaves[node] = set(islice(set().union(*(leaves[arg] for arg in node.args)), 2))
    only = {node: next(iter(found)) for node, found in leaves.items() if len(found) == 1}
    return {node: leaf for node, leaf in only.items() if leaf.op is Op.LOAD and leaf.type is UINT8}


def tabulate(root: Expr, source: Expr) -> Array:
    """`root` for each of the 256 values of the byte it depends on."""
    return evaluate(root, {source: np.arange(256, dtype=np.uint8)})
