"""Repeating, joining, padding and indexing."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sima_kernels.errors import invalid
from sima_kernels.functions.eager import run, tensor
from sima_kernels.trace.tensor import Traced, call


def _build(tensors: Sequence[Traced], op: str, params: dict[str, Any]) -> Any:
    return call(op, *tensors, **params)


def broadcast(x: Any, shape: Sequence[int], *, out: Any = None) -> Any:
    """As `numpy.broadcast_to`, but the result has memory of its own."""
    return run(_build, ([tensor(x)],), ("broadcast", {"shape": shape}), out)


def concat(xs: Sequence[Any], axis: int = 0, *, out: Any = None) -> Any:
    """As `numpy.concatenate`."""
    if not isinstance(xs, Iterable):
        raise invalid("xs", f"expected a list of arrays, got {type(xs).__name__}")
    return run(_build, ([tensor(x, "xs") for x in xs],), ("concat", {"axis": axis}), out)


def pad(x: Any, widths: Any, *, mode: str = "constant", value: Any = 0, out: Any = None) -> Any:
    """As `numpy.pad`, with the modes `constant` and `edge`."""
    return run(
        _build, ([tensor(x)],), ("pad", {"widths": widths, "mode": mode, "value": value}), out
    )


def _indexed(x: Traced, index: Traced, op: str, axis: int) -> Any:
    return call(op, x, index, axis=axis)


def gather(x: Any, index: Any, axis: int, *, out: Any = None) -> Any:
    """As `torch.gather`. An index out of range is an error."""
    return run(_indexed, (tensor(x), tensor(index, "index")), ("gather", axis), out)


def take(x: Any, index: Any, axis: int, *, out: Any = None) -> Any:
    """As `numpy.take`, with a 1-D index."""
    if isinstance(index, list | tuple) and not index:
        index = np.zeros(0, np.int64)
    return run(_indexed, (tensor(x), tensor(index, "index")), ("take", axis), out)


def scatter(x: Any, index: Any, updates: Any, axis: int, *, out: Any = None) -> Any:
    """As `Tensor.scatter`: a copy of `x` with updates, of which the last duplicate wins."""
    tensors = [tensor(x), tensor(index, "index"), tensor(updates, "updates")]
    return run(_build, (tensors,), ("scatter", {"axis": axis}), out)
