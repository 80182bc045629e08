"""Programs that meet the faults in LLVM that the generator avoids."""

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.codegen.builder import Builder, Value, word
from sima_kernels.codegen.host import native
from sima_kernels.codegen.standalone import program_source
from sima_kernels.export import assembly
from sima_kernels.ops import quant
from tests.functions.samples import sample
from tests.harness import cblocks, check, dequant_plan, hwc_tiles, spec
from tests.planner.running import run_source
from tests.reference import assert_same_bits
from tests.trace.support import pipeline_of


def test_masked_vpternlog_gets_the_right_truth_table():
    """https://github.com/llvm/llvm-project/issues/157929

    It takes AVX-512, and constants that LLVM can see, as it can in exported code.
    """

    def function(x, y, mask):
        return np.where(mask < 0, (x & 0x7FFF) | (y & ~0x7FFF), x)

    inputs = [sample(4096, "int32", seed) for seed in range(3)]
    program = pipeline_of(function, *inputs).program_for(native().machine)
    source = program_source(program, "run", native())
    assert_same_bits(run_source(program, source, *inputs), function(*inputs))


def test_a_shuffle_to_one_lane_does_not_abort_vector_combine():
    """An output of scattered single elements takes such shuffles."""
    source = sk.TensorSpec((5, 7, 3), "bfloat16", sk.Strided((49, -7, -2)), 46)
    output = sk.TensorSpec((5, 7, 3), "uint16", sk.Strided((6, 91, -30)), 60)
    steps = list(range(1, 8))
    params = quant.Params(multiplier=steps, zero_point=steps, axis=1, rounding="toward_negative")
    check(quant.Plan(input=source, output=output, params=params))


@pytest.mark.parametrize(("dtype", "step"), [("float32", 4), ("float64", 3)])
def test_storing_one_lane_of_a_clip_does_not_abort_vector_combine(dtype, step):
    x, room = sample((1000, 5), dtype), np.zeros((1000, 5 * step + 1), dtype)
    out = room[:, : 5 * step : step]
    assert_same_bits(sk.clip(x, -1, 1, out=out), np.clip(x, -1, 1))
    out[...] = 0
    assert not room.any()


@pytest.mark.parametrize("shape", [(1, 1), (4, 1), (3, 2), (5, 3)])
def test_a_lone_float16_in_byte_planes_does_not_abort_arms_back_end(shape):
    tiles = sk.MlaTiled(axes=(-1, -1, 0, 1), tile_shape=(1, 1, *shape), channels="pad_to_16")
    plan = sk.jit(lambda x: sk.cast(x, "float32")).plan(sk.TensorSpec(shape, "float16", tiles))
    assert "plan_run:" in assembly(plan, "aarch64-linux-gnu", "cortex-a55")


@pytest.mark.parametrize("cpu", ["icelake-server", "skylake-avx512", "haswell"])
@pytest.mark.parametrize("finish", [np.multiply, lambda x, y: x << 33], ids=["times", "shifted"])
def test_a_few_lanes_of_a_widened_sum_do_not_abort_x86s_back_end(finish, cpu):
    tiles = spec((17, 1, 53, 3), "int16", hwc_tiles((1, 5, 3), "pad_to_16", first_axis=1))
    plan = sk.jit(lambda x, y: finish(x.sum(3), y)).plan(tiles, spec((17, 1, 53), "int8"))
    assert "plan_run:" in assembly(plan, "x86_64-linux-gnu", cpu)


def test_only_a_loop_of_hundreds_of_stores_is_kept_from_llvms_comparisons():
    def assembly_texts(stores):
        b = Builder()
        with b.loop(word(0), word(9)), b.loop(word(0), word(9)):
            for k in range(stores):
                b.store(word(k), b.offset(Value("ptr", 0, "%out"), 16 * k))
        return b.body().count(" asm ")

    assert (assembly_texts(256), assembly_texts(700)) == (0, 1)


def test_a_run_time_scale_is_checked_and_prepared_outside_a_loop_that_prefetches():
    inputs = spec((1 << 20,), "float32"), spec((), "float32"), spec((), "int8")
    text = assembly(sk.jit(sk.quantize).plan(*inputs), "x86_64-linux-gnu", "icelake-server")
    (loop,) = (block for block in text.split("\n.LBB") if "prefetcht0" in block)
    body = loop[: loop.index("\tjne")]
    assert "vmaxps" in body
    assert "vbroadcastss" not in body


def test_no_instruction_of_sse4a_is_used():
    tiles = spec((7, 255, 20, 6), "uint8", cblocks((1, 20, 6)))
    plan = dequant_plan(tiles, "float64", scale=0.5)
    assert "insertq" not in assembly(plan, "x86_64", "znver3")
