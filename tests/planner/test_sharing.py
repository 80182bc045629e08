"""Work is shared by what the cores are, as Linux describes them."""

import heapq

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.ops import dequant
from sima_kernels.planner import cores
from sima_kernels.planner.cores import Core
from sima_kernels.planner.machine import AVX2, AVX512_VBMI, NEON, NEON_IN_ORDER, machine_of
from sima_kernels.planner.sharing import share
from tests.harness import cast_plan
from tests.planner.plans import traced

LITTLE, BIG = Core("0xd05", 1.8, 414), Core("0xd0b", 2.4, 1024)
RK3588, MODALIX = [LITTLE] * 4 + [BIG] * 4, [Core("0xd06", 1.4, 1024)] * 8


def shared(count, machine):
    codes = sk.TensorSpec(shape=(count,), dtype="int8")
    plan = dequant.Plan(input=codes, params=dequant.Params(scale=0.5))
    (only,) = plan.program_for(machine).shared_among(8)
    return only


@pytest.mark.parametrize("allowed", [range(8), range(4), range(4, 8)])
def test_the_cores_that_the_process_may_use_are_read(allowed, tmp_path, monkeypatch):
    text = ""
    for number, core in enumerate(RK3588):
        text += f"processor\t: {number}\nFeatures\t: fp asimd\nCPU part\t: {core.part}\n\n"
        (tmp_path / f"cpu{number}/cpufreq").mkdir(parents=True)
        (tmp_path / f"cpu{number}/cpu_capacity").write_text(f"{core.capacity}\n")
        clock = tmp_path / f"cpu{number}/cpufreq/cpuinfo_max_freq"
        clock.write_text(f"{round(core.gigahertz * 1e6)}\n")
    (tmp_path / "cpuinfo").write_text(text + "Revision\t: d04170\nModel\t\t: A board\n")
    monkeypatch.setattr(cores, "_CPUINFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(cores, "_CPUS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: set(allowed), raising=False)
    assert cores.arm_cores() == [RK3588[number] for number in allowed]


def test_a_mix_has_the_big_cores_rates_and_the_little_ones_order():
    mix = machine_of(RK3588)
    assert mix.bytes_per_nanosecond == NEON.bytes_per_nanosecond
    assert (mix.in_order, mix.big_cores, round(mix.little_slowdown, 1)) == (True, 4, 2.5)
    assert machine_of([BIG] * 4) == machine_of([Core()]) == NEON
    assert machine_of([LITTLE] * 4) == NEON_IN_ORDER


def test_a_mix_is_seen_from_part_numbers_alone():
    assert machine_of([Core(core.part) for core in RK3588]).big_cores == 4


def test_slower_cores_share_smaller_work():
    machines = (AVX2, machine_of(RK3588), NEON_IN_ORDER, machine_of(MODALIX))
    assert [shared(40_000, machine).threads for machine in machines] == [1, 2, 5, 6]


def test_little_cores_join_only_larger_work():
    assert shared(140_000, NEON).threads == 8
    assert shared(140_000, machine_of(RK3588)).threads == 6


@pytest.mark.parametrize("count", [300_000, 1_200_000, 10_000_000])
def test_big_cores_do_not_wait_long_for_little_ones(count):
    """In a simulation in which each core claims a round whenever it is free."""
    each = shared(count, machine_of(RK3588))
    rounds = sum(group.number for group in each.groups) // each.batch
    times = [1024 / core.capacity / rounds for core in RK3588]
    busy = [(time, time) for time in times]
    heapq.heapify(busy)
    for _ in range(rounds - len(busy)):
        end, time = busy[0]
        heapq.heapreplace(busy, (end + time, time))
    ideal = 1024 / sum(core.capacity for core in RK3588)
    assert max(end for end, _ in busy) < 1.1 * ideal


def test_a_short_pass_joins_the_threads_of_the_one_that_reads_its_results():
    codes = sk.TensorSpec(shape=(27280, 7), dtype="int2")  # These are unpacked first.
    plan = dequant.Plan(input=codes, params=dequant.Params(scale=[0.5] * 7, axis=1))
    unpacking, converting = plan.program_for(AVX512_VBMI).shared_among(2)
    assert unpacking.nanoseconds < 2 * AVX512_VBMI.handover_nanoseconds
    assert unpacking.threads == converting.threads == 2


def test_work_that_is_done_once_asks_for_no_threads():
    pixels, divisor = (sk.TensorSpec(shape=shape, dtype="uint16") for shape in [(40_000,), ()])
    plan = sk.jit(lambda a, b: a // b).plan(pixels, divisor)
    assert [each.threads for each in plan.program_for(AVX2).shared_among(8)] == [1]


def test_a_short_pass_has_one_round_for_each_thread():
    short, long = shared(200_000, AVX512_VBMI), shared(2_000_000, AVX512_VBMI)
    assert short.groups[0].number == short.threads == 2
    assert long.groups[0].number > 4 * long.threads


def test_each_thread_takes_its_share_of_every_head_in_a_short_pass():
    heads = [sk.TensorSpec(shape=(side, side, 546), dtype="int8") for side in (20, 10, 5, 1)]
    plan = sk.jit(lambda *each: tuple(x * 0.5 for x in each)).plan(*heads)
    (converting,) = plan.program_for(AVX512_VBMI).shared_among(2)
    (rounds,) = converting.groups
    assert (len(rounds.calls), rounds.number) == (4, 2)


def test_heads_are_dealt_whole_beside_work_that_has_rounds_of_its_own():
    heads = [sk.TensorSpec(shape=(side, side, 546), dtype="int8") for side in (20, 10)]
    scores = sk.TensorSpec(shape=(64,), dtype="float32")
    plan = sk.jit(lambda a, b, c: (a * 0.5, b * 0.5, np.sort(c))).plan(*heads, scores)
    (mixed,) = plan.program_for(AVX512_VBMI).shared_among(2)
    assert [len(rounds.calls) for rounds in mixed.groups] == [1, 1, 1]


def test_a_short_pass_stays_on_the_one_thread_that_reads_its_results():
    scores = sk.TensorSpec(shape=(200_000,), dtype="int8")
    converting, summing = (
        sk.jit(function).plan(scores).program_for(AVX512_VBMI).passes[0]
        for function in (lambda x: x * 0.5, lambda x: sk.cumsum(x, 0))
    )
    assert [each.threads for each in share([converting], AVX512_VBMI, 2, id)] == [2]
    assert [each.threads for each in share([converting, summing], AVX512_VBMI, 2, id)] == [1, 1]


def test_a_short_pass_does_not_join_the_threads_of_one_that_a_count_may_end_at_once():
    masking, *_ = traced(lambda x: x[x > 3], (1000, 100)).program_for(AVX512_VBMI).shared_among(2)
    assert masking.threads == 1


@pytest.mark.parametrize(
    ("shape", "threads"), [((4000, 80), 1), ((600, 500), 1), ((60_000, 150), 2), ((60, 5000), 2)]
)
def test_threads_do_not_split_the_columns_of_a_scan_within_few_cache_lines(shape, threads):
    (shared,) = traced(lambda x: sk.cumsum(x, 0), shape).program_for(AVX512_VBMI).shared_among(2)
    assert shared.threads == threads


@pytest.mark.parametrize(
    ("function", "shape", "threads"),
    [
        (lambda x: sk.logcumsumexp(x, 0), (10_000, 80), 2),
        (lambda x: sk.scatter(x, np.zeros(x.shape, np.int32), x, 0), (10_000, 80), 2),
        (lambda x: sk.cumsum(x, 1), (19, 30_000), 1),
        (lambda x: sk.cumsum(x, 1), (30, 30_000), 2),
    ],
    ids=["slow step", "scatter", "most rows repeated", "few rows repeated"],
)
def test_which_other_scans_and_scatters_threads_split(function, shape, threads):
    last = traced(function, shape).program_for(AVX512_VBMI).shared_among(2)[-1]
    assert last.threads == threads


@pytest.mark.parametrize("dtype", ["int2", "int4"])
def test_a_copy_of_less_than_a_byte_still_takes_time_to_divide_by(dtype):
    one = sk.TensorSpec(shape=(), dtype=dtype)
    (shared,) = cast_plan(one, dtype).program.shared_among(2)
    assert shared.nanoseconds > 0
