"""The schedules of the typical plans, in a text file for each machine. Run this to rewrite them."""

from pathlib import Path

from sima_kernels.planner.machine import AVX2, AVX512_VBMI, NEON
from tests.planner.plans import PLANS, program, schedule_text

MACHINES = AVX512_VBMI, AVX2, NEON


def path_for(machine):
    return Path(__file__).with_name("schedules") / f"{machine.name}.txt"


def text_for(machine):
    return "\n".join(f"# {name}\n{schedule_text(program(name, machine))}\n" for name in PLANS)


if __name__ == "__main__":
    for each in MACHINES:
        path_for(each).write_text(text_for(each))
