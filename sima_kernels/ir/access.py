"""Buffers, and addresses in them that are affine in loop variables."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from sima_kernels.ir.expr import Args, Expr
from sima_kernels.ir.primitives import Op
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import DType


class Var(NamedTuple):
    """A loop variable, from 0 to `extent`. Folds over equal grids get equal variables."""

    name: str
    extent: int


@dataclass(eq=False)
class Buffer:
    """Memory that kernels address: `offset` bytes into the program's base numbered `base`.

    The program gives a base to those that have none: constants, scratch and the workspace.
    """

    size: int = 0
    base: int | None = None
    offset: int = 0
    constant: Array | None = None
    is_scratch: bool = False


class Access(NamedTuple):
    """Where values of `type` lie, or without a buffer the position that an INDEX gives.

    The address is `offset`, plus each variable times its stride, plus each of the node's operands
    times its scale. It counts bits if `packed`. `plane` separates the bytes of one value.
    """

    buffer: Buffer | None
    type: DType
    offset: int
    strides: frozenset[tuple[Var, int]]
    scales: tuple[int, ...] = ()
    plane: int = 1
    packed: bool = False


class Addressed(Expr):
    """A LOAD, a DESTINATION or an INDEX."""

    __slots__ = ("access",)

    def __init__(self, op: Op, type: DType, access: Access, indices: Args = ()) -> None:
        super().__init__(op, type, indices)
        self.access = access

    def with_args(self, args: Args) -> Expr:
        return Addressed(self.op, self.type, self.access, args)

    @property
    def detail(self) -> Hashable:
        return self.access
