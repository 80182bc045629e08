"""YOLOv8's six INT8 heads to boxes in a camera's pixels, in one call."""

import numpy as np

import sima_kernels as sk

GRIDS, CLASSES = (80, 40, 20), 80
BOX_SCALE, BOX_ZERO_POINT = 0.12, -56
SCORE_SCALE, SCORE_ZERO_POINT = 0.15, 90

FIT = sk.Fit(source=(1080, 1920), target=(640, 640), mode="letterbox")
DECODER = sk.BoxDecoder(family="yolov8", size=(640, 640), scores="logits", confidence=0.5)


@sk.jit
def detect(box_codes, score_codes):
    """The threshold is compared with the codes, and all else is computed only for what passes."""
    boxes = [sk.dequantize(codes, BOX_SCALE, BOX_ZERO_POINT) for codes in box_codes]
    scores = [sk.dequantize(codes, SCORE_SCALE, SCORE_ZERO_POINT) for codes in score_codes]
    return DECODER(boxes=boxes, scores=scores, fit=FIT)


def made_up_heads(objects):
    """A model's outputs, with so many confident cells in the middle of the finest level."""
    rng = np.random.default_rng(objects)
    box_codes = [rng.integers(-100, 0, (1, n, n, 64), np.int8) for n in GRIDS]
    score_codes = [rng.integers(-128, 40, (1, n, n, CLASSES), np.int8) for n in GRIDS]
    rows, columns = rng.integers(25, 55, (2, objects))
    score_codes[0][0, rows, columns, rng.integers(CLASSES, size=objects)] = 110
    return box_codes, score_codes


if __name__ == "__main__":
    for objects in (3, 0, 1):
        print(f"a frame with {objects}:")
        found = detect(*made_up_heads(objects))
        for box, score, label in zip(found["boxes"], found["scores"], found["classes"]):
            print(f"  class {label:2}, score {score:.2f}, box {box.round()}")
