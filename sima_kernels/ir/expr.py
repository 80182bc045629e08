"""Scalar expressions: graphs of primitives, written with Python's operators.

Everything else (number formats, rounding, `exp`) is built from these, so it gives the same bits
on every CPU.
"""

import struct
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple, TypeAlias, TypeVar

from sima_kernels.ir.primitives import COMPARISONS, COMPOSITES, Op
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import BOOL, INT64, DType, integer

Operand: TypeAlias = "Expr | int | float"
Args: TypeAlias = tuple["Expr", ...]
_Node = TypeVar("_Node")
_EXTREMES = (Op.MAXIMUM, Op.MINIMUM)


def _binary(op: Op, *, swap: bool = False) -> Callable[["Expr", Operand], "Expr"]:
    compares = op in COMPARISONS

    def method(self: "Expr", other: Operand) -> "Expr":
        args = (self, self.like(other))
        return Expr(op, BOOL if compares else self.type, args[::-1] if swap else args)

    return method


class Expr:
    """A node of an expression graph, compared by identity."""

    __slots__ = ("args", "op", "type")

    def __init__(self, op: Op, type: DType, args: Args = ()) -> None:
        self.op, self.type, self.args = op, type, args

    def with_args(self, args: Args) -> "Expr":
        return Expr(self.op, self.type, args)

    @property
    def detail(self) -> Hashable:
        """What tells this node from others with the same primitive, type and operands."""
        return None if self.args else self

    def like(self, other: Operand) -> "Expr":
        if not isinstance(other, Expr):
            return literal(other, self.type)
        assert other.type is self.type, (self.type, other.type)
        return other

    __add__ = __radd__ = _binary(Op.ADD)
    __mul__ = __rmul__ = _binary(Op.MUL)
    __sub__, __rsub__ = _binary(Op.SUB), _binary(Op.SUB, swap=True)
    __truediv__, __rtruediv__ = _binary(Op.DIV), _binary(Op.DIV, swap=True)
    fmod = _binary(Op.REM)
    __and__, __or__, __xor__ = _binary(Op.AND), _binary(Op.OR), _binary(Op.XOR)
    __lshift__, __rshift__ = _binary(Op.SHL), _binary(Op.SHR)
    __lt__, __gt__ = _binary(Op.LT), _binary(Op.LT, swap=True)
    __le__, __ge__ = _binary(Op.LE), _binary(Op.LE, swap=True)
    equals, differs = _binary(Op.EQ), _binary(Op.NE)
    at_least, at_most = _binary(Op.AT_LEAST), _binary(Op.AT_MOST)
    maximum, minimum = _binary(Op.MAXIMUM), _binary(Op.MINIMUM)

    def __neg__(self) -> "Expr":
        return Expr(Op.NEG, self.type, (self,)) if self.type.is_float else 0 - self

    def __abs__(self) -> "Expr":
        if self.type.is_float:
            return Expr(Op.ABS, self.type, (self,))
        return select(self < 0, -self, self) if self.type.signed else self

    def __invert__(self) -> "Expr":
        return self ^ (1 if self.type is BOOL else -1)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value while planning")

    def sqrt(self) -> "Expr":
        return Expr(Op.SQRT, self.type, (self,))

    def is_nan(self) -> "Expr":
        return self.differs(self)

    def convert(self, to: DType) -> "Expr":
        return self if to is self.type else Expr(Op.CONVERT, to, (self,))

    def bitcast(self, to: DType) -> "Expr":
        if to is self.type:
            return self
        return self.args[0].bitcast(to) if self.op is Op.BITCAST else Expr(Op.BITCAST, to, (self,))

    def bits(self, signed: bool = False) -> "Expr":
        return self.bitcast(integer(8 * self.type.itemsize, signed))


class Immediate(Expr):
    """A LITERAL or an ARGUMENT."""

    __slots__ = ("encoded",)

    def __init__(self, op: Op, type: DType, encoded: int) -> None:
        super().__init__(op, type)
        self.encoded = encoded

    @property
    def detail(self) -> Hashable:
        # Arguments that are equal by chance stay apart, or their values would shape the kernel.
        return self.encoded if self.op is Op.LITERAL else self


class Check(NamedTuple):
    """The error that a kernel's failed check becomes. `message` may show `{value}`."""

    code: str
    field: str
    message: str
    # For a position on an axis, the extent that it is below once checked.
    extent: int | None = None


class Checked(Expr):
    __slots__ = ("check",)

    def __init__(self, args: Args, check: Check) -> None:
        super().__init__(Op.CHECKED, args[0].type, args)
        self.check = check

    def with_args(self, args: Args) -> Expr:
        return Checked(args, self.check)

    @property
    def detail(self) -> Hashable:
        return self.check


class Lookup(Expr):
    """One of 256 `results`, by the bits of a byte."""

    __slots__ = ("results",)

    def __init__(self, byte: Expr, type: DType, results: Array) -> None:
        super().__init__(Op.LOOKUP, type, (byte,))
        self.results = results

    def with_args(self, args: Args) -> Expr:
        return Lookup(args[0], self.type, self.results)

    @property
    def detail(self) -> Hashable:
        return self


def encode(value: float, type: DType) -> int:
    """The bits of a machine value; for a narrow float, `value` is already its code."""
    if type.is_float and not type.is_narrow_float:
        return int.from_bytes(struct.pack("<f" if type.bits == 32 else "<d", value), "little")
    return int(value) % (1 << 8 * type.itemsize)


def literal(value: float, type: DType) -> Expr:
    """A constant that is compiled in."""
    return Immediate(Op.LITERAL, type, encode(value, type))


def compiled_in(value: Expr) -> Expr:
    """An argument as a literal, for values that LLVM can do much better with once it knows them."""
    return Immediate(Op.LITERAL, value.type, value.encoded) if type(value) is Immediate else value


def select(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    model = chosen if isinstance(chosen, Expr) else otherwise
    assert isinstance(model, Expr)
    return Expr(Op.SELECT, model.type, (condition, model.like(chosen), model.like(otherwise)))


def copysign(magnitude: Expr, sign: Expr) -> Expr:
    sign_bit = 1 << (sign.type.bits - 1)
    return (abs(magnitude).bits() | (sign.bits() & sign_bit)).bitcast(sign.type)


def composite(op: Op, definition: Expr, *operands: Expr) -> Expr:
    """`definition`, which a CPU with a shortcut for `op` computes from `operands` instead."""
    assert op in COMPOSITES
    return Expr(op, definition.type, (definition, *operands))


def shortcut_operands(node: Expr) -> Args:
    """What a node is computed from if the usual shortcuts are taken."""
    if node.op not in COMPOSITES:
        return node.args
    return node.args[1:] if node.op.cost else node.args[:1]


def either(usual: Expr, *others: Expr) -> Expr:
    """One value from several different folds."""
    return Expr(Op.EITHER, usual.type, (usual, *others))


def by_extremes(usual: Expr, *, cheap: Expr | None = None, dear: Expr | None = None) -> Expr:
    """One value, with other forms for machines where a float MAXIMUM is cheap or dear."""
    forms = (usual if form is None else form for form in (cheap, usual, dear))
    return Expr(Op.BY_EXTREMES, usual.type, tuple(forms))


def checked(value: Expr, valid: Expr, check: Check, shown: Operand = 0) -> Expr:
    """`value`, after stopping the kernel unless it is valid. `shown` is an int64 for the error."""
    shown = shown if isinstance(shown, Expr) else literal(shown, INT64)
    return Checked((value, valid, shown), check)


def after_checking(position: Expr, value: Expr) -> Expr:
    """`value`, with `position` checked even if no address needs it, as on an axis of stride 0."""
    return Expr(Op.AFTER, value.type, (value, position))


def placeholder(type: DType) -> Expr:
    """A value that is supplied later: an accumulator, or a stand-in for finding result types."""
    return Expr(Op.STATE, type)


def ordered_after(roots: Iterable[_Node], needs: Callable[[_Node], Iterable[_Node]]) -> list[_Node]:
    """A graph's nodes, each after those it needs. Iterative, because fused chains are deep."""
    order: list[_Node] = []
    seen: set[_Node] = set()
    # The nodes that have been entered, each with the siblings that are still to come after it.
    path: list[tuple[_Node, Iterator[_Node]]] = []
    waiting = iter(roots)
    while True:
        for node in waiting:
            if node not in seen:
                seen.add(node)
                if needed := needs(node):
                    path.append((node, waiting))
                    waiting = iter(needed)
                    break
                order.append(node)
        else:
            if not path:
                return order
            node, waiting = path.pop()
            order.append(node)


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every node under `roots`, operands first."""
    return ordered_after(roots, attrgetter("args"))


def rewritten(roots: Iterable[Expr], rule: Callable[[Expr], Expr | None]) -> dict[Expr, Expr]:
    """What each node becomes when `rule` may replace it, and equal nodes are made one."""
    copies: dict[Expr, Expr] = {}
    known: dict[Hashable, Expr] = {}
    for node in walk(roots):
        copy = rule(node)
        if copy is None:
            args = tuple(copies[arg] for arg in node.args)
            copy = node if args == node.args else node.with_args(args)
        copies[node] = known.setdefault((copy.op, copy.type, copy.args, copy.detail), copy)
    return copies


def substituted(root: Expr, old: Expr, new: Expr) -> Expr:
    return rewritten([root], {old: new}.get)[root]


def cost(roots: Iterable[Expr], float_extreme: int = 3) -> int:
    """Roughly how many vector instructions one evaluation takes, if every shortcut is taken.

    CPUs differ most in what a MAXIMUM or a MINIMUM of floats takes.
    """
    nodes = ordered_after(roots, shortcut_operands)
    return sum(
        float_extreme if node.type.is_float and node.op in _EXTREMES else node.op.cost
        for node in nodes
    )
