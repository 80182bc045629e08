"""Programs that are slower fused than in halves, unless the planner sees why."""

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ir.primitives import Op
from sima_kernels.planner import costs
from sima_kernels.planner.estimates import estimate
from sima_kernels.planner.machine import AVX2, AVX512_VBMI, NEON
from sima_kernels.planner.schedule import Style
from tests.functions.samples import sample
from tests.harness import spec
from tests.planner.plans import traced
from tests.reference import assert_same_bits


def jobs_of(function, *inputs):
    return traced(function, *inputs).program_for(AVX512_VBMI).jobs


def between(x, low, high, axis):
    return sk.take(x, low, axis).astype("float32") * 0.25 + sk.take(x, high, axis) * np.float32(
        0.75
    )


@pytest.mark.parametrize(
    "first", [lambda x: np.pad(x, [(0, 0), (1, 2)]), lambda x: x.cumsum(1, "uint8"), np.transpose]
)
def test_a_reshaped_output_has_the_loops_of_its_source(first):
    x = sample((136, 80), "uint8")
    plain, reshaped = (
        jobs_of(first, x),
        jobs_of(lambda x: first(x).reshape(4, -1).reshape(-1, 8), x),
    )
    assert [job.box.dims for job in reshaped] == [job.box.dims for job in plain]


def test_a_source_and_its_reshapes_may_all_be_outputs():
    def function(x):
        y = x.T + 1
        return y.reshape(-1, 8), y, y.reshape(5, -1), y.max(0), x.reshape(-1)

    x = sample((24, 35), "int16")
    for actual, expected in zip(sk.jit(function)(x), function(x), strict=True):
        assert_same_bits(actual, expected)


def test_rows_are_interpolated_before_a_scan_transposes_them():
    low = np.arange(2000) // 2
    scan = jobs_of(lambda x: between(x, low, low + 1, 0).cumsum(1), spec((1001, 80), "uint8"))[-1]
    assert scan.box.folds
    assert not scan.tables.windows


def test_an_enlargement_keeps_its_two_passes_under_a_slice():
    jobs = jobs_of(lambda x: sk.resize(x, (2523, 95))[:, ::2], (1682, 63, 3))
    assert not any(job.schedule.by_pixel for job in jobs)


def test_a_band_has_enough_rows_to_share_the_indices_of_a_fused_take():
    rows, columns = np.zeros((16, 54, 640), np.int32), spec((256,), "int32")
    last = jobs_of(
        lambda x, low, high: between(sk.gather(x, rows, 1), low, high, 2),
        *((16, 27, 640), columns, columns),
    )[-1]
    assert last.box.bands
    assert [loop.step for loop in last.schedule.unrolled] == [8]


def test_a_phase_that_loads_by_lane_does_not_prefetch_narrower_memory():
    picks, columns = np.zeros((2000, 320), np.int32), spec((1280,), "int32")
    jobs = jobs_of(
        lambda x, low, high: sk.gather(between(x, low, high, 1), picks, 1),
        *((2000, 640), columns, columns),
    )
    assert jobs[0].box.bands
    assert not any(job.lookahead for job in jobs)


def test_a_fold_of_small_pixels_repeats_rows_to_fill_its_lanes():
    (job,) = jobs_of(lambda x: x.max(1), spec((17, 222, 3), "uint8"))
    assert [loop.step for loop in job.schedule.lanes] == [3, 4]


def test_a_crop_prefetches_its_later_rows_with_one_kernel_for_every_pitch():
    kernels = set()
    for pitch in 300, 301, 777:
        (job,) = jobs_of(lambda x: sk.quantize(x[:, :100], 0.1), (100_000, pitch))
        kernel, arguments, *_ = job.call(1, 1, lambda check: 0)
        assert arguments[kernel.operands[1].ahead.number] == 6 * pitch * 4
        kernels.add(kernel)
    assert len(kernels) == 1


def test_short_rows_that_an_index_picks_are_folded_side_by_side():
    def function(x, rows):
        return sk.take(x, rows, 0).max(0)

    x, rows = sample((500, 8), "float32"), np.arange(300 * 7).reshape(300, 7) * 13 % 500
    (job,) = jobs_of(function, x, rows)
    assert [loop.step for loop in job.schedule.unrolled] == [4]
    assert_same_bits(sk.jit(function)(x, rows), x[rows].max(0))


def test_long_rows_are_taken_before_a_product_puts_them_in_lanes():
    rows = np.arange(34) * 7 % 34
    product = jobs_of(lambda x, y: sk.dot(sk.take(x, rows, 1), y), (140, 34, 256), (256, 4))[-1]
    assert product.box.folds
    # With the take fused into it, it would shuffle its lanes out of planned windows.
    assert not product.tables.windows


@pytest.mark.parametrize(("takes", "width", "rows"), [(2, 8, [4]), (18, 8, []), (2, 48, [])])
def test_indexed_rows_go_one_by_one_if_they_are_wide_or_much_code(takes, width, rows):
    def function(x, index):
        return sum(x[(index + k) % 9] for k in range(takes)).max(0)

    job = jobs_of(function, (9, width), spec((20, 7), "int32"))[-1]
    assert [loop.step for loop in job.schedule.unrolled] == rows


def test_a_few_resampled_rows_are_divided_evenly_among_steps():
    jobs = jobs_of(
        lambda x: sk.resize(sk.take(x, np.arange(25) * 37 % 100, 2), (58, 104), axes=(0, 1)),
        (77, 138, 100),
    )
    assert [(loop.step, loop.trips) for loop in jobs[0].schedule.unrolled] == [(3, 2)]


def test_an_interpolation_is_stored_once_and_not_tap_by_tap():
    def function(x, low, high):
        weight = np.linspace(0, 1, 12, dtype=np.float32)
        blended = sk.take(x, low, 2) * (1 - weight) + sk.take(x, high, 2) * weight
        return sk.quantize(blended, 0.02, 3)

    columns = spec((12,), "int32")
    assert len(jobs_of(function, (837, 171, 8), columns, columns)) == 2


def test_a_resize_is_stored_before_it_is_transposed():
    *_, last = jobs_of(lambda x: sk.resize(x, (1806, 960), method="area").T, (1204, 640))
    assert last.schedule.transposes
    assert not last.tables.windows


def test_bands_are_given_up_between_ops_where_they_would_repeat_a_product():
    weights = sample((19, 4), "float32")
    product, *_ = jobs_of(
        lambda x: sk.resize(sk.dot(x, weights), (18, 133), method="area"), (43, 332, 19)
    )
    assert product.box.points == 43 * 332 * 4


def test_a_resize_keeps_its_own_bands_where_they_would_repeat_a_costly_source():
    logarithm, *resize = jobs_of(
        lambda x: sk.resize(np.log(abs(x) + 1), (284, 81), method="area", axes=(0, 1)),
        (378, 107, 19),
    )
    assert not logarithm.box.bands
    assert resize[0].box.band_count > 1


def test_a_whole_tensors_maximum_comes_before_the_bands():
    maximum, *rest = jobs_of(lambda x: sk.softmax(x / x.max()), (3000, 80))
    assert not maximum.box.bands
    assert any(job.box.band_count > 1 for job in rest)


def test_a_band_that_starts_where_a_table_says_still_picks_from_registers():
    x, picks = sample((215, 20, 64), "float32"), np.arange(128, dtype=np.int32) * 7 % 64

    def shrink(x):
        return sk.resize(x, (86, 8), method="nearest", axes=(0, 1))

    def function(x, picks):
        return shrink(sk.take(x, picks, 2))

    first = jobs_of(function, x.shape, sk.TensorSpec.of(picks))[0]
    assert first.box.band_starts
    assert any(each.op is Op.PICK for each in first.code.instructions)
    assert_same_bits(sk.jit(function)(x, picks), shrink(x[..., picks]))


def test_a_band_that_starts_where_a_table_says_has_the_panel_of_a_whole_tensor():
    (whole,) = jobs_of(np.tanh, (25, 60, 256))
    first = jobs_of(
        lambda x: sk.resize(np.tanh(x), (38, 90), method="nearest", axes=(0, 1)), (25, 60, 256)
    )[0]
    assert first.box.band_starts
    assert first.lanes == whole.lanes


def test_an_enlargement_into_planes_is_not_stored_first():
    def function(x):
        return sk.resize(x, (256, 256), axes=(0, 1)).transpose(2, 0, 1)

    _, last = jobs_of(function, (64, 64, 21))
    assert last.box.bands
    assert not last.schedule.transposes


def test_two_cuts_are_made_where_neither_pays_alone():
    jobs = jobs_of(lambda x: sk.resize(x, (66, 130), axes=(0, 1)).transpose(2, 0, 1), (33, 65, 80))
    assert [job.schedule.transposes for job in jobs] == [False, False, True]


def test_codes_are_picked_rather_than_the_floats_that_they_come_from():
    *_, picking = jobs_of(
        lambda x, picks: sk.gather(sk.quantize(x, 0.02, 3), picks, 1),
        *((3445, 64), spec((3445, 64), "int32")),
    )
    assert [each.type.itemsize for each in picking.code.instructions if each.op is Op.PICK] == [1]


def test_a_fold_in_strips_of_columns_prefetches_a_later_row_of_its_strip():
    weights = sample((8, 1), "float32")
    product = jobs_of(lambda x: sk.dot(x, weights).prod(0), (844, 194, 8))[0]
    assert costs.later_row_distance(product.box, product.schedule, 1) == 194 * 8 * 4


def test_what_a_short_row_broadcasts_is_computed_in_vectors_first():
    clipping, *_ = jobs_of(
        lambda x, y: sk.clip(x, 1, 100) + y, spec((100_000, 1), "uint8"), spec((16,), "uint8")
    )
    assert clipping.lanes == 64


def test_a_sum_of_columns_keeps_its_long_rows_before_a_concatenation():
    total, *_ = jobs_of(lambda x, y: sk.concat([x.sum(0), y], 1), (470, 40, 64), (40, 64))
    assert [dim.extent for dim in total.box.dims] == [40 * 64]


def test_bands_are_given_up_where_they_would_read_short_strips_of_columns():
    product, _ = jobs_of(lambda x, y: sk.dot(x, y).argmax(0), (556, 419, 4), (4, 4))
    assert not product.box.bands


def test_planes_are_taken_apart_once_and_not_in_a_pass_for_each():
    rows = np.arange(541) * 7 % 540  # It ends where it begins.
    planes, _ = jobs_of(lambda x: sk.take(x.transpose(2, 0, 1), rows, 1), (541, 283, 4))
    assert planes.schedule.transposes


def test_two_takes_of_most_rows_share_one_fold():
    rows = spec((13,), "int32")
    jobs = jobs_of(lambda x, a, b: between(x.argmax(0), a, b, 0), (585, 32, 64), rows, rows)
    assert sum(job.box.folds for job in jobs) == 1


def test_a_fold_before_a_transpose_reads_its_source_in_order():
    (job,) = jobs_of(lambda x: x.max(2).T, (600, 200, 64))
    assert [loop.strides[1] for loop in job.schedule.loops] == [64 * 4, 200 * 64 * 4]


def test_the_channels_of_a_frame_wait_for_their_windows_once():
    def shrunk(buffer):
        return sk.resize(sk.to_rgb(buffer, sk.Frame(720, 1280, "yuyv", "bt601")), (234, 416))

    assert len(jobs_of(shrunk, spec((720, 1280, 2), "uint8"))) == 1


def test_the_taps_of_a_resize_fill_each_others_gaps():
    def shrunk(buffer):
        return sk.resize(sk.to_rgb(buffer, sk.Frame(1080, 1920, "yuyv", "bt601")), (450, 800))

    assert len(traced(shrunk, spec((1080, 1920, 2), "uint8")).program_for(AVX2).jobs) == 1


def test_a_bilinear_resize_of_floats_keeps_a_vector_for_each_pixel_in_bands():
    resize, *_ = jobs_of(lambda x: sk.softmax(sk.resize(x, (224, 224))), (720, 1280, 3))
    assert resize.box.bands
    assert resize.schedule.by_pixel


def test_taken_columns_are_folded_side_by_side_and_not_one_by_one():
    columns = np.random.default_rng(0).integers(0, 256, 512)
    *_, largest = jobs_of(lambda x: sk.take(x, columns, 1).max(0), (685, 256))
    assert largest.schedule.lanes


def test_a_gather_by_a_gathered_index_is_split_where_the_first_can_pick():
    columns = np.random.default_rng(0).integers(0, 64, (23, 150, 64), np.int32)

    def twice(x, rows):
        return sk.gather(sk.gather(x, columns, axis=2), rows, axis=1)

    first, *_ = jobs_of(twice, spec((23, 150, 64), "uint8"), spec((23, 38, 64), "int32"))
    assert any(each.op is Op.PICK for each in first.code.instructions)


def test_a_concatenation_is_stored_where_a_resize_would_read_all_its_parts():
    def enlarged(x, y):
        return sk.resize(sk.concat([x, y], 0), (21707, 120), method="nearest")

    *_, resize = jobs_of(enlarged, spec((14470, 80), "uint8"), spec((1, 80), "uint8"))
    assert len(resize.tables.windows) == 1


def test_wide_windows_are_not_shuffled_across_a_transpose():
    def turned(x):
        return sk.resize(x, (42, 409), method="nearest", axes=(0, 1)).transpose(1, 0, 2)

    assert not jobs_of(turned, spec((56, 545, 8), "uint8"))[-1].tables.windows


def test_the_operands_of_a_folds_short_segment_count_for_its_steps_alone():
    def time_at(depth):
        factors = spec((4, depth), "int8"), spec((2000, depth), "int8")
        return estimate(traced(lambda a, b: sk.dot(a, b.T), *factors).program_for(NEON).jobs).total

    assert time_at(1023) < 1.3 * time_at(1024)


def test_a_fold_keeps_the_outputs_order_where_an_outer_loop_repeats_its_source():
    (job,) = jobs_of(
        lambda x, y: (x * y[:, None, None, None]).sum(-1).transpose(0, 2, 1), (90, 70, 64), (3,)
    )
    steps = [loop.strides[0] for loop in job.schedule.loops]
    assert steps == sorted(steps)


def test_a_sum_whose_rows_are_then_flipped_keeps_a_row_of_accumulators():
    x = sample((176, 205, 32), "int32")
    (job,) = jobs_of(lambda x: x.sum(0)[::-1], spec(x.shape, "int32"))
    assert job.schedule.style is Style.ROW
    assert_same_bits(sk.jit(lambda x: x.sum(0)[::-1])(x), x.sum(0)[::-1])


def quantized_rows(x, scales):
    return sk.quantize(x, scales, 3, axis=0)


@pytest.mark.parametrize("machine", [AVX512_VBMI, AVX2, NEON], ids=lambda machine: machine.name)
@pytest.mark.parametrize("row", [1, 64, 512])
def test_a_code_that_is_widened_at_once_is_never_narrowed(row, machine):
    def function(x):
        return sk.dequantize(quantized_rows(x, np.linspace(1, 2, 300, dtype="f4")), 0.5, 7)

    (job,) = traced(function, (300, row)).program_for(machine).jobs
    codes = Op.TO_INT8, Op.BLOCK_QUOTIENT_CODE, Op.QUOTIENT_CODE
    assert all(each.type.bits == 32 for each in job.code.instructions if each.op in codes)


@pytest.mark.parametrize(
    ("dtype", "zero_point"), [("int4", 3), ("int8", 31_000), ("uint8", -77), ("uint16", 900_001)]
)
@pytest.mark.parametrize("factor", [{"scale": 0.02}, {"multiplier": 50}, {"scale": [0.02] * 512}])
def test_a_widened_code_is_the_code(dtype, zero_point, factor):
    def codes(x):
        return sk.quantize(x, **factor, zero_point=zero_point, dtype=dtype, axis=1)

    def widened(code):
        return sk.cast(code, "float32") + sk.cast(code, "uint32").astype("float32")

    x = sample((4, 512), "float32")
    x[1:] = np.linspace(-4, 4, 512) * [[1], [200], [1]] - zero_point * 0.02
    assert_same_bits(sk.jit(lambda x: widened(codes(x)))(x), widened(codes(x)))


@pytest.mark.parametrize(
    ("dtype", "given"), [("int8", "int8"), ("uint8", "uint8"), ("int4", "int8")]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_widened_code_keeps_a_zero_point_that_is_a_chain_on_a_byte(dtype, given, sign):
    def widened(x, bytes):
        code = sk.quantize(x, 0.1, bytes.astype("int16") * sign, dtype=dtype, axis=0)
        return sk.cast(code, "int32")

    x = np.tile(np.linspace(-30, 30, 512, dtype="float32"), (256, 1))
    bytes = np.arange(256).astype(given)
    codes = np.rint(x / np.float32(0.1)) + bytes.astype("int32")[:, None] * sign
    ends = {"int8": (-128, 127), "uint8": (0, 255), "int4": (-8, 7)}[dtype]
    assert_same_bits(sk.jit(widened)(x, bytes), codes.clip(*ends).astype("int32"))


def test_fake_quantization_takes_a_byte_as_its_zero_point():
    def faked(x, zero_point):
        return sk.dequantize(sk.quantize(x, 0.1, zero_point, dtype="uint8"), 0.1, zero_point)

    x = sample((64, 2000), "float32")
    assert_same_bits(sk.jit(faked)(x, np.uint8(128)), faked(x, np.uint8(128)))


def test_a_costly_function_of_a_fresh_code_is_still_a_table():
    plan = traced(lambda x: np.log(sk.dequantize(sk.quantize(x, 0.1), 0.1, -200)), (300, 512))
    assert "a 256-entry table" in plan.explain()


def test_a_product_is_stored_before_a_transpose_that_would_spill_its_accumulators():
    plan = traced(lambda x, w: sk.dot(x, w).transpose(2, 1, 0), (333, 36, 19), (19, 16))
    assert [job.box.folds for job in plan.program_for(AVX2).jobs] == [True, False]


def blended_rows(x, count, axis):
    low = np.linspace(0, x.shape[axis] - 2, count).astype("int32")
    weight = np.linspace(0, 1, count, dtype="float32")[:, None]
    return sk.take(x, low, axis) * (1 - weight) + sk.take(x, low + 1, axis) * weight


SHUFFLED = np.random.default_rng(0).permutation(40_000).astype("int32")


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: blended_rows(x, 290, 1).argmax(2), [(36, 193, 19)]),
        (lambda x: sk.take(blended_rows(x, 40_000, 0), SHUFFLED, 0), [(27_000, 19)]),
        (lambda x, y, z: sk.concat([x, y], 1)[:, None] + z, [(150_000, 3), (150_000, 3), (3, 1)]),
        (lambda x: sk.quantize(x, 0.02).sum(1), [(80_000, 4)]),
        (lambda x: np.tanh(x).sum(1), [(32_000, 19)]),
        (lambda x, columns: sk.take(x, columns, 1).T, [(34_000, 19), spec((38,), "int32")]),
    ],
    ids=[
        "windows in an argmax",
        "an index at an index",
        "stores of twelve bytes",
        "floats that are split before they become codes",
        "a long chain in a fold",
        "columns of a large source",
    ],
)
def test_a_half_is_stored_where_fusing_would_slow_it(function, shapes):
    assert any(each.intermediates for each in traced(function, *shapes).program_for(AVX2).passes)


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: sk.take(np.sqrt(abs(x)) / (x + 9), SHUFFLED[:2200] % 1100, 0), [(1100, 640)]),
        (lambda x: np.tanh(sk.quantize(x, 0.02).astype("float32")), [(500, 2000)]),
        (
            lambda x, rows: sk.gather(x, rows, 1).transpose(1, 2, 0),
            [(55, 32, 640), spec((55, 8, 640), "int32")],
        ),
    ],
    ids=[
        "a division that an index repeats",
        "a table that would wait for its code",
        "rows that would evict each other",
    ],
)
def test_a_half_has_a_kernel_of_its_own(function, inputs):
    assert len(traced(function, *inputs).program_for(AVX2).jobs) > 1


def test_bands_do_not_cut_a_large_output_into_strips_of_columns():
    plan = traced(lambda x: sk.take(sk.clip(x, 1, 9), SHUFFLED[:832] % 416, 0), (416, 876, 4))
    assert all(job.box.band_count == 1 for job in plan.program_for(AVX2).jobs)


def test_a_scale_that_stays_the_same_along_a_fold_is_known_to():
    plan = traced(lambda x, scales: quantized_rows(x, scales).max(1), (10, 100, 80), (10,))
    job = plan.program_for(AVX2).jobs[-1]
    (run,) = job.kernel.schedule.segments[0].runs
    assert [job.box.reduced[0][0].strides[k] == 0 for k in job.box.in_memory] == [
        run.loop.strides[k] == 0 for k in job.box.in_memory
    ]


def test_a_long_chain_on_indexed_rows_goes_in_step():
    plan = traced(lambda x, i: sk.sigmoid(sk.take(x, i, 0)), (20, 4096), spec((30,), "int32"))
    assert plan.program_for(AVX2).jobs[-1].schedule.in_step
