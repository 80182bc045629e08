"""The general forms of a family of calls; see `families.py`.

Each has `run(values, arrays, out)`, which gives the results, or None if it declines the call,
and `earns_plan(values, arrays)`, which counts the call and says whether it has kept coming.

Its `quick_call(inputs, out, values)`, if it has one, does both without the family's keys. So it may
be given any inputs: it plans nothing, and runs only on arrays like those that `run` has had.
"""

from collections.abc import Callable, Hashable, Sequence
from math import prod
from operator import itemgetter
from typing import Any

from numpy import empty, may_share_memory, ndarray

from sima_kernels.caching import Cache
from sima_kernels.errors import KernelError
from sima_kernels.ir.lengths import COUNT_BYTES
from sima_kernels.runtime.buffers import ALIGNED_FROM_BYTES, aligned_empty
from sima_kernels.spec.arrays import Array
from sima_kernels.trace.compiled import Compiled, QuickCall, shaped
from sima_kernels.trace.counted_rows import CountedRows
from sima_kernels.trace.graph import RESULT, Graph
from sima_kernels.trace.keys import is_static
from sima_kernels.trace.leaves import as_leaf
from sima_kernels.trace.numbers import Recording
from sima_kernels.trace.repeats import Repeats
from sima_kernels.trace.rows import FEWEST_ROWS, with_rows
from sima_kernels.trace.trees import map_leaves

GeneralCall = Callable[[tuple[Any, ...], Any, tuple[Any, ...]], Any]


class _Caller:
    """Calls a compiled graph by its quick call where that fits, and gives None for an error."""

    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        self.quick_call: QuickCall | None = None

    def call(self, inputs: tuple[Any, ...], out: Any, out_arrays: Sequence[Array]) -> Any:
        if self.quick_call and (result := self.quick_call(inputs, out)) is not None:
            return result
        try:
            result = self._compiled([*inputs, *out_arrays])
        except KernelError:
            return None
        self.quick_call = self._compiled.quick_call()
        return result


class Whole:
    """A general form for one shape. The graph's inputs are `count` arrays, and then the numbers."""

    def __init__(self, compiled: Compiled, recording: Recording, count: int) -> None:
        self._caller, self._operands, self._count = _Caller(compiled), recording.operands, count
        self.nbytes, self.numbers, self._repeats = compiled.nbytes, recording.variable, Repeats()
        self._name: Callable[[Sequence[Any]], Hashable] = (
            itemgetter(*self.numbers) if self.numbers else len
        )
        self._first_shape = compiled.pipeline.input_specs[0].shape if count else None

    def earns_plan(self, values: Sequence[Any], arrays: Sequence[Array]) -> bool:
        return self._repeats.earn_plan(self._name(values), arrays[0].nbytes if arrays else 0)

    def run(self, values: Sequence[Any], arrays: Sequence[Array], out: Any) -> Any:
        operands = self._operands(values)
        if operands is None:
            return None
        return self._caller.call((*arrays[: self._count], *operands), out, arrays[self._count :])

    def quick_call(self, inputs: tuple[Any, ...], out: Any, values: tuple[Any, ...]) -> Any:
        if not inputs or type(first := inputs[0]) is not ndarray:
            return None
        call = self._caller.quick_call
        if call is None or first.shape != self._first_shape:
            return None
        if self._repeats.are_many(self._name(values), first.nbytes):
            return None
        operands = self._operands(values)
        return None if operands is None else call(inputs + operands, out)


class _Piece:
    """The plan for one size of piece. `launch` gives 0 if it has run on arrays like the last."""

    def __init__(self, compiled: Compiled) -> None:
        self.executor = compiled.executor
        self.launch = self.executor.bound()


class InPieces:
    """A general form for up to `most` rows of the inputs at the positions `cut`, and of results."""

    nbytes = 0  # Its plans are in the cache by themselves.

    def __init__(
        self,
        cache: Cache,
        compile: Callable[[Graph, Any], Compiled],
        graph: Graph,
        recording: Recording,
        count: int,
        cut: Sequence[int],
        most: int,
    ) -> None:
        self._cache, self._compile, self._graph, self._count = cache, compile, graph, count
        self._operands, self._cut, self._most = recording.operands, cut, most
        self.numbers, self._repeats = recording.variable, Repeats()
        specs = [value.spec for value in graph.outputs.values()]
        self._results = [
            (spec.shape[1:], spec.type.numpy, prod(spec.shape[1:]) * spec.type.itemsize)
            for spec in specs
        ]

    def earns_plan(self, values: Sequence[Any], arrays: Sequence[Array]) -> bool:
        """The rows alone count, since a plan for them may still take any numbers."""
        return self._repeats.earn_plan(len(first := arrays[self._cut[0]]), first.nbytes)

    def run(self, values: Sequence[Any], arrays: Sequence[Array], out: Any) -> Any:
        rows, operands = _common_rows(arrays, self._cut, self._most), self._operands(values)
        if operands is None or not rows:
            return None
        if out is None:
            results = self._fresh(rows)
        else:
            results = [*arrays[self._count :]]
            if any(len(each) != rows for each in results):
                return None
            if _any_overlap(arrays, self._count):
                return self._through_copies(values, arrays[: self._count], results)
        inputs = [*arrays[: self._count], *operands]
        for start, end in _pieces(rows):
            piece = self._cache.get((self, end - start, out is None))
            parts = self._parts(inputs, results, start, end)
            try:
                piece = piece or self._new_piece(out, start, end)
                if piece.launch(*parts):
                    piece.executor.run(parts[: len(inputs)], parts[len(inputs) :])
                    piece.launch = piece.executor.bound()
            except KernelError:
                return None
        return results[0] if self._graph.tree is RESULT else shaped(self._graph.tree, results)

    def quick_call(self, arrays: tuple[Any, ...], out: Any, values: tuple[Any, ...]) -> Any:
        if len(arrays) != self._count:
            return None
        for each in arrays:
            if type(each) is not ndarray:
                return None
        rows, tree = _common_rows(arrays, self._cut, self._most), self._graph.tree
        if not rows or self._repeats.are_many(rows, arrays[self._cut[0]].nbytes):
            return None
        if (operands := self._operands(values)) is None:
            return None
        if out is None:
            results = self._fresh(rows)
        elif tree is RESULT and type(out) is ndarray and out.shape[:1] == (rows,):
            if _any_overlap((*arrays, out), self._count):
                return None
            results = [out]
        else:
            return None
        inputs = arrays + operands
        for start, end in _pieces(rows):
            entry = self._cache.entries.get((self, end - start, out is None))
            if entry is None or entry.value.launch(*self._parts(inputs, results, start, end)):
                return None
            entry.was_used = True
        return results[0] if tree is RESULT else shaped(tree, results)

    def _fresh(self, rows: int) -> list[Array]:
        results = []
        for shape, dtype, row_bytes in self._results:
            new = empty if rows * row_bytes < ALIGNED_FROM_BYTES else aligned_empty
            results.append(new((rows, *shape), dtype))
        return results

    def _parts(
        self, inputs: Sequence[Any], results: list[Array], start: int, end: int
    ) -> list[Any]:
        parts = [*inputs]
        for k in self._cut:
            parts[k] = inputs[k][start:end]
        for each in results:
            parts.append(each[start:end])
        return parts

    def _new_piece(self, out: Any, start: int, end: int) -> _Piece:
        part = map_leaves(lambda x, path: x if is_static(x) else as_leaf(x)[start:end], out)
        compiled = self._compile(with_rows(self._graph, self._cut, end - start), part)
        piece = _Piece(compiled)
        self._cache.add((self, end - start, out is None), piece, compiled.nbytes)
        return piece

    def _through_copies(
        self, values: Sequence[Any], inputs: Sequence[Array], outs: list[Array]
    ) -> Any:
        """The last piece would read rows that the first has written."""
        is_plain = self._graph.tree is RESULT and outs[0].flags.carray
        result = self.run(values, inputs, None) if is_plain else None
        if result is None or (result.shape, result.dtype) != (outs[0].shape, outs[0].dtype):
            return None
        outs[0][...] = result
        return outs[0]


class Counted:
    """A general form for inputs at the positions `cut` whose rows are mixed. It takes no `out`."""

    quick_call = None  # It copies its inputs, which would hide a dtype that does not fit.

    def __init__(self, counted: CountedRows, recording: Recording, cut: Sequence[int]) -> None:
        self._counted, self._operands = counted, recording.operands
        self._cut, self._call = cut, _Caller(counted.compiled).call
        self.nbytes, self.numbers = counted.compiled.nbytes, recording.variable
        self._repeats = Repeats()

    def earns_plan(self, values: Sequence[Any], arrays: Sequence[Array]) -> bool:
        return self._repeats.earn_plan(len(first := arrays[self._cut[0]]), first.nbytes)

    def run(self, values: Sequence[Any], arrays: Sequence[Array], out: None) -> Any:
        counted = self._counted
        rows, operands = _common_rows(arrays, self._cut, counted.capacity), self._operands(values)
        if operands is None or not rows:
            return None
        inputs: list[Any] = [*arrays, *operands, rows.to_bytes(COUNT_BYTES, "little")]
        for k in self._cut:  # A kernel may read on to the end of a vector.
            inputs[k] = empty((counted.capacity, *arrays[k].shape[1:]), arrays[k].dtype)
            inputs[k][:rows] = arrays[k]
        results = self._call(tuple(inputs), None, ())
        if results is None:
            return None
        results = [finish(each, rows) for finish, each in zip(counted.finishers, results)]
        return results[0] if counted.tree is RESULT else shaped(counted.tree, results)


Form = Whole | InPieces | Counted


def _pieces(rows: int) -> tuple[tuple[int, int], ...]:
    """Where each starts and ends. Three sizes of last piece repeat at most a third of the work."""
    first = 1 << rows.bit_length() - 1
    if first == rows:
        return ((0, rows),)
    last = max(1 << (rows - first - 1).bit_length(), first // 4, FEWEST_ROWS)
    return (0, first), (rows - last, rows)


def _common_rows(arrays: Sequence[Array], positions: Sequence[int], most: int) -> int:
    """The rows of the arrays at these positions, or 0 if they differ or are too few or many."""
    rows = 0
    for k in positions:
        own = len(arrays[k]) if arrays[k].ndim else 0
        if not FEWEST_ROWS <= own <= most or (rows and own != rows):
            return 0
        rows = own
    return rows


def _any_overlap(arrays: Sequence[Array], first_out: int) -> bool:
    outs = range(first_out, len(arrays))
    return any(may_share_memory(arrays[k], other) for k in outs for other in arrays[:k])
