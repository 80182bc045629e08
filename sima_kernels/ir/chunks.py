"""How a long reduction is cut into partial results, which give vectors and threads work to do.

The cuts depend on the logical shape alone, never on a layout or a thread count.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from sima_kernels.ir.expr import Expr
from sima_kernels.ir.index import Index, Position, below, unravel
from sima_kernels.ir.nest import Nest, Read, Use
from sima_kernels.spec.dtypes import DType

LONGEST_CHUNK = 8192
_COLUMN_CHUNK = 512
# With fewer results than this side by side, a chunk is folded into interleaved partial results.
_WIDE = 64
_INTERLEAVED = 32

# Folds the values that a function gives over a grid.
Folder = Callable[[Sequence[int], Callable[[Index], Expr]], Expr]


class Chunks(NamedTuple):
    """`length` positions as chunks of `rows` rows of `lanes`. A partial row is its own chunk."""

    length: int
    rows: int
    lanes: int

    @classmethod
    def of(cls, length: int, side_by_side: int) -> "Chunks | None":
        """For `length` reduced positions that are followed by `side_by_side` kept ones."""
        if side_by_side == 1:
            return cls(length, LONGEST_CHUNK, 1) if length > 2 * LONGEST_CHUNK else None
        if side_by_side >= _WIDE:
            return cls(length, _COLUMN_CHUNK, 1) if length > 4 * _COLUMN_CHUNK else None
        return cls(length, _COLUMN_CHUNK // 2, _INTERLEAVED) if length >= _COLUMN_CHUNK else None

    @property
    def shape(self) -> tuple[int, int]:
        whole, spare = divmod(self.length, self.lanes)
        return -(-whole // self.rows) + bool(spare), self.lanes

    def span(self, chunk: Position, lane: Position, *, may_repeat: bool) -> tuple[Position, int]:
        """A partial result's first position, and how many it takes, `lanes` apart."""
        whole, spare = divmod(self.length, self.lanes)
        full, rest = divmod(whole, self.rows)
        if below(chunk, full):
            return chunk * (self.rows * self.lanes) + lane, self.rows
        if rest and below(chunk, full + 1):
            return full * self.rows * self.lanes + lane, rest
        if may_repeat:
            return self.length - self.lanes + lane, 1
        return whole * self.lanes + lane, int(below(lane, spare))


def folded_over(source: Nest, axes: Sequence[int], type: DType, folder: Folder) -> Nest:
    """One fold for each result."""
    kept = [axis for axis in range(len(source.shape)) if axis not in axes]
    places = [[*kept, *axes].index(axis) for axis in range(len(source.shape))]

    def element(at: Index, read: Read) -> Expr:
        extents = [source.shape[axis] for axis in axes]
        return folder(extents, lambda along: read(tuple((at + along)[place] for place in places)))

    shape = tuple(source.shape[axis] for axis in kept)
    return Nest(shape, type, ((source, Use.ONCE),), element, folds=True)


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
    return max(runs, key=lambda run: min(prod(shape[axis] for axis in run), 256))


def in_stages(
    source: Nest,
    axes: Sequence[int],
    stage: Callable[[DType, int, bool], tuple[DType, Folder]],
    *,
    may_repeat: bool = False,
) -> Nest:
    """A reduction, through partial results if it is long.

    `stage(type, count, trailing)` gives the result type and the folder for at most `count` values
    of `type`; `trailing` says that they are neighbours in row-major order.
    """
    shape = source.shape

    def side_by_side(last: int) -> int:
        return prod(shape[last + 1 :])

    def at_once(some: Sequence[int]) -> Nest:
        count = prod(shape[axis] for axis in some)
        trailing = prod(shape[min(some, default=0) :]) == count
        return folded_over(source, some, *stage(source.type, count, trailing))

    if not axes or not Chunks.of(prod(shape[axis] for axis in axes), side_by_side(axes[-1])):
        return at_once(axes)
    run = _first_run(shape, axes)
    extents, after = shape[run.start : run.stop], side_by_side(run[-1])
    chunks = Chunks.of(prod(extents), after)
    if chunks is None:
        partial, added = at_once(run), 0
    else:
        type, folder = stage(source.type, chunks.rows, after == 1)

        def element(at: Index, read: Read) -> Expr:
            before, (chunk, lane, *rest) = at[: run.start], at[run.start :]
            first, rows = chunks.span(chunk, lane, may_repeat=may_repeat)

            def value(row: Index) -> Expr:
                return read((*before, *unravel(first + row[0] * chunks.lanes, extents), *rest))

            return folder([rows], value)

        parts = (*shape[: run.start], *chunks.shape, *shape[run.stop :])
        partial, added = Nest(parts, type, ((source, Use.ONCE),), element, folds=True), 2
    left = [
        axis if axis < run.start else axis - len(run) + added for axis in axes if axis not in run
    ]
    left = sorted([*left, *range(run.start, run.start + added)])
    return in_stages(partial, left, stage, may_repeat=may_repeat) if left else partial
