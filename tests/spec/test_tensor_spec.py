import ml_dtypes
import numpy as np
import pytest
from pydantic import ValidationError

import sima_kernels as sk
from tests.harness import cblocks, hwc_tiles, nchw, spec
from tests.reference import dtypes


@pytest.mark.parametrize("name", dtypes.ALL)
def test_every_dtype_has_its_size_in_any_letter_case(name):
    tensor = spec((3, 7), name.upper())
    assert tensor.dtype == name
    assert tensor.requirements.storage_bytes == -(-21 * dtypes.bits(name) // 8)
    assert tensor.requirements.alignment_bytes == dtypes.numpy_dtype(name).itemsize


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("FP32", "float32"),
        ("fp16", "float16"),
        ("BF16", "bfloat16"),
        (np.int8, "int8"),
        (np.dtype("<u2"), "uint16"),
        (ml_dtypes.bfloat16, "bfloat16"),
        (np.dtype(ml_dtypes.int4), "int4"),
    ],
)
def test_aliases_and_dtype_objects(given, name):
    assert spec((1,), given) == spec((1,), name)


@pytest.mark.parametrize(
    ("tensor", "storage", "alignment"),
    [
        (spec((), "float64"), 8, 8),
        (spec((4, 0, 3), "int16"), 0, 2),
        (spec((2,) * 6, "int8"), 64, 1),
        (spec((1, 20, 20, 24), "int8", (12800, 640, 32, 1)), 12792, 1),
        (spec((5, 3), "int16", (0, 2)), 6, 2),
        (spec((2, 2), "float32", (-16, 8), offset=16), 28, 4),
        (spec((10,), "int8", offset=400), 410, 1),
        (spec((3, 3), "int4", (3, 1)), 9, 1),
        (spec((1, 3, 1, 2), "float16", nchw("NCHW16c")), 64, 2),
        (spec((1, 80, 2, 2), "int8", nchw("NCHW16c", (1, 96, 2, 2))), 384, 1),
        (spec((1, 3, 2, 2), "int8", nchw("NHWC", (1, 4, 2, 2))), 16, 1),
        (spec((1, 1, 3), "int8", hwc_tiles((1, 1, 3))), 16, 16),
        (spec((1, 100, 4), "int32", cblocks((1, 100, 4))), 6400, 16),
    ],
)
def test_requirements(tensor, storage, alignment):
    expected = sk.TensorRequirements(storage_bytes=storage, alignment_bytes=alignment)
    assert tensor.requirements == expected


def test_of_describes_an_existing_array():
    array = np.zeros((4, 6), np.int16)
    assert sk.TensorSpec.of(array) == spec((4, 6), "int16")
    assert sk.TensorSpec.of(array.T) == spec((6, 4), "int16", (2, 12))
    assert sk.TensorSpec.of(array[::-1, ::2]) == spec((4, 3), "int16", (-12, 4), offset=36)
    assert sk.TensorSpec.of(np.zeros((2, 3), ml_dtypes.int4)) == spec((2, 3), "int4", (3, 1))


def test_a_spec_is_frozen_and_hashable():
    tensor = spec((2, 3), "int8")
    assert {tensor: 1}[spec([2, np.int64(3)], "INT8")] == 1
    with pytest.raises(ValidationError, match="frozen"):
        tensor.shape = (3, 2)


def test_a_model_built_directly_raises_pydantics_error():
    with pytest.raises(ValidationError, match="before byte 0"):
        spec((2, 2), "float32", (-16, 8), offset=15)


@pytest.mark.parametrize("dtype", [">i2", np.dtype(">f4"), np.complex64, object, None, 8])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(ValidationError):
        spec((1,), dtype)
