"""The general fold: nested loops, a map of where each input is read, and a last step."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, Literal

from sima_kernels.errors import invalid, translated
from sima_kernels.ir.byte_products import MANY_USES, adds_byte_product, grouped
from sima_kernels.ir.casts import argument, cast
from sima_kernels.ir.expr import Expr, placeholder
from sima_kernels.ir.fold import Store, Update, fold
from sima_kernels.ir.function import Function
from sima_kernels.ir.index import Index, resolve
from sima_kernels.ir.monoids import held_value
from sima_kernels.ir.nest import (
    ByteDot,
    ByteProduct,
    Formula,
    Nest,
    Procedure,
    Read,
    Statement,
    Use,
    Write,
)
from sima_kernels.limits import MAX_OPERANDS, MAX_TENSOR_BYTES, require_within
from sima_kernels.ops.access_maps import MAX_LOOPS, AccessMap
from sima_kernels.plan import NaryPlan
from sima_kernels.spec.dtypes import lookup
from sima_kernels.spec.fields import (
    Count,
    DTypeName,
    Number,
    listing,
)
from sima_kernels.spec.model import Model

Maps = Annotated[tuple[AccessMap, ...], listing(MAX_OPERANDS)]


class Sched(Model):
    """`vdim` is the loop to vectorise, and `unroll` how many trailing reduced loops to expand.

    It changes speed and never results. The planner chooses where `vdim` is not a parallel loop.
    """

    vdim: Count
    unroll: Count = 0

    if TYPE_CHECKING:

        def __init__(self, vdim: int, unroll: int = 0) -> None: ...


class Params(Model):
    """The inputs are those of `maps`, then those of `post_maps`.

    At each point of the parallel loops, the accumulator (of `dtype`) starts as `init` and becomes
    `fold(acc, *values)` at each point of the last `reduced` loops, in row-major order. The output
    at `out_map` is `post(acc, *post_values)`. `post_maps` take the output's index.
    """

    loops: Annotated[tuple[Count, ...], listing(MAX_LOOPS)]
    reduced: Count = 0
    fold: Function
    init: Number
    dtype: DTypeName
    maps: Maps
    post: Function | None = None
    post_maps: Maps = ()
    out_map: AccessMap | None = None
    sched: Sched | None = None

    def model_post_init(self, context: Any) -> None:
        if self.reduced > len(self.loops):
            raise invalid("reduced", f"is {self.reduced}, but there are {len(self.loops)} loops")
        require_within(prod(self.loops), MAX_TENSOR_BYTES << 8, "loop steps", "loops")
        if self.post is None:
            self._fill_in("post", Function(arity=1 + len(self.post_maps), result=0))


class Plan(NaryPlan):
    op: Literal["map_reduce"] = "map_reduce"
    params: Params

    def lower(self, *inputs: Nest) -> list[Nest]:
        params, held = self.params, lookup(self.params.dtype)
        post, count = params.post, len(params.maps)
        assert post is not None
        if len(inputs) != count + len(params.post_maps):
            raise invalid(
                "inputs",
                f"has {len(inputs)} tensors, but there are {count + len(params.post_maps)} maps",
            )
        split = len(params.loops) - params.reduced
        parallel = params.loops[:split]
        shape = self._output_shape(parallel)
        for field, maps, loops, operands in (
            ("maps", params.maps, params.loops, inputs),
            ("post_maps", params.post_maps, shape, inputs[count:]),
        ):
            for k, (each, operand) in enumerate(zip(maps, operands)):
                with translated("params", field, k):
                    each.check(loops, operand.shape)
        samples = [placeholder(operand.type) for operand in inputs]
        with translated("params.init"):
            start = argument(held_value(params.init, held), held)
        with translated("params.fold"):
            params.fold(start, *samples[:count])
        with translated("params.post"):
            type = post(start, *samples[count:]).type

        def folding(
            reduced: Sequence[int], combine: Callable[..., Expr], at: Index, *reads: Read
        ) -> Expr:
            def step(along: Index, state: tuple[Expr, ...]) -> Update[Expr]:
                values = (read(each(at + along)) for read, each in zip(reads, params.maps))
                return Update((cast(combine(state[0], *values), held, wrap=True),))

            folded = fold(reduced, [start], step)
            if params.sched:
                strides = (
                    resolve(at[params.sched.vdim]).strides if params.sched.vdim < split else {}
                )
                folded.lanes = min(strides, key=lambda loop: abs(strides[loop]), default=None)
                folded.unroll = params.sched.unroll
            written = params.out_map(at) if params.out_map else at
            extras = (read(each(written)) for read, each in zip(reads[count:], params.post_maps))
            return post(folded.results[0], *extras)

        element = partial(folding, params.loops[split:], params.fold)

        def scattered(at: Index, write: Write, *reads: Read) -> list[Store[Expr]]:
            assert params.out_map
            return [write(params.out_map(at), element(at, *reads))]

        grids = [params.loops] * count + [shape] * len(params.post_maps)
        sources = tuple(
            (operand, Use.MANY if each.repeats(grid, operand.shape) else Use.ONCE)
            for operand, each, grid in zip(inputs, params.maps + params.post_maps, grids)
        )
        steps = prod(params.loops[split:])
        if params.out_map:
            return [Procedure(shape, type, sources, (Statement(parallel, scattered),), steps=steps)]
        axes = self._axes_of_byte_product(inputs[:count])

        def variant(instruction: ByteDot) -> Formula:
            factors, add = grouped(inputs[:count], axes, by_pairs=instruction is ByteDot.PAIRS)
            reduced = *params.loops[split:-1], factors[0].shape[axes[0]]
            uses = *((each, Use.MANY) for each in factors), *sources[count:]
            return Formula(shape, type, uses, partial(folding, reduced, add), steps=prod(reduced))

        pattern = ByteProduct(variant) if axes else None
        return [Formula(shape, type, sources, element, pattern, steps=steps)]

    def _axes_of_byte_product(self, factors: Sequence[Nest]) -> list[int]:
        """If the fold sums products of much-used bytes, as a convolution does, the axis of each
        factor that the last loop walks whole. Otherwise there are none."""
        params, loops = self.params, self.params.loops
        total, *values = map(placeholder, [lookup(params.dtype), *(x.type for x in factors)])
        if not params.reduced or not adds_byte_product(params.fold(total, *values), total, values):
            return []
        if loops[-1] < 2 or any(prod(loops) < MANY_USES * each.elements for each in factors):
            return []
        axes = [each.whole_axis(loops, x.shape) for each, x in zip(params.maps, factors)]
        return [] if None in axes else [axis for axis in axes if axis is not None]

    def _output_shape(self, parallel: tuple[int, ...]) -> tuple[int, ...]:
        """What `out_map` spans, of which it must write every element exactly once."""
        out_map = self.params.out_map
        if out_map is None:
            return parallel
        shape = tuple(
            term.offset
            + 1
            + sum(
                max(factor * (n - 1), -1 if n == 0 and factor else 0)
                for factor, n in zip(term.factors, parallel)
            )
            for term in out_map.terms
        )
        with translated("params.out_map"):
            out_map.check(parallel, shape)
            require_within(prod(shape), MAX_TENSOR_BYTES, "elements")
        if prod(shape) != prod(parallel) or out_map.repeats(parallel, shape):
            raise invalid(
                "params.out_map", f"must write each element of the shape {shape} exactly once"
            )
        return shape
