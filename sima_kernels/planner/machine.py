"""What the planner knows about a CPU. It changes speed, and never a bit of a result."""

import os
import platform
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

from sima_kernels.ir.nest import ByteDot
from sima_kernels.planner import cores


@dataclass(frozen=True)
class Machine:
    name: str
    register_bytes: int
    registers: int
    # The widest register in which a constant shuffle moves elements of 1, 2 and 4 bytes freely.
    shuffle_widths: tuple[int, int, int]
    # How many bytes of memory one run-time byte shuffle can pick from. It has none if empty.
    window_sizes: tuple[int, ...]
    # The instructions that IEEE 754's maximum of two floats takes: 1, 3 or 5.
    float_extreme_cost: int
    l1_bytes: int
    l2_bytes: int
    last_cache_bytes: int
    # Of one core at this clock, with its data in cache.
    gigahertz: float
    bytes_per_nanosecond: float
    instructions_per_nanosecond: float
    # A thread must have this much to do before handing it over pays, or waking it if it is parked.
    handover_nanoseconds: int
    wake_nanoseconds: int
    # Whether prefetch hints and stores around the cache are known to help.
    takes_hints: bool
    has_multiply_add: bool = True
    byte_dot: ByteDot = ByteDot.PAIRS
    # Whether one load takes 3 or 4 channels apart, and one store puts them together.
    interleaves: bool = False
    # Whether a load takes an extra addition unless its offset is a multiple of a register's size.
    needs_aligned_offsets: bool = False
    # Whether a core stalls on an instruction that waits, so that their order matters.
    in_order: bool = False
    # In a mix of big and little cores: how many are big, and how much longer a little one takes.
    big_cores: int = 0
    little_slowdown: float = 1
    # Whether rows of different lengths take the same kernels, which are then somewhat slower.
    shares_kernels: bool = False
    # Whether code uses the instruction set's own ways to compute primitives.
    takes_shortcuts: bool = True

    @property
    def float_lanes(self) -> int:
        return self.register_bytes // 4

    @property
    def is_narrow(self) -> bool:
        """Whether its registers have only 128 bits."""
        return self.register_bytes == 16

    @property
    def shuffles_by_block(self) -> bool:
        """Whether its registers have several blocks of 16 bytes, which a byte cannot leave."""
        return self.shuffle_bytes(1) < self.register_bytes

    def window_for(self, size: int) -> int:
        """The narrowest window that holds `size` bytes, or else the widest."""
        return next((each for each in self.window_sizes if each >= size), self.window_sizes[-1])

    def shuffle_bytes(self, size: int) -> int:
        """The widest register in which elements of `size` bytes can be permuted freely."""
        return self.shuffle_widths[min(size, 4).bit_length() - 1]


# Measured on a Zen 5. The other x86 machines keep its caches and rates.
AVX512_VBMI = Machine(
    name="avx512-vbmi",
    register_bytes=64,
    registers=32,
    shuffle_widths=(64, 64, 64),
    window_sizes=(64, 128),
    float_extreme_cost=3,
    l1_bytes=48 << 10,
    l2_bytes=1 << 20,
    last_cache_bytes=32 << 20,
    gigahertz=4,
    bytes_per_nanosecond=100,
    instructions_per_nanosecond=10,
    handover_nanoseconds=3500,
    wake_nanoseconds=40_000,
    takes_hints=True,
    byte_dot=ByteDot.MIXED,
)
AVX512 = replace(
    AVX512_VBMI,
    name="avx512",
    shuffle_widths=(16, 64, 64),
    window_sizes=(16,),
    byte_dot=ByteDot.PAIRS,
)
AVX2 = replace(
    AVX512,
    name="avx2",
    register_bytes=32,
    registers=16,
    shuffle_widths=(16, 16, 32),
    float_extreme_cost=5,
)
SSSE3 = replace(
    AVX2, name="ssse3", register_bytes=16, shuffle_widths=(16, 16, 16), has_multiply_add=False
)
SSE2 = replace(SSSE3, name="sse2", window_sizes=())

# Estimates for a Cortex-A76 and a Cortex-A55. Neither has been timed.
NEON = Machine(
    name="neon",
    register_bytes=16,
    registers=32,
    shuffle_widths=(16, 16, 16),
    window_sizes=(16, 32, 48, 64),
    float_extreme_cost=1,
    l1_bytes=64 << 10,
    l2_bytes=512 << 10,
    last_cache_bytes=2 << 20,
    gigahertz=2.4,
    bytes_per_nanosecond=25,
    instructions_per_nanosecond=4,
    handover_nanoseconds=3500,
    wake_nanoseconds=35_000,
    takes_hints=False,
    byte_dot=ByteDot.SIGNED,
    interleaves=True,
    needs_aligned_offsets=True,
)
NEON_IN_ORDER = replace(
    NEON,
    name="neon-in-order",
    l1_bytes=32 << 10,
    l2_bytes=256 << 10,
    gigahertz=1.8,
    bytes_per_nanosecond=8,
    instructions_per_nanosecond=1.5,
    handover_nanoseconds=5000,
    wake_nanoseconds=70_000,
    in_order=True,
)

# The first feature that a CPU has decides. LLVM and Linux use the same names for these.
_BY_X86_FEATURE = {"avx512vbmi": AVX512_VBMI, "avx512bw": AVX512, "avx2": AVX2, "ssse3": SSSE3}
# They spell these differently.
_VNNI = {"avx512vnni", "avxvnni", "avx512_vnni", "avx_vnni"}
_BY_X86_LEVEL = {"x86-64": SSE2, "x86-64-v2": SSSE3, "x86-64-v3": AVX2, "x86-64-v4": AVX512}
# Arm's small cores: LLVM's name, and the part number that Linux reports.
_IN_ORDER_CORES = {
    "cortex-a53": "0xd03",
    "cortex-a35": "0xd04",
    "cortex-a55": "0xd05",
    "cortex-a65": "0xd06",
    "cortex-a65ae": "0xd43",
    "cortex-a510": "0xd46",
    "cortex-a520": "0xd80",
}
# Cores whose speeds differ by less than this count as one kind.
_ALIKE = 1.25


def machine_for(architecture: str, features: Collection[str], core: str = "") -> Machine:
    """The description that suits a CPU. `core` is an Arm core's name or part number."""
    if architecture.startswith(("aarch64", "arm64")):
        small = core in _IN_ORDER_CORES or core in _IN_ORDER_CORES.values()
        return NEON_IN_ORDER if small else NEON
    found = next((each for name, each in _BY_X86_FEATURE.items() if name in features), SSE2)
    if found.byte_dot is ByteDot.PAIRS and _VNNI.intersection(features):
        return replace(found, byte_dot=ByteDot.MIXED)
    return found


@cache
def this_machine() -> Machine:
    """The one that this process runs its kernels on. Finding it imports no compiler."""
    level = os.environ.get("SIMA_KERNELS_CPU", "").strip().lower()
    if level in _BY_X86_LEVEL:
        return _BY_X86_LEVEL[level]
    if platform.machine() in ("aarch64", "arm64"):
        return machine_of(cores.arm_cores() or [cores.Core()])
    return machine_for(platform.machine(), cores.x86_flags())


def portable_unlike(machine: Machine) -> Machine:
    """One whose code runs on any CPU, and shares neither shortcuts nor lanes with this one's."""
    register_bytes = 32 if machine.is_narrow else 16
    return replace(SSE2, name="portable", register_bytes=register_bytes, takes_shortcuts=False)


def machine_of(present: Sequence[cores.Core]) -> Machine:
    """The description of the fastest of some Arm cores, at its own clock."""

    def described(core: cores.Core) -> Machine:
        usual = machine_for("aarch64", (), core.part)
        gain = (core.gigahertz or usual.gigahertz) / usual.gigahertz
        return replace(
            usual,
            gigahertz=core.gigahertz or usual.gigahertz,
            bytes_per_nanosecond=usual.bytes_per_nanosecond * gain,
            instructions_per_nanosecond=usual.instructions_per_nanosecond * gain,
        )

    each = [described(core) for core in present]
    speeds = [core.capacity or own.instructions_per_nanosecond for core, own in zip(present, each)]
    big = [speed for speed in speeds if speed * _ALIKE >= max(speeds)]
    fastest = each[speeds.index(max(speeds))]
    if len(big) == len(speeds):
        return fastest
    # One kernel serves all cores, and only the little ones care about the order of instructions.
    return replace(
        fastest,
        in_order=any(own.in_order for own in each),
        big_cores=len(big),
        little_slowdown=max(speeds) / min(speeds),
    )
