"""Tracing a function once for each kind of arguments, and running the fused pipeline."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, update_wrapper
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar, overload

from numpy import generic, ndarray

from sima_kernels.caching import Cache
from sima_kernels.errors import KernelError
from sima_kernels.ir.tracer import Tracer
from sima_kernels.pipeline import Pipeline
from sima_kernels.spec.arrays import TORCH_TYPES, without_torch
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace import quick_arguments
from sima_kernels.trace.compiled import Compiled, QuickCall, with_full_capacity
from sima_kernels.trace.families import Family
from sima_kernels.trace.flags import state
from sima_kernels.trace.forms import Form
from sima_kernels.trace.graph import Graph, parameters_of, trace
from sima_kernels.trace.guards import TOO_LARGE, Guard
from sima_kernels.trace.keys import exact, is_static
from sima_kernels.trace.leaves import as_leaf
from sima_kernels.trace.numbers import is_variable
from sima_kernels.trace.quick_arguments import KEYWORDS
from sima_kernels.trace.recent import RecentCalls
from sima_kernels.trace.second_attempt import with_second_attempt
from sima_kernels.trace.tensor import argument, refuse_out, value_of
from sima_kernels.trace.trees import flatten, map_leaves, outline, with_numbers
from sima_kernels.trace.watching import watch

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_AfterSelf = ParamSpec("_AfterSelf")


class Retained(NamedTuple):
    """What a call under `RetainGraph` leaves: its pipeline, and each named tensor's value."""

    pipeline: Pipeline
    values: dict[str, Any]


class Jitted(Generic[_Arguments, _Result]):
    """A function that is traced, fused and compiled once for each kind of arguments.

    A call starts from the latest stage that the cache holds: a quick call, if an earlier one
    looked like it, a compiled graph, or a trace. Each holds only while the guard of its trace does.
    The latest quick calls are found without a key.
    A call that would need a new plan is first offered to its family.
    """

    def __init__(self, function: Callable[_Arguments, _Result], shapeless: bool) -> None:
        update_wrapper(self, function, updated=())
        self.function: Callable[..., Any] = function
        self.shapeless = shapeless
        # None until a call under RetainGraph, which users need not prove to a type checker.
        self.graph: Retained | Any = None
        self._cache, self._recent = Cache(), RecentCalls()
        self._row_lengths: set[int] = set()
        self._reads_too_much = False
        # Whether it has given results of varying length, which may come back as `out`.
        self._varies = False
        self._bound_name = f"_jitted_{id(self)}"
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

    @overload
    def __get__(
        self, instance: None, owner: type | None = None
    ) -> "Jitted[_Arguments, _Result]": ...

    @overload
    def __get__(
        self: "Jitted[Concatenate[Any, _AfterSelf], _Result]",
        instance: object,
        owner: type | None = None,
    ) -> "Jitted[_AfterSelf, _Result]": ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method, each instance has traces of its own."""
        if instance is None:
            return self
        name = self._bound_name
        bound = vars(instance).get(name)
        if bound is None or bound.function.__self__ is not instance:  # As in a copy of an instance.
            bound = vars(instance)[name] = Jitted(self.function.__get__(instance), self.shapeless)
        return bound

    @overload
    def __call__(self, /, *args: _Arguments.args, **options: _Arguments.kwargs) -> _Result: ...

    # Python's types cannot add a keyword to a signature.
    @overload
    def __call__(self, /, *args: Any, out: Any, **options: Any) -> _Result: ...

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        out = options.pop("out", None) if options and not self._has_own_out else None
        if TORCH_TYPES and args and type(args[0]) in TORCH_TYPES:
            args = tuple(map(without_torch, args))
        given = (*args, KEYWORDS, *options.values(), *options) if options else args
        if not state.blocks and (result := self._recent.run(given, out, given)) is not None:
            return result
        return self._call_by_key(args, options, given, out)

    def _call_by_key(
        self, args: tuple[Any, ...], options: dict[str, Any], given: tuple[Any, ...], out: Any
    ) -> Any:
        quick = None
        if args and not options and type(first := args[0]) is ndarray and not state.blocks:
            quick = first.shape, first.dtype, out is None, *map(type, args)
            entry = self._cache.entries.get(quick)
            if entry and entry.is_current() and (result := entry.value(args, out)) is not None:
                entry.was_used = True
                if self._recent.is_due():
                    nbytes = self._cache.nbytes_of(quick)
                    self._remember(given, entry.value, out, nbytes, entry.is_current)
                return result
        if out is not None and self._varies:
            out = with_full_capacity(out)
        key: list[Any] = ["compiled", len(args)]
        arrays: list[Any] = []
        if state.traces or not flatten((*args, options or None, out), key, arrays):
            refuse_out(out)
            args, options = map_leaves(_in_trace, (args, options))
            return with_second_attempt(
                lambda f: f(*args, **options), self.function, (args, options)
            )
        if state.retainers:
            return self._retain(self._traced(args, options, arrays)[0], arrays, out)
        known = self._cache.get(tuple(key))
        if known is None:
            kind: list[Any] = [Family, len(args)]
            numbers: list[Any] = []
            outline((*args, options or None, out), kind, numbers, 1 if self.shapeless else 0)
            traced = None
            if (related := self._cache.get(tuple(kind))) is None:
                traced = _, guard = self._traced(args, options, arrays)
                needed = range(len(numbers)) if guard.uses_type else ()
                family = Family(self._cache, self._row_lengths, arrays, needed, is_users=True)
                self._cache.add(tuple(kind), (family, guard), guard.nbytes, guard.holds)
            else:
                family, guard = related
            # A function that changes what it reads must not run again for the same call.
            if traced is None or guard.holds():
                call = args, options, arrays
                served = family.run(self._with_numbers, call, numbers, exact(numbers), arrays, out)
                if served is not None:
                    result, form = served
                    if self._recent.is_due():
                        self._remember_form(given, form, out, guard)
                    return result
            graph, guard = traced or self._traced(args, options, arrays)
            compiled = Compiled(graph, out)
            self._varies |= bool(compiled.varying)
            known = compiled, guard
            self._cache.add(tuple(key), known, compiled.nbytes + guard.nbytes, guard.holds)
        compiled, guard = known
        result = compiled(arrays)
        has_key = quick and len(quick_arguments.input_positions(args)) == len(args)
        if not has_key and not (self._recent.is_due() and quick_arguments.are_flat(given)):
            return result
        if quick_call := compiled.quick_call():
            quick_call = quick_arguments.with_own_plan(quick_call, given)
            nbytes = compiled.nbytes + guard.nbytes
            if has_key:
                self._cache.add(quick, quick_call, nbytes, guard.holds)
            else:
                self._remember(given, quick_call, out, nbytes, guard.holds)
        return result

    def _remember(
        self,
        given: tuple[Any, ...],
        call: QuickCall,
        out: Any,
        nbytes: int,
        is_current: Callable[[], bool],
    ) -> None:
        free = quick_arguments.input_positions(given)
        self._recent.add(given, call, out, nbytes, free=free, is_current=is_current)

    def _remember_form(self, given: tuple[Any, ...], form: Form, out: Any, guard: Guard) -> None:
        if form.quick_call and quick_arguments.are_flat(given):
            numbers = quick_arguments.number_positions(given)
            free = quick_arguments.input_positions(given) + [numbers[k] for k in form.numbers]
            call = quick_arguments.with_general_form(form.quick_call, given)
            nbytes = form.nbytes + guard.nbytes
            self._recent.add(given, call, out, nbytes, free=free, form=form, is_current=guard.holds)

    def _traced(
        self, args: Sequence[Any], options: dict[str, Any], arrays: Sequence[Any]
    ) -> tuple[Graph, Guard]:
        """The trace for these arguments, which when shapeless is an earlier one replayed."""
        static: list[object] = []

        def kind(leaf: Any, path: str) -> Any:
            if is_static(leaf):
                static.append(leaf)
                return leaf
            array = as_leaf(leaf)
            return (
                "scalar" if isinstance(leaf, generic) else "array",
                array.dtype,
                array.ndim if self.shapeless else (array.shape, array.strides),
            )

        key: list[Any] = ["traced"]
        flatten(map_leaves(kind, (args, options)), key, [])
        if known := self._cache.get(tuple(key)):
            graph, guard = known
            with suppress(KernelError):  # A new trace raises it as a first call would.
                return graph.for_specs([TensorSpec.of(array) for array in arrays]), guard
        # Watching starts first, so that a change during the trace is noticed at the next call.
        guard = TOO_LARGE if self._reads_too_much else watch(self.function, static)
        self._reads_too_much = guard is TOO_LARGE  # Finding that out takes longer than a trace.
        graph = trace(self.function, args, options, dynamic=self.shapeless)
        self._cache.add(tuple(key), (graph, guard), guard.nbytes, guard.holds)
        return graph, guard

    def _with_numbers(
        self,
        args: Sequence[Any],
        options: dict[str, Any],
        arrays: Sequence[Any],
        numbers: Sequence[Any],
        dynamic: bool,
    ) -> Graph:
        if not any(map(is_variable, numbers)):
            graph = self._traced(args, options, arrays)[0]
            self._varies |= any(value.varying_shape for value in graph.outputs.values())
            return graph
        return trace(self.function, *with_numbers((args, options), numbers), dynamic=self.shapeless)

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

    def explain(self, /, *specs: Any, **options: Any) -> str:
        """What `plan(...).explain()` says. Nothing is compiled."""
        return self.plan(*specs, **options).explain()


def _in_trace(leaf: Any, path: str) -> Any:
    if is_static(leaf) or isinstance(leaf, Tracer):
        return leaf
    return argument(value_of(as_leaf(leaf)), is_scalar=isinstance(leaf, generic))


@overload
def jit(
    function: Callable[_Arguments, _Result], *, shapeless: bool = False
) -> Jitted[_Arguments, _Result]: ...


@overload
def jit(
    function: None = None, *, shapeless: bool = False
) -> Callable[[Callable[_Arguments, _Result]], Jitted[_Arguments, _Result]]: ...


def jit(function: Callable[..., Any] | None = None, *, shapeless: bool = False) -> Any:
    """Trace, fuse and cache a function of arrays. With `shapeless`, trace once for all extents.

    >>> import numpy as np
    >>> jit(lambda x: (x - 1) * 2)(np.arange(3))
    array([-2,  0,  2])
    """
    return partial(jit, shapeless=shapeless) if function is None else Jitted(function, shapeless)
