"""`from_onnx` against ONNX Runtime running the edge nodes itself."""

import numpy as np
import pytest

import sima_kernels as sk

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")
quantization = pytest.importorskip("onnxruntime.quantization")
helper, FLOAT = onnx.helper, onnx.TensorProto.FLOAT


def save(path, nodes, inputs, outputs, constants, **options):
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info(name, FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, FLOAT, shape) for name, shape in outputs.items()],
        [onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    onnx.save(model, path, **options)
    return path


def run(path, feeds):
    options = ort.SessionOptions()
    # Fusion would treat the whole model and the cut one differently.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds)))


def without_edge_nodes(path, edges):
    """The model from codes to codes."""
    model = onnx.load(path)
    graph = model.graph
    cut = {edges.codes[name] for name in edges.inputs} | set(edges.outputs)
    for node in [node for node in graph.node if node.output[0] in cut]:
        graph.node.remove(node)
    ports = [(port, edges.inputs[port.name].output) for port in graph.input]
    ports += [(port, edges.outputs[port.name].input) for port in graph.output]
    for port, codes in ports:
        port.name = edges.codes[port.name]
        port.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(codes.dtype))
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("form", "activations"), [("QDQ", "QInt8"), ("QDQ", "QUInt16"), ("QOperator", "QUInt8")]
)
def test_a_model_quantized_by_onnx_runtime_gives_the_same_outputs(tmp_path, form, activations):
    random = np.random.default_rng(0)
    weights = {"w1": (8, 3, 3, 3), "w2": (4, 8, 1, 1), "w3": (5, 8, 1, 1)}
    source = save(
        tmp_path / "float.onnx",
        [
            helper.make_node("Conv", ["image", "w1"], ["features"]),
            helper.make_node("Relu", ["features"], ["active"]),
            helper.make_node("Conv", ["active", "w2"], ["boxes"]),
            helper.make_node("Conv", ["active", "w3"], ["scores"]),
        ],
        {"image": ["batch", 3, 12, 12]},
        {"boxes": ["batch", 4, 10, 10], "scores": ["batch", 5, 10, 10]},
        {name: random.standard_normal(shape, np.float32) for name, shape in weights.items()},
    )
    samples = iter([{"image": random.random((1, 3, 12, 12), np.float32) - 0.3} for _ in range(4)])

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    path = tmp_path / "quantized.onnx"
    quantization.quantize_static(
        source,
        path,
        Samples(),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
    )
    image = random.standard_normal((2, 3, 12, 12), np.float32)
    edges = sk.from_onnx(path, shapes={"image": image.shape})
    feeds = {edges.codes["image"]: edges.inputs["image"].run(image)}
    codes = run(without_edge_nodes(path, edges), feeds)
    assert list(edges.outputs) == ["boxes", "scores"]
    for name, expected in run(path, {"image": image}).items():
        assert len(np.unique(expected)) > 50
        np.testing.assert_array_equal(edges.outputs[name].run(codes[edges.codes[name]]), expected)


def round_trip(path, constants, shape=(2, 5), attributes=None, before=(), operands=None, **options):
    operands, attributes = operands or list(constants), attributes or {}
    nodes = [
        *before,
        helper.make_node("QuantizeLinear", ["x", *operands], ["q"], **attributes),
        helper.make_node("DequantizeLinear", ["q", *operands], ["y"], **attributes),
    ]
    return save(path / "model.onnx", nodes, {"x": shape}, {"y": shape}, constants, **options)


SCALES = np.linspace(0.01, 0.3, 6, dtype=np.float32)
INT4, FLOAT8 = map(
    helper.tensor_dtype_to_np_dtype, (onnx.TensorProto.INT4, onnx.TensorProto.FLOAT8E4M3FN)
)
CASES = {
    "no zero point": {"constants": {"s": SCALES[0]}},
    "microsoft, no zero point": {
        "constants": {"s": SCALES[0]},
        "attributes": {"domain": "com.microsoft"},
    },
    "default axis": {"constants": {"s": SCALES[:5], "z": np.arange(5, dtype=np.int8)}},
    "first axis": {"constants": {"s": SCALES[:2]}, "attributes": {"axis": -2}},
    "blocks": {"constants": {"s": SCALES.reshape(2, 3)}, "attributes": {"block_size": 2}},
    "one-element vectors": {"constants": {"s": SCALES[:1], "z": np.array([-4], np.int16)}},
    "int4": {"constants": {"s": SCALES[5], "z": np.array(-2).astype(INT4)}},
    "float8": {"constants": {"s": SCALES[0], "z": np.zeros((), FLOAT8)}},
    "constant node": {
        "constants": {},
        "operands": ["s"],
        "before": [helper.make_node("Constant", [], ["s"], value_float=0.05)],
    },
    "external data": {
        "constants": {"s": SCALES[:5]},
        "save_as_external_data": True,
        "size_threshold": 0,
    },
}


@pytest.mark.parametrize("case", CASES)
def test_every_form_of_edge_node(tmp_path, case):
    path = round_trip(tmp_path, **CASES[case])
    edges = sk.from_onnx(path)
    x = np.random.default_rng(1).standard_normal((2, 5), np.float32) * 3
    y = edges.outputs["y"].run(edges.inputs["x"].run(x))
    np.testing.assert_array_equal(y, run(path, {"x": x})["y"])


@pytest.mark.parametrize("domain", ["", "com.microsoft"])
def test_identity_nodes_are_looked_through(tmp_path, domain):
    def copy(source, target):
        return helper.make_node("Identity", [source], [target])

    nodes = [
        *(copy(*pair) for pair in [("x", "x1"), ("x1", "x2"), ("s", "s1"), ("z", "z1")]),
        helper.make_node("QuantizeLinear", ["x2", "s1", "z1"], ["q"], domain=domain),
        copy("q", "q1"),
        helper.make_node("DequantizeLinear", ["q1", "s1"], ["d"], domain=domain),
        *(copy(*pair) for pair in [("d", "d1"), ("d1", "y"), ("d", "twin")]),
    ]
    constants, shape = {"s": SCALES[1], "z": np.int8(-3)}, ("batch", 5)
    path = save(tmp_path / "m.onnx", nodes, {"x": shape}, {"y": shape, "twin": shape}, constants)
    edges = sk.from_onnx(path, shapes={"x": (2, 5)})
    assert edges.codes == {"x": "q", "y": "q", "twin": "q"}
    x = np.random.default_rng(1).standard_normal((2, 5), np.float32) * 3
    for name, expected in run(path, {"x": x}).items():
        np.testing.assert_array_equal(edges.outputs[name].run(edges.inputs["x"].run(x)), expected)


@pytest.mark.parametrize(
    ("shapes", "field"),
    [
        *(({"x": shape}, "shapes.x") for shape in (2, None, "25", (2.5, 5), (-1, 5))),
        *((shapes, "shapes") for shapes in ((2, 5), np.array([2, 5]))),
    ],
)
def test_a_malformed_shape_is_not_blamed_on_the_file(tmp_path, shapes, field):
    with pytest.raises(sk.KernelError) as caught:
        sk.from_onnx(round_trip(tmp_path, {"s": SCALES[0]}, ("batch", 5)), shapes=shapes)
    assert (caught.value.code, caught.value.field) == ("invalid_spec", field)


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        (None, r"dynamic.*pass shapes=\{'x'"),
        ({"x": (2, 6)}, "does not fit"),
        ({"x": (2, 5), "y": (3, 5)}, "does not fit"),
        ({"image": (2, 5)}, r"\['x', 'y'\]"),
    ],
)
def test_dynamic_axes_need_shapes_that_fit(tmp_path, shapes, words):
    with pytest.raises(sk.KernelError, match=words):
        sk.from_onnx(round_trip(tmp_path, {"s": SCALES[0]}, ("batch", 5)), shapes=shapes)


def test_division_in_float16_is_refused(tmp_path):
    with pytest.raises(sk.KernelError, match="divided in float16"):
        sk.from_onnx(round_trip(tmp_path, {"s": np.float16(0.5)}))


def test_a_float_model_is_refused(tmp_path):
    nodes = [helper.make_node("Relu", ["x"], ["y"])]
    with pytest.raises(sk.KernelError, match="quantize the model"):
        sk.from_onnx(save(tmp_path / "float.onnx", nodes, {"x": [2]}, {"y": [2]}, {}))


@pytest.mark.parametrize("content", [None, b"version https://git-lfs.github.com/spec/v1\n"])
def test_files_that_are_not_models(tmp_path, content):
    if content:
        (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(sk.KernelError) as caught:
        sk.from_onnx(tmp_path / "model.onnx")
    assert caught.value.code == "invalid_file"


def test_a_loaded_model_gives_the_same_plans_and_is_left_alone(tmp_path):
    before = [helper.make_node("Identity", ["s"], ["s1"])]
    path = round_trip(tmp_path, {"s": SCALES[:5]}, before=before, operands=["s1"])
    model = onnx.load(path)
    assert sk.from_onnx(model) == sk.from_onnx(path)
    assert model == onnx.load(path)


def test_a_loaded_model_never_reads_external_data_from_the_current_folder(tmp_path, monkeypatch):
    path = round_trip(tmp_path, **CASES["external data"])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(sk.KernelError, match="pass the model's path"):
        sk.from_onnx(onnx.load(path, load_external_data=False))


@pytest.mark.parametrize(
    "content", [bytes(10**6), {"graph": [0] * 10**6}, None], ids=["bytes", "dict", "none"]
)
def test_other_things_than_models_are_named_by_their_type(content):
    with pytest.raises(sk.KernelError, match=f"ModelProto, got {type(content).__name__}"):
        sk.from_onnx(content)


@pytest.mark.parametrize("version", ["1.9.0", "1.17.0", "1.18.0rc2"])
def test_an_onnx_that_mistypes_narrow_tensors_is_refused(tmp_path, monkeypatch, version):
    path = round_trip(tmp_path, **CASES["int4"])
    monkeypatch.setattr(onnx, "__version__", version)
    with pytest.raises(ImportError, match=rf"onnx 1\.19 or later, but {version} is"):
        sk.from_onnx(path)
