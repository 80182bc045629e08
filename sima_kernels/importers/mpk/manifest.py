"""The parts of a `*_mpk.json` that the host needs. SiMa adds keys freely, so others are ignored."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from sima_kernels.caching import cached_property
from sima_kernels.errors import KernelError, invalid, translated
from sima_kernels.limits import MAX_OPERANDS, MAX_RANK, require_within
from sima_kernels.spec.dtypes import DTYPES
from sima_kernels.spec.fields import DTypeName, Int, Number, Positive, one_of

MAX_PLUGINS = 1024


def _whole_bytes(dtype: str) -> str:
    if DTYPES[dtype].bits < 8:
        raise invalid("", f"{dtype} is narrower than a byte, which no step of a model pack takes")
    return dtype


Name = Annotated[str, Field(min_length=1, max_length=1000)]
ByteType = Annotated[DTypeName, AfterValidator(_whole_bytes)]
Shape = Annotated[tuple[Positive, ...], Field(max_length=MAX_RANK)]


class VendorModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)


class Node(VendorModel):
    """A buffer between steps."""

    name: Name
    size: Positive


class InputNode(Node):
    input_range: tuple[Number, Number] | None = None

    @property
    def calibrated_range(self) -> tuple[float, float] | None:
        """The compiler writes [0, 0] for an input that it did not calibrate."""
        return None if self.input_range == (0, 0) else self.input_range


class PortType(VendorModel):
    scalar: ByteType
    shape: Shape


class Config(VendorModel):
    kernel: Annotated[str, AfterValidator(str.lower)] | None = None
    params: dict[str, Any] = {}
    actual_batch_size: Positive = 1
    input_types: Annotated[tuple[PortType, ...], Field(max_length=MAX_OPERANDS)] = ()
    output_types: Annotated[tuple[PortType, ...], Field(max_length=MAX_OPERANDS)] = ()


Nodes = Annotated[tuple[Node, ...], Field(min_length=1, max_length=MAX_OPERANDS)]


class Plugin(VendorModel):
    """One step of the model."""

    name: Name
    sequence: Int
    processor: Annotated[str, one_of("processor", "ev74", "mla", "a65")]
    config_params: Config
    input_nodes: Nodes
    output_nodes: Nodes

    @property
    def kernel(self) -> str | None:
        """What the step computes; None for compiled code, which the manifest does not describe."""
        return self.config_params.kernel if self.processor == "ev74" else None

    @property
    def batch(self) -> int:
        return self.config_params.actual_batch_size


class _Outline(VendorModel):
    """Plugins stay raw here, so that a fault in one can be reported under its name."""

    name: str | None = None
    input_nodes: Annotated[tuple[InputNode, ...], Field(min_length=1, max_length=MAX_OPERANDS)]
    plugins: Annotated[list[dict[str, Any]], Field(min_length=1)]


class Manifest:
    """A validated manifest: steps in running order, each reading nodes that exist by then."""

    def __init__(self, data: object) -> None:
        if not isinstance(data, dict) or "plugins" not in data:
            raise KernelError(
                "invalid_file",
                "plugins",
                "this is not the manifest of a model pack, which is an object with 'plugins'; "
                "give the *_mpk.json file or the .tar.gz that holds it",
            )
        with translated():
            outline = _Outline.model_validate(data)
        require_within(len(outline.plugins), MAX_PLUGINS, "steps", "plugins")
        self.name = outline.name or ""
        self.inputs = outline.input_nodes
        self._positions: dict[int, int] = {}
        self.plugins = sorted(
            (self._validate(raw, position) for position, raw in enumerate(outline.plugins)),
            key=lambda plugin: plugin.sequence,
        )
        self.sizes: dict[str, int] = {}
        self.consumers: dict[str, list[Plugin]] = defaultdict(list)
        self._declare(self.inputs, "input_nodes")
        for plugin in self.plugins:
            with self.blaming(plugin):
                self._connect(plugin)

    @contextmanager
    def blaming(self, plugin: Plugin) -> Iterator[None]:
        """Report any fault in the block as one of this step."""
        with _blaming(plugin.name, self._positions[plugin.sequence]):
            yield

    @cached_property
    def results(self) -> list[str]:
        """The model's outputs: what feeds `pass_through`, else whatever nothing reads."""
        published = [
            node.name
            for plugin in self.plugins
            if plugin.kernel == "pass_through"
            for node in plugin.input_nodes
        ]
        return list(dict.fromkeys(published)) or [
            node.name
            for plugin in self.plugins
            for node in plugin.output_nodes
            if not self.consumers[node.name]
        ]

    def _validate(self, raw: dict[str, Any], position: int) -> Plugin:
        name = raw.get("name")
        with _blaming(name if isinstance(name, str) else "?", position):
            plugin = Plugin.model_validate(raw)
            if self._positions.setdefault(plugin.sequence, position) != position:
                raise invalid("sequence", f"another step also has sequence {plugin.sequence}")
        return plugin

    def _connect(self, plugin: Plugin) -> None:
        for index, node in enumerate(plugin.input_nodes):
            if node.name not in self.sizes:
                raise invalid(f"input_nodes[{index}].name", f"no earlier step writes {node.name!r}")
            check_size(node, self.sizes[node.name], "its producer", f"input_nodes[{index}]")
            self.consumers[node.name].append(plugin)
        self._declare(plugin.output_nodes, "output_nodes")

    def _declare(self, nodes: tuple[Node, ...], field: str) -> None:
        for index, node in enumerate(nodes):
            if node.name in self.sizes:
                raise invalid(f"{field}[{index}].name", f"there are two nodes {node.name!r}")
            self.sizes[node.name] = node.size


def check_size(node: Node, computed: int, source: str, field: str) -> None:
    if node.size != computed:
        raise invalid(
            f"{field}.size",
            f"node {node.name!r} is declared as {node.size} bytes, but {source} gives {computed}",
        )


@contextmanager
def _blaming(name: str, position: int) -> Iterator[None]:
    try:
        with translated("plugins", position):
            yield
    except KernelError as error:
        raise KernelError(error.code, error.field, f"step {name!r}: {error.message}") from None
