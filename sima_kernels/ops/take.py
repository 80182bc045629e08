"""`numpy.take`: whole slices, at an index of any rank. Negative positions count from the end."""

from math import inf
from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir.expr import Expr, after_checking
from sima_kernels.ir.index import Index, dynamic
from sima_kernels.ir.nest import Formula, Known, Nest, Read, Taken, Use, indexed_use
from sima_kernels.ir.storage import PositionTable
from sima_kernels.limits import MAX_RANK
from sima_kernels.ops.indexing import INDEX_COST, Params, count_source, indexed_axis, position_of
from sima_kernels.plan import NaryPlan
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import INT64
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

        is_inside = index.bound is extent or (not counted and (index.bound or inf) <= extent)

        def position(at: Index, read_index: Read, *read_count: Read) -> Expr:
            if is_inside:
                return read_index(at)
            return position_of(read_index(at), extent, self.op, *read_count, from_end=True)

        def element(at: Index, read: Read, *reads: Read) -> Expr:
            cell = position(at[axis:end], *reads)
            value = read((*at[:axis], dynamic(cell), *at[end:]))
            return value if is_inside else after_checking(cell, value)

        checking = 0 if is_inside else INDEX_COST
        cells = Formula(index.shape, INT64, ((index, Use.SAME), *counted), position, cost=checking)
        # The index is checked once for each slice, which only counts where slices are short.
        cost = checking if slices[1] is Use.INDEXED else 0
        sources, pattern = (slices, (index, Use.MANY), *counted), Taken(axis, cells)
        return [
            Formula(shape, source.type, sources, element, pattern, cost=cost, bound=source.bound)
        ]


def _all_inside(positions: Array, extent: int) -> bool:
    return positions.size > 0 and -extent <= int(positions.min()) <= int(positions.max()) < extent
