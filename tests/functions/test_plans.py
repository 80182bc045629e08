"""Each function is also a plan: it loads from JSON, reads any layout and can be a step."""

import json
import pickle
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import sima_kernels as sk
from tests.functions.samples import indices, sample
from tests.reference import assert_same_bits
from tests.reference.guard import SIDES, guarded
from tests.reference.layouts import from_storage, to_storage

SHAPE = (5, 7, 21)
LAYOUTS = {
    "cblocked": sk.MlaCBlocked(tile_shape=(2, 4, 21)),
    "tiled": sk.MlaTiled(axes=(-1, 0, 1, 2), tile_shape=(1, 3, 7, 8), channels="pad_to_16"),
    "blocked": sk.Blocked(axes="HWC", order="CHW2w8c"),
}


class Case(NamedTuple):
    params: dict
    expected: Callable
    others: tuple = ()


def scattered(x, index, updates):
    x = x.copy()
    np.put_along_axis(x, index, updates, 2)
    return x


CASES = {
    "sum": Case({"axis": 2}, lambda x: x.sum(2)),
    "prod": Case({"axis": 1, "keepdims": True}, lambda x: x.prod(1, keepdims=True)),
    "max": Case({}, np.max),
    "min": Case({"axis": [0, 2]}, lambda x: x.min((0, 2))),
    "argmax": Case({"axis": -1}, lambda x: x.argmax(-1)),
    "argmin": Case({}, np.argmin),
    "cummax": Case({"axis": 2}, lambda x: np.maximum.accumulate(x, 2)),
    "cummin": Case({"axis": 0}, lambda x: np.minimum.accumulate(x, 0)),
    "cumsum": Case({"axis": 2, "reverse": True}, lambda x: x[..., ::-1].cumsum(2)[..., ::-1]),
    "cumprod": Case({"axis": 1}, lambda x: x.cumprod(1)),
    "logcumsumexp": Case({"axis": 2}, lambda x: sk.logcumsumexp(x, 2)),
    "reshape": Case({"shape": [7, 105]}, lambda x: x.reshape(7, 105)),
    "slice": Case(
        {"start": [1, 0, 3], "stop": [4, 7, 20], "step": [1, 2, 3]}, lambda x: x[1:4, ::2, 3:20:3]
    ),
    "transpose": Case({"axes": [2, 0, 1]}, lambda x: x.transpose(2, 0, 1)),
    "broadcast": Case({"shape": [2, *SHAPE]}, lambda x: np.stack([x, x])),
    "pad": Case(
        {"widths": [[1, 0], [0, 0], [0, 2]], "mode": "edge"},
        lambda x: np.pad(x, [[1, 0], [0, 0], [0, 2]], "edge"),
    ),
    "concat": Case({"axis": 2}, lambda *xs: np.concatenate(xs, 2), (sample((5, 7, 3), "int8"),)),
    "gather": Case(
        {"axis": 2}, lambda x, i: np.take_along_axis(x, i, 2), (indices((5, 7, 4), 21),)
    ),
    "scatter": Case({"axis": 2}, scattered, (indices((5, 7, 1), 21), sample((5, 7, 1), "int8"))),
    "take": Case({"axis": 1}, lambda x, i: x[:, i], (np.array([6, 0, 4, 4]),)),
    "dot": Case(
        {"dtype": "int32"}, lambda a, b: a.astype(np.int32) @ b, (sample((21, 3), "int8"),)
    ),
}


def load_plan(op, specs, params, **fields):
    described = [spec.model_dump(mode="json") for spec in specs]
    operands = {"input": described[0]} if len(specs) == 1 else {"inputs": described}
    return sk.loads(json.dumps({"op": op, **operands, "params": params, **fields}))


def load_case(op, spec):
    case = CASES[op]
    return load_plan(op, [spec, *map(sk.TensorSpec.of, case.others)], case.params)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("op", CASES)
def test_any_input_layout_and_padding_never_wins(op, layout):
    spec = sk.TensorSpec(shape=SHAPE, dtype="int8", layout=layout)
    x, case = sample(SHAPE, "int8") // 2, CASES[op]
    execute = load_case(op, spec).compile()
    for side, fill in zip(SIDES, (0x7F, 0x80)):
        result = execute(guarded(to_storage(spec, x, fill), side), *case.others)
        assert_same_bits(result, case.expected(x, *case.others))


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("op", "axis"), [("sum", 2), ("sum", None), ("argmax", 2), ("softmax", 2)])
def test_floats_give_the_same_bits_in_every_layout(op, axis, layout):
    spec, x = sk.TensorSpec(shape=SHAPE, dtype="float32", layout=layout), sample(SHAPE)
    nan_padded = guarded(to_storage(spec, x, 0xFF))
    result = load_plan(op, [spec], {"axis": axis}).run(nan_padded)
    assert_same_bits(result, getattr(sk, op)(x, axis))


def test_dynamic_quantize_ignores_padding():
    spec = sk.TensorSpec(shape=SHAPE, dtype="float32", layout=LAYOUTS["cblocked"])
    results = load_plan("dynamic_quantize", [spec], {}).run(to_storage(spec, sample(SHAPE), 0x7F))
    for result, expected in zip(results, sk.dynamic_quantize(sample(SHAPE)), strict=True):
        assert_same_bits(result, expected)


@pytest.mark.parametrize("op", ["argmax", "cummax", "gather"])
def test_packed_input(op):
    spec, case = sk.TensorSpec(shape=SHAPE, dtype="int4"), CASES[op]
    x, plan = sample(SHAPE, "int8") // 16, load_case(op, spec)
    result = plan.run(guarded(to_storage(spec, x, 0x77)), *case.others)
    values = from_storage(plan.output_specs[0], result)
    np.testing.assert_array_equal(values.astype(np.int64), case.expected(x, *case.others))


@pytest.mark.parametrize("op", ["cummax", "scatter"])
def test_a_tiled_output_has_zero_padding(op):
    x, case = sample(SHAPE, "int8"), CASES[op]
    tiled = sk.TensorSpec(shape=SHAPE, dtype="int8", layout=LAYOUTS["cblocked"])
    specs = [sk.TensorSpec.of(array) for array in (x, *case.others)]
    plan = load_plan(op, specs, case.params, output=tiled.model_dump(mode="json"))
    out = guarded(np.full(tiled.requirements.storage_bytes, 0xAA, np.uint8))
    plan.run(x, *case.others, out=out)
    assert_same_bits(out, to_storage(tiled, case.expected(x, *case.others)))


@pytest.mark.parametrize("op", CASES)
def test_plans_are_values(op):
    plan = load_case(op, sk.TensorSpec(shape=SHAPE, dtype="int8"))
    assert isinstance(plan, sk.Plan) and plan.op == op
    assert sk.loads(plan.to_json()) == plan == pickle.loads(pickle.dumps(plan))
    assert op in plan.explain()


@pytest.mark.parametrize("op", CASES)
def test_as_a_step_after_another(op):
    x, case = sample(SHAPE, "int8"), CASES[op]
    others = {f"operand{i}": array for i, array in enumerate(case.others)}
    arrays = {"x": x.astype(np.int16), **others}
    document = {
        "op": "pipeline",
        "inputs": {name: {"shape": a.shape, "dtype": a.dtype.name} for name, a in arrays.items()},
        "steps": [
            {
                "op": "cast",
                "reads": ["x"],
                "writes": "q",
                "output": {"shape": SHAPE, "dtype": "int8"},
            },
            {"op": op, "reads": ["q", *others], "writes": "y", "params": case.params},
        ],
        "outputs": ["y"],
    }
    pipeline = sk.loads(json.dumps(document))
    assert sk.loads(pipeline.to_json()) == pipeline
    assert_same_bits(pipeline.run(**arrays)["y"], case.expected(x, *case.others))


@pytest.mark.parametrize("op", CASES)
def test_an_output_of_the_wrong_shape_is_refused(op):
    document = json.loads(load_case(op, sk.TensorSpec(shape=SHAPE, dtype="int8")).to_json())
    document["output"] = {"shape": [2], "dtype": "int8"}
    with pytest.raises(sk.KernelError) as error:
        sk.loads(json.dumps(document))
    assert "output" in str(error.value)


@pytest.mark.parametrize(
    ("op", "params"),
    [
        ("reshape", {"shape": [7, 106]}),
        ("transpose", {"axes": [0, 1, 1]}),
        ("transpose", {"axes": [0, 1]}),
        ("slice", {"start": [0, 0], "stop": [1, 1]}),
        ("slice", {"start": [0, 0, 0], "stop": [1, 1, 1], "step": [1, 0, 1]}),
        ("softmax", {"axis": 3}),
        ("sum", {"axis": True}),
        ("cummax", {"axes": 1}),
    ],
)
def test_bad_params_are_named(op, params):
    with pytest.raises(sk.KernelError) as error:
        load_plan(op, [sk.TensorSpec(shape=SHAPE, dtype="float32")], params)
    assert error.value.field.startswith("params")
