"""Running one traced op at once, through a bounded cache of compiled plans."""

from collections.abc import Callable
from typing import Any

from numpy import ndarray

from sima_kernels.errors import KernelError, translated
from sima_kernels.ir.function import Tracer
from sima_kernels.trace.graph import trace
from sima_kernels.trace.jitting import Cache, Compiled
from sima_kernels.trace.tensor import as_numbers, refuse_out
from sima_kernels.trace.trees import as_leaf, flatten, is_static, map_leaves

cache: Cache[Compiled] = Cache()


def tensor(value: Any, field: str = "x") -> Any:
    """An argument that must be a tensor: traced as it is, and otherwise as a NumPy array."""
    if type(value) is ndarray or isinstance(value, Tracer):
        return value
    with translated(field):
        return as_numbers(value)


def _plain(option: Any, path: str) -> Any:
    """NumPy's numbers as Python's, so that they are not taken for tensors."""
    if isinstance(option, Tracer):
        raise KernelError(
            "trace", "", "only tensors can be traced here; pass this option as a number"
        )
    return option if is_static(option) else as_leaf(option).tolist()


def run(
    build: Callable[..., Any], tensors: tuple[Any, ...], options: tuple[Any, ...], out: Any
) -> Any:
    """`build(*tensors, *options)`: recorded if a tensor is traced, and otherwise computed."""
    key: list[Any] = [build]
    arrays: list[Any] = []
    if flatten((*tensors, *options, out), key, arrays) and (
        compiled := cache.entries.get(tuple(key))
    ):
        return compiled(arrays)
    if not flatten(tensors, [], []):
        refuse_out(out)
        return build(*tensors, *map_leaves(_plain, options))
    arrays = []
    flatten((*tensors, out), [], arrays)
    found = compiled_for(build, tensors, map_leaves(_plain, options), out)
    return found(arrays)


def compiled_for(
    build: Callable[..., Any], tensors: tuple[Any, ...], options: tuple[Any, ...], out: Any
) -> Compiled:
    key: list[Any] = [build]
    flatten((*tensors, *options, out), key, [])
    compiled = cache.entries.get(tuple(key))
    if compiled is None:
        compiled = Compiled(trace(lambda x, *others: build(x, *others, *options), tensors, {}), out)
        cache.add(tuple(key), compiled, compiled.size)
    return compiled
