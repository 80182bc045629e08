"""Error bounds and exact results of exponentials, logarithms and powers."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ir import ufuncs
from sima_kernels.ir.evaluate import evaluate
from sima_kernels.ir.expr import placeholder
from sima_kernels.spec.dtypes import FLOAT64
from tests.functions.samples import sample
from tests.reference import assert_same_bits

FLOATS = [np.float32, np.float64]
ALL_FLOATS = [np.float16, ml_dtypes.bfloat16, *FLOATS]
COUNT = 60_000

# In units in the last place; docs/functions.md states these.
BOUNDS = {
    "exp": 1.5,
    "exp2": 1.5,
    "expm1": 2.5,
    "log": 1.5,
    "log2": 2.5,
    "log10": 1,
    "log1p": 2,
    "sigmoid": 3,
    "tanh": 3,
}


def ulps(result, exact, scale=None):
    """The largest error against values of a wider type, in last places of `scale`."""
    with np.errstate(over="ignore"):
        nearest = exact.astype(result.dtype)
    finite = np.abs(nearest) < np.finfo(result.dtype).max
    assert finite.mean() > 0.5
    assert_same_bits(result[~np.isfinite(nearest)], nearest[~np.isfinite(nearest)])
    place = np.spacing(np.abs((nearest if scale is None else scale)[finite]).astype(result.dtype))
    return np.max(np.abs(result[finite] - exact[finite]) / place)


def positive_floats(dtype, rng):
    """Spread evenly over the exponents, subnormals included."""
    unsigned = f"u{np.dtype(dtype).itemsize}"
    largest = np.array(np.finfo(dtype).max).view(unsigned)
    return rng.integers(1, largest, COUNT, unsigned).view(dtype)


def around_one(dtype, rng):
    return (1 + rng.uniform(-0.5, 1, COUNT) * 2.0 ** -rng.integers(0, 54, COUNT)).astype(dtype)


def logarithms(dtype, rng):
    """Of every size that the type holds."""
    limits = np.finfo(dtype)
    return rng.uniform(np.log(limits.smallest_subnormal) - 2, np.log(limits.max), COUNT)


def arguments(name, dtype):
    rng = np.random.default_rng(0)
    sizes = positive_floats(dtype, rng)
    if name in ("log", "log2", "log10"):
        parts = [sizes, around_one(dtype, rng), rng.uniform(0.5, 2, COUNT)]
    elif name == "log1p":
        parts = [sizes, -sizes[sizes < 1], rng.uniform(-0.99, 2, COUNT), rng.normal(0, 1e-7, COUNT)]
    else:
        spread = logarithms(dtype, rng) * (1 / np.log(2) if name == "exp2" else 1)
        parts = [sizes, -sizes, spread, rng.normal(0, 1, COUNT), rng.normal(0, 8, COUNT)]
    return np.concatenate(parts).astype(dtype)


def exact_sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BOUNDS)
def test_error_over_the_whole_range(name, dtype):
    ours, theirs = (sk.sigmoid, exact_sigmoid) if name == "sigmoid" else [getattr(np, name)] * 2
    x = arguments(name, dtype)
    with np.errstate(over="ignore"):
        exact = theirs(x.astype(np.longdouble))
    assert ulps(sk.jit(ours)(x), exact) <= BOUNDS[name]


@pytest.mark.parametrize("dtype", FLOATS)
def test_error_of_power(dtype):
    rng = np.random.default_rng(0)
    bases = [positive_floats(dtype, rng), around_one(dtype, rng), rng.uniform(0.5, 2, COUNT)]
    base = np.concatenate(bases).astype(dtype)
    base = base[base != 1]
    exponent = (np.resize(logarithms(dtype, rng), base.size) / np.log(base)).astype(dtype)
    exact = base.astype(np.longdouble) ** exponent
    assert ulps(sk.jit(np.power)(base, exponent), exact) <= 1


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("exponent", "bound"),
    [(3, 2.5), (4, 2.5), *((k, 1) for k in (-2, -1, 0.5, 2.25, 5, 7, 15, 16))],
)
def test_error_of_a_constant_power(exponent, bound, dtype):
    rng = np.random.default_rng(0)
    with np.errstate(over="ignore"):
        base = np.exp(logarithms(dtype, rng) / max(abs(exponent), 1)).astype(dtype)
    base = base[base > 0]
    exact = base.astype(np.longdouble) ** exponent
    assert ulps(sk.jit(lambda x: x**exponent)(base), exact) <= bound


@pytest.mark.parametrize("dtype", FLOATS)
def test_error_of_logaddexp(dtype):
    rng = np.random.default_rng(0)
    gap = np.concatenate([rng.uniform(0, 2, COUNT), rng.uniform(0, 110, COUNT)])
    # A larger operand as small as what the other adds shows every error in their difference.
    a = np.concatenate([rng.normal(0, 2, gap.size), np.exp(-gap) * rng.normal(0, 1, gap.size)])
    a, b = a.astype(dtype), (a - np.tile(gap, 2)).astype(dtype)
    exact = np.logaddexp(a.astype(np.longdouble), b.astype(np.longdouble))
    for operands in ((a, b), (b, a)):
        assert ulps(sk.jit(np.logaddexp)(*operands), exact, np.maximum(abs(exact), abs(a))) <= 5


@pytest.mark.parametrize("dtype", FLOATS)
def test_error_of_logcumsumexp(dtype):
    x = np.random.default_rng(0).normal(0, 4, (2000, 64)).astype(dtype)
    exact = np.logaddexp.accumulate(x.astype(np.longdouble), 1)
    assert ulps(sk.logcumsumexp(x, 1), exact, np.maximum(abs(exact), 1)) <= 5


def exact_powers(dtype):
    """Every (base, exponent, result) of some bases in which the type holds all three exactly."""
    limits = ml_dtypes.finfo(dtype)

    def is_held(number):
        return number <= float(limits.max) and Fraction(float(dtype(float(number)))) == number

    roots = [*map(Fraction, range(2, 41)), Fraction(1, 2), Fraction(3, 2), Fraction(5, 8)]
    for root in roots:
        reach = 1075 if root in (2, Fraction(1, 2)) else 54
        held = [k for k in range(-reach, reach) if is_held(root**k)]
        for degree in {1, 2, 4, 8} & set(held):
            rows = ((root**degree, Fraction(k, degree), root**k) for k in held)
            yield from (row for row in rows if is_held(abs(row[1])))


@pytest.mark.parametrize("dtype", ALL_FLOATS)
def test_exact_powers_are_exact(dtype):
    base, exponent, result = np.array(list(exact_powers(dtype)), np.float64).T.astype(dtype)
    assert_same_bits(sk.jit(np.power)(base, exponent), result)
    twos = base == 2
    assert_same_bits(sk.jit(lambda k: 2.0**k)(exponent[twos]), result[twos])
    assert_same_bits(sk.jit(np.exp2)(exponent[twos]), result[twos])
    assert_same_bits(sk.jit(np.log2)(result[twos]), exponent[twos])
    tens = base == 10
    assert_same_bits(sk.jit(np.log10)(result[tens]), exponent[tens])
    for constant in (0.5, 1.5, 3, 5, 6, 15):
        chosen = exponent == constant
        assert_same_bits(sk.jit(lambda x, k=constant: x**k)(base[chosen]), result[chosen])


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 37), (np.float64, 307)])
def test_log10_of_a_rounded_power_of_ten_is_whole(dtype, reach):
    k = np.arange(-reach, reach + 1)
    tens = np.array([float(f"1e{each}") for each in k], dtype)
    assert_same_bits(sk.jit(np.log10)(tens), k.astype(dtype))


def test_powers_of_ten_are_the_decimal_literals():
    k = np.arange(-22, 23)
    assert sk.jit(lambda k: 10.0**k)(k).tolist() == [float(f"1e{each}") for each in k]


def test_whole_results_survive_truncation():
    assert sk.jit(lambda k: (2.0**k).astype("int32"))(np.arange(5)).tolist() == [1, 2, 4, 8, 16]
    assert sk.jit(lambda x: np.floor(np.log10(x)))(np.array([999, 1000])).tolist() == [2, 3]
    assert sk.jit(lambda x: x ** (1 / 3))(np.array([8.0, 27.0])).tolist() == [2, 3]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", [np.power, np.logaddexp])
def test_special_operands(function, dtype):
    sizes = [0, np.finfo(dtype).smallest_subnormal, 0.5, 1, 2, 3, np.finfo(dtype).max, np.inf]
    values = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    a, b = (each.ravel() for each in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        expected = function(a.astype(np.longdouble), b.astype(np.longdouble)).astype(dtype)
    result = sk.jit(function)(a, b)
    np.testing.assert_allclose(result, expected, rtol=4 * np.finfo(dtype).eps)
    assert (np.signbit(result) == np.signbit(expected))[~np.isnan(expected)].all()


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
        (np.log10, [1, 0, np.inf, -1, np.nan], [0, -np.inf, np.inf, np.nan, np.nan]),
        (sk.sigmoid, [-np.inf, -1e4, 0, 1e4, np.inf, np.nan], [0, 0, 0.5, 1, 1, np.nan]),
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


@pytest.mark.parametrize("exponent", [5, 6])
def test_a_whole_power_at_the_ends_of_the_range(exponent):
    sizes = np.array([0, 5e-324, 1e-70, 1e70, np.finfo(np.float64).max, np.inf, np.nan])
    x = np.concatenate([sizes, -sizes])
    with np.errstate(over="ignore"):
        assert_same_bits(sk.jit(lambda x: x**exponent)(x), x**exponent)


@pytest.mark.parametrize("options", [(), (5,), (16,), (-2.5,), (1e-300,)])
def test_a_fused_multiply_add_changes_no_bit(options):
    """`evaluate` follows the definition that CPUs without that instruction run."""
    name, rng = "power" if options else "log10", np.random.default_rng(0)
    x = np.concatenate([positive_floats(np.float64, rng), around_one(np.float64, rng)])
    leaf = placeholder(FLOAT64)
    expected = evaluate(ufuncs.apply(name, leaf, *options), {leaf: x})
    assert_same_bits(sk.jit(lambda x: getattr(np, name)(x, *options))(x), expected)
