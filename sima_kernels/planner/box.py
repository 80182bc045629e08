"""A box: loops in which every operand's address is affine, and what happens at each point."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from sima_kernels.caching import cached_property
from sima_kernels.ir.expr import Expr, walk
from sima_kernels.ir.index import Loop
from sima_kernels.ir.nest import Access, Fold, Store
from sima_kernels.spec.strides import Dim, merged, reach


@dataclass
class Box:
    """`dims` are the parallel loops in the output's order and `reduced` each segment's loops, all
    innermost first. Operand 0 is an output."""

    operands: list[Access]
    numbers: dict[Expr | Access, int]
    offsets: list[int]
    dims: list[Dim]
    reduced: list[list[Dim]]
    stores: list[Store]
    fold: Fold | None
    roots: list[Expr]
    # Strides of the loop that a user's Sched asks to vectorise.
    preferred_lanes: tuple[int, ...] | None = None

    @property
    def points(self) -> int:
        return prod(dim.extent for dim in self.dims)

    @property
    def steps(self) -> int:
        """How many times the fold steps at each point, or 1."""
        return sum(prod(dim.extent for dim in dims) for dims in self.reduced) or 1

    def unit(self, operand: int) -> int:
        """The stride at which an operand's elements are adjacent."""
        access = self.operands[operand]
        if access.packed:
            return access.type.bits
        return access.type.itemsize if access.plane == 1 else 1

    def is_unit(self, dim: Dim, operand: int) -> bool:
        return abs(dim.strides[operand]) == self.unit(operand)

    def in_memory(self) -> list[int]:
        return [k for k, access in enumerate(self.operands) if access.buffer is not None]

    def traffic(self, operand: int) -> float:
        """The bytes of an operand that the box touches."""
        access = self.operands[operand]
        visits = [prod(dim.extent for dim in dims if dim.strides[operand]) for dims in self.reduced]
        cells = prod(dim.extent for dim in self.dims if dim.strides[operand]) * max([1, *visits])
        return cells * (access.type.bits / 8 if access.packed else access.type.itemsize)

    @cached_property
    def bytes_moved(self) -> int:
        return round(sum(map(self.traffic, self.in_memory())))

    def written_range(self) -> tuple[int, int]:
        """The offsets that the first output spans."""
        extents, strides = [dim.extent for dim in self.dims], [dim.strides[0] for dim in self.dims]
        low, high = reach(extents, strides, self.unit(0))
        return self.offsets[0] + low, self.offsets[0] + high

    def indirect(self) -> set[int]:
        """The operands from which run-time offsets are computed."""
        offsets = [
            each.run_time_offset for each in self.operands if each.run_time_offset is not None
        ]
        return {self.numbers[node] for node in walk(offsets) if node in self.numbers}

    def has_run_time_offsets(self) -> bool:
        return any(access.run_time_offset is not None for access in self.operands)


def _needs(stores: Sequence[Store]) -> list[Expr]:
    offsets = [store.access.run_time_offset for store in stores]
    return [store.value for store in stores] + [each for each in offsets if each is not None]


def make_box(loops: Sequence[Loop], effects: Sequence[Store | Fold]) -> Box:
    stores = [effect for effect in effects if isinstance(effect, Store)]
    roots = _needs(stores)
    folds = [effect for effect in effects if isinstance(effect, Fold)]
    folds += [node.value[0] for node in walk(roots) if node.op == "result"]
    fold = folds[0] if folds else None
    assert all(each is fold for each in folds)
    segments = fold.segments if fold else []
    written = stores + [store for _, update in segments for store in update.stores]
    if fold:
        roots += fold.start
        roots += [root for _, step in segments for root in (*step.state, *_needs(step.stores))]
        roots += [step.position for _, step in segments if step.position is not None]

    accesses: dict[Expr | Access, Access] = {store.access: store.access for store in written}
    for node in walk(roots):
        if node.op == "load":
            accesses[node] = node.value
        elif node.op == "index":
            offset, strides = node.value
            accesses[node] = Access(None, node.type, offset, strides, 1, False, None)
    operands = list(accesses.values())

    def dim(loop: Loop) -> Dim:
        return Dim(loop.extent, tuple(access.strides.get(loop, 0) for access in operands))

    return Box(
        operands,
        {key: number for number, key in enumerate(accesses)},
        [access.offset for access in operands],
        merged(sorted(map(dim, loops), key=lambda each: abs(each.strides[0]))),
        [merged(map(dim, reversed(segment.loops))) for segment in segments],
        stores,
        fold,
        roots,
        dim(fold.lanes).strides if fold and fold.lanes else None,
    )
