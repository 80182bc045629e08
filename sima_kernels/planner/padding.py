"""Writing an output's padding in the same pass as the elements that it follows."""

from dataclasses import replace
from typing import NamedTuple

from sima_kernels.planner.box import Box
from sima_kernels.planner.lanes import MAX_LANES
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.schedule import Schedule, Zeros, dim_of
from sima_kernels.planner.scheduling import schedule, whole_bytes
from sima_kernels.spec.strides import Dim, merged


class _Runs(NamedTuple):
    """Where the adjacent runs of a box's output start, and how their elements are stored."""

    start: int
    rows: tuple[Dim, ...]
    itemsize: int
    plane: int


def schedule_all(boxes: list[Box], machine: Machine) -> list[tuple[Box, Schedule[int]]]:
    """Schedules for boxes that write one buffer. Short padding rides with the data where it can."""
    paddings = {_runs(box): box for box in boxes if box.is_padding}
    scheduled = []
    for box in (box for box in boxes if not box.is_padding):
        parts, runs, run = whole_bytes(box), _runs(box), _run(box)
        following = runs._replace(start=runs.start + (run.extent if run else 1) * box.pitch(0))
        both = None
        # A packed input may put another loop first. Zeros would then follow the wrong elements.
        keeps_run = len(parts) == 1 and run in (None, _run(parts[0]))
        if following in paddings and keeps_run:
            both = _with_zeros(parts[0], paddings[following].points, machine)
        if both:
            del paddings[following]
        scheduled += [(part, both or schedule(part, machine)) for part in parts]
    return scheduled + [(box, schedule(box, machine)) for box in paddings.values()]


def _with_zeros(box: Box, zeros: int, machine: Machine) -> Schedule[int] | None:
    """A schedule that also writes `zeros` elements of padding, if its panel holds whole runs."""
    run = _run(box)
    length = run.extent if run else 1
    count = zeros * length // box.points
    if box.folds or len(box.body.stores) > 1 or length + count > MAX_LANES:
        return None
    chosen = schedule(box, machine, count)
    whole = [dim_of(loop) if loop.trips == 1 else None for loop in chosen.panel]
    if not chosen.lanes or (run and run not in whole):
        return None
    return replace(chosen, zeros=Zeros(whole.index(run) if run else None, count))


def _run(box: Box) -> Dim | None:
    return box.dims[0] if box.dims and box.dims[0].strides[0] == box.pitch(0) else None


def _runs(box: Box) -> _Runs:
    rows = merged(Dim(dim.extent, dim.strides[:1]) for dim in box.dims if dim is not _run(box))
    return _Runs(box.offsets[0], tuple(rows), box.access(0).type.itemsize, box.access(0).plane)
