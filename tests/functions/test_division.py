"""Integer division by a scalar argument multiplies, and is exact."""

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.export import assembly
from tests.reference import assert_same_bits


def quotients(a, b):
    return a // b, a % b, np.fmod(a, b)


def samples(dtype):
    """Every byte, or the values beside each power of two and some others."""
    limits = np.iinfo(dtype)
    if limits.bits == 8:
        return np.arange(256, dtype=np.uint8).view(dtype)
    edges = [sign * (1 << k) + d for k in range(65) for d in (-1, 0, 1) for sign in (1, -1)]
    drawn = np.random.default_rng(0).integers(limits.min, limits.max, 200, dtype)
    shifted = drawn >> (np.arange(200) % limits.bits).astype(dtype)
    return np.array([n for n in edges if limits.min <= n <= limits.max] + shifted.tolist(), dtype)


@pytest.mark.parametrize(
    "dtype", [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
)
def test_it_agrees_with_numpy(dtype):
    jitted, values = sk.jit(quotients), samples(dtype)
    with np.errstate(all="ignore"):
        for divisor in values:
            for ours, theirs in zip(jitted(values, divisor), quotients(values, divisor)):
                assert_same_bits(ours, theirs)


def test_it_divides_once_and_not_in_each_lane():
    plan = sk.jit(lambda a, b: a // b).plan(np.zeros(4096, np.uint8), np.uint8(7))
    assert assembly(plan, "aarch64-linux-gnu", "cortex-a76").count("udiv") < 8
