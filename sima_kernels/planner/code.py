"""A box's expressions as a list of instructions, with the constants and tables that they use."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sima_kernels.ir.access import Addressed, Buffer
from sima_kernels.ir.expr import Check, Checked, Expr, Immediate, encode, ordered_after
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.body import Body
from sima_kernels.planner.box import Box
from sima_kernels.planner.kernel import Instruction, Windows
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import INT64
from sima_kernels.spec.memory import ALIGNMENT
from sima_kernels.spec.strides import Dim, row_major

# An index that counts elements or pixels is scaled by a constant, which addressing does for free.
MAX_COMPILED_SCALE = 16


class Table(NamedTuple):
    """An operand that the planner adds. It moves along the loops in `strides`, by trip."""

    buffer: Buffer
    strides: dict[Dim, int]
    offset: int = 0


class Replacement(NamedTuple):
    """The instruction wanted for a node. With `scales`, its operands are indices."""

    op: Op
    args: tuple[Expr, ...]
    immediate: int
    scales: tuple[int, ...] | None = None


class Tables:
    """The tables of one box. They are numbered after its own operands."""

    def __init__(self, box: Box) -> None:
        self.all: list[Table] = []
        self.windows: list[Windows] = []
        self._first = len(box.operands)
        self._known: dict[object, int] = {}
        # For each set of loops, the buffer of its tables and their strides.
        self._records: dict[tuple[Dim, ...], tuple[Buffer, dict[Dim, int]]] = {}

    def add(self, values: Array, along: Sequence[Dim] = ()) -> int:
        """The operand for an array whose leading axes go with these loops.

        Tables along the same loops are interleaved in one buffer, so that one address serves them.
        """
        key = values.shape, values.tobytes(), tuple(along)
        if key not in self._known:
            buffer, strides = self._records.setdefault(tuple(along), (Buffer(), {}))
            trips = values.shape[: len(along)]
            entries = np.ascontiguousarray(values).reshape(*trips, -1).view(np.uint8)
            before = np.zeros((*trips, 0), np.uint8) if buffer.constant is None else buffer.constant
            spare = np.zeros((*trips, -entries.shape[-1] % ALIGNMENT), np.uint8)
            buffer.constant = records = np.concatenate([before, entries, spare], -1)
            buffer.size = records.nbytes
            strides.update(zip(along, row_major(records.shape)))
            self._known[key] = self.append(Table(buffer, strides, before.shape[-1]))
        return self._known[key]

    def append(self, table: Table) -> int:
        self.all.append(table)
        return self._first + len(self.all) - 1


class Code:
    def __init__(self, box: Box, body: Body[Expr], replaced: Mapping[Expr, Replacement]) -> None:
        self.instructions: list[Instruction] = []
        # Numbers, and checks, which the program numbers.
        self.constants: list[int | Check] = []
        self._box = box
        self._numbers: dict[Expr, int] = {}
        self._offsets: dict[tuple[int, int], int] = {}
        for node in ordered_after(body.nodes(), lambda node: replaced.get(node, node).args):
            op, args, immediate, scales = replaced.get(node) or self._unchanged(node)
            operands = [self._numbers[arg] for arg in args]
            if scales:
                operands = [*map(self._scaled, operands, scales)]
            self._numbers[node] = self._add(Instruction(op, node.type, tuple(operands), immediate))
        self.body = body.map(self._numbers.__getitem__)

    def _unchanged(self, node: Expr) -> Replacement:
        if isinstance(node, Addressed):
            return Replacement(node.op, node.args, self._box.numbers[node], node.access.scales)
        immediate = 0
        if isinstance(node, Immediate):
            immediate = node.encoded if node.op is Op.LITERAL else self._constant(node.encoded)
        elif isinstance(node, Checked):
            immediate = self._constant(node.check)
        return Replacement(node.op, node.args, immediate)

    def _add(self, instruction: Instruction) -> int:
        self.instructions.append(instruction)
        return len(self.instructions) - 1

    def _constant(self, value: int | Check) -> int:
        self.constants.append(value)
        return len(self.constants) - 1

    def _scaled(self, index: int, scale: int) -> int:
        if (index, scale) not in self._offsets:
            if abs(scale) <= MAX_COMPILED_SCALE:
                factor = Instruction(Op.LITERAL, INT64, (), encode(scale, INT64))
            else:
                factor = Instruction(Op.ARGUMENT, INT64, (), self._constant(scale))
            product = Instruction(Op.MUL, INT64, (index, self._add(factor)))
            self._offsets[index, scale] = self._add(product)
        return self._offsets[index, scale]
