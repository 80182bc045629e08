"""Python numbers that a trace passes to its kernels at run time.

A `Number` stands in for an argument such as `alpha` in `x * alpha + y * (1 - alpha)`. Python's
arithmetic on it is recorded, and each call does that again in Python. Where it meets a tensor it
becomes a further input, of the type that NumPy would convert it to.

Any other use, such as `if alpha > 0` or `x[:count]`, needs its value. That ends the trace with
`NeedsValue`, and the function is traced for each value of that argument instead.
"""

import operator
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from sima_kernels.errors import KernelError
from sima_kernels.ir import ufuncs
from sima_kernels.ir.casts import argument
from sima_kernels.ir.expr import Operand, placeholder
from sima_kernels.ir.tracer import Tracer
from sima_kernels.spec.dtypes import BOOL, DType, lookup
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.nodes import Value

Accepts = Callable[[float], bool]

_STRUCT_CODES = {
    **{f"int{bits}": code for bits, code in zip((8, 16, 32, 64), "bhiq")},
    **{f"uint{bits}": code for bits, code in zip((8, 16, 32, 64), "BHIQ")},
    **{"float16": "e", "float32": "f", "float64": "d"},
}


class NeedsValue(BaseException):
    """Not an Exception, so that the traced function's own handlers let it through."""


class Recording:
    """What one trace does with its numbers. Each has a slot in a list, the arguments first."""

    def __init__(self, arguments: Sequence[Any], variable: Sequence[int]) -> None:
        self.is_open = True
        # The positions of the arguments that have stand-ins.
        self.variable = variable
        # The positions of the arguments whose values the trace needed.
        self.needed: set[int] = set()
        self.inputs: list[Value] = []
        self._arguments = len(arguments)
        self._steps: list[tuple[Callable[[list[Any]], float], type]] = []
        self._encoders: list[tuple[int, Callable[[float], bytes], Accepts | None]] = []

    def computed(self, step: Callable[[list[Any]], float], kind: type) -> int:
        self._steps.append((step, kind))
        return self._arguments + len(self._steps) - 1

    def input(self, slot: int, type: DType, accepts: Accepts | None) -> Value:
        code = _STRUCT_CODES.get(type.name)
        encode = struct.Struct(f"<{code}").pack if code else partial(_encoded, type)
        self._encoders.append((slot, encode, accepts))
        self.inputs.append(Value(TensorSpec(shape=(), dtype=type.name)))
        return self.inputs[-1]

    def operands(self, arguments: Sequence[Any]) -> tuple[bytes, ...] | None:
        """The bytes of each input, or None if these arguments need a trace of their own.

        That trace then gives the special result, or the error, of a number that does not fit.
        """
        slots: Any = [*arguments] if self._steps else arguments
        found: tuple[bytes, ...] = ()
        try:
            for step, kind in self._steps:
                slots.append(step(slots))
                if type(slots[-1]) is not kind:  # As 2 ** -1 is no int.
                    return None
            for slot, encode, accepts in self._encoders:
                value = slots[slot]
                if type(value) is int and value.bit_length() > 64:
                    return None
                if accepts and not accepts(value):
                    return None
                found += (encode(value),)
        except (ArithmeticError, ValueError, struct.error, KernelError):
            return None
        return found


def _encoded(type: DType, value: float) -> bytes:
    return argument(value, type).encoded.to_bytes(type.itemsize, "little")


class Number:
    """An int or a float, as `isinstance` too says, that follows from the arguments in `sources`."""

    def __init__(self, recording: Recording, slot: int, value: Any, sources: set[int]) -> None:
        self._recording, self._slot, self._value, self._sources = recording, slot, value, sources

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._value, name):
            raise AttributeError(name)
        return getattr(plain(self), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(plain(self), dtype)


def need_value(*numbers: Number) -> NoReturn:
    for number in numbers:
        number._recording.needed |= number._sources
    raise NeedsValue


def plain(value: Any) -> Any:
    """Anything but a Number as it is. A Number that has outlived its trace is its value."""
    if type(value) is not Number:
        return value
    return need_value(value) if value._recording.is_open else value._value


def is_variable(value: object) -> bool:
    return type(value) is Number and value._recording.is_open


def as_input(number: Number, type: DType, accepts: Accepts | None = None) -> Value:
    """A scalar of the graph that holds the number, in the calls whose number it `accepts`."""
    if type is BOOL or type.bits < 8 or (type.is_integer and isinstance(number, float)):
        need_value(number)
    return number._recording.input(number._slot, type, accepts)


def as_scalar(number: Number, dtype: Any) -> Value:
    """`np.array(number, dtype)`."""
    if not lookup(dtype).in_numpy:  # Other libraries' types may round twice.
        need_value(number)
    return as_input(number, lookup(dtype))


def ufunc_operands(name: str, operands: Sequence[Any], traced: Callable[[Value], Any]) -> list[Any]:
    """The operands of a ufunc, with `traced(input)` for each Number, which gives the same bits."""
    numbers = [*filter(is_variable, operands)]
    if not numbers:
        return [*map(plain, operands)]
    # `where` takes its condition by its truth, and converts only the other two.
    first = 1 if name == "where" else 0
    if ufuncs.UFUNCS[name].computes_in == "truth" or any(map(is_variable, operands[:first])):
        need_value(*numbers)
    weak = [_sample(each) for each in operands[first:]]
    type = ufuncs.operand_type(name, weak)
    strong = [placeholder(type) if is_variable(a) else b for a, b in zip(operands[first:], weak)]
    is_exponent = name == "power" and is_variable(operands[1])
    if ufuncs.operand_type(name, strong) is not type or (is_exponent and not type.is_float):
        need_value(*numbers)
    accepts = _is_general_exponent if is_exponent else None
    return [traced(as_input(x, type, accepts)) if is_variable(x) else plain(x) for x in operands]


def _is_general_exponent(exponent: float) -> bool:
    return exponent not in ufuncs.ARITHMETIC_EXPONENTS


def _sample(operand: Any) -> Operand:
    if type(operand) is Number:
        return operand._value  # type: ignore[no-any-return]
    if isinstance(operand, int | float) and not isinstance(operand, np.generic):
        return operand
    spec = getattr(operand, "spec", None)
    return placeholder(spec.type if spec else lookup(np.asarray(operand).dtype))


def _applied(function: Callable[..., Any], *operands: Any) -> Any:
    if any(isinstance(each, Tracer) for each in operands):
        return NotImplemented
    numbers = [*filter(is_variable, operands)]
    if not numbers or any(type(each) not in (Number, int, float, bool) for each in operands):
        return function(*map(plain, operands))
    recording = numbers[0]._recording
    try:
        value = function(*map(_sample, operands))
    except (ArithmeticError, ValueError):  # The function may catch this, as a branch on the value.
        need_value(*numbers)
    if type(value) not in (int, float):  # The truth of a comparison, or a complex root.
        need_value(*numbers)
    places = [(x._slot, None) if is_variable(x) else (None, plain(x)) for x in operands]

    def step(slots: list[Any]) -> Any:
        return function(*[fixed if slot is None else slots[slot] for slot, fixed in places])

    sources = set[int]().union(*(each._sources for each in numbers))
    return Number(recording, recording.computed(step, type(value)), value, sources)


def _define(name: str, function: Callable[..., Any], *, is_binary: bool = False) -> None:
    setattr(Number, f"__{name}__", lambda *operands: _applied(function, *operands))
    if is_binary:
        setattr(Number, f"__r{name}__", lambda self, other: _applied(function, other, self))


def _by_value(name: str) -> Callable[..., Any]:
    return lambda self, *others: getattr(plain(self), name)(*others)


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():  # noqa: SIM905
    _define(_name, getattr(operator, f"__{_name}__"), is_binary=True)
for _name in "neg pos abs invert lt le gt ge eq ne".split():  # noqa: SIM905
    _define(_name, getattr(operator, _name))
_define("divmod", divmod, is_binary=True)
for _name in "bool int float index round trunc floor ceil hash repr str format reduce_ex".split():  # noqa: SIM905
    setattr(Number, f"__{_name}__", _by_value(f"__{_name}__"))
