"""Running programs. numba and llvmlite are imported only from here, on first use."""
