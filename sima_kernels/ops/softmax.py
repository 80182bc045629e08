"""`exp(x - max) / sum` along an axis."""

from typing import Literal

from sima_kernels.ir.casts import cast, machine_type
from sima_kernels.ir.elementary import exp_of_nonpositive
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.nest import Nest, mapped
from sima_kernels.ir.sums import float_sum
from sima_kernels.ir.ufuncs import float_type
from sima_kernels.ir.views import broadcast
from sima_kernels.ops.reduce import reduced, with_axes
from sima_kernels.plan import UnaryPlan, resolve_axis
from sima_kernels.spec.fields import Int
from sima_kernels.spec.model import Model


class Params(Model):
    axis: Int = -1


class Plan(UnaryPlan):
    op: Literal["softmax"] = "softmax"
    params: Params = Params()

    def lower(self, *inputs: Nest) -> list[Nest]:
        (source,) = inputs
        axes = [resolve_axis(self.params.axis, len(source.shape))]
        result = float_type(source.type)
        working = machine_type(result)

        def spread(nest: Nest) -> Nest:
            return broadcast(with_axes(nest, source, axes), source.shape)

        def power(x: Expr, peak: Expr) -> Expr:
            return exp_of_nonpositive(cast(x, working) - cast(peak, working))

        powers = mapped(power, source, spread(reduced("max", source, axes)))
        # One division for each row, and then a multiplication for each element.
        share = mapped(lambda total: cast(1 / total, working), float_sum(powers, axes))
        return [mapped(lambda power, share: cast(power * share, result), powers, spread(share))]
