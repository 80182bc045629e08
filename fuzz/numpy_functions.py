"""Random calls of NumPy's own functions, and random assignments. NumPy runs the same code."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import sima_kernels as sk
from fuzz.operations import NUMBERS, Operation, assert_same_values

# The op of those whose float sums may add up in another order than NumPy's.
ROUNDS = "numpy statistic"
# Assignments take tensors of this many elements, since long columns have schedules of their own.
LARGE = 2_500_000


def traced(name, function, others=(), op="numpy", compare=assert_same_values):
    return Operation(op, {"call": name}, sk.jit(function), function, [*others], compare=compare)


def one_of(draw, calls, **fields):
    """`calls` has a function of NumPy's and its further arguments in each entry."""
    function, *args = draw.choice(calls)
    return traced(f"{function.__name__}{args}", lambda x: function(x, *args), **fields)


def fits(x, most=20_000):
    return x.dtype.name in NUMBERS and 1 <= x.ndim <= 4 and 0 < x.size <= most


def movement(draw, x):
    if not fits(x):
        return None
    axis, other, count = draw.axis(x.ndim), draw.axis(x.ndim), draw.randint(1, 6)
    extent, mode = x.shape[axis], draw.choice(["reflect", "symmetric", "wrap", "edge"])
    calls = [
        (np.roll, draw.randint(-2 * extent, 2 * extent), axis),
        (np.flip, axis),
        (np.moveaxis, axis, other),
        (np.repeat, count, axis),
        (np.tile, (count, *[1] * draw.randrange(x.ndim))),
        (np.pad, [draw.choices([0, 0, 1, 3], k=2) for _ in x.shape], mode),
        (np.delete, draw.randrange(extent), axis),
        (np.insert, draw.randint(-extent, extent), 7, axis),
        (np.diff, draw.randint(1, 2), axis),
        (sliding_window_view, min(count, extent), axis),
    ]
    if x.ndim > 1:
        offset, axes = draw.randint(-3, 3), draw.sample(range(x.ndim), 2)
        calls += [(np.triu, offset), (np.rot90, count, axes), (np.diagonal, offset, *axes)]
    return one_of(draw, calls)


def order(draw, x):
    if not fits(x):
        return None
    axis = draw.randrange(x.ndim)
    count, step = draw.randint(1, x.shape[axis] // 8 + 1), draw.choice([1, -1])
    part = draw.choice([slice(count), slice(-count, None)])
    table = np.sort(draw.values((draw.choice([1, 5, 40]),), x.dtype.name))

    def end_of_argsort(x):
        ordered = np.moveaxis(np.argsort(x, axis, kind="stable"), axis, -1)
        return ordered[..., ::step][..., part]

    def places(x, side):
        return np.searchsorted(table, x, side)

    def at_argmax(x):
        return np.take_along_axis(x, np.argmax(x, axis, keepdims=True) - x.shape[axis], axis)

    def nanmax(x):
        # At a signalling NaN, NumPy's own can forget the values that came before it.
        return np.nanmax(x * 1, axis)

    calls = [(end_of_argsort,)] * 3 + [(places, "left"), (places, "right"), (at_argmax,)]
    calls += [(np.isin, table), (np.any, axis), (np.count_nonzero, axis), (nanmax,)]
    return one_of(draw, calls)


def statistic(draw, x):
    if not fits(x):
        return None
    axis = draw.choice([None, draw.axis(x.ndim)])
    function = draw.choice([np.mean, np.std, np.median, np.nanmedian, partial(np.percentile, q=30)])

    def moderate(x):
        return function(np.clip(x.astype(np.float64), -100, 100), axis=axis)

    compare = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-9)
    return traced(f"{function} axis {axis}", moderate, op=ROUNDS, compare=compare)


def totals_by_index(draw, x):
    if not fits(x, LARGE) or x.dtype.kind == "f" or x.dtype == np.uint64:
        return None
    ufunc = draw.choice([np.add, np.subtract, np.maximum, np.minimum])
    index = draw.numpy().integers(-len(x), len(x), draw.randint(1, 20))
    updates = draw.values((len(index), *x.shape[1:]), x.dtype.name)

    def function(x, index, updates):
        y = x.copy()
        ufunc.at(y, index, updates)
        return y

    return traced(f"{ufunc.__name__}.at", function, [index, updates])


def circular(draw, x):
    if x.dtype.name not in ("float32", "float64"):
        return None
    calls = [(np.sin,), (np.cos,), (np.tan,), (np.arctan,), (np.arctan2, -1.5), (np.hypot, 2.0)]
    return one_of(draw, calls, compare=partial(np.testing.assert_allclose, rtol=2e-6, atol=1e-37))


def basic_entry(draw, extent):
    if extent and draw.chance(0.25):
        return draw.randrange(-extent, extent)
    start, stop = (draw.choice([None, draw.randint(-extent - 1, extent + 1)]) for _ in range(2))
    return slice(start, stop, draw.choice([None, None, None, 2, -1, -3]))


def random_view(draw, x):
    axes, key = draw.permutation(range(x.ndim)), [basic_entry(draw, n) for n in x.shape[:-1]]
    views = [lambda y: y, lambda y: y.reshape(-1), lambda y: y.transpose(axes), lambda y: y[None]]
    return draw.choice([*views, lambda y: y[(*key, ...)]])


def assignment(draw, x, slicing=0.5, list_counts=(0, 1, 1, 1, 2)):
    """To a view of a copy, by slices, lists, traced indices and masks. It gives the whole copy."""
    if not fits(x, LARGE):
        return None
    view = random_view(draw, x)
    shape, rng = view(x).shape, draw.numpy()
    key = [basic_entry(draw, n) if draw.chance(slicing) else slice(None) for n in shape]
    axes = draw.sample(range(len(shape)), min(len(shape), draw.choice(list_counts)))
    count, arrays = draw.randint(1, draw.choice([20, 20, 60])), {}
    for axis in (axis for axis in axes if shape[axis]):
        is_mask = len(axes) == 1 and draw.chance(0.5)
        index = rng.integers(-shape[axis], shape[axis], count)
        key[axis] = rng.random(shape[axis]) < 0.5 if is_mask else index
        # Shuffled for a batch, a traced mask keeps its count.
        if draw.chance(0.6):
            arrays[axis] = key[axis]
    target = view(x)[tuple(key)].shape
    has_traced_mask = any(array.dtype == bool for array in arrays.values())
    spread = [] if has_traced_mask else [draw.choice([n, n, 1]) for n in target]
    new, adds = draw.values(spread[draw.randint(0, 1) :], x.dtype.name), draw.chance(0.4)

    def function(x, new, *indices):
        y, given = x.copy(), dict(zip(arrays, indices))
        entries = tuple(given.get(axis, entry) for axis, entry in enumerate(key))
        if adds:
            view(y)[entries] += new
        else:
            view(y)[entries] = new
        return y

    name = f"{shape}{key} {'+=' if adds else '='} {new.shape}, traced {[*arrays]}"
    return traced(name, function, [new, *arrays.values()])


# Whole rows or columns, picked by one or two lists of indices.
SCATTERS = [*[partial(assignment, slicing=0.1, list_counts=(1, 2, 2))] * 4, totals_by_index]
MAKERS = [movement, movement, order, statistic, circular, totals_by_index, *[assignment] * 3]
