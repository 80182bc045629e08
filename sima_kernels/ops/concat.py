"""Tensors joined along an axis."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir import varying
from sima_kernels.ir.casts import argument
from sima_kernels.ir.expr import Expr, select
from sima_kernels.ir.index import Index, below, dynamic, replaced, resolve, to_expr
from sima_kernels.ir.lengths import length_of
from sima_kernels.ir.nest import Formula, Joined, Nest, Read, Use
from sima_kernels.ir.ufuncs import as_type, promote
from sima_kernels.plan import NaryPlan, resolve_axis
from sima_kernels.spec.dtypes import INT64
from sima_kernels.spec.fields import Int
from sima_kernels.spec.model import Model


class Params(Model):
    axis: Int = 0


class Plan(NaryPlan):
    only_moves = True
    takes_lengths = True
    op: Literal["concat"] = "concat"
    params: Params = Params()

    def lower(self, *inputs: Nest) -> list[Nest]:
        self.require_inputs()
        first = inputs[0].shape
        axis = resolve_axis(self.params.axis, len(first))
        for other, extents in enumerate(zip(*(part.shape for part in inputs))):
            if other != axis:
                varying.require_same_length(extents, "inputs")
        for k, part in enumerate(inputs):
            if len(part.shape) != len(first) or replaced(part.shape, axis, 0) != replaced(
                first, axis, 0
            ):
                raise invalid(
                    f"inputs[{k}].shape", f"{part.shape} must equal {first} off axis {axis}"
                )
        type = reduce(promote, (part.type for part in inputs))
        if length_of(part.shape[axis] for part in inputs):
            return [varying.joined(inputs, axis, type)]
        ends = tuple(accumulate(part.shape[axis] for part in inputs))
        pattern = Joined(axis, ends)

        def selected(at: Index, reads: Sequence[Read]) -> Expr:
            """A run-time index reads every part, at its nearest row, and keeps one."""
            position, chosen = to_expr(at[axis]), None
            for part, read, end in zip(inputs, reads, ends):
                if extent := part.shape[axis]:
                    inside = position - argument(end - extent, INT64)
                    nearest = inside.at_least(0).at_most(argument(extent - 1, INT64))
                    value = as_type(read(replaced(at, axis, dynamic(nearest))), type)
                    chosen = value if chosen is None else select(inside < 0, chosen, value)
            assert chosen is not None
            return chosen

        def element(at: Index, *reads: Read) -> Expr:
            _, strides, scales = resolve(at[axis])
            if scales and not strides and pattern.can_select:
                return selected(at, reads)
            k = bisect_left(ends, True, key=lambda end: below(at[axis], end))
            start = ends[k] - inputs[k].shape[axis]
            return as_type(reads[k](replaced(at, axis, at[axis] - start)), type)

        sources = tuple((part, Use.ONCE) for part in inputs)
        return [Formula(replaced(first, axis, ends[-1]), type, sources, element, pattern)]
