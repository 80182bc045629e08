"""Mistakes in a camera's `Frame`: what its bytes mean, and where its rows lie."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, product
from typing import get_args

from sima_kernels.diagnose import edits
from sima_kernels.diagnose.candidates import aligned
from sima_kernels.diagnose.case import Case
from sima_kernels.diagnose.edits import Edit
from sima_kernels.diagnose.lineage import with_inputs
from sima_kernels.pipeline import Step
from sima_kernels.spec.frames import Color, Frame
from sima_kernels.spec.tensor import bytes_spec

MAX_SPARE_ROWS = 64
# Formats whose buffers have the same size, so that only the picture tells them apart.
_ALIKE_FORMATS = (("rgb", "bgr"), ("rgba", "bgra"), ("nv12", "nv21", "i420"), ("yuyv", "uyvy"))


def pixel_edits(step: Step) -> Iterator[Edit]:
    """Other colours and formats for a `to_rgb` step."""
    frame = step.plan.params.frame

    def edit(suspects: Sequence[str], field: str, value: str) -> Edit:
        def apply(case: Case) -> Case:
            # Another edit may have changed the frame's other field since.
            (now,) = (each for each in case.pipeline.steps if each.writes == step.writes)
            changed = now.plan.params.frame.model_copy(update={field: value})
            return edits.with_params(case, {step.writes: {"frame": changed}})

        description = f"the frame's {field} is {value}, not {getattr(frame, field)}"
        return Edit(tuple(suspects), description, frozenset([(step.writes, field)]), apply)

    for color in get_args(Color) if frame.color else ():
        parts = zip(("color_matrix", "color_range"), _parts(color), _parts(frame.color))
        if suspects := [suspect for suspect, new, old in parts if new != old]:
            yield edit(suspects, "color", color)
    for other in next((group for group in _ALIKE_FORMATS if frame.format in group), ()):
        if other != frame.format:
            yield edit(["pixel_format" if frame.color else "reversed_channels"], "format", other)


def _parts(color: str) -> tuple[str, bool]:
    """The matrix, and whether the range is full."""
    return color.removesuffix("_full"), color.endswith("_full")


def frames_of(part: Case) -> dict[str, Frame]:
    """The dumps that hold frames, by name."""
    steps = [step for step in part.pipeline.steps if step.plan.op == "to_rgb"]
    return {it.reads[0]: it.plan.params.frame for it in steps if it.reads[0] in part.dumps}


def placement_edits(part: Case) -> Iterator[Edit]:
    """Pitches, padded planes and headers with which a frame fills its dump."""
    for name, own in frames_of(part).items():
        for frame in dict.fromkeys(_filling(own, part.dumps[name].size)):
            if frame.planes == own.planes:
                continue
            start = frame.planes[0].offset
            suspect = "header" if start > own.planes[0].offset else "row_pitch"
            fields = {"pitch": frame.pitch, "plane_offsets": frame.plane_offsets}
            stated = " and ".join(f"{field} {value}" for field, value in fields.items() if value)
            apply = partial(_with_frame, name=name, fields=fields)
            description = f"the frame in {name!r} has {stated}"
            yield Edit((suspect,), description, frozenset([(name, "planes")]), apply, moves=True)


def _filling(own: Frame, size: int) -> Iterator[Frame]:
    if size > own.storage_bytes:
        moved = [plane.offset + size - own.storage_bytes for plane in own.planes]
        yield own.model_copy(update={"plane_offsets": moved})
    dense = own.model_copy(update={"pitch": None, "plane_offsets": None})
    filling = size * dense.row_bytes // dense.storage_bytes
    heights = [rows for rows in aligned(own.height) if rows <= own.height + MAX_SPARE_ROWS]
    for pitch, rows in product([filling, own.row_bytes, *aligned(own.row_bytes)], heights):
        try:
            frame = dense.model_copy(update={"pitch": pitch})
        except ValueError:  # The format cannot have this pitch.
            continue
        # A decoder pads each plane alike, but a dump may stop at the last plane's last row.
        sizes = [plane.pitch * (plane.rows * rows // own.height) for plane in frame.planes]
        *offsets, end = accumulate(sizes, initial=0)
        if offsets != [plane.offset for plane in frame.planes]:
            frame = frame.model_copy(update={"plane_offsets": offsets})
        if size in (frame.storage_bytes, end):
            yield frame


def _with_frame(case: Case, name: str, fields: edits.Fields) -> Case:
    buffer = bytes_spec(case.dumps[name].size)

    def changed(step: Step) -> Step:
        if step.plan.op != "to_rgb" or step.reads[0] != name:
            return step
        frame = step.plan.params.frame.model_copy(update=fields)
        params = step.plan.params.model_copy(update={"frame": frame})
        return with_inputs(step, [buffer], params=params)

    inputs = {**case.pipeline.inputs, name: buffer}
    return edits.rebuilt(case, inputs, map(changed, case.pipeline.steps))
