"""Box decoding from the publishers' formulas, one candidate at a time and in float64."""

import math

import numpy as np

from tests.reference.selection import nms


def sigmoid(x):
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def softmax(x):
    powers = np.exp(x - x.max())
    return powers / powers.sum()


def corners(x, y, width, height):
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def best_of(values):
    """The first of the largest, and its index. NumPy takes a NaN for the largest."""
    return values.max(), int(values.argmax())


def cells(levels, size):
    for level, head in enumerate(levels):
        for y, x in np.ndindex(head.shape[1:3]):
            yield level, y, x, size[0] / head.shape[1]


def ultralytics(heads, decoder, chance):
    is_v8 = decoder.family == "yolov8"
    for level, y, x, stride in cells(heads["boxes"], decoder.size):
        at = {role: heads[role][level][0, y, x] for role in heads if role != "prototypes"}
        sides = at["boxes"]
        if is_v8:
            sides = [softmax(bins) @ np.arange(16) for bins in sides.reshape(4, 16)]
        left, top, right, bottom = sides
        box = np.array([x - left, y - top, x + right, y + bottom]) + 0.5
        found = {"boxes": box * stride}
        if "coefficients" in at:
            found["coefficients"] = at["coefficients"]
        if "keypoints" in at:
            gain, shift = (2, 0) if is_v8 else (1, 0.5)
            found["keypoints"] = [
                [(gain * u + x + shift) * stride, (gain * v + y + shift) * stride, sigmoid(seen)]
                for u, v, seen in at["keypoints"].reshape(-1, 3)
            ]
        pairs = [best_of(at["scores"])] if is_v8 else [(v, k) for k, v in enumerate(at["scores"])]
        for value, label in pairs:
            yield {**found, "scores": chance(value), "classes": label}


def yolov5(heads, decoder, chance):
    for head, anchors in zip(heads["boxes"], decoder.anchors, strict=True):
        stride, each = decoder.size[0] / head.shape[1], head.shape[3] // len(anchors)
        for a, y, x in np.ndindex(len(anchors), *head.shape[1:3]):
            values = head[0, y, x, a * each : (a + 1) * each]
            u, v, width, height, objectness = chance(values[:5])
            value, label = best_of(values[5:])
            centre = (2 * u - 0.5 + x) * stride, (2 * v - 0.5 + y) * stride
            size = (2 * width) ** 2 * anchors[a, 0], (2 * height) ** 2 * anchors[a, 1]
            box = corners(*centre, *size)
            yield {"boxes": box, "scores": objectness * chance(value), "classes": label}


def yolox(heads, decoder, chance):
    for level, y, x, stride in cells(heads["boxes"], decoder.size):
        u, v, width, height, objectness = heads["boxes"][level][0, y, x]
        value, label = best_of(heads["scores"][level][0, y, x])
        box = np.array(corners(u + x, v + y, math.exp(width), math.exp(height))) * stride
        yield {"boxes": box, "scores": chance(objectness) * chance(value), "classes": label}


def ssd(heads, decoder, chance):
    priors, (height, width) = iter(decoder.priors), decoder.size
    for boxes, scores in zip(heads["boxes"], heads["scores"], strict=True):
        offsets = boxes.reshape(-1, 4)
        for t, values in zip(offsets, scores.reshape(len(offsets), -1)):
            x, y, w, h = next(priors).tolist()
            growth = [math.exp(min(each / 5, math.log(62.5))) for each in t[2:]]
            box = corners(x + t[0] / 10 * w, y + t[1] / 10 * h, w * growth[0], h * growth[1])
            label = 1 + best_of(values[1:])[1]
            box = np.multiply(box, [width, height] * 2)
            yield {"boxes": box, "scores": chance(values)[label], "classes": label}


def detr(heads, decoder, chance):
    height, width = decoder.size
    for box, values in zip(heads["boxes"][0][0], heads["scores"][0][0], strict=True):
        label = best_of(values[:-1])[1]
        box = np.multiply(corners(*box), [width, height] * 2)
        yield {"boxes": box, "scores": chance(values)[label], "classes": label}


def decoded(heads, decoder, chance):
    for box, values in zip(heads["boxes"][0][0], heads["scores"][0][0], strict=True):
        value, label = best_of(values)
        yield {"boxes": corners(*box), "scores": chance(value), "classes": label}


FAMILIES = {"yolov8": ultralytics, "yolo26": ultralytics}
FAMILIES |= {each.__name__: each for each in (yolov5, yolox, ssd, detr, decoded)}


def mask(found, prototypes, size):
    x1, y1, x2, y2 = found["boxes"]
    y, x = np.indices(prototypes.shape[:2])
    y, x = y * size[0] / prototypes.shape[0], x * size[1] / prototypes.shape[1]
    return (prototypes @ found["coefficients"] > 0) & (x1 <= x) & (x < x2) & (y1 <= y) & (y < y2)


def in_source(points, fit):
    """Rows that start with x and y."""
    moved = np.array(points, float)
    for column, axis in enumerate((1, 0)):
        moved[:, column] = (moved[:, column] - fit.offset[axis]) * fit.source[axis] / fit.size[axis]
    return moved


def detect(decoder, heads, fit=None):
    """A dict for each detection, best first. `decoder` and `fit` are read only for their fields."""
    heads = {role: [head.astype(float) for head in levels] for role, levels in heads.items()}
    chance = softmax if decoder.family in ("ssd", "detr") else sigmoid
    every = FAMILIES[decoder.family](
        heads, decoder, chance if decoder.scores == "logits" else lambda x: x
    )
    passed = [each for each in every if np.float32(each["scores"]) > np.float32(decoder.confidence)]
    if decoder.family in ("yolo26", "detr"):
        kept = sorted(passed, key=lambda each: -np.float32(each["scores"]))[: decoder.limit]
    else:
        columns = (
            np.array([each[key] for each in passed]) for key in ("boxes", "scores", "classes")
        )
        kept = [passed[k] for k in nms(*columns, iou=decoder.iou, limit=decoder.limit)]
    for found in kept:
        if "coefficients" in found:
            found["masks"] = mask(found, heads["prototypes"][0][0], decoder.size)
            del found["coefficients"]
        if fit:
            box = in_source(np.reshape(found["boxes"], (2, 2)), fit)
            found["boxes"] = box.clip(0, fit.source[::-1]).ravel()
        if fit and "keypoints" in found:
            found["keypoints"] = in_source(found["keypoints"], fit)
    return kept
