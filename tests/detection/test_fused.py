"""A decoder inside `jit`, on the accelerator's bytes: in Python, in JSON and in exported C."""

import functools

import ml_dtypes
import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.runtime.kernels import compiled_count
from tests.detection.samples import FIT, SIZE, assert_detects, decoder_for, heads_for
from tests.export.running import TARGETS, link, run_exported
from tests.export.test_objects import run_here
from tests.harness import GARBAGE, cast_plan, cblocks, dequant_plan, hwc_tiles, quant_plan, spec
from tests.reference import detection, selection
from tests.reference.layouts import to_storage

LAYOUTS = {
    "dense": lambda shape: None,
    "cblocks": lambda shape: cblocks((1, *shape[2:])),
    "tiles": lambda shape: hwc_tiles((4, 5, shape[3]), "pad_to_16", first_axis=1),
}


@functools.cache
def on_stored_heads(family, dtype, layout, extras=False):
    """The pipeline, its inputs as bytes, and the real heads that those hold."""
    heads, plans, stored = heads_for(family, extras=extras), [], []
    for levels in heads.values():
        for k, head in enumerate(levels):
            source = spec(head.shape, dtype, LAYOUTS[layout](head.shape))
            if dtype == "int8":
                # Scales of few bits make a mask's logit exact, also where it is 0.
                scale, zero_point = np.float32((9 + len(plans)) / 128), 20 - len(plans)
                values = np.rint(head / scale + zero_point).clip(-128, 127).astype(np.int8)
                levels[k] = (values.astype(np.float32) - zero_point) * scale
                plans.append(dequant_plan(source, scale=scale, zero_point=zero_point))
            else:
                levels[k] = values = head.astype(ml_dtypes.bfloat16)
                plans.append(cast_plan(source, "float32"))
            stored.append(to_storage(source, values, GARBAGE))

    def detect(*stored):
        real = (plan.run(each) for plan, each in zip(plans, stored))
        roles = {role: [next(real) for _ in levels] for role, levels in heads.items()}
        return decoder_for(family)(**roles, fit=FIT)

    return sk.jit(detect).plan(*stored), [each.tobytes() for each in stored], heads


@pytest.mark.parametrize(
    "case",
    [
        ("yolov8", "int8", "cblocks", True),
        ("yolo26", "bfloat16", "cblocks"),
        ("yolov5", "int8", "tiles"),
        ("ssd", "int8", "cblocks"),
    ],
    ids=str,
)
def test_stored_heads_and_the_saved_pipeline(case):
    pipeline, stored, heads = on_stored_heads(*case)
    saved = sk.loads(pipeline.to_json())
    assert saved == pipeline
    assert assert_detects(saved.run(*stored), decoder_for(case[0]), heads, FIT) > 10


@pytest.mark.parametrize("target", ["baseline", "cortex-a65"])
@pytest.mark.slow
def test_the_exported_pair_gives_pythons_bits(target, tmp_path):
    frame = sk.Frame(*FIT.source, "nv12", "bt709")
    tiles = spec((*SIZE, 3), "int8", hwc_tiles((64, 13, 3)))
    to_tiles = quant_plan(spec(tiles.shape, "float32"), tiles, multiplier=255, zero_point=-128)
    buffer = np.random.default_rng(0).integers(0, 256, frame.storage_bytes, np.uint8)
    pre = sk.jit(lambda x: to_tiles.run(FIT.image(sk.to_rgb(x, frame)) / np.float32(255)))
    post, stored, _ = on_stored_heads("yolov8", "int8", "cblocks", True)
    pair = {"pre": pre.plan(buffer), "post": post}

    command = link(pair, TARGETS[target], tmp_path)
    for name, inputs in (("pre", [buffer.tobytes()]), ("post", stored)):
        done = run_exported(command, name, pair[name], inputs)
        assert done.returncode == 0
        assert done.stdout == b"".join(run_here(pair[name], inputs))


FULL = sk.BoxDecoder("yolov8", (640, 640), "logits", iou=0.5, limit=8400)
SIDES, CELLS = (80, 40, 20), 8400


@sk.jit
def detect_full(*codes):
    real = [sk.dequantize(each, 0.125) for each in codes]
    return FULL(real[:3], real[3:])


def as_levels(rows):
    parts = np.split(rows, np.cumsum([side * side for side in SIDES[:-1]]))
    return [part.reshape(1, side, side, -1) for part, side in zip(parts, SIDES)]


def test_a_thousand_frames_plan_and_compile_nothing(monkeypatch):
    # Every box is half as wide as its cell, so none suppresses another.
    bins = np.full((CELLS, 4, 16), -128, np.int8)
    bins[..., :2] = 120, 111
    scores = np.full((CELLS, 80), -100, np.int8)
    heads = [*as_levels(bins.reshape(CELLS, 64)), *as_levels(scores)]
    order = np.random.default_rng(0).permutation(CELLS)

    def found_with(count):
        scores[order[:count], 1] = 100
        return len(detect_full(*heads)["boxes"])

    assert found_with(0) == 0
    kernels = compiled_count()
    monkeypatch.setattr(sk.Pipeline, "program_for", None)
    counts = [*range(1, 990), *range(1000, CELLS, 750), CELLS]
    assert [found_with(count) for count in counts] == counts
    assert compiled_count() == kernels


def test_a_frame_in_which_every_cell_passes():
    rng = np.random.default_rng(0)
    bins = rng.integers(-30, 30, (CELLS, 64), np.int8)
    scores = rng.integers(-8, 40, (CELLS, 80), np.int8)
    found = detect_full(*as_levels(bins), *as_levels(scores))

    heads = {"boxes": as_levels(bins / 8), "scores": as_levels(scores / 8)}
    every = list(detection.ultralytics(heads, FULL, detection.sigmoid))
    boxes, chances, classes = (np.array([each[name] for each in every]) for name in found)
    kept = selection.nms(boxes, chances, classes, iou=0.5)
    assert chances.min() > FULL.confidence
    assert 1000 < len(kept) < CELLS
    assert found["classes"].tolist() == classes[kept].tolist()
    np.testing.assert_allclose(found["boxes"], boxes[kept], atol=1e-3)
    np.testing.assert_allclose(found["scores"], chances[kept], 1e-6)


def test_only_the_threshold_visits_every_cell():
    shapes = [(1, side, side, channels) for channels in (64, 80) for side in SIDES]
    explained = detect_full.plan(*(spec(shape, "int8") for shape in shapes)).explain()
    assert explained.count("compares the codes") >= len(SIDES)
    assert "stores float32 (8400," not in explained


def test_repeated_calls_on_arrays_trace_nothing(monkeypatch):
    decoder, heads = decoder_for("decoded"), heads_for("decoded")
    decoder(**heads)
    monkeypatch.setattr("sima_kernels.functions.eager.trace", None)
    heads = heads_for("decoded", seed=1)
    assert assert_detects(decoder_for("decoded")(**heads), decoder, heads)
