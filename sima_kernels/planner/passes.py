"""Passes and groups: which jobs wait for which, and which advance together."""

from dataclasses import dataclass, field
from itertools import groupby
from math import inf
from typing import NamedTuple

from sima_kernels.ir.access import Buffer
from sima_kernels.ir.nest import Nest
from sima_kernels.planner.job import Job
from sima_kernels.planner.routines import RoutineJob
from sima_kernels.planner.schedule import Style


class Group(NamedTuple):
    """Jobs that advance together: the phases of bands, or boxes whose outputs interleave.

    Those then write a cache line at one time, and from one thread.
    """

    jobs: list[Job]
    in_bands: bool = False


class Intermediate(NamedTuple):
    """A nest that is stored although it is not an output."""

    nest: Nest
    reason: str
    in_scratch: bool = False


@dataclass
class Pass:
    """Groups that need nothing from each other. Every thread finishes a pass before the next."""

    groups: list[Group] = field(default_factory=list)
    routines: list[RoutineJob] = field(default_factory=list)
    intermediates: list[Intermediate] = field(default_factory=list)
    written: set[Buffer] = field(default_factory=set)

    @property
    def jobs(self) -> list[Job]:
        return [job for group in self.groups for job in group.jobs]

    @property
    def buffers(self) -> list[Buffer]:
        return [b for jobs in (self.jobs, self.routines) for job in jobs for b in job.buffers]


def _is_copy(job: Job) -> bool:
    return job.schedule.style is Style.COPY


def interleaved(jobs: list[Job]) -> list[Group]:
    """The jobs, grouped where the ranges of bytes that they write overlap."""
    groups: list[Group] = []
    for _, same_buffer in groupby(jobs, lambda job: (job.buffers[0], job.box.blocks)):
        end = -inf
        for job in sorted(same_buffer, key=lambda job: job.box.written_range()):
            low, high = job.box.written_range()
            # Long runs share few lines, and memcpy is slower on parts of them.
            if low >= end or all(map(_is_copy, [job, *groups[-1].jobs])):
                groups.append(Group([]))
            groups[-1].jobs.append(job)
            end = max(end, high)
    return groups
