"""Optimisations for tiled outputs, asked schedules, threads and other special cases."""

from dataclasses import replace

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ir.expr import walk
from sima_kernels.ir.primitives import Op
from sima_kernels.ops import pack, resize
from sima_kernels.planner import narrow_tiles
from sima_kernels.planner.machine import AVX512_VBMI
from sima_kernels.planner.program import SCRATCH_GAP
from sima_kernels.planner.schedule import Style
from sima_kernels.runtime.executor import HOLDS_GIL_NANOSECONDS
from tests.harness import hwc_tiles, spec
from tests.planner.plans import program, schedule_text, traced


def resized_into_tiles(width, *, packed=False):
    image = spec((900, 1600, 3), "uint8")
    tiles = spec((360, 640, 3), "uint8", hwc_tiles((360, width, 3)))
    plan = resize.Plan(input=image, output=tiles, params=resize.Params(size=(360, 640)))
    if packed:
        steps = [
            sk.Step(plan, reads=["image"], writes="tiles"),
            sk.Step(pack.Plan(inputs=[tiles]), reads=["tiles"], writes="bytes"),
        ]
        plan = sk.Pipeline(inputs={"image": image}, steps=steps, outputs=["bytes"])
    return plan.program_for(AVX512_VBMI)


@pytest.mark.parametrize(("width", "is_copied"), [(13, True), (64, False)])
def test_a_resize_is_copied_into_narrow_tiles(width, is_copied):
    assert (narrow_tiles.REASON in schedule_text(resized_into_tiles(width))) == is_copied


def test_packing_one_tensor_keeps_its_bands():
    alone, packed = resized_into_tiles(13), resized_into_tiles(13, packed=True)
    assert packed.workspace_bytes == 0
    assert [job.schedule for job in packed.jobs] == [job.schedule for job in alone.jobs]


def asked_schedule(vdim, unroll):
    def fold(x):
        options = {"loops": x.shape, "reduced": 2, "sched": sk.Sched(vdim, unroll)}
        return sk.map_reduce_post(np.add, 0, [x], post=np.negative, **options)

    (job,) = traced(fold, spec((64, 48, 2, 5), "float32", (4096, 64, 32, 4))).program.jobs
    return job.schedule


@pytest.mark.parametrize(("vdim", "stride"), [(0, 48 * 4), (1, 4)])
def test_the_lanes_go_along_the_loop_that_is_asked_for(vdim, stride):
    assert asked_schedule(vdim, 1).lanes[0].strides[0] == stride


@pytest.mark.parametrize("unroll", [0, 1, 2])
def test_as_many_reduced_loops_are_unrolled_as_are_asked_for(unroll):
    (segment,) = asked_schedule(1, unroll).segments
    assert len(segment.runs[0].inside) == unroll


def test_a_gap_lies_between_the_scratch_of_threads():
    planned = program("softmax of long rows")
    assert planned.scratch_pitch(2) == planned.scratch_pitch(1) + SCRATCH_GAP


def test_transposed_rows_of_other_lengths_share_a_kernel():
    machine = replace(AVX512_VBMI, shares_kernels=True)
    plans = (traced(lambda x: sk.prod(x, 1), (4096, length)) for length in (19, 27))
    assert len({job.kernel for plan in plans for job in plan.program_for(machine).jobs}) == 1


def test_a_float_sum_looks_up_float32_and_not_float64():
    summed = traced(lambda q: sk.sigmoid(sk.dequantize(q, 0.1)).sum(1), spec((64, 64), "int8"))
    code = [each for job in summed.program_for(AVX512_VBMI).jobs for each in job.code.instructions]
    assert {each.type.name for each in code if each.op is Op.LOOKUP} == {"float32"}


@pytest.mark.parametrize(("count", "unrolled"), [(5, 5), (300, 4)])
def test_a_scatter_along_rows_takes_several_updates_in_a_step(count, unrolled):
    inputs = (200, 500), spec((200, count), "int64"), (200, count)
    plan = traced(lambda *each: sk.scatter(*each, axis=1), *inputs)
    (segment,) = plan.program_for(AVX512_VBMI).jobs[-1].schedule.segments
    assert [loop.step for loop in segment.runs[0].inside] == [unrolled]


@pytest.mark.parametrize(("dtype", "accumulators"), [("float32", 32), ("int32", 16)])
def test_long_rows_of_floats_hide_the_wait_for_their_minimum(dtype, accumulators):
    plan = traced(lambda x: x.min(1), spec((40, 3000), dtype))
    (job,) = plan.program_for(AVX512_VBMI).jobs
    assert job.schedule.accumulators == accumulators


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("function", [np.argmax, np.argmin])
def test_a_long_row_of_bytes_has_only_its_best_block_searched(function, dtype):
    jitted, x = sk.jit(lambda x: function(x, 1)), np.full((4, 20_011), 50, dtype)
    jobs = jitted.plan(sk.TensorSpec.of(x)).program_for(AVX512_VBMI).jobs
    assert len(max(jobs, key=lambda job: job.box.points * job.box.steps).box.body.state) == 1
    for row, places in enumerate([[2047, 2048], [9000, 20_010], [20_009, 20_010]]):
        x[row, places] = 51 if function is np.argmax else 49
    assert jitted(x).tolist() == [2047, 9000, 20_009, 0]


@pytest.mark.parametrize("extent", [16_384, 20_011])
def test_the_extremes_of_a_long_row_of_bytes_and_their_positions_share_a_pass(extent):
    def extremes(x):
        return x.max(1), x.min(1), x.argmax(1), x.argmin(1)

    x = np.full((3, extent), 50, "uint8")
    x[0, [-1, 5]], x[1, [-9, -2]] = (200, 3), (3, 200)
    jitted = sk.jit(extremes)
    jobs = jitted.plan(sk.TensorSpec.of(x)).program_for(AVX512_VBMI).jobs
    assert sum(job.box.points * job.box.steps for job in jobs) < 1.3 * x.size
    np.testing.assert_array_equal(jitted(x), extremes(x))


@pytest.mark.parametrize(
    "search", [lambda x: x.argmax(1), lambda x: (x ^ 1).argmin(1), lambda x: x.max(1)]
)
def test_a_transposed_row_of_bytes_is_searched_in_one_kernel(search):
    x = np.zeros((16_384, 100), "int8")
    given = sk.jit(search).plan(sk.TensorSpec.of(x.T))
    traced = sk.jit(lambda x: search(x.T)).plan(sk.TensorSpec.of(x))
    assert [len(plan.program_for(AVX512_VBMI).jobs) for plan in (given, traced)] == [1, 1]


@pytest.mark.parametrize(("source", "target"), [("float64", "float16"), ("int32", "bfloat16")])
def test_narrowing_by_way_of_float32_compares_nothing(source, target):
    plan = traced(lambda x: sk.cast(x, target), spec((1000,), source))
    (job,) = plan.program_for(AVX512_VBMI).jobs
    wide = [node for node in walk(job.box.body.work()) if node.type.name == "float64"]
    assert len(wide) == 2


def test_a_long_scatter_is_known_to_take_long_enough_to_release_the_gil():
    def counts(index):
        return np.bincount(index, minlength=256)

    planned = traced(counts, spec((1_000_000,), "uint8")).program_for(AVX512_VBMI)
    assert sum(each.nanoseconds for each in planned.shared_among(1)) > HOLDS_GIL_NANOSECONDS


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_pixels_are_narrowed_before_they_are_split_into_planes(channels, dtype):
    def planes(x):
        return x.astype(dtype).transpose(2, 0, 1)

    x = np.random.default_rng(0).uniform(0, 255, (9, 21, channels)).astype("float32")
    (job,) = sk.jit(planes).plan(sk.TensorSpec.of(x)).program_for(AVX512_VBMI).jobs
    assert [loop.step for loop in job.schedule.lanes] == [channels, 64]
    np.testing.assert_array_equal(sk.jit(planes)(x), planes(x))


def test_far_rows_that_an_index_picks_are_folded_into_a_row_of_accumulators():
    def largest(x, rows):
        return sk.take(x, rows, 0).max(0)

    rng = np.random.default_rng(0)
    x, rows = rng.random((72, 10_240), "float32"), rng.integers(0, 72, 60)
    plan = sk.jit(largest).plan(sk.TensorSpec.of(x), sk.TensorSpec.of(rows))
    assert plan.program_for(AVX512_VBMI).jobs[-1].schedule.style is Style.ROW
    np.testing.assert_array_equal(sk.jit(largest)(x, rows), x[rows].max(0))


def test_a_batch_of_transposed_items_can_be_transposed_again():
    x = np.arange(24, dtype="float32").reshape(2, 3, 4)
    batched = sk.jit(lambda x: sk.vmap(lambda item: item.T + 1)(x).T)
    np.testing.assert_array_equal(batched(x), (x.transpose(0, 2, 1) + 1).T)
