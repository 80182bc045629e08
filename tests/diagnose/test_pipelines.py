import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ops import cast, concat, pack, reshape
from tests.diagnose.planting import (
    dequant_plan,
    dump_and_golden,
    floats_and_golden,
    names,
    quant_plan,
    spec,
)

SIZE = 8 * 12 * 32
OUTERMOST = sk.MlaCBlocked(tile_shape=(4, 6, 16))
INNERMOST = sk.MlaCBlocked(tile_shape=(4, 6, 16), channel_tiles="innermost")
FLOATS = spec(dtype="float32")


def two_heads(*more_steps, outputs=("a", "b")):
    steps = [
        sk.Step(dequant_plan(spec(OUTERMOST, offset_bytes=offset)), reads=["raw"], writes=name)
        for name, offset in (("a", 0), ("b", SIZE))
    ]
    raw = spec(dtype="uint8", shape=(2 * SIZE,))
    return sk.Pipeline(inputs={"raw": raw}, steps=[*steps, *more_steps], outputs=list(outputs))


def test_each_output_gets_its_own_suspect():
    first, a = dump_and_golden(spec(INNERMOST))
    second, b = dump_and_golden(spec(OUTERMOST), scale=0.25, zero_point=-7)
    raw = np.concatenate([first, second])
    result = sk.compare(two_heads(), raw, {"a": a, "b": b})
    found = {suspect.output: suspect.names for suspect in result.suspects}
    assert found == {"a": ("channel_tile_order",), "b": ("zero_point_sign",)}
    assert result.corrected_mismatches == 0
    fixed = result.corrected.run(raw)
    np.testing.assert_array_equal([fixed["a"], fixed["b"]], [a, b])


def test_golden_values_for_some_outputs_suffice():
    dump, golden = dump_and_golden(spec(OUTERMOST))
    result = sk.compare(two_heads(), {"raw": np.concatenate([0 * dump, dump])}, {"b": golden})
    assert result.ok
    assert list(result.outputs) == ["b"]


def test_heads_that_are_joined_and_reshaped():
    join = concat.Plan(inputs=(FLOATS, FLOATS), params=concat.Params(axis=0))
    flatten = reshape.Plan(input=join.output, params=reshape.Params(shape=(192, 32)))
    pipeline = two_heads(
        sk.Step(join, reads=["a", "b"], writes="both"),
        sk.Step(flatten, reads=["both"], writes="rows"),
        outputs=["rows"],
    )
    dumps, goldens = zip(*(dump_and_golden(spec(INNERMOST), seed) for seed in (0, 1)))
    golden = np.reshape(goldens, (192, 32))
    result = sk.compare(pipeline, np.concatenate(dumps), golden + np.float32(0.1))
    assert names(result) == [("channel_tile_order",)]
    np.testing.assert_array_equal(result.corrected.run(np.concatenate(dumps))["rows"], golden)


def test_signedness_through_a_separate_detess_step():
    steps = [
        sk.Step(cast.Plan(input=spec(OUTERMOST), output=spec()), reads=["x"], writes="codes"),
        sk.Step(dequant_plan(spec()), reads=["codes"], writes="y"),
    ]
    pipeline = sk.Pipeline(inputs={"x": spec(OUTERMOST)}, steps=steps, outputs=["y"])
    dump, golden = dump_and_golden(spec(OUTERMOST, dtype="uint8"))
    result = sk.compare(pipeline, dump, golden)
    assert names(result) == [("signedness",)]
    np.testing.assert_array_equal(result.corrected.run(dump)["y"], golden)


def test_packed_inputs_are_compared_one_by_one():
    tiled = spec(OUTERMOST)
    steps = [sk.Step(quant_plan(tiled), reads=[name], writes=f"q{name}") for name in "xy"]
    steps.append(sk.Step(pack.Plan(inputs=(tiled, tiled)), reads=["qx", "qy"], writes="mla"))
    pipeline = sk.Pipeline(inputs={"x": FLOATS, "y": FLOATS}, steps=steps, outputs=["mla"])
    x, first = floats_and_golden(tiled)
    golden = np.concatenate([first, floats_and_golden(spec(INNERMOST))[1]])
    result = sk.compare(pipeline, [x, x], golden)
    assert result.outputs["qx"].exact == SIZE
    assert [(each.output, each.names) for each in result.suspects] == [
        ("qy", ("channel_tile_order",))
    ]
    np.testing.assert_array_equal(result.corrected.run(x, x)["mla"], golden)


@pytest.mark.parametrize(
    ("traced", "plain"),
    [
        (lambda y: sk.sigmoid(y), lambda y: 1 / (1 + np.exp(-y.astype(np.float64)))),
        (lambda y: sk.argmax(y, axis=-1), lambda y: y.argmax(axis=-1)),
    ],
    ids=["sigmoid", "argmax"],
)
def test_a_layout_is_found_behind_a_function(traced, plain):
    plan = dequant_plan(spec(OUTERMOST), scale=0.03125)
    pipeline = sk.jit(lambda raw: traced(plan.run(raw))).plan(plan.input)
    dump, values = dump_and_golden(spec(INNERMOST), scale=0.03125)
    result = sk.compare(pipeline, dump, plain(values))
    assert names(result) == [("channel_tile_order",)]
    assert result.corrected_mismatches == 0
