"""Quant's conventions, where they differ: on and beside ties, and at the ends of the range."""

import numpy as np
import pytest

from tests.harness import around_ties, check, quant_plan, spec
from tests.reference.arithmetic import ROUNDINGS

EXTREMES = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 3e9, -3e9, 1e-45, -1e-45, -0.0])


@pytest.mark.parametrize("zero_point_first", [False, True])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_every_rounding_on_and_beside_every_tie(rounding, zero_point_first):
    params = {"rounding": rounding, "zero_point": 7, "zero_point_first": zero_point_first}
    for scale in (1, 0.3, -0.0946):
        x = np.concatenate([EXTREMES, around_ties(scale), EXTREMES])
        check(quant_plan(spec(x.shape, "float32"), scale=scale, **params), x)


@pytest.mark.parametrize("zero_point", [-128, 3, 10.25])
def test_a_multiplier_is_not_fused_with_the_zero_point(zero_point):
    x = around_ties(1 / 254.97, -260, 260)
    params = {"multiplier": 254.97, "zero_point": zero_point, "zero_point_first": True}
    check(quant_plan(spec(x.shape, "float32"), **params), x)


@pytest.mark.parametrize("rounding", ["nearest_even", "nearest_away", "toward_negative"])
def test_a_float64_input_is_never_narrowed(rounding):
    ties = np.arange(-40, 40) / 2 * 0.3
    x = np.concatenate([ties, np.nextafter(ties, 99), np.nextafter(ties, -99), EXTREMES, [1e300]])
    check(quant_plan(spec(x.shape, "float64"), scale=0.3, zero_point=1, rounding=rounding), x)
