"""Computing only the rows that a `take` keeps.

`take(f(x), index)` becomes `f(take(x, index))`, for as long as the nests below keep the taken axis.
No op says whether it does. The planner evaluates each nest at a symbolic cell of that axis, and
sees where the sources are read: a reshape of 8400 cells to 105 x 80 reads `cell // 80` and
`cell % 80`, so those two axes of its source are selected in turn.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from math import prod
from typing import NamedTuple, TypeVar

from sima_kernels.ir import varying
from sima_kernels.ir.access import Addressed
from sima_kernels.ir.casts import argument
from sima_kernels.ir.expr import (
    Expr,
    Immediate,
    after_checking,
    ordered_after,
    placeholder,
    rewritten,
    walk,
)
from sima_kernels.ir.index import (
    CannotFuse,
    Index,
    Position,
    boxes,
    dynamic,
    resolve,
    to_expr,
)
from sima_kernels.ir.lengths import capacities, length_of
from sima_kernels.ir.nest import (
    Effect,
    Formula,
    Joined,
    Location,
    Nest,
    Procedure,
    Read,
    Source,
    Statement,
    Taken,
    Use,
    Write,
    indexed_use,
    mapped,
    name_origin,
    sources_first,
)
from sima_kernels.ir.primitives import Op
from sima_kernels.ir.ufuncs import as_type
from sima_kernels.spec.dtypes import INT64

# With a fixed number of indices, selecting first pays if they take at most this share of the axis.
MAX_SHARE = 0.5
# The same for short slices, whose sources are then loaded lane by lane.
MAX_SHORT_SHARE = 0.125
# A nest whose reads are affine only in more boxes than this is computed whole.
MAX_SELECTED_BOXES = 64
# Storing the results of a fold this long costs little beside folding some of its rows again.
LONG_FOLD = 128
# It bounds the depth of the Python calls.
MAX_DEPTH = 200

# Stands for the position on the taken axis, in the positions of a selection.
_CELL = placeholder(INT64)
_Entry = TypeVar("_Entry")


class _Selection(NamedTuple):
    """For each of the `cells`, the slice of a nest at `positions` along some of its axes.

    The selected nest has the axes of `cells` first, and then those that are kept whole.
    """

    cells: Nest
    positions: Mapping[int, Position]

    def shape_of(self, nest: Nest) -> tuple[int, ...]:
        return *self.cells.shape, *self.kept(nest.shape)

    def kept(self, values: Sequence[_Entry]) -> tuple[_Entry, ...]:
        return tuple(value for axis, value in enumerate(values) if axis not in self.positions)

    def locate(self, cell: Expr, kept: Index) -> Index:
        """The nest's own index. Equal parts of the positions stay one, so that they can cancel."""
        atoms = [atom for at in self.positions.values() for atom in resolve(at).scales]
        copies, rest = rewritten(atoms, {_CELL: cell}.get), iter(kept)

        def at_cell(position: Position) -> Position:
            offset, _, scales = resolve(position)
            return offset + sum(dynamic(copies[atom]) * scale for atom, scale in scales.items())

        axes = range(len(kept) + len(self.positions))
        return tuple(
            at_cell(self.positions[k]) if k in self.positions else next(rest) for k in axes
        )

    @property
    def key(self) -> Hashable:
        return self.cells, tuple((axis, _form(at)) for axis, at in self.positions.items())


def _form(position: Position) -> Hashable:
    """Equal for positions that are computed in the same way."""
    numbers: dict[Hashable, int] = {}
    nodes: dict[Expr, int] = {}
    for node in walk([to_expr(position)]):
        detail = node.encoded if isinstance(node, Immediate) else node.detail
        step = node.op, node.type, detail, *(nodes[arg] for arg in node.args)
        nodes[node] = numbers.setdefault(step, len(numbers))
    return tuple(numbers)


def _inputs(position: Position) -> set[Expr]:
    """The cell and the loaded values that a position depends on."""
    return {node for node in walk(resolve(position).scales) if node.op is Op.STATE}


def _follows_loops(position: Position) -> bool:
    nodes = walk([to_expr(position)])
    return any(node.access.strides for node in nodes if isinstance(node, Addressed))


def _inner_selection(reads: Sequence[Index], cells: Nest) -> _Selection | None:
    """What is needed of a source that is read at these indices, if it is whole slices."""
    positions = {}
    for axis, along in enumerate(zip(*reads)):
        if not any(_CELL in _inputs(position) for position in along):
            continue
        # The cell alone must decide the position, and in one way.
        if any(_inputs(position) != {_CELL} or _follows_loops(position) for position in along):
            return None
        if len({*map(_form, along)}) > 1:
            return None
        offset, _, scales = resolve(along[0])
        positions[axis] = offset + sum(dynamic(atom) * scale for atom, scale in scales.items())
    return _Selection(cells, positions) if positions else None


def _reads(nest: Formula, selection: _Selection) -> list[list[Index]]:
    """The indices at which the selected elements read each source."""

    def at_point(kept: Index) -> list[list[Index]]:
        reads: list[list[Index]] = [[] for _ in nest.sources]

        def record(k: int, at: Index, raw: Location | None = None) -> Expr:
            if raw is not None:
                raise CannotFuse("a view reads its bytes")
            for position in at:
                resolve(position)  # It may ask for a split.
            reads[k].append(at)
            return placeholder(nest.sources[k][0].type)

        readers = (partial(record, k) for k in range(len(reads)))
        nest.element(selection.locate(_CELL, kept), *readers)
        return reads

    found = boxes("s", capacities(selection.kept(nest.shape)), at_point, MAX_SELECTED_BOXES)
    return [[at for _, reads in found for at in reads[k]] for k in range(len(nest.sources))]


def _at_cells(
    nest: Nest, selection: _Selection, sources: Sequence[Source], element: Callable[..., Expr]
) -> Formula:
    """The selected nest, whose `element(row, index, *reads)` is given the nest's own index."""
    rank = len(selection.cells.shape)

    def selected(at: Index, read_cell: Read, *reads: Read) -> Expr:
        return element(at[:rank], selection.locate(read_cell(at[:rank]), at[rank:]), *reads)

    sources = (selection.cells, Use.MANY), *sources
    return Formula(selection.shape_of(nest), nest.type, sources, selected)


def _loaded(nest: Nest, selection: _Selection) -> Nest:
    use = (
        Use.FEW if isinstance(nest, Formula) else indexed_use(nest.shape, max(selection.positions))
    )
    return _at_cells(nest, selection, [(nest, use)], lambda row, at, read: read(at))


def _folds(nest: Nest) -> bool:
    return any(each.steps is not None for each in _formulas_under(nest))


def _formulas_under(nest: Nest) -> list[Formula]:
    def sources(each: Formula) -> list[Formula]:
        return [source for source, _ in each.sources if isinstance(source, Formula)]

    return ordered_after([nest], sources) if isinstance(nest, Formula) else []


class _Laziness:
    def __init__(self, stored: set[Nest]) -> None:
        # Reading these is cheaper than computing a part of them again.
        self._stored = stored
        self._selected: dict[tuple[Nest, Hashable], Nest] = {}
        self._parts: dict[Hashable, tuple[Nest, Nest]] = {}

    def selected(self, nest: Nest, selection: _Selection, depth: int = 0) -> Nest:
        key = nest, selection.key
        if key not in self._selected:
            self._selected[key] = made = self._select(nest, selection, depth + 1)
            made.origin = nest.origin
        return self._selected[key]

    def _select(self, nest: Nest, selection: _Selection, depth: int) -> Nest:
        if not isinstance(nest, Formula) or nest in self._stored or depth > MAX_DEPTH:
            return _loaded(nest, selection)
        joins = nest.pattern
        if isinstance(joins, Joined) and joins.axis in selection.positions:
            # Otherwise every part is computed for every cell, which is quicker only for cheap ones.
            is_dear = _folds(nest) or not joins.can_select
            if is_dear and len(selection.cells.shape) == 1 and not length_of(nest.shape):
                return self._part_by_part(nest, joins, selection, depth)
        try:
            reads = _reads(nest, selection)
        except CannotFuse:
            return _loaded(nest, selection)

        inner = [_inner_selection(indices, selection.cells) for indices in reads]
        sources: list[Source] = []
        for k, ((source, use), part) in enumerate(zip(nest.sources, inner)):
            if part and length_of(part.cells.shape) and length_of(part.kept(source.shape)):
                inner[k] = part = None  # Only one axis may vary.
            if part:
                sources.append((self.selected(source, part, depth), use))
            elif any(_CELL in _inputs(position) for at in reads[k] for position in at):
                sources.append((source, Use.FEW))
            else:
                sources.append((source, use if use is Use.INDEXED else Use.MANY))

        def element(row: Index, at: Index, *reads: Read) -> Expr:
            def within(part: _Selection | None, read: Read) -> Read:
                return (lambda at, raw=None: read((*row, *part.kept(at)))) if part else read

            return nest.element(at, *map(within, inner, reads))

        result = _at_cells(nest, selection, sources, element)
        result.cost, result.steps = nest.cost, nest.steps
        result.grid = None if nest.grid is None else (selection.key, nest.grid)
        return result

    def _part_by_part(
        self, nest: Formula, joins: Joined, selection: _Selection, depth: int
    ) -> Nest:
        """Each part of a concatenation is computed for its own cells, and put in their rows."""
        sources: list[Source] = []
        statements: list[Statement] = []

        def put(k: int, at: Index, write: Write, *reads: Read) -> list[Effect]:
            read_row, read = reads[2 * k : 2 * k + 2]
            return [write((dynamic(read_row(at[:1])), *at[1:]), as_type(read(at), nest.type))]

        for (part, _), end in zip(nest.sources, joins.ends):
            start = end - part.shape[joins.axis]
            if start < end:
                rows, cells = self._cells_between(selection, joins.axis, start, end)
                moved = selection.positions[joins.axis] - start
                inner = _Selection(cells, {**selection.positions, joins.axis: moved})
                values = self.selected(part, inner, depth)
                name_origin([rows, cells], [selection.cells], nest.origin)
                statements.append(Statement(values.shape, partial(put, len(statements))))
                sources += [(rows, Use.MANY), (values, Use.STORED)]
        return Procedure(selection.shape_of(nest), nest.type, tuple(sources), tuple(statements))

    def _cells_between(
        self, selection: _Selection, axis: int, start: int, end: int
    ) -> tuple[Nest, Nest]:
        """The rows whose position on an axis is in a range, and their cells."""
        along = _Selection(selection.cells, {0: selection.positions[axis]})

        def is_inside(cell: Expr) -> Expr:
            position = to_expr(along.locate(cell, ())[0])
            return (position >= argument(start, INT64)) & (position < argument(end, INT64))

        if (key := (along.key, start, end)) not in self._parts:
            rows = varying.flatnonzero(mapped(is_inside, selection.cells))
            cells = _loaded(selection.cells, _Selection(rows, {0: dynamic(_CELL)}))
            self._parts[key] = rows, cells
        return self._parts[key]


def _worth_it(nests: Sequence[Nest]) -> list[Nest]:
    """The takes that gain. Those of one source and axis count together, as a blend's two do."""
    groups: dict[tuple[Nest, int], list[Formula]] = defaultdict(list)
    for nest in nests:
        if isinstance(nest, Formula) and isinstance(nest.pattern, Taken) and nest.elements:
            groups[nest.sources[0][0], nest.pattern.axis].append(nest)
    worth: set[Nest] = set()
    for (source, axis), takes in groups.items():
        indices = {take.sources[1][0] for take in takes}
        taken = sum(index.elements for index in indices if not length_of(index.shape))
        worth.update(take for take in takes if _is_worth_it(take, taken / source.shape[axis]))
    return [nest for nest in nests if nest in worth]


def _is_worth_it(take: Formula, share: float) -> bool:
    (source, use), (index, _), *_ = take.sources
    below = _formulas_under(source)
    if length_of(index.shape):
        return bool(below)
    # Fusion alone computes maps only where they are taken.
    is_few = share <= (MAX_SHORT_SHARE if use is Use.INDEXED else MAX_SHARE)
    return is_few and any(
        each.steps is not None or isinstance(each.pattern, Taken | Joined) for each in below
    )


def _folded_anyway(whole: Sequence[Nest], outputs: Sequence[Nest]) -> list[Nest]:
    """Long folds that are needed for all rows, and extremes that can share their pass."""
    folds = [nest for nest in whole if (nest.steps or 0) >= LONG_FOLD]
    passes = {(nest.sources, nest.grid) for nest in folds if nest.grid is not None}
    beside = (nest for nest in sources_first(outputs) if (nest.sources, nest.grid) in passes)
    return folds + [nest for nest in beside if nest.type is nest.sources[0][0].type]


def take_early(outputs: Sequence[Nest]) -> None:
    """Rewrite each `take` under these nests, in place, that can spare its source some work."""
    takes = dict.fromkeys(_worth_it(sources_first(outputs)))
    if not takes:
        return
    whole = ordered_after(outputs, lambda nest: nest.needs[1:] if nest in takes else nest.needs)
    read = [each for nest in whole for each, use in nest.sources if use in (Use.RAW, Use.STORED)]
    cut = (nest for nest in whole if length_of(nest.shape))
    laziness = _Laziness({*outputs, *read, *cut, *_folded_anyway(whole, outputs)})
    all_cells: dict[Hashable, Nest] = {}
    for nest in takes:
        assert isinstance(nest, Formula) and isinstance(nest.pattern, Taken)
        (source, _), (axis, cells) = nest.sources[0], nest.pattern
        cells = all_cells.setdefault((nest.sources[1:], source.shape[axis]), cells)
        _read_from(
            nest, laziness.selected(source, _Selection(cells, {axis: dynamic(_CELL)})), cells, axis
        )


def _read_from(take: Formula, selected: Nest, cells: Nest, axis: int) -> None:
    end = axis + len(cells.shape)

    def element(at: Index, read: Read, read_cell: Read) -> Expr:
        value = read((*at[axis:end], *at[:axis], *at[end:]))
        return after_checking(read_cell(at[axis:end]), value) if cells.cost else value

    use = Use.SAME if prod(take.shape[:axis]) == 1 else Use.ONCE
    take.sources, take.element = ((selected, use), (cells, Use.MANY)), element
    take.pattern, take.cost = None, 0
