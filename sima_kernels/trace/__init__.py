"""Python functions of arrays as pipelines: `jit` and `vmap`."""

from sima_kernels.trace.batching import vmap, vmap_replace, vmap_trace
from sima_kernels.trace.flags import (
    InTracing,
    RetainGraph,
    in_dynamic_tracing,
    in_tracing,
    retain_graph,
)
from sima_kernels.trace.jitting import Jitted, jit
from sima_kernels.trace.tensor import Traced

__all__ = [
    "InTracing",
    "Jitted",
    "RetainGraph",
    "Traced",
    "in_dynamic_tracing",
    "in_tracing",
    "jit",
    "retain_graph",
    "vmap",
    "vmap_replace",
    "vmap_trace",
]
