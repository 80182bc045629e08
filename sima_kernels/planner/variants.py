"""Nests that have a quicker form for the machine's own instructions."""

from collections.abc import Sequence

from sima_kernels.ir.nest import ByteProduct, Formula, Nest, name_origin, sources_first
from sima_kernels.planner.machine import Machine


def suit_machine(outputs: Sequence[Nest], machine: Machine) -> None:
    """Rewrite each such nest under these, in place. Its values stay the same."""
    for nest in sources_first(outputs):
        if isinstance(nest, Formula) and isinstance(nest.pattern, ByteProduct):
            variant = nest.pattern.variant(machine.byte_dot)
            name_origin([variant], sources_first([nest]), nest.origin)
            nest.sources, nest.element, nest.pattern = variant.sources, variant.element, None
            nest.cost, nest.steps = variant.cost, variant.steps
