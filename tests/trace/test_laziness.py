"""Only the rows that are taken are computed, and thresholds compare codes."""

import numpy as np
import pytest

import sima_kernels as sk
from fuzz.buffers import compile_guarded
from tests.harness import GARBAGE, cblocks, hwc_tiles, intermediates, refused, spec
from tests.reference import assert_same_bits
from tests.reference.guard import guarded
from tests.reference.layouts import to_storage

SIDES = 12, 7, 3
CELLS = sum(side * side for side in SIDES)
BINS = np.arange(16, dtype=np.float32)
CENTRES = np.random.default_rng(0).random((CELLS, 2), np.float32)
LAYOUTS = {
    "dense": lambda shape: None,
    "padded": lambda shape: (0, shape[2] * 96, 96, 1),
    "cblocks": lambda shape: cblocks((5, shape[2], shape[3])),
    "tiles": lambda shape: hwc_tiles((5, 4, shape[3]), "pad_to_16", first_axis=1),
}


def cells(heads):
    real = (sk.dequantize(q, 0.22 + k / 64, 28) for k, q in enumerate(heads))
    return [each.reshape(-1, each.shape[-1]) for each in real]


def distances(logits):
    return sk.dot(sk.softmax(logits.reshape(-1, 4, 16)), BINS)


def candidates(sides, best, labels):
    boxes = np.concatenate([CENTRES - sides[:, :2], CENTRES + sides[:, 2:]], 1)
    return boxes[best > 0.25], best[best > 0.25], labels[best > 0.25]


def joined_first(*heads):
    scores = sk.sigmoid(np.concatenate(cells(heads[3:])))
    return candidates(distances(np.concatenate(cells(heads[:3]))), scores.max(1), scores.argmax(1))


def joined_last(*heads):
    scores = [sk.sigmoid(each) for each in cells(heads[3:])]
    return candidates(
        np.concatenate([distances(each) for each in cells(heads[:3])]),
        np.concatenate([each.max(1) for each in scores]),
        np.concatenate([each.argmax(1) for each in scores]),
    )


def heads_with(count):
    """Several classes of a passing cell are so high that their sigmoids are equal."""
    rng = np.random.default_rng(count)
    scores = rng.integers(-128, 0, (CELLS, 80), np.int8)
    for row in rng.permutation(CELLS)[:count]:
        scores[row, rng.integers(80, size=5)] = rng.integers(40, 128, 5)
    levels = np.split(scores, np.cumsum([side * side for side in SIDES[:-1]]))
    boxes = [rng.integers(-128, 128, (1, side, side, 64), np.int8) for side in SIDES]
    return boxes + [each.reshape(1, side, side, 80) for each, side in zip(levels, SIDES)]


def boxes_of(plan):
    return [box for each in plan.describe()["passes"] for box in each["boxes"]]


@pytest.mark.parametrize(
    ("decoder", "layout"),
    [
        (joined_first, "dense"),
        (joined_first, "cblocks"),
        (joined_last, "padded"),
        (joined_last, "tiles"),
    ],
)
def test_a_decoder_has_the_bits_of_its_steps_and_stores_no_whole_head(decoder, layout):
    specs = [spec(q.shape, "int8", LAYOUTS[layout](q.shape)) for q in heads_with(0)]
    plan = sk.jit(decoder).plan(*specs)
    whole = {each["tensor"] for each in intermediates(plan) if "up to" not in each["tensor"]}
    assert whole == {f"bool ({CELLS},)", f"int64 ({CELLS + 1},)", "int64 ()"}

    execute = compile_guarded(plan, 2, "after")
    for count in (0, 1, 41, CELLS):
        heads = heads_with(count)
        raws = [guarded(to_storage(*each, GARBAGE)).data for each in zip(specs, heads)]
        for result, expected in zip(execute(*raws).values(), decoder(*heads), strict=True):
            assert len(result) == count
            assert_same_bits(result, expected)


def test_a_fixed_number_of_rows_is_taken_before_a_fold_with_channels_first():
    def function(x, index):
        return sk.softmax(x.reshape(4, 16, -1), 1).max(1).T[index]

    x = np.random.default_rng(0).standard_normal((1, 64, 9, 50), np.float32)
    index = np.array([[449, -450, 7], [7, 0, -1]])
    jitted = sk.jit(function)
    assert_same_bits(jitted(x, index), function(x, index))
    assert jitted.plan(x, index).describe()["bytes_moved"] < x.nbytes / 4
    with refused("index 450", code="index"):
        jitted(x, index + 1)


def test_anchors_that_share_a_cell_store_no_whole_head():
    def function(*heads):
        rows = np.concatenate([sk.sigmoid(sk.dequantize(q, 0.1)).reshape(-1, 20) for q in heads])
        passed = rows[:, 4] * rows[:, 5:].max(1) > 0.001
        return rows[passed, :4], rows[passed, 5:].argmax(1)

    heads = heads_with(30)[3:]
    for result, expected in zip(sk.jit(function)(*heads), function(*heads), strict=True):
        assert len(result)
        assert_same_bits(result, expected)
    stored = [each["tensor"] for each in intermediates(sk.jit(function).plan(*heads))]
    assert all("up to" in tensor for tensor in stored if tensor.startswith("float"))


def test_rows_that_mix_are_still_right():
    def function(x, mask):
        mixed = sk.softmax(x, 0), x[1:] - x[:-1], sk.cumsum(x, 0), x.T.reshape(x.shape)
        return [each[-40:].max(1)[mask] for each in mixed]

    x, mask = np.random.default_rng(0).standard_normal((41, 6), np.float32), np.arange(40) % 3 > 0
    for result, expected in zip(sk.jit(function)(x, mask), function(x, mask), strict=True):
        assert_same_bits(result, expected)


@pytest.mark.parametrize("scale", [0.22, -0.22])
@pytest.mark.parametrize("threshold", [-1, 0.25, 0.9999999, 1, np.nan])
def test_a_threshold_on_a_saturating_sigmoid_compares_codes(scale, threshold):
    def passes(q):
        return sk.sigmoid(sk.dequantize(q, scale, 28)).max(-1) > np.float32(threshold)

    q = np.repeat(np.arange(-128, 128, dtype=np.int8)[:, None], 32, 1)
    q[::2, 5] //= 2
    assert_same_bits(sk.jit(passes)(q), passes(q))
    assert "compares the codes" in boxes_of(sk.jit(passes).plan(q))[0]["notes"]


@pytest.mark.parametrize(
    "chain",
    [sk.sigmoid, lambda x: np.maximum(x, 0) * 0 * x, lambda x: np.sqrt(x), lambda x: np.tanh(-x)],
    ids=["ties", "signed_zeros", "nans", "falling"],
)
def test_extremes_of_a_chain_that_is_not_strictly_monotonic(chain):
    def extremes(x):
        return sk.max(x, 1), sk.min(x, 1), sk.argmax(x, 1), sk.argmin(x, 1)

    q = np.random.default_rng(0).integers(-128, 128, (300, 7), np.int8)
    values = sk.jit(lambda q: chain(sk.dequantize(q, 0.5)))
    for result, expected in zip(sk.jit(lambda q: extremes(values(q)))(q), extremes(values(q))):
        assert_same_bits(result, expected)
