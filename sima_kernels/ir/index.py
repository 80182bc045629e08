"""Symbolic indices, and the boxes in which they are affine.

Address formulas divide and compare indices. Where the answer is not the same throughout the loops,
the operation raises `Split`; `boxes` cuts or factors that loop and tries each part again.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import gcd, prod
from typing import Any, NamedTuple, TypeAlias, TypeVar

from sima_kernels.caching import cached_property
from sima_kernels.ir.access import Access, Addressed, Var
from sima_kernels.ir.expr import Expr, Immediate, encode
from sima_kernels.ir.lengths import Blocks, Length, varying_axis
from sima_kernels.ir.primitives import Op
from sima_kernels.spec.dtypes import INT64, UINT64

Position: TypeAlias = "int | Affine"
Index: TypeAlias = tuple[Position, ...]
_Result = TypeVar("_Result")

# The rows of a run-time length go this many at a time, unless one row has enough elements alone.
BLOCK_ROWS, LONG_ROW = 16, 1024


@dataclass(frozen=True)
class _Quotient:
    """Worked out late, because a reshape's quotients usually cancel in the address.

    Quotients share their parts, so without the caches a chain of reshapes takes exponential time.
    """

    dividend: "Affine"
    divisor: int

    @cached_property
    def _hash(self) -> int:
        return hash((self.dividend, self.divisor))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def value(self) -> "Position":
        return _divide(self)


class Split(Exception):
    """Asks for `loop` to be cut in two at `size`, or factored into rows of `size`."""

    def __init__(self, loop: Var, size: int, *, factor: bool = False) -> None:
        self.loop, self.size, self.factor = loop, size, factor


class CannotFuse(Exception):
    """One pass cannot do this, but it can once an operand has been stored in row-major order.

    The message is the reason, which `explain` prints.
    """


class Resolved(NamedTuple):
    """A position as an offset, a stride for each loop, and a scale for each run-time index."""

    offset: int
    strides: dict[Var, int]
    scales: dict[Expr, int]


class Affine:
    """A constant plus multiples of loops, quotients and values known only at run time."""

    __slots__ = ("constant", "terms")

    def __init__(self, constant: int, terms: dict[Var | _Quotient | Expr, int]) -> None:
        self.constant, self.terms = constant, terms

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Affine):
            return False
        return self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    def __add__(self, other: Position) -> Position:
        if not isinstance(other, Affine):
            return Affine(self.constant + other, self.terms)
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return _affine(self.constant + other.constant, terms)

    def __mul__(self, other: Position) -> Position:
        if isinstance(other, Affine):
            return dynamic(to_expr(self) * to_expr(other))
        return _affine(self.constant * other, {atom: k * other for atom, k in self.terms.items()})

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Position:
        return self * -1

    def __sub__(self, other: Position) -> Position:
        return self + other * -1

    def __rsub__(self, other: int) -> Position:
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> Position:
        whole = {atom: k // divisor for atom, k in self.terms.items() if k % divisor == 0}
        if len(whole) == len(self.terms):
            return Affine(self.constant // divisor, whole)
        return Affine(0, {_Quotient(self, divisor): 1})

    def __mod__(self, divisor: int) -> Position:
        return self - self // divisor * divisor

    def __divmod__(self, divisor: int) -> tuple[Position, Position]:
        quotient = self // divisor
        return quotient, self - quotient * divisor

    def __lt__(self, bound: int) -> Any:
        """A bool, or for a run-time index a position that is 0 or 1."""
        offset, strides, scales = resolve(self)
        if scales:
            return dynamic((to_expr(self) < bound).convert(INT64))
        low, high = value_range(offset, strides)
        if low < bound <= high:
            raise _crossing(offset, strides, bound)
        return high < bound


def _affine(constant: int, terms: dict[Any, int]) -> Position:
    kept = {atom: factor for atom, factor in terms.items() if factor}
    return Affine(constant, kept) if kept else constant


def dynamic(value: Expr) -> Affine:
    """The position that a non-negative int64 expression gives at run time."""
    return Affine(0, {value: 1})


def below(position: Position, bound: int) -> bool:
    """`position < bound`, for choosing between expressions."""
    answer = position < bound
    if not isinstance(answer, bool):
        raise CannotFuse("a run-time index would have to choose between its parts")
    return answer


def resolve(position: Position) -> Resolved:
    """A position with its quotients worked out, which may ask for a split."""
    while isinstance(position, Affine):
        atom = next((atom for atom in position.terms if isinstance(atom, _Quotient)), None)
        if atom is None:
            break
        position = position + (atom.value - Affine(0, {atom: 1})) * position.terms[atom]
    if not isinstance(position, Affine):
        return Resolved(position, {}, {})
    strides = {atom: k for atom, k in position.terms.items() if isinstance(atom, Var)}
    scales = {atom: k for atom, k in position.terms.items() if isinstance(atom, Expr)}
    return Resolved(position.constant, strides, scales)


def to_expr(position: Position) -> Expr:
    """A position as an int64 value."""
    offset, strides, scales = resolve(position)
    total: Expr = Addressed(
        Op.INDEX, INT64, Access(None, INT64, offset, frozenset(strides.items()))
    )
    for index, scale in scales.items():
        total += index * Immediate(Op.ARGUMENT, INT64, encode(scale, INT64))
    return total


def choose(position: Position, options: Sequence[Expr]) -> Expr:
    """`options[position]`. The planner unrolls the loop, where `below` would cut it into boxes."""
    offset, strides, scales = resolve(position)
    if not strides and not scales:
        return options[offset]
    return Expr(Op.CHOOSE, options[0].type, (to_expr(position), *options))


def value_range(offset: int, strides: Mapping[Var, int]) -> tuple[int, int]:
    """The lowest and the highest value that an affine position takes."""
    ends = [stride * (loop.extent - 1) for loop, stride in strides.items()]
    return offset + sum(min(end, 0) for end in ends), offset + sum(max(end, 0) for end in ends)


def _crossing(offset: int, strides: dict[Var, int], bound: int) -> Split:
    """The first cut towards boxes that lie wholly on one side of `bound`."""
    loop = max(strides, key=lambda each: abs(strides[each]))
    low, high = value_range(offset, {each: k for each, k in strides.items() if each != loop})
    step = strides[loop]
    clear = -((high - bound) // step) if step > 0 else (low - bound) // -step + 1
    return Split(loop, max(clear, 1))


def _divide(quotient: _Quotient) -> Position:
    divisor = quotient.divisor
    offset, strides, scales = resolve(quotient.dividend)
    if scales:
        return _divide_at_run_time(Resolved(offset, strides, scales), divisor)
    rest = {loop: stride for loop, stride in strides.items() if stride % divisor}
    low, high = value_range(offset, rest)
    if low // divisor == high // divisor:
        whole = {loop: stride // divisor for loop, stride in strides.items() if loop not in rest}
        return _affine(low // divisor, whole)
    loop = max(rest, key=lambda each: abs(rest[each]))
    step = rest[loop]
    period = divisor // gcd(divisor, step)
    first_low, first_high = value_range(
        offset, {each: k for each, k in rest.items() if each != loop}
    )
    # Rows that start at a multiple of the divisor need no further cut.
    lead = first_low % divisor if step > 0 else (-1 - first_high) % divisor
    if loop.extent > period and (lead < abs(step) or divisor % step):
        if loop.extent % period:
            raise Split(loop, loop.extent - loop.extent % period)
        raise Split(loop, period, factor=True)
    multiple = first_low // divisor + 1 if step > 0 else first_high // divisor
    raise _crossing(offset, rest, multiple * divisor)


def _divide_at_run_time(dividend: Resolved, divisor: int) -> Position:
    """The loops along a row stay out of the division, so that the row is still read as a vector."""
    offset, strides, scales = dividend
    common = gcd(divisor, *scales.values())
    if common == 1:
        value = to_expr(Affine(offset, {**strides, **scales}))  # type: ignore[dict-item]
        return dynamic((value.bitcast(UINT64) / divisor).bitcast(INT64))
    rows = _affine(0, {index: scale // common for index, scale in scales.items()})
    whole = rows + _affine(offset, strides) // common
    return whole // (divisor // common)


def substitute(index: Index, positions: Mapping[Var, Position]) -> Index:
    """A box's index with other positions in place of some of its variables."""

    def changed(position: Affine) -> Position:
        moves = (
            (new - Affine(0, {loop: 1})) * position.terms[loop]
            for loop, new in positions.items()
            if loop in position.terms
        )
        return sum(moves, position)

    return tuple(changed(each) if isinstance(each, Affine) else each for each in index)


def _loop(name: str, extent: int) -> tuple[list[Var], Position]:
    """A loop and its position, or for one step no loop at all."""
    loop = Var(name, extent)
    return ([loop], Affine(0, {loop: 1})) if extent > 1 else ([], 0)


def _whole_grid(name: str, extents: Sequence[int], long_rows: int) -> list[tuple[list[Var], Index]]:
    """The first boxes: one, or for a run-time length its whole blocks and the rows left over."""
    axis = varying_axis(extents)

    def grid(rows: int, blocks: Blocks | None) -> tuple[list[Var], Index]:
        each = [_loop(f"{name}{k}", rows if k == axis else n) for k, n in enumerate(extents)]
        loops, index = [loop for some, _ in each for loop in some], tuple(at for _, at in each)
        if axis is None or blocks is None:
            return loops, index
        block = Var(f"{name}#", blocks)
        return [block, *loops], replaced(index, axis, Affine(0, {block: rows}) + index[axis])

    if axis is None:
        return [grid(1, None)]
    length = extents[axis]
    assert isinstance(length, Length)
    rows = long_rows if prod(extents) >= LONG_ROW * length else BLOCK_ROWS
    if rows == 1 or length < 2 * rows:
        return [grid(1, Blocks(length, 1))]
    return [grid(rows, Blocks(length, rows)), grid(1, Blocks(length, 1, rows))]


def _parts(loops: list[Var], index: Index, split: Split) -> list[tuple[list[Var], Index]]:
    (name, extent), size = split.loop, split.size
    if isinstance(extent, Blocks):  # Its trips are not known yet, so it cannot be cut.
        block = dynamic(to_expr(Affine(0, {split.loop: 1})))
        return [(loops, substitute(index, {split.loop: block}))]
    if split.factor:
        (rows, row), (columns, column) = _loop(f"{name}/", extent // size), _loop(f"{name}%", size)
        replacements = [(rows + columns, row * size + column)]
    else:
        tail, position = _loop(f"{name}>", extent - size)
        replacements = [_loop(f"{name}<", size), (tail, position + size)]
    at = loops.index(split.loop)
    return [
        ([*loops[:at], *new_loops, *loops[at + 1 :]], substitute(index, {split.loop: new}))
        for new_loops, new in replacements
    ]


def boxes(
    name: str,
    extents: Sequence[int],
    body: Callable[[Index], _Result],
    limit: int,
    *,
    ordered: bool = False,
    long_rows: int = 1,
) -> list[tuple[list[Var], _Result]]:
    """`body` in each box of a grid, with the box's loops, outermost first.

    Their variables are named after `name`, which must differ from that of any grid around this one.
    With `ordered`, running the boxes one after another visits the grid in row-major order.
    An axis whose length varies counts as the first. If its rows are long, a block has
    `long_rows` of them.
    """
    if 0 in extents:
        return []
    pending = _whole_grid(name, extents, long_rows)[::-1]
    done: list[tuple[list[Var], _Result]] = []
    while pending:
        loops, index = pending.pop()
        try:
            done.append((loops, body(index)))
        except Split as split:
            if split.loop not in loops:
                raise
            if ordered and not split.factor and split.loop != loops[0]:
                raise CannotFuse("cutting an inner loop would change a fold's order") from None
            pending += reversed(_parts(loops, index, split))
        if len(done) + len(pending) > limit:
            raise CannotFuse(f"its addresses are affine only in over {limit} boxes")
    return done


def unravel(position: Position, shape: Sequence[int]) -> Index:
    """The index at a row-major position."""
    index: list[Position] = []
    leading = next((axis for axis, extent in enumerate(shape) if extent > 1), 0)
    for extent in reversed(shape[leading + 1 :]):
        position, inside = divmod(position, extent)
        index.append(inside)
    return (*[0] * leading, position, *reversed(index)) if shape else ()


def replaced(values: tuple[_Result, ...], axis: int, value: _Result) -> tuple[_Result, ...]:
    """An index or a shape with one entry changed."""
    return (*values[:axis], value, *values[axis + 1 :])
