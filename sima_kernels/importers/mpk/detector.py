"""A model pack as a detector: a camera's buffer to the MLA, and the MLA's buffers to boxes."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from sima_kernels.detection.decoder import BoxDecoder, Scores, read_family
from sima_kernels.errors import KernelError, invalid, translated, unknown
from sima_kernels.functions.fit import Fit
from sima_kernels.importers.mpk import decoded
from sima_kernels.importers.mpk.picture import USUAL, Recipe, picture_pipeline
from sima_kernels.importers.mpk.roles import Roles, given_roles, kind_of_scores, roles_by_name
from sima_kernels.pipeline import Pipeline
from sima_kernels.spec.frames import Frame
from sima_kernels.trace.graph import fresh_name, trace
from sima_kernels.trace.nodes import Value


class DecoderOptions(TypedDict, total=False):
    """The fields of a `BoxDecoder` that `pack.detector` passes on."""

    scores: Scores | None
    confidence: float
    iou: float | None
    limit: int
    anchors: ArrayLike | None
    priors: ArrayLike | None


@dataclass(frozen=True)
class Detector:
    """The two pipelines around the MLA, and the geometry and the decoder that they are made of."""

    pre: Pipeline
    """From the frame's bytes to the MLA's input buffers."""
    post: Pipeline
    """From the MLA's output buffers to detections in the frame's pixels."""
    fit: Fit
    decoder: BoxDecoder


def build_detector(
    pre: Pipeline,
    post: Pipeline,
    input_ranges: Mapping[str, tuple[float, float] | None],
    frame: Frame,
    family: str,
    *,
    heads: object,
    picture_options: Mapping[str, object],
    decoded_options: Mapping[str, object],
    decoder_options: Mapping[str, object],
) -> Detector:
    """Extend a pack's own `pre` and `post`. A picture option of None is the family's usual one."""
    if not isinstance(frame, Frame):
        raise invalid("frame", f"expected a Frame, got {type(frame).__name__}")
    family = read_family(family, "family")
    known = [*picture_options, "heads", *decoded_options, *DecoderOptions.__annotations__]
    for name in decoder_options:
        if name not in (*known, "size"):
            raise unknown("option", name, known, name)
    image, size = _image_input(pre)
    recipe = _recipe(family, picture_options, input_ranges[image])

    outputs = list(post.outputs)
    if heads is None and len(outputs) == 1 and family == "yolov8":
        problem = f"yolov8 has heads for boxes and for scores, but the pack has only {outputs}"
        raise invalid("family", f"{problem}; for a stock export's joined head, give 'decoded'")
    if heads is None and len(outputs) == 1 and family == "decoded":
        heads = {"boxes": outputs}
    roles = roles_by_name(outputs) if heads is None else given_roles(heads, outputs)
    with translated():
        stated = decoded.DecodedOptions.model_validate(decoded_options)
    fractions: list[str] = []
    if family == "decoded":
        post, roles, fractions = _decoded_heads(post, roles, size, stated)
    elif misplaced := [name for name, value in decoded_options.items() if value is not None]:
        raise invalid(misplaced[0], f"is only for the family decoded, not {family}")
    decoder = _decoder(family, size, post, roles, decoder_options)
    with translated():
        fit = Fit(source=(frame.height, frame.width), target=size, mode=recipe.mode)
        picture = picture_pipeline(frame, fit, recipe)
        decoding = _decoding_pipeline(post, roles, decoder, fit, fractions)
        return Detector(
            pre=_chained(picture, list(picture.outputs), pre),
            post=_chained(post, [name for names in roles.values() for name in names], decoding),
            fit=fit,
            decoder=decoder,
        )


def _decoded_heads(
    post: Pipeline, roles: Roles, size: tuple[int, int], options: decoded.DecodedOptions
) -> tuple[Pipeline, Roles, list[str]]:
    """`post` and its roles with any joined head split, and the heads whose boxes are fractions."""
    values, boxes = _traced_outputs(post), roles.get("boxes", [])
    is_joined = list(roles) == ["boxes"] and len(boxes) == 1
    if is_joined:
        split = decoded.splitting_pipeline(boxes[0], values[boxes[0]], size, options.class_count)
    elif options.class_count is not None:
        raise invalid("class_count", "is only for a head that joins boxes and scores")
    fractions = [
        name
        for name in boxes
        if decoded.units_of_boxes(name, values[name], options.box_units) == "fractions"
    ]
    if not is_joined:
        return post, roles, fractions
    roles = {role: [role] for role in split.outputs}
    return _chained(post, boxes, split), roles, roles["boxes"] if fractions else []


def _traced_outputs(post: Pipeline) -> dict[str, Value]:
    return trace(post.run, post.input_specs, {}, specs_are_inputs=True).outputs


def _image_input(pre: Pipeline) -> tuple[str, tuple[int, int]]:
    """The name, height and width of the model's one input."""
    match [(name, spec.dtype, spec.shape) for name, spec in pre.inputs.items()]:
        case [(name, "float32", (1, height, width, 3))]:
            return name, (height, width)
    found = ", ".join(f"{name!r}, {spec.dtype} {spec.shape}" for name, spec in pre.inputs.items())
    rule = "a detector takes one float32 (1, height, width, 3) image"
    raise KernelError("unsupported", "", f"{rule}, but this pack takes {found}")


def _recipe(
    family: str, options: Mapping[str, object], calibrated: tuple[float, float] | None
) -> Recipe:
    given = {name: value for name, value in options.items() if value is not None}
    with translated():
        recipe = Recipe.model_validate(USUAL[family] | given)
    if calibrated and not given.keys() >= {"mean", "std"}:
        recipe.check_range(calibrated)
    return recipe


def _decoder(
    family: str, size: tuple[int, int], post: Pipeline, roles: Roles, options: Mapping[str, object]
) -> BoxDecoder:
    if "size" in options:
        raise invalid("size", f"comes from the pack, whose input is {size}; leave it out")
    scoring = "boxes" if family == "yolov5" else "scores"  # Its heads hold both.
    for role in ("boxes", scoring):
        if role not in roles:
            problem = f"none of {list(post.outputs)} has the role {role!r}, which {family} needs"
            raise invalid("heads", problem)
    scored = roles[scoring] + (roles.get("objectness", []) if family == "yolox" else [])
    # The decoder is traced from float heads, so it cannot check the ranges of their codes itself.
    values = _traced_outputs(post)
    scores = kind_of_scores({name: values[name] for name in scored}, family, options.get("scores"))
    with translated():
        return BoxDecoder.model_validate(
            {**options, "family": family, "size": size, "scores": scores}
        )


def _decoding_pipeline(
    post: Pipeline, roles: Roles, decoder: BoxDecoder, fit: Fit, fractions: Collection[str]
) -> Pipeline:
    """From the outputs of `post` that have a role, in the order of `roles`, to detections.

    `fractions` names the heads whose boxes run from 0 to 1.
    """

    def decode(heads: dict[str, Any]) -> Any:
        heads["boxes"] = [
            decoded.in_pixels(head, decoder.size) if name in fractions else head
            for name, head in zip(roles["boxes"], heads["boxes"])
        ]
        if objectness := heads.pop("objectness", None):
            heads["boxes"] = [np.concatenate(pair, -1) for pair in zip(heads["boxes"], objectness)]
        return decoder(**heads, fit=fit)

    if "objectness" in roles:
        _check_objectness(post, roles, decoder.family)
    specs = {role: [post.outputs[name] for name in names] for role, names in roles.items()}
    try:
        return trace(decode, [specs], {}, specs_are_inputs=True).pipeline()
    except KernelError as error:
        raise _naming_the_head(error, roles) from None


def _check_objectness(post: Pipeline, roles: Roles, family: str) -> None:
    if family != "yolox":
        raise invalid("heads.objectness", f"is only for yolox, not {family}")
    wanted = [(*post.outputs[name].shape[:-1], 1) for name in roles["boxes"]]
    found = [post.outputs[name].shape for name in roles["objectness"]]
    if found != wanted:
        problem = f"{roles['objectness']} have the shapes {found}, but the boxes need {wanted}"
        raise invalid("heads.objectness", problem)


def _naming_the_head(error: KernelError, roles: Roles) -> KernelError:
    """The decoder knows a head as `boxes[1]`, and the user by its name in the pack."""
    place = re.fullmatch(r"(?P<role>\w+)(?:\[(?P<level>\d+)\])?", error.field)
    if not place or place["role"] not in roles:
        return error
    names = roles[place["role"]]
    named = [names[int(place["level"])]] if place["level"] else names
    return KernelError(error.code, f"heads.{error.field} ({', '.join(named)})", error.message)


def _chained(first: Pipeline, links: Sequence[str], second: Pipeline) -> Pipeline:
    """One pipeline, in which the inputs of `second` are the outputs `links` of `first`.

    Unlike tracing both, this keeps the ends as they are: their names, layouts and buffer rules.
    """
    taken = {*first.inputs, *second.outputs}
    early = {
        name: name if name in first.inputs else fresh_name(name, taken) for name in first.specs
    }
    late = {name: early[link] for name, link in zip(second.inputs, links)}
    for step in second.steps:
        late |= {
            name: name if name in second.outputs else fresh_name(name, taken)
            for name in step.written
        }
    steps = [step.renamed(early) for step in first.steps]
    steps += [step.renamed(late) for step in second.steps]
    return Pipeline(first.inputs, steps, [late[name] for name in second.outputs])
