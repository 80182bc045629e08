import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ops import cast
from tests.diagnose.planting import (
    PARAMS,
    codes,
    dequant_plan,
    dump_and_golden,
    floats_and_golden,
    names,
    quant_plan,
    run_saved,
    spec,
)
from tests.reference import arithmetic, layouts


def blocked(order, axes="NHWC", **fields):
    return sk.Blocked(axes=axes, order=order, **fields)


def cblock(*tile, **fields):
    return sk.MlaCBlocked(tile_shape=tile, **fields)


def compact(*tile):
    return sk.MlaTiled(axes=(-1, 1, 2, 3), tile_shape=(1, *tile), channels="compact")


def rows(pitch):
    return sk.Strided(strides_bytes=(96 * pitch, 12 * pitch, pitch, 1))


NARROW = {"shape": (1, 8, 12, 24)}
PLANAR = {"shape": (1, 20, 6, 6)}
IMAGE = {"shape": (1, 40, 50, 3)}
# The suspect, the spec that the user wrote, and the true one.
STORAGE_FAULTS = {
    "uint8 as int8": ("signedness", spec(), spec(dtype="uint8")),
    "NCHW as NHWC": ("axis_order", spec(), spec(blocked("NCHW"))),
    "NHWC as NCHW": ("axis_order", spec(**PLANAR), spec(blocked("NHWC", "NCHW"), **PLANAR)),
    "forgotten pitch": ("row_pitch", spec(**NARROW), spec(rows(32), **NARROW)),
    "shorter pitch": ("row_pitch", spec(rows(32), **NARROW), spec(rows(28), **NARROW)),
    "longer pitch": ("row_pitch", spec(rows(28), **NARROW), spec(rows(32), **NARROW)),
    "pitch on another axis": (
        "row_pitch",
        spec(rows(32), **NARROW),
        spec(sk.Strided(strides_bytes=(2560, 320, 24, 1)), **NARROW),
    ),
    "two padded axes": (
        "row_pitch",
        spec(shape=(1, 13, 13, 255)),
        spec(sk.Strided(strides_bytes=(53248, 4096, 256, 1)), shape=(1, 13, 13, 255)),
    ),
    "forgotten block": ("channel_block", spec(), spec(blocked("NCHW16c"))),
    "other block": ("channel_block", spec(blocked("NCHW8c")), spec(blocked("NCHW16c"))),
    "compact as cblock": ("channel_block", spec(cblock(2, 12, 32)), spec(compact(2, 12, 32))),
    "other tile": ("tile_shape", spec(cblock(2, 12, 32)), spec(cblock(4, 6, 32))),
    "other tile, clipped": (
        "tile_shape",
        spec(compact(16, 32, 3), **IMAGE),
        spec(compact(40, 16, 3), **IMAGE),
    ),
    "other tile order": (
        "channel_tile_order",
        spec(cblock(4, 6, 16)),
        spec(cblock(4, 6, 16, channel_tiles="innermost")),
    ),
    "planes in each cell": (
        "byte_planes",
        spec(dtype="int16"),
        spec(compact(8, 12, 32), dtype="int16"),
    ),
}


@pytest.mark.parametrize("fault", STORAGE_FAULTS)
def test_a_fault_in_the_dump_is_found_and_corrected(fault):
    suspect, claimed, true = STORAGE_FAULTS[fault]
    dump, golden = dump_and_golden(true)
    result = sk.compare(dequant_plan(claimed), dump, golden)
    assert not result.ok
    assert names(result) == [(suspect,)]
    assert result.suspects[0].mismatches == result.corrected_mismatches == 0
    np.testing.assert_array_equal(run_saved(result.corrected, dump), golden)


@pytest.mark.parametrize(
    "fault", ["uint8 as int8", "NCHW as NHWC", "forgotten pitch", "other block", "other tile order"]
)
def test_a_fault_in_quantized_golden_bytes_is_found_and_corrected(fault):
    suspect, claimed, true = STORAGE_FAULTS[fault]
    x, golden = floats_and_golden(true)
    result = sk.compare(quant_plan(claimed), x, golden.tobytes())
    assert names(result) == [(suspect,)]
    out = np.zeros_like(golden)
    result.corrected.run(x, out=out)
    np.testing.assert_array_equal(out, golden)


def test_two_padded_axes_are_found_in_a_dump_of_the_whole_aligned_shape():
    dump = codes(spec(shape=(1, 13, 16, 256)))
    golden = arithmetic.dequant(dump[:, :, :13, :255], **PARAMS)
    result = sk.compare(dequant_plan(spec(shape=golden.shape)), dump.tobytes(), golden)
    assert names(result) == [("row_pitch",)]
    assert result.corrected.input.strides[1:] == (4096, 256, 1)
    np.testing.assert_array_equal(run_saved(result.corrected, dump), golden)


@pytest.mark.parametrize("frames", [2, 3])
@pytest.mark.parametrize(
    ("form", "words"),
    [(np.asarray, "frames of"), (np.ravel, "one frame's"), (np.ndarray.tobytes, "bytes were")],
)
def test_several_golden_frames_do_not_pass_for_padding(frames, form, words):
    dump = codes(spec(shape=(frames, *NARROW["shape"])))
    golden = form(arithmetic.dequant(dump, **PARAMS))
    with pytest.raises(sk.KernelError, match=words) as caught:
        sk.compare(dequant_plan(spec(rows(32), **NARROW)), dump.tobytes(), golden)
    assert caught.value.field == "against.output"


def test_golden_padding_as_long_as_a_frame_is_still_found():
    x, golden = floats_and_golden(spec(rows(48), **NARROW))
    result = sk.compare(quant_plan(spec(**NARROW)), x, golden.tobytes() + bytes(24))
    assert result.corrected.output.strides[1:] == (576, 48, 1)


SCALES = np.linspace(0.1, 0.8, 8, dtype=np.float32)
BLOCK_SCALES = np.linspace(0.1, 1.6, 16, dtype=np.float32).reshape(8, 2)
PARAM_FAULTS = [
    ("zero_point_sign", PARAMS, {"scale": 0.25, "zero_point": -7}),
    ("inverted_scale", {"scale": 4.0, "zero_point": 7}, PARAMS),
    ("wrong_axis", {"scale": SCALES, "axis": -1}, {"scale": SCALES, "axis": 0}),
    (
        "wrong_axis",
        {"scale": BLOCK_SCALES, "axis": 1, "block_size": 4},
        {"scale": BLOCK_SCALES.T, "axis": 0, "block_size": 4},
    ),
]


@pytest.mark.parametrize(("suspect", "claimed", "true"), PARAM_FAULTS)
def test_a_fault_in_the_parameters_is_found_in_both_directions(suspect, claimed, true):
    square = spec(shape=(8, 8))
    dump, golden = dump_and_golden(square, **true)
    result = sk.compare(dequant_plan(square, **claimed), dump, golden)
    assert names(result) == [(suspect,)]
    np.testing.assert_array_equal(run_saved(result.corrected, dump), golden)

    x, golden = floats_and_golden(square, **true)
    result = sk.compare(quant_plan(square, **claimed), x, golden)
    assert names(result) == [(suspect,)]
    assert result.corrected.run(x).tobytes() == golden.tobytes()


def test_signedness_may_move_the_zero_point():
    dump, golden = dump_and_golden(spec(dtype="uint8"), scale=0.25, zero_point=135)
    result = sk.compare(dequant_plan(spec()), dump, golden)
    assert result.corrected == dequant_plan(spec(dtype="uint8"), scale=0.25, zero_point=135)


def test_truncation_is_told_from_rounding():
    x, golden = floats_and_golden(spec(), rounding="toward_zero", **PARAMS)
    result = sk.compare(quant_plan(spec()), x, golden)
    assert names(result) == [("rounding",)]
    assert result.corrected.params.rounding == "toward_zero"


def swapped_nibbles(raw):
    return (raw << 4) | (raw >> 4)


@pytest.mark.parametrize("shape", [(6, 10), (7, 9)])
def test_nibble_order_in_a_dump(shape):
    packed = spec(dtype="int4", shape=shape)
    dump, golden = dump_and_golden(packed)
    result = sk.compare(dequant_plan(packed), swapped_nibbles(dump), golden)
    assert names(result) == [("nibble_order",)]
    np.testing.assert_array_equal(run_saved(result.corrected, swapped_nibbles(dump)), golden)


def test_nibble_order_in_golden_bytes():
    packed = spec(dtype="int4", shape=(6, 10))
    x, golden = floats_and_golden(packed, scale=2.0)
    result = sk.compare(quant_plan(packed, scale=2.0), x, swapped_nibbles(golden))
    assert names(result) == [("nibble_order",)]
    np.testing.assert_array_equal(run_saved(result.corrected, x), swapped_nibbles(golden))


def test_tiles_without_byte_planes():
    tiled = spec(cblock(4, 6, 32), dtype="bfloat16")
    values = codes(tiled)
    dump = layouts.to_storage(tiled, values).reshape(-1, 2, 16).transpose(0, 2, 1).ravel()
    plan = cast.Plan(input=tiled, output=spec(dtype="float32"))
    result = sk.compare(plan, dump, values.astype(np.float32))
    assert names(result) == [("byte_planes",)]
    np.testing.assert_array_equal(run_saved(result.corrected, dump), values.astype(np.float32))


@pytest.mark.parametrize(
    ("suspect", "damage"),
    [("byte_planes", lambda pairs: pairs.T), ("byte_order", lambda pairs: pairs[:, ::-1])],
)
def test_other_orders_of_bytes(suspect, damage):
    dump, golden = dump_and_golden(spec(dtype="int16"))
    dump = damage(dump.reshape(-1, 2)).ravel()
    result = sk.compare(dequant_plan(spec(dtype="int16")), dump, golden)
    assert names(result) == [(suspect,)]
    np.testing.assert_array_equal(run_saved(result.corrected, dump), golden)


def test_golden_values_saved_channels_first():
    dump, golden = dump_and_golden(spec())
    result = sk.compare(dequant_plan(spec()), dump, golden.transpose(0, 3, 1, 2))
    assert names(result) == [("axis_order",)]
    assert result.corrected.output.layout == blocked("NCHW")


def test_two_faults_at_once():
    dump, golden = dump_and_golden(spec(blocked("NCHW"), dtype="uint8"))
    result = sk.compare(dequant_plan(spec()), dump, golden)
    assert names(result) == [("axis_order", "signedness")]
    np.testing.assert_array_equal(run_saved(result.corrected, dump), golden)


@pytest.mark.parametrize("steps_of_noise", [0.2, 2.0])
def test_a_suspect_is_reported_with_the_mismatches_it_leaves(steps_of_noise):
    dump, exact = dump_and_golden(spec(blocked("NCHW")))
    noise = np.random.default_rng(2).normal(0, steps_of_noise, exact.shape)
    noise[abs(abs(noise) - 0.5) < 0.01] = 0
    result = sk.compare(dequant_plan(spec()), dump, exact + 0.25 * noise)
    assert names(result) == [("axis_order",)]
    assert result.suspects[0].mismatches == np.count_nonzero(abs(noise) > 0.5) > 0


@pytest.mark.parametrize("claimed", [spec(), spec(cblock(4, 6, 16)), spec(dtype="int4")])
def test_a_right_spec_and_noise_get_no_suspect(claimed):
    plan = dequant_plan(claimed)
    dump, golden = dump_and_golden(claimed)
    right = sk.compare(plan, dump, golden)
    assert right.ok
    assert (right.suspects, right.corrected) == ((), None)

    random = np.random.default_rng(3)
    other_frame = dump_and_golden(claimed, seed=1)[1]
    for noise in (other_frame, random.normal(0, 0.01, golden.shape)):
        result = sk.compare(plan, dump, noise)
        assert not result.ok
        assert (result.suspects, result.corrected) == ((), None)
        assert "no suspect fits" in str(result)


def test_a_few_damaged_bytes_get_no_suspect():
    dump, golden = dump_and_golden(spec())
    dump[[5, 700]] ^= 0x40
    result = sk.compare(dequant_plan(spec()), dump, golden)
    assert (result.mismatches, result.suspects) == (2, ())


def test_an_unwritten_golden_buffer_is_not_taken_for_an_inverted_scale():
    x = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
    result = sk.compare(quant_plan(spec(shape=(8, 8)), scale=0.02), x, bytes(64))
    assert result.suspects == ()
    assert "every golden value is 0" in str(result)


def test_a_search_that_is_cut_short_says_so():
    dump, golden = dump_and_golden(spec(blocked("NCHW")))
    result = sk.compare(dequant_plan(spec()), dump, golden, search_seconds=0)
    assert result.suspects == ()
    assert "ran out of time" in str(result)


def test_field_case_of_unsigned_codes_read_as_signed():
    plan = dequant_plan(spec(shape=(3,)), scale=0.5, zero_point=190)
    dump = np.uint8([200, 130, 5])
    result = sk.compare(plan, dump, arithmetic.dequant(dump, 0.5, 190))
    assert result.corrected == dequant_plan(
        spec(dtype="uint8", shape=(3,)), scale=0.5, zero_point=190
    )


def test_unsigned_zero_points_are_negated_without_wrapping():
    square, zero_points = spec(shape=(8, 8)), np.arange(8, dtype=np.uint8)
    dump, golden = dump_and_golden(square, scale=0.25, zero_point=-np.arange(8), axis=0)
    plan = dequant_plan(square, scale=0.25, zero_point=zero_points, axis=0)
    assert sk.compare(plan, dump, golden).corrected.params.zero_point.tolist() == [
        *range(0, -8, -1)
    ]


def test_parameters_that_are_inputs():
    square, zero_points = spec(shape=(8, 8)), np.arange(8, dtype=np.int8)
    given = {"scale": sk.TensorSpec.of(SCALES), "zero_point": sk.TensorSpec.of(zero_points)}
    dump, golden = dump_and_golden(square, scale=SCALES, zero_point=zero_points, axis=0)
    inputs, off = [dump, SCALES, zero_points], golden + SCALES[:, None] / 4
    right = sk.compare(dequant_plan(square, axis=0, **given), inputs, off)
    np.testing.assert_allclose(right.outputs["output"].errors, 0.25, atol=1e-3)
    assert names(sk.compare(dequant_plan(square, axis=1, **given), inputs, off)) == [
        ("wrong_axis",)
    ]


@pytest.mark.parametrize("zero_point", [0, 5])
def test_a_header(zero_point):
    values = np.random.default_rng(0).integers(-128, 128, (20, 20, 24), np.int8)
    plan = sk.ops.dequant.Plan(input=sk.TensorSpec.of(values), params={"scale": 0.5})
    dump, golden = b"h" * 64 + values.tobytes(), (values.astype(np.float32) - zero_point) / 2
    result = sk.compare(plan, dump, golden)
    assert "header" in result.suspects[0].names
    assert np.array_equal(result.corrected.run(dump), golden)
