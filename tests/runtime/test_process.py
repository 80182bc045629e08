"""The package as a guest in somebody's process: its signals, limits, memory and forks."""

import os
import signal
import sys

import numpy as np
import pytest

from sima_kernels.files import replacing
from sima_kernels.runtime import entry, structs, threads
from tests.harness import refused, run_python, start_python

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

PRELUDE = """
import ctypes, os, signal, sys, threading, time
import numpy as np
import sima_kernels as sk

def works(threads=1):
    source = sk.TensorSpec(shape=(1_000_000,), dtype="int8")
    plan = sk.ops.dequant.Plan(input=source, params=sk.ops.dequant.Params(scale=0.5))
    return bool((plan.compile(threads=threads)(bytes([4]) * 1_000_000) == 2).all())
"""


def test_code_loads_between_arrays_of_gigabytes():
    # Each gap between the arrays has room for one page, so sections would land far apart.
    source = """
import mmap
from sima_kernels.runtime import kernels

assert works()
TEXT = '''
@values = private constant [2 x i64] [i64 5, i64 7]
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
define void @NAME(ptr %out, i64 %size) {
  call void @llvm.memcpy.p0.p0.i64(ptr %out, ptr @values, i64 %size, i1 false)
  ret void
}'''
libc, GAP = ctypes.CDLL(None), 3 << 30
libc.mmap.restype = ctypes.c_size_t

def reserve(size):
    return libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, None)

arrays = reserve(20 * GAP)
for number in range(20):
    libc.munmap(ctypes.c_size_t(arrays + number * GAP), ctypes.c_size_t(mmap.PAGESIZE))
for _ in range(100_000):  # Fill every other gap that would be used first.
    if arrays <= reserve(mmap.PAGESIZE) < arrays + 20 * GAP:
        break
for number in range(5):
    address = kernels.load(f"copy {number}", lambda name: TEXT.replace("NAME", name))
    out = (ctypes.c_int64 * 2)()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(address)(out, 16)
    assert list(out) == [5, 7]
print(works(2))
"""
    assert run_python(PRELUDE + source) == "True"


def test_forbidden_executable_memory_is_an_error_that_points_to_export(tmp_path):
    source = """
PR_SET_MDWE = 65
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (1, 0, 0, 0))):
    sys.exit(print("absent"))
try:
    works()
except sk.KernelError as error:
    print(error.code, error)
"""
    run_python(PRELUDE + "works()")
    for cache in os.environ["SIMA_KERNELS_CACHE_DIR"], tmp_path:
        printed = run_python(PRELUDE + source, SIMA_KERNELS_CACHE_DIR=cache)
        if printed == "absent":
            pytest.skip("needs PR_SET_MDWE, of Linux 6.3")
        assert printed.startswith("unsupported") and "sima-kernels export" in printed


def test_a_cold_start_leaves_numba_out_and_waits_only_for_the_core(tmp_path):
    source = """
from sima_kernels.runtime import entry

assert works(2)
for _ in range(3):
    print(sk.dequantize(np.int8([4]), 0.5), entry.has_quick_calls())
print("numba" in sys.modules or "ml_dtypes" in sys.modules)
"""
    printed = run_python(PRELUDE + source, SIMA_KERNELS_CACHE_DIR=tmp_path, NUMBA_DUMP_IR=1)
    assert printed.splitlines() == ["[2.] False", "[2.] True", "[2.] True", "False"]


def test_a_frozen_program_compiles_by_itself_and_survives_ctrl_c(tmp_path):
    source = """
class Interrupter:
    def find_spec(self, name, *arguments):
        if name == "numba.core.decorators":
            sys.meta_path.remove(self)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

sys.frozen = True
sys.meta_path.insert(0, Interrupter())
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    works()
except KeyboardInterrupt:
    print("interrupted", works(2))
"""
    assert run_python(PRELUDE + source, SIMA_KERNELS_CACHE_DIR=tmp_path) == "interrupted True"
    warm = 'sys.frozen = True; print(works(2), "numba" in sys.modules)'
    assert run_python(PRELUDE + warm, SIMA_KERNELS_CACHE_DIR=tmp_path) == "True False"


def test_a_child_forked_while_another_thread_exports_keeps_working():
    source = """
from sima_kernels.export import assembly

plan = sk.jit(lambda x: np.exp(x).T).plan(np.zeros((99, 99), np.float32))
assembly(plan)
stop, statuses = threading.Event(), []

def keep_exporting():
    while not stop.wait(0.001):
        assembly(plan)

busy = threading.Thread(target=keep_exporting)
busy.start()
while len(statuses) < 4 and not any(statuses):
    time.sleep(0.03)
    if (pid := os.fork()) == 0:
        signal.alarm(30)
        os._exit(int(not works()))
    statuses.append(os.waitpid(pid, 0)[1])
stop.set()
busy.join()
print(statuses)
"""
    assert run_python(PRELUDE + source) == "[0, 0, 0, 0]"


def test_a_child_forked_during_each_import_of_a_first_call_keeps_working():
    source = """
FIRST_USES = {
    "ml_dtypes": lambda: sk.TensorSpec(shape=(), dtype="bfloat16").type.numpy,
    "sima_kernels.trace.numpy_functions": lambda: sk.jit(lambda x: np.mean(x)).plan(np.ones(3)),
    "sima_kernels.runtime.executor": works,
}
begun, forking, statuses = threading.Semaphore(0), threading.Semaphore(0), []
os.register_at_fork(before=forking.release)

def pause_in_import(frame, event, argument):
    if frame.f_code.co_name == "<module>" and frame.f_globals["__name__"] == module:
        sys.settrace(None)
        begun.release()
        forking.acquire(timeout=20)

for module, use in FIRST_USES.items():
    threading.settrace(pause_in_import)
    (thread := threading.Thread(target=use)).start()
    threading.settrace(None)
    assert begun.acquire(timeout=20)
    if (pid := os.fork()) == 0:
        signal.alarm(30)
        os._exit(int(use() is False))
    statuses.append(os.waitpid(pid, 0)[1])
    thread.join()
print(statuses)
"""
    run_python(PRELUDE + "works()")  # So that the child need not build the executor.
    assert run_python(PRELUDE + source) == "[0, 0, 0]"


def test_workers_leave_signals_to_the_program():
    source = """
assert works(3) and not signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.kill(os.getpid(), signal.SIGTERM)
print(signal.sigwait([signal.SIGTERM]).name)
"""
    assert run_python(PRELUDE + source, OPENBLAS_NUM_THREADS=1) == "SIGTERM"


def test_a_process_that_dies_while_writing_leaves_no_file(tmp_path):
    source = """
import os, signal, sys
from sima_kernels.files import replacing

signal.signal(signal.SIGHUP, signal.SIG_DFL)
with replacing(sys.argv[1]) as file:
    os.kill(os.getpid(), signal.SIGHUP)
"""
    with start_python(source, tmp_path / "out.npy") as process:
        assert process.wait() == -signal.SIGHUP
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("lacking", [None, "O_TMPFILE", "link"])
def test_a_replaced_file_keeps_its_permissions(tmp_path, monkeypatch, lacking):
    def refuse(*arguments, **options):
        raise PermissionError

    if lacking == "O_TMPFILE":
        monkeypatch.delattr(os, lacking)
    elif lacking == "link":
        monkeypatch.setattr(os, lacking, refuse)
    path = tmp_path / "out.npy"
    path.touch(0o600)
    with replacing(path) as file:
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
    assert list(tmp_path.iterdir()) == [path]


QUOTAS = {
    "none": ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
    "container": ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
    "fraction": ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
    "slice": ("0::/a/b\n", {"a/cpu.max": "300000 100000\n", "a/b/cpu.max": "max 100000\n"}, 3),
    "version 1": (
        "5:memory:/docker/c\n4:cpu,cpuacct:/docker/c\n",
        {"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"},
        4,
    ),
    "version 1, none": (
        "4:cpu,cpuacct:/\n",
        {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"},
        64,
    ),
}


@pytest.mark.parametrize(("own", "files", "expected"), QUOTAS.values(), ids=QUOTAS)
def test_the_default_thread_count_follows_a_cpu_quota(tmp_path, monkeypatch, own, files, expected):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(threads, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(threads, "_cpu_quota", threads._cpu_quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    monkeypatch.delenv("SIMA_KERNELS_THREADS", raising=False)
    assert threads.thread_count() == expected


def test_objects_that_are_laid_out_in_another_way_are_refused(monkeypatch):
    class Shifted(structs.ctypes.Structure):
        _fields_ = (("extra", structs.Address), *structs.PyArrayObject._fields_)

    assert structs.match_real_objects()
    monkeypatch.setattr(structs, "PyArrayObject", Shifted)
    with refused(np.__version__, code="unsupported"):
        entry._require_known_objects.__wrapped__()
