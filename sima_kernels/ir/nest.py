"""A Nest is a tensor described by how to compute it from others.

Most give an `element` function of an index and a reader per source, so fusing a producer into a
consumer is passing one's `element` as the other's reader. The rest give `passes` that write.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from math import prod
from typing import Any, NamedTuple, Protocol

from sima_kernels.ir.expr import Expr, cost, ordered_after, placeholder
from sima_kernels.ir.index import Index, Loop, boxes
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import DType, lookup

MAX_SEGMENTS = 12
WAYS = 8

Combine = Callable[[tuple[Expr, ...], tuple[Expr, ...]], tuple[Expr, ...]]


class Cell(NamedTuple):
    """A value in raw storage. `offset` counts bits if `packed`, and otherwise bytes."""

    type: DType
    offset: Any
    plane: Any = 1
    packed: bool = False


@dataclass(frozen=True, eq=False)
class Access:
    """A cell of a buffer whose offset is affine in a box's loops."""

    buffer: Any
    type: DType
    offset: int
    strides: dict[Loop, int]
    plane: int
    packed: bool
    run_time_offset: Expr | None


class Store(NamedTuple):
    access: Access
    value: Expr


class Read(Protocol):
    """Gives the element at an index, or with `cell` the raw value that far past it."""

    def __call__(self, at: Index, cell: Cell | None = None) -> Expr: ...


class Write(Protocol):
    def __call__(self, at: Index, value: Expr, cell: Cell | None = None) -> Store: ...


class Update(NamedTuple):
    """One step of a fold: the next state and what it stores.

    A `term` says that the state is one exact monoid value, which the step combines with the term.
    A `position` fixes the order of a fold that can merge: each step goes to accumulator
    `position % WAYS` (a last, partial round to the last ones), and those are merged by halves.
    """

    state: tuple[Expr, ...]
    stores: tuple[Store, ...] = ()
    term: Expr | None = None
    position: Expr | None = None


class Segment(NamedTuple):
    loops: list[Loop]
    update: Update


@dataclass(eq=False)
class Fold:
    """Accumulators carried through one box of reduced loops after another."""

    start: tuple[Expr, ...]
    state: tuple[Expr, ...]
    segments: list[Segment]
    # A user's Sched: the loop to vectorise, and how many trailing loops to expand.
    lanes: Loop | None = None
    unroll: int | None = None
    # If the steps may be shared among accumulators: a second state, and both merged.
    other: tuple[Expr, ...] = ()
    merged: tuple[Expr, ...] = ()
    results: tuple[Expr, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.results = tuple(
            Expr("result", state.type, value=(self, k)) for k, state in enumerate(self.state)
        )

    def merge_with(self, merge: Combine) -> None:
        self.other = tuple(placeholder(state.type) for state in self.state)
        self.merged = merge(self.state, self.other)


def fold(
    extents: Sequence[int],
    start: Sequence[Expr],
    step: Callable[[Index, tuple[Expr, ...]], Update],
    *,
    ordered: bool = True,
) -> Fold:
    """Fold `step` over a grid, in row-major order unless `ordered` is off."""
    state = tuple(placeholder(value.type) for value in start)
    found = boxes(extents, lambda at: step(at, state), MAX_SEGMENTS, ordered=ordered)
    return Fold(tuple(start), state, [Segment(*each) for each in found])


class Pass(NamedTuple):
    """`body(at, write, *readers)` at each point of a grid. Phases run one after another."""

    extents: tuple[int, ...]
    body: Callable[..., Sequence[Store | Fold]]
    phase: int = 0


class Use(Enum):
    """How a nest reads a source, which decides whether fusing it would repeat work."""

    SAME = "each element once, at the nest's own index"
    ONCE = "each element at most once"
    MANY = "elements more than once"
    RAW = "as row-major storage"


@dataclass(eq=False)
class Nest:
    shape: tuple[int, ...]
    type: DType
    sources: tuple[tuple["Nest", Use], ...] = ()
    element: Callable[..., Expr] | None = None
    passes: tuple[Pass, ...] = ()
    cost: int = 0
    folds: bool = False
    writes_raw: bool = False
    constant: Array | None = None

    @property
    def elements(self) -> int:
        return prod(self.shape)


def constant(values: Array, type: DType | None = None) -> Nest:
    return Nest(values.shape, type or lookup(values.dtype), constant=values)


def view(source: Nest, shape: Sequence[int], locate: Callable[[Index], Index]) -> Nest:
    """The elements of `source`, moved or repeated."""
    use = Use.MANY if prod(shape) > source.elements else Use.ONCE
    return Nest(tuple(shape), source.type, ((source, use),), lambda at, read: read(locate(at)))


def broadcast(source: Nest, shape: tuple[int, ...]) -> Nest:
    if source.shape == shape:
        return source
    added = len(shape) - len(source.shape)
    return view(
        source,
        shape,
        lambda at: tuple(0 if n == 1 else i for i, n in zip(at[added:], source.shape)),
    )


def mapped(function: Callable[..., Expr], *sources: Nest) -> Nest:
    """`function` of the elements of equally shaped sources."""
    sample = function(*(placeholder(source.type) for source in sources))
    return Nest(
        sources[0].shape,
        sample.type,
        tuple((source, Use.SAME) for source in sources),
        lambda at, *reads: function(*(read(at) for read in reads)),
        cost=cost([sample]),
    )


def in_order(outputs: Sequence[Nest]) -> list[Nest]:
    """The nests that `outputs` need, each after its sources."""
    return ordered_after(outputs, lambda nest: (source for source, _ in nest.sources))


def batched(outputs: Sequence[Nest], inputs: dict[Nest, Nest], extent: int) -> list[Nest]:
    """`outputs` with one more leading axis, given inputs that have it. One rule for every op."""
    done = dict(inputs)
    for nest in in_order(outputs):
        if nest not in done and any(source in done for source, _ in nest.sources):
            done[nest] = _with_batch_axis(nest, done, extent)
    return [done.get(nest) or broadcast(nest, (extent, *nest.shape)) for nest in outputs]


def _with_batch_axis(nest: Nest, done: dict[Nest, Nest], extent: int) -> Nest:
    has_axis = [source in done for source, _ in nest.sources]

    def lift(body: Callable[..., Any], has_axis: list[bool]) -> Callable[..., Any]:
        def at_item(at: Index, *accessors: Any) -> Any:
            def within(access: Any) -> Any:
                return lambda inner, *rest: access((at[0], *inner), *rest)

            return body(at[1:], *(within(a) if has else a for a, has in zip(accessors, has_axis)))

        return at_item

    return replace(
        nest,
        shape=(extent, *nest.shape),
        sources=tuple(
            (done[source], use) if source in done else (source, use if use is Use.RAW else Use.MANY)
            for source, use in nest.sources
        ),
        element=nest.element and lift(nest.element, has_axis),
        passes=tuple(
            Pass((extent, *extents), lift(body, [True, *has_axis]), phase)
            for extents, body, phase in nest.passes
        ),
    )
