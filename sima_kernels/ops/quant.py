"""Real numbers to codes: `clamp(round(x / scale) + zero_point)`."""

from typing import Annotated, Any, ClassVar, Literal, get_args

from sima_kernels.errors import invalid
from sima_kernels.ir.casts import cast
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.nest import Nest
from sima_kernels.ir.quantization import to_code, to_small_float, working_type
from sima_kernels.ir.rounding import Rounding
from sima_kernels.ops.parameters import Parameter, ScaledConversion, ScaleParams
from sima_kernels.ops.parameters.operands import required_whole
from sima_kernels.ops.parameters.rules import is_whole
from sima_kernels.spec.dtypes import BOOL
from sima_kernels.spec.fields import Flag, Int, Positive, one_of
from sima_kernels.spec.tensor import TensorSpec


class Params(ScaleParams):
    """`scale` divides, as ONNX's does; `multiplier` is the number in a SiMa manifest."""

    alternatives: ClassVar = ("scale", "multiplier")
    parameter_names: ClassVar = ("scale", "multiplier", "zero_point")

    scale: Parameter | None = None
    multiplier: Parameter | None = None
    zero_point: Parameter = 0
    axis: Int | None = None
    block_size: Positive | None = None
    rounding: Annotated[Rounding, one_of("rounding", *get_args(Rounding))] = "nearest_even"
    zero_point_first: Flag = False
    saturate: Flag = True

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        offset = self.zero_point
        fractional = not isinstance(offset, TensorSpec) and not is_whole(offset)
        if fractional and not self.zero_point_first:
            raise invalid("zero_point", "is fractional, which needs zero_point_first=True")


class Plan(ScaledConversion):
    takes_lengths = True
    op: Literal["quant"] = "quant"
    output: TensorSpec
    params: Params

    def check(self) -> None:
        codes = self.output.type
        if self.input.type is BOOL:
            raise invalid("input.dtype", "is bool, but quant reads numbers; use cast")
        if codes is BOOL or (codes.is_float and codes.bits > 8):
            rule = "quant writes integers, and floats of up to 8 bits; use cast for others"
            raise invalid("output.dtype", f"is {codes}, but {rule}")
        if codes.is_float and self.params.rounding != "nearest_even":
            rule = f"{codes} is always rounded to nearest_even"
            raise invalid("params.rounding", f"is {self.params.rounding}, but {rule}")

    def lower(self, *inputs: Nest) -> list[Nest]:
        params, codes, precision = self.params, self.output.type, working_type(self.input.type)

        def formula(real: Expr, zero_point: Expr, **given: Expr) -> Expr:
            ((name, factor),) = given.items()
            real, factor = cast(real, precision), cast(factor, precision)
            scaled = real / factor if name == "scale" else real * factor
            if codes.is_float:
                return to_small_float(scaled, zero_point, codes, saturate=params.saturate)
            first = params.zero_point_first
            if isinstance(params.zero_point, TensorSpec) and zero_point.type.is_float and not first:
                zero_point = required_whole(zero_point)
            return to_code(scaled, zero_point, codes, params.rounding, zero_point_first=first)

        return self.scaled(inputs, codes, precision, formula)
