"""A regularly spaced part of a tensor."""

from typing import Annotated, Literal

from sima_kernels.errors import invalid
from sima_kernels.ir import varying
from sima_kernels.ir.index import Index, replaced
from sima_kernels.ir.lengths import varying_axis
from sima_kernels.ir.nest import Nest
from sima_kernels.ir.views import view
from sima_kernels.limits import MAX_RANK
from sima_kernels.plan import UnaryPlan
from sima_kernels.spec.fields import Int, Ints, listing
from sima_kernels.spec.layouts import require_rank
from sima_kernels.spec.model import Model

Bounds = Annotated[tuple[Int | None, ...], listing(MAX_RANK)]


class Params(Model):
    """One entry for each axis, with the meaning of Python's slices."""

    start: Bounds
    stop: Bounds
    step: Ints | None = None


class Plan(UnaryPlan):
    only_moves = True
    takes_lengths = True
    op: Literal["slice"] = "slice"
    params: Params

    def lower(self, *inputs: Nest) -> list[Nest]:
        (source,), params = inputs, self.params
        steps = (1,) * len(source.shape) if params.step is None else params.step
        for name, values in (("start", params.start), ("stop", params.stop), ("step", steps)):
            require_rank(f"params.{name}", values, source.shape)
        if 0 in steps:
            raise invalid(f"params.step[{steps.index(0)}]", "must not be 0")
        parts = tuple(map(slice, params.start, params.stop, steps))
        taken = tuple(range(extent)[part] for extent, part in zip(source.shape, parts))
        shape, axis = tuple(map(len, taken)), varying_axis(source.shape)
        if axis is not None:
            source = varying.sliced(source, axis, parts[axis])
            taken = replaced(taken, axis, range(source.shape[axis]))
            shape = replaced(shape, axis, source.shape[axis])

        def locate(at: Index) -> Index:
            return tuple(part.start + index * part.step for index, part in zip(at, taken))

        return [view(source, shape, locate)]
