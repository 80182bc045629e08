"""Affine maps from loop indices to an operand's index."""

import operator
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Annotated, Any, NoReturn

from sima_kernels.errors import KernelError, invalid, translated
from sima_kernels.ir.index import Index
from sima_kernels.limits import MAX_RANK
from sima_kernels.spec.fields import Int, listing
from sima_kernels.spec.model import Model
from sima_kernels.spec.strides import dot, overlaps_itself, reach, row_major

MAX_LOOPS = 12


class Term(Model):
    """`offset + sum(factors[k] * loop[k])`. Factors that are left out are 0."""

    factors: Annotated[tuple[Int, ...], listing(MAX_LOOPS)]
    offset: Int = 0


class _Sum:
    """What a map's function computes with: an offset, then a factor for each loop."""

    def __init__(self, *parts: int) -> None:
        self.parts = parts

    def __add__(self, other: Any) -> "_Sum":
        added = other.parts if isinstance(other, _Sum) else (operator.index(other),)
        return _Sum(*map(sum, zip_longest(self.parts, added, fillvalue=0)))

    def __mul__(self, factor: Any) -> "_Sum":
        return _Sum(*(part * operator.index(factor) for part in self.parts))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "_Sum":
        return self * -1

    def __sub__(self, other: Any) -> "_Sum":
        return self.__add__(other * -1)

    def __rsub__(self, other: Any) -> "_Sum":
        return (-self).__add__(other)

    def __bool__(self, *others: object) -> NoReturn:
        raise TypeError("it cannot compare or branch")

    __eq__ = __bool__


class AccessMap(Model):
    """One term for each axis of the operand."""

    terms: Annotated[tuple[Term, ...], listing(MAX_RANK)]

    @classmethod
    def of(cls, given: "AccessMap | Callable[..., Any]", loops: int) -> "AccessMap":
        """A map, from a function such as `lambda i, j, k: (2 * i + k, j)`."""
        if isinstance(given, AccessMap):
            return given
        variables = [_Sum(0, *(int(k == loop) for k in range(loops))) for loop in range(loops)]
        try:
            index = given(*variables)
            sums = [
                _Sum(*[0] * (loops + 1)) + each
                for each in (index if isinstance(index, tuple | list) else [index])
            ]
        except (TypeError, AttributeError) as error:
            rule = f"take {loops} loop indices, and add them up with constant integer factors"
            raise KernelError("trace", "", f"a map must {rule} ({error})") from error
        terms = [Term(factors=each.parts[1:], offset=each.parts[0]) for each in sums]
        return cls(terms=tuple(terms))

    def __call__(self, at: Index) -> Index:
        return tuple(term.offset + dot(at, term.factors) for term in self.terms)

    def repeats(self, loops: Sequence[int], shape: Sequence[int]) -> bool:
        """Whether two points of the loops reach one element of an operand of this shape."""
        factors = zip_longest(*(term.factors for term in self.terms), fillvalue=0)
        strides = [dot(each, row_major(shape)) for each in factors] + [0] * len(loops)
        return overlaps_itself(loops, strides, 1)

    def whole_axis(self, loops: Sequence[int], shape: Sequence[int]) -> int | None:
        """The axis whose index is just the last loop's, if that loop covers it and no other."""
        last = len(loops) - 1
        moved = [k for k, term in enumerate(self.terms) if any(term.factors[last:])]
        if len(moved) != 1:
            return None
        term = self.terms[moved[0]]
        is_plain = not term.offset and term.factors[: last + 1] == (*[0] * last, 1)
        return moved[0] if is_plain and shape[moved[0]] == loops[last] else None

    def check(self, loops: Sequence[int], shape: Sequence[int]) -> None:
        """Refuse a map that leaves an operand of this shape."""
        if len(self.terms) != len(shape):
            raise invalid(
                "", f"gives {len(self.terms)} indices, but its operand's shape is {tuple(shape)}"
            )
        for axis, (term, extent) in enumerate(zip(self.terms, shape)):
            if any(term.factors[len(loops) :]):
                raise invalid("", f"uses more than the {len(loops)} loops it is given")
            low, high = (term.offset + end for end in reach(loops, term.factors, 0))
            if 0 not in loops and (low < 0 or high >= extent):
                problem = f"reaches indices {low} to {high} on axis {axis}"
                raise invalid("", f"{problem}, which is out of bounds for the shape {tuple(shape)}")


def proj_map(loops: Sequence[int]) -> AccessMap:
    """The map that reads axis j at loop `loops[j]`: a matrix product uses (0, 2) and (2, 1)."""
    if any(loop not in range(MAX_LOOPS) for loop in loops):
        raise invalid("loops", f"{loops} must be loop numbers from 0 to {MAX_LOOPS - 1}")
    with translated():
        return AccessMap(terms=tuple(Term(factors=(0,) * loop + (1,)) for loop in loops))
