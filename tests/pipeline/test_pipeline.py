import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sima_kernels as sk
from tests.harness import refused, spec
from tests.reference import arithmetic, assert_same_bits, dtypes
from tests.reference.guard import SIDES, guarded

BOXES = {
    "op": "dequant",
    "reads": ["raw"],
    "writes": "boxes",
    "input": {"shape": [100, 4], "dtype": "int8", "offset_bytes": 0},
    "params": {"scale": 0.5},
}
SCORES = {
    "op": "dequant",
    "reads": ["raw"],
    "writes": "scores",
    "input": {"shape": [100, 8], "dtype": "int8", "offset_bytes": 400},
    "params": {"divisor": 255, "zero_point": -128},
}
HEADS = {
    "op": "pipeline",
    "inputs": {"raw": {"shape": [1200], "dtype": "uint8"}},
    "steps": [BOXES, SCORES],
    "outputs": ["scores", "boxes"],
}
RAW = dtypes.random_codes("uint8", 1200)


def load(**changes):
    return sk.loads(json.dumps(HEADS | changes))


def assert_heads(results, raw=RAW):
    codes = raw.view(np.int8)
    assert list(results) == ["scores", "boxes"]
    assert_same_bits(results["boxes"], arithmetic.dequant(codes[:400].reshape(100, 4), 0.5))
    scores = arithmetic.dequant(codes[400:].reshape(100, 8), divisor=255, zero_point=-128)
    assert_same_bits(results["scores"], scores)


def test_names_map_to_specs_in_order():
    pipeline = load()
    assert dict(pipeline.inputs) == {"raw": spec((1200,), "uint8")}
    assert list(pipeline.outputs.items()) == [
        ("scores", spec((100, 8), "float32")),
        ("boxes", spec((100, 4), "float32")),
    ]
    assert pipeline.workspace_bytes == 0
    assert all(name in pipeline.explain() for name in ("boxes", "scores"))


def test_inputs_go_by_position_or_name():
    assert_heads(load().run(RAW))
    assert_heads(load().compile()(raw=RAW))


@pytest.mark.parametrize(
    "raw",
    [RAW.tobytes(), RAW.view(np.int8), RAW.view(np.int8)[None], *(guarded(RAW, s) for s in SIDES)],
    ids=["bytes", "int8", "int8 row", *SIDES],
)
def test_an_input_read_through_views_takes_any_raw_storage(raw):
    assert_heads(load().run(raw))


def test_out_is_a_dict():
    execute = load().compile()
    out = execute.allocate()
    results = execute(RAW, out=out)
    assert_heads(out)
    assert all(np.shares_memory(results[name], out[name]) for name in out)


def test_one_wrong_out_leaves_all_untouched():
    out = {"scores": np.zeros((100, 8), np.float32), "boxes": np.zeros((100, 4))}
    with refused("boxes", "float64"):
        load().run(RAW, out=out)
    assert not out["scores"].any()


def test_two_outs_may_not_share_memory():
    scores = np.zeros((100, 8), np.float32)
    with refused(code="invalid_buffer"):
        load().run(RAW, out={"scores": scores, "boxes": scores.reshape(2, 100, 4)[1]})


@pytest.mark.parametrize(
    ("arguments", "keywords", "word"),
    [
        ((), {}, "raw"),
        ((RAW, RAW), {}, "raw"),
        ((RAW,), {"raw": RAW}, "raw"),
        ((), {"row": RAW}, "row"),
        ((RAW[1:],), {}, "199"),
        ((RAW.tobytes() * 2,), {}, "400"),
        ((RAW,), {"out": np.zeros(9)}, "dict"),
        ((RAW,), {"out": {"scores": bytearray(3200), "box": bytearray(1600)}}, "box"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_calls(arguments, keywords, word):
    with refused(word):
        load().run(*arguments, **keywords)


def test_a_pipeline_survives_json_and_pickling():
    pipeline = load()
    assert sk.loads(pipeline.to_json()) == pipeline == pickle.loads(pickle.dumps(pipeline))
    assert pipeline != load(outputs=["boxes", "scores"])
    assert_heads(pickle.loads(pickle.dumps(pipeline.compile()))(RAW))


def test_a_steps_input_defaults_to_what_it_reads():
    halve = {"op": "cast", "reads": ["boxes"], "writes": "half"}
    halve["output"] = {"shape": [100, 4], "dtype": "float16"}
    half = load(steps=[BOXES, halve], outputs=["half"]).run(RAW)["half"]
    assert_same_bits(half, load().run(RAW)["boxes"].astype(np.float16))


def test_an_input_may_be_an_output():
    result = load(steps=[], outputs=["raw"]).run(RAW)["raw"]
    assert_same_bits(result, RAW)
    assert not np.shares_memory(result, RAW)


def test_one_executor_serves_several_threads():
    execute = load().compile()
    frames = dtypes.random_codes("uint8", (200, 1200))
    with ThreadPoolExecutor(8) as pool:
        for raw, results in zip(frames, pool.map(execute, frames)):
            assert_heads(results, raw)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"steps": [BOXES, SCORES | {"reads": ["rav"]}]}, ["steps[1].reads", "rav", "'raw'"]),
        ({"steps": [BOXES | {"reads": ["scores"]}, SCORES]}, ["steps[0].reads", "scores"]),
        ({"steps": [BOXES, SCORES | {"reads": ["raw", "raw"]}]}, ["steps[1]"]),
        ({"steps": [BOXES, SCORES | {"reads": []}]}, ["steps[1]"]),
        ({"steps": [BOXES, SCORES, SCORES]}, ["steps[2].writes", "scores"]),
        ({"steps": [BOXES | {"writes": "raw"}, SCORES]}, ["steps[0].writes", "raw"]),
        ({"steps": [BOXES, SCORES | {"params": {"scale": 0}}]}, ["steps[1].params.scale"]),
        ({"steps": [BOXES, SCORES | {"reads": ["boxes"]}]}, ["steps[1]", "boxes"]),
        ({"steps": [BOXES, HEADS]}, ["steps[1]"]),
        ({"inputs": {"raw": {"shape": [1199], "dtype": "uint8"}}}, ["steps[1]", "199", "200"]),
        ({"inputs": {"raw": {"shape": [1200], "dtype": "u8"}}}, ["inputs.raw.dtype"]),
        ({"outputs": ["score"]}, ["outputs", "'scores'"]),
        ({"outputs": ["boxes", "boxes"]}, ["outputs", "boxes"]),
        ({"output": ["boxes"]}, ["'outputs'"]),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_mistakes_in_a_pipeline(changes, words):
    with refused(*words, code="invalid_spec"):
        load(**changes)
