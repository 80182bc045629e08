"""Kernels as LLVM IR and object code. The only place that writes an element loop."""
