"""Sub-byte types as one little-endian bit stream."""

import numpy as np
import pytest

from tests.harness import cast_plan, check, dequant_plan, nchw, quant_plan, spec
from tests.reference import dtypes


def test_the_stream_starts_at_the_lowest_bit():
    source = spec((8,), "uint8")
    codes = np.arange(8, dtype=np.uint8)
    assert cast_plan(source, "uint4").run(codes).tobytes() == bytes.fromhex("10325476")
    assert cast_plan(source, "uint3").run(codes).tobytes() == bytes.fromhex("88c6fa")


@pytest.mark.parametrize("dtype", ["int2", "uint3", "int4", "uint5", "float6_e3m2fn"])
def test_rows_that_start_mid_byte(dtype):
    shape, scale = (7, 37), np.arange(1, 8, dtype=np.float32)
    check(dequant_plan(spec(shape, dtype), scale=scale, axis=0))
    check(quant_plan(spec(shape, "float32", (160, 4)), dtype, scale=scale, axis=0))


@pytest.mark.parametrize("dtype", ["uint3", "int4"])
@pytest.mark.parametrize("count", [1, 7, 33])
def test_odd_lengths(dtype, count):
    check(dequant_plan(spec((count,), dtype), scale=0.5))
    check(quant_plan(spec((count,), "float32"), dtype, scale=9))


@pytest.mark.parametrize("dtype", ["uint3", "int4"])
def test_threads_never_share_a_byte(dtype):
    scale = np.linspace(3, 9, 1001, dtype=np.float32)
    plan = quant_plan(spec((1001, 611), "float32"), dtype, scale=scale, axis=0)
    check(plan, threads=(1, 2, 7))


@pytest.mark.parametrize("dtype", ["int4", "uint6"])
def test_a_transpose_into_and_out_of_packed_bits(dtype):
    columns = spec((19, 35), dtype, (1, 19))
    check(cast_plan(columns, dtype))
    check(cast_plan(spec((19, 35), dtype), columns))


@pytest.mark.parametrize("dtype", ["int4", "uint6"])
@pytest.mark.parametrize(("channels", "order"), [(3, "NCHW8c"), (2, "NCHW4c"), (8, "NCHW2h3c")])
def test_padding_is_zeroed_across_the_axis_that_the_input_is_packed_along(dtype, channels, order):
    shape = (1, channels, 3, 80)
    check(dequant_plan(spec(shape, dtype), spec(shape, "float32", nchw(order)), scale=0.5))


@pytest.mark.parametrize("dtype", ["int2", "uint5", "float4_e2m1fn"])
def test_pack_then_unpack_is_the_identity(dtype):
    codes, loose = dtypes.random_codes(dtype, (5, 53)), spec((5, 53), dtype, (53, 1))
    packed = cast_plan(loose, dtype).run(codes)
    assert (packed.dtype, packed.shape) == (np.uint8, (-(-265 * dtypes.bits(dtype) // 8),))
    assert cast_plan(spec((5, 53), dtype), loose).run(packed).tobytes() == codes.tobytes()
