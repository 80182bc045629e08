"""where, clip and dynamic_quantize."""

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.export import assembly
from tests.functions.samples import RESTRIDINGS, sample
from tests.reference import assert_same_bits


def test_where_broadcasts_and_promotes():
    mask, a, b = sample((5, 1), "bool"), sample((5, 37), "int8"), sample(37)
    assert_same_bits(sk.where(mask, a, b), np.where(mask, a, b))


def test_where_ignores_the_value_not_chosen():
    x = np.resize(np.array([np.nan, -0.0, np.inf, 2], np.float32), 37)
    assert_same_bits(sk.where(np.isfinite(x), x, 7), np.where(np.isfinite(x), x, np.float32(7)))


def test_any_nonzero_condition_is_true():
    condition = np.resize(np.array([0, 2, 256, -1], np.int32), 37)
    a, b = sample(37), sample(37, seed=1)
    assert_same_bits(sk.where(condition, a, b), np.where(condition, a, b))


def test_shapes_that_do_not_broadcast_are_shown():
    with pytest.raises(sk.KernelError, match=r"\(4,\).*\(5,\)"):
        sk.where(sample(4, "bool"), sample(4), sample(5))


@pytest.mark.parametrize(("low", "high"), [(-0.5, 0.25), (1, -1), (-np.inf, 0.25)])
def test_clip_keeps_nan(low, high):
    x = sample((5, 37))
    x[0, :3] = np.nan, np.inf, -np.inf
    assert_same_bits(sk.clip(x, low, high), np.clip(x, np.float32(low), np.float32(high)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_clip_between_scalars_orders_zeros_and_keeps_a_nan_bound(dtype):
    values = np.array([np.nan, -np.nan, -np.inf, -1, -0.0, 0, 2, np.inf], dtype)
    x, clip = np.resize(values, 75), sk.jit(np.clip)
    by_extremes = sk.jit(lambda x, low, high: np.minimum(np.maximum(x, low), high))
    for low in values:
        for high in values:
            assert_same_bits(clip(x, low, high), by_extremes(x, low, high))


def test_clip_between_scalars_takes_one_maximum_and_one_minimum_on_x86():
    plan = sk.jit(lambda x: np.clip(x, -1.5, 3)).plan(np.zeros(4096, "float32"))
    code = assembly(plan, "x86_64-linux-gnu", "x86-64-v3")
    assert code.count("vmaxps") == code.count("vminps") > 0
    assert "vxorps" not in code  # As IEEE 754's maximum takes, to order the zeros.


def test_clip_of_integers_between_arrays():
    x, low = sample((5, 37), "int8"), sample(37, "int8", seed=1)
    out = np.empty_like(x)
    sk.clip(x, low, 100, out=out)
    assert_same_bits(out, np.clip(x, low, np.int8(100)))


@pytest.mark.parametrize("restride", RESTRIDINGS.values(), ids=RESTRIDINGS)
def test_any_strides(restride):
    x = sample((19, 35))
    result = sk.clip(restride(x), -1, 1)
    assert result.flags.c_contiguous
    assert_same_bits(result, np.clip(x, -1, 1))


def onnx_runtime_dynamic_quantize(x):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 11]>
        graph (float[N] x) => (uint8[N] q, float scale, uint8 zero_point)
        { q, scale, zero_point = DynamicQuantizeLinear(x) }
    """)
    return runtime.InferenceSession(model.SerializeToString()).run(None, {"x": x})


@pytest.mark.parametrize(
    "x",
    [
        sample(1025),
        sample(1025, seed=1) * 1e-20,
        sample(1025, seed=2) + 10,
        sample(1025, seed=3) - 10,
        np.linspace(-127.5, 127.5, 511, dtype=np.float32),
        np.zeros(1025, np.float32),
    ],
    ids=["mixed", "tiny", "positive", "negative", "ties", "zeros"],
)
def test_dynamic_quantize_agrees_with_onnx_runtime(x):
    for ours, theirs in zip(sk.dynamic_quantize(x), onnx_runtime_dynamic_quantize(x), strict=True):
        assert_same_bits(ours, theirs)


def test_dynamic_quantize_passes_the_onnx_node_cases():
    node = pytest.importorskip("onnx.backend.test.case.node")
    pytest.importorskip("onnx.backend.test.case.node.dynamicquantizelinear")
    # Importing one module registers its cases; collect_testcases would build every op's.
    cases = [case for case in node._NodeTestCases if "dynamicquantizelinear" in case.name]
    assert len(cases) >= 3
    for case in cases:
        ((x,), outputs), *_ = case.data_sets
        for ours, expected in zip(sk.dynamic_quantize(x), outputs, strict=True):
            assert_same_bits(ours, expected)
