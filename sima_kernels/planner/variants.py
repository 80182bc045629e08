"""Products of bytes, in the form that suits the machine's instructions and the factors' layouts."""

from collections.abc import Mapping, Sequence

from sima_kernels.ir.access import Buffer
from sima_kernels.ir.index import CannotFuse, boxes
from sima_kernels.ir.nest import (
    ByteProduct,
    Formula,
    Known,
    Nest,
    Words,
    name_origin,
    sources_first,
)
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.lanes import MIN_LANES
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.placement import Evaluation, Placement, own_placement
from sima_kernels.spec.tensor import TensorSpec

# Repacking a factor pays if each value is used more often than this for each vector in its row.
USES_PER_VECTOR = 4
# More uses than this repay it however long the rows are.
MAX_USES = 24


def suit_machine(
    inputs: Mapping[Nest, TensorSpec], outputs: Sequence[Nest], machine: Machine
) -> None:
    """Rewrite each such product under `outputs`, in place. Its values stay the same."""
    for nest in sources_first(outputs):
        if not (isinstance(nest, Formula) and isinstance(nest.pattern, ByteProduct)):
            continue
        before, as_they_lie = sources_first([nest]), nest.pattern.as_they_lie
        if as_they_lie and _suits_rows_as_they_lie(nest, inputs, machine):
            variant = as_they_lie(machine.byte_dot, machine.register_bytes)
            for words in set(sources_first([variant])).difference(before):
                for load in _loaded_through(words, inputs):
                    load.cost = 0  # Fusion stores nothing that is free to repeat.
        else:
            variant = nest.pattern.variant(machine.byte_dot)
        name_origin([variant], before, nest.origin)
        nest.sources, nest.element, nest.pattern = variant.sources, variant.element, None
        nest.cost, nest.steps = variant.cost, variant.steps


def _suits_rows_as_they_lie(
    product: Nest, inputs: Mapping[Nest, TensorSpec], machine: Machine
) -> bool:
    """Whether a few rows meet many, as in a search among embeddings.

    Merging the lanes of each result then takes less than transposing the larger factor.
    """
    (first, _), (second, _) = product.sources
    words = first.shape[-1]
    uses = product.elements * words // max(first.elements, second.elements, 1)
    most = min(words // machine.float_lanes * USES_PER_VECTOR, MAX_USES)
    # Repacked, the first factor would still lie along the fold, but the second would not.
    return words >= MIN_LANES and 1 < uses <= most and bool(_loaded_through(second, inputs))


def _loaded_through(words: Nest, inputs: Mapping[Nest, TensorSpec]) -> list[Nest]:
    """The nests from memory to a factor's words, if a word is one load, with or without a flip."""
    if not (isinstance(words, Formula) and isinstance(words.pattern, Words)):
        return []
    under = sources_first([words])
    placed = {nest: Placement(Buffer(), inputs[nest]) for nest in under if nest in inputs}
    placed |= {nest: own_placement(nest) for nest in under if isinstance(nest, Known)}
    between = [nest for nest in under if nest not in placed]
    if not all(isinstance(nest, Formula) and nest.steps is None for nest in between):
        return []
    try:
        # The end of a row may be a box of its own.
        (_, word), *_ = boxes("i", words.shape, lambda at: Evaluation(placed).element(words, at), 2)
    except CannotFuse:
        return []
    load = word.args[0] if word.op is Op.XOR else word
    return between if load.op is Op.LOAD and not load.args else []
