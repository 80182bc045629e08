"""Dequant, quant and cast between any two layouts."""

from functools import partial
from importlib import import_module

import ml_dtypes
import numpy as np

import sima_kernels as sk

from .. import peers
from ..conversion import Conversion
from ..job import Job, integer_range, random_values, spec
from ..peers import node
from ..storage import Packed, storage

USUAL_TYPES = {
    "dequant": ("int8", "float32"),
    "quant": ("float32", "int8"),
    "cast": ("float32", "bfloat16"),
}
FUNCTIONS = {"dequant": "dequantize", "quant": "quantize", "cast": "cast"}


def _draw_params(op, shape, codes, axis, block, form):
    """The fields of `Params`. `form` is scale, divisor, multiplier, or bias for MLX's affine."""
    if op == "cast":
        return {}
    rng = np.random.default_rng(1)
    size = () if axis is None else shape[axis]
    if block:
        size = list(shape)
        size[axis] //= block
    low, high = integer_range(codes) if "int" in codes else (0, 0)
    scale = np.float32(rng.uniform(0.5, 1.5, size) * (0.05 if high > 15 else 0.9))
    if codes == "float4_e2m1fn":
        scale = np.exp2(np.round(np.log2(scale)))  # as in mxfp4
    params = {"scale": scale} if form in ("scale", "bias") else {form: 1 / scale}
    if form == "bias":
        params["bias"] = np.float32(rng.normal(size=size))
    elif "int" in codes:
        middle = 0 if low else min(high // 2, 100)
        params["zero_point"] = np.int32(middle + rng.choice([-1, 1], size))
    if axis is None:
        return {key: value.item() for key, value in params.items()}
    return params | {"axis": axis} | ({"block_size": block} if block else {})


def _work_type(op, source, target):
    if op == "cast" and (source.dtype.kind in "iu" or "float" in target.name):
        narrow_float = source.name.startswith("float") and source.dtype.itemsize == 1
        return np.dtype("float32") if narrow_float else source.dtype
    wide = target.name if op == "dequant" else source.name
    return np.dtype("float64" if wide == "float64" else "float32")


def conversion(op, source, target, params):
    work, split = _work_type(op, source, target), list(source.shape)
    axis, block = params.get("axis"), params.get("block_size")
    axis = axis if axis is None else axis % len(split)
    if block:
        split[axis : axis + 1] = [split[axis] // block, block]

    def step(name, field):
        if field not in params:
            return []
        value = np.asarray(params[field], work)
        if block:
            value = np.expand_dims(value, axis + 1)
        elif value.ndim:
            value = value.reshape(-1, *[1] * (len(split) - 1 - axis))
        return [(name, value)]

    if "int" in target.name:
        low, high = integer_range(target.name)
    else:
        high = float(ml_dtypes.finfo(target.dtype).max)
        low = -high
    if work.kind in "iu":
        least, most = integer_range(work)
        low, high = max(low, least), min(high, most)

    if op == "dequant":
        arithmetic = step("subtract", "zero_point") + step("multiply", "scale")
        arithmetic += step("divide", "divisor") + step("add", "bias")
    else:
        arithmetic = step("divide", "scale") + step("multiply", "multiplier")
        shift = step("add", "zero_point")
        if shift:
            first = params.get("zero_point_first")
            arithmetic += [*shift, ("round",)] if first else [("round",), *shift]
        if op == "quant" or ("int" in target.name and source.name != target.name):
            arithmetic.append(("clip", np.asarray(low, work), np.asarray(high, work)))
    return Conversion(source, target, work, arithmetic, tuple(split))


def plan(op, source, target, params, **more):
    module = import_module(f"sima_kernels.ops.{op}")
    given = {"params": module.Params(**params)} if params else {}
    return module.Plan(input=spec(source, **more), output=spec(target), **given)


def _torch_quantized(op, codes, scale, zero_point, axis, torch, x):
    if axis is None:
        rest = (float(scale), int(zero_point))
        wrap, quantize = torch._make_per_tensor_quantized_tensor, torch.quantize_per_tensor
    else:
        rest = (torch.tensor(scale).double(), torch.tensor(zero_point).long(), axis % x.ndim)
        wrap, quantize = torch._make_per_channel_quantized_tensor, torch.quantize_per_channel
    if op == "dequant":
        return wrap(x, *rest).dequantize
    return partial(quantize, x, *rest, getattr(torch, f"q{codes}"))


def _onnx_nodes(op, work, params, scale):
    source, target = work.source, work.target
    if op == "cast":
        return [_onnx_cast(target.name)] if "float" in target.name else []
    codes = (source if op == "dequant" else target).name
    lacking = codes in ("float4_e2m1fn", "int32") or work.work != np.float32 or "bias" in params
    if lacking:
        return []
    zero_point = np.broadcast_to(params.get("zero_point", 0), scale.shape).astype(codes)
    attributes = {key: params[key] for key in ("axis", "block_size") if key in params}
    if op == "dequant":
        after = [_onnx_cast(target.name)] * (target.name != "float32")
        return [node("DequantizeLinear", scale, zero_point, **attributes), *after]
    before = [_onnx_cast("float32")] * (source.name != "float32")
    return [*before, node("QuantizeLinear", scale, zero_point, **attributes)]


def _onnx_cast(dtype):
    return node("Cast", to=np.dtype(dtype))


def _mlx_blocks(source, params):
    """MLX's own decoder, for the block formats that it has."""
    block, scale = params.get("block_size"), params.get("scale")
    if len(source.shape) < 2 or params.get("axis") != -1 or block not in (32, 64, 128):
        return []
    if source.name in ("uint2", "uint4") and "bias" in params:
        arrays, mode = (scale, params["bias"]), "affine"
    elif source.name == "float4_e2m1fn" and block == 32 and scale is not None:
        arrays, mode = ((np.log2(scale) + 127).astype(np.uint8),), "mxfp4"
    else:
        return []

    def recipe(mx, stored, *arrays):
        words = stored.view(mx.uint32).reshape(*source.shape[:-1], -1)
        options = {"group_size": block, "bits": source.bits, "mode": mode, "dtype": mx.float32}
        return mx.dequantize(words, *arrays, **options)

    return peers.mlx(recipe, arrays, "quantized")


def _peers(op, work, params):
    source, target = work.source, work.target
    sides, names = (source, target), {source.name, target.name}
    packed = any(isinstance(side, Packed) for side in sides)
    found = [peers.numpy(work.numpy), peers.jax(work.jax, work.arrays)]
    if source.strided and not source.dense:
        found.append(peers.numpy(partial(work.numpy, staged=True), "staged"))
    if not packed and source.planes == target.planes == 1:
        found.append(peers.torch(work.torch))
    # Between equal types MLX returns a view and writes nothing.
    if source.strided and target.dense and "float8_e5m2" not in names and len(names) > 1:
        found += peers.mlx(work.mlx, work.arrays)
        if not source.dense:
            found += peers.mlx(work.mlx, work.arrays, "staged", is_staged=True)
    if op == "dequant" and target.dense and target.name == "float32":
        found += _mlx_blocks(source, params)

    inverse = params.get("divisor", params.get("multiplier", 1))
    scale = np.asarray(params.get("scale", 1 / np.float32(inverse)), np.float32)
    plain = all(side.dense or isinstance(side, Packed) for side in sides)
    nodes = _onnx_nodes(op, work, params, scale)
    if nodes and (plain or (source.strided and target.dense)):
        found.append(peers.onnxruntime(*nodes))
    simple = "zero_point" in params and "block_size" not in params
    if plain and simple and names in ({"float32", "int8"}, {"float32", "uint8"}):
        codes = (names - {"float32"}).pop()
        given = (op, codes, scale, params["zero_point"], params.get("axis"))
        found.append(peers.torch_quantized(partial(_torch_quantized, *given)))
    return found


def job(
    op,
    shape,
    dtype=None,
    to=None,
    source="dense",
    target="dense",
    axis=None,
    block=None,
    form="scale",
):
    """`source` and `target` are layouts; `block` must divide the extent of `axis`."""
    dtype, to = dtype or USUAL_TYPES[op][0], to or USUAL_TYPES[op][1]
    source, target = storage(source, shape, dtype), storage(target, shape, to)
    params = _draw_params(op, shape, dtype if op == "dequant" else to, axis, block, form)
    work = conversion(op, source, target, params)
    # Wider integers would overflow an 8-bit float, which each library treats in its own way.
    small = "int" in dtype and to.startswith("float8")
    stored = source.write(random_values(shape, "int8" if small else dtype))
    on_arrays = source.strided and target.dense
    return Job(
        sources=[source],
        targets=[target],
        inputs=[stored],
        expected=[target.read(work.apply(stored))],
        peers=_peers(op, work, params),
        function=partial(getattr(sk, FUNCTIONS[op]), dtype=to, **params) if on_arrays else None,
        plan=plan(op, source, target, params),
        conversion=work,
    )
