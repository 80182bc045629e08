"""Arm code cannot be timed here, so a kernel that grows would otherwise go unnoticed."""

import json
import shutil

import llvmlite
import numpy as np
import pytest

import sima_kernels as sk
from benchmarks.arm import sides, tools
from benchmarks.arm.case import Case, traced
from benchmarks.arm.trace import CORES
from tests.export.instruction_counts import KEY_CASES, RECORD, executed

# Another release of LLVM chooses other instructions, which has cost up to 16% more.
ALLOWED_GROWTH, WITH_ANOTHER_LLVM = 1.03, 1.35


@pytest.fixture(scope="module", autouse=True)
def emulator(tmp_path_factory):
    for tool in tools.GCC, tools.QEMU:
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tools, "BUILD", tmp_path_factory.mktemp("arm"))
        yield


@pytest.mark.parametrize("name", KEY_CASES)
def test_a_key_kernel_has_not_grown(name):
    record = json.loads(RECORD.read_text())
    growth = executed(name) / record["instructions"][name]
    allowed = ALLOWED_GROWTH if record["llvmlite"] == llvmlite.__version__ else WITH_ANOTHER_LLVM
    assert growth <= allowed, "if that is meant, run `make snapshots`"


def stable_argsort(x):
    return np.argsort(x, kind="stable")


def instructions(case):
    return sides.our_trace(case, sides.exported(case, CORES["a55"])).instructions


def sorting(function, x):
    return instructions(Case(x.shape, traced(function, x), [x], [function(x)], ()))


@pytest.mark.parametrize(
    ("function", "step"), [(np.sort, 1), (stable_argsort, 1), (stable_argsort, -1)]
)
def test_a_row_that_is_in_order_is_not_sorted_again(function, step):
    x = np.random.default_rng(0).normal(size=3000).astype(np.float32)
    assert 2 * sorting(function, np.sort(x)[::step].copy()) < sorting(function, x)


def test_a_row_shorter_than_a_step_of_the_selection_still_gets_a_floor():
    def selecting(x):
        best = np.argsort(-x.astype(int), kind="stable")[:, :2]
        expected = [np.take_along_axis(x, best, 1), best]
        return instructions(Case(x.shape, traced(lambda x: sk.top_k(x, 2), x), [x], expected, ()))

    x = np.random.default_rng(0).integers(-128, 128, (50, 64), np.int8)
    assert selecting(x[:, :60].copy()) < 1.5 * selecting(x)


def test_a_short_row_takes_a_smaller_network():
    x = np.random.default_rng(0).normal(size=(50, 32)).astype(np.float32)
    assert 1.5 * sorting(np.sort, x[:, :16].copy()) < sorting(np.sort, x)
