"""SPEC on the command line: a plan, a pipeline, or stages of a model pack."""

from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import typer

from sima_kernels.cli.terminal import counted
from sima_kernels.errors import KernelError
from sima_kernels.importers import json_spec
from sima_kernels.importers.mpk import load_mpk
from sima_kernels.importers.mpk.archive import is_archive
from sima_kernels.pipeline import Pipeline
from sima_kernels.plan import Plan


class ChannelTiles(StrEnum):
    outermost = "outermost"
    innermost = "innermost"


class PackOptions(NamedTuple):
    stage: str | None
    unpacked: bool
    channel_tiles: ChannelTiles


NO_OPTIONS = PackOptions(None, False, ChannelTiles.outermost)


def load_stages(
    path: Path, options: PackOptions, *, alone: bool = False
) -> dict[str, Plan | Pipeline]:
    """A pack's chosen stages by name, or any other spec under the empty name.

    Where the file is `alone` on the command line, a pack's options on anything else are a slip.
    """
    stage = None if options.stage is None else options.stage.lower()
    if stage not in (None, "pre", "post") and not (stage or "").isdecimal():
        raise typer.BadParameter(f"{stage!r} is not pre, post or a number", param_hint="--stage")
    try:
        if not is_archive(path):
            data = json_spec.parse(json_spec.read_bytes(path))
            if not (isinstance(data, dict) and "plugins" in data and "op" not in data):
                if alone and options != NO_OPTIONS:
                    hint = "--stage, --unpacked or --channel-tiles"
                    raise typer.BadParameter(f"{str(path)!r} is no model pack", param_hint=hint)
                return {"": json_spec.build(data)}
        return _pack_stages(path, options._replace(stage=stage))
    except KernelError as error:
        raise KernelError(error.code, str(path), str(error)) from None


def load_one(path: Path, options: PackOptions) -> Plan | Pipeline:
    first, *others = load_stages(path, options, alone=True).values()
    if others:
        raise typer.BadParameter("a model pack needs pre or post", param_hint="--stage")
    return first


def title(stage: str, spec: Plan | Pipeline) -> str:
    if isinstance(spec, Plan):
        return f"{spec.op} plan"
    sides = f"{counted(len(spec.inputs), 'input')}, {counted(len(spec.outputs), 'output')}"
    return f"{f'stage {stage}' if stage else 'pipeline'}: {sides}"


def _pack_stages(path: Path, options: PackOptions) -> dict[str, Plan | Pipeline]:
    order: Any = options.channel_tiles.value
    stages = load_mpk(path, unpacked=options.unpacked, channel_tiles=order).stages
    numbered = {str(number): stage for number, stage in enumerate(stages)}
    named = dict(zip(["pre", *list(numbered)[1:-1], "post"], stages))
    if options.stage is None:
        return dict(named)
    if options.stage not in named | numbered:
        problem = f"the pack has stages 0 to {len(stages) - 1}"
        raise typer.BadParameter(problem, param_hint="--stage")
    return {options.stage: (named | numbered)[options.stage]}
