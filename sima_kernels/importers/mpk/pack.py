"""`load_mpk`: cut a manifest's graph into the host pipelines around each MLA step."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pydantic import TypeAdapter

from sima_kernels.errors import invalid, translated
from sima_kernels.importers import json_spec
from sima_kernels.importers.mpk.archive import read_manifest
from sima_kernels.importers.mpk.lowering import Lowering
from sima_kernels.importers.mpk.manifest import Manifest, Node, Plugin
from sima_kernels.pipeline import Pipeline
from sima_kernels.plan import Plan
from sima_kernels.spec.mla import ChannelTiles


@dataclass(frozen=True)
class ModelPack:
    """The host's share of a model compiled for SiMa's MLA."""

    name: str
    stages: tuple[Pipeline, ...]
    """The pipeline before each MLA step, then the one after the last."""
    heads: Mapping[str, Plan]
    """For each output, the plan that decodes that head's own bytes."""
    input_ranges: Mapping[str, tuple[float, float] | None]
    """The calibrated range of each input."""
    skipped: tuple[str, ...]
    """Steps of compiled A65 code, and those that depend on them."""

    @property
    def pre(self) -> Pipeline:
        """From the model's inputs to the MLA's input buffers."""
        return self.stages[0]

    @property
    def post(self) -> Pipeline:
        """From the MLA's output buffers to the model's outputs."""
        return self.stages[-1]


def load_mpk(
    path: str | os.PathLike[str],
    *,
    unpacked: bool = False,
    channel_tiles: ChannelTiles = "outermost",
) -> ModelPack:
    """Read a `*_mpk.json`, or the `.tar.gz` that holds it.

    With `unpacked`, `post` takes one buffer per head instead of the MLA's single buffer.
    `channel_tiles` is the order of tiles where channels are tiled too, which is inferred.
    """
    with translated("channel_tiles"):
        channel_tiles = TypeAdapter(ChannelTiles).validate_python(channel_tiles)
    manifest = Manifest(json_spec.parse(read_manifest(path)))
    with translated():
        pack = _build(manifest, unpacked, channel_tiles)
    if pack.skipped:
        warnings.warn(
            f"{os.fspath(path)} holds compiled A65 code, which cannot be run here; "
            f"the pipeline ends before these steps: {', '.join(map(repr, pack.skipped))}",
            stacklevel=2,
        )
    return pack


def _build(manifest: Manifest, unpacked: bool, channel_tiles: ChannelTiles) -> ModelPack:
    accelerated = [plugin for plugin in manifest.plugins if plugin.processor == "mla"]
    if not accelerated:
        raise invalid("plugins", "no step has the processor 'MLA'")
    blocked = _blocked(manifest)
    results = _output_names(_reachable(manifest.results, blocked), manifest)
    lowering = Lowering(manifest, results, unpacked=unpacked, channel_tiles=channel_tiles)

    stages, inputs = [], _names(manifest.inputs)
    for plugin in accelerated:
        outputs = _reachable(_names(plugin.input_nodes), blocked)
        for node in outputs:
            lowering.publish(node, node)
        stages.append(lowering.graph.pipeline(inputs, outputs))
        inputs = [
            buffer
            for node in _names(plugin.output_nodes)
            for buffer in lowering.heads_of.get(node, [node])
        ]
    tensors = [lowering.publish(node, name) for node, name in results.items()]
    stages.append(lowering.graph.pipeline(inputs, list(results.values())))
    return ModelPack(
        name=manifest.name,
        stages=tuple(stages),
        heads={tensor.name: tensor.head for tensor in tensors if tensor.head},
        input_ranges={node.name: node.input_range for node in manifest.inputs},
        skipped=tuple(dict.fromkeys(plugin.name for plugin in blocked.values())),
    )


def _blocked(manifest: Manifest) -> dict[str, Plugin]:
    """Each node that only compiled A65 code can lead to, and the step that writes it."""
    blocked: dict[str, Plugin] = {}
    for plugin in manifest.plugins:
        waits = plugin.kernel and any(node.name in blocked for node in plugin.input_nodes)
        if plugin.processor == "a65" or waits:
            blocked.update(dict.fromkeys(_names(plugin.output_nodes), plugin))
    return blocked


def _reachable(nodes: list[str], blocked: Mapping[str, Plugin]) -> list[str]:
    """The nodes in order, each blocked one replaced by the last that can be computed for it."""
    found: dict[str, None] = {}
    expanded: set[int] = set()
    pending = nodes[::-1]
    while pending:
        node = pending.pop()
        if node not in blocked:
            found[node] = None
        elif blocked[node].sequence not in expanded:
            expanded.add(blocked[node].sequence)
            pending += _names(blocked[node].input_nodes)[::-1]
    return list(found)


def _output_names(nodes: list[str], manifest: Manifest) -> dict[str, str]:
    """Each output is named by what follows its last slash, unless that would be ambiguous."""
    short = {node: node.rpartition("/")[2] for node in nodes}
    uses = Counter(short.values())
    return {
        node: name if name and uses[name] == 1 and name not in manifest.sizes else node
        for node, name in short.items()
    }


def _names(nodes: Iterable[Node]) -> list[str]:
    return [node.name for node in nodes]
