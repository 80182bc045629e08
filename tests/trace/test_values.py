"""Traced values behave as NumPy 2 arrays, whichever NumPy is installed."""

import operator

import numpy as np
import pytest

import sima_kernels as sk
from tests.functions.samples import sample
from tests.reference import assert_same_bits
from tests.trace.support import assert_jit_changes_nothing, pipeline_of

FLOAT_EDGES = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -7, 3, 1e-40, 3e38, np.inf, -np.inf, np.nan]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def edge_pairs(dtype):
    """Two arrays that hold every pair of awkward values."""
    if np.dtype(dtype).kind == "f":
        with np.errstate(over="ignore"):
            edges = np.array(FLOAT_EDGES).astype(dtype)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = np.array(
            [low, low + 1, high, 0, 1, 2, 7, 8, 33, 64, *([-1, -7] if low else [])], dtype
        )
    return np.repeat(edges, edges.size), np.tile(edges, edges.size)


def assert_all_like_numpy(functions, *arrays):
    """One kernel for all the functions, where their results have one type."""
    assert_jit_changes_nothing(lambda *xs: [function(*xs) for function in functions], *arrays)


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "float32"])
def test_arithmetic(dtype):
    operators = [operator.add, operator.sub, operator.mul, operator.truediv]
    assert_all_like_numpy(operators, *edge_pairs(dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "float32"])
def test_floor_division_and_remainder_never_trap(dtype):
    assert_all_like_numpy([operator.floordiv, operator.mod], *edge_pairs(dtype))


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_bit_operators_and_shifts_beyond_the_width(dtype):
    operators = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]
    assert_all_like_numpy([*operators, lambda a, b: ~a], *edge_pairs(dtype))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_comparisons(dtype):
    assert_all_like_numpy(COMPARISONS, *edge_pairs(dtype))


def test_signed_and_unsigned_compare_by_value():
    signed, unsigned = np.array([-1, 2**63 - 1, 5]), np.array([2**64 - 1, 2**63, 5], np.uint64)
    assert sk.jit(operator.lt)(signed, unsigned).tolist() == [True, True, False]


def test_unary_ufuncs_on_floats():
    rounding = [np.floor, np.ceil, np.trunc, np.rint]
    signs = [operator.neg, operator.pos, abs, np.sign]
    others = [np.sqrt, np.square, np.reciprocal, np.isnan, np.isinf, np.isfinite]
    assert_all_like_numpy(rounding + signs + others, edge_pairs("float32")[0])


def test_unary_ufuncs_on_integers_wrap():
    assert_all_like_numpy([operator.neg, abs, np.sign, np.square], edge_pairs("int8")[0])


def test_maximum_and_minimum_keep_nan():
    a, b = edge_pairs("float32")
    for ufunc in (np.maximum, np.minimum):
        # Which zero wins a tie differs between NumPy's own builds.
        np.testing.assert_array_equal(sk.jit(ufunc)(a, b), ufunc(a, b), strict=True)


def test_logic():
    logic = [np.logical_and, np.logical_or, np.logical_xor, lambda a, b: np.logical_not(a)]
    assert_all_like_numpy(logic, *edge_pairs("float32"))
    masks = [operator.add, operator.mul, operator.xor, lambda a, b: ~a]
    assert_all_like_numpy(masks, sample(37, "bool"), sample(37, "bool", seed=1))


@pytest.mark.parametrize(
    "function",
    [
        np.tanh,
        np.log1p,
        np.log2,
        np.exp2,
        lambda x: x**3,
        lambda x: x**0.5,
        lambda x: np.logaddexp(x, 1),
    ],
)
def test_inexact_ufuncs(function):
    x = np.geomspace(1e-6, 30, 200).astype(np.float32)
    np.testing.assert_allclose(sk.jit(function)(x), function(x.astype(np.float64)), rtol=3e-6)


def test_different_logarithms_are_not_merged():
    natural, binary = sk.jit(lambda x: (np.log(x), np.log2(x)))(np.full(3, 8, np.float32))
    np.testing.assert_allclose([natural[0], binary[0]], [np.log(8), 3], rtol=1e-6)


def test_constants_on_the_left():
    reflected = [lambda x: 2 - x, lambda x: 1 / x, lambda x: np.float32(2) * x, lambda x: 1 % x]
    assert_all_like_numpy([*reflected, lambda x: sample(37, seed=1) - x], sample(37))


def test_no_algebra_that_changes_bits():
    traps = [
        lambda x: x + 0.0,
        lambda x: x + -0.0,
        lambda x: x * 0.0,
        lambda x: x - x,
        lambda x: x / 3,
        lambda x: (x + 1e8) - 1e8,
        lambda x: x * np.float32(0.1) + np.float32(-0.3),
        lambda x: x.astype("float16").astype("float32"),
        lambda x: x + np.inf,
        lambda x: x * np.nan,
    ]
    assert_all_like_numpy(traps, edge_pairs("float32")[0])


def result_type(function, *dtypes):
    specs = [sk.TensorSpec(shape=(3,), dtype=dtype) for dtype in dtypes]
    return sk.jit(function).plan(*specs).output_specs[0].dtype


NUMPY_TYPES = ["bool", "int8", "uint8", "int16", "uint32", "int64", "uint64", "float16", "float32"]


@pytest.mark.parametrize("ufunc", [np.add, np.true_divide, np.maximum, np.less])
@pytest.mark.parametrize("left", NUMPY_TYPES)
def test_two_arrays_promote_as_in_numpy(left, ufunc):
    for right in NUMPY_TYPES:
        expected = ufunc(np.ones(3, left), np.ones(3, right)).dtype.name
        assert result_type(ufunc, left, right) == expected, right


@pytest.mark.parametrize(
    ("dtype", "function", "expected"),
    [
        ("uint8", lambda x: x + 1, "uint8"),
        ("uint8", lambda x: x * 0.5, "float64"),
        ("uint8", lambda x: x / 255, "float64"),
        ("uint8", lambda x: x / np.float32(255), "float32"),
        ("uint8", lambda x: x + np.int64(1), "int64"),
        ("uint8", lambda x: x + np.array(1, np.int16), "int16"),
        ("uint8", np.sqrt, "float16"),
        ("int16", np.exp, "float32"),
        ("int32", np.log, "float64"),
        ("bool", lambda x: x + 1, "int64"),
        ("bool", lambda x: x & True, "bool"),
        ("float16", lambda x: x * 1e10, "float16"),
        ("bfloat16", lambda x: x * 2, "bfloat16"),
        ("bfloat16", lambda x: x * np.float32(2), "float32"),
        ("float32", lambda x: x + 2**40, "float32"),
        ("float32", lambda x: x * np.float64(2), "float64"),
        ("float32", lambda x: sk.sum(x) * 2.0, "float32"),
        ("int8", lambda x: sk.max(x) + 1, "int8"),
        ("int8", lambda x: sk.where(x > 0, x, 0), "int8"),
        ("int8", lambda x: sk.where(x > 0, 1.0, 0.0), "float64"),
    ],
)
def test_python_scalars_are_weak_and_numpy_scalars_are_not(dtype, function, expected):
    assert result_type(function, dtype) == expected


@pytest.mark.parametrize("constant", [256, -1])
def test_a_python_integer_must_fit_the_array_except_in_comparisons(constant):
    x = sample(37, "uint8")
    with pytest.raises(sk.KernelError, match=f"{constant}.*uint8"):
        pipeline_of(lambda x: x + constant, x)
    assert_same_bits(sk.jit(lambda x: x < constant)(x), np.full(37, constant > 0))


def test_a_python_float_is_rounded_to_the_type_of_the_array():
    assert sk.jit(lambda x: x == 0.1)(np.full(3, 0.1, np.float32)).all()


def test_broadcasting():
    assert_jit_changes_nothing(
        lambda a, b, c: a * b + c, sample((5, 1, 1)), sample((3, 1)), sample(37)
    )


@pytest.mark.parametrize(
    "key",
    [
        np.s_[2],
        np.s_[-1, :, 3],
        np.s_[1, 2, 3],
        np.s_[..., ::-1],
        np.s_[1:4, ::2, 3:-2],
        np.s_[::-2, 5:0:-3],
        np.s_[None, :, None, np.int64(1)],
        np.s_[-99:99],
        np.s_[3:1],
        np.s_[-99::-1],
    ],
    ids=str,
)
def test_basic_slicing(key):
    assert_jit_changes_nothing(lambda x: x[key], sample((5, 7, 19), "int16"))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.reshape(35, 19),
        lambda x: x.reshape((-1, 5)),
        lambda x: x.T,
        lambda x: x.transpose(1, -1, 0),
        lambda x: x.transpose((1, 0, 2)).reshape(5, -1),
        lambda x: x[:, 1:, :18].reshape(-1, 4)[::-3].T,
    ],
)
def test_reshape_and_transpose(view):
    assert_jit_changes_nothing(view, sample((5, 7, 19), "int16"))


def test_attributes_are_those_of_an_array():
    def check(x):
        assert (x.shape, x.dtype, x.ndim, x.size, len(x)) == ((5, 7), np.int16, 2, 35, 5)
        first, second = x[:2]
        return first + second

    assert_jit_changes_nothing(check, sample((5, 7), "int16"))


def test_numpy_functions_and_methods_trace():
    def function(x):
        return np.where(x > 0, x, -x), np.clip(x, -9, 9), np.sum(x, axis=0), x.argmax(1), x @ x.T

    assert_jit_changes_nothing(function, sample((5, 19), "int32"))


def test_a_saved_tile_holds_no_uninitialised_memory(monkeypatch):
    def saved(leftover):
        monkeypatch.setattr(np, "empty", lambda shape, dtype=float: np.full(shape, leftover, dtype))
        return sk.jit(lambda x: np.tile(x[x[:, 0] > 0], 6)).plan(np.zeros((3, 2))).to_json()

    assert saved(0) == saved(1)


def test_a_constant_mask_is_saved_whatever_bytes_stand_for_true():
    mask = np.uint8([255, 0, 2]).view(bool)
    plan = sk.jit(lambda x: x * mask).plan(np.zeros(3))
    assert sk.loads(plan.to_json()) == plan
