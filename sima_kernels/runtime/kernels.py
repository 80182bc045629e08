"""Machine code in this process: from memory, from the cache, or compiled."""

import hashlib
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from sima_kernels.codegen.host import host
from sima_kernels.planner.kernel import Kernel
from sima_kernels.runtime import cache as disk

_lock = threading.RLock()
# A child must not inherit LLVM in the middle of another thread's work.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)

_addresses: dict[Kernel, int] = {}
_compiled = 0


def compiled_count() -> int:
    """How many kernels this process has compiled. Those found in the cache do not count."""
    return _compiled


@cache
def _fingerprint() -> bytes:
    """Everything but the kernel itself that shapes machine code."""
    package = Path(__file__).parent.parent
    modules = (
        "codegen/*",
        "planner/kernel",
        "runtime/native",
        "runtime/intrinsics",
        "runtime/tables",
    )
    sources = sorted(path for module in modules for path in package.glob(f"{module}.py*"))
    digest = hashlib.sha256(
        repr((host(), llvmlite.__version__, sys.implementation.cache_tag)).encode()
    )
    for source in sources:
        digest.update(source.read_bytes())
    return digest.digest()


@cache
def _engine() -> Any:
    # The engine takes its target machine for itself, so it gets a copy.
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), replace(host()).machine)


def load(description: str, source: Callable[[str], str], suffix: str = "") -> int:
    """The address of the function `name + suffix`, which the IR `source(name)` defines."""
    with _lock:
        name = "sk" + hashlib.sha256(_fingerprint() + description.encode()).hexdigest()[:40]
        engine = _engine()
        if not engine.get_function_address(name):
            code = disk.read(name)
            if code is None:
                code = host().object_code(source(name))
                disk.write(name, code)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
        return int(engine.get_function_address(name + suffix))


def address_of(kernel: Kernel) -> int:
    def source(name: str) -> str:
        from sima_kernels.codegen.loops import kernel_source

        global _compiled
        _compiled += 1
        definition, declarations = kernel_source(kernel, name, host())
        return "\n".join([f"define {definition}", *sorted(declarations)])

    if kernel not in _addresses:
        _addresses[kernel] = load(repr(kernel), source)
    return _addresses[kernel]
