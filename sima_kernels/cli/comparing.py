"""`compare`: feed files to `sk.compare`, frame by frame if they hold several."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from sima_kernels.cli import terminal
from sima_kernels.cli.pairing import Cut, cuts
from sima_kernels.cli.readers import open_inputs, open_sources
from sima_kernels.cli.writers import output_file, require_apart
from sima_kernels.diagnose import Comparison, compare
from sima_kernels.diagnose.lineage import require_fixed_lengths
from sima_kernels.errors import KernelError
from sima_kernels.pipeline import Pipeline, as_pipeline
from sima_kernels.plan import Plan


class Outcome(NamedTuple):
    cut: Cut
    number: int
    result: Comparison

    @property
    def unexplained(self) -> int:
        left = {name: output.mismatches for name, output in self.result.outputs.items()}
        left |= {suspect.output: suspect.mismatches for suspect in reversed(self.result.suspects)}
        return sum(left.values())

    @property
    def shortfall(self) -> tuple[int, bool]:
        """Of two cuts that explain as much, the one that gives a corrected spec is the better."""
        return self.unexplained, not self.result.ok and self.result.corrected is None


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
    require_fixed_lengths(pipeline, "compare")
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
        cut, number, result = _best(spec, cuts(pipeline, dumps, goldens, frame_bytes), tolerance)
    cut.report()
    if cut.count > 1:
        verdict = "All match. The last" if result.ok else f"The first that differs, number {number}"
        terminal.say(f"{cut.count:,} frames, counted from 0. {verdict}:")
    terminal.say(str(result) if corrected is None else result.summary())
    if corrected is not None and result.corrected is not None:
        with output_file(corrected) as file:
            file.write(result.corrected.to_json().encode())
        terminal.say(f"wrote {corrected}")
    elif corrected is not None and not result.ok:
        terminal.warn(f"{corrected} was not written, since there is no corrected spec")
    if picture is not None:
        result.save_picture(picture)
    return result


def _best(spec: Plan | Pipeline, ways: Sequence[Cut], tolerance: float) -> Outcome:
    """The outcome of the cut that leaves the fewest mismatches unexplained."""
    outcomes, errors = [], []
    for cut in ways:
        try:
            outcomes.append(_first_difference(spec, cut, tolerance))
        except KernelError as error:
            if error.code != "invalid_buffer":
                raise
            errors.append(error)
        else:
            if not any(outcomes[-1].shortfall):
                break
    if not outcomes:
        ways[0].report()
        raise errors[0]
    return min(outcomes, key=lambda outcome: outcome.shortfall)


def _first_difference(spec: Plan | Pipeline, cut: Cut, tolerance: float) -> Outcome:
    with terminal.progress(cut.count) as advance:
        for number, frame in enumerate(cut.frames()):  # noqa: B007
            if not (result := compare(spec, *frame, tolerance=tolerance)):
                break
            advance(1)
    return Outcome(cut, number, result)
