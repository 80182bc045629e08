"""The Params that match LiteRT's interpreter."""

import numpy as np
import pytest

import sima_kernels as sk
from tests.harness import around_ties
from tests.importers.test_from_litert import SHAPE, interpreter, invoke
from tests.reference import assert_same_bits


@pytest.mark.parametrize("scale", np.float32([0.25, 0.3, 0.0946, 1 / 255]))
@pytest.mark.parametrize("kernel", ["XNNPACK", "reference"])
def test_each_kernel_has_its_own_rounding(kernel, scale):
    params = {
        "XNNPACK": {"multiplier": np.float32(1) / scale},
        "reference": {"scale": scale, "rounding": "nearest_away"},
    }[kernel]
    settings = {"scales": [scale], "zero_points": [7], "reference": kernel == "reference"}
    quantize, dequantize = (
        interpreter(op, "int8", **settings) for op in ("QUANTIZE", "DEQUANTIZE")
    )
    for x in np.resize(around_ties(scale), (4, *SHAPE)):
        q = sk.quantize(x, zero_point=7, **params)
        assert_same_bits(q, invoke(quantize, x))
        assert_same_bits(sk.dequantize(q, scale, 7), invoke(dequantize, q))
