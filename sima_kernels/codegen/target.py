"""The CPU that code is generated for, and LLVM's work on it."""

import re
from dataclasses import dataclass

import llvmlite.binding as llvm

from sima_kernels.caching import cached_property
from sima_kernels.codegen import arm, x86
from sima_kernels.codegen.shortcuts import Shortcut
from sima_kernels.ir.primitives import Op
from sima_kernels.planner.machine import Machine, machine_for


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str = ""
    # Whether the code also runs on in-order cores that `cpu` does not name.
    has_little_cores: bool = False
    takes_shortcuts: bool = True

    @cached_property
    def llvm_machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        unwanted = x86.UNWANTED if self.triple.startswith("x86_64") else ""
        features = ",".join(filter(None, [self.features, unwanted]))
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=features, opt=2, reloc="pic", codemodel="small"
        )

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @cached_property
    def _features(self) -> set[str]:
        """Those that shortcuts and machines go by."""
        if not self.is_arm and not self.triple.startswith("x86_64"):
            return set()
        family, always = (arm, {"neon"}) if self.is_arm else (x86, set())
        if self.features:
            return always | {name[1:] for name in self.features.split(",") if name.startswith("+")}
        assembly = self.assembly(family.PROBE)
        return always | {name for name, sign in family.SIGNS.items() if re.search(sign, assembly)}

    @property
    def machine(self) -> Machine:
        return machine_for(self.triple, self._features, self.cpu)

    @cached_property
    def tuning(self) -> str:
        """A function's attributes that choose and order its instructions for this CPU."""
        if not self.is_arm:
            return x86.TUNING
        return arm.tuning(self.cpu, self.features, self.has_little_cores or self.machine.in_order)

    @cached_property
    def _shortcuts(self) -> dict[Op, list[Shortcut]]:
        # In a mix of cores the big ones do most of the work, so little ones change no choice here.
        features = self._features | ({arm.IN_ORDER} if self.machine.in_order else set())
        rows = [row for row in (*x86.SHORTCUTS, *arm.SHORTCUTS) if row.suits(features)]
        return {op: [row for row in rows if row.op is op] for op in Op}

    def shortcut(self, op: Op, scalar: str, lanes: int) -> Shortcut | None:
        """This CPU's own way to compute a primitive whose last operand has this type."""
        if not self.takes_shortcuts:
            return None
        return next((row for row in self._shortcuts[op] if row.accepts(scalar, lanes)), None)

    def optimized(self, text: str) -> llvm.ModuleRef:
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = self.triple, str(self.llvm_machine.target_data)
        module.verify()
        # The loops are already vectorised and unrolled as the planner chose.
        tuning = llvm.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
        tuning.loop_interleaving = False
        builder = llvm.create_pass_builder(self.llvm_machine, tuning)
        builder.getModulePassManager().run(module, builder)
        return module

    def object_code(self, text: str) -> bytes:
        return bytes(self.llvm_machine.emit_object(self.optimized(text)))

    def assembly(self, text: str) -> str:
        return str(self.llvm_machine.emit_assembly(self.optimized(text)))
