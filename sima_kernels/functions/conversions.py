"""`dequantize`, `quantize` and `cast`."""

import marshal
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from sima_kernels import ops
from sima_kernels.errors import translated
from sima_kernels.functions import eager
from sima_kernels.functions.eager import run_one, tensor
from sima_kernels.ir.function import Symbol, Tracer
from sima_kernels.ir.quantization import working_type
from sima_kernels.ops.parameters import in_precision, is_whole
from sima_kernels.plan import Plan
from sima_kernels.spec.dtypes import DType, lookup
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.tensor import Traced, call, record, refuse_out

_MODULES: dict[str, Any] = {"dequant": ops.dequant, "quant": ops.quant}
_FIELDS = {op: tuple(module.Params.model_fields) for op, module in _MODULES.items()}


def dequantize(
    x: Any,
    scale: Any = None,
    zero_point: Any = 0,
    *,
    dtype: Any = "float32",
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
    options = (dtype, scale, divisor, zero_point, axis, block_size, bias)
    if axis is None and bias is None and type(scale) is not ndarray:
        return run_one(_DEQUANTIZE, x, out, options)
    # == would take a bias of -0 for one of 0.
    key = (*map(_by_value, options), str(bias) if isinstance(bias, float | np.generic) else None)
    return run_one(_DEQUANTIZE, x, out, options, key)


def quantize(
    x: Any,
    scale: Any = None,
    zero_point: Any = 0,
    *,
    dtype: Any = "int8",
    multiplier: Any = None,
    axis: int | None = None,
    block_size: int | None = None,
    rounding: str = "nearest_even",
    zero_point_first: bool = False,
    saturate: bool = True,
    out: Any = None,
) -> Any:
    """`clamp(round(x / scale) + zero_point)`; see `ops.quant.Params`.

    >>> quantize(np.array([0.5, 1.5, 300], np.float32), 1.0)
    array([  0,   2, 127], dtype=int8)
    """
    options = (
        dtype,
        scale,
        multiplier,
        zero_point,
        axis,
        block_size,
        rounding,
        zero_point_first,
        saturate,
    )
    if axis is None and type(scale) is not ndarray:
        return run_one(_QUANTIZE, x, out, options)
    return run_one(_QUANTIZE, x, out, options, tuple(map(_by_value, options)))


def cast(x: Any, dtype: Any, *, out: Any = None) -> Any:
    """The same numbers in another dtype: floats round once, and integers saturate."""
    if isinstance(x, Symbol):
        return x._record("cast", (x,), _name(dtype))
    return run_one(_CAST, x, out, (dtype,))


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
    """Parameters that are traced become further inputs."""
    traced = {name: value for name, value in fields.items() if isinstance(value, Traced)}
    result = _name(dtype)

    def build(spec: TensorSpec, *specs: TensorSpec) -> Plan:
        output = {"shape": spec.shape, "dtype": result}
        params = fields | dict(zip(traced, specs))
        return ops.PLANS[op].model_validate({"input": spec, "output": output, "params": params})

    return _as_array_type(record(build, x, *traced.values()))


def _by_value(option: Any) -> Any:
    """What stands for a small array or a list of parameters in a cache key."""
    if type(option) is ndarray and option.nbytes <= eager.SHORTCUT_BYTES:
        return option.dtype, option.shape, option.tobytes()
    if type(option) is list and len(option) <= 4096 and set(map(type, option)) <= {int, float}:
        return marshal.dumps(option, 2)
    return option


def _prepare(op: str, x: Any, out: Any, dtype: Any, *values: Any) -> Any:
    """Check the parameters and pass them as inputs, so that a new scale needs no new plan."""
    fields, result = dict(zip(_FIELDS[op], values)), _name(dtype)
    if any(isinstance(each, Tracer) for each in (x, *values)):
        refuse_out(out)
        return _record(op, x, result, fields)
    with translated("x"):
        real = lookup(result if op == "dequant" else x.dtype)
    with translated("params"):
        params = _MODULES[op].Params(**fields)
        operands = {name: _operand(name, value, real) for name, value in params.given().items()}
    if operands["zero_point"].ndim == 0 and not operands["zero_point"]:
        del operands["zero_point"]
    options = {name: getattr(params, name) for name in fields if name not in params.parameter_names}
    prepared = eager.prepare(_from_operands, (x, operands), (op, result, options), out)
    return prepared._replace(operands=[*operands.values()])


_DEQUANTIZE, _QUANTIZE = partial(_prepare, "dequant"), partial(_prepare, "quant")
_CAST = eager.on_one(_cast)


def _from_operands(
    x: Traced, operands: dict[str, Traced], op: str, dtype: str, options: dict[str, Any]
) -> Traced:
    return _record(op, x, dtype, operands | options)


def _operand(name: str, value: Any, real: DType) -> Any:
    if name != "zero_point" or not is_whole(value):
        return in_precision(name, value, working_type(real))
    whole = np.asarray(value)
    if whole.dtype.kind != "f" and whole.itemsize <= 2:
        return whole
    small = not whole.size or (whole.min() >= -(1 << 15) and whole.max() < 1 << 15)
    return whole.astype(np.int16 if small else np.int32)


def _dynamic_quantize(x: Traced) -> Any:
    return call("dynamic_quantize", x)


def dynamic_quantize(x: Any, *, out: Any = None) -> Any:
    """ONNX's DynamicQuantizeLinear: uint8 codes, their scale and their zero point."""
    return eager.run(_dynamic_quantize, (tensor(x),), (), out)
