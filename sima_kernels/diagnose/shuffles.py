"""Orders that no layout states: of nibbles, of bytes, of byte planes, and reversed channels.

The corrected spec gains steps that put them right.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from sima_kernels.diagnose.case import Case, Golden
from sima_kernels.diagnose.edits import Edit, Use, read_uses, rebuilt, uses_of
from sima_kernels.diagnose.lineage import Site, input_sites, with_inputs
from sima_kernels.diagnose.storage import bytes_of
from sima_kernels.ops import pack, transpose
from sima_kernels.ops import slice as slicing
from sima_kernels.pipeline import Pipeline, Step
from sima_kernels.plan import Plan
from sima_kernels.spec.fields import DTypeName
from sima_kernels.spec.tensor import TensorSpec, bytes_spec

# The suspect, what it says of the stored bytes, the plan that repairs them and its inverse.
Shuffle = tuple[str, str, Plan, Plan]


def shuffle_edits(part: Case, *, with_output: bool) -> Iterator[Edit]:
    """For each buffer of a case with a single output."""
    pipeline, found = part.pipeline, {}
    buffers = [(site, part.dumps[site.tensor]) for site in input_sites(pipeline)]
    for name, golden in part.goldens.items():
        if golden.stored and with_output and pipeline.steps:
            buffers.append((Site(name, pipeline.outputs[name]), golden.data))
    for (name, spec), data in buffers:
        is_wide_float = spec.dtype in ("float32", "float64")
        for suspect, fact, repair, damage in () if is_wide_float else _shuffles(spec, data.size):
            if name in part.dumps:
                apply = partial(_repair_dump, name=name, repair=repair)
                splice = partial(_before, name=name, repair=repair)
            else:
                apply = partial(_repair_golden, name=name, repair=repair)
                splice = partial(_after, name=name, damage=damage)
            text = f"{name!r} {fact}"
            found[text] = Edit(
                (suspect,), text, frozenset([(name, "bytes")]), apply, splice, moves=True
            )
    yield from found.values()


def reversal_edit(pipeline: Pipeline, site: Site, axis: int) -> Edit:
    """The channels of an input, or of the output, lie in reverse."""
    name, uses = site.tensor, uses_of(pipeline, site)
    subjects = frozenset((use, "reversed") for use in uses)
    about = ("reversed_channels",), f"axis {axis} of {name!r} is reversed", subjects
    if name in pipeline.inputs:
        return Edit(*about, partial(_read_reversed, uses=uses, axis=axis), moves=True)
    apply = partial(_reverse_golden, name=name, axis=axis)
    return Edit(*about, apply, partial(_write_reversed, name=name, axis=axis), moves=True)


def _read_reversed(case: Case, uses: frozenset[Use], axis: int) -> Case:
    pipeline, steps = case.pipeline, []
    for step in pipeline.steps:
        reads, specs = list(step.reads), list(step.plan.input_specs)
        for operand, use in enumerate(read_uses(pipeline, step)):
            if use in uses:
                (name,) = _fresh(pipeline, step.written[0], f"reversed{operand}")
                plan = _reversed(specs[operand], axis)
                steps.append(Step(plan=plan, reads=(use.tensor,), writes=name))
                reads[operand], specs[operand] = name, plan.output
        steps.append(with_inputs(step, specs).model_copy(update={"reads": reads}))
    return rebuilt(case, pipeline.inputs, steps)


def _reverse_golden(case: Case, name: str, axis: int) -> Case:
    values = np.flip(case.golden(Site(name, case.pipeline.outputs[name])), axis)
    return replace(case, goldens={**case.goldens, name: Golden(values, False)})


def _write_reversed(pipeline: Pipeline, name: str, axis: int) -> Pipeline:
    (values,), spec = _fresh(pipeline, name, "values"), pipeline.outputs[name]
    plan = _reversed(spec, axis).model_copy(update={"output": spec})
    steps = [step.renamed({name: values}) for step in pipeline.steps]
    last = Step(plan=plan, reads=(values,), writes=name)
    return Pipeline(pipeline.inputs, [*steps, last], [*pipeline.outputs])


def _reversed(spec: TensorSpec, axis: int) -> Plan:
    whole = (None,) * len(spec.shape)
    step = tuple(-1 if each == axis else 1 for each in range(len(spec.shape)))
    return slicing.Plan(input=spec, params=slicing.Params(start=whole, stop=whole, step=step))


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


def _reversal(dtype: DTypeName, groups: int, length: int) -> Plan:
    spec = TensorSpec(shape=(groups, length), dtype=dtype)
    return _reversed(spec, 1).model_copy(update={"output": spec})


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
        *(step.renamed({name: repaired}) for step in pipeline.steps),
    ]
    raw = bytes_spec(repair.input_specs[0].requirements.storage_bytes)
    return Pipeline({**pipeline.inputs, name: raw}, steps, [*pipeline.outputs])


def _after(pipeline: Pipeline, name: str, damage: Plan) -> Pipeline:
    """The output becomes plain bytes, in the golden file's order."""
    values, plain, shuffled = _fresh(pipeline, name, "values", "bytes", "shuffled")
    steps = [
        *(step.renamed({name: values}) for step in pipeline.steps),
        _flatten(Site(values, pipeline.outputs[name]), plain),
        Step(plan=damage, reads=(plain,), writes=shuffled),
        _flatten(Site(shuffled, damage.output_specs[0]), name),
    ]
    return Pipeline(pipeline.inputs, steps, [*pipeline.outputs])


def _flatten(site: Site, name: str) -> Step:
    plan = pack.Plan(inputs=(site.spec,), params=pack.Params(alignment=1))
    return Step(plan=plan, reads=(site.tensor,), writes=name)


def _fresh(pipeline: Pipeline, name: str, *roles: str) -> list[str]:
    taken, stem = pipeline.specs, f"{name}_"
    while any(stem + role in taken for role in roles):
        stem += "_"
    return [stem + role for role in roles]
