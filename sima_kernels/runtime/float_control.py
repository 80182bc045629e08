"""LLVM IR that runs code in the default floating-point mode, whatever the thread's own is.

Each thread has a control register that can flush tiny numbers to zero or change the rounding:
MXCSR on x86-64, and FPCR on Arm. Reading it is cheap, so it is written only if it differs.
"""

import llvmlite.binding as llvm
from llvmlite import ir

_INT, _WORD, _POINTER = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()
_DEFAULT_FPCR, _DEFAULT_MXCSR = 0, 0x1F80
# These bits only record which exceptions have happened.
_MXCSR_STATUS = 0x3F


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    callee = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(callee, arguments)


def _read(builder: ir.IRBuilder, is_arm: bool) -> ir.Value:
    if is_arm:
        return _call(builder, "llvm.aarch64.get.fpcr", _WORD)
    cell = builder.alloca(_INT)
    _call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), builder.bitcast(cell, _POINTER))
    return builder.zext(builder.load(cell), _WORD)


def _write(builder: ir.IRBuilder, is_arm: bool, mode: ir.Value) -> None:
    if is_arm:
        _call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), mode)
    else:
        cell = builder.alloca(_INT)
        builder.store(builder.trunc(mode, _INT), cell)
        _call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), builder.bitcast(cell, _POINTER))


def _default(is_arm: bool) -> ir.Value:
    return _WORD(_DEFAULT_FPCR if is_arm else _DEFAULT_MXCSR)


def _is_unusual(builder: ir.IRBuilder, is_arm: bool, mode: ir.Value) -> ir.Value:
    controls = mode if is_arm else builder.and_(mode, _WORD(~_MXCSR_STATUS))
    return builder.icmp_unsigned("!=", controls, _default(is_arm))


def enter_default(builder: ir.IRBuilder, is_arm: bool) -> ir.Value:
    """Switch to the default mode, and give the one to `restore`."""
    saved = _read(builder, is_arm)
    with builder.if_then(_is_unusual(builder, is_arm, saved), likely=False):
        _write(builder, is_arm, _default(is_arm))
    return saved


def restore(builder: ir.IRBuilder, is_arm: bool, saved: ir.Value) -> None:
    with builder.if_then(_is_unusual(builder, is_arm, saved), likely=False):
        _write(builder, is_arm, saved)


def wrapped(source: str, inner: str, outer: str, is_arm: bool) -> str:
    """`source`, with its `i32 inner(ptr, ptr, ptr)` hidden behind an `outer` that sets the mode."""
    module, kind = ir.Module(), ir.FunctionType(_INT, [_POINTER] * 3)
    function = ir.Function(module, kind, outer)
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block())
    saved = enter_default(builder, is_arm)
    # LLVM may move arithmetic across a change of mode, but not out of a call.
    status = builder.call(ir.Function(module, kind, inner), function.args, attrs=["noinline"])
    restore(builder, is_arm, saved)
    builder.ret(status)
    linked = llvm.parse_assembly(source)
    linked.link_in(llvm.parse_assembly(str(module)))
    linked.get_function(inner).linkage = "internal"
    return str(linked)
