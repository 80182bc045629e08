"""`dequantize`, `quantize` and `cast`."""

import marshal
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from sima_kernels import ops
from sima_kernels.errors import KernelError, invalid, translated
from sima_kernels.float_mode import in_default_mode
from sima_kernels.functions import eager
from sima_kernels.functions.eager import prepared_by, run, signed, tensor
from sima_kernels.ir.quantization import working_type
from sima_kernels.ir.tracer import Symbol, Tracer
from sima_kernels.ops.parameters.operands import operand
from sima_kernels.plan import Plan
from sima_kernels.spec.arrays import as_array
from sima_kernels.spec.dtypes import lookup
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.tensor import Traced, call, record, refuse_out, snapshot

_REMEMBERED_BYTES = 1 << 15
_PLAIN = frozenset((type(None), int, float, bool, str))
_ONE_FLOAT = {float, type(None)}
_FLOATS = frozenset(map(np.dtype, ["float32"]))
_CODES = frozenset(map(np.dtype, ["int8", "uint8", "int16", "uint16"]))
# By place among the options: the dtypes in which scales, zero points and a bias need no preparing.
_READY = {1: _FLOATS, 2: _FLOATS, 3: _CODES, 6: _FLOATS}
_MODULES: dict[str, Any] = {"dequant": ops.dequant, "quant": ops.quant}
_FIELDS = {op: tuple(module.Params.model_fields) for op, module in _MODULES.items()}


class _Given(Enum):
    AS_TENSOR = "the parameter is among the tensors"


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
    if (
        type(scale) is float
        and type(zero_point) is int
        and divisor is axis is block_size is bias is None
    ):
        return run(_DEQUANTIZE, (x,), out, (dtype, scale, None, zero_point))
    return _convert(_DEQUANTIZE, x, out, dtype, scale, divisor, zero_point, axis, block_size, bias)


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
    options = dtype, scale, multiplier, zero_point, axis, block_size, rounding, zero_point_first
    if axis is None and type(zero_point) is int and {type(scale), type(multiplier)} == _ONE_FLOAT:
        return run(_QUANTIZE, (x,), out, (*options, saturate))
    return _convert(_QUANTIZE, x, out, *options, saturate)


def cast(x: Any, dtype: Any, *, out: Any = None) -> Any:
    """The same numbers in another dtype: floats round once, and integers saturate."""
    if isinstance(x, Symbol):
        return x._record("cast", (x,), _name(dtype))
    return run(_CAST, (x,), out, (dtype,))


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
    in_order = _MODULES[op].Params.parameter_names
    traced = {name: fields[name] for name in in_order if isinstance(fields.get(name), Traced)}
    result, fields = _name(dtype), snapshot(fields)

    def build(spec: TensorSpec, *specs: TensorSpec) -> Plan:
        output = {"shape": spec.shape, "dtype": result}
        params = fields | dict(zip(traced, specs))
        return ops.PLANS[op].model_validate({"input": spec, "output": output, "params": params})

    return _as_array_type(record(build, x, *traced.values()))


def _convert(make: eager.Build, x: Any, out: Any, *options: Any) -> Any:
    """A conversion with array parameters. Those that a kernel reads well are passed as they are."""
    tensors, kept, key = [x], [*options], [*options]
    for k, option in enumerate(options):
        if type(option) in _PLAIN:
            continue
        if not isinstance(option, type) and hasattr(option, "__dlpack__"):
            option = as_array(option, "params")
            if option.size > 1 and option.dtype in _READY.get(k, ()):
                tensors.append(option)
                kept[k] = key[k] = _Given.AS_TENSOR
            elif option.nbytes <= _REMEMBERED_BYTES:
                key[k] = option.dtype, option.shape, option.tobytes()
            else:
                key[k] = option
        elif isinstance(option, list | tuple):
            numbers = len(option) <= 4096 and set(map(type, option)) <= {int, float}
            key[k] = marshal.dumps(list(option), 2) if numbers else []  # Unhashable: never kept.
        elif isinstance(option, TensorSpec):
            raise invalid("params", "a function takes values; a TensorSpec is for plans")
    key[-1] = signed(key[-1])
    try:
        return run(make, tuple(tensors), out, tuple(kept), tuple(key))
    except KernelError:
        make((tensor(x),), out, *options)  # Checking in Python can name the value at fault.
        raise


@in_default_mode
def _prepare(op: str, tensors: tuple[Any, ...], out: Any, dtype: Any, *values: Any) -> Any:
    """Check the parameters and pass them as inputs, so that a new scale needs no new plan."""
    (x, *ready), result = tensors, _name(dtype)
    fields = dict(zip(_FIELDS[op], values))
    given = dict(zip((name for name, value in fields.items() if value is _Given.AS_TENSOR), ready))
    if any(isinstance(each, Tracer) for each in (x, *values)):
        refuse_out(out)
        return _record(op, x, result, fields | given)
    with translated("x"):
        codes, real = map(lookup, (x.dtype, result) if op == "dequant" else (result, x.dtype))
    with translated("params"):
        params = _MODULES[op].Params(**fields | {k: TensorSpec.of(v) for k, v in given.items()})
        operands = {
            k: operand(k, v, codes, working_type(real))
            for k, v in params.given().items()
            if k not in given
        }
    offset = operands.get("zero_point")
    if offset is not None and offset.ndim == 0 and not any(offset.tobytes()):
        del operands["zero_point"]
    options = {name: value for name, value in params if name not in params.parameter_names}
    prepared = eager.prepare(_from_operands, (x, given | operands), out, op, result, options)
    return prepared._replace(operands=[*operands.values()])


def _from_operands(
    x: Traced, operands: dict[str, Traced], op: str, dtype: str, options: dict[str, Any]
) -> Traced:
    return _record(op, x, dtype, operands | options)


_DEQUANTIZE, _QUANTIZE = partial(_prepare, "dequant"), partial(_prepare, "quant")
_CAST = prepared_by(_cast)


@prepared_by
def _dynamic_quantize(x: Traced) -> Any:
    return call("dynamic_quantize", x)


def dynamic_quantize(x: Any, *, out: Any = None) -> Any:
    """ONNX's DynamicQuantizeLinear: uint8 codes, their scale and their zero point."""
    return run(_dynamic_quantize, (x,), out, ())
