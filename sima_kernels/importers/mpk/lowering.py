"""Walk a manifest's steps in order, giving each node a value and checking its declared size."""

import math
from collections.abc import Mapping, Sequence

from sima_kernels.errors import KernelError, invalid, translated
from sima_kernels.importers.mpk import kernels
from sima_kernels.importers.mpk.graph import Graph, Region, Tensor, Typed, view
from sima_kernels.importers.mpk.kernels import KERNELS, PARAMS, Kernel, Site
from sima_kernels.importers.mpk.manifest import (
    Manifest,
    Node,
    Plugin,
    PortType,
    check_size,
)
from sima_kernels.spec.dtypes import lookup
from sima_kernels.spec.layouts import Contiguous
from sima_kernels.spec.mla import ChannelTiles
from sima_kernels.spec.tensor import TensorSpec, bytes_spec

# For a node whose type no step states. The MLA emits only integers and bfloat16.
_MLA_TYPES = {1: "int8", 2: "bfloat16", 4: "int32"}
_INPUT_TYPES = {**_MLA_TYPES, 4: "float32"}


class Lowering:
    """The graph of a whole manifest. `names` says what to call a node, where not by its name."""

    def __init__(
        self,
        manifest: Manifest,
        names: Mapping[str, str],
        *,
        unpacked: bool,
        channel_tiles: ChannelTiles,
    ) -> None:
        self.graph = Graph(reserved=[*manifest.sizes, *names.values()])
        self.heads_of: dict[str, list[str]] = {}  # MLA output to the buffers that replace it
        self._manifest, self._names = manifest, names
        self._unpacked, self._channel_tiles = unpacked, channel_tiles
        self._values: dict[str, Region | Typed] = {}
        self._published: dict[tuple[str, str], Tensor] = {}
        self._specs: dict[str, TensorSpec] = {}  # nodes whose shape and type are written out
        self._dtypes: dict[str, str] = {}  # nodes whose type their readers imply
        self._kernels: dict[int, Kernel] = {}
        for plugin in reversed(manifest.plugins):
            with manifest.blaming(plugin):
                self._study(plugin)
        for node in manifest.inputs:
            self._add_input(node)
        for plugin in manifest.plugins:
            with manifest.blaming(plugin):
                self._lower(plugin)

    def publish(self, node: str, name: str) -> Tensor:
        """Make a node available to a stage as the tensor `name`."""
        if (node, name) not in self._published:
            root = self.graph.roots.get(node)
            value = Tensor(node, root) if root else self._as_declared(node)
            self._published[node, name] = self.graph.publish(value, name)
        return self._published[node, name]

    def _study(self, plugin: Plugin) -> None:
        """Validate a step and note its types. These flow backwards: only readers state them."""
        config = plugin.config_params
        if plugin.processor != "ev74":
            self._note_ports(plugin.input_nodes, config.input_types, "input_nodes")
            self._note_ports(plugin.output_nodes, config.output_types, "output_nodes")
        elif plugin.kernel in KERNELS:
            _check_count(plugin.input_nodes, 1, "input_nodes")
            _check_count(plugin.output_nodes, 1, "output_nodes")
            with translated(PARAMS):
                kernel = KERNELS[plugin.kernel].model_validate(config.params)
            self._kernels[plugin.sequence] = kernel
            if dtype := kernel.input_dtype() or self._dtypes.get(plugin.output_nodes[0].name):
                self._dtypes[plugin.input_nodes[0].name] = dtype
        elif plugin.kernel not in _ROUTERS:
            raise KernelError(
                "unsupported",
                "config_params.kernel",
                f"unknown kernel {plugin.kernel!r}; known are {', '.join([*KERNELS, *_ROUTERS])}",
            )

    def _note_ports(self, nodes: Sequence[Node], types: Sequence[PortType], field: str) -> None:
        if types:
            _check_count(nodes, len(types), field)
        for index, (node, port) in enumerate(zip(nodes, types)):
            spec = TensorSpec(shape=port.shape, dtype=port.scalar)
            _check_spec(node, spec, f"{field}[{index}]")
            self._specs[node.name] = spec
            self._dtypes.setdefault(node.name, spec.dtype)

    def _add_input(self, node: Node) -> None:
        """A model input has no shape or type of its own; its first reader supplies them."""
        for plugin in self._manifest.consumers[node.name]:
            kernel = self._kernels.get(plugin.sequence)
            if kernel and not isinstance(kernel, kernels.Detessellate):
                with self._manifest.blaming(plugin):
                    spec = self._input_spec(kernel, self._site(plugin), _INPUT_TYPES)
                self._values[node.name] = self.graph.add_root(node.name, spec)
                return
        self._add_buffer(node)

    def _add_buffer(self, node: Node) -> None:
        """Bytes from outside. They stay untyped if a kernel reads them, to accept any buffer."""
        readers = self._manifest.consumers[node.name]
        spec = self._specs.get(node.name)
        if spec and all(plugin.kernel in (None, "pass_through") for plugin in readers):
            self._values[node.name] = self.graph.add_root(node.name, spec)
        else:
            self.graph.add_root(node.name, bytes_spec(node.size))
            self._values[node.name] = Region(node.name, node.size)

    def _lower(self, plugin: Plugin) -> None:
        if plugin.kernel is None:
            for node in plugin.output_nodes:
                self._add_buffer(node)
        elif plugin.kernel in _ROUTERS:
            _ROUTERS[plugin.kernel](self, plugin)
        else:
            self._apply(self._kernels[plugin.sequence], self._site(plugin))

    def _site(self, plugin: Plugin) -> Site:
        node = plugin.output_nodes[0].name
        return Site(self.graph, plugin, self._channel_tiles, self._names.get(node, node))

    def _apply(self, kernel: Kernel, site: Site) -> None:
        (source,), (target,) = site.plugin.input_nodes, site.plugin.output_nodes
        spec = self._input_spec(kernel, site, _MLA_TYPES)
        result = kernel.apply(site, self._as(source.name, spec))
        if isinstance(kernel, kernels.Tessellate):
            _check_spec(target, result.spec, "output_nodes[0]")
        else:
            dense = TensorSpec(shape=result.shape, dtype=result.spec.dtype)
            if dense.shape != kernel.output_shapes[0]:
                raise invalid(
                    f"{PARAMS}.output_shapes",
                    f"{list(kernel.output_shapes[0])} is declared, but it gives {dense.summary()}",
                )
            _check_spec(target, dense, "output_nodes[0]")
        self._values[target.name] = result

    def _input_spec(self, kernel: Kernel, site: Site, by_width: Mapping[int, str]) -> TensorSpec:
        (node,) = site.plugin.input_nodes
        value = self._values.get(node.name)
        held = None if value is None or isinstance(value, Region) else value.spec.dtype
        width = node.size // math.prod(kernel.input_shapes[0])
        dtype = kernel.input_dtype() or held or self._dtypes.get(node.name)
        spec = kernel.input_spec(site, lookup(dtype or by_width.get(width, "int8")).name)
        _check_spec(node, spec, "input_nodes[0]")
        return spec

    def _as(self, node: str, spec: TensorSpec) -> Typed:
        """The node's value, which a step expects to be `spec`."""
        value = self._values[node]
        if isinstance(value, Region):
            return view(value, spec)
        # A view of tiles already stands for the values; only a tiled tensor is still tiles.
        layout = value.spec.layout if isinstance(value, Tensor) else Contiguous()
        held = TensorSpec(shape=value.shape, dtype=value.spec.dtype, layout=layout)
        if held != spec:
            raise invalid(
                "input_nodes[0]",
                f"it reads {node!r} as {spec.summary()}, but that is {held.summary()}",
            )
        return value

    def _as_declared(self, node: str) -> Typed:
        """The node's value for a reader that takes anything."""
        value = self._values[node]
        if isinstance(value, Region):
            return view(value, self._specs.get(node) or bytes_spec(value.size))
        return value

    def _unpack(self, plugin: Plugin) -> None:
        _check_count(plugin.input_nodes, 1, "input_nodes")
        with translated(PARAMS):
            params = kernels.Unpack.model_validate(plugin.config_params.params)
        (source,), heads = plugin.input_nodes, plugin.output_nodes
        _check_count(heads, len(params.tensor_types), "output_nodes")
        _check_count(heads, len(params.tensor_shapes), "output_nodes")
        check_size(source, sum(head.size for head in heads), "unpacking", "input_nodes[0]")
        whole = self._values[source.name]
        if not isinstance(whole, Region) or whole.items > 1:
            raise KernelError(
                "unsupported", "input_nodes[0]", f"{source.name!r} is not a whole MLA buffer"
            )
        separate = self._unpacked and source.name in self.graph.roots
        offset, batch = whole.offset, plugin.batch
        for index, head in enumerate(heads):
            field = f"output_nodes[{index}]"
            carrier = TensorSpec(
                shape=params.tensor_shapes[index], dtype=params.tensor_types[index]
            )
            _check_spec(head, carrier, field)
            if head.size % batch:
                raise invalid(f"{field}.size", f"{head.size} bytes are not {batch} equal items")
            self._specs.setdefault(head.name, carrier)
            if separate:
                self.heads_of.setdefault(source.name, []).append(head.name)
                self._add_buffer(head)
            else:
                pitch = source.size // batch
                self._values[head.name] = Region(whole.buffer, head.size, offset, batch, pitch)
            offset += head.size // batch

    def _pack(self, plugin: Plugin) -> None:
        _check_count(plugin.output_nodes, 1, "output_nodes")
        (target,) = plugin.output_nodes
        parts = [self._as_declared(node.name) for node in plugin.input_nodes]
        packed = self.graph.pack(parts, plugin.batch, self._site(plugin).name)
        check_size(target, packed.spec.requirements.storage_bytes, "packing", "output_nodes[0]")
        self._values[target.name] = packed

    def _pass_through(self, plugin: Plugin) -> None:
        _check_count(plugin.output_nodes, len(plugin.input_nodes), "output_nodes")
        for index, (source, target) in enumerate(zip(plugin.input_nodes, plugin.output_nodes)):
            field = f"output_nodes[{index}]"
            check_size(target, source.size, f"its input {source.name!r}", field)
            if self._manifest.consumers[target.name]:
                raise invalid(field, f"pass_through ends a model, yet {target.name!r} is read")


# Kernels that move whole buffers, and have several nodes on a side.
_ROUTERS = {
    "pack_transform": Lowering._pack,
    "unpack_transform": Lowering._unpack,
    "pass_through": Lowering._pass_through,
}


def _check_count(nodes: Sequence[Node], expected: int, field: str) -> None:
    if len(nodes) != expected:
        raise invalid(field, f"it has {len(nodes)} {field}, but describes {expected}")


def _check_spec(node: Node, spec: TensorSpec, field: str) -> None:
    check_size(node, spec.requirements.storage_bytes, spec.summary(), field)
