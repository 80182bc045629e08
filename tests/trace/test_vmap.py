"""vmap equals a Python loop, bit for bit, and is not one."""

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ops import dequant, quant
from sima_kernels.trace import vmap_replace, vmap_trace
from tests.functions.samples import indices, sample
from tests.reference import assert_same_bits
from tests.reference.layouts import to_storage
from tests.trace.support import assert_same_trees, by_loop, pipeline_of

BATCH = sample((3, 6, 19))
INDEX = indices((6, 4), 19)


def pooled(x):
    return sk.map_reduce_post(
        np.maximum,
        -np.inf,
        [x],
        loops=(3, 19, 2),
        reduced=1,
        maps=[lambda i, j, k: (2 * i + k, j)],
        post=np.subtract,
        post_inputs=[x[0]],
        post_maps=[sk.proj_map((1,))],
    )


OPS = {
    "map": lambda x: sk.where(x > 0, x * x[0], sk.sigmoid(x)),
    "cast": lambda x: sk.cast(x, "bfloat16"),
    "quant_per_axis": lambda x: sk.quantize(x, sample(6) / 50, axis=0),
    "dequant_per_block": lambda x: sk.dequantize(
        sk.quantize(x, 0.02), sample((6, 3)), axis=1, block_size=8
    ),
    "mapped_scale": lambda x: sk.quantize(x, x[0] / 50, axis=1),
    "dynamic_quantize": sk.dynamic_quantize,
    "sum": sk.sum,
    "prod": lambda x: sk.prod(x, 0),
    "max": lambda x: sk.max(x, -1, keepdims=True),
    "min": lambda x: sk.min(x, (0, 1)),
    "argmax": sk.argmax,
    "argmin": lambda x: sk.argmin(x, 0),
    "cummax": sk.cummax,
    "cummin": lambda x: sk.cummin(x, 1, inclusive=False),
    "cumsum": lambda x: sk.cumsum(x, 0, reverse=True),
    "cumprod": lambda x: sk.cumprod(x, 1),
    "logcumsumexp": lambda x: sk.logcumsumexp(x, 0),
    "softmax": lambda x: sk.softmax(x, 0),
    "views": lambda x: x.T[::-2, 1:].reshape(-1),
    "broadcast": lambda x: sk.broadcast(x, (2, 6, 19)),
    "concat": lambda x: sk.concat([x, sample((2, 19)), x]),
    "pad": lambda x: sk.pad(x, ((1, 0), (0, 2)), value=7),
    "edge_pad": lambda x: sk.pad(x, 1, mode="edge"),
    "gather": lambda x: sk.gather(x, INDEX, 1),
    "gather_by_mapped_index": lambda x: sk.gather(BATCH[0], sk.argmax(x, 1, keepdims=True), 1),
    "scatter": lambda x: sk.scatter(x, INDEX, -x, 1),
    "scatter_by_mapped_index": lambda x: sk.scatter(BATCH[0], sk.argmax(x, 1, keepdims=True), x, 1),
    "take": lambda x: sk.take(x, sk.argmax(x, 0), 0),
    "dot": lambda x: sk.dot(x, x.T),
    "dot_with_a_vector": lambda x: sk.dot(BATCH[0], x[0]),
    "map_reduce_post": pooled,
}


@pytest.mark.parametrize("function", OPS.values(), ids=OPS)
def test_every_op(function):
    expected = by_loop(function, BATCH)
    assert_same_trees(sk.vmap(function)(BATCH), expected)
    assert_same_trees(sk.jit(sk.vmap(function))(BATCH), expected)


@pytest.mark.parametrize("name", ["map", "sum", "cumsum", "pad", "take", "scatter", "dot"])
def test_nested(name):
    batches = sample((2, *BATCH.shape))
    expected = by_loop(lambda batch: by_loop(OPS[name], batch), batches)
    assert_same_trees(sk.vmap(sk.vmap(OPS[name]))(batches), expected)


def test_a_batch_of_tiled_buffers():
    tiled = sk.TensorSpec(
        shape=(5, 7, 21), dtype="int8", layout=sk.MlaCBlocked(tile_shape=(2, 4, 21))
    )
    decode = dequant.Plan(input=tiled, params=dequant.Params(scale=0.1))
    encode = quant.Plan(input=decode.output, output=tiled, params=quant.Params(scale=0.3))
    frames = np.stack(
        [to_storage(tiled, sample(tiled.shape, "int8", seed), 9) for seed in range(3)]
    )
    for function in (decode.run, lambda raw: encode.run(decode.run(raw))):
        assert_same_trees(sk.vmap(function)(frames), by_loop(function, frames))


def test_it_adds_a_loop_axis_and_not_steps():
    calls = []

    def function(x):
        calls.append(x.shape)
        return sk.sum(x * 2, 1)

    small, large = (pipeline_of(sk.vmap(function), sample((size, 6, 19))) for size in (2, 500))
    assert calls == [(6, 19)] * 2
    assert len(large.steps) == len(small.steps)
    assert large.workspace_bytes == 0


@pytest.mark.parametrize(("in_axis", "out_axis"), [(1, 0), (-1, 1), (2, -1), (0, -3)])
def test_axes(in_axis, out_axis):
    (expected,) = by_loop(OPS["cumsum"], np.moveaxis(BATCH, in_axis, 0))
    result = sk.vmap(OPS["cumsum"], in_axis, out_axis)(BATCH)
    assert_same_bits(result, np.moveaxis(expected, 0, out_axis))


def test_scatter_with_the_batch_axis_innermost():
    x, index, updates = sample((15, 2), "uint64"), indices(16, 15), sample(16, "uint64")

    def function(x):
        return sk.scatter(x, index, updates, 0)

    assert_same_trees(sk.vmap(function, 1)(x), by_loop(function, x.T))


def test_an_unmapped_argument_of_higher_rank():
    rows, matrix = sample((3, 19)), sample((6, 19), seed=1)
    assert_same_bits(sk.vmap(np.subtract, (0, None))(rows, matrix), rows[:, None] - matrix)


def test_an_inner_function_may_close_over_the_outer_value():
    a, b = sample(5), sample(19, seed=1)
    assert_same_bits(sk.vmap(lambda x: sk.vmap(lambda y: x - y)(b))(a), a[:, None] - b)


def test_trees_of_arguments_and_axes():
    def function(named, pair):
        return {"sum": named["a"] + named["b"], "difference": pair[0] - pair[1]}

    a, b = sample((3, 19)), sample(19, seed=1)
    mapped = sk.vmap(function, ({"a": 0, "b": None}, 1), {"sum": 0, "difference": 1})
    result = mapped({"a": a, "b": b}, (a.T, -a.T))
    assert_same_bits(result["sum"], a + b)
    assert_same_bits(result["difference"], 2 * a.T)


def test_a_result_that_uses_no_mapped_input_is_repeated():
    x, y = sample((3, 19)), sample(5)
    result = sk.vmap(lambda x, y: (x, y + 1, np.float32(2)), (0, None))(x, y)
    assert_same_trees(result, [x, np.stack([y + 1] * 3), np.full(3, 2, np.float32)])


def test_vmap_of_a_jitted_function():
    assert_same_trees(sk.vmap(sk.jit(OPS["map"]))(BATCH), by_loop(OPS["map"], BATCH))


def test_nothing_stale_is_cached():
    offset = np.ones(19, np.float32)
    mapped = sk.vmap(lambda x: x + offset)
    mapped(BATCH)
    offset[:] = 5
    assert_same_bits(mapped(BATCH), BATCH + 5)


@pytest.mark.parametrize("size", [0, 1])
def test_tiny_batches(size):
    assert_same_bits(sk.vmap(sk.argmax)(BATCH[:size]), BATCH.reshape(3, -1).argmax(1)[:size])


def test_an_index_cannot_reach_the_next_item():
    with pytest.raises(sk.KernelError, match="index"):
        sk.vmap(lambda x, rows: sk.take(x, rows, 0))(BATCH, np.array([[6], [0], [0]]))


@pytest.mark.parametrize(
    ("in_axes", "out_axes", "arguments", "field"),
    [
        (0, 0, (sample(3), sample(4)), "in_axes"),
        (0, 0, (sample(3), sample(())), "in_axes"),
        (0, 0, (sample(3), 2.0), "in_axes"),
        (1, 0, (sample(3), sample(3)), "in_axes"),
        (-2, 0, (sample(3), sample(3)), "in_axes"),
        (0.5, 0, (sample(3), sample(3)), "in_axes"),
        (None, 0, (sample(3), sample(3)), "in_axes"),
        ((0, 0, 0), 0, (sample(3), sample(3)), "in_axes"),
        (0, 1, (sample(3), sample(3)), "out_axes"),
        (0, None, (sample(3), sample(3)), "out_axes"),
        (0, (0, 0), (sample(3), sample(3)), "out_axes"),
    ],
)
def test_bad_axes_are_named(in_axes, out_axes, arguments, field):
    with pytest.raises(sk.KernelError, match=field):
        sk.vmap(np.add, in_axes, out_axes)(*arguments)


def test_trace_then_replace():
    inputs, in_axes = [BATCH, sample(19)], [1, None]
    stand_ins, outputs = vmap_trace(lambda x, y: [sk.max(x + y, 0)], inputs, in_axes)
    assert (stand_ins[0].shape, stand_ins[0].dtype, outputs[0].shape) == (
        (3, 19),
        np.float32,
        (19,),
    )
    result = vmap_replace(inputs, stand_ins, outputs, in_axes, [1])
    assert_same_trees(result, (BATCH + inputs[1]).max(0).T)
