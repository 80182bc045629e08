"""`numpy.add.at` and its like, on a copy of a vector. Updates are applied in their order."""

from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.nest import Nest, Routine, Use, mapped
from sima_kernels.ir.ordering import count_operand
from sima_kernels.ir.varying import require_fixed, require_same_length
from sima_kernels.ops import indexing
from sima_kernels.plan import NaryPlan
from sima_kernels.spec.dtypes import INT16, INT32, INT64, UINT8
from sima_kernels.spec.model import Model

_DTYPES = ("int32", "int64", "float32", "float64")
# Instructions for each update.
_UPDATE_COST = 6


class Params(Model):
    """How an update is combined with the element at its index."""

    reduce: Literal["sum", "max", "min"] = "sum"


class Plan(NaryPlan):
    """There is an update for each index, or one for them all."""

    takes_lengths = True
    op: Literal["scatter_reduce"] = "scatter_reduce"
    params: Params = Params()

    def lower(self, *inputs: Nest) -> list[Nest]:
        self.require_inputs("x", "index", "updates")
        source, index, updates = inputs
        self._require_fit(source, index, updates)
        if not index.elements:
            return [mapped(lambda value: value, source)]
        (extent,), (count,) = source.shape, index.shape
        narrowest = next(type for type in (INT16, INT32, INT64) if extent <= type.max)

        def position(value: Expr) -> Expr:
            return indexing.position_of(value, extent, self.op).convert(narrowest)

        # A byte is always a position among 256, so it needs neither a check nor a wider copy.
        is_inside = index.type is UINT8 and extent > UINT8.max
        operands = {
            "x": source,
            "positions": index if is_inside else mapped(position, index),
            "updates": updates,
            "count": count_operand(count),
        }
        return [
            Routine(
                source.shape,
                source.type,
                tuple((each, Use.RAW) for each in operands.values()),
                name=f"scatter_{self.params.reduce}",
                operands=tuple(operands),
                numbers={"extent": extent, "step": 1 if updates.shape == index.shape else 0},
                scratch={},
                cost=extent + count * _UPDATE_COST,
            )
        ]

    def _require_fit(self, source: Nest, index: Nest, updates: Nest) -> None:
        for k, each in enumerate((source, index, updates)):
            if len(each.shape) != 1:
                raise invalid(f"inputs[{k}].shape", f"is {each.shape}, but must have one axis")
        require_fixed(source.shape[0], "inputs[0].shape", self.op)
        indexing.indexed_axis(indexing.Params(axis=0), source, index)
        if source.type.name not in _DTYPES:
            raise invalid("inputs[0].dtype", f"is {source.type}; use one of {', '.join(_DTYPES)}")
        if updates.type is not source.type:
            problem = f"the updates are {updates.type}, but x is {source.type}"
            raise invalid("inputs[2].dtype", problem)
        if updates.shape not in (index.shape, (1,)):
            require_same_length((*index.shape, *updates.shape), "inputs")
            raise invalid("inputs[2].shape", f"is {updates.shape}, not {index.shape} or (1,)")
