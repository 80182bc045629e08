"""A box's expressions as a list of instructions, with their arguments and tables."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sima_kernels.ir.evaluate import byte_sources, tabulate
from sima_kernels.ir.expr import Check, Expr, cost, walk
from sima_kernels.ir.nest import Store
from sima_kernels.planner.box import Box
from sima_kernels.planner.kernel import (
    Instruction,
    Output,
    table_cost,
)
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import BOOL

TABLE_MIN_ELEMENTS = 4096


class Code:
    """`others` are expressions that the schedule needs besides the box's own."""

    def __init__(self, box: Box, others: Sequence[Expr]) -> None:
        self.box = box
        self.instructions: list[Instruction] = []
        self.tables: list[Array] = []
        # Numbers, and checks, which the program numbers.
        self.arguments: list[int | Check] = []
        self._numbers: dict[Expr, int] = {}
        nodes = walk([*box.roots, *others])
        looked_up = self._worth_a_table(nodes)
        for node in nodes:
            self._define(node, node.op, node.args, self._value(node))
            if node in looked_up:
                detail = (len(box.operands) + len(self.tables), cost([node]))
                results = tabulate(node, looked_up[node]).view(np.uint8).reshape(256, -1)
                self.tables.append(np.append(results, results.T))
                self._define(node, "either", (node, looked_up[node]), ("table", detail))

    def numbers(self, nodes: Iterable[Expr]) -> tuple[int, ...]:
        return tuple(self._numbers[node] for node in nodes)

    def outputs(self, stores: Sequence[Store]) -> tuple[Output, ...]:
        return tuple(
            Output(
                self.box.numbers[access],
                self._numbers[value],
                self.optional(access.run_time_offset),
            )
            for access, value in stores
        )

    def optional(self, node: Expr | None) -> int | None:
        return None if node is None else self._numbers[node]

    def _define(self, node: Expr, op: str, args: Sequence[Expr], value: Any) -> None:
        self.instructions.append(Instruction(op, node.type, self.numbers(args), value))
        self._numbers[node] = len(self.instructions) - 1

    def _value(self, node: Expr) -> Any:
        if node.op in ("argument", "checked"):
            self.arguments.append(node.value)
            return len(self.arguments) - 1
        if node.op == "result":
            return node.value[1]
        return self.box.numbers.get(node, node.value)

    def _worth_a_table(self, nodes: Sequence[Expr]) -> dict[Expr, Expr]:
        """The longest chains on one loaded byte. The generator decides if a lookup is faster."""
        if self.box.points * self.box.steps < TABLE_MIN_ELEMENTS or self.box.has_run_time_offsets():
            return {}
        sources = byte_sources(self.box.roots)
        ends = [arg for node in nodes if node not in sources for arg in node.args]
        return {
            node: sources[node]
            for node in (*self.box.roots, *ends)
            if node in sources
            and node.type is not BOOL
            and cost([node]) >= table_cost(node.type.itemsize)
        }
