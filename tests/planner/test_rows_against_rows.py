"""A few rows of bytes against many are multiplied as they lie, with no repacking."""

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.export import assembly
from sima_kernels.planner.machine import AVX2, AVX512_VBMI, NEON
from sima_kernels.planner.schedule import Style, dim_of
from tests.functions.samples import sample
from tests.harness import spec
from tests.planner.plans import traced
from tests.reference import assert_same_bits
from tests.reference.guard import SIDES, guarded


def by_rows(a, b):
    return sk.dot(a, np.swapaxes(b, -1, -2))


def program(rows, columns, depth, machine, function=by_rows):
    factors = (spec((count, depth), "int8") for count in (rows, columns))
    return traced(function, *factors).program_for(machine)


@pytest.mark.parametrize("machine", [AVX512_VBMI, AVX2, NEON], ids=lambda machine: machine.name)
@pytest.mark.parametrize(("rows", "depth"), [(4, 128), (7, 131), (16, 500)])
def test_a_tile_of_results_reads_the_many_rows_once(rows, depth, machine):
    planned = program(rows, 2000, depth, machine)
    schedule = planned.jobs[-1].schedule
    assert planned.workspace_bytes + planned.scratch_bytes < 2000
    assert (schedule.style, schedule.accumulators) == (Style.ALONG, machine.float_lanes)
    assert [loop.step for loop in schedule.lanes] == [4, machine.registers // 8]
    assert dim_of(schedule.loops[-1]).extent == 2000


@pytest.mark.parametrize(
    ("rows", "depth", "function"),
    [
        (25, 512, by_rows),
        (17, 64, by_rows),
        (4, 60, by_rows),
        (4, 256, lambda a, b: by_rows(a[:, :128], b[:, ::2])),
        (4, 128, lambda a, b: by_rows(a, np.maximum(b, 0))),
    ],
    ids=["many uses", "many for their length", "short", "with gaps", "computed"],
)
def test_other_factors_are_repacked(rows, depth, function):
    assert program(rows, 2000, depth, NEON, function).jobs[-1].schedule.style is Style.ACROSS


@pytest.mark.parametrize(
    ("triple", "cpu"), [("x86_64-linux-gnu", "x86-64"), ("aarch64-linux-gnu", "cortex-a53")]
)
def test_more_results_than_accumulators_are_merged(triple, cpu):
    assert assembly(traced(by_rows, spec((4, 128), "int8"), spec((30, 128), "int8")), triple, cpu)


@pytest.mark.parametrize("fold", [np.argmax, np.max, lambda x, axis: (x / 3).sum(axis)])
def test_other_folds_of_words_keep_their_own_accumulators(fold):
    words = spec((4, 128), "uint32"), spec((30, 128), "uint32")
    planned = traced(lambda a, b: fold(a[:, None] ^ b, -1), *words)
    for machine in (AVX512_VBMI, NEON):
        assert len(planned.program_for(machine).jobs[-1].schedule.lanes) == 1


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(
    ("first", "second", "depth", "types"),
    [
        ((3,), (41,), 63, ("int8", "int8")),
        ((5,), (37,), 129, ("int8", "uint8")),
        ((9,), (30,), 255, ("int8", "int8")),
        ((10,), (23,), 301, ("uint8", "uint8")),
        ((2, 21), (2, 9), 260, ("uint8", "int8")),
    ],
)
def test_every_byte_counts_once(first, second, depth, types, side):
    a, b = (sample((*rows, depth), type) for rows, type in zip((first, second), types))
    result = sk.jit(by_rows)(guarded(a, side), guarded(b, side))
    assert_same_bits(result, a.astype(np.int32) @ np.swapaxes(b, -1, -2).astype(np.int32))
