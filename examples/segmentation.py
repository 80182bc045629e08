"""Find each pixel's class straight from the MLA's tiled bytes, with no tensor of logits."""

import numpy as np

import sima_kernels as sk
from sima_kernels.ops import dequant

LOGITS = dequant.Plan(
    input=sk.TensorSpec(
        shape=(256, 256, 21), dtype="int8", layout=sk.MlaCBlocked(tile_shape=(2, 256, 21))
    ),
    params=dequant.Params(scale=0.11, zero_point=-40),
)


@sk.jit
def classes(raw):
    return sk.argmax(LOGITS.run(raw), axis=-1).astype("uint8")


if __name__ == "__main__":
    size = LOGITS.input_requirements.storage_bytes
    raw = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    print(classes.plan(sk.TensorSpec.of(raw)).explain())
    print("pixels in each class:", np.bincount(classes(raw).ravel()))
