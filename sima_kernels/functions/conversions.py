"""`dequantize`, `quantize` and `cast`."""

from typing import Any

import numpy as np
from numpy import generic, ndarray

from sima_kernels import ops
from sima_kernels.errors import KernelError, invalid, translated
from sima_kernels.float_mode import in_default_mode
from sima_kernels.functions.eager import (
    Function,
    prepare,
    prepared_by,
    single_op,
    tensor,
)
from sima_kernels.ir.quantization import working_type
from sima_kernels.ir.rounding import Rounding
from sima_kernels.ir.tracer import Symbol, Tracer
from sima_kernels.ops.parameters import ScaleParams
from sima_kernels.ops.parameters.field import read_values
from sima_kernels.ops.parameters.operands import is_operand, operand
from sima_kernels.ops.parameters.rules import check_values
from sima_kernels.plan import Plan
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import INT16, INT32, DType, DTypeLike, lookup
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.leaves import from_typed, snapshot
from sima_kernels.trace.nodes import Value
from sima_kernels.trace.numbers import Number, as_input, is_variable, need_value
from sima_kernels.trace.tensor import Traced, call, record, refuse_out

_AS_THEY_ARE = frozenset((int, float, list, type(None)))
_NUMPY_NUMBERS = frozenset((np.float32, np.float64, np.int8, np.uint8, np.int32, np.int64))
# A smaller array is converted once, and known again by its bytes. The cache keeps a copy of each.
_REMEMBERED_BYTES = 1 << 15
# A kernel checks and converts larger arrays of these as it reads them. NumPy converts any others.
_KERNEL_CONVERTS = frozenset(
    map(np.dtype, "float16 float32 float64 int8 uint8 int16 uint16 int32 uint32 int64".split())  # noqa: SIM905
)
_PARAMS: dict[str, type[ScaleParams]] = {"dequant": ops.dequant.Params, "quant": ops.quant.Params}
_DYNAMIC_QUANTIZE = single_op("dynamic_quantize")


class _AsTensor:
    """Stands for a parameter that is the next of the tensors."""


def dequantize(
    x: Any,
    scale: Any = None,
    zero_point: Any = 0,
    *,
    dtype: "DTypeLike" = "float32",
    divisor: Any = None,
    axis: int | None = None,
    block_size: int | None = None,
    bias: Any = None,
    out: Any = None,
) -> Any:
    """`(x - zero_point) * scale + bias`; see `ops.dequant.Params`.

    >>> dequantize(np.array([0, 128, 255], np.uint8), 0.5, 128)
    array([-64. ,   0. ,  63.5], dtype=float32)
    """
    is_plain = divisor is bias is axis is block_size is None
    if is_plain and type(scale) is float and type(zero_point) is int:
        # A scale of 0 or NaN, which `==` would confuse, is refused.
        return _DEQUANTIZE.run((x,), out, (dtype, scale, zero_point), True)
    parameters = {"scale": scale, "zero_point": zero_point, "divisor": divisor, "bias": bias}
    return _convert(_DEQUANTIZE, x, out, dtype, parameters, axis, block_size)


def _dequantize(
    tensors: tuple[Any, ...],
    out: Any,
    dtype: Any,
    scale: Any,
    zero_point: Any,
    divisor: Any = None,
    bias: Any = None,
    axis: int | None = None,
    block_size: int | None = None,
) -> Any:
    parameters = {"scale": scale, "zero_point": zero_point, "divisor": divisor, "bias": bias}
    return _prepare("dequant", tensors, out, dtype, parameters, axis=axis, block_size=block_size)


def quantize(
    x: Any,
    scale: Any = None,
    zero_point: Any = 0,
    *,
    dtype: "DTypeLike" = "int8",
    multiplier: Any = None,
    axis: int | None = None,
    block_size: int | None = None,
    rounding: Rounding = "nearest_even",
    zero_point_first: bool = False,
    saturate: bool = True,
    limits: tuple[int, int] | None = None,
    precision: ops.quant.Precision | None = None,
    out: Any = None,
) -> Any:
    """`clamp(round(x / scale) + zero_point)`; see `ops.quant.Params`.

    >>> quantize(np.array([0.5, 1.5, 300], np.float32), 1.0)
    array([  0,   2, 127], dtype=int8)
    """
    settings = axis, block_size, rounding, zero_point_first, saturate, limits, precision
    has_one_float = type(multiplier if scale is None else scale) is float
    if has_one_float and type(zero_point) is int and (scale is None or multiplier is None):
        has_flags = type(zero_point_first) is type(saturate) is bool
        has_plain_limits = limits is None or (
            type(limits) is tuple and len(limits) == 2 and type(limits[0]) is type(limits[1]) is int
        )
        is_key = has_flags and has_plain_limits and axis is block_size is None
        return _QUANTIZE.run((x,), out, (dtype, scale, zero_point, multiplier, *settings), is_key)
    parameters = {"scale": scale, "zero_point": zero_point, "multiplier": multiplier}
    return _convert(_QUANTIZE, x, out, dtype, parameters, *settings)


def _quantize(
    tensors: tuple[Any, ...],
    out: Any,
    dtype: Any,
    scale: Any,
    zero_point: Any,
    multiplier: Any,
    axis: int | None,
    block_size: int | None,
    rounding: str,
    zero_point_first: bool,
    saturate: bool,
    limits: tuple[int, int] | None,
    precision: str | None,
) -> Any:
    return _prepare(
        "quant",
        tensors,
        out,
        dtype,
        {"scale": scale, "zero_point": zero_point, "multiplier": multiplier},
        axis=axis,
        block_size=block_size,
        rounding=rounding,
        zero_point_first=zero_point_first,
        saturate=saturate,
        limits=limits,
        precision=precision,
    )


def cast(x: Any, dtype: "DTypeLike", *, out: Any = None) -> Any:
    """The same numbers in another dtype: floats round once, and integers saturate."""
    if isinstance(x, Symbol):
        return x._record("cast", (x,), _name(dtype))
    return _CAST.run((x,), out, (dtype,))


def _name(dtype: Any) -> str:
    with translated("dtype"):
        return lookup(dtype).name


def _as_array_type(value: Traced) -> Traced:
    """uint3, uint5 and uint6 values as the uint8 that their arrays are."""
    held = value.dtype.name
    return value if held == value.spec.dtype else call("cast", value, to=held)


def _cast(x: Traced, dtype: Any) -> Traced:
    return _as_array_type(call("cast", x, to=_name(dtype)))


def _record(op: str, x: Any, dtype: Any, fields: dict[str, Any]) -> Traced:
    """Parameters that are traced become further inputs, in the order that the plan takes them."""
    in_order = _PARAMS[op].parameter_names
    if variable := [name for name in in_order if is_variable(fields.get(name))]:
        codes, real = _codes_and_real(op, x, dtype)
        fields = fields | {name: _as_input(name, fields[name], codes, real) for name in variable}
    traced = {name: fields[name] for name in in_order if isinstance(fields.get(name), Traced)}
    result, fields = _name(dtype), snapshot(fields)

    def build(spec: TensorSpec, *specs: TensorSpec) -> Plan:
        output = {"shape": spec.shape, "dtype": result}
        params = fields | dict(zip(traced, specs))
        return ops.PLANS[op].model_validate({"input": spec, "output": output, "params": params})

    return _as_array_type(record(build, x, *traced.values()))


def _codes_and_real(op: str, x: Any, dtype: Any) -> tuple[DType, DType]:
    given, result = lookup(x.dtype), lookup(dtype)
    return (given, result) if op == "dequant" else (result, given)


def _as_input(name: str, number: Number, codes: DType, real: DType) -> Traced:
    """An unusual value gets a plan of its own, which refuses it if it must."""
    if name == "zero_point":
        if codes.is_float:
            need_value(number)
        return Traced(as_input(number, INT16 if codes.bits < 16 else INT32))
    precision = working_type(real)
    least = 0 if name == "bias" else float(np.finfo(precision.numpy).tiny)
    return Traced(as_input(number, precision, lambda value: least <= abs(value) <= precision.max))


def _convert(
    function: Function, x: Any, out: Any, dtype: Any, parameters: dict[str, Any], *settings: Any
) -> Any:
    """A conversion with any parameters. Arrays that a kernel reads well are passed as they are."""
    tensors, options, is_remembered = [x], [dtype], True
    for name, value in parameters.items():
        if type(value) in _NUMPY_NUMBERS:  # Only its value matters.
            value = value.item()
        elif type(value) not in _AS_THEY_ARE and not isinstance(value, generic):
            value = value if type(value) is ndarray else _as_parameter(name, value)
            if type(value) is ndarray:
                is_large = value.nbytes > _REMEMBERED_BYTES
                is_read_well = value.size > 1 and is_operand(name, value.dtype)
                if is_read_well or (is_large and _kernel_converts(value, x)):
                    tensors.append(value)
                    value = _AsTensor
                elif is_large:
                    is_remembered = False
        options.append(value)
    try:
        run = function.run if is_remembered else function.run_once
        return run(tuple(tensors), out, (*options, *settings))
    except KernelError as error:
        if error.field.startswith("params") and not isinstance(x, Tracer):
            # A plan with the values in it can name the one at fault, which a kernel cannot.
            stand_in = Traced(Value(TensorSpec.of(tensor(x))))
            function.make((stand_in,), None, dtype, *parameters.values(), *settings)
        raise


def _kernel_converts(parameter: Array, x: Any) -> bool:
    """A kernel checks only the values that it reads, and for an empty input it reads none."""
    return parameter.dtype in _KERNEL_CONVERTS and (isinstance(x, Tracer) or tensor(x).size > 0)


def _as_parameter(name: str, value: Any) -> Any:
    if isinstance(value, Tracer):
        return value
    if isinstance(value, TensorSpec | dict):
        raise invalid(f"params.{name}", "a function takes values; a TensorSpec is for plans")
    with translated("params", name):
        array = from_typed(value)
    return value if array is None else array


@in_default_mode
def _prepare(
    op: str,
    tensors: tuple[Any, ...],
    out: Any,
    dtype: Any,
    parameters: dict[str, Any],
    **settings: Any,
) -> Any:
    """Outside a trace every parameter is an input, so that a new value needs no new plan."""
    (x, *rest), result = tensors, _name(dtype)
    passed = dict(zip((name for name in parameters if parameters[name] is _AsTensor), rest))
    if any(isinstance(each, Tracer) for each in (x, *parameters.values(), *settings.values())):
        refuse_out(out)
        return _record(op, x, result, parameters | passed | settings)
    with translated("x"):
        codes, real = _codes_and_real(op, x, result)
    converted = {}
    for name, value in parameters.items():
        if name in passed or (value is None and name != "zero_point"):
            continue
        with translated("params", name):
            values = read_values(value)
        with translated("params"):
            check_values(name, values, may_be_zero=_PARAMS[op].may_be_zero(name, np.ndim(values)))
            converted[name] = operand(name, values, codes, working_type(real))
    offset = converted.get("zero_point")
    if offset is not None and offset.ndim == 0 and not any(offset.tobytes()):
        del converted["zero_point"]  # The plan's own default, which costs nothing.
    prepared = prepare(_from_operands, (x, passed | converted), out, op, result, settings)
    return prepared._replace(operands=[*converted.values()])


def _from_operands(
    x: Traced, operands: dict[str, Traced], op: str, dtype: str, options: dict[str, Any]
) -> Traced:
    return _record(op, x, dtype, operands | options)


_CAST, _DEQUANTIZE, _QUANTIZE = prepared_by(_cast), Function(_dequantize), Function(_quantize)


def dynamic_quantize(x: Any, *, out: Any = None) -> Any:
    """ONNX's DynamicQuantizeLinear: uint8 codes, their scale and their zero point."""
    return _DYNAMIC_QUANTIZE.run((x,), out, ())
