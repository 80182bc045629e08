"""Check each spec, time it, and print a table that an owner of a board can pass on."""

import math
import platform
import statistics
import timeit
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sima_kernels import __version__
from sima_kernels.cli import terminal
from sima_kernels.cli.bench.in_numpy import NoRecipe, in_numpy
from sima_kernels.cli.bench.samples import sample_inputs
from sima_kernels.cli.bench.stored import Stored
from sima_kernels.codegen.host import host
from sima_kernels.errors import KernelError
from sima_kernels.limits import MAX_BENCH_BYTES, require_within
from sima_kernels.pipeline import Pipeline, as_pipeline
from sima_kernels.plan import Plan
from sima_kernels.planner import cores
from sima_kernels.planner.machine import portable_unlike, this_machine
from sima_kernels.runtime.buffers import result_of
from sima_kernels.runtime.executor import Executor, VaryingExecutor
from sima_kernels.runtime.threads import thread_count
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.memory import aligned_bytes

_BATCH_SECONDS, _BATCHES = 0.01, 7
# Linux names an Arm core only by its part number.
_ARM_CORES = {
    "0xd03": "Cortex-A53",
    "0xd05": "Cortex-A55",
    "0xd06": "Cortex-A65",
    "0xd08": "Cortex-A72",
    "0xd0b": "Cortex-A76",
    "0xd41": "Cortex-A78",
    "0xd42": "Cortex-A78AE",
    "0xd43": "Cortex-A65AE",
}


class Row(NamedTuple):
    """Times are in seconds."""

    is_right: bool
    one_thread: float
    all_threads: float
    threads_used: int
    copy: float
    numpy: float | None
    op_without_numpy: str | None


def report(specs: Mapping[str, Plan | Pipeline], threads: int | None) -> bool:
    """Print the table, and return whether every result was right."""
    pipelines = {name: as_pipeline(spec) for name, spec in specs.items()}
    for name, pipeline in pipelines.items():
        tensors = *pipeline.input_specs, *pipeline.output_specs
        size = sum(max(each.elements, each.requirements.storage_bytes) for each in tensors)
        require_within(size, MAX_BENCH_BYTES, "bytes of inputs and outputs", name)
    most, width = thread_count(threads), max(map(len, ["spec", *pipelines]))
    versions = f"sima-kernels {__version__}, NumPy {np.__version__}"
    terminal.say(f"{cpu_name()}\n{versions}, Python {platform.python_version()}")
    terminal.say(f"Code for {host().cpu}, on up to {terminal.counted(most, 'thread')}\n")

    def say_row(name: str, *cells: str) -> None:
        terminal.say(name.ljust(width) + "".join(f" {cell:>9}" for cell in cells))

    say_row("spec", "check", "1 thread", "shared", "threads", "NumPy", "copy")
    rows = {}
    for name, pipeline in pipelines.items():
        row = rows[name] = _measure(pipeline, most)
        check = "WRONG" if not row.is_right else "portable" if row.numpy is None else "exact"
        ours = _duration(row.one_thread), _duration(row.all_threads), str(row.threads_used)
        say_row(name, check, *ours, _duration(row.numpy), _duration(row.copy))
    for name, row in rows.items():
        if row.op_without_numpy:
            reason = f"bench has no NumPy version of its {row.op_without_numpy} step"
            terminal.say(f"\n{name}: {reason}, so it is checked against portable code.")
    return all(row.is_right for row in rows.values())


def cpu_name() -> str:
    if platform.machine() not in ("aarch64", "arm64"):
        return cores.model_name() or platform.machine()
    kinds = Counter((core.part, core.gigahertz) for core in cores.arm_cores() if core.part)
    names = [
        f"{count} x {_ARM_CORES.get(part, f'Arm part {part}')}"
        + (f" at {gigahertz:.2g} GHz" if gigahertz else "")
        for (part, gigahertz), count in kinds.items()
    ]
    return " + ".join(names) or platform.machine()


def _measure(pipeline: Pipeline, threads: int) -> Row:
    inputs = sample_inputs(pipeline)
    alone, shared = (_Runner(pipeline, pipeline.compile(count), inputs) for count in (1, threads))
    try:
        alone.call()
    except KernelError as error:
        problem = f"bench makes up the inputs, and this spec refuses them: {error}"
        raise KernelError("unsupported", "", problem) from None
    numpy = op_without_numpy = None
    try:
        reference = in_numpy(pipeline)
    except NoRecipe as lack:
        op_without_numpy = str(lack)
        expected = _Runner(pipeline, _portable(pipeline), inputs).values()
    else:
        expected = [Stored(s).read(x) for s, x in zip(pipeline.output_specs, reference(inputs))]
        numpy = seconds(lambda: reference(inputs))
    is_right = all(all(map(_equal, runner.values(), expected)) for runner in (alone, shared))
    # A copy reads and writes each byte, so half as many make the same traffic.
    size = sum(each.size for each in (*inputs, *alone.storage)) // 2
    source, target = np.ones(size, np.uint8), np.ones(size, np.uint8)
    copy = seconds(lambda: np.copyto(target, source))
    times = seconds(alone.call), seconds(shared.call)
    return Row(is_right, *times, shared.executor.threads, copy, numpy, op_without_numpy)


def _portable(pipeline: Pipeline) -> Executor:
    """The same bits by other code, which shows a fault in what is special to this CPU."""
    program = pipeline.program_for(portable_unlike(this_machine()))
    kind = VaryingExecutor if pipeline.varying_outputs else Executor
    return kind(pipeline, 1, program, 1, *pipeline.ports())


class _Runner:
    """An executor with its arguments, and outputs that it reuses."""

    def __init__(self, pipeline: Pipeline, executor: Executor, inputs: Sequence[Array]) -> None:
        self.executor, self._specs = executor, pipeline.output_specs
        self._varying = pipeline.varying_outputs
        sizes = (spec.requirements.storage_bytes for spec in self._specs)
        self.storage = [aligned_bytes(size, zeroed=True) for size in sizes]
        self._inputs = list(map(result_of, pipeline.input_specs, inputs))
        self._outputs = list(map(result_of, self._specs, self.storage))

    def call(self) -> Sequence[Array]:
        return self.executor.run(self._inputs, self._outputs)

    def values(self) -> list[Array]:
        return [
            result if k in self._varying else Stored(self._specs[k]).read(self.storage[k])
            for k, result in enumerate(self.call())
        ]


def _equal(found: Array, expected: Array) -> bool:
    """Any NaN equals any other, since its sign and payload are unspecified."""
    if found.shape != expected.shape:
        return False
    with np.errstate(all="ignore"):
        return bool(np.all((found == expected) | ((found != found) & (expected != expected))))


def seconds(call: Callable[[], object]) -> float:
    """The median over a few batches of calls."""
    fastest = min(timeit.repeat(call, number=1, repeat=2))
    count = math.ceil(_BATCH_SECONDS / max(fastest, 1e-7))
    return statistics.median(timeit.repeat(call, number=count, repeat=_BATCHES)) / count


def _duration(taken: float | None) -> str:
    if taken is None:
        return "-"
    return f"{taken * 1e6:.1f} us" if taken < 1e-3 else f"{taken * 1e3:.2f} ms"
