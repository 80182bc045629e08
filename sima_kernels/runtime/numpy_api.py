"""The functions of NumPy's C API that the native executor calls."""

import ctypes
from functools import cache

import llvmlite.binding as llvm
import numpy as np

# NumPy exports no symbols, but a table in which a function keeps its place in every release.
_PLACES = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}


@cache
def declare() -> None:
    """Lets code that LLVM links from now on call them by name."""
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p)
    open_capsule = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = open_capsule(np.empty.__self__._ARRAY_API, None)  # type: ignore[attr-defined]
    for name, place in _PLACES.items():
        llvm.add_symbol(name, table[place])
