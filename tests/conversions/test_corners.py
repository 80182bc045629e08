"""Inputs at the edges of what the checks and the generator handle."""

import tracemalloc

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ops import cast, quant


def copier(dtype, count):
    spec = sk.TensorSpec((count,), dtype)
    return cast.Plan(input=spec, output=spec).compile()


def test_the_lowest_zero_point_in_an_array():
    plan = quant.Plan(
        input=sk.TensorSpec((2,), "float32"),
        output=sk.TensorSpec((2,), "int16"),
        params=quant.Params(scale=1, zero_point=np.int32([-(2**31), 0]), axis=0),
    )
    assert plan.run(np.float32([2**31 - 128, 0])).tolist() == [-128, 0]


@pytest.mark.parametrize(("dtype", "cause"), [(">i8", "big-endian"), (object, "objects")])
def test_a_memoryview_is_checked_even_after_a_good_one(dtype, cause):
    execute = copier("int64", 1)
    for good in (bytearray(8), np.zeros(1, np.int64)):
        execute(np.ones(1, np.int64), out=memoryview(good))
        with pytest.raises(sk.KernelError, match=cause):
            execute(np.ones(1, np.int64), out=memoryview(np.zeros(1, dtype)))


def test_a_pending_negation_is_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(sk.KernelError, match="resolve_neg"):
        sk.cast(torch.tensor([1 + 2j]).conj().imag, "float32")


def test_halves_of_one_array_need_no_copy():
    whole = np.arange(512 * 1024, dtype=np.float32).reshape(512, 1024)
    left, right = whole[:, :512], whole[:, 512:]
    for _ in range(2):  # A second call may still load the executor's code for repeated calls.
        sk.cast(left, "float32", out=right)
    tracemalloc.start()
    sk.cast(left, "float32", out=right)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(left, right)
    assert peak < left.nbytes // 8


@pytest.mark.parametrize("scale", [np.float32(0), np.float32("nan"), np.float32([1, np.inf])])
def test_a_bad_scale_is_refused_when_passed_at_run_time(scale):
    function = sk.jit(lambda codes, given: sk.dequantize(codes, given, axis=0))
    with pytest.raises(sk.KernelError, match=r"params\.scale"):
        function(np.int8([1, 2]), scale)


def test_default_maps_broadcast_and_never_crop():
    column = np.float32([[1], [2]])
    assert sk.map_reduce(np.add, 0, [column], loops=(2, 3), reduced=1).tolist() == [3, 6]
    with pytest.raises(sk.KernelError, match="broadcast"):
        sk.map_reduce(np.add, 0, [np.ones((4, 5))], loops=(2, 3), reduced=1)


@pytest.mark.parametrize("shift", [0, 4, 16])
def test_an_output_that_is_stored_around_the_cache(shift):
    codes = np.resize(np.arange(-125, 126, dtype=np.int8), 10_000_004)
    memory = np.zeros(4 * codes.size + 128, np.uint8)
    start = -memory.ctypes.data % 64 + shift
    out = memory[start : start + 4 * codes.size].view(np.float32)
    assert np.array_equal(sk.dequantize(codes, 0.5, out=out), codes * np.float32(0.5))
