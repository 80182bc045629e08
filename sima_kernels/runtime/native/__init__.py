"""The part of the executor that numba compiles: `calls.py`, `launch.py` and `workers.py`.

Its object code is cached like a kernel's, so a warm start imports neither those files nor numba.
"""

# Native functions are compiled one by one, and call each other by their names after this prefix.
SYMBOL_PREFIX = "sima_kernels."
