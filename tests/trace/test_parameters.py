"""A parameter's value decides the result: not its dtype, nor whether it is traced."""

import ml_dtypes
import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.functions import conversions
from sima_kernels.ops import dequant
from tests.reference import assert_same_bits


def every_way(function, x, *parameters, **options):
    """A plain call, the parameters as constants of a trace, and as its arguments."""
    return [
        function(x, *parameters, **options),
        sk.jit(lambda x: function(x, *parameters, **options))(x),
        sk.jit(function)(x, *parameters, **options),
    ]


@pytest.mark.parametrize(
    ("code", "zero_point", "expected"),
    [
        (np.int32(2**24 + 1), np.float32(2**24), 1),
        (np.int32(2**24 + 1), ml_dtypes.bfloat16(2**24), 1),
        (np.int64(2**24 + 3), np.float64(2**24 + 1), 2),
        (np.int8(2), np.float64(2**24 + 1), 1 - 2**24),
        (np.int32(1 - 2**31), np.int64(-(2**31)), 1),
        (np.int32(3), np.float32(0.5), 2.5),
        # A fraction is rounded to float32 with the code, even where that makes it whole.
        (np.int32(2**24 + 1), np.float64(2**24 + 0.5), 0),
    ],
)
def test_a_whole_zero_point_is_subtracted_exactly(code, zero_point, expected):
    for result in every_way(sk.dequantize, np.array([code]), 1.0, zero_point):
        assert result.tolist() == [expected]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_whole_zero_point_is_exact_beside_a_fraction(dtype):
    codes, zero_points = np.int32([2**24 + 1, 3]), np.array([2**24, 0.5], dtype)
    for result in every_way(sk.dequantize, codes, 1.0, zero_points, axis=0):
        assert result.tolist() == [1, 2.5]


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", 3), ("int32", 2**30)])
def test_quantize_takes_a_whole_float_as_zero_point(dtype, zero_point):
    x = np.float32([0.5, 1.5, -7])
    for result in every_way(sk.quantize, x, 1.0, np.float32(zero_point), dtype=dtype):
        assert result.tolist() == [zero_point, zero_point + 2, zero_point - 7]


def test_a_zero_point_of_minus_zero():
    codes = np.float32([-0.0, 0.0]).astype(ml_dtypes.float8_e4m3fn)
    plan = dequant.Plan(
        input=sk.TensorSpec.of(codes), params=dequant.Params(scale=1, zero_point=-0.0)
    )
    for result in (plan.run(codes), *every_way(sk.dequantize, codes, 1.0, np.float32(-0.0))):
        assert_same_bits(result, np.float32([0, 0]))


@pytest.mark.parametrize("transform", [lambda function: function, sk.jit], ids=["plain", "jit"])
@pytest.mark.parametrize(
    ("function", "x", "parameters", "field"),
    [
        (sk.quantize, np.float32([1, 2]), (1.0, np.float32(0.5)), "zero_point"),
        (sk.dequantize, np.int8([1, 2]), (1.0, np.float32(2**31)), "zero_point"),
        (sk.dequantize, np.int8([1, 2]), (np.float64([1, 1e-60]), 0), "scale"),
        (sk.dequantize, np.int8([1, 2]), (np.float32(0), 0), "scale"),
    ],
)
def test_the_same_values_are_refused(transform, function, x, parameters, field):
    with pytest.raises(sk.KernelError, match=field):
        transform(function)(x, *parameters, axis=0)


@pytest.mark.parametrize("whole", ["int32", "int64", "float64"])
@pytest.mark.parametrize(("function", "dtype"), [(sk.dequantize, "uint16"), (sk.quantize, "f4")])
def test_large_parameters_are_read_as_they_are(function, dtype, whole, monkeypatch):
    rng, count = np.random.default_rng(0), 9000
    x = rng.integers(0, 100, count).astype(dtype)
    scale, zero_point = rng.uniform(0.5, 2, count), rng.integers(-99, 99, count).astype(whole)
    expected = function(x, scale.astype("float32"), zero_point.astype("int16"), axis=0)
    monkeypatch.setattr(conversions, "read_values", None)
    assert_same_bits(function(x, scale, zero_point, axis=0), expected)
    scale[77] = 1e300
    with pytest.raises(sk.KernelError, match=r"scale\[77\].*overflows"):
        function(x, scale, zero_point, axis=0)


def test_large_parameters_are_checked_for_an_empty_input():
    scale = np.ones(9000)
    scale[77] = np.nan
    with pytest.raises(sk.KernelError, match=r"scale\[77\].*not finite"):
        sk.dequantize(np.zeros((0, 9000), np.int8), scale, axis=1)


def test_a_bad_large_parameter_leaves_an_input_that_is_also_out():
    x, scale = np.full(9000, 3, np.float32), np.full(9000, 2.0)
    scale[-1] = 0
    with pytest.raises(sk.KernelError, match=r"scale\[8999\]"):
        sk.quantize(x, scale, axis=0, out=x.view(np.int8)[:9000])
    assert (x == 3).all()


def test_the_largest_zero_point_beside_float_codes():
    codes = np.float32([0, 448]).astype(ml_dtypes.float8_e4m3fn)
    for result in every_way(sk.dequantize, codes, 1.0, np.int32(2**31 - 1)):
        assert result.tolist() == [-(2**31), 512 - 2**31]
