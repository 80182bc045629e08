"""SPEC on the command line: a plan, a pipeline, or stages of a model pack or an ONNX model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import typer

from sima_kernels.cli import detectors
from sima_kernels.cli.pack_options import PackOptions
from sima_kernels.cli.terminal import counted, warn
from sima_kernels.errors import KernelError
from sima_kernels.importers import json_spec
from sima_kernels.importers.paths import is_archive
from sima_kernels.pipeline import Pipeline
from sima_kernels.plan import Plan
from sima_kernels.spec.frames import Frame

if TYPE_CHECKING:
    from sima_kernels.importers.mpk import ModelPack
    from sima_kernels.importers.mpk.detector import Detector


class DetectorStage(NamedTuple):
    pipeline: Pipeline
    detector: "Detector"


_FOR_ONNX = ("stage", "shape")
_FOR_PACKS = tuple(name for name in PackOptions._fields if name != "shape")


def load_stages(
    path: Path, options: PackOptions, *, alone: bool = False, to_run: bool = False
) -> dict[str, Plan | Pipeline]:
    """A model's chosen stages by name, or any other spec under the empty name.

    Where the file is `alone` on the command line, options for another kind of file are a slip.
    Where it is loaded `to_run`, a stage that ends early must have been asked for.
    """
    options = _checked(options)
    with _blaming(path):
        if path.suffix.lower() == ".onnx":
            if alone:
                _require_only(_FOR_ONNX, options, f"{str(path)!r} is no model pack")
            return dict(_onnx_stages(path, options, to_run))
        if not is_archive(path):
            data = json_spec.read(path)
            if not json_spec.is_manifest(data):
                if alone:
                    _require_only((), options, f"{str(path)!r} is no model pack or ONNX model")
                return {"": json_spec.build(data)}
        if alone:
            _require_only(_FOR_PACKS, options, f"{str(path)!r} is no ONNX model")
        pack, numbers = _load_pack(path, options, to_run)
        stages = pack.stages
        if options.family is not None:
            stages = tuple(stage.pipeline for stage in _detector_stages(pack, options))
        return {name: stages[number] for name, number in numbers.items()}


def load_one(path: Path, options: PackOptions) -> Plan | Pipeline:
    (spec,) = load_stages(path, options, alone=True, to_run=True).values()
    return spec


def load_detector(path: Path, options: PackOptions) -> Callable[[Frame], DetectorStage]:
    """A detector's chosen stage for any frame."""
    options = _checked(options)
    with _blaming(path):
        is_onnx = path.suffix.lower() == ".onnx"
        if is_onnx or not (is_archive(path) or json_spec.is_manifest(json_spec.read(path))):
            raise typer.BadParameter(f"{str(path)!r} is no model pack", param_hint="--family")
        _require_only(_FOR_PACKS, options, f"{str(path)!r} is no ONNX model")
        pack, numbers = _load_pack(path, options, to_run=True)
    (number,) = numbers.values()

    def stage_for(frame: Frame) -> DetectorStage:
        with _blaming(path):
            return _detector_stages(pack, options, frame)[number]

    return stage_for


def is_first(stage: str | None) -> bool:
    return stage is not None and stage.lower() in ("pre", "0")


def title(stage: str, spec: Plan | Pipeline) -> str:
    if isinstance(spec, Plan):
        return f"{spec.op} plan"
    sides = f"{counted(len(spec.inputs), 'input')}, {counted(len(spec.outputs), 'output')}"
    return f"{f'stage {stage}' if stage else 'pipeline'}: {sides}"


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except KernelError as error:
        raise KernelError(error.code, str(path), str(error)) from None


def _checked(options: PackOptions) -> PackOptions:
    stage = None if options.stage is None else options.stage.lower()
    if stage not in (None, "pre", "post") and not (stage or "").isdecimal():
        raise typer.BadParameter(f"{stage!r} is not pre, post or a number", param_hint="--stage")
    if options.family is None and (options.frame is not None or options.set):
        hint = "--set" if options.frame is None else "--frame"
        raise typer.BadParameter("it needs --family, such as yolov8", param_hint=hint)
    return options._replace(stage=stage)


def _require_only(allowed: Sequence[str], options: PackOptions, problem: str) -> None:
    if given := [
        name for name, value in options._asdict().items() if value and name not in allowed
    ]:
        hint = ", ".join(f"--{name.replace('_', '-')}" for name in given)
        raise typer.BadParameter(problem, param_hint=hint)


def _onnx_stages(path: Path, options: PackOptions, to_run: bool) -> Mapping[str, Pipeline]:
    from sima_kernels.cli.onnx_stages import onnx_stages

    if options.stage not in ("pre", "post") and (to_run or options.stage is not None):
        raise typer.BadParameter("an ONNX model needs pre or post", param_hint="--stage")
    stages = onnx_stages(path, options.shape or ())
    if options.stage is None:
        return stages
    if options.stage not in stages:
        side = "input" if options.stage == "pre" else "output"
        raise KernelError("unsupported", "--stage", f"every {side} of the model is left out")
    return {options.stage: stages[options.stage]}


def _detector_stages(
    pack: "ModelPack", options: PackOptions, frame: Frame | None = None
) -> Sequence[DetectorStage]:
    if frame is None:
        if options.frame is None:
            problem = f"--family needs a photo, or a camera's {detectors.FRAME_EXAMPLE}"
            raise typer.BadParameter(problem, param_hint="--frame")
        frame = detectors.read_frame(options.frame)
    settings = detectors.read_settings(options.set or ())
    family: Any = options.family  # `detector` checks it.
    try:
        detector = pack.detector(frame, family, **settings)
    except KernelError as error:
        if not error.field.startswith(detectors.setting_names()):
            raise
        raise KernelError(error.code, f"--set {error.field}", error.message) from None
    return [
        DetectorStage(each, detector) for each in (detector.pre, *pack.stages[1:-1], detector.post)
    ]


def _load_pack(
    path: Path, options: PackOptions, to_run: bool
) -> tuple["ModelPack", dict[str, int]]:
    """The pack, and the numbers of the chosen stages by name."""
    from sima_kernels.importers.mpk.pack import describe_partial, load_mpk, stage_name

    if to_run and options.stage is None:
        raise typer.BadParameter("a model pack needs pre or post", param_hint="--stage")
    order: Any = options.channel_tiles and options.channel_tiles.value
    padding: Any = options.pad_inputs and options.pad_inputs.value
    pack = load_mpk(
        path, unpacked=options.unpacked, pad_inputs=padding, channel_tiles=order, partial=True
    )
    numbers = range(len(pack.stages))
    chosen = {stage_name(pack, number): number for number in numbers}
    if options.stage is not None:
        known = chosen | {str(number): number for number in numbers}
        if options.stage not in known:
            raise typer.BadParameter(
                f"the pack has stages 0 to {numbers[-1]}", param_hint="--stage"
            )
        chosen = {options.stage: known[options.stage]}
    for number in chosen.values():
        if number in pack.partial_stages and not options.partial:
            problem = describe_partial(pack, number)
            if to_run:
                raise KernelError("unsupported", "", f"{problem}; give --partial to take that")
            warn(f"{path}: {problem}")
    return pack, chosen
