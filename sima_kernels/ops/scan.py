"""Running maxima, minima, sums, products and log-sum-exps."""

from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir.casts import cast, machine_type
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.fold import Fold, Update, fold
from sima_kernels.ir.index import Index
from sima_kernels.ir.monoids import MONOIDS
from sima_kernels.ir.nest import Nest, Procedure, Read, Statement, Use, Write
from sima_kernels.ir.scans import first_power, running_total
from sima_kernels.ir.varying import require_fixed
from sima_kernels.plan import UnaryPlan, resolve_axis
from sima_kernels.spec.dtypes import lookup
from sima_kernels.spec.fields import DTypeName, Flag, Int
from sima_kernels.spec.model import Model
from sima_kernels.spec.strides import dot, row_major


class Params(Model):
    """Without `axis` the tensor is flattened. `dtype` is what the values are converted to first.

    With `carry`, a narrower float's running total is a float32, and only the results are rounded.
    """

    axis: Int | None = None
    reverse: Flag = False
    inclusive: Flag = True
    dtype: DTypeName | None = None
    carry: Literal["float32"] | None = None


class Plan(UnaryPlan):
    takes_lengths = True
    op: Literal["cummax", "cummin", "cumsum", "cumprod", "logcumsumexp"]
    params: Params = Params()

    def lower(self, *inputs: Nest) -> list[Nest]:
        (source,), params, monoid = inputs, self.params, MONOIDS[self.op]
        type = lookup(params.dtype) if params.dtype else monoid.result_type(source.type)
        if monoid.ufunc == "logaddexp" and not type.is_float:
            raise invalid("params.dtype", f"is {type}, but {self.op} needs a float type")
        if type.is_float and not type.signed and monoid.ufunc in ("add", "logaddexp"):
            raise invalid("params.dtype", f"{type} cannot hold the start of {self.op}; use float32")
        rank = len(source.shape)
        first = 0 if params.axis is None else resolve_axis(params.axis, rank)
        end = rank if params.axis is None else first + 1
        extents = source.shape[first:end]
        for extent in extents if params.reverse or len(extents) > 1 else ():
            require_fixed(extent, "params", "a scan in reverse, or of all axes,")
        carried = machine_type(type) if params.carry and type.is_float else type
        running = running_total(monoid, carried, inclusive=params.inclusive)
        if monoid.ufunc == "logaddexp" and params.inclusive and all(n == 1 for n in extents):
            running = first_power(carried)

        def line(kept: Index, write: Write, read: Read) -> list[Fold]:
            def step(along: Index, state: tuple[Expr, ...]) -> Update[Expr]:
                if params.reverse:
                    along = tuple(extent - 1 - index for extent, index in zip(extents, along))
                at = (*kept[:first], *along, *kept[first:])
                update = running.step(state, cast(cast(read(at), type, wrap=True), carried))
                value = running.result(update.state if params.inclusive else state)
                where = (dot(along, row_major(extents)),) if params.axis is None else at
                return update._replace(stores=(write(where, cast(value, type, wrap=True)),))

            return [fold(extents, running.start, step)]

        shape = (source.elements,) if params.axis is None and rank != 1 else source.shape
        lines = (Statement((*source.shape[:first], *source.shape[end:]), line),)
        return [Procedure(shape, type, ((source, Use.ONCE),), lines, steps=1)]
