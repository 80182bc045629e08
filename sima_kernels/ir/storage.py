"""From a spec and an index to the loads and stores that reach the element."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from sima_kernels.ir.casts import from_low_bits
from sima_kernels.ir.expr import Expr, literal
from sima_kernels.ir.index import Index, NeedsStaging, resolve
from sima_kernels.ir.nest import Access, Cell, Pass, Store, Write
from sima_kernels.spec.dtypes import BOOL, UINT8, integer
from sima_kernels.spec.layouts import Padding
from sima_kernels.spec.tensor import TensorSpec


def locate(spec: TensorSpec, at: Index, start: int = 0) -> Cell:
    """The cell of an element, in a tensor whose storage begins at byte `start`."""
    if spec.packed:
        return Cell(spec.type, 8 * start + spec.bit_offset(at), packed=True)
    offset, plane = spec.layout.place(spec.shape, spec.type.itemsize, at)
    return Cell(spec.type, start + spec.offset + offset, plane)


def past(origin: Cell, cell: Cell | None) -> Cell:
    """`cell` counted from `origin`, or `origin` itself."""
    if cell is None:
        return origin
    return cell._replace(offset=cell.offset + origin.offset * (8 if cell.packed else 1))


def access(buffer: Any, cell: Cell) -> Access:
    offset, strides, run_time = resolve(cell.offset)
    plane = cell.plane if cell.type.itemsize > 1 else 1
    if not isinstance(plane, int) or (cell.packed and run_time is not None):
        raise NeedsStaging
    return Access(buffer, cell.type, offset, strides, plane, cell.packed, run_time)


def load(buffer: Any, cell: Cell) -> Expr:
    where = access(buffer, cell)
    needs = () if where.run_time_offset is None else (where.run_time_offset,)
    # Every one-byte value starts as a uint8, which is what tables are indexed by.
    raw = Expr("load", UINT8 if cell.type.itemsize == 1 else cell.type, needs, where)
    if cell.type is BOOL:
        return raw.differs(0)
    return from_low_bits(raw, cell.type) if cell.type.bits < 8 else raw.bitcast(cell.type)


def store(buffer: Any, cell: Cell, value: Expr) -> Store:
    if value.type is BOOL:
        value = value.convert(UINT8)
    elif value.type.bits < 8:
        value = value.bits() & ((1 << value.type.bits) - 1)
    return Store(access(buffer, cell), value)


def zeroing(regions: Sequence[Padding], start: int) -> list[Pass]:
    """Passes that zero regions of a flat tensor, counted from its byte `start`."""

    def body(region: Padding, at: Index, write: Write, *unused: object) -> list[Store]:
        type = integer(8 * region.size)
        offset, plane = region.place(at)
        return [write((0,), literal(0, type), Cell(type, start + offset, plane))]

    return [Pass(region.extents, partial(body, region)) for region in regions]


def padding(spec: TensorSpec, start: int = 0) -> list[Pass]:
    """Passes that zero the padding of a tensor whose storage begins at byte `start`."""
    regions = spec.layout.padding(spec.shape, spec.type.itemsize) if spec.elements else []
    return zeroing(regions, start + spec.offset)
