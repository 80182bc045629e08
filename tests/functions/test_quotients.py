"""`dynamic_quantize` multiplies by a reciprocal, and must round as a division does."""

from typing import Literal

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.codegen.host import host
from sima_kernels.ir.expr import literal
from sima_kernels.ir.fold import Update, fold
from sima_kernels.ir.nest import Formula, Use
from sima_kernels.ir.primitives import Op
from sima_kernels.ir.rounding import anchor, anchored_quotient
from sima_kernels.plan import NaryPlan
from sima_kernels.spec.dtypes import BOOL, FLOAT32
from tests.harness import spec


class Differs(NaryPlan):
    """For each divisor, whether any of the five floats around any tie rounds differently."""

    op: Literal["differs"] = "differs"

    def lower(self, divisors, ties):
        def element(at, read, read_tie):
            def step(along, state):
                (found,), divisor = state, read(at)
                middle = (read_tie(along) * divisor).bits(signed=True)
                for x in ((middle + ulps).bitcast(FLOAT32) for ulps in range(-2, 3)):
                    found |= anchored_quotient(x, divisor).differs(x / divisor + anchor(FLOAT32))
                return Update((found,))

            return fold(ties.shape, [literal(0, BOOL)], step).results[0]

        sources = (divisors, Use.MANY), (ties, Use.MANY)
        return [Formula(divisors.shape, BOOL, sources, element, steps=ties.elements)]


def test_every_significand_rounds_every_tie_as_a_division_does():
    # Other exponents and signs scale both sides exactly. Without the shortcut both are one code.
    stride = 1 if host().shortcut(Op.WHOLE_QUOTIENT, "float", 16) else 1001
    divisors = np.arange(0x3F80_0000, 0x4000_0000, stride, dtype=np.int32).view(np.float32)
    ties = np.arange(256, dtype=np.float32) + np.float32(0.5)
    plan = Differs(inputs=(spec(divisors.shape, "float32"), spec(ties.shape, "float32")))
    assert not plan.run(divisors, ties).any()


@pytest.mark.parametrize("size", [1e-44, 1e-42, 1e-38, 1e-30, 1e-17, 1, 1e19, 1e30, 1e38])
def test_tiny_and_huge_ranges_still_divide(size):
    x = (np.random.default_rng(0).uniform(-1, 2, 5000) * size).astype(np.float32)
    codes, scale, zero_point = sk.dynamic_quantize(x)
    with np.errstate(all="ignore"):
        expected = np.nan_to_num(np.clip(np.rint(x / scale) + zero_point, 0, 255))
    assert np.array_equal(codes, expected)


def test_each_item_of_a_batch_has_its_own_divisor():
    x = np.random.default_rng(1).normal(size=(64, 40)) * 10.0 ** np.linspace(-40, 30, 40)
    x = x.astype(np.float32)
    codes, _, _ = sk.vmap(sk.dynamic_quantize, in_axes=1)(x)
    assert np.array_equal(codes, [sk.dynamic_quantize(column)[0] for column in x.T])
