"""Plans for the QuantizeLinear and DequantizeLinear nodes at the edges of an ONNX model."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from reprlib import repr as shorten
from typing import Any

import numpy as np

from sima_kernels.errors import KernelError, invalid, translated
from sima_kernels.importers.paths import checked_path
from sima_kernels.ops import dequant, quant
from sima_kernels.plan import Plan
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.tensor import TensorSpec

try:
    import onnx
    from google.protobuf import message as protobuf  # type: ignore[import-untyped, unused-ignore]
except ImportError as missing:
    raise ImportError("from_onnx needs onnx: pip install 'sima-kernels[onnx]'") from missing

_DOMAINS = ("", "ai.onnx", "com.microsoft")
# Earlier releases give int4, float8 and bfloat16 tensors the types of their storage.
_OLDEST_ONNX = (1, 19)


@dataclass(frozen=True)
class OnnxEdges:
    """Plans by the name of the graph's input or output. Edges that stay float are left out."""

    inputs: dict[str, Plan]
    outputs: dict[str, Plan]
    codes: dict[str, str]
    """The name of the quantized tensor behind each edge, which is where to cut the model."""


def from_onnx(
    path: str | os.PathLike[str] | onnx.ModelProto,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> OnnxEdges:
    """Plans that quantize a model's inputs and dequantize its outputs, as its own nodes do.

    `path` is the model's file or the loaded model, which is left as it is. `shapes` gives the
    shape of each edge that has dynamic axes. A named axis, such as a batch, needs giving only once.
    """
    _require_recent_onnx()
    is_loaded = isinstance(path, onnx.ModelProto)
    file = None if is_loaded else checked_path(path, "a file's path or an onnx.ModelProto")
    given = _checked_shapes({} if shapes is None else shapes)
    try:
        if file is None:
            edges = _Model(path, None, given).edges()
        else:
            # Weights may be gigabytes in other files, and only a few scales are needed.
            model = onnx.load(file, format="protobuf", load_external_data=False)
            edges = _Model(model, os.path.dirname(file), given).edges()
    except KernelError:
        raise
    except (
        OSError,
        protobuf.Error,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        # What onnx's helpers raise on a tensor or a node that breaks the format's rules.
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        message = f"cannot read {'it' if file is None else repr(file)} as an ONNX model: {error}"
        raise KernelError("invalid_file", "path", message) from error
    if not edges.codes:
        raise KernelError(
            "unsupported",
            "path",
            "no input feeds a QuantizeLinear and no output comes from a DequantizeLinear with a "
            "constant scale; quantize the model statically first",
        )
    return edges


def _require_recent_onnx() -> None:
    """The extra asks for this too, but onnx is often there without it."""
    if tuple(map(int, re.findall("[0-9]+", onnx.__version__)[:2])) < _OLDEST_ONNX:
        oldest = ".".join(map(str, _OLDEST_ONNX))
        raise ImportError(
            f"from_onnx needs onnx {oldest} or later, but {onnx.__version__} is installed: "
            f"pip install 'onnx>={oldest}'"
        )


def _checked_shapes(shapes: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(shapes, Mapping):
        raise invalid("shapes", f"expected a dict of shapes by edge name, got {shorten(shapes)}")
    checked = {}
    for name, shape in shapes.items():
        try:
            checked[name] = TensorSpec(shape=tuple(shape), dtype="float32").shape
        except (TypeError, ValueError) as error:
            problem = f"{shorten(shape)} is no shape, such as (1, 3, 224, 224): {error}"
            raise invalid(f"shapes.{name}", problem) from None
    return checked


class _Model:
    """`folder` holds the model's external data. It is unknown for a model that came loaded."""

    def __init__(self, model: Any, folder: str | None, shapes: Mapping[str, Sequence[int]]) -> None:
        self._graph = onnx.shape_inference.infer_shapes(model).graph  # a copy
        self._folder = folder
        self._skip_identities()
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
        for name in (item.name for item in self._graph.output):
            if (producer := producers.get(self._origin(name))) is not None:
                edges.outputs[name] = self._dequantizer(name, producer)
                edges.codes[name] = producer.input[0]
        return edges

    def _skip_identities(self) -> None:
        """Make every node read the tensor that an Identity copies, in place of the copy."""
        self._origins: dict[str, str] = {}
        for node in self._nodes("Identity"):  # ONNX lists a node after those that it reads
            self._origins[node.output[0]] = self._origin(node.input[0])
        for node in self._graph.node:
            node.input[:] = [self._origin(name) for name in node.input]

    def _origin(self, name: str) -> str:
        return self._origins.get(name, name)

    def _quantized_type(self, node: onnx.NodeProto) -> str:
        if (zero_point := self._operands(node)[1]) is not None:
            return str(zero_point.dtype.name)
        return _dtype(_attributes(node).get("output_dtype") or onnx.TensorProto.UINT8)

    def _code_type(self, name: str) -> str | None:
        """Shape inference skips Microsoft's nodes, so a quantizer is asked first."""
        for node in self._static("QuantizeLinear"):
            if node.output[0] == name:
                return self._quantized_type(node)
        element_type = self._types[name].elem_type if name in self._types else None
        return _dtype(element_type) if element_type else None

    def _quantizer(self, node: onnx.NodeProto) -> Plan:
        name, attributes = node.input[0], _attributes(node)
        scale = self._constant(node.input[1])
        precision = (
            _dtype(attributes["precision"]) if attributes.get("precision") else scale.dtype.name
        )
        if precision in ("float16", "bfloat16"):
            raise KernelError(
                "unsupported", name, f"it is divided in {precision}, but plans divide in float32"
            )
        with translated():
            real = TensorSpec(shape=self._shape(name), dtype=_dtype(self._types[name].elem_type))
            codes = TensorSpec(shape=real.shape, dtype=self._quantized_type(node))
            saturate = bool(attributes.get("saturate", 1))
            params = quant.Params(saturate=saturate, **self._params(node, codes))
            return quant.Plan(input=real, output=codes, params=params)

    def _dequantizer(self, name: str, node: onnx.NodeProto) -> Plan:
        zero_point = self._operands(node)[1]
        dtype = self._code_type(node.input[0]) if zero_point is None else zero_point.dtype.name
        if dtype is None:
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
            if self._folder is None and value.data_location == onnx.TensorProto.EXTERNAL:
                problem = f"{name!r} is external data that was not loaded; pass the model's path"
                raise KernelError("invalid_file", "path", problem)
            return onnx.numpy_helper.to_array(value, self._folder or "")
        return np.asarray(value, np.float32)  # a Constant's value_float or value_floats

    def _bind(self, name: str, extents: Sequence[int]) -> None:
        """Check a given shape against the model's, and learn its named extents."""
        field = f"shapes.{name}"
        edges = [item.name for item in (*self._graph.input, *self._graph.output)]
        if name not in edges:
            raise invalid(field, f"the model's inputs and outputs are {edges}")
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
