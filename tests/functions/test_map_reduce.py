"""The general operation: a fold over loops, access maps and an epilogue."""

import numpy as np
import pytest

import sima_kernels as sk
from tests.functions.samples import sample
from tests.reference import assert_same_bits
from tests.reference.guard import SIDES, guarded

MATMUL = {"loops": (5, 19, 7), "reduced": 1, "maps": [sk.proj_map((0, 2)), sk.proj_map((2, 1))]}


def add(total, value):
    return total + value


def multiply_add(total, a, b):
    return total + a * b


def test_a_matrix_product():
    a, b = sample((5, 7), "int32"), sample((7, 19), "int32")
    assert_same_bits(sk.map_reduce(multiply_add, 0, [a, b], **MATMUL), a @ b)


def test_map_reduce_is_map_reduce_post_with_the_identity_epilogue():
    operands = sample((5, 7)), sample((7, 19))
    plain = sk.map_reduce(multiply_add, 0, operands, **MATMUL)
    general = sk.map_reduce_post(multiply_add, 0, operands, post=lambda total: total, **MATMUL)
    assert_same_bits(plain, general)


def test_the_fold_runs_once_without_reduced_loops():
    x = sample((5, 19))
    assert_same_bits(sk.map_reduce(add, 2, [x], loops=x.shape), x + 2)


def test_an_empty_reduction_still_runs_the_epilogue():
    x = sample((3, 0))
    result = sk.map_reduce_post(add, 2, [x], loops=x.shape, reduced=1, post=lambda total: -total)
    assert_same_bits(result, np.full(3, -2, np.float32))


def test_a_repeated_subscript_reads_the_diagonal():
    x = sample((19, 19), "int64")
    trace = sk.map_reduce(add, 0, [x], loops=(19,), reduced=1, maps=[sk.proj_map((0, 0))])
    assert_same_bits(trace, np.trace(x))


@pytest.mark.parametrize("unroll", [0, 1, 2, 9])
@pytest.mark.parametrize("vdim", [0, 1, 2, 3, 4])
def test_every_schedule_keeps_the_order_of_the_fold(vdim, unroll):
    x = sample((17, 19, 2, 5))
    expected = np.ones((17, 19), np.float32)
    for j, k in np.ndindex(2, 5):
        expected = expected * np.float32(0.75) - x[:, :, j, k]
    result = sk.map_reduce_post(
        lambda state, value: state * 0.75 - value,
        1,
        [guarded(x)],
        loops=x.shape,
        reduced=2,
        post=lambda state: state + 1,
        sched=sk.Sched(vdim, unroll),
    )
    assert_same_bits(result, expected + 1)


def test_a_written_out_float_sum_runs_in_index_order():
    x = sample((3, 1025))
    assert_same_bits(sk.map_reduce(add, 0, [x], loops=x.shape, reduced=1), np.cumsum(x, 1)[:, -1])


def test_max_pooling():
    x = sample((9, 11, 19), "int8")
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (0, 1))[::2, ::2]
    for side in SIDES:
        result = sk.map_reduce(
            np.maximum,
            -128,
            [guarded(x, side)],
            loops=(4, 5, 19, 3, 3),
            reduced=2,
            maps=[lambda h, w, c, i, j: (2 * h + i, 2 * w + j, c)],
        )
        assert_same_bits(result, windows.max((3, 4)))


@pytest.mark.parametrize(("stride", "dilation", "groups"), [(1, 1, 1), (2, 1, 2), (1, 2, 4)])
def test_int8_convolution_with_a_dequantizing_epilogue(stride, dilation, groups):
    torch = pytest.importorskip("torch")
    depth, filters = 4 // groups, 8 // groups
    x, weights = sample((4, 9, 23), "int8"), sample((groups, filters, depth, 3, 3), "int8")
    scale, bias = sample((groups, filters)), sample((groups, filters), seed=1)
    exact = torch.nn.functional.conv2d(
        torch.from_numpy(x).double(),
        torch.from_numpy(weights).double().flatten(0, 1),
        stride=stride,
        dilation=dilation,
        groups=groups,
    ).unflatten(0, (groups, filters))
    result = sk.map_reduce_post(
        lambda total, a, b: total + a.astype("int32") * b,
        0,
        [guarded(x), guarded(weights)],
        loops=(*exact.shape, depth, 3, 3),
        reduced=3,
        maps=[
            lambda g, f, h, w, c, i, j: (
                depth * g + c,
                stride * h + dilation * i,
                stride * w + dilation * j,
            ),
            sk.proj_map((0, 1, 4, 5, 6)),
        ],
        dtype="int32",
        post=lambda total, s, b: total.astype("float32") * s + b,
        post_inputs=[scale, bias],
        post_maps=[sk.proj_map((0, 1))] * 2,
    )
    assert_same_bits(result, exact.float().numpy() * scale[..., None, None] + bias[..., None, None])


def test_a_map_may_run_backwards_and_hold_constants():
    x = sample((3, 37))
    result = sk.map_reduce(add, 0, [guarded(x)], loops=(37,), maps=[lambda i: (2, 36 - i)])
    assert_same_bits(result, x[2, ::-1])


def test_epilogue_maps_take_the_written_coordinate():
    a, b, bias = sample((5, 7), "int32"), sample((7, 19), "int32"), sample(19, "int32", seed=1)
    out = np.full((19, 5), 7, np.int32)
    sk.map_reduce_post(
        multiply_add,
        0,
        [a, b],
        out_map=sk.proj_map((1, 0)),
        post=add,
        post_inputs=[bias],
        post_maps=[sk.proj_map((0,))],
        out=out,
        **MATMUL,
    )
    assert_same_bits(out, (a @ b + bias).T)


@pytest.mark.parametrize(
    "access",
    [
        pytest.param(lambda i, k: (i + 1, k), id="past_the_end"),
        pytest.param(lambda i, k: (i, k - 1), id="before_the_start"),
        pytest.param(lambda i, k: (0, i + k), id="into_the_next_row"),
        pytest.param(lambda i, k: (2 - i, k), id="backwards_too_far"),
        pytest.param(lambda i, k: (2**62 * i, k), id="overflowing"),
        pytest.param(lambda i, k: (i * k, k), id="not_affine"),
        pytest.param(lambda i, k: (0.5 * i, k), id="fractional"),
        pytest.param(lambda i, k: (0 if i == 2 else i, k), id="compares"),
        pytest.param(lambda i, k: (i if i else 3, k), id="branches"),
        pytest.param(lambda i, k: (i,), id="too_few_axes"),
        pytest.param(sk.proj_map((1, 0)), id="swapped"),
        pytest.param(sk.proj_map((0, 2)), id="no_such_loop"),
    ],
)
def test_a_map_that_leaves_its_operand_is_refused(access):
    with pytest.raises(sk.KernelError, match="map"):
        sk.map_reduce(add, 0, [guarded(sample((4, 6)))], loops=(4, 6), reduced=1, maps=[access])


@pytest.mark.parametrize(
    "change",
    [
        {"loops": (5, 6)},
        {"loops": (-1, 6)},
        {"reduced": 3},
        {"reduced": -1},
        {"maps": [sk.proj_map((0, 1))] * 2},
        {"out_map": sk.proj_map((1,))},
        {"out_map": lambda *loops: (0,)},
        {"post": add, "post_inputs": [sample(3)]},
        {"post": add, "post_inputs": [sample(4)], "post_maps": [lambda i: (i + 1,)]},
    ],
    ids=lambda change: "_".join(change),
)
def test_inconsistent_arguments_are_refused(change):
    with pytest.raises(sk.KernelError):
        sk.map_reduce_post(add, 0, [sample((4, 6))], **{"loops": (4, 6), "reduced": 1} | change)


def test_a_fold_that_branches_is_told_to_use_where():
    with pytest.raises(sk.KernelError, match="where"):
        sk.map_reduce(lambda a, b: a if a > b else b, 0, [sample(6)], loops=(6,), reduced=1)


def test_a_fold_may_select():
    x = sample((5, 37))
    count = sk.map_reduce(
        lambda n, value: sk.where(value > 0.5, n + 1, n),
        0,
        [x],
        loops=x.shape,
        reduced=1,
        dtype="int32",
    )
    assert_same_bits(count, (x > 0.5).sum(1, dtype=np.int32))
