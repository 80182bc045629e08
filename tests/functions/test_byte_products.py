"""Products of byte matrices go four terms at a time, and give the sums of plain integers."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ir.nest import ByteDot
from sima_kernels.planner.machine import this_machine

SHAPES = [((9, 67), (67, 21)), ((130,), (130, 40)), ((2, 1, 30, 259), (3, 259, 1)), ((9,), (9,))]


@pytest.mark.parametrize(("first", "second"), list(product(["int8", "uint8"], repeat=2)))
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_any_signs_and_lengths(shapes, first, second):
    rng = np.random.default_rng(0)
    a, b = (rng.choice([0, 1, 77, 127, 128, 129, 255], shape) for shape in shapes)
    a, b = a.astype(first), b.astype(second)
    assert np.array_equal(sk.dot(a, b), a.astype(np.int32) @ b)


@pytest.mark.parametrize(
    ("instruction", "first"),
    [(ByteDot.SIGNED, "uint8"), (ByteDot.MIXED, "uint8"), (ByteDot.PAIRS, "int8")],
)
def test_the_form_for_each_instruction(instruction, first, monkeypatch):
    machine = replace(this_machine(), byte_dot=instruction)
    monkeypatch.setattr("sima_kernels.runnable.this_machine", lambda: machine)
    rng = np.random.default_rng(0)
    a = rng.integers(0, 256, (2, 1, 8, 19)).astype(first)
    b = rng.integers(0, 256, (3, 19, 16)).astype(np.uint8)
    plan = sk.ops.dot.Plan(inputs=list(map(sk.TensorSpec.of, (a, b))), params={"dtype": "int32"})
    assert np.array_equal(plan.compile()(a, b), a.astype(np.int32) @ b)


def test_strided_and_computed_factors():
    x = np.random.default_rng(1).integers(-128, 128, (40, 131), np.int8)

    def function(x, dot=sk.dot):
        return dot(x[::2, :0:-1], (x[:, 1:] >> 1).T)

    assert np.array_equal(sk.jit(function)(x), function(x, lambda a, b: a.astype(np.int32) @ b))


def convolution(image, weights, step, channel=lambda c: c):
    """Of (positions, channels) and (taps, channels, filters)."""
    taps, channels, filters = weights.shape
    return sk.map_reduce(
        step,
        7,
        [image, weights],
        dtype="int32",
        loops=(len(image) - taps + 1, filters, taps, channels),
        reduced=2,
        maps=[lambda x, f, dx, c: (x + dx, channel(c)), sk.proj_map((2, 3, 1))],
    )


def multiply_add(total, x, y):
    return y.astype("int32") * x.astype("int32") + total


@pytest.mark.parametrize(
    ("step", "channel", "is_grouped"),
    [
        (multiply_add, lambda c: c, True),
        (multiply_add, lambda c: 6 - c, False),
        (lambda total, x, y: multiply_add(total, x, x), lambda c: c, False),
    ],
    ids=["convolution", "reversed channels", "squares"],
)
def test_a_fold_that_multiplies_whole_axes_of_bytes_takes_several_at_a_step(
    step, channel, is_grouped
):
    rng = np.random.default_rng(2)
    image = rng.integers(0, 256, (20, 7), np.uint8)
    weights = rng.integers(-128, 128, (3, 7, 16), np.int8)
    function = sk.jit(lambda image, weights: convolution(image, weights, step, channel))
    expected = np.full((18, 16), 7, np.int32)
    for tap, c in np.ndindex(3, 7):
        expected = step(expected, image[tap : tap + 18, channel(c), None], weights[tap, c])
    assert np.array_equal(function(image, weights), expected)
    job = function.plan(image, weights).program.jobs[-1]
    assert (job.box.steps < 3 * 7) == is_grouped
