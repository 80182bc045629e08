"""Tensors joined along an axis."""

from bisect import bisect_left
from functools import reduce
from itertools import accumulate
from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir import varying
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.index import Index, below, replaced
from sima_kernels.ir.lengths import length_of
from sima_kernels.ir.nest import Formula, Nest, Read, Use
from sima_kernels.ir.ufuncs import as_type, promote
from sima_kernels.plan import NaryPlan, resolve_axis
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
        ends = list(accumulate(part.shape[axis] for part in inputs))

        def element(at: Index, *reads: Read) -> Expr:
            k = bisect_left(ends, True, key=lambda end: below(at[axis], end))
            start = ends[k] - inputs[k].shape[axis]
            return as_type(reads[k](replaced(at, axis, at[axis] - start)), type)

        sources = tuple((part, Use.ONCE) for part in inputs)
        return [Formula(replaced(first, axis, ends[-1]), type, sources, element)]
