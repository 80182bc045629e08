"""sum, prod, max, min, argmax and argmin have NumPy's meaning and result types."""

import ml_dtypes
import numpy as np
import pytest

import sima_kernels as sk
from tests.functions.samples import LENGTHS, RESTRIDINGS, sample, whole_numbers
from tests.reference import assert_same_bits

EXTREMES = ["max", "min", "argmax", "argmin"]
REDUCTIONS = ["sum", "prod", *EXTREMES]


def assert_like_numpy(name, x, *args, **kwargs):
    expected = np.asarray(getattr(np, name)(x, *args, **kwargs))
    assert_same_bits(getattr(sk, name)(x, *args, **kwargs), expected)


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_each_axis_and_no_axis(name, axis):
    x = sample((5, 19, 21), "int8") | 1  # odd, so that a wrapped product is never zero
    assert_like_numpy(name, x, axis)
    assert_like_numpy(name, x, axis, keepdims=True)


@pytest.mark.parametrize("axes", [(0, 2), (-1, 1), (0, 1, 2), ()])
@pytest.mark.parametrize("name", ["sum", "max"])
def test_several_axes(name, axes):
    assert_like_numpy(name, whole_numbers((5, 19, 21)) + 9, axes)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "uint64", "float64"])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_result_types(name, dtype):
    x = sample((4, 37), dtype)
    if dtype == "float64":
        x = np.copysign(2.0 ** np.round(x), x)  # sums and products of these are exact
    assert_like_numpy(name, x, 1)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", ["max", "argmin"])
def test_extremes_of_half_floats(name, dtype):
    assert_like_numpy(name, sample((4, 37), dtype), 1)


def test_a_half_precision_sum_does_not_stall():
    assert_same_bits(sk.sum(np.ones(3000, np.float16)), np.array(3000, np.float16))


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("name", ["sum", "argmax"])
def test_lengths_around_vectors_and_blocks(name, length):
    x = whole_numbers((3, length), seed=length)
    x[1, -1] = 9  # the winner is in the tail
    assert_like_numpy(name, x, 1)


@pytest.mark.parametrize("length", [15, 16, 17, 65, 513, 1024, 2049])
@pytest.mark.parametrize("name", ["sum", "argmin"])
def test_lengths_down_columns(name, length):
    assert_like_numpy(name, whole_numbers((length, 19), seed=length), 0)
    assert_like_numpy(name, whole_numbers((19, length), seed=length), 0)


@pytest.mark.parametrize("restride", RESTRIDINGS.values(), ids=RESTRIDINGS)
@pytest.mark.parametrize(("name", "axis"), [("sum", 0), ("max", 1), ("argmax", None)])
def test_any_strides(name, axis, restride):
    x = restride(whole_numbers((19, 35)))
    assert_like_numpy(name, x, axis)
    assert getattr(sk, name)(x, axis).flags.c_contiguous


@pytest.mark.parametrize("axis", [0, 1])
def test_a_broadcast_input(axis):
    assert_like_numpy("sum", np.broadcast_to(sample(35, "int16"), (19, 35)), axis)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_first_of_equal_values_wins(name, axis):
    # Row i holds the extreme from position i on, so ties span lanes, vectors and the tail.
    x = np.triu(np.full((70, 70), 1 if name == "argmax" else -1, np.float32))
    x = x if axis == 1 else x.T.copy()
    assert_same_bits(getattr(sk, name)(x, axis), np.arange(70))


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("argmax", np.full(70, -np.inf, np.float32)),
        ("argmin", np.full(70, np.inf, np.float32)),
        ("argmax", np.array([-0.0, 0.0] * 35, np.float32)),
        ("argmin", np.array([0.0, -0.0] * 35, np.float32)),
        ("argmax", np.full(70, -128, np.int8)),
        ("argmin", np.full(70, 255, np.uint8)),
    ],
)
def test_equal_values_give_index_zero(name, row):
    assert_same_bits(getattr(sk, name)(np.tile(row, (70, 1)), 1), np.zeros(70, np.int64))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["sum", *EXTREMES])
def test_nan_wins_from_every_position(name, axis):
    x = whole_numbers((70, 70))
    np.fill_diagonal(x, np.nan)
    x[::2, -1] = np.nan  # a second NaN must not take the first one's index
    assert_like_numpy(name, x, axis)


def test_infinities():
    x = np.zeros((4, 37), np.float32)
    x[0, 3] = x[2, 3] = np.inf
    x[1, 36] = x[2, 36] = -np.inf
    assert_same_bits(sk.sum(x, 1), np.array([np.inf, -np.inf, np.nan, 0], np.float32))
    assert_like_numpy("max", x, 1)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_float_product_runs_in_index_order(axis):
    x = 1 + sample((70, 70)) / 8
    assert_same_bits(sk.prod(x, axis), np.cumprod(x, axis).take(-1, axis))


@pytest.mark.parametrize("name", ["sum", "prod"])
def test_an_empty_axis_gives_the_identity(name):
    assert_like_numpy(name, np.zeros((3, 0), np.float32), 1)
    assert_like_numpy(name, np.zeros((3, 0), np.int8))


@pytest.mark.parametrize("name", EXTREMES)
def test_an_empty_axis_has_no_extreme(name):
    with pytest.raises(sk.KernelError, match=r"empty|extent 0"):
        getattr(sk, name)(np.zeros((3, 0), np.float32), 1)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_no_rows_and_rank_zero(name):
    assert_like_numpy(name, np.zeros((0, 3), np.float32), 1)
    assert_like_numpy(name, np.array(2.5, np.float32))


def test_rank_six():
    assert_like_numpy("max", sample((2, 3, 2, 3, 2, 5), "int8"), (1, 3))


def test_argmax_beyond_the_range_of_narrow_counters():
    x = np.zeros(300_000, np.int8)
    x[[70_001, 299_999]] = 1
    assert_like_numpy("argmax", x)


def test_integer_sums_do_not_overflow_on_the_way():
    assert_like_numpy("sum", np.full(20_000_000, -128, np.int8))


@pytest.mark.parametrize("axis", [2, -3, (0, 0), (1, -1), 0.5])
def test_a_bad_axis_is_named(axis):
    with pytest.raises(sk.KernelError) as error:
        sk.sum(np.zeros((2, 3), np.float32), axis)
    assert "axis" in error.value.field


@pytest.mark.parametrize("between", [lambda x: x, lambda x: x.sum(1, keepdims=True)])
def test_the_argmax_of_one_candidate_still_reports_a_bad_index(between):
    best = sk.jit(lambda x, rows: between(sk.take(x, rows, 0)).argmax(1))
    x = np.zeros((5, 1), np.float32)
    assert best(x, np.int32([1, 4])).tolist() == [0, 0]
    with pytest.raises(sk.KernelError, match="index 9 is out of range"):
        best(x, np.int32([1, 9]))


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 2), ("uint8", 3)])
def test_rows_of_small_pixels(dtype, channels):
    x = np.random.default_rng(0).integers(0, 256, (19, 37, channels)).astype(dtype)
    assert_like_numpy("sum", x, 1)


def test_min_with_max_of_short_rows_of_bytes():
    x = sample((37, 80), "int8")
    least, most = sk.jit(lambda x: (x.min(1), x.max(1)))(x)
    assert_same_bits(least, x.min(1))
    assert_same_bits(most, x.max(1))


def test_argmax_takes_one_axis():
    with pytest.raises(sk.KernelError, match="axis"):
        sk.argmax(np.zeros((2, 3, 4), np.float32), (0, 1))


def test_out_is_filled():
    x, out = sample((4, 37)), np.empty(4, np.float32)
    assert np.shares_memory(sk.max(x, 1, out=out), out)
    assert_same_bits(out, x.max(1))


@pytest.mark.parametrize("out", [np.ones(5, np.float32), np.ones(4, np.float64)])
def test_a_wrong_out_is_refused_untouched(out):
    with pytest.raises(sk.KernelError):
        sk.max(sample((4, 37)), 1, out=out)
    assert (out == 1).all()


@pytest.mark.parametrize("name", ["sum", "argmax", "argmin"])
def test_agrees_with_pytorch_on_its_own_tensors(name):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(whole_numbers((70, 70)))
    x[3, 40] = torch.nan
    assert_same_bits(getattr(sk, name)(x, 1), getattr(torch, name)(x, 1).numpy())


@pytest.mark.parametrize("name", ["max", "min"])
def test_extremes_of_every_bfloat16(name):
    every = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16)
    rows = np.random.default_rng(0).permutation(every).reshape(-1, 2).repeat(20, 1)
    # Rows of one value, such as an infinity, show that a fold starts from beyond all of them.
    rows = np.concatenate([rows, every[:, None].repeat(40, 1)])
    expected = getattr(sk, name)(rows.astype(np.float32), 1).astype(rows.dtype)
    assert_same_bits(getattr(sk, name)(rows, 1), expected)


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
@pytest.mark.parametrize("shape", [(3, 1001), (5, 600), (7, 2, 20_000)])
def test_a_few_long_rows(shape, dtype):
    def folds(x):
        return x.max(-1), x.argmax(-1), (x > 0).sum(-1), x.argmin(-1)

    x = sample(shape, dtype)
    if x.dtype.kind == "f":
        x[1, ..., [77, 333]] = np.nan
    for actual, expected in zip(sk.jit(folds)(x), folds(x)):
        np.testing.assert_array_equal(actual, expected, strict=True)
