"""Outputs whose tiles are too narrow for what is computed into them.

SiMa's compiler may cut an image into tiles 13 pixels wide. A resize on 13 lanes takes several
times as long as on whole rows, so its rows go to scratch, and a copy puts them in their tiles.
"""

from sima_kernels.ir.index import CannotFuse, Index, Resolved, boxes, resolve
from sima_kernels.ir.nest import Formula, Nest, Use, sources_first
from sima_kernels.ir.storage import locate
from sima_kernels.spec.strides import Dim, dot, merged, row_major
from sima_kernels.spec.tensor import TensorSpec

REASON = "its tiles are too narrow to fill a vector"
# 32 pixels of three channels fill the lanes of any panel that resamples.
_WIDE_ENOUGH = 96
_MAX_TILE_BOXES = 16


def are_too_narrow(nest: Nest, spec: TensorSpec) -> bool:
    if (
        spec.strides is not None
        or spec.packed
        or not isinstance(nest, Formula)
        or not nest.elements
    ):
        return False
    uses = (use for each in sources_first([nest]) for _, use in each.sources)
    return Use.PLANNED in uses and _run(spec) < min(_WIDE_ENOUGH, spec.elements)


def _run(spec: TensorSpec) -> int:
    """How many elements of the first tile follow each other as they do in row-major order."""

    def addresses(at: Index) -> tuple[Resolved, Resolved]:
        return resolve(locate(spec, at).offset), resolve(dot(at, row_major(spec.shape)))

    try:
        loops, (stored, logical) = boxes("i", spec.shape, addresses, _MAX_TILE_BOXES)[0]
    except CannotFuse:
        return 0
    loops.sort(key=lambda loop: abs(stored.strides[loop]))
    dims = merged(Dim(loop.extent, (logical.strides[loop],)) for loop in loops)
    return dims[0].extent if dims else 1
