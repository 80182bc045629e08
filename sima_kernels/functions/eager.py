"""Running one traced op at once, through bounded caches of compiled plans."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from numpy import floating, generic, ndarray

from sima_kernels.errors import KernelError, translated
from sima_kernels.ir.tracer import Tracer
from sima_kernels.trace.compiled import MAX_CACHED, Cache, Compiled, Shortcut
from sima_kernels.trace.graph import trace
from sima_kernels.trace.tensor import as_numbers, refuse_out
from sima_kernels.trace.trees import as_leaf, flatten, is_static, map_leaves

Build = Callable[..., Any]

cache: Cache[Compiled] = Cache()


class Prepared(NamedTuple):
    """A compiled call, and the inputs that it takes after the caller's tensors."""

    compiled: Compiled
    operands: Sequence[Any] = ()


def tensor(value: Any, field: str = "x") -> Any:
    """An argument that must be a tensor: traced as it is, and otherwise as a NumPy array."""
    if type(value) is ndarray or isinstance(value, Tracer):
        return value
    with translated(field):
        return as_numbers(value)


def _plain(option: Any, path: str) -> Any:
    """NumPy's numbers as Python's, so that they are not taken for tensors."""
    if isinstance(option, Tracer):
        raise KernelError("trace", "", "only tensors can be traced; pass this option as a number")
    return option if is_static(option) else as_leaf(option).tolist()


def prepare(build: Build, tensors: tuple[Any, ...], out: Any, *options: Any) -> Any:
    """`build(*tensors, *options)`: its result if a tensor is traced, and otherwise Prepared."""
    key: list[Any] = [build]
    if flatten((*tensors, *options, out), key, []) and (compiled := cache.entries.get(tuple(key))):
        return Prepared(compiled)
    options, key = map_leaves(_plain, options), [build]
    if not flatten((*tensors, *options, out), key, []):
        refuse_out(out)
        return build(*tensors, *options)
    compiled = cache.entries.get(tuple(key))
    if compiled is None:
        compiled = Compiled(trace(lambda x, *inputs: build(x, *inputs, *options), tensors, {}), out)
        cache.add(tuple(key), compiled, compiled.size)
    return Prepared(compiled)


def prepared_by(build: Build) -> Build:
    """What `run` takes, for a function of traced tensors and then options."""
    return partial(prepare, build)


@lru_cache(maxsize=MAX_CACHED, typed=True)
def _slot(*key: Any) -> list[Shortcut]:
    return []


def run(
    make: Build, tensors: tuple[Any, ...], out: Any, options: tuple[Any, ...], key: Any = None
) -> Any:
    """Compute what `make(tensors, out, *options)` prepares, or give what it traced.

    A repeated call is found by its first tensor and its options, or by `key` if `==` cannot
    compare those. The executor notices if any other tensor differs.
    """
    x, slot = tensors[0], None
    if type(x) is ndarray:
        try:
            slot = _slot(make, x.shape, x.strides, x.dtype, out is None, *(key or options))
        except TypeError:  # An option is not hashable.
            slot = None
        if slot and (result := slot[0](tensors, out)) is not None:
            return result
    tensors = tuple(map(tensor, tensors))
    prepared = make(tensors, out, *options)
    if not isinstance(prepared, Prepared):
        return prepared
    arrays = [*tensors, *prepared.operands]
    flatten((out,), [], arrays)
    result = prepared.compiled(arrays)
    if slot is not None and _immutable(key or options):
        slot[:] = filter(None, [prepared.compiled.shortcut(prepared.operands)])
    return result


def signed(value: Any) -> Any:
    """For a key: the value, or its text if it is a zero, since `==` takes -0 for 0."""
    return str(value) if isinstance(value, float | floating) and not value else value


def _immutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_immutable, value))
    return is_static(value) or isinstance(value, generic | bytes)
