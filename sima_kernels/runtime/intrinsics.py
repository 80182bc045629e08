"""What numba lacks for the executor: raw words, the stack, atomics and calls by address.

Addresses are int64 throughout.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_WORD = ir.IntType(64)
_INT = types.int64


def _pointer(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, _WORD.as_pointer()), [index])


def _declare(name: str, arity: int, emit: Any) -> Callable[..., int]:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *args)

    typers = {
        1: lambda context, a: (_INT(_INT), generate),
        2: lambda context, a, b: (_INT(_INT, _INT), generate),
        3: lambda context, a, b, c: (_INT(_INT, _INT, _INT), generate),
        4: lambda context, a, b, c, d: (_INT(*[_INT] * 4), generate),
        5: lambda context, a, b, c, d, e: (_INT(*[_INT] * 5), generate),
    }
    typers[arity].__name__ = name
    declared: Callable[..., int] = intrinsic(typers[arity])
    return declared


def _put(builder: Any, address: Any, index: Any, value: Any) -> Any:
    builder.store_atomic(value, _pointer(builder, address, index), "release", 8)
    return value


def _replace(builder: Any, address: Any, index: Any, expected: Any, value: Any) -> Any:
    pair = builder.cmpxchg(_pointer(builder, address, index), expected, value, "seq_cst")
    return builder.extract_value(pair, 0)


def _call(builder: Any, address: Any, *args: Any) -> Any:
    function = ir.FunctionType(_WORD, [_WORD] * len(args))
    return builder.call(builder.inttoptr(address, function.as_pointer()), args)


# get(address, index): the word there.
get = _declare("get", 2, lambda b, *at: b.load_atomic(_pointer(b, *at), "acquire", 8))
# put(address, index, value)
put = _declare("put", 3, _put)
# add(address, index, amount): the word before it was increased.
add = _declare("add", 3, lambda b, at, k, n: b.atomic_rmw("add", _pointer(b, at, k), n, "seq_cst"))
# replace(address, index, expected, value): the word before; it changes only if it was `expected`.
replace = _declare("replace", 4, _replace)
# stack(count): the address of that many words, until the function returns.
stack = _declare("stack", 1, lambda b, count: b.ptrtoint(b.alloca(_WORD, count), _WORD))
# call(address, a, b, c, d): a C function of up to four integers or pointers; it ignores the rest.
call = _declare("call", 5, _call)
