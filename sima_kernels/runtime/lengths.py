"""Results of varying length: the leading rows of a buffer that has the full capacity.

A result's base is a cell that holds the buffer. No other array has such a base, not even a slice of
a result, and any other short array may lie before bytes that are not ours to write.
"""

from collections.abc import Iterable, Sequence
from types import CellType
from typing import Any

from sima_kernels.runtime import pool
from sima_kernels.spec.arrays import Array


def cut(outputs: list[Array], varying: Sequence[int], counts: Array) -> list[Array]:
    """`outputs`, in which those at the positions in `varying` are cut to their counts."""
    rows, leading_rows = counts.tolist(), pool.builtin("leading_rows")
    for k in varying:
        outputs[k] = leading_rows(outputs[k], rows[k])
    return outputs


def wholes_of(outs: Iterable[Any]) -> list[Any]:
    """`outs`, with the whole buffer in place of each earlier result."""
    return [
        base.cell_contents if type(base := getattr(out, "base", None)) is CellType else out
        for out in outs
    ]
