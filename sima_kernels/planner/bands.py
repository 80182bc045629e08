"""Computing a nest and its stored producers one band at a time, as Halide's `compute_at` does.

A band is a few rows of the result. Each producer is a phase, which computes just the region that
the band needs into the thread's scratch. Softmax then takes a band's maxima, powers, sums and
quotients while its rows are in the nearest cache, and no tensor is stored whole.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import inf, prod
from typing import NamedTuple

from sima_kernels.ir.access import Var
from sima_kernels.ir.expr import ordered_after
from sima_kernels.ir.index import (
    BLOCK_ROWS,
    Affine,
    CannotFuse,
    Index,
    Resolved,
    boxes,
    dynamic,
    resolve,
    substitute,
    to_expr,
)
from sima_kernels.ir.lengths import Blocks, varying_axis
from sima_kernels.ir.nest import Effect, Nest, Use
from sima_kernels.ir.views import same_element, squeezed
from sima_kernels.planner.box import Box, make_box, most_trips
from sima_kernels.planner.fusion import Stored, finished_fold
from sima_kernels.planner.lanes import MAX_LANES, MIN_LANES
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.placement import (
    PRODUCT_ROWS,
    Evaluation,
    Placement,
    Readable,
    long_rows_together,
    row_major_placement,
)
from sima_kernels.planner.regions import Recorder, Region, region
from sima_kernels.spec.strides import round_up

# Bands that overlap, as the rows under a resize do, repeat some of a producer's work. They grow
# until that is little, unless they would get too large for the cache or too few for the threads.
LITTLE_REPEATED, MAX_REPEATED = 1.07, 1.3
FEW_BANDS = 8
# With fewer bands than this, threads would wait for each other.
SHAREABLE_BANDS = 4
# Boxes of the result, such as those of clipped tiles, may together repeat this share.
MAX_REPEATED_IN_ALL = 1.5
# A resize repeats its narrowed rows, their colour conversion, and at most one step between them.
MAX_OVERLAPPING = 3
# Planning time grows with the boxes of the result times those of its bands.
MAX_BAND_BOXES = 16
# A band may outgrow its aim this many times, to give a fold enough lanes.
MAX_GROWTH = 8


class _ResultBox(NamedTuple):
    """A box of the result. If its length varies, `blocks` has the loop around all its bands."""

    loops: list[Var]
    at: Index
    blocks: list[Var]


class _Part(NamedTuple):
    """`number` bands of `length` along one loop of the result, from `first` on."""

    first: int
    length: int
    number: int


class _Bands(NamedTuple):
    """Bands that are alike: their loops, and the region of each phase, of which the first is the
    result's. `locate` gives the result's index for a point of that region."""

    loops: list[Var]
    locate: Callable[[Index], Index]
    regions: dict[Stored, Region]

    @property
    def number(self) -> int:
        return prod(map(most_trips, self.loops))


def cached_bytes(machine: Machine) -> int:
    """What an intermediate may take and stay in the second cache, as its operands pass through."""
    return machine.l2_bytes // 4


def _parts(extent: int, length: int) -> list[_Part]:
    """What is left over joins the last band, so that no band is too short for the same kernels."""
    count, spare = divmod(extent, length)
    if not spare:
        return [_Part(0, length, count)]
    if length == MIN_LANES and length - spare <= (LITTLE_REPEATED - 1) * extent:
        # Where its rows are lanes, a longer band would take other kernels, so it overlaps instead.
        return [_Part(0, length, count), _Part(extent - length, length, 1)]
    last = _Part((count - 1) * length, length + spare, 1)
    return [_Part(0, length, count - 1), last] if count > 1 else [last]


def _even_length(extent: int, wanted: int) -> int:
    """A length near `wanted` that divides the extent if one does, and that fills vectors."""
    unit = next(unit for unit in (MAX_LANES, MIN_LANES, 1) if wanted >= 2 * unit or unit == 1)
    near = range(max(wanted * 3 // 4 // unit, 1) * unit, wanted * 4 // 3 + 1, unit)
    return min(near, key=lambda n: (extent % n > 0, n % 4 > 0, abs(n - wanted)))


def _bytes_per_element(nest: Nest) -> int:
    """What computing an element brings into the cache, counting the row that a fold reads."""
    rows = [(nest.steps or 1) * s.type.itemsize for s, use in nest.sources if use is Use.ONCE]
    return max(nest.type.itemsize, *rows) if rows else nest.type.itemsize


def _folds_columns(nest: Nest) -> bool:
    """Whether it is a fold that keeps its source's last axis, and so has its results in lanes."""
    fold, last = finished_fold(nest), squeezed(nest.shape)[-1:]
    return fold is not None and any(squeezed(s.shape)[-1:] == last for s, _ in fold.sources)


def _is_indexed(nest: Nest, placed: Collection[Nest]) -> bool:
    """Whether it, or a nest that is fused into it, loads lane by lane."""
    fused = ordered_after([nest], lambda n: [s for s, _ in n.sources if s not in placed])
    return any(use is Use.INDEXED for each in fused for _, use in each.sources)


def _only_finishes(root: Stored, producers: Sequence[Stored], machine: Machine) -> bool:
    """Whether the root does little, with results of long folds that fit the cache whole.

    Bands would then save nothing, and cut the folds' rows into short pieces.
    """
    reader, folds = root.nests[0], [each.nests[0] for each in producers]
    fit = sum(each.elements * each.type.itemsize for each in folds) <= cached_bytes(machine)
    folded = min(each.elements * ((finished_fold(each) or each).steps or 0) for each in folds)
    return fit and folded >= MIN_LANES * max(each.elements for each in (reader, *folds))


class _Banding:
    def __init__(
        self,
        root: Stored,
        producers: Sequence[Stored],
        placed: Mapping[Nest, Placement],
        machine: Machine,
    ) -> None:
        self.root, self.producers, self.placed, self.machine = root, producers, placed, machine

    def _reading(self, nests: Mapping[Nest, Readable]) -> Evaluation:
        return Evaluation({**self.placed, **nests})

    def _recorded(self) -> tuple[dict[Nest, Recorder], dict[Stored, list[list[Resolved]]]]:
        reads: dict[Stored, list[list[Resolved]]] = {each: [] for each in self.producers}
        return {n: Recorder(n, reads[each]) for each in self.producers for n in each.nests}, reads

    def result_boxes(self) -> list[_ResultBox]:
        def at_point(at: Index) -> Index:
            targets = [self.placed[nest] for nest in self.root.nests]
            self._reading(self._recorded()[0]).stores(self.root.nests, targets, at)
            return at

        found, rows = [], long_rows_together(self.root.nests, self.placed)
        for loops, at in boxes(
            "r", self.root.nests[0].shape, at_point, MAX_BAND_BOXES, long_rows=rows
        ):
            blocks = [loop for loop in loops if isinstance(loop.extent, Blocks)]
            found.append(_ResultBox(loops[len(blocks) :], at, blocks))
        return found

    def _index(self, phase: Stored, bands: _Bands, inner: Index) -> Index:
        if phase is self.root:
            return bands.locate(inner)
        at = tuple(first + i for first, i in zip(bands.regions[phase].start, inner))
        return same_element(at, squeezed(phase.nests[0].shape), phase.nests[0].shape)

    def _inferred(self, box: _ResultBox, parts: Sequence[_Part], band: Index) -> _Bands:
        """The regions of the bands at a symbolic index, found from the result backwards."""

        def locate(inner: Index) -> Index:
            places = (p.first + b * p.length + i for p, b, i in zip(parts, band, inner))
            return substitute(box.at, dict(zip(box.loops, places)))

        loops = box.blocks + sorted(
            {loop for position in band for loop in resolve(position).strides}
        )
        own = Region((0,) * len(parts), tuple(part.length for part in parts))
        bands = _Bands(loops, locate, {self.root: own})
        recorders, reads = self._recorded()

        def record(phase: Stored, inner: Index) -> None:
            self._reading(recorders).elements(phase.nests, self._index(phase, bands, inner))

        for phase in (self.root, *self.producers):
            if phase is not self.root and reads[phase]:
                bands.regions[phase] = region(reads[phase], squeezed(phase.nests[0].shape), loops)
                _require_own_rows(phase.nests[0], reads[phase], box.blocks)
            if phase in bands.regions:
                boxes("i", bands.regions[phase].shape, partial(record, phase), MAX_BAND_BOXES)
        return bands

    def _grids(self, loops: Sequence[Var], lengths: Sequence[int]) -> Iterator[Sequence[_Part]]:
        return product(*(_parts(loop.extent, length) for loop, length in zip(loops, lengths)))

    def trial(self, box: _ResultBox, lengths: Sequence[int]) -> list[_Bands]:
        return [
            bands
            for parts in self._grids(box.loops, lengths)
            for _, bands in boxes(
                "b",
                [part.number for part in parts],
                partial(self._inferred, box, parts),
                MAX_BAND_BOXES,
            )
        ]

    def lengths(self, box: _ResultBox) -> list[int]:
        """How much of each loop one band takes: outer loops are cut until a band fits the cache."""
        machine, lengths = self.machine, [loop.extent for loop in box.loops]
        best = whole = self.trial(box, lengths)
        if not box.blocks and _only_finishes(self.root, self.producers, machine):
            return lengths
        for k, loop in enumerate(box.loops):
            if k == 0 and any(map(_shares_loads, box.blocks)):
                continue
            # Cutting a loop inside one that stays long shortens the runs of memory. That is worth
            # it only to stay in the second cache.
            is_innermost = k == len(lengths) - 1 and (k > 0 or _folds_columns(self.root.nests[0]))
            shortens = is_innermost or any(length > 1 for length in lengths[:k])
            aim = cached_bytes(machine) if shortens else machine.l1_bytes // 3
            length = loop.extent * aim // _band_bytes(best)
            if best is whole and length < loop.extent:
                length = min(length, loop.extent // SHAREABLE_BANDS)
            length = max(length, MAX_LANES if is_innermost else 1)
            if k == len(lengths) - 2 and _folds_columns(self.root.nests[0]):
                # Fewer results than this would each wait for their last step.
                enough = min(MAX_LANES // lengths[-1], loop.extent // 2)
                length = max(length, min(enough, MAX_GROWTH * length))
            elif k == len(lengths) - 2 and _is_indexed(self.root.nests[0], self.placed):
                length = max(length, MIN_LANES)  # Rows share the reading and checking of an index.
            uncut, repeated = _band_bytes(best), inf
            while 2 * length <= loop.extent and repeated > LITTLE_REPEATED:
                tried = [*lengths[:k], _even_length(loop.extent, length), *lengths[k + 1 :]]
                found = self.trial(box, tried)
                if k < len(lengths) - 1 and tried[k] % MIN_LANES and _cuts_vectors(found, best):
                    length = tried[k] = min(round_up(length, MIN_LANES), loop.extent)
                    found = self.trial(box, tried)
                if _band_bytes(found) >= uncut:
                    break  # Every band needs all of this loop, as with the axis of a softmax.
                too_long = (
                    _band_bytes(found) > cached_bytes(machine) or FEW_BANDS * length > loop.extent
                )
                if too_long and repeated <= MAX_REPEATED:
                    break
                repeated = max(_work(found, p) / max(_work(whole, p), 1) for p in self.producers)
                if repeated <= MAX_REPEATED:
                    lengths, best = tried, found
                length *= 2
        return lengths

    def phases(self, box: _ResultBox, lengths: Sequence[int]) -> list[list[Box]]:
        """For each kind of band, the boxes of its phases in the order in which they run."""

        def at_band(parts: Sequence[_Part], band: Index) -> list[Box]:
            bands = self._inferred(box, parts, band)
            slot = _slot(bands, self.machine)
            scratch = {
                nest: _in_scratch(nest, needed, slot)
                for phase, needed in bands.regions.items()
                if phase is not self.root
                for nest in phase.nests
            }

            def at_point(phase: Stored, inner: Index) -> Sequence[Effect]:
                targets = [scratch.get(nest) or self.placed[nest] for nest in phase.nests]
                at = self._index(phase, bands, inner)
                return self._reading(scratch).stores(phase.nests, targets, at)

            return [
                replace(make_box(loops, stores, self.machine, bands.loops), has_slots=bool(slot))
                for phase, needed in reversed(bands.regions.items())
                for loops, stores in boxes(
                    "i", needed.shape, partial(at_point, phase), MAX_BAND_BOXES
                )
            ]

        return [
            found
            for parts in self._grids(box.loops, lengths)
            for _, found in boxes(
                "b", [p.number for p in parts], partial(at_band, parts), MAX_BAND_BOXES
            )
        ]


def _is_remainder(loop: Var) -> bool:
    return isinstance(loop.extent, Blocks) and loop.extent.is_remainder


def _shares_loads(loop: Var) -> bool:
    """Whether it goes over blocks of a matrix product's rows, which bands must keep together."""
    return isinstance(loop.extent, Blocks) and loop.extent.rows == PRODUCT_ROWS


def _require_own_rows(
    nest: Nest, reads: Sequence[Sequence[Resolved]], blocks: Sequence[Var]
) -> None:
    """A region of rows that are picked at run time would reach beyond the length."""
    axis = varying_axis(squeezed(nest.shape))
    if axis is not None and any(
        at[axis].scales or blocks[0] not in at[axis].strides for at in reads
    ):
        raise CannotFuse("its bands would not know which rows they need")


def _slot(bands: _Bands, machine: Machine) -> Index:
    """A band's place in scratch, if it is one of the short rows that whole blocks leave.

    Calling each phase for each such row would take longer than the work does.
    """
    rows = bands.loops[0].extent if len(bands.loops) == 1 else None
    are_left = isinstance(rows, Blocks) and rows.is_remainder and rows.within == BLOCK_ROWS
    if not are_left or BLOCK_ROWS * _band_bytes([bands]) > machine.l1_bytes // 3:
        return ()
    return (dynamic(to_expr(Affine(0, {bands.loops[0]: 1})) & (BLOCK_ROWS - 1)),)


def _in_scratch(nest: Nest, needed: Region, slot: Index) -> Placement:
    kept = squeezed(nest.shape)
    shape = tuple(extent or 1 for extent in same_element(needed.shape, kept, nest.shape))
    shape = (BLOCK_ROWS, *shape) if slot else shape
    placement = row_major_placement(shape, nest.type)  # type: ignore[arg-type]
    placement.buffer.is_scratch = True
    return placement._replace(origin=same_element(needed.start, kept, nest.shape), slot=slot)


def _work(found: Sequence[_Bands], phase: Stored) -> int:
    return sum(
        each.number * each.regions[phase].elements for each in found if phase in each.regions
    )


def _usual(found: Sequence[_Bands]) -> dict[Stored, Region]:
    """The regions of one of the commonest bands."""
    return max(found, key=lambda each: each.number * len(each.regions)).regions


def _band_bytes(found: Sequence[_Bands]) -> int:
    """The most that one phase of a usual band touches."""
    return max(r.elements * _bytes_per_element(p.nests[0]) for p, r in _usual(found).items())


def _all_bytes(found: Sequence[_Bands]) -> int:
    """What all phases of a usual band write."""
    return sum(r.elements * p.nests[0].type.itemsize for p, r in _usual(found).items())


def _cuts_vectors(found: Sequence[_Bands], before: Sequence[_Bands]) -> bool:
    """Whether a large phase is transposed, so that a band's rows are its lanes."""
    regions, uncut = _usual(found), _usual(before)
    sizes = {p: each.elements * p.nests[0].type.itemsize for p, each in regions.items()}
    most = max(sizes.values())
    return any(
        len(each.shape) > 1 and 2 * sizes[phase] >= most and each.shape[-1] < MAX_LANES
        for phase, each in regions.items()
        if phase in uncut and each.shape[-1:] < uncut[phase].shape[-1:]
    )


def in_bands(
    root: Stored, producers: Sequence[Stored], placed: Mapping[Nest, Placement], machine: Machine
) -> list[list[Box]]:
    """The boxes of each kind of band. `producers` have no other readers, and readers come first."""
    banding = _Banding(root, producers, placed, machine)
    chosen = [(box, banding.lengths(box)) for box in banding.result_boxes()]
    # The rows that whole blocks leave over are too few to count.
    whole = [each for each in chosen if not any(map(_is_remainder, each[0].blocks))]
    found = [bands for box, lengths in whole for bands in banding.trial(box, lengths)]
    if any(_work(found, p) > MAX_REPEATED_IN_ALL * p.nests[0].elements for p in producers):
        raise CannotFuse("its bands would repeat too much work")
    overlapping = sum(_work(found, p) > LITTLE_REPEATED * p.nests[0].elements for p in producers)
    if overlapping > MAX_OVERLAPPING and _all_bytes(found) > machine.l2_bytes // 2:
        raise CannotFuse("its producers are better off in small bands of their own")
    if _band_bytes(found) > machine.l2_bytes:
        raise CannotFuse("one band would not fit the cache")
    return [phases for box, lengths in chosen for phases in banding.phases(box, lengths)]
