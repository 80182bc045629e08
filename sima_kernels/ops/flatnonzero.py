"""`numpy.flatnonzero`: the row-major positions of the elements that are not 0, in order."""

from typing import Literal

from sima_kernels.ir import varying
from sima_kernels.ir.casts import cast
from sima_kernels.ir.nest import Nest, mapped
from sima_kernels.plan import UnaryPlan
from sima_kernels.spec.dtypes import BOOL
from sima_kernels.spec.model import Model


class Params(Model):
    """It has none."""


class Plan(UnaryPlan):
    takes_lengths = True
    op: Literal["flatnonzero"] = "flatnonzero"
    params: Params = Params()

    def lower(self, *inputs: Nest) -> list[Nest]:
        (source,) = inputs
        mask = source if source.type is BOOL else mapped(lambda x: cast(x, BOOL), source)
        return [varying.flatnonzero(mask)]
