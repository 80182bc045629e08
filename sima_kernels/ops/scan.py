"""Running maxima, minima, sums, products and log-sum-exps."""

from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir.casts import argument, cast, machine_type, widen
from sima_kernels.ir.expr import Expr, select
from sima_kernels.ir.index import Index
from sima_kernels.ir.monoids import MONOIDS, CumMax, CumSum
from sima_kernels.ir.nest import Fold, Nest, Pass, Read, Update, Use, Write, fold
from sima_kernels.plan import UnaryPlan, resolve_axis
from sima_kernels.spec.dtypes import lookup
from sima_kernels.spec.fields import DTypeName, Flag, Int
from sima_kernels.spec.model import Model
from sima_kernels.spec.strides import dot, row_major


class Params(Model):
    """Without `axis` the tensor is flattened. `dtype` is what the values are converted to first."""

    axis: Int | None = None
    reverse: Flag = False
    inclusive: Flag = True
    dtype: DTypeName | None = None


class Plan(UnaryPlan):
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
        start = monoid.start(type)
        if monoid is CumSum and params.inclusive and type.is_float:
            start = argument(-0.0, type)  # The one value that leaves a leading -0 as it is.
        exact = monoid.is_exact(type)

        def held(value: Expr) -> Expr:
            """An exact scan runs on integers, which take one instruction to combine."""
            if not exact:
                return value
            return _ranked(widen(value), monoid is CumMax) if type.is_float else widen(value)

        def result(state: Expr) -> Expr:
            if exact and type.is_float:
                state = _flipped(state).bitcast(machine_type(type))
            return cast(state, type, wrap=True)

        def line(kept: Index, write: Write, read: Read) -> list[Fold]:
            def step(along: Index, state: tuple[Expr, ...]) -> Update:
                if params.reverse:
                    along = tuple(extent - 1 - index for extent, index in zip(extents, along))
                at = (*kept[:first], *along, *kept[first:])
                term = held(cast(read(at), type, wrap=True))
                combined = monoid.combine(state[0], term)
                value = result(combined if params.inclusive else state[0])
                where = (dot(along, row_major(extents)),) if params.axis is None else at
                return Update((combined,), (write(where, value),), term if exact else None)

            return [fold(extents, [held(start)], step)]

        shape = (source.elements,) if params.axis is None else source.shape
        passes = (Pass((*source.shape[:first], *source.shape[end:]), line),)
        return [Nest(shape, type, ((source, Use.ONCE),), passes=passes, folds=True)]


def _flipped(bits: Expr) -> Expr:
    """Between a float's bits and a signed integer that is ordered as the floats are."""
    return bits ^ ((bits >> (bits.type.bits - 1)) & int(bits.type.max))


def _ranked(value: Expr, largest: bool) -> Expr:
    """That integer, with NaN at the end that wins."""
    key = _flipped(value.bits(signed=True))
    return select(value.is_nan(), key.type.max if largest else key.type.min, key)
