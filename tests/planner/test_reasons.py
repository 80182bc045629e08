"""Every reason that `explain` gives for storing a tensor, with a small program that has it."""

from functools import reduce

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ops import view
from sima_kernels.planner.machine import AVX512_VBMI
from tests.harness import spec
from tests.planner.plans import plan, traced

X, ROWS = (400, 48), spec((400,), "int32")


def as_bytes(x):
    params = view.Params(spec=spec((4 * x.size,), "uint8"))
    return view.Plan(input=spec(x.shape, "float32"), params=params)


def view_of_columns():
    columns = spec(X, "float32", (4, 4 * X[0]))
    return as_bytes(np.empty(X)).model_copy(update={"input": columns})


REASONS = {
    "it is written piece by piece": lambda: traced(lambda x: sk.cumsum(x, 0) + 1, X),
    "one kernel would be too large": lambda: traced(
        lambda x: reduce(lambda y, _: np.tanh(y), range(60), x), X
    ),
    "it is a fold whose results are read more than once": lambda: traced(
        lambda x: x - sk.max(x, 0), X
    ),
    "its reader has a fold of its own": lambda: traced(lambda x: sk.max(sk.sum(x, 1)), X),
    "fusing would compute each element 8 times": lambda: plan("two interpolations"),
    "a run-time index would load each of its 3 sources lane by lane": lambda: traced(
        lambda x, y, z, k: sk.gather(x + y + z, k, 1), X, X, X, spec(X, "int32")
    ),
    "it shares a pass with another fold": lambda: traced(
        lambda x: (sk.max(x, 1).reshape(20, 20) + 1, sk.min(x, 1)), X
    ),
    "a view reads its bytes": lambda: traced(lambda x: as_bytes(x).run(x + 1), X),
    "a routine reads its bytes": lambda: traced(lambda x: sk.top_k(x + 1, 6), X),
    "a routine writes it": lambda: traced(lambda x: sk.top_k(x, 6)[0] + 1, X),
    "it is a run-time length": lambda: traced(lambda x: x[x[:, 0] > 0] * 2, X),
    "its reader needs its bytes in row-major order": view_of_columns,
    "fused, it would leave vectors partly empty": lambda: plan("interpolation of a transpose"),
    "a run-time index would have to choose between its parts": lambda: traced(
        lambda x, k: sk.take(sk.pad(x, 1), k, 0), X, ROWS
    ),
    "a run-time index cannot address packed bits": lambda: traced(
        lambda x, k: sk.take(x, k, 0), spec(X, "int4"), ROWS
    ),
    "a run-time index would change within a byte of packed bits": lambda: sk.ops.take.Plan(
        inputs=(spec((400,), "int4", (1,)), ROWS),
        output=spec((400,), "int4"),
        params=sk.ops.take.Params(axis=0),
    ),
    "fused, it would be computed only a few elements at a time": lambda: plan(
        "rows over a threshold"
    ),
    "its own bands are not those of its reader": lambda: traced(
        lambda x: sk.resize(x, (9, 4), method="cubic_antialias"), spec(X, "uint8")
    ),
    "rows of packed bits would start in the middle of a byte": lambda: traced(
        lambda x: x.T, spec((5, 7), "int4")
    ),
    "a float sum's fixed order does not line up with how its values lie": lambda: traced(
        lambda x: sk.sum(sk.concat([x[:, :5], x], 1), 1), X
    ),
    "cutting an inner loop would change a fold's order": lambda: traced(
        lambda x: sk.prod(sk.concat([x[:, :5], x], 1)), X
    ),
    "its addresses are affine only in over": lambda: traced(
        lambda x: x.T.reshape(401, 211).T.reshape(401, 211), (401, 211)
    ),
    "kernels, which are slow to compile": lambda: traced(
        lambda x: sk.cumsum(x.T.reshape(-1, 32), 1), (37, 640)
    ),
}


@pytest.mark.parametrize("reason", REASONS)
def test_a_tensor_is_stored_because(reason):
    passes = REASONS[reason]().program_for(AVX512_VBMI).passes
    given = [stored.reason for each in passes for stored in each.intermediates]
    assert any(reason in each for each in given), given
