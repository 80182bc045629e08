"""Write small manifests step by step, sized by the address formula rather than by the product."""

import json
import math
from typing import NamedTuple

from tests.importers.mpk_reference import numpy_dtype, tile_offsets


class Node(NamedTuple):
    name: str
    size: int
    shape: tuple = ()
    dtype: str = "int8"


def dense(name, shape, dtype):
    return Node(name, math.prod(shape) * numpy_dtype(dtype).itemsize, tuple(shape), dtype)


def tiling(tile, encoding, dtype):
    return {
        "slice_shape": list(tile),
        "align_c16": encoding != "compact",
        "cblock": encoding == "cblock16",
        "frame_type": dtype,
    }


def tiled_size(shape, tile, encoding="cblock16", dtype="int8"):
    return tile_offsets(shape, tiling(tile, encoding, dtype))[1]


class Builder:
    def __init__(self, batch=1):
        self.batch = batch
        self.data = {"name": "test", "input_nodes": [], "plugins": []}

    def save(self, folder):
        path = folder / "test_mpk.json"
        path.write_text(json.dumps(self.data))
        return path

    def plugin(self, name):
        return next(plugin for plugin in self.data["plugins"] if plugin["name"] == name)

    def input(self, name, shape, dtype="float32", input_range=None):
        node = dense(name, shape, dtype)
        entry = {"name": name, "size": node.size, "input_range": input_range}
        self.data["input_nodes"].append(entry)
        return node

    def step(self, name, processor, inputs, outputs, **config):
        batches = {"desired_batch_size": self.batch, "actual_batch_size": self.batch}
        self.data["plugins"].append(
            {
                "name": name,
                "sequence": len(self.data["plugins"]) + 1,
                "processor": processor,
                "config_params": config if processor == "A65" else batches | config,
                "input_nodes": [{"name": node.name, "size": node.size} for node in inputs],
                "output_nodes": [{"name": node.name, "size": node.size} for node in outputs],
            }
        )
        return outputs

    def kernel(self, kernel, source, target, **params):
        shapes = {"input_shapes": [list(source.shape)], "output_shapes": [list(target.shape)]}
        name = target.name.partition("/")[0]
        self.step(name, "EV74", [source], [target], kernel=kernel, params=shapes | params)
        return target

    def mla(self, inputs, outputs, name="MLA_0", **config):
        return self.step(name, "MLA", inputs, outputs, **config)

    def a65(self, inputs, outputs, name="APU"):
        ins, outs = (
            [{"scalar": node.dtype, "shape": list(node.shape)} for node in side]
            for side in (inputs, outputs)
        )
        return self.step(name, "A65", inputs, outputs, input_types=ins, output_types=outs)

    def quantize(self, x, name, pairs=((20.5, -3),), rounding="TONEAREST"):
        return self.kernel(
            "quantization_transform",
            x,
            dense(name, x.shape, "int8"),
            channel_params=[list(pair) for pair in pairs],
            num_bits=8,
            rounding=rounding,
            output_data_type="int8",
        )

    def dequantize(self, x, name, pairs=((7.3, 11),)):
        return self.kernel(
            "dequantization_transform",
            x,
            dense(name, x.shape, "float32"),
            channel_params=[list(pair) for pair in pairs],
            input_data_type=x.dtype,
        )

    def cast(self, x, name, dtype, kernel="cast_transform"):
        return self.kernel(kernel, x, dense(name, x.shape, dtype), out_dtype=dtype)

    def tessellate(self, x, name, tile, encoding="compact"):
        size = tiled_size(x.shape, tile, encoding, x.dtype)
        target = Node(name, size, (self.batch, size // self.batch))
        return self.kernel("tessellation_transform", x, target, **tiling(tile, encoding, x.dtype))

    def detessellate(self, x, name, shape, tile, encoding="cblock16", dtype="int8"):
        return self.kernel(
            "detessellation_transform",
            x._replace(shape=(self.batch, x.size // self.batch)),
            dense(name, shape, dtype),
            frame_shape=list(shape),
            **tiling(tile, encoding, dtype),
        )

    def slice(self, x, name, begin, end):
        target = dense(name, [stop - start for start, stop in zip(begin, end)], x.dtype)
        return self.kernel("slice_transform", x, target, begin=list(begin), end=list(end))

    def reshape(self, x, name, shape):
        return self.kernel("reshape_transform", x, dense(name, shape, x.dtype), newshape=shape)

    def flatten(self, x, name):
        shape = (x.shape[0], math.prod(x.shape[1:]))
        return self.kernel("batch_flatten_transform", x, dense(name, shape, x.dtype))

    def pack(self, parts, name="pack"):
        size = self.batch * sum(-(-part.size // self.batch // 16) * 16 for part in parts)
        return self.step(name, "EV74", parts, [Node(name, size)], kernel="pack_transform")[0]

    def mla_and_unpack(self, inputs, heads, name="MLA_0"):
        packed = self.mla(inputs, [Node(name, sum(head.size for head in heads))], name)
        params = {
            "tensor_types": ["int8"] * len(heads),
            "tensor_shapes": [[self.batch, head.size // self.batch] for head in heads],
        }
        unpack = f"{name}_unpack"
        return self.step(unpack, "EV74", packed, heads, kernel="unpack_transform", params=params)

    def publish(self, nodes):
        outputs = [node._replace(name=f"out_{index}") for index, node in enumerate(nodes)]
        self.step("PassThrough", "EV74", nodes, outputs, kernel="pass_through", params={})


def detector(batch=1):
    """Two inputs packed into one buffer; a tiled INT8, a tiled BF16 and a padded-row head."""
    model = Builder(batch)
    image = model.input("image", (batch, 6, 7, 3), input_range=[-1.0, 1.0])
    extra = model.input("extra", (batch, 5))
    tiles = model.tessellate(model.quantize(image, "quantize"), "tessellate", (4, 5, 3))
    packed = model.pack([tiles, model.cast(extra, "narrow", "bfloat16")])
    boxes, masks = (batch, 4, 5, 20), (batch, 4, 4, 32)
    heads = model.mla_and_unpack(
        [packed],
        [
            Node("head_0", tiled_size(boxes, (2, 5, 20))),
            Node("head_1", tiled_size(masks, (2, 2, 16), dtype="bfloat16")),
            dense("head_2", (batch, 3, 16), "int8"),
        ],
    )
    boxes = model.dequantize(
        model.detessellate(heads[0], "detess_0", boxes, (2, 5, 20)), "dq/boxes"
    )
    masks = model.detessellate(heads[1], "detess_1", masks, (2, 2, 16), dtype="bfloat16")
    masks = model.cast(masks, "widen/masks", "float32")
    scores = model.dequantize(model.slice(heads[2], "crop", (0, 1, 2), (batch, 3, 7)), "dq2/scores")
    model.publish([scores, boxes, masks])
    return model
