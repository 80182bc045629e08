"""A compiled program, called with buffers.

Python checks arguments once, and records what they looked like in a binding. While later arguments
look the same, the native executor needs nothing more from Python.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from sima_kernels.errors import KernelError
from sima_kernels.limits import MAX_RANK
from sima_kernels.planner.kernel import CHECK_BITS
from sima_kernels.planner.program import Program
from sima_kernels.runtime import buffers, kernels, pool
from sima_kernels.runtime import tables as t
from sima_kernels.runtime.buffers import Accepted, Port
from sima_kernels.runtime.overlap import separated
from sima_kernels.spec.arrays import Array, as_array, is_array
from sima_kernels.spec.memory import aligned_bytes

# Shorter calls keep the GIL: handing it over would cost more than they take.
HOLDS_GIL_NANOSECONDS = 2000
_MAX_BINDINGS = 16


class Compilable(Protocol):
    def compile(self, threads: int | None = None) -> Any: ...


class _Binding(NamedTuple):
    table: Array
    # Whether each `out` is the result as it stands, and what keeps the table's addresses valid.
    returns_out: bool
    keeps_alive: object


class Executor:
    """`executor(*inputs, out=None)`. Safe to call from several threads; pickles as its plan."""

    def __init__(
        self,
        source: Compilable,
        threads: int | None,
        program: Program,
        most_threads: int,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
    ) -> None:
        self.plan, self._asked_threads = source, threads
        self._inputs, self._outputs, self._checks = inputs, outputs, program.checks
        self._allocators = [buffers.allocator(port.spec, aligned=False) for port in outputs]
        self._launch = pool.launcher()
        self._memory: list[Array] = [program.constants, aligned_bytes(program.workspace_bytes)]
        stages = program.stages(most_threads)
        self.threads = max((stage.threads for stage in stages), default=1)
        header = {
            t.INPUTS: len(inputs),
            t.THREADS: self.threads,
            t.HOLDS_GIL: sum(stage.nanoseconds for stage in stages) < HOLDS_GIL_NANOSECONDS,
            t.CONSTANTS: self._memory[0].ctypes.data,
            t.WORKSPACE: self._memory[1].ctypes.data,
            t.WORKSPACE_BYTES: program.workspace_bytes,
            t.WORKSPACE_TAKEN: 0,
            t.STAGES: len(stages),
        }
        table = [header[place] for place in range(t.PROGRAM_HEADER)]
        for stage in stages:
            jobs, first = [], 0
            for launches, rounds in stage.weaves:
                for kernel, words, units in launches:
                    jobs += [kernels.address_of(kernel), self._keep(words), units, first, rounds]
                first += rounds
            fields = [stage.threads, int(stage.nanoseconds), first, len(jobs) // t.JOB]
            table.append(self._keep(fields + jobs))
        self._program = self._keep(table)
        self._bindings: dict[object, _Binding] = {}
        self._binding = _Binding(np.array([self._program, -1]), True, None)
        pool.start_workers(self.threads)

    def _keep(self, words: Sequence[int]) -> int:
        self._memory.append(np.array(words, np.int64))
        return self._memory[-1].ctypes.data

    def __reduce__(self) -> tuple[Any, ...]:
        return self.plan.compile, (self._asked_threads,)

    def allocate(self) -> Any:
        """A fresh, aligned value for `out`."""
        return self._packaged(
            [buffers.allocator(port.spec, aligned=True)() for port in self._outputs]
        )

    def _packaged(self, results: Sequence[Array]) -> Any:
        return results[0] if len(results) == 1 else tuple(results)

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        if out is None:
            outputs = [allocate() for allocate in self._allocators]
        elif len(self._outputs) == 1:
            outputs = [out]
        elif isinstance(out, tuple | list) and len(out) == len(self._outputs):
            outputs = list(out)
        else:
            raise KernelError(
                "invalid_buffer", "out", f"expected a tuple of {len(self._outputs)} arrays"
            )
        return self._packaged(self.run(inputs, outputs))

    def call_one(self, x: Any, out: Any = None) -> Any:
        """A call with one input. Python reaches a method sooner than `__call__`."""
        return self(x, out=out)

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Sequence[Array]:
        """Write into `outputs`, and return them as results."""
        table, returns_out, _ = self._binding
        status = self._launch(table, *inputs, *outputs)
        return outputs if returns_out and not status else self._recover(status, inputs, outputs)

    def bound(self) -> Callable[..., int]:
        """`f(*inputs, *outputs)`, which runs and gives 0 if they look like the last call's."""
        launch = partial(self._launch, self._binding.table)
        launch.keeps_alive = self, self._binding  # type: ignore[attr-defined]
        return launch

    def _recover(
        self, status: int, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> Sequence[Array]:
        """Finish a call that the native executor alone could not."""
        buffers.require_count(len(self._inputs), len(inputs))
        if status in (t.UNBOUND, t.OVERLAPPING):
            pool.start_workers(self.threads)
            inputs, outputs = (
                _from_dlpack(self._inputs, inputs),
                _from_dlpack(self._outputs, outputs),
            )
            status = self._bind_and_launch(inputs, outputs)
        if status == t.NO_MEMORY:
            raise MemoryError("no memory for the workspace")
        if status:
            value, number = divmod(status, 1 << CHECK_BITS)
            code, field, message = self._checks[number - 1]
            raise KernelError(code, field, message.format(value=value))
        return [_result(port, out) for port, out in zip(self._outputs, outputs)]

    def _bind_and_launch(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> int:
        values = [*inputs, *outputs]
        # Arrays that alternate between a few forms are checked once for each form.
        form = tuple(
            (id(v.dtype), v.shape, v.strides) if type(v) is np.ndarray else type(v) for v in values
        )
        if (known := self._bindings.get(form)) is not None:
            status = self._launch(known.table, *values)
            if status not in (t.UNBOUND, t.OVERLAPPING):
                self._binding = known
                return status
        read = [buffers.accept(port, v, writes=False) for port, v in zip(self._inputs, inputs)]
        written = [buffers.accept(port, v, writes=True) for port, v in zip(self._outputs, outputs)]
        arguments = [each.argument for each in read + written]
        returns_out = all(
            type(out) is np.ndarray and _result(port, out) is out
            for port, out in zip(self._outputs, outputs)
        )
        binding = self._bind(read + written, returns_out)
        status = self._launch(binding.table, *arguments)
        if all(argument is value for argument, value in zip(arguments, values)):
            if len(self._bindings) >= _MAX_BINDINGS:
                self._bindings.clear()
            self._binding = self._bindings[form] = binding
        if status == t.OVERLAPPING:
            apart = separated([*self._inputs, *self._outputs], read, written)
            binding = self._bind(apart, returns_out)
            status = self._launch(binding.table, *(each.argument for each in apart))
        if status == t.UNBOUND:
            raise KernelError("invalid_buffer", "", "a buffer changed while the call was starting")
        return status

    def _bind(self, accepted: Sequence[Accepted], returns_out: bool) -> _Binding:
        words, alive = [self._program, len(accepted)], []
        for argument, shift, low, high in accepted:
            if isinstance(argument, np.ndarray):
                alive += [type(argument), argument.dtype]
                unused = (0,) * (MAX_RANK - argument.ndim)
                words += [id(type(argument)), id(argument.dtype), argument.ndim, shift, low, high]
                words += [*argument.shape, *unused, *argument.strides, *unused]
            else:
                alive.append(type(argument))
                with memoryview(argument) as view:
                    words += [id(type(argument)), 0, view.itemsize, shift, low, high, view.nbytes]
                words += [0] * (t.SIGNATURE - t.SHAPE - 1)
        return _Binding(np.array(words, np.int64), returns_out, alive)


def _from_dlpack(ports: Sequence[Port], values: Sequence[Any]) -> list[Any]:
    return [
        as_array(value, port.field)
        if not isinstance(value, np.ndarray) and is_array(value)
        else value
        for port, value in zip(ports, values)
    ]


def _result(port: Port, out: Any) -> Array:
    if is_array(out):
        out = array = as_array(out)
        flat = array.dtype == np.uint8 and array.shape == (port.spec.requirements.storage_bytes,)
        if buffers.is_tensor(port, array.shape) or (flat and port.spec.strides is None):
            return array
    return buffers.result_of(port.spec, buffers.flat_bytes(out))


class UnaryExecutor(Executor):
    """The executor of a plan with one input and one output: `executor(x, out=None)`."""

    def call_one(self, x: Any, out: Any = None) -> Any:
        if out is None:
            out = self._allocators[0]()
        table, returns_out, _ = self._binding
        status = self._launch(table, x, out)
        return out if returns_out and not status else self._recover(status, (x,), (out,))[0]

    __call__ = call_one  # type: ignore[assignment]


class PipelineExecutor(Executor):
    """Takes inputs by position or name, and gives a dict of outputs."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._input_names = tuple(port.name for port in self._inputs)
        self._output_names = tuple(port.name for port in self._outputs)

    def _packaged(self, results: Sequence[Array]) -> dict[str, Array]:
        return dict(zip(self._output_names, results))

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> dict[str, Array]:
        if type(out) is dict and not named and (*out,) == self._output_names:
            table, returns_out, _ = self._binding
            if returns_out and not self._launch(table, *inputs, *out.values()):
                return out
        if named or len(inputs) != len(self._input_names) or (inputs and type(inputs[0]) is dict):
            inputs = buffers.arrange(self._input_names, inputs, named)
        outputs = [make() for make in self._allocators] if out is None else self._some_outputs(out)
        results = dict(zip(self._output_names, self.run(inputs, outputs)))
        same = type(out) is dict and (*out,) == self._output_names
        return out if same and all(map(operator.is_, out.values(), results.values())) else results

    def _some_outputs(self, out: Any) -> list[Any]:
        """`out` in order. Outputs that it leaves out are allocated."""
        if not isinstance(out, Mapping) or not out.keys() <= set(self._output_names):
            got = list(out) if isinstance(out, Mapping) else type(out).__name__
            problem = f"expected a dict with keys from {list(self._output_names)}, got {got}"
            raise KernelError("invalid_buffer", "out", problem)
        pairs = zip(self._output_names, self._allocators)
        return [out[name] if name in out else allocate() for name, allocate in pairs]
