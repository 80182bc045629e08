"""ONNX's ops as functions of traced values, for the nodes between an edge and its codes.

Each takes the node and its inputs: traced values, arrays for constants, and None for one left out.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from math import prod
from typing import Any, TypeAlias

import numpy as np

from sima_kernels.errors import invalid
from sima_kernels.functions.elementwise import sigmoid
from sima_kernels.functions.folds import dot, softmax
from sima_kernels.functions.images import resize
from sima_kernels.functions.movement import broadcast, pad, take
from sima_kernels.functions.selection import top_k
from sima_kernels.importers.onnx_model.graph import STANDARD_DOMAINS, Node
from sima_kernels.importers.onnx_model.pooling import average_pool, max_pool
from sima_kernels.importers.onnx_model.tensors import Shape, dtype_name
from sima_kernels.plan import resolve_axis
from sima_kernels.spec.dtypes import lookup
from sima_kernels.trace.tensor import Traced

# A traced value or an array, which have the same operators.
Operand: TypeAlias = Any

# Ops whose results are elements of their first input, and perhaps padding.
MOVES = (
    *("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile"),
    *("Slice", "Split", "Gather", "Pad", "DepthToSpace", "SpaceToDepth"),
)
# Before this opset, Softmax joins its axis with all later ones.
_OPSET_OF_ONE_AXIS = 13


def has(node: Node) -> bool:
    return node.proto.domain in STANDARD_DOMAINS and (node.op in _OPS or node.op in SHAPED)


def computes(node: Node) -> bool:
    """Whether a node does arithmetic, which ONNX Runtime does in float32 for float16 too."""
    return has(node) and node.op not in (*MOVES, "Cast", "Concat")


def apply(node: Node, operands: Sequence[Operand], shape: Shape | None) -> Sequence[Traced]:
    """The node's results, with float16 perhaps still unrounded. `shape` is for `SHAPED` ops."""
    if computes(node):
        operands = [None if x is None else _widened(x) for x in operands]
    if shape is not None:
        return [SHAPED[node.op](node, shape, *operands)]
    results = _OPS[node.op](node, *operands)
    return results if isinstance(results, list) else [results]


def _widened(x: Operand) -> Operand:
    return x.astype("float32") if x.dtype == np.float16 else x


def _require(is_met: object, attribute: str, rule: str) -> None:
    if not is_met:
        raise invalid(attribute, rule)


def _setting(node: Node, name: str, given: Operand, default: Any = None) -> Any:
    """Numbers that are an input in later opsets, and an attribute in earlier ones."""
    _require(not isinstance(given, Traced), name, "must be a constant")
    return node.get(name, default) if given is None else given.tolist()


def _cast(node: Node, x: Operand) -> Operand:
    to = lookup(dtype_name(node.get("to")))
    _require(
        to.bits >= 16 or (to.bits >= 8 and not to.is_float) or to.name == "bool", "to", f"is {to}"
    )
    return x if (x.dtype, to.name) == (np.float32, "float16") else x.astype(to.name)


def _slice(
    node: Node,
    x: Operand,
    starts: Operand = None,
    ends: Operand = None,
    axes: Operand = None,
    steps: Operand = None,
) -> Operand:
    starts, ends = _setting(node, "starts", starts), _setting(node, "ends", ends)
    axes = _setting(node, "axes", axes, range(len(starts)))
    steps = _setting(node, "steps", steps, [1] * len(starts))
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps):
        extent = x.shape[axis]
        start, end = min(max(start, -extent), extent), min(max(end, -extent - 1), extent)
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def _split(node: Node, x: Operand, sizes: Operand = None) -> list[Operand]:
    axis, count = resolve_axis(node.get("axis", 0), x.ndim), len(node.outputs)
    sizes = _setting(node, "split", sizes) or [-(-x.shape[axis] // count)] * count
    before = (slice(None),) * axis
    return [x[(*before, slice(*ends))] for ends in pairwise(accumulate(sizes, initial=0))]


def _pad(
    node: Node, x: Operand, pads: Operand = None, value: Operand = None, axes: Operand = None
) -> Operand:
    pads, axes = _setting(node, "pads", pads), _setting(node, "axes", axes, range(x.ndim))
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        widths[axis] = before, after
    mode = node.get("mode", "constant")
    if mode in ("constant", "edge"):
        return pad(x, widths, mode=mode, value=np.ravel(_setting(node, "value", value, 0)).item())
    _require(min(pads) >= 0, "pads", "must be 0 or more")
    return np.pad(x, widths, mode)


def _depth_to_space(node: Node, shape: Shape, x: Operand) -> Operand:
    (batch, _, height, width), block = x.shape, node.get("blocksize")
    if node.get("mode", "DCR") == "DCR":
        parts = x.reshape(batch, block, block, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        parts = x.reshape(batch, -1, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return parts.reshape(shape)


def _space_to_depth(node: Node, shape: Shape, x: Operand) -> Operand:
    _require(node.get("mode", "DCR") == "DCR", "mode", "must be DCR")
    (batch, channels, height, _), block = x.shape, node.get("blocksize")
    parts = x.reshape(batch, channels, height // block, block, -1, block)
    return parts.transpose(0, 3, 5, 1, 2, 4).reshape(shape)


def _resize(node: Node, shape: Shape, x: Operand, *settings: Operand) -> Operand:
    """Enlarging by whole factors, on which every library that centres its pixels agrees."""
    _require(all(new % old == 0 for new, old in zip(shape, x.shape)), "scales", "must be whole")
    scales = _setting(node, "scales", settings[1] if len(settings) > 1 else None)
    _require(settings[1:], "opset", "must be 11 or later")
    _require(all(scale % 1 == 0 for scale in scales or ()), "scales", "must be whole")
    mode = node.get("mode", "nearest")
    coordinates = node.get("coordinate_transformation_mode", "half_pixel")
    is_centred = coordinates in ("half_pixel", "pytorch_half_pixel")
    axes = [axis for axis in range(x.ndim) if shape[axis] != x.shape[axis]]
    if mode == "linear" and is_centred and len(axes) == 2:
        # ONNX Runtime truncates where `resize` rounds, so the two would differ by whole steps.
        _require(lookup(x.dtype).is_float, "mode", "is linear, which needs floats")
        return resize(x, [shape[axis] for axis in axes], axes=axes)
    rounding = node.get("nearest_mode", "round_prefer_floor")
    repeats = (coordinates, rounding) == ("asymmetric", "floor") or (
        is_centred and rounding.startswith("round")
    )
    _require(mode == "nearest" and repeats, "mode", f"is {mode} with {coordinates} coordinates")
    for axis in axes:
        x = take(x, np.arange(shape[axis]) // (shape[axis] // x.shape[axis]), axis)
    return x


def _divide(node: Node, a: Operand, b: Operand) -> Operand:
    """Integers are divided toward zero."""
    return a / b if lookup(a.dtype).is_float else (a - np.fmod(a, b)) // b


def _clip(node: Node, x: Operand, low: Operand = None, high: Operand = None) -> Operand:
    low, high = node.get("min") if low is None else low, node.get("max") if high is None else high
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _hard_sigmoid(x: Operand, alpha: float, beta: float) -> Operand:
    return (x * alpha + beta).clip(0, 1)


def _batch_normalization(node: Node, x: Operand, *constants: Operand) -> Operand:
    _require(not any(node.outputs[1:]), "training_mode", "must be 0")
    gain, bias, mean, variance = (each.reshape(-1, *[1] * (x.ndim - 2)) for each in constants)
    factor = 1 / np.sqrt(variance + node.get("epsilon", 1e-5)) * gain
    return x * factor + (bias - mean * factor)


def _along_softmax_axis(function: Callable[[Operand, int], Operand]) -> Callable[..., Operand]:
    def op(node: Node, x: Operand) -> Operand:
        if node.opset >= _OPSET_OF_ONE_AXIS:
            return function(x, node.get("axis", -1))
        kept = x.shape[: node.get("axis", 1)]
        return function(x.reshape(*kept, -1), -1).reshape(x.shape)

    return op


def _log_softmax(x: Operand, axis: int) -> Operand:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _mean(x: Operand, axes: Sequence[int], *, keepdims: bool) -> Operand:
    _require(lookup(x.dtype).is_float, "data", "must be floats")
    return x.sum(axes, keepdims=keepdims) / prod(x.shape[axis] for axis in axes)


def _norm(x: Operand, axes: Sequence[int], *, keepdims: bool) -> Operand:
    return np.sqrt((x * x).sum(axes, keepdims=keepdims))


def _normalization(node: Node, x: Operand) -> Operand:
    axis = node.get("axis", -1)
    is_l1 = node.get("p", 2) == 1
    norm = abs(x).sum(axis, keepdims=True) if is_l1 else _norm(x, (axis,), keepdims=True)
    return np.where(norm == 0, np.float32(0), x / norm)


def _reduction(function: Callable[..., Operand]) -> Callable[..., Operand]:
    def op(node: Node, x: Operand, axes: Operand = None) -> Operand:
        axes = _setting(node, "axes", axes)
        _require(axes or not node.get("noop_with_empty_axes"), "axes", "is empty")
        result = function(x, tuple(axes or range(x.ndim)), keepdims=bool(node.get("keepdims", 1)))
        return result.astype(x.dtype)

    return op


def _position(function: Callable[..., Operand]) -> Callable[..., Operand]:
    def op(node: Node, x: Operand) -> Operand:
        _require(not node.get("select_last_index"), "select_last_index", "must be 0")
        return function(x, node.get("axis", 0), keepdims=bool(node.get("keepdims", 1)))

    return op


def _top_k(node: Node, x: Operand, k: Operand) -> list[Operand]:
    _require(node.get("largest", 1), "largest", "must be 1")
    return list(top_k(x, _setting(node, "k", k)[0], node.get("axis", -1)))


def _gemm(node: Node, a: Operand, b: Operand, c: Operand = None) -> Operand:
    product = dot(a.T if node.get("transA") else a, b.T if node.get("transB") else b)
    product = product * node.get("alpha", 1)
    return product if c is None else product + c * c.dtype.type(node.get("beta", 1))


def _plain(function: Callable[..., Operand]) -> Callable[..., Operand]:
    return lambda node, *operands: function(*operands)


def _chained(function: Callable[[Operand, Operand], Operand]) -> Callable[..., Operand]:
    return lambda node, *operands: reduce(function, operands)


def _reshape(node: Node, shape: Shape, x: Operand, *settings: Operand) -> Operand:
    return x.reshape(shape)


def _expand(node: Node, shape: Shape, x: Operand, *settings: Operand) -> Operand:
    return broadcast(x, shape)


# The ops that are given the shape of their result, which shape inference has worked out.
SHAPED: dict[str, Callable[..., Operand]] = {
    "Reshape": _reshape,
    "Flatten": _reshape,
    "Squeeze": _reshape,
    "Unsqueeze": _reshape,
    "Expand": _expand,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
    "Resize": _resize,
    "MaxPool": max_pool,
    "AveragePool": average_pool,
}

_OPS: dict[str, Callable[..., Operand]] = {
    "Identity": lambda node, x: x,
    "Cast": _cast,
    "Transpose": lambda node, x: x.transpose(node.get("perm")),
    "Slice": _slice,
    "Split": _split,
    "Concat": lambda node, *xs: np.concatenate(xs, node.get("axis")),
    "Gather": lambda node, x, index: take(x, index, node.get("axis", 0)),
    "Pad": _pad,
    "Add": _plain(np.add),
    "Sub": _plain(np.subtract),
    "Mul": _plain(np.multiply),
    "Div": _divide,
    "Pow": lambda node, x, power: (x**power).astype(x.dtype),
    "Sum": _chained(np.add),
    "Max": _chained(np.maximum),
    "Min": _chained(np.minimum),
    "Neg": _plain(np.negative),
    "Abs": _plain(np.absolute),
    "Reciprocal": _plain(np.reciprocal),
    "Sqrt": _plain(np.sqrt),
    "Exp": _plain(np.exp),
    "Log": _plain(np.log),
    "Floor": _plain(np.floor),
    "Ceil": _plain(np.ceil),
    "Round": _plain(np.rint),
    "Less": _plain(np.less),
    "LessOrEqual": _plain(np.less_equal),
    "Greater": _plain(np.greater),
    "GreaterOrEqual": _plain(np.greater_equal),
    "Equal": _plain(np.equal),
    "Where": _plain(np.where),
    "Clip": _clip,
    "Relu": lambda node, x: np.maximum(x, 0),
    "LeakyRelu": lambda node, x: np.where(x < 0, x * node.get("alpha", 0.01), x),
    "PRelu": lambda node, x, slope: np.where(x < 0, x * slope, x),
    "Sigmoid": _plain(sigmoid),
    "HardSigmoid": lambda node, x: _hard_sigmoid(x, node.get("alpha", 0.2), node.get("beta", 0.5)),
    "HardSwish": lambda node, x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "Tanh": _plain(np.tanh),
    "Softplus": lambda node, x: np.logaddexp(x, 0),
    "BatchNormalization": _batch_normalization,
    "Softmax": _along_softmax_axis(softmax),
    "LogSoftmax": _along_softmax_axis(_log_softmax),
    "ReduceSum": _reduction(np.sum),
    "ReduceMax": _reduction(np.max),
    "ReduceMin": _reduction(np.min),
    "ReduceMean": _reduction(_mean),
    "ReduceL2": _reduction(_norm),
    "LpNormalization": _normalization,
    "GlobalAveragePool": lambda node, x: _mean(x, tuple(range(2, x.ndim)), keepdims=True),
    "GlobalMaxPool": lambda node, x: x.max(tuple(range(2, x.ndim)), keepdims=True),
    "ArgMax": _position(np.argmax),
    "ArgMin": _position(np.argmin),
    "TopK": _top_k,
    "MatMul": _plain(dot),
    "Gemm": _gemm,
}
