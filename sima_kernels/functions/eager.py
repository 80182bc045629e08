"""Running one traced op at once, through the cache of compiled calls.

A function is its tensors, its options, and how to trace it:

    _FLIP = single_op("flip", "axis")

    def flip(x, axis, *, out=None):
        return _FLIP.run((x,), out, (axis,))

One of several steps is a traced function of the tensors and then the options, under `prepared_by`.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from numpy import int64, ndarray, zeros

from sima_kernels.errors import KernelError, translated
from sima_kernels.ir.tracer import Tracer
from sima_kernels.spec.arrays import TORCH_TYPES, without_torch
from sima_kernels.trace.compiled import Compiled, shared_cache
from sima_kernels.trace.families import Family
from sima_kernels.trace.flags import in_tracing
from sima_kernels.trace.graph import Graph, trace
from sima_kernels.trace.keys import exact, is_static
from sima_kernels.trace.leaves import as_leaf, as_numbers
from sima_kernels.trace.recent import RecentCalls
from sima_kernels.trace.tensor import call, refuse_out
from sima_kernels.trace.trees import flatten, map_leaves, outline

Build = Callable[..., Any]


class Prepared(NamedTuple):
    """A compiled call, and the inputs that it takes after the caller's tensors."""

    compiled: Compiled
    operands: Sequence[Any] = ()


def tensor(value: Any, field: str = "x") -> Any:
    """An argument that must be a tensor: traced as it is, and otherwise as a NumPy array."""
    if type(value) is ndarray or isinstance(value, Tracer):
        return value
    if type(viewed := without_torch(value)) is ndarray:
        return viewed
    with translated(field):
        return as_numbers(value)


def rows(value: Any, field: str, columns: int) -> Any:
    """As `tensor`, for a table such as boxes, where an empty list is a table without rows."""
    if type(value) is ndarray:
        return value
    if type(value) in (list, tuple) and not value:
        return zeros((0, columns), int64)
    return tensor(value, field)


def _plain(option: Any, path: str) -> Any:
    """NumPy's numbers as Python's, so that they are not taken for tensors."""
    if isinstance(option, Tracer):
        raise KernelError("trace", "", "only tensors can be traced; pass this option as a number")
    return option if is_static(option) else as_leaf(option).tolist()


def prepare(build: Build, tensors: tuple[Any, ...], out: Any, *options: Any) -> Any:
    """`build(*tensors, *options)`: its result if a tensor is traced, and otherwise Prepared."""
    key: list[Any] = [build]
    if flatten((*tensors, *options, out), key, []) and (compiled := shared_cache.get(tuple(key))):
        return Prepared(compiled)
    options, key = map_leaves(_plain, options), [build]
    if not flatten((*tensors, *options, out), key, []):
        refuse_out(out)
        return build(*tensors, *options)
    compiled = shared_cache.get(tuple(key))
    if compiled is None:
        compiled = Compiled(trace(lambda x, *inputs: build(x, *inputs, *options), tensors, {}), out)
        shared_cache.add(tuple(key), compiled, compiled.nbytes)
    return Prepared(compiled)


def prepared_by(build: Build) -> "Function":
    """For a function of traced tensors and then options."""
    return Function(partial(prepare, build))


def single_op(op: str, *names: str) -> "Function":
    """For an op whose options are the parameters of these names."""

    def build(*arguments: Any) -> Any:
        count = len(arguments) - len(names)
        return call(op, *arguments[:count], **dict(zip(names, arguments[count:])))

    return prepared_by(build)


class Function(RecentCalls):
    """`run(tensors, out, options)` computes what `make(tensors, out, *options)` prepares.

    If a tensor is traced, it gives what that traced. A further argument, `is_key`, saves time for
    options that `==` is known to tell apart.
    """

    __slots__ = "_row_lengths", "make"

    def __init__(self, make: Build) -> None:
        super().__init__(self._run_by_key)
        self.make = make
        self._row_lengths: set[int] = set()

    def _run_by_key(
        self, tensors: tuple[Any, ...], out: Any, options: tuple[Any, ...], is_key: bool = False, /
    ) -> Any:
        """A call that is not among the recent ones.

        A repeated one finds a quick call by its first tensor and its options. The executor notices
        if any other tensor differs. A new one is offered to its family, and only then planned for.
        """
        x = tensors[0]
        if type(x) is not ndarray:
            if type(x) in TORCH_TYPES and type(x := without_torch(x)) is ndarray:
                return self.run((x,) + tensors[1:], out, options, is_key)  # noqa: RUF005
            return self._run_converted(tensors, out, options, is_key)
        shape, strides, dtype = x.shape, x.strides, x.dtype
        try:
            keys = options if is_key else exact(options)
            key = self, shape, strides, dtype, out is None, keys
            entry = shared_cache.entries.get(key)
        except TypeError:  # An option, such as a traced value, has no key.
            return self.run_once(tensors, out, options)
        if entry and (result := entry.value(tensors, out)) is not None:
            entry.was_used = True
            if self.is_due():
                self.add(options, entry.value, out, shared_cache.nbytes_of(key))
            return result

        kind: list[Any] = [Family, self, shape[1:], strides, dtype]
        for option in options:  # For so few, a loop is quicker than `map`.
            kind.append(type(option))
        for each in tensors[1:]:
            if type(each) is not ndarray:
                return self._run_converted(tensors, out, options, is_key)
            kind += each.shape[1:], each.strides, each.dtype
        arrays = [*tensors]
        if out is not None:
            if (viewed := without_torch(out)) is not out:
                return self.run(tensors, viewed, options, is_key)
            if not flatten((out,), [], arrays):
                return self.run_once(tensors, out, options)
            outline((out,), kind, [], first_axis=1)
        if entry := shared_cache.entries.get(tuple(kind)):
            family, entry.was_used = entry.value, True
        else:
            family = Family(shared_cache, self._row_lengths, arrays)
            shared_cache.add(tuple(kind), family)
        served = family.run(self._traced, (tensors,), options, keys, arrays, out)
        if served is None:
            return self.run_once(tensors, out, options, key)
        result, form = served
        if form.quick_call and self.is_due():
            self.add(options, form.quick_call, out, form.nbytes, free=form.numbers, form=form)
        return result

    def _run_converted(
        self, tensors: tuple[Any, ...], out: Any, options: tuple[Any, ...], is_key: bool
    ) -> Any:
        tensors = tuple(map(tensor, tensors))
        if all(type(each) is ndarray for each in tensors):
            return self.run(tensors, out, options, is_key)
        return self.run_once(tensors, out, options)

    def _traced(self, tensors: tuple[Any, ...], options: Sequence[Any], dynamic: bool) -> Graph:
        if in_tracing():
            raise KernelError("trace", "", "only the outermost trace can be shapeless")
        make = self.make
        return trace(lambda *inputs: make(inputs, None, *options), tensors, {}, dynamic=dynamic)

    def run_once(
        self, tensors: tuple[Any, ...], out: Any, options: tuple[Any, ...], key: Hashable = None
    ) -> Any:
        """As `run`, without looking for a quick call. It leaves one under `key`, if it has one."""
        tensors = tuple(map(tensor, tensors))
        prepared = self.make(tensors, out, *options)
        if not isinstance(prepared, Prepared):
            return prepared
        arrays = [*tensors, *prepared.operands]
        flatten((out,), [], arrays)
        compiled, operands = prepared
        result = compiled(arrays)
        if key is not None and (quick_call := compiled.quick_call(operands)):
            # The key holds about as many bytes as the operands do.
            nbytes = compiled.nbytes + 2 * sum(each.nbytes for each in operands)
            shared_cache.add(key, quick_call, nbytes)
        return result
