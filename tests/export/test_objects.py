"""Exported objects link against libc alone and give the bytes that this process gives."""

import functools
import subprocess

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.export import export
from tests.export.cases import CASES, CODES, REALS, traced
from tests.export.running import TARGETS, link, run_exported, sizes
from tests.harness import GARBAGE, UNTOUCHED, assert_same_storage, refused, sample, spec
from tests.reference.layouts import to_storage


def inputs_for(plan, extremes):
    for seed, tensor in enumerate(plan.input_specs):
        values = sample(tensor, seed)
        if extremes and tensor.dtype in ("float32", "float64"):
            special = [np.nan, np.inf, -np.inf, -0.0, 1e-42, 0.25, -0.75, 65_520, 3e9, -2e19, 3e38]
            values.flat[::7] = np.resize(special, values.flat[::7].shape)
        yield to_storage(tensor, values, GARBAGE).tobytes()


def run_here(plan, inputs):
    outs = [bytearray([UNTOUCHED]) * size for size in sizes(plan.output_specs)]
    results = plan.run(
        *inputs, out=dict(zip(plan.outputs, outs)) if isinstance(plan, sk.Pipeline) else outs[0]
    )
    if plan.varying_outputs:
        outs.append(np.array([len(rows) for rows in results.values()], np.int64))
    return [np.frombuffer(out, np.uint8) for out in outs]


@functools.cache
def plans():
    return {name: build() for name, build in CASES.items()}


# One test a target, so that parallel test workers do not each build the same program.
@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_objects_need_only_libc_and_give_the_hosts_bytes(target, tmp_path):
    command = link(plans(), target, tmp_path)
    listing = subprocess.check_output(["nm", "-uA", *tmp_path.glob("*.o")], text=True)
    assert [
        line for line in listing.splitlines() if not line.endswith((" memcpy", " memset"))
    ] == []

    faults = []
    for name, plan in plans().items():
        for extremes in (False, True):
            inputs = list(inputs_for(plan, extremes))
            done = run_exported(command, name, plan, inputs)
            assert done.returncode == 0, name
            ends = np.cumsum(sizes(plan.program.outputs))
            outputs = np.split(np.frombuffer(done.stdout, np.uint8), ends)
            for at, expected in enumerate(run_here(plan, inputs)):
                try:
                    assert_same_storage(plan.program.outputs[at], outputs[at], expected)
                except AssertionError as fault:
                    faults.append(f"{name}, output {at}: {fault}")
    assert not faults, "\n".join(faults)


def test_an_index_out_of_range_is_a_failing_status(tmp_path):
    plan = traced(lambda x, index: sk.take(x, index, 0), REALS, spec((1,), "int32"))
    command = link({"take": plan}, TARGETS["host"], tmp_path)
    x = sample(REALS).tobytes()
    statuses = [
        run_exported(command, "take", plan, [x, np.int32(index).tobytes()]).returncode
        for index in (4, 5, 2**31 - 1)
    ]
    assert statuses == [0, 1, 1]


def test_tensor_names_stay_comments_in_the_header(tmp_path):
    name = "a */ b\n#error c ??/\\"
    pipeline = sk.Pipeline(inputs={name: CODES}, steps=[], outputs=[name])
    command, q = link({"copy": pipeline}, TARGETS["host"], tmp_path), sample(CODES).tobytes()
    assert run_exported(command, "copy", pipeline, [q]).stdout == q


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ({"name": "../up"}, "../up"),
        ({"name": "2fast"}, "2fast"),
        ({"name": "ok", "target": "pdp11-unknown-unix"}, "pdp11"),
        (
            {"name": "ok", "target": "aarch64-unknown-linux-gnu", "cpu": "cortex-a650"},
            "cortex-a650",
        ),
    ],
)
def test_a_wrong_name_target_or_cpu_writes_nothing(tmp_path, arguments, word):
    with refused(word):
        export(CASES["dense"](), directory=tmp_path, **arguments)
    assert list(tmp_path.iterdir()) == []
