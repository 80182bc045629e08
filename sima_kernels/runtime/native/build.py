"""The native executor as one module of LLVM IR.

numba is most of a cold start. It runs in two helper processes, which share the work and take its
memory away with them. Where Python cannot start itself, it runs in this process.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import llvmlite.binding as llvm

from sima_kernels.runtime.native import SYMBOL_PREFIX

# Each helper must import numba, so more of them would save little.
MAX_HELPERS = 2

_HELPER = """
import sys
share, shares, package_folder, *sys.path[:] = sys.argv[1:]
import gc, json, os, types
gc.disable()
# Neither the package's __init__ nor SciPy, which numba looks for, is needed, and both take time.
sys.modules["sima_kernels"] = package = types.ModuleType("sima_kernels")
package.__path__ = [package_folder]
sys.modules["scipy"] = None
from sima_kernels.runtime.native import calls, compiler
print(json.dumps(compiler.modules(int(share), int(shares))), flush=True)
os._exit(0)
"""


def _start_helper(share: int, shares: int) -> "subprocess.Popen[bytes]":
    arguments = share, shares, Path(__file__).parents[2], *sys.path
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    return subprocess.Popen(
        [sys.executable, "-S", "-P", "-c", _HELPER, *map(str, arguments)],
        # The IR is optimised later, as a kernel's is, and nothing here multiplies matrices.
        env=inherited | {"NUMBA_OPT": "0", "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def function_modules(cpus: int) -> list[str]:
    """The IR of each native function."""
    # In a frozen or embedded program, `sys.executable` may be the program itself.
    if Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen"):
        shares = min(cpus, MAX_HELPERS)
        with suppress(OSError, ValueError), ExitStack() as stack:
            helpers = [stack.enter_context(_start_helper(k, shares)) for k in range(shares)]
            outputs = [helper.communicate()[0] for helper in helpers]
            return [module for output in outputs for module in json.loads(output)]
    from sima_kernels.runtime.native import calls, compiler  # noqa: F401

    return compiler.modules(0, 1)


def linked(modules: list[str], symbols: Mapping[str, str]) -> str:
    """One module, in which only the functions in `symbols` are visible, under those names."""
    module, *others = map(llvm.parse_assembly, modules)
    for other in others:
        module.link_in(other)
    for value in (*module.functions, *module.global_variables):
        if symbol := symbols.get(value.name.removeprefix(SYMBOL_PREFIX)):
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    return str(module)
