"""Ever new lengths of rows share their kernels, and keep their bits."""

from dataclasses import replace

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.planner.machine import AVX512_VBMI
from sima_kernels.runtime import kernels
from sima_kernels.trace import families, repeats
from tests.reference import assert_same_bits

SHARING = replace(AVX512_VBMI, shares_kernels=True)
FUNCTIONS = {
    "softmax": (sk.softmax, "float32"),
    "sum": (lambda x: sk.sum(x, 1), "float32"),
    "max": (lambda x: sk.max(x, 1), "int8"),
    "argmax": (lambda x: sk.argmax(x, 1), "float32"),
    "dequantize": (lambda x: sk.dequantize(x, np.arange(x.shape[1]), axis=1), "int8"),
    "cumsum": (lambda x: sk.cumsum(x, 1), "float32"),
}


def rows(length, dtype):
    return np.random.default_rng(0).normal(0, 20, (64, length)).astype(dtype)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_many_lengths_need_few_kernels(name):
    function, dtype = FUNCTIONS[name]
    pipelines = (sk.jit(function).plan(rows(length, dtype)) for length in range(33, 233, 7))
    found = {repr(job.kernel) for each in pipelines for job in each.program_for(SHARING).jobs}
    assert len(found) <= (16 if name == "softmax" else 5)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_shared_kernel_gives_the_bits_of_a_length_s_own(name, monkeypatch):
    function, dtype = FUNCTIONS[name]
    x = rows(37, dtype)
    expected = sk.jit(function)(x)
    monkeypatch.setattr(families, "FIRST_LENGTHS", 0)
    assert_same_bits(sk.jit(function)(x), expected)


def test_first_lengths_and_one_that_keeps_coming_get_their_own(monkeypatch):
    used, address_of = [], kernels.address_of
    monkeypatch.setattr(kernels, "address_of", lambda k: used.append(k) or address_of(k))
    monkeypatch.setattr(families, "FIRST_LENGTHS", 1)
    jitted = sk.jit(lambda x: x.max(1))
    first, second, third = (rows(length, "int8") for length in (100, 101, 102))
    for x in [first, second] + [third] * 2 * repeats.REPEATS:
        jitted(x)
    assert [kernel.machine.shares_kernels for kernel in used] == [False, True, True, False]
    assert used[1] == used[2]
