"""Which nests are stored, and which are computed inside their consumers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sima_kernels.ir.nest import Nest, Use, in_order

# Work that is cheaper to repeat than to store and load again: about one dequantization.
CHEAP = 8
MAX_PATHS = 16
# Bounds a kernel's size, and the depth of the Python calls that build it.
MAX_DEPTH = 48
MAX_COST = 1500


class _Path(NamedTuple):
    """One way in which a stored nest comes to read another."""

    rereads: bool = False
    under_fold: bool = False
    depth: int = 0
    cost: int = 0
    repeated_cost: int = 0


def stored_nests(outputs: Sequence[Nest]) -> list[Nest]:
    """The nests that need memory, each after those it reads."""
    order = in_order(outputs)
    stored = set(outputs)
    with_fold: set[Nest] = set()
    # Keyed by the stored nest and the moves on the way: equal keys read equal indices.
    paths: dict[Nest, dict[tuple[Nest, object], _Path]] = defaultdict(dict)
    for nest in reversed(order):
        own = paths.pop(nest, {})
        repeats = len(own) > 1 or any(path.rereads for path in own.values())
        if nest in stored or not _may_fuse(nest, own, repeats, with_fold):
            stored.add(nest)
            own, repeats = {(nest, None): _Path()}, False
        for (root, route), path in own.items():
            if nest.folds:
                with_fold.add(root)
            for position, (source, use) in enumerate(nest.sources):
                if use is Use.RAW:
                    stored.add(source)
                onward = _Path(
                    path.rereads or use is Use.MANY,
                    path.under_fold or nest.folds,
                    path.depth + 1,
                    path.cost + nest.cost,
                    path.repeated_cost + nest.cost * repeats,
                )
                key = (root, route if use is Use.SAME else (route, nest, position))
                paths[source][key] = _Path(*map(max, onward, paths[source].get(key, onward)))  # type: ignore[arg-type]
    return [nest for nest in order if nest in stored]


def _may_fuse(
    nest: Nest, paths: dict[tuple[Nest, object], _Path], repeats: bool, with_fold: set[Nest]
) -> bool:
    if nest.element is None or len(paths) > MAX_PATHS:
        return False
    if any(path.depth >= MAX_DEPTH or path.cost >= MAX_COST for path in paths.values()):
        return False
    if nest.folds:  # A kernel has at most one fold.
        return not repeats and not any(root in with_fold for root, _ in paths)
    if not repeats or not nest.cost:
        return True
    return all(
        path.repeated_cost + nest.cost <= CHEAP and not (path.rereads and path.under_fold)
        for path in paths.values()
    )
