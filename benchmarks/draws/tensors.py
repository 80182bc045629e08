"""Conversions, folds, data movement and products, on tensors of any rank and layout."""

import math

from ..cases.folds import REDUCTIONS, SCANS
from ..storage import PACKED_BITS, round_up

CODES = ["int8"] * 6 + ["uint8"] * 3 + ["int16", "uint16", "int4", "uint4", "int2"]
CODES += ["float8_e4m3fn", "float8_e5m2"]
REALS = ["float32"] * 6 + ["float16", "bfloat16", "float64"]
CAST_TYPES = ["float32"] * 4 + ["float16", "bfloat16", "float8_e4m3fn", "float64"]
CAST_TYPES += ["int8", "uint8", "int16", "int32"]
PLAIN_TYPES = ["float32"] * 4 + ["int8", "uint8", "int32", "float64"]
SHORT_EXTENTS = [1, 2, 3, 3, 4, 5, 7, 13, 16, 17, 19, 21, 31, 32, 64, 80, 85, 127, 255]


def draw_shape(rng):
    """100 to 10 million elements, log-uniform; one case in 75 has up to 100 million."""
    left = 10 ** (rng.uniform(7, 8) if rng.random() < 1 / 75 else rng.uniform(2, 7))
    shape = []
    for axes in range(rng.choice([1, 2, 2, 3, 3, 4, 4, 4, 5, 6]), 1, -1):
        extent = round(left ** (rng.uniform(0.5, 1.5) / axes))
        if rng.random() < (0.25 if shape else 0.6):
            extent = rng.choice([short for short in SHORT_EXTENTS if short <= left])
        shape.insert(0, extent)
        left = max(left / extent, 1)
    return [round(left), *shape]


def draw_tile(rng, shape):
    height, width, channels = shape[-3:]
    rows = min(height, rng.choice([1, 1, 2, 8, 16, 32, 39, height]))
    columns = min(width, rng.choice([4, 13, 16, 42, 128, width, width]))
    return f"{rows}x{columns}x{min(channels, rng.choice([16, 64, channels, channels]))}"


def draw_layout(rng, shape, dtype, tiles=True):
    if dtype in PACKED_BITS:
        return "dense"
    choices = ["step2"]
    if len(shape) >= 2:
        choices += [f"pad{round_up(shape[-1] + 1, 16)}"] * 4 + ["reversed"]
    if len(shape) >= 3:
        choices += ["nhwc"] * 4
    if tiles and len(shape) >= 3 and dtype != "float64":
        kinds = ("compact", "compact", "cblock", "cblock", "cblock", "padded")
        choices += [kind + draw_tile(rng, shape) for kind in kinds]
    if tiles and len(shape) == 4:
        choices += ["nchw16c", "nchw16c", "nchw8c"]
    # Padding can make a tensor 16 times larger, which the largest cannot afford.
    if math.prod(shape) > 10**7 and min(shape[1:], default=8) < 8:
        choices = [choice for choice in choices if not choice.startswith(("pad", "cblock", "nchw"))]
    return rng.choice(choices)


def draw_axis(rng, shape):
    return rng.choice([-1, rng.randrange(len(shape))])


def draw_conversion(rng):
    shape = draw_shape(rng)
    op = rng.choice(["dequant"] * 5 + ["quant"] * 3 + ["cast"] * 2)
    if op == "dequant":
        dtype, to = rng.choice([*CODES, "int32", "float4_e2m1fn"]), rng.choice(REALS)
    elif op == "quant":
        dtype, to = rng.choice(REALS), rng.choice(CODES)
    else:
        dtype, to = rng.choice(CAST_TYPES), rng.choice(CAST_TYPES)
    if dtype == "float64" and to.startswith(("bfloat", "float8")):
        dtype = "float32"  # ml_dtypes rounds these twice, so NumPy would be no reference
    words = {"shape": shape, "dtype": dtype, "to": to}
    if op != "cast":
        granularity = rng.choice(["tensor"] * 3 + ["axis"] * 2 + ["block"])
        if granularity != "tensor":
            words["axis"] = axis = draw_axis(rng, shape)
            if granularity == "block" and shape[axis] >= 16:
                words["block"] = rng.choice([b for b in (16, 32, 64, 128) if b <= shape[axis]])
                shape[axis] -= shape[axis] % words["block"]
        if rng.random() < 0.3:
            words["form"] = "multiplier" if op == "quant" else rng.choice(["divisor", "bias"])
    # The accelerator's side is the more likely to have a layout.
    chances = (0.25, 0.6) if op == "quant" else (0.6, 0.25)
    for side, name, chance in zip(("source", "target"), (dtype, to), chances):
        if rng.random() < chance:
            words[side] = draw_layout(rng, shape, name)

    interfaces = ["executor"] * 8 + ["run", "pipeline"] * 3 + ["jit"] * 3
    on_arrays = not words.get("source", "").startswith(("compact", "cblock", "padded", "nchw"))
    if on_arrays and "target" not in words and not {dtype, to} & set(PACKED_BITS):
        interfaces += ["function"] * 12
    return op, words | {"via": "cli" if rng.random() < 0.025 else rng.choice(interfaces)}


def draw_fold(rng):
    shape = draw_shape(rng)
    op = rng.choice([*REDUCTIONS, *REDUCTIONS, *SCANS, "softmax", "softmax", "dynamic_quantize"])
    words = {"shape": shape}
    if op not in ("softmax", "dynamic_quantize", "logcumsumexp", "prod", "cumprod"):
        words["dtype"] = rng.choice(PLAIN_TYPES)
    if op != "dynamic_quantize" and not (op in REDUCTIONS and rng.random() < 0.15):
        words["axis"] = draw_axis(rng, shape)
    if rng.random() < 0.3:
        words["source"] = draw_layout(rng, shape, "float32", tiles=False)
    return op, words


def draw_movement(rng):
    shape = draw_shape(rng)
    op = rng.choice(
        ["sigmoid", "clip", "where", "broadcast", "concat", "pad", "gather", "scatter", "take"]
    )
    words = {"shape": shape}
    if op != "sigmoid":
        words["dtype"] = rng.choice(PLAIN_TYPES)
    if op not in ("sigmoid", "clip", "where"):
        words["axis"] = axis = draw_axis(rng, shape)
    if op == "pad":
        words |= {"width": rng.choice([1, 2, 5]), "mode": rng.choice(["constant", "edge"])}
    if op in ("gather", "scatter", "take"):
        words["count"] = math.ceil(shape[axis] * rng.choice([0.05, 0.5, 1]))
    return op, words


def between(rng, least, most):
    """A whole number, log-uniform."""
    return round(least * (most / least) ** rng.random())


def draw_dot(rng):
    shape = [between(rng, 4, 400), between(rng, 8, 600), between(rng, 4, 300)]
    return "dot", {"shape": shape, "ring": rng.choice(["int8", "int8", "max_plus"])}
