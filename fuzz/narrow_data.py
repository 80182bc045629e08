"""Random operations on bytes and on pixels of few channels, for which CPUs have their own ways."""

from functools import partial

import numpy as np

import sima_kernels as sk
from fuzz import operations
from fuzz.operations import NUMBERS, Operation, function, view
from tests.reference import arithmetic

BYTES = ["int8", "uint8"]


def pixels_shape(draw):
    rows = draw.choice([(), (1,), (3,), (17,), (2, 5)])
    return (*rows, draw.choice([15, 16, 17, 32, 33, 64, 67, 130, 257]), draw.randint(1, 5))


def some_channels(draw, x):
    if not x.ndim or not x.size:
        return None
    first = draw.randrange(x.shape[-1])
    key = draw.choice([first, slice(first, None), slice(first + 1), slice(first, None, -1)])
    return view("slice", {"channels": key}, lambda x: x[..., key])


def mixed_channels(draw, x):
    """Several loads of one pixel in one kernel."""
    if x.dtype.name not in NUMBERS or not x.ndim or not x.size:
        return None
    chosen = draw.choices(range(x.shape[-1]), k=draw.randint(2, 4))
    join = draw.choice([sum, partial(np.stack, axis=-1), np.stack])
    params = {"channels": chosen, "join": join}
    return view("mix", params, lambda x: join([x[..., k] for k in chosen]))


def more_channels(draw, x):
    if x.dtype.name not in NUMBERS or not x.ndim or not x.size:
        return None
    if draw.chance(0.5):
        other = draw.values((*x.shape[:-1], draw.randint(1, 2)), x.dtype.name)
        order = draw.choice([1, -1])

        def join(*parts):
            return np.concatenate(parts[::order], -1)

        return Operation("concat", {"order": order}, join, join, [other])
    widths = [draw.choices([0, 0, 0, 1], k=2) for _ in x.shape[:-1]] + [draw.choices([0, 1], k=2)]
    params = {"pad_width": widths, "mode": draw.choice(["constant", "edge"])}
    return view("pad", params, partial(np.pad, **params))


def byte_product(draw, x):
    if x.dtype.name not in BYTES or not x.ndim or not 0 < x.size < 10_000:
        return None
    is_first, others = draw.chance(0.5), draw.choice([(), (1,), (3,), (17,), (40,)])
    shape = (x.shape[-1], *others) if is_first else (*others, x.shape[max(x.ndim - 2, 0)])
    order = 1 if is_first else -1
    return Operation(
        "dot",
        {"is_first": is_first},
        lambda *factors: sk.dot(*factors[::order]),
        lambda *factors: np.matmul(*factors[::order], dtype=np.int32),
        [draw.values(shape, draw.choice(BYTES))],
    )


def rows_against_rows(draw, x):
    """Long rows of bytes, which are multiplied as they lie."""
    if x.dtype.name not in BYTES or not 128 <= x.size < 40_000:
        return None
    depth = draw.randint(60, min(x.size // 2, 600))
    count, order = x.size // depth, draw.choice([1, -1])

    def product(dot, x, other):
        first, second = (x.reshape(-1)[: count * depth].reshape(count, depth), other)[::order]
        return dot(first, second.T)

    other = draw.values((draw.randint(2, 26), depth), draw.choice(BYTES))
    oracle = partial(product, partial(np.matmul, dtype=np.int32))
    return Operation("dot", {"order": order}, partial(product, sk.dot), oracle, [other])


def narrow_product(draw, x):
    """Up to 16 columns, with the steps added in order."""
    if x.dtype.name not in ("float32", *BYTES) or not x.size or not x.ndim or x.shape[-1] > 200:
        return None
    dtype = "float32" if x.dtype.kind == "f" else "int32"

    def oracle(x, other):
        total = np.zeros((*x.shape[:-1], other.shape[1]), dtype)
        for step, row in enumerate(other.astype(dtype)):
            total += x[..., step, None].astype(dtype) * row
        return total

    other = draw.values((x.shape[-1], draw.randint(2, 16)), x.dtype.name)
    return function("dot", {"dtype": dtype}, oracle, others=[other])


def widened_codes(draw, x):
    """Enough values that the planner looks for chains on the zero point's byte."""
    if x.dtype.name != "float32" or not 0 < x.size < 40_000 or x.ndim > 3:
        return None
    copies = np.ones((-(-5000 // x.size), *[1] * x.ndim), np.float32)
    params = {"dtype": draw.choice([*BYTES, "int16"])}
    sign, wide = draw.choice([1, -1]), draw.choice(["int32", "float32"])

    def widened(quantize, x, byte):
        zero_point = byte.astype("int16") * sign
        return quantize(x * copies, scale=0.25, zero_point=zero_point, **params).astype(wide)

    calls = (partial(widened, each) for each in (sk.quantize, arithmetic.quant))
    byte = draw.values((), draw.choice(BYTES))
    return Operation("widened", params | {"sign": sign, "wide": wide}, *calls, [byte])


def run_time_quantize(draw, x):
    """With scales of any size and sign, which arrive as tensors."""
    if x.dtype.name != "float32" or not x.size:
        return None
    if draw.chance(0.25):
        return Operation("dynamic_quantize", {}, lambda x: sk.dynamic_quantize(x)[0])
    (params, shape), rng = operations.granularity(draw, x.shape), draw.numpy()
    params["dtype"] = draw.choice([*BYTES, "int16", "uint16"])
    scale = rng.choice([0.5, -0.37, 17.3, 1e-42, -1e-25, 3e30, 1 / 255], shape).astype(np.float32)
    zero_point = rng.integers(0, 256, shape).astype(draw.choice([*BYTES, "int32"]))

    def oracle(x, scale, zero_point):
        return arithmetic.quant(x, scale=scale, zero_point=zero_point, **params)

    others = [np.asarray(scale), np.asarray(zero_point)]
    return function("quantize", params, oracle, others=others)


PIXEL_STEPS = [some_channels, mixed_channels, more_channels] * 3 + [run_time_quantize] * 2
PIXEL_STEPS += [operations.conversion, operations.transpose, operations.resize, operations.flip]
PIXEL_STEPS += [operations.elementwise, operations.reduction, operations.scan, widened_codes]
PRODUCT_STEPS = [byte_product] * 4 + [rows_against_rows] * 2
PRODUCT_STEPS += [operations.transpose, operations.flip, operations.indexing]
PRODUCT_STEPS += [operations.crop, operations.pad, operations.concat, operations.conversion]
