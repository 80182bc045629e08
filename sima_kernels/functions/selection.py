"""Choosing the best values."""

from typing import Any

from sima_kernels.functions.eager import run, single_op

_TOP_K = single_op("top_k", "k", "axis")


def top_k(x: Any, k: int, axis: int = -1, *, out: Any = None) -> Any:
    """`(values, indices)` of the `k` largest along `axis`, largest first.

    As in `max`, NaN is the largest and 0 is above -0. Among equals the lower index is first.
    """
    return run(_TOP_K, (x,), out, (k, axis))
