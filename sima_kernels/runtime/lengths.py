"""Results of varying length: the leading rows of a buffer that has the full capacity."""

from collections.abc import Sequence
from typing import Any
from weakref import ref

from sima_kernels.spec.arrays import Array


class _Origin(ref[Array]):
    """Follows a result for as long as it lives, and holds the buffer that it is a view of."""

    __slots__ = ("key", "whole")
    key: int
    whole: Array


# By the id of the result. Any other short array may lie before bytes that are not ours to write.
_origins: dict[int, _Origin] = {}


def _forget(origin: _Origin, origins: dict[int, _Origin] = _origins) -> None:
    origins.pop(origin.key, None)


def cut(outputs: Sequence[Array], varying: Sequence[int], counts: Array) -> list[Array]:
    """The outputs, with those at the positions in `varying` cut to their counts."""
    results, rows = list(outputs), counts.tolist()
    for k in varying:
        whole = results[k]
        results[k] = result = whole[: rows[k]]
        origin = _Origin(result, _forget)
        origin.key, origin.whole = id(result), whole
        _origins[origin.key] = origin
    return results


def whole_of(out: Any) -> Any:
    """The buffer of which `out` is the leading rows if it is a result, and otherwise `out`."""
    origin = _origins.get(id(out))
    return out if origin is None else origin.whole
