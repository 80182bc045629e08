"""The same elements, in row-major order, under another shape."""

from math import prod
from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir import varying
from sima_kernels.ir.lengths import length_of
from sima_kernels.ir.nest import Nest
from sima_kernels.ir.views import reshaped
from sima_kernels.plan import UnaryPlan
from sima_kernels.spec.fields import (
    Ints,
)
from sima_kernels.spec.model import Model


class Params(Model):
    """One extent may be -1, for whatever the others leave."""

    shape: Ints


class Plan(UnaryPlan):
    only_moves = True
    takes_lengths = True
    op: Literal["reshape"] = "reshape"
    params: Params

    def lower(self, *inputs: Nest) -> list[Nest]:
        (source,), shape = inputs, self.params.shape
        if length_of(source.shape):
            return [varying.reshaped(source, shape)]
        known = prod(extent for extent in shape if extent != -1)
        if shape.count(-1) == 1 and known > 0:
            shape = tuple(source.elements // known if n == -1 else n for n in shape)
        if min(shape, default=0) < 0 or prod(shape) != source.elements:
            problem = (
                f"{self.params.shape} cannot hold the {source.elements} elements of {source.shape}"
            )
            raise invalid("params.shape", problem)
        return [reshaped(source, shape)]
