import sys

import ml_dtypes
import numpy as np
import pytest
from pydantic import ValidationError

from sima_kernels.ops import dequant
from tests.harness import cblocks, dequant_plan, spec

CODES = spec((2, 3), "int8")


def python_calls(work):
    """How many Python and C functions `work` calls: a cost that does not depend on the clock."""
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        work()
    finally:
        sys.setprofile(None)
    return len(events)


@pytest.mark.parametrize(
    "dtype",
    [
        "float16",
        "float32",
        "float64",
        "int8",
        "uint64",
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e8m0fnu,
    ],
)
def test_parameters_may_be_arrays_of_any_real_dtype(dtype):
    values = np.float32([1, 2, 4]).astype(dtype)
    plan = dequant_plan(CODES, scale=values, zero_point=values, axis=-1)
    assert plan.run(np.full((2, 3), 5, np.int8)).tolist() == [[4, 6, 4]] * 2


@pytest.mark.parametrize(
    "scale",
    [
        np.array([True, False, True]),
        np.complex64([1, 2, 3]),
        np.array(["1", "2", "3"]),
        np.array([1, 2, None]),
        np.float32([1, np.nan, 3]),
        np.uint8([1, 255, 3]).view(ml_dtypes.float8_e8m0fnu),
    ],
)
def test_other_arrays_are_refused(scale):
    with pytest.raises(ValidationError, match="scale"):
        dequant_plan(CODES, scale=scale, axis=1)


def test_a_zero_among_dequant_scales_is_a_dead_channel():
    plan = dequant_plan(CODES, scale=[1, 0, -1], axis=1)
    assert plan.run(np.ones((2, 3), np.int8)).tolist() == [[1, 0, -1]] * 2


def test_a_million_scales_stay_an_array():
    def plan(rows):
        scale = np.full((rows, 1000), 0.5, np.float32)
        params = dequant.Params(scale=scale, axis=1, block_size=32)
        return dequant.Plan(input=spec((rows, 32_000), "int4"), params=params)

    assert plan(1000).params.scale.shape == (1000, 1000)
    assert python_calls(lambda: plan(1000)) < 2 * python_calls(lambda: plan(2))


def test_planning_cost_does_not_grow_with_the_number_of_tiles():
    def cost(side):
        source = spec((side, side, 72), "int8", cblocks((16, 16, 32)))
        return python_calls(lambda: dequant_plan(source, scale=0.5).explain())

    cost(40)
    assert cost(16_007) < 2 * cost(167)
