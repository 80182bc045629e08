"""Scans have MLX's meaning, with NumPy's widening of sums and products."""

import numpy as np
import pytest

import sima_kernels as sk
from tests.functions.samples import LENGTHS, RESTRIDINGS, sample, whole_numbers
from tests.reference import assert_same_bits

UFUNCS = {"cummax": np.maximum, "cummin": np.minimum, "cumsum": np.add, "cumprod": np.multiply}
MODES = [
    pytest.param({}, id="plain"),
    pytest.param({"reverse": True}, id="reverse"),
    pytest.param({"inclusive": False}, id="exclusive"),
    pytest.param({"reverse": True, "inclusive": False}, id="reverse_exclusive"),
]


def identity(name, dtype):
    if name in ("cumsum", "cumprod"):
        return int(name == "cumprod")
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if name == "cummin" else np.iinfo(dtype).min
    if dtype.kind == "b":
        return name == "cummin"
    return np.inf if name == "cummin" else -np.inf


def numpy_scan(name, x, axis=None, reverse=False, inclusive=True):
    if axis is None:
        x, axis = x.reshape(-1), 0
    step = -1 if reverse else 1
    with np.errstate(all="ignore"):
        y = UFUNCS.get(name, np.logaddexp).accumulate(np.moveaxis(x, axis, 0)[::step])
    if not inclusive:
        y = np.roll(y, 1, 0)
        y[:1] = identity(name, y.dtype)
    return np.moveaxis(y[::step], 0, axis)


def assert_like_numpy(name, x, axis=None, **mode):
    assert_same_bits(getattr(sk, name)(x, axis, **mode), numpy_scan(name, x, axis, **mode))


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("name", UFUNCS)
def test_each_axis_and_no_axis(name, axis):
    # Rounded float sums and products agree only when they run in index order.
    assert_like_numpy(name, 1 + sample((3, 19, 37)) / 8, axis)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["cummax", "cummin", "cumsum"])
def test_nan_is_sticky_in_every_mode(name, axis, mode):
    x = sample((37, 37))
    np.fill_diagonal(x[:30], np.nan)
    x[5, 20] = np.nan
    assert_like_numpy(name, x, axis, **mode)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float64"])
@pytest.mark.parametrize("name", UFUNCS)
def test_result_types_and_initial_values(name, dtype):
    assert_like_numpy(name, sample((3, 37), dtype), 1, inclusive=False)


@pytest.mark.parametrize("length", LENGTHS)
def test_lengths_around_vectors_and_blocks(length):
    rising = np.cumsum(whole_numbers((3, length), seed=length) + 2, 1)
    assert_like_numpy("cummax", rising, 1)
    assert_like_numpy("cumsum", sample((3, length), "int32"), 1, reverse=True, inclusive=False)


@pytest.mark.parametrize("length", [15, 16, 17, 1023, 1024, 1025, 2047, 2048, 2049])
def test_lengths_down_columns(length):
    assert_like_numpy("cumsum", sample((length, 19)), 0)
    assert_like_numpy("cumsum", sample((19, length)), 0)


@pytest.mark.parametrize("restride", RESTRIDINGS.values(), ids=RESTRIDINGS)
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_any_strides(axis, restride):
    x = restride(sample((19, 35)))
    assert_like_numpy("cummax", x, axis, reverse=True)
    assert sk.cummax(x, axis, reverse=True).flags.c_contiguous


def test_an_axis_of_one_element_may_have_any_stride():
    x = np.lib.stride_tricks.as_strided(sample(6), (2, 1, 3), (12, 396, 4))
    assert_like_numpy("cumsum", x, 1)
    assert_like_numpy("cumsum", x, 1, inclusive=False)


def test_a_long_scan_carries_across_threads():
    assert_like_numpy("cumsum", sample(1_000_003, "int32"))
    assert_like_numpy("cumsum", sample(1_000_003))


def test_reverse_exclusive_puts_the_initial_value_last():
    result = sk.cummax(np.array([1, 3, 2], np.int8), reverse=True, inclusive=False)
    assert_same_bits(result, np.array([3, 2, -128], np.int8))


def test_dtype_keeps_sums_narrow_and_wrapping():
    x = np.array([100, 100], np.int8)
    assert_same_bits(sk.cumsum(x), np.array([100, 200], np.int64))
    assert_same_bits(sk.cumsum(x, dtype="int8"), np.array([100, -56], np.int8))
    assert_same_bits(sk.cumprod(x, dtype="int8"), np.array([100, 16], np.int8))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("name", "value"), [("cumsum", 1), ("cumprod", 1 - 2**-8)])
def test_narrow_floats_carry_a_float32(name, value, dtype):
    wide = np.full(5000, value, np.float32)
    expected = getattr(np, name)(wide).astype(dtype)
    assert_same_bits(getattr(sk, name)(wide.astype(dtype)), expected)
    assert_same_bits(getattr(sk, name)(wide, dtype=dtype), expected)
    saved = sk.jit(getattr(sk, name)).plan(wide.astype(dtype)).to_json()
    assert_same_bits(sk.loads(saved).run(wide.astype(dtype))["output"], expected)


def test_logcumsumexp_of_float16_does_not_stall():
    result = sk.logcumsumexp(np.zeros(5000, np.float16))
    np.testing.assert_allclose(result, np.log(np.arange(1, 5001)), rtol=2**-11)


def test_a_plan_without_carry_sums_as_numpy_does():
    plan = sk.loads('{"op": "cumsum", "input": {"shape": [5000], "dtype": "float16"}}')
    x = np.ones(5000, np.float16)
    assert_same_bits(plan.run(x), np.cumsum(x))


def test_negative_zero_survives_an_inclusive_sum():
    assert_like_numpy("cumsum", np.full(37, -0.0, np.float32))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_rank_zero_and_empty_inputs_flatten(shape):
    assert_like_numpy("cummax", np.full(shape, 2, np.float32))


@pytest.mark.parametrize("axis", [0, 1])
def test_an_empty_axis(axis):
    assert_like_numpy("cumsum", np.zeros((3, 0), np.float32), axis, inclusive=False)


@pytest.mark.parametrize("axis", [2, -3, (0, 1)])
def test_a_bad_axis_is_named(axis):
    with pytest.raises(sk.KernelError) as error:
        sk.cummax(np.zeros((2, 3), np.float32), axis)
    assert "axis" in error.value.field


def test_complex_input_is_refused_by_name():
    with pytest.raises(sk.KernelError, match="complex64"):
        sk.cumsum(np.zeros(3, np.complex64))


@pytest.mark.parametrize("mode", MODES)
def test_logcumsumexp(mode):
    x = sample((5, 70)) * 30  # exp alone would overflow
    x[1] = -np.inf
    x[2] = np.where(np.arange(70) == 20, 0, -np.inf)
    x[3] = np.where(np.arange(70) % 30 == 20, np.inf, -np.inf)
    x[4, 33] = np.nan
    result = sk.logcumsumexp(x, 1, **mode)
    assert result.dtype == np.float32
    expected = numpy_scan("logcumsumexp", x.astype(np.float64), 1, **mode)
    np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_logcumsumexp_of_one_value_is_how_a_longer_one_starts(dtype):
    x = np.array([[-0.0, 0, 1.5, -3e4, np.inf, -np.inf, np.nan, -np.nan]] * 2, dtype).T
    assert_same_bits(sk.logcumsumexp(x[:, :1], 1), sk.logcumsumexp(x, 1)[:, :1])
    assert np.isneginf(sk.logcumsumexp(x[:, :1], 1, inclusive=False)).all()


def test_logcumsumexp_keeps_a_tiny_term():
    result = sk.logcumsumexp(np.array([0, -30], np.float32))
    np.testing.assert_allclose(result, [0, np.exp(-30)], rtol=1e-6)


def test_logcumsumexp_of_integers_is_float32():
    result = sk.logcumsumexp(np.array([1, 2, 3], np.int32))
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, np.logaddexp.accumulate([1.0, 2, 3]), rtol=1e-6)


@pytest.mark.parametrize("name", UFUNCS)
def test_the_general_scan_takes_each_monoid(name):
    monoid = getattr(sk, "Cum" + name[3:].capitalize())
    x = sample((37, 37))
    mode = {"reverse": True, "inclusive": False}
    assert_same_bits(sk.scan(x, monoid, 1, **mode), numpy_scan(name, x, 1, **mode))
    assert monoid(np.float32(3), np.float32(5)) == UFUNCS[name](3, 5)
    for dtype in ("float32", "int8", "uint16", "bool"):
        assert monoid.init(dtype) == identity(name, np.dtype(dtype))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["cummax", "cummin", "cumsum"])
def test_agrees_with_mlx(name, mode):
    mx = pytest.importorskip("mlx.core")
    x = whole_numbers((37, 37))
    x[3, 20] = np.nan
    expected = np.array(getattr(mx, name)(mx.array(x), 1, **mode))
    assert_same_bits(getattr(sk, name)(x, 1, **mode), expected)


def test_logcumsumexp_agrees_with_mlx_and_pytorch():
    mx, torch = pytest.importorskip("mlx.core"), pytest.importorskip("torch")
    x = sample((5, 70))
    result = sk.logcumsumexp(x, 1)
    np.testing.assert_allclose(result, np.array(mx.logcumsumexp(mx.array(x), 1)), atol=1e-5)
    np.testing.assert_allclose(result, torch.logcumsumexp(torch.from_numpy(x), 1), atol=1e-5)


def test_cummax_agrees_with_pytorch():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(sample((37, 37)))
    assert_same_bits(sk.cummax(x, 1), torch.cummax(x, 1).values.numpy())


@pytest.mark.parametrize("mode", MODES)
def test_scanning_in_place_is_right_or_refused(mode):
    x = sample((37, 37))
    original = x.copy()
    try:
        sk.cumsum(x, 1, out=x, **mode)
    except sk.KernelError:
        assert_same_bits(x, original)
    else:
        assert_same_bits(x, numpy_scan("cumsum", original, 1, **mode))


def test_a_message_quotes_only_the_start_of_a_long_value():
    x, long = np.ones((2, 2)), [None] * 10**6
    for call in (lambda: sk.scan(x, long), lambda: sk.vmap(abs, in_axes=long)(x)):
        with pytest.raises(sk.KernelError, match=r"None, \.\.\.\]"):
            call()
