"""Rank thousands of layouts on a sample of elements, so that only a few need a kernel.

Under the right layout, stored codes rise and fall with the values that they should give, whatever
the scale and the zero point. So a layout is scored by rank correlation.
"""

import time
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from sima_kernels.diagnose import lineage
from sima_kernels.diagnose.candidates import Candidate, candidates
from sima_kernels.diagnose.case import Case, other_sign
from sima_kernels.diagnose.lineage import Site
from sima_kernels.diagnose.measure import OutputError
from sima_kernels.diagnose.storage import fits, padded_bytes
from sima_kernels.pipeline import Step
from sima_kernels.plan import Plan
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import DTYPES
from sima_kernels.spec.tensor import TensorSpec

SAMPLE = 512
FEW = 64  # In a smaller sample, a perfect score may be chance.
MAX_CANDIDATES = 8000
KEPT, KEPT_UNSCORED = 3, 12
PLAUSIBLE, CERTAIN = 0.5, 0.9995


def screen_input(case: Case, site: Site, result: OutputError, deadline: float) -> list[Candidate]:
    """The likeliest layouts of a dump, for a case with a single output."""
    dump = case.dumps[site.tensor]
    is_part = site.spec != case.pipeline.inputs[site.tensor]
    positions = _positions(case, site)
    if positions is None:
        # A reduction hides where elements go, so the first few are all run.
        sample = _sample(np.ones(site.spec.shape, bool), np.zeros(site.spec.shape, bool))
        distinct = _distinct(site.spec, sample, dump.size, is_part, deadline)
        return [candidate for candidate, _ in islice(distinct, KEPT_UNSCORED)]
    sample = _sample(~np.isnan(positions), result.wrong)
    step = result.step.flat[sample] if _scales_vary(case) else 1
    with np.errstate(all="ignore"):
        expected = result.golden.flat[sample] / step
    return _best(site.spec, dump, positions.flat[sample].astype(int), expected, is_part, deadline)


def screen_output(case: Case, site: Site, result: OutputError, deadline: float) -> list[Candidate]:
    """The likeliest layouts of golden bytes."""
    sample = _sample(np.ones(site.spec.shape, bool), result.wrong)
    stored = case.goldens[site.tensor].data
    found = _best(site.spec, stored, sample, result.actual.flat[sample], False, deadline)
    frame = site.spec.requirements.storage_bytes
    if stored.size <= frame or stored.size % frame:
        return found
    # These may be several frames, in which a layout that stops short mirrors a wrong input pitch.
    return [
        (suspect, layout)
        for suspect, layout in found
        if padded_bytes(site.spec.model_copy(update={"layout": layout})) >= stored.size
    ]


def _scales_vary(case: Case) -> bool:
    """Whether steps are those of integer codes with several scales, and no function follows."""
    plans = [step.plan for step in case.pipeline.steps if not lineage.keeps_values(step.plan)]
    return bool(plans) and all(
        plan.op == "dequant" and plan.input_specs[0].type.is_integer for plan in plans
    )


def _positions(case: Case, site: Site) -> Array | None:
    """For each output element, the row-major position of the site's element that gives it."""

    def seed(step: Step) -> Array | None:
        sources = lineage.read_sites(step)
        if site not in sources or not _keeps_elements(step.plan):
            return None
        own = np.arange(site.spec.elements, dtype=np.float64).reshape(site.spec.shape)
        arrays = [own if it == site else np.broadcast_to(np.nan, it.spec.shape) for it in sources]
        return _moved_positions(step, arrays)

    return lineage.carry(case.pipeline, seed, _moved_positions, _keeps_elements)


def _keeps_elements(plan: Plan) -> bool:
    return lineage.keeps_values(plan) or plan.op in ("dequant", "quant", "map")


def _moved_positions(step: Step, positions: Sequence[Array]) -> Array:
    if step.plan.op == "map":
        return next(each for each in positions if each.size == 0 or not np.isnan(each).all())
    return lineage.moved(step, positions)


def _sample(known: Array, wrong: Array) -> Array:
    """Flat positions, half of them mismatches, since a fault may touch only the edge tiles."""
    random = np.random.default_rng(0)
    pools = np.flatnonzero(known), np.flatnonzero(known & wrong)
    drawn = [random.choice(pool, min(pool.size, SAMPLE // 2), replace=False) for pool in pools]
    return np.unique(np.concatenate(drawn))


def _best(
    spec: TensorSpec, stored: Array, sample: Array, expected: Array, is_part: bool, deadline: float
) -> list[Candidate]:
    if spec.packed or not spec.shape or not sample.size:
        return []
    wanted = _standard_ranks(expected)
    types = [DTYPES[name].numpy for name in dict.fromkeys([spec.dtype, other_sign(spec)])]

    def score(offsets: Array) -> float:
        cells = stored[offsets]
        with np.errstate(invalid="ignore"):
            readings = (cells.view(dtype)[:, 0].astype(np.float64) for dtype in types)
            return max(abs(float(_standard_ranks(codes) @ wanted)) for codes in readings)

    own = score(_offsets(spec, sample)) if _fits(spec, stored.size, is_part) else 0.0
    if own >= CERTAIN and sample.size >= FEW:
        return []
    scored = []
    for candidate, offsets in _distinct(spec, sample, stored.size, is_part, deadline):
        if (value := score(offsets)) >= max(own, PLAUSIBLE):
            scored.append((value, candidate))
            if value >= CERTAIN and sample.size >= FEW:
                break
    scored.sort(key=lambda pair: -round(pair[0], 9))
    return [candidate for _, candidate in scored[:KEPT]]


def _distinct(
    spec: TensorSpec, sample: Array, size: int, is_part: bool, deadline: float
) -> Iterator[tuple[Candidate, Array]]:
    """The candidates that fit the buffer and move some sampled element, with their offsets."""
    if spec.packed or not spec.shape:
        return
    seen = {hash(_offsets(spec, sample).tobytes())}
    room = size - spec.offset
    for suspect, layout in islice(candidates(spec, room), MAX_CANDIDATES):
        if time.monotonic() > deadline:
            return
        try:
            other = spec.model_copy(update={"layout": layout})
        except ValueError:  # The layout cannot hold this shape.
            continue
        if _fits(other, size, is_part):
            offsets = _offsets(other, sample)
            if (key := hash(offsets.tobytes())) not in seen:
                seen.add(key)
                yield (suspect, layout), offsets


def _fits(spec: TensorSpec, size: int, is_part: bool) -> bool:
    return spec.requirements.storage_bytes <= size if is_part else fits(spec, size)


def _offsets(spec: TensorSpec, sample: Array) -> Array:
    return np.stack(spec.byte_offsets(np.unravel_index(sample, spec.shape)), axis=-1)


def _standard_ranks(values: Array) -> Array:
    """Ranks with mean 0 and length 1, so that the product of two is their correlation."""
    ordered = np.sort(values)
    ranks = ordered.searchsorted(values) + ordered.searchsorted(values, "right")
    centred = ranks - ranks.mean()
    return np.asarray(centred / (np.linalg.norm(centred) or 1))
