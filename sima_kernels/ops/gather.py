"""`torch.gather`: each result is read at the position along an axis that the index gives."""

from typing import Literal

from sima_kernels.ir.expr import Expr, after_checking
from sima_kernels.ir.index import Index, dynamic, replaced
from sima_kernels.ir.nest import Formula, Nest, Read, Use
from sima_kernels.ops.indexing import (
    INDEX_COST,
    Params,
    count_source,
    indexed_axis,
    position_of,
    require_inside,
)
from sima_kernels.plan import NaryPlan

__all__ = ["Params", "Plan"]


class Plan(NaryPlan):
    takes_lengths = True
    op: Literal["gather"] = "gather"
    params: Params

    def lower(self, *inputs: Nest) -> list[Nest]:
        self.require_inputs("x", "index")
        source, index = inputs
        axis = indexed_axis(self.params, source, index)
        require_inside(index, source, "x", axis)

        def element(at: Index, read: Read, read_index: Read, *read_count: Read) -> Expr:
            position = position_of(read_index(at), source.shape[axis], self.op, *read_count)
            return after_checking(position, read(replaced(at, axis, dynamic(position))))

        sources = (source, Use.INDEXED), (index, Use.SAME), *count_source(source.shape[axis])
        return [Formula(index.shape, source.type, sources, element, cost=INDEX_COST)]
