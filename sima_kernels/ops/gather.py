"""`torch.gather`: each result is read at the position along an axis that the index gives."""

from typing import Literal

from sima_kernels.ir.expr import Expr
from sima_kernels.ir.index import Index, dynamic, replaced
from sima_kernels.ir.nest import Nest, Read, Use
from sima_kernels.ops.indexing import Params, indexed_axis, position_of, require_inside, through
from sima_kernels.plan import NaryPlan

__all__ = ["Params", "Plan"]


class Plan(NaryPlan):
    op: Literal["gather"] = "gather"
    params: Params

    def lower(self, *inputs: Nest) -> list[Nest]:
        self.require_inputs("x", "index")
        source, index = inputs
        axis = indexed_axis(self.params, source, index)
        require_inside(index, source, "x", axis)

        def element(at: Index, read: Read, read_index: Read) -> Expr:
            position = position_of(read_index(at), source.shape[axis], self.op)
            return through(position, read(replaced(at, axis, dynamic(position))))

        # MANY keeps a fold that computes the index out of this kernel, whose lanes cannot index.
        use = Use.MANY if index.elements > source.elements else Use.ONCE
        return [Nest(index.shape, source.type, ((source, use), (index, Use.MANY)), element)]
