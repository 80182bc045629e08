"""Reductions, scans and what is built on them. A `source` here is a strided layout."""

import math
from functools import partial

import numpy as np

import sima_kernels as sk

from .. import peers
from ..job import RANDOM_PERIOD, Job, random_values
from ..peers import node
from ..storage import Strided, storage

# Each with its names in PyTorch and ONNX.
REDUCTIONS = {
    "sum": ("sum", "ReduceSum"),
    "prod": ("prod", "ReduceProd"),
    "max": ("amax", "ReduceMax"),
    "min": ("amin", "ReduceMin"),
    "argmax": ("argmax", "ArgMax"),
    "argmin": ("argmin", "ArgMin"),
}
SCANS = {
    "cummax": np.maximum,
    "cummin": np.minimum,
    "cumsum": np.add,
    "cumprod": np.multiply,
    "logcumsumexp": np.logaddexp,
}


def _with_late_extreme(op, values, axis):
    """Random values repeat and small integers tie, so a fold that stops early could look right."""
    values = values.clip(values.min() + 1, values.max() - 1)
    lanes = values.reshape(-1) if axis is None else np.moveaxis(values, axis, 0)
    lanes[-min(3, len(lanes))] = values.max() + 1 if op.endswith("max") else values.min() - 1
    return values


def _values(op, shape, dtype, axis):
    length = math.prod(shape) if axis is None else shape[axis]
    if op.endswith("prod") and "int" not in dtype:
        # Factors so near to 1 that no product overflows or turns subnormal.
        return np.exp(random_values(shape, "float32") / length).astype(dtype)
    values = random_values(shape, dtype)
    if op.endswith(("max", "min")) and (length == values.size or length > RANDOM_PERIOD):
        return _with_late_extreme(op, values, axis)
    return values


def _job(values, source, expected, function, rivals, tolerance=0):
    source = storage(source, values.shape, values.dtype.name)
    expected = [np.asarray(x) for x in expected]
    return Job([source], [source.write(values)], expected, rivals, function, tolerance=tolerance)


def reduction(op, shape, dtype="float32", axis=None, source="dense"):
    values = _values(op, shape, dtype, axis)
    expected = getattr(values, op)(axis)
    rounded = op in ("sum", "prod") and "float" in dtype
    if rounded and op == "sum":
        expected = values.sum(axis, np.float64).astype(dtype)
    torch_name, onnx_name = REDUCTIONS[op]

    def torch(torch, x, out):
        x, dim = (x.reshape(-1), 0) if axis is None and op == "prod" else (x, axis)
        if out.dtype == torch.uint64:  # PyTorch sums into int64 only
            out = out.view(torch.int64)
        return partial(getattr(torch, torch_name), x, dim, out=out)

    def traced(xp, x):
        return getattr(xp, op)(x, axis)

    rivals = [
        peers.numpy(lambda np, x, out: partial(getattr(x, op), axis, out=out)),
        peers.torch(torch),
        peers.jax(traced),
        *peers.mlx(traced),
    ]
    flatten = [node("Reshape", [-1])] if axis is None else []
    if dtype in ("float32", "float64", "int8", "uint8", "int32"):
        if op.startswith("arg"):
            rivals.append(peers.onnxruntime(*flatten, node(onnx_name, axis=axis or 0, keepdims=0)))
        elif expected.dtype == dtype:
            rivals.append(peers.onnxruntime(*flatten, node(onnx_name, [axis or 0], keepdims=0)))
    function = partial(getattr(sk, op), axis=axis)
    return _job(values, source, [expected], function, rivals, 1e-4 if rounded else 0)


def scan(op, shape, dtype="float32", axis=-1, source="dense"):
    values, axis = _values(op, shape, dtype, axis), axis % len(shape)
    accumulate = SCANS[op].accumulate
    expected = accumulate(values, axis)

    def by_rows(np, x, out):
        """NumPy's accumulate is scalar; combining whole slices uses its vector loops."""
        x, out = np.moveaxis(x, axis, 0), np.moveaxis(out, axis, 0)
        rows = list(zip(out, x[1:], out[1:]))

        def call():
            out[0] = x[0]
            for before, row, after in rows:
                SCANS[op](before, row, out=after, dtype=out.dtype)

        return call

    def torch(torch, x, out):
        if op in ("cummax", "cummin"):
            out = (out, torch.empty(shape, dtype=torch.int64))
        elif out.dtype == torch.uint64:
            out = out.view(torch.int64)
        return partial(getattr(torch, op), x, axis, out=out)

    def jax(_, x):
        name = "cumlogsumexp" if op == "logcumsumexp" else op
        return getattr(peers.load_jax().lax, name)(x.astype(expected.dtype), axis)

    def mlx(mx, x):
        return getattr(mx, op)(x.astype(getattr(mx, expected.dtype.name)), axis)

    rivals = [
        peers.numpy(lambda np, x, out: partial(accumulate, x, axis, out=out)),
        peers.torch(torch),
        peers.jax(jax),
        *peers.mlx(mlx),
    ]
    if values.size >= 256 * shape[axis]:
        rivals.append(peers.numpy(by_rows, "by rows"))
    if op == "cumsum" and dtype in ("float32", "float64"):
        rivals.append(peers.onnxruntime(node("CumSum", axis)))
    function = partial(getattr(sk, op), axis=axis)
    return _job(values, source, [expected], function, rivals, 1e-3 * (op == "logcumsumexp"))


def softmax(shape, dtype="float32", axis=-1, source="dense"):
    values = random_values(shape, dtype)
    powers = np.exp(values - values.max(axis, keepdims=True))
    expected = (powers / powers.sum(axis, np.float64, keepdims=True)).astype(dtype)

    def numpy(np, x, out):
        def call():
            np.subtract(x, x.max(axis, keepdims=True), out=out)
            np.exp(out, out=out)
            np.divide(out, out.sum(axis, keepdims=True), out=out)

        return call

    rivals = [
        peers.numpy(numpy),
        peers.torch(lambda torch, x, out: partial(torch.softmax, x, axis, out=out)),
        peers.jax(lambda _, x: peers.load_jax().nn.softmax(x, axis)),
        *peers.mlx(lambda mx, x: mx.softmax(x, axis)),
        peers.onnxruntime(node("Softmax", axis=axis)),
    ]
    return _job(values, source, [expected], partial(sk.softmax, axis=axis), rivals, 1e-5)


def dynamic_quantize(shape, source="dense"):
    values, top = random_values(shape, "float32"), np.float32(255)

    def params(xp, x):
        low, high = xp.minimum(x.min(), np.float32(0)), xp.maximum(x.max(), np.float32(0))
        scale = (high - low) / top
        return scale, xp.round(-low / scale)

    def formula(xp, x):
        scale, zero_point = params(xp, x)
        codes = xp.clip(xp.round(x / scale) + zero_point, 0, 255)
        return codes.astype("uint8"), scale, zero_point.astype("uint8")

    def numpy(np, x, codes, scale_out, zero_point_out):
        work = np.empty(shape, np.float32)

        def call():
            scale_out[...], zero_point_out[...] = scale, zero_point = params(np, x)
            np.rint(np.divide(x, scale, out=work), out=work)
            np.add(work, zero_point, out=work).clip(0, 255, out=work)
            codes[...] = work

        return call

    onnx = peers.onnxruntime(node("DynamicQuantizeLinear"))
    rivals = [peers.numpy(numpy), peers.jax(formula), onnx]
    return _job(values, source, formula(np, values), sk.dynamic_quantize, rivals)


def dot(shape, ring="int8"):
    """`shape` is rows, inner length, columns. `ring` is int8 (summed in int32) or max_plus."""
    rows, inner, columns = shape
    dtype = "int8" if ring == "int8" else "float32"
    a, b = random_values((rows, inner), dtype), random_values((inner, columns), dtype, 1)
    sources = [Strided(x.shape, dtype) for x in (a, b)]
    if ring == "int8":
        # float32 holds these sums exactly, and BLAS beats NumPy's integer loop many times over.
        exact = np.float32 if inner <= 1024 else np.float64

        def numpy(np, a, b, out):
            return lambda: np.copyto(out, a.astype(exact) @ b.astype(exact), "unsafe")

        rivals = [
            peers.numpy(numpy),
            peers.torch(lambda torch, a, b, out: partial(torch._int_mm, a, b, out=out)),
            peers.jax(lambda jnp, a, b: jnp.matmul(a, b, preferred_element_type=jnp.int32)),
            peers.onnxruntime(node("MatMulInteger")),
        ]
        expected = a.astype(np.int32) @ b.astype(np.int32)
        return Job(sources, [a, b], [expected], rivals, partial(sk.dot, dtype="int32"))

    def max_plus(xp, a, b):
        return (a[:, :, None] + b).max(1)

    def numpy_max_plus(np, a, b, out):
        sums = np.empty((rows, inner, columns), dtype)
        return lambda: np.add(a[:, :, None], b, out=sums).max(1, out=out)

    rivals = [peers.numpy(numpy_max_plus), peers.jax(max_plus), *peers.mlx(max_plus)]
    function = partial(sk.dot, ring=sk.Ring(-np.inf, np.maximum, np.add))
    return Job(sources, [a, b], [max_plus(np, a, b)], rivals, function)
