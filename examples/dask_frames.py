"""Run a pipeline over a recording of many frames on a Dask cluster.

A pipeline pickles, so it travels with the tasks. Dask already runs a task on each core, so each
executor gets one thread.
"""

import tempfile
from pathlib import Path

import dask.bag
import numpy as np
from dask.distributed import Client

import sima_kernels as sk

FRAME = sk.TensorSpec(shape=(1600, 80), dtype="int8")  # anchors, classes


@sk.jit
def best_scores(codes):
    return sk.max(sk.dequantize(codes, scale=1 / 255, zero_point=-128), axis=0)


def run_frames(numbers, pipeline, recording):
    """One task. It reads its own frames, so only the small results cross the network."""
    execute = pipeline.compile(threads=1)
    frames = np.load(recording, mmap_mode="r")
    return [scores for number in numbers for scores in execute(frames[number]).values()]


def score_recording(client, recording, frames_per_task=64):
    """Each class's best score in each frame of a `.npy` file that every worker can read."""
    count = len(np.load(recording, mmap_mode="r"))
    numbers = dask.bag.from_sequence(range(count), partition_size=frames_per_task)
    scores = numbers.map_partitions(run_frames, best_scores.plan(FRAME), str(recording))
    return np.stack(client.compute(scores).result())


def local_cluster(workers=2):
    return Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, local_cluster() as client:
        recording = Path(folder, "frames.npy")
        np.save(
            recording, np.random.default_rng(0).integers(-128, 99, (500, *FRAME.shape), np.int8)
        )
        print("scores by frame and class:", score_recording(client, recording).shape)
