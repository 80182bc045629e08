"""Decode accelerator buffers with sima_kernels, check them against NumPy, and time both.

No accelerator is involved: the buffers hold random bytes in the layouts one would write.
"""

import statistics
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from yolo_pack import HEADS, IMAGE, write_pack

import sima_kernels as sk


def padded_head(random):
    spec = Path(__file__).with_name("padded_head.json")
    print(f"{spec.name}: 85 int8 channels in rows of 96 bytes, to float32")
    execute = sk.load(spec).compile()
    raw = random.bytes(80 * 80 * 96)
    out, expected = execute.allocate(), np.empty((1, 80, 80, 85), np.float32)

    def with_numpy():
        codes = np.frombuffer(raw, np.int8).reshape(1, 80, 80, 96)[..., :85]
        dequantize(codes, np.float32(0.0946), 75, expected)

    race(lambda: execute(raw, out=out), with_numpy, [(out, expected)])


def before_the_mla(pack, random):
    print(f"\npack.pre: float32 {IMAGE.shape} to int8 tiles of {IMAGE.tile}")
    execute = pack.pre.compile()
    image = random.random(IMAGE.shape, np.float32)
    out, expected = execute.allocate(), np.empty(IMAGE.size, np.int8)
    scaled = np.empty_like(image)
    (_, height, width, channels), (rows, columns, _) = IMAGE.shape, IMAGE.tile

    def with_numpy():
        np.multiply(image, np.float32(IMAGE.scale), out=scaled)
        np.add(np.rint(scaled, out=scaled), np.float32(IMAGE.zero_point), out=scaled)
        np.clip(scaled, -128, 127, out=scaled)
        tiles = scaled.reshape(height // rows, rows, width // columns, columns * channels)
        tiles = tiles.swapaxes(1, 2)
        np.copyto(expected.reshape(tiles.shape), tiles, casting="unsafe")

    race(lambda: execute(image, out=out), with_numpy, [(out["tessellate"], expected)])


def after_the_mla(pack, random):
    raw = random.bytes(pack.post.inputs["MLA_0"].requirements.storage_bytes)
    print(f"\npack.post: {len(raw):,} raw bytes to named outputs")
    for name, spec in pack.post.outputs.items():
        print(f"  {name:<9} {spec.dtype} {spec.shape}")
    execute = pack.post.compile()
    out = execute.allocate()
    expected = {head.name: np.empty(head.shape, np.float32) for head in HEADS}

    def with_numpy():
        offset = 0
        for head in HEADS:
            (_, height, width, channels), rows = head.shape, head.tile[0]
            # Each tile of whole rows holds its 16-channel blocks one after another.
            blocks = np.frombuffer(raw, np.int8, head.size, offset)
            codes = blocks.reshape(height // rows, channels // 16, rows * width, 16).swapaxes(1, 2)
            scale = np.float32(1) / np.float32(head.scale)
            dequantize(codes, scale, head.zero_point, expected[head.name].reshape(codes.shape))
            offset += head.size

    race(lambda: execute(raw, out=out), with_numpy, [(out[n], expected[n]) for n in expected])


def dequantize(codes, scale, zero_point, out):
    np.subtract(codes, np.float32(zero_point), out=out, dtype=np.float32)
    np.multiply(out, scale, out=out)


def race(ours, numpy, results):
    """Time two functions, then check that each pair of arrays they filled has the same bits."""
    our_time, numpy_time = (
        statistics.median(timeit.repeat(function, number=1, repeat=50)) * 1e6
        for function in (ours, numpy)
    )
    if any(actual.tobytes() != expected.tobytes() for actual, expected in results):
        sys.exit("  the results differ from NumPy's")
    print(
        f"  same bits as NumPy; sima_kernels {our_time:,.0f} us, NumPy {numpy_time:,.0f} us "
        f"({numpy_time / our_time:.1f}x)"
    )


def main():
    random = np.random.default_rng(0)
    padded_head(random)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "yolo_mpk.tar.gz")
        write_pack(path)
        pack = sk.load_mpk(path)
    before_the_mla(pack, random)
    after_the_mla(pack, random)


if __name__ == "__main__":
    main()
