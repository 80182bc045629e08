"""`sigmoid`, `where` and `clip`, for arrays, traced tensors and the scalars of a fold."""

from typing import Any

from sima_kernels.functions.eager import on_one, run, run_one, tensor
from sima_kernels.ir.function import Tracer
from sima_kernels.trace.tensor import lift


def _operand(value: Any) -> Any:
    """Python's numbers stay as they are, so that they adapt to the other operands' dtype."""
    return value if type(value) in (int, float, bool) else tensor(value)


def _build(operands: list[Any], op: str) -> Any:
    if not any(isinstance(each, Tracer) for each in operands):
        operands = [lift(operands[0]), *operands[1:]]
    tracer = next(each for each in operands if isinstance(each, Tracer))
    return tracer._record(op, tuple(operands))


_SIGMOID = on_one(lambda x: _build([x], "sigmoid"))


def sigmoid(x: Any, *, out: Any = None) -> Any:
    """`1 / (1 + exp(-x))`, without overflow."""
    return run_one(_SIGMOID, x, out, ())


def where(c: Any, a: Any, b: Any, *, out: Any = None) -> Any:
    """As `numpy.where`."""
    return run(_build, ([_operand(c), _operand(a), _operand(b)],), ("where",), out)


def clip(x: Any, lo: Any, hi: Any, *, out: Any = None) -> Any:
    """As `numpy.clip`; a bound may be None."""
    op = "clip" if lo is not None and hi is not None else "maximum" if hi is None else "minimum"
    bounds = [_operand(bound) for bound in (lo, hi) if bound is not None] or [_operand(x)]
    return run(_build, ([_operand(x), *bounds],), (op,), out)
