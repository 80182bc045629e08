"""A new Python number needs no new plan, and gives what a plan of its own would."""

import json
import math
import sys

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.trace.families import FIRST_CALLS
from sima_kernels.trace.repeats import REPEATS
from tests.trace.support import assert_same_trees

rng = np.random.default_rng(0)
REALS = rng.standard_normal((6, 4)).astype(np.float32)
CODES = rng.integers(0, 256, (6, 4), dtype=np.uint8)
FLOATS = [0.1 * k for k in range(1, 9)]
INTS = list(range(1, 9))


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (sk.KernelError, ArithmeticError) as error:
        return np.frombuffer(repr(error).encode(), np.uint8)


def plans_for(function, reference, x, numbers, plans):
    """How many plans the calls make, each of which must agree with the reference."""
    expected = [outcome(reference, x, number) for number in numbers]
    plans.clear()
    assert_same_trees([outcome(function, x, number) for number in numbers], expected)
    return len(plans)


def alone(function):
    return lambda x, number: sk.jit(function)(x, number)


COMPUTING = {
    "iou": (lambda x, n: sk.nms(x, x[:, 0], iou=n), REALS, FLOATS),
    "clip": (lambda x, n: sk.clip(x, -n, n), REALS, FLOATS),
    "where": (lambda x, n: sk.where(x, n, x), CODES, INTS),
    "scale": (lambda x, n: sk.dequantize(x, n, 3), CODES, FLOATS),
    "zero point": (lambda x, n: sk.quantize(x, 0.01, n), REALS, INTS),
    "pad": (lambda x, n: sk.pad(x, 1, value=n), CODES, INTS),
}


@pytest.mark.parametrize("name", COMPUTING)
def test_a_function_takes_new_numbers_without_planning(name, plans):
    function, x, numbers = COMPUTING[name]
    assert plans_for(function, alone(function), x, numbers, plans) <= FIRST_CALLS + 1


def assigning(x, n):
    y = x + np.full_like(x, n)
    y[x < n] = n
    return y


ARITHMETIC = {
    "assigned": (assigning, REALS, FLOATS),
    "float64 before float32": (lambda x, n: x * n + x * (1 - n / 3), REALS, FLOATS),
    "wraps": (lambda x, n: x * n + (x > 20 * n), CODES, INTS),
    "widens": (lambda x, n: x * n if isinstance(n, float) else x, CODES, FLOATS),
    "float16": (lambda x, n: x + n, REALS.astype(np.float16), FLOATS),
    "bfloat16": (lambda x, n: sk.cast(x, "bfloat16") * n, REALS, FLOATS),
    "exponent": (lambda x, n: abs(x) ** (n + 1.01), REALS, FLOATS),
}


@pytest.mark.parametrize("name", COMPUTING | ARITHMETIC)
def test_a_jitted_function_takes_new_numbers_without_planning(name, plans):
    function, x, numbers = (COMPUTING | ARITHMETIC)[name]
    assert plans_for(sk.jit(function), alone(function), x, numbers, plans) == FIRST_CALLS + 1


def guarded(x, n):
    try:
        return x * float(n)
    except BaseException:
        return x


def reciprocal(x, n):
    try:
        return x * (1 / (n - FLOATS[FIRST_CALLS]))
    except ZeroDivisionError:
        return x * 0.0


@pytest.mark.parametrize(
    "function",
    [
        reciprocal,
        lambda x, n: x * sys.getsizeof(n),
        lambda x, n: x * (n / 255 if type(n) is float else n),
        lambda x, n: x * n if n > 0.65 else x * -n,
        lambda x, n: x * math.log(n),
        lambda x, n: x * np.float32(n),
        lambda x, n: x * (np.float32(1) * n),
        lambda x, n: x * round(n * 10),
        lambda x, n: x * len(json.dumps(n)),
        lambda x, n: x * (2 if type(n) is float else 3),
        lambda x, n: x * sk.clip(REALS, 0, n),
        lambda x, n: x * sk.jit(lambda y: y * n)(REALS),
        guarded,
    ],
)
def test_a_number_that_python_looks_at_keeps_its_meaning(function, plans):
    plans_for(sk.jit(function), alone(function), REALS, FLOATS, plans)


def test_only_the_number_that_shapes_the_program_is_planned_for(plans):
    jitted = sk.jit(lambda x, count, *, gain: (x[:count] * gain, count))
    for k in range(40):
        count, gain = 2 + k % 2, k / 7
        result, returned = jitted(REALS, count, gain=gain)
        assert_same_trees(result, REALS[:count] * np.float32(gain))
        assert type(returned) is int and returned == count
    assert len(plans) == FIRST_CALLS + 2


@pytest.mark.parametrize(
    ("function", "x", "numbers"),
    [
        (lambda x, n: x + n, CODES, [*INTS, 255, 256, -1, 1 << 70]),
        (lambda x, n: x < n, CODES, [*INTS, 256, -1]),
        (lambda x, n: sk.clip(x, 0, n), CODES, [*INTS, 300]),
        (lambda x, n: x * n, REALS, [*FLOATS, -0.0, 0.0, 1e39, 1e-46, math.inf]),
        (lambda x, n: x * (1 / n), REALS, [*FLOATS, 0.0]),
        (lambda x, n: x * 2**n, CODES, [*range(7), -1]),
        (lambda x, n: abs(x) ** n, REALS, [1.1 + n for n in FLOATS] + [0.5, 3.0]),
        (lambda x, n: sk.dequantize(x, n), CODES, [*FLOATS, 0.0, math.nan, 1e39, 1e-46, 1e-40]),
        (lambda x, n: sk.dequantize(x, 0.5, n), CODES, [*INTS, 0, 1 << 20, 1 << 31]),
        (lambda x, n: sk.nms(x, x[:, 0], iou=n), REALS, [*FLOATS, 1.5, math.nan]),
    ],
)
def test_unusual_numbers_give_their_own_results_and_errors(function, x, numbers, plans):
    plans_for(sk.jit(function), alone(function), x, numbers, plans)


def test_a_function_refuses_a_bad_scale_after_many_good_ones():
    for scale in FLOATS:
        sk.dequantize(CODES, scale)
    with pytest.raises(sk.KernelError, match=r"params\.scale: 1e\+39 overflows float32"):
        sk.dequantize(CODES, 1e39)


def test_a_value_from_outside_is_still_watched():
    outside = {"bias": 1}
    jitted = sk.jit(lambda x, n: x * n + outside["bias"])
    for outside["bias"] in (1, 2):
        for n in FLOATS:
            assert_same_trees(jitted(REALS, n), REALS * np.float32(n) + np.float32(outside["bias"]))


def test_a_number_that_keeps_coming_gets_a_plan_of_its_own(plans):
    jitted = sk.jit(lambda x, n: x * n)
    for n in FLOATS:
        jitted(REALS, n)
    plans.clear()
    for _ in range(3 * REPEATS):
        jitted(REALS, 9.0)
    assert len(plans) == 1


def test_dict_keys_that_are_equal_keep_their_types():
    jitted = sk.jit(lambda named: {key: x + 1 for key, x in named.items()})
    for key in (1, True, 1.0):
        assert type(*jitted({key: REALS})) is type(key)
