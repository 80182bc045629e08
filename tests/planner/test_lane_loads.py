"""Loads whose address varies by lane stay inside their buffer, even at its two ends."""

import numpy as np
import pytest

import sima_kernels as sk
from tests.functions.samples import sample
from tests.planner.plans import traced
from tests.planner.running import check
from tests.reference import assert_same_bits

COUNT = 203


def stretched(extent):
    return np.linspace(0, extent - 1, COUNT).round().astype(np.int32)


ORDERS = {
    "rising": stretched,
    "falling": lambda extent: stretched(extent)[::-1].copy(),
    "both ends": lambda extent: np.int32([0, extent - 1])[np.arange(COUNT) % 2],
}
# Buffers that are shorter than a window, as long as one, and a little longer than two.
SOURCES = [((1, 5), "uint8"), ((1, 64), "uint8"), ((3, 131), "uint8"), ((3, 33), "float32")]
SOURCES += [((2, 45, 3), "uint8"), ((700, 67), "int16")]


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
@pytest.mark.parametrize(("shape", "dtype"), SOURCES)
def test_positions_known_when_planning(shape, dtype, order):
    x, positions = sample(shape, dtype), order(shape[1])
    plan = traced(lambda x: sk.take(x, positions, 1), sk.TensorSpec.of(x))
    check(plan, [x], [x.take(positions, 1)])


@pytest.mark.parametrize(("shape", "dtype"), SOURCES)
def test_positions_known_at_run_time(shape, dtype):
    x, positions = sample(shape, dtype), np.concatenate([f(shape[1]) for f in ORDERS.values()])
    plan = traced(lambda x, k: sk.take(x, k, 1), *map(sk.TensorSpec.of, (x, positions)))
    check(plan, [x, positions], [x.take(positions, 1)])


@pytest.mark.parametrize(("channels", "dtype"), [(19, "uint8"), (8, "int16"), (45, "float32")])
def test_slices_at_run_time_positions_are_transposed_as_tiles(channels, dtype):
    x, positions = sample((3, 40, channels), dtype), ORDERS["both ends"](40)
    specs = map(sk.TensorSpec.of, (x, positions))
    plan = traced(lambda x, k: sk.take(x, k, 1).transpose(0, 2, 1), *specs)
    assert "transposes in registers" in plan.explain()
    check(plan, [x, positions], [x.take(positions, 1).transpose(0, 2, 1)])


def test_rows_that_share_an_index_are_all_written_though_their_loop_is_far_out():
    x, picks = sample((8, 3, 5, 4, 400), "float32"), np.arange(38) * 37 % 300
    x = x[:, :2, :4, :3]
    taking = sk.jit(lambda x, picks: sk.take(x, picks, 4))
    out = np.zeros((*x.shape[:4], len(picks)), "float32")
    assert_same_bits(taking(x, picks, out=out), x[..., picks])
