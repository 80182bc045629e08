"""Reductions, scans, products and the general fold."""

from collections.abc import Callable, Sequence
from reprlib import repr as shorten
from typing import Any, Protocol

from sima_kernels.errors import invalid, translated
from sima_kernels.functions.eager import prepared_by, single_op, tensor
from sima_kernels.ir.expr import placeholder
from sima_kernels.ir.function import Constant
from sima_kernels.ir.monoids import MONOIDS, Monoid
from sima_kernels.ir.tracer import as_function
from sima_kernels.ir.ufuncs import promote, result_type
from sima_kernels.ops import map_reduce as general
from sima_kernels.ops.access_maps import AccessMap, proj_map
from sima_kernels.ops.dot import Ring
from sima_kernels.ops.map_reduce import Sched
from sima_kernels.spec.dtypes import INT32, DTypeLike, lookup
from sima_kernels.trace.tensor import Traced, call, value_of


class Reduction(Protocol):
    def __call__(
        self, x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None
    ) -> Any: ...


class Scan(Protocol):
    def __call__(
        self,
        x: Any,
        axis: int | None = None,
        *,
        reverse: bool = False,
        inclusive: bool = True,
        dtype: "DTypeLike | None" = None,
        out: Any = None,
    ) -> Any: ...


def _named(function: Any, name: str, doc: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _reduction(op: str) -> Reduction:
    build = single_op(op, "axis", "keepdims")

    def reduction(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None) -> Any:
        return build.run((x,), out, (axis, keepdims))

    return _named(reduction, op, f"As `numpy.{op}`, with its result type.")  # type: ignore[no-any-return]


def _scan(op: str) -> Scan:
    @prepared_by
    def build(x: Traced, axis: int | None, reverse: bool, inclusive: bool, dtype: Any) -> Any:
        with translated("params.dtype"):
            type = value_of(x).spec.type if dtype is None else lookup(dtype)
        # In float16, a total of 2,048 no longer changes when 1 is added.
        carry = "float32" if type.is_narrow_float and op in ("cumsum", "cumprod") else None
        return call(
            op, x, axis=axis, reverse=reverse, inclusive=inclusive, dtype=dtype, carry=carry
        )

    def running(
        x: Any,
        axis: int | None = None,
        *,
        reverse: bool = False,
        inclusive: bool = True,
        dtype: "DTypeLike | None" = None,
        out: Any = None,
    ) -> Any:
        return build.run((x,), out, (axis, reverse, inclusive, dtype))

    doc = f"As MLX's `{op}`, except that integer sums and products widen unless `dtype` is given."
    return _named(running, op, doc)  # type: ignore[no-any-return]


sum, prod, max, min, argmax, argmin = map(
    _reduction, ("sum", "prod", "max", "min", "argmax", "argmin")
)
_SCANS = {monoid: _scan(name) for name, monoid in MONOIDS.items()}
cummax, cummin, cumsum, cumprod, logcumsumexp = _SCANS.values()


def scan(
    x: Any,
    monoid: Monoid,
    axis: int | None = None,
    *,
    reverse: bool = False,
    inclusive: bool = True,
    dtype: "DTypeLike | None" = None,
    out: Any = None,
) -> Any:
    """The running combination under `CumMax`, `CumMin`, `CumSum`, `CumProd` or `CumLogaddexp`."""
    if not isinstance(monoid, Monoid) or monoid not in _SCANS:
        raise invalid(
            "monoid", f"{shorten(monoid)} must be CumMax, CumMin, CumSum, CumProd or CumLogaddexp"
        )
    return _SCANS[monoid](x, axis, reverse=reverse, inclusive=inclusive, dtype=dtype, out=out)


_SOFTMAX = single_op("softmax", "axis")


def softmax(x: Any, axis: int = -1, *, out: Any = None) -> Any:
    """`exp(x - max) / sum` along an axis."""
    return _SOFTMAX.run((x,), out, (axis,))


@prepared_by
def _dot(a: Traced, b: Traced, ring: Ring | None, dtype: Any) -> Any:
    operands = value_of(a), value_of(b)
    common = promote(*(each.spec.type for each in operands))
    if dtype is None and common.is_integer and common.bits < INT32.bits:
        dtype = INT32.name
    return call("dot", *map(Traced, operands), ring=ring, dtype=dtype)


def dot(
    a: Any, b: Any, *, ring: Ring | None = None, dtype: "DTypeLike | None" = None, out: Any = None
) -> Any:
    """`a @ b` over a ring. Integers of under 32 bits widen to int32, unless `dtype` is given."""
    return _dot.run((a, b), out, (ring, dtype))


@prepared_by
def _general(*arguments: Any) -> Any:
    """The inputs, the Params, and for each input without a map the shape it broadcasts to."""
    *inputs, params, shapes = arguments
    spread = [x if to is None else call("broadcast", x, shape=to) for x, to in zip(inputs, shapes)]
    return call(
        "map_reduce", *spread, **{name: getattr(params, name) for name in params.model_fields_set}
    )


Map = AccessMap | Callable[..., Any]


def map_reduce_post(
    fold: Callable[..., Any],
    init: Any,
    inputs: Sequence[Any],
    *,
    loops: Sequence[int],
    reduced: int = 0,
    maps: Sequence[Map] | None = None,
    post: Callable[..., Any] | None = None,
    post_inputs: Sequence[Any] = (),
    post_maps: Sequence[Map] | None = None,
    dtype: "DTypeLike | None" = None,
    out_map: Map | None = None,
    sched: Sched | None = None,
    out: Any = None,
) -> Any:
    """Fold over the last `reduced` of `loops`, then apply an epilogue; see `ops.map_reduce.Params`.

    Without maps, an input's axes follow the last loops, as in broadcasting. Without `dtype`, the
    accumulator has the type that NumPy gives `init`, the inputs and the fold together.

    >>> import numpy as np
    >>> x = np.arange(8, dtype=np.int32)
    >>> pairs = [lambda i, k: (2 * i + k,)]
    >>> map_reduce_post(np.add, 0, [x], loops=(4, 2), reduced=1, maps=pairs, post=lambda s: s / 2)
    array([0.5, 2.5, 4.5, 6.5])
    """
    for field, given in (("inputs", inputs), ("post_inputs", post_inputs), ("loops", loops)):
        if not isinstance(given, list | tuple):
            raise invalid(field, f"expected a list or a tuple, got {type(given).__name__}")
    if not inputs and not post_inputs:
        raise invalid("inputs", "must hold at least one array")
    folded = [tensor(each, f"inputs[{k}]") for k, each in enumerate(inputs)]
    extra = [tensor(each, f"post_inputs[{k}]") for k, each in enumerate(post_inputs)]

    def access_maps(
        field: str, given: Sequence[Map] | None, operands: list[Any], rank: int
    ) -> list[AccessMap]:
        with translated(field):
            if given is None:
                return [proj_map(range(rank - each.ndim, rank)) for each in operands]
            if len(given) != len(operands):
                raise invalid("", f"has {len(given)} maps for {len(operands)} tensors")
            return [AccessMap.of(each, rank) for each in given]

    with translated():
        start = Constant.of(init)
        values = [placeholder(lookup(each.dtype)) for each in folded]
        typed = [start.operand(), *values]
        step, held = as_function(fold, 1 + len(folded)), result_type(typed)
        if dtype is None:  # A fold that computes in floats must not be cut back to integers.
            held = promote(held, step(placeholder(held), *values).type)
        written = out_map and AccessMap.of(out_map, len(loops) - reduced)
        params = general.Params(
            loops=loops,
            reduced=reduced,
            fold=step,
            init=start.value,
            dtype=held.name if dtype is None else dtype,
            maps=access_maps("maps", maps, folded, len(loops)),
            post=post and as_function(post, 1 + len(extra)),
            post_maps=access_maps(
                "post_maps",
                post_maps,
                extra,
                len(written.terms) if written else len(loops) - reduced,
            ),
            out_map=written,
            sched=sched,
        )
    parallel = params.loops[: len(loops) - reduced]
    shapes = [None if maps else params.loops[len(loops) - x.ndim :] for x in folded]
    shapes += [None if post_maps or out_map else parallel[len(parallel) - x.ndim :] for x in extra]
    return _general.run((*folded, *extra), out, (params, tuple(shapes)))


def map_reduce(
    fold: Callable[..., Any],
    init: Any,
    inputs: Sequence[Any],
    *,
    loops: Sequence[int],
    reduced: int = 0,
    maps: Sequence[Map] | None = None,
    dtype: "DTypeLike | None" = None,
    out_map: Map | None = None,
    out: Any = None,
) -> Any:
    """`map_reduce_post` with the identity epilogue, and the planner's schedule."""
    return map_reduce_post(
        fold,
        init,
        inputs,
        loops=loops,
        reduced=reduced,
        maps=maps,
        dtype=dtype,
        out_map=out_map,
        out=out,
    )
