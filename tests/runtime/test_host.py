"""Which CPU the code is generated for."""

import platform
import re

import llvmlite.binding as llvm
import pytest

from sima_kernels.codegen import host
from sima_kernels.export import assembly
from tests.harness import dequant_plan, refused, run_python, spec

PLAN = dequant_plan(spec((4096,), "int8"), scale=0.5)
x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")


@pytest.fixture
def pretend(monkeypatch):
    """Makes LLVM report another machine."""

    def machine(triple, cpu, features):
        monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
        monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: cpu)
        monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(features))

    host.host.cache_clear()
    yield machine
    host.host.cache_clear()


@x86
def test_the_variable_chooses_a_lower_level():
    source = """
import numpy as np, sima_kernels as sk
from sima_kernels.codegen.host import host
print(host().cpu, host().machine.register_bytes, sk.dequantize(np.ones(99, np.int8), 0.5).sum())
"""
    assert run_python(source, SIMA_KERNELS_CPU=" X86-64-V2") == "x86-64-v2 16 49.5"


@pytest.mark.parametrize(
    ("level", "words"), [("x86-64-v3", ["lacks", "avx2"]), ("cortex-a65", ["x86-64-v2"])]
)
def test_a_level_that_cannot_run_here_is_refused(pretend, monkeypatch, level, words):
    pretend("x86_64-unknown-linux-gnu", "nehalem", {"sse2": True, "avx2": False})
    monkeypatch.setenv("SIMA_KERNELS_CPU", level)
    with refused("SIMA_KERNELS_CPU", *words):
        host.host()


@pytest.mark.parametrize("reported", [{}, {"sve": True, "sve2": True}], ids=["hidden", "reported"])
def test_sve_is_used_only_if_the_system_reports_it(pretend, reported):
    pretend("aarch64-unknown-linux-gnu", "neoverse-v2", {"neon": True, **reported})
    # NEON has no 64-bit multiply, so LLVM takes SVE's if it may.
    code = host.native().assembly(
        "define <2 x i64> @f(<2 x i64> %a, <2 x i64> %b) {"
        " %c = mul <2 x i64> %a, %b ret <2 x i64> %c }"
    )
    assert bool(re.search(r"\bz\d+\.d", code)) == bool(reported)


@x86
def test_an_export_needs_this_machines_cpu_only_if_asked(pretend):
    pretend("x86_64-unknown-linux-gnu", "haswell", {"avx2": True})
    assert "%ymm" not in assembly(PLAN)
    assert "%ymm" in assembly(PLAN, cpu="native")
    with refused("cpu", "native", "aarch64"):
        assembly(PLAN, "aarch64", "native")
