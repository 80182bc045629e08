"""A product with a few columns has a lane for each row, and transposes a tile of steps once."""

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.planner.machine import AVX2, AVX512_VBMI, NEON
from tests.functions.samples import sample
from tests.planner.plans import traced
from tests.reference import assert_same_bits


def gap_over_sum(x, y):
    return abs(x - y) / (abs(x) + abs(y) + 1)


def schedule_of(rows, steps, columns, machine=AVX512_VBMI):
    (job,) = traced(sk.dot, (rows, steps), (steps, columns)).program_for(machine).jobs
    return job.schedule


@pytest.mark.parametrize("machine", [AVX512_VBMI, AVX2, NEON], ids=lambda machine: machine.name)
@pytest.mark.parametrize("columns", [3, 5, 10, 15])
def test_all_columns_share_each_transposed_tile(columns, machine):
    schedule = schedule_of(96, 64, columns, machine)
    assert [loop.step for loop in schedule.unrolled] == [columns]
    assert [loop.step for loop in schedule.segments[0].runs[0].inside] == [16]


@pytest.mark.parametrize(
    ("rows", "steps", "columns", "machine"),
    [(3000, 64, 8, AVX2), (30_000, 5, 7, AVX512_VBMI), (95, 64, 10, AVX512_VBMI)],
    ids=["whole registers", "short rows", "too small to repay compiling"],
)
def test_other_products_keep_a_lane_for_each_column(rows, steps, columns, machine):
    assert not schedule_of(rows, steps, columns, machine).transposes


@pytest.mark.parametrize(("steps", "columns"), [(9, 7), (35, 5), (49, 10)])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_the_steps_are_added_in_order(steps, columns, dtype):
    a, b = sample((1001, steps), dtype), sample((steps, columns), dtype)
    wide = "int32" if dtype == "int8" else dtype
    expected = np.zeros((1001, columns), wide)
    with np.errstate(all="ignore"):
        for left, right in zip(a.T.astype(wide), b.astype(wide), strict=True):
            expected += left[:, None] * right
    assert_same_bits(sk.dot(a, b, dtype=wide), expected)


@pytest.mark.parametrize(
    ("function", "columns"),
    [
        (lambda a, b: sk.dot(a, b).T, 40),
        (lambda a, b: sk.dot(a, b, ring=sk.ops.dot.Ring(0, np.logaddexp, np.add)).T, 10),
        (lambda a, b: sk.dot(a[a[:, 0] > 0], b), 10),
        (lambda a, b: sk.dot(a, b, ring=sk.ops.dot.Ring(0, np.add, gap_over_sum)).T, 10),
    ],
    ids=["many columns", "a long step", "few rows may pass", "not plain"],
)
def test_no_tile_of_steps_is_unrolled_where_it_would_be_too_much_code(function, columns):
    jobs = traced(function, (3000, 64), (64, columns)).program_for(AVX512_VBMI).jobs
    products = [job.schedule for job in jobs if job.box.steps == 64]
    assert products
    assert all(loop.step != columns for each in products for loop in each.unrolled)
