"""`sigmoid`, `where` and `clip`, for arrays, traced tensors and the scalars of a fold."""

from math import copysign
from typing import Any

from numpy import ndarray

from sima_kernels.functions.eager import prepared_by, tensor
from sima_kernels.ir.tracer import Tracer
from sima_kernels.trace.numbers import Number

_NUMBERS = frozenset((int, float, bool, Number))


@prepared_by
def _build(*arguments: Any) -> Any:
    """The tensors, the op's name, then for each operand a number, or None for the next tensor."""
    at = next(k for k, argument in enumerate(arguments) if isinstance(argument, str))
    tensors = iter(arguments[:at])
    operands = tuple(next(tensors) if each is None else each for each in arguments[at + 1 :])
    tracer = next(each for each in operands if isinstance(each, Tracer))
    return tracer._record(arguments[at], operands)


def _apply(op: str, out: Any, first: Any, *others: Any) -> Any:
    """Python's numbers stay options, so that they adapt to the tensors' dtype."""
    tensors = []
    options: list[Any] = [op]
    for operand in (first, *others):
        if type(operand) in _NUMBERS:
            options.append(operand)
        else:
            tensors.append(operand)
            options.append(None)
    if not tensors:
        return _apply(op, out, tensor(first), *others)
    return _build.run(tuple(tensors), out, tuple(options))


def sigmoid(x: Any, *, out: Any = None) -> Any:
    """`1 / (1 + exp(-x))`, without overflow."""
    return _build.run((x,), out, ("sigmoid", None))


def where(c: Any, a: Any, b: Any, *, out: Any = None) -> Any:
    """As `numpy.where`."""
    return _apply("where", out, c, a, b)


@prepared_by
def _clip_to_floats(x: Tracer, lo: float, hi: float) -> Any:
    return x._record("clip", (x, lo, hi))


def clip(x: Any, lo: Any, hi: Any, *, out: Any = None) -> Any:
    """As `numpy.clip`; a bound may be None."""
    # Among floats `==` confuses only the two zeros, so without -0.0 the bounds are their own key.
    if type(lo) is type(hi) is float and hi and (lo or copysign(1, lo) > 0):
        return _clip_to_floats.run((x,), out, (lo, hi), True)
    if type(lo) in _NUMBERS and type(hi) in _NUMBERS and type(x) is ndarray:
        return _build.run((x,), out, ("clip", None, lo, hi))
    if lo is None or hi is None:
        bound = next((each for each in (lo, hi) if each is not None), x)
        return _apply("maximum" if hi is None else "minimum", out, x, bound)
    return _apply("clip", out, x, lo, hi)
