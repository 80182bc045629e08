"""What happens at each point of a box: its stores, and at most one fold."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from typing_extensions import NamedTuple  # That of Python 3.10 cannot be generic.

from sima_kernels.ir.expr import Expr, Immediate, compiled_in, cost, placeholder, rewritten, walk
from sima_kernels.ir.fold import Fold, Node, Result, Segment, State, Store, Update
from sima_kernels.ir.index import CannotFuse
from sima_kernels.ir.nest import Effect
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.machine import Machine

_Other = TypeVar("_Other")


class Body(NamedTuple, Generic[Node]):
    """The accumulators `state` begin as `start` and take one of `updates` in each segment.

    `stores` follow the last step, and read the results from `state`. If the fold can merge,
    `merged` joins `state` with a second set of accumulators, `other`.
    """

    stores: tuple[Store[Node], ...]
    start: tuple[Node, ...] = ()
    state: tuple[Node, ...] = ()
    updates: tuple[Update[Node], ...] = ()
    other: tuple[Node, ...] = ()
    merged: tuple[Node, ...] = ()

    def all_stores(self) -> list[Store[Node]]:
        return [*self.stores, *(store for update in self.updates for store in update.stores)]

    def work(self) -> list[Node]:
        """What is computed at every point or step."""
        found = [node for store in self.all_stores() for node in store]
        for update in self.updates:
            optional = update.term, update.position, update.when
            found += [*update.state, *(node for node in optional if node is not None)]
        return [*found, *self.start]

    def nodes(self) -> list[Node]:
        return [*self.work(), *self.state, *self.other, *self.merged]

    def map(self, change: Callable[[Node], _Other]) -> "Body[_Other]":
        def each(nodes: Sequence[Node]) -> tuple[_Other, ...]:
            return tuple(change(node) for node in nodes)

        def stores(given: "Sequence[Store[Node]]") -> "tuple[Store[_Other], ...]":
            return tuple(Store(change(where), change(value)) for where, value in given)

        def optional(node: "Node | None") -> "_Other | None":
            return None if node is None else change(node)

        updates = tuple(
            Update(each(state), stores(written), optional(term), optional(position), optional(when))
            for state, written, term, position, when in self.updates
        )
        return Body(
            stores(self.stores),
            each(self.start),
            each(self.state),
            updates,
            each(self.other),
            each(self.merged),
        )


def make_body(effects: Sequence[Effect], machine: Machine) -> tuple[Body[Expr], Fold | None]:
    """The body, with equal expressions made one, and the fold whose segments it has."""
    body = Body(tuple(effect for effect in effects if isinstance(effect, Store)))
    folds = [effect for effect in effects if isinstance(effect, Fold)]
    nodes = walk(body.work())
    if not any(node.op is Op.EITHER for node in nodes):
        body, fold = _with_folds(body.stores, folds)
        has_choice = fold or any(node.op is Op.BY_EXTREMES for node in nodes)
        return _for_machine(body, machine) if has_choice else body, fold

    def taking(choice: int) -> tuple[Body[Expr], Fold | None]:
        copies = rewritten(body.work(), lambda n: n.args[choice] if n.op is Op.EITHER else None)
        taken, fold = _with_folds(body.map(copies.__getitem__).stores, folds)
        return _for_machine(taken, machine), fold

    def step_cost(found: tuple[Body[Expr], Fold | None]) -> int:
        return cost(found[0].updates[0].state, machine.float_extreme_cost)

    options = max(len(node.args) for node in nodes if node.op is Op.EITHER)
    is_alone = len({node.fold for node in nodes if isinstance(node, Result)}) == options
    is_cheap = is_alone and machine.float_extreme_cost <= 3
    return taking(0) if is_cheap else min(map(taking, range(options)), key=step_cost)


def _for_machine(body: Body[Expr], machine: Machine) -> Body[Expr]:
    """The body with each BY_EXTREMES settled."""
    copies: dict[Expr, Expr] = {}
    choice = (1, 3, 5).index(machine.float_extreme_cost)
    for node in walk(body.nodes()):
        args = tuple(copies[arg] for arg in node.args)
        if node.op is Op.BY_EXTREMES:
            copies[node] = args[choice]
        else:
            copies[node] = node if args == node.args else node.with_args(args)
    return body.map(copies.__getitem__)


def _with_folds(
    stores: tuple[Store[Expr], ...], folds: list[Fold]
) -> tuple[Body[Expr], Fold | None]:
    results = [node for node in walk(Body(stores).work()) if isinstance(node, Result)]
    folds = list(dict.fromkeys(folds + [result.fold for result in results]))
    body, fold, same = Body(stores), None, {}
    if folds:
        fold = folds[0] if len(folds) == 1 else _joined(folds)
        other = tuple(placeholder(state.type) for state in fold.state) if fold.merge else ()
        merged = fold.merge(fold.state, other) if fold.merge else ()
        updates = tuple(segment.update for segment in fold.segments)
        body = Body(stores, fold.start, fold.state, updates, other, merged)
    if len(folds) > 1:
        same = _equal_accumulators(body)
        body = _with_accumulators(body, [k for k, s in enumerate(body.state) if same[s] is s])
    same |= {result: same.get(result.state, result.state) for result in results}
    return body.map(rewritten(body.nodes(), same.get).__getitem__), fold


def _joined(folds: Sequence[Fold]) -> Fold:
    """One fold that carries the accumulators of several over the same loops."""
    grids = [[segment.loops for segment in fold.segments] for fold in folds]
    if any(grid != grids[0] for grid in grids):
        raise CannotFuse("its folds run over different loops")
    if any(fold.ways or not fold.merge for fold in folds):
        raise CannotFuse("its folds must each keep an order of their own")

    def merge(first: State, second: State) -> State:
        merged: State = ()
        for fold in folds:
            own = slice(len(merged), len(merged) + len(fold.state))
            assert fold.merge
            merged += fold.merge(first[own], second[own])
        return merged

    segments = [
        Segment(loops, Update(tuple(s for fold in folds for s in fold.segments[k].update.state)))
        for k, loops in enumerate(grids[0])
    ]
    start = tuple(value for fold in folds for value in fold.start)
    return Fold(start, tuple(state for fold in folds for state in fold.state), segments, merge)


def _equal_accumulators(body: Body[Expr]) -> dict[Expr, Expr]:
    """For each accumulator, the first one that always holds the same value.

    Those that start alike are assumed equal, and are told apart until their steps agree too.
    """

    def leaders(keys: Sequence[Hashable]) -> list[int]:
        return [keys.index(key) for key in keys]

    def assumed(node: Expr) -> Expr | None:
        return compiled_in(node) if isinstance(node, Immediate) else same.get(node)

    columns = [body.start, body.merged, *(update.state for update in body.updates)]
    guess = leaders([state.type for state in body.state])
    while True:
        same = {row[k]: row[at] for row in (body.state, body.other) for k, at in enumerate(guess)}
        copies = rewritten((node for column in columns for node in column), assumed)
        better = leaders(list(zip(guess, *([copies[n] for n in column] for column in columns))))
        if better == guess:
            return same
        guess = better


def _with_accumulators(body: Body[Expr], kept: Sequence[int]) -> Body[Expr]:
    def only(nodes: State) -> State:
        return tuple(nodes[k] for k in kept)

    updates = tuple(Update(only(update.state)) for update in body.updates)
    return Body(
        body.stores,
        only(body.start),
        only(body.state),
        updates,
        only(body.other),
        only(body.merged),
    )
