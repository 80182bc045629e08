"""Nests that make a run-time length, or change one. `lengths.py` has the concept."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from math import prod

from sima_kernels.errors import invalid
from sima_kernels.ir.casts import argument
from sima_kernels.ir.expr import Expr, literal, select
from sima_kernels.ir.fold import State, Update, fold
from sima_kernels.ir.index import Index, Position, dynamic, replaced, to_expr, unravel
from sima_kernels.ir.lengths import Length, length_of, varying_axis
from sima_kernels.ir.nest import (
    Effect,
    Formula,
    Nest,
    Procedure,
    Read,
    Statement,
    Use,
    Write,
    mapped,
)
from sima_kernels.ir.ufuncs import as_type
from sima_kernels.ir.views import view
from sima_kernels.spec.dtypes import INT64, DType
from sima_kernels.spec.strides import dot, row_major


def count_of(extent: int) -> Nest:
    """An extent as an int64 scalar, whether or not it varies."""
    if isinstance(extent, Length):
        return extent.count
    return Formula((), INT64, element=lambda at: argument(extent, INT64))


def derived(length: Length, way: Hashable, capacity: int, count: Nest) -> int:
    """A length that follows from another. It is made once for each `way` of doing so."""
    return length.derived.setdefault(way, Length(capacity, count) if capacity else 0)


def _origin(length: Length) -> tuple[Length, int]:
    """The length that this one is some rows more than, and how many. It stops at 0."""
    origin = length.derived.get("origin", length)
    assert isinstance(origin, Length)
    return origin, length.derived.get("shift", 0)


def _shifted(length: Length, rows: int, count: Nest) -> int:
    """A length with more rows or fewer. All ways to the same number give the same Length."""
    origin, shift = _origin(length)
    if rows > 0 > shift:  # This differs from the origin where that was too short to drop rows from.
        result = derived(length, ("shifted", rows), length + rows, count)
        if isinstance(result, Length) and shift + rows == 0:
            result.derived["restores"] = origin
        return result
    shift += rows
    result = derived(origin, ("shifted", shift), max(origin + shift, 0), count) if shift else origin
    if shift and isinstance(result, Length):
        result.derived |= {"origin": origin, "shift": shift}
    return result


def restores(extent: int, other: int) -> bool:
    """Whether `extent` is `other` with rows dropped and as many joined on again."""
    return isinstance(extent, Length) and extent.derived.get("restores") is other


def counted_rows(stored: Nest, bound: int | None = None) -> Nest:
    """The leading entries of an int64 vector, whose last entry says how many there are.

    If they are all indices into an axis of the extent `bound`, `take` need not check them.
    """
    capacity = stored.shape[0] - 1
    length = Length(capacity, view(stored, (), lambda at: (capacity,))) if capacity else 0
    rows = view(stored, (length,), lambda at: at)
    rows.bound = bound
    return rows


def flatnonzero(mask: Nest) -> Nest:
    """The row-major positions at which a bool nest is true."""
    require_leading(mask.shape, "flatnonzero")

    def compact(_: Index, write: Write, read: Read) -> list[Effect]:
        def step(at: Index, state: State) -> Update[Expr]:
            (found,) = state
            store = write((dynamic(found),), to_expr(dot(at, row_major(mask.shape))))
            return Update((found + 1,), (store,), when=read(at))

        steps = fold(mask.shape, [literal(0, INT64)], step)
        return [steps, write((mask.elements,), steps.results[0])]

    sources, statements = ((mask, Use.STORED),), (Statement((), compact),)
    stored = Procedure((mask.elements + 1,), INT64, sources, statements, steps=1)
    return counted_rows(stored, mask.shape[0] if len(mask.shape) == 1 else mask.elements)


def require_leading(shape: Sequence[int], what: str) -> None:
    """Row-major order means nothing while the rows before an axis have a length that varies."""
    if prod(shape[: varying_axis(shape) or 0]) > 1:
        problem = f"{what} needs the axis whose length varies to be the first, but the shape is"
        raise invalid("", f"{problem} {tuple(shape)}; transpose it")


def require_fixed(extent: int, field: str, what: str) -> None:
    if isinstance(extent, Length):
        raise invalid(field, f"{what} cannot go along an axis whose length varies")


def require_same_length(extents: Sequence[int], field: str) -> None:
    """Refuse to pair a length with any extent but itself."""
    if length_of(extents) and len(set(extents)) > 1:
        listed = " and ".join(map(str, dict.fromkeys(extents)))
        advice = "select from both with the same mask or indices"
        raise invalid(field, f"the lengths {listed} may differ at run time; {advice}")


def sliced(source: Nest, axis: int, part: slice) -> Nest:
    """A Python slice of the axis whose length varies."""
    length, step = source.shape[axis], part.step or 1
    assert isinstance(length, Length)
    if (part.start or 0, part.stop, step) == (0, None, 1):
        return source
    # Bounds and steps beyond the capacity all mean the same, and so fit an int64.
    reach = length + 1
    start, stop, step = (
        None if k is None else min(max(k, -reach), reach) for k in (part.start, part.stop, step)
    )
    assert step is not None

    def ends(count: Expr) -> tuple[Expr, Expr]:
        """As `slice.indices`."""
        low, high = (count.like(0), count) if step > 0 else (count.like(-1), count - 1)

        def clamped(bound: int) -> Expr:
            given = argument(bound, INT64)
            return (count + given if bound < 0 else given).at_least(low).at_most(high)

        first, last = (low, high) if step > 0 else (high, low)
        return first if start is None else clamped(start), last if stop is None else clamped(stop)

    def taken(count: Expr) -> Expr:
        first, end = ends(count)
        span = (end - first if step > 0 else first - end).at_least(0)
        return (span + (abs(step) - 1)) / abs(step)

    # The number taken rises or falls steadily between the counts at which a bound starts to matter.
    turns = [min(abs(bound or 0) + k, length) for bound in (start, stop) for k in (-1, 0, 1)]
    capacity, *others = (len(range(count)[start:stop:step]) for count in (length, *turns))
    if max(others) > capacity:
        problem = f"{part.start}:{part.stop} would take more rows of a short value than of a long"
        raise invalid("params", f"{problem} one; slice in two steps")
    # Slices that drop as many rows, such as [1:] and [:-1], must have one length to be combined.
    dropped = _rows_dropped(start, stop, step)
    count = mapped(taken, length.count)
    if dropped is None:
        extent = derived(length, (start, stop, step), capacity, count)
    else:
        extent = _shifted(length, -dropped, count)

    def element(at: Index, read: Read, read_count: Read) -> Expr:
        is_planned = step > 0 and (start or 0) >= 0
        first: Position = (start or 0) if is_planned else dynamic(ends(read_count(()))[0])
        return read(replaced(at, axis, first + at[axis] * step))

    sources = (source, Use.ONCE), (length.count, Use.MANY)
    return Formula(replaced(source.shape, axis, extent), source.type, sources, element)


def _rows_dropped(start: int | None, stop: int | None, step: int) -> int | None:
    """How many rows a slice drops from every axis that has so many, if that is one number."""
    if step == 1 and (start or 0) >= 0 and (stop is None or stop < 0):
        return (start or 0) - (stop or 0)
    return 0 if (start, stop, step) == (None, None, -1) else None


def reshaped(source: Nest, shape: tuple[int, ...]) -> Nest:
    """A reshape in which -1 stands for the axis whose length varies."""
    axis, length = varying_axis(source.shape) or 0, length_of(source.shape)
    assert length is not None
    if shape.count(-1) != 1:
        raise invalid(
            "", f"{shape} must have -1 for the axis of {source.shape} whose length varies"
        )
    new_axis = shape.index(-1)
    row, new_row = prod(source.shape[axis + 1 :]), prod(shape[new_axis + 1 :])
    fits = min(shape[:new_axis] + shape[new_axis + 1 :], default=1) > 0
    if fits and prod(source.shape[:axis]) != prod(shape[:new_axis]):
        problem = f"reshaping {source.shape} to {shape} mixes the axis whose length varies with"
        advice = "transpose that axis to the front, or join the parts with np.concatenate"
        raise invalid("", f"{problem} those before it; {advice}")
    extent = _regrouped(length, row, new_row) if fits else None
    if extent is None:
        raise invalid("", f"{shape} cannot hold the elements of {source.shape} at every length")
    result = replaced(shape, new_axis, extent)

    def locate(at: Index) -> Index:
        before = unravel(dot(at[:new_axis], row_major(shape[:new_axis])), source.shape[:axis])
        inside = dot(at[new_axis:], row_major(result[new_axis:]))
        return *before, inside // row, *unravel(inside % row, source.shape[axis + 1 :])

    return source if result == source.shape else view(source, result, locate)


def _regrouped(length: Length, row: int, new_row: int) -> int | None:
    """The length when rows of `row` elements become rows of `new_row`, if they always can."""
    whole, parts = length.derived.get("whole", length), length.derived.get("parts", 1)
    assert isinstance(whole, Length)
    factor, spare = divmod(parts * row, new_row)
    if spare or factor == 1:
        return None if spare else whole
    count = mapped(lambda count: count * argument(factor, INT64), whole.count)
    result = derived(whole, factor, whole * factor, count)
    if isinstance(result, Length):
        result.derived |= {"whole": whole, "parts": factor}
    return result


def joined(parts: Sequence[Nest], axis: int, type: DType) -> Nest:
    """Tensors end to end along an axis on which some vary in length."""
    extents = tuple(part.shape[axis] for part in parts)
    counts, length = [count_of(extent) for extent in extents], length_of(extents)
    assert length is not None
    total = mapped(lambda *each: reduce(Expr.__add__, each), *counts)
    if sum(isinstance(extent, Length) for extent in extents) == 1:
        whole = _shifted(length, sum(extents) - length, total)
    else:
        whole = derived(length, ("joined", extents), sum(extents), total)
    shape = replaced(parts[0].shape, axis, whole)

    def copy(k: int, at: Index, write: Write, *reads: Read) -> list[Effect]:
        start = sum(dynamic(read(())) for read in reads[len(parts) : len(parts) + k])
        return [write(replaced(at, axis, at[axis] + start), as_type(reads[k](at), type))]

    sources = [(part, Use.ONCE) for part in parts] + [(count, Use.MANY) for count in counts]
    statements = (Statement(part.shape, partial(copy, k)) for k, part in enumerate(parts))
    return Procedure(shape, type, tuple(sources), tuple(statements))


def with_count(function: Callable[[Expr, Expr], Expr], source: Nest, length: Length) -> Nest:
    """`function(element, count)`."""
    return mapped(function, source, view(length.count, source.shape, lambda at: ()))


def row_counts(outputs: Sequence[Nest]) -> Nest:
    """The first extent of each nest, or 1 for a scalar."""
    counts = [count_of(nest.shape[0] if nest.shape else 1) for nest in outputs]

    def element(at: Index, *reads: Read) -> Expr:
        position, chosen = to_expr(at[0]), reads[0](())
        for k, read in enumerate(reads[1:], 1):
            chosen = select(position.equals(k), read(()), chosen)
        return chosen

    return Formula((len(counts),), INT64, tuple((each, Use.MANY) for each in counts), element)
