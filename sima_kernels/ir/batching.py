"""`vmap`'s one rule for every op: a batch is one more leading index."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from sima_kernels.ir.index import Index
from sima_kernels.ir.nest import Formula, Nest, Procedure, Routine, Use, sources_first
from sima_kernels.ir.views import broadcast


def batched(outputs: Sequence[Nest], inputs: dict[Nest, Nest], extent: int) -> list[Nest]:
    """`outputs` with one more leading axis, given inputs that have it."""
    done = dict(inputs)
    for nest in sources_first(outputs):
        if nest not in done and any(source in done for source, _ in nest.sources):
            done[nest] = _with_batch_axis(nest, done, extent)
    return [done.get(nest) or broadcast(nest, (extent, *nest.shape)) for nest in outputs]


def _for_each_item(body: Callable[..., Any], has_axis: list[bool]) -> Callable[..., Any]:
    """`body` on one item, whose number goes before the indices of the accessors that take it."""

    def at_item(at: Index, *accessors: Any) -> Any:
        def within(access: Any) -> Any:
            return lambda inner, *rest: access((at[0], *inner), *rest)

        return body(at[1:], *(within(a) if has else a for a, has in zip(accessors, has_axis)))

    return at_item


def _with_batch_axis(nest: Nest, done: dict[Nest, Nest], extent: int) -> Nest:
    has_axis = [source in done for source, _ in nest.sources]
    # Every item reads the whole of a source that has no batch axis.
    repeated = {Use.SAME: Use.MANY, Use.ONCE: Use.MANY}
    sources = tuple(
        (done[source], use) if source in done else (source, repeated.get(use, use))
        for source, use in nest.sources
    )
    grid = None if nest.grid is None else ("batched", nest.grid)
    batch = replace(nest, shape=(extent, *nest.shape), sources=sources, grid=grid, strides=None)
    if isinstance(batch, Formula):
        batch.element, batch.pattern = _for_each_item(batch.element, has_axis), None
    elif isinstance(batch, Routine):  # It reads a row of each source that has axes.
        batch.sources = tuple(
            (source if has or not source.shape else broadcast(source, (extent, *source.shape)), use)
            for (source, use), has in zip(sources, has_axis)
        )
    elif isinstance(batch, Procedure):
        batch.holds = None
        batch.statements = tuple(
            each._replace(
                extents=(extent, *each.extents), body=_for_each_item(each.body, [True, *has_axis])
            )
            for each in batch.statements
        )
    return batch
