"""`run`: stream frames through an executor, a block at a time."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from sima_kernels.cli import terminal
from sima_kernels.cli.frames import Frames, input_frames
from sima_kernels.cli.readers import open_inputs
from sima_kernels.cli.writers import Writer, require_apart, writing
from sima_kernels.diagnose.lineage import as_pipeline, require_fixed_lengths
from sima_kernels.pipeline import Pipeline
from sima_kernels.plan import Plan
from sima_kernels.runtime.buffers import result_of

BLOCK_BYTES = 2 << 20
BLOCK_FRAMES = 1024
_SURPLUS_ADVICE = (
    "A header, or padding that the spec lacks, would make nearly every value wrong: "
    "`sima-kernels compare` looks for the cause. If the bytes are spare, give --allow-surplus"
)


def run_files(
    spec: Plan | Pipeline,
    spec_path: Path,
    arguments: Sequence[str],
    output: Path,
    *,
    frame_bytes: int | None,
    allow_surplus: bool,
    threads: int | None,
) -> None:
    pipeline = as_pipeline(spec)
    if pipeline.varying_outputs:
        require_fixed_lengths(pipeline, "a file of equal frames")
    with ExitStack() as stack:
        sources = open_inputs(arguments, pipeline.inputs, stack)
        require_apart(output, [spec_path, *(source.path for source in sources.values())])
        inputs = input_frames(pipeline, sources, frame_bytes)
        for frames in inputs:
            if frames.surplus and not allow_surplus:
                raise frames.source.error(f"{frames.describe_surplus()}. {_SURPLUS_ADVICE}")
        total = inputs[0].count
        is_stack = total != 1 or any(frames.is_stack for frames in inputs)
        write = stack.enter_context(writing(output, pipeline.outputs, (total,) * is_stack))
        _convert(pipeline, inputs, write, threads)
    # A pipe may be standard output itself.
    report = terminal.say if output.is_file() else terminal.say_aside
    report(f"wrote {terminal.counted(total, 'frame')} to {output}")


def _convert(pipeline: Pipeline, inputs: list[Frames], write: Writer, threads: int | None) -> None:
    specs, total = [*pipeline.input_specs, *pipeline.output_specs], inputs[0].count
    sizes = [spec.requirements.storage_bytes for spec in specs]
    frame_bytes = sum(sizes) + sum(frames.pitch for frames in inputs)
    per_block = max(min(BLOCK_BYTES // max(frame_bytes, 1), BLOCK_FRAMES, total), 1)
    blocks = [np.zeros((per_block, size), np.uint8) for size in sizes]
    # Arguments are made once for each row of the blocks, which leaves a tiny frame just the call.
    rows = ([*map(result_of, specs, row)] for row in zip(*blocks))
    calls = [(row[: len(inputs)], row[len(inputs) :]) for row in rows]
    execute = pipeline.compile(threads).run
    with terminal.progress(total) as advance:
        for start in range(0, total, per_block):
            count = min(per_block, total - start)
            for frames, block in zip(inputs, blocks):
                block[:count] = frames.read(start, count)[:, : block.shape[1]]
            for arguments, results in calls[:count]:
                execute(arguments, results)
            write([block[:count] for block in blocks[len(inputs) :]])
            advance(count)
