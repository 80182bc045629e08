"""Repeated calls, whose results the native executor makes, cuts and packs."""

import sys
import weakref
from typing import Any, NamedTuple

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.functions import eager
from sima_kernels.runtime import buffers, entry
from sima_kernels.runtime.buffers import ALIGNED_FROM_BYTES
from sima_kernels.runtime.executor import VaryingExecutor
from sima_kernels.trace import recent
from sima_kernels.trace.compiled import Compiled
from sima_kernels.trace.families import Family
from sima_kernels.trace.forms import InPieces
from sima_kernels.trace.repeats import REPEATS
from tests.harness import refused
from tests.trace.support import assert_same_trees

X = np.arange(-5, 15, dtype="float32")


@pytest.fixture(autouse=True)
def whole_executor():
    entry.entry_point("call")


def split(x):
    return {"high": x[x > 0], "all": x + 1, "low": x[x <= 0]}


def as_lists(results):
    return [(name, array.tolist()) for name, array in results.items()]


@pytest.fixture(params=["jit", "executor"])
def call(request):
    return sk.jit(split) if request.param == "jit" else sk.jit(split).plan(X).compile()


@pytest.mark.parametrize("reuses", [False, True])
def test_a_dict_of_varying_results_needs_no_python(call, reuses, monkeypatch):
    out = call(X) if reuses else None
    call(X, out=out)
    monkeypatch.setattr(Compiled, "__call__", None)
    monkeypatch.setattr(VaryingExecutor, "run", None)
    for x in X + 100, X - 100, X:
        results = call(x, out=out)
        assert as_lists(results) == as_lists(split(x))
        out = results if reuses else None


def test_a_repeated_call_keeps_nothing_alive(call):
    x = X.copy()
    out = call(x, out=call(x))
    watched = x, x.dtype, out, out["all"], out["high"].base.cell_contents
    before = [*map(sys.getrefcount, watched)]
    for _ in range(50):
        call(x, out=out)
    assert [*map(sys.getrefcount, watched)] == before
    call(x)
    fresh = call(x)
    made = [weakref.ref(each) for each in (*fresh.values(), fresh["low"].base.cell_contents)]
    del fresh
    assert [each() for each in made] == [None] * 4


def test_the_keys_of_out_say_where_results_go():
    execute = sk.jit(split).plan(X).compile()
    execute(X, out=execute.allocate())
    out = dict(reversed(execute.allocate().items()))
    assert as_lists(execute(X, out=out)) == as_lists(split(X))
    assert out["high"][0] == 1
    assert as_lists(execute(X, out={"low": out["low"]})) == as_lists(split(X))
    for wrong in dict(enumerate(out.values())), tuple(out.values()):
        with refused("expected a dict", code="invalid_buffer"):
            execute(X, out=wrong)


def test_fresh_results_do_not_take_after_an_earlier_out():
    execute = sk.jit(split).plan(X).compile()
    execute(X, out={name: np.zeros(X.nbytes, "uint8") for name in split(X)})
    assert as_lists(execute(X)) == as_lists(split(X))


def repeat(function, *arguments, **options):
    """Often enough for the call to get a plan of its own, and join its function's recent ones."""
    for _ in range(REPEATS + 2 * recent.ADDS_EVERY):
        result = function(*arguments, **options)
    return result


def test_recent_calls_are_found_without_a_key(monkeypatch):
    forms = X, X[:7], X.astype("int32")
    for x in forms:
        repeat(sk.top_k, x, 1)
    repeat(sk.quantize, X, 0.5, 300, dtype="int16")
    monkeypatch.setattr(eager, "shared_cache", None)
    for x in forms:
        assert [each.tolist() for each in sk.top_k(x, 1)] == [[x[-1]], [len(x) - 1]]
    codes = sk.quantize(X, float("0.5"), int("300"), dtype="int16")
    assert codes.tolist() == (X * 2 + 300).tolist()


def test_a_recent_call_serves_no_other_options():
    repeat(sk.pad, X, 1, value=0.0)
    assert np.signbit(sk.pad(X, 1, value=-0.0)[0])
    repeat(sk.top_k, X, 1)
    assert sk.top_k(X, 2)[1].tolist() == [19, 18]
    with refused("k"):
        sk.top_k(X, True)
    shape = [2, 20]
    repeat(sk.broadcast, X, shape)
    shape[0] = 3
    assert sk.broadcast(X, shape).shape == (3, 20)


def test_lists_in_options_are_compared_item_by_item(monkeypatch):
    table, widths = X.reshape(10, 2), [[0, 1], (0, 0)]
    repeat(sk.pad, table, widths, value=[0.0, 5])
    with monkeypatch.context() as patched:
        patched.setattr(eager, "shared_cache", None)
        assert sk.pad(table, [[0, 1], (0, 0)], value=[0.0, 5])[-1].tolist() == [0, 5]
    assert np.signbit(sk.pad(table, widths, value=[-0.0, 5])[-1, 0])
    widths[0][1] = 2
    assert sk.pad(table, widths, value=[0.0, 5]).shape == (12, 2)
    with refused("widths"):
        sk.pad(table, [[0, 1], (0, 0), (0, 0)], value=[0.0, 5])


def test_options_of_very_many_items_are_still_right():
    row, values = np.zeros((1, 200), "int16"), [*range(200)]
    assert repeat(sk.pad, row, [(0, 1), (0, 0)], value=values)[1].tolist() == values


class Widths(NamedTuple):
    before: Any
    after: Any


def test_named_and_long_tuples_are_recognised_by_their_address(monkeypatch):
    row, values, widths = np.zeros((1, 200), "int16"), (*range(200),), [Widths(0, 1), (0, 0)]
    repeat(sk.pad, row, widths, value=values)
    assert sk.pad(row, widths, value=(*values[:-1], 7))[1, -1] == 7
    monkeypatch.setattr(eager, "shared_cache", None)
    assert sk.pad(row, widths, value=values)[1].tolist() == [*values]


def test_a_change_within_a_named_tuple_is_seen():
    table, widths = X.reshape(10, 2), Widths([0, 1], [0, 0])
    repeat(sk.pad, table, widths)
    widths.before[1] = 2
    assert sk.pad(table, widths).shape == (12, 2)


def test_a_recent_call_writes_only_to_the_out_that_is_given():
    out = np.zeros_like(X)
    assert repeat(sk.cumsum, X, 0, out=out) is out
    assert repeat(sk.cumsum, X + 1, 0).tolist() == np.cumsum(X + 1).tolist()
    assert out.tolist() == np.cumsum(X).tolist()
    assert sk.cumsum(X + 2, 0, out=out) is out
    assert out.tolist() == np.cumsum(X + 2).tolist()


def test_a_large_result_is_aligned_and_freed(monkeypatch):
    x = np.ones(ALIGNED_FROM_BYTES // 4, "float32")
    for _ in range(2 * recent.ADDS_EVERY):
        sk.sigmoid(x)
    monkeypatch.setattr(buffers, "alignment_gap", None)
    results = [sk.sigmoid(x * 0) for _ in range(3)]
    assert all(each.ctypes.data % 64 == 0 and each.flags.carray for each in results)
    assert all((each == 0.5).all() for each in results)
    memory = weakref.ref(results.pop().base)
    assert memory() is None


def new_bounds():
    return np.linspace(1, 9, 2 * recent.ADDS_EVERY).tolist()


CLIPS = {
    "function": lambda: sk.clip,
    "jit": lambda: sk.jit(np.clip, shapeless=True),
    "keywords": lambda: (
        lambda x, lo, hi, f=sk.jit(sk.clip, shapeless=True), **out: f(x, hi=hi, lo=lo, **out)  # noqa: B008
    ),
}


@pytest.fixture(params=CLIPS)
def clip(request):
    return CLIPS[request.param]()


def test_new_numbers_are_served_without_a_key(clip, monkeypatch):
    for bound in new_bounds():
        clip(X, -1, bound)
    with monkeypatch.context() as patch:
        patch.setattr(Family, "run", None)
        assert clip(X, -1, 2.25).tolist() == np.clip(X, -1, 2.25).tolist()
    others = (X, -2, 2.5), (X, -1, 3), (X, -1, 1e300), (X[::-1], -1, 2.5), (X.view("i4"), -1, 2.5)
    with np.errstate(over="ignore"):
        for arguments in others:
            assert_same_trees(clip(*arguments), sk.jit(np.clip)(*arguments))


@pytest.mark.parametrize("takes_out", [False, True])
def test_new_rows_are_served_without_a_key(clip, takes_out, monkeypatch):
    table = np.arange(-100, 284, dtype="float32").reshape(-1, 3)

    def check(x, bound):
        out = {"out": np.empty_like(x)} if takes_out else {}
        assert_same_trees(clip(x, -1, bound, **out), np.clip(x, -1, bound))

    for k, bound in enumerate(new_bounds()):
        check(table[: 65 + k % 15], bound)
    with monkeypatch.context() as patch:
        patch.setattr(Family, "run", None)
        check(table[:80], 2.25)
    for x in table[:70, :2], table[:70].astype("float64"), table[:1]:
        check(x, 2.5)
    x = table[:70].copy()
    assert_same_trees(clip(x, -1, 2.5, out=x), np.clip(table[:70], -1, 2.5))


def test_rows_that_keep_coming_with_new_numbers_run_whole(monkeypatch):
    scaled = sk.jit(lambda x, gain: x * gain, shapeless=True)
    for rows in range(2, 8):
        scaled(X[:rows], rows / 3)
    for k in range(REPEATS + 2 * recent.ADDS_EVERY):
        scaled(X[:7], k / 7)
    monkeypatch.setattr(InPieces, "_parts", None)
    assert scaled(X[:7], 0.5).tolist() == (X[:7] / 2).tolist()


def test_a_recent_call_of_a_jitted_function_is_guarded():
    outside = {"bias": 1}
    scaled = sk.jit(lambda x, gain: x * gain + outside["bias"])
    for gains in [2.0] * 3, new_bounds():
        for outside["bias"] in (1, 2):
            for gain in gains:
                assert_same_trees(scaled(X, gain), X * np.float32(gain) + outside["bias"])


def test_a_call_with_megabytes_of_workspace_is_found_without_a_key(monkeypatch):
    x, positive = np.zeros(250_000, "float32"), sk.jit(lambda x: x[x > 0])
    assert positive.plan(x).workspace_bytes > 2 << 20
    for _ in range(2 * recent.ADDS_EVERY):
        positive(x)
    monkeypatch.setattr(type(positive), "_call_by_key", None)
    assert positive(x).size == 0
