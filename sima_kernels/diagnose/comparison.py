"""`compare`: measure every output, then look for the mistake behind each that is wrong."""

import math
import time
from collections.abc import Sequence
from numbers import Real
from reprlib import repr as shorten
from typing import Any

from sima_kernels.diagnose.case import Case, make_case
from sima_kernels.diagnose.edits import Edit
from sima_kernels.diagnose.lineage import as_pipeline, require_fixed_lengths
from sima_kernels.diagnose.measure import HALF_STEP, measure, with_notes
from sima_kernels.diagnose.report import Comparison, Suspect
from sima_kernels.diagnose.search import Search, applied
from sima_kernels.errors import invalid
from sima_kernels.pipeline import Pipeline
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
    suspects: list[Suspect] = []
    chosen: dict[object, Edit] = {}
    for index, output in enumerate(wrong):
        deadline = time.monotonic() + (end - time.monotonic()) / (len(wrong) - index)
        trials = Search(case, output, tolerance, deadline).best()
        if time.monotonic() > deadline and not (trials and trials[0].mismatches == 0):
            notes.append(f"the search for {output.name!r} ran out of time")
        for trial in trials:
            names = tuple(dict.fromkeys(edit.suspect for edit in trial.edits))
            description = "; ".join(dict.fromkeys(edit.description for edit in trial.edits))
            fixed = _corrected(spec, case, trial.edits)
            suspects.append(Suspect(output.name, names, description, trial.mismatches, fixed))
        # Outputs that share a buffer each find its bytes reordered, which must be undone once.
        for edit in trials[0].edits if trials else ():
            chosen[edit.description if edit.splice else edit] = edit

    corrected = applied(case, chosen.values())
    if (misfit := case.misfit()) is not None:
        if corrected.misfit() is not None:
            raise misfit
        notes.append(f"{misfit}; the errors above are for a buffer cut or zero-filled to size")
    if not chosen:
        return Comparison(outputs, notes=tuple(notes))
    left = sum(measure(corrected.only(name), tolerance).mismatches for name in outputs)
    best = _corrected(spec, case, list(chosen.values()))
    return Comparison(outputs, tuple(suspects), best, left, tuple(notes))


def _corrected(spec: Plan | Pipeline, case: Case, chosen: Sequence[Edit]) -> Plan | Pipeline:
    pipeline = applied(case, chosen).pipeline
    for edit in chosen:
        pipeline = edit.splice(pipeline) if edit.splice else pipeline
    is_plan = isinstance(spec, Plan) and len(pipeline.steps) == 1
    return pipeline.steps[0].plan if is_plan else pipeline
