"""A case's name is its whole definition: a builder, then that builder's arguments.

    dequant shape=1x80x80x85 source=pad96 axis=-1 via=function fresh=1

Three arguments suit every builder: `via` is the interface (executor, the default, or run,
function, jit, pipeline or cli), `fresh=1` leaves out `out=`, and `shift=N` starts the buffers N
elements past a cache line. `storage.storage` lists the names of layouts.
"""

import re
from functools import partial

from ..storage import zeros
from . import (
    applications,
    conversions,
    detection,
    everyday,
    folds,
    frames,
    movement,
    numpy_calls,
    selection,
    stages,
    stalls,
    whole_frame,
)

GROUPS = {
    "conversions and model stages": {
        **{op: partial(conversions.job, op) for op in ("dequant", "quant", "cast")},
        "pre": stages.pre,
        "post": stages.post,
    },
    "reductions and scans": {
        **{op: partial(folds.reduction, op) for op in folds.REDUCTIONS},
        **{op: partial(folds.scan, op) for op in folds.SCANS},
        "softmax": folds.softmax,
        "dynamic_quantize": folds.dynamic_quantize,
    },
    "data movement": {
        "broadcast": movement.broadcast,
        "concat": movement.concat,
        "pad": movement.pad,
        "gather": movement.gather,
        "scatter": movement.scatter,
        "take": movement.take,
    },
    "frames and resizing": {
        "frame": frames.frame_job,
        "to_rgb": frames.to_rgb,
        "resize": frames.resize,
        "crop_resize": frames.crop_resize,
    },
    "sorting and selecting": {
        "top_k": selection.top_k,
        "argsort": selection.argsort,
        "sort": numpy_calls.sort,
        "nms": selection.nms,
        "masked_rows": numpy_calls.masked_rows,
        "bincount": numpy_calls.bincount,
    },
    "detection": {
        "heads": detection.heads,
        "stock_output": detection.stock_output,
        "class_map": detection.class_map,
        "whole_frame": whole_frame.job,
    },
    "NumPy programs, unchanged": {"program": everyday.job},
    "calls that change": stalls.BUILDERS,
    "other": {
        "dot": folds.dot,
        "sigmoid": movement.sigmoid,
        "clip": movement.clip,
        "where": movement.where,
        "camera": applications.camera_job,
        "segmentation": applications.segmentation_job,
        "pooling": applications.pooling_job,
        "int8_convolution": applications.convolution_job,
    },
}
BUILDERS = {name: builder for group in GROUPS.values() for name, builder in group.items()}


def _value(key, text):
    if key in ("shape", "size") or (key == "count" and "x" in text):
        return tuple(map(int, text.split("x")))
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def _moved(array, shift):
    moved = zeros(array.shape, array.dtype, shift)
    moved[...] = array
    return moved


def build(name):
    """The job that `name` defines, and the interface to run it through."""
    builder, *words = name.split()
    arguments = {key: _value(key, text) for key, text in (word.split("=") for word in words)}
    interface, shift = arguments.pop("via", "executor"), arguments.pop("shift", 0)
    fresh = bool(arguments.pop("fresh", 0))
    job = BUILDERS[builder](**arguments)
    job.inputs = [_moved(array, shift) for array in job.inputs]
    job.fresh, job.shift = fresh, shift
    return job, interface
