"""Matrix products with batch axes, over any ring."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator

from sima_kernels.errors import invalid, translated
from sima_kernels.ir.byte_products import byte_product
from sima_kernels.ir.casts import argument, cast, machine_type
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.function import Function
from sima_kernels.ir.lengths import length_of
from sima_kernels.ir.monoids import held_value
from sima_kernels.ir.nest import Nest
from sima_kernels.ir.products import matrix_product
from sima_kernels.ir.tracer import as_function
from sima_kernels.ir.ufuncs import apply, promote
from sima_kernels.ir.varying import require_same_length
from sima_kernels.ops.broadcast import common_shape
from sima_kernels.plan import NaryPlan
from sima_kernels.spec.dtypes import INT8, INT32, UINT8, lookup
from sima_kernels.spec.fields import DTypeName, Number
from sima_kernels.spec.model import Model

# From this many terms on, bytes are worth gathering in words of four.
_LONG_SUM = 8

Binary = Annotated[Function, BeforeValidator(lambda f: as_function(f, 2) if callable(f) else f)]


class Ring(Model):
    """`add` and `mul` are functions of two traced scalars, such as `np.maximum` and `np.add`."""

    zero: Number
    add: Binary
    mul: Binary

    if TYPE_CHECKING:

        def __init__(self, zero: float, add: Any, mul: Any) -> None: ...


class Params(Model):
    """`dtype` is that of the operands as they are multiplied, and of the result."""

    ring: Ring | None = None
    dtype: DTypeName | None = None


class Plan(NaryPlan):
    takes_lengths = True
    op: Literal["dot"] = "dot"
    params: Params = Params()

    def lower(self, *inputs: Nest) -> list[Nest]:
        self.require_inputs("a", "b")
        (a, b), ring = inputs, self.params.ring
        require_same_length(a.shape[-1:] + b.shape[-2:][:1], "inputs")
        if not a.shape or not b.shape or a.shape[-1] != b.shape[-2:][0]:
            rule = "the last axis of a must match the last but one of b"
            raise invalid("inputs", f"cannot multiply {a.shape} by {b.shape}; {rule}")
        batch = common_shape([a.shape[:-2], b.shape[:-2]], "inputs")
        type = lookup(self.params.dtype) if self.params.dtype else promote(a.type, b.type)
        held = type if ring else machine_type(type)
        add, mul = (
            (ring.add, ring.mul) if ring else (partial(apply, "add"), partial(apply, "multiply"))
        )
        with translated("params.ring"):
            zero = argument(held_value(ring.zero if ring else 0, held), held)
            add(zero, cast(mul(zero, zero), held))

        are_bytes = {a.type, b.type} <= {INT8, UINT8} and type is INT32 and not ring
        if are_bytes and not length_of(a.shape + b.shape) and a.shape[-1] >= _LONG_SUM:
            return [byte_product(a, b, batch)]

        def add_product(total: Expr, *factors: Expr) -> Expr:
            product = mul(*(cast(cast(each, type, wrap=True), held) for each in factors))
            return cast(add(total, cast(product, held, wrap=True)), held, wrap=True)

        return [matrix_product(a, b, batch, type, zero, add_product)]
