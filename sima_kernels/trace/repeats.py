"""Counting the calls that a general form serves, to find those that deserve a plan of their own."""

from collections.abc import Hashable
from math import inf

# After so many repeats a general form has lost about the time that a plan takes to make.
REPEATS = 256
# A call counts as one more repeat for each so many bytes of its first array.
_REPEAT_BYTES = 1 << 18
_MOST_COUNTED = 4096


class Repeats:
    """A call's name is the part of it that varies, such as its numbers."""

    def __init__(self) -> None:
        # The count is infinite for a call that has been sent on to get a plan.
        self._counts: dict[Hashable, float] = {}

    def are_many(self, name: Hashable, nbytes: int) -> bool:
        """Counts a call, and says whether it has kept coming."""
        counts = self._counts
        if len(counts) > _MOST_COUNTED:
            counts.clear()
        count = counts[name] = counts.get(name, 0) + 1 + nbytes // _REPEAT_BYTES
        return count > REPEATS

    def earn_plan(self, name: Hashable, nbytes: int) -> bool:
        """As `are_many`, for a call without a plan. One that has lost its plan starts again."""
        if self._counts.get(name) == inf:
            self._counts[name] = 0
        if has_earned := self.are_many(name, nbytes):
            self._counts[name] = inf
        return has_earned
