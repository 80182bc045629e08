"""Error bounds of float sums and of softmax."""

import math

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ops import reduce
from tests.functions.samples import RESTRIDINGS, sample
from tests.reference import assert_same_bits

FLOATS = [np.float32, np.float64]


@pytest.mark.parametrize(
    ("shape", "axis"), [((40, 3), -1), ((40, 19), 1), ((40, 80), 1), ((19, 40), 0), ((2, 1025), 1)]
)
def test_softmax(shape, axis):
    x = sample(shape) * 3 + 1000  # overflows unless the maximum is subtracted
    powers = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    result = sk.softmax(x, axis)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, powers / powers.sum(axis, keepdims=True), rtol=1e-6)


def hard_rows(length):
    """Logits near and far apart, and one large logit among many equal ones whose errors add up."""
    rng, count = np.random.default_rng(0), max(12, 6000 // length)
    equal = np.repeat(rng.uniform(-20, 0, (count, 1)), length, 1)
    equal[np.arange(count), np.resize([0, length // 2, -1], count)] = 0
    others = [rng.uniform(-spread, 0, (2, length)) + 0.3 for spread in (1e-3, 10, 60)]
    return np.concatenate([equal, *others])


# The sum takes its terms plainly up to 16, 256 and 1024 of them, and in chunks past 65,536.
@pytest.mark.parametrize("length", [3, 16, 17, 80, 256, 1024, 1025, 30_000, 100_000])
@pytest.mark.parametrize(("dtype", "axis"), [(np.float32, 0), (np.float32, 1), (np.float64, 1)])
def test_softmax_keeps_its_error_bound(length, dtype, axis):
    x = hard_rows(length).astype(dtype)
    gaps = x.astype(np.longdouble) - x.max(1, keepdims=True)
    powers = np.exp(gaps)
    exact = powers / powers.sum(1, keepdims=True)
    result = sk.softmax(x) if axis else sk.softmax(x.T.copy(), 0).T
    assert (abs(result - exact) <= (12 - gaps) * np.finfo(dtype).eps * exact).all()


def test_softmax_agrees_with_pytorch_on_masked_and_broken_rows():
    torch = pytest.importorskip("torch")
    x = sample((40, 19))
    x[0, 1:] = x[1] = -np.inf
    x[2, 18], x[3, 0] = np.nan, np.inf
    np.testing.assert_allclose(sk.softmax(x), torch.softmax(torch.from_numpy(x), -1), rtol=1e-5)


def test_softmax_of_nothing():
    assert sk.softmax(np.zeros((0, 19), np.float32)).shape == (0, 19)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", [1000, 100_003])
def test_sums_are_as_accurate_as_pairwise_sums(length, dtype):
    x = np.random.default_rng(1).random((40, length)).astype(dtype)
    exact = x.astype(np.longdouble).sum(1)
    ours, pairwise = (np.mean(np.abs(total - exact)) for total in (sk.sum(x, 1), x.sum(1)))
    assert ours <= pairwise


def test_a_long_sum_does_not_drift():
    x = np.full(20_000_001, 0.1, np.float32)  # a running float32 sum ends 8% low
    assert math.isclose(sk.sum(x), float(x[0]) * x.size, rel_tol=3e-7)


@pytest.mark.parametrize(
    ("shape", "axis"), [((3_000_001,), None), ((3, 500_001), 1), ((50_001, 33), 0)]
)
def test_sums_have_the_same_bits_at_every_thread_count(shape, axis):
    x = sample(shape)
    plan = reduce.Plan(op="sum", input=sk.TensorSpec.of(x), params=reduce.Params(axis=axis))
    for threads in (2, 3, 8):
        assert_same_bits(plan.compile(threads=threads)(x), plan.compile(threads=1)(x))


@pytest.mark.parametrize("restride", RESTRIDINGS.values(), ids=RESTRIDINGS)
@pytest.mark.parametrize("axis", [None, 1])
def test_sums_have_the_same_bits_for_any_strides(axis, restride):
    x = sample((19, 2100))
    assert_same_bits(sk.sum(restride(x), axis), sk.sum(x, axis))


@pytest.mark.parametrize("length", [3, 19, 80, 2100])
def test_a_sum_does_not_depend_on_its_axis_or_neighbours(length):
    x = sample((19, length))
    rows = sk.sum(x, 1)
    assert_same_bits(sk.sum(x.T.copy(), 0), rows)
    assert_same_bits(sk.sum(x[18]), rows[18])
