"""`numpy.take` with a 1-D index: whole slices, of which negative ones count from the end."""

from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.index import Index, dynamic, replaced
from sima_kernels.ir.nest import Nest, Read, Use
from sima_kernels.ops.indexing import Params, indexed_axis, position_of, through
from sima_kernels.plan import NaryPlan

__all__ = ["Params", "Plan"]


class Plan(NaryPlan):
    op: Literal["take"] = "take"
    params: Params

    def lower(self, *inputs: Nest) -> list[Nest]:
        self.require_inputs("x", "index")
        source, index = inputs
        axis = indexed_axis(self.params, source, index)
        if len(index.shape) != 1:
            raise invalid(
                "inputs[1].shape", f"the index must be 1-D, got {index.shape}; see gather"
            )
        extent = source.shape[axis]

        def element(at: Index, read: Read, read_index: Read) -> Expr:
            position = position_of(read_index((at[axis],)), extent, self.op, from_end=True)
            return through(position, read(replaced(at, axis, dynamic(position))))

        use = Use.MANY if index.elements > extent else Use.ONCE
        shape = replaced(source.shape, axis, index.elements)
        return [Nest(shape, source.type, ((source, use), (index, Use.MANY)), element)]
