"""Each part of the native executor as one module of LLVM IR.

numba is most of a cold start. It runs in two helper processes, which share the work and take its
memory away with them. After the core they go on to the other part, while this process makes its
first call. Where Python cannot start itself, numba runs in this process.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue

import llvmlite.binding as llvm

from sima_kernels.runtime.native import CALLS, CORE, SYMBOL_PREFIX

# Each helper must import numba, so more of them would save little.
MAX_HELPERS = 2

_HELPER = """
import sys
parts, share, shares, package_folder, *sys.path[:] = sys.argv[1:]
import gc, json, os, types
gc.disable()
# Neither the package's __init__ nor SciPy, which numba looks for, is needed, and both take time.
sys.modules["sima_kernels"] = package = types.ModuleType("sima_kernels")
package.__path__ = [package_folder]
sys.modules["scipy"] = None
from sima_kernels.runtime.native import compiler
for part in parts.split():
    print(json.dumps(compiler.modules(part, int(share), int(shares))), flush=True)
os._exit(0)
"""

# Where the IR of a part will arrive from helpers that are at work on it. It is empty if they fail.
_coming: dict[str, "SimpleQueue[list[str]]"] = {}
os.register_at_fork(after_in_child=_coming.clear)


def _start_helper(parts: Sequence[str], share: int, shares: int) -> "subprocess.Popen[bytes]":
    arguments = " ".join(parts), share, shares, Path(__file__).parents[2], *sys.path
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    return subprocess.Popen(
        [sys.executable, "-S", "-c", _HELPER, *map(str, arguments)],
        # The IR is optimised later, as a kernel's is, and nothing here multiplies matrices.
        env=inherited | {"NUMBA_OPT": "0", "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def _next_part(helpers: Sequence["subprocess.Popen[bytes]"]) -> list[str]:
    """The IR that the helpers give next, or none if one of them has failed."""
    try:
        lines = [helper.stdout.readline() for helper in helpers if helper.stdout]
        return [module for line in lines for module in json.loads(line)]
    except (OSError, ValueError):
        return []


def _from_helpers(part: str, cpus: int) -> list[str]:
    shares, parts = min(cpus, MAX_HELPERS), (CORE, CALLS) if part == CORE else (part,)
    with ExitStack() as stack:
        helpers = [stack.enter_context(_start_helper(parts, k, shares)) for k in range(shares)]
        modules = _next_part(helpers)
        running = stack.pop_all()
    arrival: SimpleQueue[list[str]] = SimpleQueue()

    @atexit.register
    def stop() -> None:
        for helper in helpers:
            helper.kill()

    def finish() -> None:
        arrival.put(_next_part(helpers))
        running.close()
        atexit.unregister(stop)

    # This thread only reads pipes, so the process may exit without it.
    try:
        threading.Thread(target=finish, name="sima-kernels helpers", daemon=True).start()
    except RuntimeError:  # The system allows no more threads.
        finish()
    if part == CORE:
        _coming[CALLS] = arrival
    return modules


def function_modules(part: str, cpus: int) -> list[str]:
    """The IR of each native function in a part."""
    modules = _coming.pop(part).get() if part in _coming else []
    # In a frozen or embedded program, `sys.executable` may be the program itself.
    is_python = Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen")
    if is_python and not modules:
        with suppress(OSError):
            modules = _from_helpers(part, cpus)
    if not modules:
        # A program that is frozen holds only the files that it names.
        from sima_kernels.runtime.native import calls, compiler  # noqa: F401

        modules = compiler.modules(part, 0, 1)
    return modules


def linked(modules: list[str], symbols: Mapping[str, str]) -> str:
    """One module, in which only the functions in `symbols` are visible, under those names.

    It calls those of other parts by their names in `symbols` too.
    """
    module, *others = map(llvm.parse_assembly, modules)
    for other in others:
        module.link_in(other)
    for value in (*module.functions, *module.global_variables):
        if symbol := symbols.get(value.name.removeprefix(SYMBOL_PREFIX)):
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    return str(module)
