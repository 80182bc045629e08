"""Photos through a real int8 YOLOv8n on LiteRT. The model is not part of this repository."""

import warnings

import numpy as np
import pytest

import sima_kernels as sk
from tests.reference import selection

SIDE = 640
# Each photo of scikit-image's, and the COCO class of something in it.
PHOTOS = {"astronaut": 0, "chelsea": 15, "coffee": 41, "stereo_motorcycle": 3}


def infer(shared, photo):
    """The model's six raw heads, finest first, and its own output, each as codes and parameters."""
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    with warnings.catch_warnings(action="ignore"):  # That keeping every tensor takes memory.
        model = litert.Interpreter(
            str(shared / "data" / "models" / "yolov8n_int8.tflite"),
            experimental_preserve_all_tensors=True,
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
    model.allocate_tensors()
    (source,), (output,) = model.get_input_details(), model.get_output_details()
    fit = sk.Fit(photo.shape[:2], (SIDE, SIDE), "letterbox")
    image = fit.image(photo)[None] / np.float32(255)
    model.set_tensor(source["index"], sk.quantize(image, *source["quantization"]))
    model.invoke()
    tensors = {each["index"]: each for each in model.get_tensor_details()}
    joins = [op for op in model._get_ops_details() if op["op_name"] == "CONCATENATION"]
    levels = [op["inputs"] for op in joins if tensors[op["outputs"][0]]["shape"][-1] == 144]
    levels.sort(key=lambda pair: -tensors[pair[0]]["shape"][1])

    def read(index):
        return model.get_tensor(index), *tensors[index]["quantization"]

    return fit, [read(index) for pair in levels for index in pair], read(output["index"])


def real(codes, scale, zero_point):
    return (codes.astype(np.float32) - zero_point) * np.float32(scale)


def plain_cells(heads):
    """The corners and the probabilities of all 8,400 cells, in float64."""
    corners, probabilities = [], []
    for bins, logits in zip(heads[::2], heads[1::2]):
        side = bins.shape[1]
        weights = np.exp(np.float64(bins).reshape(-1, 4, 16))
        distances = weights @ np.arange(16) / weights.sum(-1)
        centres = np.indices((side, side)).reshape(2, -1)[::-1].T + 0.5
        cells = np.hstack([centres - distances[:, :2], centres + distances[:, 2:]])
        corners.append(cells * SIDE / side)
        probabilities.append(1 / (1 + np.exp(-np.float64(logits).reshape(-1, 80))))
    return np.vstack(corners), np.vstack(probabilities)


def assert_as_plain(found, corners, probabilities, confidence, fit):
    passed = probabilities.max(1) > confidence
    corners, scores = corners[passed], probabilities[passed].max(1)
    classes = probabilities[passed].argmax(1)
    kept = selection.nms(corners, scores, classes, iou=0.7, limit=300)
    gains = np.divide(fit.size, fit.source)
    boxes = ((corners[kept].reshape(-1, 2, 2)[..., ::-1] - fit.offset) / gains).clip(0, fit.source)
    assert found["classes"].tolist() == classes[kept].tolist()
    np.testing.assert_allclose(found["scores"], scores[kept], rtol=1e-6)
    np.testing.assert_allclose(found["boxes"], boxes[..., ::-1].reshape(-1, 4), rtol=0, atol=1e-3)


def from_heads(codes, quantizations, decoder, fit):
    heads = [sk.dequantize(q, *each) for q, each in zip(codes, quantizations)]
    return decoder(boxes=heads[::2], scores=heads[1::2], fit=fit)


def from_output(codes, quantization, decoder, fit):
    rows = sk.dequantize(codes, *quantization).transpose(0, 2, 1)
    return decoder(boxes=rows[..., :4] * np.float32(SIDE), scores=rows[..., 4:], fit=fit)


@pytest.mark.parametrize(("name", "subject"), PHOTOS.items())
def test_detections_are_those_of_a_plain_decoder(shared, name, subject):
    photo = getattr(pytest.importorskip("skimage.data"), name)()
    fit, heads, output = infer(shared, photo[0] if isinstance(photo, tuple) else photo)
    cells = plain_cells([real(*head) for head in heads])
    rows = real(*output)[0].T
    centres, sizes = rows[:, :2] * SIDE, rows[:, 2:4] * SIDE
    decoded = np.hstack([centres - sizes / 2, centres + sizes / 2]), rows[:, 4:]
    for confidence in (0.25, 0.001):
        decoder = sk.BoxDecoder("yolov8", (SIDE, SIDE), "logits", confidence)
        codes, quantizations = [head[0] for head in heads], [head[1:] for head in heads]
        found = sk.jit(from_heads)(codes, quantizations, decoder, fit)
        assert_as_plain(found, *cells, confidence, fit)
        assert subject in found["classes"][:3]

        decoder = sk.BoxDecoder("decoded", (SIDE, SIDE), "probabilities", confidence)
        found = sk.jit(from_output)(output[0], output[1:], decoder, fit)
        assert_as_plain(found, *decoded, confidence, fit)
        assert subject in found["classes"][:3]
