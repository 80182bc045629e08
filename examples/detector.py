"""Find each anchor's best score, select with NumPy, and dequantize only the boxes that pass."""

import numpy as np

import sima_kernels as sk

ANCHORS, CLASSES = 8400, 80
SCORE_SCALE, SCORE_ZERO_POINT = 1 / 255, -128
BOX_SCALE, BOX_ZERO_POINT = 2.6, -125


@sk.jit
def best_classes(score_codes):
    scores = sk.dequantize(score_codes, SCORE_SCALE, SCORE_ZERO_POINT)
    return sk.max(scores, axis=-1), sk.argmax(scores, axis=-1)


def _decode_boxes(box_codes, anchors):
    return sk.dequantize(sk.take(box_codes, anchors, axis=0), BOX_SCALE, BOX_ZERO_POINT)


# The number of anchors differs from frame to frame; a shapeless function is traced only once.
decode_boxes = sk.jit(_decode_boxes, shapeless=True)


def detect(score_codes, box_codes, threshold=0.5):
    """The boxes, scores and classes of the anchors whose best score is above `threshold`."""
    scores, classes = best_classes(score_codes)
    anchors = np.flatnonzero(scores > threshold)
    return decode_boxes(box_codes, anchors), scores[anchors], classes[anchors]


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
