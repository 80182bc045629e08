"""Keep the anchors whose best score passes, in one call whose results vary in length."""

import numpy as np

import sima_kernels as sk

ANCHORS, CLASSES = 8400, 80
SCORE_SCALE, SCORE_ZERO_POINT = 1 / 255, -128
BOX_SCALE, BOX_ZERO_POINT = 2.6, -125


@sk.jit
def detect(score_codes, box_codes, threshold=0.5):
    """The boxes, scores and classes of the anchors whose best score is above `threshold`.

    The threshold is compared with the codes, and all else is computed only for what passes.
    """
    scores = sk.dequantize(score_codes, SCORE_SCALE, SCORE_ZERO_POINT)
    boxes = sk.dequantize(box_codes, BOX_SCALE, BOX_ZERO_POINT)
    passed = scores.max(-1) > threshold
    return boxes[passed], scores.max(-1)[passed], scores.argmax(-1)[passed]


def made_up_outputs(objects):
    """A model's INT8 outputs with so many confident anchors. The MLA pads rows to 16 bytes."""
    rng = np.random.default_rng(objects)
    score_codes = rng.integers(-128, -100, (ANCHORS, CLASSES), np.int8)
    confident = rng.choice(ANCHORS, objects, replace=False), rng.integers(CLASSES, size=objects)
    score_codes[confident] = rng.integers(10, 128, objects)
    return score_codes, rng.integers(-128, 128, (ANCHORS, 16), np.int8)[:, :4]


if __name__ == "__main__":
    for objects in (3, 0, 1):
        print(f"a frame with {objects}:")
        for box, score, label in zip(*detect(*made_up_outputs(objects))):
            print(f"  class {label:2}, score {score:.2f}, box {box.round()}")
