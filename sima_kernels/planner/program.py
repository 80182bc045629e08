"""A program: passes of jobs for one machine, with a place for every intermediate and constant.

Its bases are the inputs, the outputs, the workspace and the constants, in that order.
"""

from collections.abc import Sequence

from sima_kernels.caching import cached_property
from sima_kernels.ir.expr import Check
from sima_kernels.ir.nest import Nest
from sima_kernels.planner import workspace
from sima_kernels.planner.in_place import replaceable_inputs, without_repeats
from sima_kernels.planner.laziness import take_early
from sima_kernels.planner.lowering import lower
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.sharing import SharedPass, share
from sima_kernels.planner.variants import suit_machine
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.memory import ALIGNMENT
from sima_kernels.spec.strides import round_up
from sima_kernels.spec.tensor import TensorSpec

# A core prefetches past the end of its scratch, and would keep taking lines from the next thread's.
SCRATCH_GAP = 16 << 10


class Program:
    def __init__(
        self,
        inputs: Sequence[tuple[Nest, TensorSpec]],
        outputs: Sequence[tuple[Nest, TensorSpec]],
        machine: Machine,
        *,
        in_place: bool = False,
    ) -> None:
        self.machine = machine
        self.inputs = tuple(spec for _, spec in inputs)
        self.outputs = tuple(spec for _, spec in outputs)
        suit_machine(dict(inputs), [nest for nest, _ in outputs], machine)
        take_early([nest for nest, _ in outputs])
        self.passes = lower(inputs, outputs, machine)
        # The inputs whose memory may be the output's.
        self.replaceable = self.replaceable_inputs() if in_place else []
        if self.replaceable:
            self.passes[-1] = without_repeats(self.passes[-1])
        self.jobs = [job for each in self.passes for job in each.jobs]
        self.routines = [job for each in self.passes for job in each.routines]
        constants = (value for job in self.jobs for value in job.code.constants)
        # A failed check reports its place in this list, counted from 1.
        self.checks = list(dict.fromkeys(value for value in constants if isinstance(value, Check)))

        buffers = dict.fromkeys(buffer for each in self.passes for buffer in each.buffers)
        self._constants = [buffer for buffer in buffers if buffer.constant is not None]
        self._constant_bytes = 0
        for buffer in self._constants:
            buffer.base, buffer.offset = len(inputs) + len(outputs) + 1, self._constant_bytes
            self._constant_bytes += round_up(buffer.size, ALIGNMENT)
        temporaries = {each for each in buffers if each.base is None and not each.is_scratch}
        for buffer in temporaries:
            buffer.base = len(inputs) + len(outputs)
        self.workspace_bytes = workspace.share_by_lifetime(
            [[b for b in each.buffers if b in temporaries] for each in self.passes]
        )
        phases = [[job.buffers for job in g.jobs] for each in self.passes for g in each.groups]
        phases += [[job.buffers] for job in self.routines]
        scratch = (
            workspace.share_by_lifetime([[b for b in used if b.is_scratch] for used in group])
            for group in phases
        )
        # What each thread needs for the phases of one band, or for a routine.
        self.scratch_bytes: int = round_up(max(scratch, default=0), ALIGNMENT)

    def replaceable_inputs(self) -> list[int]:
        """Those that the output could replace, if this were planned `in_place`."""
        return replaceable_inputs(self.passes, len(self.inputs)) if len(self.outputs) == 1 else []

    @cached_property
    def constants(self) -> Array:
        return workspace.filled(self._constants, self._constant_bytes)

    def scratch_pitch(self, threads: int) -> int:
        """The bytes from one thread's scratch to the next's."""
        return self.scratch_bytes + (SCRATCH_GAP if threads > 1 and self.scratch_bytes else 0)

    def memory_bytes(self, threads: int) -> int:
        """What a call needs: the workspace, and after it the scratch of each thread."""
        if not self.scratch_bytes:
            return self.workspace_bytes
        start: int = round_up(self.workspace_bytes, ALIGNMENT)
        return start + threads * self.scratch_pitch(threads)

    def shared_among(self, threads: int) -> list[SharedPass]:
        """The passes, divided for at most `threads` threads."""
        numbers = {check: number for number, check in enumerate(self.checks, 1)}
        return share(self.passes, self.machine, threads, numbers.__getitem__)
