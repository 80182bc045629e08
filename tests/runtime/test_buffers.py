"""What an executor accepts as an input or as `out`, and what it returns."""

import array
import ctypes
import mmap

import ml_dtypes
import numpy as np
import pytest

import sima_kernels as sk
from tests.harness import cast_plan, cblocks, dequant_plan, nchw, refused, spec
from tests.reference import assert_same_bits, dtypes
from tests.reference.layouts import to_storage

Q = dtypes.random_codes("int16", (4, 40))
Y = Q.astype(np.float32) * 2
PLAN = dequant_plan(spec(Q.shape, "int16"), scale=2)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def mapped(data):
    memory = mmap.mmap(-1, len(data))
    memory.write(data)
    return memory


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def misaligned(data):
    return memoryview(bytearray(b"\0" + data))[1:]


WRITABLE_STORAGE = {
    "bytearray": bytearray,
    "mmap": mapped,
    "ctypes": lambda data: (ctypes.c_int16 * (len(data) // 2)).from_buffer_copy(data),
    "array.array": lambda data: array.array("h", data),
    "misaligned": misaligned,
    "uint8": lambda data: np.frombuffer(bytearray(data), np.uint8),
    "int8 row": lambda data: np.frombuffer(bytearray(data), np.int8)[None],
}
storages = pytest.mark.parametrize("wrap", WRITABLE_STORAGE.values(), ids=WRITABLE_STORAGE)


@storages
def test_raw_storage_in_and_out(wrap):
    out = wrap(bytes(Y.nbytes))
    result = PLAN.run(wrap(Q.tobytes()), out=out)
    assert_same_bits(result, Y)
    assert bytes(out) == Y.tobytes()
    assert np.shares_memory(result, np.frombuffer(out, np.uint8))


@pytest.mark.parametrize(
    "x",
    [
        Q,
        read_only(Q),
        Q.tobytes(),
        Q.ravel(),
        Q.reshape(1, -1, 1),
        OnlyDLPack(Q),
        np.frombuffer(misaligned(Q.tobytes()), np.int16).reshape(Q.shape),
    ],
    ids=["array", "read-only", "bytes", "flat", "column", "DLPack", "misaligned"],
)
def test_other_inputs(x):
    assert_same_bits(PLAN.run(x), Y)


def test_a_memory_mapped_file(tmp_path):
    np.save(tmp_path / "q.npy", Q)
    assert_same_bits(PLAN.run(np.load(tmp_path / "q.npy", mmap_mode="r")), Y)


WRONG_INPUTS = {
    "short": (Q.tobytes()[:-1], ["319", "320"]),
    "long": (Q.tobytes() * 2, ["640", "320"]),
    "empty": (b"", ["320"]),
    "dtype": (Q.view(np.uint16), ["uint16", "int16"]),
    "flat dtype": (Q.view(np.float16).ravel(), ["float16"]),
    "big-endian": (Q.astype(">i2"), ["endian"]),
    "strides": (np.asfortranarray(Q), ["strides"]),
    "shape": (Q.reshape(40, 4), ["(40, 4)"]),
    "two frames": (np.stack([Q, Q]), ["(2, 4, 40)"]),
    "batch axis and dtype": (Q[None].view(np.uint16), ["uint16", "int16"]),
    "batch axis and strides": (np.asfortranarray(Q)[None], ["strides"]),
    "bytes in rows": (Q.view(np.uint8), ["(4, 80)"]),
    "gaps": (np.zeros(320, np.int16)[::2], ["contiguous"]),
    "memoryview with gaps": (memoryview(bytes(640))[::2], ["contiguous"]),
    "objects": (np.zeros(40, object), ["object"]),
    "masked": (np.ma.masked_array(Q), ["mask"]),
    "list": (Q.tolist(), ["list"]),
    "path": ("dump.bin", ["str"]),
    "None": (None, ["None"]),
}


@pytest.mark.parametrize(("x", "words"), WRONG_INPUTS.values(), ids=WRONG_INPUTS)
def test_a_wrong_input_is_refused_before_anything_is_written(x, words):
    execute, out = PLAN.compile(), np.zeros_like(Y)
    execute(Q, out=np.zeros_like(Y))  # A fast path learnt from a good call must not skip checks.
    with refused(*words, code="invalid_buffer"):
        execute(x, out=out)
    assert not out.any()


WRONG_OUTS = {
    "read-only": (read_only(np.zeros_like(Y)), "read-only"),
    "bytes": (bytes(Y.nbytes), "read-only"),
    "dtype": (np.zeros(Y.shape, np.int32), "int32"),
    "strides": (np.zeros(Y.shape, np.float32, order="F"), "strides"),
    "short": (bytearray(Y.nbytes - 1), "640"),
    "long": (bytearray(Y.nbytes + 1), "640"),
}


@pytest.mark.parametrize(("out", "word"), WRONG_OUTS.values(), ids=WRONG_OUTS)
def test_a_wrong_out_is_refused_untouched(out, word):
    with refused("out", word, code="invalid_buffer"):
        PLAN.run(Q, out=out)
    assert not any(bytes(out))


def test_an_array_changed_between_calls_is_checked_again():
    execute, out = PLAN.compile(), np.zeros_like(Y)
    execute(Q, out=out)
    out.flags.writeable = False
    with refused("read-only"):
        execute(Q, out=out)


def test_an_array_of_the_logical_shape_is_never_raw_storage():
    with refused("uint8", "int8"):
        dequant_plan(spec((16,), "int8"), scale=1).run(np.zeros(16, np.uint8))
    with refused("strides"):
        dequant_plan(spec((1, 3, 3, 3), "int8", nchw("NHWC")), scale=1).run(
            np.zeros((1, 3, 3, 3), np.int8)
        )


def traced(plan):
    return sk.jit(lambda x: plan.run(x))


eager_and_traced = pytest.mark.parametrize("call", [lambda plan: plan.run, traced], ids=["", "jit"])


@eager_and_traced
@pytest.mark.parametrize("shape", [(1, 4, 40), (4, 1, 40, 1), (4, 40)])
def test_axes_of_extent_one_may_be_added_or_left_out(call, shape):
    plan = dequant_plan(spec((4, 1, 40), "int16"), scale=2)
    assert_same_bits(call(plan)(Q.reshape(shape)), Y[:, None])


@eager_and_traced
def test_a_strided_array_needs_no_batch_axis_and_no_offset(call):
    plan = dequant_plan(spec((1, 4, 30), "int16", (320, 80, 2), offset=20), scale=2)
    assert_same_bits(call(plan)(Q[:, :30]), Y[None, :, :30])


def test_an_out_with_other_axes_of_extent_one_gives_the_logical_shape():
    execute, out = PLAN.compile(), np.zeros((1, 1, 1, 1, 1, 1, 4, 40), np.float32)
    for _ in range(2):
        result = execute(Q, out=out)
        assert_same_bits(result, Y)
        assert np.shares_memory(result, out)


TILED = spec((1, 32, 32, 32), "int8", cblocks((16, 16, 16)))
LOOKALIKES = {
    "tiles": (TILED, np.zeros((32, 32, 32), np.int8)),
    "tiles as bytes": (TILED, np.zeros((32, 32, 32, 1), np.uint8)),
    "planes": (spec((1, 3, 3, 3), "int8", nchw("NHWC")), np.zeros((3, 3, 3), np.int8)),
    "signedness": (spec((1, 1000), "int8"), np.zeros((1, 1000, 1, 1), np.uint8)),
    "byte planes": (spec((1, 1, 32), "int16", cblocks((1, 1, 32))), np.zeros((1, 32), np.uint8)),
}


@eager_and_traced
@pytest.mark.parametrize(("tensor", "x"), LOOKALIKES.values(), ids=LOOKALIKES)
def test_an_array_that_is_shaped_like_the_tensor_is_never_raw_storage(call, tensor, x):
    with refused(code="invalid_buffer"):
        call(dequant_plan(tensor, scale=1))(x)


@pytest.mark.parametrize(("tensor", "out"), LOOKALIKES.values(), ids=LOOKALIKES)
def test_nor_is_such_an_out(tensor, out):
    with refused("out", code="invalid_buffer"):
        cast_plan(spec(tensor.shape, tensor.dtype), tensor).run(
            np.ones(tensor.shape, tensor.dtype), out=out
        )


def test_nor_is_an_array_that_is_shaped_like_a_pipelines_view():
    step = sk.Step(plan=dequant_plan(TILED, scale=1), reads=["raw"], writes="y")
    pipeline = sk.Pipeline(inputs={"raw": spec((32**3,), "uint8")}, steps=[step], outputs=["y"])
    assert pipeline.run(np.ones((8, 4096), np.int8))["y"].all()
    with refused("inputs.raw", "reshape(-1)"):
        pipeline.run(np.ones(TILED.shape, np.int8))


def test_blocks_that_move_nothing_take_the_array():
    plan = dequant_plan(spec((4, 40, 1, 1), "int16", nchw("NCHW8c")), scale=2)
    assert_same_bits(plan.run(Q), Y[..., None, None])


def test_strides_of_unit_axes_do_not_matter():
    plan = dequant_plan(spec((1, 40), "int16", (998, 2)), scale=2)
    assert_same_bits(plan.run(Q[2:3]), Y[2:3])


def test_the_offset_applies_to_raw_storage_only():
    plan = dequant_plan(spec((2, 40), "int16", offset=160), scale=2)
    assert_same_bits(plan.run(Q.tobytes()), Y[2:])
    assert_same_bits(plan.run(Q[:2]), Y[:2])


def test_negative_strides_as_an_array_and_as_raw_storage():
    plan = dequant_plan(sk.TensorSpec.of(Q[::-1, ::-1]), scale=2)
    assert_same_bits(plan.run(Q[::-1, ::-1]), Y[::-1, ::-1])
    assert_same_bits(plan.run(Q.tobytes()), Y[::-1, ::-1])


@pytest.mark.parametrize(
    "view", [spec((2, 40), "int16", (80, 2)), spec((2, 40), "int16", offset=0)]
)
def test_a_view_may_have_a_longer_buffer_but_not_a_shorter(view):
    plan = dequant_plan(view, scale=2)
    assert_same_bits(plan.run(Q.tobytes()), Y[:2])
    with refused("159", "160"):
        plan.run(Q.tobytes()[:159])


@pytest.mark.parametrize(("order", "native"), [("NHWC", (1, 4, 5, 8)), ("NCHW4c", (1, 2, 4, 5, 4))])
def test_a_blocked_layout_takes_the_vendors_own_array(order, native):
    tensor, q = spec((1, 8, 4, 5), "int16", nchw(order)), Q.reshape(1, 8, 4, 5)
    stored = to_storage(tensor, q).view(np.int16).reshape(native)
    assert_same_bits(dequant_plan(tensor, scale=2).run(stored), Y.reshape(q.shape))


def test_a_tiled_layout_refuses_an_array_of_the_logical_shape():
    with refused(code="invalid_buffer"):
        cast_plan(spec((2, 2, 32), "int8", cblocks((1, 2, 16))), "int8").run(
            np.zeros((2, 2, 32), np.int8)
        )


@pytest.mark.parametrize("count", [4, 8])
def test_packed_bits_refuse_an_array_with_a_byte_for_each_element(count):
    with refused("int4", code="invalid_buffer"):
        dequant_plan(spec((8,), "int4"), scale=1).run(np.zeros(count, ml_dtypes.int4))


def test_the_result_has_the_outputs_strides_and_zeroed_gaps():
    execute = dequant_plan(PLAN.input, spec(Y.shape, "float32", (-192, 4), 576), scale=2).compile()
    for result in execute(Q), execute(Q, out=execute.allocate()):
        assert_same_bits(result, Y)
        assert result.strides == (-192, 4)
        assert not np.lib.stride_tricks.as_strided(result[1:], (3, 48))[:, 40:].any()


def test_a_result_without_strides_is_its_flat_aligned_storage():
    tiled = spec((1, 4, 40), "int16", cblocks((1, 2, 16)))
    execute = cast_plan(spec(tiled.shape, "int16"), tiled).compile()
    assert_same_bits(execute(Q[None]), to_storage(tiled, Q))
    outs = [execute.allocate() for _ in range(8)]
    assert len({out.ctypes.data for out in outs}) == 8
    assert all(out.ctypes.data % 16 == 0 for out in outs)


def padded_pixels(channels):
    layout = sk.Blocked(axes="HWC", order="HWC", padded_shape=(2, 5, 4))
    return cast_plan(spec((2, 5, channels), "uint8"), spec((2, 5, channels), "uint8", layout))


def test_padding_is_never_written_outside_the_array_that_was_passed():
    execute, rgb = padded_pixels(3).compile(), np.ones((2, 5, 3), np.uint8)
    for rgba in np.empty((2, 5, 4), np.uint8), padded_pixels(4).compile().allocate():
        rgba[...] = 255
        execute(rgb)
        with refused("out", "padding", "Strided"):
            execute(rgb, out=rgba[..., :3])
        assert (rgba == 255).all()
        assert_same_bits(execute(rgb, out=rgba), rgb)
        assert not rgba[..., 3].any()


def test_a_padded_result_serves_as_out_but_a_part_of_it_does_not():
    execute, rgb = padded_pixels(3).compile(), np.ones((2, 5, 3), np.uint8)
    for out in execute.allocate(), execute(rgb):
        assert execute(2 * rgb, out=out) is out
        with refused("padding"):
            padded_pixels(2).run(rgb[..., :2].copy(), out=out[..., :2])
        assert_same_bits(out, 2 * rgb)


@pytest.mark.parametrize("count", [8, 300_000])
def test_a_call_that_raises_has_changed_no_input(count):
    x, index = np.arange(count, dtype=np.int32), np.arange(count, dtype=np.int32)[::-1].copy()
    index[-1] = count
    before = x.copy(), index.copy()
    for out in x, x[::-1], index:
        with refused(str(count), code="index"):
            sk.take(x, index, 0, out=out)
        assert_same_bits(np.stack([x, index]), np.stack(before))
    index[-1] = 0
    assert_same_bits(sk.take(x, index, 0, out=x), before[0][::-1])


def test_each_call_without_out_returns_its_own_array():
    execute = PLAN.compile()
    first = execute(Q)
    execute(np.zeros_like(Q))
    assert_same_bits(first, Y)


@pytest.mark.parametrize("shift", [-400, -4, 0, 4, 400])
def test_an_out_that_overlaps_the_input_is_right_or_refused(shift):
    memory = np.arange(2000, dtype=np.int32)
    before, x, out = memory.copy(), memory[500:1503], memory[500 + shift : 1503 + shift].view("f4")
    try:
        dequant_plan(spec(x.shape, "int32"), scale=2).run(x, out=out)
    except sk.KernelError:
        assert_same_bits(memory, before)
    else:
        assert_same_bits(out, before[500:1503].astype(np.float32) * 2)


@pytest.mark.parametrize("as_buffer", [memoryview, np.ctypeslib.as_ctypes])
def test_a_buffer_that_is_shaped_like_the_tensor_is_not_raw_storage(as_buffer):
    values = np.arange(24, dtype=np.int8).reshape(2, 3, 4)
    plain = dequant_plan(spec(values.shape, "int8"), scale=1).compile()
    layout = sk.Blocked(axes="HWC", order="CHW")
    planar = dequant_plan(sk.TensorSpec(values.shape, "int8", layout=layout), scale=1).compile()
    assert_same_bits(plain(as_buffer(values)), values.astype(np.float32))
    for execute, given in ((planar, values), (plain, values.view(np.uint8))):
        execute(as_buffer(given.reshape(-1)))  # A flat one is accepted, and remembered.
        with pytest.raises(sk.KernelError, match="shaped like the values"):
            execute(as_buffer(given))


@pytest.mark.parametrize("as_buffer", [memoryview, np.ctypeslib.as_ctypes])
def test_a_buffer_with_reordered_axes_is_storage_only_of_such_a_layout(as_buffer):
    values = np.arange(24, dtype=np.int8).reshape(2, 3, 4)
    planes = as_buffer(values.transpose(2, 0, 1).copy())
    planar = sk.TensorSpec(values.shape, "int8", layout=sk.Blocked(axes="HWC", order="CHW"))
    assert_same_bits(dequant_plan(planar, scale=1).run(planes), values.astype(np.float32))
    with pytest.raises(sk.KernelError, match="reordered"):
        dequant_plan(spec(values.shape, "int8"), scale=1).run(planes)
