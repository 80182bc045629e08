"""A Nest is a tensor described by how to compute it from others."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from math import prod
from typing import NamedTuple, Protocol, TypeAlias

from sima_kernels.ir.expr import Expr, cost, ordered_after, placeholder
from sima_kernels.ir.fold import Fold, Store
from sima_kernels.ir.index import Index, Position
from sima_kernels.ir.lengths import length_of
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import DType, lookup
from sima_kernels.spec.tensor import TensorSpec

# Slices of fewer elements than this leave most of a vector's lanes to other indices.
_SHORT_SLICE = 16
_MAX_SELECTED = 6


class Location(NamedTuple):
    """A value in raw storage. `offset` counts bits if `packed`, and otherwise bytes."""

    type: DType
    offset: Position
    plane: Position = 1
    packed: bool = False


class Read(Protocol):
    """Gives the element at an index, or with `raw` the value that lies that far past it."""

    def __call__(self, at: Index, raw: Location | None = None) -> Expr: ...


class Write(Protocol):
    def __call__(self, at: Index, value: Expr, raw: Location | None = None) -> Store[Expr]: ...


class Use(Enum):
    """How a nest reads a source, which tells the planner what fusing the source would cost."""

    SAME = "each element once, at the nest's own index, axes of extent 1 aside"
    ONCE = "each element at most once"
    MANY = "one element for each step, so perhaps some of them repeatedly"
    PLANNED = "as MANY, with neighbouring results at positions that a table gives"
    INDEXED = "as MANY, with neighbouring results at unrelated run-time positions"
    RAW = "as row-major storage"
    FEW = "at the rows that a take keeps, which are expected to be a small share"
    STORED = "as ONCE, by loops that would compute it slowly"
    WHOLE = "as ONCE, once all of it is stored, because it needs other bands than its reader's"


Source: TypeAlias = tuple["Nest", Use]
Effect: TypeAlias = Store[Expr] | Fold


@dataclass(eq=False)
class Nest:
    """A plain Nest is an input. The subclasses say where their values come from."""

    shape: tuple[int, ...]
    type: DType
    sources: tuple[Source, ...] = ()
    _: KW_ONLY
    # The vector instructions of one step, without those of its sources.
    cost: int = 0
    # How many steps its fold takes for each element, if it has one.
    steps: int | None = None
    # Folds that have the same grid read the same elements at each step, and can share one pass.
    grid: Hashable = None
    # For indices that need no check: an extent that every element is known to lie in.
    bound: int | None = None
    # Those of the memory that it is read from, in bytes. They are only a hint: transposes pass them
    # on, maps take their first source's, and other nests have none.
    strides: tuple[int, ...] | None = None
    # The name of the pipeline's step that made it, for `explain`.
    origin: str | None = None

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def needs(self) -> list["Nest"]:
        """Its sources, and the count that ends its loops if its length varies."""
        length = length_of(self.shape)
        return [source for source, _ in self.sources] + ([length.count] if length else [])


class Taken(NamedTuple):
    """Slices of the first source along `axis`, at the int64 positions that `cells` holds."""

    axis: int
    cells: Nest


class Joined(NamedTuple):
    """The sources end to end along `axis`."""

    axis: int
    ends: tuple[int, ...]

    @property
    def can_select(self) -> bool:
        """Whether the parts are so few that a run-time index may read all and keep one."""
        return len(self.ends) <= _MAX_SELECTED


class Reshaped:
    """The source's elements in the same row-major order, found by dividing the index.

    A reshape that only adds or drops axes of length 1 divides nothing, and is not marked.
    """


class ByteDot(Enum):
    """What a CPU's best instruction for sums of products of bytes multiplies."""

    SIGNED = "four int8 by four int8"
    MIXED = "four uint8 by four int8"
    PAIRS = "two int16 by two int16"


class ByteProduct(NamedTuple):
    """Sums of products of bytes. `variant` gives the same values in the way that suits a CPU."""

    variant: Callable[[ByteDot], "Formula"]
    # The same for rows that are loaded as they lie, in vectors of so many bytes.
    as_they_lie: Callable[[ByteDot, int], "Formula"] | None = None


class Words:
    """The source's bytes, with each four along the axis that a product folds in one value."""


@dataclass(eq=False)
class Formula(Nest):
    """`element(at, *readers)` gives an element, with one reader for each source.

    Fusing a producer into a consumer is passing one's `element` as the other's reader.
    """

    element: Callable[..., Expr] = None  # type: ignore[assignment]
    # What `element` does, where the planner can do better by knowing.
    pattern: Taken | Joined | Reshaped | ByteProduct | Words | None = None


class Statement(NamedTuple):
    """`body(at, write, *readers)` at each point of a grid. A higher `order` runs later."""

    extents: tuple[int, ...]
    body: Callable[..., Sequence[Effect]]
    order: int = 0
    is_padding: bool = False


@dataclass(eq=False)
class Procedure(Nest):
    """A tensor that statements write, such as a scan. It is always stored."""

    statements: tuple[Statement, ...] = ()
    # Whether they address its row-major storage, and not its elements.
    writes_raw: bool = False
    # If they only store its one source in some layout, that source's spec.
    holds: TensorSpec | None = None


class Scratch(NamedTuple):
    """An array that a routine has to itself while it does a row."""

    type: DType
    length: int


@dataclass(eq=False, kw_only=True)
class Routine(Nest):
    """A tensor that a function in `codegen.routines` writes, such as a sort. It is always stored.

    The function does one row of the last axis, which takes about `cost` instructions. It gets the
    same row of each source, or the whole of one that has no axes, under its name in `operands`.
    """

    name: str
    operands: tuple[str, ...]
    numbers: Mapping[str, int]
    scratch: Mapping[str, Scratch]


@dataclass(eq=False, kw_only=True)
class Known(Nest):
    """A tensor whose values are part of the plan."""

    values: Array


def input_nest(spec: TensorSpec) -> Nest:
    return Nest(spec.shape, spec.type, strides=spec.strides)


def constant(values: Array, type: DType | None = None) -> Known:
    return Known(values.shape, type or lookup(values.dtype), values=values)


def mapped(function: Callable[..., Expr], *sources: Nest) -> Formula:
    """`function` of the elements of equally shaped sources."""
    sample = function(*(placeholder(source.type) for source in sources))
    return Formula(
        sources[0].shape,
        sample.type,
        tuple((source, Use.SAME) for source in sources),
        lambda at, *reads: function(*(read(at) for read in reads)),
        cost=cost([sample]),
        strides=sources[0].strides,
    )


def indexed_use(shape: tuple[int, ...], axis: int) -> Use:
    """How a nest reads a source of which it takes whole slices at run-time positions on `axis`."""
    return Use.INDEXED if prod(shape[axis + 1 :]) < _SHORT_SLICE else Use.MANY


def sources_first(outputs: Sequence[Nest]) -> list[Nest]:
    """The nests that `outputs` need, each after its sources."""
    return ordered_after(outputs, lambda nest: nest.needs)


def name_origin(results: Sequence[Nest], sources: Sequence[Nest], name: str | None) -> None:
    """Says which step made these results from `sources`, and every nest in between."""

    def is_new(nest: Nest) -> bool:
        return nest.origin is None and nest not in sources

    for nest in ordered_after(filter(is_new, results), lambda each: filter(is_new, each.needs)):
        nest.origin = name
