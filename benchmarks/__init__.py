"""Benchmarks of sima_kernels beside its peers and the memory floor. They need Linux.

Run each from the repository's root with ``python -m benchmarks.NAME``:

table       the named cases
sweep       cases drawn from a seed
conditions  a sleeping frame loop, a busy core, growth with size, more than 2**32 bytes
startup     process start, planning, compiling, call overhead, peak memory
chart       a picture of the results of table or sweep
"""
