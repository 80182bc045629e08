"""A tensor as declared: shape, dtype, layout and offset."""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from sima_kernels.caching import cached_property
from sima_kernels.errors import invalid, translated
from sima_kernels.limits import MAX_TENSOR_BYTES, require_within
from sima_kernels.spec.arrays import as_array
from sima_kernels.spec.dtypes import DTYPES, DType
from sima_kernels.spec.fields import Count, DTypeName, Shape, tag
from sima_kernels.spec.layouts import Blocked, Contiguous, Layout, Strided, require_rank
from sima_kernels.spec.mla import MlaCBlocked, MlaTiled
from sima_kernels.spec.model import Model
from sima_kernels.spec.strides import dot, overlaps_itself, reach, row_major, same_strides

if TYPE_CHECKING:
    from sima_kernels.spec.dtypes import DTypeLike

LAYOUTS: dict[str, type[Layout]] = {
    "contiguous": Contiguous,
    "strided": Strided,
    "blocked": Blocked,
    "mla_tiled": MlaTiled,
    "mla_cblocked": MlaCBlocked,
}


def _layout(data: Any) -> Layout:
    if isinstance(data, Layout):
        return data
    kind = tag(data, "kind", LAYOUTS)
    return LAYOUTS[kind].model_validate({**data, "kind": kind})


AnyLayout = Annotated[
    Contiguous | Strided | Blocked | MlaTiled | MlaCBlocked,
    Field(discriminator="kind"),
    BeforeValidator(_layout),
]


class TensorRequirements(NamedTuple):
    """The bytes a buffer must hold, and the alignment an accelerator needs of it."""

    storage_bytes: int
    alignment_bytes: int


class TensorSpec(Model):
    """A logical shape and dtype, and where the elements lie.

    >>> TensorSpec(shape=(2, 3), dtype="int16", layout=Strided((8, 2))).requirements
    TensorRequirements(storage_bytes=14, alignment_bytes=2)
    """

    shape: Shape
    dtype: DTypeName
    layout: AnyLayout = Contiguous()
    offset_bytes: Count | None = None

    if TYPE_CHECKING:

        def __init__(
            self,
            shape: Sequence[int],
            dtype: DTypeLike,
            layout: Layout = ...,
            offset_bytes: int | None = None,
        ) -> None: ...

    def model_post_init(self, context: Any) -> None:
        with translated("layout"):
            self.layout.check(self.shape, self.type.itemsize)
        if self.layout.padded and self.type.bits < 8:
            rule = "needs whole bytes; use a contiguous or strided layout"
            raise invalid("dtype", f"{self.dtype} is sub-byte, but {self.layout.kind} {rule}")
        dense = prod(extent or 1 for extent in self.shape) * self.type.itemsize
        require_within(dense, MAX_TENSOR_BYTES, "bytes", "shape")
        require_within(self.requirements.storage_bytes, MAX_TENSOR_BYTES, "bytes", "layout")
        if isinstance(self.layout, Strided):
            for axis, stride in enumerate(self.layout.strides_bytes):
                field = f"layout.strides_bytes[{axis}]"
                require_within(abs(stride), MAX_TENSOR_BYTES, "bytes", field)
            back = -reach(self.shape, self.layout.strides_bytes, 0)[0]
            if back > self.offset:
                problem = f"the strides reach {back - self.offset} bytes before byte 0"
                raise invalid("offset_bytes", f"{problem}; make it at least {back}")

    @classmethod
    def of(cls, array: Any) -> "TensorSpec":
        """The spec of a NumPy or CPU DLPack array."""
        array = as_array(array)
        with translated():
            dense = cls(shape=array.shape, dtype=array.dtype)
            if array.flags.c_contiguous:
                return dense.unpacked()
            back = -reach(array.shape, array.strides, 0)[0]
            layout = Strided(strides_bytes=array.strides)
            return dense.model_copy(update={"layout": layout, "offset_bytes": back or None})

    def unpacked(self) -> "TensorSpec":
        """This spec, or for packed bits that of a row-major array with a byte for each element."""
        if not self.packed:
            return self
        return self.model_copy(update={"layout": Strided(strides_bytes=row_major(self.shape))})

    @property
    def type(self) -> DType:
        return DTYPES[self.dtype]

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def offset(self) -> int:
        return self.offset_bytes or 0

    @property
    def packed(self) -> bool:
        return self.type.bits < 8 and isinstance(self.layout, Contiguous)

    @property
    def is_view(self) -> bool:
        """Whether the tensor may lie in a longer buffer."""
        return self.offset_bytes is not None or isinstance(self.layout, Strided)

    @property
    def has_gaps(self) -> bool:
        """Whether storage has bytes that writing the tensor leaves alone."""
        dense = self.requirements.storage_bytes == self.elements * self.type.itemsize
        return self.offset > 0 or (isinstance(self.layout, Strided) and not dense)

    @property
    def is_flat_bytes(self) -> bool:
        return self.dtype == "uint8" and len(self.shape) == 1 and self.is_row_major

    @cached_property
    def strides(self) -> tuple[int, ...] | None:
        """Byte strides, or None for inner blocks, tiles and packed bits."""
        return None if self.packed else self.layout.strides(self.shape, self.type.itemsize)

    @cached_property
    def is_row_major(self) -> bool:
        """Whether the elements lie as in a C-contiguous array."""
        dense = row_major(self.shape, self.type.itemsize)
        return self.strides is not None and same_strides(self.shape, self.strides, dense)

    @cached_property
    def requirements(self) -> TensorRequirements:
        size = self.type.itemsize
        if self.packed:
            used = -(-self.elements * self.type.bits // 8)
        else:
            used = self.layout.storage_bytes(self.shape, size) if self.elements else 0
        return TensorRequirements(self.offset + used, self.layout.alignment_bytes(size))

    def bit_offset(self, index: Sequence[Any]) -> Any:
        """Where an element of a packed tensor starts."""
        return 8 * self.offset + dot(index, row_major(self.shape, self.type.bits))

    def byte_offsets(self, index: Sequence[Any]) -> tuple[Any, ...]:
        """The offset of each byte of an element, low byte first; NumPy index arrays work too.

        For packed bits it is the byte in which the element starts.
        """
        require_rank("index", index, self.shape)
        if self.packed:
            return (self.bit_offset(index) // 8,)
        offset, plane = self.layout.place(self.shape, self.type.itemsize, index)
        # Keeps the shape of index arrays along axes whose stride is 0.
        first = self.offset + offset + 0 * sum(index)
        return tuple(first + byte * plane for byte in range(self.type.itemsize))

    def require_writable(self) -> None:
        """Refuse a layout in which two elements share a byte."""
        if isinstance(self.layout, Strided):
            strides = self.layout.strides_bytes
            if overlaps_itself(self.shape, strides, self.type.itemsize):
                problem = f"{strides} make the {self.dtype} elements of shape {self.shape} overlap"
                raise invalid("layout.strides_bytes", f"{problem}; only an input may")

    def summary(self) -> str:
        """One line for messages and `explain`."""
        details = self.layout.model_dump(exclude_defaults=True)
        if self.offset_bytes is not None:
            details["offset_bytes"] = self.offset_bytes
        described = "".join(f" {key}={value}" for key, value in details.items())
        return f"{self.dtype} {self.shape} {self.layout.kind}{described}"


def bytes_spec(size: int) -> TensorSpec:
    """Plain bytes, which a step may read as any tensor."""
    return TensorSpec(shape=(size,), dtype="uint8")
