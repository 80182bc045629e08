"""A program: stages of jobs, with a place for every temporary and constant.

Its bases are the inputs, the outputs, the workspace and the constants, in that order.
"""

from collections.abc import Sequence
from itertools import groupby
from math import inf
from typing import NamedTuple

import numpy as np

from sima_kernels.caching import cached_property
from sima_kernels.ir.expr import Check
from sima_kernels.ir.nest import Nest
from sima_kernels.planner.job import Buffer, Job
from sima_kernels.planner.kernel import Kernel
from sima_kernels.planner.lowering import Lowering
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.memory import ALIGNMENT, aligned_bytes
from sima_kernels.spec.strides import round_up
from sima_kernels.spec.tensor import TensorSpec

# A thread must have this much to do before handing it over pays.
THREAD_NANOSECONDS = 3500
ROUNDS_PER_THREAD = 8
MIN_ROUND_NANOSECONDS = 700
MAX_ROUND_NANOSECONDS = 20_000
WOVEN_JOB_NANOSECONDS = 400


class Launch(NamedTuple):
    """A job as the executor sees it."""

    kernel: Kernel
    words: list[int]
    units: int


class Weave(NamedTuple):
    """Jobs that advance together: each of the `rounds` does its share of every job's units.

    Boxes whose outputs interleave then write a cache line at one time, and from one thread.
    """

    launches: list[Launch]
    rounds: int


class Stage(NamedTuple):
    weaves: list[Weave]
    threads: int
    nanoseconds: float


class Program:
    def __init__(
        self, inputs: Sequence[tuple[Nest, TensorSpec]], outputs: Sequence[tuple[Nest, TensorSpec]]
    ) -> None:
        self.inputs = tuple(spec for _, spec in inputs)
        self.outputs = tuple(spec for _, spec in outputs)
        self.jobs: list[list[Job]] = Lowering(inputs, outputs).stages
        arguments = (value for jobs in self.jobs for job in jobs for value in job.code.arguments)
        # A failed check reports its place in this list, counted from 1.
        self.checks = list(dict.fromkeys(value for value in arguments if isinstance(value, Check)))
        lifetimes: dict[Buffer, tuple[int, int]] = {}
        for stage, jobs in enumerate(self.jobs):
            for buffer in (each for job in jobs for each in job.buffers if each and each.base < 0):
                lifetimes[buffer] = (lifetimes.get(buffer, (stage,))[0], stage)
        self._constants = [buffer for buffer in lifetimes if buffer.constant is not None]
        temporaries = {each: life for each, life in lifetimes.items() if each.constant is None}
        self.workspace_bytes = _place(temporaries, len(inputs) + len(outputs))
        self._constant_bytes = 0
        for buffer in self._constants:
            assert buffer.constant is not None
            buffer.base, buffer.offset = len(inputs) + len(outputs) + 1, self._constant_bytes
            self._constant_bytes += round_up(buffer.constant.nbytes, ALIGNMENT)

    @cached_property
    def constants(self) -> Array:
        memory = aligned_bytes(self._constant_bytes, zeroed=True)
        for buffer in self._constants:
            assert buffer.constant is not None
            values = buffer.constant
            np.ndarray(values.shape, values.dtype, memory, buffer.offset)[...] = values
        return memory

    def stages(self, threads: int) -> list[Stage]:
        """The work divided for at most `threads` threads."""
        stages = []
        for jobs in self.jobs:
            total = sum(job.nanoseconds for job in jobs)
            sharing = max(min(threads, int(total / THREAD_NANOSECONDS)), 1)
            length = total
            if sharing > 1:
                length = total / (sharing * ROUNDS_PER_THREAD)
                length = min(max(length, MIN_ROUND_NANOSECONDS), MAX_ROUND_NANOSECONDS)
            weaves = [self._weave(group, sharing, length) for group in _interleaved(jobs)]
            stages.append(Stage(weaves, min(sharing, sum(each.rounds for each in weaves)), total))
        return stages

    def _weave(self, jobs: list[Job], threads: int, round_nanoseconds: float) -> Weave:
        if len(jobs) > 1:
            round_nanoseconds = min(round_nanoseconds, WOVEN_JOB_NANOSECONDS * len(jobs))
        rounds = max(round(sum(job.nanoseconds for job in jobs) / round_nanoseconds), 1)
        launches = [
            Launch(job.kernel, *job.words(threads, rounds, lambda m: self.checks.index(m) + 1))
            for job in jobs
        ]
        return Weave(launches, min(rounds, max(each.units for each in launches)))


def _interleaved(jobs: list[Job]) -> list[list[Job]]:
    """The jobs, grouped where the ranges of bytes that they write overlap."""
    groups: list[list[Job]] = []
    for _, same_buffer in groupby(jobs, lambda job: job.buffers[0]):
        end = -inf
        for job in sorted(same_buffer, key=lambda job: job.box.written_range()):
            low, high = job.box.written_range()
            if low >= end:
                groups.append([])
            groups[-1].append(job)
            end = max(end, high)
    return groups


def _place(lifetimes: dict[Buffer, tuple[int, int]], base: int) -> int:
    """Give each temporary the lowest offset that is free for its lifetime; return the total."""
    live: list[Buffer] = []
    total = 0
    for buffer, (first, _) in lifetimes.items():
        live = sorted(
            (each for each in live if lifetimes[each][1] >= first), key=lambda b: b.offset
        )
        buffer.base = base
        for other in live:
            if buffer.offset + buffer.size <= other.offset:
                break
            buffer.offset = round_up(other.offset + other.size, ALIGNMENT)
        live.append(buffer)
        total = max(total, buffer.offset + buffer.size)
    return total
