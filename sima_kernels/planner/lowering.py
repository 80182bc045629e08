"""Turning nests into passes of jobs.

`fusion.py` decides which nests are stored, and `band_choice.py` which of those only a band at a
time. `fallbacks.py` adds each to the passes, with the jobs that `drafts.py` makes for it.
"""

from collections.abc import Collection, Mapping, Sequence

from sima_kernels.ir.access import Buffer
from sima_kernels.ir.lengths import length_of
from sima_kernels.ir.nest import Formula, Nest, Procedure, Reshaped, Routine, sources_first
from sima_kernels.planner import narrow_tiles
from sima_kernels.planner.band_choice import choose_bands
from sima_kernels.planner.drafts import Drafter
from sima_kernels.planner.fallbacks import PassBuilder, copy_of
from sima_kernels.planner.fusion import fuse
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.passes import Pass
from sima_kernels.planner.placement import Placement, own_placement
from sima_kernels.spec.tensor import TensorSpec


def lower(
    inputs: Sequence[tuple[Nest, TensorSpec]],
    outputs: Sequence[tuple[Nest, TensorSpec]],
    machine: Machine,
) -> list[Pass]:
    placed = {
        nest: Placement(Buffer(nest.elements * nest.type.itemsize, base=k), spec)
        for k, (nest, spec) in enumerate(inputs)
    }
    lengths = (length_of(nest.shape) for nest in sources_first([n for n, _ in outputs]))
    counts = {length.count: length.buffer for length in lengths if length}
    for count, buffer in counts.items():
        placed[count] = own_placement(count)._replace(buffer=buffer)
    results, forced = [], {}
    for base, (nest, spec) in enumerate(outputs, len(inputs)):
        if isinstance(nest, Procedure) and nest.holds and spec.is_row_major and not spec.offset:
            # The bytes of a tensor in some layout are that tensor, which bands can compute.
            spec, nest = nest.holds, nest.sources[0][0]
        elif spec.is_row_major and not spec.offset and (source := _before_reshaping(nest)):
            # The same bytes, from loops that no division of an index has cut into pieces.
            spec, nest = own_placement(source).spec, source
        raw = _writes_raw(nest) and not spec.is_row_major
        if narrow_tiles.are_too_narrow(nest, spec):
            forced[nest] = narrow_tiles.REASON
        copied = raw or not _is_computed(nest) or nest in placed or nest in forced
        results.append(copy_of(nest) if copied else nest)
        placed[results[-1]] = Placement(Buffer(base=base), spec)
    built = _build(results, placed, forced, counts, machine)
    if forced | built.cuts != forced:
        # Known from the start, cuts can be computed in bands, and change what else is fused.
        built = _build(results, placed, forced | built.cuts, counts, machine)
    return built.passes


def _build(
    results: list[Nest],
    given: Mapping[Nest, Placement],
    forced: Mapping[Nest, str],
    counts: Collection[Nest],
    machine: Machine,
) -> PassBuilder:
    stored, placed = fuse(results, forced), dict(given)
    for nest in (nest for each in stored for nest in each.nests if nest not in placed):
        placed[nest] = own_placement(nest)
    computed = [each for each in stored if _is_computed(each.nests[0]) and each.nests[0].elements]
    banded = choose_bands(stored, computed, counts, Drafter(placed, machine))
    phases = {phase for each in banded.values() for phase in each.producers}
    builder = PassBuilder(placed, machine)
    for each in computed:
        if each in banded:
            builder.add_bands(each, banded[each])
        elif each not in phases:
            builder.compute(each)
    return builder


def _before_reshaping(nest: Nest) -> Nest | None:
    """The computed nest of which this one is only another shape."""
    if not (isinstance(nest, Formula) and isinstance(nest.pattern, Reshaped)):
        return None
    source = nest.sources[0][0]
    if not isinstance(source, Formula | Procedure) or length_of(source.shape):
        return None
    return _before_reshaping(source) or source


def _is_computed(nest: Nest) -> bool:
    return isinstance(nest, Formula | Procedure | Routine)


def _writes_raw(nest: Nest) -> bool:
    return isinstance(nest, Routine) or (isinstance(nest, Procedure) and nest.writes_raw)
