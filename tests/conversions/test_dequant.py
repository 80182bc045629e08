import numpy as np
import pytest

from tests.harness import check, dequant_plan, nchw, spec
from tests.reference import dtypes

CODE_TYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]
NARROW_TYPES = dtypes.SUB_BYTE_INTEGERS + dtypes.FLOAT8S + dtypes.SUB_BYTE_FLOATS


def scales(shape, seed=1):
    return np.random.default_rng(seed).uniform(0.01, 2, shape).astype(np.float32)


def zero_points(shape):
    return np.random.default_rng(2).integers(-100, 100, shape)


def codes(dtype):
    if dtypes.bits(dtype) <= 16:
        return np.resize(dtypes.every_code(dtype), max(2 ** dtypes.bits(dtype), 256) + 7)
    return np.append(dtypes.random_codes(dtype, 1001), np.array(dtypes.limits(dtype), dtype))


@pytest.mark.parametrize("output", dtypes.WIDE_FLOATS)
@pytest.mark.parametrize("dtype", CODE_TYPES)
def test_every_integer_to_every_float(dtype, output):
    q = codes(dtype)
    check(dequant_plan(spec(q.shape, dtype), output, scale=0.0946, zero_point=75), q)


@pytest.mark.parametrize("dtype", NARROW_TYPES)
def test_every_code_of_the_narrow_types(dtype):
    q = codes(dtype)
    check(dequant_plan(spec(q.shape, dtype), scale=-0.37, zero_point=int("int" in dtype)), q)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("zero_point", [-127_357, 2**24 + 1, -(2**31), 2**31 - 1])
def test_the_subtraction_is_exact(dtype, zero_point):
    q = codes(dtype)
    q[:200] = (zero_point + np.arange(-100, 100)).astype(dtype)
    check(dequant_plan(spec(q.shape, dtype), divisor=512, zero_point=zero_point), q)


@pytest.mark.parametrize("output", ["float32", "float64"])
@pytest.mark.parametrize(
    "params",
    [
        {"divisor": 10.570825},
        {"scale": 0.1, "zero_point": 63.7},
        {"scale": 0.1, "zero_point": 3, "bias": 0.3},
        {"scale": 1e-42},
        {"scale": 3e38},
    ],
    ids=str,
)
def test_each_form_of_the_formula(params, output):
    q = codes("uint8")
    check(dequant_plan(spec(q.shape, "uint8"), output, **params), q)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(3, 5, 37), (7, 50, 3)])
def test_per_axis(shape, axis):
    params = {"scale": scales(shape[axis]), "zero_point": zero_points(shape[axis])}
    check(dequant_plan(spec(shape, "int8"), axis=axis, **params))


def test_a_scalar_may_accompany_an_array():
    source = spec((5, 37), "uint8")
    check(dequant_plan(source, scale=0.3, zero_point=zero_points(37), axis=1))
    check(dequant_plan(source, divisor=scales(5), zero_point=7, bias=scales(5, 3), axis=0))
    check(dequant_plan(source, scale=[0.3], zero_point=[7]))


@pytest.mark.parametrize("dtype", ["int8", "uint4"])
@pytest.mark.parametrize(("axis", "block_size"), [(1, 32), (1, 5), (1, 100), (0, 4)])
def test_per_block_with_a_short_last_block(dtype, axis, block_size):
    shape = (9, 75)
    blocks = [-(-extent // block_size) if at == axis else extent for at, extent in enumerate(shape)]
    params = {"scale": scales(blocks), "zero_point": zero_points(blocks), "bias": scales(blocks, 3)}
    check(dequant_plan(spec(shape, dtype), axis=axis, block_size=block_size, **params))


@pytest.mark.parametrize("count", [1, 3, 15, 16, 17, 31, 63, 64, 65, 129])
def test_lengths_around_the_vector_width(count):
    check(dequant_plan(spec((count,), "int8"), scale=0.3, zero_point=-3))


@pytest.mark.parametrize(("used", "pitch"), [(1, 16), (4, 16), (24, 32), (85, 96), (546, 560)])
def test_padded_rows(used, pitch):
    check(dequant_plan(spec((37, used), "int8", (pitch, 1)), scale=0.3, zero_point=-3))


@pytest.mark.parametrize("channels", [3, 16, 21, 255])
def test_nhwc_to_nchw(channels):
    source = spec((2, channels, 5, 7), "int8", nchw("NHWC"))
    check(dequant_plan(source, scale=scales(channels), zero_point=4, axis=1))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (2, 3, 1, 2, 3, 5)])
def test_ranks_0_to_6_and_empty_tensors(shape):
    plan = dequant_plan(spec(shape, "int8"), scale=0.5)
    check(plan)
    result = plan.run(np.full(shape, 3, np.int8))
    assert result.shape == shape
    assert (result == 1.5).all()
