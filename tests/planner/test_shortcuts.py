"""Every row of the shortcut tables is taken on a named CPU, and changes no bit."""

from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.codegen import arm, x86
from sima_kernels.codegen.host import native
from sima_kernels.codegen.standalone import program_source
from sima_kernels.codegen.target import Target
from sima_kernels.ir import casts, floats
from sima_kernels.ir.floats import multiply_add
from sima_kernels.ir.nest import mapped
from sima_kernels.ir.primitives import Op
from sima_kernels.ops.crop_resize import channel_pairs
from sima_kernels.plan import NaryPlan
from sima_kernels.spec.dtypes import FLOAT4
from tests.harness import spec
from tests.planner.plans import traced
from tests.planner.running import run_source
from tests.reference import assert_same_bits

COUNT = 4096
# The least CPU that has each feature.
CPUS = {"sse2": "x86-64", "ssse3": "x86-64-v2", "avx512bw": "x86-64-v4"}
CPUS |= dict.fromkeys(["avx2", "f16c", "fma", "avx2+fma"], "x86-64-v3")
CPUS |= {"avx512vbmi": "icelake-server"}
CPUS |= {"avx512vnni": "cascadelake", "avxvnni": "alderlake", "dotprod": "cortex-a65"}
CPUS |= {"neon": "cortex-a76", arm.IN_ORDER: "cortex-a65"}
ARM_FEATURES = ("neon", "dotprod", arm.IN_ORDER)


def primitive(function, inputs):
    """A plan for what no public function computes by itself."""

    class Plan(NaryPlan):
        op: Literal["primitive"] = "primitive"

        def lower(self, *nests):
            return [mapped(function, *nests)]

    return Plan(inputs=inputs)


def vectors(dtype, count=1):
    return (spec((COUNT,), dtype),) * count


def reals(function, count=1):
    return traced(function, *vectors("float32", count))


def byte_product(first):
    def product(a, b):
        return sk.dot(a.reshape(64, 64)[:4], b.reshape(64, 64))

    return traced(product, *vectors(first), *vectors("int8"))


SHUFFLED = np.arange(COUNT) ^ np.arange(COUNT) // 16 % 8
USERS = {
    Op.FROM_HALF: lambda: traced(lambda x: sk.cast(x, "float32"), *vectors("float16")),
    Op.TO_HALF: lambda: reals(lambda x: sk.cast(x, "float16")),
    Op.MULTIPLY_ADD: lambda: primitive(multiply_add, vectors("float32", 3)),
    Op.WHOLE_QUOTIENT: lambda: reals(lambda x: sk.dynamic_quantize(sk.where(abs(x) < 9, x, 0))[0]),
    Op.PRODUCT_ERROR: lambda: traced(lambda x, y: abs(x) ** y, *vectors("float64", 2)),
    Op.NEAREST_WHOLE: lambda: reals(np.rint),
    Op.FLOOR: lambda: reals(lambda x: np.floor(x) + np.ceil(x.astype("float64"))),
    Op.SCALE: lambda: reals(np.exp),
    Op.MUL: lambda: traced(np.multiply, *vectors("int64", 2)),
    Op.SHL: lambda: traced(lambda x: x << 33, *vectors("int64")),
    Op.MAXIMUM: lambda: reals(np.maximum, 2),
    Op.MINIMUM: lambda: reals(np.minimum, 2),
    Op.AT_LEAST: lambda: primitive(lambda x: x.at_least(3), vectors("float32")),
    Op.AT_MOST: lambda: primitive(lambda x: x.at_most(3), vectors("float32")),
    Op.TO_INT8: lambda: traced(lambda x: sk.cast(x >> 22, "int8"), *vectors("int32")),
    Op.TO_UINT8: lambda: traced(lambda x: sk.cast(x >> 22, "uint8"), *vectors("int32")),
    Op.TO_BFLOAT16: lambda: reals(lambda x: sk.cast(x, "bfloat16")),
    Op.CENTRED: lambda: traced(lambda q: sk.dequantize(q, 0.02, 3), *vectors("int8")),
    Op.NEAREST_CODE: lambda: reals(lambda x: sk.quantize(x, multiplier=3, zero_point=5)),
    Op.QUOTIENT_CODE: lambda: reals(lambda x: sk.quantize(x, 0.3, 5)),
    Op.BLOCK_QUOTIENT_CODE: lambda: reals(
        lambda x: sk.quantize(x[:128].reshape(4, 32), np.float32([0.3, 0.5, 2, 7]), 5, axis=0)
    ),
    Op.DEINTERLEAVE: lambda: traced(lambda x: x.reshape(-1, 4).T, *vectors("uint8")),
    Op.INTERLEAVE: lambda: traced(lambda x: x.reshape(4, -1).T, *vectors("uint8")),
    Op.WORD: lambda: byte_product("int8"),
    Op.SIGNED_DOT: lambda: byte_product("int8"),
    Op.MIXED_DOT: lambda: byte_product("uint8"),
    Op.FROM_FLOAT4: lambda: primitive(
        lambda x: floats.decode(casts.from_low_bits(x, FLOAT4)), vectors("uint8")
    ),
    Op.HIGH_PRODUCT: lambda: primitive(
        lambda a, b: casts.high_product(a | 1, b), vectors("int16", 2)
    ),
    Op.SHORT_TO_UINT8: lambda: traced(lambda x: sk.cast(x >> 6, "uint8"), *vectors("int16")),
    Op.HIGH_HALF: lambda: primitive(casts.high_half, vectors("int32")),
    Op.ROUNDED_SHIFT: lambda: primitive(lambda x: casts.rounded_shift(x, 4), vectors("int16")),
    Op.PAIR_OF_BYTES: lambda: primitive(casts.pair, vectors("uint8", 2)),
    Op.PAIR_OF_TOPS: lambda: primitive(casts.pair_of_tops, vectors("int32", 2)),
    Op.SHIFTED_TO_SHORT: lambda: primitive(
        lambda x: casts.shifted_to_short(x >> 12, 4), vectors("int32")
    ),
    Op.SELECT: lambda: traced(
        lambda x, y, z: sk.where(x < y, x | y, x) + sk.cast(sk.where(z > 0, z, 0), "int32"),
        *vectors("int32", 2),
        *vectors("float32"),
    ),
    Op.PAIR_DOT: lambda: primitive(casts.pair_dot, vectors("int32", 2)),
    Op.UPPER_PRODUCT: lambda: traced(lambda x, y: x // y[7], *vectors("uint16", 2)),
    Op.WIDE_UPPER_PRODUCT: lambda: traced(lambda x, y: x // (y[7] >> 20), *vectors("uint32", 2)),
    Op.BYTE_QUOTIENT: lambda: traced(lambda x, y: x // (y[7] % 9 + 2), *vectors("uint8", 2)),
    Op.WORD_DOT: lambda: traced(
        lambda x: sk.resize(x, (16, 9), method="cubic_antialias"), spec((16, COUNT // 16), "uint8")
    ),
    Op.SUM_BY_FMA: lambda: reals(lambda x: x.reshape(4, -1).sum(0)),
    Op.PAIRWISE: lambda: traced(lambda x: x.reshape(64, -1).max(1), *vectors("int8")),
    Op.TOP_DOT: lambda: user_of(Op.WORD_DOT),
    Op.NEIGHBOUR_SUM: lambda: traced(lambda x: sk.resize(x, (2, 16)), spec((4, 32, 3), "uint8")),
    Op.PICKED_PAIR: lambda: primitive(lambda x: channel_pairs(x, 3)[2], vectors("uint64")),
    Op.FROM_END: lambda: traced(lambda x, i: sk.take(x, i, 0), *vectors("int8", 2)),
    Op.MASKED_STORE: lambda: traced(
        lambda x: sk.pad(x.reshape(-1, 8)[:, :5], [(0, 0), (1, 1)]), *vectors("float32")
    ),
    Op.JOINED_LOADS: lambda: traced(
        lambda x, boxes: sk.crop_resize(x, boxes, (1, 32)),
        spec((32, 128), "uint8"),
        spec((COUNT // 4, 4), "int8"),
    ),
    Op.PERMUTE: lambda: traced(lambda x: sk.take(x, SHUFFLED, 0), *vectors("uint8")),
    Op.LOOKUP: lambda: traced(
        lambda q: sk.quantize(np.tanh(sk.dequantize(q, 0.02)), 0.01), *vectors("int8")
    ),
}
# What each row writes in the IR. It is listed by hand, so that a row that goes missing is noticed.
ROWS = {
    (Op.FROM_HALF, "f16c"): "x half>",
    (Op.TO_HALF, "f16c"): "x half>",
    (Op.MULTIPLY_ADD, "fma"): "llvm.fma",
    (Op.NEAREST_WHOLE, "avx2"): "llvm.roundeven",
    (Op.FLOOR, "avx2"): "llvm.floor",
    (Op.PRODUCT_ERROR, "fma"): "llvm.fma",
    (Op.WHOLE_QUOTIENT, "fma"): "llvm.fma",
    (Op.SUM_BY_FMA, "fma"): "llvm.fma",
    (Op.SCALE, "avx512bw"): "scalef",
    (Op.MUL, "avx512bw"): "fence",
    (Op.SHL, "avx512bw"): "fence",
    (Op.MAXIMUM, "avx512bw"): "mask.range",
    (Op.MINIMUM, "avx512bw"): "mask.range",
    (Op.TO_INT8, "avx512bw"): "packsswb",
    (Op.TO_UINT8, "avx512bw"): "packuswb",
    (Op.TO_INT8, "avx2"): "avx2.packsswb",
    (Op.TO_UINT8, "avx2"): "avx2.packuswb",
    (Op.SHIFTED_TO_SHORT, "avx512bw"): " = sub <",
    (Op.SHIFTED_TO_SHORT, "sse2"): "llvm.smin",
    (Op.PAIR_OF_TOPS, "sse2"): "x i16>",
    (Op.PAIR_OF_TOPS, "neon"): "x i16>",
    (Op.QUOTIENT_CODE, "avx512bw"): "llvm.fma",
    (Op.QUOTIENT_CODE, "avx2+fma"): "cvt.ps2dq",
    (Op.SHORT_TO_UINT8, "avx512bw"): "packuswb",
    (Op.INTERLEAVE, "avx2"): "store <128 x i8>",
    (Op.MASKED_STORE, "avx512bw"): "masked.store",
    (Op.JOINED_LOADS, "avx512bw"): "select <8 x i1>",
    (Op.TOP_DOT, "avx512bw"): "avx512.pmaddubs",
    (Op.TOP_DOT, "avx2"): "avx2.pmadd.ub",
    (Op.PICKED_PAIR, "avx512vbmi"): ".qi.512",
    (Op.HIGH_HALF, "avx512bw"): "vpermi2var.hi",
    (Op.PAIR_OF_BYTES, "avx512vbmi"): ".qi.512",
    (Op.SELECT, "avx512bw"): "arithmetic.fence",
    (Op.FROM_END, "sse2"): "!unpredictable",
    (Op.ROUNDED_SHIFT, "avx512bw"): "avx512.pmul.hr",
    (Op.ROUNDED_SHIFT, "avx2"): "avx2.pmul.hr",
    (Op.ROUNDED_SHIFT, "ssse3"): "ssse3.pmul.hr",
    (Op.PAIR_DOT, "avx512bw"): "avx512.pmaddw",
    (Op.PAIR_DOT, "avx2"): "avx2.pmadd",
    (Op.PAIR_DOT, "sse2"): "sse2.pmadd",
    (Op.UPPER_PRODUCT, "avx512bw"): "avx512.pmulhu",
    (Op.UPPER_PRODUCT, "avx2"): "avx2.pmulhu",
    (Op.UPPER_PRODUCT, "sse2"): "sse2.pmulhu",
    (Op.WIDE_UPPER_PRODUCT, "sse2"): "shufflevector",
    (Op.BYTE_QUOTIENT, "avx512bw"): " = or <",
    (Op.BYTE_QUOTIENT, "avx2"): " = or <",
    (Op.BYTE_QUOTIENT, "sse2"): " = or <",
    (Op.WORD_DOT, "avx512vnni"): "vpdpbusd.512",
    (Op.WORD_DOT, "avxvnni"): "vpdpbusd.256",
    (Op.WORD, "sse2"): "shufflevector",
    (Op.SIGNED_DOT, "avx512vnni"): "vpdpbusd.512",
    (Op.SIGNED_DOT, "avxvnni"): "vpdpbusd.256",
    (Op.MIXED_DOT, "avx512vnni"): "vpdpbusd.512",
    (Op.MIXED_DOT, "avxvnni"): "vpdpbusd.256",
    (Op.SIGNED_DOT, "avx2"): "ashr <",
    (Op.QUOTIENT_CODE, "fma"): "llvm.fma",
    (Op.FROM_FLOAT4, "avx512bw"): "permvar.si",
    (Op.FROM_FLOAT4, "avx2"): "avx2.permd",
    (Op.PERMUTE, "avx512vbmi"): ".qi.512",
    (Op.PERMUTE, "avx512bw"): "avx512.pshuf",
    (Op.PERMUTE, "avx2"): "avx2.pshuf",
    (Op.PERMUTE, "ssse3"): "ssse3.pshuf",
    (Op.LOOKUP, "avx512vbmi"): "vpermi2var.qi",
    (Op.LOOKUP, "avx512bw"): "avx512.pshuf",
    (Op.LOOKUP, "avx2"): "avx2.pshuf",
    (Op.LOOKUP, "ssse3"): "ssse3.pshuf",
    (Op.FROM_HALF, "neon"): "x half>",
    (Op.TO_HALF, "neon"): "x half>",
    (Op.MULTIPLY_ADD, "neon"): "llvm.fma",
    (Op.NEAREST_WHOLE, "neon"): "llvm.roundeven",
    (Op.FLOOR, "neon"): "llvm.floor",
    (Op.PRODUCT_ERROR, "neon"): "llvm.fma",
    (Op.WHOLE_QUOTIENT, "neon"): "llvm.fma",
    (Op.AT_LEAST, "neon"): "llvm.maximumnum",
    (Op.AT_MOST, "neon"): "llvm.minimumnum",
    (Op.SELECT, "neon"): "arithmetic.fence",
    (Op.MAXIMUM, "neon"): "llvm.maximum",
    (Op.MINIMUM, "neon"): "llvm.minimum",
    (Op.TO_BFLOAT16, "neon"): "usub.sat",
    (Op.CENTRED, "neon"): "fadd",
    (Op.NEAREST_CODE, "neon"): "llvm.minimum",
    (Op.QUOTIENT_CODE, "neon"): "llvm.fma",
    (Op.BLOCK_QUOTIENT_CODE, "neon"): "llvm.fma",
    (Op.TO_INT8, "neon"): "neon.sqxtn",
    (Op.TO_UINT8, "neon"): "neon.sqxtun",
    (Op.DEINTERLEAVE, "neon"): "neon.ld4",
    (Op.INTERLEAVE, "neon"): "neon.st4",
    (Op.WORD, "neon"): "shufflevector",
    (Op.SIGNED_DOT, "dotprod"): "neon.sdot",
    (Op.MIXED_DOT, "dotprod"): "neon.sdot",
    (Op.FROM_FLOAT4, "neon"): "neon.tbl1",
    (Op.NEIGHBOUR_SUM, "neon"): "neon.uaddlp",
    (Op.HIGH_PRODUCT, "neon"): "neon.sqdmulh",
    (Op.ROUNDED_SHIFT, "neon"): "neon.srshl",
    (Op.SHORT_TO_UINT8, "neon"): "neon.sqxtun",
    (Op.PAIRWISE, "neon"): "neon.smaxp",
    (Op.PAIR_DOT, "neon"): "neon.addp",
    (Op.WORD_DOT, "dotprod"): "neon.sdot",
    (Op.PERMUTE, "neon"): "neon.tbl",
    (Op.LOOKUP, "neon"): "neon.tbl4",
    (Op.LOOKUP, arm.IN_ORDER): "neon.tbx4",
    (Op.CENTRED, arm.IN_ORDER): "fptosi",
    (Op.FROM_FLOAT4, arm.IN_ORDER): "x half>",
}


@dataclass(frozen=True)
class Lacking(Target):
    """A CPU that computes one primitive in the portable way."""

    op: Op = field(kw_only=True)

    def shortcut(self, op, scalar, lanes):
        return None if op is self.op else super().shortcut(op, scalar, lanes)


@cache
def cpu_with(feature):
    return Target(f"{'aarch64' if feature in ARM_FEATURES else 'x86_64'}-linux-gnu", CPUS[feature])


@cache
def user_of(op):
    return USERS[op]()


@cache
def with_and_without(op, feature):
    """The program, and its IR with the primitive's shortcuts and without."""
    target = cpu_with(feature)
    program = user_of(op).program_for(target.machine)
    portable = Lacking(target.triple, target.cpu, op=op)
    return program, *(program_source(program, "run", each) for each in (target, portable))


def any_values(dtype, seed):
    """Any bits. Among floats, half are ordinary, and every special value meets every other."""
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 256, COUNT * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    if values.dtype.kind == "f":
        special = np.array([0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 1e-40]).astype(dtype)
        values[::2] = rng.normal(0, 30, COUNT // 2)
        values[:512] = special[np.arange(512) // 8**seed % 8]
    return values


def runs_here(feature):
    present = native().features.split(",")
    has_all = all(f"+{name}" in present for name in feature.split("+"))
    return native().is_arm if feature == "neon" else has_all


def row_name(value):
    return getattr(value, "name", value)


def test_every_row_is_listed():
    assert {(row.op, row.feature) for row in x86.SHORTCUTS + arm.SHORTCUTS} == set(ROWS)


@pytest.mark.parametrize(("op", "feature"), ROWS, ids=row_name)
def test_a_shortcut_is_taken(op, feature):
    _, short, portable = with_and_without(op, feature)
    assert short.count(ROWS[op, feature]) > portable.count(ROWS[op, feature])
    if not runs_here(feature):  # Nothing else would notice IR that LLVM refuses.
        assert cpu_with(feature).object_code(short)


@pytest.mark.parametrize(("op", "feature"), [r for r in ROWS if runs_here(r[1])], ids=row_name)
def test_a_shortcut_changes_no_bit(op, feature):
    program, short, portable = with_and_without(op, feature)
    inputs = [any_values(x.dtype, seed).reshape(x.shape) for seed, x in enumerate(program.inputs)]
    assert_same_bits(run_source(program, short, *inputs), run_source(program, portable, *inputs))


def hard_multiply_adds():
    """Sums that a float64 would round onto a tie of float32, true ties, and subnormal results."""
    rng = np.random.default_rng(0)

    def scaled(values, low, high):
        signs = rng.choice([-1, 1], COUNT // 4)
        return np.ldexp(values * signs, rng.integers(low, high, COUNT // 4))

    def whole(bits):
        return rng.integers(1 << (bits - 1), 1 << bits, COUNT // 4) | 1

    one, small = np.ones(COUNT // 4), rng.integers(1, 200, COUNT // 4) * 2.0**-23
    groups = [
        # The product has 25 or 26 bits, and the addend is far too small for a float64 to keep.
        (whole(13), whole(13), scaled(one, -90, -30) * rng.integers(0, 2, COUNT // 4)),
        # The product falls short of half of the addend's last place by a hair.
        (scaled(1 + small, -1, 0), 1 - small, scaled(whole(24), 0, 1)),
        (scaled(1 + small, -75, -74), (1 - small) * 2.0**-75, scaled(whole(20), -149, -148)),
        (scaled(whole(24), -100, -85), scaled(whole(24), -100, -85), scaled(whole(9), -149, -140)),
    ]
    return [np.concatenate(column).astype(np.float32) for column in zip(*groups)]


def rounded_once(a, b, c):
    """By whole numbers of the least product of two float32 values."""
    unit = 2 * 149
    exact = int(float(a) * 2**149) * int(float(b) * 2**149) + int(float(c) * 2**unit)
    dropped = max(abs(exact).bit_length() - 24, 149)
    kept, rest = divmod(abs(exact), 1 << dropped)
    kept += 2 * rest + (kept & 1) > 1 << dropped
    return np.copysign(kept * 2.0 ** (dropped - unit), float(exact))


def test_multiply_add_rounds_once_with_the_instruction_and_without():
    inputs = hard_multiply_adds()
    expected = np.array([*map(rounded_once, *inputs)], np.float32)
    twice = (inputs[0].astype(np.float64) * inputs[1] + inputs[2]).astype(np.float32)
    assert (twice != expected).sum() > COUNT // 8
    feature = "neon" if native().is_arm else "fma"
    program, short, portable = with_and_without(Op.MULTIPLY_ADD, feature)
    for source in (short, portable) if runs_here(feature) else (portable,):
        assert_same_bits(run_source(program, source, *inputs), expected)


def test_neon_loads_every_other_float_by_whole_registers():
    target = cpu_with("neon")
    program = reals(lambda x: x[::2]).program_for(target.machine)
    assert "load <1 x i32>" not in program_source(program, "run", target)
