"""Users' scalar functions: recorded from Python, saved as JSON, and applied to expressions."""

import re
from collections.abc import Callable
from typing import Annotated, Any, NoReturn, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from pydantic import BeforeValidator, Field

from sima_kernels.errors import KernelError, invalid, translated
from sima_kernels.ir import ufuncs
from sima_kernels.ir.casts import argument, cast
from sima_kernels.ir.expr import Expr, Operand, ordered_after
from sima_kernels.limits import MAX_CALLS, MAX_OPERANDS
from sima_kernels.spec.dtypes import DTYPES, lookup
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
            self._settle("result", self.arity + len(self.calls) - 1)
        uses = [(f"calls[{k}].args", call.args) for k, call in enumerate(self.calls)]
        for known, (field, args) in enumerate([*uses, ("result", (self.result,))], self.arity):
            for arg in args:
                if isinstance(arg, int) and not 0 <= arg < known:
                    raise invalid(field, f"there is no value {arg} yet, only 0 to {known - 1}")

    @classmethod
    def of(cls, function: "Function | Callable[..., Any]", arity: int) -> "Function":
        """Record what a Python function does to `arity` traced scalars."""
        if isinstance(function, Function):
            return function
        arguments = [Symbol() for _ in range(arity)]
        try:
            result = function(*arguments)
        except (TypeError, AttributeError) as error:
            advice = f"it must take {arity} scalars, and use operators, NumPy ufuncs and sk.where"
            raise KernelError(
                "trace", "", f"cannot trace this function ({error}); {advice}"
            ) from error
        numbers = {id(symbol): k for k, symbol in enumerate(arguments)}

        def refer(value: Any) -> int | Constant:
            return numbers[id(value)] if isinstance(value, Symbol) else Constant.of(value)

        calls: list[Call] = []
        for step in ordered_after(_steps([result]), lambda step: _steps(step.args)):
            numbers[id(step.symbol)] = arity + len(calls)
            calls.append(Call(op=step.op, args=tuple(map(refer, step.args)), dtype=step.dtype))
        return cls(arity=arity, calls=tuple(calls), result=refer(result))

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


class Tracer(NDArrayOperatorsMixin):
    """What traced scalars and tensors share: operators and ufuncs that record themselves."""

    def _record(self, op: str, args: tuple[Any, ...], dtype: str | None = None) -> Any:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if name == "divmod" and method == "__call__" and not options:
            return self._record("floor_divide", args), self._record("remainder", args)
        if method != "__call__" or options or name not in ufuncs.UFUNCS:
            called = name if method == "__call__" else f"{name}.{method}"
            known = f"sk's functions, or without keywords one of {', '.join(ufuncs.UFUNCS)}"
            advice = "assign its result in place of out=" if "out" in options else f"use {known}"
            raise KernelError("trace", "", f"this call of np.{called} cannot be traced; {advice}")
        return self._record(name, args)

    def _updated(self, result: Any) -> Any:
        """What `x += y` leaves in x, given `x + y`."""
        return result

    def __round__(self, digits: int | None = None) -> NoReturn:
        raise KernelError("trace", "", "round() cannot be traced; use np.rint")

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where and len(args) == 3:
            return self._record("where", args)
        if function is np.clip:
            bounds = {name.removeprefix("a_"): bound for name, bound in options.items()}
            return clip(*args, **bounds)
        advice = "build it from ufuncs and sk's functions, or call it outside the traced function"
        raise KernelError("trace", "", f"np.{function.__name__} cannot be traced; {advice}")

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        if isinstance(dtype, str) and re.fullmatch("[<=|]?([iu][1248]|f[248])|float|int", dtype):
            dtype = np.dtype(dtype)  # NumPy's own spellings, which count bytes.
        with translated("dtype"):
            return self._record("astype", (self,), lookup(dtype).name)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return clip(self, min, max)

    def __bool__(self) -> NoReturn:
        advice = "use sk.where(condition, a, b), or & and | in place of `and` and `or`"
        raise KernelError("trace", "", f"cannot branch on a traced value; {advice}")

    def _no_value(self, *args: Any, **options: Any) -> NoReturn:
        advice = "use operators, NumPy ufuncs and sk's functions, or return it and use it outside"
        raise KernelError("trace", "", f"a traced value has no data yet; {advice}")

    __array__ = __float__ = __int__ = __index__ = __complex__ = item = tolist = _no_value


def _in_place(name: str) -> Callable[[Tracer, Any], Any]:
    return lambda self, other: self._updated(getattr(self, f"__{name}__")(other))


for _name in "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor".split():  # noqa: SIM905
    setattr(Tracer, f"__i{_name}__", _in_place(_name))


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """`x` within its bounds, one of the three being traced."""
    if min is not None and max is not None:
        tracer = next(each for each in (x, min, max) if isinstance(each, Tracer))
        return tracer._record("clip", (x, min, max))
    if min is not None:
        return np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


class _Step:
    def __init__(self, symbol: "Symbol", op: str, args: tuple[Any, ...], dtype: str | None) -> None:
        self.symbol, self.op, self.args, self.dtype = symbol, op, args, dtype


def _steps(values: Any) -> list[_Step]:
    return [value.step for value in values if isinstance(value, Symbol) and value.step]


class Symbol(Tracer):
    """A traced scalar: an argument of a fold or an epilogue, or a value computed from them."""

    step: _Step | None = None

    def _record(self, op: str, args: tuple[Any, ...], dtype: str | None = None) -> "Symbol":
        if any(isinstance(arg, Tracer) and not isinstance(arg, Symbol) for arg in args):
            advice = "pass it as one of the inputs"
            raise KernelError(
                "trace", "", f"a scalar function cannot use a traced tensor; {advice}"
            )
        result = Symbol()
        result.step = _Step(result, op, args, dtype)
        return result
