"""Choosing a box's schedule: which loops may have lanes, and which kind of panel gets them."""

from collections.abc import Sequence
from dataclasses import replace
from math import gcd, inf, prod

from sima_kernels.ir.index import CannotFuse
from sima_kernels.planner import along_schedules, map_schedules
from sima_kernels.planner.across_schedules import across_panel
from sima_kernels.planner.box import Box
from sima_kernels.planner.indexed_schedules import indexed_panel
from sima_kernels.planner.kernel import INNER_LOOPS
from sima_kernels.planner.lanes import LIGHT_STEP, MAX_LANES, MIN_LANES, fill_lanes, heavy_operands
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.reduced_loops import with_segments
from sima_kernels.planner.schedule import Loop, Schedule, Style, dim_of, stepping
from sima_kernels.spec.strides import Dim

# Below this many instructions a box, such as a corner tile, is not worth a kernel of its own shape.
SMALL_BOX = 1024
# What loading, storing and counting take, even for a plain copy.
_LEAST_COST = 4
# A choice among more options than this would unroll into too much code.
MAX_CHOICES = 10
# Quantizing floats reads four times what it writes, and still does best in the output's order.
SHRINKING = 5
# Slices as long as a bounding box are taken one by one, so that their number compiles nothing.
BOX_LANES = 4
# Running a loop twice, the second time for its last step, pays from this many trips on.
LONG_LOOP = 16


def whole_bytes(box: Box) -> list[Box]:
    """Parts in which packed operands lie along the first loop, and every run starts on a byte."""
    packed = box.packed
    if not packed:
        return [box]
    single = Dim(1, tuple(box.pitch(k) if k in packed else 0 for k in range(len(box.operands))))
    along = (dim for dim in box.dims if all(dim.strides[k] == box.pitch(k) for k in packed))
    run = next(along, single)
    rest = [dim for dim in box.dims if dim is not run]
    others = [*rest, *box.bands, *(dim for dims in box.reduced or () for dim in dims)]
    if any(at[k] % 8 for k in packed for at in [box.offsets, *(dim.strides for dim in others)]):
        raise CannotFuse("rows of packed bits would start in the middle of a byte")
    if box.index_changes(run):
        raise CannotFuse("a run-time index would change within a byte of packed bits")
    spare = run.extent % max(8 // gcd(8, box.pitch(k)) for k in packed)
    return [
        replace(
            box,
            dims=[Dim(extent, run.strides), *rest],
            offsets=[offset + first * step for offset, step in zip(box.offsets, run.strides)],
        )
        for first, extent in ((0, run.extent - spare), (run.extent - spare, spare))
        if extent
    ]


def schedule(box: Box, machine: Machine, zeros: int = 0) -> Schedule[int]:
    """How to run a box whose output has `zeros` padding elements after each innermost run."""
    if sparse := along_schedules.sparse_panel(box):
        return replace(sparse, loops=_loops_around(box, sparse, machine))
    choices = [dim for dim in box.dims if any(dim.strides[k] for k in box.choices)]
    if box.packed or prod(dim.extent for dim in choices) > MAX_CHOICES:
        choices = []
    dims = _lane_dims(box, [dim for dim in box.dims if dim not in choices])
    chosen = indexed_panel(box, machine) or _panel(box, dims, machine, zeros)
    if chosen.style in (Style.MAP, Style.ACROSS, Style.ROW):
        unrolled = tuple(stepping(dim, dim.extent) for dim in choices) + chosen.unrolled
        chosen = replace(chosen, unrolled=unrolled)
    if chosen.style in (Style.ACROSS, Style.ROW):
        chosen = with_segments(box, chosen, machine)
    chosen = replace(chosen, loops=_loops_around(box, chosen, machine))
    return replace(chosen, last_step_apart=True) if _counts_much(box, chosen, machine) else chosen


def _counts_much(box: Box, chosen: Schedule[int], machine: Machine) -> bool:
    """Whether a long loop has so light a body that finding its steps' positions would show."""
    if not machine.is_narrow or chosen.style is not Style.MAP or not chosen.loops:
        return False
    is_long = chosen.loops[0].step > 1 and chosen.loops[0].trips >= LONG_LOOP
    return is_long and box.cost <= LIGHT_STEP and (machine.in_order or not chosen.unrolled)


def _lane_dims(box: Box, dims: list[Dim]) -> list[Dim]:
    """The inner loops that may go in the panel, given how run-time indices change along them."""

    def until_changed(operands: Sequence[int] | None) -> list[Dim]:
        changed = (k for k, dim in enumerate(dims) if box.index_changes(dim, operands))
        return dims[: next(changed, len(dims))]

    # With one index for all its lanes, a vector is still one load. Stores always need that.
    uniform = until_changed(None)
    planned = box.has_planned_indices or not box.is_indexed
    if box.packed or prod(dim.extent for dim in uniform) >= (MIN_LANES if planned else BOX_LANES):
        return uniform
    return until_changed([box.numbers[store.destination] for store in box.body.all_stores()])


def _panel(box: Box, dims: list[Dim], machine: Machine, zeros: int) -> Schedule[int]:
    style = Style.ACROSS if box.folds else Style.MAP
    # Indexed boxes go by the length of a row alone, so that the number of rows compiles nothing.
    work = box.points * box.steps * box.band_count * max(box.cost, _LEAST_COST)
    small = work < SMALL_BOX and not box.is_indexed
    if dims and map_schedules.is_copy(box, dims[0]):
        return Schedule(Style.COPY, (stepping(dims[0], 1),))
    if along := along_schedules.along_panel(box, dims, machine, small):
        return along
    if box.packed:
        rows_fill_bytes = all(dims[0].extent * box.pitch(k) % 8 == 0 for k in box.in_memory)
        usable = dims if rows_fill_bytes and not small else dims[:1]
        lanes = fill_lanes(box, usable, MAX_LANES, zeros=zeros)
        if box.folds or small:
            return Schedule(style, tuple(lanes))
        return map_schedules.with_transpose(box, dims, lanes, machine)
    if small:
        long = [dim for dim in dims[:1] if dim.extent >= MIN_LANES and not box.folds]
        return Schedule(style, tuple(stepping(dim, MIN_LANES) for dim in long))
    if box.folds:
        scan = along_schedules.scan_panel(box, dims)
        return scan or (across_panel(box, dims, machine) if dims else Schedule(style))
    return map_schedules.map_panel(box, dims, machine, zeros) if dims else Schedule(style)


def _loops_around(box: Box, chosen: Schedule[int], machine: Machine) -> tuple[Loop[int], ...]:
    """The panel's own loops go innermost, unless it has no lanes and the output's order stays."""
    inside = {dim_of(loop): loop for loop in chosen.panel}
    outside = [dim for dim in box.dims if dim not in inside]
    main = next((k for k in heavy_operands(box) if k), 0)
    if len(outside) > 1 and box.bytes_moved > machine.l2_bytes and _shrinks(box, main):
        outside.sort(key=lambda dim: box.distance(dim, main) or inf)
    loops = (
        inside.get(dim) or stepping(dim, 1)
        for dim in ([*inside, *outside] if chosen.lanes else box.dims)
    )
    around = [loop for loop in loops if loop.trips > 1]
    if chosen.style is Style.ALONG and len(chosen.lanes) > 1:
        # Where a few rows meet many, the few go innermost, so that the many are read only once.
        around.sort(key=lambda loop: dim_of(loop).extent if loop in chosen.lanes else inf)
    elif _folds_in_source_order(box, chosen, machine, main):
        around.sort(key=lambda loop: abs(loop.strides[main]) * loop.step or inf)
    # Only a kernel's inner loops can take steps of several elements.
    if any(loop.step > 1 for loop in around[INNER_LOOPS:]):
        around.sort(key=lambda loop: loop.step == 1)
    return tuple(around)


def _folds_in_source_order(box: Box, chosen: Schedule[int], machine: Machine, source: int) -> bool:
    """Whether a fold's results are so few that writing them out of order costs little.

    Before a transpose, the output's order would read a large source in short pieces.
    """
    if not box.folds or chosen.style is Style.ROW or box.is_indexed:
        return False
    is_large = box.bytes_of(source) > max(machine.l2_bytes, SHRINKING * box.bytes_of(0))
    inside = {*map(dim_of, chosen.panel)}
    return is_large and all(dim.strides[source] for dim in box.dims if dim not in inside)


def _shrinks(box: Box, source: int) -> bool:
    """Whether the source spans so much more memory than the output that it should set the order.

    Tile by tile, a 4K frame would be read in pieces too short for the prefetcher.
    """
    span = max((box.distance(dim, source) * dim.extent for dim in box.dims), default=0)
    return not box.folds and span > SHRINKING * box.bytes_of(0)
