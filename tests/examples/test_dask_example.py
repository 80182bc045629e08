"""The Dask example on a real cluster of two worker processes."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytest.importorskip("distributed")


def test_two_workers_score_every_frame_in_order(tmp_path):
    from examples import dask_frames

    # A different ceiling for each frame and class, so that no two results are alike.
    rng = np.random.default_rng(0)
    ceilings = rng.integers(-100, 128, (50, 1, 80))
    frames = rng.integers(-128, ceilings, (50, 1600, 80)).astype(np.int8)
    np.save(tmp_path / "frames.npy", frames)

    with dask_frames.local_cluster(workers=2) as client:
        scores = dask_frames.score_recording(client, tmp_path / "frames.npy", frames_per_task=4)
        processes = set(client.run(os.getpid).values())
        tasks_run = client.run(lambda dask_worker: dask_worker.state.executed_count)

    expected = (frames.max(axis=1).astype(np.float32) + 128) * np.float32(1 / 255)
    assert_array_equal(scores, expected, strict=True)
    assert len(processes - {os.getpid()}) == 2
    assert all(tasks_run.values())
