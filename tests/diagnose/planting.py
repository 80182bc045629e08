"""Dumps and golden values made by the reference code, for specs that are wrong on purpose."""

import numpy as np

import sima_kernels as sk
from sima_kernels.ops import dequant, quant
from tests.reference import arithmetic, layouts
from tests.reference.dtypes import limits, numpy_dtype

SHAPE = (1, 8, 12, 32)
PARAMS = {"scale": 0.25, "zero_point": 7}


def spec(layout=None, dtype="int8", shape=SHAPE, **fields):
    return sk.TensorSpec(shape=shape, dtype=dtype, layout=layout or sk.Contiguous(), **fields)


def codes(tensor, seed=0):
    random = np.random.default_rng(seed)
    if "float" in tensor.dtype:
        return random.normal(size=tensor.shape).astype(np.float32).astype(numpy_dtype(tensor.dtype))
    low, high = limits(tensor.dtype)
    return random.integers(low, high + 1, tensor.shape).astype(numpy_dtype(tensor.dtype))


def dump_and_golden(true, seed=0, **params):
    values = codes(true, seed)
    return layouts.to_storage(true, values, 0xA5), arithmetic.dequant(values, **(params or PARAMS))


def floats_and_golden(true, **params):
    x = np.random.default_rng(1).normal(0, 8, true.shape).astype(np.float32)
    values = arithmetic.quant(x, dtype=true.dtype, **(params or PARAMS))
    return x, layouts.to_storage(true, values)


def dequant_plan(claimed, **params):
    return dequant.Plan(input=claimed, params=dequant.Params(**(params or PARAMS)))


def quant_plan(claimed, **params):
    source = sk.TensorSpec(shape=claimed.shape, dtype="float32")
    return quant.Plan(input=source, output=claimed, params=quant.Params(**(params or PARAMS)))


def names(result):
    return [suspect.names for suspect in result.suspects]


def run_saved(corrected, data):
    """The single output of a corrected spec, as a user would get it from the printed JSON."""
    result = sk.loads(corrected.to_json()).run(data.tobytes())
    return next(iter(result.values())) if isinstance(result, dict) else result
