"""Input past a stated limit is refused before it costs memory."""

import json
import tracemalloc
from contextlib import contextmanager

import pytest

import sima_kernels as sk
from sima_kernels import limits
from tests.harness import dequant_plan, refused, spec


@contextmanager
def over_a_limit(*words):
    tracemalloc.start()
    try:
        with refused(*words, code="limit"):
            yield
        assert tracemalloc.get_traced_memory()[1] < 4 * limits.MAX_JSON_BYTES
    finally:
        tracemalloc.stop()


def dequant_text(**tensor):
    return json.dumps(
        {"op": "dequant", "input": {"dtype": "int8"} | tensor, "params": {"scale": 1}}
    )


def test_a_file_that_is_too_large(tmp_path):
    with open(tmp_path / "huge.json", "wb") as file:
        file.truncate(100 * limits.MAX_JSON_BYTES)
    with over_a_limit():
        sk.load(file.name)


def test_a_file_without_an_end():
    with over_a_limit():
        sk.load("/dev/zero")


def test_text_that_is_too_long():
    text = dequant_text(shape=[1]).ljust(limits.MAX_JSON_BYTES + 1)
    with over_a_limit(f"{limits.MAX_JSON_BYTES:,}"):
        sk.loads(text)


@pytest.mark.parametrize("depth", [limits.MAX_JSON_DEPTH + 1, 200_000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_nesting_that_is_too_deep(opening, closing, depth):
    with over_a_limit(str(limits.MAX_JSON_DEPTH)):
        sk.loads('{"op": "dequant", "params": ' + opening * depth + "1" + closing * depth + "}")


@pytest.mark.parametrize(
    "tensor",
    [
        {"shape": [2**20] * 3},
        {"shape": [2**32] * 2},
        {"shape": [2**32, 2**32, 0]},
        {"shape": [limits.MAX_TENSOR_BYTES // 2]},
        {"shape": [2**30] * 2, "layout": {"kind": "strided", "strides_bytes": [0, 0]}},
        {"shape": [5], "layout": {"kind": "strided", "strides_bytes": [2**62]}},
        {"shape": [1], "offset_bytes": limits.MAX_TENSOR_BYTES},
        {
            "shape": [1, 1],
            "layout": {"kind": "blocked", "axes": "AB", "order": "AB9999999a9999999b"},
        },
    ],
)
def test_a_tensor_that_is_too_large(tensor):
    with over_a_limit():
        sk.loads(dequant_text(**tensor))


def test_too_many_steps():
    byte = {"shape": [1], "dtype": "int8"}
    steps = [
        {"op": "cast", "reads": [f"t{at}"], "writes": f"t{at + 1}", "output": byte}
        for at in range(limits.MAX_STEPS + 1)
    ]
    text = json.dumps({"op": "pipeline", "inputs": {"t0": byte}, "steps": steps, "outputs": ["t1"]})
    with over_a_limit("steps"):
        sk.loads(text)


def test_a_tensor_beyond_32_bits_is_within_the_limit():
    plan = dequant_plan(spec((3, 2**16, 2**16), "int8"), scale=1)
    assert plan.output_requirements.storage_bytes == 12 * 2**32
    assert plan.explain()
