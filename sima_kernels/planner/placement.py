"""Where stored nests lie, and evaluating a nest down to loads from those places."""

from collections.abc import Container, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple, Protocol

from sima_kernels.ir import storage
from sima_kernels.ir.access import Addressed, Buffer
from sima_kernels.ir.expr import Expr, ordered_after, walk
from sima_kernels.ir.fold import Store
from sima_kernels.ir.index import CannotFuse, Index, Split, choose, resolve
from sima_kernels.ir.lengths import capacities, length_of
from sima_kernels.ir.nest import Formula, Known, Location, Nest, Read, Use
from sima_kernels.ir.primitives import Op
from sima_kernels.ir.views import same_element
from sima_kernels.spec.dtypes import DType
from sima_kernels.spec.layouts import Strided
from sima_kernels.spec.strides import row_major
from sima_kernels.spec.tensor import TensorSpec

# With more rows in a block, more are left over and go one by one.
PRODUCT_ROWS = 4
# Pixels of up to this many channels are stored whole, if there are enough to fill vectors.
MAX_CHANNELS, MANY_PIXELS = 4, 64
# So are wider ones that are only copied together from such pixels. Wider parts go better alone.
MAX_COPIED_CHANNELS = 10


class Readable(Protocol):
    def read(self, at: Index, raw: Location | None = None) -> Expr: ...


class Placement(NamedTuple):
    """A nest in a buffer. If that holds only a part of it, `origin` is the part's first index.

    If it holds several such parts, `slot` is the index of this one.
    """

    buffer: Buffer
    spec: TensorSpec
    origin: Index | None = None
    slot: Index = ()

    def _location(self, at: Index, raw: Location | None) -> Location:
        if self.origin is not None:
            at = tuple(position - first for position, first in zip(at, self.origin))
        return storage.relative_to(storage.locate(self.spec, self.slot + at), raw)

    def read(self, at: Index, raw: Location | None = None) -> Expr:
        if raw is not None and not self.spec.is_row_major:
            raise CannotFuse("a view needs its bytes in row-major order")
        return storage.load(self.buffer, self._location(at, raw))

    def write(self, at: Index, value: Expr, raw: Location | None = None) -> Store[Expr]:
        return storage.store(self.buffer, self._location(at, raw), value)


class _Temporary(TensorSpec):
    """The limits on users' tensors, such as their rank, do not apply to it."""

    def model_post_init(self, context: Any) -> None:
        pass


def row_major_placement(shape: tuple[int, ...], type: DType) -> Placement:
    layout = Strided.model_construct(strides_bytes=row_major(shape, type.itemsize))
    spec = _Temporary.model_construct(shape=shape, dtype=type.name, layout=layout)
    return Placement(Buffer(prod(shape) * type.itemsize), spec)


def own_placement(nest: Nest) -> Placement:
    """A place in the workspace, or for a known nest among the constants."""
    placement = row_major_placement(capacities(nest.shape), nest.type)
    placement.buffer.constant = nest.values if isinstance(nest, Known) else None
    return placement


def long_rows_together(nests: Sequence[Nest], placed: Container[Nest]) -> int:
    """How many long rows of a run-time length a block takes.

    The rows of a matrix product share the loads of its other factor. Any other row goes alone.
    """

    def fused_sources(nest: Nest) -> list[Nest]:
        return [source for source, _ in nest.sources if source not in placed]

    def is_product(nest: Nest) -> bool:
        factors = [source for source, use in nest.sources if use is Use.MANY and source.shape]
        varies = {length_of(factor.shape) is not None for factor in factors}
        return nest.steps is not None and varies == {True, False}

    varies = length_of(nests[0].shape) is not None
    return (
        PRODUCT_ROWS if varies and any(map(is_product, ordered_after(nests, fused_sources))) else 1
    )


class Evaluation:
    """Nests at one point of a box. Whatever is not in `placed` is fused, and computed only once."""

    def __init__(self, placed: Mapping[Nest, Readable]) -> None:
        self._placed = placed
        self._known: dict[tuple[Nest, Index, Location | None], Expr] = {}

    def readers(self, nest: Nest) -> list[Read]:
        return [partial(self._read, source) for source, _ in nest.sources]

    def _read(self, source: Nest, at: Index, raw: Location | None = None) -> Expr:
        key = source, at, raw
        if key not in self._known:
            placed = self._placed.get(source)
            self._known[key] = placed.read(at, raw) if placed else self.element(source, at)
        return self._known[key]

    def element(self, nest: Nest, at: Index) -> Expr:
        assert isinstance(nest, Formula)
        return nest.element(at, *self.readers(nest))

    def elements(self, nests: Sequence[Nest], at: Index) -> list[tuple[Index, Expr]]:
        """Each nest's own index and its value, given the first one's index."""
        indices = [same_element(at, nests[0].shape, nest.shape) for nest in nests]
        return [(index, self.element(nest, index)) for nest, index in zip(nests, indices)]

    def stores(
        self, nests: Sequence[Nest], targets: Sequence[Placement], at: Index
    ) -> list[Store[Expr]]:
        try:
            return [to.write(*each) for to, each in zip(targets, self.elements(nests, at))]
        except Split as split:
            if len(nests) > 1 or not _cuts_pixels(split, targets[0].spec, at):
                raise
            # A box for each channel, as `pad` and `concat` ask for, would store values one by one.
            channels = range(split.loop.extent)
            options = [self.element(nests[0], (*at[:-1], k)) for k in channels]
            if any(node.op is Op.RESULT for node in walk(options)):
                raise
            if len(options) > MAX_CHANNELS and not all(map(_only_copies, walk(options))):
                raise
            return [targets[0].write(at, choose(at[-1], options))]


def _cuts_pixels(split: Split, spec: TensorSpec, at: Index) -> bool:
    """Whether it would part the few channels of a tensor's many pixels."""
    if split.factor or not at or spec.type.bits not in (8, 16, 32):
        return False
    if spec.shape[-1] > MAX_COPIED_CHANNELS:
        return False
    are_many = spec.elements >= MANY_PIXELS * spec.shape[-1]
    are_adjacent = spec.strides is None or spec.strides[-1] == spec.type.itemsize
    return are_many and are_adjacent and resolve(at[-1]) == (0, {split.loop: 1}, {})


def _only_copies(node: Expr) -> bool:
    if not isinstance(node, Addressed):
        return not node.args or node.op is Op.BITCAST
    nearest = min((abs(stride) for _, stride in node.access.strides), default=0)
    return not node.args and nearest <= MAX_CHANNELS * node.type.itemsize
