"""Heads in another order: among a pipeline's inputs, or where it joins them.

Heads that share one buffer are found by `screening`, as tensors that start elsewhere.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice, permutations

from sima_kernels.diagnose.case import Case
from sima_kernels.diagnose.edits import Edit, rebuilt
from sima_kernels.diagnose.lineage import with_inputs
from sima_kernels.pipeline import Pipeline, Step

MAX_ORDERS = 24


def swap_edits(case: Case, part: Pipeline) -> Iterator[Edit]:
    """Each input of `part` exchanged with each other one whose dump has room for it."""
    for name, spec in part.inputs.items():
        readers = [step for step in part.steps if name in step.reads]
        for other, dump in case.dumps.items() if readers else ():
            is_repeat = other in part.inputs and other <= name
            if not is_repeat and dump.size >= spec.requirements.storage_bytes:
                reader, operand = readers[0].writes, readers[0].reads.index(name)
                swap = partial(_reading, reader=reader, operand=operand, wanted=other)
                description = f"what the spec calls {name!r} was given as {other!r}"
                yield Edit(("head_order",), description, frozenset([name]), swap, moves=True)


def join_edits(part: Pipeline) -> Iterator[Edit]:
    for step in part.steps:
        if step.plan.op == "concat":
            for order in islice(permutations(range(len(step.reads))), 1, MAX_ORDERS):
                description = f"the parts of {step.writes!r} are joined in the order {order}"
                join = partial(_joining, writes=step.writes, order=order)
                yield Edit(
                    ("head_order",),
                    description,
                    frozenset([(step.writes, "reads")]),
                    join,
                    moves=True,
                )


def _reading(case: Case, reader: object, operand: int, wanted: str) -> Case:
    """Exchange two inputs' roles, so that a step reads `wanted`, whatever it reads by now."""
    pipeline = case.pipeline
    own = next(step.reads[operand] for step in pipeline.steps if step.writes == reader)
    other = {own: wanted, wanted: own}
    inputs = {name: pipeline.inputs[other.get(name, name)] for name in pipeline.inputs}
    return rebuilt(case, inputs, [step.renamed(other) for step in pipeline.steps])


def _joining(case: Case, writes: object, order: tuple[int, ...]) -> Case:
    def reordered(step: Step) -> Step:
        if step.writes != writes:
            return step
        step = with_inputs(step, [step.plan.input_specs[operand] for operand in order])
        return step.model_copy(update={"reads": [step.reads[operand] for operand in order]})

    return rebuilt(case, case.pipeline.inputs, map(reordered, case.pipeline.steps))
