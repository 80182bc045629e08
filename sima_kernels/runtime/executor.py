"""A compiled program, called with buffers.

Python checks arguments once, and records what they looked like in a binding. While later arguments
look the same, the native executor needs nothing more from Python.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from sima_kernels.caching import Cache, cached_property
from sima_kernels.errors import KernelError
from sima_kernels.planner.job import Call
from sima_kernels.planner.kernel import CHECK_BITS
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.program import Program
from sima_kernels.planner.sharing import SharedPass
from sima_kernels.runtime import buffers, entry, kernels, lengths, pool, structs
from sima_kernels.runtime.buffers import Accepted, Port
from sima_kernels.runtime.overlap import separated
from sima_kernels.runtime.structs import NO_MEMORY, OVERLAPPING, UNBOUND
from sima_kernels.spec.arrays import Array, as_array, is_array
from sima_kernels.spec.memory import aligned_bytes

# Shorter calls keep the GIL: handing it over would cost more than they take.
HOLDS_GIL_NANOSECONDS = 2000
_MAX_BINDINGS = 16


class Compilable(Protocol):
    @property
    def varying_outputs(self) -> tuple[int, ...]: ...

    def compile(self, threads: int | None = None) -> Any: ...

    def program_for(self, machine: Machine, *, in_place: bool = False) -> Program: ...


@dataclass(frozen=True, slots=True)
class _Binding:
    # The bytes of a `structs.Binding`.
    struct: Array
    # Whether each `out` is the result as it stands.
    returns_out: bool
    memory: structs.Memory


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
        self.plan, self._asked_threads, self._planned = source, threads, program
        self._inputs, self._outputs, self._checks = inputs, outputs, program.checks
        self._written = [*outputs, *(Port("counts", s) for s in program.outputs[len(outputs) :])]
        self._varying = source.varying_outputs
        self._allocators = [buffers.allocator(port.spec, aligned=False) for port in outputs]
        passes = program.shared_among(most_threads)
        self.threads = max((each.threads for each in passes), default=1)
        self._memory = structs.Memory()
        self._constants, self._workspace = (
            program.constants,
            aligned_bytes(program.memory_bytes(self.threads)),
        )
        with entry.compiled_meanwhile():
            native_passes = [_native_pass(each, self._memory) for each in passes]
        native_program = structs.Program(
            passes=self._memory.address_of_structs(native_passes),
            pass_count=len(passes),
            most_jobs=max((p.job_count for p in native_passes if p.thread_nanoseconds), default=0),
            input_count=len(inputs),
            threads=self.threads,
            holds_gil=sum(each.nanoseconds for each in passes) < HOLDS_GIL_NANOSECONDS,
            constants=self._constants.ctypes.data,
            workspace=self._workspace.ctypes.data,
            workspace_bytes=self._workspace.size,
            scratch_bytes=program.scratch_pitch(self.threads),
        )
        self._program = self._memory.address_of_structs([native_program])
        self._launch: Callable[..., int] = pool.builtin("launch")
        # `call` also makes the results. Only those of varying length are worth compiling it for.
        has_call = self._varying or entry.has_quick_calls()
        self._call: Any = pool.builtin("call") if has_call else None
        self._tree = self._packaged([None] * len(outputs))
        self._bindings = Cache(max_entries=_MAX_BINDINGS)
        matches_nothing = structs.Binding(program=self._program, count=-1)
        self._binding = _Binding(_as_array(matches_nothing), True, self._memory)
        pool.start_workers(self.threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.plan.compile, (self._asked_threads,)

    def allocate(self) -> Any:
        """A fresh, aligned value for `out`."""
        return self._packaged(
            [buffers.allocator(port.spec, aligned=True)() for port in self._outputs]
        )

    def _packaged(self, results: Sequence[Any]) -> Any:
        return results[0] if len(results) == 1 else tuple(results)

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        binding = self._binding
        if self._call and binding.returns_out:
            results = self._call(binding.struct, (), self._tree, inputs, out)
            if results is not None:
                return results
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
        """A call with one input. Python reaches a method sooner than it calls an object."""
        return self.__call__(x, out=out)

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Sequence[Array]:
        """Write into `outputs`, and return them as results."""
        binding = self._binding
        status = self._launch(binding.struct, *inputs, *outputs)
        if binding.returns_out and not status:
            return outputs
        return self._recover(status, inputs, outputs)

    def bound(self, entry: str = "launch", *leading: Any) -> Callable[..., Any]:
        """A native entry point with its leading arguments, for buffers like the last call's.

        By default that is `f(*inputs, *outputs)`, which runs and gives 0 if they look alike.
        """
        binding = self._binding
        function = partial(pool.builtin(entry), binding.struct, *leading)
        function.keeps_alive = self, binding  # type: ignore[attr-defined]
        return function

    def _recover(
        self, status: int, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> Sequence[Array]:
        """Finish a call that the native executor alone could not."""
        buffers.require_count(len(self._inputs), len(inputs))
        if status in (UNBOUND, OVERLAPPING):
            pool.start_workers(self.threads)
            inputs, outputs = (
                _from_dlpack(self._inputs, inputs),
                _from_dlpack(self._written, outputs),
            )
            binding = self._binding
            status = self._launch(binding.struct, *inputs, *outputs)
            if binding.returns_out and not status:
                return outputs
            if status in (UNBOUND, OVERLAPPING):
                status = self._bind_and_launch(inputs, outputs)
        if status == NO_MEMORY:
            raise MemoryError("no memory for the workspace")
        if status:
            value, number = divmod(status, 1 << CHECK_BITS)
            code, field, message, _ = self._checks[number - 1]
            raise KernelError(code, field, message.format(value=value))
        return [_result(port, out) for port, out in zip(self._written, outputs)]

    def _bind_and_launch(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> int:
        values = [*inputs, *outputs]
        # Arrays that alternate between a few forms are checked once for each form.
        form = tuple(
            (id(v.dtype), v.shape, v.strides) if type(v) is np.ndarray else type(v) for v in values
        )
        if (known := self._bindings.get(form)) is not None:
            status = self._launch(known.struct, *values)
            if status not in (UNBOUND, OVERLAPPING):
                self._binding = known
                return status
        read = [buffers.accept(port, v, writes=False) for port, v in zip(self._inputs, inputs)]
        written = [buffers.accept(port, v, writes=True) for port, v in zip(self._written, outputs)]
        arguments = [each.argument for each in read + written]
        returns_out = all(
            type(out) is np.ndarray and _result(port, out) is out
            for port, out in zip(self._written, outputs)
        )
        binding = self._bind(read + written, returns_out)
        status = self._launch(binding.struct, *arguments)
        if status == OVERLAPPING and self._in_place:
            binding = self._in_place._bind(read + written, returns_out)
            status = self._launch(binding.struct, *arguments)
        if all(argument is value for argument, value in zip(arguments, values)):
            self._binding = binding
            self._bindings.add(form, binding)
        if status == OVERLAPPING:
            status = self._launch_overlapping(read, written)
        if status == UNBOUND:
            raise KernelError("invalid_buffer", "", "a buffer changed while the call was starting")
        return status

    @cached_property
    def _in_place(self) -> "Executor | None":
        """The same program for an output that is an input, if it needs no copy of that input."""
        if self._checks or not self._planned.replaceable_inputs():
            return None
        program = self.plan.program_for(self._planned.machine, in_place=True)
        return Executor(self.plan, None, program, self.threads, self._inputs, self._outputs)

    def _launch_overlapping(self, read: list[Accepted], written: list[Accepted]) -> int:
        apart, overwritten = separated([*self._inputs, *self._written], read, written)
        # A check may fail halfway, and a call that raises must leave its inputs as they were.
        saved = [(memory, memory.copy()) for memory in overwritten if self._checks]
        binding = self._bind(apart, returns_out=False)
        status = self._launch(binding.struct, *(each.argument for each in apart))
        if status:
            for memory, before in saved:
                memory[...] = before
        return status

    def _bind(self, accepted: Sequence[Accepted], returns_out: bool) -> _Binding:
        memory = structs.Memory()
        signatures = [_signature(each, memory) for each in accepted]
        for k in self._planned.replaceable:
            signatures[k].is_replaceable = True
        for k in self._varying:
            signatures[len(self._inputs) + k].varies = True
        for signature in signatures[len(self._inputs) :]:
            signature.is_aligned = signature.high >= buffers.ALIGNED_FROM_BYTES
        written = [each.argument for each in accepted[len(self._inputs) :]]
        binding = structs.Binding(
            program=self._program,
            signatures=memory.address_of_structs(signatures),
            count=len(accepted),
            allocates=returns_out and all(map(buffers.is_like_fresh, written, self._allocators)),
            has_counts=bool(self._varying),
        )
        return _Binding(_as_array(binding), returns_out, memory)


def _as_array(binding: structs.Binding) -> Array:
    return np.frombuffer(bytearray(bytes(binding)), np.uint8)


def _native_pass(shared: SharedPass, memory: structs.Memory) -> structs.Pass:
    jobs, first_round = [], 0
    for calls, rounds in shared.groups:
        jobs += [
            structs.Job(
                kernel=kernels.address_of(call.kernel),
                arguments=memory.address_of_words(call.arguments),
                tasks=call.tasks,
                first_round=first_round,
                rounds=rounds,
                blocks=_native_blocks(call, memory),
            )
            for call in calls
        ]
        first_round += rounds
    return structs.Pass(
        jobs=memory.address_of_structs(jobs),
        job_count=len(jobs),
        rounds=first_round,
        batch=shared.batch,
        threads=shared.threads,
        nanoseconds=int(shared.nanoseconds),
        thread_nanoseconds=shared.handover_nanoseconds if any(job.blocks for job in jobs) else 0,
    )


def _native_blocks(call: Call, memory: structs.Memory) -> int:
    if call.blocks is None:
        return 0
    count = call.blocks.length.buffer
    blocks = structs.Blocks(
        base=count.base,
        offset=count.offset,
        rows=call.blocks.rows,
        within=call.blocks.within,
        most=call.blocks.most,
        nanoseconds=int(call.nanoseconds),
    )
    return memory.address_of_structs([blocks])


def _signature(accepted: Accepted, memory: structs.Memory) -> structs.Signature:
    argument, shift, low, high = accepted
    signature = structs.Signature(
        type=memory.address_of_object(type(argument)), shift=shift, low=low, high=high
    )
    if isinstance(argument, np.ndarray):
        signature.dtype, signature.rank = memory.address_of_object(argument.dtype), argument.ndim
        signature.shape = memory.address_of_words(argument.shape)
        signature.strides = memory.address_of_words(argument.strides)
    else:
        with memoryview(argument) as view:
            signature.length, signature.item_size = view.nbytes, view.itemsize
            signature.rank = view.ndim
    return signature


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
        if buffers.is_tensor(port, array.shape):
            return array if array.shape == port.spec.shape else array.reshape(port.spec.shape)
        if flat and port.spec.strides is None:
            return array
    return buffers.result_of(port.spec, buffers.flat_bytes(out))


class UnaryExecutor(Executor):
    """The executor of a plan with one input and one output: `executor(x, out=None)`."""

    def call_one(self, x: Any, out: Any = None) -> Any:
        if out is None:
            out = self._allocators[0]()
        binding = self._binding
        status = self._launch(binding.struct, x, out)
        if binding.returns_out and not status:
            return out
        return self._recover(status, (x,), (out,))[0]

    __call__ = call_one  # type: ignore[assignment]


class PipelineExecutor(Executor):
    """Takes inputs by position or name, and gives a dict of outputs."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._input_names = tuple(port.name for port in self._inputs)
        self._output_names = tuple(port.name for port in self._outputs)
        self._named_allocators = tuple(zip(self._output_names, self._allocators))

    def _packaged(self, results: Sequence[Any]) -> dict[str, Array]:
        return {port.name: result for port, result in zip(self._outputs, results)}

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> dict[str, Array]:
        if type(out) is dict and not named and (*out,) == self._output_names:
            binding = self._binding
            if binding.returns_out and not self._launch(binding.struct, *inputs, *out.values()):
                return out
        if named or len(inputs) != len(self._input_names) or (inputs and type(inputs[0]) is dict):
            inputs = buffers.arrange(self._input_names, inputs, named)
        if out is None:
            binding, call = self._binding, self._call
            results: dict[str, Array] = call and call(binding.struct, (), self._tree, inputs, None)
            if results:
                return results
            results = {}
            for name, allocate in self._named_allocators:  # Quicker than a comprehension.
                results[name] = allocate()
            status = self._launch(binding.struct, *inputs, *results.values())
            if binding.returns_out and not status:
                return results
            return self._packaged(self._recover(status, inputs, [*results.values()]))
        results = self._packaged(self.run(inputs, self._some_outputs(out)))
        same = type(out) is dict and (*out,) == self._output_names
        return out if same and all(map(operator.is_, out.values(), results.values())) else results

    def _some_outputs(self, out: Any) -> list[Any]:
        """`out` in order. Outputs that it leaves out are allocated."""
        if not isinstance(out, Mapping) or not out.keys() <= set(self._output_names):
            got = list(out) if isinstance(out, Mapping) else type(out).__name__
            problem = f"expected a dict with keys from {list(self._output_names)}, got {got}"
            raise KernelError("invalid_buffer", "out", problem)
        return [out[name] if name in out else new() for name, new in self._named_allocators]


class VaryingExecutor(Executor):
    """The executor of a program with results of varying length, which it cuts to their counts."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._counts = self._written[-1].spec.shape

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Sequence[Array]:
        wholes, counts = lengths.wholes_of(outputs), np.empty(self._counts, np.int64)
        binding = self._binding
        status = self._launch(binding.struct, *inputs, *wholes, counts)
        if status or not binding.returns_out:
            *wholes, _ = self._recover(status, inputs, [*wholes, counts])
        return lengths.cut(wholes, self._varying, counts)


class VaryingPipelineExecutor(VaryingExecutor, PipelineExecutor):
    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> dict[str, Array]:
        binding = self._binding
        if binding.returns_out and not named:
            results: dict[str, Array] = self._call(binding.struct, (), self._tree, inputs, out)
            if results:
                return results
        if named or len(inputs) != len(self._input_names) or (inputs and type(inputs[0]) is dict):
            inputs = buffers.arrange(self._input_names, inputs, named)
        outputs = [new() for new in self._allocators] if out is None else self._some_outputs(out)
        return dict(zip(self._output_names, self.run(inputs, outputs)))
