"""Compare the `detr` decoder with its publisher's post-processing, on the real model and photos.

    pip install torch transformers timm scikit-image
    python scripts/check_detr.py

It downloads facebook/detr-resnet-50 (Apache-2.0, 167 MB), which is why it is no test.
"""

import sys

import numpy as np
import skimage.data
import torch
from transformers import AutoImageProcessor, DetrForObjectDetection

import sima_kernels as sk

MODEL = "facebook/detr-resnet-50"
PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")
MAX_PIXEL_ERROR, MAX_SCORE_ERROR = 1e-3, 1e-6


def published(processor, outputs, size, confidence):
    """The publisher's detections, sorted and clipped to the photo as ours are."""
    (found,) = processor.post_process_object_detection(outputs, confidence, [size])
    boxes, scores, classes = (found[key].numpy() for key in ("boxes", "scores", "labels"))
    order = np.argsort(-scores, kind="stable")
    return boxes[order].clip(0, size[::-1] * 2), scores[order], classes[order]


def main():
    processor = AutoImageProcessor.from_pretrained(MODEL)
    model = DetrForObjectDetection.from_pretrained(MODEL).eval()
    failures = 0
    for name in PHOTOS:
        photo = getattr(skimage.data, name)()
        inputs = processor(images=photo, return_tensors="pt")
        with torch.no_grad():
            outputs = model(**inputs)
        fit = sk.Fit(photo.shape[:2], tuple(inputs["pixel_values"].shape[2:]), "stretch")
        for confidence in (0.9, 0.25, 0.001):
            decoder = sk.BoxDecoder("detr", fit.target, "logits", confidence)
            found = decoder(
                boxes=outputs.pred_boxes.numpy(), scores=outputs.logits.numpy(), fit=fit
            )
            boxes, scores, classes = published(processor, outputs, fit.source, confidence)
            agrees = np.array_equal(found["classes"], classes)
            report = f"{name} at {confidence}: {len(found['classes'])} of {len(classes)} detections"
            if agrees:
                pixels = np.abs(found["boxes"] - boxes).max(initial=0)
                score = np.abs(found["scores"] - scores).max(initial=0)
                agrees = pixels <= MAX_PIXEL_ERROR and score <= MAX_SCORE_ERROR
                report += f", within {pixels:.1e} pixels and {score:.1e} in score"
            print(report, "" if agrees else "DIFFERENT")
            failures += 0 if agrees else 1
    sys.exit(failures)


if __name__ == "__main__":
    main()
