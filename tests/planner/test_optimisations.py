"""Each optimisation is taken where it is meant to be. None of them changes a bit, so no other test
would notice if one stopped."""

from math import prod

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.codegen.loops import kernel_source
from sima_kernels.codegen.target import Target
from sima_kernels.ir.expr import Immediate, walk
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.kernel import Hint
from sima_kernels.planner.machine import AVX2, AVX512_VBMI, NEON
from sima_kernels.planner.schedule import Style
from tests.harness import cblocks, intermediates, spec
from tests.planner.plans import SCORES, plan, program, schedule_text, traced

on_every_machine = pytest.mark.parametrize(
    "machine", [AVX512_VBMI, AVX2, NEON], ids=lambda machine: machine.name
)


def only_job(name, machine=AVX512_VBMI):
    (job,) = program(name, machine).jobs
    return job


def source_of(job):
    return kernel_source(job.kernel, "kernel", Target("x86_64-linux-gnu", "icelake-server"))[0]


STYLES = {
    Style.MAP: "dense dequant",
    Style.COPY: "concat",
    Style.ACROSS: "max of short rows",
    Style.ROW: "sum of columns",
    Style.ALONG: "sum of rows",
    Style.SCAN: "integer cumsum of rows",
    Style.SPARSE: "rows over a threshold",
}


@on_every_machine
@pytest.mark.parametrize("style", Style, ids=repr)
def test_each_style_of_panel_is_chosen(style, machine):
    chosen = [job for job in program(STYLES[style], machine).jobs if job.schedule.style is style]
    assert chosen
    assert style is Style.COPY or all(job.lanes > 1 for job in chosen)


@on_every_machine
@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("NHWC to NCHW", "transposes in registers"),
        ("float cumsum of rows", "transposes in registers"),
        ("quant to padded channels", "zeroes padding"),
        ("sigmoid of codes", "has a 256-entry table"),
        ("pixels to codes", "has a chain as one xor"),
        ("resize down", "shuffles planned windows"),
        ("palette", "holds an indexed axis in registers"),
    ],
)
def test_one_kernel_does_it_all_and(name, note, machine):
    assert note in schedule_text(program(name, machine))
    assert len(program(name, machine).jobs) == 1


@on_every_machine
def test_a_pixels_channels_are_stored_together(machine):
    padded = traced(lambda x: sk.pad(x, ((0, 0), (0, 1))), spec((4096, 3), "uint8"))
    (job,) = padded.program_for(machine).jobs
    assert [loop.step for loop in job.schedule.unrolled] == [4]


@on_every_machine
def test_wider_pixels_are_stored_whole_if_they_are_only_copied(machine):
    def jobs(function, channels):
        return len(traced(function, *[(4096, channels)] * 3).program_for(machine).jobs)

    assert jobs(lambda *parts: sk.concat(parts, -1), 3) == 1
    assert jobs(lambda a, b, c: sk.concat([a, b, np.exp(c)], -1), 3) > 1
    assert jobs(lambda *parts: sk.concat([x[:, :3] for x in parts], -1), 80) == 3
    assert jobs(lambda a, b, c: sk.concat([a, b], -1), 5) == 2


def test_a_byte_products_tile_suits_its_shape_on_neon():
    planned = traced(sk.dot, spec((12, 64), "int8"), spec((64, 39), "int8"))
    chosen = planned.program_for(NEON).jobs[-1].schedule
    assert [loop.step for loop in (*chosen.lanes, *chosen.unrolled)] == [20, 4]


@on_every_machine
def test_wide_pixels_take_fewer_lanes_in_neons_registers(machine):
    planned = traced(lambda *parts: sk.concat(parts, -1), *[(4096, 3)] * 3)
    (job,) = planned.program_for(machine).jobs
    assert (job.schedule.lanes[0].step == 8) == machine.interleaves


@on_every_machine
def test_a_small_images_channels_get_their_cheaper_chains(machine):
    deviation = np.float32([0.229, 0.224, 0.225])
    planned = traced(lambda x: x / np.float32(255) / deviation, spec((40, 40, 3), "uint8"))
    (job,) = planned.program_for(machine).jobs
    assert not machine.has_multiply_add or all(each.op is not Op.DIV for each in job.kernel.code)


@on_every_machine
def test_planes_that_share_a_cache_set_are_written_few_at_a_time(machine):
    def planes(side):
        planned = traced(lambda x: x.transpose(2, 0, 1), spec((side, side, 21), "int8"))
        return planned.program_for(machine).jobs[0].schedule.unrolled[0].step

    assert (planes(128), planes(130)) == (21 if machine.is_narrow else 8, 21)


@on_every_machine
def test_channels_are_swapped_whole_where_loads_take_them_apart(machine):
    (job,) = traced(lambda x: x[:, ::-1], spec((4096, 3), "uint8")).program_for(machine).jobs
    assert bool(job.schedule.unrolled) == machine.interleaves


@on_every_machine
def test_a_row_of_accumulators_takes_four_steps_at_once(machine):
    (job,) = traced(lambda x: x.sum(0), (201, 4000)).program_for(machine).jobs
    assert [run.loop.step for run in job.schedule.segments[0].runs] == [4, 1]


@on_every_machine
def test_a_running_maximum_stays_a_float_where_that_is_one_instruction(machine):
    (job,) = traced(lambda x: sk.cummax(x, 0), (64, 200)).program_for(machine).jobs
    (type,) = {each.type for each in job.code.instructions if each.op is Op.MAXIMUM}
    assert type.is_float == (machine is NEON)


@on_every_machine
@pytest.mark.parametrize("first", ["int8", "uint8"])
def test_a_product_of_byte_matrices_steps_by_the_machines_own_instruction(machine, first):
    operands = spec((64, 256), first), spec((256, 64), "int8")
    job = traced(sk.dot, *operands).program_for(machine).jobs[-1]
    own = {"SIGNED": Op.SIGNED_DOT, "MIXED": Op.MIXED_DOT, "PAIRS": Op.PAIR_DOT}
    used = {each.op for each in job.code.instructions} & {Op.SIGNED_DOT, Op.MIXED_DOT}
    assert (used or {Op.PAIR_DOT}) == {own[machine.byte_dot.name]}
    accumulators = prod(loop.step for loop in job.schedule.panel) // machine.float_lanes
    assert accumulators < machine.registers


@on_every_machine
def test_a_matrix_of_bytes_times_a_vector_is_read_in_words_along_its_rows(machine):
    operands = spec((300, 512), "int8"), spec((512,), "int8")
    job = traced(sk.dot, *operands).program_for(machine).jobs[-1]
    assert job.schedule.style is Style.ALONG
    assert Op.WORD not in {each.op for each in job.code.instructions}


@on_every_machine
def test_narrow_registers_take_a_short_row_whole_and_a_long_ones_last_step_apart(machine):
    def doubled(tensor):
        return traced(lambda x: x * 2, tensor).program_for(machine).jobs[0].schedule

    padded = doubled(spec((99, 85), "int8", (96, 1)))
    assert (padded.lanes[0].step == 85) == machine.is_narrow
    assert doubled(spec((9999,), "int8")).last_step_apart == machine.is_narrow


def test_a_resize_prefetches_the_rows_that_come_later():
    assert "llvm.prefetch" in source_of(only_job("resize down"))


def test_short_rows_share_a_vector():
    assert [loop.step for loop in only_job("quant to padded channels").schedule.lanes] == [3, 16]


@on_every_machine
@pytest.mark.parametrize("format", ["bgr", "i420"])
def test_a_thumbnails_long_filter_has_a_small_panel(format, machine):
    frame = sk.Frame(162, 158, format, None if format == "bgr" else "bt601")
    thumbnail = traced(
        lambda x: sk.resize(sk.to_rgb(x, frame), (23, 14), method="area"),
        spec((frame.storage_bytes,), "uint8"),
    )
    text = schedule_text(thumbnail.program_for(machine))
    assert "vector axis 8 of 14" in text
    assert "unrolled axis 4" not in text


@on_every_machine
@pytest.mark.parametrize(("format", "pixels"), [("nv12", 4), ("yuyv", 2)])
def test_chroma_is_multiplied_once_for_the_pixels_that_share_it(format, pixels, machine):
    frame = sk.Frame(64, 128, format, "bt601")
    whole = traced(lambda x: sk.to_rgb(x, frame), spec((frame.storage_bytes,), "uint8"))
    (job,) = whole.program_for(machine).jobs
    assert source_of(job).count(f"mul <{machine.register_bytes // 2} x i32>") == pixels + 4


@on_every_machine
@pytest.mark.parametrize("size", [(124, 124), (350, 400), (500, 900)])
def test_far_pixels_of_floats_are_loaded_whole(machine, size):
    shrink = traced(lambda x: sk.resize(x, size), spec((720, 1280, 3), "float32"))
    (job,) = shrink.program_for(machine).jobs
    assert [loop.step for loop in job.schedule.lanes] == [3]
    # Each tap is one load, which takes a float of its neighbour along, and no weight is a scalar.
    assert "load <2 x i32>" not in source_of(job)
    assert "arithmetic.fence" in source_of(job)
    assert source_of(job).count("call void @llvm.prefetch") == 2 * machine.takes_hints


@pytest.mark.parametrize(("shape", "size"), [((120, 160), (70, 110)), ((1080, 1920), (540, 960))])
def test_near_pixels_of_floats_share_windows_if_cached_or_alike_in_each_row(shape, size):
    shrink = traced(lambda x: sk.resize(x, size), spec((*shape, 3), "float32"))
    assert not any(job.schedule.by_pixel for job in shrink.program_for(AVX512_VBMI).jobs)


@on_every_machine
def test_a_frame_that_shrinks_by_a_fraction_is_converted_at_its_taps(machine):
    def shrunk(buffer):
        image = sk.to_rgb(buffer, sk.Frame(900, 1600, "nv12", "bt601"))
        return sk.resize(image, (360, 640))

    assert len(traced(shrunk, spec((1350, 1600), "uint8")).program_for(machine).jobs) == 1


def test_rows_of_a_float_plane_share_their_taps():
    enlarged = traced(lambda x: sk.resize(x, (640, 640)), (160, 160))
    assert "unrolled axis 4" in schedule_text(enlarged.program_for(AVX512_VBMI))


def test_rows_of_a_product_share_their_loads():
    assert [loop.step for loop in program("dot", AVX512_VBMI).jobs[-1].schedule.unrolled] == [4]


def test_short_rows_are_folded_side_by_side():
    assert [loop.step > 1 for loop in only_job("max with argmax").schedule.lanes] == [True]


@pytest.mark.parametrize(
    ("name", "prefetches", "streams"),
    [
        ("small dequant", False, False),
        ("dense dequant", True, False),
        ("huge dequant", False, True),
    ],
)
def test_hints_follow_the_size(name, prefetches, streams):
    source = source_of(only_job(name))
    assert ("llvm.prefetch" in source, "nontemporal" in source) == (prefetches, streams)


def test_nothing_is_prefetched_where_the_last_cache_is_nearly_full_or_holds_a_transpose():
    nearly = spec((AVX512_VBMI.last_cache_bytes // 10,), "float32")
    across = spec((1000, 900), "float32", (4, 4000))
    for tensor in (nearly, across):
        doubled = traced(lambda x: x * 2, tensor).program_for(AVX512_VBMI)
        assert "prefetches" not in schedule_text(doubled)


@pytest.mark.parametrize(
    ("function", "shape", "rows", "ahead"),
    [
        (np.max, (60_000, 127), 16, 8192),
        (np.max, (9000, 700), 1, 4096),
        (np.max, (200, 700), 4, 0),
        (np.sum, (9000, 700), 4, 12_288),
        (np.sum, (900, 7000), 4, 2048),
        (np.argmax, (900, 7000), 4, 1024),
        (np.argmax, (2000, 7000), 1, 4096),
    ],
)
def test_folds_along_rows_prefetch_what_they_read_next(function, shape, rows, ahead):
    folded = traced(lambda x: function(x, 1), spec(shape, "float32"))
    (job,) = folded.program_for(AVX512_VBMI).jobs
    assert prod(loop.step for loop in job.schedule.lanes) == rows
    assert max(operand.ahead for operand in job.kernel.operands) == ahead


def test_loads_of_half_a_line_prefetch_too():
    (job,) = traced(lambda x: x.sum(1), spec((9000, 700), "float32")).program_for(AVX2).jobs
    assert "llvm.prefetch" in source_of(job)


@pytest.mark.parametrize(("machine", "registers"), [(AVX512_VBMI, 2), (AVX2, 1)])
def test_an_argmax_keeps_as_many_accumulators_as_fit(machine, registers):
    (job,) = traced(lambda x: x.argmax(1), spec((80, 999), "float32")).program_for(machine).jobs
    assert job.schedule.accumulators == registers * machine.float_lanes


@pytest.mark.parametrize(("classes", "once"), [(500, True), (80, False)])
def test_long_rows_that_are_all_folded_are_not_folded_again_for_a_few(classes, once):
    def decode(x):
        best = x.argmax(1)
        return best[best > 0], x.max(1)[best > 0]

    jobs = traced(decode, spec((70, classes), "float32")).program_for(AVX2).jobs
    assert (sum(job.box.steps == classes for job in jobs) == 1) == once


@on_every_machine
@pytest.mark.parametrize("axis", range(3))
def test_a_scan_of_interleaved_channels_into_planes_transposes(axis, machine):
    pixels = spec((64, 50, 60), "float32", (4, 15360, 256))
    (job,) = traced(lambda x: sk.cumsum(x, axis), pixels).program_for(machine).jobs
    assert job.schedule.transposes
    assert 4 in job.schedule.lanes[0].strides


def test_every_second_column_is_transposed_in_registers():
    columns = spec((300, 400), "float32", (8, 2400))
    (job,) = traced(lambda x: x * 2, columns).program_for(AVX512_VBMI).jobs
    assert job.schedule.transposes


def test_the_best_of_one_class_compares_nothing():
    (job,) = traced(lambda x: x.argmax(1), spec((8400, 1), "float32")).program_for(AVX2).jobs
    assert not job.box.folds


def test_a_histogram_of_bytes_reads_them_only_to_count_them():
    jobs = traced(np.bincount, spec((99999,), "uint8")).program_for(AVX2).jobs
    assert max(job.box.points * job.box.steps for job in jobs) <= 256


def test_pixels_that_end_within_a_line_are_not_stored_around_the_cache():
    planes = spec((9000, 328, 5), "float32", (6560, 4, 1312))
    doubled = traced(lambda x: x * 2, planes).program_for(AVX512_VBMI)
    assert "around the cache" not in schedule_text(doubled)


def test_the_positions_of_many_bytes_are_found_by_counting():
    ordered = traced(np.argsort, spec((5000,), "uint8")).program_for(AVX2)
    assert [job.nest.name for job in ordered.routines] == ["counting_argsort"]


@pytest.mark.parametrize("function", [np.sort, np.argsort])
def test_rows_of_a_register_or_two_are_sorted_by_the_network(function):
    short = traced(function, spec((200, 9), "float32")).program_for(AVX2)
    assert [job.nest.name for job in short.routines] == ["bitonic_sort"]


@pytest.mark.parametrize(("k", "routine"), [(6, "selection"), (20, "bitonic_sort")])
def test_much_of_a_short_row_is_sorted_and_little_is_selected(k, routine):
    best = traced(lambda x: sk.top_k(x, k), spec((200, 80), "float32")).program_for(AVX2)
    assert [job.nest.name for each in best.passes for job in each.routines] == [routine]


def test_a_machine_that_takes_no_hints_gets_none():
    for name in ("huge dequant", "softmax of long rows"):
        text = schedule_text(program(name, NEON))
        assert "prefetches" not in text
        assert "around the cache" not in text


def test_a_bulk_copy_calls_memcpy():
    assert "memcpy" in source_of(program("concat").jobs[0])


def test_the_heaviest_phase_of_a_softmax_looks_ahead_for_the_others():
    jobs = program("softmax of long rows").jobs
    heaviest = max(jobs, key=lambda job: job.box.cost)
    assert [job for job in jobs if job.lookahead] == [heaviest]
    assert sorted(stream.buffer.base for stream in heaviest.lookahead.values()) == [0, 1]
    assert "llvm.prefetch" in source_of(heaviest)


@pytest.mark.parametrize("extreme", [sk.max, sk.min, sk.argmax, sk.argmin])
def test_extremes_of_a_monotonic_chain_compare_codes(extreme):
    decoded = traced(lambda q: extreme(sk.dequantize(q, 0.1), 1), spec(SCORES, "int8"))
    (job,) = decoded.program_for(AVX512_VBMI).jobs
    assert job.box.body.state[0].type.bits == 8


@on_every_machine
@pytest.mark.parametrize("name", ["max with argmax", "min with max"])
def test_two_folds_read_their_input_once(name, machine):
    job = only_job(name, machine)
    specs = plan(name).input_specs + plan(name).output_specs
    assert job.box.bytes_moved == sum(each.requirements.storage_bytes for each in specs)


def test_dynamic_quantize_reads_its_input_once_for_both_ends_of_the_range():
    size = plan("dynamic_quantize").input_specs[0].requirements.storage_bytes
    assert sum(job.box.bytes_moved for job in program("dynamic_quantize").jobs) < 2.3 * size


def test_equal_accumulators_are_one():
    both = traced(lambda x: (sk.max(x, 1), sk.argmax(x, 1)), spec(SCORES, "int32"))
    (job,) = both.program_for(AVX512_VBMI).jobs
    assert len(job.box.body.state) == 2


@pytest.mark.parametrize("name", ["max with argmax", "min with max"])
def test_shared_float_folds_avoid_the_slow_float_maximum(name):
    ops = {each.op for each in only_job(name, AVX2).code.instructions if each.type.is_float}
    assert not ops & {Op.MAXIMUM, Op.MINIMUM}


@on_every_machine
@pytest.mark.parametrize("length", [3, 19, 80, 1000, 30_000])
def test_softmax_needs_no_tensor_sized_workspace(length, machine):
    planned = traced(sk.softmax, (4_000_000 // length, length)).program_for(machine)
    assert planned.workspace_bytes == 0
    assert 0 < planned.scratch_bytes <= machine.l2_bytes


@on_every_machine
def test_two_interpolations_compute_each_row_about_once(machine):
    planned = program("two interpolations", machine)
    points = sum(job.box.points * job.box.band_count for job in planned.jobs)
    assert planned.workspace_bytes == 0
    assert 640 * (1280 + 320) <= points < 640 * (1280 + 1.5 * 320)


@on_every_machine
def test_the_channel_of_a_colour_is_chosen_while_compiling(machine):
    job = only_job("nv12 to rgb", machine)
    assert [loop.step for loop in job.schedule.unrolled] == [3, 2]
    assert job.box.choices
    assert all(type(job.kernel.operands[k].offset) is int for k in job.box.choices)


def test_only_large_plans_use_threads():
    threads = [program(n).shared_among(4)[0].threads for n in ("small dequant", "dense dequant")]
    assert threads == [1, 4]


def test_boxes_that_share_cache_lines_take_turns():
    (only_pass,) = program("pad").passes
    assert max(len(group.jobs) for group in only_pass.groups) == 3


@pytest.mark.parametrize(
    ("shape", "scales", "options", "shortcut"),
    [
        ((8, 1024), 8, {"axis": 0}, {Op.QUOTIENT_CODE}),
        ((8, 64), 8, {"axis": 0}, {Op.BLOCK_QUOTIENT_CODE}),
        ((8, 64), (8, 2), {"axis": 1, "block_size": 32}, {Op.BLOCK_QUOTIENT_CODE}),
        ((8, 16), 8, {"axis": 0}, set()),
        ((64, 512), (2, 512), {"axis": 0, "block_size": 32}, set()),
        ((64, 4), (64, 1), {"axis": 1, "block_size": 256}, set()),
        ((64, 16), 1, {"axis": 0}, {Op.QUOTIENT_CODE}),
    ],
)
def test_a_reciprocal_is_taken_only_of_a_scale_that_many_share(shape, scales, options, shortcut):
    scale = np.random.default_rng(0).uniform(1, 2, scales).astype("float32")
    codes = traced(lambda x: sk.quantize(x, scale, **options), spec(shape, "float32"))
    (job,) = codes.program_for(NEON).jobs
    ops = {node.op for node in walk(job.box.body.work())}
    assert ops & {Op.QUOTIENT_CODE, Op.BLOCK_QUOTIENT_CODE} == shortcut


def test_a_new_scale_needs_no_new_kernel():
    plans = (traced(lambda q, s=s: sk.dequantize(q, s), spec(SCORES, "int8")) for s in (0.3, 0.7))
    assert len({each.program.jobs[0].kernel for each in plans}) == 1


def test_the_reciprocal_of_a_sum_down_columns_is_taken_once():
    last = traced(lambda x: sk.softmax(x, 0), (72, 1660)).program_for(AVX512_VBMI).jobs[-1]
    assert Op.DIV not in {each.op for each in last.code.instructions}


def test_a_steep_filter_stores_whole_registers_and_skips_words_without_weight():
    shrunk = traced(
        lambda x: sk.resize(x, (64, 224), method="linear_antialias"), spec((64, 1920, 3), "uint8")
    )
    transposing, filtering, *_ = shrunk.program_for(AVX512_VBMI).jobs
    assert "store <4 x i32>" not in source_of(transposing)
    # The 18 taps could touch six words, but those that count lie in five.
    (dot,) = (each for each in filtering.kernel.code if each.op is Op.WORD_DOT)
    assert len(dot.args[1::4]) == 5


def test_converted_rows_are_transposed_sixteen_at_a_time():
    def shrunk(buffer):
        image = sk.to_rgb(buffer, sk.Frame(1080, 1920, "nv12", "bt601"))
        return sk.resize(image, (224, 224), method="cubic_antialias")

    jobs = traced(shrunk, spec((1620, 1920), "uint8")).program_for(AVX512_VBMI).jobs
    assert [job.box.band_count for job in jobs[:4]] == [1080 // 16] * 4


@pytest.mark.parametrize(
    ("tensor", "axis"), [(spec((338, 383, 8), "uint8"), 1), (spec((64, 20, 2400), "float32"), 0)]
)
def test_bands_do_not_cut_a_long_fold_whose_results_fit_the_cache(tensor, axis):
    planned = traced(lambda x: sk.max(sk.max(x, axis), 0), tensor)
    assert {job.box.band_count for job in planned.program_for(AVX512_VBMI).jobs} == {1}


def test_a_long_chain_takes_eight_registers():
    planned = traced(np.tanh, (4096,))
    assert [planned.program_for(each).jobs[0].lanes for each in (AVX512_VBMI, AVX2)] == [128, 64]


def test_a_band_has_enough_rows_to_fill_the_lanes_of_its_fold():
    planned = traced(lambda x: sk.max(sk.softmax(x), 1), (861, 202, 8)).program_for(AVX512_VBMI)
    assert planned.jobs[-1].lanes >= 32


def test_a_take_of_many_short_slices_stays_after_a_fold():
    planned = traced(lambda x, k: sk.take(sk.softmax(x, 0), k, 1), (79, 80), spec((32,), "int32"))
    jobs = planned.program_for(AVX512_VBMI).jobs
    assert [job.box.is_indexed for job in jobs] == [False] * (len(jobs) - 1) + [True]


def test_a_softmax_keeps_its_own_bands_under_a_resize():
    def shrunk(x):
        return sk.resize(sk.softmax(x), (72, 336), method="area", axes=(0, 1))

    jobs = traced(shrunk, (95, 447, 19)).program_for(AVX512_VBMI).jobs
    assert jobs[0].box.band_count >= 95


def test_bands_are_not_cut_across_the_lanes_of_a_producer():
    planned = traced(lambda x: sk.argmax(sk.sum(x, 0), 0), (70, 113, 32)).program_for(AVX512_VBMI)
    assert {job.box.band_count for job in planned.jobs} == {1}


@on_every_machine
@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
def test_the_maximum_over_channel_blocks_goes_along_them(dtype, machine):
    head = spec((80, 80, 80), dtype, cblocks((16, 4, 80)))
    planned = traced(lambda x: sk.max(x.astype("float32"), -1), head).program_for(machine)
    assert {job.schedule.style for job in planned.jobs} == {Style.ALONG}


def test_rows_selected_from_channel_blocks_are_not_loaded_lane_by_lane():
    def best_classes(*heads):
        rows = np.concatenate([sk.dequantize(q, 0.1).reshape(-1, 80) for q in heads])
        passed = rows.max(1) > 3
        return rows.max(1)[passed], rows.argmax(1)[passed]

    heads = [spec((n, n, 80), "int8", cblocks((1, n, 80))) for n in (80, 40, 20)]
    planned = traced(best_classes, *heads).program_for(AVX512_VBMI)
    assert "loads lane by lane" not in schedule_text(planned)


def test_a_transpose_is_not_fused_into_indexed_rows():
    transposing, interpolating = program("interpolation of a transpose").jobs
    assert transposing.schedule.transposes
    assert not interpolating.schedule.transposes


def test_only_the_step_that_blocks_fusion_is_stored():
    def function(x, rows):
        padded = sk.pad(x, [(50, 50), (0, 0)], mode="edge")
        return sk.take(padded, rows, 0) * 0.25 + sk.take(padded, rows[::-1], 0) * np.float32(3)

    pipeline = traced(function, (500, 64), spec((900,), "int32"))
    assert [each["tensor"] for each in intermediates(pipeline)] == ["float32 (600, 64)"]


def test_a_band_is_never_just_a_few_columns():
    summed = traced(lambda x: sk.sum(sk.quantize(x, 0.02), 0), (4107, 256))
    first, *_ = summed.program_for(AVX512_VBMI).jobs
    assert first.box.dims[0].extent >= 64


def test_bfloat16_scores_are_compared_as_integers_and_share_their_sigmoid():
    def passing(x):
        return sk.sigmoid(x.astype("float32").max(-1)) > 0.25

    fold, sigmoid = traced(passing, spec((6400, 80), "bfloat16")).program_for(AVX512_VBMI).jobs
    assert [state.type.name for state in fold.box.body.state] == ["int16"]
    assert sigmoid.schedule.lanes[0].step >= AVX512_VBMI.float_lanes


@on_every_machine
def test_selected_rows_of_a_product_share_their_loads(machine):
    def masks(coefficients, passed, prototypes):
        return coefficients[passed] @ prototypes > 0

    planned = traced(masks, (300, 32), spec((300,), "bool"), (32, 25600)).program_for(machine)
    assert "unrolled axis 4 of 4" in schedule_text(planned)


@pytest.mark.parametrize(("cells", "style"), [(8400, Style.ACROSS), (8192, Style.ROW)])
def test_columns_of_cached_bytes_fold_in_registers_unless_rows_collide(cells, style):
    (job,) = traced(lambda q: q.max(0), spec((80, cells), "int8")).program_for(AVX512_VBMI).jobs
    assert job.schedule.style is style


def test_scratch_that_outgrows_the_first_cache_is_prefetched():
    def hints(row):
        jobs = traced(sk.softmax, (4, row)).program_for(AVX512_VBMI).jobs
        return {operand.hint for job in jobs for operand in job.kernel.operands}

    assert hints(20_000) == {Hint.NONE, Hint.PREFETCH}
    assert hints(5000) == {Hint.NONE}


def test_a_softmax_takes_short_rows_whole():
    assert "vector axis 130 of 130" in schedule_text(
        traced(sk.softmax, (4000, 130)).program_for(AVX512_VBMI)
    )


def test_several_accumulators_of_short_rows_share_a_transpose():
    (job,) = traced(lambda x: (x.min(1), x.max(1)), (4000, 19)).program_for(AVX512_VBMI).jobs
    assert job.schedule.style is Style.ACROSS


@pytest.mark.parametrize(("length", "accumulators"), [(80, 16), (85, 64), (208, 64)])
def test_min_with_max_packs_short_rows_of_bytes_side_by_side(length, accumulators):
    both = traced(lambda x: (x.min(1), x.max(1)), spec((4000, length), "int8"))
    (job,) = both.program_for(AVX512_VBMI).jobs
    assert job.schedule.accumulators == accumulators


@pytest.mark.parametrize(
    ("shape", "transposes"), [((500, 100, 2), True), ((500, 100, 4), False), ((500, 25, 2), False)]
)
def test_long_rows_of_small_pixels_are_transposed(shape, transposes):
    (job,) = traced(lambda x: x.sum(1), shape).program_for(AVX512_VBMI).jobs
    assert job.schedule.transposes == transposes


@pytest.mark.parametrize(("dtype", "row"), [("int32", 3900), ("uint8", 300), ("float32", 300)])
def test_a_whole_sum_of_wide_integers_takes_long_rows(dtype, row):
    first, *_ = traced(sk.sum, spec((18, 13, 12, 25), dtype)).program_for(AVX512_VBMI).jobs
    assert first.box.steps == row


def test_long_work_after_a_short_fold_has_four_registers():
    (job,) = (
        traced(lambda x: np.tanh(sk.cast(x.argmax(1), "float32")), (9000, 8))
        .program_for(AVX512_VBMI)
        .jobs
    )
    assert job.lanes == 64


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: sk.quantize(x, 0.02).T, [(3747, 100)]),
        (lambda x, y: sk.quantize(x, 0.02) + y, [(40_000, 3), spec((2, 1, 1), "int8")]),
        (
            lambda x, i: sk.gather(sk.quantize(x, 0.02), i, 0),
            [(26, 25_000), spec((7, 25_000), "int32")],
        ),
        (lambda x: np.log(x).argmax(1), [(200_000, 3)]),
        (lambda x: sk.resize(x, (2912, 150), axes=(0, 1)).T, [(1941, 100)]),
    ],
    ids=["narrow transpose", "repeated", "far gather", "long chain", "transposed resize"],
)
def test_a_first_half_is_stored_where_fusing_it_loses(function, inputs):
    first, *_, last = traced(function, *inputs).program_for(AVX512_VBMI).jobs
    assert last.box.cost < first.box.cost


def test_a_fold_down_columns_is_not_cut_into_a_band_for_each():
    gathered = traced(
        lambda x, i: sk.gather(x, i, 1).max(0),
        spec((87_000, 3), "uint8"),
        spec((87_000, 6), "int32"),
    )
    first, *_ = gathered.program_for(AVX512_VBMI).jobs
    assert first.box.dims[0].extent == 6


def test_bands_that_would_be_too_few_to_share_get_shorter():
    assert (
        traced(lambda x: sk.sigmoid(sk.softmax(x, 0)), (19, 18, 640))
        .program_for(AVX512_VBMI)
        .workspace_bytes
        == 0
    )


@pytest.mark.parametrize(
    ("function", "inputs", "stored"),
    [
        (lambda x: sk.sigmoid(x.argmax(1).astype("float32")), [(9000, 64)], "float32 (9000,)"),
        (
            lambda x, i: sk.take(x.sum(2), i, 1),
            [(182, 163, 32), spec((41,), "int32")],
            "float32 (182, 163)",
        ),
        (
            lambda x, i: sk.resize(sk.take(x, i, 0), (3990, 120), axes=(0, 1)),
            [(1330, 80), spec((2660,), "int32")],
            "float32 (2660, 80)",
        ),
        (lambda x: sk.sigmoid(x).T, [(36, 270, 32)], "float32 (36, 270, 32)"),
        (
            lambda x: sk.sigmoid(x[:, :160:5] * 2 + sk.take(x, np.arange(32) * 2 // 3, 1)),
            [(2000, 160)],
            "float32 (2000, 32)",
        ),
        (
            lambda x, y: sk.concat([x.sum(1, keepdims=True), y], 1),
            [(30_000, 3), (30_000, 1)],
            "float",
        ),
    ],
    ids=["after merging", "finished fold", "shared windows", "tile", "after windows", "gaps"],
)
def test_what_is_stored_between_two_halves(function, inputs, stored):
    assert f"stores {stored}" in schedule_text(traced(function, *inputs).program_for(AVX512_VBMI))


def test_indexed_rows_that_fit_the_cache_are_not_cut_into_strips():
    def function(x, rows):
        codes = sk.quantize(x, 0.02)
        return sk.take(codes, rows, 0) * np.float32(2) + sk.take(codes, rows[::-1], 0)

    planned = traced(function, (162, 3420), spec((324,), "int32")).program_for(AVX512_VBMI)
    assert [job.box.band_count for job in planned.jobs] == [1, 1]


def test_a_product_with_two_columns_has_lanes_across_its_rows():
    (job,) = traced(sk.dot, (5000, 8), (8, 2)).program_for(AVX512_VBMI).jobs
    assert job.schedule.transposes


def test_the_rows_of_a_product_take_long_work_in_step():
    *_, job = traced(lambda x, w: np.log(x @ w), (5000, 64), (64, 16)).program_for(AVX512_VBMI).jobs
    assert job.schedule.in_step


def test_short_indexed_rows_prefetch_for_no_other_phase():
    def function(x, rows):
        picked = sk.take(x, rows, 0) * 2 + sk.take(x, rows[::-1], 0)
        near = np.arange(80_000) * 2 // 3
        return sk.take(picked, near, 0) + sk.take(picked, near + 1, 0)

    planned = traced(function, (36_000, 4), spec((54_000,), "int32")).program_for(AVX512_VBMI)
    assert planned.jobs[0].box.band_count > 1
    assert "prefetches for other phases" not in schedule_text(planned)


def test_a_softmax_keeps_its_bands_after_a_stored_transpose():
    planned = traced(lambda x: sk.softmax(x.T), spec((70_000, 19), "uint8"))
    assert planned.program_for(AVX512_VBMI).workspace_bytes < 2 * 70_000 * 19


def test_short_bands_together_have_enough_loads_to_shuffle():
    def blend_and_take(x, low, high, classes):
        return sk.take(sk.take(x, low, 1) * 0.25 + sk.take(x, high, 1) * 0.75, classes, 2)

    indices = [spec((count,), "int32") for count in (708, 708, 5)]
    taking = traced(blend_and_take, spec((33, 354, 19), "float32"), *indices)
    text = schedule_text(taking.program_for(AVX512_VBMI))
    assert text.count("bands; loops 192 x 5; vector axis") == 1


@on_every_machine
@pytest.mark.parametrize(("columns", "step"), [(80, 48), (100, 64)])
def test_a_fold_down_columns_repeats_some_to_have_more_accumulators(machine, columns, step):
    best = traced(lambda x: x.max(0), spec((200, columns), "int8"))
    (job,) = best.program_for(machine).jobs
    assert [loop.step for loop in job.schedule.lanes] == [step]


@on_every_machine
def test_an_argmax_of_a_few_heat_maps_takes_several_pixels_at_a_step(machine):
    best = traced(lambda x: x.argmax(0), spec((3072, 17), "int8")).program_for(machine)
    assert [loop.step for loop in best.jobs[0].schedule.lanes] == [17, 4]


@on_every_machine
def test_the_pooling_of_a_few_channels_takes_several_images_at_a_step(machine):
    pooled = traced(lambda x: x.max(1), spec((20, 301, 16), "int8")).program_for(machine)
    assert [loop.step for loop in pooled.jobs[0].schedule.unrolled] == [4]


def test_bands_do_not_take_a_few_bytes_of_each_pixel():
    rows = np.int32([1, 3, 4, 6, 8, 9])
    planes = traced(lambda x: sk.take(x.transpose(2, 0, 1), rows, 1), spec((22, 298, 64), "uint8"))
    assert "bands" not in schedule_text(planes.program_for(AVX512_VBMI))


def test_a_band_has_enough_rows_to_share_an_index():
    planned = traced(lambda x, i: sk.take(np.tanh(x), i, 1), (1771, 640), spec((1280,), "int32"))
    assert planned.program_for(AVX512_VBMI).jobs[1].box.dims[1].extent >= 8


def test_x86_spills_to_an_aligned_stack():
    assert "stackrealign" in source_of(only_job("dense dequant"))


def test_small_tensors_stay_whole_where_bands_would_leave_vectors_partly_empty():
    planned = traced(lambda x: sk.softmax(x, axis=1), (12, 326, 12)).program_for(AVX512_VBMI)
    assert {job.box.band_count for job in planned.jobs} == {1}


@pytest.mark.parametrize("function", [sk.sigmoid, np.tanh])
def test_an_exponential_that_cannot_overflow_builds_one_power_of_two(function):
    (job,) = traced(function, (4096,)).program_for(NEON).jobs
    assert [each.op for each in job.code.instructions].count(Op.SHL) == 1


def test_a_softmax_of_float16_stops_short_of_subnormal_powers():
    jobs = traced(sk.softmax, spec((64, 100), "float16")).program_for(NEON).jobs
    nodes = walk(max(jobs, key=lambda job: job.box.cost).box.body.work())
    clamp = np.float32(-50).view(np.uint32)
    assert clamp in [node.encoded for node in nodes if isinstance(node, Immediate)]


def test_what_a_small_broadcast_repeats_may_be_stored():
    planned = traced(lambda x, y: np.sqrt(x) + y, (300, 1, 100, 1), spec((2, 1, 2), "int8"))
    assert len(planned.program_for(AVX512_VBMI).jobs) > 1


@on_every_machine
@pytest.mark.parametrize("fold", [sk.sum, sk.argmax])
@pytest.mark.parametrize("shape", [(20, 30000), (5, 9000), (6, 9000), (2, 3, 50000)])
def test_a_few_long_rows_are_folded_side_by_side(shape, fold, machine):
    job = traced(lambda x: fold(x, -1), shape).program_for(machine).jobs[0]
    assert [loop.step for loop in job.schedule.lanes] in ([3], [4])


@pytest.mark.parametrize(("length", "fitting"), [(1024, [3, 4]), (1025, [2, 4])])
def test_max_with_argmax_takes_as_many_rows_as_fit_the_registers(length, fitting):
    both = traced(lambda x: (sk.max(x, -1), sk.argmax(x, -1)), (1024, length))
    rows = [both.program_for(each).jobs[0].schedule.lanes[0].step for each in (AVX2, NEON)]
    assert rows == fitting


@pytest.mark.parametrize(("machine", "is_taken"), [(AVX2, True), (AVX512_VBMI, False)])
def test_without_masks_an_argmax_of_floats_sees_whether_its_maximum_changed(machine, is_taken):
    (job,) = traced(lambda x: sk.argmax(x, -1), (64, 1024)).program_for(machine).jobs
    step = walk(job.box.body.updates[0].state)
    assert any(node.op is Op.LE for node in step) != is_taken


@pytest.mark.parametrize(("columns", "ahead"), [(8400, 512), (200_000, 1024)])
def test_a_fold_down_columns_prefetches_along_its_strips(columns, ahead):
    (job,) = traced(lambda x: sk.max(x, 0), (80, columns)).program_for(AVX2).jobs
    assert [operand.ahead for operand in job.kernel.operands] == [0, ahead]


def test_a_row_of_accumulators_leaves_most_of_the_first_cache_to_the_rows():
    def strips(dtype):
        (job,) = traced(lambda x: sk.max(x, 0), spec((80, 8192), dtype)).program_for(AVX2).jobs
        return job.call(1, 1, lambda check: 0).tasks

    # As AVX2, the maximum of floats has three accumulators.
    assert (strips("int32"), strips("float32")) == (4, 7)


@pytest.mark.parametrize(("length", "rows"), [(88, 8), (89, 4)])
def test_neon_folds_fewer_rows_together_where_their_offsets_cost_additions(length, rows):
    (job,) = traced(lambda x: sk.max(x, 1), (128, length)).program_for(NEON).jobs
    assert [loop.step for loop in job.schedule.lanes] == [rows]


@pytest.mark.parametrize("machine", [AVX512_VBMI, AVX2])
def test_any_merges_bytes_and_not_masks(machine):
    (job,) = traced(lambda x: (x > 0.5).any(1), (5000, 80)).program_for(machine).jobs
    assert [state.type.name for state in job.box.body.state] == ["uint8"]


def test_the_best_of_fifty_classes_is_found_along_their_row():
    (job,) = traced(lambda x: x.max(1), spec((9000, 52), "int8")).program_for(AVX512_VBMI).jobs
    assert job.schedule.style is Style.ALONG


@pytest.mark.parametrize("machine", [AVX512_VBMI, AVX2])
def test_a_steeply_shrunk_plane_loads_lane_by_lane_unless_it_comes_from_memory(machine):
    def windows(height, width=224):
        plan = traced(lambda x: sk.resize(x, (224, width)), (height, 1920))
        return plan.program_for(machine).jobs[0].tables.windows

    assert not windows(1080)
    assert windows(2160, 300)
    if machine is AVX512_VBMI:
        assert not windows(1080, 300)
        assert windows(2160)[0].rounds < 8  # So many would load a cache line for each lane.


def test_rows_of_a_concatenation_are_copied_whole_from_eight_kilobytes_on():
    def style(row):
        plan = traced(lambda x, y: sk.concat([x, y], 1), (500, row), (500, row))
        return plan.program_for(AVX512_VBMI).jobs[0].schedule.style

    assert (style(1024), style(2048)) == (Style.MAP, Style.COPY)


def test_the_long_rows_of_a_concatenation_are_copied_part_by_part():
    plan = traced(lambda x, y: sk.concat([x, y], 1), (60, 25_000), (60, 25_000))
    (only,) = plan.program_for(AVX512_VBMI).passes
    assert [len(group.jobs) for group in only.groups] == [1, 1]


def test_the_maximum_of_many_bytes_takes_long_rows():
    plan = traced(np.max, spec((23, 3, 7, 4, 127), "uint8"))
    assert plan.program_for(AVX512_VBMI).jobs[0].box.steps > 4 * 127
