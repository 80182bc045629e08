"""Tracing a function once for each kind of arguments, and running the fused pipeline."""

import sys
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any, NamedTuple

from numpy import ndarray

from sima_kernels.ir.tracer import Tracer
from sima_kernels.pipeline import Pipeline
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.compiled import MAX_CACHED, Cache, Compiled, Shortcut
from sima_kernels.trace.flags import state
from sima_kernels.trace.graph import Graph, parameters_of, trace
from sima_kernels.trace.tensor import lift, refuse_out
from sima_kernels.trace.trees import as_leaf, flatten, is_static, map_leaves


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
        self._shortcuts: dict[Any, Shortcut | None] = {}
        self._graphs: Cache[Graph] = Cache()
        # `out=` is where the results go, unless the function cannot do without one of its own.
        own = parameters_of(function).get("out")
        self._has_own_out = own is not None and own.default is own.empty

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
        name = f"_jitted_{id(self)}"
        bound = vars(instance).get(name)
        if bound is None or bound.function.__self__ is not instance:  # As in a copy of an instance.
            bound = vars(instance)[name] = Jitted(self.function.__get__(instance), self.shapeless)
        return bound

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        out = options.pop("out", None) if options and not self._has_own_out else None
        quick = None
        if (
            args
            and not options
            and type(args[0]) is ndarray
            and not (state.traces or state.retainers)
        ):
            quick = args[0].shape, args[0].dtype, out is None
            if (shortcut := self._shortcuts.get(quick)) and (
                done := shortcut(args, out)
            ) is not None:
                return done
        key: list[Any] = [len(args)]
        arrays: list[Any] = []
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
        result = compiled(arrays)
        if quick and all(type(arg) is ndarray for arg in args):
            if len(self._shortcuts) >= MAX_CACHED:
                self._shortcuts.clear()
            self._shortcuts[quick] = compiled.shortcut()
        return result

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
