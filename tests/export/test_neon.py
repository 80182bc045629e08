"""The inner loops of the main cases are NEON code on the board's CPU."""

import re

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.export import assembly
from tests.harness import cast_plan, cblocks, dequant_plan, hwc_tiles, nchw, quant_plan, spec
from tests.trace import test_chains

HEAD, CAMERA = (80, 80, 64), (640, 640, 3)
CASES = {
    "dense": dequant_plan(spec(HEAD, "int8"), scale=0.3, zero_point=5),
    "per channel": dequant_plan(spec(HEAD, "uint8"), scale=np.arange(1, 65), axis=2),
    "to float16": dequant_plan(spec(HEAD, "int8"), "float16", scale=0.3),
    "padded rows": dequant_plan(spec((6400, 85), "int8", (96, 1)), scale=0.3),
    "NHWC to NCHW": dequant_plan(spec((1, 64, 80, 80), "int8", nchw("NHWC")), scale=0.3),
    "int4": dequant_plan(spec(HEAD, "int4"), scale=0.3),
    "quant": quant_plan(spec(HEAD, "float32"), scale=0.3, zero_point=5),
    "detessdequant": dequant_plan(spec(HEAD, "int8", cblocks((2, 80, 64))), scale=0.3),
    "detesscast": cast_plan(spec(HEAD, "bfloat16", cblocks((16, 16, 16))), "float32"),
    "quanttess": quant_plan(
        spec(CAMERA, "float32"), spec(CAMERA, "int8", hwc_tiles((640, 13, 3))), multiplier=255
    ),
    "casttess": cast_plan(
        spec(CAMERA, "float32"), spec(CAMERA, "bfloat16", hwc_tiles((32, 128, 3)))
    ),
}
VECTOR = re.compile(r"\bv\d+\.(16b|8b|8h|4h|4s|2s|2d)\b|\bq\d+\b")
ONE_LANE = re.compile(r"^(f\w+|[su]cvtf)\s+[hs]\d+,|^(mov|[su]mov|ins|ld1|st1)\s.*\[\d+\]")


def innermost_loops(text):
    """The instructions between a label and a branch back to it, where no loop lies inside."""
    lines = [line.split("//")[0].strip() for line in text.splitlines()]
    labels = {line[:-1]: at for at, line in enumerate(lines) if line.endswith(":")}
    spans = [
        (labels[line.split()[-1]], at)
        for at, line in enumerate(lines)
        if re.match(r"(b\.\w+|cbn?z|tbn?z)\s", line) and labels[line.split()[-1]] < at
    ]
    inner = [s for s in spans if not any(t != s and s[0] <= t[0] and t[1] <= s[1] for t in spans)]
    return [lines[start:end] for start, end in inner]


@pytest.mark.parametrize("plan", CASES.values(), ids=CASES)
def test_inner_loops_work_on_whole_vectors(plan):
    loops = innermost_loops(assembly(plan, "aarch64-unknown-linux-gnu", "cortex-a65"))
    vectors = [sum(bool(VECTOR.search(line)) for line in loop) for loop in loops]
    assert max(vectors) >= 4
    main = loops[vectors.index(max(vectors))]
    lanes = [line for line in main if ONE_LANE.search(line)]
    assert len(lanes) <= max(vectors) / 4, "\n".join(main)


@pytest.mark.parametrize(
    ("chain", "instruction"),
    [
        (test_chains.CHAINS["xor"][0], "eor"),
        (test_chains.imagenet, "mla"),
        (test_chains.CHAINS["curves"][0], "tbx"),
    ],
)
def test_chains_on_bytes_use_no_floats(chain, instruction):
    plan = sk.jit(chain).plan(spec(CAMERA, "uint8"))
    loops = innermost_loops(assembly(plan, "aarch64-unknown-linux-gnu", "cortex-a65"))
    used = {line.split()[0] for loop in loops for line in loop if line}
    assert any(name.endswith(instruction) for name in used), used
    assert not {"fdiv", "fmul", "ucvtf"} & used
