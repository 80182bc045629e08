"""Scalar expressions: the few primitives that the generator knows.

Everything else (number formats, rounding, `exp`) is built from these, so it gives the same bits
on every CPU. Both operands of a binary primitive have one type. Narrow floats are only moved,
selected and bitcast.
"""

import struct
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from sima_kernels.spec.dtypes import BOOL, INT64, DType, integer

Operand: TypeAlias = "Expr | int | float"


def _binary(op: str, *, swap: bool = False) -> Callable[["Expr", Operand], "Expr"]:
    def method(self: "Expr", other: Operand) -> "Expr":
        args = (self, self.like(other))
        result = BOOL if op in ("lt", "le", "eq", "ne") else self.type
        return Expr(op, result, args[::-1] if swap else args)

    return method


class Expr:
    """A node of an expression graph, compared by identity."""

    __slots__ = ("args", "op", "type", "value")

    def __init__(self, op: str, type: DType, args: tuple["Expr", ...] = (), value: Any = None):
        self.op, self.type, self.args, self.value = op, type, args, value

    def like(self, other: Operand) -> "Expr":
        if not isinstance(other, Expr):
            return literal(other, self.type)
        assert other.type is self.type, (self.type, other.type)
        return other

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("mul")
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    # Between integers these two truncate, and the divisor must not be 0 or -1.
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    fmod = _binary("rem")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __gt__ = _binary("lt"), _binary("lt", swap=True)
    __le__, __ge__ = _binary("le"), _binary("le", swap=True)
    equals, differs = _binary("eq"), _binary("ne")
    # Clamps: a quiet NaN gives the bound, and the sign of a zero result is unspecified.
    at_least, at_most = _binary("at_least"), _binary("at_most")
    # IEEE 754's: NaN wins and -0 is below +0, so that the order of a fold never shows.
    maximum, minimum = _binary("maximum"), _binary("minimum")

    def __neg__(self) -> "Expr":
        return Expr("neg", self.type, (self,)) if self.type.is_float else 0 - self

    def __abs__(self) -> "Expr":
        if self.type.is_float:
            return Expr("abs", self.type, (self,))
        return select(self < 0, -self, self) if self.type.signed else self

    def __invert__(self) -> "Expr":
        return self ^ (1 if self.type is BOOL else -1)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value while planning")

    def sqrt(self) -> "Expr":
        return Expr("sqrt", self.type, (self,))

    def is_nan(self) -> "Expr":
        return self.differs(self)

    def convert(self, to: DType) -> "Expr":
        """As a C cast does: integers wrap, and a float must lie in an integer target's range."""
        return self if to is self.type else Expr("convert", to, (self,))

    def bitcast(self, to: DType) -> "Expr":
        if to is self.type:
            return self
        return self.args[0].bitcast(to) if self.op == "bitcast" else Expr("bitcast", to, (self,))

    def bits(self, signed: bool = False) -> "Expr":
        return self.bitcast(integer(8 * self.type.itemsize, signed))


def encode(value: float, type: DType) -> int:
    """The bits of a machine value; for a narrow float, `value` is already its code."""
    if type.is_float and not type.is_narrow_float:
        return int.from_bytes(struct.pack("<f" if type.bits == 32 else "<d", value), "little")
    return int(value) % (1 << 8 * type.itemsize)


def literal(value: float, type: DType) -> Expr:
    """A constant that is compiled in."""
    return Expr("literal", type, value=encode(value, type))


def select(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    model = chosen if isinstance(chosen, Expr) else otherwise
    assert isinstance(model, Expr)
    return Expr("select", model.type, (condition, model.like(chosen), model.like(otherwise)))


def copysign(magnitude: Expr, sign: Expr) -> Expr:
    sign_bit = 1 << (sign.type.bits - 1)
    return (abs(magnitude).bits() | (sign.bits() & sign_bit)).bitcast(sign.type)


def either(shortcut: str, portable: Expr, *inputs: Expr, detail: Any = None) -> Expr:
    """`portable`, which a CPU that has the named shortcut may compute from `inputs` instead."""
    return Expr("either", portable.type, (portable, *inputs), (shortcut, detail))


class Check(NamedTuple):
    """The error that a kernel's failed check becomes. `message` may show `{value}`."""

    code: str
    field: str
    message: str


def checked(value: Expr, valid: Expr, check: Check, shown: Operand = 0) -> Expr:
    """`value`, after stopping the kernel unless it is valid. `shown` is an int64 for the error."""
    shown = shown if isinstance(shown, Expr) else literal(shown, INT64)
    return Expr("checked", value.type, (value, valid, shown), check)


def placeholder(type: DType) -> Expr:
    """A value that is supplied later: an accumulator, or a stand-in for finding result types."""
    return Expr("state", type)


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every node under `roots`, operands first."""
    return ordered_after(roots, lambda node: node.args)


def substituted(root: Expr, old: Expr, new: Expr) -> Expr:
    copies = {old: new}
    for node in walk([root]):
        if node is not old:
            copies[node] = Expr(node.op, node.type, tuple(copies[a] for a in node.args), node.value)
    return copies[root]


def ordered_after(roots: Iterable[Any], needs: Callable[[Any], Iterable[Any]]) -> list[Any]:
    """A graph's nodes, each after those it needs. Iterative, because fused chains are deep."""
    order, seen = [], set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((need, False) for need in reversed(list(needs(node))))
    return order


_COSTS = dict.fromkeys(("literal", "argument", "state", "bitcast", "either", "result", "after"), 0)
_COSTS |= {"div": 6, "sqrt": 8, "rem": 40, "maximum": 3, "minimum": 3}


def cost(roots: Iterable[Expr]) -> int:
    """Roughly how many vector instructions one evaluation takes."""
    nodes = ordered_after(roots, lambda n: n.args[1:] if n.op == "either" else n.args)
    return sum(_COSTS.get(node.op, 1) for node in nodes)
