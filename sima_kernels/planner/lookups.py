"""Chains of operations on one byte, which become a table of 256 results where that is faster."""

import numpy as np

from sima_kernels.ir.evaluate import byte_sources, tabulate
from sima_kernels.ir.expr import Expr, cost, walk
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.box import Box
from sima_kernels.planner.code import Replacement, Tables
from sima_kernels.planner.machine import Machine
from sima_kernels.spec.dtypes import BOOL

# Fewer elements do not repay bringing a table into the cache.
MIN_ELEMENTS = 4096
# Looking up 16 lanes one by one takes as long as this many instructions on narrow registers.
_LANE_BY_LANE_COST = 24


def _pays(machine: Machine, size: int, chain_cost: int, lanes: int) -> bool:
    """Whether looking up `size`-byte results beats `chain_cost` vector instructions."""
    if max(machine.window_sizes, default=0) >= 128 and size <= 4 and lanes >= 32:
        # Two shuffles and a blend give one byte of 64 results, where the chain works on 16.
        return chain_cost * lanes >= (3 + 2 * size) * 64
    return chain_cost >= max(machine.register_bytes, _LANE_BY_LANE_COST)


def lookups(box: Box, machine: Machine, lanes: int, tables: Tables) -> dict[Expr, Replacement]:
    """The longest chains on one loaded byte that are better looked up, in vectors of `lanes`."""
    if box.points * box.steps * box.band_count < MIN_ELEMENTS:
        return {}
    roots = box.body.work()
    sources = byte_sources(roots)
    ends = [*roots, *(arg for node in walk(roots) if node not in sources for arg in node.args)]
    found = {}
    for node in dict.fromkeys(ends):
        if node not in sources or node.type is BOOL:
            continue
        if _pays(machine, node.type.itemsize, cost([node]) - cost(sources[node].args), lanes):
            results = tabulate(node, sources[node]).view(np.uint8).reshape(256, -1)
            # The results, and then for each of their bytes a plane of 256.
            table = tables.add(np.append(results, results.T))
            found[node] = Replacement(Op.LOOKUP, (sources[node],), table)
    return found
