"""What the generator is asked for: plain data, whose text is the kernel's cache key.

A kernel is `i64 kernel(bases, arguments, first, end, scratch)`. `bases` are the addresses of the
program's buffers, and `scratch` is memory of the calling thread's own. It runs the tasks from
`first` to before `end`, and returns 0, or `value << CHECK_BITS | check` when a check fails.
"""

from enum import Enum
from typing import NamedTuple

from sima_kernels.ir.primitives import Op
from sima_kernels.planner.arguments import Number, Rows, Slot
from sima_kernels.planner.body import Body
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.schedule import Schedule
from sima_kernels.spec.dtypes import DType

# Every kernel has this many parallel loops of its own. Further ones come from a table.
INNER_LOOPS = 3
# Lanes of accumulators that a kernel of the style ROW holds on its stack.
ROW_LANES = 2048
CHECK_BITS = 16


class Instruction(NamedTuple):
    """A primitive whose operands are earlier instructions.

    `immediate` holds a LITERAL's bits, or numbers one of the kernel's `constants` (ARGUMENT and
    CHECKED), `windows` (PERMUTE) or `operands`. The operands of a LOAD are offsets in bytes.
    """

    op: Op
    type: DType
    args: tuple[int, ...] = ()
    immediate: int = 0


class Hint(Enum):
    """What to do about data that outgrows the caches."""

    NONE = ""
    PREFETCH = "prefetches"
    STREAM = "stores around the cache"

    def __repr__(self) -> str:
        return self.name


class Beside(NamedTuple):
    """An offset that is always a fixed distance from an earlier operand's."""

    operand: int
    distance: int


class Operand(NamedTuple):
    """Offsets and strides count bits if `packed`. One with no `base` is scratch or an INDEX."""

    type: DType
    base: Slot | None
    offset: Number | Beside
    packed: bool = False
    plane: int = 1
    hint: Hint = Hint.NONE
    # With a hint, how many bytes ahead its loads prefetch.
    ahead: Number = 0
    # Whether its strides go from trip to trip, as a table with an entry for each panel needs.
    by_trip: bool = False


class Windows(NamedTuple):
    """How a PERMUTE builds each vector of its panel, one piece of a register at a time.

    A piece takes `rounds` windows of `size` bytes from the operand `source`. The operand `starts`
    says where each begins, and `picks` which of its bytes goes to each byte of the piece, or -1.
    Both are laid out by round and then by piece. `used` says which bytes of a value are not 0.
    """

    source: int
    starts: int
    picks: int
    size: int
    rounds: int
    used: tuple[bool, ...]


class Lookahead(NamedTuple):
    """Each store to the scratch operand `pace` prefetches as far into `operand`, `2**doublings`
    times. `start` is where that scratch begins."""

    operand: int
    pace: int
    start: Slot
    doublings: int


class Strips(NamedTuple):
    """A loop's trips as `number` strips of `length`. A task is one strip of each inner loop."""

    length: Slot
    number: Slot


class Kernel(NamedTuple):
    machine: Machine
    code: tuple[Instruction, ...]
    body: Body[int]
    constants: tuple[Slot, ...]
    operands: tuple[Operand, ...]
    windows: tuple[Windows, ...]
    lookahead: tuple[Lookahead, ...]
    # Its `loops` are the inner ones, and go with `strips`.
    schedule: Schedule[Number]
    strips: tuple[Strips, ...]
    # For each outer loop, its trips and then each operand's stride.
    outer_loops: Rows
    # Whether its output may be the memory of an input.
    in_place: bool

    @property
    def has_checks(self) -> bool:
        return any(each.op is Op.CHECKED for each in self.code)
