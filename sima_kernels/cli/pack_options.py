"""The options that say how to load a model pack or an ONNX model, which every command takes."""

import inspect
from collections.abc import Callable
from enum import Enum
from functools import partial, wraps
from typing import Annotated, NamedTuple

from typer import Option

from sima_kernels.cli.detectors import FRAME_EXAMPLE

Command = Callable[..., None]
_for_packs = partial(Option, rich_help_panel="Model packs")


class ChannelTiles(str, Enum):
    outermost = "outermost"
    innermost = "innermost"


class InputPadding(str, Enum):
    total = "total"
    channels = "channels"


class PackOptions(NamedTuple):
    """Each field has the name of its option."""

    stage: Annotated[str | None, _for_packs(help="pre, post, or a stage's number from 0.")] = None
    unpacked: Annotated[bool, _for_packs("--unpacked", help="Take one buffer per head.")] = False
    channel_tiles: Annotated[
        ChannelTiles | None, _for_packs(help="The order of channel tiles.", case_sensitive=False)
    ] = None
    pad_inputs: Annotated[
        InputPadding | None,
        _for_packs(help="Pad the MLA's inputs to 16 bytes.", case_sensitive=False),
    ] = None
    partial: Annotated[
        bool, _for_packs("--partial", help="Take a stage that ends early, at A65 code.")
    ] = False
    family: Annotated[
        str | None, _for_packs(help="Take a detector's stages, such as yolov8's.")
    ] = None
    frame: Annotated[
        str | None,
        _for_packs(
            help=f"A photo, a folder of photos, or a camera's {FRAME_EXAMPLE.replace(',', ', ')}."
        ),
    ] = None
    set: Annotated[
        list[str] | None,
        _for_packs(metavar="KEY=VALUE", help="An option of the detector, such as confidence=0.4."),
    ] = None
    shape: Annotated[
        list[str] | None,
        Option(metavar="NAME=SHAPE", help="An ONNX input's, such as x=1,3,224,224."),
    ] = None


def with_pack_options(*, takes_partial: bool = False) -> Callable[[Command], Command]:
    """Show typer a command's parameter `options` as one option for each of its fields.

    `--partial` is only for the commands whose results would be cut short.
    """
    fields = {
        name: field.replace(kind=field.KEYWORD_ONLY)
        for name, field in inspect.signature(PackOptions).parameters.items()
        if takes_partial or name != "partial"
    }

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathering(**given: object) -> None:
            options = PackOptions._make(
                given.pop(name, default) for name, default in PackOptions._field_defaults.items()
            )
            command(options=options, **given)

        own = dict(inspect.signature(command).parameters)
        del own["options"]
        gathering.__signature__ = inspect.Signature([*own.values(), *fields.values()])  # type: ignore[attr-defined]
        return gathering

    return decorate
