"""ONNX's DynamicQuantizeLinear: uint8 codes, with the scale and zero point that span the data."""

from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir.casts import cast
from sima_kernels.ir.expr import Expr, literal, select
from sima_kernels.ir.nest import Nest, broadcast, mapped
from sima_kernels.ir.quantization import to_code
from sima_kernels.ops.reduce import reduced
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
        low = high = Nest((), FLOAT32, element=lambda at: literal(0, FLOAT32))
        if real.elements:
            # The clamps bring 0 into the range, and skip NaN as ONNX Runtime does.
            axes = range(len(real.shape))
            low = reduced("min", mapped(lambda x: select(x < 0, x, 0), real), axes)
            high = reduced("max", mapped(lambda x: select(x > 0, x, 0), real), axes)

        def code(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
            return to_code(x / scale, zero_point, UINT8, "nearest_even", zero_point_first=False)

        scale = mapped(lambda low, high: select(low.equals(high), 1, (high - low) / 255), low, high)
        zero_point = mapped(lambda low, scale: code(-low, scale, literal(0, UINT8)), low, scale)
        codes = mapped(code, real, broadcast(scale, real.shape), broadcast(zero_point, real.shape))
        return [codes, scale, zero_point]
