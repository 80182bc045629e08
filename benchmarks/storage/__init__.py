"""How a tensor lies in memory, as the slices and reshapes that a peer's user would write.

Nothing here uses the product, so these classes also check it. ``pieces`` and ``view`` work on
NumPy, PyTorch, JAX and MLX arrays alike.
"""

import re

from .base import CACHE_LINE, Storage, copy_step, is_native, round_up, run, zeros
from .pieced import Blocked, Tiled
from .plain import PACKED_BITS, Packed, Strided

__all__ = [
    "CACHE_LINE",
    "PACKED_BITS",
    "Packed",
    "Storage",
    "Strided",
    "copy_step",
    "is_native",
    "round_up",
    "run",
    "storage",
    "zeros",
]


def storage(layout, shape, dtype):
    """The storage that a case's name means.

    dense, pad96 (rows of 96 elements), step2 (every second element), nhwc (axis 1 stored last),
    reversed (column-major), nchw16c, and compact, padded or cblock with a tile: cblock1x80x64.
    """
    kind = re.match("[a-z]+", layout)[0]
    numbers = tuple(map(int, re.findall(r"\d+", layout)))
    match kind:
        case "dense":
            return (Packed if dtype in PACKED_BITS else Strided)(shape, dtype)
        case "pad":
            return Strided(shape, dtype, pitch=numbers[0])
        case "step":
            return Strided(shape, dtype, pitch=shape[-1] * numbers[0], step=numbers[0])
        case "nhwc":
            return Strided(shape, dtype, order=(0, *range(2, len(shape)), 1))
        case "reversed":
            return Strided(shape, dtype, order=range(len(shape))[::-1])
        case "nchw":
            return Blocked(shape, dtype, numbers[0])
        case "compact" | "padded" | "cblock":
            return Tiled(shape, dtype, kind, numbers)
    raise ValueError(f"unknown layout {layout!r}")
