"""SiMa's host kernels: for each, its `params` and what it does to a value."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from sima_kernels.errors import KernelError, invalid
from sima_kernels.importers.mpk import tiling
from sima_kernels.importers.mpk.graph import Graph, PlanMaker, Tensor, Typed, View, copy
from sima_kernels.importers.mpk.manifest import (
    ByteType,
    Plugin,
    Shape,
    VendorModel,
)
from sima_kernels.ops import cast, dequant, quant
from sima_kernels.spec.dtypes import DTYPES
from sima_kernels.spec.fields import Count, DTypeName, Flag, Int, one_of
from sima_kernels.spec.mla import ChannelTiles
from sima_kernels.spec.tensor import TensorSpec

PARAMS = "config_params.params"

_ROUNDINGS: dict[str, Any] = {
    "tonearest": "nearest_even",
    "tozero": "toward_zero",
    "topositiveinfinity": "toward_positive",
    "tonegativeinfinity": "toward_negative",
}


def _invertible(scale: float) -> float:
    smallest = float(np.finfo(np.float32).tiny)
    if not smallest <= scale <= 1 / smallest:
        raise invalid("", f"the scale {scale} must be positive, with a reciprocal in float32")
    return scale


ZeroPoint = Annotated[Int, Field(ge=-(2**31), lt=2**31)]
ChannelParams = Annotated[
    tuple[tuple[Annotated[float, Field(strict=True), AfterValidator(_invertible)], ZeroPoint], ...],
    Field(min_length=1),
]


@dataclass(frozen=True)
class Site:
    """Where a kernel is applied: its step, and the name to give the result."""

    graph: Graph
    plugin: Plugin
    channel_tiles: ChannelTiles
    name: str


class Kernel(VendorModel):
    """A step from one node to one node."""

    input_shapes: tuple[Shape]
    output_shapes: tuple[Shape]

    def input_dtype(self) -> DTypeName | None:
        """The type that the step reads; None if it passes any type through."""
        return None

    def input_spec(self, site: Site, dtype: DTypeName) -> TensorSpec:
        return TensorSpec(shape=self.input_shapes[0], dtype=dtype)

    def apply(self, site: Site, value: Typed) -> Typed:
        raise NotImplementedError


class Cast(Kernel):
    in_dtype: ByteType | None = None
    out_dtype: ByteType

    def input_dtype(self) -> DTypeName:
        # Before SDK 3.0 the input type is implied, since casts join only these two.
        return self.in_dtype or ("bfloat16" if self.out_dtype == "float32" else "float32")

    def apply(self, site: Site, value: Typed) -> Typed:
        return site.graph.convert(
            value,
            lambda spec: cast.Plan(input=spec, output=_dense(spec, self.out_dtype)),
            site.name,
        )


class _Affine(Kernel):
    channel_params: ChannelParams

    def conversion(self, scale: Any, **shared: Any) -> PlanMaker:
        raise NotImplementedError

    def apply(self, site: Site, value: Typed) -> Typed:
        if len(self.channel_params) == 1:
            scale, zero_point = self.channel_params[0]
            conversion = self.conversion(scale, zero_point=zero_point)
            return site.graph.convert(value, conversion, site.name)
        if value.shape[-1:] != (len(self.channel_params),):
            raise invalid(
                f"{PARAMS}.channel_params",
                f"{len(self.channel_params)} pairs do not fit the shape {list(value.shape)}; "
                "there must be one pair, or one for each channel of the last axis",
            )
        if value.spec.shape[-1:] != value.shape[-1:]:  # a reshape has regrouped the channels
            value = site.graph.read(value, site.name)
        scales, zero_points = map(np.array, zip(*self.channel_params))
        conversion = self.conversion(scales, zero_point=zero_points, axis=-1)
        return site.graph.convert(value, conversion, site.name)


class Quantize(_Affine):
    num_bits: Count | None = None
    rounding: Annotated[str, one_of("rounding", *_ROUNDINGS)]
    output_data_type: ByteType

    def input_dtype(self) -> DTypeName:
        return "float32"

    def conversion(self, scale: Any, **shared: Any) -> PlanMaker:
        dtype = self.output_data_type
        if self.num_bits not in (None, DTYPES[dtype].bits):
            raise KernelError(
                "unsupported", f"{PARAMS}.num_bits", f"{self.num_bits} bits do not fill {dtype}"
            )
        params = quant.Params(multiplier=scale, rounding=_ROUNDINGS[self.rounding], **shared)
        return lambda spec: quant.Plan(input=spec, output=_dense(spec, dtype), params=params)


class Dequantize(_Affine):
    input_data_type: ByteType

    def input_dtype(self) -> DTypeName:
        return self.input_data_type

    def conversion(self, scale: Any, **shared: Any) -> PlanMaker:
        # SiMa's C++ runtime multiplies by this reciprocal; dividing differs in the last bits.
        reciprocal = np.float32(1) / np.asarray(scale, np.float32)
        params = dequant.Params(scale=reciprocal.tolist(), **shared)
        return lambda spec: dequant.Plan(input=spec, params=params)


class _Tiling(Kernel):
    slice_shape: Annotated[Shape, Field(min_length=1)]
    align_c16: Flag
    cblock: Flag
    frame_type: ByteType

    def input_dtype(self) -> DTypeName:
        return self.frame_type

    def tiled(self, site: Site, frame: Shape, carrier: Shape, size: int) -> TensorSpec:
        if self.cblock and not self.align_c16:
            raise KernelError("unsupported", f"{PARAMS}.cblock", "cblock needs align_c16 as well")
        if carrier != frame and math.prod(carrier) != size:
            raise invalid(PARAMS, f"the tiled side is {list(carrier)}, but has {size} bytes")
        return tiling.tiled_spec(
            TensorSpec(shape=frame, dtype=self.frame_type),
            self.slice_shape,
            "cblock16" if self.cblock else "pad_to_16" if self.align_c16 else "compact",
            site.channel_tiles,
            batch=site.plugin.batch,
            size=size,
        )


class Tessellate(_Tiling):
    def apply(self, site: Site, value: Typed) -> Tensor:
        graph, size = site.graph, site.plugin.output_nodes[0].size
        tiled = self.tiled(site, value.shape, self.output_shapes[0], size)
        frame = graph.read(graph.reshape(value, tiled.shape, graph.fresh(site.name)), site.name)
        return graph.convert(frame, lambda spec: cast.Plan(input=spec, output=tiled), site.name)


class Detessellate(_Tiling):
    frame_shape: Shape

    def input_spec(self, site: Site, dtype: DTypeName) -> TensorSpec:
        size = site.plugin.input_nodes[0].size
        return self.tiled(site, self.frame_shape, self.input_shapes[0], size)

    def apply(self, site: Site, value: Typed) -> Typed:
        if not isinstance(value, View):
            value = site.graph.convert(value, copy, site.graph.fresh(site.name))
        return site.graph.reshape(value, self.frame_shape, site.name)


class Slice(Kernel):
    begin: tuple[Count, ...]
    end: Shape

    def apply(self, site: Site, value: Typed) -> Typed:
        if not len(self.begin) == len(self.end) == len(value.shape) or not all(
            begin < end <= extent for begin, end, extent in zip(self.begin, self.end, value.shape)
        ):
            raise invalid(
                f"{PARAMS}.end",
                f"{list(self.begin)} to {list(self.end)} is not a part of {list(value.shape)}",
            )
        return site.graph.slice(value, self.begin, self.end, site.name)


class Reshape(Kernel):
    """`newshape` may hold -1 and a batch flatten has none, so `output_shapes` decides."""

    def apply(self, site: Site, value: Typed) -> Typed:
        (shape,) = self.output_shapes
        if math.prod(shape) != value.spec.elements:
            raise invalid(
                f"{PARAMS}.output_shapes", f"{list(value.shape)} cannot become {list(shape)}"
            )
        return site.graph.reshape(value, shape, site.name)


class Unpack(VendorModel):
    tensor_types: tuple[ByteType, ...]
    tensor_shapes: tuple[Shape, ...]


KERNELS: dict[str, type[Kernel]] = {
    "quantization_transform": Quantize,
    "dequantization_transform": Dequantize,
    "tessellation_transform": Tessellate,
    "detessellation_transform": Detessellate,
    "cast_transform": Cast,
    "cast": Cast,
    "slice_transform": Slice,
    "reshape_transform": Reshape,
    "batch_flatten_transform": Reshape,
}


def _dense(spec: TensorSpec, dtype: DTypeName) -> TensorSpec:
    return TensorSpec(shape=spec.shape, dtype=dtype)
