"""What a call costs in compiling and in memory."""

import gc
import pickle
import sys
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.runtime.kernels import compiled_count
from tests.harness import (
    cast_plan,
    cblocks,
    dequant_plan,
    hwc_tiles,
    nchw,
    oracle,
    quant_plan,
    run_python,
    sample,
    spec,
)
from tests.reference import assert_same_bits
from tests.reference.layouts import to_storage

pytestmark = pytest.mark.slow


def padded_rows(rows, scale, zero_point):
    return dequant_plan(spec((rows, 24), "int8", (32, 1)), scale=scale, zero_point=zero_point)


def channels(rows, scale, zero_point):
    params = {"scale": np.full(40, scale), "zero_point": zero_point, "axis": 1}
    return quant_plan(spec((rows, 40), "float32"), **params)


def tiles(rows, scale, zero_point):
    source = spec((rows, 20, 24), "int8", cblocks((1, 20, 24)))
    return dequant_plan(source, divisor=scale, zero_point=zero_point)


@pytest.mark.parametrize("build", [padded_rows, channels, tiles])
def test_a_new_scale_or_outer_extent_compiles_nothing(build):
    build(400, 0.0946, 75).compile()
    before = compiled_count()
    for arguments in [(400, 0.5, -3), (400, 1, 0), (417, 0.3, 75), (512, 0.0946, 1)]:
        plan = build(*arguments)
        plan.run(bytes(plan.input_requirements.storage_bytes))
    assert compiled_count() == before


def test_all_compiling_happens_in_compile():
    plan = dequant_plan(spec((500, 1009), "uint16"), "bfloat16", divisor=3)
    execute, q = plan.compile(), sample(plan.input)
    before = compiled_count()
    for x in (q, q.tobytes(), bytearray(q), memoryview(b"\0" + q.tobytes())[1:]):
        assert_same_bits(execute(x), oracle(plan, q))
    assert compiled_count() == before


def peak_bytes(work):
    work()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


SHAPE = (1, 64, 64, 64)


@pytest.mark.parametrize(
    "plan",
    [
        dequant_plan(spec(SHAPE, "int8"), scale=0.5),
        dequant_plan(spec(SHAPE, "int8", nchw("NHWC")), scale=np.ones(64), axis=1),
        quant_plan(spec(SHAPE, "float32"), "int4", scale=0.5),
        cast_plan(
            spec(SHAPE, "int8", hwc_tiles((39, 42, 64), first_axis=1)),
            spec(SHAPE, "int8", cblocks((16, 16, 16))),
        ),
    ],
    ids=["dense", "transposed", "packed", "retiled"],
)
def test_no_tensor_is_allocated_but_the_result(plan):
    execute, raw = plan.compile(), to_storage(plan.input, sample(plan.input)).tobytes()
    out = execute.allocate()
    assert peak_bytes(lambda: execute(raw, out=out)) < 16_000
    assert peak_bytes(lambda: execute(raw)) < out.nbytes + 16_000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_million_calls_leak_nothing():
    execute = dequant_plan(spec((64,), "int8"), scale=0.5).compile()
    q, raw, out = np.ones(64, np.int8), bytes(64), execute.allocate()

    def usage_after(rounds):
        for _ in range(rounds):
            for _ in range(98):
                execute(q, out=out)
            execute(q), execute(raw, out=out)
        gc.collect()
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        return sys.getallocatedblocks(), resident_pages, *map(sys.getrefcount, (q, raw, out))

    before = usage_after(100)
    blocks, pages, *references = np.subtract(usage_after(10_000), before)
    assert blocks < 1000
    assert pages < 500
    assert references == [0, 0, 0]


def test_an_executor_pickles_into_another_process():
    execute = dequant_plan(spec((3,), "int8"), scale=[1, 2, 3], axis=0).compile(threads=2)
    source = "import pickle, sys; print(pickle.loads(bytes.fromhex(sys.argv[1]))(b'\\2' * 3))"
    assert run_python(source, pickle.dumps(execute).hex()) == "[2. 4. 6.]"


@pytest.mark.parametrize("function", [lambda x, **out: sk.top_k(x, 2, **out), sk.sigmoid])
def test_repeated_calls_keep_no_reference_to_their_results(function):
    x = np.arange(9, dtype=np.float32)
    for _ in range(3):
        result = function(x)
        assert np.array_equal(function(x, out=result), function(x))
        alive = [*map(weakref.ref, result if type(result) is tuple else [result])]
        del result
        assert not any(each() is not None for each in alive)
