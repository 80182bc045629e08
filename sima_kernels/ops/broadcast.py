"""A tensor repeated along new axes and axes of extent 1."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Literal

from sima_kernels.errors import invalid
from sima_kernels.ir.nest import Nest
from sima_kernels.ir.varying import require_same_length
from sima_kernels.ir.views import broadcast
from sima_kernels.plan import UnaryPlan
from sima_kernels.spec.fields import Shape
from sima_kernels.spec.model import Model


class Params(Model):
    shape: Shape


class Plan(UnaryPlan):
    only_moves = True
    takes_lengths = True
    op: Literal["broadcast"] = "broadcast"
    params: Params

    def lower(self, *inputs: Nest) -> list[Nest]:
        (source,), shape = inputs, self.params.shape
        if common_shape([source.shape, shape], "params.shape") != shape:
            raise invalid("params.shape", f"{source.shape} does not broadcast to {shape}")
        return [broadcast(source, shape)]


def common_shape(shapes: Sequence[tuple[int, ...]], field: str) -> tuple[int, ...]:
    """The shape that all broadcast to, by NumPy's rule."""
    extents = [set(column) - {1} for column in zip_longest(*map(reversed, shapes), fillvalue=1)]
    for each in extents:
        require_same_length(sorted(each), field)
    if any(len(each) > 1 for each in extents):
        raise invalid(field, f"the shapes {', '.join(map(str, shapes))} do not broadcast together")
    return tuple(max(each, default=1) for each in reversed(extents))
