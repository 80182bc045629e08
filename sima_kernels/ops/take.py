"""`numpy.take` with a 1-D index: whole slices, of which negative ones count from the end."""

from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.index import Index, dynamic, replaced
from sima_kernels.ir.nest import Formula, Known, Nest, Read, Use
from sima_kernels.ir.storage import PositionTable
from sima_kernels.ops.indexing import (
    INDEX_COST,
    Params,
    after_checking,
    indexed_axis,
    indexed_use,
    position_of,
)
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
        extent, shape = source.shape[axis], replaced(source.shape, axis, index.elements)
        slices = source, indexed_use(source.shape, axis)
        if isinstance(index, Known) and _all_inside(index.values.tolist(), extent):
            table = PositionTable(index.values.astype("int64") % extent)

            def planned(at: Index, read: Read) -> Expr:
                return read(replaced(at, axis, table[at[axis]]))

            return [Formula(shape, source.type, (slices,), planned)]

        def element(at: Index, read: Read, read_index: Read) -> Expr:
            position = position_of(read_index((at[axis],)), extent, self.op, from_end=True)
            return after_checking(position, read(replaced(at, axis, dynamic(position))))

        # The index is checked once for each slice, which only counts where slices are short.
        cost = INDEX_COST if slices[1] is Use.INDEXED else 0
        return [Formula(shape, source.type, (slices, (index, Use.MANY)), element, cost=cost)]


def _all_inside(positions: list[int], extent: int) -> bool:
    return bool(positions) and -extent <= min(positions) and max(positions) < extent
