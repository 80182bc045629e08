"""The tables that a box's lookups read."""

import numpy as np

from sima_kernels.ir.expr import Expr, Lookup, walk
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.box import Box
from sima_kernels.planner.code import Replacement, Tables


def lookups(box: Box, tables: Tables) -> dict[Expr, Replacement]:
    """Each table holds the results, and then for each of their bytes a plane of 256."""
    found: dict[Expr, Replacement] = {}
    for node in walk(box.body.nodes()):
        if isinstance(node, Lookup):
            results = node.results.view(np.uint8).reshape(256, -1)
            table = tables.add(np.append(results, results.T))
            found[node] = Replacement(Op.LOOKUP, node.args, table)
    return found
