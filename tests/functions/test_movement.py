"""broadcast, concat and pad move bits as NumPy does."""

import numpy as np
import pytest

import sima_kernels as sk
from tests.functions.samples import RESTRIDINGS, sample
from tests.reference import assert_same_bits
from tests.reference.dtypes import random_codes
from tests.reference.guard import SIDES, guarded


@pytest.mark.parametrize(
    ("shape", "target"),
    [((1, 37), (5, 37)), ((5, 1), (5, 37)), ((37,), (2, 5, 37)), ((), (37,)), ((1, 3), (0, 3))],
)
def test_broadcast(shape, target):
    x = sample(shape)
    result = sk.broadcast(x, target)
    assert result.flags.c_contiguous and result.flags.writeable
    assert_same_bits(result, np.broadcast_to(x, target))


@pytest.mark.parametrize("target", [(5, 4), (3,), (-1, 3), (1,) * 5 + (2, 3)])
def test_broadcast_refuses_a_shape_that_does_not_fit(target):
    with pytest.raises(sk.KernelError, match="shape"):
        sk.broadcast(sample((2, 3)), target)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concat_of_uneven_and_empty_parts(axis):
    x = sample((21, 21, 21), "int16")
    parts = [part.copy() for part in np.split(x, [1, 1, 4], axis)]
    assert_same_bits(sk.concat(parts, axis), x)


@pytest.mark.parametrize("count", [1, 70])
def test_concat_of_one_and_of_many(count):
    parts = [sample((2, 3), seed=seed) for seed in range(count)]
    result = sk.concat(parts)
    assert not np.shares_memory(result, parts[0])
    assert_same_bits(result, np.concatenate(parts))


def test_concat_of_parts_with_different_strides():
    parts = [restride(sample((19, 35), seed=i)) for i, restride in enumerate(RESTRIDINGS.values())]
    assert_same_bits(sk.concat(parts, 1), np.concatenate(parts, 1))


@pytest.mark.parametrize(
    ("shapes", "axis"),
    [([], 0), ([(2, 3), (2, 4)], 0), ([(2, 3), (3,)], 0), ([(2, 3), (2, 3)], 2), ([(), ()], 0)],
)
def test_concat_refuses_parts_that_do_not_fit(shapes, axis):
    with pytest.raises(sk.KernelError):
        sk.concat([sample(shape) for shape in shapes], axis)


@pytest.mark.parametrize("mode", ["constant", "edge"])
@pytest.mark.parametrize(
    "widths",
    [0, 2, (1, 3), ((2, 1),), ((0, 0), (17, 0)), ((7, 1), (0, 40)), np.array([[1, 0]] * 2)],
)
def test_pad_takes_widths_as_numpy_does(widths, mode):
    x = sample((5, 19), "uint8")
    for side in SIDES:
        assert_same_bits(sk.pad(guarded(x, side), widths, mode=mode), np.pad(x, widths, mode))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint8", 114),
        ("int64", 2**63 - 1),
        ("float32", -np.inf),
        ("float32", np.nan),
        ("float32", -0.0),
    ],
)
def test_pad_value(dtype, value):
    x = sample((5, 19), dtype)
    assert_same_bits(sk.pad(x, 1, value=value), np.pad(x, 1, constant_values=value))


def on_colour(x, widths, colour):
    inside = np.pad(np.ones(x.shape, bool), widths)
    return np.where(inside, np.pad(x, widths), np.array(colour, x.dtype))


@pytest.mark.parametrize(
    ("dtype", "channel_widths", "colour"),
    [
        ("uint8", (0, 0), (114, 7, 200)),
        ("uint8", (0, 1), np.array([1, 2, 3, 255])),
        ("int4", (0, 0), [-8, 7, -1]),
        ("float16", (0, 0), (0.5, np.inf, -2)),
        ("float32", (0, 0), (0.0, 0.0, 0.0)),
        ("float32", (0, 0), (0.0, -0.0, 0.0)),
    ],
)
def test_pad_with_a_value_for_each_channel(dtype, channel_widths, colour):
    x, widths = random_codes("uint8", (5, 19, 3)).astype(dtype), ((2, 1), (30, 1), channel_widths)
    assert_same_bits(sk.pad(guarded(x), widths, value=colour), on_colour(x, widths, colour))


def test_a_colour_survives_vmap_a_transpose_and_json():
    x, widths, colour = sample((2, 5, 19, 3)), ((1, 1), (0, 2), (0, 0)), (1.5, -np.inf, 3)
    expected = on_colour(x, ((0, 0), *widths), colour)
    planar = sk.vmap(lambda x: sk.pad(x, widths, value=colour).transpose(2, 0, 1))
    assert_same_bits(planar(x), expected.transpose(0, 3, 1, 2))
    params = sk.ops.pad.Params(widths=widths, value=colour)
    assert sk.ops.pad.Params.model_validate_json(params.model_dump_json()) == params


def test_a_coloured_border_is_stored_in_whole_pixels():
    params = sk.ops.pad.Params(widths=((8, 8), (0, 0), (0, 0)), value=(1, 2, 3))
    plan = sk.ops.pad.Plan(input=sk.TensorSpec((48, 640, 3), "uint8"), params=params)
    (only,) = plan.program.passes
    assert len(only.jobs) == 3
    assert all(job.schedule.lanes[0].strides[0] == 1 for job in only.jobs)


@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_pad_of_every_axis_of_a_strided_image(mode):
    x = sample((2, 3, 9, 10), "uint8").transpose(0, 2, 3, 1)[:, ::-1]
    assert_same_bits(sk.pad(x, 1, mode=mode), np.pad(x, 1, mode))


def test_pad_of_an_empty_axis():
    x = np.zeros((0, 3), np.float32)
    assert_same_bits(sk.pad(x, 1, value=7), np.full((2, 5), 7, np.float32))
    with pytest.raises(sk.KernelError, match="edge"):
        sk.pad(x, 1, mode="edge")


@pytest.mark.parametrize(
    ("keywords", "field"),
    [
        ({"widths": -1}, "widths"),
        ({"widths": 1.5}, "widths"),
        ({"widths": [(1, 1)] * 3}, "widths"),
        ({"widths": 1, "mode": "reflect"}, "mode"),
        ({"widths": 1, "value": 256}, "value"),
        ({"widths": 1, "value": np.nan}, "value"),
        ({"widths": 1, "value": [1, 2, 3]}, "value"),
        ({"widths": 0, "value": [1, 256, 3]}, "value[1]"),
        ({"widths": 0, "value": [[1, 2, 3]]}, "value"),
    ],
)
def test_pad_names_the_bad_argument(keywords, field):
    with pytest.raises(sk.KernelError) as error:
        sk.pad(sample((2, 3), "uint8"), **keywords)
    assert field in error.value.field


@pytest.mark.parametrize("dtype", ["bool", "int4", "float8_e5m2", "bfloat16", "float32", "uint64"])
def test_every_bit_is_kept_nan_payloads_included(dtype):
    x = random_codes(dtype, (64, 37))
    assert sk.concat([x, x], 1).tobytes() == np.concatenate([x, x], 1).tobytes()
    index = np.array([5, 0, 63])
    assert sk.take(x, index, 0).tobytes() == x[index].tobytes()


def test_out_may_be_part_of_a_larger_array():
    x, canvas = sample((5, 19), "uint8"), np.full((3, 7, 21), 9, np.uint8)
    sk.pad(x, 1, out=canvas[1])
    assert_same_bits(canvas[1], np.pad(x, 1))
    assert (canvas[::2] == 9).all()
