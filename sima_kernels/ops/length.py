"""The extent of an axis as an int64 scalar, for an axis whose length is known only at run time."""

from typing import Literal

from sima_kernels.ir.nest import Nest
from sima_kernels.ir.varying import count_of
from sima_kernels.plan import UnaryPlan, resolve_axis
from sima_kernels.spec.fields import Int
from sima_kernels.spec.model import Model


class Params(Model):
    axis: Int = 0


class Plan(UnaryPlan):
    takes_lengths = True
    op: Literal["length"] = "length"
    params: Params = Params()

    def lower(self, *inputs: Nest) -> list[Nest]:
        shape = inputs[0].shape
        return [count_of(shape[resolve_axis(self.params.axis, len(shape))])]
