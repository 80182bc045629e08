"""What `run` is to convert: which frames go through which pipeline.

Most runs have one pipeline. A detector has one for each size of photo.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sima_kernels.cli import specs
from sima_kernels.cli.detectors import photos_named, read_frame, require_undescribed
from sima_kernels.cli.formats import is_photo
from sima_kernels.cli.frames import agreed_count, require_views
from sima_kernels.cli.pack_options import PackOptions
from sima_kernels.cli.places import Place, files_in
from sima_kernels.cli.readers import locate_inputs
from sima_kernels.cli.series import Series
from sima_kernels.pipeline import Pipeline, as_pipeline
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.frames import Frame

if TYPE_CHECKING:
    from sima_kernels.functions.fit import Fit

KEPT_PIPELINES = 64
# The input of a detector's `pre`.
_CAMERA = "buffer"


class Batch(NamedTuple):
    """The next frames of the inputs, which go through one pipeline."""

    pipeline: Pipeline
    inputs: list[Series]
    frames: int


class Scene(NamedTuple):
    """What one frame's detections are drawn on."""

    # The name of its picture in a folder.
    name: str
    read_rgb: Callable[[], Array]
    fit: "Fit"


class Work(NamedTuple):
    """Every pipeline of the batches has the outputs of the `first`."""

    first: Pipeline
    batches: Iterable[Batch]
    # The files that the frames come from, and how many each has.
    counts: list[tuple[Path, int]]
    # Every file that is read.
    reads: list[Path]
    is_stack: bool
    # For a detector's `post`. They are to be read in order.
    scenes: Sequence[Scene] = ()

    @property
    def total(self) -> int:
        return sum(count for _, count in self.counts)

    @property
    def leading_shape(self) -> tuple[int, ...]:
        """Of a saved array: the number of frames, unless there is simply one."""
        return (self.total,) if self.is_stack or self.total != 1 else ()


class Reading(NamedTuple):
    """How raw files are cut into frames."""

    frame_bytes: int | None
    allow_surplus: bool


def work_for(
    path: Path,
    options: PackOptions,
    arguments: Sequence[str],
    reading: Reading,
    stack: ExitStack,
    draw_on: Path | None = None,
) -> Work:
    if draw_on is not None:
        return _to_camera(path, options, draw_on, arguments, reading, stack)
    if options.family is not None and specs.is_first(options.stage):
        given = locate_inputs(arguments, [_CAMERA])[_CAMERA].paths
        if any(map(is_photo, given)):
            require_undescribed(options.frame)
            return _from_photos(path, options, given, reading)
    elif options.family is not None and (shown := photos_named(options.frame)):
        return _to_photos(path, options, shown, arguments, reading, stack)
    pipeline = as_pipeline(specs.load_one(path, options))
    inputs, reads = _inputs(pipeline, arguments, reading, stack)
    batch = Batch(pipeline, inputs, inputs[0].count)
    is_stack = any(series.is_stack for series in inputs)
    return Work(pipeline, [batch], inputs[0].counts, [path, *reads], is_stack)


def _from_photos(path: Path, options: PackOptions, given: list[Path], reading: Reading) -> Work:
    """A detector's `pre` on photos."""
    stage_for, frames = _stages(path, options), _frames_of(given)
    first = stage_for(frames[0]).pipeline
    require_views(first, reading.frame_bytes)

    def batches() -> Iterator[Batch]:
        for photo, frame in zip(given, frames):
            pipeline = stage_for(frame).pipeline
            (port,), _ = pipeline.ports()
            with closing(Series(Place([photo]), port, None, allow_surplus=False)) as series:
                yield Batch(pipeline, [series], 1)

    counts = [(photo, 1) for photo in given]
    return Work(first, batches(), counts, [path, *given], is_stack=False)


def _to_photos(
    path: Path,
    options: PackOptions,
    shown: list[Path],
    arguments: Sequence[str],
    reading: Reading,
    stack: ExitStack,
) -> Work:
    """A detector's `post`, with each frame's detections in the pixels of its own photo."""
    from sima_kernels.cli import photos

    stage_for, frames = _stages(path, options), _frames_of(shown)
    first = stage_for(frames[0]).pipeline
    inputs, reads = _inputs(first, arguments, reading, stack)
    agreed_count([(inputs[0].label, inputs[0].count), (f"--frame {options.frame}", len(shown))])
    batches = (Batch(stage_for(frame).pipeline, inputs, 1) for frame in frames)
    counts = [(photo, 1) for photo in shown]
    fit = stage_for(frames[0]).detector.fit
    scenes = [
        Scene(
            photo.name,
            partial(photos.rgb_of, photo),
            fit.model_copy(update={"source": (frame.height, frame.width)}),
        )
        for photo, frame in zip(shown, frames)
    ]
    return Work(first, batches, counts, [path, *shown, *reads], is_stack=False, scenes=scenes)


def _to_camera(
    path: Path,
    options: PackOptions,
    draw_on: Path,
    arguments: Sequence[str],
    reading: Reading,
    stack: ExitStack,
) -> Work:
    """A detector's `post`, with the camera's raw frames to draw on."""
    from sima_kernels.functions.images import to_rgb

    frame = read_frame(options.frame or "")
    post, detector = specs.load_detector(path, options)(frame)
    (port,), _ = detector.pre.ports()
    # A frame with a pitch may lie in a longer buffer, which hides where the next one starts.
    is_view = port.spec.offset_bytes is not None
    frame_bytes = reading.frame_bytes
    if is_view and not any(spec.is_view for spec in post.inputs.values()):
        reading = reading._replace(frame_bytes=None)
    inputs, reads = _inputs(post, arguments, reading, stack)
    if frame_bytes is None and is_view and inputs[0].count > 1:
        frame_bytes = frame.storage_bytes
    files = files_in(draw_on)
    camera = Series(Place(files), port, frame_bytes, allow_surplus=reading.allow_surplus)
    stack.callback(camera.close)
    total = agreed_count([(series.label, series.count) for series in (inputs[0], camera)])

    def read_next() -> Array:
        block = np.zeros((1, frame.storage_bytes), np.uint8)
        camera.fill(block)
        return np.asarray(to_rgb(block[0], frame))

    scenes = [Scene(f"frame{k}.png", read_next, detector.fit) for k in range(total)]
    batches, counts = [Batch(post, inputs, total)], inputs[0].counts
    return Work(post, batches, counts, [path, *files, *reads], is_stack=False, scenes=scenes)


def _stages(path: Path, options: PackOptions) -> Callable[[Frame], specs.DetectorStage]:
    return lru_cache(KEPT_PIPELINES)(specs.load_detector(path, options))


def _frames_of(paths: Iterable[Path]) -> list[Frame]:
    from sima_kernels.cli import photos

    return [photos.frame_of(path) for path in paths]


def _inputs(
    pipeline: Pipeline, arguments: Sequence[str], reading: Reading, stack: ExitStack
) -> tuple[list[Series], list[Path]]:
    """The frames of each input, of which all must have as many, and the files that hold them."""
    places = locate_inputs(arguments, pipeline.inputs)
    require_views(pipeline, reading.frame_bytes)
    frame_bytes, allow_surplus = reading
    inputs = [
        Series(places[port.name], port, frame_bytes, allow_surplus=allow_surplus)
        for port in pipeline.ports()[0]
    ]
    for series in inputs:
        stack.callback(series.close)
    agreed_count([(series.label, series.count) for series in inputs])
    return inputs, [path for place in places.values() for path in place.paths]
