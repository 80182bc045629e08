import json
import sys
from pathlib import Path

import numpy as np

COMMAND = [sys.executable, "-m", "sima_kernels"]
SHAPE = (4, 6)
PADDED = {"kind": "strided", "strides_bytes": [8, 1]}


def write_spec(data, name="spec.json"):
    Path(name).write_text(json.dumps(data))


def write_plan(name="spec.json", output=None, **source):
    plan = {
        "op": "dequant",
        "input": {"shape": SHAPE, "dtype": "int8", **source},
        "params": {"scale": 0.5, "zero_point": 3},
    }
    write_spec(plan | ({"output": {"shape": SHAPE, **output}} if output else {}), name)


def write_heads(first="boxes"):
    """Two tensors, one after the other in one buffer."""
    steps = [
        {
            "op": "dequant",
            "reads": ["raw"],
            "writes": name,
            "input": {"shape": SHAPE, "dtype": "int8", "offset_bytes": offset},
            "params": {"scale": 0.5, "zero_point": 3},
        }
        for name, offset in ((first, 0), ("scores", 24))
    ]
    inputs = {"raw": {"shape": [48], "dtype": "uint8"}}
    write_spec({"op": "pipeline", "inputs": inputs, "steps": steps, "outputs": [first, "scores"]})


def write_pack():
    """A model with one quantized input, and one output in tiles of 2x2x16."""
    image, head = [1, 4, 4, 3], [1, 4, 4, 32]

    def plugin(sequence, reads, writes, kernel=None, shapes=(), **params):
        config = {"desired_batch_size": 1, "actual_batch_size": 1}
        if kernel:
            params |= {"input_shapes": shapes[:1], "output_shapes": shapes[1:]}
            config |= {"kernel": f"{kernel}_transform", "params": params}
        return {
            "name": f"step{sequence}",
            "sequence": sequence,
            "processor": "EV74" if kernel else "MLA",
            "config_params": config,
            "input_nodes": [dict(zip(("name", "size"), reads))],
            "output_nodes": [dict(zip(("name", "size"), writes))],
        }

    codes_in = {"channel_params": [[4.0, 1]], "rounding": "TONEAREST", "output_data_type": "int8"}
    tiles = {"slice_shape": [2, 2, 16], "align_c16": True, "cblock": True, "frame_type": "int8"}
    codes_out = {"channel_params": [[2.0, 3]], "input_data_type": "int8"}
    plugins = [
        plugin(1, ("image", 192), ("q", 48), "quantization", [image, image], **codes_in),
        plugin(2, ("q", 48), ("mla", 512)),
        plugin(
            3,
            ("mla", 512),
            ("d", 512),
            "detessellation",
            [[1, 512], head],
            frame_shape=head,
            **tiles,
        ),
        plugin(4, ("d", 512), ("out/heat", 2048), "dequantization", [head, head], **codes_out),
    ]
    inputs = [{"name": "image", "size": 192, "input_range": None}]
    write_spec({"name": "tiny", "input_nodes": inputs, "plugins": plugins}, "tiny_mpk.json")


def codes(*shape):
    return np.random.default_rng(0).integers(-128, 128, shape, np.int8)


def values(q):
    return (q.astype(np.float32) - 3) * np.float32(0.5)
