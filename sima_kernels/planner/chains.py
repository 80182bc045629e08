"""Chains of operations on one byte, and the cheapest form that gives the same bits.

A byte has 256 codes, so the planner can run a chain on all of them, for each channel, and know
everything about it. `x / 255`, quantized with the zero point -128, turns out to be `x ^ 128`.
"""

from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from sima_kernels.ir.access import Addressed, Var
from sima_kernels.ir.casts import without_narrowing
from sima_kernels.ir.evaluate import PURE, is_known
from sima_kernels.ir.expr import Expr, rewritten, walk
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.body import Body
from sima_kernels.planner.chain import Chain
from sima_kernels.planner.chain_forms import cheapest_form
from sima_kernels.planner.machine import Machine
from sima_kernels.spec.dtypes import BOOL, FLOAT32, FLOAT64, INT8, UINT8

# With fewer elements in each channel, a proof takes longer than it could save.
MIN_ELEMENTS = 4096
# A mask is worth it sooner: a detector's small levels would each compute a sigmoid to compare it.
MIN_MASK_ELEMENTS = 64
# A proof for the channels of a pixel takes hardly longer than one for a single channel.
FEW_CHANNELS = 4
# A proof for this many channels takes about a millisecond.
MAX_CHANNELS = 64


class _Inputs(NamedTuple):
    """All that a value depends on: at most one byte, and constants that change along `loops`."""

    byte: Expr | None
    loops: frozenset[Var] = frozenset()


def with_cheaper_chains(
    body: Body[Expr], elements: int, machine: Machine
) -> tuple[Body[Expr], tuple[str, ...]]:
    """A body that runs `elements` times, rewritten, and the names of the forms that it took."""
    names: list[str] = []
    if elements >= MIN_MASK_ELEMENTS and _writes_mask(body):
        elements = max(elements, MIN_ELEMENTS)
    # A chain that has no form as a whole may have one up to its first constant for each channel.
    for most_channels in (min(max(elements // MIN_ELEMENTS, FEW_CHANNELS), MAX_CHANNELS), 1):
        chains = _longest_chains(body.work(), most_channels) if elements >= MIN_ELEMENTS else []
        forms = {chain.end: form for chain in chains if (form := cheapest_form(chain, machine))}
        if forms:
            body = _with_values(body, {end: form.value for end, form in forms.items()})
            names += [form.name for form in forms.values()]
        if not any(chain.loops for chain in chains):
            break
    return body, tuple(dict.fromkeys(names))


def with_wide_codes(body: Body[Expr]) -> Body[Expr]:
    """A body that does not narrow a code only to widen it again, which takes shuffles.

    Look for chains first, because they need the byte that this removes.
    """
    wide = {n: value for n in walk(body.work()) if (value := without_narrowing(n)) is not n}
    return _with_values(body, wide) if wide else body


def _writes_mask(body: Body[Expr]) -> bool:
    values = [store.value for store in body.stores]
    return bool(values) and all(v.op is Op.CONVERT and v.args[0].type is BOOL for v in values)


def _with_values(body: Body[Expr], values: dict[Expr, Expr]) -> Body[Expr]:
    # A chain's byte may be computed from other chains, so new values have their operands replaced.
    copies: dict[Expr, Expr] = {}
    for node in walk(body.nodes()):
        if node in values:
            copies[node] = rewritten([values[node]], copies.get)[values[node]]
        else:
            args = tuple(copies[arg] for arg in node.args)
            copies[node] = node if args == node.args else node.with_args(args)
    return body.map(copies.__getitem__)


def _longest_chains(roots: list[Expr], most_channels: int) -> list[Chain]:
    inputs: dict[Expr, _Inputs | None] = {}
    ends = list(roots)
    for node in walk(roots):
        inputs[node] = _inputs_of(node, [inputs[arg] for arg in node.args], most_channels)
        if inputs[node] is None:
            ends += node.args
            # A scan puts other values in place of its terms, so no chain may begin at its state.
            if node.type in (UINT8, INT8) and node.op not in (Op.STATE, Op.DESTINATION):
                inputs[node] = _Inputs(node)
    # A float sum widens its terms, and a table of float32 is much quicker than one of float64.
    ends = [end.args[0] if _widens_float(end) else end for end in ends]
    return [
        Chain(end, found.byte, tuple(sorted(found.loops)))
        for end in dict.fromkeys(ends)
        if (found := inputs[end]) and found.byte not in (None, end)
    ]


def _widens_float(node: Expr) -> bool:
    return node.op is Op.CONVERT and node.type is FLOAT64 and node.args[0].type is FLOAT32


def _inputs_of(node: Expr, args: Iterable[_Inputs | None], most_channels: int) -> _Inputs | None:
    """None if a node depends on more than a chain may."""
    bytes_read: set[Expr] = set()
    loops: set[Var] = set()
    for arg in args:
        if arg is None:
            return None
        if arg.byte is not None:
            bytes_read.add(arg.byte)
        loops |= arg.loops
    if isinstance(node, Addressed):
        if bytes_read or not is_known([node]):
            return None
        loops |= {loop for loop, _ in node.access.strides}
    elif node.op not in PURE:
        return None
    if len(bytes_read) > 1 or prod(loop.extent for loop in loops) > most_channels:
        return None
    return _Inputs(next(iter(bytes_read), None), frozenset(loops))
