"""`exp(x - max) / sum` along an axis."""

from math import inf
from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir.casts import cast, machine_type
from sima_kernels.ir.elementary import quick_exp
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.extremes import largest_number
from sima_kernels.ir.nest import Nest, mapped
from sima_kernels.ir.sums import bounded_sum
from sima_kernels.ir.ufuncs import float_type
from sima_kernels.ir.views import broadcast
from sima_kernels.ops.reduce import with_axes
from sima_kernels.plan import UnaryPlan, resolve_axis
from sima_kernels.spec.dtypes import BOOL, FLOAT16
from sima_kernels.spec.fields import Int
from sima_kernels.spec.model import Model

# Rows up to this long fit a cache, so one thread takes each through all its phases.
_WHOLE_ROWS = 1 << 16
# Smaller powers would change no float16 result. Some would be subnormal, which slows a CPU down.
_LEAST_FOR_FLOAT16 = -50


class Params(Model):
    axis: Int = -1


class Plan(UnaryPlan):
    takes_lengths = True
    op: Literal["softmax"] = "softmax"
    params: Params = Params()

    def lower(self, *inputs: Nest) -> list[Nest]:
        (source,) = inputs
        axes = [resolve_axis(self.params.axis, len(source.shape))]
        result = float_type(source.type)
        working = machine_type(result)
        least = _LEAST_FOR_FLOAT16 if result is FLOAT16 else -inf

        def spread(nest: Nest) -> Nest:
            return broadcast(with_axes(nest, source, axes), source.shape)

        def power(x: Expr, peak: Expr) -> Expr:
            return quick_exp(cast(x, working) - cast(peak, working), least)

        if not source.shape[axes[0]]:
            raise invalid(
                "params.axis", f"softmax over an empty axis of {source.shape} has no result"
            )
        # A NaN reaches every result of its row through the sum, so the maximum may skip it.
        real = source if source.type is not BOOL else mapped(lambda x: cast(x, working), source)
        powers = mapped(power, source, spread(largest_number(real, axes, _WHOLE_ROWS)))
        # One division for each row, and then a multiplication for each element.
        share = mapped(lambda total: 1 / total, bounded_sum(powers, axes, _WHOLE_ROWS))
        return [mapped(lambda power, share: cast(power * share, result), powers, spread(share))]
