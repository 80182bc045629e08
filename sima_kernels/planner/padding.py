"""Writing an output's padding in the same pass as the elements that it follows."""

from sima_kernels.planner.box import Box
from sima_kernels.planner.schedule import MAX_LANES, Schedule
from sima_kernels.planner.scheduling import schedules
from sima_kernels.spec.strides import Dim, merged


def schedule_all(boxes: list[Box]) -> list[Schedule]:
    """Schedules for boxes that write one buffer. Short padding rides with the data where it can."""
    zeros = {_runs(box): box for box in boxes if _writes_zeros(box)}
    absorbed: list[Box] = []
    result: list[Schedule] = []
    for box in boxes:
        if _writes_zeros(box):
            continue
        found = None
        start, rows, size, plane = _runs(box)
        run = _run(box)
        length = run.extent if run else 1
        padding = zeros.get((start + length * box.unit(0), rows, size, plane))
        if padding is not None and not box.fold and len(box.stores) == 1:
            count = padding.points * length // box.points
            found = schedules(box, count)
            whole = run is None or any(span == (run, length) for span in found[0].panel)
            if whole and len(found) == 1 and found[0].lanes and length + count <= MAX_LANES:
                found[0].zeros_after = (run, count)
                absorbed.append(padding)
        result += found or schedules(box)
    rest = [
        box for box in boxes if _writes_zeros(box) and all(box is not each for each in absorbed)
    ]
    return result + [schedule for box in rest for schedule in schedules(box)]


def _writes_zeros(box: Box) -> bool:
    values = [store.value for store in box.stores]
    return not box.fold and all(value.op == "literal" and value.value == 0 for value in values)


def _run(box: Box) -> Dim | None:
    return box.dims[0] if box.dims and box.dims[0].strides[0] == box.unit(0) else None


def _runs(box: Box) -> tuple[int, tuple[Dim, ...], int, int]:
    """Where the output's adjacent runs start, and how their elements are stored."""
    rows = merged(Dim(dim.extent, dim.strides[:1]) for dim in box.dims if dim is not _run(box))
    return box.offsets[0], tuple(rows), box.operands[0].type.itemsize, box.operands[0].plane
