"""`load_mpk`: cut a manifest's graph into the host pipelines around each MLA step."""

import os
import shlex
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter
from typing_extensions import Unpack

from sima_kernels.detection.decoder import Family
from sima_kernels.errors import KernelError, invalid, translated, unknown
from sima_kernels.functions.fit import Mode
from sima_kernels.importers import json_spec
from sima_kernels.importers.mpk.archive import read_manifest
from sima_kernels.importers.mpk.boundary import InputPadding, taking_views, with_padded_outputs
from sima_kernels.importers.mpk.decoded import BoxUnits
from sima_kernels.importers.mpk.detector import DecoderOptions, Detector, build_detector
from sima_kernels.importers.mpk.lowering import Lowering
from sima_kernels.importers.mpk.manifest import Manifest, Node, Plugin
from sima_kernels.importers.mpk.picture import ChannelOrder
from sima_kernels.importers.mpk.tiling import rests_on_inferred_order
from sima_kernels.importers.paths import checked_path
from sima_kernels.pipeline import Pipeline
from sima_kernels.plan import UnaryPlan
from sima_kernels.spec.frames import Frame
from sima_kernels.spec.mla import ChannelTiles


@dataclass(frozen=True)
class ModelPack:
    """The host's share of a model compiled for SiMa's MLA."""

    name: str
    heads: Mapping[str, UnaryPlan]
    """For each output, the plan that decodes that head's own bytes."""
    input_ranges: Mapping[str, tuple[float, float] | None]
    """The calibrated range of each input."""
    skipped: tuple[str, ...]
    """Steps of compiled A65 code, and those that depend on them."""
    partial_stages: tuple[int, ...]
    """The numbers of the stages that end before such steps."""
    _stages: tuple[Pipeline, ...] = field(repr=False)
    _allows_partial: bool = field(repr=False)

    @property
    def stages(self) -> tuple[Pipeline, ...]:
        """The pipeline before each MLA step, then the one after the last."""
        return tuple(map(self._stage, range(len(self._stages))))

    @property
    def pre(self) -> Pipeline:
        """From the model's inputs to the MLA's input buffers."""
        return self._stage(0)

    @property
    def post(self) -> Pipeline:
        """From the MLA's output buffers to the model's outputs."""
        return self._stage(len(self._stages) - 1)

    def detector(
        self,
        frame: Frame,
        family: Family,
        *,
        mode: Mode | None = None,
        channel_order: ChannelOrder | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        heads: Mapping[str, str | Sequence[str]] | None = None,
        class_count: int | None = None,
        box_units: BoxUnits | None = None,
        **decoder_options: Unpack[DecoderOptions],
    ) -> Detector:
        """The pipelines from a camera's buffer to the MLA, and from the MLA to detections.

        The model gets `(pixel / 255 - mean) / std`. That, the `Fit`'s `mode` and `channel_order`
        are by default the family's usual ones. `heads` names the outputs for each of the decoder's
        roles, where their own names do not tell. The family `decoded` needs `class_count` for a
        head that joins boxes and scores, and `box_units` in BF16. Other options go to `BoxDecoder`.
        """
        picture = {"mode": mode, "channel_order": channel_order, "mean": mean, "std": std}
        return build_detector(
            self.pre,
            self.post,
            self.input_ranges,
            frame,
            family,
            heads=heads,
            picture_options=picture,
            decoded_options={"class_count": class_count, "box_units": box_units},
            decoder_options=decoder_options,
        )

    def _stage(self, number: int) -> Pipeline:
        if number in self.partial_stages and not self._allows_partial:
            problem = f"{describe_partial(self, number)}; load it with partial=True to take that"
            raise KernelError("unsupported", "", problem)
        return self._stages[number]


def stage_name(pack: ModelPack, number: int) -> str:
    """As the command line's `--stage` has it."""
    return {0: "pre", len(pack._stages) - 1: "post"}.get(number, str(number))


def describe_partial(pack: ModelPack, number: int) -> str:
    return (
        f"the pack has compiled A65 code, which cannot be run here {pack.skipped}, so stage "
        f"{stage_name(pack, number)} ends early and gives {list(pack._stages[number].outputs)}"
    )


def load_mpk(
    path: str | os.PathLike[str],
    *,
    unpacked: bool = False,
    in_place: bool = False,
    pad_inputs: InputPadding | Mapping[str, InputPadding] | None = None,
    channel_tiles: ChannelTiles | None = None,
    partial: bool = False,
) -> ModelPack:
    """Read a `*_mpk.json`, or the `.tar.gz` that holds it.

    With `unpacked`, `post` takes one buffer per head instead of the MLA's single buffer.
    `in_place` does that too, and takes a head with padded pixels as a strided array.
    `pad_inputs` rounds the MLA's inputs up to 16 bytes: all of them, or those that it names.
    `channel_tiles` is the order of tiles where channels are tiled too, which is inferred.
    `partial` allows stages that end early, at compiled A65 code.
    """
    path = checked_path(path)
    with translated("channel_tiles"):
        given = "outermost" if channel_tiles is None else channel_tiles
        order: ChannelTiles = TypeAdapter(ChannelTiles).validate_python(given)
    manifest = Manifest(json_spec.parse(read_manifest(path)))
    paddings = _paddings(pad_inputs, manifest)
    with translated():
        pack = _build(manifest, unpacked or in_place, order)
        stages = [with_padded_outputs(stage, paddings) for stage in pack._stages[:-1]]
        stages.append(pack._stages[-1])
        if in_place:
            stages[1:] = map(taking_views, stages[1:])
    pack = replace(pack, _stages=tuple(stages), _allows_partial=partial)
    if channel_tiles is None:
        _warn_of_tile_order(pack, path)
    return pack


def _paddings(given: object, manifest: Manifest) -> dict[str, InputPadding]:
    """The padding of each MLA input that gets any."""
    names = [node for plugin in _accelerated(manifest) for node in _names(plugin.input_nodes)]
    with translated("pad_inputs"):
        if not isinstance(given, Mapping):
            one = None if given is None else TypeAdapter(InputPadding).validate_python(given)
            return {} if one is None else dict.fromkeys(names, one)
        for name in given:
            if name not in names:
                raise unknown("MLA input", name, names)
        return TypeAdapter(dict[str, InputPadding]).validate_python(given)


def _warn_of_tile_order(pack: ModelPack, path: str) -> None:
    """Both orders have the same size, so only a dump from a board can tell them apart."""
    for number, stage in enumerate(pack._stages):
        plans = [step.plan for step in stage.steps]
        specs = (spec for plan in plans for spec in (*plan.input_specs, *plan.output_specs))
        if any(map(rests_on_inferred_order, specs)):
            command = ["sima-kernels", "compare", path, "--stage", stage_name(pack, number)]
            command += ["--partial"] if number in pack.partial_stages else []
            warnings.warn(
                "this pack's values depend on the order of its channel tiles, and 'outermost' is "
                "only inferred. Check it once on data from a board, with "
                f"`{shlex.join(command)} DUMP --against GOLDEN.npz`, then give the order as "
                "channel_tiles= or --channel-tiles",
                stacklevel=3,
            )
            return


def _accelerated(manifest: Manifest) -> list[Plugin]:
    return [plugin for plugin in manifest.plugins if plugin.processor == "mla"]


def _build(manifest: Manifest, unpacked: bool, channel_tiles: ChannelTiles) -> ModelPack:
    accelerated = _accelerated(manifest)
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
    goals = [*(_names(plugin.input_nodes) for plugin in accelerated), manifest.results]
    return ModelPack(
        name=manifest.name,
        heads={tensor.name: tensor.head for tensor in tensors if tensor.head},
        input_ranges={node.name: node.calibrated_range for node in manifest.inputs},
        skipped=tuple(dict.fromkeys(plugin.name for plugin in blocked.values())),
        partial_stages=tuple(k for k, nodes in enumerate(goals) if blocked.keys() & nodes),
        _stages=tuple(stages),
        _allows_partial=False,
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
