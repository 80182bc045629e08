"""`exp(x - max) / sum` along an axis."""

from typing import Literal

from sima_kernels.ir.casts import cast, machine_type
from sima_kernels.ir.elementary import exp
from sima_kernels.ir.nest import Nest, broadcast, mapped
from sima_kernels.ir.ufuncs import float_type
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

        peak = spread(reduced("max", source, axes))
        powers = mapped(lambda x, top: exp(cast(x, working) - cast(top, working)), source, peak)
        total = spread(reduced("sum", powers, axes))
        return [mapped(lambda power, total: cast(power / total, result), powers, total)]
