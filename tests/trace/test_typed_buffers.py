"""A buffer that declares a type is read as numbers of that type, never as bytes."""

import array
import ctypes

import numpy as np
import pytest

import sima_kernels as sk
from tests.reference import assert_same_bits

FLOATS = np.float32([1, 2])
BUFFERS = {
    "array": (array.array("f", [1, 2]), FLOATS),
    "signed_bytes": (array.array("b", [-1, 2]), np.int8([-1, 2])),
    "memoryview": (memoryview(FLOATS.tobytes()).cast("f"), FLOATS),
    "strided": (memoryview(np.float32([1, 9, 2]))[::2], FLOATS),
    "ctypes": ((ctypes.c_float * 2)(1, 2), FLOATS),
    "ctypes_rows": ((ctypes.c_int16 * 2 * 2)((1, 2), (3, -4)), np.int16([[1, 2], [3, -4]])),
}


@pytest.mark.parametrize(("buffer", "numbers"), BUFFERS.values(), ids=BUFFERS)
def test_every_entry_point_reads_the_numbers(buffer, numbers):
    negated = sk.vmap(np.negative)
    for _ in range(2):
        assert_same_bits(sk.jit(np.negative)(buffer), -numbers)
        assert_same_bits(negated(buffer), -numbers)
        assert_same_bits(sk.jit(lambda x: x + negated(buffer))(numbers), numbers - numbers)
        assert_same_bits(sk.jit(lambda x: x * buffer)(numbers), numbers * numbers)
        assert sk.max(buffer) == numbers.max()


def test_as_a_parameter_and_as_out():
    scales, out = array.array("f", [1, 2]), array.array("f", [0, 0])
    for function in (sk.dequantize, sk.jit(sk.dequantize)):
        scales[1] += 1
        function(np.int8([1, 1]), scales, axis=0, out=out)
        assert out == scales


@pytest.mark.parametrize("raw", [b"\x01\xff", ctypes.create_string_buffer(b"\x01\xff", 2)])
def test_raw_storage_is_bytes_under_jit(raw):
    assert_same_bits(sk.jit(lambda x: x + 0)(raw), np.uint8([1, 255]))


@pytest.mark.parametrize(
    ("call", "word"),
    [
        (lambda: sk.max(b"\x01\xff"), "frombuffer"),
        (lambda: sk.jit(sk.max)((ctypes.c_void_p * 2)()), "format"),
        (lambda: sk.jit(sk.max)((ctypes.c_int16.__ctype_be__ * 2)()), "endian"),
    ],
)
def test_what_is_not_plainly_numbers_is_refused(call, word):
    with pytest.raises(sk.KernelError, match=word):
        call()
