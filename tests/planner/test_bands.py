"""Computing in bands gives NumPy's results, and touches nothing outside the buffers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ops import cast
from sima_kernels.planner.machine import AVX2, AVX512_VBMI
from tests.functions.samples import indices, sample, whole_numbers
from tests.harness import cblocks, hwc_tiles, refused, spec
from tests.planner.plans import interpolated, traced
from tests.planner.running import check
from tests.reference import assert_same_bits
from tests.reference.guard import guarded


def centred(x):
    """Softmax's phases, in arithmetic that is exact on whole numbers."""
    gaps = (x - x.max(-1, keepdims=True)) ** 2
    return gaps * gaps.sum(-1, keepdims=True)


def bands_of(plan):
    assert plan.program.scratch_bytes, plan.explain()
    return [g.jobs[0].box.band_count for p in plan.program.passes for g in p.groups if g.in_bands]


@pytest.mark.parametrize("shape", [(4099, 19), (1031, 80), (67, 1000)])
def test_the_last_band_takes_the_rows_that_are_left(shape):
    x, plan = whole_numbers(shape), traced(centred, shape)
    assert bands_of(plan)[1:] == [1]
    check(plan, [x], [centred(x)])


def test_one_band():
    x, plan = whole_numbers((5, 19)), traced(centred, (5, 19))
    assert bands_of(plan) == [1]
    check(plan, [x], [centred(x)])


SHAPE = 61, 50, 16
LAYOUTS = {
    "padded": (52 * 80, 80, 4),
    "tiled": hwc_tiles((32, 25, 16)),
    "blocked": cblocks((61, 16, 16)),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_bands_between_layouts(layout):
    x, laid_out = whole_numbers(SHAPE), spec(SHAPE, "float32", layout)
    reading = traced(centred, laid_out)
    store = cast.Plan(input=spec(SHAPE, "float32"), output=laid_out)
    steps = [sk.Step(each.plan, each.reads, each.writes) for each in traced(centred, SHAPE).steps]
    steps.append(sk.Step(store, reads=["output"], writes="stored"))
    writing = sk.Pipeline(inputs={"x": store.input}, steps=steps, outputs=["stored"])
    for plan in (reading, writing):
        assert sum(bands_of(plan)) > 1
        check(plan, [x], [centred(x)])


@pytest.mark.parametrize("axis", [0, 1])
def test_bands_under_vmap(axis):
    x = whole_numbers((37, 101, 19))
    plan = traced(sk.vmap(centred, axis, axis), x.shape)
    assert sum(bands_of(plan)) > 1
    check(plan, [x], [centred(x)])


@pytest.mark.parametrize("rows", [401, 1283])
def test_bands_that_overlap_by_a_table_of_rows(rows):
    def resized(x):
        return interpolated(interpolated(x, 1, 333), 0, rows)

    x = sample((317, 100))
    plan = traced(resized, x.shape)
    assert sum(bands_of(plan)) > 1
    check(plan, [x], [resized(x)])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("row", [0, 2000, 4098])
def test_a_bad_index_inside_a_band_is_an_error_and_spoils_no_later_call(row, threads):
    def function(x, k):
        return centred(sk.gather(x, k, 1))

    x, good = whole_numbers((4099, 19)), indices((4099, 19), 19, "int32")
    bad = good.copy()
    bad[row, 18] = 1 << 20
    plan = traced(function, x.shape, sk.TensorSpec.of(good))
    assert sum(bands_of(plan)) > 1
    execute = plan.compile(threads=threads)
    with refused("index 1048576", code="index"):
        execute(guarded(x), guarded(bad))
    assert_same_bits(execute(x, good)["output"], centred(np.take_along_axis(x, good, 1)))


@pytest.mark.parametrize("threads", [1, 3])
def test_callers_at_once_have_scratch_of_their_own(threads):
    execute = traced(centred, (4099, 19)).compile(threads=threads)

    def call(seed):
        x = whole_numbers((4099, 19), seed=seed)
        expected = centred(x)
        return all(np.array_equal(execute(x)["output"], expected) for _ in range(50))

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(call, range(4)))


def test_windows_over_several_rows_stay_in_their_band(monkeypatch):
    monkeypatch.setattr("sima_kernels.runnable.this_machine", lambda: AVX2)
    rows, columns = np.arange(4000) * 5 // 11, np.arange(7) * 3 // 4 % 4

    def function(x, take=sk.take):
        wide = take(x, columns, 1) * 3 + take(x, columns[::-1], 1)
        return take(wide, rows, 0) + take(wide, rows + 1, 0)

    x = np.arange(8000).reshape(2000, 4)
    plan = traced(function, spec(x.shape, "int64"))
    assert sum(bands_of(plan)) > 1
    assert plan.program.jobs[-1].tables.windows
    check(plan, [x], [function(x, np.take)])


def test_a_product_does_not_read_a_large_factor_again_for_each_band():
    def masks(weights, prototypes, edges):
        inside = np.arange(160) * 0.5 > edges[:, None, None] ** 0.3
        return (weights @ prototypes).reshape(-1, 160, 160) * inside > 0.5

    plan = traced(masks, *(spec(shape, "float32") for shape in [(10, 32), (32, 25600), (10,)]))
    assert sum(job.box.bytes_moved for job in plan.program.jobs) < 2 * 32 * 25600 * 4


def test_the_rows_that_blocks_leave_take_one_call_of_each_phase():
    def function(x):
        return sk.softmax(x[x[:, 0, 0] > 0], axis=2)

    passes = traced(function, (500, 4, 16)).program_for(AVX512_VBMI).shared_among(1)
    _, left_over = (each for p in passes for each in p.groups if len(each.calls) > 2)
    assert left_over.number == 1

    jitted, x = sk.jit(function), np.random.default_rng(0).normal(size=(500, 4, 16)).astype("f4")
    for count in (1, 15, 16, 31, 47):
        x[:, 0, 0] = np.where(np.arange(500) < count, 1, -1)
        assert_same_bits(jitted(x), sk.softmax(x[:count], axis=2))


def test_long_rows_that_blocks_leave_take_turns_with_their_scratch():
    def function(x, mask):
        return sk.softmax(x[mask], axis=1).argmax(1)

    program = traced(function, (64, 100_000), spec((64,), "bool")).program_for(AVX512_VBMI)
    _, left_over, _ = program.shared_among(1)[-1].groups
    assert left_over.number == 15, "a round for each row"
    assert program.memory_bytes(1) < 2 * 100_000 * 4
