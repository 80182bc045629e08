"""Letterbox an NV12 frame, normalise it, quantize it and tile it for the MLA, in one pass."""

import numpy as np

import sima_kernels as sk
from sima_kernels.ops import quant

CAMERA = sk.Frame(height=1080, width=1920, format="nv12", color="bt709")
FIT = sk.Fit(source=(1080, 1920), target=(640, 640), mode="letterbox")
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
def preprocess(buffer):
    rgb = FIT.image(sk.to_rgb(buffer, CAMERA)).astype("float32")
    return MLA_INPUT.run((rgb / 255 - MEAN) / DEVIATION)


if __name__ == "__main__":
    buffer = np.random.default_rng(0).integers(0, 256, CAMERA.storage_bytes, np.uint8)
    print(preprocess.plan(sk.TensorSpec.of(buffer)).explain())
    print(f"{preprocess(buffer).nbytes:,} bytes for the MLA")
    print("The model's box (100, 200, 300, 400) is the camera's", FIT.boxes([100, 200, 300, 400]))
