"""Each tensor's type and shape, and its values if no input changes them.

Shapes are inferred a node at a time, so that those which the model computes, as in
`x.reshape(x.shape[0], -1)`, are known to the nodes after them.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import cast

import numpy as np
import onnx
from onnx import TypeProto, helper

from sima_kernels.errors import KernelError, invalid
from sima_kernels.importers.onnx_model.graph import (
    DEQUANTIZE,
    MEASURING,
    QUANTIZE,
    Graph,
    Node,
    Skipped,
)
from sima_kernels.importers.onnx_model.inference import output_types, output_values
from sima_kernels.spec.arrays import Array

Shape = tuple[int, ...]
# Each axis's extent, its name, or None.
Axes = Sequence[int | str | None]

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_SAME_SHAPE = (QUANTIZE, DEQUANTIZE, "Identity", "Cast", "Sigmoid", "Softmax")
# No larger constant is a shape, a list of axes or of pads.
_MOST_ELEMENTS_OF_A_SHAPE = 64


class Tensors:
    def __init__(self, graph: Graph, given: Mapping[str, Shape]) -> None:
        self._graph, self._given = graph, given
        proto = graph.model.graph
        declared = (*proto.value_info, *proto.output, *proto.input)
        self._declared = {each.name: each.type for each in declared}
        self._extents = self._named_extents()
        self._values: dict[str, Array] = {}
        self._fixed = set(graph.initializers)
        self._types = {
            name: helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
            for name, tensor in graph.initializers.items()
        }
        for name in graph.inputs:
            self._record_type(name, None)
        for node in graph.nodes:
            self._infer(node)
        # After an op that nothing can infer, a declared output still tells the shape of its codes.
        for node in reversed(graph.nodes):
            if node.op in _SAME_SHAPE and (shape := self._known_shape(node.outputs[0])):
                name = node.inputs[0]
                if self._known_shape(name) is None:
                    self._types[name] = helper.make_tensor_type_proto(self._element(name), shape)

    def is_fixed(self, name: str) -> bool:
        """Whether the values are the same for all inputs of the given shapes."""
        return name in self._fixed

    def dtype(self, name: str) -> str:
        if not (element := self._element(name)):
            raise Skipped(f"the model does not give the type of {name!r}")
        return dtype_name(element)

    def shape(self, name: str) -> Shape:
        if (shape := self._known_shape(name)) is not None:
            return shape
        behind = {name, *(read for node in self._graph.needed_for([name]) for read in node.reads)}
        for source in self._graph.inputs:
            if source in behind and self._known_shape(source) is None:
                problem = f"the shape of {source!r} is dynamic, {_axes(self._declared[source])}"
                raise invalid(f"shapes.{source}", f"{problem}; pass shapes={{{source!r}: (...)}}")
        fix = f"pass shapes={{{name!r}: (...)}}, or install onnxruntime if the model has its ops"
        raise Skipped(f"the shape of {name!r} does not follow from those of the inputs; {fix}")

    def value(self, name: str) -> Array:
        if not self.is_fixed(name):
            raise Skipped(f"{name!r} is computed at run time")
        if name in self._graph.initializers:
            return self._graph.array(self._graph.initializers[name])

        def unread(node: Node) -> Sequence[str]:
            return () if node.op in MEASURING or node.outputs[0] in self._values else node.reads

        for node in self._graph.needed_for([name], unread):
            if node.outputs[0] not in self._values:
                self._values |= self._evaluated(node)
        return self._values[name]

    def _evaluated(self, node: Node) -> dict[str, Array]:
        if node.op in MEASURING:
            shape = self.shape(node.inputs[0])
            measure = shape[node.get("start") : node.get("end")]
            value = np.array(measure if node.op == "Shape" else prod(shape), np.int64)
        elif node.op == "Identity":
            value = self.value(node.inputs[0])
        elif node.op == "Constant" and (tensor := node.get("value")) is not None:
            value = self._graph.array(tensor)
        else:
            values = {name: self.value(name) for name in node.reads}
            return output_values(self._graph.model, node, values)
        return {node.outputs[0]: value}

    def _infer(self, node: Node) -> None:
        model, written = self._graph.model, [name for name in node.outputs if name]
        types = {name: self._types.get(name, TypeProto()) for name in node.reads}
        inferred = output_types(model, node, types, {})
        is_whole = all(name in inferred and _whole(inferred[name]) is not None for name in written)
        if not is_whole and (values := self._small_values(node.reads)):
            inferred = output_types(model, node, types, values)
        for name in written:
            self._record_type(name, inferred.get(name))
        if node.op in MEASURING or (
            self._fixed >= {*node.reads} and not node.op.startswith(_RANDOM)
        ):
            self._fixed.update(written)

    def _small_values(self, names: Sequence[str]) -> dict[str, Array]:
        values = {}
        for name in names:
            shape = self._known_shape(name)
            if shape is not None and prod(shape) <= _MOST_ELEMENTS_OF_A_SHAPE:
                with suppress(Skipped, KernelError):  # An edge that needs the value will say so.
                    values[name] = self.value(name)
        return values

    def _record_type(self, name: str, inferred: TypeProto | None) -> None:
        """Join what is inferred, declared and given. A declared shape is often stale."""
        declared = self._declared.get(name, TypeProto())
        known = declared if inferred is None else inferred
        if known.WhichOneof("value") not in (None, "tensor_type"):
            self._types[name] = known
            return
        axes = None if inferred is None else _axes(inferred)
        if (stated := _axes(declared)) is not None:
            filled = [self._extent(axis) for axis in stated]
            if axes is None:
                axes = filled
            elif len(axes) == len(filled):
                axes = [a if isinstance(a, int) else b for a, b in zip(axes, filled)]
        if (given := self._given.get(name)) is not None:
            if axes is not None and not _fits(given, axes):
                raise invalid(f"shapes.{name}", f"{list(given)} does not fit the model's {axes}")
            axes = given
        element = known.tensor_type.elem_type or declared.tensor_type.elem_type
        extents = axes and [axis if isinstance(axis, int) else None for axis in axes]
        self._types[name] = helper.make_tensor_type_proto(element, extents)

    def _extent(self, declared: int | str | None) -> int | None:
        """Some exporters write 0 or -1 for a dynamic axis."""
        if isinstance(declared, str):
            return self._extents.get(declared)
        return declared if declared and declared > 0 else None

    def _named_extents(self) -> dict[str, int]:
        """ONNX Runtime does not hold a name to one extent, so a name with several tells nothing."""
        found = defaultdict(set)
        for name, shape in self._given.items():
            if name not in self._graph.inputs and name not in self._graph.writers:
                edges = [*self._graph.inputs, *self._graph.outputs]
                raise invalid(f"shapes.{name}", f"the model's inputs and outputs are {edges}")
            for axis, extent in zip(_axes(self._declared.get(name, TypeProto())) or (), shape):
                if isinstance(axis, str) and axis != "?":
                    found[axis].add(extent)
        return {axis: extents.pop() for axis, extents in found.items() if len(extents) == 1}

    def _element(self, name: str) -> int:
        return self._types[name].tensor_type.elem_type if name in self._types else 0

    def _known_shape(self, name: str) -> Shape | None:
        return _whole(self._types[name]) if name in self._types else None


def dtype_name(element_type: int) -> str:
    return onnx.helper.tensor_dtype_to_np_dtype(element_type).name


def _axes(type: TypeProto) -> Axes | None:
    """None if even the rank is unknown."""
    if not type.tensor_type.HasField("shape"):
        return None
    return [
        axis.dim_value if axis.HasField("dim_value") else axis.dim_param or None
        for axis in type.tensor_type.shape.dim
    ]


def _whole(type: TypeProto) -> Shape | None:
    axes = _axes(type)
    if axes is None or not all(isinstance(axis, int) for axis in axes):
        return None
    return cast(Shape, tuple(axes))


def _fits(shape: Shape, axes: Axes) -> bool:
    return len(shape) == len(axes) and all(
        axis == extent for axis, extent in zip(axes, shape) if isinstance(axis, int)
    )
