"""The CPU that code is generated for, and LLVM's work on it."""

import re
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

from sima_kernels.caching import cached_property


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str = ""

    @cached_property
    def machine(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=2, reloc="pic", codemodel="small"
        )

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @cached_property
    def _abilities(self) -> set[str]:
        """The x86 features that shape the IR. For a CPU known only by name, LLVM is asked."""
        if not self.triple.startswith("x86_64"):
            return set()
        if self.features:
            return {name[1:] for name in self.features.split(",") if name.startswith("+")}
        assembly = self.assembly(_PROBE)
        return {name for name, sign in _SIGNS.items() if re.search(sign, assembly)}

    @property
    def register_bytes(self) -> int:
        return 64 if "avx512bw" in self._abilities else 32 if "avx2" in self._abilities else 16

    def shuffle_bytes(self, size: int) -> int:
        """The widest register in which elements of `size` bytes can be permuted freely."""
        if self.register_bytes == 64:
            return 64 if size > 1 or self.permutes_bytes else 16
        return self.register_bytes if size >= 4 else 16

    @property
    def permutes_bytes(self) -> bool:
        return "avx512vbmi" in self._abilities

    @property
    def converts_half(self) -> bool:
        return self.is_arm or "f16c" in self._abilities

    def optimized(self, text: str) -> Any:
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = self.triple, str(self.machine.target_data)
        module.verify()
        # The loops are already vectorised and unrolled as the planner chose.
        tuning = llvm.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
        tuning.loop_interleaving = False
        builder = llvm.create_pass_builder(self.machine, tuning)
        builder.getModulePassManager().run(module, builder)
        return module

    def object_code(self, text: str) -> bytes:
        return bytes(self.machine.emit_object(self.optimized(text)))

    def assembly(self, text: str) -> str:
        return str(self.machine.emit_assembly(self.optimized(text)))


_PROBE = """
define void @probe(ptr %p, ptr %q, ptr %r) "min-legal-vector-width"="512" {
  %a = load <64 x i8>, ptr %p
  %sum = add <64 x i8> %a, splat (i8 3)
  store <64 x i8> %sum, ptr %p
  %b = load <64 x i8>, ptr %q
  %moved = shufflevector <64 x i8> %b, <64 x i8> poison, <64 x i32> <MASK>
  store <64 x i8> %moved, ptr %q
  %half = load <8 x half>, ptr %r
  %wide = fpext <8 x half> %half to <8 x float>
  store <8 x float> %wide, ptr %r
  ret void
}
""".replace("MASK", ", ".join(f"i32 {k * 37 % 64}" for k in range(64)))
_SIGNS = {
    "avx2": r"vpaddb.*%[yz]mm",
    "avx512bw": r"vpaddb.*%zmm",
    "avx512vbmi": r"vpermb",
    "f16c": r"vcvtph2ps",
}
