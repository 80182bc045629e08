import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.errors import translated
from tests.harness import intermediates, refused, spec
from tests.images import drawing
from tests.reference import assert_same_bits, images
from tests.reference.guard import SIDES, guarded

NV12 = {"height": 4, "width": 6, "format": "nv12", "color": "bt601"}
BGR = {"height": 4, "width": 6, "format": "bgr"}


def noise(*shape):
    return drawing.pixels(np.random.default_rng(0), shape)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("format", images.PIXEL_BYTES)
def test_drawn_frames_alone_and_resized(format, seed):
    rng = np.random.default_rng([seed, *format.encode()])
    fields, buffer = drawing.frame(rng, format)
    frame, expected = sk.Frame(**fields), images.to_rgb(buffer, **fields)
    size, method = drawing.sizes(rng)[1], str(rng.choice(images.METHODS)) if seed else "linear"
    resized = sk.jit(lambda buffer: sk.resize(sk.to_rgb(buffer, frame), size, method=method))
    assert frame.storage_bytes == buffer.size
    for side in SIDES:
        out = guarded(np.zeros_like(expected), side)
        assert_same_bits(sk.to_rgb(guarded(buffer, side), frame, out=out), expected)
        assert_same_bits(resized(guarded(buffer, side)), images.resize(expected, size, method))


@pytest.mark.parametrize("color", images.COLORS)
def test_every_chroma_under_each_standard(color):
    u, v = np.mgrid[:256, :256]
    buffer = np.stack([noise(256, 256), u, 255 - noise(256, 256), v], -1).astype(np.uint8).ravel()
    frame = sk.Frame(256, 512, "YUYV", color.upper())
    assert_same_bits(sk.to_rgb(buffer, frame), images.to_rgb(buffer, 256, 512, "yuyv", color))


READERS = {
    "whole pairs": lambda rgb: rgb[1:, 2:68, ::-1],
    "broken pairs": lambda rgb: rgb[:, 1:69],
    "one pair": lambda rgb: rgb[:, 2:4],
    "planes": lambda rgb: rgb.transpose(2, 0, 1),
    "turned": lambda rgb: rgb.transpose(1, 0, 2),
    "green": lambda rgb: rgb[..., 1],
    "row totals": lambda rgb: rgb.sum(1, dtype="int32"),
}


@pytest.mark.parametrize("reader", READERS)
def test_pixels_that_share_their_chroma_under_a_fused_reader(reader):
    fields, x = NV12 | {"height": 6, "width": 70}, noise(9, 70)
    fused = sk.jit(lambda x: READERS[reader](sk.to_rgb(x, sk.Frame(**fields))))
    for side in SIDES:
        assert_same_bits(fused(guarded(x, side)), READERS[reader](images.to_rgb(x, **fields)))


def test_a_buffer_is_raw_storage_or_an_array_of_rows():
    x = noise(6, 6)
    for buffer in (
        x,
        x[..., None],
        x.reshape(1, -1),
        x.tobytes(),
        bytearray(x),
        x.data,
        x.T.copy().T,
    ):
        assert_same_bits(sk.to_rgb(buffer, sk.Frame(**NV12)), images.to_rgb(x, **NV12))


def test_a_padded_buffer_may_be_longer():
    x, fields = noise(12, 8), NV12 | {"pitch": 8, "plane_offsets": (0, 64)}
    assert_same_bits(sk.to_rgb(x, sk.Frame(**fields)), images.to_rgb(x, **fields))


@pytest.mark.parametrize("has_pixel_axis", [False, True])
@pytest.mark.parametrize("format", ["gray", "bgr", "rgba", *images.YUV_FORMATS])
def test_a_slice_of_a_larger_array_is_read_in_place(format, has_pixel_axis):
    fields = {"height": 6, "width": 40, "format": format}
    fields["color"] = "bt709" if format in images.YUV_FORMATS else None
    frame, pixel_bytes = sk.Frame(**fields), images.PIXEL_BYTES[format]
    rows = frame.storage_bytes // frame.row_bytes
    part = noise(12, 50, pixel_bytes)[rows:0:-1, 3:43]
    part = part if has_pixel_axis else part.reshape(rows, -1)
    rgb = images.to_rgb(part, **fields)
    convert = sk.jit(lambda x: sk.to_rgb(x, frame))
    assert_same_bits(convert(part), rgb)
    assert intermediates(convert.plan(sk.TensorSpec.of(part))) == []
    shrunk = sk.jit(lambda x: sk.resize(convert(x), (4, 17)))(part)
    assert_same_bits(shrunk, images.resize(rgb, (4, 17)))


@pytest.mark.parametrize("offsets", [(16, 64), (32, 0), (0, 36)])
def test_the_planes_of_a_slice_may_start_anywhere(offsets):
    part, fields = noise(12, 11)[:, :8], NV12 | {"pitch": 8, "plane_offsets": offsets}
    assert_same_bits(sk.to_rgb(part, sk.Frame(**fields)), images.to_rgb(part, **fields))


def test_what_is_no_buffer_is_refused():
    with refused("expected an array, got NoneType", field="buffer"):
        sk.to_rgb(None, sk.Frame(**BGR))
    with refused("convert it with np.asarray", field="buffer"):
        sk.to_rgb(pytest.importorskip("PIL.Image").new("RGB", (6, 4)), sk.Frame(**BGR))


def test_a_batch_of_frames():
    batch = noise(3, 36)
    expected = np.stack([images.to_rgb(item, **NV12) for item in batch])
    assert_same_bits(sk.vmap(lambda x: sk.to_rgb(x, sk.Frame(**NV12)))(batch), expected)


@pytest.mark.parametrize("format", ["bgr", "nv12", "yuyv"])
@pytest.mark.parametrize("source", [(720, 1280), (1080, 1920), (900, 1600)])
def test_shrinking_a_frame_into_codes_stores_no_image(source, format):
    frame = sk.Frame(*source, format, None if format == "bgr" else "bt709")
    fit = sk.Fit(source, (640, 640), "letterbox")
    pre = sk.jit(lambda x: sk.quantize(fit.image(sk.to_rgb(x, frame)) / np.float32(255), 1 / 255))
    assert pre.plan(spec((frame.storage_bytes,), "uint8")).workspace_bytes == 0


@pytest.mark.parametrize(
    ("fields", "buffer", "words"),
    [
        (NV12, bytes(35), "has 35 bytes"),
        (NV12, bytes(48), "give pitch or plane_offsets"),
        (NV12 | {"pitch": 8}, bytes(47), "takes 48"),
        (NV12, np.zeros(36, np.int8), "uint8"),
        (BGR, np.zeros((6, 4, 3), np.uint8), "rows of 18 bytes"),
        (BGR, np.zeros((3, 4, 6), np.uint8), "rows of 18 bytes"),
        (BGR, np.zeros((4, 3, 6), np.uint8), "3 for each pixel"),
        (BGR, np.zeros((1, 4, 6, 3), np.uint8), "batch of frames"),
        (NV12, np.zeros((2, 36), np.uint8), "use vmap"),
        (NV12 | {"pitch": 8}, np.zeros((6, 8), np.uint8)[:, :6], "leave pitch out"),
    ],
)
def test_a_buffer_of_another_frame_is_refused(fields, buffer, words):
    with refused(words, field="buffer", code="invalid_buffer"):
        sk.to_rgb(buffer, sk.Frame(**fields))
    tensor = sk.TensorSpec.of(np.asarray(memoryview(buffer)))
    with refused(words, field="input"), translated():
        sk.ops.to_rgb.Plan(input=tensor, params={"frame": fields})


@pytest.mark.parametrize(
    ("changes", "field", "words"),
    [
        ({"color": None}, "color", "required for nv12"),
        ({"color": "bt2020"}, "color", "unknown color"),
        ({"format": "rgb"}, "color", "only for YUV"),
        ({"format": "nv16"}, "format", "unknown format"),
        ({"format": "yv12"}, "format", "use one of"),
        ({"color": "bt709_limited"}, "color", "use one of"),
        ({"height": 5}, "height", "must be even"),
        ({"width": 7, "format": "uyvy"}, "width", "must be even"),
        ({"width": 0}, "width", "greater than or equal to 1"),
        ({"height": 10**9}, "height", "32768"),
        ({"pitch": 5}, "pitch", "takes 6 bytes"),
        ({"pitch": 10, "format": "yuyv"}, "pitch", "takes 12 bytes"),
        ({"pitch": 7, "format": "i420"}, "pitch", "must be even"),
        ({"plane_offsets": [0]}, "plane_offsets", "nv12 has 2"),
        ({"plane_offsets": []}, "plane_offsets", "nv12 has 2"),
        ({"plane_offsets": [0, 23]}, "plane_offsets[1]", "overlaps plane 0"),
        ({"plane_offsets": [11, 0]}, "plane_offsets[0]", "overlaps plane 1"),
        ({"plane_offsets": [0, 24, 24], "format": "i420"}, "plane_offsets[2]", "overlaps plane 1"),
    ],
)
def test_a_wrong_frame_names_the_field(changes, field, words):
    with refused(words, field=field), translated():
        sk.Frame(**NV12 | changes)


@pytest.mark.parametrize(("format", "width"), [*((f, 10) for f in images.YUV_FORMATS), ("i420", 2)])
def test_crops_of_a_frame_reach_its_edges(format, width):
    fields = {"height": 6, "width": width, "format": format, "color": "bt601"}
    frame = sk.Frame(**fields)
    buffer = noise(frame.storage_bytes // frame.row_bytes, frame.row_bytes)
    boxes = np.array([[0, 0, 10, 6], [9, 5, 10, 6], [1, 1, 8, 4], [7, 0, 20, 3], [3, 3, 3, 3]])
    expected = images.crop_resize(images.to_rgb(buffer, **fields), boxes, (5, 19))
    crops = sk.jit(lambda x, boxes: sk.crop_resize(sk.to_rgb(x, frame), boxes, (5, 19)))
    for side in SIDES:
        assert_same_bits(crops(guarded(buffer, side), boxes), expected)
    if format == "i420":
        assert_same_bits(crops(np.tile(buffer, 2)[:, :width], boxes), expected)


@pytest.mark.parametrize("format", ["nv12", "i420", "yuyv", "bgr"])
@pytest.mark.parametrize("padding", [0, 128])
def test_many_crops_of_a_frame_store_no_image(format, padding):
    frame = sk.Frame(1080, 1920, format, None if format == "bgr" else "bt709")
    rows = frame.storage_bytes // frame.row_bytes
    buffer = np.empty((rows, frame.row_bytes + padding), np.uint8)[:, : frame.row_bytes]
    crops = sk.jit(lambda x, boxes: sk.crop_resize(sk.to_rgb(x, frame), boxes, (112, 112)))
    plan = crops.plan(sk.TensorSpec.of(buffer), spec((100, 4), "int32"))
    assert plan.workspace_bytes < frame.storage_bytes // 8
