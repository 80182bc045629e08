"""The same numbers in another dtype, another layout, or both."""

from typing import Literal

from sima_kernels.ir.casts import cast
from sima_kernels.ir.nest import Nest, mapped
from sima_kernels.plan import Conversion
from sima_kernels.spec.model import Model


class Params(Model):
    """A cast has no parameters."""


class Plan(Conversion):
    """Without `output`, a contiguous copy in the same dtype."""

    op: Literal["cast"] = "cast"
    params: Params = Params()

    def lower(self, *inputs: Nest) -> list[Nest]:
        type = (self.output or self.input).type
        return [mapped(lambda value: cast(value, type), *inputs)]
