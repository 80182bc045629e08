"""Error bounds of float sums, exp and log, and of what is built from them."""

import math

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ops import reduce
from tests.functions.samples import RESTRIDINGS, sample
from tests.reference import assert_same_bits

# In units in the last place; docs/functions.md states these.
ERROR_BOUND = {np.exp: 1.5, np.log: 1.5}
FLOATS = [np.float32, np.float64]


def ulps(result, exact):
    """The largest error, against values of a wider type."""
    return np.max(np.abs(result - exact) / np.spacing(np.abs(exact).astype(result.dtype)))


def positive_floats(dtype, count=200_000):
    """Spread evenly over the exponents, subnormals included."""
    unsigned = f"u{np.dtype(dtype).itemsize}"
    largest = np.array(np.finfo(dtype).max).view(unsigned)
    return np.random.default_rng(0).integers(1, largest, count, unsigned).view(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_error_of_exp(dtype):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    whole_range = rng.uniform(np.log(limits.smallest_subnormal), np.log(limits.max) - 1e-4, 100_000)
    near_zero = rng.standard_normal(100_000) * 10.0 ** rng.integers(-12, 1, 100_000)
    x = np.concatenate([whole_range, near_zero]).astype(dtype)
    assert ulps(sk.jit(np.exp)(x), np.exp(x.astype(np.longdouble))) <= ERROR_BOUND[np.exp]


@pytest.mark.parametrize("dtype", FLOATS)
def test_error_of_log(dtype):
    near_one = 1 + np.arange(-5000, 5000) * np.finfo(dtype).epsneg
    x = np.concatenate([positive_floats(dtype), np.linspace(0.5, 2, 100_000), near_one])
    x = x.astype(dtype)
    assert ulps(sk.jit(np.log)(x), np.log(x.astype(np.longdouble))) <= ERROR_BOUND[np.log]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (
            np.exp,
            [0, -0.0, np.inf, -np.inf, np.nan, 710, -750],
            [1, 1, np.inf, 0, np.nan, np.inf, 0],
        ),
        (np.exp, [1e30, -1e30, 1e-30], [np.inf, 0, 1]),
        (np.log, [1, 0, -0.0, np.inf], [0, -np.inf, -np.inf, np.inf]),
        (np.log, [-1, -np.inf, np.nan], [np.nan] * 3),
    ],
)
def test_special_values(function, x, expected, dtype):
    # Repeated, so that each meets the vector body and the tail.
    result = sk.jit(function)(np.resize(np.array(x, dtype), 71))
    assert_same_bits(result, np.resize(np.array(expected, dtype), 71))


@pytest.mark.parametrize("function", [np.exp, np.log])
def test_a_value_does_not_depend_on_its_position(function):
    x, jitted = np.abs(sample(71)), sk.jit(function)
    assert_same_bits(np.concatenate([jitted(x[i : i + 1]) for i in range(71)]), jitted(x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_error_of_sigmoid(dtype):
    x = np.linspace(-80, 80, 100_001).astype(dtype)
    assert ulps(sk.sigmoid(x), 1 / (1 + np.exp(-x.astype(np.longdouble)))) <= 4
    edges = np.array([-np.inf, -1e4, 0, 1e4, np.inf, np.nan], dtype)
    assert_same_bits(sk.sigmoid(edges), np.array([0, 0, 0.5, 1, 1, np.nan], dtype))


@pytest.mark.parametrize(
    ("shape", "axis"), [((40, 3), -1), ((40, 19), 1), ((40, 80), 1), ((19, 40), 0), ((2, 1025), 1)]
)
def test_softmax(shape, axis):
    x = sample(shape) * 3 + 1000  # overflows unless the maximum is subtracted
    powers = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    result = sk.softmax(x, axis)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, powers / powers.sum(axis, keepdims=True), rtol=1e-6)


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
