"""Elementwise functions and data movement, on dense arrays."""

from functools import partial

import numpy as np

import sima_kernels as sk

from .. import peers
from ..job import Job, random_values
from ..peers import node
from ..storage import CACHE_LINE, Strided


def _job(inputs, formula, function, numpy, torch, nodes, traced=None, **more):
    """`formula(xp, *inputs)` is the reference in NumPy and, unless `traced` is, JAX's and MLX's."""
    jax, mlx = traced or (formula, formula)
    rivals = [peers.numpy(numpy), peers.torch(torch), peers.jax(jax), *peers.mlx(mlx)]
    sources = [Strided(x.shape, x.dtype.name) for x in inputs]
    expected = [formula(np, *inputs)]
    return Job(sources, inputs, expected, [*rivals, peers.onnxruntime(*nodes)], function, **more)


def sigmoid(shape, dtype="float32"):
    def numpy(np, x, out):
        def call():
            np.exp(np.negative(x, out=out), out=out)
            np.reciprocal(np.add(out, 1, out=out), out=out)

        return call

    return _job(
        [random_values(shape, dtype)],
        lambda np, x: 1 / (1 + np.exp(-x)),
        sk.sigmoid,
        numpy,
        lambda torch, x, out: partial(torch.sigmoid, x, out=out),
        [node("Sigmoid")],
        traced=(lambda _, x: peers.load_jax().nn.sigmoid(x), lambda mx, x: mx.sigmoid(x)),
        tolerance=1e-6,
    )


def clip(shape, dtype="float32"):
    low, high = np.array([1, 6], dtype)
    return _job(
        [random_values(shape, dtype)],
        lambda xp, x: xp.clip(x, 1, 6),
        lambda x, **out: sk.clip(x, 1, 6, **out),
        lambda np, x, out: partial(x.clip, low, high, out=out),
        lambda torch, x, out: partial(torch.clip, x, 1, 6, out=out),
        [node("Clip", low, high)],
    )


def where(shape, dtype="float32"):
    mask = random_values(shape, "float32", 2) > 0
    return _job(
        [mask, random_values(shape, dtype), random_values(shape, dtype, 1)],
        lambda xp, mask, a, b: xp.where(mask, a, b),
        sk.where,
        lambda np, mask, a, b, out: lambda: np.copyto(out, np.where(mask, a, b)),  # it has no out=
        lambda torch, mask, a, b, out: partial(torch.where, mask, a, b, out=out),
        [node("Where")],
    )


def broadcast(shape, dtype="float32", axis=0):
    """The input has extent 1 along `axis`."""
    small = list(shape)
    small[axis] = 1

    def formula(xp, x):
        return xp.broadcast_to(x, shape)

    return _job(
        [random_values(small, dtype)],
        formula,
        partial(sk.broadcast, shape=shape),
        lambda np, x, out: partial(np.copyto, out, x),
        lambda torch, x, out: partial(out.copy_, x),
        [node("Expand", shape)],
        traced=(formula, lambda mx, x: mx.contiguous(formula(mx, x))),
    )


def concat(shape, dtype="float32", axis=0, parts=3):
    """Each of the parts has this shape."""
    return _job(
        [random_values(shape, dtype, seed) for seed in range(parts)],
        lambda xp, *xs: xp.concatenate(list(xs), axis),
        lambda *xs, **out: sk.concat(xs, axis, **out),
        lambda np, *xs: partial(np.concatenate, xs[:-1], axis, out=xs[-1]),
        lambda torch, *xs: partial(torch.cat, xs[:-1], axis, out=xs[-1]),
        [node("Concat", axis=axis)],
    )


def pad(shape, dtype="float32", axis=0, width=2, mode="constant"):
    """Both ends of `axis` are padded."""
    axis %= len(shape)
    widths = [(width, width) if each == axis else (0, 0) for each in range(len(shape))]

    def in_place(_, x, out):
        def part(array, start, stop):
            return array[(slice(None),) * axis + (slice(start, stop),)]

        before, middle, after = (
            part(out, 0, width),
            part(out, width, -width),
            part(out, -width, None),
        )
        first, last = (part(x, 0, 1), part(x, -1, None)) if mode == "edge" else (0, 0)

        def call():
            before[...], middle[...], after[...] = first, x, last

        return call

    return _job(
        [random_values(shape, dtype)],
        lambda xp, x: xp.pad(x, widths, mode=mode),
        partial(sk.pad, widths=widths, mode=mode),
        in_place,
        in_place,
        [node("Pad", np.transpose(widths).reshape(-1), mode=mode)],
    )


def _lookup_bytes(x, index, each):
    """What a lookup must read: its indices, and at least a cache line for each of them."""
    return index.nbytes + min(x.nbytes, index.size * max(each, CACHE_LINE))


def _distinct_indices(shape, axis, count):
    """No index repeats along the axis, since peers differ on which duplicate a scatter keeps."""
    rng = np.random.default_rng(3)
    others = list(shape)
    others[axis] = 1
    picks = rng.choice(shape[axis], min(count, shape[axis]), replace=False)
    picks = picks.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))
    return (picks + rng.integers(shape[axis], size=others)) % shape[axis]


def gather(shape, dtype="float32", axis=-1, count=5, index_dtype="int64"):
    x = random_values(shape, dtype)
    index = _distinct_indices(shape, axis, count).astype(index_dtype)

    def formula(xp, x, index):
        return xp.take_along_axis(x, index, axis)

    return _job(
        [x, index],
        formula,
        partial(sk.gather, axis=axis),
        lambda np, x, index, out: lambda: np.copyto(out, formula(np, x, index)),
        lambda torch, x, index, out: partial(torch.gather, x, axis, index, out=out),
        [node("GatherElements", axis=axis)],
        read_bytes=_lookup_bytes(x, index, x.itemsize),
    )


def scatter(shape, dtype="float32", axis=-1, count=5):
    index = _distinct_indices(shape, axis, count)

    def into(out, x, index, updates):
        out[...] = x
        np.put_along_axis(out, index, updates, axis)
        return out

    return _job(
        [random_values(shape, dtype), index, random_values(index.shape, dtype, 1)],
        lambda np, x, *rest: into(np.empty_like(x), x, *rest),
        partial(sk.scatter, axis=axis),
        lambda np, x, index, updates, out: partial(into, out, x, index, updates),
        lambda torch, x, index, new, out: partial(torch.scatter, x, axis, index, new, out=out),
        [node("ScatterElements", axis=axis)],
        traced=(
            lambda jnp, *arrays: jnp.put_along_axis(*arrays, axis, inplace=False),
            lambda mx, *arrays: mx.put_along_axis(*arrays, axis),
        ),
    )


def take(shape, dtype="float32", axis=0, count=100, index_dtype="int64"):
    """`count` may be a shape, such as that of a class map which a palette colours."""
    x = random_values(shape, dtype)
    index = np.random.default_rng(3).integers(shape[axis], size=count).astype(index_dtype)
    return _job(
        [x, index],
        lambda xp, x, index: xp.take(x, index, axis),
        partial(sk.take, axis=axis),
        # With the default mode NumPy buffers the whole output.
        lambda np, x, index, out: partial(x.take, index, axis, out, "clip"),
        lambda torch, x, index, out: partial(torch.index_select, x, axis, index, out=out),
        [node("Gather", axis=axis)],
        read_bytes=_lookup_bytes(x, index, x.nbytes // shape[axis]),
    )
