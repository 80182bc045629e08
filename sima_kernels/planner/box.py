"""A box: loops in which every operand's address is affine, and the body that they run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil, prod

import numpy as np

from sima_kernels.caching import cached_property
from sima_kernels.ir.access import Access, Addressed, Buffer, Var
from sima_kernels.ir.evaluate import evaluate, is_known
from sima_kernels.ir.expr import Expr, cost, walk
from sima_kernels.ir.lengths import Blocks
from sima_kernels.ir.nest import Effect
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.body import Body, make_body
from sima_kernels.planner.chains import with_cheaper_chains, with_wide_codes
from sima_kernels.planner.machine import Machine
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.strides import Dim, merged, reach


@dataclass
class Box:
    """Each list of loops has the innermost first. The operands begin with the destinations."""

    body: Body[Expr]
    operands: list[Addressed]
    offsets: list[int]
    # The parallel loops, in the order in which the first destination lies in memory.
    dims: list[Dim]
    # The loops of each segment, or None without a fold. One over `Blocks` is last, and not alone.
    reduced: list[list[Dim]] | None
    # The loops from band to band, around all the others. The last may be over `Blocks`.
    bands: list[Dim]
    is_padding: bool = False
    # How many accumulators the fold's fixed order needs, if it has one.
    ways: int = 0
    # A user's Sched: the strides of the loop to vectorise, and how many reduced loops to expand.
    asked_lanes: tuple[int, ...] | None = None
    asked_unroll: int | None = None
    # The cheaper forms that its chains on bytes have taken, in words.
    forms: tuple[str, ...] = ()
    # Whether each band has scratch of its own, so that one call of a phase may take them all.
    has_slots: bool = False

    @property
    def folds(self) -> bool:
        return self.reduced is not None

    @property
    def points(self) -> int:
        """In one band, as are `steps` and `bytes_of`."""
        return prod(dim.extent for dim in self.dims)

    @property
    def steps(self) -> int:
        """How many times the fold steps at each point, or 1."""
        return sum(prod(map(most_trips, dims)) for dims in self.reduced or ()) or 1

    @property
    def inner_dims(self) -> list[Dim]:
        """The loops within one band, parallel and reduced."""
        return [*self.dims, *(dim for dims in self.reduced or () for dim in dims)]

    @property
    def band_count(self) -> int:
        return prod(map(most_trips, self.bands))

    @property
    def blocks(self) -> Blocks | None:
        """The extent of the outermost loop, if a run-time count ends it."""
        extent = self.bands[-1].extent if self.bands else None
        return extent if isinstance(extent, Blocks) else None

    @property
    def is_remainder(self) -> bool:
        """Whether it takes only the few rows that whole blocks leave."""
        return self.blocks is not None and self.blocks.is_remainder

    @property
    def counts(self) -> list[Buffer]:
        """Where the counts that end its loops are."""
        loops = [*self.bands, *(dim for dims in self.reduced or () for dim in dims)]
        return [dim.extent.length.buffer for dim in loops if isinstance(dim.extent, Blocks)]

    @cached_property
    def cost(self) -> int:
        """Roughly the vector instructions of one step."""
        return cost(self.body.work()) // max(len(self.body.updates), 1)

    @cached_property
    def folding_cost(self) -> int:
        """The same without what follows the last step, such as the sigmoid of a maximum."""
        return cost(self.body._replace(stores=()).work()) // max(len(self.body.updates), 1)

    @cached_property
    def numbers(self) -> dict[Expr, int]:
        return {node: number for number, node in enumerate(self.operands)}

    def access(self, operand: int) -> Access:
        return self.operands[operand].access

    @property
    def packed(self) -> list[int]:
        return [k for k, node in enumerate(self.operands) if node.access.packed]

    @property
    def in_memory(self) -> list[int]:
        return [k for k, node in enumerate(self.operands) if node.access.buffer is not None]

    def pitch(self, operand: int) -> int:
        """The stride at which an operand's elements are adjacent."""
        access = self.access(operand)
        if access.packed:
            return access.type.bits
        return access.type.itemsize if access.plane == 1 else 1

    def is_adjacent(self, dim: Dim, operand: int) -> bool:
        return abs(dim.strides[operand]) == self.pitch(operand)

    def operands_under(self, roots: Iterable[Expr]) -> set[int]:
        """The operands whose strides say along which loops these expressions change."""
        # A fold's result changes wherever the first destination does.
        nodes = (node for node in walk(roots) if node.op is Op.STATE or node in self.numbers)
        return {self.numbers.get(node, 0) for node in nodes}

    @cached_property
    def _index_operands(self) -> list[set[int]]:
        return [self.operands_under(node.args) for node in self.operands]

    @cached_property
    def band_starts(self) -> set[Expr]:
        """The indices that only say where a band begins, as under a resize, from a table."""

        def changes(index: Expr, dims: Sequence[Dim]) -> bool:
            return any(dim.strides[k] for k in self.operands_under([index]) for dim in dims)

        indices = {index for node in self.operands for index in node.args if self.bands}
        by_band = (each for each in indices if changes(each, self.bands) and is_known([each]))
        return {each for each in by_band if not changes(each, self.inner_dims)}

    @property
    def is_indexed(self) -> bool:
        """Whether any address has a run-time index, other than a band's start."""
        return any(index not in self.band_starts for node in self.operands for index in node.args)

    @cached_property
    def has_planned_indices(self) -> bool:
        """Whether it is indexed, and only by values that are known when planning."""
        return self.is_indexed and is_known(index for node in self.operands for index in node.args)

    def index_changes(self, dim: Dim, operands: Iterable[int] | None = None) -> bool:
        """Whether a run-time index of these operands, or of any, changes along a loop."""
        chosen = range(len(self.operands)) if operands is None else operands
        return any(dim.strides[each] for k in chosen for each in self._index_operands[k])

    def distance(self, dim: Dim, operand: int) -> float:
        """How far an operand moves in a step of a loop, counting the indices that are known."""
        node, last = self.operands[operand], dim.extent - 1

        def at_both_ends(each: Addressed) -> Array:
            k = self.numbers[each]
            return np.array([self.offsets[k], self.offsets[k] + last * dim.strides[k]])

        moved = float(dim.strides[operand])
        for index, scale in zip(node.args, node.access.scales):
            if is_known([index]):
                ends = evaluate(index, {}, at_both_ends)
                moved += scale * int(ends[-1] - ends[0]) / max(last, 1)
        return abs(moved)

    @cached_property
    def choices(self) -> set[int]:
        """The INDEX operands that pick among the options of a CHOOSE."""
        picks = (node.args[0] for node in walk(self.body.work()) if node.op is Op.CHOOSE)
        return {self.numbers[index] for index in picks if index in self.numbers}

    @cached_property
    def _bytes(self) -> list[float]:
        def visits(dims: Sequence[Dim], k: int) -> int:
            return prod(most_trips(d) for d in dims if d.strides[k] or self.index_changes(d, [k]))

        return [
            visits(self.dims, k)
            * max([1, *(visits(dims, k) for dims in self.reduced or ())])
            * (node.access.type.bits / 8 if node.access.packed else node.access.type.itemsize)
            for k, node in enumerate(self.operands)
        ]

    def bytes_of(self, operand: int) -> float:
        """The bytes that the box reads or writes through an operand."""
        return self._bytes[operand]

    def in_scratch(self, operand: int) -> bool:
        buffer = self.access(operand).buffer
        return buffer is not None and buffer.is_scratch

    @cached_property
    def bytes_moved(self) -> int:
        """In all bands. Scratch does not count, since it stays in the nearest caches."""
        moved = (self.bytes_of(k) for k in self.in_memory if not self.in_scratch(k))
        return ceil(sum(moved)) * self.band_count

    def written_range(self) -> tuple[int, int]:
        """The offsets that the first destination spans."""
        extents, strides = [dim.extent for dim in self.dims], [dim.strides[0] for dim in self.dims]
        low, high = reach(extents, strides, self.pitch(0))
        return self.offsets[0] + low, self.offsets[0] + high


def most_trips(loop: Dim | Var) -> int:
    return loop.extent.most if isinstance(loop.extent, Blocks) else loop.extent


def make_box(
    loops: Sequence[Var],
    effects: Sequence[Effect],
    machine: Machine,
    bands: Sequence[Var] = (),
    *,
    is_padding: bool = False,
) -> Box:
    if loops and isinstance(loops[0].extent, Blocks):
        loops, bands = loops[1:], [loops[0], *bands]
    body, fold = make_body(effects, machine)
    steps = sum(prod(loop.extent for loop in s.loops) for s in fold.segments) if fold else 1
    elements = steps * prod(loop.extent for loop in (*loops, *bands))
    body, forms = with_cheaper_chains(body, elements, machine)
    body = with_wide_codes(body)
    nodes = [store.destination for store in body.all_stores()] + walk(body.work())
    operands = list(dict.fromkeys(node for node in nodes if isinstance(node, Addressed)))
    strides = [dict(node.access.strides) for node in operands]

    def dim(loop: Var) -> Dim:
        return Dim(loop.extent, tuple(each.get(loop, 0) for each in strides))

    def reduced(loops: Sequence[Var]) -> list[Dim]:
        if loops and isinstance(loops[0].extent, Blocks):
            return [*(reduced(loops[1:]) or [Dim(1, (0,) * len(operands))]), dim(loops[0])]
        return merged(map(dim, reversed(loops)))

    return Box(
        body=body,
        operands=operands,
        offsets=[node.access.offset for node in operands],
        dims=merged(sorted(map(dim, loops), key=lambda each: abs(each.strides[0]))),
        reduced=None if fold is None else [reduced(segment.loops) for segment in fold.segments],
        bands=[dim(loop) for loop in reversed(bands)],
        is_padding=is_padding,
        ways=fold.ways if fold else 0,
        asked_lanes=dim(fold.lanes).strides if fold and fold.lanes else None,
        asked_unroll=fold.unroll if fold else None,
        forms=forms,
    )
