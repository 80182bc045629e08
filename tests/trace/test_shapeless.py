"""A shapeless function is traced once and planned again for new extents."""

import numpy as np
import pytest

import sima_kernels as sk
from tests.functions.samples import indices, sample
from tests.reference import assert_same_bits
from tests.trace.support import assert_same_trees

FUNCTIONS = {
    "map": lambda x: x * 2 + 1,
    "dequantize": lambda x: sk.dequantize(sk.quantize(x, 0.1), 0.1),
    "reduction": lambda x: x - sk.max(x, 0),
    "scan": lambda x: sk.cumsum(x),
    "flatten": lambda x: x.T.reshape(-1),
    "slice": lambda x: x[1:, ::-1],
    "last_row": lambda x: x[-1],
    "concat": lambda x: sk.concat([x, x]),
    "pad": lambda x: sk.pad(x, 1),
    "dot": lambda x: sk.dot(x.T, x),
    "vmap": sk.vmap(sk.argmax),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_one_trace_serves_every_extent(function):
    traces = []
    jitted = sk.jit(lambda x: traces.append(x) or function(x), shapeless=True)
    # An extent of 1 comes first: what is trivial then must stay in the graph.
    for rows in (1, 20, 23):
        x = sample((rows, 19))
        assert_same_trees(jitted(x), function(x))
    assert len(traces) == 1


def test_a_new_rank_or_type_traces_again():
    traces = []
    jitted = sk.jit(lambda x: traces.append(x.ndim) or x + 1, shapeless=True)
    for x in (sample(37), sample(38), sample((2, 37)), sample(37, "int8")):
        assert_same_bits(jitted(x), x + 1)
    assert traces == [1, 2, 1]


def test_broadcasting_is_decided_at_each_call():
    add = sk.jit(lambda a, b: a + b, shapeless=True)
    for left, right in [((4, 19), (4, 19)), ((1, 19), (4, 19)), ((4, 19), (4, 1))]:
        assert_same_bits(add(sample(left), sample(right)), sample(left) + sample(right))
    with pytest.raises(sk.KernelError, match="broadcast"):
        add(sample((4, 19)), sample((5, 19)))


def test_a_varying_number_of_selected_rows():
    select = sk.jit(lambda q, rows: sk.dequantize(sk.take(q, rows, 0), 0.5), shapeless=True)
    q = sample((100, 4), "int8")
    for count in (5, 0, 1, 40):
        rows = indices(count, 100)
        assert_same_bits(select(q, rows), q[rows] * np.float32(0.5))


def test_constant_indices_and_scales_are_checked_again():
    for function in (lambda x: x[4], lambda x: sk.quantize(x, sample(5), axis=0)):
        jitted = sk.jit(function, shapeless=True)
        jitted(sample((5, 19)))
        with pytest.raises(sk.KernelError):
            jitted(sample((3, 19)))


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: sk.sum(x) / x.shape[0], id="divide"),
        pytest.param(lambda x: sk.sum(x) / x.size, id="size"),
        pytest.param(lambda x: sk.sum(x) / len(x), id="len"),
        pytest.param(lambda x: x * int(x.shape[0]), id="int"),
        pytest.param(lambda x: x * np.float32(x.shape[0]), id="numpy_scalar"),
        pytest.param(lambda x: x[: x.shape[0] // 2], id="slice"),
        pytest.param(lambda x: x if x.shape[0] == 4 else -x, id="equal"),
        pytest.param(lambda x: x if x.shape == (4, 19) else -x, id="equal_shape"),
        pytest.param(lambda x: x if x.shape[0] > 2 else -x, id="greater"),
        pytest.param(lambda x: x if x.shape[0] else -x, id="truth"),
        pytest.param(lambda x: [x[i] for i in range(x.shape[0])], id="range"),
        pytest.param(list, id="iterate"),
        pytest.param(lambda x: x * (x + 1).T.shape[1], id="derived_value"),
        pytest.param(sk.vmap(lambda row: row / row.shape[0]), id="inside_vmap"),
    ],
)
def test_using_an_extent_as_a_number_is_an_error(function):
    with pytest.raises(sk.KernelError, match="shapeless"):
        sk.jit(function, shapeless=True)(sample((4, 19)))
