"""Caches that take no lock, since a child of fork could inherit one already taken.

Python 3.11's `cached_property` has that fault: https://github.com/python/cpython/issues/87634
"""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

__all__ = ["Cache", "cached_property"]

MAX_ENTRIES = 1024
MAX_BYTES = 512 << 20

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.attrname, self.func(instance))


@dataclass(slots=True)
class _Entry:
    value: Any
    is_current: Callable[[], bool] | None
    was_used: bool = False


class Cache:
    """Holds what calls reuse. Beyond its bounds it forgets the oldest entry not used lately."""

    def __init__(self, max_entries: int = MAX_ENTRIES, max_bytes: int = MAX_BYTES) -> None:
        self._max_entries, self._max_bytes = max_entries, max_bytes
        self._entries: dict[Hashable, _Entry] = {}
        self._sizes: dict[Hashable, int] = {}

    def get(self, key: Hashable) -> Any:
        """The value under a key, or None if there is none or it is out of date."""
        entry = self._entries.get(key)
        if entry is None:
            return None
        entry.was_used = True
        is_current = entry.is_current
        return entry.value if is_current is None or is_current() else None

    def add(
        self,
        key: Hashable,
        value: object,
        nbytes: int = 0,
        is_current: Callable[[], bool] | None = None,
    ) -> None:
        """`is_current` is asked at each `get`. The newest entry stays, whatever its size."""
        added = _Entry(value, is_current)
        self._entries[key], self._sizes[key] = added, nbytes
        while len(self._entries) > 1 and self._is_over_bounds():
            try:
                oldest = next(iter(self._entries))
                entry = self._entries.pop(oldest)
            except (RuntimeError, KeyError, StopIteration):  # Another thread changed the entries.
                continue
            if entry.was_used or entry is added:
                entry.was_used, self._entries[oldest] = False, entry
            else:
                self._sizes.pop(oldest, None)

    def _is_over_bounds(self) -> bool:
        return len(self._entries) > self._max_entries or (
            sum(self._sizes.copy().values()) > self._max_bytes
        )
