"""Fusion saves passes, never changes a bit, and never repeats expensive work."""

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ops import dequant, quant
from tests.functions.samples import indices, sample
from tests.harness import intermediates
from tests.reference import arithmetic, assert_same_bits
from tests.reference.dtypes import every_code
from tests.reference.guard import guarded
from tests.reference.layouts import to_storage
from tests.trace.support import assert_jit_changes_nothing, pipeline_of

X, Y = sample((40, 48)), sample((40, 48), seed=1)
ROWS = indices(5, 40)

ONE_PASS = {
    "nested_maps": lambda x, y: sk.sigmoid(abs(x) * 2 + 1),
    "several_inputs": lambda x, y: (x + y) * (x - y),
    "strided_producer": lambda x, y: (x * y)[::2, 1::3] + 1,
    "read_through_views": lambda x, y: x.T[::-1] + y.reshape(48, 40),
    "shared_view": lambda x, y: (sk.max(x.T, 0), x.T + 1),
    "shared_broadcast": lambda x, y: (
        x + sk.broadcast(y[0], (40, 48)),
        x * sk.broadcast(y[0], (40, 48)),
    ),
    "map_into_reduction": lambda x, y: sk.sum(x * y, 1),
    "map_into_scan": lambda x, y: sk.cummax(x * y, 1),
    "bias_epilogue": lambda x, y: sk.sum(x, 1) * 2 + y[:, 0],
    "dot_epilogue": lambda x, y: sk.dot(x, y.reshape(48, 40)) + y[:, 0],
    "transposed_write": lambda x, y: (x + y).T,
    "split_producer": lambda x, y: sk.max((x + y).reshape(40, 6, 8), 2),
    "maps_into_concat": lambda x, y: sk.concat([x + 1, y * 2], 1),
    "map_into_pad": lambda x, y: sk.pad(x * y, 1),
    "take_into_map": lambda x, y: sk.take(x, ROWS, 0) * 2,
    "round_trip": lambda x, y: sk.dequantize(sk.quantize(x, 0.02, 3), 0.02, 3),
    "narrow_middle": lambda x, y: sk.cast(sk.cast(x, "bfloat16"), "float32") + y,
    "dead_steps": lambda x, y: (sk.softmax(y), x + 1)[1],
}


def shared_producer(x, y):
    totals = sk.sum(x, 1)
    return totals + 1, totals * 2


def sharing_behind_a_reshape(x, y):
    totals = sk.sum(x, 1)
    return totals + 1, totals.reshape(5, 8) * 2


KEPT_APART = {
    "transposed_operand_of_dot": lambda x, y: sk.dot(x, y.T),
    "expensive_map_into_dot": lambda x, y: sk.dot(sk.sigmoid(x), y.T),
    "expensive_map_broadcast": lambda x, y: sk.sigmoid(x)[:, None] + y,
    "reduction_broadcast": lambda x, y: x - sk.sum(x, 0),
    "reduction_into_dot": lambda x, y: sk.dot(sk.sum(x, 0)[None], y.T),
    "scan_into_transposed_scan": lambda x, y: sk.cumsum(sk.cumsum(x, 0), 1),
    "shared_producer": shared_producer,
    "sharing_behind_a_reshape": sharing_behind_a_reshape,
}


@pytest.mark.parametrize("function", ONE_PASS.values(), ids=ONE_PASS)
def test_fusion_that_must_happen(function):
    assert intermediates(pipeline_of(function, X, Y)) == []
    assert_jit_changes_nothing(function, guarded(X, "before"), guarded(Y, "after"))


@pytest.mark.parametrize("function", KEPT_APART.values(), ids=KEPT_APART)
def test_fusion_that_must_not_happen(function):
    assert intermediates(pipeline_of(function, X, Y))
    assert_jit_changes_nothing(function, X, Y)


def test_common_steps_are_computed_once():
    def once(x):
        totals = sk.cumsum(x, 0)
        return totals + totals[::-1]

    def twice(x):
        return sk.cumsum(x, 0) + sk.cumsum(x, 0)[::-1]

    assert pipeline_of(twice, X).workspace_bytes == pipeline_of(once, X).workspace_bytes


def test_steps_that_differ_in_one_parameter_are_not_common():
    def function(x):
        scans = [sk.cumsum(x, 0), sk.cumsum(x, 0, reverse=True), sk.cumsum(x, 1)]
        return *scans, sk.pad(x, 1, value=0.0), sk.pad(x, 1, value=-0.0), x * Y, x * -Y

    assert_jit_changes_nothing(function, X)


def test_workspace_is_reused_along_a_chain():
    def chain(x):
        for step in range(10):
            x = sk.cummax(x, step % 2)
        return x

    assert pipeline_of(chain, X).workspace_bytes <= 2 * X.nbytes


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: sk.pad(x, 1, value=2) * 3 + 1, id="map_reaches_the_padding"),
        pytest.param(lambda x: sk.pad(x * 3 + 1, 1, value=2), id="map_spares_the_padding"),
        pytest.param(lambda x: sk.sum(sk.concat([x, x[:, :5]], 1), 1), id="sum_across_parts"),
        pytest.param(lambda x: sk.argmax(sk.concat([x, x], 1), 1), id="argmax_across_parts"),
        pytest.param(lambda x: sk.argmax(x[:, ::-1].T > 0), id="argmax_of_views"),
        pytest.param(lambda x: sk.sum(x.T), id="sum_of_a_transpose"),
        pytest.param(lambda x: sk.cumsum(x[::-1] * 2, 0)[3:], id="slice_of_a_scan"),
        pytest.param(lambda x: sk.gather(x, sk.argmax(x, 1, keepdims=True), 1), id="own_index"),
    ],
)
def test_fused_equals_unfused(function):
    assert_jit_changes_nothing(function, X)


def test_a_fused_take_still_checks_its_index():
    function = sk.jit(lambda x, rows: sk.sum(sk.take(x * 2, rows + 1, 0), 1))
    with pytest.raises(sk.KernelError, match="index"):
        function(guarded(X), np.array([3, 39]))


def test_a_camera_crop_reaches_tiles_in_one_pass():
    tiles = sk.MlaTiled(axes=(-1, 0, 1, 2), tile_shape=(1, 13, 32, 3), channels="compact")
    encode = quant.Plan(
        input=sk.TensorSpec(shape=(32, 32, 3), dtype="float32"),
        output=sk.TensorSpec(shape=(32, 32, 3), dtype="int8", layout=tiles),
        params=quant.Params(multiplier=48.3, zero_point=-14, zero_point_first=True),
    )
    mean, deviation = np.float32([124, 116, 104]), np.float32([58.4, 57.1, 57.4])

    def normalise(frame):
        return (frame[4:36, 9:41, ::-1].astype("float32") - mean) / deviation

    frame = sample((40, 50, 3), "uint8")
    pipeline = pipeline_of(lambda frame: encode.run(normalise(frame)), frame)
    assert pipeline.workspace_bytes == 0
    codes = arithmetic.quant(normalise(frame), None, -14, multiplier=48.3, zero_point_first=True)
    (result,) = pipeline.run(guarded(frame)).values()
    assert_same_bits(result, to_storage(encode.output, codes))


def test_a_segmentation_argmax_reads_tiles_in_one_pass():
    spec = sk.TensorSpec(
        shape=(9, 20, 21), dtype="int8", layout=sk.MlaCBlocked(tile_shape=(4, 8, 21))
    )
    decode = dequant.Plan(input=spec, params=dequant.Params(scale=0.1, zero_point=3))
    q = sample(spec.shape, "int8")
    raw = guarded(to_storage(spec, q, 0x7F))
    pipeline = pipeline_of(lambda raw: sk.argmax(decode.run(raw), -1).astype("uint8"), raw)
    assert pipeline.workspace_bytes == 0
    (result,) = pipeline.run(raw).values()
    assert_same_bits(result, q.argmax(-1).astype(np.uint8))


def many_codes(dtype, shape=(1024, 80)):
    """Large enough for a table to pay, with every code in it."""
    return (
        np.random.default_rng(0)
        .permutation(np.resize(every_code(dtype), shape).ravel())
        .reshape(shape)
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float8_e4m3fn"])
def test_a_chain_on_eight_bits_keeps_its_bits(dtype):
    def chain(q):
        score = sk.sigmoid(sk.dequantize(q, 0.07))
        return score, sk.quantize(score, 1 / 255, -128)

    assert_jit_changes_nothing(chain, many_codes(dtype))


def test_a_chain_with_a_scale_for_each_channel_keeps_its_bits():
    scale = sample(80) / 20
    assert_jit_changes_nothing(
        lambda q: sk.sigmoid(sk.dequantize(q, scale, axis=1)), many_codes("int8")
    )


CHAINS = {
    "rising": lambda q: sk.dequantize(q, 0.07, 5),
    "falling": lambda q: sk.dequantize(q, -0.07, 5),
    "rising_sigmoid": lambda q: sk.sigmoid(sk.dequantize(q, 0.01)),
    "saturating_sigmoid": lambda q: sk.sigmoid(sk.dequantize(q, 0.5)),
    "ties_from_rounding": lambda q: sk.dequantize(q, 0.07, -3000, dtype="bfloat16"),
    "ties_from_overflow": lambda q: sk.dequantize(q, 1e37),
    "not_monotonic": lambda q: abs(sk.dequantize(q, 0.07)),
    "wrapping": lambda q: q + 100,
    "nan_for_some_codes": lambda q: np.sqrt(sk.dequantize(q, 0.07, -125)),
    "scale_for_each_class": lambda q: sk.dequantize(q, sample(80), axis=1),
    "scale_for_each_row": lambda q: sk.dequantize(q, sample(1024), axis=0),
}


@pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)
def test_extremes_over_codes_equal_extremes_over_values(chain):
    q = many_codes("int8")
    with np.errstate(all="ignore"):
        values = chain(q)
        expected = values.max(1), values.argmax(1)
    best, position = sk.jit(lambda q: (sk.max(chain(q), 1), sk.argmax(chain(q), 1)))(q)
    assert_same_bits(position, expected[1])
    assert_same_bits(best, expected[0])


def test_a_traced_scale_may_change_sign_between_calls():
    function = sk.jit(lambda q, scale: sk.argmax(sk.dequantize(q, scale), 1))
    q = many_codes("int8")
    assert_same_bits(function(q, np.array(0.5, np.float32)), q.argmax(1))
    assert_same_bits(function(q, np.array(-0.5, np.float32)), q.argmin(1))


def test_a_long_chain_of_channel_shuffles_is_planned():
    def shuffled(x):
        for _ in range(24):
            x = x.transpose(1, 0).reshape(4, 6)
        return x

    values = np.arange(24, dtype=np.int8).reshape(4, 6)
    assert np.array_equal(sk.jit(shuffled)(values), shuffled(values))


def test_a_scheduled_fold_under_a_reshape():
    def pair_sums(x):
        pairs = [lambda i, j, k: (i, 2 * j + k)]
        options = {"loops": (85, 13, 2), "reduced": 1, "maps": pairs, "sched": sk.Sched(1, 1)}
        return sk.map_reduce_post(np.add, 0, [x], **options).reshape(-1)

    values = np.arange(85 * 26, dtype=np.int32).reshape(85, 26)
    assert np.array_equal(sk.jit(pair_sums)(values), values.reshape(-1, 2).sum(axis=1))


def test_a_workspace_over_the_limit_is_explained_but_not_compiled():
    plan = sk.ops.softmax.Plan(input=sk.TensorSpec((1 << 20, (1 << 18) + 1), "int8"))
    assert f"workspace {plan.workspace_bytes:,} bytes" in plan.explain()
    with pytest.raises(sk.KernelError, match="workspace"):
        plan.compile()
