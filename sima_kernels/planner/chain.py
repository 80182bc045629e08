"""A chain: a value that depends on one byte and on constants, and its results for every code."""

from dataclasses import dataclass, field
from math import prod

import numpy as np

from sima_kernels.caching import cached_property
from sima_kernels.ir import storage
from sima_kernels.ir.access import Addressed, Buffer, Var
from sima_kernels.ir.evaluate import evaluate
from sima_kernels.ir.expr import Expr, Immediate, ordered_after, shortcut_operands
from sima_kernels.ir.index import Affine, Position
from sima_kernels.ir.nest import Location
from sima_kernels.ir.primitives import Op
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import DType
from sima_kernels.spec.strides import dot, row_major

CODES = np.arange(256, dtype=np.uint8)


@dataclass
class Chain:
    """From `byte` to `end`. Its constants change along `loops`, whose points are the channels."""

    end: Expr
    byte: Expr
    loops: tuple[Var, ...]
    _steps: dict[Expr, list[Expr]] = field(default_factory=dict, init=False)

    @property
    def _extents(self) -> list[int]:
        return [loop.extent for loop in self.loops]

    @property
    def channels(self) -> int:
        return prod(self._extents)

    @property
    def channel(self) -> Position:
        positions = [Affine(0, {loop: 1}) for loop in self.loops]
        return dot(positions, row_major(self._extents))  # type: ignore[no-any-return]

    def code(self, type: DType) -> Expr:
        """The byte's bits as a type. `Expr.bitcast` could reach past the byte, to its source."""
        return self.byte if type is self.byte.type else Expr(Op.BITCAST, type, (self.byte,))

    def steps(self, value: Expr) -> list[Expr]:
        """What computes a value from the byte. Work on constants alone happens outside loops."""

        def needs(node: Expr) -> tuple[Expr, ...]:
            return () if node is self.byte else shortcut_operands(node)

        if value not in self._steps:
            varying = {self.byte: None}
            for node in ordered_after([value], needs):
                if not varying.keys().isdisjoint(needs(node)):
                    varying[node] = None
            self._steps[value] = list(varying)[1:]
        return self._steps[value]

    def effort(self, value: Expr) -> int:
        """Vector instructions for a register full of bytes, which is four registers of floats."""
        return sum(
            step.op.cost * max(step.type.itemsize, step.args[-1].type.itemsize)
            for step in self.steps(value)
        )

    def tabulate(self, value: Expr) -> Array:
        """A value by channel and code."""
        points = np.indices(self._extents).reshape(len(self.loops), self.channels, 1)
        positions = dict(zip(self.loops, points))

        def offsets(node: Addressed) -> Array:
            moves = (positions[loop] * stride for loop, stride in node.access.strides)
            return sum(moves, np.array([node.access.offset]))

        found = evaluate(value, {self.byte: CODES.view(self.byte.type.numpy)}, offsets)
        return np.ascontiguousarray(np.broadcast_to(found, (self.channels, len(CODES))))

    @cached_property
    def results(self) -> Array:
        return self.tabulate(self.end)

    def equals(self, value: Expr) -> bool:
        """The proof: whether a value has the chain's bits for every code of every channel."""
        return self.tabulate(value).tobytes() == self.results.tobytes()

    def constant(self, values: Array, type: DType) -> Expr:
        """A number for each channel. It is not compiled in. Integers wrap."""
        held = values.astype(type.numpy)
        if not self.loops:
            return Immediate(Op.ARGUMENT, type, held.view(f"u{type.itemsize}").item())
        buffer = Buffer(held.nbytes, constant=held)
        return storage.load(buffer, Location(type, self.channel * type.itemsize))
