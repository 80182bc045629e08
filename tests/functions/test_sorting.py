"""`top_k`, `np.sort` and `np.argsort`."""

import platform

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ops import sort, top_k
from tests.functions.samples import RESTRIDINGS, sample, whole_numbers
from tests.harness import cblocks, refused, run_python, spec
from tests.reference import assert_same_bits, dtypes, selection
from tests.reference.guard import SIDES, guarded
from tests.reference.layouts import from_storage, to_storage

SPECIAL = np.float32([0, np.nan, -0.0, np.inf, 1, -np.nan, -np.inf, 0, -0.0, -1e-45, 1e-45, np.nan])


def check_top_k(x, k, axis=-1):
    for actual, expected in zip(sk.top_k(x, k, axis), selection.top_k(x, k, axis), strict=True):
        assert_same_bits(actual, expected)


@sk.jit
def both_sorts(x, axis=-1):
    return np.sort(x, axis), np.argsort(x, axis)


def check_sorts(x, axis=-1):
    values, positions = both_sorts(x, axis)
    expected = np.argsort(x.astype(np.float32) if x.dtype.kind == "V" else x, axis, kind="stable")
    assert_same_bits(positions, expected)
    assert_same_bits(values, np.take_along_axis(x, expected, axis))


def patterns(length, dtype):
    """Rows that each take another way through the selection."""
    noise = sample((length,), dtype)
    low, high = (-np.inf, np.nan) if noise.dtype.kind == "f" else dtypes.limits(dtype)
    steps = np.arange(length)
    rows = [noise, np.sort(noise), np.sort(noise)[::-1], whole_numbers((length,), dtype)]
    rows += [np.full(length, end, dtype) for end in (low, high)]
    rows.append(np.where(steps % 97 == 96, noise, np.array(low, dtype)))
    # The large values rise, and fall into few groups, so that the room for them runs out.
    for period in (5, 17, 65):
        rows.append(np.where(steps % period, noise.min(), np.sort(noise)))
    return np.stack(rows)


@pytest.mark.parametrize("dtype", ["int8", "float32", "int64"])
@pytest.mark.parametrize(
    ("length", "k"),
    [(1, 1), (63, 5), (64, 1), (65, 64), (129, 3), (1000, 5), (1000, 300), (1000, 700), (9001, 16)],
)
def test_top_k_whatever_the_order(length, k, dtype):
    check_top_k(patterns(length, dtype), k)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_the_first_largest_of_a_row_of_many_blocks(dtype):
    length = 17_001 // np.dtype(dtype).itemsize
    peaks = np.full((3, length), -0.0, dtype)
    peaks[0, -1] = peaks[1, [2047, 2048, -1]] = 1
    peaks[2, 3000] = 0
    x = np.vstack([patterns(length, dtype), peaks])
    check_top_k(x, 1)


@pytest.mark.parametrize(
    ("dtype", "length", "k", "axis"),
    [("float32", 12, 5, 1), ("int8", 80, 3, 1), ("int32", 35, 2, 0)],
)
def test_a_few_of_each_of_many_short_rows_take_a_pass_each(dtype, length, k, axis):
    x = np.resize(patterns(length, dtype), (70, length))
    if dtype == "float32":
        x[:12] = [np.roll(SPECIAL, shift) for shift in range(12)]
    else:
        x[:2] = [[np.iinfo(dtype).min], [np.iinfo(dtype).max]]
    x = np.moveaxis(x, 1, axis).copy()
    check_top_k(x, k, axis)
    assert not sk.jit(sk.top_k).plan(x, k, axis).program.routines


def test_top_k_when_the_room_runs_out_many_times():
    x = np.arange(150_000, dtype=np.int32)
    for period in (17, 33, 65):
        check_top_k(np.where(x % period == 3, x, -x), 4)


@pytest.mark.parametrize(
    "dtype",
    ["bool", "uint8", "int16", "uint32", "uint64", "float16", "bfloat16", "float64", "int4"],
)
def test_every_kind_of_type(dtype):
    x = sample((2, 333), dtypes.numpy_dtype(dtype)) if dtype != "int4" else None
    x = dtypes.random_codes(dtype, (2, 333), 0) if x is None else x
    check_top_k(x, 9)
    check_sorts(x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_nans_next_to_the_infinities_and_at_the_ends_are_equal(dtype):
    bits = np.array([-np.inf, np.inf], dtype).view(f"u{np.dtype(dtype).itemsize}")
    ones = np.iinfo(bits.dtype).max
    x = np.array(
        [*bits.tolist(), *(bits + 1).tolist(), ones >> 1, ones, int(bits[0]) + 1], bits.dtype
    ).view(dtype)
    assert sk.top_k(x, 7)[1].tolist() == [2, 3, 4, 5, 6, 1, 0]


@pytest.mark.parametrize("k", [2, 8, 9])
def test_a_few_from_each_short_row(k):
    check_top_k(whole_numbers((200, 85)), k)


@pytest.mark.parametrize("repeats", [1, 40])
def test_nan_and_zeros(repeats):
    x = np.tile(SPECIAL, repeats)
    check_top_k(x, len(x) - 1)
    check_sorts(x)
    assert sk.top_k(SPECIAL, 9)[1].tolist() == [1, 5, 11, 3, 4, 10, 0, 7, 2]


@pytest.mark.parametrize("dtype", ["int8", "float32", "int64"])
@pytest.mark.parametrize("length", [1, 7, 17, 48, 193, 257, 3000])
def test_sorts_whatever_the_order(length, dtype):
    check_sorts(patterns(length, dtype))


@pytest.mark.parametrize("side", SIDES)
def test_argsort_of_bytes_that_are_in_order_but_for_one_value(side):
    rows = np.tile(np.arange(515) // 5, (515, 1)).astype(np.int8)
    np.fill_diagonal(rows, -1)
    check_sorts(guarded(rows, side))
    of_masked = sk.jit(lambda x: np.argsort(x[x >= 0], kind="stable"))
    for count in (0, 1, 7, 64, 65, 514):
        x = np.where(np.arange(515) <= count, rows[0], -1)
        assert_same_bits(of_masked(x), np.arange(count))


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
@pytest.mark.parametrize("length", [97, 300])
def test_rows_that_are_in_order_or_reversed_but_for_one_pair(length, dtype):
    rising = np.tile(np.arange(length), (length, 1))
    for k in range(length - 1):
        rising[k, [k, k + 1]] = k + 1, k
    rows = np.vstack([rising, rising // 3]).astype(dtype)
    check_sorts(np.vstack([rows, rows[:, ::-1]]))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_axis(axis):
    x = whole_numbers((5, 70, 6))
    check_top_k(x, 4, axis)
    check_sorts(x, axis)


@pytest.mark.parametrize("name", RESTRIDINGS)
def test_any_strides(name):
    check_top_k(RESTRIDINGS[name](sample((3, 200), "int32")), 7)


def test_tiled_layouts_on_both_sides():
    source = spec((6, 5, 21), "int8", cblocks((4, 4, 21)))
    x = sample(source.shape, "int8")
    raw = to_storage(source, x, 0x7F).data
    results = top_k.Plan(input=source, params=top_k.Params(k=3)).run(raw)
    for actual, expected in zip(results, selection.top_k(x, 3)):
        assert_same_bits(actual, expected)
    target = spec(source.shape, "int64", sk.Blocked(axes="HWC", order="CHW"))
    out = bytearray(target.requirements.storage_bytes)
    sort.Plan(op="argsort", input=source, output=target).run(raw, out=out)
    assert_same_bits(from_storage(target, out), np.argsort(x, kind="stable"))


def test_numpys_keywords_and_the_method():
    def calls(x):
        return (
            np.sort(x, axis=None),
            np.sort(x, 0, "mergesort"),
            np.argsort(a=x, axis=None, kind="stable"),
            (-x).argsort(0, kind="stable")[:2],
            np.argsort(x[0, 0]),
        )

    x = whole_numbers((7, 9), "int16")
    for actual, expected in zip(sk.jit(calls)(x), calls(x), strict=True):
        assert_same_bits(actual, expected)
    assert_same_bits(sk.jit(lambda x: x.argsort(stable=True))(x), x.argsort(kind="stable"))


def test_nothing_to_select():
    values, indices = sk.top_k(sample((3, 5)), 0)
    assert values.shape == indices.shape == (3, 0)
    assert sk.top_k(sample((0, 5)), 2)[1].shape == (0, 2)
    check_sorts(sample((2, 0)))


def test_a_short_axis_gives_all_its_values():
    check_top_k(sample((3, 5)), 6)
    assert sk.top_k(sample((0,)), 1)[1].shape == (0,)


def by_mask(x, mask):
    rows = x[mask]
    return (
        *sk.top_k(rows[:, 0], 1),
        *sk.top_k(rows, 7, axis=0),
        *sk.top_k(rows, 1000, axis=0),
        *sk.top_k(rows, 1),
        *sk.top_k(rows, 3),
        sk.top_k(rows.T, 2, axis=0)[1].T,
        np.sort(rows, axis=0) + rows,
        np.argsort(rows, kind="stable"),
        sk.top_k(rows[:, 0], 7)[0] - rows[:7, 1],
    )


def test_values_of_varying_length():
    x = whole_numbers((600, 5), "int32")
    execute = sk.jit(by_mask).plan(x, x[:, 0] > 0).compile(threads=2)
    for count in (0, 1, 6, 7, 130, 600):
        mask = np.random.default_rng(count).permutation(600) < count
        for actual, expected in zip(execute(x, mask).values(), by_mask(x, mask), strict=True):
            assert_same_bits(actual, expected)


def test_vmap_and_threads():
    x = whole_numbers((40, 3, 500))
    function = sk.jit(sk.vmap(lambda item: (*sk.top_k(item * 2, 6), np.argsort(item, axis=0))))
    expected = (*selection.top_k(x * 2, 6), np.argsort(x, 1, kind="stable"))
    plan = function.plan(x)
    assert {each["threads"] for each in plan.describe(2)["passes"] if each["routines"]} == {2}
    for threads in (1, 2):
        for actual, wanted in zip(plan.compile(threads)(x).values(), expected, strict=True):
            assert_same_bits(actual, wanted)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("length", [3, 64, 127, 130, 1001])
def test_stays_inside_its_buffers(length, side):
    x = guarded(sample((length,), "int8"), side)
    out = guarded(np.zeros(3, np.int8), side), guarded(np.zeros(3, np.int64), side)
    for _ in range(2):
        out[1][:] = -1
        assert sk.top_k(x, 3, out=out)[1] is out[1]
    for actual, expected in zip(out, selection.top_k(x, 3)):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("side", SIDES)
def test_counted_bytes_stay_inside_their_row(side):
    execute = sk.jit(np.sort).plan(spec((600,), "int8")).compile()
    for row in patterns(600, "int8"):
        out = guarded(np.zeros_like(row), side)
        execute(guarded(row, side), out={"output": out})
        assert_same_bits(out, np.sort(row))


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("dtype", ["int32", "float64"])
@pytest.mark.parametrize("length", [9, 21, 131])
def test_a_row_that_ends_within_a_register_is_sorted_inside_its_buffers(length, dtype, side):
    execute = sk.jit(np.sort).plan(spec((length,), dtype)).compile()
    for row in patterns(length, dtype):
        out = guarded(np.zeros_like(row), side)
        execute(guarded(row, side), out={"output": out})
        assert_same_bits(out, np.sort(row, kind="stable"))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_agrees_with_onnx_runtime_on_ties(dtype):
    ort, helper = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx.helper")
    x = whole_numbers((4, 2000), dtype)
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    values = [helper.make_tensor_value_info(*each, None) for each in zip("xkvi", [code, 7] * 2)]
    graph = helper.make_graph([helper.make_node("TopK", "xk", "vi")], "g", values[:2], values[2:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    session = ort.InferenceSession(model.SerializeToString())
    for k in (1, 5, 300):
        for actual, expected in zip(sk.top_k(x, k), session.run(None, {"x": x, "k": [k]})):
            assert_same_bits(actual, expected)


def test_refusals():
    x = sample((3, 5))
    for k in (-1, 1.5, 1 << 62):
        with refused("k"):
            sk.top_k(x, k)
    with refused("out of range"):
        sk.top_k(x, 1, 2)
    with refused("over the limit", code="limit"):
        sk.top_k(np.broadcast_to(np.int8(0), 1 << 31), 1)
    with refused("x.copy()", code="trace"):
        sk.jit(lambda x: x.sort())(x)
    with refused("order"):
        sk.jit(lambda x: np.sort(x, order="score"))(x)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")
@pytest.mark.parametrize("cpu", ["x86-64-v2", "x86-64-v3"])
def test_narrower_vectors(cpu):
    source = """
        from tests.functions.test_sorting import check_top_k, patterns
        for length, k, dtype in (70, 40, "int64"), (3000, 9, "int8"), (3000, 300, "float32"):
            check_top_k(patterns(length, dtype), k)
    """
    run_python(source, SIMA_KERNELS_CPU=cpu)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint16", "int8", "uint8"])
def test_sorted_values_have_the_bits_of_a_stable_sort_at_every_length(dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, 4500 * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    if x.dtype.kind == "f":
        x[700::5] = rng.choice([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf], 760)
    first = sk.jit(lambda x, kept: np.sort(x[kept]))
    for count in (*range(67), 127, 128, 129, 385, 700, 1024, 1025, 2100, 4500):
        for part in x, x[::-1].copy():
            result = first(part, np.arange(x.size) < count)
            assert result.tobytes() == np.sort(part[:count], kind="stable").tobytes()
