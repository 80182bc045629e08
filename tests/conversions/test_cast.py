import ml_dtypes
import numpy as np
import pytest

import sima_kernels as sk
from tests.conversions.test_quant import powers_of_two
from tests.harness import cast_plan, check, spec
from tests.reference import assert_same_bits, dtypes

UP_TO_16_BITS = [name for name in dtypes.ALL if dtypes.bits(name) <= 16]
NARROW_FLOATS = [name for name in dtypes.FLOATS if dtypes.bits(name) <= 16]


def representable(x, target):
    """`x` without NaNs where the target has none; a test of its own covers those."""
    with np.errstate(invalid="ignore"):
        return x[~np.isnan(x.astype(np.float64))] if target in dtypes.SUB_BYTE_FLOATS else x


def check_cast(x, source, target):
    x = representable(x, target)
    x = np.resize(x, max(x.size, 263))
    check(cast_plan(spec(x.shape, source), target), x)


@pytest.mark.parametrize("source", UP_TO_16_BITS)
def test_every_code_widens_to_float32(source):
    check_cast(dtypes.every_code(source), source, "float32")


@pytest.mark.parametrize("target", dtypes.FLOATS)
def test_every_value_of_every_narrow_type_agrees_with_ml_dtypes(target):
    with np.errstate(all="ignore"):
        values = [dtypes.every_code(name).astype(np.float32) for name in UP_TO_16_BITS]
        x = representable(np.concatenate(values), target)
        if target == "float8_e8m0fnu":  # Releases of ml_dtypes disagree just above its lowest code.
            x = x[~((x > 2.0**-127) & (x < 2.0**-126))]
        expected = x.astype(dtypes.numpy_dtype(target))
    assert_same_bits(sk.cast(x, target), expected)


# Each narrow type meets two others directly; all pairs pass through float32, tested above.
@pytest.mark.parametrize("step", [1, 4])
@pytest.mark.parametrize("at", range(len(UP_TO_16_BITS)), ids=UP_TO_16_BITS)
def test_every_code_to_another_narrow_float(at, step):
    source, target = UP_TO_16_BITS[at], NARROW_FLOATS[(at + step) % len(NARROW_FLOATS)]
    check_cast(dtypes.every_code(source), source, target)


def beside_midpoints(target, source):
    with np.errstate(invalid="ignore"):
        values = dtypes.every_code(target).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    beyond = 2 * values[-1] - values[-2]
    values = np.concatenate([[-beyond], values, [beyond]])
    middles = ((values[1:] + values[:-1]) / 2).astype(source)
    ends = np.array([np.inf, -np.inf], source)
    return np.concatenate([middles, *(np.nextafter(middles, end) for end in ends), ends])


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("target", NARROW_FLOATS)
def test_narrowing_rounds_once_on_and_beside_every_tie(source, target):
    x = np.concatenate([beside_midpoints(target, source), dtypes.random_codes(source, 5000)])
    check_cast(x, source, target)


def test_one_rounding_by_hand():
    x = np.array([1 + 2**-8 + 2**-40, 1 + 2**-8])
    assert sk.cast(x, ml_dtypes.bfloat16).astype(float).tolist() == [1 + 2**-7, 1]


@pytest.mark.parametrize("source", ["int32", "int64", "uint64"])
@pytest.mark.parametrize("target", ["bfloat16", "float32", "float64"])
def test_wide_integers_round_once(source, target):
    tie = ml_dtypes.finfo(dtypes.numpy_dtype(target)).nmant + 1
    powers = range(tie, dtypes.bits(source) - 1)
    near = [2**power + 2 ** (power - tie) + step for power in powers for step in (-1, 0, 1)]
    x = np.array([*near, *dtypes.limits(source)], source)
    check_cast(np.concatenate([x, -x, dtypes.random_codes(source, 500)]), source, target)


@pytest.mark.parametrize("target", dtypes.SUB_BYTE_FLOATS)
def test_nan_becomes_a_zero_in_a_type_without_nan(target):
    assert not sk.cast(np.float32([np.nan, -np.nan]), target).astype(np.float32).any()


@pytest.mark.parametrize(
    ("source", "target"),
    [("float32", name) for name in ["bool", *dtypes.INTEGERS]]
    + [("float64", name) for name in ("int8", "int32", "uint32", "int64", "uint64")]
    + [("float16", "uint8"), ("bfloat16", "int64")],
)
def test_float_to_integer_truncates_and_saturates(source, target):
    x = np.concatenate([powers_of_two(), np.arange(-300, 300, 0.75), [np.nan, np.inf, -np.inf]])
    x = np.concatenate([x, x - 0.5, x + 0.5])
    with np.errstate(over="ignore"):
        check_cast(x.astype(dtypes.numpy_dtype(source)), source, target)


@pytest.mark.parametrize("step", [1, 4, 7])
@pytest.mark.parametrize("at", range(len(dtypes.INTEGERS)), ids=dtypes.INTEGERS)
def test_integer_to_integer_saturates(at, step):
    source, target = dtypes.INTEGERS[at], dtypes.INTEGERS[(at + step) % len(dtypes.INTEGERS)]
    low, high = dtypes.limits(source)
    ends = {
        end + by for name in dtypes.INTEGERS for end in dtypes.limits(name) for by in (-1, 0, 1)
    }
    x = np.array([end for end in sorted(ends) if low <= end <= high], "i8" if low else "u8")
    check_cast(x.astype(dtypes.numpy_dtype(source)), source, target)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "float8_e5m2"])
def test_the_same_type_keeps_the_bits_of_nans(dtype):
    x = dtypes.random_codes(dtype, (300, 301)).T
    assert sk.cast(x, dtype).tobytes() == x.tobytes()
