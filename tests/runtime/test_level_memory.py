"""A short run of `benchmarks.memory`, in which every count of detections occurs three times."""

import sys

import pytest

from benchmarks import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
FRAMES = 3 * (memory.LIMIT + 1)


@pytest.mark.slow
@pytest.mark.parametrize("interface", memory.INTERFACES.values())
def test_frames_leave_memory_level(interface):
    (growth,) = memory.growth(memory.frame_runner(memory.made_up_pack(), interface), FRAMES)
    assert memory.is_level(growth), growth


def test_one_object_kept_for_each_frame_is_noticed():
    kept = []
    (growth,) = memory.growth(lambda _: kept.append(object()), FRAMES)
    assert not memory.is_level(growth)
