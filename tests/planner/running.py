"""Running a plan between guard pages, on one thread and on several."""

import numpy as np

from fuzz.buffers import UNTOUCHED, check_output, compile_guarded
from sima_kernels import Pipeline
from tests.harness import GARBAGE
from tests.reference.guard import guarded
from tests.reference.layouts import to_storage


def check(plan, inputs, expected):
    """Require the expected values, zeroed padding, untouched gaps and no stray access."""
    stored = [to_storage(*each, GARBAGE) for each in zip(plan.input_specs, inputs, strict=True)]
    sizes = [spec.requirements.storage_bytes for spec in plan.output_specs]
    for threads, side in ((1, "after"), (3, "before"), (3, "after")):
        results = [guarded(np.full(size, UNTOUCHED, np.uint8), side) for size in sizes]
        outs = [result.data for result in results]
        out = dict(zip(plan.outputs, outs)) if isinstance(plan, Pipeline) else outs[0]
        compile_guarded(plan, threads, side)(*(guarded(raw, side).data for raw in stored), out=out)
        for each in zip(plan.output_specs, results, expected, strict=True):
            check_output(*each)
