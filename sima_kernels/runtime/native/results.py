"""A call's results as Python objects: found in `out` or made, cut to their counts, and packed.

A Python object is its address. A tree is a tuple or a dict with an item for each result, or any
other object if there is just one. A function that makes an object gives 0 if it fails.
"""

from ctypes import c_int

from sima_kernels.runtime import numpy_api
from sima_kernels.runtime.native.compiler import c_function, native
from sima_kernels.runtime.native.intrinsics import item_of, size_of, stack_words, words_at
from sima_kernels.runtime.native.launch import array_at
from sima_kernels.runtime.structs import WRITEABLE, Pool, Signature
from sima_kernels.spec.memory import ALIGNMENT

numpy_api.declare()
# Of a type, a dtype, a rank, a shape, strides, data and flags. It keeps the dtype's reference.
new_array = c_function("PyArray_NewFromDescr", int, int, int, c_int, int, int, int, c_int, int)
set_base = c_function("PyArray_SetBaseObject", c_int, int, int)
hold, drop = c_function("Py_IncRef", None, int), c_function("Py_DecRef", None, int)
new_cell, cell_contents = c_function("PyCell_New", int, int), c_function("PyCell_Get", int, int)
new_tuple = c_function("PyTuple_New", int, int)
set_item = c_function("PyTuple_SetItem", c_int, int, int, int)
copy_dict, dict_size = c_function("PyDict_Copy", int, int), c_function("PyDict_Size", int, int)
next_pair = c_function("PyDict_Next", c_int, int, int, int, int)
set_value = c_function("PyDict_SetItem", c_int, int, int, int)
compare_text = c_function("PyUnicode_Compare", c_int, int, int)
copy = c_function("memmove", int, int, int, int)


@native
def new_output(pool: Pool, known: Signature) -> int:
    """A dense array with the shape and dtype of a signature, as `buffers.allocator` makes it."""
    if known.is_aligned == 0:
        hold(known.dtype)
        return new_array(known.type, known.dtype, known.rank, known.shape, 0, 0, 0, 0)
    size = stack_words(1)
    words_at(size)[0] = known.high + ALIGNMENT
    hold(pool.byte_dtype)
    memory = new_array(known.type, pool.byte_dtype, 1, size, 0, 0, 0, 0)
    if memory == 0:
        return 0
    data = (array_at(memory, 0).data + ALIGNMENT - 1) & -ALIGNMENT
    hold(known.dtype)
    output = new_array(known.type, known.dtype, known.rank, known.shape, 0, data, WRITEABLE, 0)
    if output == 0:
        drop(memory)
    elif set_base(output, memory) != 0:
        drop(output)
        return 0
    return output


@native
def unpack(pool: Pool, tree: int, out: int, items: int, count: int) -> int:
    """Puts borrowed references to the items of `out` in `items`. Gives 0 unless it fits `tree`."""
    kind, k = array_at(tree, 0).type, 0
    if kind != pool.tuple_type and kind != pool.dict_type:
        words_at(items)[0] = out
        return 1
    if array_at(out, 0).type != kind:
        return 0
    if kind == pool.tuple_type:
        while k < count and size_of(out) == count:
            words_at(items)[k] = item_of(out, k)
            k += 1
    elif dict_size(out) == count:
        places, keys = stack_words(2), stack_words(2)
        words_at(places)[0] = words_at(places)[1] = 0
        while next_pair(tree, places, keys, 0) and next_pair(out, places + 8, keys + 8, items):
            wanted, given = words_at(keys)[0], words_at(keys)[1]
            if wanted != given and compare_text(wanted, given) != 0:
                break
            k, items = k + 1, items + 8
    return k == count


@native
def packed(pool: Pool, tree: int, items: int, count: int) -> int:
    """A new tree that holds `items`."""
    kind, k = array_at(tree, 0).type, 0
    if kind == pool.tuple_type:
        made = new_tuple(count)
        while made and k < count:
            hold(words_at(items)[k])
            set_item(made, k, words_at(items)[k])
            k += 1
    elif kind == pool.dict_type:
        made, place, key = copy_dict(tree), stack_words(1), stack_words(1)
        words_at(place)[0] = 0
        while made and next_pair(tree, place, key, 0):
            set_value(made, words_at(key)[0], words_at(items)[k])  # The key is there, so it works.
            k += 1
    else:
        made = words_at(items)[0]
        hold(made)
    return made


@native
def view_of_rows(whole: int, rows: int) -> int:
    """`whole[:rows]`, whose base is a cell that holds `whole`."""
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
def whole_of(pool: Pool, out: int, array_type: int) -> int:
    """A new reference to what `lengths.wholes_of` gives for `out`."""
    array = array_at(out, 0)
    may_be_view = array.type == array_type and array.flags & WRITEABLE != 0 and array.base != 0
    if may_be_view and array_at(array.base, 0).type == pool.cell_type:
        return cell_contents(array.base)
    hold(out)
    return out
