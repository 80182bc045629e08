"""Small detector packs, and the long way round that a `Detector` must agree with."""

import numpy as np
import pytest

import sima_kernels as sk
from tests.importers.mpk_builder import Builder, Node, dense, tiled_size
from tests.importers.mpk_reference import as_bytes
from tests.reference import assert_same_bits
from tests.reference.layouts import to_storage

SIZE = (32, 64)
GRIDS = [(4, 8), (2, 4)]
# A manifest's multiplier and zero point.
PROBABILITIES, LOGITS, SIGNED = (270.0, -128), (9.0, 90), (12.0, 0)


def levels(stem, channels, pair=SIGNED):
    return {f"{stem}_{n}": ((1, *grid, channels), pair) for n, grid in enumerate(GRIDS)}


YOLO = levels("bbox", 64) | levels("class_prob", 5, PROBABILITIES)


def load(
    folder, heads=YOLO, dtype="int8", tiled=True, image=(1, *SIZE, 3), span=(0.0, 1.0), **options
):
    """A pack with these heads, each a shape and a quantization. `span` is the input's range."""
    model = Builder()
    x = model.input("images", image, input_range=list(span))
    multiplier = 255 / ((span[1] - span[0]) or 1)
    pair = (multiplier, round(-128 - span[0] * multiplier))
    x = model.quantize(x, "codes", [pair]) if dtype == "int8" else model.cast(x, "codes", dtype)
    if tiled:
        x = model.tessellate(x, "tiles", (16, 13, image[-1]))
        sizes = [tiled_size(shape, (2, *shape[2:]), dtype=dtype) for shape, _ in heads.values()]
        stored = model.mla_and_unpack([x], [Node(f"raw_{n}", size) for n, size in enumerate(sizes)])
    else:
        shapes = [shape for shape, _ in heads.values()]
        stored = model.mla([x], [dense(f"raw_{n}", shape, dtype) for n, shape in enumerate(shapes)])
    results = []
    for n, (head, (name, (shape, pair))) in enumerate(zip(stored, heads.items())):
        if tiled:
            head = model.detessellate(head, f"detile_{n}", shape, (2, *shape[2:]), dtype=dtype)
        if dtype == "int8":
            results.append(model.dequantize(head, f"real_{n}/{name}", [pair]))
        else:
            results.append(model.cast(head, f"real_{n}/{name}", "float32"))
    model.publish(results)
    return sk.load_mpk(model.save(folder), channel_tiles="outermost", **options)


def mla_output(pack, seed=0):
    """Buffers for `pack.post`, in which about one class score in 200 is high."""
    rng, buffers = np.random.default_rng(seed), {}
    for name, spec in pack.post.inputs.items():
        buffers[name] = np.zeros(spec.requirements.storage_bytes, np.uint8)
    for step in pack.post.steps:
        if step.reads[0] not in buffers:
            continue
        spec = step.plan.input
        values = rng.uniform(-1, 1, spec.shape)
        if any(word in step.writes for word in ("class", "confidence", "scores")):
            share = max(0.005, 12 / spec.elements) if spec.elements < 9999 else 40 / spec.elements
            values = np.where(rng.random(spec.shape) < share, values, -1)
        values = (values * 127 if spec.dtype == "int8" else values * 8).astype(spec.type.numpy)
        stored = as_bytes(to_storage(spec, values, 0))
        buffers[step.reads[0]][: stored.size] |= stored
    return buffers


def camera_buffer(frame):
    shape = (frame.height * 3 // 2, frame.width)
    if frame.format == "bgr":
        shape = (frame.height, frame.width, 3)
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def opencv_picture(buffer, frame, size, mode="letterbox"):
    """An NV12 or BGR frame as uint8 RGB of the model's size."""
    cv2 = pytest.importorskip("cv2")
    code = {"nv12": cv2.COLOR_YUV2RGB_NV12, "bgr": cv2.COLOR_BGR2RGB}[frame.format]
    rgb = cv2.cvtColor(buffer, code)
    if mode == "stretch":
        return cv2.resize(rgb, size[::-1])
    ratio = min(size[0] / frame.height, size[1] / frame.width)
    whole = round if mode == "letterbox" else int
    height, width = whole(frame.height * ratio), whole(frame.width * ratio)
    top, left = ((size[0] - height) // 2, (size[1] - width) // 2) if mode == "letterbox" else (0, 0)
    borders = top, size[0] - height - top, left, size[1] - width - left
    small = cv2.resize(rgb, (width, height))
    return cv2.copyMakeBorder(small, *borders, cv2.BORDER_CONSTANT, value=(114,) * 3)


def normalised(picture, mean=0, std=1):
    return (picture / np.float32(255) - np.float32(mean)) / np.float32(std)


def assert_pre(detector, pack, buffer, image):
    assert detector.pre.outputs == pack.pre.outputs
    expected, actual = pack.pre.run(np.ascontiguousarray(image[None])), detector.pre.run(buffer)
    for name in expected:
        assert_same_bits(actual[name], expected[name])


def assert_same_detections(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        assert_same_bits(actual[name], expected[name])


def assert_post(detector, pack, **stems):
    """`stems` has, for each role, how the names of its heads start."""
    assert detector.post.inputs == pack.post.inputs
    buffers = mla_output(pack)
    outputs = pack.post.run(buffers)
    heads = {
        role: [outputs[name] for name in sorted(outputs) if name.rstrip("_0123456789") == stem]
        for role, stem in stems.items()
    }
    expected = detector.decoder(**heads, fit=detector.fit)
    assert len(expected["boxes"]) > 1
    assert_same_detections(detector.post.run(buffers), expected)
    return expected
