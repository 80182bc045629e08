"""Traced tensors. Each remembers how to plan its op for any operand specs, so a graph can be
replayed for other extents or with a batch axis."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from sima_kernels import ops
from sima_kernels.errors import KernelError, invalid, translated
from sima_kernels.ir.expr import ordered_after
from sima_kernels.ir.function import Call, Constant, Function
from sima_kernels.ir.tracer import Symbol, Tracer
from sima_kernels.plan import Plan, resolve_axis
from sima_kernels.runnable import Runnable
from sima_kernels.spec.arrays import Array, as_array, is_array
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.flags import in_dynamic_tracing

Build = Callable[..., Plan]
VIEWS = ("slice", "transpose", "reshape")


@dataclass(eq=False)
class Node:
    build: Build
    operands: tuple["Traced", ...]
    plan: Plan
    results: tuple["Traced", ...] = ()


def record(build: Build, *operands: Any) -> Any:
    """The traced result, or results, of the plan that `build(*specs)` gives."""
    return planned(build, [lift(operand) for operand in operands])


def planned(build: Build, operands: Sequence["Traced"]) -> Any:
    """As `record`, for a replay, whose operands were right when they were first used."""
    with translated():
        node = Node(build, tuple(operands), build(*(each.spec for each in operands)))
    node.results = tuple(Traced(spec, node) for spec in node.plan.output_specs)
    return node.results[0] if len(node.results) == 1 else node.results


def call(op: str, *operands: Any, to: Any = None, **params: Any) -> Any:
    """Record an op whose parameters do not depend on extents. `to` is a cast's dtype."""
    params = snapshot(params)

    def build(*specs: TensorSpec) -> Plan:
        plan = ops.PLANS[op]
        fields: dict[str, Any] = (
            {"inputs": specs} if "inputs" in plan.model_fields else {"input": specs[0]}
        )
        if to is not None:
            fields["output"] = {"shape": specs[0].shape, "dtype": to}
        return plan.model_validate({"op": op, "params": params, **fields})

    return record(build, *operands)


def snapshot(params: dict[str, Any]) -> Any:
    """Parameters as they are now, since a replay may come after the caller has changed them."""

    def kept(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [*map(kept, value)]
        if isinstance(value, Extent):
            value._refuse()
        return as_array(value).copy() if hasattr(value, "__dlpack__") else value

    return {name: kept(value) for name, value in params.items()}


def as_numbers(value: Any) -> Array:
    if is_array(value):
        return as_array(value)
    if isinstance(value, list | tuple | range | int | float):
        try:
            return np.asarray(value)
        except ValueError as error:
            if isinstance(error, KernelError):
                raise
            raise KernelError("invalid_buffer", "", f"not an array: {error}") from None
    raise KernelError("invalid_buffer", "", f"expected an array, got {type(value).__name__}")


def lift(value: Any) -> "Traced":
    """A traced value as it is, and an array as a constant."""
    if isinstance(value, Traced):
        if value.base.overwritten:
            problem = "this value, or a view of it, was changed in place through another name"
            raise KernelError(
                "trace", "", f"{problem}, which a trace cannot follow; write x = x + y"
            )
        return value
    array = as_numbers(value)
    with translated():
        spec = TensorSpec(shape=array.shape, dtype=array.dtype)
        params = ops.constant.Params(dtype=spec.dtype, values=array)
    return record(lambda: ops.constant.Plan(output=spec, params=params))  # type: ignore[no-any-return]


def nodes_of(results: Sequence["Traced"]) -> list[Node]:
    """The nodes that the results need, in an order in which they can run."""

    def producers(values: Sequence[Traced]) -> list[Node]:
        return [value.node for value in values if value.node]

    return ordered_after(producers(results), lambda node: producers(node.operands))


def replay(
    results: Sequence["Traced"],
    replacements: dict[int, "Traced"],
    redo: Callable[[Node, list["Traced"]], Any],
) -> list["Traced"]:
    """The results with the values of these ids replaced, and `redo` for each node that follows."""
    current = dict(replacements)
    for node in nodes_of(results):
        if any(id(operand) in current for operand in node.operands):
            redone = redo(node, [current.get(id(operand), operand) for operand in node.operands])
            current.update(
                zip(map(id, node.results), redone if isinstance(redone, tuple) else [redone])
            )
    return [current.get(id(result), result) for result in results]


class _Untraceable(KernelError, AttributeError):
    """Also an AttributeError, so that `hasattr` keeps working."""


class Extent:
    """An extent in a shapeless trace, which has no value to go stale."""

    def _refuse(self, *others: object) -> NoReturn:
        advice = "use -1 in reshape, open-ended slices, or jit without shapeless=True"
        raise KernelError(
            "trace", "", f"a shapeless trace cannot use an extent as a number; {advice}"
        )

    def __repr__(self) -> str:
        return "?"


for _name in "add sub mul truediv floordiv mod divmod pow lshift rshift and or".split():  # noqa: SIM905
    setattr(Extent, f"__{_name}__", Extent._refuse)
    setattr(Extent, f"__r{_name}__", Extent._refuse)
for _name in "index int float bool neg abs eq ne lt le gt ge hash array".split():  # noqa: SIM905
    setattr(Extent, f"__{_name}__", Extent._refuse)


def _reduction(op: str) -> Callable[..., "Traced"]:
    def method(self: "Traced", axis: Any = None, *, keepdims: bool = False) -> "Traced":
        return call(op, self, axis=axis, keepdims=keepdims)  # type: ignore[no-any-return]

    return method


def _as_tuple(given: tuple[Any, ...]) -> Any:
    """`f(1, 2)` and `f((1, 2))` alike."""
    return given[0] if len(given) == 1 and isinstance(given[0], list | tuple | None) else given


class Traced(Tracer):
    """A tensor inside a traced function. Without a `node` it is an argument."""

    def __init__(self, spec: TensorSpec, node: Node | None = None) -> None:
        self.spec, self.node = spec, node
        # In NumPy, this value would share memory with `base`.
        self.base: Traced = node.operands[0].base if node and node.plan.op in VIEWS else self
        self.overwritten = False

    def __repr__(self) -> str:
        return f"Traced({self.spec.dtype} {self.shape})"

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(Extent() for _ in self.spec.shape) if in_dynamic_tracing() else self.spec.shape

    @property
    def size(self) -> Any:
        return Extent() if in_dynamic_tracing() else self.spec.elements

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.spec.type.numpy

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        advice = "build it from operators, NumPy ufuncs and sk's functions"
        raise _Untraceable("trace", "", f".{name} cannot be traced; {advice}")

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a traced value of rank 0 has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator["Traced"]:
        return (self[k] for k in range(len(self)))

    def _record(self, op: str, args: tuple[Any, ...], dtype: str | None = None) -> Any:
        if any(isinstance(arg, Symbol) for arg in args):
            return Symbol()._record(op, args, dtype)
        tensors: list[Any] = []
        references: list[int | Constant] = []
        for arg in args:
            if isinstance(arg, int | float | np.generic):
                references.append(Constant.of(arg))
            else:
                references.append(len(tensors))
                tensors.append(Extent._refuse(arg) if isinstance(arg, Extent) else arg)
        with translated():
            function = Function(
                arity=len(tensors), calls=(Call(op=op, args=tuple(references), dtype=dtype),)
            )
        return call("map", *tensors, function=function)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if ufunc is np.matmul and method == "__call__" and not options:
            return call("dot", *args)
        return super().__array_ufunc__(ufunc, method, *args, **options)

    def _updated(self, result: "Traced") -> "Traced":
        given, kept = result.spec, self.spec
        if given.shape != kept.shape or given.type.kind != kept.type.kind:
            problem = f"an in-place operator cannot put {result!r} into {self!r}"
            raise KernelError("trace", "", f"{problem}; write x = x + y")
        self.base.overwritten = True
        return result if given.type is kept.type else result.astype(kept.dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = {"amax": "max", "amin": "min"}.get(function.__name__, function.__name__)
        if name == "concatenate" and options.keys() <= {"axis"}:
            return call("concat", *args[0], axis=options.get("axis", args[1] if args[1:] else 0))
        if name == "transpose" and "axes" in options:
            return self.transpose(options["axes"])
        if name in _NUMPY_METHODS and args[0] is self and options.keys() <= {"axis", "keepdims"}:
            return getattr(self, name)(*args[1:], **options)
        return super().__array_function__(function, types, args, options)

    sum, prod, max, min, argmax, argmin = map(
        _reduction, ("sum", "prod", "max", "min", "argmax", "argmin")
    )

    def reshape(self, *shape: Any) -> "Traced":
        return call("reshape", self, shape=_as_tuple(shape))  # type: ignore[no-any-return]

    def ravel(self) -> "Traced":
        return self._reshaped(lambda shape: (int(np.prod(shape, dtype=np.int64)),))

    flatten = ravel

    def transpose(self, *axes: Any) -> "Traced":
        return call("transpose", self, axes=_as_tuple(axes) if axes else None)  # type: ignore[no-any-return]

    @property
    def T(self) -> "Traced":
        return self.transpose()

    def moveaxis(self, source: int, destination: int, field: str = "axis") -> "Traced":
        order = list(range(self.ndim))
        moved = order.pop(resolve_axis(source, self.ndim, field))
        order.insert(resolve_axis(destination, self.ndim, field), moved)
        return self if order == sorted(order) else self.transpose(order)

    def _reshaped(self, new_shape: Callable[[tuple[int, ...]], tuple[int, ...]]) -> "Traced":
        def build(spec: TensorSpec) -> Plan:
            return ops.reshape.Plan(
                input=spec, params=ops.reshape.Params(shape=new_shape(spec.shape))
            )

        return record(build, self)  # type: ignore[no-any-return]

    def __getitem__(self, key: Any) -> "Traced":
        entries = _basic_index(key, self.ndim)
        per_axis = [entry for entry in entries if entry is not None]

        def build(spec: TensorSpec) -> Plan:
            parts = []
            for axis, (entry, extent) in enumerate(zip(per_axis, spec.shape)):
                if isinstance(entry, int) and not -extent <= entry < extent:
                    problem = f"index {entry} is out of range for axis {axis} of {spec.shape}"
                    raise KernelError("index", "index", problem)
                parts.append(slice(entry, entry + 1 or None) if isinstance(entry, int) else entry)
            bounds = {
                "start": [part.start for part in parts],
                "stop": [part.stop for part in parts],
                "step": [1 if part.step is None else part.step for part in parts],
            }
            return ops.slice.Plan.model_validate({"input": spec, "params": bounds})

        def new_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
            extents = iter(shape)
            kept = [(entry, 1 if entry is None else next(extents)) for entry in entries]
            return tuple(extent for entry, extent in kept if not isinstance(entry, int))

        sliced: Traced = record(build, self)
        return (
            sliced
            if all(isinstance(entry, slice) for entry in entries)
            else sliced._reshaped(new_shape)
        )

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        advice = "build a new value with sk.where, sk.concat or sk.scatter"
        raise KernelError("trace", "", f"a traced value cannot be changed in place; {advice}")

    def trace_run(self, runnable: Runnable, inputs: Sequence[Any], out: Any) -> Any:
        """Called by `plan.run` and `pipeline.run` when this is one of their inputs."""
        from sima_kernels.trace.inlining import inline  # It is built on this module.

        refuse_out(out)
        return inline(runnable, inputs)


_NUMPY_METHODS = {
    "sum",
    "prod",
    "max",
    "min",
    "argmax",
    "argmin",
    "reshape",
    "transpose",
    "ravel",
    "moveaxis",
}


def refuse_out(out: Any) -> None:
    if out is not None:
        raise KernelError("trace", "out", "cannot be used with traced values; return the result")


def _basic_index(key: Any, rank: int) -> list[int | slice | None]:
    """One entry for each axis, and None for each new one."""
    entries = list(key) if isinstance(key, tuple) else [key]
    for entry in entries:
        for part in (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else [entry]:
            if isinstance(part, Extent):
                part._refuse()
        if isinstance(entry, bool) or not (
            entry is ... or isinstance(entry, int | np.integer | slice | None)
        ):
            advice = "use sk.take or sk.gather for indices, and sk.where for a mask"
            raise KernelError(
                "trace", "", f"only integers, slices, ... and None can index; {advice}"
            )
    spare = rank - sum(entry is not None and entry is not ... for entry in entries)
    if spare < 0 or entries.count(...) > 1:
        raise invalid("index", f"{key} has {len(entries)} entries, too many for rank {rank}")
    at = entries.index(...) if ... in entries else len(entries)
    entries[at : at + 1] = [slice(None)] * spare
    return [int(entry) if isinstance(entry, np.integer) else entry for entry in entries]
