"""What sort of value something is, and whose code it runs: the user's, or a library's."""

import os
import sys
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType
from typing import Any

import numpy as np

from sima_kernels.ir.tracer import Tracer
from sima_kernels.spec.model import Model
from sima_kernels.trace.guards import MISSING

# Like the standard library, these keep none of a user's values in globals, and their code is vast.
_LIBRARIES = {
    *("sima_kernels", "numpy", "ml_dtypes", "pydantic", "numba", "scipy", "pandas"),
    *("torch", "jax", "mlx", "cv2", "PIL", "matplotlib", "pytest", "_pytest"),
}
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_PLAIN = {int, float, bool, str, bytes, range, type(None)}
# A deeper tuple may share its parts, and then a walk of it could take for ever.
_PLAIN_DEPTH = 3
# These read every field, for no result's sake. `reads.py` asks for them where they may be used.
_NOT_FOLLOWED = {"__repr__", "__getstate__", "__replace__", "__del__", "__annotate_func__"}
_NOT_FOLLOWED_IN_DATACLASSES = {"__eq__", "__hash__"}
_RUN_UNNAMED = ("__call__", "__getitem__", "__iter__", "__len__", "__getattr__")


def is_plain(value: object, depth: int = _PLAIN_DEPTH) -> bool:
    """Whether a value is a number, a string, or a tuple of those."""
    if type(value) is tuple:
        return depth > 0 and all(is_plain(item, depth - 1) for item in value)
    # A record of a structured array is a view of it.
    return type(value) in _PLAIN or (isinstance(value, np.generic) and value.dtype.names is None)


def is_opaque(value: object) -> bool:
    """Whether nothing inside a value can change a result."""
    if isinstance(value, np.ufunc):
        return not hides_its_reads(value)
    return value is MISSING or isinstance(value, Model | Tracer | np.dtype | PurePath)


def hides_its_reads(value: object) -> bool:
    """Whether a function imports by a computed name, or is a callback inside `np.frompyfunc`."""
    if isinstance(value, np.ufunc):
        return value.__name__.endswith("(vectorized)")
    return value is import_module or value is __import__


def has_contents(value: Any) -> bool:
    """Whether a value is an array or a buffer of numbers."""
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    if any(
        hasattr(type(value), name) for name in ("__dlpack__", "__array__", "__array_interface__")
    ):
        return True
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError):
        return False
    return True


def declared(value: object, name: str) -> Any:
    """What the class of a value has under a name, without calling any descriptor."""
    return next((vars(each)[name] for each in type(value).__mro__ if name in vars(each)), MISSING)


def stored_names(value: object) -> list[str]:
    """The attributes that an object holds itself, in its dict or in slots."""
    slots = [
        name
        for each in type(value).__mro__
        if "__slots__" in vars(each)
        for name, member in vars(each).items()
        if isinstance(member, MemberDescriptorType)
    ]
    return [*getattr(value, "__dict__", ()), *slots]


def is_users(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package not in _LIBRARIES
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is not None and not file.startswith(_STANDARD_LIBRARY)


def is_users_function(value: object) -> bool:
    return isinstance(value, FunctionType) and is_users(value.__globals__.get("__name__"))


def users_classes(kind: type) -> list[type]:
    return [each for each in kind.__mro__ if is_users(each.__module__)]


def implicit_methods(kind: type) -> set[str]:
    """The methods that run without being named, such as `__call__`, and PyTorch's `forward`."""
    names = {
        name
        for each in users_classes(kind)
        for name, member in vars(each).items()
        if (name.startswith("__") or name == "forward") and hasattr(member, "__get__")
    } - {"__dict__", "__weakref__", *_NOT_FOLLOWED}
    return names - _NOT_FOLLOWED_IN_DATACLASSES if is_dataclass(kind) else names


def runs_library_code(value: object) -> bool:
    """Whether calling, indexing or looping over an object runs Python code that is not followed."""
    if type(value).__module__.startswith("sima_kernels."):
        return False  # A jitted function or an executor, whose state is only caches.
    methods = (declared(value, name) for name in _RUN_UNNAMED)
    return any(isinstance(each, FunctionType) and not is_users_function(each) for each in methods)
