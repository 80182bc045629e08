"""Users' scalar functions as data: saved as JSON, and applied to expressions."""

from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field
from typing_extensions import Self

from sima_kernels.errors import invalid, translated
from sima_kernels.ir import ufuncs
from sima_kernels.ir.casts import argument, cast
from sima_kernels.ir.expr import Expr, Operand
from sima_kernels.limits import MAX_CALLS, MAX_OPERANDS
from sima_kernels.spec.dtypes import DTYPES
from sima_kernels.spec.fields import Count, DTypeName, Number, listing, one_of, whole_number
from sima_kernels.spec.model import Model

# `cast` saturates as `sk.cast` does; `astype` wraps integers as NumPy does.
CONVERSIONS = ("cast", "astype")


class Constant(Model):
    """A number. Without a dtype it adapts to the other operand, as Python's numbers do."""

    value: Number
    dtype: DTypeName | None = None

    @classmethod
    def of(cls, value: Any) -> Self:
        typed = isinstance(value, np.generic | np.ndarray)
        with translated():
            return cls(value=value, dtype=value.dtype if typed else None)

    def operand(self) -> Operand:
        return self.value if self.dtype is None else argument(self.value, DTYPES[self.dtype])


def _reference(value: object) -> "int | Constant":
    if isinstance(value, dict | Constant):
        return Constant.model_validate(value)
    return whole_number(value)


# A constant, or the number of an earlier value: first the arguments, then the calls.
Reference = Annotated[int | Constant, BeforeValidator(_reference)]


class Call(Model):
    op: Annotated[str, one_of("function", *ufuncs.UFUNCS, *CONVERSIONS)]
    args: Annotated[tuple[Reference, ...], listing(3)]
    dtype: DTypeName | None = None

    def model_post_init(self, context: Any) -> None:
        arity = 1 if self.op in CONVERSIONS else ufuncs.UFUNCS[self.op].arity
        if len(self.args) != arity:
            raise invalid("args", f"{self.op} takes {arity} operands, got {len(self.args)}")
        if (self.dtype is None) == (self.op in CONVERSIONS):
            raise invalid("dtype", "is required for cast and astype, and only for those")


class Function(Model):
    """A scalar function as a list of calls; `result` defaults to the last value."""

    arity: Annotated[Count, Field(le=MAX_OPERANDS + 1)]
    calls: Annotated[tuple[Call, ...], listing(MAX_CALLS)] = ()
    result: Reference | None = None

    def model_post_init(self, context: Any) -> None:
        if self.result is None:
            self._fill_in("result", self.arity + len(self.calls) - 1)
        uses = [(f"calls[{k}].args", call.args) for k, call in enumerate(self.calls)]
        for known, (field, args) in enumerate([*uses, ("result", (self.result,))], self.arity):
            for arg in args:
                if isinstance(arg, int) and not 0 <= arg < known:
                    raise invalid(field, f"there is no value {arg} yet, only 0 to {known - 1}")

    def __call__(self, *arguments: Expr) -> Expr:
        if len(arguments) != self.arity:
            raise invalid("arity", f"is {self.arity}, but {len(arguments)} values are passed")
        values: list[Operand] = list(arguments)

        def read(reference: int | Constant | None) -> Operand:
            assert reference is not None
            return values[reference] if isinstance(reference, int) else reference.operand()

        def typed(value: Operand) -> Expr:
            return ufuncs.as_type(value, ufuncs.result_type([value]))

        for call in self.calls:
            operands = [read(arg) for arg in call.args]
            if call.dtype is None:
                values.append(ufuncs.apply(call.op, *operands))
            else:
                values.append(
                    cast(typed(operands[0]), DTYPES[call.dtype], wrap=call.op == "astype")
                )
        return typed(read(self.result))
