"""Results of varying length: the leading rows of a buffer that has the full capacity."""

from collections.abc import Iterable, Sequence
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


def cut(outputs: list[Array], varying: Sequence[int], counts: Array) -> list[Array]:
    """`outputs`, in which those at the positions in `varying` are cut to their counts."""
    rows = counts.tolist()
    for k in varying:
        whole = outputs[k]
        outputs[k] = result = whole[: rows[k]]
        _origins[key := id(result)] = origin = _Origin(result, _forget)
        origin.key, origin.whole = key, whole
    return outputs


def wholes_of(outs: Iterable[Any]) -> list[Any]:
    """`outs`, with the whole buffer in place of each earlier result."""
    return [origin.whole if (origin := _origins.get(id(out))) else out for out in outs]
