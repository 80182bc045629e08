"""A kernel's run-time arguments: a list of int64s.

The kernel holds the Slot of each number that it needs, so nothing else knows their order.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeAlias


class Slot(NamedTuple):
    """A place in the list."""

    number: int

    def __repr__(self) -> str:
        return f"${self.number}"


# A number that is either compiled in or passed.
Number: TypeAlias = int | Slot


class Rows(NamedTuple):
    """A table whose number of rows is itself an argument. `columns` are the first row's slots."""

    length: Slot
    columns: tuple[Slot, ...]


class RunTimeCount(NamedTuple):
    """Where a count lies, and the `rows` and `within` of the `Blocks` that it ends."""

    base: Slot
    offset: Slot
    rows: int
    within: Slot


class Arguments:
    def __init__(self) -> None:
        self.values: list[int] = []
        self._shared: dict[Hashable, Slot] = {}

    def add(self, value: int, shared_as: Hashable = None) -> Slot:
        """A place for a signed number, or for the 64 bits of an unsigned one.

        Numbers that are bound to be equal share a place by a key. Those equal by chance must not.
        """
        if shared_as is None or shared_as not in self._shared:
            self.values.append(value - (1 << 64) if value >= 1 << 63 else value)
            self._shared[shared_as] = Slot(len(self.values) - 1)
        return self._shared[shared_as]

    def add_rows(self, width: int, rows: Sequence[Iterable[int]]) -> Rows:
        """Call this last, so that the number of rows moves no other slot."""
        length = self.add(len(rows))
        columns = tuple(Slot(len(self.values) + k) for k in range(width))
        for row in rows:
            for value in row:
                self.add(value)
        return Rows(length, columns)
