"""Nests that only move or repeat the elements of another."""

from collections.abc import Callable, Sequence
from math import prod

from sima_kernels.ir.index import Index, unravel
from sima_kernels.ir.nest import Formula, Nest, Reshaped, Use
from sima_kernels.spec.strides import dot, row_major


def view(source: Nest, shape: Sequence[int], locate: Callable[[Index], Index]) -> Formula:
    """The elements of `source` at the indices that `locate` gives."""
    use = Use.MANY if prod(shape) > source.elements else Use.ONCE
    return Formula(tuple(shape), source.type, ((source, use),), lambda at, read: read(locate(at)))


def broadcast(source: Nest, shape: tuple[int, ...]) -> Nest:
    if prod(shape) == source.elements:
        return reshaped(source, shape)
    added = len(shape) - len(source.shape)
    return view(
        source,
        shape,
        lambda at: tuple(0 if n == 1 else i for i, n in zip(at[added:], source.shape)),
    )


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(extent for extent in shape if extent != 1)


def same_element(at: Index, shape: Sequence[int], other: Sequence[int]) -> Index:
    """An index into `shape` as one into `other`, which differs only in axes of extent 1."""
    positions = (position for position, extent in zip(at, shape) if extent != 1)
    return tuple(0 if extent == 1 else next(positions) for extent in other)


def reshaped(source: Nest, shape: tuple[int, ...]) -> Nest:
    if shape == source.shape:
        return source
    if squeezed(shape) != squeezed(source.shape):
        moved = view(source, shape, lambda at: unravel(dot(at, row_major(shape)), source.shape))
        moved.pattern = Reshaped()
        return moved
    return Formula(
        shape,
        source.type,
        ((source, Use.SAME),),
        lambda at, read: read(same_element(at, shape, source.shape)),
    )


def transposed(source: Nest, axes: list[int]) -> Nest:
    shape = [source.shape[axis] for axis in axes]
    moved = view(source, shape, lambda at: tuple(at[axes.index(axis)] for axis in range(len(axes))))
    strides = source.strides or row_major(source.shape, source.type.itemsize)
    moved.strides = tuple(strides[axis] for axis in axes)
    return moved


def stored(source: Nest, use: Use = Use.STORED) -> Nest:
    """The same elements, which the planner stores instead of fusing them into their readers."""
    return Formula(source.shape, source.type, ((source, use),), lambda at, read: read(at))
