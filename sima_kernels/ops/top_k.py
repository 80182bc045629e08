"""The k largest values along an axis, and their positions."""

from typing import Literal

from sima_kernels.ir.nest import Nest
from sima_kernels.ir.ordering import rising_key, top_positions, values_at
from sima_kernels.limits import MAX_SORTED, require_within
from sima_kernels.plan import UnaryPlan, resolve_axis
from sima_kernels.spec.fields import Count, Int
from sima_kernels.spec.model import Model


class Params(Model):
    """An axis that is shorter than `k` gives all its values."""

    k: Count
    axis: Int = -1


class Plan(UnaryPlan):
    """Its outputs are the values, which `output` declares, and then their int64 positions."""

    takes_lengths = True
    op: Literal["top_k"] = "top_k"
    params: Params

    def lower(self, *inputs: Nest) -> list[Nest]:
        (source,), k = inputs, self.params.k
        axis = resolve_axis(self.params.axis, len(source.shape))
        require_within(source.shape[axis], MAX_SORTED, "values to select from", "input.shape")
        positions = top_positions(source, rising_key, k, axis)
        return [values_at(source, positions, axis), positions]
