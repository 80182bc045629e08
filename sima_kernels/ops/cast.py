"""The same numbers in another dtype, another layout, or both."""

from typing import Literal

from sima_kernels.ir.casts import cast
from sima_kernels.ir.nest import Nest, mapped
from sima_kernels.plan import Conversion
from sima_kernels.spec.model import Model
from sima_kernels.spec.tensor import TensorSpec


class Params(Model):
    """A cast has no parameters."""


class Plan(Conversion):
    takes_lengths = True
    op: Literal["cast"] = "cast"
    output: TensorSpec
    params: Params = Params()

    def lower(self, *inputs: Nest) -> list[Nest]:
        return [mapped(lambda value: cast(value, self.output.type), *inputs)]
