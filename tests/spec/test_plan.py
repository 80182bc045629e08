import copy
import json
import pickle

import numpy as np
import pytest
from pydantic import ValidationError

import sima_kernels as sk
from sima_kernels.ops import cast, dequant, quant
from tests.harness import cast_plan, cblocks, dequant_plan, nchw, quant_plan, run_python, spec

PADDED = spec((1, 20, 20, 24), "int8", (12800, 640, 32, 1))


def test_the_properties_of_a_padded_tensor():
    plan = dequant.Plan(input=PADDED, params=dequant.Params(scale=0.0946, zero_point=75))
    assert plan.input == PADDED
    assert plan.output == spec((1, 20, 20, 24), "float32")
    assert (plan.params.scale, plan.params.zero_point) == (0.0946, 75)
    assert (plan.contiguous, plan.span_elements, plan.outer_rank) == (False, 24, 3)
    assert plan.elements == 9600
    assert plan.input_requirements == sk.TensorRequirements(12792, 1)
    assert plan.output_requirements == sk.TensorRequirements(38400, 4)
    assert plan.input_strides == (12800, 640, 32, 1, 0, 0)
    assert plan.output_strides == (38400, 1920, 96, 4, 0, 0)


@pytest.mark.parametrize(
    ("source", "output_layout", "span", "outer_rank"),
    [
        (spec((2, 3, 4), "int8"), None, 24, 0),
        (spec((), "int8"), None, 1, 0),
        (spec((2, 0, 4), "int8", (99, 7, 1)), None, 0, 0),
        (spec((2, 1, 3), "int8", (3, 99, 1)), None, 6, 0),
        (spec((1, 2, 3), "int8", (99, 3, 1)), None, 6, 0),
        (spec((2, 1, 3), "int8", (8, 99, 1)), None, 3, 1),
        (spec((2, 3, 4), "int8", (16, 4, 1)), None, 12, 1),
        (spec((2, 3, 4), "int8", (16, 4, 1)), (96, 32, 4), 4, 2),
        (spec((2, 3), "int8", (6, 2)), None, 1, 2),
        (spec((2, 3), "int8", (3, -1), offset=2), None, 1, 2),
        (spec((2, 3), "int8", (0, 1)), None, 3, 1),
        (spec((2, 3), "int8", (1, 2)), (4, 8), 1, 2),
        (spec((3, 5), "int4"), None, 15, 0),
        (spec((2, 3, 4, 5), "int8", nchw("NHWC")), None, 1, 4),
        (spec((2, 3, 4, 5), "int8", nchw("NHCW")), None, 5, 3),
        (spec((2, 16, 4, 5), "int8", nchw("NCHW16c")), None, 1, 4),
        (spec((2, 3, 16), "int8"), cblocks((2, 3, 16)), 1, 3),
    ],
)
def test_the_span_is_the_trailing_run_dense_on_both_sides(source, output_layout, span, outer_rank):
    plan = dequant_plan(source, spec(source.shape, "float32", output_layout), scale=1)
    assert (plan.span_elements, plan.outer_rank) == (span, outer_rank)
    assert plan.contiguous is (outer_rank == 0)


@pytest.mark.parametrize(
    ("dtype", "layout", "strides"),
    [
        ("int16", nchw("NHWC"), (120, 2, 30, 6, 0, 0)),
        ("int4", (60, 20, 5, 1), (60, 20, 5, 1, 0, 0)),
        ("int4", None, None),
        ("int8", nchw("NHWC8c"), None),
        ("int8", cblocks((1, 1, 16)), None),
    ],
)
def test_strides_exist_only_where_they_describe_the_side(dtype, layout, strides):
    tensor = spec((2, 3, 4, 5), dtype, layout)
    plan = cast_plan(tensor, tensor)
    assert plan.input_strides == plan.output_strides == strides


def per_channel(scale):
    return dequant_plan(spec((2, 3), "int8"), scale=scale, axis=1)


def test_plans_compare_by_value_and_copy_their_arrays():
    scale = np.float32([1, 2, 3])
    plan = per_channel(scale)
    assert plan == per_channel([1.0, 2.0, 3.0])
    assert hash(plan) == hash(per_channel(scale))
    scale[1] = 7
    assert plan != per_channel(scale)
    assert plan.run(np.ones((2, 3), np.int8)).tolist() == [[1, 2, 3]] * 2
    with pytest.raises(ValueError, match="read-only"):
        plan.params.scale[0] = 0


def test_a_plan_is_frozen():
    with pytest.raises(ValidationError, match="frozen"):
        per_channel([1, 2, 3]).input = PADDED


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))]
)
def test_a_plan_that_has_run_can_be_copied(clone):
    plan, x = per_channel([1, 2, 3]), np.ones((2, 3), np.int8)
    expected = plan.run(x)
    assert clone(plan) == plan
    assert np.array_equal(clone(plan).run(x), expected)


def test_a_changed_copy_is_validated_and_keeps_nothing_stale():
    plan, x = per_channel([1, 2, 3]), np.ones((2, 3), np.int8)
    plan.run(x)
    with pytest.raises(ValidationError):
        plan.model_copy(update={"input": spec((2, 4), "int8")})
    changed = plan.model_copy(update={"params": dequant.Params(scale=5)})
    assert changed.run(x).tolist() == [[5] * 3] * 2


def test_unpickling_validates():
    pickled = pickle.dumps(cast_plan(spec((77,), "int8"), spec((77,), "float32")))
    shorter = pickled.replace(pickle.BININT1 + bytes([77]), pickle.BININT1 + bytes([76]), 1)
    with pytest.raises(ValidationError, match="76"):
        pickle.loads(shorter)


def test_cast_needs_no_params_but_quant_and_cast_need_an_output():
    source = spec((3,), "float32")
    assert cast.Plan(input=source, output=spec((3,), "int8")).op == "cast"
    with pytest.raises(ValidationError, match="output"):
        cast.Plan(input=source)
    assert quant_plan(source, scale=1).params == quant.Params(scale=1)


def test_explain_names_loops_vectors_threads_and_bytes():
    plan = dequant_plan(PADDED, scale=0.5)
    text = plan.explain().lower()
    assert [word for word in ("loop", "vector", "thread", "bytes") if word not in text] == []
    assert json.loads(json.dumps(plan.describe()))["op"] == "dequant"


def test_planning_imports_no_compiler_and_no_ml_dtypes():
    source = """
        import sys
        import sima_kernels as sk

        for text in sys.argv[1:]:
            plan = sk.loads(text)
            plan.explain(), plan.describe(), plan.to_json(), plan.workspace_bytes
        print(sorted({"numba", "llvmlite", "ml_dtypes"} & set(sys.modules)))
    """
    tiled = cast_plan(spec((8, 8, 20), "bfloat16", cblocks((4, 4, 16))), "float32")
    step = sk.Step(tiled, reads=["x"], writes="y")
    pipeline = sk.Pipeline(inputs={"x": tiled.input}, steps=[step], outputs=["y"])
    plans = per_channel([1, 2, 3]), quant_plan(spec((9,), "float32"), "int4", scale=2), pipeline
    assert run_python(source, *(plan.to_json() for plan in plans)) == "[]"
