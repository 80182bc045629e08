import numpy as np
import pytest

from tests.conversions.test_dequant import scales, zero_points
from tests.conversions.test_rounding import EXTREMES
from tests.harness import around_ties, check, quant_plan, spec
from tests.reference import dtypes


def powers_of_two():
    powers = np.float32(2) ** np.arange(66, dtype=np.float32)
    near = [powers, np.nextafter(powers, np.float32(0)), np.nextafter(powers, np.float32(np.inf))]
    return np.concatenate([*near, *(-values for values in near)])


@pytest.mark.parametrize("dtype", dtypes.INTEGERS)
def test_every_integer_type_saturates_at_its_own_ends(dtype):
    x = np.concatenate([around_ties(1, -270, 270), powers_of_two(), EXTREMES])
    for zero_point in (1, -127_357, 2**31 - 1):
        check(quant_plan(spec(x.shape, "float32"), dtype, scale=1, zero_point=zero_point), x)


@pytest.mark.parametrize("dtype", ["int8", "int32"])
def test_a_large_zero_point_is_added_exactly(dtype):
    x = np.arange(-200, 200, dtype=np.float32) - np.float32(2**24)
    check(quant_plan(spec(x.shape, "float32"), dtype, scale=1, zero_point=2**24 + 1), x)


@pytest.mark.parametrize("source", ["float16", "bfloat16", "int16"])
def test_every_code_of_a_16_bit_input(source):
    x = dtypes.every_code(source)
    check(quant_plan(spec(x.shape, source), "int16", scale=0.3, zero_point=-5), x)


@pytest.mark.parametrize("saturate", [True, False])
@pytest.mark.parametrize("dtype", dtypes.FLOAT8S[:4] + dtypes.SUB_BYTE_FLOATS)
def test_small_floats_round_and_saturate_as_onnx_says(dtype, saturate):
    x = dtypes.every_code("bfloat16").astype(np.float32)
    if dtype in dtypes.SUB_BYTE_FLOATS:
        x = x[~np.isnan(x)]
    for scale in (1, 0.3):
        check(quant_plan(spec(x.shape, "float32"), dtype, scale=scale, saturate=saturate), x)


@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_per_axis(axis, dtype):
    shape = (3, 5, 37)
    params = {"scale": scales(shape[axis]) * 4, "zero_point": zero_points(shape[axis]) // 20}
    check(quant_plan(spec(shape, "float32"), dtype, axis=axis, **params))


@pytest.mark.parametrize("dtype", ["uint8", "int4"])
@pytest.mark.parametrize(("blocks", "axis", "block_size"), [((9, 3), 1, 32), ((3, 75), 0, 4)])
def test_per_block_with_a_short_last_block(dtype, blocks, axis, block_size):
    params = {"multiplier": scales(blocks) / 4, "zero_point": 3, "block_size": block_size}
    check(quant_plan(spec((9, 75), "float32"), dtype, axis=axis, **params))
