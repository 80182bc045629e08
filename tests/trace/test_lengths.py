"""Values whose length is known only at run time, against NumPy on the same arrays."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sima_kernels as sk
from fuzz.buffers import UNTOUCHED, compile_guarded
from sima_kernels.runtime.kernels import compiled_count
from tests.harness import refused, run_python, spec
from tests.reference import assert_same_bits
from tests.reference.guard import SIDES, guarded

ROWS = 70
RNG = np.random.default_rng(0)
# Whole numbers, so that sums are exact in any order.
X = RNG.integers(-9, 10, (ROWS, 6)).astype(np.float32)
COLUMNS = RNG.integers(-6, 6, ROWS)
IMAGE = RNG.integers(0, 256, (20, 30, 3), np.uint8)
FIT = sk.Fit((20, 30), (16, 16), "letterbox")


def mask_of(count, size=ROWS):
    return np.random.default_rng(count).permutation(size) < count


def crops(x, mask, columns):
    boxes = (abs(x[mask, :4]) + np.float32([0, 0, 9, 9])).astype("int32")
    return sk.resize(sk.crop_resize(IMAGE, boxes, (4, 5)), (3, 7)), FIT.boxes(boxes)


FUNCTIONS = {
    "positions": lambda x, m, j: (np.flatnonzero(m), *np.nonzero(x * m[:, None] > 5)),
    "elementwise": lambda x, m, j: (x[m] * 2 + x[m][:, :1], sk.quantize(x[m], 0.3)),
    "equal_masks": lambda x, m, j: (x[m & (j > 0)] + j[m & (j > 0)][:, None].astype("f4"),),
    "indices": lambda x, m, j: (x[np.flatnonzero(m), j[m]], x.T[:, m].T, x[m][:, [4, 0]]),
    "mask_of_rows": lambda x, m, j: (x[m][x[m][:, 0] > 0], x[m][x[m] > 0]),
    "along_rows": lambda x, m, j: (x[m].max(-1), x[m].argmax(-1), sk.softmax(x[m]), x[m] @ X[:6]),
    "down_rows": lambda x, m, j: (x[m].sum(0), j[m].sum(), x[m].T @ x[m], sk.cumsum(j[m], 0)),
    "slices": lambda x, m, j: (x[m][:5], x[m][3:], x[m][::-1], x[m][-4:], x[m][1:-1:3]),
    "slices_of_one_length": lambda x, m, j: (
        x[m][1:] - x[m][:-1],
        x[m][2:] + x[m][1:-1] * x[m][:-2],
        x[m][::-1] - x[m],
    ),
    "tables": lambda x, m, j: (sk.take(X, np.flatnonzero(m), axis=0) + x[m],),
    "reshapes": lambda x, m, j: (
        x[m].reshape(-1, 2, 3).sum(1),
        x[m][:, :5].ravel(),
        x[m].ravel().reshape(-1, 6) + x[m],
        x[m].reshape(x[m].shape[0], 3, 2),
    ),
    "joins": lambda x, m, j: (
        np.concatenate([x[m], x[:3], x[~m]]) - np.concatenate([x[m], x[3:6], x[~m]]),
        np.stack([j[m], -j[m]], -1),
        sk.pad(x[m], ((0, 0), (1, 2))),
    ),
    "images": crops,
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_every_length_gives_numpys_rows_and_touches_no_others(function):
    plan = sk.loads(sk.jit(function).plan(X, mask_of(0), COLUMNS).to_json())
    for side, threads in zip(SIDES, (1, 3)):
        execute = compile_guarded(plan, threads, side)
        for count in (0, 1, 16, 41, ROWS):
            arguments = X, mask_of(count), COLUMNS
            outs = {
                name: guarded(np.full(each.requirements.storage_bytes, UNTOUCHED, np.uint8), side)
                for name, each in plan.outputs.items()
            }
            results = execute(*(guarded(each, side) for each in arguments), out=outs)
            for name, expected in zip(outs, function(*arguments), strict=True):
                assert_same_bits(results[name], np.asarray(expected))
                assert (outs[name][expected.nbytes :] == UNTOUCHED).all()


@pytest.mark.parametrize("size", [0, 1, 5, 64, 65, 1000])
def test_flatnonzero_of_any_capacity(size):
    positions = sk.jit(np.flatnonzero)
    for count in {0, 1, size // 2, size}:
        values = guarded(np.where(mask_of(count, size), np.nan, -0.0))
        assert_same_bits(positions(values), np.flatnonzero(values))


def test_a_capacity_of_one_does_not_broadcast():
    first = sk.jit(lambda x, m: x[m][:1] + np.float32([1] * 6))
    assert [len(first(X, mask_of(count))) for count in (0, 1, 9)] == [0, 1, 1]
    with refused("may differ"):
        sk.jit(lambda x, m: x[m][:1] + x[m])(X, mask_of(3))


@pytest.mark.parametrize(
    "key",
    [
        (COLUMNS % 2,),
        (0, slice(None), [1, 2]),
        ([[0], [1]], slice(None), [3, -1, 0]),
        (slice(None), [0, 2], [1, 1]),
        (None, ..., np.array([True, False, True, True, False])),
        (1, np.arange(15).reshape(3, 5) % 4 == 0),
        ([],),
    ],
    ids=str,
)
def test_arrays_index_as_in_numpy(key):
    x = np.arange(30).reshape(2, 3, 5)
    assert_same_bits(sk.jit(lambda x: x[key])(x), x[key])


def test_extremes_and_single_rows_need_a_row():
    def picks(x, m):
        return x[m].max(0), x[m].argmax(0), x[m].argmin(), x[m][0], x[m][-1, 2]

    jitted = sk.jit(picks)
    for count in (1, 41, ROWS):
        for result, expected in zip(jitted(X, mask_of(count)), picks(X, mask_of(count))):
            assert_same_bits(result, np.asarray(expected))
    with refused("max over no rows"):
        sk.jit(lambda x, m: x[m].max())(X, mask_of(0))
    with refused("index 5 is beyond", code="index"):
        sk.jit(lambda x, m: x[m][5])(X, mask_of(5))


def test_only_the_indices_that_are_kept_are_checked():
    lookup, mask = sk.jit(lambda x, j, m: x[j[m]]), mask_of(41)
    indices = np.where(mask, COLUMNS, 1 << 40)
    with refused("out of range", code="index"):
        lookup(X, indices, mask_of(ROWS))
    assert_same_bits(lookup(X, indices, mask), X[indices[mask]])


@pytest.mark.parametrize(
    "package", [lambda a, b: a, lambda a, b: (a, b), lambda a, b: {"a": a, "rest": [b]}]
)
def test_an_earlier_result_serves_as_out(package):
    def function(x, m):
        return package(x[m], x.sum(0))

    def rows(tree):
        return tree["a"] if isinstance(tree, dict) else tree[0] if isinstance(tree, tuple) else tree

    jitted = sk.jit(function)
    first = result = jitted(X, mask_of(2))
    for count in (0, 41, 3, ROWS):
        result = jitted(X, mask_of(count), out=result)
        assert_same_bits(rows(result), X[mask_of(count)])
    assert np.shares_memory(rows(first), rows(result))


def test_out_has_the_full_capacity():
    select, memory = sk.jit(lambda x, m: x[m]), np.zeros_like(X)
    assert np.shares_memory(select(X, mask_of(3), out=memory), memory)
    with refused("up to 70", "earlier result", field="out"):
        select(X, mask_of(3), out=memory[:3])

    plan = sk.ops.flatnonzero.Plan(input=spec((ROWS,), "bool"))
    execute = pickle.loads(pickle.dumps(plan.compile()))
    whole = execute.allocate()
    result = execute(mask_of(9), out=execute(mask_of(2), out=whole))
    assert (whole.shape, result.shape) == ((ROWS,), (9,)) and np.shares_memory(whole, result)
    with refused(field="out"):
        execute(mask_of(2), out=whole[:2])


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x, m: x[m] + x[~m], "may differ"),
        (lambda x, m: x[m] + x, "may differ"),
        (lambda x, m: x[m][1:] + x[m][: ROWS - 1], "may differ"),
        (lambda x, m: X.take(np.flatnonzero(m), 0), "sk.take(array, np.flatnonzero(mask), axis=0)"),
        (lambda x, m: np.eye(x[m].shape[0]), "only at run time"),
        (lambda x, m: x[m][m], "may differ"),
        (lambda x, m: np.concatenate([x[m], x], 1), "may differ"),
        (lambda x, m: x.T @ x[m], "may differ"),
        (lambda x, m: sk.quantize(x[m], np.ones(ROWS), axis=0), "may differ"),
        (lambda x, m: x[m] @ x[m].T, "only one axis"),
        (lambda x, m: x[m].T, "first axis"),
        (lambda x, m: x[m][: len(x[m]) // 2], "known only at run time"),
        (lambda x, m: x[m].reshape(ROWS, 6), "must have -1"),
        (lambda x, m: x[m].reshape(-1, 4), "at every length"),
        (lambda x, m: x[m].T.ravel(), "with those before it; transpose"),
        (lambda x, m: x[m].reshape(2, -1), "with those before it; transpose"),
        (lambda x, m: x[m][-5:3], "two steps"),
        (lambda x, m: x[: m.sum()], "cannot be traced"),
        (lambda x, m: x[m[1:]], "does not match"),
        (lambda x, m: sk.pad(x[m], 1), "length varies"),
        (lambda x, m: sk.resize(x[m], (3, 3)), "length varies"),
        (lambda x, m: sk.cumsum(x[m], 0, reverse=True), "length varies"),
        (lambda x, m: sk.vmap(sk.max)(x[m]), "length varies"),
        (lambda x, m: sk.vmap(lambda row: row[row > 0])(x), "length varies"),
    ],
)
def test_what_cannot_be_right_at_every_length_is_refused(function, words):
    with refused(words):
        sk.jit(function).plan(X, mask_of(3))


def test_a_saved_pipeline_cannot_pair_two_lengths():
    text = sk.jit(lambda a, b: a[a > 0] + a[a > 0] + b[0]).plan(COLUMNS, COLUMNS).to_json()
    with refused("steps[", "may differ"):
        sk.loads(text.replace('"reads": ["a"]', '"reads": ["b"]', 1))


def test_limits_and_tools_that_need_fixed_sizes():
    with refused("varying length", code="limit"):
        sk.jit(np.flatnonzero).plan(spec(((1 << 31) + 1,), "bool"))
    with refused("length varies", "compare"):
        sk.compare(sk.jit(np.flatnonzero).plan(COLUMNS), COLUMNS, against=COLUMNS)


def test_shapeless_and_retained_calls():
    function = sk.jit(lambda x: x[x[:, 0] > 0].T[1:].T, shapeless=True)
    for x in (X, X[:9, :3]):
        with sk.trace.RetainGraph():
            assert_same_bits(function(x), x[x[:, 0] > 0, 1:])
        assert any(len(value) == (x[:, 0] > 0).sum() for value in function.graph.values.values())


def test_a_thousand_lengths_plan_and_compile_nothing(monkeypatch):
    x = RNG.standard_normal((999, 4), np.float32)
    select = sk.jit(lambda x, m: sk.softmax(x)[m])
    result, expected, kernels = select(x, mask_of(5, 999)), sk.softmax(x), compiled_count()
    result = select(x, mask_of(7, 999), out=result)
    monkeypatch.setattr(sk.Pipeline, "program_for", None)
    for count in range(1000):
        result = select(x, mask_of(count, 999), out=result)
        assert np.array_equal(result, expected[mask_of(count, 999)])
    assert compiled_count() == kernels


def test_callers_and_workers_each_follow_their_own_count():
    x = RNG.standard_normal((9000, 64), np.float32)
    execute = sk.jit(lambda x, m: sk.softmax(x[m])).plan(x, mask_of(0, 9000)).compile(threads=3)
    expected = sk.softmax(x)
    assert execute.threads == 3

    def is_right(count):
        mask = mask_of(count, 9000)
        return np.array_equal(execute(x, mask)["output"], expected[mask])

    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(is_right, [0, 9000, 1, 5003, 40, 8999] * 4))


WAKE_UPS = """
    import time, numpy as np, sima_kernels as sk
    from sima_kernels.runtime import pool, structs

    x, order = np.ones((8400, 64), np.float32), np.arange(8400)
    execute = sk.jit(lambda x, m: sk.softmax(x[m])).plan(x, order < 0).compile(threads=2)
    shared = structs.Pool.from_address(pool.builtin("launch").__self__.ctypes.data)
    for count in (40, 8400):
        execute(x, order < count)
        print(shared.last_end > 0)
"""


def test_a_few_rows_are_never_offered_to_a_worker():
    assert run_python(WAKE_UPS).split() == ["False", "True"]


def test_a_product_with_long_rows_at_every_length():
    other = RNG.integers(-9, 10, (6, 1100)).astype(np.float32)
    product = sk.jit(lambda x, m, other: x[m] @ other + x[m][:, :1] ** 2)
    for count in (*range(10), ROWS - 1, ROWS):
        rows = X[mask_of(count, ROWS)]
        assert_same_bits(product(X, mask_of(count, ROWS), other), rows @ other + rows[:, :1] ** 2)


def test_an_earlier_result_that_was_made_read_only_is_not_written():
    positive = sk.jit(lambda x: x[x > 0])
    kept = positive(np.float32([1, -2, 3]))
    kept.flags.writeable = False
    with pytest.raises(sk.KernelError):
        positive(np.float32([4, 5, 6]), out=kept)
    assert kept.tolist() == [1, 3]


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: np.repeat(rows, 2, 0),
        lambda rows: np.tile(rows, (6, 2)),
        lambda rows: rows.reshape(len(rows), 0, -1),
        lambda rows: rows.reshape(len(rows), 0, -2),
        lambda rows: rows.reshape(len(rows), -1, -1),
    ],
)
def test_empty_rows_are_refused_where_their_new_length_is_not_known(function):
    x = np.ones((7, 4), "float32")
    with pytest.raises(sk.KernelError, match=r"shape|repeat before slicing"):
        sk.jit(lambda x, mask: function(x[mask][:, :0]))(x, np.arange(7) < 3)
