"""Arguments and results that are tuples, lists and dicts of arrays."""

from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any

import numpy as np
from numpy import ndarray

from sima_kernels.errors import KernelError
from sima_kernels.ir.monoids import Monoid
from sima_kernels.ir.tracer import Tracer
from sima_kernels.spec.arrays import as_array, is_array
from sima_kernels.spec.model import Model

_PLAIN = frozenset((int, bool, str, type(None)))
_STATIC = (int, float, str, type(None), np.dtype, type, range, Enum, Model, Monoid)


def is_static(value: object) -> bool:
    """Whether a value is part of a trace's key, and not one of its inputs."""
    return isinstance(value, _STATIC) and not isinstance(value, np.generic)


def flatten(values: Iterable[Any], key: list[Any], leaves: list[Any]) -> bool:
    """Add arrays to `leaves`, and all that a trace depends on to `key`. False if any is traced."""
    for value in values:
        kind = type(value)
        if kind is ndarray:
            key += value.shape, value.strides, value.dtype
            leaves.append(value)
        elif kind in _PLAIN:
            key += kind, value
        elif kind is float:
            key += kind, value.hex()  # Unlike ==, this tells -0 from 0 and matches NaN.
        elif isinstance(value, Tracer):
            return False
        elif isinstance(value, tuple | list | dict):
            key += kind, tuple(value) if isinstance(value, dict) else len(value)
            if not flatten(value.values() if isinstance(value, dict) else value, key, leaves):
                return False
        elif is_static(value):
            key += kind, value
        else:
            flatten([as_leaf(value)], key, leaves)
    return True


def as_leaf(value: Any) -> Any:
    """An array as a NumPy array, and any other buffer as its bytes."""
    if is_array(value):
        return as_array(value)
    try:
        return np.frombuffer(value, np.uint8)
    except (TypeError, ValueError, BufferError):
        if hasattr(value, "_refuse"):
            value._refuse()
        kinds = (
            "arrays, buffers, numbers, strings, None, plans, and tuples, lists and dicts of them"
        )
        raise KernelError(
            "trace", "", f"cannot trace a {type(value).__name__}; use {kinds}"
        ) from None


def map_leaves(function: Callable[[Any, str], Any], tree: Any, path: str = "") -> Any:
    """The tree with `function(leaf, path)` in place of everything that is not a container."""
    if not isinstance(tree, tuple | list | dict):
        return function(tree, path)
    keys = tree if isinstance(tree, dict) else range(len(tree))
    mapped = [
        map_leaves(function, tree[key], f"{path}_{key}" if path else str(key)) for key in keys
    ]
    if isinstance(tree, dict):
        return dict(zip(tree, mapped))
    return type(tree)(*mapped) if hasattr(tree, "_fields") else type(tree)(mapped)
