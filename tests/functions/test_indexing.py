"""gather, scatter and take, whose indices are checked while they run."""

from functools import partial

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.planner.explain import describe
from sima_kernels.planner.machine import AVX2, AVX512_VBMI, NEON
from sima_kernels.runtime.kernels import compiled_count
from tests.functions.samples import RESTRIDINGS, indices, sample
from tests.reference import assert_same_bits
from tests.reference.guard import SIDES, guarded


def gather_by_loop(x, index, axis):
    result = np.empty(index.shape, x.dtype)
    for at in np.ndindex(index.shape):
        result[at] = x[(*at[:axis], index[at], *at[axis + 1 :])]
    return result


def scatter_by_loop(x, index, updates, axis):
    result = x.copy()
    for at in np.ndindex(index.shape):
        result[(*at[:axis], index[at], *at[axis + 1 :])] = updates[at]
    return result


CASES = [
    pytest.param((7, 37), (40, 37), 0, id="rows"),
    pytest.param((7, 37), (7, 65), 1, id="columns"),
    pytest.param((4, 5, 19), (3, 9, 17), 1, id="smaller_off_the_axis"),
    pytest.param((1,), (1,), 0, id="one_element"),
    pytest.param((7, 37), (7, 0), 1, id="no_indices"),
]


@pytest.mark.parametrize(("shape", "index_shape", "axis"), CASES)
def test_gather(shape, index_shape, axis):
    x, index = sample(shape), indices(index_shape, shape[axis])
    for side in SIDES:
        result = sk.gather(guarded(x, side), guarded(index, side), axis - len(shape))
        assert_same_bits(result, gather_by_loop(x, index, axis))


@pytest.mark.parametrize(("shape", "index_shape", "axis"), CASES)
def test_scatter_lets_the_last_duplicate_win(shape, index_shape, axis):
    x, index = sample(shape), indices(index_shape, shape[axis])
    updates = sample([extent + 1 for extent in index_shape], seed=1)  # the surplus is unused
    assert_same_bits(sk.scatter(x, index, updates, axis), scatter_by_loop(x, index, updates, axis))
    assert_same_bits(x, sample(shape))


@pytest.mark.parametrize(
    ("shape", "own_shape", "index_shape", "axis"),
    [
        ((5,), (1,), (7,), 0),
        ((300, 9), (1, 1), (300, 4), 1),
        ((300, 9), (300, 1), (300, 13), 1),
        ((5, 70), (1, 70), (7, 70), 0),
    ],
)
def test_the_last_update_wins_under_a_broadcast_index(shape, own_shape, index_shape, axis):
    x, updates = sample(shape), sample(index_shape, seed=1)
    index = np.broadcast_to(indices(own_shape, shape[axis]), index_shape)
    assert_same_bits(sk.scatter(x, index, updates, axis), scatter_by_loop(x, index, updates, axis))


@pytest.mark.parametrize("restride", RESTRIDINGS.values(), ids=RESTRIDINGS)
def test_any_strides(restride):
    x, index, updates = sample((7, 19)), indices((7, 35), 19), sample((7, 35), seed=1)
    assert_same_bits(sk.gather(restride(x), restride(index), 1), gather_by_loop(x, index, 1))
    result = sk.scatter(restride(x), restride(index), restride(updates), 1)
    assert_same_bits(result, scatter_by_loop(x, index, updates, 1))


def test_the_last_duplicate_wins_across_threads():
    count = 2_000_000
    result = sk.scatter(
        np.zeros(4, np.int32), np.arange(count) % 4, np.arange(count, dtype="i4"), 0
    )
    assert_same_bits(result, np.arange(count - 4, count, dtype=np.int32))


def test_agrees_with_pytorch():
    torch = pytest.importorskip("torch")
    order = np.argsort(sample((7, 37), seed=2), 1)
    x, index, updates = map(torch.from_numpy, (sample((7, 37)), order, sample((7, 37), seed=1)))
    assert_same_bits(sk.gather(x, index, 1), torch.gather(x, 1, index).numpy())
    assert_same_bits(sk.scatter(x, index, updates, 1), x.scatter(1, index, updates).numpy())


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("count", [0, 1, 33])
def test_take(count, axis):
    x = sample((5, 7, 19), "int8")
    index = indices(count, x.shape[axis])
    assert_same_bits(sk.take(x, index, axis), np.take(x, index, axis))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("index_shape", [(), (4, 9), (2, 0)])
def test_the_axes_of_the_index_replace_the_taken_one(index_shape, axis):
    x = sample((5, 7, 19), "int8")
    index = np.asarray(indices(index_shape, x.shape[axis]) - 2)
    assert_same_bits(sk.take(x, index, axis), np.take(x, index, axis))
    assert_same_bits(sk.jit(lambda x: sk.take(x, index, axis))(x), np.take(x, index, axis))


def test_a_palette_colours_a_batch_of_class_maps():
    palette, scores = sample((21, 3), "uint8"), sample((2, 9, 37, 21))
    colour = sk.vmap(lambda scores: sk.take(palette, sk.argmax(scores, -1), 0))
    assert_same_bits(colour(scores), palette[scores.argmax(-1)])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint64"])
def test_index_types(dtype):
    x, index = sample((250, 4)), indices(33, 250, dtype)
    assert_same_bits(sk.take(x, index, 0), x[index])


def test_take_counts_negative_indices_from_the_end_as_numpy_does():
    x = sample((7, 4))
    assert_same_bits(sk.take(x, np.array([-1, -7, 2]), 0), x[[-1, -7, 2]])


def test_take_compiles_nothing_as_the_number_of_rows_varies():
    x = sample((8400, 4), "int8")
    sk.take(x, indices(50, 8400), 0)
    before = compiled_count()
    for count in (0, 1, 2, 3, 7, 16, 33, 300):
        index = indices(count, 8400)
        assert_same_bits(sk.take(x, index, 0), x[index])
    assert compiled_count() == before


@pytest.mark.parametrize("shape", [(1100, 80), (1100, 700)])
def test_a_few_kernels_serve_every_number_of_columns(shape):
    x, take = sk.TensorSpec(shape, "float32"), sk.jit(partial(sk.take, axis=1))
    plans = [take.plan(x, sk.TensorSpec((count,), "int64")) for count in range(5, 70)]
    assert len({job.kernel for plan in plans for job in plan.program.jobs}) <= 5


# Shapes of x and of the index, the axis, the types of both, and the machines that use registers.
ALL, WIDE = (AVX512_VBMI, AVX2, NEON), (AVX512_VBMI,)
MANY_INDICES = {
    "palette": ((21, 3), (33, 37), 0, "uint8", "uint8", ALL),
    "one_colour": ((1, 3), (1100,), 0, "uint8", "int8", ()),
    "long_palette": ((150, 4), (1100,), 0, "uint8", "int32", WIDE),
    "float_palette": ((256, 3), (1100,), 0, "float32", "uint8", ()),
    "every_byte": ((256,), (1100,), 0, "uint8", "uint8", WIDE),
    "past_int8": ((200,), (1100,), 0, "int8", "int8", ALL),
    "classes": ((59, 80), (19,), 1, "float32", "int64", WIDE),
    "codes": ((30, 91), (70,), 1, "int8", "int32", ALL),
    "halves": ((200, 23), (9,), 1, "float16", "int16", ALL),
    "doubles": ((30, 3), (41,), 1, "float64", "uint64", ALL),
    "long_rows": ((11, 700), (101,), 1, "int16", "int32", ()),
    "long_axis": ((700,), (1101,), 0, "int64", "int16", ()),
    "boxes": ((700, 4), (1101,), 0, "float32", "int64", ()),
}


@pytest.mark.parametrize("case", MANY_INDICES.values(), ids=MANY_INDICES)
def test_take_of_many_indices_stays_inside_its_buffers(case):
    shape, index_shape, axis, dtype, index_dtype, in_registers = case
    x, extent, limits = sample(shape, dtype), shape[axis], np.iinfo(index_dtype)
    every = np.arange(max(-extent, limits.min), min(extent, limits.max + 1))
    index = np.resize(np.random.default_rng(0).permutation(every), index_shape).astype(index_dtype)
    take = sk.jit(partial(sk.take, axis=axis))
    plan = take.plan(*map(sk.TensorSpec.of, (x, index)))
    for machine in in_registers:
        assert "axis in registers" in str(describe(plan.program_for(machine), 1))
    for side in SIDES:
        assert_same_bits(
            take(guarded(x, side), guarded(index, side)), x.take(index.astype(int), axis)
        )
    for bad in (bad for bad in (extent, -extent - 1) if limits.min <= bad <= limits.max):
        index.flat[-1] = bad
        with pytest.raises(sk.KernelError, match=f"index {bad} is out of range"):
            take(guarded(x), index)


@pytest.mark.parametrize(("shape", "count"), [((40, 29), 37), ((200, 300), 7), ((40, 300), 37)])
def test_gather_of_many_indices_from_each_rows_own_entries(shape, count):
    x, index = sample(shape, "int16"), indices((shape[0], count), shape[1], "int32")
    for side in SIDES:
        assert_same_bits(sk.gather(guarded(x, side), index, 1), np.take_along_axis(x, index, 1))


def run_guarded(name, index, side):
    x, out = guarded(sample(1024), side), guarded(np.zeros(1024, np.float32), side)
    updates = [guarded(sample(index.shape), side)] if name == "scatter" else []
    out = out if name == "scatter" else out[: index.size]
    getattr(sk, name)(x, guarded(index, side), *updates, 0, out=out)


# The large ones come back into range when cut to 32 bits or multiplied by the stride.
@pytest.mark.parametrize("bad", [1024, -1025, 2**32, 2**62, -(2**63), 2**63 - 1])
@pytest.mark.parametrize("name", ["gather", "scatter", "take"])
def test_an_index_out_of_range_is_an_error_and_touches_nothing(name, bad):
    for side in SIDES:
        for position in (0, 20, 36):
            index = indices(37, 1024)
            index[position] = bad
            with pytest.raises(sk.KernelError) as error:
                run_guarded(name, index, side)
            assert error.value.code == "index"


@pytest.mark.parametrize("name", ["gather", "scatter"])
def test_a_negative_index_is_an_error_as_in_pytorch(name):
    with pytest.raises(sk.KernelError, match="index"):
        run_guarded(name, np.full(37, -1), "before")


def test_a_huge_unsigned_index_is_not_negative():
    with pytest.raises(sk.KernelError, match="index"):
        run_guarded("take", np.full(37, 2**64 - 1, np.uint64), "before")


def test_an_index_beyond_its_row_is_an_error_though_inside_the_buffer():
    with pytest.raises(sk.KernelError, match="index"):
        sk.gather(sample((7, 37)), np.full((1, 1), 37), 1)


def test_an_index_is_checked_even_if_it_does_not_change_the_address():
    row, index = sample(37), np.array([5])
    for take in (
        lambda: sk.take(np.broadcast_to(row, (5, 37)), index, 0),
        lambda: sk.jit(lambda x, i: sk.take(sk.broadcast(x, (5, 37)), i, 0))(row, index),
        lambda: sk.jit(lambda i: sk.take(np.float32([3]), i, 0))(index),
    ):
        with pytest.raises(sk.KernelError, match="index"):
            take()


def test_no_index_fits_an_empty_axis():
    with pytest.raises(sk.KernelError):
        sk.take(guarded(np.zeros((0, 4), np.float32)), np.array([0]), 0)


def test_a_bad_index_found_by_any_thread_is_reported_once():
    x, index = sample(1024), indices(2_000_000, 1024)
    for position in (0, 1_000_000, -1):
        broken = index.copy()
        broken[position] = 1024
        with pytest.raises(sk.KernelError, match="index"):
            sk.gather(x, broken, 0)
    assert_same_bits(sk.gather(x, index, 0), x[index])


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda x: sk.gather(x, indices((4, 2), 5), 1), id="index_too_large"),
        pytest.param(lambda x: sk.gather(x, indices(2, 3), 0), id="index_rank"),
        pytest.param(lambda x: sk.gather(x, np.zeros((3, 5)), 0), id="float_index"),
        pytest.param(lambda x: sk.gather(x, indices((3, 5), 3), 2), id="axis"),
        pytest.param(lambda x: sk.scatter(x, indices((4, 2), 5), sample((4, 2)), 1), id="rows"),
        pytest.param(lambda x: sk.scatter(x, indices((3, 2), 5), sample((3, 1)), 1), id="updates"),
        pytest.param(lambda x: sk.take(x, indices((1,) * 6, 3), 0), id="take_rank"),
        pytest.param(lambda x: sk.take(x, np.ones(3, bool), 0), id="mask"),
    ],
)
def test_operands_that_do_not_fit_are_refused_when_planning(call):
    with pytest.raises(sk.KernelError) as error:
        call(sample((3, 5)))
    assert error.value.code == "invalid_spec"


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_long_columns_are_scattered_through_two_index_lists(dtype):
    def bump(x, planes, columns):
        y = x.copy()
        y[planes, :, columns] += 1
        return y

    given = sample((40, 1215, 40), dtype), np.arange(14) % 5, np.arange(14) * 3 % 10
    assert_same_bits(sk.jit(bump)(*given), bump(*given))
