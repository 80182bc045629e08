"""Every op fits the schemas. `tests/spec/test_json.py` checks that they are current."""

import functools
import json
from pathlib import Path

import jsonschema
import pytest

import sima_kernels as sk

ROOT = Path(__file__).parents[1]
each_op = pytest.mark.parametrize("op", sk.ops.PLANS)


@functools.cache
def schema(name):
    path = ROOT / "schemas" / f"{name}.schema.json"
    return jsonschema.Draft202012Validator(json.loads(path.read_bytes()))


def fixture(op):
    return (ROOT / "tests" / "fixtures" / "v1" / f"{op}.json").read_bytes()


@pytest.mark.parametrize("op", [*sk.ops.PLANS, *sk.ops.SIMA_NAMES, "pipeline"])
def test_a_spec_is_valid_as_given_and_as_saved(op):
    loaded = sk.loads(fixture(op))
    has_own_schema = loaded.op in ("dequant", "quant", "cast", "pipeline")
    for name in ("spec", loaded.op) if has_own_schema else ("spec",):
        schema(name).validate(json.loads(fixture(op)))
        schema(name).validate(json.loads(loaded.to_json()))


@each_op
def test_a_step_is_valid(op):
    plan = sk.loads(fixture(op))
    inputs = {f"x{k}": spec for k, spec in enumerate(plan.input_specs)}
    outputs = [f"y{k}" for k in range(len(plan.output_specs))]
    step = sk.Step(plan, reads=list(inputs), writes=outputs)
    pipeline = sk.Pipeline(inputs=inputs, steps=[step], outputs=outputs)
    schema("pipeline").validate(json.loads(pipeline.to_json()))


@each_op
def test_an_unknown_parameter_is_invalid(op):
    data = json.loads(fixture(op))
    data.setdefault("params", {})["axiz"] = 0
    assert not schema("spec").is_valid(data)
