"""A function's latest quick calls, among which the native executor finds the one that fits.

That spares a call the making of a key, which takes longer than a small kernel.
"""

from collections.abc import Callable, Collection
from functools import partial
from itertools import cycle
from math import inf
from typing import Any

from numpy import bool_, number

from sima_kernels.runtime.structs import MAX_OPTION_ITEMS, RecentCall
from sima_kernels.trace.keys import is_static

# So many are kept with plans of their own, and as many again with general forms.
MAX_CALLS = 4
# These calls outlive their place in the cache, so only those that hold little memory are kept.
# The bound admits the workspace of a detector whose input is 1280 x 1280.
MAX_BYTES = 4 << 20
# Of the calls that were not found here, one in so many is added, so that misses stay cheap. It is
# a prime, so that each call of a loop has its turn.
ADDS_EVERY = 61


def _nothing(inputs: object, out: object, options: object) -> None:
    return None


class RecentCalls:
    """`run(inputs, out, options)` gives the results of a call here that fits.

    If none does, it gives None, or passes those arguments, and any further ones, to `otherwise`.
    """

    __slots__ = "_calls", "_otherwise", "is_due", "run"

    def __init__(self, otherwise: Callable[..., Any] | None = None) -> None:
        self._calls: list[RecentCall] = []
        self._otherwise = otherwise
        self.run: Callable[..., Any] = otherwise or _nothing
        self.is_due = cycle([True] + [False] * (ADDS_EVERY - 1)).__next__

    def add(
        self,
        options: tuple[Any, ...],
        call: Callable[..., Any],
        out: Any,
        nbytes: int = 0,
        *,
        free: Collection[int] = (),
        form: object = None,
        is_current: Callable[[], bool] | None = None,
    ) -> None:
        """Keeps a quick call that has just served these options and this `out`, if it may.

        The options at the positions `free` may be any others of their types. The call is
        `call(inputs, out)`, or for a general `form` `call(inputs, out, options)`. It must give
        None for whatever else does not fit.
        """
        from sima_kernels.runtime import entry, pool  # They import llvmlite; planning must not.

        fixed = tuple(None if k in free else each for k, each in enumerate(options))
        if nbytes > MAX_BYTES or _items(fixed) > MAX_OPTION_ITEMS or not entry.has_quick_calls():
            return
        if not self._calls:
            self.run = partial(pool.builtin("recall"), self._calls, self._otherwise)
        kinds = tuple(type(each) if k in free else None for k, each in enumerate(options))
        added = RecentCall(_copied(fixed), kinds, out is not None, form, is_current, call)
        others = [each for each in self._calls if form is None or each.form is not form]
        own = [each for each in (added, *others) if each.form is None]
        general = [each for each in (added, *others) if each.form is not None]
        self._calls[:] = own[:MAX_CALLS] + general[:MAX_CALLS]


def _is_immutable(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return is_static(value) or isinstance(value, number | bool_)


def _items(value: object) -> float:
    """How many objects each call must compare, or infinity if one could change unseen."""
    if _is_immutable(value):
        return 1  # Its address may do.
    if type(value) is list or type(value) is tuple:
        return 1 + sum(map(_items, value))
    return inf


def _copied(value: Any) -> Any:
    """With lists of its own, since the caller may change those that it gave."""
    return value if _is_immutable(value) else type(value)(map(_copied, value))
