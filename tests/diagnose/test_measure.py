import ml_dtypes
import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ops import cast
from tests.diagnose.planting import codes, dequant_plan, dump_and_golden, quant_plan, spec
from tests.reference import arithmetic

FOUR = spec(shape=(4,))


def counts(result):
    (output,) = result.outputs.values()
    return output.exact, output.rounded, output.ties, output.mismatches


def test_errors_are_in_each_channels_own_steps():
    plan = dequant_plan(spec(shape=(2, 2)), scale=[0.5, 8.0], axis=1)
    result = sk.compare(plan, np.int8([[1, 1], [2, 2]]), np.float32([[0.5, 10], [4, 8]]))
    output = result.outputs["output"]
    np.testing.assert_array_equal(output.errors, [[0, 0.25], [6, 1]])
    assert counts(result) == (1, 1, 0, 2)
    assert (output.max_steps, output.mean_steps, output.worst) == (6, 7.25 / 4, (1, 0))
    assert "worst at [1, 0]: got 1, golden 4" in str(result)


@pytest.mark.parametrize("dtype", ["int8", "int4", "float8_e4m3fn"])
def test_values_before_quantization_match(dtype):
    x = np.random.default_rng(0).uniform(-2, 2, (8, 8)).astype(np.float32)
    tensor = spec(dtype=dtype, shape=x.shape).unpacked()
    result = sk.compare(dequant_plan(tensor, scale=0.3), arithmetic.quant(x, 0.3, dtype=dtype), x)
    assert counts(result) == (0, 64, 0, 0)
    assert 0.4 < result.outputs["output"].max_steps <= 0.5


def test_the_last_bit_counts_only_at_tolerance_zero():
    dump = codes(spec())
    plan, divided = dequant_plan(spec(), scale=1 / 3), arithmetic.dequant(dump, divisor=3)
    differing = np.count_nonzero(divided != arithmetic.dequant(dump, 1 / 3))
    assert counts(sk.compare(plan, dump, divided))[1:] == (differing, 0, 0)
    assert (
        sk.compare(plan, dump, divided, tolerance=0, search_seconds=0).mismatches == differing > 0
    )


def test_ties_are_told_from_faults_of_the_same_size():
    plan, x = quant_plan(FOUR, scale=1.0), np.float32([0.5, 2.5, 4.2, 6.0])
    tied = sk.compare(plan, x, np.int8([1, 3, 4, 6]))
    assert tied.ok
    assert counts(tied) == (2, 0, 2, 0)
    assert counts(sk.compare(plan, x, np.int8([1, 3, 3, 7]))) == (0, 0, 2, 2)
    assert counts(sk.compare(plan, x, np.int8([-1, 1, 4, 6]))) == (2, 0, 0, 2)
    assert counts(sk.compare(plan, x, np.int8([1, 3, 3, 7]), tolerance=1)) == (0, 4, 0, 0)


def test_a_reciprocal_gives_only_ties():
    x = np.float32([-1.65, 1.65, 2.25, -2.25])
    assert counts(sk.compare(quant_plan(FOUR, scale=0.3), x, np.int8([-6, 6, 8, -8]))) == (
        0,
        0,
        4,
        0,
    )


def test_ties_and_truncation_in_a_cast():
    plan = cast.Plan(input=spec(dtype="float32", shape=(2,)), output=spec(None, "bfloat16", (2,)))
    x = np.float32([1 + 2**-8, 1 + 3 * 2**-9])
    golden = np.float32([1 + 2**-7, 1]).astype(ml_dtypes.bfloat16)
    assert counts(sk.compare(plan, x, golden)) == (0, 0, 1, 1)


def test_nan_and_infinity_match_only_themselves():
    floats = spec(dtype="float32", shape=(4,))
    plan, x = cast.Plan(input=floats, output=floats), np.float32([np.nan, np.inf, np.inf, 1])
    assert counts(sk.compare(plan, x, x)) == (4, 0, 0, 0)
    result = sk.compare(plan, x, np.float32([0, -np.inf, 3e38, np.nan]))
    assert (result.mismatches, result.outputs["output"].max_steps) == (4, np.inf)


def test_the_low_bit_of_a_large_integer_counts():
    wide = spec(dtype="int64", shape=(2,))
    x = np.int64([2**62, -5])
    assert counts(sk.compare(cast.Plan(input=wide, output=wide), x, x + np.int64([1, 0]))) == (
        1,
        0,
        0,
        1,
    )


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_tensors(shape):
    plan, dump = dequant_plan(spec(shape=shape)), np.full(shape, 11, np.int8)
    assert sk.compare(plan, dump, np.ones(shape, np.float32)).ok
    assert sk.compare(plan, dump, np.full(shape, 30, np.float32)).mismatches == dump.size


def test_one_scale_that_wipes_out_scores_gets_a_note():
    x, params = np.float32([320, 0.9, 0.6, 0.3]), {"scale": 2.5, "zero_point": -128}
    stored = np.int8([0, -128, -128, -128])
    for result in (
        sk.compare(quant_plan(FOUR, **params), x, stored),
        sk.compare(dequant_plan(FOUR, **params), stored, x),
    ):
        assert result.ok
        assert "3 of 4 nonzero values are under half a step" in str(result)
    assert sk.compare(dequant_plan(spec()), *dump_and_golden(spec())).outputs["output"].notes == ()


@pytest.mark.parametrize("zero_point", [6, 8])
def test_a_zero_point_off_by_one_is_not_called_rounding(zero_point):
    dump, golden = dump_and_golden(spec(), scale=0.25, zero_point=zero_point)
    result = sk.compare(dequant_plan(spec(), scale=0.25, zero_point=7), dump, golden)
    assert result.mismatches == golden.size
    assert "check the zero point" in str(result)
    assert "tolerance of 1" not in str(result)


def test_some_elements_one_step_off_are_called_rounding():
    dump, golden = dump_and_golden(spec())
    golden[..., ::4] += 0.25
    golden[..., 1::4] -= 0.25
    (note,) = sk.compare(dequant_plan(spec()), dump, golden).outputs["output"].notes
    assert "rounding differently" in note


GOOD = np.zeros(4, np.float32)


@pytest.mark.parametrize(
    ("inputs", "against", "options", "field", "words"),
    [
        (bytes(3), GOOD, {}, "inputs.input", "3 bytes were given"),
        (bytes(4), np.zeros(5, np.float32), {}, "against.output", "20 bytes were given"),
        (np.zeros(4), GOOD, {}, "inputs.input", "float64"),
        ("dump.bin", GOOD, {}, "inputs.input", "got str"),
        (bytes(4), GOOD.astype(">f4"), {}, "against.output", "big-endian"),
        (bytes(4), {"y": GOOD}, {}, "against", "['output']"),
        ([bytes(4), bytes(4)], GOOD, {}, "inputs", "got 2"),
        (bytes(4), GOOD, {"tolerance": float("nan")}, "tolerance", "finite"),
    ],
)
def test_bad_arguments(inputs, against, options, field, words):
    with pytest.raises(sk.KernelError) as caught:
        sk.compare(dequant_plan(FOUR, scale=1.0), inputs, against, **options)
    assert caught.value.field == field
    assert words in caught.value.message
