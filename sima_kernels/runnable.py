"""What plans and pipelines share: a program that can be explained, compiled, run and saved."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from sima_kernels.caching import cached_property
from sima_kernels.errors import invalid
from sima_kernels.float_mode import in_default_mode
from sima_kernels.ir.lengths import length_of, varying_axis
from sima_kernels.ir.nest import Nest, input_nest
from sima_kernels.ir.varying import row_counts
from sima_kernels.limits import MAX_TENSOR_BYTES, require_within
from sima_kernels.planner import explain
from sima_kernels.planner.machine import Machine, this_machine
from sima_kernels.planner.program import Program
from sima_kernels.runtime.buffers import Port
from sima_kernels.runtime.threads import thread_count
from sima_kernels.spec.layouts import Contiguous, Strided
from sima_kernels.spec.model import Model
from sima_kernels.spec.tensor import TensorSpec

if TYPE_CHECKING:
    from sima_kernels.runtime.executor import Executor

FORMAT_VERSION = 1


class Runnable(Model):
    op: str

    @property
    def input_specs(self) -> tuple[TensorSpec, ...]:
        raise NotImplementedError

    @property
    def output_specs(self) -> tuple[TensorSpec, ...]:
        raise NotImplementedError

    def lower(self, *inputs: Nest) -> Sequence[Nest]:
        """The outputs in terms of the inputs, all as logical tensors."""
        raise NotImplementedError

    def ports(self) -> tuple[list[Port], list[Port]]:
        """The inputs and the outputs, as errors name them."""
        raise NotImplementedError

    def _executor_class(self) -> "type[Executor]":
        raise NotImplementedError

    @property
    def varying_outputs(self) -> tuple[int, ...]:
        """The positions of the outputs whose first extent is only a capacity."""
        return self.__dict__.get("_varying_outputs", ())  # type: ignore[no-any-return]

    def _note_varying(self, results: Sequence[Nest]) -> None:
        varying = tuple(k for k, nest in enumerate(results) if length_of(nest.shape))
        for k in varying:
            shape, (field, spec, *_) = results[k].shape, self.ports()[1][k]
            if varying_axis(shape):
                problem = (
                    f"has the shape {shape}, but only a result's first axis may vary in length"
                )
                raise invalid(field, f"{problem}; transpose it")
            if spec.packed or not isinstance(spec.layout, Contiguous | Strided):
                rule = "its length varies, so it must be contiguous or strided, in whole bytes"
                raise invalid(field, f"is {spec.summary()}, but {rule}")
        self._fill_in("_varying_outputs", varying)

    @cached_property
    def program(self) -> Program:
        return self.program_for(this_machine())

    @in_default_mode
    def program_for(self, machine: Machine, *, in_place: bool = False) -> Program:
        sources = [input_nest(spec) for spec in self.input_specs]
        results = self.lower(*sources)
        outputs = list(zip(results, self.output_specs))
        if self.varying_outputs:  # One more output then says how many rows each has.
            outputs.append((row_counts(results), TensorSpec(shape=(len(results),), dtype="int64")))
        return Program(list(zip(sources, self.input_specs)), outputs, machine, in_place=in_place)

    @property
    def workspace_bytes(self) -> int:
        """The memory that intermediate tensors need after fusion."""
        return self.program.workspace_bytes

    def compile(self, threads: int | None = None) -> "Executor":
        """An executor; all compiling happens here."""
        most = thread_count(threads)
        require_within(self.workspace_bytes, MAX_TENSOR_BYTES, "bytes of workspace")
        return self._executor_class()(self, threads, self.program, most, *self.ports())

    @cached_property
    def _executor(self) -> "Executor":
        return self.compile()

    def describe(self, threads: int | None = None) -> dict[str, Any]:
        """What `explain` says, as data."""
        inputs, outputs = (
            {port.field: port.spec.summary() for port in side} for side in self.ports()
        )
        for field in (list(outputs)[k] for k in self.varying_outputs):
            outputs[field] += ", of which the first rows are written"
        passes = explain.describe(self.program, thread_count(threads))
        return {"op": self.op, "inputs": inputs, "outputs": outputs, **passes}

    def explain(self, threads: int | None = None) -> str:
        """The loops, vector axes, threads and bytes moved. Nothing is compiled."""
        described = self.describe(threads)
        tensors = {**described["inputs"], **described["outputs"]}
        lines = [f"  {field}: {summary}" for field, summary in tensors.items()]
        passes = explain.narrate(cast(explain.Description, described))
        return "\n".join([self._title(), *lines, *passes])

    def _title(self) -> str:
        return self.op

    def to_data(self) -> dict[str, Any]:
        """The fields as JSON data."""
        return self.model_dump(mode="json", exclude_none=True)

    def to_json(self, indent: int | None = None) -> str:
        """The spec, which `sk.loads` reads back."""
        return json.dumps(
            {"version": FORMAT_VERSION, **self.to_data()}, indent=indent, allow_nan=False
        )
