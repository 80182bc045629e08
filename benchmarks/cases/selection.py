"""Top-k, sorting and non-maximum suppression."""

import math
from functools import partial

import numpy as np

import sima_kernels as sk

from .. import peers
from ..job import Contender, Job, Peer, random_values
from ..peers import node
from ..storage import Strided

ORDERS = {
    "random": lambda x: x,
    "rising": np.sort,
    "falling": lambda x: np.sort(x)[..., ::-1].copy(),
    "tied": lambda x: (x > 0).astype(x.dtype),
}


def _job(inputs, expected, rivals, function):
    return Job([Strided(x.shape, x.dtype.name) for x in inputs], inputs, expected, rivals, function)


def _returning(library, recipe, variant="", finish=lambda result: [result]):
    """A peer whose call, `recipe(*inputs)`, returns its result. `finish` is not timed."""

    def start(job):
        call = recipe(*job.inputs)
        return Contender(call, lambda: finish(call()))

    return Peer(library, start, variant)


def top_k(shape, k, dtype="float32", order="random"):
    """NumPy and PyTorch may choose other indices among equal values, and still count."""
    x = ORDERS[order](random_values(shape, dtype))
    indices = np.argsort(-x.astype(float), kind="stable")[..., :k]
    expected = [np.take_along_axis(x, indices, -1), indices]

    def forgiving_ties(result):
        values, found = map(np.asarray, result)
        is_right = np.array_equal(np.take_along_axis(x, found, -1), expected[0])
        return [values, indices if is_right else found]

    def numpy(x):
        pick = np.ndarray.take if x.ndim == 1 else partial(np.take_along_axis, axis=-1)

        def call():
            if k == 1:
                best = x.argmax(-1, keepdims=True)
            else:
                best = x.argpartition(-k)[..., -k:]
                best = pick(best, pick(x, best).argsort()[..., ::-1])
            return pick(x, best), best

        return call

    def torch(x):
        torch = peers.load_torch()
        x = torch.from_numpy(x)
        return partial(torch.topk, x, k, out=tuple(torch.topk(x, k)))

    rivals = [
        _returning("numpy", numpy, finish=forgiving_ties),
        _returning("torch", torch, finish=forgiving_ties),
        peers.onnxruntime(node("TopK", [k])),
    ]
    return _job([x], expected, rivals, partial(sk.top_k, k=k))


def argsort(shape, dtype="float32", order="random"):
    x = ORDERS[order](random_values(shape, dtype))

    def torch(x):
        torch = peers.load_torch()
        return partial(torch.argsort, torch.from_numpy(x), stable=True)

    rivals = [
        _returning("numpy", lambda x: partial(x.argsort, kind="stable")),
        _returning("torch", torch, finish=lambda result: [result.numpy()]),
    ]
    return _job([x], [x.argsort(kind="stable")], rivals, np.argsort)


def _candidates(count, scene, classes):
    """A crowded scene has 25 candidates for each object, and a sparse one has one.

    Corners are whole numbers, so that the peers' class offsets round nothing. Scores all differ.
    """
    rng = np.random.default_rng(0)
    objects = count if scene == "sparse" else math.ceil(count / 25)
    side = 100 * math.sqrt(count) if scene == "sparse" else 640
    of = rng.permutation(count) % objects
    sizes = np.exp(rng.uniform(2.5, 5, (objects, 2)))[of] * rng.uniform(0.85, 1.15, (count, 2))
    centres = rng.uniform(0, side, (objects, 2))[of] + sizes * rng.normal(0, 0.04, (count, 2))
    boxes = np.rint(np.hstack([centres - sizes / 2, centres + sizes / 2])) + 200
    scores = (rng.permutation(count) + 1) / (count + 1)
    return np.float32(boxes), np.float32(scores), rng.integers(0, classes, objects, np.int32)[of]


def _greedy(boxes, scores, iou):
    areas, left, kept = (boxes[:, 2:] - boxes[:, :2]).prod(1), np.argsort(-scores), []
    while left.size:
        best, near = left[0], boxes[left, 0] < boxes[left[0], 2]
        near &= boxes[left, 2] > boxes[best, 0]
        others = boxes[left[near]]
        sides = np.minimum(others[:, 2:], boxes[best, 2:]) - np.maximum(
            others[:, :2], boxes[best, :2]
        )
        shared = sides.clip(0).prod(1)
        near[near] = shared / (areas[left[near]] + areas[best] - shared) > np.float32(iou)
        kept.append(best)
        left = left[~near]
    return np.array(kept)


def onnx_nms_session(iou, limit):
    import onnxruntime as ort
    from onnx import TensorProto, helper, numpy_helper

    feeds = ["boxes", "scores"]
    constants = {"limit": np.int64([limit]), "iou": np.float32([iou])}
    graph = helper.make_graph(
        [helper.make_node("NonMaxSuppression", [*feeds, *constants], ["kept"])],
        "nms",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in feeds],
        [helper.make_tensor_value_info("kept", TensorProto.INT64, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return ort.InferenceSession(model.SerializeToString())


def _onnx_nms(boxes, scores, iou, limit):
    feeds = {"boxes": boxes[None], "scores": scores[None, None]}
    return partial(onnx_nms_session(iou, limit).run, ["kept"], feeds)


def nms(count, scene="crowded", classes=1, limit=None):
    """Peers get boxes that are already moved apart by class, and in the form that they take."""
    iou = 0.7031  # No ratio of these areas is so near that rounding would decide.
    boxes, scores, labels = _candidates(count, scene, classes)
    apart = boxes + np.float32(labels[:, None] * (boxes.max() + 1))
    doubles = scores.astype(np.float64)

    def opencv(*_):
        sized = np.hstack([apart[:, :2], apart[:, 2:] - apart[:, :2]]).astype(np.float64)
        return partial(peers.load_opencv().dnn.NMSBoxes, sized, scores, 0, iou)

    def powerboxes(name, *_):
        import powerboxes

        return partial(getattr(powerboxes, name), apart, doubles, iou, 0)

    def lsnms(*_):
        import lsnms

        return partial(lsnms.nms, apart.astype(np.float64), doubles, iou, 0)

    def first(kept):
        return [np.int64(kept[:limit])]

    rivals = [
        _returning("powerboxes", partial(powerboxes, "rtree_nms"), "rtree", first),
        _returning("lsnms", lsnms, finish=first),
        _returning("powerboxes", partial(powerboxes, "nms"), finish=first),
        _returning(
            "onnxruntime",
            lambda *_: _onnx_nms(apart, scores, iou, limit or count),
            finish=lambda result: [result[0][:, 2]],
        ),
        _returning("opencv", opencv, finish=first),
    ]
    inputs = [boxes, scores, labels] if classes > 1 else [boxes, scores]
    expected = _greedy(apart, scores, iou)[:limit]
    return _job(inputs, [expected], rivals, partial(sk.nms, iou=iou, limit=limit))
