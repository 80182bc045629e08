"""Random operations on a given array, each with its meaning in plain NumPy."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np

import sima_kernels as sk
from sima_kernels.trace.tensor import call as traced_op
from tests.images import drawing
from tests.reference import arithmetic, assert_same_bits, dtypes, images, selection

# A NaN's sign is unspecified, and it would show in a type that has no NaN. The unsigned types
# without a NumPy dtype change their name when they pass through an array.
CHAINABLE = [
    name for name in dtypes.ALL if name not in [*dtypes.SUB_BYTE_FLOATS, "uint3", "uint5", "uint6"]
]
NOT_CODES = ["bool", "float8_e8m0fnu", *dtypes.WIDE_FLOATS]
NUMBERS = [*dtypes.WHOLE_INTEGERS, "float32", "float64"]
TOTALS = ["int32", "int64", "float32", "float64"]


@dataclass
class Operation:
    op: str
    """Its name in JSON."""
    params: dict
    call: Callable
    """The same as a function, which takes arrays or traced values."""
    oracle: Callable | None = None
    """None where NumPy's bits are not promised."""
    others: list = field(default_factory=list)
    """Operands after the first."""
    dtype: str | None = None
    """The output type, where it must be declared."""
    compare: Callable = assert_same_bits

    def evaluate(self, *arrays):
        """Run it alone on dense arrays, and check that result against NumPy."""
        alone = np.asarray(sk.jit(self.call)(*arrays) if self.op == "map" else self.call(*arrays))
        if self.oracle:
            with np.errstate(all="ignore"):
                self.compare(alone, np.asarray(self.oracle(*arrays)))
        return alone.copy()


def assert_same_values(actual, expected):
    """Which zero wins a tie is not promised."""
    np.testing.assert_array_equal(actual, expected, strict=True)


def function(op, params, oracle=None, **fields):
    return Operation(op, params, partial(getattr(sk, op), **params), oracle, **fields)


def unnamed(op, params, oracle, **fields):
    """An op that has no function of its own: only NumPy's functions and JSON give it."""
    return Operation(op, params, sk.jit(lambda *xs: traced_op(op, *xs, **params)), oracle, **fields)


def granularity(draw, shape):
    """Keywords for one scale, one for each index of an axis, or one for each block."""
    if not shape or 0 in shape or draw.chance(0.4):
        return {}, ()
    axis = draw.axis(len(shape))
    if draw.chance(0.6):
        return {"axis": axis}, (shape[axis],)
    size, blocks = draw.choice([2, 3, 16, 32]), list(shape)
    blocks[axis] = -(-shape[axis] // size)
    return {"axis": axis, "block_size": size}, tuple(blocks)


def conversion(draw, x, targets=CHAINABLE, source=None):
    source, rng = source or x.dtype.name, draw.numpy()
    codes = [name for name in targets if name not in NOT_CODES]
    if source == "bool" or draw.chance(0.3):
        dtype = draw.dtype(targets)
        cast = partial(sk.cast, dtype=dtype)
        return Operation("cast", {}, cast, partial(arithmetic.cast, dtype=dtype), dtype=dtype)

    params, shape = granularity(draw, x.shape)
    scale = draw.choice([0.5, 2.0, 0.0946, -0.37, 17.3]) * rng.choice([1, 1, 1.7, 0.25], shape)
    zero = rng.integers(-9, 9, draw.choice([shape, ()])) * draw.choice([0, 1, 1, 14_151])
    fraction = draw.choice([0, 0, 0.25])
    if source in dtypes.WIDE_FLOATS:
        op, call, dtype = "quant", sk.quantize, draw.dtype(codes)
        params[draw.choice(["scale", "multiplier"])] = np.float32(scale).tolist()
        if dtype in dtypes.FLOATS:
            params["saturate"] = dtype in dtypes.SUB_BYTE_FLOATS or draw.chance(0.5)
        else:
            params["rounding"] = draw.choice(list(arithmetic.ROUNDINGS))
            params["zero_point"] = (zero + fraction).tolist()
            params["zero_point_first"] = bool(fraction) or draw.chance(0.3)
            if draw.chance(0.2):
                low, high = dtypes.limits(dtype)
                params["limits"] = (low + 1, high // 2)
    else:
        op, call, dtype = "dequant", sk.dequantize, draw.dtype(dtypes.WIDE_FLOATS)
        params[draw.choice(["scale", "divisor"])] = np.float32(scale).tolist()
        params["zero_point"] = (zero + fraction).tolist()
        if draw.chance(0.2):
            params["bias"] = np.float32(rng.standard_normal(shape)).tolist()
    oracle = partial(getattr(arithmetic, op), dtype=dtype, **params)
    return Operation(op, params, partial(call, dtype=dtype, **params), oracle, dtype=dtype)


def reduction(draw, x, axis=None):
    """Along `axis`, or without one along any."""
    if x.dtype.name not in [*NUMBERS, "bool"] or not x.size:
        return None
    op = draw.choice(["sum", "sum", "prod", "max", "min", "argmax", "argmin"])
    if axis is None:
        axis = draw.axis(x.ndim) if x.ndim and draw.chance(0.8) else None
        if not op.startswith("arg") and draw.chance(0.2):
            axis = tuple(draw.sample(range(x.ndim), draw.randint(0, x.ndim)))
    params = {"axis": axis, "keepdims": draw.chance(0.3)}
    rounds = x.dtype.kind == "f" and op in ("sum", "prod")
    oracle = None if rounds else partial(getattr(np, op), **params)
    return function(op, params, oracle, compare=assert_same_values)


def scan(draw, x):
    if x.dtype.name not in NUMBERS or not x.ndim:
        return None
    ufuncs = {"cummax": np.maximum, "cummin": np.minimum, "cumsum": np.add, "cumprod": np.multiply}
    op = draw.choice([*ufuncs, "logcumsumexp"])
    axis, reverse, inclusive = draw.axis(x.ndim), draw.chance(0.4), draw.chance(0.7)

    def oracle(x):
        step = -1 if reverse else 1
        y = ufuncs[op].accumulate(np.moveaxis(x, axis, 0)[::step])
        if not inclusive:
            low, high = (-np.inf, np.inf) if y.dtype.kind == "f" else dtypes.limits(y.dtype.name)
            y = np.roll(y, 1, 0)
            y[:1] = {"cummax": low, "cummin": high, "cumsum": 0, "cumprod": 1}[op]
        return np.moveaxis(y[::step], 0, axis)

    params = {"axis": axis, "reverse": reverse, "inclusive": inclusive}
    return function(op, params, oracle if op in ufuncs else None, compare=assert_same_values)


def softmax(draw, x):
    if x.dtype.name in dtypes.WIDE_FLOATS and x.ndim and x.size:
        return function("softmax", {"axis": draw.axis(x.ndim)})
    return None


def sort(draw, x):
    if x.dtype.name not in [*NUMBERS, "bool", "float16"] or not x.ndim:
        return None
    op, axis = draw.choice(["sort", "argsort"]), draw.axis(x.ndim)

    def oracle(x):
        positions = np.argsort(x, axis, kind="stable")
        return positions if op == "argsort" else np.take_along_axis(x, positions, axis)

    return Operation(op, {"axis": axis}, sk.jit(partial(getattr(np, op), axis=axis)), oracle)


def top_k(draw, x):
    """Only for traced graphs, which may use either result."""
    if x.dtype.name not in [*NUMBERS, "bool", "float16"] or not x.ndim or not x.size:
        return None
    axis, used = draw.axis(x.ndim), draw.randint(0, 1)
    k = draw.randint(1, min(x.shape[axis], draw.choice([5, 500])))
    return Operation(
        "top_k",
        {"k": k, "axis": axis, "result": used},
        lambda x: sk.top_k(x, k, axis)[used],
        lambda x: selection.top_k(x, k, axis)[used],
    )


def nms(draw, x):
    """Only for traced graphs, and not under vmap. A sum over what is kept has a fixed shape."""
    if x.dtype.name not in NUMBERS or not 4 <= x.size <= 8000:
        return None
    count = x.size // 4
    params = {"iou": draw.choice([0, 0.1, 0.5]), "limit": draw.choice([None, 1, 7, 100])}
    others = [draw.values((count,), draw.dtype(NUMBERS)), draw.indices(count, 3)]

    def digest(nms, x, scores, *classes):
        kept = nms(x.ravel()[: 4 * count].reshape(count, 4), scores, *classes, **params)
        return sk.cumsum(kept + 1).sum()

    call, oracle = partial(digest, sk.nms), partial(digest, selection.nms)
    return Operation("nms", params, call, oracle, others[: draw.randint(1, 2)])


def scatter_reduce(draw, x, count=None):
    if x.dtype.name not in TOTALS or x.ndim != 1 or not x.size:
        return None
    ufuncs = {"sum": np.add, "max": np.maximum, "min": np.minimum}
    reduction = draw.choice(list(ufuncs))
    index = draw.indices(draw.choice([0, 1, 7, 40, 3000]) if count is None else count, len(x))
    others = [index, draw.values(draw.choice([index.shape, index.shape, (1,)]), x.dtype.name)]

    def oracle(x, index, updates):
        x = x.copy()
        ufuncs[reduction].at(x, index, np.broadcast_to(updates, index.shape))
        return x

    params = {"reduce": reduction}
    return unnamed("scatter_reduce", params, oracle, others=others, compare=assert_same_values)


def totals(draw, x):
    """Only for traced graphs: x is a `scatter_reduce`'s updates, so their number may vary."""
    if x.dtype.name not in TOTALS or x.ndim != 1:
        return None
    start = draw.values((draw.choice([1, 5, 33, 40_000]),), x.dtype.name)
    chosen = scatter_reduce(draw, start, len(x))
    return replace(
        chosen,
        call=lambda x, index, start: chosen.call(start, index, x),
        oracle=lambda x, index, start: chosen.oracle(start, index, x),
        others=[chosen.others[0], start],
    )


def require(draw, x):
    params = {"message": "a {condition} is unmet"}
    return unnamed("require", params, lambda x, condition: x, others=[np.array(True)])


def view(op, params, call):
    return Operation(op, params, call, call)


def transpose(draw, x):
    axes = tuple(draw.permutation(range(x.ndim)))
    return view("transpose", {"axes": axes}, lambda x: x.transpose(axes))


def reshape(draw, x):
    shape, rest = [], x.size
    for _ in range(draw.randint(0, 3)):
        shape.append(draw.choice([n for n in range(1, 100) if rest % n == 0]))
        rest //= shape[-1]
    shape = tuple(draw.permutation([*shape, rest]))
    return view("reshape", {"shape": shape}, lambda x: x.reshape(shape))


def crop(draw, x):
    start = [draw.choice([0, draw.randint(0, extent // 2)]) for extent in x.shape]
    stop = [draw.choice([n, draw.randint(min(at + 1, n), n)]) for at, n in zip(start, x.shape)]
    step = draw.choices([1, 1, 1, 2, 3], k=x.ndim)
    key = tuple(map(slice, start, stop, step))
    return view("slice", {"start": start, "stop": stop, "step": step}, lambda x: x[key])


def broadcast(draw, x):
    shape = [draw.choice([1, 3, 17]) if extent == 1 else extent for extent in x.shape]
    shape = [2] * (x.ndim < 4) + shape
    if np.prod(shape) > 500_000:
        return None
    return function("broadcast", {"shape": shape}, lambda x: np.broadcast_to(x, shape))


def pad(draw, x):
    if x.dtype.name not in NUMBERS or not x.ndim or not x.size:
        return None
    widths = [draw.choices([0, 0, 0, 1, 2], k=2) for _ in x.shape]
    if draw.chance(0.5):
        return function(
            "pad", {"widths": widths, "mode": "edge"}, lambda x: np.pad(x, widths, "edge")
        )
    oracle = partial(np.pad, pad_width=widths, constant_values=7)
    return function("pad", {"widths": widths, "value": 7}, oracle)


def with_extent(shape, axis, extent):
    return (*shape[:axis], extent, *shape[axis + 1 :])


def concat(draw, x):
    if not x.ndim:
        return None
    axis = draw.randrange(x.ndim)
    extents = [draw.randint(0, min(x.shape[axis], 17)) for _ in range(draw.randint(1, 2))]
    others = [draw.values(with_extent(x.shape, axis, n), x.dtype.name) for n in extents]
    call, oracle = (lambda *xs: sk.concat(xs, axis)), (lambda *xs: np.concatenate(xs, axis))
    return Operation("concat", {"axis": axis}, call, oracle, others)


def indexing(draw, x):
    if not x.ndim or not x.size:
        return None
    op, axis = draw.choice(["take", "gather", "scatter"]), draw.randrange(x.ndim)
    count = draw.randint(0, min(2 * x.shape[axis], 40))
    shape = [draw.choice([extent, draw.randint(1, extent)]) for extent in x.shape]
    index = draw.indices(count if op == "take" else with_extent(shape, axis, count), x.shape[axis])

    def oracle(x, index, updates=None):
        if op == "take":
            return x.take(index, axis)
        where = with_extent(tuple(np.indices(index.shape)), axis, index)
        if op == "gather":
            return x[where]
        x = x.copy()
        x[tuple(part.ravel() for part in where)] = updates.ravel()
        return x

    updates = [draw.values(index.shape, x.dtype.name)] if op == "scatter" else []
    return function(op, {"axis": axis}, oracle, others=[index, *updates])


def dot(draw, x):
    if x.dtype.name not in NUMBERS or not x.ndim or max(x.size, *x.shape) > 10_000:
        return None
    other = draw.values((x.shape[-1], draw.choice([1, 3, 17])), x.dtype.name)
    oracle = None if x.dtype.kind == "f" else np.matmul
    return function("dot", {"dtype": x.dtype.name}, oracle, others=[other])


def resize(draw, x):
    if x.ndim < 2 or not x.size or max(x.shape) > 2000:
        return None
    interpolates = x.dtype.name in ("uint8", "float16", "float32", "float64")
    method = draw.choice(images.METHODS) if interpolates else "nearest"
    axes = draw.sample(range(x.ndim), 2)
    lengths = [x.shape[axis] for axis in axes]
    size = [draw.choice([max(n // 2, 1), draw.randint(1, n + 9)]) for n in lengths]
    if x.size * np.prod(size) > 500_000 * np.prod(lengths):
        return None

    def oracle(x):
        channels = np.prod(x.shape[max(axes) + 1 :])
        resized = images.resize(np.moveaxis(x, axes, (0, 1)), size, method, channels)
        return np.moveaxis(resized, (0, 1), axes)

    return function("resize", {"size": size, "method": method, "axes": axes}, oracle)


def crop_resize(draw, x):
    is_image = x.size and (x.ndim == 2 or (x.ndim == 3 and x.shape[2] <= 4))
    if x.dtype.name not in ("uint8", "float32") or not is_image or max(x.shape) > 2000:
        return None
    boxes, size = (
        drawing.boxes(draw.numpy(), draw.randint(0, 5), *x.shape[:2]),
        draw.choices(range(1, 40), k=2),
    )
    return function(
        "crop_resize", {"size": size}, partial(images.crop_resize, size=size), others=[boxes]
    )


def elementwise(draw, x):
    """Only for traced graphs. Operands have one rank, so NumPy 1 and 2 promote them alike."""
    if x.dtype.name not in [*NUMBERS, "float16"]:
        return None
    if x.dtype.kind == "f" and draw.chance(0.2):
        call = draw.choice([np.exp, np.log, np.tanh, sk.sigmoid])
        return Operation("map", {"function": call.__name__}, call)
    if draw.chance(0.3):
        floats = [np.sqrt, np.floor, np.rint, np.isnan] * (x.dtype.kind == "f")
        call = draw.choice([np.negative, np.abs, np.square, *floats])
        return Operation("map", {"function": call.__name__}, call, call)
    shape = [draw.choice([extent, extent, 1]) for extent in x.shape]
    other = draw.values(shape, draw.choice([x.dtype.name, draw.dtype(NUMBERS)]))
    if draw.chance(0.15):
        call, oracle = (lambda a, b: sk.where(a > b, a, b)), (lambda a, b: np.where(a > b, a, b))
        return Operation("map", {"function": "where"}, call, oracle, [other])
    call = draw.choice(
        [np.add, np.subtract, np.multiply, np.divide, np.less, np.maximum, operator.eq]
    )
    compare = assert_same_values if call is np.maximum else assert_same_bits
    return Operation("map", {"function": call.__name__}, call, call, [other], compare=compare)


def windowed_fold(draw, x):
    """Only for traced graphs: a fold whose order shows, over windows, with any schedule."""
    if x.dtype.name not in NUMBERS or not x.ndim or not x.size:
        return None
    axis, stride = draw.randrange(x.ndim), draw.randint(1, 3)
    width = draw.randint(1, min(x.shape[axis], 5))
    starts = np.arange(0, x.shape[axis] - width + 1, stride)
    loops = (*with_extent(x.shape, axis, starts.size), width)
    sched = sk.Sched(draw.randint(0, x.ndim + 1), draw.randint(0, 1)) if draw.chance(0.6) else None

    def call(x):
        maps = [lambda *at: with_extent(at[:-1], axis, stride * at[axis] + at[-1])]
        return sk.map_reduce_post(fold, 1, [x], loops=loops, reduced=1, maps=maps, sched=sched)

    def fold(state, value):
        return state + state - value

    def oracle(x):
        taps = (x.take(starts + tap, axis) for tap in range(width))
        return reduce(fold, taps, np.ones(loops[:-1], x.dtype))

    return Operation("map_reduce", {"loops": loops, "axis": axis, "sched": sched}, call, oracle)


def flip(draw, x):
    """Only for traced graphs."""
    key = tuple(slice(None, None, draw.choice([1, -1, -2])) for _ in x.shape)
    return view("slice", {"key": key}, lambda x: x[key])


STEPS = [conversion, reduction, scan, transpose, reshape, crop] * 2
STEPS += [conversion, reduction, softmax, broadcast, pad, concat, indexing, indexing, dot, sort]
STEPS += [resize, crop_resize, scatter_reduce, require]
TRACED = STEPS + [elementwise] * 9 + [flip, windowed_fold, top_k]
ROUTINES = [sort, sort, top_k, top_k, nms, scatter_reduce, totals, totals]


def operation(draw, x, makers):
    """A maker returns None when it does not apply to `x`."""
    while True:
        if chosen := draw.choice(makers)(draw, x):
            return chosen
