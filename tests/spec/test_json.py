import json
import pickle

import jsonschema
import numpy as np
import pytest

import sima_kernels as sk
from tests.harness import (
    ROOT,
    cast_plan,
    cblocks,
    dequant_plan,
    hwc_tiles,
    nchw,
    quant_plan,
    refused,
    run_python,
    spec,
)

TEXT = """{"version": 1, "op": "dequant",
 "input": {"shape": [1, 20, 20, 24], "dtype": "int8",
           "layout": {"kind": "strided", "strides_bytes": [12800, 640, 32, 1]}},
 "params": {"scale": 0.0946, "zero_point": 75}}
"""
PLAN = dequant_plan(spec((1, 20, 20, 24), "int8", (12800, 640, 32, 1)), scale=0.0946, zero_point=75)
THIRDS = np.float32([1, 2, 4]) / np.float32(3)
PLANS = [
    PLAN,
    dequant_plan(spec((), "uint8"), "float64", divisor=1 / 3, zero_point=0.25, bias=-1e-3),
    dequant_plan(spec((2, 3), "int8", (-3, 1), 3), scale=THIRDS, zero_point=[1, 2, 3], axis=-1),
    dequant_plan(spec((1, 5), "uint3"), scale=THIRDS[None], axis=1, block_size=2),
    dequant_plan(spec((0, 3), "int8"), scale=np.ones((0, 2)), axis=1, block_size=2),
    quant_plan(
        spec((4, 4, 3), "float32"),
        spec((4, 4, 3), "int8", hwc_tiles((2, 4, 3), "pad_to_16")),
        multiplier=255,
        zero_point=-128,
        rounding="toward_zero",
        zero_point_first=True,
    ),
    quant_plan(spec((3,), "float16"), "float8_e5m2", scale=2, saturate=False),
    cast_plan(
        spec((1, 3, 2, 2), "bfloat16", cblocks((1, 2, 16), channel_tiles="innermost")),
        spec((1, 3, 2, 2), "float32", nchw("NCHW16c", (1, 32, 2, 2))),
    ),
]


@pytest.mark.parametrize("plan", PLANS)
def test_a_plan_survives_json(plan):
    assert sk.loads(plan.to_json()) == plan
    assert json.loads(plan.to_json())["version"] == 1


def test_version_and_schema_are_optional():
    assert sk.loads(TEXT.replace('"version": 1', '"$schema": "spec.schema.json"')) == PLAN


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_files_as_editors_save_them(tmp_path, encoding):
    path = tmp_path / "spéc 1.json"
    path.write_bytes(TEXT.replace("\n", "\r\n").replace("int8", "INT8").encode(encoding))
    assert sk.load(path) == sk.load(str(path)) == sk.loads(path.read_bytes()) == PLAN


def test_text_that_kept_its_byte_order_mark():
    assert sk.loads("\ufeff" + TEXT) == PLAN


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "absent.json", tmp_path):
        with refused(path.name, code="invalid_file"):
            sk.load(path)


def test_a_kernel_error_is_a_value_error_that_pickles():
    with pytest.raises(ValueError) as caught:
        sk.loads(TEXT.replace("32, 1]", '"wide", 1]'))
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, sk.KernelError)
    assert (error.code, error.field) == ("invalid_spec", "input.layout.strides_bytes[2]")
    assert "wide" in error.message
    assert str(error) == str(caught.value)


def tensor(dtype, tiled):
    layout = {"kind": "mla_cblocked", "tile_shape": [2, 2, 16]} if tiled else {"kind": "contiguous"}
    return {"shape": [4, 4, 20], "dtype": dtype, "layout": layout}


FUSED = [
    ("detessdequant", "dequant", "int8", "float32", "input"),
    ("quanttess", "quant", "float32", "int8", "output"),
    ("detesscast", "cast", "bfloat16", "float32", "input"),
    ("casttess", "cast", "float32", "bfloat16", "output"),
    ("detess", "cast", "int8", "int8", "input"),
    ("tess", "cast", "bfloat16", "bfloat16", "output"),
]


def fused(name, op, source, result, tiled_side):
    sides = {"input": source, "output": result}
    data = {side: tensor(dtype, side == tiled_side) for side, dtype in sides.items()}
    return data | {"op": name} | ({} if op == "cast" else {"params": {"scale": 0.5}})


@pytest.mark.parametrize(("name", "op", "source", "result", "side"), FUSED)
def test_simas_fused_names_need_their_tiled_side(name, op, source, result, side):
    plan = sk.loads(json.dumps(fused(name, op, source, result, side)))
    plain = sk.loads(json.dumps(fused(op, op, source, result, side)))
    assert (plan.input, plan.output, plan.params) == (plain.input, plain.output, plain.params)
    assert sk.loads(plan.to_json()) == plan
    with refused(name, side):
        sk.loads(json.dumps(fused(name, op, source, result, None)))


def test_the_schemas_are_current(tmp_path):
    run_python(
        "import runpy; runpy.run_module('sima_kernels.schema', run_name='__main__')", tmp_path
    )

    def contents(folder):
        return {path.name: json.loads(path.read_bytes()) for path in folder.glob("*.json")}

    assert contents(tmp_path)
    assert contents(ROOT / "schemas") == contents(tmp_path), "run `make schemas`"


@pytest.fixture(scope="module")
def schema():
    return jsonschema.Draft202012Validator(
        json.loads((ROOT / "schemas" / "spec.schema.json").read_bytes())
    )


def test_the_schema_accepts_what_loads(schema):
    step = sk.Step(PLAN, reads=["x"], writes="y")
    pipeline = sk.Pipeline(inputs={"x": PLAN.input}, steps=[step], outputs=["y"])
    written = [json.loads(plan.to_json()) for plan in [*PLANS, pipeline]]
    for data in [json.loads(TEXT), *written, *(fused(*case) for case in FUSED)]:
        schema.validate(data)


@pytest.mark.parametrize(
    ("right", "wrong"), [("zero_point", "zeropoint"), ("int8", "int7"), ("strided", "stride")]
)
def test_the_schema_refuses_typos(schema, right, wrong):
    assert not schema.is_valid(json.loads(TEXT.replace(right, wrong)))
