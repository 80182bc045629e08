"""NEON's own ways give NumPy's bits on the values that are hardest for them, under emulation."""

from functools import partial
from itertools import product

import ml_dtypes
import numpy as np
import pytest

import sima_kernels as sk
from tests.export.running import arm_target, link, run_exported
from tests.harness import cast_plan, spec
from tests.reference import images

RANDOM = np.random.default_rng(0)
# Quiet and signalling NaNs of both signs, the infinities, the zeros and the largest floats.
SPECIAL = np.uint32([0x7FC00000, 0x7F800001, 0x7F800000, 0x7FFFFFFF, 0, 1, 0x7F7FFFFF])
SPECIAL = np.concatenate([SPECIAL, SPECIAL | 0x8000_0000]).view(np.float32)


def around_ties(scale, zero_point):
    """The five floats nearest to each point where the code changes."""
    ties = ((np.arange(-260, 260) + 0.5 - zero_point) * scale).astype(np.float32)
    near = ties.view(np.int32)[:, None] + np.arange(-2, 3, dtype=np.int32)
    return np.concatenate([SPECIAL, near.view(np.float32).ravel()])


def codes(scaled, zero_point, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    whole = np.nan_to_num(np.rint(scaled).astype(float), nan=-np.inf) + zero_point
    return np.clip(np.nan_to_num(whole), low, high).astype(dtype)


def quantizing():
    for scale, zero_point, dtype in [(0.047, -13, "int8"), (-3e-41, 200, "uint8")]:
        x = around_ties(scale, zero_point)
        expected = codes(x / np.float32(scale), zero_point, dtype)
        yield (
            lambda x, given=(scale, zero_point), to=dtype: sk.quantize(x, *given, dtype=to),
            [x],
            expected,
        )
    x = around_ties(1 / 21.3, 9001)
    expected = codes(x * np.float32(21.3), 9001, "int16")
    yield lambda x: sk.quantize(x, multiplier=21.3, zero_point=9001, dtype="int16"), [x], expected
    scales = np.float32([1e-44, -1e-30, 2**-60, 0.3, -7, 2**60, 2e30, -3e38, *RANDOM.random(40)])
    zero_points = RANDOM.integers(-30_000, 30_000, len(scales), np.int16)
    x = np.stack([*map(around_ties, scales.tolist(), zero_points.tolist())])
    expected = codes(x / scales[:, None], zero_points[:, None], "int8")
    yield (
        lambda *given: sk.quantize(*given, dtype="int8", axis=0),
        [x, scales, zero_points],
        expected,
    )


def skipping_nans():
    """`fmaxnm` and `fminnm` skip a quiet NaN, but not a signalling one."""
    x = np.tile(SPECIAL, 5)
    yield lambda x: np.where(x > 0, x, 0), [x], np.where(x > 0, x, 0)
    yield lambda x: np.where(x < 6, x, 6), [x], np.where(x < 6, x, 6)
    yield lambda x: np.where(~(x > 0), 0, x), [x], np.where(x > 0, x, 0)
    expected = codes(np.trunc(x), 0, "int8")
    yield lambda x: sk.quantize(x, 1, rounding="toward_zero"), [x], expected
    x = np.concatenate([np.float32([-55, 200]), np.full(300, SPECIAL[1]), np.ones(99, np.float32)])
    yield lambda x: sk.dynamic_quantize(x)[0], [x], codes(x, 55, "uint8")


def converting():
    lows = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    x = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | lows).view(np.float32)
    expected = np.where(np.isnan(x), np.nan, x).astype(ml_dtypes.bfloat16)
    yield lambda x: sk.cast(x, "bfloat16"), [x], expected
    x = RANDOM.integers(-(1 << 31), 1 << 31, 999, np.int32) >> RANDOM.integers(0, 31, 999, np.int32)
    yield lambda x: sk.cast(x, "uint8"), [x], x.clip(0, 255).astype(np.uint8)
    yield lambda x: sk.cast(x, "int8"), [x], x.clip(-128, 127).astype(np.int8)


def differing_by_core():
    """Big and small cores each have their own way with these."""
    x = np.arange(256, dtype=np.uint8)
    nibbles = np.stack([x & 15, x >> 4], -1).ravel().view(ml_dtypes.float4_e2m1fn)
    yield cast_plan(spec((512,), "float4_e2m1fn"), "float32"), [x], nibbles.astype(np.float32)
    x = np.arange(-(1 << 15), 1 << 15, dtype=np.int16)
    expected = (x.astype(np.float32) - np.float32(1_000_001)) * np.float32(0.3)
    yield lambda x: sk.dequantize(x, 0.3, 1_000_001), [x], expected
    x = np.tile(np.arange(256, dtype=np.uint8), 16)
    yield lambda x: 255 // (x | 1) ^ x, [x], 255 // (x | 1) ^ x
    palette, x = RANDOM.integers(0, 256, (37, 3), np.uint8), x % 37
    yield lambda palette, x: sk.take(palette, x, 0), [palette, x], palette[x]


def multiplying():
    for rows, depth, columns in ((9, 67, 21), (1, 130, 40), (30, 259, 1)):
        for first, second in product((np.int8, np.uint8), repeat=2):
            a = RANDOM.integers(0, 256, (rows, depth)).astype(first)
            b = RANDOM.integers(0, 256, (depth, columns)).astype(second)
            yield sk.dot, [a, b], a.astype(np.int32) @ b


def converting_colours():
    """Every luma, beside chroma that saturates each channel at both ends."""
    buffer = RANDOM.choice([0, 1, 127, 128, 200, 255], (24, 256)).astype(np.uint8)
    buffer[:16] = np.arange(256)
    fields = {"height": 16, "width": 256, "format": "nv12", "color": "bt601"}
    yield partial(sk.to_rgb, frame=sk.Frame(**fields)), [buffer], images.to_rgb(buffer, **fields)


def moving_channels():
    functions = [
        lambda x: x[..., 2::-1],
        lambda x: x[..., 1],
        lambda x: x.transpose(2, 0, 1),
        lambda x: np.pad(x[..., :3], ((0, 0), (0, 0), (0, 1))),
        lambda x: np.concatenate([x[..., 2:], x[..., :1]], -1),
    ]
    for channels, dtype in ((3, np.uint8), (4, np.int16), (3, np.float32)):
        x = RANDOM.integers(0, 256, (3, 77, channels)).astype(dtype)
        yield from ((function, [x], function(x)) for function in functions)
    for widths in ((3, 3, 3), (2, 2)):
        parts = [RANDOM.random((77, width), np.float32) for width in widths]
        yield lambda *parts: np.concatenate(parts, -1), parts, np.concatenate(parts, -1)


def halving():
    x = RANDOM.choice(np.uint8([0, 1, 2, 254, 255]), (4, 154, 3))
    mean = ((x.reshape(2, 2, 77, 2, 3).sum((1, 3)) + 2) // 4).astype(np.uint8)
    yield lambda x: sk.resize(x, (2, 77)), [x], mean
    yield lambda x: sk.resize(x, (2, 77)).transpose(2, 0, 1), [x], mean.transpose(2, 0, 1)
    yield lambda x: x[:, 1::2], [x], x[:, 1::2]


def merging():
    for rows, dtype in ((1, np.uint8), (3, np.int16), (37, np.int8), (9, np.float32)):
        x = RANDOM.integers(-128, 128, (rows, 1100 // rows + 50)).astype(dtype)
        yield lambda x: x.max(1) - x.min(1), [x], x.max(1) - x.min(1)
    x = RANDOM.integers(0, 256, (21, 300), np.uint8)
    yield lambda x: x.sum(1), [x], x.sum(1)
    # Row k has one +0 at k, or one NaN, among -0.
    x = np.where(np.tile(np.eye(24, dtype=bool), (2, 1)), np.repeat([[0], [np.nan]], 24, 0), -0.0)
    yield lambda x: x.max(1), [x.astype(np.float32)], np.float32([0] * 24 + [np.nan] * 24)


def exponentiating():
    """The bits are this CPU's, down to subnormal results. Which NaN comes out may differ."""
    x = np.concatenate([SPECIAL, np.linspace(-106, 20, 2002, dtype=np.float32)])

    def together(x):
        y = np.stack([sk.sigmoid(x), np.tanh(x), sk.softmax(x.reshape(2, -1), 0).reshape(-1)])
        return np.where(np.isnan(y), 2, y)

    yield together, [x], sk.jit(together)(x)


def test_this_cpu_quantizes_hard_values_as_numpy_does():
    with np.errstate(all="ignore"):
        cases = list(quantizing())
    for function, inputs, expected in cases:
        assert np.array_equal(sk.jit(function)(*inputs), expected)


KINDS = {
    "cortex-a65": [
        quantizing,
        skipping_nans,
        converting,
        differing_by_core,
        multiplying,
        converting_colours,
        moving_channels,
        halving,
        merging,
        exponentiating,
    ],
    "cortex-a76": [differing_by_core],
}


@pytest.mark.parametrize(("cpu", "kinds"), KINDS.items(), ids=KINDS)
@pytest.mark.slow
def test_hard_values_give_numpys_bits(cpu, kinds, tmp_path):
    with np.errstate(all="ignore"):
        cases = [case for kind in kinds for case in kind()]
    plans = {
        f"case{k}": sk.jit(work).plan(*map(sk.TensorSpec.of, inputs)) if callable(work) else work
        for k, (work, inputs, _) in enumerate(cases)
    }
    command = link(plans, arm_target(cpu, "cortex-a76"), tmp_path)
    for (name, plan), (_, inputs, expected) in zip(plans.items(), cases):
        done = run_exported(command, name, plan, [each.tobytes() for each in inputs])
        assert done.returncode == 0, name
        found = np.frombuffer(done.stdout, np.uint8)
        assert np.array_equal(found, expected.ravel().view(np.uint8)), name
