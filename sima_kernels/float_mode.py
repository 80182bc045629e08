"""Planning in the default floating-point mode, whatever the calling thread's is.

A library such as PyTorch can make a thread flush tiny numbers to zero, or round another way. That
would change the scales, constants and tables that NumPy works out, and plans keep those.
`runtime/float_control.py` does the same for machine code.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_SMALLEST_NORMAL = sys.float_info.min
# More than C's `fenv_t` takes on any supported system.
_ENVIRONMENT_BYTES = 64


def _is_default() -> bool:
    """Whether tiny numbers survive, and sums round to the nearest value in both directions."""
    tiny = _SMALLEST_NORMAL / 2
    return tiny > 0 and 1 + tiny == 1 - tiny


def in_default_mode(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    @wraps(function)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        if _is_default():
            return function(*args, **kwargs)
        libc, saved = ctypes.CDLL(None), ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
        libc.fegetenv(saved)
        try:
            # C's FE_DFL_ENV, which is a symbol on macOS.
            libc.fesetenv(getattr(libc, "_FE_DFL_ENV", ctypes.c_void_p(-1)))
            return function(*args, **kwargs)
        finally:
            libc.fesetenv(saved)

    return call
