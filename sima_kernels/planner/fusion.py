"""Which nests are stored, and which are computed inside their consumers."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from sima_kernels.ir.expr import ordered_after
from sima_kernels.ir.lengths import length_of
from sima_kernels.ir.nest import Formula, Joined, Nest, Procedure, Routine, Use, sources_first
from sima_kernels.ir.views import squeezed
from sima_kernels.planner.map_schedules import LONG_CHAINS

# Costs count vector instructions for each element. Storing a value and its trip through the cache:
STORE_COST = 4
# Loading lane by lane, as `take` does along the last axis.
GATHER_COST = 16
# A map has this much time to spare while it waits for memory: about one dequantization.
SPARE_COST = 6
# What one more kernel call costs, in the same units times elements.
CALL_COST = 4000
# The share of a source that is read with `Use.FEW`. A capacity says nothing about the usual count.
FEW_SHARE = 1 / 32
# These bound a kernel's size, and the depth of the Python calls that build it.
MAX_PATHS = 16
MAX_DEPTH = 48
MAX_COST = 1500
# Planning drafts two sets of loops for each place where it might undo fusion.
MAX_CUTS = 8
# A move that repeats each element this often, as a broadcast of a bias does, is not worth storing.
BROADCAST_FROM = 3
# What it repeats may be, if that is more than a small part of the result.
FEW_COPIES = 16


@dataclass(eq=False)
class Stored:
    """Nests that one set of loops computes and stores, and why they are not fused.

    There are several where folds share a pass over their source, as a max and an argmax do.
    """

    nests: list[Nest]
    reason: str
    # Where its loops run a fold. Folds in different parts of a concatenation never meet.
    folding_parts: list["_Parts"] = field(default_factory=list)
    # Whether it is kept out of its readers' bands.
    is_whole: bool = False


class _Path(NamedTuple):
    """One way in which a stored nest comes to read another."""

    reads: float
    # What one load costs down here, which is more below a run-time index.
    load_cost: int = 1
    in_fold: bool = False
    depth: int = 0
    cost: int = 0


# For each concatenation on a route, the number of the part that the route goes through.
_Parts: TypeAlias = tuple[tuple[Nest, int], ...]


def _are_apart(first: _Parts, second: _Parts) -> bool:
    return any(dict(second).get(whole, part) != part for whole, part in first)


class _Route(NamedTuple):
    """A stored nest, and the moves on the way from it. Equal routes read equal indices."""

    root: Nest
    moves: Hashable = None
    parts: _Parts = ()


class _Work(NamedTuple):
    """What one element takes if every map that it reads is fused into it."""

    operations: int
    loads: int


def _fold_of(nest: Nest) -> Hashable:
    """Equal for the folds that can share their loops."""
    return nest if nest.grid is None else (nest.grid, nest.sources)


def finished_fold(nest: Nest) -> Nest | None:
    """The fold that it is, or of whose result alone it is a function, as a sum's reciprocal is."""
    while isinstance(nest, Formula) and nest.steps is None:
        if [use for _, use in nest.sources] != [Use.SAME]:
            return None
        nest = nest.sources[0][0]
    return None if nest.steps is None else nest


class _Fusion:
    """Decides from the outputs backwards, so that every reader of a nest is known by its turn."""

    def __init__(self, outputs: Sequence[Nest], forced: Mapping[Nest, str]) -> None:
        self.order, self.forced = sources_first(outputs), forced
        reasons = {**forced, **dict.fromkeys(outputs, "it is an output")}
        self.stored = {nest: Stored([nest], reason) for nest, reason in reasons.items()}
        for length in filter(None, (length_of(nest.shape) for nest in self.order)):
            self.stored[length.count] = Stored([length.count], "it is a run-time length")
        self.paths: dict[Nest, dict[_Route, _Path]] = defaultdict(dict)
        self.siblings: dict[Hashable, list[Nest]] = defaultdict(list)
        self.work: dict[Nest, _Work] = {}
        for nest in self.order:
            self.siblings[_fold_of(nest)].append(nest)
            self.work[nest] = self._work(nest)
        together = [siblings[0] for siblings in self.siblings.values()]
        for first in reversed(together):
            self._decide(self.siblings[_fold_of(first)])

    def _work(self, nest: Nest) -> _Work:
        if not isinstance(nest, Formula) or nest.steps is not None or nest in self.forced:
            return _Work(0, 1)
        operations, loads = nest.cost, 0
        for source, use in nest.sources:
            below = self.work[source]
            # A part of a concatenation takes only its share of the elements.
            share = min(source.elements / max(nest.elements, 1), 1) if use is Use.ONCE else 1
            operations += round(share * below.operations)
            if use is Use.INDEXED:
                operations += (GATHER_COST - 1) * below.loads
            loads += round(share * below.loads) if source.elements > 1 else 0
        return _Work(min(operations, MAX_COST), min(loads, MAX_PATHS))

    def _decide(self, siblings: list[Nest]) -> None:
        for nest in siblings:
            if nest not in self.stored and (reason := self._why_stored(nest)):
                self.stored[nest] = Stored([nest], reason)
        if len(siblings) > 1:
            self._share_a_pass(siblings)
        for nest in siblings:
            paths = self.paths.pop(nest, {})
            if nest in self.stored:
                paths = {_Route(nest): _Path(nest.elements)}
            for route, path in paths.items():
                self._pass_on(nest, route, path)

    def _why_stored(self, nest: Nest) -> str | None:
        paths = self.paths[nest]
        if isinstance(nest, Procedure):
            return "it is written piece by piece, as a scan, a scatter or a pack is"
        if isinstance(nest, Routine):
            return "a routine writes it"
        if not isinstance(nest, Formula):
            return "it is given"
        too_deep = any(path.depth >= MAX_DEPTH or path.cost >= MAX_COST for path in paths.values())
        if len(paths) > MAX_PATHS or too_deep:
            return "one kernel would be too large"
        if nest.steps is None:
            return self._why_not_repeated(nest, paths.values())
        (route, path), *others = paths.items()
        if others or path.reads > nest.elements or path.load_cost > 1:
            return "it is a fold whose results are read more than once, or by index"
        if not all(_are_apart(route.parts, each) for each in self.stored[route.root].folding_parts):
            return "its reader has a fold of its own"
        return None

    def _why_not_repeated(self, nest: Nest, paths: Collection[_Path]) -> str | None:
        only_moves = not nest.cost and len(nest.sources) == 1
        # A single value is computed outside the loops, and a view leaves the choice to its source.
        if nest.elements <= 1 or (only_moves and nest.sources[0][0].elements <= nest.elements):
            return None
        operations, loads = self.work[nest]
        # Memory costs less for a result that is narrower than what it is computed from.
        size = nest.type.itemsize
        width = size / max([size, *(source.type.itemsize for source, _ in nest.sources)])
        spare, store = width * SPARE_COST, width * STORE_COST
        extra = reads = 0.0
        for path in paths:
            each = operations + max(loads - 1, 0) * path.load_cost
            extra += path.reads * max(each - (0 if path.in_fold else spare), 0)
            reads += path.reads
        # A fold that is read repeatedly is stored anyway, and may as well be finished first.
        fold = finished_fold(nest)
        is_free = fold and reads >= BROADCAST_FROM * nest.elements
        by_index = any(path.load_cost > 1 for path in paths)
        if fold and by_index and size < fold.type.itemsize and operations <= SPARE_COST:
            return "it is a fold whose results are read by index"
        if not is_free and extra <= nest.elements * (operations + loads + store) + CALL_COST:
            return None
        if reads <= nest.elements:
            return f"a run-time index would load each of its {loads} sources lane by lane"
        return f"fusing would compute each element {reads / nest.elements:,.3g} times"

    def _share_a_pass(self, folds: list[Nest]) -> None:
        """Store together the nests that these folds are fused into, or else the folds."""
        roots = [root for root in map(self._only_root, folds) if root]
        if len(roots) < len(folds) or not self._tie(roots):
            for nest in folds:
                self.stored.setdefault(nest, Stored([nest], "it shares a pass with another fold"))
            self._tie(folds)

    def _only_root(self, nest: Nest) -> Nest | None:
        """The stored nest that computes a fold at its own index, if there is one."""
        if nest in self.stored:
            return nest
        (route,) = self.paths[nest]
        return route.root if route.moves is None and isinstance(route.root, Formula) else None

    def _tie(self, nests: Sequence[Nest]) -> bool:
        """Store these together, unless their shapes differ or one of them needs another."""
        groups = list(dict.fromkeys(self.stored[nest] for nest in nests))
        members = [nest for group in groups for nest in group.nests]

        def needs(nest: Nest) -> list[Nest]:
            tied = self.stored[nest].nests if nest in self.stored else [nest]
            return [source for each in tied for source in each.needs]

        needed = ordered_after([source for nest in members for source in needs(nest)], needs)
        if len({squeezed(nest.shape) for nest in members}) > 1 or set(needed) & set(members):
            return False
        groups[0].nests = members
        self.stored |= dict.fromkeys(members, groups[0])
        return True

    def _pass_on(self, nest: Nest, route: _Route, path: _Path) -> None:
        folds = nest.steps is not None
        if folds:
            self.stored[route.root].folding_parts.append(route.parts)
            # The folds of one group read each element of their source together.
            route = route._replace(root=self.stored[route.root].nests[0])
        for position, (source, use) in enumerate(nest.sources):
            if use is Use.RAW:
                reader = "a routine" if isinstance(nest, Routine) else "a view"
                self.stored.setdefault(source, Stored([source], f"{reader} reads its bytes"))
            if use is Use.STORED:
                reason = "fused, it would be computed only a few elements at a time"
                self.stored.setdefault(source, Stored([source], reason))
            if use is Use.WHOLE:
                reason = "its own bands are not those of its reader"
                self.stored.setdefault(source, Stored([source], reason)).is_whole = True
            reads = path.reads * max(nest.steps or 1, 1)
            if use in (Use.SAME, Use.ONCE):
                reads = min(reads, path.reads * source.elements / max(nest.elements, 1))
            elif use is Use.FEW:
                reads = min(reads, source.elements * FEW_SHARE)
            onward = _Path(
                reads,
                GATHER_COST if use is Use.INDEXED else path.load_cost,
                path.in_fold or folds,
                path.depth + 1,
                path.cost + nest.cost,
            )
            moves = route.moves if use is Use.SAME else (route.moves, _fold_of(nest), position)
            joins = isinstance(nest, Formula) and isinstance(nest.pattern, Joined)
            key = _Route(
                route.root, moves, (*route.parts, (nest, position)) if joins else route.parts
            )
            other = self.paths[source].get(key, onward)
            self.paths[source][key] = _Path._make(map(max, onward, other))


def fuse(outputs: Sequence[Nest], forced: Mapping[Nest, str]) -> list[Stored]:
    """What needs memory, each after those it reads. Inputs and constants are among them.

    `forced` has the nests that must be stored, each with its reason.
    """
    stored = _Fusion(outputs, forced).stored
    return ordered_after(
        [stored[nest] for nest in outputs], lambda each: stored_sources(each, stored)
    )


def stored_sources(reader: Stored, stored: dict[Nest, Stored]) -> list[Stored]:
    """The stored nests that the loops of another read."""

    def fused_sources(nest: Nest) -> list[Nest]:
        return [] if nest in stored else nest.needs

    direct = [source for nest in reader.nests for source in nest.needs]
    reached = ordered_after(direct, fused_sources)
    return list(dict.fromkeys(stored[nest] for nest in reached if nest in stored))


def cuts(roots: Sequence[Nest], fused: Sequence[Nest]) -> list[Nest]:
    """The fused nests whose storing would change the roots' loops, the nearest to them first.

    They lie just before or just after a move, an index, a broadcast or a fold, or else between
    one of those and long arithmetic, or they read two such places, as a blend of two takes does.
    A code beside long arithmetic counts too, since that arithmetic may become a table.
    """
    broadcasts = {nest for nest in fused if _is_broadcast(nest)}
    found: set[Nest] = set()
    for nest in (nest for nest in (*roots, *fused) if nest not in broadcasts):
        tensors = [(source, use) for source, use in nest.sources if source.elements > 1]
        if any(use is not Use.SAME or source in broadcasts for source, use in tensors):
            found |= {nest, *(source for source, _ in tensors)}
    total = sum(nest.cost for nest in (*roots, *fused))
    found |= {
        nest for nest in fused if _narrows_to_byte(nest) and total - nest.cost >= LONG_CHAINS.start
    }
    if found:
        found |= {nest for nest in fused if sum(s in found for s, _ in nest.sources) > 1}
        long = (nest for nest in (*roots, *fused) if nest.cost >= LONG_CHAINS.start)
        found |= {source for nest in long for source, _ in nest.sources}
    repeated = ((nest, nest.sources[0][0]) for nest in broadcasts)
    found |= {source for nest, source in repeated if nest.elements <= FEW_COPIES * source.elements}
    found -= broadcasts
    if length := length_of(roots[0].shape):
        # Estimates go by the capacity, and a call may have few rows. But even one row of a product
        # reads all of a factor, and the rows that a fold reads shrink with its own.
        folds = [nest for nest in (*roots, *fused) if nest.steps is not None]
        found &= {
            source
            for nest in folds
            for source, use in nest.sources
            if use is Use.MANY or length_of(source.shape) is length
        }
    return [nest for nest in reversed(fused) if nest in found and nest.elements > 1][:MAX_CUTS]


def _narrows_to_byte(nest: Nest) -> bool:
    is_narrowed = any(source.type.itemsize > 1 for source, _ in nest.sources)
    return nest.type.itemsize == 1 and nest.cost > 0 and is_narrowed


def _is_broadcast(nest: Nest) -> bool:
    only_moves = not nest.cost and [use for _, use in nest.sources] == [Use.MANY]
    return only_moves and nest.elements >= BROADCAST_FROM * nest.sources[0][0].elements
