"""Draw programs f(g(x)) from a seed, and time each fused beside its two halves called in turn."""

import argparse
import math
import random
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import sima_kernels as sk
from sima_kernels.limits import MAX_IMAGE_SIDE

from .timing import seconds

# The most that fusing may cost.
GOAL = 1.15
# No tensor is smaller or larger than this, so that a program takes about 20 µs to 1 ms.
LEAST_ELEMENTS, MOST_ELEMENTS = 100_000, 1_500_000
INNER_EXTENTS = [3, 4, 8, 19, 32, 64, 80, 100, 256, 640]
ROUNDS, BATCH_SECONDS = 7, 0.001


class Half(NamedTuple):
    """`call(x, *others)`. The others are run-time inputs, and whatever `call` holds is constant."""

    name: str
    call: Callable
    others: tuple = ()


def numpy_rng(rng):
    return np.random.default_rng(rng.getrandbits(32))


def values(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return numpy_rng(rng).uniform(0.5, 1.5, shape).astype(dtype)
    return numpy_rng(rng).integers(0, 128, shape).astype(dtype)


def along(x, axis, extent, others=None):
    """The shape of `x` with another extent on one axis, and perhaps `others` on the rest."""
    return tuple(extent if k == axis else others or n for k, n in enumerate(x.shape))


def real(x):
    return x.astype("float32")


def cheap_map(rng, x):
    return rng.choice(
        [
            Half("scale", lambda x: real(x) * 0.5 + 1),
            Half("clip", lambda x: sk.clip(x, 1, 100)),
            Half("add", np.add, (values(rng, x.shape, x.dtype),)),
        ]
    )


def costly_map(rng, x):
    functions = {"sigmoid": sk.sigmoid, "tanh": np.tanh, "log": lambda x: np.log(abs(x) + 1)}
    functions["sqrt"] = lambda x: np.sqrt(abs(x)) / (x + 200)
    name = rng.choice(list(functions))
    return Half(name, lambda x: functions[name](real(x)))


def conversion(rng, x):
    axis = rng.choice([None, rng.randrange(x.ndim)])
    scale = 0.02 if axis is None else values(rng, x.shape[axis], "float32") / 50
    convert = sk.quantize if x.dtype.kind == "f" else sk.dequantize
    return Half(f"{convert.__name__} axis={axis}", lambda x: convert(x, scale, 3, axis=axis))


def broadcast(rng, x):
    axis, count = rng.randint(0, x.ndim), rng.choice([2, 3, 16])
    shape = [*x.shape[:axis], 1, *x.shape[axis:]]
    other = values(rng, [count if k == axis else 1 for k in range(len(shape))], x.dtype)
    return Half(f"broadcast {count} axis={axis}", lambda x, y: x.reshape(shape) + y, (other,))


def transpose(rng, x):
    axes = rng.sample(range(x.ndim), x.ndim)
    return Half(f"transpose {axes}", lambda x: x.transpose(axes)) if axes != sorted(axes) else None


def reshape(rng, x):
    last = rng.choice([n for n in (1, *INNER_EXTENTS) if x.size % n == 0])
    return Half(f"reshape {last}", lambda x: x.reshape(-1, last))


def crop(rng, x):
    axis = rng.randrange(x.ndim)
    start, step = rng.choice([(1, 1), (x.shape[axis] // 2, 1), (0, 2), (None, -1)])
    key = (slice(None),) * axis + (slice(start, None, step),)
    return Half(f"slice {start}::{step} axis={axis}", lambda x: x[key])


def concat(rng, x):
    axis = rng.randrange(x.ndim)
    other = values(rng, along(x, axis, rng.choice([1, x.shape[axis]])), x.dtype)
    name = f"concat {other.shape[axis]} axis={axis}"
    return Half(name, lambda x, y: sk.concat([x, y], axis), (other,))


def pad(rng, x):
    axis, mode = rng.randrange(x.ndim), rng.choice(["constant", "edge"])
    widths = [(1, 2) if k == axis else (0, 0) for k in range(x.ndim)]
    return Half(f"pad {mode} axis={axis}", lambda x: sk.pad(x, widths, mode=mode))


def with_tables(rng, name, call, *tables):
    if rng.random() < 0.5:
        return Half(f"{name} constant", lambda x: call(x, *tables))
    return Half(f"{name} run-time", call, tables)


def indexing(rng, x):
    axis, pick = rng.randrange(x.ndim), rng.choice([sk.take, sk.take, sk.gather])
    count = math.ceil(x.shape[axis] * rng.choice([0.25, 1, 2]))
    shape = count if pick is sk.take else along(x, axis, count)
    index = numpy_rng(rng).integers(0, x.shape[axis], shape, np.int32)
    return with_tables(rng, f"{pick.__name__} {count} axis={axis}", partial(pick, axis=axis), index)


def interpolation(rng, x):
    """Linear, along one axis, from two takes."""
    axis = rng.randrange(x.ndim)
    count = math.ceil(x.shape[axis] * rng.choice([0.4, 1.5, 2]))
    places = np.linspace(0, x.shape[axis] - 1, count)
    low, high = np.floor(places).astype(np.int32), np.ceil(places).astype(np.int32)
    weight = np.float32(places - low).reshape(along(x, axis, count, others=1))

    def call(x, low, high):
        return real(sk.take(x, low, axis)) * (1 - weight) + real(sk.take(x, high, axis)) * weight

    return with_tables(rng, f"interpolate {count} axis={axis}", call, low, high)


def along_an_axis(functions, rng, x):
    function, axis = rng.choice(functions), rng.randrange(x.ndim)
    return Half(f"{function.__name__} axis={axis}", partial(function, axis=axis))


def dot(rng, x):
    other = values(rng, (x.shape[-1], rng.choice([1, 4, 16])), x.dtype)
    dtype = None if x.dtype.kind == "f" else "int32"
    return Half(f"dot {other.shape[1]}", partial(sk.dot, dtype=dtype), (other,))


def resize(rng, x):
    if x.ndim < 2 or x.dtype not in (np.uint8, np.float32) or min(x.shape[:2]) < 16:
        return None
    factor, method = rng.choice([0.4, 0.75, 1.5]), rng.choice(["linear", "nearest", "area"])
    size = [math.ceil(extent * factor) for extent in x.shape[:2]]
    if max(*size, *x.shape[:2]) > MAX_IMAGE_SIDE:
        return None
    return Half(
        f"resize {method} {factor}", partial(sk.resize, size=size, method=method, axes=(0, 1))
    )


reduction = partial(along_an_axis, [sk.sum, sk.sum, sk.max, sk.argmax, sk.prod])
scan = partial(along_an_axis, [sk.cumsum, sk.cummax])
softmax = partial(along_an_axis, [sk.softmax])
# A kind that is listed more than once is drawn that much more often.
KINDS = [cheap_map, costly_map, conversion, indexing, interpolation, reduction] * 2
KINDS += [broadcast, transpose, reshape, crop, concat, pad, scan, softmax, dot, resize]


def planned(call, *arrays):
    return sk.jit(call).plan(*map(sk.TensorSpec.of, arrays))


def draw_half(rng, x, least):
    """A half that applies to `x`, and an array like its result."""
    while True:
        if half := rng.choice(KINDS)(rng, x):
            (spec,) = planned(half.call, x, *half.others).output_specs
            if least <= math.prod(spec.shape) <= 2 * MOST_ELEMENTS:
                return half, np.empty(spec.shape, spec.dtype)


class Program:
    """The same seed and number always give the same program."""

    def __init__(self, seed, number):
        rng = random.Random(f"{seed}:{number}")
        elements = LEAST_ELEMENTS * (MOST_ELEMENTS / LEAST_ELEMENTS) ** rng.random()
        inner = [rng.choice(INNER_EXTENTS)]
        if rng.random() < 0.6:
            inner.insert(0, round((elements / inner[0]) ** rng.uniform(0.35, 0.65)))
        shape = round(elements / math.prod(inner)), *inner
        x = values(rng, shape, rng.choice(["float32", "float32", "uint8"]))
        g, middle = draw_half(rng, x, least=1000)
        f, result = draw_half(rng, middle, least=1)
        self.name = f"{number}: {x.dtype} {shape} | {g.name} | {f.name}"
        self.x, self.g, self.f, self.middle, self.result = x, g, f, middle, result
        self.halves = planned(g.call, x, *g.others), planned(f.call, middle, *f.others)
        self.fused = planned(self._composed, x, *g.others, *f.others)

    def _composed(self, x, *others):
        count = len(self.g.others)
        return self.f.call(self.g.call(x, *others[:count]), *others[count:])

    def calls(self):
        """Fused and in turn, each on one thread, after checking that their bits agree."""

        def bound(pipeline, out, *arrays):
            return partial(
                pipeline.compile(threads=1), *arrays, out=dict.fromkeys(pipeline.outputs, out)
            )

        fused = bound(self.fused, self.result, self.x, *self.g.others, *self.f.others)
        first = bound(self.halves[0], self.middle, self.x, *self.g.others)
        second = bound(self.halves[1], self.result, self.middle, *self.f.others)

        def in_turn():
            first()
            second()

        in_turn()
        expected = self.result.tobytes()
        self.result.reshape(-1).view(np.uint8)[...] = 0xA5
        fused()
        if self.result.tobytes() != expected:
            raise AssertionError(f"fusing changed the bits of {self.name}")
        return fused, in_turn


def best_seconds(calls):
    """The best batch of each call. They take turns, so that both meet the same disturbances."""
    counts = [math.ceil(BATCH_SECONDS / seconds(call)) for call in calls]

    def warm(call, count):
        call()
        return seconds(call, count)

    rounds = [list(map(warm, calls, counts)) for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds)]


def summary(ratios):
    deciles = statistics.quantiles(ratios, n=10, method="inclusive")
    return (
        f"{len(ratios)} programs, fused time over the halves': least {min(ratios):.2f}, "
        f"median {deciles[4]:.2f}, ninth decile {deciles[8]:.2f}, most {max(ratios):.2f}; "
        f"{sum(ratio > GOAL for ratio in ratios)} above {GOAL}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=150, help="how many to draw")
    parser.add_argument("--only", type=int, nargs="+", help="run these numbers, and explain them")
    parser.add_argument("--check", action="store_true", help="compare the bits, and time nothing")
    options = parser.parse_args()
    ratios = []
    for number in options.only or range(options.cases):
        program = Program(options.seed, number)
        calls = program.calls()
        if options.only:
            print(*(each.explain(1) for each in (program.fused, *program.halves)), sep="\n")
        if not options.check:
            fused, in_turn = best_seconds(calls)
            ratios.append(fused / in_turn)
            times = f"{fused * 1e6:8.1f} µs fused {in_turn * 1e6:8.1f} µs in turn"
            print(f"{ratios[-1]:5.2f} {times}  {program.name}", flush=True)
    if len(ratios) > 1:
        print(summary(ratios))
    sys.exit(any(ratio > GOAL for ratio in ratios))


if __name__ == "__main__":
    main()
