"""What is the same throughout one kernel's function."""

from typing import TypeAlias

from sima_kernels.codegen.builder import Builder, Value, word
from sima_kernels.codegen.target import Target
from sima_kernels.planner.arguments import Number, Slot
from sima_kernels.planner.kernel import Beside, Kernel
from sima_kernels.planner.schedule import Loop

PARAMETERS = "ptr %bases, ptr %arguments, i64 %first, i64 %end, ptr %scratch"
BASES, ARGUMENTS, SCRATCH = (Value("ptr", 0, name) for name in ("%bases", "%arguments", "%scratch"))
FIRST_TASK, END_TASK = Value("i64", 0, "%first"), Value("i64", 0, "%end")

# Where each operand is at one point of the loops.
Offsets: TypeAlias = list[Value]
Loops: TypeAlias = tuple[Loop[Number], ...]


class Context:
    def __init__(self, b: Builder, target: Target, kernel: Kernel) -> None:
        self.b, self.target, self.kernel = b, target, kernel
        self._arguments: dict[Slot, Value] = {}
        with b.at_entry():
            self.bases = [
                SCRATCH if each.base is None else self.base(each.base) for each in kernel.operands
            ]

    def base(self, number: Slot) -> Value:
        b = self.b
        return b.read("ptr", 0, b.offset(BASES, b.binary("mul", self.value(number), 8)))

    def value(self, number: Number) -> Value:
        if not isinstance(number, Slot):
            return word(number)
        if number not in self._arguments:
            with self.b.at_entry():
                self._arguments[number] = self.argument(number)
        return self._arguments[number]

    def argument(self, slot: Slot, moved_by: Value | int = 0) -> Value:
        """The argument that lies `moved_by` bytes past a slot."""
        return self.b.read(
            "i64", 0, self.b.offset(self.b.offset(ARGUMENTS, 8 * slot.number), moved_by)
        )

    def first_offset(self, operand: int) -> Value:
        """Where an operand is before any loop has moved it."""
        offset = self.kernel.operands[operand].offset
        if isinstance(offset, Beside):
            return self.b.binary("add", self.first_offset(offset.operand), offset.distance)
        return self.value(offset)

    def stride(self, loop: Loop[Number], operand: int) -> int | Value:
        """An int if it is compiled in."""
        stride = loop.strides[operand]
        return self.value(stride) if isinstance(stride, Slot) else stride
