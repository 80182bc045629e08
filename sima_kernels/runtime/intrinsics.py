"""Python functions of int64 words as LLVM IR, through numba, and what numba lacks for them:
raw memory, the stack, atomics and calls by address.

numba's pipeline is run without its own optimiser and JIT, since the IR is compiled once more into
the kernel cache. That shortens a cold start.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_WORD = ir.IntType(64)
_Function = TypeVar("_Function", bound=Callable[..., int])
_functions: list[Any] = []


def _declare(arity: int, emit: Callable[..., Any]) -> Callable[..., int]:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *args)

    typed = types.int64(*[types.int64] * arity), generate
    # numba binds arguments by the typing function's own signature.
    typers = {
        1: lambda context, a: typed,
        2: lambda context, a, b: typed,
        3: lambda context, a, b, c: typed,
        4: lambda context, a, b, c, d: typed,
        5: lambda context, a, b, c, d, e: typed,
    }
    return cast(Callable[..., int], intrinsic(typers[arity]))


def _pointer(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, _WORD.as_pointer()), [index])


def _put(builder: Any, address: Any, index: Any, value: Any) -> Any:
    builder.store_atomic(value, _pointer(builder, address, index), "release", 8)
    return value


def _replace(builder: Any, address: Any, index: Any, expected: Any, value: Any) -> Any:
    pair = builder.cmpxchg(_pointer(builder, address, index), expected, value, "seq_cst")
    return builder.extract_value(pair, 0)


def _c_type(arity: int) -> Any:
    return ir.FunctionType(_WORD, [_WORD] * arity)


# get(address, index): the word there.
get = _declare(2, lambda b, *at: b.load_atomic(_pointer(b, *at), "acquire", 8))
# put(address, index, value): the value.
put = _declare(3, _put)
# add(address, index, amount): the word before it was increased.
add = _declare(3, lambda b, at, k, n: b.atomic_rmw("add", _pointer(b, at, k), n, "seq_cst"))
# replace(address, index, expected, value): the word before; it changes only if it was `expected`.
replace = _declare(4, _replace)
# stack(count): the address of that many words, until the function returns.
stack = _declare(1, lambda b, count: b.ptrtoint(b.alloca(_WORD, count), _WORD))
# call(address, a, b, c, d): a C function of up to four integers or pointers; it ignores the rest.
call = _declare(5, lambda b, at, *args: b.call(b.inttoptr(at, _c_type(4).as_pointer()), args))


def native(function: _Function) -> _Function:
    """Marks a function for `module_source`, and gives what other such functions call it by."""
    _functions.append(function)

    def emit(b: Any, *args: Any) -> Any:
        callee = cgutils.get_or_insert_function(b.module, _c_type(len(args)), function.__name__)
        return b.call(callee, args)

    return cast(_Function, _declare(function.__code__.co_argcount, emit))


def _compiled(function: Any) -> Any:
    """A module that defines the function under its own name, with the C calling convention."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.nrt, flags.error_model = False, "numpy"
    context, arguments = cpu_target.target_context, (types.int64,) * function.__code__.co_argcount
    library = context.codegen().create_library(function.__name__)
    modules: list[Any] = []
    library.add_ir_module = modules.append
    result = compiler.compile_extra(
        cpu_target.typing_context, context, function, arguments, types.int64, flags, {}, library
    )
    (module,) = modules
    wrapper = ir.Function(module, _c_type(len(arguments)), function.__name__)
    builder, inner = (
        ir.IRBuilder(wrapper.append_basic_block()),
        module.get_global(result.fndesc.llvm_func_name),
    )
    _, value = context.call_conv.call_function(builder, inner, types.int64, arguments, wrapper.args)
    builder.ret(value)
    return llvm.parse_assembly(str(module))


def module_source(exported: dict[str, str]) -> str:
    """The IR of every native function. Those in `exported` get that symbol, and the rest none."""
    with global_compiler_lock:
        module, *others = map(_compiled, _functions)
    for other in others:
        module.link_in(other)
    for value in (*module.functions, *module.global_variables):
        if value.name in exported:
            value.name = exported[value.name]
        elif not value.is_declaration:
            value.linkage = "internal"
    return str(module)
