"""A chain on 8-bit values takes a cheaper form, and keeps its bits."""

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.explain import describe
from sima_kernels.planner.machine import AVX2, AVX512_VBMI, NEON, SSE2, SSSE3
from tests.reference import assert_same_bits
from tests.reference.guard import guarded
from tests.trace.support import pipeline_of

MACHINES = (AVX512_VBMI, AVX2, NEON)
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
LINE, TABLE, TABLES = "16-bit multiply and shift", "256-entry table", "table for each channel"
RECIPROCAL = "multiplies where a chain divides"


def every_code(channels=3, dtype="uint8"):
    """An image in which each channel has all 256 codes, in an order of its own."""
    codes = np.tile(np.resize(np.arange(256), 61 * 73), (channels, 1))
    shuffled = np.random.default_rng(0).permuted(codes, axis=1)
    return np.ascontiguousarray(shuffled.T.reshape(61, 73, channels)).astype(dtype)


def real(x):
    return x.astype("float32")


def to_codes(x, scale, zero_point, dtype="int8"):
    """Quantizing, by NumPy alone when it is not traced."""
    if type(x) is not np.ndarray:
        return sk.quantize(x, scale, zero_point, dtype=dtype)
    limits = np.iinfo(dtype)
    return np.clip(np.rint(x / np.float32(scale)) + zero_point, limits.min, limits.max).astype(
        dtype
    )


def normalised(x):
    return (real(x) / 255 - MEAN) / DEVIATION


def imagenet(x, scale=0.018658):
    return to_codes(normalised(x), scale, -14)


def blended(x):
    """A computed byte, as a resize gives."""
    return np.clip((x.astype("int32") * 5 - x[::-1].astype("int32")) >> 2, 0, 255).astype("uint8")


def forms_on(machine, plan):
    passes = describe(plan.program_for(machine), 1)["passes"]
    return " ".join(note for each in passes for box in each["boxes"] for note in box["notes"])


def primitives_on(machine, plan):
    return [each.op for job in plan.program_for(machine).jobs for each in job.code.instructions]


@pytest.fixture(params=MACHINES, ids=lambda machine: machine.name)
def machine(request, monkeypatch):
    """Plans are made for it, and run on this CPU."""
    monkeypatch.setattr("sima_kernels.runnable.this_machine", lambda: request.param)
    return request.param


# The form on each of MACHINES, or on all.
CHAINS = {
    "nothing": (lambda x: to_codes(real(x) / 255, 1 / 255, 0, "uint8"), "changes no byte"),
    "xor": (lambda x: to_codes(real(x) / 255, 1 / 255, -128), "one xor"),
    "add": (lambda x: (x.astype("int32") + np.int32([3, 9, 77])).astype("uint8"), "one add"),
    "multiply": (lambda x: real(x) / 256 * 3, "one multiply"),
    "multiply-add": (lambda x: real(x) / 256 * 2 - 1, "one multiply-add"),
    "reciprocal": (lambda x: real(x) / 255, RECIPROCAL),
    "to floats": (normalised, RECIPROCAL),
    "imagenet": (imagenet, (TABLES, LINE, LINE)),
    "saturating": (lambda x: imagenet(x, 0.0071), (TABLES, LINE, LINE)),
    "channels first": (lambda x: imagenet(x).transpose(2, 0, 1), (TABLES, LINE, LINE)),
    "reversed channels": (lambda x: imagenet(x[..., ::-1]), (TABLES, LINE, LINE)),
    "computed byte": (lambda x: imagenet(blended(x)), (TABLES, LINE, LINE)),
    "signed, falling": (
        lambda x: to_codes(real(x.astype("int8")) * -0.31, 0.43, 5),
        (TABLE, LINE, LINE),
    ),
    "ties to even": (lambda x: to_codes(real(x), 2, -9), (TABLE, RECIPROCAL, TABLE)),
    "curves": (lambda x: to_codes(np.sqrt(real(x) * MEAN), 0.07, -99), TABLES),
    "wide results": (lambda x: (np.sqrt(real(x)) * 99).astype("int16"), (TABLE, "", TABLE)),
    "in a fold": (lambda x: imagenet(x).max(1), (TABLES, LINE, LINE)),
    "across a fold": (lambda x: imagenet(x).max(2), (TABLES, LINE, LINE)),
}


@pytest.mark.parametrize(("chain", "forms"), CHAINS.values(), ids=CHAINS)
def test_each_form_is_chosen_and_has_numpys_bits(chain, forms, machine):
    x = every_code()
    form = forms if isinstance(forms, str) else forms[MACHINES.index(machine)]
    taken = forms_on(machine, pipeline_of(chain, x))
    assert form in taken
    assert ("multiply-add" in taken) == ("multiply-add" in form)
    assert_same_bits(sk.jit(chain)(guarded(x)), chain(x))


def test_many_channels_share_one_line(machine):
    x, scales = every_code(32, "int8"), np.linspace(0.0113, 0.0931, 32, dtype=np.float32)

    def requantized(x):
        return to_codes(real(x) * scales, 0.04171, 3)

    assert LINE in forms_on(machine, pipeline_of(requantized, x))
    assert_same_bits(sk.jit(requantized)(x), requantized(x))


def test_a_chain_is_looked_up_as_far_as_its_constants_for_many_channels(machine):
    x, weights = every_code(19), np.arange(19, dtype=np.float32)
    plan = pipeline_of(lambda x: sk.sigmoid(np.log(real(x))) * weights, x)
    assert TABLE in forms_on(machine, plan)


def test_drawn_scales_keep_their_bits(machine):
    x, draw = every_code(), np.random.default_rng(1)
    for scale in [*draw.uniform(0.002, 0.06, 12), 1e-6, 50]:
        assert_same_bits(sk.jit(imagenet)(x, float(scale)), imagenet(x, scale))


@pytest.mark.parametrize("machine", [*MACHINES, SSSE3, SSE2], ids=lambda machine: machine.name)
def test_usual_preprocessing_divides_nothing(machine):
    assert Op.DIV not in primitives_on(machine, pipeline_of(imagenet, every_code()))
    found = primitives_on(machine, pipeline_of(CHAINS["xor"][0], every_code()))
    assert [op for op in found if op.cost] == [Op.LOAD, Op.XOR]


@pytest.mark.parametrize(
    ("chain", "scales"),
    [
        (imagenet, (0.0191, 0.0237)),
        (lambda x, scale: sk.dequantize(x, scale, 3), (0.0946, 0.5, 1.0)),
    ],
)
def test_a_new_scale_keeps_the_kernel(chain, scales, machine):
    plans = [pipeline_of(lambda x, k=scale: chain(x, k), every_code()) for scale in scales]
    assert len({job.kernel for plan in plans for job in plan.program.jobs}) == 1


def test_even_a_small_mask_compares_the_codes():
    passes = sk.jit(lambda x: sk.sigmoid(sk.dequantize(x, 0.1, 3)) > 0.25)
    codes = np.arange(256).astype("int8")
    assert "compares the codes" in passes.explain(codes)
    assert_same_bits(passes(codes), passes.function(codes))
