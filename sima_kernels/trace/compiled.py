"""A graph that is compiled and ready to call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numpy import empty, int64, ndarray

from sima_kernels.caching import Cache
from sima_kernels.errors import KernelError, translated
from sima_kernels.planner.machine import this_machine
from sima_kernels.runtime import buffers, lengths
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.graph import RESULT, Graph
from sima_kernels.trace.keys import is_static
from sima_kernels.trace.nodes import Value
from sima_kernels.trace.trees import flatten, map_leaves

QuickCall = Callable[[tuple[Any, ...], Any], Any]

# The calls of the functions and of vmap. A jitted function has its own cache, which ends with it.
shared_cache = Cache()


class Compiled:
    """A graph's executor: from the arguments' arrays, in order, to the tree of results."""

    def __init__(
        self, graph: Graph, out: Any = None, *, keep_all: bool = False, shares_kernels: bool = False
    ) -> None:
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
        specs = [_out_spec(out, value) for out, value in zip(outs, graph.outputs.values())]
        self.pipeline = graph.pipeline(specs, keep_all=keep_all)
        self.tree, self.varying = graph.tree, self.pipeline.varying_outputs
        if shares_kernels:
            machine = replace(this_machine(), shares_kernels=True)
            self.pipeline._fill_in("program", self.pipeline.program_for(machine))
        program = self.pipeline.program
        self.nbytes = program.memory_bytes(threads=1) + program.constants.nbytes
        self._count = len(graph.inputs)
        fresh = self.pipeline.output_specs[len(outs) :]
        self._allocators = [buffers.allocator(spec, aligned=False) for spec in fresh]
        self.executor = self.pipeline.compile()
        self._was_called = False

    def __call__(self, arrays: list[Any]) -> Any:
        """`arrays` are the arguments' and those of `out`; fresh results are added to them."""
        for allocate in self._allocators:
            arrays.append(allocate())
        results = self.executor.run(arrays[: self._count], arrays[self._count :])
        if self.varying:
            arrays[self._count :] = results
        return (
            arrays[self._count] if self.tree is RESULT else shaped(self.tree, arrays[self._count :])
        )

    def quick_call(self, fixed: Sequence[Any] = ()) -> QuickCall | None:
        """`f(inputs, out)`, which gives None unless they look like those of the last call.

        `fixed` are further inputs.
        """
        launch, tree, allocators = self.executor.bound(), self.tree, self._allocators

        def fresh(inputs: Sequence[Any], out: None) -> Any:
            result = allocators[0]()
            return None if launch(*inputs, *fixed, result) else result

        def several(inputs: Sequence[Any], out: None) -> Any:
            results = [allocate() for allocate in allocators]
            return None if launch(*inputs, *fixed, *results) else shaped(tree, results)

        def cut(inputs: Sequence[Any], out: Any) -> Any:
            results = [allocate() for allocate in allocators]
            counts = empty(len(results), int64)
            if launch(*inputs, *fixed, *results, counts):
                return None
            results = lengths.cut(results, self.varying, counts)
            return results[0] if tree is RESULT else shaped(tree, results)

        if _is_flat(tree) and all(map(buffers.is_plain, allocators)):
            return self.executor.bound("call", tuple(fixed), tree) if self._is_repeated() else None
        if not allocators:
            return None
        return cut if self.varying else fresh if tree is RESULT else several

    def _is_repeated(self) -> bool:
        """A first call does not wait for the code that only later ones need to be compiled."""
        from sima_kernels.runtime import entry  # It imports llvmlite, which planning must not.

        was_called, self._was_called = self._was_called, True
        return was_called or entry.has_quick_calls()


def _is_flat(tree: Any) -> bool:
    """Whether a tree is one result, or a tuple or dict of nothing but results."""
    items = tree.values() if type(tree) is dict else tree if type(tree) is tuple else (tree,)
    return all(item is RESULT for item in items)


def shaped(tree: Any, results: Sequence[Any]) -> Any:
    """A graph's tree of results, with these arrays in it."""
    if type(tree) is tuple and len(tree) == tree.count(RESULT):
        return tuple(results[: len(tree)])
    if type(tree) is dict and len(tree) == [*tree.values()].count(RESULT):
        return dict(zip(tree, results))
    remaining = iter(results)
    return map_leaves(lambda leaf, path: next(remaining) if leaf is RESULT else leaf, tree)


def with_full_capacity(out: Any) -> Any:
    """`out`, with each earlier result of varying length replaced by the buffer that it lies in."""
    if type(out) is tuple and all(type(each) is ndarray for each in out):
        return tuple(lengths.wholes_of(out))
    return map_leaves(lambda leaf, path: lengths.wholes_of([leaf])[0], out)


def _paths(tree: Any) -> list[str]:
    found: list[str] = []
    map_leaves(lambda leaf, path: is_static(leaf) or found.append(path), tree)  # type: ignore[func-returns-value]
    return found


def _out_spec(out: Any, value: Value) -> TensorSpec:
    result = value.spec
    if (out.shape, out.dtype) != (result.shape, result.type.numpy):
        problem = f"is {out.dtype} {out.shape}, but the result is {result.dtype} {value.shape}"
        if value.varying_shape:
            problem += "; pass an array with room for all those rows, or an earlier result"
        raise KernelError("invalid_buffer", "out", problem)
    with translated("out"):
        spec = TensorSpec.of(out)
        if spec.dtype != result.dtype:  # uint3, uint5 and uint6 live in uint8 arrays.
            spec = spec.model_copy(update={"dtype": result.dtype}).unpacked()
        spec.require_writable()
    return spec
