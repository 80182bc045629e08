"""Random shapes, tiles and pairs of layouts. Each example compiles kernels, so there are few."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import cast_plan, check, dequant_plan, quant_plan
from tests.strategies import KINDS, shapes, specs

CONVERSIONS = [
    (dequant_plan, "int8", "float32"),
    (quant_plan, "float32", "int8"),
    (cast_plan, "bfloat16", "float32"),
    (cast_plan, "int16", "int16"),
    (dequant_plan, "int32", "float16"),
]


def draw_params(data, shape):
    axis = data.draw(st.none() | st.integers(0, len(shape) - 1))
    if axis is None:
        return {"scale": 0.3, "zero_point": 3}
    block_size = data.draw(st.sampled_from([None, None, 3, 16]))
    size = shape[axis]
    if block_size:
        size = (*shape[:axis], -(-size // block_size), *shape[axis + 1 :])
    scale = np.random.default_rng(0).uniform(0.1, 2, size).astype(np.float32)
    return {"scale": scale, "zero_point": 3, "axis": axis, "block_size": block_size}


def check_drawn(data, shape, conversion, source_kind=None, output_kind=None):
    build, source, output = conversion
    source = data.draw(specs(shape, source, source_kind))
    output = data.draw(specs(shape, output, output_kind, writable=True))
    params = {} if build is cast_plan else draw_params(data, shape)
    check(build(source, output, **params), threads=(1, 3))


@pytest.mark.slow
@pytest.mark.parametrize("output_kind", KINDS)
@pytest.mark.parametrize("source_kind", KINDS)
@settings(max_examples=4)
@given(st.data(), shapes(min_rank=3), st.sampled_from(CONVERSIONS))
def test_every_pair_of_layouts(source_kind, output_kind, data, shape, conversion):
    check_drawn(data, shape, conversion, source_kind, output_kind)


@settings(max_examples=20)
@given(st.data(), shapes(max_rank=3), st.sampled_from(["int2", "uint3", "int4"]), st.booleans())
def test_sub_byte_types_against_any_layout(data, shape, dtype, reading):
    conversion = (dequant_plan, dtype, "float32") if reading else (quant_plan, "float32", dtype)
    check_drawn(data, shape, conversion)


@settings(max_examples=8)
@given(st.data(), st.sampled_from([(67, 131, 35), (2, 150, 333, 3)]), st.sampled_from(CONVERSIONS))
def test_tensors_large_enough_for_threads(data, shape, conversion):
    check_drawn(data, shape, conversion)
