"""Matrix products over any ring."""

import numpy as np
import pytest

import sima_kernels as sk
from tests.functions.samples import RESTRIDINGS, sample, whole_numbers
from tests.reference import assert_same_bits


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 19), (19, 37)),
        ((17, 65), (65, 3)),
        ((2, 5, 19), (2, 19, 37)),
        ((2, 1, 5, 19), (3, 19, 37)),
        ((5, 19), (19,)),
        ((19,), (19, 37)),
        ((19,), (19,)),
        ((5, 0), (0, 37)),
        ((0, 19), (19, 37)),
    ],
)
def test_shapes_follow_matmul(left, right):
    a, b = sample(left, "int32"), sample(right, "int32", seed=1)
    assert_same_bits(sk.dot(a, b, dtype="int32"), np.matmul(a, b))


def test_dtype_widens_before_multiplying():
    a, b = sample((5, 300), "uint8"), sample((300, 37), "int8")
    assert_same_bits(sk.dot(a, b, dtype="int32"), a.astype(np.int32) @ b.astype(np.int32))


def test_floats_are_close_to_blas_and_the_same_for_any_strides():
    a, b = sample((19, 70)), sample((70, 35), seed=1)
    result = sk.dot(a, b)
    np.testing.assert_allclose(result, a.astype(np.float64) @ b, atol=2e-5)
    for restride in RESTRIDINGS.values():
        assert_same_bits(sk.dot(restride(a), restride(b)), result)


def test_words_that_lie_five_bytes_apart_beside_single_bytes():
    """Four bytes of a tile are one load, and those that two tiles share are loaded one by one."""
    layout = sk.MlaTiled(
        axes=(-1, -1, 1, 0), tile_shape=(1, 1, 48, 5), channels="compact", channel_tiles="outermost"
    )
    tiled = sk.TensorSpec(shape=(20, 48), dtype="uint8", layout=layout)
    a, stored = np.arange(1, 21, dtype=np.uint8), np.arange(960).astype(np.uint8)
    b = stored.reshape(4, 48, 5).transpose(0, 2, 1).reshape(20, 48)
    found = sk.jit(sk.dot).plan(sk.TensorSpec.of(a), tiled).run(a, stored)
    assert_same_bits(found["output"], a.astype(np.int32) @ b)


def test_products_are_rounded_before_they_are_added():
    a = np.array([[-1, 1 + 2**-12]], np.float32)
    b = np.tile(np.array([[1], [1 + 2**-12]], np.float32), 37)
    assert_same_bits(sk.dot(a, b), np.full((1, 37), 2**-11, np.float32))


@pytest.mark.parametrize(
    ("zero", "add", "mul"),
    [
        (-np.inf, np.maximum, np.add),
        (np.inf, np.minimum, np.add),
        (-np.inf, np.maximum, np.minimum),
    ],
)
def test_other_rings(zero, add, mul):
    a, b = sample((5, 19)), sample((19, 37), seed=1)
    result = sk.dot(a, b, ring=sk.Ring(zero, add, mul))
    assert_same_bits(result, add.reduce(mul(a[:, :, None], b), 1))


def test_a_ring_of_python_functions_gives_distances():
    a, b = whole_numbers((5, 19)), whole_numbers((19, 37), seed=1)
    ring = sk.Ring(0, lambda total, term: total + term, lambda x, y: abs(x - y))
    assert_same_bits(sk.dot(a, b, ring=ring), abs(a[:, :, None] - b).sum(1))


def test_the_boolean_ring_gives_reachability():
    edges = sample((37, 37)) > 1.2
    ring = sk.Ring(False, np.logical_or, np.logical_and)
    assert_same_bits(sk.dot(edges, edges, ring=ring), edges @ edges)


def test_an_empty_contraction_gives_the_zero_of_the_ring():
    result = sk.dot(sample((2, 0)), sample((0, 3)), ring=sk.Ring(-np.inf, np.maximum, np.add))
    assert_same_bits(result, np.full((2, 3), -np.inf, np.float32))


@pytest.mark.parametrize(("left", "right"), [((2, 3), (4, 5)), ((2, 2, 3), (3, 3, 5)), ((), (3,))])
def test_shapes_that_do_not_fit_are_refused(left, right):
    with pytest.raises(sk.KernelError):
        sk.dot(sample(left), sample(right))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_the_function_widens_narrow_integers_and_the_operator_does_not(dtype):
    x = np.full(7, 100, dtype)
    for function in (sk.dot, sk.jit(sk.dot), sk.jit(lambda a, b: sk.dot(a, x))):
        assert_same_bits(function(x, x), np.array(70_000, np.int32))
    plan = sk.ops.dot.Plan(inputs=[sk.TensorSpec.of(x)] * 2)
    saved = sk.loads(plan.to_json())
    for wrapped in (sk.dot(x, x, dtype=dtype), sk.jit(np.matmul)(x, x), saved.run(x, x)):
        assert_same_bits(wrapped, np.array(x @ x))
