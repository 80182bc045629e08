"""A scalar function of the elements of tensors that broadcast together."""

from typing import Literal

from sima_kernels.errors import translated
from sima_kernels.ir.function import Function
from sima_kernels.ir.nest import Nest, mapped
from sima_kernels.ir.views import broadcast
from sima_kernels.ops.broadcast import common_shape
from sima_kernels.plan import NaryPlan
from sima_kernels.spec.model import Model


class Params(Model):
    function: Function


class Plan(NaryPlan):
    takes_lengths = True
    op: Literal["map"] = "map"
    params: Params

    def lower(self, *inputs: Nest) -> list[Nest]:
        self.require_inputs()
        shape = common_shape([source.shape for source in inputs], "inputs")
        with translated("params.function"):
            return [mapped(self.params.function, *(broadcast(source, shape) for source in inputs))]
