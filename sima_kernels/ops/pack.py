"""Tensors end to end in one flat buffer, each stored in the layout that its spec declares."""

from functools import partial
from typing import Literal

from sima_kernels.errors import translated
from sima_kernels.ir import storage
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.fold import Store
from sima_kernels.ir.index import Index
from sima_kernels.ir.nest import Nest, Procedure, Read, Statement, Use, Write
from sima_kernels.plan import NaryPlan
from sima_kernels.spec.dtypes import UINT8
from sima_kernels.spec.fields import Positive
from sima_kernels.spec.layouts import Padding, Place
from sima_kernels.spec.model import Model
from sima_kernels.spec.strides import round_up
from sima_kernels.spec.tensor import TensorSpec


class Params(Model):
    """Each tensor takes a multiple of `alignment` bytes. Bytes that hold no element are zero."""

    alignment: Positive = 16


class Plan(NaryPlan):
    op: Literal["pack"] = "pack"
    params: Params = Params()

    def lower(self, *inputs: Nest) -> list[Nest]:
        self.require_inputs()
        statements, start = [], 0
        for k, spec in enumerate(self.inputs):
            with translated("inputs", k):
                spec.require_writable()
            used = spec.requirements.storage_bytes
            size = round_up(used, self.params.alignment)
            # A view can have gaps anywhere, so all its bytes are zeroed first.
            gaps = spec.has_gaps
            kept = 0 if gaps else used
            spare = Padding((size - kept,), 1, lambda at: Place(at[0]))
            statements += storage.zeroing([spare], start + kept)
            statements += [] if gaps else storage.padding(spec, start)
            elements = partial(_store, k, spec, start)
            statements.append(Statement(spec.shape, elements, order=1 if gaps else 0))
            start += size
        sources = tuple((part, Use.ONCE) for part in inputs)
        first = self.inputs[0]
        alone = (
            len(inputs) == 1 and not first.has_gaps and start == first.requirements.storage_bytes
        )
        return [
            Procedure(
                (start,),
                UINT8,
                sources,
                tuple(statements),
                writes_raw=True,
                holds=first if alone else None,
            )
        ]


def _store(
    k: int, spec: TensorSpec, start: int, at: Index, write: Write, *reads: Read
) -> list[Store[Expr]]:
    return [write((0,), reads[k](at), storage.locate(spec, at, start))]
