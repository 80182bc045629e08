"""`sum`, `prod`, `max`, `min`, `argmax` and `argmin`, with NumPy's meaning and result types."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from sima_kernels.errors import invalid
from sima_kernels.ir import ordering, sums, varying
from sima_kernels.ir.casts import cast, machine_type
from sima_kernels.ir.expr import Check, after_checking, checked, literal
from sima_kernels.ir.lengths import length_of
from sima_kernels.ir.monoids import CumMax, CumMin, CumProd, CumSum
from sima_kernels.ir.nest import Nest, mapped
from sima_kernels.ir.views import reshaped, transposed
from sima_kernels.plan import UnaryPlan, resolve_axis
from sima_kernels.spec.dtypes import INT64
from sima_kernels.spec.fields import Flag, Int, Ints, whole_number
from sima_kernels.spec.model import Model


def _axes(value: Any) -> Any:
    return value if value is None or isinstance(value, list | tuple) else whole_number(value)


class Params(Model):
    axis: Annotated[Int | Ints | None, BeforeValidator(_axes)] = None
    keepdims: Flag = False


class Plan(UnaryPlan):
    takes_lengths = True
    op: Literal["sum", "prod", "max", "min", "argmax", "argmin"]
    params: Params = Params()

    def lower(self, *inputs: Nest) -> list[Nest]:
        (source,), given = inputs, self.params.axis
        rank = len(source.shape)
        if isinstance(given, tuple) and self.op.startswith("arg"):
            raise invalid("params.axis", f"{self.op} takes one axis or None, got {given}")
        listed = range(rank) if given is None else [given] if isinstance(given, int) else given
        axes = sorted(resolve_axis(axis, rank) for axis in listed)
        if len(set(axes)) < len(axes):
            raise invalid("params.axis", f"{given} names an axis twice")
        if self.op not in ("sum", "prod") and any(source.shape[axis] == 0 for axis in axes):
            raise invalid(
                "params.axis", f"{self.op} over an empty axis of {source.shape} has no result"
            )
        any_order = self.op in ("max", "min") or (self.op == "sum" and not source.type.is_float)
        values = self._as_stored(source) if any_order and len(axes) == rank else source
        result = reduced(self.op, values, axes)
        length = length_of(source.shape[axis] for axis in axes)
        if length and self.op not in ("sum", "prod"):
            check = Check("invalid_buffer", "input", f"{self.op} over no rows has no result")
            result = varying.with_count(
                lambda x, count: checked(x, count > 0, check), result, length
            )
        return [with_axes(result, source, axes) if self.params.keepdims else result]

    def _as_stored(self, source: Nest) -> Nest:
        """The tensor with its axes in the order in which they lie in memory."""
        strides = self.input.strides
        if strides is None or self.input.is_row_major:
            return source
        return transposed(source, sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def reduced(op: str, source: Nest, axes: Sequence[int]) -> Nest:
    if op.startswith("arg"):
        varying.require_leading([source.shape[axis] for axis in axes], op)
        extents = [source.shape[axis] for axis in axes]
        if prod(extents) == 1 and not length_of(extents):
            # A single candidate, as in a detector of one class, is needed only for its checks.
            kept = tuple(n for axis, n in enumerate(source.shape) if axis not in axes)
            return mapped(lambda x: after_checking(x, literal(0, INT64)), reshaped(source, kept))
        span = range(axes[0], axes[-1] + 1) if axes else range(0)
        return ordering.position_of_extreme(source, span, largest=op == "argmax")
    if op in ("max", "min"):
        return ordering.value_of_extreme(source, axes, CumMax if op == "max" else CumMin)
    monoid = CumSum if op == "sum" else CumProd
    if not source.type.is_float:
        wide = sums.integer_total(source, axes, monoid)
    elif op == "sum":
        wide = sums.float_sum(source, axes)
    else:
        wide = sums.sequential(source, axes, monoid, machine_type(source.type))
    return mapped(lambda value: cast(value, monoid.result_type(source.type), wrap=True), wide)


def with_axes(result: Nest, source: Nest, axes: Sequence[int]) -> Nest:
    """A reduction's result with its reduced axes back, each of extent 1."""
    return reshaped(result, tuple(1 if k in axes else n for k, n in enumerate(source.shape)))
