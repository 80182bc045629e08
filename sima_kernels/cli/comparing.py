"""`compare`: feed files to `sk.compare`, frame by frame if they hold several."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sima_kernels.cli import terminal
from sima_kernels.cli.frames import Frames, input_frames, report_surplus
from sima_kernels.cli.readers import Source, open_inputs, open_sources
from sima_kernels.cli.writers import output_file, require_apart
from sima_kernels.diagnose import Comparison, compare
from sima_kernels.diagnose.lineage import as_pipeline
from sima_kernels.errors import KernelError
from sima_kernels.pipeline import Pipeline
from sima_kernels.plan import Plan
from sima_kernels.spec.tensor import TensorSpec

# A dump up to this many frames long may be one frame with more padding than its spec says.
MAX_PADDING = 64

Frame = tuple[dict[str, Any], dict[str, Any]]


def compare_files(
    spec: Plan | Pipeline,
    spec_path: Path,
    arguments: Sequence[str],
    against: Sequence[str],
    *,
    tolerance: float,
    frame_bytes: int | None,
    picture: Path | None,
    corrected: Path | None,
) -> Comparison:
    """Report on the first frame that differs, or else on the last."""
    pipeline = as_pipeline(spec)
    with ExitStack() as stack:
        dumps = open_inputs(arguments, pipeline.inputs, stack)
        goldens = open_sources(against, pipeline.outputs, stack, "--against")
        for output in filter(None, (picture, corrected)):
            require_apart(
                output, [spec_path, *(it.path for it in [*dumps.values(), *goldens.values()])]
            )
        if picture is not None:
            from sima_kernels.diagnose.canvas import picture_format

            picture_format(picture)
        if skipped := [name for name in pipeline.outputs if name not in goldens]:
            terminal.warn(f"no golden values were given for {skipped}")
        total, frames = _paired(pipeline, dumps, goldens, frame_bytes)
        with terminal.progress(total) as advance:
            for number, frame in enumerate(frames):  # noqa: B007
                if not (result := compare(spec, *frame, tolerance=tolerance)):
                    break
                advance(1)
    if total > 1:
        verdict = "All match. The last" if result.ok else f"The first that differs, number {number}"
        terminal.say(f"{total:,} frames, counted from 0. {verdict}:")
    terminal.say(str(result) if corrected is None else result.summary())
    if corrected is not None and result.corrected is not None:
        with output_file(corrected) as file:
            file.write(result.corrected.to_json().encode())
        terminal.say(f"wrote {corrected}")
    if picture is not None:
        result.save_picture(picture)
    return result


def _paired(
    pipeline: Pipeline,
    dumps: Mapping[str, Source],
    goldens: Mapping[str, Source],
    frame_bytes: int | None,
) -> tuple[int, Iterator[Frame]]:
    inputs: list[Frames] = []
    try:
        inputs = input_frames(pipeline, dumps, frame_bytes)
    except KernelError as error:
        # A wrong size or sign may be the very fault, which `compare` finds or else reports.
        if error.code != "invalid_file":
            raise
    total = inputs[0].count if inputs else 1
    outputs = pipeline.outputs
    is_stack = total > 1 or (total == 1 and any(frames.is_stack for frames in inputs))
    if is_stack and all(_holds(source, outputs[name], total) for name, source in goldens.items()):
        for frames in inputs:
            report_surplus(frames)
        return total, (
            (
                {name: frames.read(number, 1).data for name, frames in zip(dumps, inputs)},
                {name: _part(source, outputs[name], total) for name, source in goldens.items()},
            )
            for number in range(total)
        )
    if total > MAX_PADDING:
        raise inputs[0].source.error(f"it has {total:,} frames, but the golden values do not")
    whole = (
        {name: _part(source, pipeline.inputs[name], 1) for name, source in dumps.items()},
        {name: _part(source, outputs[name], 1) for name, source in goldens.items()},
    )
    return 1, iter([whole])


def _holds(golden: Source, spec: TensorSpec, frames: int) -> bool:
    as_values = -1 if golden.dtype is None else spec.elements * golden.dtype.itemsize
    return golden.size in (frames * spec.requirements.storage_bytes, frames * as_values)


def _part(source: Source, spec: TensorSpec, parts: int) -> Any:
    """The next of some equal parts of a source."""
    data, dtype = source.read(source.size // parts), source.element_type(spec)
    if dtype is None:
        return data.data
    if dtype.kind not in "biuf" and dtype != spec.type.numpy:
        raise source.error(f"it holds {dtype}, which is no number type of {spec.summary()}")
    first, *rest = source.shape or (1,)
    shape = (first // parts, *rest) if first % parts == 0 else (-1,)
    return data.view(dtype).reshape(source.shape if parts == 1 else shape)
