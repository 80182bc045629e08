"""What numba lacks for native functions: pointers, the stack, atomics and calls by address.

Each intrinsic takes the types of its arguments, and gives a signature and a function that emits IR.
"""

import ctypes
import platform
from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sima_kernels.runtime import float_control
from sima_kernels.runtime.native.compiler import numba_type
from sima_kernels.runtime.structs import ITEMS_OFFSET, LENGTH_OFFSET

_Struct = TypeVar("_Struct", bound=ctypes.Structure)
_WORD = ir.IntType(64)
_POINTER = _WORD.as_pointer()
_IS_ARM = platform.machine() in ("aarch64", "arm64")
int64 = types.int64


def _emitting(signature: Any, emit: Callable[..., Any]) -> Any:
    """`emit(builder, *arguments)` gives the result's IR."""
    return signature, lambda context, builder, signature, arguments: emit(builder, *arguments)


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    # With literals preferred, the name of a field is known while compiling.
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(definition))


def array_of(struct: type[_Struct]) -> Callable[[int, int], _Struct]:
    """`at(address, index)`: one of the structs that lie in a row from an address."""
    record = numba_type(struct)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        address, index = arguments
        start = builder.add(address, builder.mul(index, _WORD(ctypes.sizeof(struct))))
        return builder.inttoptr(start, context.get_value_type(record))

    return _intrinsic(lambda context, address, index: (record(int64, int64), generate))


@_intrinsic
def words_at(context: Any, address: Any) -> Any:
    """A pointer that can be indexed."""
    return _emitting(types.CPointer(int64)(int64), lambda b, at: b.inttoptr(at, _POINTER))


def _word_of(builder: ir.IRBuilder, address: Any, offset: int, index: Any) -> Any:
    words = builder.inttoptr(builder.add(address, _WORD(offset)), _POINTER)
    return builder.load(builder.gep(words, [index]))


@_intrinsic
def size_of(context: Any, items: Any) -> Any:
    """The length of a tuple or list, without a check that it is one."""
    return _emitting(int64(int64), lambda b, at: _word_of(b, at, LENGTH_OFFSET, _WORD(0)))


@_intrinsic
def item_of(context: Any, items: Any, index: Any) -> Any:
    """A borrowed reference to an item of a tuple, without any check."""
    return _emitting(int64(int64, int64), lambda b, at, k: _word_of(b, at, ITEMS_OFFSET, k))


@_intrinsic
def stack_words(context: Any, count: Any) -> Any:
    """The address of this many words, which last until the function returns."""
    return _emitting(int64(int64), lambda b, count: b.ptrtoint(b.alloca(_WORD, count), _WORD))


def _on_field(record: Any, field: Any, operands: int, emit: Callable[..., Any]) -> Any:
    """An operation `emit(builder, pointer, *operands)` on the word that a literal string names."""

    def on_pointer(builder: ir.IRBuilder, struct: Any, name: Any, *values: Any) -> Any:
        offset = _WORD(record.offset(field.literal_value))
        address = builder.add(builder.ptrtoint(struct, _WORD), offset)
        return emit(builder, builder.inttoptr(address, _POINTER), *values)

    return _emitting(int64(record, field, *[int64] * operands), on_pointer)


@_intrinsic
def load_acquire(context: Any, record: Any, field: Any) -> Any:
    return _on_field(record, field, 0, lambda b, pointer: b.load_atomic(pointer, "acquire", 8))


@_intrinsic
def store_release(context: Any, record: Any, field: Any, value: Any) -> Any:
    def emit(builder: ir.IRBuilder, pointer: Any, value: Any) -> Any:
        builder.store_atomic(value, pointer, "release", 8)
        return value

    return _on_field(record, field, 1, emit)


@_intrinsic
def fetch_add(context: Any, record: Any, field: Any, amount: Any) -> Any:
    """Adds atomically, and gives the value before."""
    return _on_field(record, field, 1, lambda b, at, n: b.atomic_rmw("add", at, n, "seq_cst"))


@_intrinsic
def compare_and_swap(context: Any, record: Any, field: Any, expected: Any, value: Any) -> Any:
    """Stores atomically if the field is as expected. Either way, gives the value before."""
    return _on_field(
        record, field, 2, lambda b, *operands: b.extract_value(b.cmpxchg(*operands, "seq_cst"), 0)
    )


@_intrinsic
def call_kernel(
    context: Any, kernel: Any, bases: Any, arguments: Any, first: Any, end: Any, scratch: Any
) -> Any:
    """Runs the tasks `first` to `end` of the kernel at an address, and gives its status."""
    kind = ir.FunctionType(_WORD, [_POINTER, _POINTER, _WORD, _WORD, _POINTER])

    def emit(b: ir.IRBuilder, kernel: Any, *words: Any) -> Any:
        typed = [b.inttoptr(x, to) if to is _POINTER else x for x, to in zip(words, kind.args)]
        return b.call(b.inttoptr(kernel, kind.as_pointer()), typed)

    return _emitting(int64(*[int64] * 6), emit)


@_intrinsic
def enter_default_float_mode(context: Any) -> Any:
    return _emitting(int64(), lambda builder: float_control.enter_default(builder, _IS_ARM))


@_intrinsic
def restore_float_mode(context: Any, saved: Any) -> Any:
    def emit(builder: ir.IRBuilder, saved: Any) -> Any:
        float_control.restore(builder, _IS_ARM, saved)
        return saved

    return _emitting(int64(int64), emit)
