"""A slow interpreter of manifests: one step at a time, on bytes, by the address formula."""

import ml_dtypes
import numpy as np

from tests.reference.layouts import mla_offsets

ROUNDINGS = {
    "TONEAREST": np.rint,
    "TOZERO": np.trunc,
    "TOPOSITIVEINFINITY": np.ceil,
    "TONEGATIVEINFINITY": np.floor,
}


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def as_bytes(array):
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def tile_offsets(shape, params, channel_tiles="outermost"):
    """The offset of each byte of a frame, in row-major order, and the size of its storage."""
    shape = (1,) * (4 - len(shape)) + tuple(shape)
    rank = len(shape)
    axes = (rank - 4 if rank > 4 else -1, rank - 3, rank - 2, rank - 1)
    tile = (1, 1, 1, *params["slice_shape"])[-4:]
    encoding = "cblock16" if params["cblock"] else "pad_to_16" if params["align_c16"] else "compact"
    itemsize = numpy_dtype(params["frame_type"]).itemsize
    offsets, size = mla_offsets(shape, itemsize, axes, tile, encoding, channel_tiles)
    return offsets.reshape(-1), size


def interpret(manifest, seed=0, channel_tiles="outermost"):
    """The bytes of every node. The MLA writes random bytes, in its padding too."""
    random = np.random.default_rng(seed)
    nodes = {
        node["name"]: as_bytes(random.standard_normal(node["size"] // 4, np.float32))
        for node in manifest["input_nodes"]
    }
    for plugin in sorted(manifest["plugins"], key=lambda plugin: plugin["sequence"]):
        sizes = [node["size"] for node in plugin["output_nodes"]]
        if plugin["processor"] == "EV74":
            inputs = [nodes[node["name"]] for node in plugin["input_nodes"]]
            outputs = _kernel(plugin["config_params"], inputs, sizes, channel_tiles)
        else:
            outputs = [random.integers(0, 256, size, np.uint8) for size in sizes]
        for node, output in zip(plugin["output_nodes"], outputs, strict=True):
            nodes[node["name"]] = as_bytes(output)
            assert nodes[node["name"]].size == node["size"]
    return nodes


def _kernel(config, inputs, sizes, channel_tiles):
    params, batch, x = config.get("params"), config["actual_batch_size"], inputs[0]
    match config["kernel"].removesuffix("_transform"):
        case "quantization":
            scales, zero_points = np.array(params["channel_params"], np.float32).T
            scaled = x.view(np.float32).reshape(-1, len(scales)) * scales
            codes = ROUNDINGS[params["rounding"]](scaled) + zero_points
            return [codes.clip(-128, 127).astype(np.int8)]
        case "dequantization":
            scales, zero_points = np.array(params["channel_params"]).T
            codes = x.view(params["input_data_type"]).reshape(-1, len(scales)) - zero_points
            return [codes.astype(np.float32) * (np.float32(1) / scales.astype(np.float32))]
        case "cast" if params["out_dtype"] == "bfloat16":
            return [x.view(np.float32).astype(ml_dtypes.bfloat16)]
        case "cast":
            return [x.view(np.uint16).astype(np.uint32) << 16]
        case "tessellation":
            offsets, size = tile_offsets(params["input_shapes"][0], params, channel_tiles)
            storage = np.zeros(size, np.uint8)
            storage[offsets] = x
            return [storage]
        case "detessellation":
            return [x[tile_offsets(params["frame_shape"], params, channel_tiles)[0]]]
        case "slice":
            window = tuple(map(slice, params["begin"], params["end"]))
            return [x.reshape(*params["input_shapes"][0], -1)[window]]
        case "unpack":
            return np.split(x.reshape(batch, -1), np.cumsum(sizes)[:-1] // batch, axis=1)
        case "pack":
            items = [part.reshape(batch, -1) for part in inputs]
            return [np.hstack([np.pad(item, ((0, 0), (0, -item.shape[1] % 16))) for item in items])]
        case "reshape" | "batch_flatten" | "pass_through":
            return inputs
    raise NotImplementedError(config["kernel"])


def assert_same(actual, expected_bytes):
    """The same bits, except that any NaN equals any other."""
    expected = expected_bytes.view(actual.dtype).reshape(actual.shape)
    if actual.dtype == np.float32:
        actual, expected = (np.where(np.isnan(a), np.float32("nan"), a) for a in (actual, expected))
    np.testing.assert_array_equal(as_bytes(actual), as_bytes(expected))


def assert_stage(pipeline, nodes):
    """Run a stage on the interpreter's bytes, and compare every output with its node."""
    outputs = pipeline.run(*(nodes[name].tobytes() for name in pipeline.inputs))
    assert list(outputs) == list(pipeline.outputs)
    by_name = {name.rpartition("/")[2]: data for name, data in nodes.items()} | nodes
    for name, actual in outputs.items():
        assert_same(actual, by_name[name])
