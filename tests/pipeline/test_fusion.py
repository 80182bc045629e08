"""Fusing steps saves the workspace and never changes a bit."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sima_kernels as sk
from sima_kernels import ops
from tests.harness import (
    GARBAGE,
    cast_plan,
    cblocks,
    dequant_plan,
    hwc_tiles,
    oracle,
    quant_plan,
    sample,
    spec,
)
from tests.reference import arithmetic, assert_same_bits
from tests.reference.guard import SIDES, guarded
from tests.reference.layouts import to_storage
from tests.strategies import shapes, specs

SHAPE = (20, 21, 40)


def chain(*plans, outputs=None):
    """Each plan reads the one before it: t0 is the input, and the last tensor the output."""
    steps = [sk.Step(plan, reads=[f"t{at}"], writes=f"t{at + 1}") for at, plan in enumerate(plans)]
    outputs = outputs or [f"t{len(plans)}"]
    return sk.Pipeline(inputs={"t0": plans[0].input}, steps=steps, outputs=outputs)


def check_chain(*plans, outputs=None):
    pipeline, values = chain(*plans, outputs=outputs), {"t0": sample(plans[0].input)}
    raw = to_storage(plans[0].input, values["t0"], GARBAGE)
    for at, plan in enumerate(plans):
        values[f"t{at + 1}"] = oracle(plan, values[f"t{at}"])
    expected = {name: to_storage(tensor, values[name]) for name, tensor in pipeline.outputs.items()}
    for side in SIDES:
        out = {name: guarded(~storage, side) for name, storage in expected.items()}
        pipeline.run(guarded(raw, side).data, out={name: array.data for name, array in out.items()})
        for name, storage in expected.items():
            assert_same_bits(out[name], storage)
    return pipeline


def test_detess_fuses_with_dequant():
    detess = cast_plan(spec(SHAPE, "int8", cblocks((16, 16, 16))), "int8")
    assert check_chain(detess, dequant_plan(detess.output, scale=0.3)).workspace_bytes == 0


def test_quant_fuses_with_tess():
    quant = quant_plan(spec(SHAPE, "float32"), multiplier=3.3, zero_point=5)
    tess = cast_plan(quant.output, spec(SHAPE, "int8", hwc_tiles((20, 13, 40))))
    assert check_chain(quant, tess).workspace_bytes == 0


@pytest.mark.parametrize("middle", ["bfloat16", "int4", "float8_e4m3fnuz"])
def test_a_narrow_intermediate_still_rounds(middle):
    narrow = cast_plan(spec(SHAPE, "float32"), middle)
    assert check_chain(narrow, cast_plan(narrow.output, "float32")).workspace_bytes == 0


def test_an_intermediate_may_also_be_an_output():
    dequant = dequant_plan(spec(SHAPE, "int8"), scale=0.3)
    check_chain(dequant, quant_plan(dequant.output, "uint8", scale=0.7), outputs=["t2", "t1"])


def test_slice_and_reshape_are_views():
    crop = ops.slice.Plan(
        input=spec((4, 5, 32), "int8"), params=ops.slice.Params(start=(1, 0, 0), stop=(4, 5, 24))
    )
    dequant = dequant_plan(crop.output, scale=0.3)
    flatten = ops.reshape.Plan(input=dequant.output, params=ops.reshape.Params(shape=(15, 24)))
    pipeline, q = chain(crop, dequant, flatten), sample(crop.input)
    assert pipeline.workspace_bytes == 0
    assert_same_bits(pipeline.run(q)["t3"], arithmetic.dequant(q[1:, :, :24], 0.3).reshape(15, 24))


def test_several_tensors_pack_into_one_buffer():
    image = quant_plan(
        spec((5, 7, 3), "float32"), spec((5, 7, 3), "int8", cblocks((2, 7, 3))), scale=1
    )
    extra = spec((5,), "int16")
    steps = [
        sk.Step(image, reads=["image"], writes="tiles"),
        sk.Step(
            ops.pack.Plan(inputs=(extra, image.output)), reads=["extra", "tiles"], writes="all"
        ),
    ]
    pipeline = sk.Pipeline(
        inputs={"image": image.input, "extra": extra}, steps=steps, outputs=["all"]
    )
    x, numbers = sample(image.input), sample(extra)
    expected = numbers.tobytes() + bytes(6) + to_storage(image.output, oracle(image, x)).tobytes()
    out = {"all": np.full(len(expected), GARBAGE, np.uint8)}
    assert pipeline.run(extra=numbers, image=x, out=out)["all"].tobytes() == expected


def scans(count):
    """Running maxima along alternating axes, which no planner can fuse."""
    tensor = spec((300, 400), "int16")
    params = [ops.scan.Params(axis=at % 2, reverse=at % 3 == 2) for at in range(count)]
    return chain(*(ops.scan.Plan(op="cummax", input=tensor, params=each) for each in params))


def test_the_workspace_is_reused_by_lifetime():
    assert 0 < scans(9).workspace_bytes <= 2 * 300 * 400 * 2 + 256


def test_threads_do_not_share_a_workspace():
    execute = scans(2).compile()

    def is_right(seed):
        x = sample(spec((300, 400), "int16"), seed) // 2 - np.int16(seed * 100)
        expected = np.maximum.accumulate(np.maximum.accumulate(x, 0), 1)
        return all(np.array_equal(execute(x)["t2"], expected) for _ in range(20))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(8)))


@settings(max_examples=15)
@given(
    st.data(),
    shapes(min_rank=3, max_rank=4),
    st.sampled_from(["blocked", "mla_tiled", "mla_cblocked"]),
)
def test_fused_equals_step_by_step_through_any_layouts(data, shape, kind):
    source = data.draw(specs(shape, "int8", writable=True))
    middle = data.draw(specs(shape, "float16", writable=True))
    result = data.draw(specs(shape, "uint8", kind)).model_copy(update={"offset_bytes": None})
    dequant = dequant_plan(source, middle, scale=0.0946, zero_point=5)
    check_chain(dequant, quant_plan(middle, result, scale=0.11, zero_point=128))
