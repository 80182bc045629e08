"""Routines: functions with a kernel's signature that are written out by hand, not as nests.

Each is a Python function of the code to write, its arrays and its numbers. It does one row.
"""

from collections.abc import Callable, Mapping

from sima_kernels.codegen.builder import Builder, Value, word
from sima_kernels.codegen.context import ARGUMENTS, BASES, END_TASK, FIRST_TASK, SCRATCH
from sima_kernels.codegen.routines.bitonic import sort_values
from sima_kernels.codegen.routines.counting import order_bytes, sort_bytes
from sima_kernels.codegen.routines.language import Array, Code, Number
from sima_kernels.codegen.routines.scattering import scatter_max, scatter_min, scatter_sum
from sima_kernels.codegen.routines.selection import top_positions
from sima_kernels.codegen.routines.suppression import suppress
from sima_kernels.planner.arguments import Slot
from sima_kernels.planner.routines import RoutineKernel
from sima_kernels.spec.dtypes import INT64

_ROUTINES: dict[str, Callable[[Code, Mapping[str, Array], Mapping[str, Number]], None]] = {
    "selection": top_positions,
    "bitonic_sort": sort_values,
    "counting_sort": sort_bytes,
    "counting_argsort": order_bytes,
    "suppression": suppress,
    "scatter_sum": scatter_sum,
    "scatter_max": scatter_max,
    "scatter_min": scatter_min,
}


def write_routine(b: Builder, kernel: RoutineKernel) -> None:
    def argument(slot: Slot) -> Value:
        return b.read("i64", 0, b.offset(ARGUMENTS, 8 * slot.number))

    numbers = {name: Number(b, INT64, argument(slot)) for name, slot in kernel.numbers}
    with b.loop(FIRST_TASK, END_TASK, never_empty=True) as row:
        arrays = {}
        for name, type, base, offset, pitch in kernel.arrays:
            start = SCRATCH
            if base is not None:
                start = b.read("ptr", 0, b.offset(BASES, b.binary("mul", argument(base), 8)))
            distance = b.scaled_sum(argument(offset), row, argument(pitch))
            arrays[name] = Array(b, type, b.offset(start, distance))
        _ROUTINES[kernel.name](Code(b, kernel.register_bytes), arrays, numbers)
    b.ret(word(0))
