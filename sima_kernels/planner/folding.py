"""What the schedules of folds ask about a box."""

from sima_kernels.ir.expr import walk
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.box import Box
from sima_kernels.planner.lanes import TILE, heavy_operands
from sima_kernels.spec.strides import Dim

# Results that are folded side by side, to hide the wait for each step and to share their merging.
RESULTS_TOGETHER = 4
# A step with more instructions than this, such as an exp, would make many rows too much code.
CHEAP_STEP = 20
# A step of a plain product, with its casts, has no more than this.
PLAIN_STEP = 8
# A whole tile of steps is slow to compile, which only a product that repeats it this often repays.
REPEATED_TILES = 24


def main_operand(box: Box) -> int:
    """The source with the most bytes."""
    written = {box.numbers[store.destination] for store in box.body.stores}
    return next((k for k in heavy_operands(box) if k not in written), 0)


def segment_dims(box: Box) -> list[list[Dim]]:
    """Each segment's loops. One of a single step gets a loop too."""
    return [dims or [Dim(1, (0,) * len(box.operands))] for dims in box.reduced or ()]


def folded_operands(box: Box) -> list[int]:
    """Those in memory that move from step to step."""
    reduced = [dim for dims in segment_dims(box) for dim in dims]
    return [k for k in box.in_memory if any(dim.strides[k] for dim in reduced)]


def is_product(box: Box, along: Dim, other: Dim) -> bool:
    """Whether two operands each ignore a loop, as in a matrix product, so that rows share loads."""
    folded = folded_operands(box)
    moving = [k for k in folded if along.strides[k] or box.index_changes(along, [k])]
    still = not any(other.strides[k] or box.index_changes(other, [k]) for k in moving)
    return bool(moving) and len(moving) < len(folded) and still


def widest_state(box: Box) -> int:
    return max((state.type.itemsize for state in box.body.state), default=1)


def state_bytes(box: Box) -> int:
    """Of one result's accumulators together."""
    return sum(state.type.itemsize for state in box.body.state)


def is_narrow_product(box: Box, columns: Dim) -> bool:
    """Whether a few columns fold the same rows, so plainly that a tile of steps is unrolled."""
    is_plain = box.folding_cost <= PLAIN_STEP and box.cost <= CHEAP_STEP and widest_state(box) <= 4
    tiles = box.points // columns.extent * box.band_count * box.steps // TILE**2
    is_large = tiles >= REPEATED_TILES and not box.counts
    share_rows = columns.extent <= TILE and not columns.strides[main_operand(box)]
    return is_plain and is_large and share_rows and not is_scan(box)


def adds_byte_products(box: Box) -> bool:
    """Whether its steps multiply words of four bytes, as only a product of bytes does."""
    steps = walk(value for update in box.body.updates for value in update.state)
    return any(node.op in (Op.SIGNED_DOT, Op.MIXED_DOT) for node in steps)


def is_scan(box: Box) -> bool:
    """Whether it stores at every step."""
    return any(update.stores for update in box.body.updates)


def tracks_positions(box: Box) -> bool:
    """Whether it is an argmax or the like, whose steps and merges are slow."""
    return len(box.body.state) > 1 and any(node.op is Op.INDEX for node in box.operands)
