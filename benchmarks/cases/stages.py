"""The whole pre- and post-processing of three real models, from their shapes and tiles."""

from functools import partial
from itertools import accumulate

import numpy as np

import sima_kernels as sk

from .. import peers
from ..job import Job, random_values, spec
from ..storage import Strided, round_up, run, storage
from .conversions import conversion, plan

YOLO_HEADS = [(1, side, side, channels) for channels in (64, 80) for side in (80, 40, 20)]
BF16_TILES = ["16x16x16", "8x8x16", "4x4x16", "16x4x80", "8x2x80", "4x1x80"]
SSD_HEADS = [(1, side, side, channels) for channels in (24, 546) for side in (20, 10, 5, 3, 2, 1)]

INPUTS = {
    "yolo_int8": storage("compact32x128x3", (1, 640, 640, 3), "int8"),
    "yolo_bf16": storage("compact640x32x3", (1, 640, 640, 3), "bfloat16"),
    "ssd": storage("dense", (1, 320, 320, 3), "int8"),
}
HEADS = {
    "yolo_int8": [storage(f"cblock1x{s[2]}x{s[3]}", s, "int8") for s in YOLO_HEADS],
    "yolo_bf16": [storage(f"cblock{t}", s, "bfloat16") for t, s in zip(BF16_TILES, YOLO_HEADS)],
    "ssd": [storage(f"pad{round_up(s[3], 16)}", s, "int8") for s in SSD_HEADS],
}


def pre(model):
    target = INPUTS[model]
    source = Strided(target.shape, "float32")
    op, params = "quant", {"multiplier": 31.7, "zero_point": -3}
    if target.name == "bfloat16":
        op, params = "cast", {}
    work, image = conversion(op, source, target, params), random_values(source.shape, "float32")
    step = sk.Step(plan(op, source, target, params), reads=["image"], writes="mla")
    torch = [peers.torch(work.torch)] if target.planes == 1 else []
    return Job(
        sources=[source],
        targets=[target],
        inputs=[image],
        expected=[target.read(work.apply(image))],
        peers=[peers.numpy(work.numpy), peers.jax(work.jax), *torch],
        plan=sk.Pipeline(inputs={"image": spec(source)}, steps=[step], outputs=["mla"]),
    )


def post(model):
    """YOLO's heads lie end to end in one buffer; SSD's have a buffer each."""
    heads, together = HEADS[model], model != "ssd"
    stored = [head.write(random_values(head.shape, head.name, n)) for n, head in enumerate(heads)]
    starts = [0, *accumulate(head.nbytes for head in heads)]
    sources, inputs = heads, stored
    if together:
        sources = [Strided((starts[-1],), "uint8")]
        inputs = [np.concatenate([part.reshape(-1).view(np.uint8) for part in stored])]

    works, steps = [], []
    for n, head in enumerate(heads):
        op, params = "dequant", {"scale": 1 / (8.1 + n), "zero_point": 7 * n - 50}
        if head.name == "bfloat16":
            op, params = "cast", {}
        sides = (op, head, Strided(head.shape, "float32"), params)
        works.append(conversion(*sides))
        view = plan(*sides, offset_bytes=starts[n] if together else None)
        steps.append(sk.Step(view, reads=[f"mla{0 if together else n}"], writes=f"head{n}"))

    def split(buffers):
        if not together:
            return buffers
        return [h.as_stored(buffers[0][a:b]) for h, a, b in zip(heads, starts, starts[1:])]

    def in_place(method, library, *arrays, **options):
        parts, outs = split(arrays[: len(inputs)]), arrays[len(inputs) :]
        each = zip(works, parts, outs)
        return partial(run, [getattr(w, method)(library, x, y, **options) for w, x, y in each])

    def jax(jnp, *buffers):
        return [work.jax(jnp, part) for work, part in zip(works, split(buffers))]

    rivals = [peers.numpy(partial(in_place, "numpy")), peers.jax(jax)]
    if not together:
        rivals.append(peers.numpy(partial(in_place, "numpy", staged=True), "staged"))
        rivals.append(peers.torch(partial(in_place, "torch")))
    return Job(
        sources=sources,
        inputs=inputs,
        expected=[work.apply(part) for work, part in zip(works, stored)],
        peers=rivals,
        plan=sk.Pipeline(
            inputs={f"mla{n}": spec(source) for n, source in enumerate(sources)},
            steps=steps,
            outputs=[f"head{n}" for n in range(len(heads))],
        ),
    )
