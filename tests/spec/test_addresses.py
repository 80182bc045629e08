"""The addresses a spec reports. Nothing here compiles, so the properties try many layouts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import strategies
from tests.harness import cblocks, hwc_tiles, nchw, spec
from tests.reference.layouts import byte_offsets


def reported(tensor):
    offsets = tensor.byte_offsets(tuple(np.indices(tensor.shape)))
    return np.stack(offsets, -1), tensor.requirements.storage_bytes


both = pytest.mark.parametrize("addresses", [reported, byte_offsets], ids=["product", "oracle"])


@settings(max_examples=200)
@given(st.data(), strategies.shapes(), st.sampled_from(["int8", "bfloat16", "int32"]))
def test_every_layout_follows_its_formula(data, shape, dtype):
    tensor = data.draw(strategies.specs(shape, dtype))
    (offsets, size), (expected, expected_size) = reported(tensor), byte_offsets(tensor)
    assert size == expected_size
    assert np.array_equal(offsets, expected)


@both
@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "size", "element", "offsets"),
    [
        ((2, 3, 33), "int8", cblocks((2, 3, 33)), 288, (0, 0, 16), [96]),
        ((2, 3, 33), "bfloat16", cblocks((2, 3, 33)), 576, (1, 2, 32), [544, 560]),
        ((1, 768, 1), "bfloat16", cblocks((1, 768, 1)), 24_576, (0, 700, 0), [22_400, 22_416]),
        ((1, 1, 213), "bfloat16", cblocks((1, 1, 64)), 448, (0, 0, 0), [0, 16]),
        ((160, 160, 64), "int8", cblocks((2, 160, 64)), 1_638_400, (3, 5, 20), [28_244]),
        ((192, 832, 2), "bfloat16", hwc_tiles((39, 42, 2)), 639_616, (0, 1, 1), [5, 7]),
        ((640, 640, 3), "int8", hwc_tiles((640, 13, 3)), 1_228_800, (1, 637, 0), [1_223_049]),
        ((80, 80, 64), "bfloat16", cblocks((16,) * 3), 819_200, (0, 0, 16), [204_800, 204_816]),
        (
            (80, 80, 64),
            "bfloat16",
            cblocks((16,) * 3, channel_tiles="innermost"),
            819_200,
            (0, 0, 16),
            [8192, 8208],
        ),
    ],
)
def test_numbers_known_for_sima(addresses, shape, dtype, layout, size, element, offsets):
    found, found_size = addresses(spec(shape, dtype, layout))
    assert (found_size, found[element].tolist()) == (size, offsets)


def crouton16(n, c, h, w):
    chunk = ((n * 2 + h // 8) * 3 + w // 4) * 2 + c // 32
    return chunk * 1024 + h % 8 * 128 + w % 4 // 2 * 64 + c % 32 * 2 + w % 2


def crouton8(n, c, h, w):
    chunk = ((n * 2 + h // 8) * 2 + w // 8) * 2 + c // 32
    return chunk * 2048 + h % 8 * 256 + w % 8 * 32 + c % 32


# Each vendor's own formula, for N 2, C 35, H 9 and W 10.
VENDORS = {
    "NCHW16c": lambda n, c, h, w: (((n * 3 + c // 16) * 9 + h) * 10 + w) * 16 + c % 16,
    "NHWC8c": lambda n, c, h, w: ((n * 9 + h) * 10 + w) * 40 + c,
    "NHCW16c": lambda n, c, h, w: (((n * 9 + h) * 3 + c // 16) * 10 + w) * 16 + c % 16,
    "NHCW": lambda n, c, h, w: ((n * 9 + h) * 35 + c) * 10 + w,
    "NHWC8h8w32c": crouton8,
    "NHWC8h2w32c2w": crouton16,
}


@both
@pytest.mark.parametrize("order", VENDORS)
def test_vendors_formulas(addresses, order):
    shape = (2, 35, 9, 10)
    offsets, _ = addresses(spec(shape, "int8", nchw(order)))
    assert np.array_equal(offsets[..., 0], VENDORS[order](*np.indices(shape)))
