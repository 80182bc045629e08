"""`numpy.take`: whole slices, at an index of any rank. Negative positions count from the end."""

from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.index import Index, dynamic
from sima_kernels.ir.nest import Formula, Known, Nest, Read, Use
from sima_kernels.ir.storage import PositionTable
from sima_kernels.limits import MAX_RANK
from sima_kernels.ops.indexing import (
    INDEX_COST,
    Params,
    after_checking,
    count_source,
    indexed_axis,
    indexed_use,
    position_of,
)
from sima_kernels.plan import NaryPlan
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.strides import dot, row_major

__all__ = ["Params", "Plan"]


class Plan(NaryPlan):
    takes_lengths = True
    op: Literal["take"] = "take"
    params: Params

    def lower(self, *inputs: Nest) -> list[Nest]:
        self.require_inputs("x", "index")
        source, index = inputs
        axis = indexed_axis(self.params, source, index)
        extent, end = source.shape[axis], axis + len(index.shape)
        shape = (*source.shape[:axis], *index.shape, *source.shape[axis + 1 :])
        if len(shape) > MAX_RANK:
            problem = f"the index {index.shape} would give a result of {len(shape)} axes"
            raise invalid("inputs[1].shape", f"{problem}, and the most is {MAX_RANK}")
        slices = source, indexed_use(source.shape, axis)
        counted = count_source(extent)
        if isinstance(index, Known) and not counted and _all_inside(index.values, extent):
            table = PositionTable(index.values.astype("int64").reshape(-1) % extent)

            def planned(at: Index, read: Read) -> Expr:
                return read(
                    (*at[:axis], table[dot(at[axis:end], row_major(index.shape))], *at[end:])
                )

            return [Formula(shape, source.type, (slices,), planned)]

        def element(at: Index, read: Read, read_index: Read, *read_count: Read) -> Expr:
            position = position_of(
                read_index(at[axis:end]), extent, self.op, *read_count, from_end=True
            )
            return after_checking(position, read((*at[:axis], dynamic(position), *at[end:])))

        # The index is checked once for each slice, which only counts where slices are short.
        cost = INDEX_COST if slices[1] is Use.INDEXED else 0
        return [
            Formula(shape, source.type, (slices, (index, Use.MANY), *counted), element, cost=cost)
        ]


def _all_inside(positions: Array, extent: int) -> bool:
    return positions.size > 0 and -extent <= int(positions.min()) <= int(positions.max()) < extent
