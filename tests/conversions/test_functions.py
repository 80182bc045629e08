"""`sk.dequantize`, `sk.quantize` and `sk.cast` on arrays."""

import ml_dtypes
import numpy as np
import pytest

import sima_kernels as sk
from tests.harness import refused
from tests.reference import arithmetic, assert_same_bits, dtypes

CODES = dtypes.random_codes("int8", (6, 40))


@pytest.mark.parametrize(
    "q",
    [CODES, CODES.T, CODES[::-1, ::3], np.broadcast_to(CODES[0], (3, 40)), CODES[:0], CODES[0, 0]],
    ids=["dense", "transposed", "reversed", "broadcast", "empty", "scalar"],
)
def test_any_strides_give_a_c_contiguous_result(q):
    y = sk.dequantize(q, 0.3, 5)
    assert_same_bits(y, arithmetic.dequant(q, 0.3, 5))
    assert y.flags.c_contiguous


def test_out_may_have_any_strides():
    whole = np.zeros((6, 80), np.float16)
    out = whole[:, ::2]
    assert np.shares_memory(sk.dequantize(CODES, 0.3, dtype="float16", out=out), out)
    assert_same_bits(out, arithmetic.dequant(CODES, 0.3, dtype="float16"))
    assert not whole[:, 1::2].any()


@pytest.mark.parametrize("out", [np.zeros((6, 40)), np.zeros((40, 6), np.float32)])
def test_a_wrong_out_is_refused(out):
    with refused("out"):
        sk.dequantize(CODES, 0.3, out=out)
    assert not out.any()


def test_sub_byte_arrays_are_ml_dtypes_arrays():
    q = sk.quantize(np.float32([-9, -1, 0.6, 9]), 1, dtype="int4")
    assert_same_bits(q, np.int8([-8, -1, 1, 7]).astype(ml_dtypes.int4))
    assert sk.dequantize(q, 2).tolist() == [-16, -2, 2, 14]


def test_the_plan_cache_never_serves_a_stale_parameter():
    scale = np.ones(6, np.float32)
    for value in (1, 2, -0.5):
        scale[3] = value
        assert_same_bits(
            sk.dequantize(CODES, scale, axis=0), arithmetic.dequant(CODES, scale, axis=0)
        )
        assert_same_bits(sk.dequantize(CODES, value), arithmetic.dequant(CODES, value))
    with refused("scale"):
        sk.dequantize(CODES, True)


@pytest.mark.parametrize(
    ("call", "word"),
    [
        (lambda: sk.dequantize(CODES), "scale"),
        (lambda: sk.dequantize(CODES, [1, 2]), "axis"),
        (lambda: sk.dequantize(CODES.astype(">i2"), 1), "endian"),
        (lambda: sk.quantize(np.float32([1]), 1, rounding="up"), "rounding"),
        (lambda: sk.cast(CODES, "int7"), "int7"),
        (lambda: sk.cast(np.complex64([1]), "float32"), "complex64"),
        (lambda: sk.cast(np.zeros((1,) * 7), "float32"), "6"),
    ],
)
def test_mistakes_raise_kernel_error(call, word):
    with refused(word):
        call()


def _given_as(values, form):
    if form == "scalar":
        return values[0]
    return values if form == "list" else np.array(values, form)


@pytest.mark.parametrize("scale_form", ["scalar", "list", "float16", "float32", "float64"])
@pytest.mark.parametrize("zero_form", ["scalar", "list", "int8", "int64"])
@pytest.mark.parametrize("bias_form", ["scalar", "float32", "float64"])
def test_each_parameter_keeps_its_role_in_any_mix_of_forms(scale_form, zero_form, bias_form):
    codes = np.array([[1, 2, 3], [40, 50, 60]], np.int8)
    scale, zero = _given_as([0.5, 2.0, 4.0], scale_form), _given_as([1, 7, -3], zero_form)
    bias = _given_as([100.0, 200.0, 300.0], bias_form)
    real = (codes - np.asarray(zero, np.float64)) * scale
    for _ in range(2):
        assert np.array_equal(sk.dequantize(codes, scale, zero, axis=1, bias=bias), real + bias)
        assert np.array_equal(sk.quantize(real.astype(np.float32), scale, zero, axis=1), codes)
