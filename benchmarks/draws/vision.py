"""Frames, resizes, selection and detection, at sizes that cameras and models might have."""

from typing import get_args

from sima_kernels.ops.resize import MethodName

from ..cases.selection import ORDERS
from .tensors import between, draw_tile

FORMATS = ["nv12"] * 4 + ["bgr"] * 3 + ["rgb", "bgra", "nv21", "i420", "yuyv", "yuyv", "uyvy"]
MODEL_SIDES = [224, 256, 300, 320, 384, 416, 512, 640]
CONFIDENCES = [0.001, 0.01, 0.1, 0.25, 0.5]


def _picture(rng, least=240, most=2160):
    """An even height and width, which every format allows."""
    height = between(rng, least, most)
    width = height * rng.choice([1, 4 / 3, 16 / 9, 16 / 9, rng.uniform(0.6, 2)])
    return [2 * round(side / 2) for side in (height, width)]


def _frame(rng):
    size = [rng.choice(MODEL_SIDES)] * 2
    return "frame", {
        "shape": _picture(rng),
        "format": rng.choice(FORMATS),
        "size": size,
        "target": rng.choice(["dense", *["compact" + draw_tile(rng, [*size, 3])] * 3]),
        "normalise": rng.choice(["unit", "imagenet"]),
        "mode": rng.choice(["letterbox", "letterbox", "stretch"]),
    }


def _to_rgb(rng):
    format = rng.choice([name for name in FORMATS if name != "rgb"])
    return "to_rgb", {"shape": _picture(rng), "format": format}


def _resize(rng):
    method = rng.choice(["linear", *get_args(MethodName)])
    shape, size = _picture(rng, 100), _picture(rng, 64, 1080)
    if method == "area":
        shape, size = [*map(max, shape, size)], [*map(min, shape, size)]
    words = {"shape": shape, "size": size, "method": method, "channels": rng.choice([1, 3, 3, 4])}
    return "resize", words | {"dtype": rng.choice(["uint8"] * 4 + ["float32"])}


def _crop_resize(rng):
    size = [between(rng, 24, 256), between(rng, 24, 256)]
    return "crop_resize", {"count": between(rng, 1, 100), "size": size, "shape": _picture(rng, 480)}


def draw_image(rng):
    return rng.choice([_frame] * 4 + [_resize] * 4 + [_to_rgb, _crop_resize])(rng)


def draw_selection(rng):
    """Results of varying length are `fresh`, since an `out` of their shape has too little room."""
    op = rng.choice(["top_k"] * 3 + ["nms"] * 2 + ["argsort", "sort", "masked_rows", "bincount"])
    if op == "nms":
        scene, classes = rng.choice(["crowded", "sparse"]), rng.choice([1, 3, 80])
        return op, {"count": between(rng, 20, 8400), "scene": scene, "classes": classes, "fresh": 1}
    length = between(rng, 200, 500_000)
    if op == "masked_rows":
        shape = [length // 8, rng.choice([1, 4, 6, 17, 85])]
        return op, {"shape": shape, "percent": between(rng, 1, 90), "via": "jit", "fresh": 1}
    if op == "bincount":
        return op, {"shape": [length], "bins": between(rng, 2, 256), "via": "jit", "fresh": 1}
    row = between(rng, 4, min(length, 2000))
    shape = rng.choice([[length], [length // row, row]])
    words = {"shape": shape, "dtype": rng.choice(["float32", "float32", "int8"])}
    words["order"] = rng.choice(["random"] * 6 + list(ORDERS))
    if op == "top_k":
        return op, words | {"k": between(rng, 1, min(shape[-1], 300))}
    return op, words | {"via": rng.choice(["jit", "executor", "run"])}


def draw_detection(rng):
    op = rng.choice(["heads"] * 3 + ["stock_output"] * 2 + ["class_map"])
    if op == "class_map":
        shape = [*_picture(rng, 32, 200), between(rng, 2, 40)]
        return op, {"shape": shape, "size": _picture(rng, 360, 1080), "via": "jit"}
    words = {"side": 32 * rng.randint(8, 32), "classes": between(rng, 1, 200)}
    words |= {"confidence": rng.choice(CONFIDENCES), "via": "jit", "fresh": 1}
    if op == "heads":
        return op, words | {"layout": rng.choice(["dense", "cblock"])}
    return op, words | {"dtype": rng.choice(["int8", "float32"])}
