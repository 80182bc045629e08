"""Agreement with ONNX's node cases and with ONNX Runtime."""

import importlib

import numpy as np
import pytest

import sima_kernels as sk
from tests.conversions.test_dequant import codes, scales
from tests.harness import around_ties
from tests.reference import assert_same_bits, dtypes

onnx = pytest.importorskip("onnx", minversion="1.19")


def node_cases():
    # Importing a generator registers its cases. The public loader would run every operator's.
    registry = importlib.import_module("onnx.backend.test.case.node")
    for name in ("quantizelinear", "dequantizelinear"):
        importlib.import_module(f"{registry.__name__}.{name}")
    prefixes = ("test_quantizelinear", "test_dequantizelinear")
    return [case for case in registry._NodeTestCases if case.name.startswith(prefixes)]


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


@pytest.mark.parametrize("case", node_cases(), ids=lambda case: case.name)
def test_node_case(case):
    [node], [(inputs, [expected])] = case.model.graph.node, case.data_sets
    given = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    x, scale, *zero_point = map(as_array, inputs)
    params = {"dtype": as_array(expected).dtype}
    if scale.size > 1:
        params |= {"axis": given.get("axis", 1), "block_size": given.get("block_size")}
    convert = sk.quantize if node.op_type == "QuantizeLinear" else sk.dequantize
    assert_same_bits(convert(x, scale, *zero_point, **params), as_array(expected))


def runtime(op, x, scale, zero_point, **attributes):
    """ONNX Runtime's answer as float32, since its Python binding returns no narrow types."""
    onnxruntime, helper = pytest.importorskip("onnxruntime"), onnx.helper
    inputs = {"x": x, "scale": scale, "zero_point": zero_point}
    nodes = [
        helper.make_node(op, list(inputs), ["y"], **attributes),
        helper.make_node("Cast", ["y"], ["wide"], to=onnx.TensorProto.FLOAT),
    ]
    constants = [onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in inputs.items()]
    result = helper.make_tensor_value_info("wide", onnx.TensorProto.FLOAT, x.shape)
    graph = helper.make_graph(nodes, op, [], [result], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {})[0]


def zero_point_of(dtype, value=3):
    return np.float32(value if "int" in dtype else 0).astype(dtypes.numpy_dtype(dtype))


SCALES = np.float32([1, 0.3, 0.0946, 1 / 255, 7.1, -0.02])
QUANTIZED = ["int8", "uint8", "int16", "uint16", "int4", "uint4", *dtypes.FLOAT8S[:4]]


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_quantize_on_and_beside_every_tie_and_on_infinities(dtype):
    zero_point = zero_point_of(dtype)
    reach = 66_000 if "16" in dtype else 500
    for scale in SCALES:
        x = np.append(np.float32([np.inf, -np.inf, 3e30, -3e30]), around_ties(scale, -reach, reach))
        ours = sk.quantize(x, scale, zero_point, dtype=dtype)
        assert_same_bits(ours.astype(np.float32), runtime("QuantizeLinear", x, scale, zero_point))


@pytest.mark.parametrize(
    ("dtype", "output"),
    [(dtype, "float32") for dtype in [*QUANTIZED, "int32"]]
    + [("int8", "float16"), ("uint16", "float16")],
)
def test_dequantize_every_code(dtype, output):
    q, zero_point = codes(dtype), zero_point_of(dtype, 0 if dtype == "int32" else 3)
    for scale in SCALES.astype(output):
        ours = sk.dequantize(q, scale, zero_point, dtype=output)
        assert_same_bits(ours.astype(np.float32), runtime("DequantizeLinear", q, scale, zero_point))


@pytest.mark.parametrize(
    ("size", "params"),
    [(9, {"axis": 0}), (75, {"axis": -1}), ((9, 3), {"axis": 1, "block_size": 32})],
)
def test_per_axis_and_per_block(size, params):
    q, scale = dtypes.random_codes("int8", (9, 75)), scales(size)
    zero_point = dtypes.random_codes("int8", size, seed=3)
    y = sk.dequantize(q, scale, zero_point, **params)
    assert_same_bits(y, runtime("DequantizeLinear", q, scale, zero_point, **params))
    back = sk.quantize(y / 2, scale, zero_point, **params).astype(np.float32)
    assert_same_bits(back, runtime("QuantizeLinear", y / 2, scale, zero_point, **params))
