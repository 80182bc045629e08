"""The axes in another order."""

from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir.nest import Nest
from sima_kernels.ir.views import transposed
from sima_kernels.plan import UnaryPlan, resolve_axis
from sima_kernels.spec.fields import Ints
from sima_kernels.spec.model import Model


class Params(Model):
    """As in NumPy: output axis k is input axis `axes[k]`, and the default reverses them."""

    axes: Ints | None = None


class Plan(UnaryPlan):
    only_moves = True
    takes_lengths = True
    op: Literal["transpose"] = "transpose"
    params: Params = Params()

    def lower(self, *inputs: Nest) -> list[Nest]:
        (source,), given = inputs, self.params.axes
        rank = len(source.shape)
        axes = [
            resolve_axis(a, rank, "params.axes")
            for a in (range(rank)[::-1] if given is None else given)
        ]
        if sorted(axes) != list(range(rank)):
            raise invalid("params.axes", f"{given} must name each of the {rank} axes once")
        return [transposed(source, axes)]
