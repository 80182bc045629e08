"""Crop a BGR camera frame, normalise it, quantize it and tile it for the MLA, in one pass."""

import numpy as np

import sima_kernels as sk
from sima_kernels.ops import quant

FRAME_SHAPE = (720, 1280, 3)
ROWS, COLUMNS = slice(40, 680), slice(320, 960)
MEAN = np.float32([0.485, 0.456, 0.406])
DEVIATION = np.float32([0.229, 0.224, 0.225])

MLA_INPUT = quant.Plan(
    input=sk.TensorSpec(shape=(640, 640, 3), dtype="float32"),
    output=sk.TensorSpec(
        shape=(640, 640, 3),
        dtype="int8",
        layout=sk.MlaTiled(axes=(-1, 0, 1, 2), tile_shape=(1, 32, 128, 3), channels="compact"),
    ),
    params=quant.Params(multiplier=53.6, zero_point=-14),
)


@sk.jit
def preprocess(frame):
    rgb = frame[ROWS, COLUMNS, ::-1].astype("float32")
    return MLA_INPUT.run((rgb / 255 - MEAN) / DEVIATION)


if __name__ == "__main__":
    frame = np.random.default_rng(0).integers(0, 256, FRAME_SHAPE, np.uint8)
    print(preprocess.plan(sk.TensorSpec.of(frame)).explain())
    print(f"{preprocess(frame).nbytes:,} bytes for the MLA")
