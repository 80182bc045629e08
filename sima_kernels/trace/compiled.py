"""A graph that is compiled and ready to call."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numpy import empty, int64, ndarray

from sima_kernels.caching import Cache
from sima_kernels.errors import KernelError, translated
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
        specs = [_out_spec(out, value) for out, value in zip(outs, graph.outputs.values())]
        self.pipeline = graph.pipeline(specs, keep_all=keep_all)
        self.tree, self.varying = graph.tree, self.pipeline.varying_outputs
        program = self.pipeline.program
        self.nbytes = program.memory_bytes(threads=1) + program.constants.nbytes
        self._count = len(graph.inputs)
        fresh = self.pipeline.output_specs[len(outs) :]
        self._allocators = [buffers.allocator(spec, aligned=False) for spec in fresh]
        self._executor = self.pipeline.compile()

    def __call__(self, arrays: list[Any]) -> Any:
        """`arrays` are the arguments' and those of `out`; fresh results are added to them."""
        for allocate in self._allocators:
            arrays.append(allocate())
        results = self._executor.run(arrays[: self._count], arrays[self._count :])
        if self.varying:
            arrays[self._count :] = results
        return (
            arrays[self._count] if self.tree is RESULT else shaped(self.tree, arrays[self._count :])
        )

    def quick_call(self, fixed: Sequence[Any] = ()) -> QuickCall | None:
        """`f(inputs, out)`, which gives None unless they look like those of the last call.

        `fixed` are further inputs.
        """
        launch, tree, allocators = self._executor.bound(), self.tree, self._allocators

        def fresh(inputs: Sequence[Any], out: None) -> Any:
            result = allocators[0]()
            return None if launch(*inputs, *fixed, result) else result

        def several(inputs: Sequence[Any], out: None) -> Any:
            results = [allocate() for allocate in allocators]
            return None if launch(*inputs, *fixed, *results) else shaped(tree, results)

        def cut(inputs: Sequence[Any], out: Any) -> Any:
            results = [allocate() for allocate in allocators] or lengths.wholes_of(
                [out] if tree is RESULT else _in_order(out, tree)
            )
            counts = empty(len(results), int64)
            if not results or launch(*inputs, *fixed, *results, counts):
                return None
            results = lengths.cut(results, self.varying, counts)
            return results[0] if tree is RESULT else shaped(tree, results)

        are_plain = all(map(buffers.is_plain, allocators))
        if self.varying:
            return self._cutting_fresh_results(fixed) if allocators and are_plain else cut
        is_flat = tree is RESULT or (type(tree) is tuple and len(tree) == tree.count(RESULT))
        if is_flat and are_plain:
            return self._executor.bound("call", tuple(fixed), tree, allocates=bool(allocators))
        if not allocators:
            return None
        return fresh if tree is RESULT else several

    def _cutting_fresh_results(self, fixed: Sequence[Any]) -> QuickCall:
        """The native executor makes the whole results, and last their counts."""
        call = self._executor.bound("call", tuple(fixed), (), allocates=True)
        tree, varying = self.tree, self.varying

        def cut(inputs: Sequence[Any], out: None) -> Any:
            if (made := call(inputs, None)) is None:
                return None
            *wholes, counts = made
            results = lengths.cut(wholes, varying, counts)
            return results[0] if tree is RESULT else shaped(tree, results)

        return cut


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


def _in_order(out: Any, tree: Any) -> Iterable[Any]:
    """The items of an `out` that is one tuple or dict like the results', and otherwise none."""
    if type(out) is type(tree) is tuple and tree == (RESULT,) * len(out):
        return out
    is_alike = type(out) is type(tree) is dict and (*out,) == (*tree,)
    return out.values() if is_alike and all(each is RESULT for each in tree.values()) else ()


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
