"""ONNX's DynamicQuantizeLinear: uint8 codes, with the scale and zero point that span the data."""

from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir.casts import cast
from sima_kernels.ir.chunks import in_stages
from sima_kernels.ir.expr import Expr, literal, select
from sima_kernels.ir.index import Index, to_expr
from sima_kernels.ir.nest import Nest, Read, Use, broadcast, mapped, view
from sima_kernels.ir.quantization import to_code
from sima_kernels.ir.sums import combining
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

        def signed(at: Index, read: Read) -> Expr:
            return read(at[1:]) * to_expr(1 - 2 * at[0]).convert(FLOAT32)

        # The largest of x and of -x in one pass. Starting from 0 brings it into the range, and
        # the clamp skips NaN as ONNX Runtime does.
        both = Nest((2, *real.shape), FLOAT32, ((real, Use.ONCE),), signed, cost=1)
        largest = combining(literal(0, FLOAT32), lambda top, x: x.at_least(top), any_order=True)
        peaks = in_stages(both, range(1, len(both.shape)), lambda *stage: (FLOAT32, largest))
        high, depth = (view(peaks, (), lambda at, k=k: (k,)) for k in (0, 1))  # type: ignore[misc]

        def code(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
            return to_code(x / scale, zero_point, UINT8, "nearest_even", zero_point_first=False)

        scale = mapped(lambda a, b: select((a + b).equals(0), 1, (a + b) / 255), high, depth)
        zero_point = mapped(lambda x, scale: code(x, scale, literal(0, UINT8)), depth, scale)
        codes = mapped(code, real, broadcast(scale, real.shape), broadcast(zero_point, real.shape))
        return [codes, scale, zero_point]
