"""A detector's heads to its final boxes, and class logits to a class map at the frame's size.

The heads are made up to look like YOLOv8n's on a street photo: about 40 candidates at a confidence
of 0.25, and about 1,000 at 0.001. Peers get dense heads, whatever layout the product reads.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

import sima_kernels as sk

from .. import peers
from ..job import Contender, Job, Peer, random_values, spec
from ..storage import Strided, storage
from .selection import onnx_nms_session

STRIDES, BINS, IOU, LIMIT = (8, 16, 32), 16, 0.7, 300
# Each clear object has a few cells above 0.25, and each faint one a few above 0.001.
CLEAR_OBJECTS, FAINT_OBJECTS = 5, 150


class Codes(NamedTuple):
    """An int8 tensor and what its codes mean."""

    values: np.ndarray
    scale: float
    zero_point: int

    @classmethod
    def of(cls, real, scale, zero_point):
        codes = (np.rint(real / scale) + zero_point).clip(-128, 127)
        return cls(codes.astype(np.int8), scale, zero_point)

    def real(self, codes):
        return (codes.astype(np.float32) - self.zero_point) * np.float32(self.scale)

    def table(self, function):
        """Indexed by a code; NumPy counts a negative one from the end."""
        return function(self.real(np.arange(256, dtype=np.uint8).view(np.int8)))


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def scene(side, classes):
    """For each level, the codes of its DFL bins and of its class logits."""
    rng = np.random.default_rng(0)
    grids = [side // stride for stride in STRIDES]
    distances = [rng.uniform(0.5, 5, (n, n, 4)) for n in grids]
    logits = [rng.normal(-16, 1.5, (n, n, classes)) for n in grids]
    for peak in [*rng.uniform(-6, -2, FAINT_OBJECTS), *rng.uniform(1, 2, CLEAR_OBJECTS)]:
        level = rng.integers(len(grids))
        y, x = np.indices((grids[level],) * 2) + 0.5
        (cx, cy), half = rng.uniform(0, grids[level], 2), rng.uniform(2.5, 6, 2)
        away = ((x - cx) ** 2 + (y - cy) ** 2) / 2.6
        near = peak - away * away * 3 > -9
        logits[level][near, rng.integers(classes)] = (peak - away * away * 3)[near]
        sides = np.stack([x - cx, y - cy, cx - x, cy - y], -1) + np.tile(half, 2)
        distances[level][near] = (sides + rng.normal(0, 0.2, sides.shape))[near]
    bins = [8 - 3 * np.abs(np.arange(BINS) - each[..., None]) for each in distances]
    return (
        [Codes.of(x.reshape(1, *x.shape[:2], -1), 0.12 - k / 50, -50) for k, x in enumerate(bins)],
        [Codes.of(x[None], 0.14 + k / 50, 90) for k, x in enumerate(logits)],
    )


def numpy_candidates(boxes, scores, confidence):
    """A call that compares codes, and decodes only the cells that pass, with tables."""
    weights = np.stack([np.arange(BINS), np.ones(BINS)], 1).astype(np.float32)
    signs = np.float32([-1, -1, 1, 1])
    levels = []
    for box, score, stride in zip(boxes, scores, STRIDES):
        y, x = np.indices(box.values.shape[1:3], np.float32).reshape(2, -1) + 0.5
        chances = score.table(_sigmoid)
        lowest = np.int8(np.roll(chances, 128).searchsorted(np.float32(confidence), "right") - 128)
        codes = (each.values.reshape(len(x), -1) for each in (box, score))
        centres = np.stack([x, y, x, y], 1) * stride
        levels.append((*codes, lowest, box.table(np.exp), chances, centres, signs * stride))

    def level(bins, codes, lowest, powers, chances, centres, steps):
        is_hit = np.zeros(len(codes), bool)
        is_hit[(codes.ravel() >= lowest).nonzero()[0] // codes.shape[1]] = True
        (cells,) = is_hit.nonzero()
        rows = codes.take(cells, 0)
        classes = rows.argmax(1)
        sums = powers.take(bins.take(cells, 0).view(np.uint8)).reshape(-1, BINS) @ weights
        corners = centres.take(cells, 0) + (sums[:, 0] / sums[:, 1]).reshape(-1, 4) * steps
        return corners, chances.take(rows[np.arange(len(rows)), classes]), classes

    return lambda: [np.concatenate(each) for each in zip(*[level(*each) for each in levels])]


def with_onnx_nms(candidates):
    session = onnx_nms_session(IOU, LIMIT)

    def call():
        boxes, scores, classes = candidates()
        apart = boxes + classes.astype(np.float32)[:, None] * 2048
        kept = session.run(None, {"boxes": apart[None], "scores": scores[None, None]})[0][:, 2]
        return [boxes.take(kept, 0), scores.take(kept), classes.take(kept)]

    return call


def _class_by_class(boxes, scores, classes):
    """The right answer. Moving classes apart rounds the boxes, which can decide a close overlap."""
    session, is_kept = onnx_nms_session(IOU, LIMIT), np.zeros(len(scores), bool)
    for each in np.unique(classes):
        (rows,) = (classes == each).nonzero()
        feeds = {"boxes": boxes[None, rows], "scores": scores[None, None, rows]}
        is_kept[rows[session.run(None, feeds)[0][:, 2]]] = True
    order = np.argsort(-scores, kind="stable")
    kept = order[is_kept[order]][:LIMIT]
    return [boxes[kept], scores[kept], classes[kept].astype(np.int32)]


def _with_opencv_nms(candidates):
    suppress = peers.load_opencv().dnn.NMSBoxesBatched

    def call():
        boxes, scores, classes = candidates()
        sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
        kept = suppress(sized, scores, classes, 0, IOU)[:LIMIT]
        return [boxes.take(kept, 0), scores.take(kept), classes.take(kept)]

    return call


def _edgefirst(outputs, heads, side, confidence, expected):
    """It orders equal scores in its own way, so it counts if it finds about as many boxes."""
    from edgefirst.decoder import Decoder, Nms, Tensor

    schema = {"schema_version": 2, "decoder_version": "yolov8", "outputs": outputs}
    decoder = Decoder(schema, confidence, IOU, Nms.ClassAware, (side, side))
    decoder.pre_nms_top_k = 0  # By default only 300 candidates take part.
    tensors = []
    for head in heads:
        tensors.append(Tensor(head.values.shape, head.values.dtype.name))
        tensors[-1].from_numpy(head.values)
        if head.values.dtype == np.int8:
            tensors[-1].set_quantization_per_tensor(head.scale, head.zero_point)
    call = partial(decoder.decode, tensors, LIMIT)

    def results():
        scores = np.asarray(call()[1])
        is_alike = np.isclose(len(scores), len(expected[1]), rtol=0.1, atol=1)
        is_alike = is_alike and np.isclose(scores.max(), expected[1][0], atol=0.01)
        return expected if is_alike else [scores] * len(expected)

    return Contender(call, results)


def _edgefirst_output(name, type, head, axes, **more):
    shape, dtype = list(head.values.shape), head.values.dtype.name
    if dtype == "int8":
        more["quantization"] = {"scale": head.scale, "zero_point": head.zero_point, "dtype": dtype}
    dshape = [{axis: n} for axis, n in zip(("batch", *axes), shape)]
    return {"name": name, "type": type, "shape": shape, "dshape": dshape, "dtype": dtype, **more}


def _edgefirst_role(type, levels, channels, whole, each):
    parts = [
        _edgefirst_output(f"{type}_{k}", type, head, ("height", "width", channels), **each)
        | {"stride": STRIDES[k], "scale_index": k}
        for k, head in enumerate(levels)
    ]
    shape = [1, parts[0]["shape"][3], sum(part["shape"][1] * part["shape"][2] for part in parts)]
    dshape = [{axis: n} for axis, n in zip(("batch", channels, "num_boxes"), shape)]
    joined = {"name": type, "type": type, "shape": shape, "dshape": dshape, "outputs": parts}
    return {**joined, "decoder": "ultralytics", **whole}


def _detection_job(sources, heads, candidates, edgefirst, function, read_bytes):
    expected = _class_by_class(*candidates())

    def numpy(with_nms, job):
        call = with_nms(candidates)
        return Contender(call, call)

    rivals = [
        Peer("numpy", partial(numpy, with_onnx_nms), "with onnxruntime's NMS"),
        Peer("numpy", partial(numpy, _with_opencv_nms), "with opencv's NMS"),
        Peer("edgefirst", lambda job: edgefirst(expected)),
    ]
    inputs = [source.write(head.values) for source, head in zip(sources, heads)]
    return Job(sources, inputs, expected, rivals, function, tolerance=1e-5, read_bytes=read_bytes)


def heads(confidence, layout="dense", side=640, classes=80):
    """YOLOv8's six int8 heads. `layout` is dense, or cblock for the MLA's tiles of one row."""
    confidence = float(confidence)
    boxes, scores = scene(side, classes)
    every = [*boxes, *scores]
    shapes = [head.values.shape for head in every]
    sources = [storage(f"{layout}1x{shape[2]}x{shape[3]}", shape, "int8") for shape in shapes]
    plans = [
        sk.ops.dequant.Plan(input=spec(source), params={"scale": scale, "zero_point": zero_point})
        for source, (_, scale, zero_point) in zip(sources, every)
    ]
    decoder = sk.BoxDecoder("yolov8", (side, side), "logits", confidence, IOU, LIMIT)

    def detect(*stored):
        real = [plan.run(each) for plan, each in zip(plans, stored)]
        return decoder(boxes=real[: len(STRIDES)], scores=real[len(STRIDES) :])

    sigmoid = {"activation_required": "sigmoid"}
    outputs = [
        _edgefirst_role("boxes", boxes, "num_features", {"encoding": "dfl"}, {}),
        _edgefirst_role("scores", scores, "num_classes", {"score_format": "per_class"}, sigmoid),
    ]
    edgefirst = partial(_edgefirst, outputs, every, side, confidence)
    candidates = numpy_candidates(boxes, scores, confidence)
    class_bytes = sum(head.values.nbytes for head in scores)
    return _detection_job(sources, every, candidates, edgefirst, detect, class_bytes)


def stock_output(confidence, dtype="int8", side=640, classes=80):
    """The (1, 4 + classes, cells) output of a stock export, whose boxes run from 0 to 1."""
    confidence = float(confidence)
    boxes, scores = scene(side, classes)
    corners = numpy_candidates(boxes, scores, 0)()[0] / side
    chances = [_sigmoid(head.real(head.values)).reshape(-1, classes) for head in scores]
    centres, sizes = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
    real = np.hstack([centres, sizes, np.concatenate(chances)]).T[None].copy()
    is_coded = dtype == "int8"
    head = Codes.of(real, 0.004, -128) if is_coded else Codes(real, 1, 0)
    (output,), to_real = head.values, head.real if is_coded else np.asarray
    highest_failing = np.floor(confidence / head.scale) - 128 if is_coded else confidence
    threshold = output.dtype.type(highest_failing)

    def candidates():
        best = output[4:].max(0)
        (cells,) = (best > threshold).nonzero()
        columns = output.take(cells, 1)
        box = to_real(columns[:4])
        half = box[2:] * (side / 2)
        corners = np.concatenate([box[:2] * side - half, box[:2] * side + half]).T
        return corners, to_real(best.take(cells)), columns[4:].argmax(0)

    decoder = sk.BoxDecoder("decoded", (side, side), "probabilities", confidence, IOU, LIMIT)

    _, scale, zero_point = head  # jit would watch the whole head for changes.

    def detect(x):
        rows = (sk.dequantize(x, scale, zero_point) if is_coded else x).transpose(0, 2, 1)
        return decoder(boxes=rows[..., :4] * side, scores=rows[..., 4:])

    meaning = {"decoder": "ultralytics", "encoding": "direct", "score_format": "per_class"}
    described = _edgefirst_output("y", "detection", head, ("num_features", "num_boxes"), **meaning)
    edgefirst = partial(_edgefirst, [described], [head], side, confidence)
    sources = [Strided(head.values.shape, dtype)]
    return _detection_job(sources, [head], candidates, edgefirst, detect, output[4:].nbytes)


def class_map(shape, size):
    """Float32 logits (height, width, classes), resized and then reduced to the best class."""
    logits = random_values(shape, "float32")

    def classes(x):
        return sk.resize(x, size, axes=(0, 1)).argmax(-1).astype(np.uint8)

    expected = sk.resize(logits, size, axes=(0, 1)).argmax(-1).astype(np.uint8)

    def forgiving(call):
        """Where two classes are nearly equal, a peer's rounding may choose the other."""

        def results():
            got = np.asarray(call()).reshape(size)
            return [expected if (got != expected).mean() < 1e-3 else got]

        return Contender(call, results)

    def opencv(job):
        cv2, resized = peers.load_opencv(), np.empty((*size, shape[2]), np.float32)
        return forgiving(lambda: cv2.resize(logits, size[::-1], resized).argmax(-1))

    def torch(job):
        torch = peers.load_torch()
        x = torch.from_numpy(logits)[None].permute(0, 3, 1, 2)
        resize = partial(torch.nn.functional.interpolate, x, size, mode="bilinear")
        return forgiving(lambda: resize().permute(0, 2, 3, 1).numpy().argmax(-1))

    def jax(job):
        jax = peers.load_jax()
        resize = partial(jax.image.resize, shape=(*size, shape[2]), method="linear")
        jitted, x = jax.jit(lambda x: resize(x).argmax(-1).astype("uint8")), jax.device_put(logits)
        return forgiving(lambda: jitted(x).block_until_ready())

    rivals = [Peer("opencv", opencv), Peer("torch", torch), Peer("jax", jax)]
    return Job([Strided(shape, "float32")], [logits], [expected], rivals, classes)
