"""What is done otherwise for AVX2, whose 16 registers shuffle bytes only within their halves."""

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.codegen.standalone import program_source
from sima_kernels.codegen.target import Target
from sima_kernels.export import assembly
from sima_kernels.ops import cast
from sima_kernels.planner.kernel import Hint
from sima_kernels.planner.machine import AVX2, AVX512_VBMI, NEON
from tests.harness import cblocks, check, dequant_plan, nchw, quant_plan, spec
from tests.planner.plans import program, traced

HASWELL = Target("x86_64-linux-gnu", "haswell")


def source_of(plan):
    return program_source(plan.program_for(AVX2), "run", HASWELL)


def pixels_to_planes(dtype, width):
    return dequant_plan(spec((1, 3, 1, width), dtype, nchw("NHWC")), scale=0.5, zero_point=3)


@pytest.mark.parametrize(("dtype", "width"), [("int8", 5003), ("uint8", 4096)])
def test_three_channels_are_widened_by_the_shuffle_that_parts_them(dtype, width):
    plan = pixels_to_planes(dtype, width)
    assert "sitofp <32 x i32>" in source_of(plan)
    check(plan)


def test_the_byte_planes_of_bfloat16_are_joined_in_half_registers():
    tiles = spec((1, 16, 16, 64), "bfloat16", cblocks((16, 16, 64)))
    plan = cast.Plan(input=tiles, output=spec(tiles.shape, "float32"))
    assert "vpermq" not in assembly(plan, "x86_64", "haswell")


@pytest.mark.parametrize(
    ("dtype", "zero_point"), [("int8", z) for z in (-7, 30_500, 32_700, -40_001)] + [("uint4", 9)]
)
def test_packs_give_a_quotient_its_lower_bound(dtype, zero_point):
    steps = np.arange(-300, 300, 0.5) - zero_point
    extremes = [np.nan, -np.nan, np.inf, -np.inf, 3e38, -3e38, 1e10, -1e10, 1e5, -1e5]
    values = np.float32([*steps * np.float32(0.3), *np.repeat(extremes, 33)])
    check(
        quant_plan(spec(values.shape, "float32"), dtype, scale=0.3, zero_point=zero_point), values
    )


def resized(machine, format="bgr"):
    frame = sk.Frame(
        height=900, width=1600, format=format, color=None if format == "bgr" else "bt601"
    )
    buffer = spec((frame.storage_bytes,), "uint8")
    (job,) = (
        traced(lambda x: sk.resize(sk.to_rgb(x, frame), (360, 640)), buffer)
        .program_for(machine)
        .jobs
    )
    return job


@pytest.mark.parametrize("machine", [AVX512_VBMI, AVX2, NEON], ids=lambda machine: machine.name)
def test_the_two_rows_of_a_resize_share_their_shuffles(machine):
    upper, lower = resized(machine).tables.windows
    assert upper.source != lower.source
    assert upper._replace(source=0) == lower._replace(source=0)


def test_a_resize_takes_few_enough_pixels_to_keep_their_addresses():
    assert (resized(AVX2).lanes, resized(AVX512_VBMI).lanes) == (3 * 16, 3 * 64)


def test_a_resize_of_yuv_finishes_each_tap_for_all_channels():
    assert resized(AVX2, "nv12").schedule.in_step


def test_the_planes_of_nv12_share_the_columns_where_a_crop_reads():
    def tables(format):
        frame = sk.Frame(height=90, width=160, format=format, color="bt601")
        inputs = spec((frame.storage_bytes,), "uint8"), spec((4, 4), "int32")
        plan = traced(
            lambda x, boxes: sk.crop_resize(sk.to_rgb(x, frame), boxes, (32, 32)), *inputs
        )
        return len(plan.program_for(AVX2).jobs)

    assert tables("nv12") == tables("yuyv") == tables("i420") - 1


def test_a_long_chain_takes_eight_registers_in_step():
    (job,) = traced(sk.sigmoid, (4096,)).program_for(AVX2).jobs
    assert (job.schedule.in_step, job.lanes) == (True, 64)


def test_a_softmax_prefetches_each_line_once():
    def hints(machine):
        jobs = program("softmax of long rows", machine).jobs
        return {operand.hint for job in jobs for operand in job.kernel.operands}

    assert (hints(AVX2), hints(AVX512_VBMI)) == ({Hint.NONE}, {Hint.NONE, Hint.PREFETCH})


def test_the_sums_of_a_softmax_stay_in_registers():
    jobs = traced(sk.softmax, (64, 1024)).program_for(AVX2).jobs
    (total,) = (job for job in jobs if job.box.ways)
    assert not total.schedule.lanes


def test_a_transpose_beyond_the_cache_takes_longer_strips():
    def tasks_for_each_image(count):
        plan = dequant_plan(spec((count, 144, 80, 80), "int8", nchw("NHWC")), scale=0.5)
        (job,) = plan.program_for(AVX2).jobs
        return job.call(1, 1, lambda check: 0).tasks / count

    assert tasks_for_each_image(8) < tasks_for_each_image(2) / 3


def test_indexed_rows_are_not_read_a_line_at_a_time_for_a_transpose():
    def function(x):
        rows, weight = np.arange(771) * 2 // 3, np.linspace(0, 1, 771, dtype="f4")[:, None]
        near, far = (sk.take(x, each.astype("i4"), 1) for each in (rows, np.minimum(rows + 1, 513)))
        return (near * (1 - weight) + far * weight).transpose(2, 0, 1)

    first, _ = traced(function, (32, 514, 80)).program_for(AVX2).jobs
    assert first.box.dims[0].extent == 80
