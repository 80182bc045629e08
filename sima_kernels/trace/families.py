"""Calls that differ only in their Python numbers and leading extents, served without planning.

A plan for one call is the quickest, but takes a millisecond to make. So the first few calls of a
family get their own, as does any that keeps coming back. The others share a general form, in which
whatever has been seen to change is variable:

- A number is a further input; see `numbers.py`.
- Rows that are independent (`rows.py`) run as two pieces, each a power of two. So 1,250 rows are
  the first 1,024 and the last 256, and a few plans serve every extent.
- Rows that are mixed are copied into buffers of one capacity, and counted; see `counted_rows.py`.

If only the numbers keep changing, the rows that keep coming back get a form of their own.

A function that meets ever new lengths of rows would also compile for each. So after its first few
lengths, even a family's first calls take a general form, whose kernels serve many lengths.

A general form never raises. It declines, and then the call's own plan gives the result or error.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from sima_kernels.caching import Cache
from sima_kernels.plan import Plan
from sima_kernels.spec.arrays import Array
from sima_kernels.trace.compiled import Compiled
from sima_kernels.trace.counted_rows import with_counted_rows
from sima_kernels.trace.forms import Counted, Form, InPieces, Whole
from sima_kernels.trace.graph import Graph
from sima_kernels.trace.nodes import Node, nodes_of
from sima_kernels.trace.numbers import NeedsValue, Number, Recording, plain
from sima_kernels.trace.rows import most_rows
from sima_kernels.trace.trees import map_leaves

# Traces the call with these values in place of its own, and shapelessly if the flag says so.
Retrace = Callable[[Sequence[Any], bool], Graph]

# So many calls of a family are planned for as they come, such as one for each head of a model.
FIRST_CALLS = 4
# So many lengths of the last axis get kernels of their own in each function.
FIRST_LENGTHS = 16


class _Split(NamedTuple):
    """The positions in a call of what is variable, and a function that gives all the rest."""

    variable: frozenset[int]
    fixed: Callable[[tuple[Any, ...]], Hashable]


class Family:
    """A call is given as a key for each of its values, and then the rows of each of its arrays."""

    def __init__(
        self,
        cache: Cache,
        lengths: set[int],
        arrays: Sequence[Array],
        needed: Iterable[int] = (),
        *,
        is_users: bool = False,
    ) -> None:
        """`lengths` are the first that its function has met.

        `needed` are the positions of values that must not be variable. The general trace of a
        user's function is checked against its ordinary one.
        """
        self._cache, self._is_users = cache, is_users
        own = arrays[0].shape[-1:] if arrays else ()
        if len(lengths) < FIRST_LENGTHS:
            lengths.update(own)
        self._shares_kernels = not lengths.issuperset(own)
        # These are known by their hashes. A collision only changes when a call gets its own plan.
        self._first_calls: dict[int, tuple[Any, ...]] = {}
        self._changed: set[int] = set()
        self._needed = set(needed)
        self._splits: list[_Split] = []

    def run(
        self,
        retrace: Callable[..., Graph],
        given: tuple[Any, ...],
        values: Sequence[Any],
        keys: tuple[Hashable, ...],
        arrays: Sequence[Array],
        out: Any,
    ) -> tuple[Any, Form] | None:
        """The result and the form that gave it, or None if the call needs its own plan.

        `arrays` end with those of `out`.
        `partial(retrace, *given)` is a Retrace, which few calls need to have made.
        """
        call = keys
        for each in arrays:
            call += (len(each) if each.ndim else None,)
        call += (None,)  # So that something is always fixed.
        name, first_calls = hash(call), self._first_calls
        if len(first_calls) < FIRST_CALLS:
            first_calls[name] = call
        if name in first_calls and not self._shares_kernels:
            return None
        for variable, fixed in reversed(self._splits):
            entry = self._cache.entries.get((self, variable, fixed(call)))
            if entry is None:
                continue
            form, entry.was_used = entry.value, True
            if form and form.earns_plan(values, arrays):
                if type(form) is Whole or not form.numbers:
                    return None
            elif form and (result := form.run(values, arrays, out)) is not None:
                return result, form
        return self._with_new_forms(partial(retrace, *given), call, values, arrays, out)

    def _with_new_forms(
        self,
        retrace: Retrace,
        call: tuple[Any, ...],
        values: Sequence[Any],
        arrays: Sequence[Array],
        out: Any,
    ) -> tuple[Any, Form] | None:
        for earlier in [*self._first_calls.values()]:
            self._changed |= {k for k, key in enumerate(earlier) if key != call[k]}
        self._split(call, values)
        for variable, fixed in self._splits:
            key = self, variable, fixed(call)
            if self._cache.get(key) is not None:
                continue
            try:
                form = self._form(retrace, variable, values, out)
            except NeedsValue:
                return self._with_new_forms(retrace, call, values, arrays, out)
            except Exception:  # The call's own trace raises it again.
                return None
            self._cache.add(key, form or False, form.nbytes if form else 0)
            if form and (result := form.run(values, arrays, out)) is not None:
                return result, form
        return None

    def _split(self, call: tuple[Any, ...], values: Sequence[Any]) -> None:
        """All that may be variable, and then only the numbers, for rows that no form takes."""
        changed = self._changed - self._needed
        numbers = frozenset(k for k in changed if k < len(values) and _is_number(values[k]))
        rows = {k for k in changed if k >= len(values)}
        self._splits = [
            _Split(variable, itemgetter(*(k for k in range(len(call)) if k not in variable)))
            for variable in dict.fromkeys([numbers | rows, numbers])
            if variable or self._shares_kernels
        ]

    def _form(
        self, retrace: Retrace, variable: frozenset[int], values: Sequence[Any], out: Any
    ) -> Form | None:
        """Raises NeedsValue once a number has proved to shape the program."""
        cut = sorted(k - len(values) for k in variable if k >= len(values))
        numbers = sorted(k for k in variable if k < len(values))
        recording, ordinary = Recording(values, numbers), retrace(values, False)
        compile = partial(Compiled, shares_kernels=self._shares_kernels)
        if not variable:
            return Whole(compile(ordinary, out), recording, len(ordinary.inputs))
        stand_ins = [
            Number(recording, k, value, {k}) if k in variable else value
            for k, value in enumerate(values)
        ]
        graph = None
        try:
            graph = retrace(stand_ins, bool(cut))
            map_leaves(lambda leaf, path: plain(leaf), graph.tree)
        except (NeedsValue, Exception):  # Such as that of a library which takes only real floats.
            graph = None
        finally:
            recording.is_open = False
        if recording.needed:
            self._needed |= recording.needed
            raise NeedsValue
        if graph is None or (self._is_users and not _agree(ordinary, graph, recording)):
            return None
        count = len(graph.inputs)
        added = {f"number {k}": value for k, value in enumerate(recording.inputs)}
        graph = graph._replace(inputs=graph.inputs | added)
        if not cut:
            return Whole(compile(graph, out), recording, count)
        inputs = [k for k in cut if k < count]
        outs = 0 if out is None else len(graph.outputs)
        if len(cut) == len(inputs) + outs and (most := most_rows(graph, inputs)):
            return InPieces(self._cache, compile, graph, recording, count, inputs, most)
        if out is None and (counted := with_counted_rows(graph, inputs)):
            return Counted(counted, recording, inputs)
        return None


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _agree(ordinary: Graph, general: Graph, recording: Recording) -> bool:
    """Whether a function took the same steps with stand-ins, which a library may tell apart."""

    def steps(graph: Graph) -> list[Node]:
        return [node for node in nodes_of([*graph.outputs.values()]) if node.operands]

    def with_constants(node: Node) -> list[Plan]:
        sources = (each.node for each in node.operands)
        return [node.plan, *(each.plan for each in sources if each and not each.operands)]

    def are_alike(ours: Node, theirs: Node) -> bool:
        takes_number = any(each in recording.inputs for each in ours.operands)
        return (ours.line, ours.plan.output_specs) == (theirs.line, theirs.plan.output_specs) and (
            takes_number or with_constants(ours) == with_constants(theirs)
        )

    ours, theirs = steps(general), steps(ordinary)
    is_same_size = len(ours) == len(theirs) and general.tree == ordinary.tree
    return is_same_size and all(map(are_alike, ours, theirs))
