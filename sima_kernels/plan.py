"""One operation on declared tensors. An op is a subclass with `Params` and a `lower` method."""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from numpy import ndarray

from sima_kernels.caching import cached_property
from sima_kernels.errors import invalid, translated
from sima_kernels.ir.lengths import Length, capacities, length_of
from sima_kernels.ir.nest import Nest, input_nest
from sima_kernels.limits import MAX_OPERANDS, MAX_RANK
from sima_kernels.locks import importing
from sima_kernels.runnable import Runnable
from sima_kernels.runtime.buffers import Port, require_count
from sima_kernels.spec.fields import listing
from sima_kernels.spec.strides import row_major
from sima_kernels.spec.tensor import TensorRequirements, TensorSpec

if TYPE_CHECKING:
    from sima_kernels.runtime.executor import Executor

# Left out, an output is contiguous, with the shape and dtype that the op gives.
INFERRED: Any = None


class Plan(Runnable):
    """A validated operation. `compile` gives an executor, and `run` compiles and calls it."""

    # Whether each output element is a copy of an input's or a constant, chosen by position alone.
    only_moves: ClassVar[bool] = False
    # Whether `lower` is right for inputs that have a `Length` in their shape.
    takes_lengths: ClassVar[bool] = False

    if TYPE_CHECKING:
        output: TensorSpec
        params: Any

    def model_post_init(self, context: Any) -> None:
        if type(self).lower is Runnable.lower:
            raise invalid("op", "Plan is the base of all plans; use ops.NAME.Plan, or sk.loads")
        self.check()
        results = self.lower(*map(input_nest, self.input_specs))
        with translated("output"):
            implied = [TensorSpec(shape=capacities(n.shape), dtype=n.type.name) for n in results]
        if self.output is None:
            self._fill_in("output", implied[0])
        for field in ("shape", "dtype"):
            declared, computed = getattr(self.output, field), getattr(implied[0], field)
            if declared != computed:
                raise invalid(f"output.{field}", f"is {declared}, but {self.op} gives {computed}")
        with translated("output"):
            self.output.require_writable()
        self._fill_in("_output_specs", (self.output, *implied[1:]))
        self._note_varying(results)

    def applied_to(self, *inputs: Nest) -> Sequence[Nest]:
        """As `lower`, for inputs whose lengths may vary."""
        varying = [nest.shape for nest in inputs if length_of(nest.shape)]
        if varying and not self.takes_lengths:
            problem = f"{self.op} cannot take a value whose length varies, as that of {varying[0]}"
            raise invalid("", f"{problem} does")
        results = self.lower(*inputs)
        for nest in results if varying else ():
            if sum(isinstance(extent, Length) for extent in nest.shape) > 1:
                problem = f"{self.op} would give the shape {nest.shape}"
                raise invalid("", f"{problem}, but only one axis may have a length that varies")
        return results

    def check(self) -> None:
        """Refuse what `lower` takes for granted."""

    @property
    def output_specs(self) -> tuple[TensorSpec, ...]:
        return self.__dict__["_output_specs"]  # type: ignore[no-any-return]

    @property
    def output_requirements(self) -> TensorRequirements:
        return self.output.requirements

    def input_fields(self, specs: Sequence[TensorSpec]) -> dict[str, Any]:
        """The update for `model_copy` that gives the same op on inputs of other specs."""
        raise NotImplementedError

    def to_data(self) -> dict[str, Any]:
        # An inferred output stays inferred, so that it follows an edited input.
        inferred = set() if "output" in self.model_fields_set else {"output"}
        return self.model_dump(mode="json", exclude_none=True, exclude=inferred)

    def ports(self) -> tuple[list[Port], list[Port]]:
        def named(one: str, several: str, specs: tuple[TensorSpec, ...]) -> list[Port]:
            if len(specs) == 1:
                return [Port(one, specs[0])]
            return [Port(f"{several}[{k}]", spec) for k, spec in enumerate(specs)]

        return named("input", "inputs", self.input_specs), named("out", "out", self.output_specs)

    def _executor_class(self) -> "type[Executor]":
        with importing():
            from sima_kernels.runtime.executor import Executor, UnaryExecutor, VaryingExecutor

        if self.varying_outputs:
            return VaryingExecutor
        return UnaryExecutor if len(self.input_specs) == len(self.output_specs) == 1 else Executor

    def run(self, *inputs: Any, out: Any = None) -> Any:
        """Run on buffers, compiling the first time. On traced values, become part of the trace."""
        if len(inputs) == 1 and type(inputs[0]) is ndarray:
            return self._executor.call_one(inputs[0], out)
        for value in inputs:
            if hasattr(value, "trace_run"):
                return value.trace_run(self, inputs, out)
        require_count(len(self.input_specs), len(inputs))
        return self._executor(*inputs, out=out)


class UnaryPlan(Plan):
    input: TensorSpec
    output: TensorSpec = INFERRED

    @property
    def input_specs(self) -> tuple[TensorSpec, ...]:
        return (self.input,)

    def input_fields(self, specs: Sequence[TensorSpec]) -> dict[str, Any]:
        return {"input": specs[0]}

    @property
    def elements(self) -> int:
        return self.input.elements

    @property
    def input_requirements(self) -> TensorRequirements:
        return self.input.requirements


class NaryPlan(Plan):
    inputs: Annotated[tuple[TensorSpec, ...], listing(MAX_OPERANDS)]
    output: TensorSpec = INFERRED

    @property
    def input_specs(self) -> tuple[TensorSpec, ...]:
        return self.inputs

    def input_fields(self, specs: Sequence[TensorSpec]) -> dict[str, Any]:
        return {"inputs": tuple(specs)}

    def require_inputs(self, *names: str) -> None:
        """Exactly these, or with no names at least one."""
        if len(self.inputs) != len(names) if names else not self.inputs:
            wanted = ", ".join(names) or "at least one tensor"
            raise invalid("inputs", f"{self.op} takes {wanted}, but got {len(self.inputs)} tensors")


class Conversion(UnaryPlan):
    """An elementwise op between any two layouts of one logical shape."""

    @property
    def input_strides(self) -> tuple[int, ...] | None:
        return _padded_to_max_rank(self.input.strides)

    @property
    def output_strides(self) -> tuple[int, ...] | None:
        return _padded_to_max_rank(self.output.strides)

    @cached_property
    def outer_rank(self) -> int:
        """The number of leading axes outside the run that is gap-free on both sides."""
        shape, sides = self.input.shape, (self.input, self.output)
        if 0 in shape:
            return 0
        if any(side.strides is None and not side.packed for side in sides):
            return len(shape)
        breaks = [
            axis
            for side in sides
            for axis, (actual, dense) in enumerate(
                zip(side.strides or (), row_major(shape, side.type.itemsize))
            )
            if shape[axis] > 1 and actual != dense
        ]
        return max(breaks, default=-1) + 1

    @property
    def span_elements(self) -> int:
        return prod(self.input.shape[self.outer_rank :])

    @property
    def contiguous(self) -> bool:
        return self.outer_rank == 0

    def describe(self, threads: int | None = None) -> dict[str, Any]:
        names = (
            "elements",
            "contiguous",
            "span_elements",
            "outer_rank",
            "input_strides",
            "output_strides",
        )
        described = super().describe(threads) | {name: getattr(self, name) for name in names}
        for name in ("input_requirements", "output_requirements"):
            described[name] = getattr(self, name)._asdict()
        return described


def _padded_to_max_rank(strides: tuple[int, ...] | None) -> tuple[int, ...] | None:
    return None if strides is None else strides + (0,) * (MAX_RANK - len(strides))


def resolve_axis(axis: int, rank: int, field: str = "params.axis") -> int:
    """An axis counted from 0, given one that may count from the end."""
    if not -rank <= axis < rank:
        rule = f"it must be from {-rank} to {rank - 1}" if rank else "a scalar has no axes"
        raise invalid(field, f"{axis} is out of range for a tensor of rank {rank}; {rule}")
    return axis % rank
