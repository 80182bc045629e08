"""A tensor read out of another one's bytes."""

from typing import Literal

from sima_kernels.errors import invalid, translated
from sima_kernels.ir.nest import Formula, Nest, Use
from sima_kernels.ir.storage import locate
from sima_kernels.plan import UnaryPlan
from sima_kernels.spec.model import Model
from sima_kernels.spec.tensor import TensorSpec


class Params(Model):
    """`spec` says where the tensor lies in the input's row-major storage."""

    spec: TensorSpec


class Plan(UnaryPlan):
    op: Literal["view"] = "view"
    params: Params

    def lower(self, *inputs: Nest) -> list[Nest]:
        if self.input.type.bits < 8:
            raise invalid("input.dtype", f"is {self.input.dtype}, but a view needs whole bytes")
        with translated("params.spec"):
            return [reinterpreted(inputs[0], self.params.spec)]


def reinterpreted(source: Nest, spec: TensorSpec) -> Nest:
    needed, size = spec.requirements.storage_bytes, source.elements * source.type.itemsize
    if needed > size:
        raise invalid("", f"{spec.summary()} needs {needed} bytes, but what it reads has {size}")
    if needed < size and not spec.is_view:
        problem = f"{spec.summary()} takes {needed} bytes, but what it reads has {size}"
        raise invalid("", f"{problem}; give offset_bytes to read a part")
    origin = (0,) * len(source.shape)
    return Formula(
        spec.shape, spec.type, ((source, Use.RAW),), lambda at, read: read(origin, locate(spec, at))
    )
