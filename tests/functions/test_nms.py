"""Non-maximum suppression."""

import pickle
import platform
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.planner.program import Program
from sima_kernels.runtime import lengths
from tests.harness import refused, run_python
from tests.reference import assert_same_bits, dtypes, selection
from tests.reference.guard import SIDES, guarded

# Around a block, the boxes that are left unarranged, and each level of the tree.
COUNTS = (0, 1, 2, 15, 16, 17, 81, 161, 320, 321, 512, 513, 1000, 4096, 4097)


def scene(count, side=300, classes=3, seed=0):
    """Boxes of many sizes, with scores that often tie."""
    rng = np.random.default_rng(seed)
    corners, sizes = rng.uniform(0, side, (count, 2)), np.exp(rng.uniform(2, 5, (count, 2)))
    scores = rng.integers(-20, 20, count) / np.float32(7)
    return (
        np.float32(np.hstack([corners, corners + sizes])),
        scores,
        rng.integers(0, classes, count),
    )


def check(*arrays, **options):
    assert_same_bits(sk.nms(*arrays, **options), selection.nms(*arrays, **options))


def spoilt(count):
    boxes, scores, classes = scene(count)
    rng = np.random.default_rng(1)
    for values in (boxes.reshape(-1), scores):
        odd = rng.random(values.size) < 0.1
        values[odd] = rng.choice([np.nan, np.inf, -np.inf, 0, -0.0, 3e38, 1e-42], odd.sum())
    return boxes, scores, classes


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("side", [100, 3000], ids=["crowded", "sparse"])
def test_keeps_what_the_plain_loop_keeps(count, side):
    boxes, scores, classes = scene(count, side)
    check(boxes, scores, iou=0.3)
    check(boxes, scores, classes, iou=0.3)


@pytest.mark.parametrize("limit", [0, 1, 10, 100, 5000])
def test_a_limit_looks_as_deep_as_it_must(limit):
    boxes, scores, _ = scene(3000, side=60)
    # The best two thousand are all one box.
    boxes[:2000], scores[:2000] = boxes[0], 9
    check(boxes, scores, iou=0.3, limit=limit)


@pytest.mark.parametrize("count", [40, 700])
@pytest.mark.parametrize("limit", [None, 30])
def test_numbers_that_are_not_finite(count, limit):
    boxes, scores, classes = spoilt(count)
    check(boxes, scores, classes, iou=0.2, limit=limit)
    scores[7:] = np.nan
    check(boxes, scores, classes, iou=0.2, limit=limit)


def test_the_rules_one_by_one():
    def kept(boxes, scores, iou=0.5):
        return sk.nms(boxes, scores, iou=iou).tolist()

    whole, half = [0, 0, 2, 2], [0, 0, 2, 1]
    assert kept([whole, half], [1, 2]) == [1, 0], "an IoU equal to the limit is not above it"
    assert kept([whole, half], [1, 2], 0.49) == [1]
    assert kept([whole, whole], [-0.0, 0.0]) == [0], "the zeros are equal scores"
    assert kept([whole, [2, 2, 0, 0]], [1, 2]) == [1], "corners may come in either order"
    assert kept([whole, [1, 1, 1, 1], [1, 1, 1, 1]], [3, 2, 1], 0) == [0, 1, 2]
    assert kept([whole, [2, 0, 4, 2]], [1, 2], 0) == [1, 0], "a shared edge is no overlap"
    assert kept([whole, whole], [np.nan, -np.inf]) == [1]
    assert kept([whole, [0, 0, 2, np.nan]], [1, 2], 0) == [1, 0]
    assert kept([], []) == sk.nms([], [], [], iou=0.5).tolist() == []


@pytest.mark.parametrize(
    ("real", "whole", "labels"),
    [
        ("float64", "int64", [-(2**63), 0, 2**32]),
        ("bfloat16", "uint32", [0, 2**31, 2**32 - 1]),
        ("int16", "uint8", [0, 128, 255]),
    ],
)
def test_any_types_and_strides(real, whole, labels):
    boxes, scores, classes = scene(400)
    arrays = [np.asfortranarray(x.astype(dtypes.numpy_dtype(real)))[::-1] for x in (boxes, scores)]
    arrays.append(np.array(labels, whole)[classes])
    check(*arrays, iou=0.3)
    assert_same_bits(sk.jit(sk.nms)(*arrays, iou=0.3), selection.nms(*arrays, iou=0.3))


@pytest.mark.parametrize("iou", [0, 0.25, 0.5, 0.7, 1])
def test_agrees_with_onnx_runtime(iou):
    ort, helper = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx.helper")
    values = [helper.make_tensor_value_info(*each, None) for each in zip("bslik", (1, 1, 7, 1, 7))]
    node = helper.make_node("NonMaxSuppression", "bsli", "k")
    graph = helper.make_graph([node], "g", values[:4], values[4:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    session = ort.InferenceSession(model.SerializeToString())
    reals, scores, _ = scene(900, side=80)
    # Corners on a small grid give empty and inverted boxes, and IoUs that equal the limit.
    grid = np.random.default_rng(0).integers(0, 7, reals.shape) * np.float32(0.1)
    for boxes in (reals, np.float32(grid)):
        feeds = {"b": boxes[None], "s": np.float32(scores)[None, None], "l": [200], "i": [iou]}
        expected = session.run(None, feeds)[0][:, 2]
        assert_same_bits(sk.nms(boxes, scores, iou=iou, limit=200), expected)


def detect(boxes, scores, classes, confidence, nms=sk.nms):
    passed = scores > confidence
    boxes, scores = boxes[passed], scores[passed]
    kept = nms(boxes, scores, classes[passed], iou=0.4, limit=50)
    return boxes[kept], scores[kept]


def test_takes_and_gives_varying_lengths():
    arrays, traced = scene(500), sk.jit(detect)
    for confidence in map(np.float32, (9, 2.6, 0, -9)):
        expected = detect(*arrays, confidence, selection.nms)
        for actual, wanted in zip(traced(*arrays, np.array(confidence)), expected, strict=True):
            assert_same_bits(actual, wanted)


def test_a_new_count_plans_nothing(monkeypatch):
    check(*scene(5), iou=0.5)
    monkeypatch.delattr(Program, "__init__")
    for count in (0, 3, 77, 2000):
        check(*scene(count), iou=0.5)


def test_more_boxes_than_the_least_capacity():
    boxes, scores, _ = scene(20_000, side=150)
    check(boxes, scores, iou=0.1)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("count", [0, 1, 70, 333])
def test_stays_inside_its_buffers(count, side):
    arrays = [guarded(each, side) for each in scene(count, side=9000)]
    out = guarded(np.zeros(count, np.int64), side)
    result = sk.jit(partial(sk.nms, iou=0.5))(*arrays, out=out)
    expected = selection.nms(*arrays, iou=0.5)
    assert_same_bits(result, expected)
    assert_same_bits(sk.nms(*arrays, iou=0.5), expected)


def test_out():
    arrays, others = scene(200, side=50), scene(200, side=5000)
    first = sk.nms(*arrays, iou=0.5)
    second = sk.nms(*others, iou=0.5, out=first)
    assert np.shares_memory(first, second) and len(second) > len(first)
    assert_same_bits(second, selection.nms(*others, iou=0.5))
    room = np.zeros(300, np.int64)
    assert np.shares_memory(room, sk.nms(*arrays, iou=0.5, out=room))
    for wrong in (room[:199], room.astype(np.int32), [0] * 300, np.broadcast_to(room, 300)):
        with refused(field="out"):
            sk.nms(*arrays, iou=0.5, out=wrong)


def test_an_earlier_result_serves_as_out_for_any_number_of_boxes():
    kept = None
    for count in (3, 90, 0, 200):
        arrays = scene(count)
        kept = sk.nms(*arrays, iou=0.5, out=kept)
        assert_same_bits(kept, selection.nms(*arrays, iou=0.5))


@pytest.mark.filterwarnings("error")
def test_float64_beyond_float32_becomes_infinite_without_a_warning():
    boxes, scores = np.float64([[0, 0, 1, 1], [0, 0, 1, 1], [5, 5, 6, 1e300]]), [1, 1e300, -1e300]
    for nms in (sk.nms, sk.jit(sk.nms)):
        assert nms(boxes, np.float64(scores), iou=0.5).tolist() == [1, 2]


def test_a_repeated_call_notices_arrays_of_another_form():
    boxes, scores, classes = scene(40)
    expected = sk.nms(boxes, scores, classes, iou=0.5)
    for arrays in (
        (np.asfortranarray(boxes), scores, classes),
        (boxes, scores.repeat(2)[::2], classes),
        (boxes, scores, classes.astype(np.int8)),
        pickle.loads(pickle.dumps((boxes, scores, classes))),
    ):
        assert_same_bits(sk.nms(*arrays, iou=0.5), expected)
    for arrays in (
        (boxes[:, :3].copy(), scores, classes),
        (boxes, scores[:-1], classes),
        (boxes, scores, classes.view(f"f{classes.itemsize}")),
    ):
        with refused():
            sk.nms(*arrays, iou=0.5)
    many = scene(20_000, side=5000)
    assert_same_bits(sk.nms(*many, iou=0.5), sk.jit(sk.nms)(*many, iou=0.5))


def test_a_result_holds_its_memory_and_nothing_else_does():
    arrays = scene(40)
    for _ in range(2):
        result = sk.nms(*arrays, iou=0.5)
        (whole,) = map(weakref.ref, lengths.wholes_of([result]))
        assert whole().shape == (40,)
        del result
        assert whole() is None


def test_calls_from_several_threads():
    scenes = [scene(600 + k, seed=k) for k in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda arrays: sk.nms(*arrays, iou=0.5), scenes * 5))
    for result, arrays in zip(results[-12:], scenes):
        assert_same_bits(result, selection.nms(*arrays, iou=0.5))


@pytest.mark.parametrize("nms", [sk.nms, sk.jit(sk.nms)], ids=["arrays", "traced"])
def test_refusals(nms):
    boxes, scores, classes = scene(5)
    nms(boxes, scores, classes, iou=0.5)
    for words, arrays in {
        "x1, y1": (boxes.T, scores),
        "scores are (4,)": (boxes, scores[:4]),
        "scores are (5, 1)": (boxes, scores[:, None]),
        "classes are (1,)": (boxes, scores, classes[:1]),
        "integers": (boxes, scores, scores),
    }.items():
        with refused(words):
            nms(*arrays, iou=0.5)
    for iou in (-0.1, 45, np.nan, "0.5", [0.5], None):
        with refused("iou"):
            nms(boxes, scores, iou=iou)
    for limit in (-1, 2.5):
        with refused("limit"):
            nms(boxes, scores, iou=0.5, limit=limit)


def test_vmap_and_unrelated_lengths_are_refused():
    boxes, scores, _ = scene(5)
    with refused("varies"):
        sk.vmap(partial(sk.nms, iou=0.5))(boxes[None], scores[None])
    with refused("may differ"):
        sk.jit(lambda boxes, scores: sk.nms(boxes, scores[scores > 0], iou=0.5))(boxes, scores)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")
@pytest.mark.parametrize("cpu", ["x86-64-v2", "x86-64-v3"])
def test_narrower_vectors(cpu):
    source = """
        from tests.functions.test_nms import check, spoilt
        for count in 30, 1500:
            check(*spoilt(count), iou=0.3, limit=200)
    """
    run_python(source, SIMA_KERNELS_CPU=cpu)
