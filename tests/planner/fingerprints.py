"""A line for each of many plans on several CPUs, which changes with any choice made for it.

It counts the kernels, the lines of IR and the tasks for four threads, and has a checksum of the
schedules and the IR. Run this to rewrite the record. A plan's `explain` shows what a change means.
"""

from functools import cache
from pathlib import Path
from zlib import crc32

from sima_kernels.codegen.standalone import program_source
from sima_kernels.codegen.target import Target
from tests.planner.corner_functions import CONVERSIONS, FUNCTIONS
from tests.planner.corner_plans import CORNERS
from tests.planner.plans import PLANS, schedule_text, traced

# The typical plans are recorded for these, and the corners for the CPUs that they name.
TYPICAL_CPUS = "icelake-server", "haswell", "cortex-a76"
THREADS = 4


def record_for(cpu):
    return Path(__file__).with_name("generated") / f"{cpu}.txt"


@cache
def target_for(cpu):
    return Target("aarch64-linux-gnu" if cpu.startswith("cortex") else "x86_64-linux-gnu", cpu)


def fingerprint(plan, cpu):
    target = target_for(cpu)
    program = plan.program_for(target.machine)
    groups = [group for each in program.shared_among(THREADS) for group in each.groups]
    calls = [call for group in groups for call in group.calls]
    choices = [schedule_text(program, THREADS), [group.number for group in groups]]
    choices += [(job.schedule, job.kernel.operands) for job in program.jobs]
    kernels, tasks = len({call.kernel for call in calls}), sum(call.tasks for call in calls)
    source = program_source(program, "run", target).split("\n")
    code = [line for line in source if not line.startswith("@constants")]
    checksum = crc32(repr([choices, code]).encode())
    return f"{kernels} kernels, {len(code)} lines, {tasks} tasks, {checksum:08x}"


def plans_for(cpu):
    if cpu in TYPICAL_CPUS:
        yield from ((name, make()) for name, make in PLANS.items())
    for name, *specs in CORNERS[cpu]:
        plan = CONVERSIONS[name](*specs) if name in CONVERSIONS else traced(FUNCTIONS[name], *specs)
        yield f"{name}, {specs[0].dtype} {specs[0].shape}", plan


def fingerprints_for(cpu):
    return "".join(f"{name}: {fingerprint(plan, cpu)}\n" for name, plan in plans_for(cpu))


if __name__ == "__main__":
    for each in CORNERS:
        record_for(each).write_text(fingerprints_for(each))
