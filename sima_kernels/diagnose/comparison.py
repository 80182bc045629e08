"""`compare`: measure every output, then look for the mistake behind each that is wrong."""

import math
import time
from collections.abc import Sequence
from numbers import Real
from reprlib import repr as shorten
from typing import Any

from sima_kernels.diagnose.case import Case, make_case
from sima_kernels.diagnose.edits import Edit, applied
from sima_kernels.diagnose.evidence import assessed
from sima_kernels.diagnose.findings import Finding, Trial
from sima_kernels.diagnose.lineage import require_fixed_lengths
from sima_kernels.diagnose.measure import HALF_STEP, measure, with_notes
from sima_kernels.diagnose.report import Comparison, Suspect
from sima_kernels.diagnose.search import Search, spare_blocks
from sima_kernels.errors import invalid
from sima_kernels.pipeline import Pipeline, as_pipeline
from sima_kernels.plan import Plan


def compare(
    spec: Plan | Pipeline,
    inputs: Any,
    against: Any,
    *,
    tolerance: float = HALF_STEP,
    search_seconds: float = 30.0,
) -> Comparison:
    """Run `spec` on a dump, and compare its outputs with the golden values in `against`.

    `inputs` and `against` are each one array or buffer, a list of them, or a dict by name. An
    element is a mismatch if it is more than `tolerance` quantization steps off and is no rounding
    tie; a tolerance of 0 asks for equal values. The search for suspects ends after
    `search_seconds`.
    """
    if not isinstance(spec, Plan | Pipeline):
        hint = "for a model pack, pass its .pre or .post"
        raise invalid("spec", f"expected a Plan or a Pipeline, got {type(spec).__name__}; {hint}")
    for name, value in {"tolerance": tolerance, "search_seconds": search_seconds}.items():
        if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
            raise invalid(name, f"{shorten(value)} must be a finite number, 0 or more")

    pipeline = as_pipeline(spec)
    require_fixed_lengths(pipeline, "compare")
    case = make_case(pipeline, inputs, against)
    runnable = case.resized()
    parts = {name: runnable.only(name) for name in case.goldens}
    outputs = {name: with_notes(part, measure(part, tolerance)) for name, part in parts.items()}

    wrong = [output for output in outputs.values() if output.mismatches]
    end, notes = time.monotonic() + search_seconds, []
    findings: dict[str, Finding] = {}
    for index, output in enumerate(wrong):
        deadline = time.monotonic() + (end - time.monotonic()) / (len(wrong) - index)
        findings[output.name] = finding = Search(case, output, tolerance, deadline).run()
        if time.monotonic() > deadline and not finding.is_settled:
            notes.append(f"the search for {output.name!r} ran out of time")
        if finding.note:
            notes.append(f"{output.name!r} {finding.note}")
    for name in outputs:
        if name not in findings:
            findings[name] = spare_blocks(case.only(name), tolerance)

    suspects = tuple(
        _suspect(spec, case, name, trial)
        for name, finding in findings.items()
        for trial in finding.trials
    )
    # Outputs that share a buffer each find its fault, which must be undone once.
    firsts = [edit for it in findings.values() if it.trials for edit in it.trials[0].edits]
    chosen = list({(edit.subjects, edit.description): edit for edit in firsts}.values())
    if (misfit := case.misfit()) is not None:
        if not suspects:
            raise misfit
        notes.append(f"{misfit}; the errors above are for a buffer cut or zero-filled to size")
    left = (
        _left(case, chosen, tolerance) if all(it.is_settled for it in findings.values()) else None
    )
    if left is None or all(edit.suspects == ("unwritten",) for edit in chosen):
        return Comparison(outputs, suspects, notes=tuple(notes))
    return Comparison(outputs, suspects, _corrected(spec, case, chosen), left, tuple(notes))


def _left(case: Case, chosen: Sequence[Edit], tolerance: float) -> int | None:
    """The mismatches that all outputs' edits leave together, unless that is more than noise."""
    if not chosen:
        return None
    try:
        corrected = applied(case, chosen)
        if corrected.misfit():
            return None
        fits = [assessed(corrected.only(name), tolerance) for name in case.goldens]
    except ValueError:  # One output's edits rule out another's.
        return None
    return sum(fit.mismatches for fit in fits) if all(fit.is_noise for fit in fits) else None


def _suspect(spec: Plan | Pipeline, case: Case, output: str, trial: Trial) -> Suspect:
    description = "; ".join(dict.fromkeys(edit.description for edit in trial.edits))
    fixed = _corrected(spec, case, trial.edits)
    return Suspect(output, trial.suspects, description, trial.fit.mismatches, fixed)


def _corrected(spec: Plan | Pipeline, case: Case, chosen: Sequence[Edit]) -> Plan | Pipeline:
    pipeline = applied(case, chosen).pipeline
    for edit in chosen:
        pipeline = edit.splice(pipeline) if edit.splice else pipeline
    is_plan = isinstance(spec, Plan) and len(pipeline.steps) == 1
    return pipeline.steps[0].plan if is_plan else pipeline
