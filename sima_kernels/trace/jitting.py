"""Tracing a function once for each kind of arguments, and running the fused pipeline."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any, Generic, NamedTuple, TypeVar

from sima_kernels.errors import KernelError, translated
from sima_kernels.ir.function import Tracer
from sima_kernels.pipeline import Pipeline
from sima_kernels.runtime import buffers
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.flags import state
from sima_kernels.trace.graph import RESULT, Graph, trace
from sima_kernels.trace.tensor import lift, refuse_out
from sima_kernels.trace.trees import as_leaf, flatten, is_static, map_leaves

MAX_CACHED = 512
MAX_CACHED_BYTES = 256 << 20
_Entry = TypeVar("_Entry")


class Cache(Generic[_Entry]):
    """Forgets its oldest entries beyond a count or a total size. Read it through `entries`."""

    def __init__(self) -> None:
        self.entries: dict[Any, _Entry] = {}
        self._sizes: dict[Any, int] = {}

    def add(self, key: Any, entry: _Entry, size: int = 0) -> _Entry:
        self.entries[key], self._sizes[key] = entry, size
        # Works on a copy and takes no lock, so that neither another thread nor fork can stall it.
        sizes = self._sizes.copy()
        total, left = sum(sizes.values()), len(sizes)
        for oldest, freed in sizes.items():
            if oldest is key or (left <= MAX_CACHED and total <= MAX_CACHED_BYTES):
                break
            self.entries.pop(oldest, None)
            self._sizes.pop(oldest, None)
            total, left = total - freed, left - 1
        return entry


class Compiled:
    """A graph's executor: from the arguments' arrays, in order, to the tree of results."""

    def __init__(self, graph: Graph, out: Any = None, *, keep_all: bool = False) -> None:
        outs: list[Any] = []
        if out is not None and not (flatten((out,), [], outs) and outs):
            raise KernelError(
                "invalid_buffer", "out", f"expected an array, got {type(out).__name__}"
            )
        if outs and _paths(out) != _paths(graph.tree):
            problem = f"has arrays at {_paths(out)}, but the results are at {_paths(graph.tree)}"
            raise KernelError(
                "invalid_buffer", "out", f"{problem}; match their structure and order"
            )
        specs = [_out_spec(out, value.spec) for out, value in zip(outs, graph.outputs.values())]
        self.pipeline = graph.pipeline(specs, keep_all=keep_all)
        self.tree = graph.tree
        self.size = self.pipeline.workspace_bytes + self.pipeline.program.constants.nbytes
        self._count = len(graph.inputs)
        fresh = self.pipeline.output_specs[len(outs) :]
        self._allocators = [buffers.allocator(spec, aligned=False) for spec in fresh]
        self._run = self.pipeline.compile().run_tensors

    def __call__(self, arrays: list[Any]) -> Any:
        """`arrays` are the arguments' and those of `out`; fresh results are added to them."""
        for allocate in self._allocators:
            arrays.append(allocate())
        self._run(arrays)
        return (
            arrays[self._count] if self.tree is RESULT else shaped(self.tree, arrays[self._count :])
        )


def shaped(tree: Any, results: Sequence[Any]) -> Any:
    """A graph's tree of results, with these arrays in it."""
    if type(tree) is tuple and len(tree) == tree.count(RESULT):
        return tuple(results[: len(tree)])
    if type(tree) is dict and len(tree) == [*tree.values()].count(RESULT):
        return dict(zip(tree, results))
    remaining = iter(results)
    return map_leaves(lambda leaf, path: next(remaining) if leaf is RESULT else leaf, tree)


def _paths(tree: Any) -> list[str]:
    found: list[str] = []
    map_leaves(lambda leaf, path: is_static(leaf) or found.append(path), tree)  # type: ignore[func-returns-value]
    return found


def _out_spec(out: Any, result: TensorSpec) -> TensorSpec:
    if (out.shape, out.dtype) != (result.shape, result.type.numpy):
        problem = f"is {out.dtype} {out.shape}, but the result is {result.dtype} {result.shape}"
        raise KernelError("invalid_buffer", "out", problem)
    with translated("out"):
        spec = TensorSpec.of(out)
        if spec.dtype != result.dtype:  # uint3, uint5 and uint6 live in uint8 arrays.
            spec = spec.model_copy(update={"dtype": result.dtype}).unpacked()
        spec.require_writable()
    return spec


class Retained(NamedTuple):
    """What a call under `RetainGraph` leaves: its pipeline, and each named tensor's value."""

    pipeline: Pipeline
    values: dict[str, Any]


class Jitted:
    """A function that is traced, fused and compiled once for each kind of arguments."""

    def __init__(self, function: Callable[..., Any], shapeless: bool) -> None:
        update_wrapper(self, function, updated=())
        self.function, self.shapeless = function, shapeless
        self.graph: Retained | None = None
        self._compiled: Cache[Compiled] = Cache()
        self._graphs: Cache[Graph] = Cache()
        code = getattr(inspect.unwrap(function), "__code__", None)
        self._has_own_out = (
            code is not None
            and "out" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        )

    def __reduce__(self) -> Any:
        module = sys.modules.get(self.__module__)
        name = getattr(self, "__qualname__", "")
        return (
            name
            if getattr(module, name, None) is self
            else (Jitted, (self.function, self.shapeless))
        )

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method, each instance has traces of its own."""
        if instance is None:
            return self
        return vars(instance).setdefault(
            f"_jitted_{id(self)}", Jitted(self.function.__get__(instance), self.shapeless)
        )

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        key: list[Any] = [len(args)]
        arrays: list[Any] = []
        out = options.pop("out", None) if options and not self._has_own_out else None
        if state.traces or not flatten((*args, options or None, out), key, arrays):
            refuse_out(out)
            args, options = map_leaves(_in_trace, (args, options))
            return self.function(*args, **options)
        if state.retainers:
            return self._retain(self._graph(args, options, arrays), arrays, out)
        compiled = self._compiled.entries.get(tuple(key))
        if compiled is None:
            compiled = Compiled(self._graph(args, options, arrays), out)
            self._compiled.add(tuple(key), compiled, compiled.size)
        return compiled(arrays)

    def _graph(self, args: Sequence[Any], options: dict[str, Any], arrays: Sequence[Any]) -> Graph:
        """The trace for these arguments, which when shapeless is an earlier one replayed."""

        def kind(leaf: Any, path: str) -> Any:
            if is_static(leaf):
                return leaf
            array = as_leaf(leaf)
            return (
                "array",
                array.dtype,
                array.ndim if self.shapeless else (array.shape, array.strides),
            )

        key: list[Any] = []
        flatten(map_leaves(kind, (args, options)), key, [])
        known = self._graphs.entries.get(tuple(key))
        if known is None:
            return self._graphs.add(
                tuple(key), trace(self.function, args, options, dynamic=self.shapeless)
            )
        return known.for_specs([TensorSpec.of(array) for array in arrays])

    def _retain(self, graph: Graph, arrays: list[Any], out: Any) -> Any:
        compiled = Compiled(graph, out, keep_all=True)
        results = compiled(arrays)
        names = [*graph.inputs, *compiled.pipeline.outputs]
        self.graph = Retained(graph.pipeline(), dict(zip(names, arrays)))
        return results

    def plan(self, /, *specs: Any, **options: Any) -> Pipeline:
        """The pipeline for arguments that are given as TensorSpecs, or as example arrays."""
        return trace(
            self.function, specs, options, dynamic=self.shapeless, specs_are_inputs=True
        ).pipeline()


def _in_trace(leaf: Any, path: str) -> Any:
    return leaf if is_static(leaf) or isinstance(leaf, Tracer) else lift(as_leaf(leaf))


def jit(function: Callable[..., Any] | None = None, *, shapeless: bool = False) -> Any:
    """Trace, fuse and cache a function of arrays. With `shapeless`, trace once for all extents.

    >>> import numpy as np
    >>> jit(lambda x: (x - 1) * 2)(np.arange(3))
    array([-2,  0,  2])
    """
    return partial(jit, shapeless=shapeless) if function is None else Jitted(function, shapeless)
