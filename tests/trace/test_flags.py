"""The tracing flags are per thread and survive exceptions."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.trace import InTracing, RetainGraph, in_dynamic_tracing, in_tracing, retain_graph
from tests.functions.samples import sample
from tests.reference import assert_same_bits
from tests.trace.support import assert_same_trees

OFF = (False, False, False)


def flags():
    return in_tracing(), in_dynamic_tracing(), retain_graph()


def shapeless(function):
    return sk.jit(function, shapeless=True)


def test_scopes_nest():
    assert flags() == OFF
    with InTracing():
        with InTracing(), RetainGraph():
            with RetainGraph():
                assert flags() == (True, False, True)
            assert flags() == (True, False, True)
        assert flags() == (True, False, False)
    assert flags() == OFF


@pytest.mark.parametrize("outer", [False, True])
def test_the_outermost_scope_decides_what_is_dynamic(outer):
    with InTracing(dynamic=outer), InTracing(dynamic=not outer):
        assert in_dynamic_tracing() == outer


@pytest.mark.parametrize(
    ("transform", "dynamic"),
    [
        pytest.param(sk.jit, False, id="jit"),
        pytest.param(sk.vmap, False, id="vmap"),
        pytest.param(shapeless, True, id="shapeless"),
        pytest.param(lambda f: shapeless(sk.vmap(f)), True, id="vmap_in_shapeless"),
        pytest.param(lambda f: sk.vmap(shapeless(f)), False, id="shapeless_in_vmap"),
    ],
)
def test_flags_inside_a_trace(transform, dynamic):
    seen = []
    transform(lambda x: seen.append(flags()) or x + 1)(sample(37))
    assert seen == [(True, dynamic, False)]
    assert flags() == OFF


@pytest.mark.parametrize("transform", [sk.jit, sk.vmap, shapeless])
def test_flags_are_restored_after_an_exception(transform):
    with pytest.raises(ZeroDivisionError), RetainGraph():
        transform(lambda x: 1 / 0)(sample(37))
    assert flags() == OFF


def test_another_thread_is_not_tracing():
    x = sample(37)
    with ThreadPoolExecutor(1) as pool, InTracing(dynamic=True), RetainGraph():
        assert pool.submit(flags).result() == OFF
        assert_same_bits(pool.submit(sk.max, x).result(), np.max(x))


def test_retain_graph_keeps_the_pipeline_and_every_value():
    function, x = sk.jit(lambda x: sk.max(x * 2 + 1, 1)), sample((5, 37))
    plain = function(x)
    assert function.graph is None
    with RetainGraph():
        assert_same_bits(function(x), plain)
    pipeline, values = function.graph
    assert pipeline == function.plan(sk.TensorSpec.of(x))
    assert_same_trees(values, [x, plain, x * 2, x * 2 + 1])
    assert set(values) == {"x", *(name for step in pipeline.steps for name in step.written)}
