"""Results do not depend on the calling thread's floating-point mode."""

import platform

import pytest

from tests.harness import run_python

pytestmark = pytest.mark.skipif(platform.system() != "Linux", reason="needs Linux")

# Prints a digest of each result. The mode is set before any plan or worker exists.
JOB = """
import ctypes, hashlib, platform, sys
import numpy as np
import sima_kernels as sk

tiny = np.linspace(-1e-38, 1e-38, 300_000).astype(np.float32)
reals = np.linspace(-3, 3, 300_000).astype(np.float32)
codes = np.resize(np.arange(-128, 128, dtype=np.int8), 300_000)
scales = np.array([0.7, 1e-40, 0.1])
spec = sk.TensorSpec.of(codes)
text = '{"op": "dequant", "input": {"shape": [300000], "dtype": "int8"}, "params": {"scale": %s}}'

# The word of C's fenv_t that holds the mode, and the bits of each mode in it.
word, modes = {
    "x86_64": (7, {"flush": 0x8040, "upward": 0x4000, "toward zero": 0x6000}),
    "aarch64": (0, {"flush": 1 << 24, "upward": 1 << 22, "toward zero": 3 << 22}),
}[platform.machine()]
libc, environment = ctypes.CDLL(None), (ctypes.c_uint32 * 8)()
libc.fegetenv(environment)
chosen = modes.get(sys.argv[1], 0)
environment[word] |= chosen
libc.fesetenv(environment)

def planned(scale):
    plan = sk.ops.dequant.Plan(input=spec, params=sk.ops.dequant.Params(scale=scale))
    return plan.compile(threads=2)(codes)

results = {
    "sum": sk.jit(lambda x: x + x)(tiny),
    "product": sk.jit(lambda x: x * x)(reals),
    "table": sk.jit(lambda q: 1 / (1 + np.exp(q.astype("float32"))))(codes),
    "channels": sk.dequantize(codes.reshape(-1, 3), scales, axis=1),
}
for written, scale in {"0.7": 0.7, "0.1": 0.1, "1e-40": 1e-40}.items():
    results |= {
        f"plan {written}": planned(scale),
        f"JSON {written}": sk.loads(text % written).run(codes),
        f"function {written}": sk.dequantize(codes, scale),
        f"constant {written}": sk.jit(lambda x: x * scale)(reals),
        f"argument {written}": sk.jit(lambda x, by: x * by)(reals, scale),
        f"padding {written}": sk.pad(reals, 1, value=scale),
    }
for name, result in results.items():
    print(name, hashlib.sha256(result).hexdigest()[:8])

libc.fegetenv(environment)
assert environment[word] & chosen == chosen, "the caller's mode was not restored"
"""


@pytest.fixture(scope="module")
def expected():
    return run_python(JOB, "default").splitlines()


@pytest.mark.parametrize("mode", ["flush", "upward", "toward zero"])
@pytest.mark.slow
def test_every_mode_gives_the_same_bits(mode, expected):
    assert set(run_python(JOB, mode).splitlines()) - set(expected) == set()
