"""A routine as a job: a kernel whose tasks are rows, and the arguments that say where they lie."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from sima_kernels.ir.access import Buffer
from sima_kernels.ir.lengths import Blocks, length_of
from sima_kernels.ir.nest import Nest, Routine
from sima_kernels.planner.arguments import Arguments, Slot
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.placement import Placement
from sima_kernels.spec.dtypes import DType


class NamedArray(NamedTuple):
    """One without a `base` is scratch. `pitch` is the bytes from one row to the next."""

    name: str
    type: DType
    base: Slot | None
    offset: Slot
    pitch: Slot


class RoutineKernel(NamedTuple):
    """Plain data, whose text is the cache key. No size is compiled in."""

    name: str
    register_bytes: int
    arrays: tuple[NamedArray, ...]
    numbers: tuple[tuple[str, Slot], ...]


class _Memory(NamedTuple):
    type: DType
    buffer: Buffer
    offset: int = 0
    pitch: int = 0


class RoutineJob:
    def __init__(self, nest: Routine, placed: Mapping[Nest, Placement], machine: Machine) -> None:
        self.nest, self.machine, self.rows = nest, machine, prod(nest.shape[:-1])
        self.nanoseconds = self.rows * max(nest.cost, 1) / machine.instructions_per_nanosecond
        operands = {"result": nest, **dict(zip(nest.operands, (each for each, _ in nest.sources)))}
        self._arrays = {}
        for name, operand in operands.items():
            buffer, spec, *_ = placed[operand]
            size = operand.elements * operand.type.itemsize
            pitch = size // self.rows if operand.shape else 0
            self._arrays[name] = _Memory(operand.type, buffer, spec.offset, pitch)
        self.bytes_moved = sum(each.pitch for each in self._arrays.values()) * self.rows
        for name, (type, length) in nest.scratch.items():
            # A single row needs it only once, and not for every thread.
            buffer = Buffer(length * type.itemsize, is_scratch=self.rows > 1)
            self._arrays[name] = _Memory(type, buffer)
        self.buffers = [each.buffer for each in self._arrays.values()]
        # If the number of rows varies, it is along the first axis, and the executor cuts the tasks.
        varying = length_of(nest.shape[:-1])
        self.blocks = Blocks(varying, 1) if varying else None
        self.buffers += [varying.buffer] if varying else []

    @property
    def kernel(self) -> RoutineKernel:
        return self.bound()[0]

    def bound(self) -> tuple[RoutineKernel, list[int]]:
        """The kernel, and its arguments for the buffers as they now lie."""
        arguments = Arguments()
        add = arguments.add
        arrays = tuple(
            NamedArray(
                name,
                type,
                None if buffer.is_scratch else add(buffer.base or 0),
                add(buffer.offset + offset),
                add(pitch),
            )
            for name, (type, buffer, offset, pitch) in self._arrays.items()
        )
        numbers = tuple((name, add(value)) for name, value in self.nest.numbers.items())
        kernel = RoutineKernel(self.nest.name, self.machine.register_bytes, arrays, numbers)
        return kernel, arguments.values
