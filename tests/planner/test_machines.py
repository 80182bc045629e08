"""Each CPU gets its machine, and no machine changes a result."""

from dataclasses import replace

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.codegen.host import native
from sima_kernels.codegen.target import Target
from sima_kernels.planner import machine as machines
from sima_kernels.planner.machine import Machine, machine_for
from tests.functions.samples import whole_numbers
from tests.planner.plans import traced
from tests.planner.running import check

# For each machine, a CPU as an export names it, and then as Linux describes it.
CPUS = {
    "avx512-vbmi": ("x86_64", "icelake-server", "ssse3 avx2 avx512bw avx512vbmi", ""),
    "avx512": ("x86_64", "x86-64-v4", "ssse3 avx2 avx512bw", ""),
    "avx2": ("x86_64", "haswell", "ssse3 avx2", ""),
    "ssse3": ("x86_64", "x86-64-v2", "ssse3", ""),
    "sse2": ("x86_64", "x86-64", "", ""),
    "neon": ("aarch64", "cortex-a76", "", "0xd0b"),
    "neon-in-order": ("aarch64", "cortex-a65", "", "0xd06"),
}
MACHINES = {each.name: each for each in vars(machines).values() if isinstance(each, Machine)}
RUN_HERE = [MACHINES[name] for name in CPUS if name.startswith("neon") == native().is_arm]
# It cuts even a small tensor into many bands, and shares those among threads.
CRAMPED = replace(
    machines.this_machine(),
    name="cramped",
    l1_bytes=2 << 10,
    l2_bytes=32 << 10,
    bytes_per_nanosecond=1,
)


def test_every_machine_is_listed():
    assert set(MACHINES) == set(CPUS)


@pytest.mark.parametrize("name", CPUS)
def test_an_export_and_a_process_choose_the_same_machine(name):
    architecture, cpu, flags, part = CPUS[name]
    assert Target(f"{architecture}-linux-gnu", cpu).machine is MACHINES[name]
    assert machine_for(architecture, flags.split(), part) is MACHINES[name]


@pytest.mark.parametrize("machine", [*RUN_HERE, CRAMPED], ids=lambda each: each.name)
def test_every_machine_of_this_architecture_gives_the_same_result(machine, monkeypatch):
    monkeypatch.setattr("sima_kernels.runnable.this_machine", lambda: machine)
    columns = np.arange(85) * 3 // 4

    def function(x, take=sk.take):
        gaps = (take(x, columns, -1) - x.max(-1, keepdims=True)) ** 2
        return gaps * gaps.sum(-1, keepdims=True)

    x = whole_numbers((131, 67))
    plan = traced(function, x.shape)
    assert plan.program.machine is machine
    check(plan, [x], [function(x, np.take)])
