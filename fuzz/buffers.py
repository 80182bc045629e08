"""Run a plan or pipeline on buffers beside guard pages, and check every byte it could touch."""

from unittest import mock

import numpy as np

import sima_kernels as sk
from fuzz.emulation import emulated_outputs
from tests.harness import UNTOUCHED
from tests.reference import assert_same_bits
from tests.reference.guard import SIDES, guarded
from tests.reference.layouts import from_storage, round_up, to_storage

THREADS = [1, 2, 3, 8]


def stored(draw, spec, values):
    """Storage with garbage in its padding, and what it holds: a zero stride repeats values."""
    raw = to_storage(spec, values, draw.choice([0x7F, 0x80, 0xFF]))
    return raw, from_storage(spec, raw)


def place(raw, side, margin):
    """A copy of `raw` that lies `margin` bytes from a guard page, and the margins on both sides."""
    whole = guarded(np.pad(raw, margin, constant_values=UNTOUCHED), side)
    return whole[margin : margin + raw.size], (whole[:margin], whole[margin + raw.size :])


def compile_guarded(runnable, threads, side):
    """An executor whose workspace starts as garbage, and lies beside a guard page too."""

    def workspace(size):
        return guarded(np.full(round_up(size, 64), UNTOUCHED, np.uint8), side)

    with mock.patch("sima_kernels.runtime.executor.aligned_bytes", workspace):
        return runnable.compile(threads=threads)


def run_guarded(runnable, threads, side, inputs, outs):
    """The results, in order."""
    execute = compile_guarded(runnable, threads, side)
    inputs, outs = ([buffer.data for buffer in each] for each in (inputs, outs))
    if isinstance(runnable, sk.Pipeline):
        return list(execute(*inputs, out=dict(zip(runnable.outputs, outs))).values())
    return [execute(*inputs, out=outs[0])]


def check_output(spec, raw, expected):
    if expected.shape != spec.shape:  # Its length varies, and the spec has the capacity.
        spec = spec.model_copy(update={"shape": expected.shape})
        raw, rest = np.split(raw, [spec.requirements.storage_bytes])
        assert (rest == UNTOUCHED).all(), "a write beyond the length"
    values = from_storage(spec, raw)
    assert_same_bits(values, expected)
    if spec.layout.kind == "strided":
        exact = to_storage(spec, values, UNTOUCHED)
    else:
        exact = to_storage(spec, values, 0)
        exact[: spec.offset_bytes or 0] = UNTOUCHED
    assert_same_bits(raw, exact)


def check_run(draw, runnable, inputs, expected):
    """`inputs` are raw storage and `expected` are logical arrays, both in order."""
    assert sk.loads(runnable.to_json()) == runnable
    draw.log(runnable.explain())
    specs, varying = runnable.output_specs, runnable.varying_outputs
    sizes = [spec.requirements.storage_bytes for spec in specs]
    for k, (spec, values) in enumerate(zip(specs, expected, strict=True)):
        assert k in varying or to_storage(spec, values).size == sizes[k]
    lengths = [len(expected[k]) for k in varying]
    if draw.cpu:
        raws = emulated_outputs(draw.cpu, runnable, inputs)
        assert raws is not None, "a check failed"
        assert [raws[-1].view(np.int64)[k] for k in varying] == lengths
        for each in zip(specs, raws, expected):
            check_output(*each)
        return

    for side, margin in [*((side, 0) for side in SIDES), (draw.choice(SIDES), draw.randint(1, 63))]:
        threads = draw.choice(THREADS)
        draw.log(f"guard page {side}, margin {margin}, {threads} threads")
        reads = [place(raw, side, margin) for raw in inputs]
        writes = [place(np.full(size, UNTOUCHED, np.uint8), side, margin) for size in sizes]
        sources, outs = ([buffer for buffer, _ in each] for each in (reads, writes))
        results = run_guarded(runnable, threads, side, sources, outs)

        assert [len(results[k]) for k in varying] == lengths
        for spec, (buffer, _), values in zip(specs, writes, expected):
            check_output(spec, buffer, values)
        for (buffer, _), raw in zip(reads, inputs):
            assert_same_bits(buffer, raw)
        for _, margins in reads + writes:
            assert (np.concatenate(margins) == UNTOUCHED).all(), "a write outside a buffer"


def check_failure(draw, runnable, inputs, code):
    """The call must end in an error with this code."""
    if draw.cpu:
        assert emulated_outputs(draw.cpu, runnable, inputs) is None, "bad input was accepted"
        return
    for side in SIDES:
        sources = [guarded(raw, side) for raw in inputs]
        sizes = [spec.requirements.storage_bytes for spec in runnable.output_specs]
        outs = [guarded(bytes(size), side) for size in sizes]
        try:
            run_guarded(runnable, draw.choice(THREADS), side, sources, outs)
        except sk.KernelError as error:
            assert error.code == code, error
        else:
            raise AssertionError("bad input was accepted")
