"""Faults within an element: the order of nibbles, of bytes, and of byte planes.

No layout states these, so the corrected spec gains steps that reorder the stored bytes.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from sima_kernels.diagnose.case import Case, Golden
from sima_kernels.diagnose.edits import Edit
from sima_kernels.diagnose.lineage import Site, assemble
from sima_kernels.diagnose.storage import bytes_of, flat_bytes
from sima_kernels.ops import pack, transpose
from sima_kernels.ops import slice as slicing
from sima_kernels.pipeline import Pipeline, Step
from sima_kernels.plan import Plan
from sima_kernels.spec.tensor import TensorSpec

# The suspect, what it says of the stored bytes, the plan that repairs them and its inverse.
Shuffle = tuple[str, str, Plan, Plan]


def shuffle_edits(site: Site, size: int, *, is_input: bool) -> Iterator[Edit]:
    """Edits for a site that lies in a buffer of `size` bytes."""
    for suspect, fact, repair, damage in _shuffles(site.spec, size):
        if is_input:
            apply = partial(_repair_dump, name=site.tensor, repair=repair)
            splice = partial(_before, name=site.tensor, repair=repair)
        else:
            apply = partial(_repair_golden, name=site.tensor, repair=repair)
            splice = partial(_after, name=site.tensor, damage=damage)
        yield Edit(suspect, f"{site.tensor!r} {fact}", apply, splice)


def _shuffles(spec: TensorSpec, size: int) -> Iterator[Shuffle]:
    width = spec.type.itemsize
    if spec.packed and spec.type.bits == 4:
        swap = _reversal("uint4", size, 2)
        yield "nibble_order", "holds the high nibble first", swap, swap
    if width == 1 or size % width or not spec.elements:
        return
    low, high, *_ = spec.byte_offsets([0] * len(spec.shape))
    plane = int(high - low)
    if plane > 1:
        if size % (plane * width) == 0:
            split, join = _transposal(size, plane, width), _transposal(size, width, plane)
            yield "byte_planes", "holds whole little-endian elements, not byte planes", split, join
        return
    swap = _reversal("uint8", size // width, width)
    yield "byte_order", "is big-endian", swap, swap
    for plane in dict.fromkeys([16, size // width]):
        if size % (plane * width) == 0:
            split, join = _transposal(size, plane, width), _transposal(size, width, plane)
            yield "byte_planes", f"is split into byte planes of {plane:,} elements", join, split


def _reversal(dtype: str, groups: int, length: int) -> Plan:
    spec = TensorSpec(shape=(groups, length), dtype=dtype)
    params = slicing.Params(start=(None, None), stop=(None, None), step=(1, -1))
    return slicing.Plan(input=spec, output=spec, params=params)


def _transposal(size: int, rows: int, columns: int) -> Plan:
    spec = TensorSpec(shape=(size // (rows * columns), rows, columns), dtype="uint8")
    return transpose.Plan(input=spec, params=transpose.Params(axes=(0, 2, 1)))


def _repair_dump(case: Case, name: str, repair: Plan) -> Case:
    repaired = bytes_of(repair.run(case.dumps[name].data))
    return replace(case, dumps={**case.dumps, name: repaired})


def _repair_golden(case: Case, name: str, repair: Plan) -> Case:
    repaired = bytes_of(repair.run(case.goldens[name].data.data))
    return replace(case, goldens={**case.goldens, name: Golden(repaired, True)})


def _before(pipeline: Pipeline, name: str, repair: Plan) -> Pipeline:
    """The input becomes plain bytes, and its readers see them repaired."""
    shuffled, repaired = _fresh(pipeline, name, "shuffled", "repaired")
    steps = [
        Step(plan=repair, reads=(name,), writes=shuffled),
        _flatten(Site(shuffled, repair.output_specs[0]), repaired),
        *(_renamed(step, name, repaired) for step in pipeline.steps),
    ]
    raw = flat_bytes(repair.input_specs[0].requirements.storage_bytes)
    return assemble({**pipeline.inputs, name: raw}, steps, pipeline.outputs)


def _after(pipeline: Pipeline, name: str, damage: Plan) -> Pipeline:
    """The output becomes plain bytes, in the golden file's order."""
    values, plain, shuffled = _fresh(pipeline, name, "values", "bytes", "shuffled")
    steps = [
        *(_renamed(step, name, values) for step in pipeline.steps),
        _flatten(Site(values, pipeline.outputs[name]), plain),
        Step(plan=damage, reads=(plain,), writes=shuffled),
        _flatten(Site(shuffled, damage.output_specs[0]), name),
    ]
    return assemble(pipeline.inputs, steps, pipeline.outputs)


def _flatten(site: Site, name: str) -> Step:
    plan = pack.Plan(inputs=(site.spec,), params=pack.Params(alignment=1))
    return Step(plan=plan, reads=(site.tensor,), writes=name)


def _renamed(step: Step, old: str, new: str) -> Step:
    reads, writes = (
        [new if it == old else it for it in names] for names in (step.reads, step.written)
    )
    return step.model_copy(update={"reads": reads, "writes": writes})


def _fresh(pipeline: Pipeline, name: str, *roles: str) -> list[str]:
    taken, stem = pipeline.specs, f"{name}_"
    while any(stem + role in taken for role in roles):
        stem += "_"
    return [stem + role for role in roles]
