"""Real numbers to codes: `clamp(round(x / scale) + zero_point)`."""

from math import inf, prod
from typing import Annotated, Any, ClassVar, Literal, get_args

import numpy as np
from pydantic import BeforeValidator

from sima_kernels.errors import invalid
from sima_kernels.ir.casts import cast
from sima_kernels.ir.expr import Expr, checked
from sima_kernels.ir.nest import Nest
from sima_kernels.ir.quantization import limited, to_code, to_small_float, working_type
from sima_kernels.ir.rounding import Rounding
from sima_kernels.ops.parameters import Parameter, ScaledConversion, ScaleParams
from sima_kernels.ops.parameters.conversion import count_of
from sima_kernels.ops.parameters.operands import required_whole
from sima_kernels.ops.parameters.rules import failed_check, is_whole, refuse_where
from sima_kernels.plan import resolve_axis
from sima_kernels.spec.dtypes import BOOL, DTYPES
from sima_kernels.spec.fields import Flag, Int, Positive, one_of, ordered
from sima_kernels.spec.tensor import TensorSpec

Precision = Literal["float16", "bfloat16"]


class Params(ScaleParams):
    """`scale` divides, as ONNX's does; `multiplier` is the number in a SiMa manifest.

    `limits` are the lowest and highest code. `precision` is a narrower type in which to scale.
    """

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
    limits: Annotated[tuple[Int, Int], BeforeValidator(ordered)] | None = None
    precision: Annotated[Precision, one_of("precision", *get_args(Precision))] | None = None

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        offset = self.zero_point
        fractional = not isinstance(offset, TensorSpec) and not is_whole(offset)
        if fractional and not self.zero_point_first:
            raise invalid("zero_point", "is fractional, which needs zero_point_first=True")
        if self.limits is not None and self.limits[0] > self.limits[1]:
            raise invalid("limits", f"{self.limits} must be the lowest code, then the highest")
        name = "multiplier" if self.scale is None else "scale"
        if self.precision and not isinstance(factor := getattr(self, name), TensorSpec):
            with np.errstate(over="ignore", under="ignore"):
                narrow = np.float32(factor).astype(DTYPES[self.precision].numpy)
            is_lost = np.isinf(narrow) | (narrow == 0)
            refuse_where(name, factor, is_lost, f"overflows or vanishes in {self.precision}")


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
        if (limits := self.params.limits) is not None:
            if codes.is_float:
                raise invalid("params.limits", f"are for integer codes, but the output is {codes}")
            if limits[0] < codes.min or limits[1] > codes.max:
                rule = f"lie within the range of {codes}, {codes.min} to {codes.max}"
                raise invalid("params.limits", f"{limits} must {rule}")

    def lower(self, *inputs: Nest) -> list[Nest]:
        params, codes, precision = self.params, self.output.type, working_type(self.input.type)

        def rounded(value: Expr) -> Expr:
            narrow = cast(value, DTYPES[params.precision]) if params.precision else value
            return cast(narrow, precision)

        def formula(real: Expr, zero_point: Expr, **given: Expr) -> Expr:
            ((name, factor),) = given.items()
            real, factor = rounded(real), rounded(cast(factor, precision))
            if params.precision and name in self.run_time_parameters:
                fits = (abs(factor) > 0) & (abs(factor) <= precision.max)
                rule = f"be finite in {params.precision}, and not 0"
                factor = checked(factor, fits, failed_check(name, rule))
            scaled = rounded(real / factor if name == "scale" else real * factor)
            if codes.is_float:
                return to_small_float(scaled, zero_point, codes, saturate=params.saturate)
            first = params.zero_point_first
            if isinstance(params.zero_point, TensorSpec) and zero_point.type.is_float and not first:
                zero_point = required_whole(zero_point)
            code = to_code(
                scaled,
                zero_point,
                codes,
                params.rounding,
                zero_point_first=first,
                run=self._run(),
            )
            return code if params.limits is None else limited(code, *params.limits)

        return self.scaled(inputs, codes, precision, formula)

    def _run(self) -> float:
        """How many values in a row, in row-major order, have the same parameters."""
        shape, axis, block = self.input.shape, self.params.axis, self.params.block_size
        if axis is None or all(count_of(each) == 1 for each in self.params.given().values()):
            return inf
        extent, *later = shape[resolve_axis(axis, len(shape)) :]
        if block is None:
            return prod(later)
        # A block's parameters change along every other axis.
        return min(block, extent) if prod(later) == 1 else 1
