"""How a long reduction is cut into partial results, which give vectors and threads work to do.

The cuts depend on the logical shape alone, never on a layout, a machine or a thread count.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple, TypeAlias

from sima_kernels.ir.expr import Expr
from sima_kernels.ir.fold import State
from sima_kernels.ir.index import Index, Position, below, to_expr, unravel
from sima_kernels.ir.lengths import length_of
from sima_kernels.ir.nest import Formula, Nest, Read, Use
from sima_kernels.spec.dtypes import DType

LONGEST_CHUNK = 8192
_COLUMN_CHUNK = 512
# With fewer results than this side by side, a chunk is folded into interleaved partial results.
_WIDE = 64
_INTERLEAVED = 32
# Trailing axes that have this many values together are worth a level of their own.
_LONG_RUN = 256

# Folds the values that a function gives over a grid.
Folder: TypeAlias = Callable[[Sequence[int], Callable[[Index], Expr]], Expr]


def _results(
    sources: Sequence[Nest],
    shape: tuple[int, ...],
    types: Sequence[DType],
    elements: Callable[..., State],
    steps: int,
    grid: Hashable,
) -> list[Nest]:
    """A nest for each result of one fold. Their common grid makes the planner run it once."""

    def element(k: int, at: Index, *reads: Read) -> Expr:
        return elements(at, *reads)[k]

    uses = tuple((source, Use.ONCE) for source in sources)
    return [
        Formula(shape, type, uses, partial(element, k), steps=steps, grid=grid)
        for k, type in enumerate(types)
    ]


def reduced_over(
    sources: Sequence[Nest],
    axes: Sequence[int],
    types: Sequence[DType],
    folder: Callable[..., State],
    *,
    shares: bool = True,
) -> list[Nest]:
    """`folder(extents, *values)` over some axes, with one function of them for each source.

    With `shares`, its steps may take any order, so it can run beside others over the same axes.
    """
    shape = sources[0].shape
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    places = [[*kept, *axes].index(axis) for axis in range(len(shape))]
    extents = [shape[axis] for axis in axes]

    def elements(at: Index, *reads: Read) -> State:
        def value(read: Read, along: Index) -> Expr:
            return read(tuple((at + along)[place] for place in places))

        return folder(extents, *(partial(value, read) for read in reads))

    grid = tuple(axes) if shares else None
    return _results(sources, tuple(shape[k] for k in kept), types, elements, prod(extents), grid)


class Chunks(NamedTuple):
    """`length` positions as chunks of `rows` rows of `lanes`. A partial row is its own chunk.

    With `may_repeat`, that row overlaps the one before instead of leaving lanes empty.
    """

    length: int
    rows: int
    lanes: int
    may_repeat: bool

    @classmethod
    def of(cls, length: int, side_by_side: int, *, may_repeat: bool = False) -> "Chunks | None":
        """For `length` reduced positions that are followed by `side_by_side` kept ones."""
        if side_by_side == 1:
            rows, lanes, shortest = LONGEST_CHUNK, 1, 2 * LONGEST_CHUNK + 1
        elif side_by_side >= _WIDE:
            rows, lanes, shortest = _COLUMN_CHUNK, 1, 4 * _COLUMN_CHUNK + 1
        else:
            rows, lanes, shortest = _COLUMN_CHUNK // 2, _INTERLEAVED, _COLUMN_CHUNK
        return cls(length, rows, lanes, may_repeat) if length >= shortest else None

    @property
    def shape(self) -> tuple[int, int]:
        whole, spare = divmod(self.length, self.lanes)
        return -(-whole // self.rows) + (1 if spare else 0), self.lanes

    def _span(self, chunk: Position, lane: Position) -> tuple[Position, int]:
        """A partial result's first position, and how many it takes, `lanes` apart."""
        whole, spare = divmod(self.length, self.lanes)
        full, rest = divmod(whole, self.rows)
        if below(chunk, full):
            return chunk * (self.rows * self.lanes) + lane, self.rows
        if rest and below(chunk, full + 1):
            return full * self.rows * self.lanes + lane, rest
        if self.may_repeat:
            return self.length - self.lanes + lane, 1
        return whole * self.lanes + lane, 1 if below(lane, spare) else 0

    def partial_results(
        self,
        sources: Sequence[Nest],
        axes: range,
        types: Sequence[DType],
        folder: Callable[..., State],
        *,
        shares: bool = True,
    ) -> list[Nest]:
        """`folder(first, extents, *values)` over each chunk, whose two axes replace `axes`."""
        shape = sources[0].shape
        extents = shape[axes.start : axes.stop]

        def elements(at: Index, *reads: Read) -> State:
            before, (chunk, lane, *after) = at[: axes.start], at[axes.start :]
            first, rows = self._span(chunk, lane)

            def value(read: Read, row: Index) -> Expr:
                return read((*before, *unravel(first + row[0] * self.lanes, extents), *after))

            return folder(to_expr(first), [rows], *(partial(value, read) for read in reads))

        parts = (*shape[: axes.start], *self.shape, *shape[axes.stop :])
        return _results(
            sources, parts, types, elements, self.rows, (axes, self) if shares else None
        )


def _first_run(shape: Sequence[int], axes: Sequence[int]) -> range:
    """Neighbouring axes to fold first: the last few that are long together, or else the longest.

    Few axes keep the addresses of a padded or cropped input affine.
    """
    runs = [
        range(first, last + 1)
        for last in reversed(axes)
        for first in range(last, -1, -1)
        if set(range(first, last)) <= set(axes)
    ]
    return max(runs, key=lambda run: min(prod(shape[axis] for axis in run), _LONG_RUN))


def _lengthened(run: range, shape: Sequence[int], axes: Sequence[int]) -> range:
    """A trailing run with as many axes before it as fit a chunk, so that fewer rows are merged."""
    first = run.start
    while (
        run.stop == len(shape) and first - 1 in axes and prod(shape[first - 1 :]) <= LONGEST_CHUNK
    ):
        first -= 1
    return range(first, run.stop)


class Level(NamedTuple):
    """One level of a reduction's tree: each result folds up to `values` values of `type`.

    `trailing` says that they are neighbours in row-major order.
    """

    type: DType
    values: int
    trailing: bool


def in_levels(
    source: Nest,
    axes: Sequence[int],
    folder_for: Callable[[Level], tuple[DType, Folder]],
    *,
    may_repeat: bool = False,
    shares: bool = True,
    whole_rows: int = 0,
) -> Nest:
    """A reduction, through partial results if it is long. Each level has its type and folder.

    Trailing rows of up to `whole_rows` values are never cut.
    """
    shape = source.shape

    # A run-time length is folded in one level, and in an order that no capacity changes.
    varies = length_of(shape[axis] for axis in axes) is not None

    def side_by_side(last: int) -> int:
        return prod(shape[last + 1 :])

    def at_once(some: Sequence[int]) -> Nest:
        count = prod(shape[axis] for axis in some)
        trailing = prod(shape[min(some, default=0) :]) == count and not varies
        type, folder = folder_for(Level(source.type, count, trailing))
        return reduced_over([source], some, [type], lambda *a: (folder(*a),), shares=shares)[0]

    length, beside = prod(shape[axis] for axis in axes), side_by_side(max(axes, default=0))
    if (
        not axes
        or varies
        or not Chunks.of(length, beside)
        or (beside == 1 and length <= whole_rows)
    ):
        return at_once(axes)
    run = _first_run(shape, axes)
    # Longer rows would change how a float sum rounds, and keep bytes from adding up in 16 bits.
    if shares and (may_repeat or source.type.itemsize > 1):
        run = _lengthened(run, shape, axes)
    after = side_by_side(run[-1])
    chunks = Chunks.of(prod(shape[run.start : run.stop]), after, may_repeat=may_repeat)
    if chunks is None:
        parts, added = at_once(run), 0
    else:
        type, folder = folder_for(Level(source.type, chunks.rows, after == 1))
        (parts,) = chunks.partial_results(
            [source], run, [type], lambda first, *a: (folder(*a),), shares=shares
        )
        added = 2
    left = [
        axis if axis < run.start else axis - len(run) + added for axis in axes if axis not in run
    ]
    left = sorted([*left, *range(run.start, run.start + added)])
    if not left:
        return parts
    return in_levels(parts, left, folder_for, may_repeat=may_repeat, shares=shares)
