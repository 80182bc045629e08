"""Plans for the QuantizeLinear and DequantizeLinear nodes at the edges of an ONNX model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sima_kernels.errors import KernelError, invalid, translated
from sima_kernels.ops import dequant, quant
from sima_kernels.plan import Plan
from sima_kernels.spec.tensor import TensorSpec

try:
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
except ImportError as missing:
    raise ImportError("from_onnx needs onnx: pip install 'sima-kernels[onnx]'") from missing

Array = np.ndarray[Any, Any]
_DOMAINS = ("", "ai.onnx", "com.microsoft")


@dataclass(frozen=True)
class OnnxEdges:
    """Plans by the name of the graph's input or output. Edges that stay float are left out."""

    inputs: dict[str, Plan]
    outputs: dict[str, Plan]
    codes: dict[str, str]
    """The name of the quantized tensor behind each edge, which is where to cut the model."""


def from_onnx(
    path: str | os.PathLike[str], *, shapes: Mapping[str, Sequence[int]] | None = None
) -> OnnxEdges:
    """Plans that quantize a model's inputs and dequantize its outputs, as its own nodes do.

    `shapes` gives the shape of each edge that has dynamic axes. A named axis, such as a batch,
    needs giving only once.
    """
    try:
        model = _Model(os.fspath(path), shapes or {})
        edges = model.edges()
    except KernelError:
        raise
    except (
        OSError,
        DecodeError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        # What onnx's helpers raise on a tensor or a node that breaks the format's rules.
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        message = f"cannot read {str(path)!r} as an ONNX model: {error}"
        raise KernelError("invalid_file", "path", message) from error
    if not edges.codes:
        raise KernelError(
            "unsupported",
            "path",
            "no input feeds a QuantizeLinear and no output comes from a DequantizeLinear with a "
            "constant scale; quantize the model statically first",
        )
    return edges


class _Model:
    def __init__(self, path: str, shapes: Mapping[str, Sequence[int]]) -> None:
        # Weights may be gigabytes in other files, and only a few scales are needed.
        model = onnx.load(path, format="protobuf", load_external_data=False)
        self._graph = onnx.shape_inference.infer_shapes(model).graph
        self._folder = os.path.dirname(path)
        self._constants: dict[str, Any] = {item.name: item for item in self._graph.initializer}
        for node in self._nodes("Constant"):
            self._constants[node.output[0]] = onnx.helper.get_attribute_value(node.attribute[0])
        declared = [*self._graph.value_info, *self._graph.input, *self._graph.output]
        self._types = {item.name: item.type.tensor_type for item in declared}
        self._shapes = shapes
        self._extents: dict[str, int] = {}
        for name, shape in shapes.items():
            self._bind(name, shape)

    def edges(self) -> OnnxEdges:
        edges = OnnxEdges({}, {}, {})
        inputs = {item.name: item for item in self._graph.input if item.name not in self._constants}
        quantizers, dequantizers = self._static("QuantizeLinear"), self._static("DequantizeLinear")
        for name in inputs:
            for node in (node for node in quantizers if node.input[0] == name):
                plan = self._quantizer(node)
                edges.codes.setdefault(name, node.output[0])
                if edges.inputs.setdefault(name, plan) != plan:
                    raise KernelError("unsupported", name, "it is quantized in two different ways")
        producers = {node.output[0]: node for node in dequantizers}
        for name in (item.name for item in self._graph.output if item.name in producers):
            edges.outputs[name] = self._dequantizer(producers[name])
            edges.codes[name] = producers[name].input[0]
        return edges

    def _quantizer(self, node: onnx.NodeProto) -> Plan:
        name, attributes = node.input[0], _attributes(node)
        scale, zero_point = self._operands(node)
        precision = (
            _dtype(attributes["precision"]) if attributes.get("precision") else scale.dtype.name
        )
        if precision in ("float16", "bfloat16"):
            raise KernelError(
                "unsupported", name, f"it is divided in {precision}, but plans divide in float32"
            )
        default = _dtype(attributes.get("output_dtype") or onnx.TensorProto.UINT8)
        with translated():
            real = TensorSpec(shape=self._shape(name), dtype=_dtype(self._types[name].elem_type))
            codes = TensorSpec(
                shape=real.shape, dtype=default if zero_point is None else zero_point.dtype.name
            )
            saturate = bool(attributes.get("saturate", 1))
            params = quant.Params(saturate=saturate, **self._params(node, codes))
            return quant.Plan(input=real, output=codes, params=params)

    def _dequantizer(self, node: onnx.NodeProto) -> Plan:
        name, zero_point = node.output[0], self._operands(node)[1]
        if zero_point is not None:
            dtype = zero_point.dtype.name
        elif node.input[0] in self._types:
            dtype = _dtype(self._types[node.input[0]].elem_type)
        else:
            raise KernelError("unsupported", name, "the model does not give the type of its codes")
        with translated():
            real = TensorSpec(shape=self._shape(name), dtype=_dtype(self._types[name].elem_type))
            codes = TensorSpec(shape=real.shape, dtype=dtype)
            params = dequant.Params(**self._params(node, codes))
            return dequant.Plan(input=codes, output=real, params=params)

    def _params(self, node: onnx.NodeProto, codes: TensorSpec) -> dict[str, Any]:
        scale, zero_point = self._operands(node)
        if zero_point is None or codes.type.is_float:  # runtimes ignore a float's zero point
            zero_point = np.zeros((), np.int32)
        attributes = _attributes(node)
        params = {
            "scale": _scalar_if_single(scale.astype(np.float32)),
            "zero_point": _scalar_if_single(zero_point.astype(np.int64)),
        }
        if scale.size > 1:
            params["axis"] = attributes.get("axis", 1)
            params["block_size"] = attributes.get("block_size") or None
        return params

    def _nodes(self, op_type: str) -> list[onnx.NodeProto]:
        nodes = self._graph.node
        return [node for node in nodes if node.op_type == op_type and node.domain in _DOMAINS]

    def _static(self, op_type: str) -> list[onnx.NodeProto]:
        """The nodes whose scale and zero point are constants."""
        return [
            node
            for node in self._nodes(op_type)
            if all(name in self._constants for name in node.input[1:] if name)
        ]

    def _operands(self, node: onnx.NodeProto) -> tuple[Array, Array | None]:
        zero_point = "".join(node.input[2:3])
        return self._constant(node.input[1]), self._constant(zero_point) if zero_point else None

    def _constant(self, name: str) -> Array:
        value = self._constants[name]
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value, self._folder)
        return np.asarray(value, np.float32)  # a Constant's value_float or value_floats

    def _bind(self, name: str, shape: Sequence[int]) -> None:
        """Check a given shape against the model's, and learn its named extents."""
        field = f"shapes.{name}"
        edges = [item.name for item in (*self._graph.input, *self._graph.output)]
        if name not in edges:
            raise invalid(field, f"the model's inputs and outputs are {edges}")
        with translated():
            extents = TensorSpec(shape=tuple(shape), dtype="float32").shape
        declared = self._declared(name)
        if declared is None:
            return
        known = [
            self._extents.setdefault(axis, extent) if isinstance(axis, str) else axis
            for axis, extent in zip(declared, extents)
        ]
        if len(declared) != len(extents) or any(k not in (None, e) for k, e in zip(known, extents)):
            message = f"{list(extents)} does not fit the model's {declared} with {self._extents}"
            raise invalid(field, message)

    def _declared(self, name: str) -> list[int | str | None] | None:
        """Each axis's extent, name or None; None if even the rank is unknown."""
        if not self._types[name].HasField("shape"):
            return None
        return [
            axis.dim_value if axis.dim_value > 0 else axis.dim_param or None
            for axis in self._types[name].shape.dim
        ]

    def _shape(self, name: str) -> tuple[int, ...]:
        if name in self._shapes:
            return tuple(self._shapes[name])
        declared = self._declared(name)
        axes = [self._extents.get(a) if isinstance(a, str) else a for a in declared or ()]
        extents = tuple(extent for extent in axes if extent is not None)
        if declared is None or len(extents) != len(declared):
            raise invalid(
                f"shapes.{name}",
                f"the shape of {name!r} is dynamic, {declared}; pass shapes={{{name!r}: (...)}}",
            )
        return extents


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}


def _dtype(element_type: int) -> str:
    return onnx.helper.tensor_dtype_to_np_dtype(element_type).name


def _scalar_if_single(values: Array) -> Any:
    return values.item() if values.size == 1 else values
