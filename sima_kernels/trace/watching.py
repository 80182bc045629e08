"""Finding the values that a function may read besides its arguments, for a guard to watch.

The search starts from the function and runs none of the user's code. It follows each chain of
lookups that `reads.py` finds, such as `self.cfg.threshold`, and watches every link. What a chain
ends on *escapes*: it may be called, passed on or looped over. So of an escaped function the reads
are followed in turn, of an array or a container everything is watched, and of any other object
each attribute that the code looks up on an unknown owner, as in `layer.scale for layer in layers`.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Set, ValuesView
from functools import cached_property
from importlib.util import resolve_name
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from sima_kernels.ir.tracer import Tracer
from sima_kernels.spec.model import Model
from sima_kernels.trace.guards import MISSING, Guard, GuardWriter, Place
from sima_kernels.trace.reads import ANY_ATTRIBUTE, Lookup, Read, reads_of

Lookups = tuple[Lookup, ...]

# Like the standard library, these keep none of a user's values, and their code is vast.
_LIBRARIES = {
    *("sima_kernels", "numpy", "ml_dtypes", "pydantic", "numba", "scipy", "pandas"),
    *("torch", "jax", "mlx", "cv2", "PIL", "matplotlib", "pytest", "_pytest"),
}
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_PLAIN = {int, float, bool, str, bytes, range, type(None)}
# Where partial, property, jit and other wrappers keep what they call.
_WRAPPED = ("__wrapped__", "func", "args", "keywords", "fget", "pyfunc")
_ONLY_WRITE = {"append", "appendleft", "extend", "add", "update", "clear"}
_ARRAY_METADATA = {"shape", "dtype", "ndim", "size"}
_CONSTRUCTORS = {"__new__", "__init__", "__post_init__"}
# These read every field, for no result's sake. `reads.py` asks for `__eq__` where it may be used.
_NOT_FOLLOWED = {
    *("__repr__", "__eq__", "__hash__", "__getstate__", "__replace__", "__del__"),
    "__annotate_func__",
}
# A longer list of numbers is compared at once, and not item by item.
_FEW_ITEMS = 32
# Objects may be made as they are read, without end. Past this many, every call is traced.
_MOST_OBJECTS = 20_000


def watch(function: Callable[..., Any], arguments: Iterable[object] = ()) -> Guard:
    """A guard of what `function` may read, as it is now. `arguments` are those not traced."""
    search = _Search()
    for each in (function, *arguments):
        search.escape(search.guard.constant(each))
    for _ in range(_MOST_OBJECTS):
        if not search.pending:
            break
        search.examine(search.pending.popleft())
    else:
        return Guard(lambda: False, 0)
    return search.guard.finish()


class _Search:
    def __init__(self) -> None:
        self.guard = GuardWriter()
        self.pending: deque[Place] = deque()
        self._escaped: dict[int, Place] = {}
        self._visited: set[tuple[FunctionType, int]] = set()
        # Each chain whose owner is unknown is tried on each escaped object.
        self._objects: list[tuple[Place, set[str]]] = []
        self._unowned: dict[Lookups, None] = {}
        self._watching: dict[str, Place] = {}
        self._fresh: set[str] = set()

    def escape(self, place: Place) -> None:
        if _is_plain(place.value) or _is_opaque(place.value):
            return
        known = self._escaped.get(id(place.value))
        if known is None:
            self._escaped[id(place.value)] = place
            self.pending.append(place)
        elif known.name != place.name:
            self.guard.require(f"{{0}} is {known.name}", place)

    def examine(self, place: Place) -> None:
        """Watch all that can be read from an escaped value."""
        value = place.value
        if isinstance(value, FunctionType):
            self._visit(value)
            if vars(value) and _is_users_function(value):
                self._examine_object(place)
        elif isinstance(value, MethodType | BuiltinMethodType):
            self._examine_method(value)
        elif isinstance(value, ModuleType):
            if _is_users(value.__name__):
                self._examine_object(place)
        elif isinstance(value, type):
            for base in _users_classes(value):
                self.escape(self.guard.constant(base))
            if _is_users(value.__module__):
                self._examine_object(place, _implicit_methods(value))
        elif _has_contents(value):
            self.guard.require_contents(place)
            if _users_classes(type(value)):
                self._examine_object(place)
        else:
            self._examine_items(place)
            if type(value) not in (list, tuple, dict, set, frozenset):
                is_wrapper = callable(value) or hasattr(type(value), "__get__")
                wrapped = _WRAPPED if is_wrapper else ()
                methods = _implicit_methods(type(value)) - _CONSTRUCTORS
                self._examine_object(place, [*methods, *wrapped])

    def _examine_method(self, method: MethodType | BuiltinMethodType) -> None:
        owner, function = self.guard.constant(method.__self__), getattr(method, "__func__", None)
        if isinstance(function, FunctionType) and _is_users_function(function):
            self._visit(function, owner)
        elif function is not None or method.__name__ not in _ONLY_WRITE:
            self.escape(owner)
            self.escape(self.guard.constant(function))

    def _examine_items(self, place: Place) -> None:
        value, guard = place.value, self.guard
        if _is_users_function(_declared(value, "__getitem__")) and not isinstance(
            value, dict | list
        ):
            return  # Its code says where the items are.
        if type(value) in (list, tuple):
            items = place
        elif isinstance(value, dict):
            items = guard.load(f"[*dict.values({place.name})]", [*dict.values(value)])
            self.escape(guard.load(f"[*dict.keys({place.name})]", [*dict.keys(value)]))
        elif isinstance(value, Mapping):
            items = guard.load(f"[*{place.name}.items()]", [*value.items()])
        elif isinstance(value, np.ndarray):
            items = guard.load(
                f"[{place.name}.shape, *{place.name}.flat]", [value.shape, *value.flat]
            )
        elif isinstance(value, Sequence | Set | ValuesView) and not isinstance(value, str):
            items = guard.load(f"[*{place.name}]", [*value])
        else:
            return
        if len(items.value) > _FEW_ITEMS and all(map(_is_plain, items.value)):
            guard.require_items(items)
            return
        guard.require("len({0}) == {1}", items, len(items.value))
        for k, item in enumerate(items.value):
            self.escape(self._watched(guard.item(items, k, item)))

    def _examine_object(self, place: Place, implicit: Iterable[str] = ()) -> None:
        if place.name in self._fresh:
            return  # Such as `path.parent`, whose attributes would go on for ever.
        names = set(dir(place.value))
        self._objects.append((place, names))
        for lookups in [*self._unowned, *((Lookup("attribute", name),) for name in implicit)]:
            self._try(place, names, lookups)

    def _add_unowned(self, lookups: Lookups) -> None:
        """Lookups on a value that cannot be known without running the code."""
        while lookups and lookups[0].how == "item":
            lookups = lookups[1:]
        if lookups and lookups[0].how == "get":
            lookups = (Lookup("attribute", "get"),)
        if lookups and lookups not in self._unowned:
            self._unowned[lookups] = None
            for place, names in list(self._objects):
                self._try(place, names, lookups)

    def _try(self, place: Place, names: set[str], lookups: Lookups) -> None:
        if lookups[0] == ANY_ATTRIBUTE:
            if hasattr(place.value, "__dict__"):
                self.guard.require("len(vars({0})) == {1}", place, len(vars(place.value)))
            for owner in (place.value, *_users_classes(type(place.value))):
                for name in list(getattr(owner, "__dict__", ())):
                    if not name.startswith("__"):
                        self._follow(place, (Lookup("attribute", name),))
        elif lookups[0].key in names or lookups[0].how == "getattr":
            self._follow(place, lookups)

    def _visit(self, function: FunctionType, receiver: Place | None = None) -> None:
        """Follow a function's reads. `receiver` is its `self`, if it is a bound method."""
        if (function, id(receiver)) in self._visited:
            return
        self._visited.add((function, id(receiver)))
        guard, code, place = self.guard, function.__code__, self.guard.constant(function)
        cells = dict(zip(code.co_freevars, map(guard.constant, function.__closure__ or ())))
        if not _is_users_function(function):
            # It may be a wrapper, such as the one that vmap gives.
            for cell in cells.values():
                self._follow(cell, (Lookup("attribute", "cell_contents"),))
            return
        # Reloading a module in a notebook gives its functions new code.
        guard.require("{0}.__code__ is {1}", place, code)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._follow(place, (Lookup("attribute", name),))
        if receiver and (not code.co_argcount or "__class__" in cells):  # `*args`, or `super()`.
            self.escape(receiver)
            self.escape(guard.constant(type(receiver.value)))
        for read in reads_of(code):
            if read.scope == "global":
                self._follow_global(function.__globals__, read)
            elif read.scope == "import":
                self._follow_import(function.__globals__, read.name)
            elif read.scope == "variable" and read.name in cells:
                contents = Lookup("attribute", "cell_contents")
                self._follow(cells[read.name], (contents, *read.lookups))
            elif receiver and code.co_argcount and read.name == code.co_varnames[0]:
                self._follow(receiver, read.lookups)
            else:
                self._add_unowned(read.lookups)

    def _follow_global(self, scope: dict[str, Any], read: Read) -> None:
        if read.name in scope:
            self._follow(self.guard.constant(scope), (Lookup("item", read.name), *read.lookups))
        elif read.name in ("globals", "eval"):
            self.escape(self.guard.constant(sys.modules.get(scope.get("__name__", ""))))
            self._add_unowned((ANY_ATTRIBUTE,))
        elif read.name not in vars(sys.modules["builtins"]):
            self._follow(self.guard.constant(scope), (Lookup("get", read.name),))

    def _follow_import(self, scope: dict[str, Any], name: str) -> None:
        try:
            name = resolve_name(name, scope.get("__package__"))
        except ImportError:  # The function will say so, if it gets that far.
            return
        if _is_users(name):
            self._follow(self.guard.constant(sys.modules), (Lookup("get", name),))

    def _follow(self, place: Place, lookups: Lookups) -> None:
        for k, lookup in enumerate(lookups):
            found = self._look_up(place, lookup)
            if found is None:
                self._add_unowned(lookups[k + 1 :])
                return
            place = found
        self.escape(place)

    def _look_up(self, owner: Place, lookup: Lookup) -> Place | None:
        """One watched link of a chain, or None if the chain cannot or need not go on."""
        value, (how, key) = owner.value, lookup
        if (_is_plain(value) and type(value) is not tuple) or _is_opaque(value):
            return None
        if isinstance(value, ModuleType) and not _is_users(value.__name__):
            found = vars(value).get(str(key))
            is_mutable = isinstance(found, Mapping | list)  # Such as os.environ.
            return self.guard.constant(found) if is_mutable else None
        if how in ("attribute", "getattr") and (not _has_contents(value) or key in _ARRAY_METADATA):
            return self._attribute(owner, str(key))
        if how in ("item", "get") and not _users_classes(type(value)):
            if isinstance(value, Mapping):
                return self._watched(self.guard.item(owner, key, value.get(key, MISSING)))
            is_indexed = type(value) in (list, tuple) or (type(value) is np.ndarray and value.ndim)
            if is_indexed and type(key) is int and -len(value) <= key < len(value):
                return self._watched(self.guard.item(owner, key, value[key]))
        self.escape(owner)
        self._add_unowned((lookup,))
        return None

    def _attribute(self, owner: Place, name: str) -> Place | None:
        value, guard = owner.value, self.guard
        declared = _declared(value, name)
        is_stored = name in getattr(value, "__dict__", ())
        getter = None
        if isinstance(declared, property):
            getter = declared.fget
        elif isinstance(declared, cached_property) and not is_stored:
            getter = declared.func
            guard.require("{1} not in vars({0})", owner, name)
        if isinstance(getter, FunctionType) and _is_users_function(getter):
            self._visit(getter, guard.constant(value))
            return None
        hooks = [_declared(declared, "__get__"), _declared(value, "__getattribute__")]
        if declared is MISSING and not is_stored:
            hooks.append(_declared(value, "__getattr__"))
        if any(map(_is_users_function, hooks)):
            self.escape(owner)
            self.escape(guard.constant(declared))
            self._add_unowned((Lookup("attribute", "__dict__"),))
            return None
        try:
            found, again = getattr(value, name), getattr(value, name)
        except Exception:  # Such as an empty cell. If the code gets there, it will raise too.
            if declared is MISSING:
                self._watched(guard.attribute(owner, name, MISSING))
            return None
        return self._watched(guard.attribute(owner, name, found), is_fresh=found is not again)

    def _watched(self, place: Place, *, is_fresh: bool = False) -> Place:
        """Watch which value is at a place. What it holds is watched only as that is read."""
        if place.name in self._watching:
            return self._watching[place.name]
        value, guard = place.value, self.guard
        self._watching[place.name] = place
        if _is_plain(value):
            guard.require_equal(place)
        elif isinstance(value, MethodType | BuiltinMethodType):
            guard.require("{0} == {1}", place, value)
        elif type(value) is np.ndarray:
            pass  # An equal array will do.
        elif is_fresh or type(value) in (list, tuple, dict) or isinstance(value, Tracer):
            guard.require("type({0}) is {1}", place, type(value))
            self._fresh.update([place.name] if is_fresh else [])
        else:
            guard.require("{0} is {1}", place, value)
            self._watching[place.name] = guard.constant(value)
        return self._watching[place.name]


def _is_plain(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return type(value) in _PLAIN or isinstance(value, np.generic)


def _is_opaque(value: object) -> bool:
    """Whether nothing inside a value can change."""
    return value is MISSING or isinstance(value, Model | Tracer | np.dtype | np.ufunc)


def _has_contents(value: Any) -> bool:
    """Whether a value is an array or a buffer of numbers."""
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    if hasattr(type(value), "__dlpack__") or hasattr(type(value), "__array__"):
        return True
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError):
        return False
    return True


def _declared(value: object, name: str) -> Any:
    """What the class of a value has under a name, without calling any descriptor."""
    return next((vars(each)[name] for each in type(value).__mro__ if name in vars(each)), MISSING)


def _is_users(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package not in _LIBRARIES
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is not None and not file.startswith(_STANDARD_LIBRARY)


def _is_users_function(value: object) -> bool:
    return isinstance(value, FunctionType) and _is_users(value.__globals__.get("__name__"))


def _users_classes(kind: type) -> list[type]:
    return [each for each in kind.__mro__ if _is_users(each.__module__)]


def _implicit_methods(kind: type) -> set[str]:
    """The methods that run without being named, such as `__call__`, and PyTorch's `forward`."""
    return {
        name
        for each in _users_classes(kind)
        for name, member in vars(each).items()
        if (name.startswith("__") or name == "forward") and hasattr(member, "__get__")
    } - {"__dict__", "__weakref__", *_NOT_FOLLOWED}
