"""Functions of one tensor, which between them lead the planner down most of its paths."""

import numpy as np

import sima_kernels as sk
from tests.harness import cast_plan, dequant_plan, quant_plan
from tests.planner.plans import interpolated


def real(x):
    return x.astype("float32")


def ramp(x, axis):
    """A different scale for each index of an axis."""
    return np.linspace(0.1, 0.9, x.shape[axis], dtype=np.float32)


def shuffled(count, limit):
    return np.arange(count, dtype=np.int32) * 7919 % limit


def indices(x, axis):
    """Indices into an axis that are only known at run time."""
    return abs(x).astype("int32") % x.shape[axis]


def resized(x, factor, method="linear"):
    size = [max(1, int(extent * factor)) for extent in x.shape[:2]]
    return sk.resize(x, size, method=method, axes=(0, 1))


def rgb(x, pixels, bytes_per_pixel):
    height = int(x.shape[0] / bytes_per_pixel) // 2 * 2
    frame = sk.Frame(format=pixels, color="bt601", width=x.shape[1], height=height)
    return sk.to_rgb(x.reshape(-1)[: int(height * x.shape[1] * bytes_per_pixel)], frame)


def padded(x, **options):
    return sk.pad(x, [(1, 2)] * x.ndim, **options)


def passing(x):
    """The rows that a detector would keep."""
    scores = sk.sigmoid(real(x) * 0.1)
    kept = scores.max(-1) > 0.5
    return scores.max(-1)[kept], scores.argmax(-1)[kept], real(x)[kept][:, :2] * 2


def detections(x):
    """From two levels of heads, made of the first values."""
    values = real(x).reshape(-1)
    boxes, scores = (
        [values[: n * n * channels].reshape(1, n, n, channels) for n in (8, 4)]
        for channels in (64, 80)
    )
    decoder = sk.BoxDecoder(family="yolov8", size=(64, 64), scores="logits")
    return decoder(boxes=boxes, scores=scores)


FUNCTIONS = {
    "divide": lambda x: x // 7,
    "divide by first": lambda x: x // x.reshape(-1)[0],
    "power": lambda x: abs(real(x)) ** 2.2,
    "quantize to int4": lambda x: sk.quantize(x, 0.3, dtype="int4"),
    "quantize rows": lambda x: sk.quantize(x, ramp(x, 0), axis=0),
    "quantize sigmoid": lambda x: sk.quantize(sk.sigmoid(real(x) * ramp(x, -1)), 0.01),
    "requantize": lambda x: sk.quantize(sk.dequantize(x, 0.02, 3), 0.3, -4),
    "normalise to planes": lambda x: sk.quantize((real(x) / 255 - ramp(x, -1)) / 0.22, 0.02).T,
    "dynamic_quantize": lambda x: sk.dynamic_quantize(x),
    "swap last": lambda x: np.swapaxes(x, -1, -2),
    "transpose flat": lambda x: x.T.reshape(-1) * 2,
    "reverse rows": lambda x: x[::-1],
    "repeat": lambda x: np.repeat(x, 2, -1),
    "broadcast sigmoid": lambda x: sk.broadcast(sk.sigmoid(real(x))[..., None], (*x.shape, 3)),
    "tile sigmoid": lambda x: sk.broadcast(sk.sigmoid(real(x)), (16, *x.shape)),
    "pad": lambda x: padded(x),
    "pad edge": lambda x: padded(x, mode="edge"),
    "sum of pad": lambda x: padded(x).sum(-1),
    "difference": lambda x: np.diff(sk.sigmoid(real(x)), axis=0),
    "max": lambda x: x.max(),
    "argmax": lambda x: x.argmax(),
    "sum middle": lambda x: x.sum(1),
    "sum outer": lambda x: x.sum((0, -1)),
    "max columns": lambda x: x.max(0),
    "max middle": lambda x: x.max(1),
    "any rows": lambda x: (x > 3).any(-1),
    "argmax rows": lambda x: x.argmax(-1),
    "argmin columns": lambda x: x.argmin(0),
    "argmax middle": lambda x: x.argmax(1),
    "max with argmax": lambda x: (x.max(-1), x.argmax(-1)),
    "min with max": lambda x: (x.min(0), x.max(0)),
    "variance columns": lambda x: real(x).var(0),
    "softmax middle": lambda x: sk.softmax(real(x), 1),
    "softmax of transpose": lambda x: sk.softmax(real(x).T),
    "argmax of softmax": lambda x: sk.softmax(real(x)).argmax(-1),
    "cumsum rows": lambda x: sk.cumsum(x, -1),
    "cummax backwards": lambda x: sk.cummax(x, -1, reverse=True, inclusive=False),
    "sum of cumsum": lambda x: sk.cumsum(x, -1).sum(0),
    "take of sigmoid": lambda x: sk.take(
        sk.sigmoid(real(x)), shuffled(x.shape[0] * 3, x.shape[0]), 0
    ),
    "take at run time": lambda x: sk.take(x, indices(x[:, 0].reshape(-1)[:200], 0), 0),
    "palette": lambda x: sk.take(np.arange(63, dtype=np.uint8).reshape(21, 3), x, 0),
    "gather": lambda x: sk.gather(x, indices(x, -1), -1),
    "scatter": lambda x: sk.scatter(x, indices(x, -1), x, -1),
    "interpolate both": lambda x: interpolated(interpolated(real(x), 1, 300), 0, 300),
    "dot": lambda x: sk.dot(x, x[:24].T),
    "dot of columns": lambda x: sk.dot(x.T[:40], x),
    "mask": lambda x: x[x > 3],
    "passing rows": lambda x: passing(x),
    "passing columns": lambda x: passing(x.T),
    "top 5 of softmax": lambda x: sk.top_k(sk.softmax(real(x)), 5),
    "top 100": lambda x: sk.top_k(x, 100),
    "sort": lambda x: np.sort(x),
    "halve": lambda x: resized(x, 0.5),
    "shrink": lambda x: resized(x, 0.37),
    "enlarge": lambda x: resized(x, 1.7),
    "area": lambda x: resized(x, 0.3, "area"),
    "antialias": lambda x: resized(x, 0.4, "linear_antialias"),
    "antialias steeply": lambda x: resized(x, 0.1, "cubic_antialias"),
    "shrink to planes": lambda x: (real(resized(x, 0.6)) / 255).T,
    "class map": lambda x: resized(real(x), 3).argmax(-1),
    "i420 to planes": lambda x: np.moveaxis(rgb(x, "i420", 1.5), -1, 0),
    "shrink nv12": lambda x: resized(rgb(x, "nv12", 1.5), 0.4),
    "unit": lambda x: real(x) / 255,
    "unchanged codes": lambda x: sk.quantize(sk.dequantize(x, 0.3, 5), 0.3, 5),
    "shifted codes": lambda x: ((x.astype("int32") * 3 + 21) // 3).astype("uint8"),
    "transposed cumsum": lambda x: sk.cumsum(np.swapaxes(x, 0, -1), 1),
    "cumsum transposed": lambda x: sk.cumsum(x, 1).T,
    "dot with pair": lambda x: sk.dot(x, x[:2].T),
    "dot of passing": lambda x: sk.dot(x[x[:, 0] > 3], x[:24].T),
    "softmax of dot of passing": lambda x: sk.softmax(sk.dot(real(x)[x[:, 0] > 3], real(x)[:24].T)),
    "sum of passing": lambda x: real(x)[x[:, 0] > 3].sum(0),
    "sort passing": lambda x: np.sort(x[x[:, 0] > 3], 0),
    "take many": lambda x: sk.take(x, indices(x[:, 0], 0), 0),
    "take many and scale": lambda x: sk.take(x, indices(x[:, 0], 0), 0) * 2,
    "take of transpose": lambda x: sk.take(x.T, indices(x[:, 0], 0), -1),
    "take few columns": lambda x: sk.take(x, indices(x[0, :6], -1), -1),
    "max of take": lambda x: sk.take(x, indices(x[:, :7], 0), 0).max(0),
    "take of narrow sum": lambda x: sk.take(
        sk.quantize(real(x).sum(-1), 9), indices(x[:, 0], 0), 0
    ),
    "detect": lambda x: detections(x),
    "crops": lambda x: sk.crop_resize(
        x, x.reshape(-1)[:20].reshape(5, 4).astype("int32"), (64, 64)
    ),
}


def by_channel(x):
    return {"scale": ramp(x, -1), "axis": len(x.shape) - 1}


def by_block(x):
    shape = (*x.shape[:-1], -(-x.shape[-1] // 32))
    return {"scale": np.full(shape, 0.3, np.float32), "axis": len(shape) - 1, "block_size": 32}


# These take the specs of an input and of an output.
CONVERSIONS = {
    "cast": cast_plan,
    "dequant": lambda x, y: dequant_plan(x, y, scale=0.3, zero_point=5),
    "dequant by channel": lambda x, y: dequant_plan(x, y, **by_channel(x)),
    "dequant by block": lambda x, y: dequant_plan(x, y, **by_block(x)),
    "quant": lambda x, y: quant_plan(x, y, scale=0.3, zero_point=5),
}
