"""The arguments of a jitted function, as `recent.py` and quick calls take them.

They are one tuple: those by position, and if there are keywords, `KEYWORDS`, values and names.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from operator import itemgetter
from typing import Any

from numpy import asarray, ndarray, number

from sima_kernels.trace.compiled import QuickCall
from sima_kernels.trace.forms import GeneralCall
from sima_kernels.trace.keys import is_static

Picker = Callable[[tuple[Any, ...]], tuple[Any, ...]]


class _Mark(Enum):
    KEYWORDS = 0


KEYWORDS = _Mark.KEYWORDS


def are_flat(given: Sequence[Any]) -> bool:
    """Whether each is an array, a number or a constant. No others get a quick call."""
    return all(_is_input(each) or is_static(each) for each in given)


def _is_input(value: object) -> bool:
    return type(value) is ndarray or isinstance(value, number)


def input_positions(given: Sequence[Any]) -> list[int]:
    return [k for k, each in enumerate(given) if _is_input(each)]


def number_positions(given: Sequence[Any]) -> list[int]:
    """Where Python's numbers are, in the order in which a family has them."""
    return [k for k, each in enumerate(given) if type(each) in (int, float)]


def with_own_plan(call: QuickCall, given: Sequence[Any]) -> QuickCall:
    """A quick call, for arguments of the types of these."""
    if all(type(each) is ndarray for each in given):
        return call
    inputs = _inputs_picker(given)
    return lambda arguments, out: call(inputs(arguments), out)


def with_general_form(call: GeneralCall, given: Sequence[Any]) -> GeneralCall:
    """As `with_own_plan`."""
    numbers, inputs = _picker(number_positions(given)), _inputs_picker(given)
    return lambda arguments, out, _: call(inputs(arguments), out, numbers(arguments))


def _inputs_picker(given: Sequence[Any]) -> Picker:
    pick = _picker(input_positions(given))
    if any(isinstance(each, number) for each in given):
        return lambda arguments: tuple(map(asarray, pick(arguments)))
    return pick


def _picker(positions: Sequence[int]) -> Picker:
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
