"""A tensor with a border of a constant, or of its edge values."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from sima_kernels.errors import invalid, translated
from sima_kernels.ir.casts import argument
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.index import Index, Position, below
from sima_kernels.ir.nest import Formula, Nest, Read, Use
from sima_kernels.limits import MAX_RANK
from sima_kernels.plan import UnaryPlan
from sima_kernels.spec.fields import Count, Number, listing, one_of
from sima_kernels.spec.model import Model


def _pairs(widths: Any) -> Any:
    """NumPy's short forms: one number, one pair, or rows of one number."""
    rows = widths.tolist() if isinstance(widths, np.ndarray) else widths
    if not isinstance(rows, list | tuple):
        rows = [rows]
    if rows and not isinstance(rows[0], list | tuple):
        rows = [rows]
    return [
        (*row, *row) if isinstance(row, list | tuple) and len(row) == 1 else row for row in rows
    ]


class Params(Model):
    """`widths` has (before, after) for each axis, or one such pair for all."""

    widths: Annotated[
        tuple[tuple[Count, Count], ...],
        listing(MAX_RANK),
        BeforeValidator(_pairs, json_schema_input_type=int | list[int] | list[list[int]]),
    ]
    mode: Annotated[Literal["constant", "edge"], one_of("mode", "constant", "edge")] = "constant"
    value: Number = 0


class Plan(UnaryPlan):
    only_moves = True
    op: Literal["pad"] = "pad"
    params: Params

    def lower(self, *inputs: Nest) -> list[Nest]:
        (source,), widths, edge = inputs, self.params.widths, self.params.mode == "edge"
        if len(widths) == 1:
            widths *= len(source.shape)
        if len(widths) != len(source.shape):
            raise invalid(
                "params.widths", f"has {len(widths)} pairs, but the shape is {source.shape}"
            )
        if edge and any(n == 0 and sum(pair) for n, pair in zip(source.shape, widths)):
            raise invalid("params.mode", f"edge cannot extend an empty axis of {source.shape}")
        with translated("params.value"):
            fill = None if edge else argument(self.params.value, source.type)

        def element(at: Index, read: Read) -> Expr:
            inside: list[Position] = []
            for index, (before, after), extent in zip(at, widths, source.shape):
                early = before > 0 and below(index, before)
                late = not early and after > 0 and not below(index, before + extent)
                if fill is not None and (early or late):
                    return fill
                inside.append(0 if early else extent - 1 if late else index - before)
            return read(tuple(inside))

        shape = tuple(before + n + after for n, (before, after) in zip(source.shape, widths))
        return [Formula(shape, source.type, ((source, Use.MANY if edge else Use.ONCE),), element)]
