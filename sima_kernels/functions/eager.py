"""Running one traced op at once, through bounded caches of compiled plans."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from numpy import generic, ndarray

from sima_kernels.errors import KernelError, translated
from sima_kernels.ir.function import Tracer
from sima_kernels.trace.graph import trace
from sima_kernels.trace.jitting import MAX_CACHED, Cache, Compiled
from sima_kernels.trace.tensor import as_numbers, refuse_out
from sima_kernels.trace.trees import as_leaf, flatten, is_static, map_leaves

Build = Callable[..., Any]

cache: Cache[Compiled] = Cache()
# The shortcut is bounded only by count, so it holds nothing larger than this.
SHORTCUT_BYTES = 1 << 16


class Prepared(NamedTuple):
    """A compiled call, and the inputs that follow the first."""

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


def prepare(build: Build, tensors: tuple[Any, ...], options: tuple[Any, ...], out: Any) -> Any:
    """`build(*tensors, *options)`: its result if a tensor is traced, and otherwise Prepared."""
    options = map_leaves(_plain, options)
    key: list[Any] = [build]
    if not flatten((*tensors, *options, out), key, []):
        refuse_out(out)
        return build(*tensors, *options)
    compiled = cache.entries.get(tuple(key))
    if compiled is None:
        compiled = Compiled(trace(lambda x, *others: build(x, *others, *options), tensors, {}), out)
        cache.add(tuple(key), compiled, compiled.size)
    return Prepared(compiled)


def run(build: Build, tensors: tuple[Any, ...], options: tuple[Any, ...], out: Any) -> Any:
    """`build(*tensors, *options)`: recorded if a tensor is traced, and otherwise computed."""
    key: list[Any] = [build]
    arrays: list[Any] = []
    concrete = flatten((*tensors, *options, out), key, arrays)
    if concrete and (compiled := cache.entries.get(tuple(key))):
        return compiled(arrays)
    prepared = prepare(build, tensors, options, out)
    if not isinstance(prepared, Prepared):
        return prepared
    arrays = []
    flatten((*tensors, out), [], arrays)
    return prepared.compiled(arrays)


def on_one(build: Build) -> Build:
    """What `run_one` takes, for a `build` of one tensor."""
    return lambda x, out, *options: prepare(build, (x,), options, out)


@lru_cache(maxsize=MAX_CACHED, typed=True)
def _shortcut(*key: Any) -> list[Any]:
    return []


def run_one(make: Build, x: Any, out: Any, options: tuple[Any, ...], key: Any = None) -> Any:
    """As `run` for `make(x, out, *options)`, in a fraction of the time on a repeated call.

    `key` stands for the options if they cannot be compared by value themselves.
    """
    slot = None
    if type(x) is ndarray:
        try:
            if out is None:
                slot = _shortcut(make, x.shape, x.strides, x.dtype, *(key or options))
                if slot:
                    return slot[0]([x, *slot[1]])
            elif type(out) is ndarray:
                like = x.shape, x.strides, x.dtype, out.shape, out.strides, out.dtype
                slot = _shortcut(make, like, *(key or options))
                if slot:
                    return slot[0]([x, *slot[1], out])
        except TypeError:  # An option is not hashable.
            pass
    x = tensor(x)
    prepared = make(x, out, *options)
    if not isinstance(prepared, Prepared):
        return prepared
    if slot is not None and prepared.compiled.size <= SHORTCUT_BYTES and _immutable(key or options):
        slot[:] = prepared
    arrays = [x, *prepared.operands]
    flatten((out,), [], arrays)
    return prepared.compiled(arrays)


def _immutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_immutable, value))
    return is_static(value) or isinstance(value, generic | bytes)
