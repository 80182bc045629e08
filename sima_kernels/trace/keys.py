"""The keys under which calls are cached: equal only where the calls would do the same."""

from collections.abc import Hashable, Iterable
from enum import Enum
from marshal import dumps
from typing import Any

import numpy as np
from numpy import generic, ndarray

from sima_kernels.ir.monoids import Monoid
from sima_kernels.spec.model import Model

_STATIC = (int, float, str, type(None), np.dtype, type, range, Enum, Monoid, Model)
# A value of these types equals no other key.
_OWN_KEY = frozenset((int, str, type(None), type))
_NUMBERS = frozenset((int, float))
# Later versions of marshal also record which objects are shared.
_BY_VALUE = 2
_TRUE, _FALSE = dumps(True), dumps(False)


def is_static(value: object) -> bool:
    """Whether a value is part of a trace's key, and not one of its inputs."""
    return isinstance(value, _STATIC) and not isinstance(value, generic)


def exact(values: Iterable[Any]) -> tuple[Hashable, ...]:
    """A key for these values as they are now. Raises TypeError for one that could change unseen.

    Python calls 1, 1.0 and True equal, and 0.0 and -0.0 too, and NaN unequal to itself. So numbers
    are told apart by their types and bits.

    >>> exact([0.0]) == exact([-0.0]), exact([[1, np.nan]]) == exact([[1, float("nan")]])
    (False, True)
    """
    key: list[Any] = []
    for value in values:
        kind: Any = type(value)
        if kind in _OWN_KEY:
            key.append(value)
        elif kind is bool:
            key.append(_TRUE if value else _FALSE)
        elif kind is float:
            key.append(dumps(value, _BY_VALUE))
        elif kind is list or kind is tuple:
            is_numbers = len(value) > 4 and _NUMBERS.issuperset(map(type, value))
            key.append(dumps(value, _BY_VALUE) if is_numbers else (kind, exact(value)))
        elif kind is ndarray:
            key.append((kind, value.dtype, value.shape, value.tobytes()))
        elif isinstance(value, generic):
            key.append((kind, dumps(value, _BY_VALUE)))  # type: ignore[arg-type]
        elif Model in kind.__mro__:  # Pydantic's isinstance is slow.
            key.append(value)
        elif isinstance(value, float):
            key.append((kind, dumps(float(value), _BY_VALUE)))
        elif isinstance(value, tuple):
            key.append((kind, exact(value)))
        elif kind is bytes or isinstance(value, _STATIC):
            key.append((kind, value))
        else:
            raise TypeError(f"a {kind.__name__} cannot be part of a key")
    return tuple(key)
