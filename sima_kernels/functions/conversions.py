"""`dequantize`, `quantize` and `cast`."""

from typing import Any

import numpy as np
from numpy import ndarray

from sima_kernels import ops
from sima_kernels.errors import translated
from sima_kernels.functions import eager
from sima_kernels.functions.eager import tensor
from sima_kernels.ir.function import Symbol
from sima_kernels.ir.quantization import working_type
from sima_kernels.ops.parameters import in_precision, is_whole
from sima_kernels.plan import Plan
from sima_kernels.spec.dtypes import DType, lookup
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.jitting import Cache, Compiled
from sima_kernels.trace.tensor import Traced, call, record, refuse_out
from sima_kernels.trace.trees import flatten

# Parameter arrays up to this size are recognised by value; larger ones are checked on every call.
_REMEMBERED_BYTES = 1 << 15
_MODULES: dict[str, Any] = {"dequant": ops.dequant, "quant": ops.quant}
_FIELDS = {op: tuple(module.Params.model_fields) for op, module in _MODULES.items()}
_prepared: Cache[tuple[Compiled, list[Any]]] = Cache()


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
    return _convert("dequant", x, dtype, (scale, divisor, zero_point, axis, block_size, bias), out)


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
    values = (scale, multiplier, zero_point, axis, block_size, rounding, zero_point_first, saturate)
    return _convert("quant", x, dtype, values, out)


def cast(x: Any, dtype: Any, *, out: Any = None) -> Any:
    """The same numbers in another dtype: floats round once, and integers saturate."""
    if isinstance(x, Symbol):
        return x._record("cast", (x,), _name(dtype))
    return eager.run(_cast, (tensor(x),), (dtype,), out)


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


def _convert(op: str, x: Any, dtype: Any, values: tuple[Any, ...], out: Any) -> Any:
    x = x if type(x) is ndarray else tensor(x)
    key: list[Any] = [op]
    arrays: list[Any] = []
    if not flatten((x, out, dtype, *values), key, arrays):
        refuse_out(out)
        return _record(op, x, dtype, dict(zip(_FIELDS[op], values)))
    tensors = 1 if out is None else 2
    remembered = True
    for array in arrays[tensors:]:
        remembered &= array.nbytes <= _REMEMBERED_BYTES
        key.append(remembered and array.tobytes())
    entry = _prepared.entries.get(tuple(key)) if remembered else None
    if entry is None:
        entry = _prepare(op, x, _name(dtype), dict(zip(_FIELDS[op], values)), out)
        if remembered:
            _prepared.add(tuple(key), entry)
    return entry[0]([x, *entry[1], *arrays[1:tensors]])


def _prepare(
    op: str, x: Any, dtype: str, fields: dict[str, Any], out: Any
) -> tuple[Compiled, list[Any]]:
    """Check the parameters and pass them as inputs, so that a new scale needs no new plan."""
    with translated("x"):
        real = lookup(dtype if op == "dequant" else x.dtype)
    with translated("params"):
        params = _MODULES[op].Params(**fields)
        operands = {name: _operand(name, value, real) for name, value in params.given().items()}
    if not operands["zero_point"].any() and operands["zero_point"].ndim == 0:
        del operands["zero_point"]
    options = {name: getattr(params, name) for name in fields if name not in params.parameter_names}
    return eager.compiled_for(_from_operands, (x, operands), (op, dtype, options), out), [
        *operands.values()
    ]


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
