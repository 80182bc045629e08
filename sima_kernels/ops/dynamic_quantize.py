"""ONNX's DynamicQuantizeLinear: uint8 codes, with the scale and zero point that span the data."""

from collections.abc import Callable
from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir.casts import cast
from sima_kernels.ir.chunks import in_levels
from sima_kernels.ir.expr import Expr, literal, select
from sima_kernels.ir.nest import Nest, mapped
from sima_kernels.ir.quantization import code_of
from sima_kernels.ir.rounding import anchor, anchored_quotient
from sima_kernels.ir.sums import combining
from sima_kernels.ir.views import broadcast
from sima_kernels.plan import UnaryPlan
from sima_kernels.spec.dtypes import FLOAT32, UINT8
from sima_kernels.spec.model import Model


class Params(Model):
    """The parameters come from the data."""


class Plan(UnaryPlan):
    """Its outputs are the codes, which `output` declares, then the scale and the zero point."""

    op: Literal["dynamic_quantize"] = "dynamic_quantize"
    params: Params = Params()

    def lower(self, *inputs: Nest) -> list[Nest]:
        if not self.input.type.is_float:
            raise invalid("input.dtype", f"is {self.input.dtype}, but {self.op} reads floats")
        real = mapped(lambda x: cast(x, FLOAT32), *inputs)

        def bound(clamp: Callable[[Expr, Expr], Expr]) -> Nest:
            # Starting from 0 brings it into the range, and a clamp skips NaN as ONNX Runtime does.
            folder = combining(literal(0, FLOAT32), lambda held, x: clamp(x, held), any_order=True)
            axes = range(len(real.shape))
            return in_levels(real, axes, lambda level: (FLOAT32, folder), may_repeat=True)

        def code(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
            origin = anchor(FLOAT32) - cast(zero_point, FLOAT32)
            # The clamp turns NaN into the lowest code, and keeps the sum positive.
            return code_of(anchored_quotient(x, scale).at_least(0), origin, UINT8)

        low, high = bound(Expr.at_most), bound(Expr.at_least)
        scale = mapped(lambda a, b: select((b - a).equals(0), 1, (b - a) / 255), low, high)
        zero_point = mapped(lambda x, scale: code(-x, scale, literal(0, UINT8)), low, scale)
        codes = mapped(code, real, broadcast(scale, real.shape), broadcast(zero_point, real.shape))
        return [codes, scale, zero_point]
