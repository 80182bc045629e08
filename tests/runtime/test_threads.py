import importlib.util
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sima_kernels as sk
from tests.harness import check, dequant_plan, nchw, oracle, refused, run_python, sample, spec

LARGE = dequant_plan(spec((1_000_003,), "int8"), scale=0.5, zero_point=3)
PRELUDE = f"""
import os, time
import numpy as np
import sima_kernels as sk

plan = sk.loads({LARGE.to_json()!r})
q = np.random.default_rng(0).integers(-128, 128, plan.elements, np.int8)
expected = (q.astype(np.float32) - 3) / 2

def run(threads=2):
    execute = plan.compile(threads=threads)
    assert np.array_equal(execute(q), expected) and (execute.threads > 1 or threads in (1, None))
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize(
    "source",
    [LARGE.input, spec((6007, 85), "int8", (96, 1)), spec((1, 85, 71, 73), "int8", nchw("NHWC"))],
    ids=["dense", "padded", "transposed"],
)
def test_every_thread_count_gives_the_same_bits(source):
    check(dequant_plan(source, scale=0.5, zero_point=3), threads=(1, 2, 3, 8))
    assert dequant_plan(source, scale=0.5).compile(threads=2).threads == 2


def test_eight_python_threads_share_one_executor():
    execute = LARGE.compile(threads=3)
    assert execute.threads == 3

    def wrong_results(seed):
        q, out = sample(LARGE.input, seed), execute.allocate()
        expected, wrong = oracle(LARGE, q), 0
        for _ in range(30):
            out.fill(np.nan)
            wrong += not np.array_equal(execute(q, out=out), expected)
        return wrong

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(wrong_results, range(8))) == [0] * 8


def test_python_threads_never_share_a_workspace():
    # Calls are short and many, since without a GIL they race only while claiming it.
    x = np.zeros((4, 16), np.int64)
    pipeline = sk.jit(lambda x: sk.cumsum(sk.cumsum(x, 0), 1)[::-1] + 1).plan(x)
    execute = pipeline.compile(threads=1)
    assert pipeline.workspace_bytes

    def wrong_results(value):
        mine, out, wrong = x + value, np.empty_like(x), 0
        expected = (mine.cumsum(0).cumsum(1)[::-1] + 1).tobytes()
        execute.run([mine], [out])
        launch = execute.bound()
        for _ in range(100_000):
            wrong += launch(mine, out) != 0 or out.tobytes() != expected
        return wrong

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(wrong_results, range(4))) == [0] * 4


def test_eight_python_threads_compile_at_once():
    def total(at):
        plan = dequant_plan(spec((9, 5 + at % 2), "uint16", (46, 2)), "float64", scale=at + 1)
        return plan.run(np.ones(9 * 23, np.uint16)).mean()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(total, range(8))) == list(range(1, 9))


@pytest.mark.parametrize("threads", [0, -1, 1.5, True, "2"])
def test_a_wrong_thread_count_is_refused(threads):
    with refused("threads"):
        LARGE.compile(threads=threads)


def test_a_wrong_thread_variable_is_named(monkeypatch):
    monkeypatch.setenv("SIMA_KERNELS_THREADS", "many")
    with refused("SIMA_KERNELS_THREADS", "many"):
        dequant_plan(LARGE.input, scale=7).compile()


@linux
def test_the_default_is_the_cpus_allowed_unless_the_variable_overrides_it():
    source = """
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
os.environ.pop("SIMA_KERNELS_THREADS", None)
run(1)
before = len(os.listdir("/proc/self/task"))
run(None)
print(len(os.listdir("/proc/self/task")) - before)
os.environ["SIMA_KERNELS_THREADS"] = "3"
plan = sk.loads(plan.to_json())
run(None)
print(len(os.listdir("/proc/self/task")) - before)
"""
    assert run_python(PRELUDE + source).split() == ["0", "2"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_children_forked_in_the_middle_of_calls_keep_working():
    source = """
import signal, threading

execute, stop = plan.compile(threads=2), threading.Event()

def keep_running():
    while not stop.is_set():
        execute(q)

busy = threading.Thread(target=keep_running)
busy.start()
statuses = []
for child in range(6):
    if (pid := os.fork()) == 0:
        signal.alarm(120)
        right = all(np.array_equal(execute(q), expected) for _ in range(5))
        os._exit(int(not right or sk.dequantize(q[:99], 1.0, dtype="float16")[7] != q[7]))
    statuses.append(os.waitpid(pid, 0)[1])
stop.set()
busy.join()
run()
print(statuses)
"""
    assert run_python(PRELUDE + source) == str([0] * 6)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_children_forked_while_another_thread_plans_keep_working():
    source = """
import itertools, signal, threading

def convert(count):
    return sk.ops.dequant.Plan(input=sk.TensorSpec.of(q[:count]), params=plan.params).run(q[:count])

def keep_planning():
    counts = itertools.cycle(range(999, 9999))
    while not stop.is_set():
        convert(next(counts))

convert(999)
stop, statuses = threading.Event(), []
busy = threading.Thread(target=keep_planning)
busy.start()
for child in range(6):
    time.sleep(0.02)
    if (pid := os.fork()) == 0:
        signal.alarm(60)
        os._exit(int(not np.array_equal(convert(555), expected[:555])))
    statuses.append(os.waitpid(pid, 0)[1])
stop.set()
busy.join()
print(statuses)
"""
    assert run_python(PRELUDE + source) == str([0] * 6)


def test_idle_workers_use_no_cpu():
    source = """
run(4)
time.sleep(0.2)
before = time.process_time()
time.sleep(0.4)
print(time.process_time() - before)
run(4)
"""
    assert float(run_python(PRELUDE + source, OPENBLAS_NUM_THREADS=1)) < 0.02


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
@pytest.mark.slow
def test_beside_pytorch():
    source = """
import torch

for count in (1, 2):
    torch.set_num_threads(count)
    for _ in range(3):
        run()
        assert np.array_equal((torch.from_numpy(q).float() - 3) / 2, expected)
    print(torch.get_num_threads())
"""
    assert run_python(PRELUDE + source).split() == ["1", "2"]
