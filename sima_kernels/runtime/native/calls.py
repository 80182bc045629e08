"""Builtins that do all of a repeated call, since in Python that takes longer than a small kernel.

Each has CPython's METH_FASTCALL signature, and a Python object is its address.
"""

import sys
from ctypes import c_int

from sima_kernels.runtime.native.compiler import c_function, native
from sima_kernels.runtime.native.intrinsics import (
    compare_and_swap,
    item_of,
    size_of,
    stack_words,
    store_release,
    words_at,
)
from sima_kernels.runtime.native.launch import (
    VIEW_WORDS,
    array_at,
    binding_at,
    clear_error,
    data_of,
    program_at,
    run_bound,
    run_program,
    signature_at,
    view_at,
)
from sima_kernels.runtime.native.results import (
    copy,
    drop,
    hold,
    new_array,
    new_output,
    packed,
    unpack,
    view_of_rows,
    whole_of,
)
from sima_kernels.runtime.native.workers import pool_at
from sima_kernels.runtime.structs import (
    C_CONTIGUOUS,
    FLOAT_OFFSET,
    MAX_OPTION_ITEMS,
    WRITEABLE,
    Binding,
    Pool,
    PyArrayObject,
    RecentCall,
)

# A staged call on so few rows takes less time than handing the GIL over is worth.
HOLDS_GIL_ROWS = 100
EQUAL = 2  # Py_EQ
OPTIONS, KINDS, TAKES_OUT, FORM, IS_CURRENT, CALL = range(len(RecentCall._fields))

compare = c_function("PyObject_RichCompareBool", c_int, int, int, c_int)
as_int = c_function("PyLong_AsLongLong", int, int)
# Python 3.10 exports only the form with a dict, which without keywords does the same.
_VECTORCALL = "PyObject_Vectorcall" if sys.version_info >= (3, 11) else "PyObject_VectorcallDict"
call_object = c_function(_VECTORCALL, int, int, int, int, int)
list_size = c_function("PyList_Size", int, int)
list_item = c_function("PyList_GetItem", int, int, int)


@native
def declined(pool: Pool) -> int:
    """None, after which Python makes the call again and reports what is wrong."""
    clear_error()
    hold(pool.none)
    none: int = pool.none
    return none


@native
def take_outputs(pool: Pool, binding: Binding, arguments: int, first: int, given: int) -> int:
    """Makes the `arguments` from `first` on new references, and gives where it had to stop.

    Those before `given` come from `out`. The others are new arrays, like the binding's own.
    """
    k = first
    while k < binding.count:
        known = signature_at(binding.signatures, k)
        if k >= given:
            output = new_output(pool, known)
        elif known.varies:
            output = whole_of(pool, words_at(arguments)[k], known.type)
        else:
            output = words_at(arguments)[k]
            hold(output)
        if output == 0:
            break
        words_at(arguments)[k] = output
        k += 1
    return k


@native
def cut_outputs(binding: Binding, arguments: int, first: int) -> int:
    """Replaces each output that varies by its leading rows. Gives 0 if memory runs out."""
    k, last = first, binding.count - 1
    counts = words_at(array_at(words_at(arguments)[last], 0).data)
    while k < last:
        if signature_at(binding.signatures, k).varies:
            whole = words_at(arguments)[k]
            words_at(arguments)[k] = view = view_of_rows(whole, counts[k - first])
            drop(whole)
            if view == 0:
                return 0
        k += 1
    return 1


@native
def call(pool_array: PyArrayObject, objects: int, object_count: int) -> int:
    """`call(binding, fixed, tree, inputs, out)`: a tree of results, or None unless all went well.

    `inputs` and then `fixed` are tuples of the inputs. If `out` is None, the results are new.
    """
    given, pool = words_at(objects), pool_at(pool_array.data, 0)
    binding = binding_at(array_at(given[0], 0).data, 0)
    fixed, tree, inputs, out = given[1], given[2], given[3], given[4]
    passed, first = size_of(inputs), program_at(binding.program, 0).input_count
    count = binding.count - first - binding.has_counts
    if passed + size_of(fixed) != first or count < 1:
        return declined(pool)
    arguments = stack_words(binding.count)
    k, outputs = 0, arguments + 8 * first
    while k < first:
        words_at(arguments)[k] = item_of(inputs, k) if k < passed else item_of(fixed, k - passed)
        k += 1
    is_fresh = out == pool.none
    # Most calls that do not fit show it in their first input, before any result is made.
    known, unused = signature_at(binding.signatures, 0), view_at(stack_words(VIEW_WORDS), 0)
    if (
        first
        and known.dtype
        and data_of(array_at(words_at(arguments)[0], 0), known, unused, 0) == 0
    ):
        return declined(pool)
    if not (binding.allocates if is_fresh else unpack(pool, tree, out, outputs, count)):
        return declined(pool)

    k = take_outputs(pool, binding, arguments, first, first if is_fresh else first + count)
    has_run = k == binding.count and run_bound(pool_array, binding, arguments, k) == 0
    results = 0
    if has_run and (binding.has_counts == 0 or cut_outputs(binding, arguments, first) != 0):
        results = packed(pool, tree, outputs, count)
    while k > first:
        k -= 1
        drop(words_at(arguments)[k])
    return results if has_run else declined(pool)


@native
def leading_rows(pool_array: PyArrayObject, objects: int, object_count: int) -> int:
    """`leading_rows(whole, rows)`, as `view_of_rows`."""
    return view_of_rows(words_at(objects)[0], as_int(words_at(objects)[1]))


@native
def call_staged(pool_array: PyArrayObject, objects: int, object_count: int) -> int:
    """`call_staged(binding, buffers, inputs, None)`, for inputs with any one number of rows.

    `buffers` are the program's arguments: that number, a vector or matrix with room for each input,
    and int64 results, no more than the rows, whose last element says how many. It gives those as
    `leading_rows` of a new array, or None unless each input is dense and is like its buffer.
    It gives None too while another thread is using the buffers.
    An input is copied only if its buffer is writeable. The program must read no other past its end.
    """
    given, pool = words_at(objects), pool_at(pool_array.data, 0)
    binding = binding_at(array_at(given[0], 0).data, 0)
    buffers, inputs = given[1], given[2]
    if given[3] != pool.none or size_of(inputs) + 2 != binding.count:
        return declined(pool)
    if compare_and_swap(binding, "buffers_taken", 0, 1) != 0:
        return declined(pool)
    bases = stack_words(binding.count + 2)
    rows = stage_inputs(buffers, inputs, bases)
    found = array_at(item_of(buffers, binding.count - 1), 0)
    words_at(bases)[binding.count - 1] = found.data
    program, holds_gil = program_at(binding.program, 0), rows <= HOLDS_GIL_ROWS
    if rows < 0 or run_program(pool, program, bases, binding.count, holds_gil) != 0:
        result = declined(pool)
    else:
        result = copy_found(found, rows)
    store_release(binding, "buffers_taken", 0)
    return result


@native
def stage_inputs(buffers: int, inputs: int, bases: int) -> int:
    """Fills in the bases of the number of rows and of the inputs. Gives that number, or -1."""
    rows, k = 0, 1
    while k <= size_of(inputs):
        source, buffer = array_at(item_of(inputs, k - 1), 0), array_at(item_of(buffers, k), 0)
        if source.type != buffer.type or source.dtype != buffer.dtype:
            return -1
        if source.rank != buffer.rank or source.flags & C_CONTIGUOUS == 0:
            return -1
        shape, most = words_at(source.shape), words_at(buffer.shape)
        rows = shape[0] if k == 1 else rows
        if shape[0] != rows or rows > most[0] or (source.rank > 1 and shape[1] != most[1]):
            return -1
        words_at(bases)[k] = source.data
        if buffer.flags & WRITEABLE:
            words_at(bases)[k] = copy(buffer.data, source.data, rows * words_at(buffer.strides)[0])
        k += 1
    words_at(bases)[0] = array_at(item_of(buffers, 0), 0).data
    words_at(words_at(bases)[0])[0] = rows
    return rows


@native
def copy_found(found: PyArrayObject, rows: int) -> int:
    last, room = words_at(found.shape)[0] - 1, stack_words(1)
    count, words_at(room)[0] = words_at(found.data)[last], rows if rows < last else last
    hold(found.dtype)
    whole = new_array(found.type, found.dtype, 1, room, 0, 0, 0, 0)
    if whole == 0:
        return 0
    copy(array_at(whole, 0).data, found.data, 8 * count)
    result = view_of_rows(whole, count)
    drop(whole)
    return result


@native
def is_same(pool: Pool, one: int, other: int) -> int:
    """Whether two objects are one, equal numbers of one type, or lists or tuples of such.

    Those with too many items to compare count as different.
    """
    waiting, count = words_at(stack_words(2 * MAX_OPTION_ITEMS)), 2
    waiting[0], waiting[1] = one, other
    while count:
        count -= 2
        one, other = waiting[count], waiting[count + 1]
        kind = array_at(one, 0).type
        if one == other:
            continue
        if kind != array_at(other, 0).type:
            return 0
        if kind == pool.tuple_type or kind == pool.list_type:
            k, is_list = size_of(one), kind == pool.list_type
            if k != size_of(other) or count // 2 + k > MAX_OPTION_ITEMS:
                return 0
            while k > 0:
                k, count = k - 1, count + 2
                waiting[count - 2] = list_item(one, k) if is_list else item_of(one, k)
                waiting[count - 1] = list_item(other, k) if is_list else item_of(other, k)
        elif kind == pool.float_type:  # By their bits, since 0.0 equals -0.0.
            if words_at(one + FLOAT_OFFSET)[0] != words_at(other + FLOAT_OFFSET)[0]:
                return 0
        elif kind != pool.int_type or compare(one, other, EQUAL) == 0:
            return 0
    return 1


@native
def fits(pool: Pool, record: int, given: int) -> int:
    """Whether options are those of a RecentCall."""
    options, kinds = item_of(record, OPTIONS), item_of(record, KINDS)
    k = size_of(options)
    if k != size_of(given):
        return 0
    while k > 0:
        k -= 1
        one, other = item_of(options, k), item_of(given, k)
        if item_of(kinds, k) != pool.none:
            if array_at(other, 0).type != item_of(kinds, k):
                return 0
        elif one != other and is_same(pool, one, other) == 0:
            return 0
    return 1


@native
def repeat(pool: Pool, record: int, objects: int) -> int:
    """The results of a RecentCall for `inputs, out, options`, or None, or 0 if Python raised."""
    if item_of(record, IS_CURRENT) != pool.none:
        answer = call_object(item_of(record, IS_CURRENT), 0, 0, 0)
        if answer == 0:
            return 0
        drop(answer)
        if answer != pool.true:
            return declined(pool)
    count = 2 if item_of(record, FORM) == pool.none else 3
    return call_object(item_of(record, CALL), objects, count, 0)


@native
def recall(pool_array: PyArrayObject, objects: int, object_count: int) -> int:
    """`recall(recent, otherwise, inputs, out, options, ...)`, as `RecentCalls.run` describes.

    `recent` is a list of RecentCall, and `inputs` and `options` are tuples.
    """
    given, pool = words_at(objects), pool_at(pool_array.data, 0)
    recent, otherwise, out, options = given[0], given[1], given[3], given[4]
    k, passed_on = 0, objects + 16
    while k < list_size(recent):
        record = list_item(recent, k)
        has_like_out = (item_of(record, TAKES_OUT) == pool.true) == (out != pool.none)
        if has_like_out and fits(pool, record, options):
            hold(record)  # Another thread may take it from the list while it runs.
            results = repeat(pool, record, passed_on)
            drop(record)
            if results != pool.none:
                return results
            drop(results)
        k += 1
    if otherwise == pool.none:
        return declined(pool)
    return call_object(otherwise, passed_on, object_count - 2, 0)
