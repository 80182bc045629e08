"""The NumPy oracle has the bits of OpenCV and Pillow, so the other tests need neither."""

import platform

import numpy as np
import pytest

from tests.images import drawing
from tests.reference import assert_same_bits, images

SIZES = 300


def opencv():
    cv2 = pytest.importorskip("cv2")
    if platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("needs an x86-64 host")
    return cv2


def opencv_resize(x, size, method):
    cv2 = opencv()
    flag = getattr(cv2, f"INTER_{method.upper()}")
    return cv2.resize(x, size[::-1], interpolation=flag).reshape(*size, *x.shape[2:])


def pillow_resize(x, size, method):
    """One axis at a time in Pillow 12's order, since that of 13 differs."""
    image_module = pytest.importorskip("PIL.Image")
    (height, width, channels), mode = x.shape, {1: "L", 3: "RGB", 4: "CMYK"}[x.shape[2]]
    image = image_module.frombytes(mode, (width, height), x.tobytes())
    filter = image_module.BICUBIC if method == "cubic_antialias" else image_module.BILINEAR
    very_tall = height > 100 * width and size[0] < height
    halfway = image.resize((width, size[0]) if very_tall else (size[1], height), filter)
    return np.asarray(halfway.resize(size[::-1], filter)).reshape(*size, channels)


@pytest.mark.parametrize("method", images.METHODS)
def test_resize(method):
    is_pillows, rng = method.endswith("_antialias"), np.random.default_rng(0)
    library, channels = (
        (pillow_resize, [1, 3, 4]) if is_pillows else (opencv_resize, [1, 2, 3, 4, 5])
    )
    # 1 / (1 / 49) is not 49, so OpenCV does not take that for a whole factor.
    corners = [((98, 49), (2, 1)), ((402, 3), (20, 2))]
    for source, target in corners + [drawing.sizes(rng, 70) for _ in range(SIZES)]:
        shrinks = source[0] >= target[0] and source[1] >= target[1]
        most = 4 if method == "area" and shrinks else 5
        x = drawing.pixels(rng, (*source, min(rng.choice(channels), most)))
        assert_same_bits(images.resize(x, target, method), library(x, target, method))


@pytest.mark.parametrize("format", sorted(images.PIXEL_BYTES.keys() - {"rgb"}))
def test_to_rgb(format):
    cv2, is_yuv = opencv(), format in images.YUV_FORMATS
    code = getattr(
        cv2, f"COLOR_YUV2RGB_{format.upper()}" if is_yuv else f"COLOR_{format.upper()}2RGB"
    )
    rows = 300 if format in ("nv12", "nv21", "i420") else 200
    shape = rows, 322, images.PIXEL_BYTES[format]
    buffer = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected = cv2.cvtColor(buffer, code)
    assert_same_bits(images.to_rgb(buffer, 200, 322, format, "bt601" if is_yuv else None), expected)


@pytest.mark.parametrize(
    ("color", "red", "green", "blue"),
    [
        ("bt601", (81, 90, 240), (145, 54, 34), (41, 240, 110)),
        ("bt709", (63, 102, 240), (173, 42, 26), (32, 240, 118)),
        ("bt601_full", (76, 85, 255), (150, 44, 21), (29, 255, 107)),
        ("bt709_full", (54, 99, 255), (182, 30, 12), (18, 255, 116)),
    ],
)
def test_each_standards_colour_bars_are_the_primaries(color, red, green, blue):
    rgb = images.from_yuv(*np.transpose([red, green, blue]), color)
    np.testing.assert_allclose(rgb, 255 * np.eye(3), atol=1)
