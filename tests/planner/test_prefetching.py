"""A resize asks for the rows that it will read. Here each prefetch marks its byte instead."""

from dataclasses import replace

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.codegen import tables
from sima_kernels.codegen.host import native
from sima_kernels.codegen.loops import PREFETCHED_ROWS
from sima_kernels.codegen.standalone import program_source
from sima_kernels.ops import cast
from tests.harness import spec
from tests.planner.plans import traced
from tests.planner.running import run_source
from tests.reference.guard import SIDES, guarded

SIZE, TILE = (16, 384), (16, 128)


def mark(b, address, size):
    b.line(f"store volatile i8 1, {address}")


@pytest.mark.skipif(not native().machine.window_sizes, reason="this CPU shuffles no windows")
def test_prefetching_runs_on_into_the_next_tile_and_stays_in_the_image(monkeypatch):
    layout = sk.MlaTiled(axes=(-1, 0, 1, 2), tile_shape=(1, *TILE, 3))
    small = spec((*SIZE, 3), "uint8")
    tiling = cast.Plan(input=small, output=small.model_copy(update={"layout": layout}))
    image = np.zeros((48, 777, 3), np.uint8)
    plan = traced(
        lambda x: tiling.run(sk.resize(x, SIZE, method="nearest")), sk.TensorSpec.of(image)
    )
    program = plan.program_for(replace(native().machine, takes_hints=True))
    monkeypatch.setattr(tables, "prefetch", mark)
    source = program_source(program, "run", native())
    for side in SIDES:
        result = run_source(program, source, guarded(image, side))
        # A mark shows in the result only if it was made before its pixel was read.
        was_asked_for = result.reshape(-1, TILE[1] * 3).any(1)
        assert was_asked_for[PREFETCHED_ROWS:].all()
