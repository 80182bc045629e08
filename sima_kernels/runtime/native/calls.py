"""Builtins that also make a call's results, since in Python that takes longer than a small kernel.

Each has CPython's METH_FASTCALL signature, and a Python object is its address.
"""

from ctypes import c_int

from sima_kernels.runtime import numpy_api
from sima_kernels.runtime.native.compiler import c_function, native
from sima_kernels.runtime.native.intrinsics import stack_words, words_at
from sima_kernels.runtime.native.launch import (
    array_at,
    binding_at,
    clear_error,
    program_at,
    run_bound,
    run_program,
    signature_at,
)
from sima_kernels.runtime.native.workers import pool_at
from sima_kernels.runtime.structs import C_CONTIGUOUS, WRITEABLE, PyArrayObject

# A staged call on so few rows takes less time than handing the GIL over is worth.
HOLDS_GIL_ROWS = 100

numpy_api.declare()
# Of a type, a dtype, a rank, a shape, strides, data and flags. It keeps the dtype's reference.
new_array = c_function("PyArray_NewFromDescr", int, int, int, c_int, int, int, int, c_int, int)
set_base = c_function("PyArray_SetBaseObject", c_int, int, int)
hold, drop = c_function("Py_IncRef", None, int), c_function("Py_DecRef", None, int)
new_tuple, new_cell = c_function("PyTuple_New", int, int), c_function("PyCell_New", int, int)
size_of = c_function("PyTuple_Size", int, int)
item_of = c_function("PyTuple_GetItem", int, int, int)
set_item = c_function("PyTuple_SetItem", c_int, int, int, int)
as_int = c_function("PyLong_AsLongLong", int, int)
build_value = c_function("Py_BuildValue", int, int)
copy = c_function("memmove", int, int, int, int)


@native
def declined() -> int:
    """None, after which Python makes the call again and reports what is wrong."""
    clear_error()
    empty_format = stack_words(1)
    words_at(empty_format)[0] = 0
    return build_value(empty_format)


@native
def call(pool_array: PyArrayObject, objects: int, object_count: int) -> int:
    """`call(binding, fixed, tree, inputs, out)`: the results, or None unless all went well.

    `inputs` and then `fixed` are tuples of the inputs. If `tree` is a tuple, so are the results.
    They are `out`, or where the binding allocates, new arrays like those that it was made with.
    """
    given = words_at(objects)
    binding = binding_at(array_at(given[0], 0).data, 0)
    fixed, inputs = given[1], given[3]
    out: int = given[4]
    tuple_type = array_at(fixed, 0).type
    is_several = array_at(given[2], 0).type == tuple_type
    passed, first = size_of(inputs), program_at(binding.program, 0).input_count
    count = binding.count - first
    if passed < 0 or passed + size_of(fixed) != first or count < 1:
        return declined()
    arguments = stack_words(binding.count)
    k = 0
    while k < first:
        words_at(arguments)[k] = item_of(inputs, k) if k < passed else item_of(fixed, k - passed)
        k += 1

    if binding.allocates:
        out = new_tuple(count) if is_several else 0
        if is_several and out == 0:
            return declined()
    elif is_several and (array_at(out, 0).type != tuple_type or size_of(out) != count):
        return declined()
    else:
        hold(out)
    while k < binding.count:
        if binding.allocates:
            known = signature_at(binding.signatures, k)
            hold(known.dtype)
            result = new_array(known.type, known.dtype, known.rank, known.shape, 0, 0, 0, 0)
            if result == 0:
                break
            if is_several:
                set_item(out, k - first, result)
            else:
                out = result
        words_at(arguments)[k] = item_of(out, k - first) if is_several else out
        k += 1
    if k == binding.count and run_bound(pool_array, binding, arguments, k) == 0:
        return out
    drop(out)
    return declined()


@native
def view_of_rows(whole: int, rows: int) -> int:
    array = array_at(whole, 0)
    shape = stack_words(array.rank)
    copy(shape, array.shape, 8 * array.rank)
    words_at(shape)[0] = rows
    hold(array.dtype)
    flags = array.flags & WRITEABLE
    view = new_array(
        array.type, array.dtype, array.rank, shape, array.strides, array.data, flags, 0
    )
    cell = new_cell(whole) if view else 0
    if cell == 0 or set_base(view, cell) != 0:
        drop(view)
        return 0
    return view


@native
def leading_rows(pool_array: PyArrayObject, objects: int, object_count: int) -> int:
    """`leading_rows(whole, rows)`: `whole[:rows]`, whose base is a cell that holds `whole`."""
    return view_of_rows(words_at(objects)[0], as_int(words_at(objects)[1]))


@native
def call_staged(pool_array: PyArrayObject, objects: int, object_count: int) -> int:
    """`call_staged(binding, buffers, *inputs)`, for inputs with any one number of rows.

    `buffers` are the program's arguments: that number, a vector or matrix with room for each input,
    and int64 results, no more than the rows, whose last element says how many. It gives those as
    `leading_rows` of a new array, or None unless each input is dense and is like its buffer.
    An input is copied only if its buffer is writeable. The program must read no other past its end.
    """
    program = program_at(binding_at(array_at(words_at(objects)[0], 0).data, 0).program, 0)
    buffers, bases = words_at(objects)[1], stack_words(object_count + 2)
    rows, k = 0, 1
    while k < object_count - 1:
        source, buffer = array_at(words_at(objects)[k + 1], 0), array_at(item_of(buffers, k), 0)
        if source.type != buffer.type or source.dtype != buffer.dtype:
            return declined()
        if source.rank != buffer.rank or source.flags & C_CONTIGUOUS == 0:
            return declined()
        shape, most = words_at(source.shape), words_at(buffer.shape)
        rows = shape[0] if k == 1 else rows
        if shape[0] != rows or rows > most[0] or (source.rank > 1 and shape[1] != most[1]):
            return declined()
        words_at(bases)[k] = source.data
        if buffer.flags & WRITEABLE:
            words_at(bases)[k] = copy(buffer.data, source.data, rows * words_at(buffer.strides)[0])
        k += 1
    found, room = array_at(item_of(buffers, k), 0), stack_words(1)
    words_at(bases)[0], words_at(bases)[k] = array_at(item_of(buffers, 0), 0).data, found.data
    words_at(words_at(bases)[0])[0] = rows
    pool = pool_at(pool_array.data, 0)
    if run_program(pool, program, bases, object_count, rows <= HOLDS_GIL_ROWS) != 0:
        return declined()

    last = words_at(found.shape)[0] - 1
    count, words_at(room)[0] = words_at(found.data)[last], rows if rows < last else last
    hold(found.dtype)
    whole = new_array(found.type, found.dtype, 1, room, 0, 0, 0, 0)
    if whole == 0:
        return 0
    copy(array_at(whole, 0).data, found.data, 8 * count)
    result = view_of_rows(whole, count)
    drop(whole)
    return result
