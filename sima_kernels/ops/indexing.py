"""What gather, scatter and take share: positions that are read from a tensor, and checked."""

from sima_kernels.errors import KernelError, invalid
from sima_kernels.ir.casts import argument, cast, widen
from sima_kernels.ir.expr import Check, Expr, checked, composite, select
from sima_kernels.ir.lengths import Length
from sima_kernels.ir.nest import Nest, Read, Source, Use
from sima_kernels.ir.primitives import MAX_PICKED, Op
from sima_kernels.ir.varying import require_same_length
from sima_kernels.plan import resolve_axis
from sima_kernels.spec.dtypes import INT16, INT64, UINT64
from sima_kernels.spec.fields import Int
from sima_kernels.spec.model import Model

# Reading an index, wrapping it and checking it, on 64-bit lanes.
INDEX_COST = 8


class Params(Model):
    axis: Int


def indexed_axis(params: Params, source: Nest, index: Nest) -> int:
    axis = resolve_axis(params.axis, len(source.shape))
    if not index.type.is_integer:
        raise invalid("inputs[1].dtype", f"the index is {index.type}, but must be an integer type")
    if index.elements and not source.shape[axis]:
        raise KernelError(
            "index", "index", f"axis {axis} of {source.shape} is empty, so no index fits"
        )
    return axis


def require_inside(index: Nest, other: Nest, what: str, axis: int | None) -> None:
    """The index must be no longer than `other` on every axis but `axis`."""
    for k, extents in enumerate(zip(index.shape, other.shape)):
        if k != axis:
            require_same_length(extents, "inputs")
    longer = (n > m and k != axis for k, (n, m) in enumerate(zip(index.shape, other.shape)))
    if len(index.shape) != len(other.shape) or any(longer):
        where = "" if axis is None else f" off axis {axis}"
        rule = f"have the rank of {what} {other.shape}, and be no longer{where}"
        raise invalid("inputs[1].shape", f"the index {index.shape} must {rule}")


def count_source(extent: int) -> tuple[Source, ...]:
    """The further source that `position_of` needs, if the length of the indexed axis varies."""
    return ((extent.count, Use.MANY),) if isinstance(extent, Length) else ()


def position_of(
    value: Expr, extent: int, op: str, read_count: Read | None = None, *, from_end: bool = False
) -> Expr:
    """A position on an axis. The kernel stops with an error before using one that is outside it."""
    rule = f"it must be from {-extent if from_end else 0} to {extent - 1}"
    check = Check("index", "index", f"{op}: index {{value}} is out of range; {rule}", extent)
    if read_count:
        check = Check("index", "index", f"{op}: index {{value}} is beyond this call's length")
    # Indices of a short axis are used in vectors, where narrow ones are quicker. Others become
    # addresses one by one.
    index = widen(value)
    if extent > MAX_PICKED and index.type.bits < 64:
        index = cast(index, INT64)
    elif extent > index.type.max:
        index = cast(index, INT16)
    bound = read_count(()).convert(index.type) if read_count else argument(extent, index.type)
    if from_end and value.type.signed:
        index = composite(Op.FROM_END, select(index < 0, index + bound, index), index, bound)
    return checked(
        index.bits().convert(UINT64).bitcast(INT64),
        index.bits() < bound.bits(),
        check,
        cast(value, INT64),
    )
