"""Folds that share a pass give what each gives alone."""

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ops import reduce
from tests.functions.samples import whole_numbers
from tests.harness import spec
from tests.planner.plans import traced
from tests.planner.running import check

PAIRS = [("max", "argmax"), ("min", "argmin"), ("min", "max")]


def awkward_rows(length, dtype="float32"):
    """Ties everywhere, zeros of both signs, and infinities and NaNs of both signs at each end."""
    x = whole_numbers((21, length), dtype)
    x[0], x[1], x[2], x[3], x[4], x[5] = 0, -0.0, 0, -0.0, np.inf, -np.inf
    x[2, -1], x[3, -1] = -0.0, 0
    x[6], x[7] = -abs(x[6]), abs(x[7])
    x[6, length // 2], x[7, length // 2] = 0, -0.0
    x[8, 0] = x[9, -1] = x[12, 1:] = np.nan
    x[10, 0] = x[11, -1] = x[12, 0] = -np.nan
    return x


def expected(op, x, axis, keepdims=False):
    """NumPy's result, with +0 above -0."""
    result = getattr(np, op)(x, axis, keepdims=keepdims)
    if op.startswith("arg") or x.dtype.kind != "f":
        return result
    negative = (np.all if op == "max" else np.any)(np.signbit(x), axis, keepdims=keepdims)
    return np.where(result == 0, np.where(negative, -0.0, 0.0), result).astype(x.dtype)


def check_together(ops, x, axis, keepdims=False):
    plan = traced(
        lambda x: [getattr(sk, op)(x, axis, keepdims=keepdims) for op in ops], sk.TensorSpec.of(x)
    )
    assert len(plan.program.jobs[0].box.body.stores) >= len(ops)
    check(plan, [x], [expected(op, x, axis, keepdims) for op in ops])


@pytest.mark.parametrize("ops", PAIRS, ids="-".join)
@pytest.mark.parametrize(("length", "axis"), [(3, 1), (85, 1), (85, 0), (20_011, 1)])
def test_nans_zeros_and_ties(ops, length, axis):
    x = awkward_rows(length)
    check_together(ops, x if axis else x.T.copy(), axis)


def test_all_four_in_float64_with_their_axis_kept():
    check_together(["max", "argmax", "min", "argmin"], awkward_rows(85, "float64"), 1, True)


def test_integers_over_everything():
    check_together(["min", "max"], whole_numbers((301, 67), "int8"), None)


def test_one_result_is_used_beside_the_other():
    def function(x):
        best, label = x.max(1), x.argmax(1)
        return np.where(best > 7, label, -1), best - x.min(1), x.max(1, keepdims=True) - x

    x = whole_numbers((1001, 19))
    check(traced(function, x.shape), [x], function(x))


def test_one_result_is_the_index_of_the_other():
    x = whole_numbers((1001, 19))
    plan = traced(
        lambda x: sk.gather(x, sk.argmax(x, 1, keepdims=True), 1)[:, 0] + sk.max(x, 1), x.shape
    )
    check(plan, [x], [2 * x.max(1)])


@pytest.mark.parametrize(
    "layout",
    [(8, 8 * 40), sk.Blocked(axes="HW", order="HW", padded_shape=(40, 64))],
    ids=["columns", "padded"],
)
def test_results_in_different_layouts(layout):
    x = whole_numbers((37, 50, 19))
    source, params = sk.TensorSpec.of(x), reduce.Params(axis=2)
    outputs = {"max": spec((37, 50), "float32"), "argmax": spec((37, 50), "int64", layout)}
    steps = [
        sk.Step(reduce.Plan(op=op, input=source, output=to, params=params), ["x"], op)
        for op, to in outputs.items()
    ]
    plan = sk.Pipeline(inputs={"x": source}, steps=steps, outputs=list(outputs))
    assert len(plan.program.jobs[0].box.body.stores) == 2
    check(plan, [x], [x.max(2), x.argmax(2)])
