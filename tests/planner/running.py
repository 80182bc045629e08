"""Running a plan between guard pages on one thread and on several, or as exported code."""

import ctypes
from dataclasses import replace

import llvmlite.binding as llvm
import numpy as np

from fuzz.buffers import UNTOUCHED, check_output, run_guarded
from sima_kernels.codegen.host import native
from sima_kernels.runtime.kernels import _calling_through_got
from tests.harness import GARBAGE
from tests.reference.guard import guarded
from tests.reference.layouts import to_storage


def check(plan, inputs, expected):
    """Require the expected values, zeroed padding, untouched gaps and no stray access."""
    stored = [to_storage(*each, GARBAGE) for each in zip(plan.input_specs, inputs, strict=True)]
    sizes = [spec.requirements.storage_bytes for spec in plan.output_specs]
    for threads, side in ((1, "after"), (3, "before"), (3, "after")):
        results = [guarded(np.full(size, UNTOUCHED, np.uint8), side) for size in sizes]
        run_guarded(plan, threads, side, [guarded(raw, side) for raw in stored], results)
        for each in zip(plan.output_specs, results, expected, strict=True):
            check_output(*each)


def run_source(program, source, *inputs):
    """The one result of IR that defines `run`. This machine must have all that the IR needs."""
    target = replace(native())
    # As the package links its kernels. Otherwise LLVM may abort in a process that has grown large.
    module = target.optimized(_calling_through_got(source))
    engine = llvm.create_mcjit_compiler(module, target.llvm_machine, use_lmm=True)
    engine.finalize_object()
    (result,) = program.outputs
    out, workspace = np.empty(result.shape, result.dtype), np.empty(program.memory_bytes(1), "u1")
    pointers = [np.array([each.ctypes.data for each in side]) for side in (inputs, [out])]
    function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)(
        engine.get_function_address("run")
    )
    assert function(*(each.ctypes.data for each in (*pointers, workspace))) == 0
    return out
