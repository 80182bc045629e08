"""The commands and their options."""

import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from sima_kernels import __version__
from sima_kernels.cli import specs, terminal
from sima_kernels.cli.detectors import FRAME_EXAMPLE, photos_named, require_undescribed
from sima_kernels.cli.formats import is_photo
from sima_kernels.cli.pack_options import ChannelTiles, PackOptions, with_pack_options
from sima_kernels.cli.statuses import for_each, reporting
from sima_kernels.errors import KernelError

app = typer.Typer(
    help="Check, explain, run, debug and export tensor conversions. "
    "Exit status: 0 success, 1 invalid input or a mismatch, 2 wrong usage.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_SPEC_HELP = "A plan or a pipeline as JSON, a model pack (*_mpk.json or .tar.gz), or a .onnx."
# Paths are checked on use: a missing file is invalid input, not wrong usage.
Spec = Annotated[Path, Argument(metavar="SPEC", help=_SPEC_HELP, readable=False)]
Specs = Annotated[list[Path], Argument(metavar="SPEC", help=_SPEC_HELP, readable=False)]
Inputs = Annotated[
    list[str],
    Argument(metavar="INPUT", help="Raw, .npy, .npz, JPEG or PNG, in order or as NAME=FILE."),
]
Picture = Annotated[Path | None, Option(metavar="FILE", help="Draw a .png, .svg or .pdf.")]
Threads = Annotated[int | None, Option(min=1, help="By default, every usable CPU.")]
FrameBytes = Annotated[
    int | None, Option(min=1, help="The distance between frames of a raw file that holds a view.")
]


def _version(asked: bool) -> None:
    if asked:
        terminal.say(f"sima-kernels {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
@with_pack_options()
def validate(options: PackOptions, paths: Specs) -> None:
    """Check specs without compiling anything."""

    def check(path: Path) -> str:
        stages = specs.load_stages(path, options)
        return f"valid ({'; '.join(specs.title(*each) for each in stages.items())})"

    for_each(paths, check)


@app.command()
@with_pack_options()
def explain(
    options: PackOptions,
    path: Spec,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    element: Annotated[
        str | None, Option(metavar="INDEX", help="Give the byte offsets of, say, 0,3,5,20.")
    ] = None,
    picture: Picture = None,
    tensor: Annotated[
        str | None, Option(metavar="NAME", help="Limit --element and --picture to one tensor.")
    ] = None,
) -> None:
    """Show the loops of a spec, or how its tensors lie in memory."""
    from sima_kernels.cli import explaining

    index = None if element is None else explaining.parse_index(element)
    if tensor is not None and index is None and picture is None:
        raise typer.BadParameter("it needs --element or --picture", param_hint="--tensor")
    with reporting():
        stages = specs.load_stages(path, options, alone=True)
        if picture is not None:
            explaining.draw(explaining.stored_tensors(stages, tensor), picture, reads=[path])
        if index is None:
            data, text = explaining.loops(stages)
        else:
            data, text = explaining.offsets(explaining.stored_tensors(stages, tensor), index)
        terminal.say(json.dumps(data, indent=2) if as_json else text)


@app.command()
@with_pack_options(takes_partial=True)
def run(
    options: PackOptions,
    path: Spec,
    inputs: Inputs,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="OUT", help="A .npy, .npz or raw file, or .json for boxes."
        ),
    ] = None,
    picture: Annotated[
        Path | None,
        Option(metavar="FILE", help="Draw the detections on the photo; for several, a folder."),
    ] = None,
    draw_on: Annotated[
        Path | None,
        Option(metavar="FRAMES", help="For --picture, the camera's raw frames in place of photos."),
    ] = None,
    frame_bytes: FrameBytes = None,
    allow_surplus: Annotated[
        bool, Option("--allow-surplus", help="Ignore bytes after the last whole frame.")
    ] = False,
    threads: Threads = None,
) -> None:
    """Run a spec on every frame of its input files or folders."""
    from sima_kernels.cli import batches, running

    if output is None and picture is None:
        raise typer.BadParameter("name a file for the results", param_hint="--output")
    with reporting(), ExitStack() as stack:
        _check_drawing(options, picture, draw_on)
        reading = batches.Reading(frame_bytes, allow_surplus)
        work = batches.work_for(path, options, inputs, reading, stack, draw_on)
        running.run(work, output, picture, threads)


def _check_drawing(options: PackOptions, picture: Path | None, draw_on: Path | None) -> None:
    has_photos = bool(photos_named(options.frame))
    if draw_on is not None and (picture is None or options.frame is None or has_photos):
        problem = f"it needs --picture, and the camera's --frame {FRAME_EXAMPLE}"
        raise typer.BadParameter(problem, param_hint="--draw-on")
    is_post = options.family and (options.stage or "").lower() == "post"
    if picture is not None and not (is_post and (has_photos or draw_on)):
        problem = "it needs --stage post, --family, and the photo to draw on as --frame"
        raise typer.BadParameter(f"{problem} or raw frames as --draw-on", param_hint="--picture")


@app.command()
@with_pack_options(takes_partial=True)
def compare(
    options: PackOptions,
    path: Spec,
    inputs: Inputs,
    against: Annotated[
        list[str], Option(metavar="GOLDEN", help="The right values: a .npz, or one file an output.")
    ],
    picture: Picture = None,
    tolerance: Annotated[
        float, Option(min=0, metavar="STEPS", help="The error to accept; 0 asks for equal values.")
    ] = 0.5,
    corrected: Annotated[
        Path | None, Option(metavar="FILE", help="Save the corrected spec instead of printing it.")
    ] = None,
    frame_bytes: FrameBytes = None,
) -> None:
    """Compare a spec's outputs with golden values, and look for the cause of a mismatch."""
    from sima_kernels.cli import comparing

    with reporting():
        if any(is_photo(Path(each)) for each in inputs):
            require_undescribed(options.frame)
        spec = specs.load_one(path, options)
        saved = {"picture": picture, "corrected": corrected}
        result = comparing.compare_files(
            spec, path, inputs, against, tolerance=tolerance, frame_bytes=frame_bytes, **saved
        )
        if options.stage is not None and any(
            "channel_tile_order" in it.names for it in result.suspects
        ):
            is_innermost = options.channel_tiles is ChannelTiles.innermost
            other = "outermost" if is_innermost else "innermost"
            terminal.warn(f"load this pack with --channel-tiles {other}")
    raise typer.Exit(0 if result.ok else 1)


@app.command()
@with_pack_options()
def warm(options: PackOptions, paths: Specs) -> None:
    """Compile specs into the cache, so that later processes start quickly."""
    from sima_kernels.runtime import cache, entry, kernels

    def compile_all(path: Path) -> str:
        before = kernels.compiled_count()
        for spec in specs.load_stages(path, options).values():
            spec.compile()
        entry.entry_point("call")  # Functions need it when they are called again.
        if cache.last_failure:
            problem = f"cannot write to {cache.folder()}: {cache.last_failure.strerror}"
            raise KernelError("invalid_file", "SIMA_KERNELS_CACHE_DIR", problem)
        return f"warm ({terminal.counted(kernels.compiled_count() - before, 'kernel')} compiled)"

    for_each(paths, compile_all)


@app.command()
@with_pack_options()
def bench(
    options: PackOptions,
    path: Annotated[
        Path | None, Argument(metavar="[SPEC]", help=_SPEC_HELP, readable=False)
    ] = None,
    threads: Threads = None,
) -> None:
    """Check and time a spec, or a few typical ones, beside NumPy and a plain copy."""
    from sima_kernels.cli.bench import chosen_specs, report

    with reporting():
        is_right = report(chosen_specs(path, options), threads)
    raise typer.Exit(0 if is_right else 1)


@app.command()
@with_pack_options(takes_partial=True)
def export(
    options: PackOptions,
    path: Spec,
    name: Annotated[str, Option(help="The C identifier that starts every exported name.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Made if absent.")],
    target: Annotated[
        str | None, Option(metavar="TRIPLE", help="Such as aarch64-linux-gnu; by default the host.")
    ] = None,
    cpu: Annotated[
        str | None, Option(help="Such as cortex-a65, or native; by default any of the target's.")
    ] = None,
) -> None:
    """Write NAME.o and NAME.h, to call a spec from C without Python."""
    from sima_kernels.export import export as write_object

    with reporting():
        spec = specs.load_one(path, options)
        for written in write_object(spec, name, output, target=target, cpu=cpu):
            terminal.say(f"wrote {written}")


def _stop_again(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python drops a signal's exception if it arrives in a finalizer, so the signal is repeated."""
    error = unraisable.exc_value
    if isinstance(error, KeyboardInterrupt):
        stop = signal.SIGINT
    elif isinstance(error, SystemExit) and isinstance(error.code, int) and error.code > 128:
        stop = signal.Signals(error.code - 128)
    else:
        sys.__unraisablehook__(unraisable)
        return
    # Sent at once, it would arrive in this hook and be dropped again.
    threading.Timer(0.01, os.kill, (os.getpid(), stop)).start()


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        # The process is ours, and its modules last as long. Searching them for garbage, now and
        # again at exit, would take a fifth of a short run.
        gc.freeze()
        sys.unraisablehook = _stop_again
    # Leaving by an exception removes the unfinished output file.
    previous = {
        stop: signal.signal(stop, lambda number, frame: sys.exit(128 + number))
        for stop in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(stop) != signal.SIG_IGN  # as under nohup
    }
    try:
        app(args=arguments, prog_name="sima-kernels")
    finally:
        for stop, handler in previous.items():
            signal.signal(stop, handler)
