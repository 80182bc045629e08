"""A spec, the bytes it reads and the golden values it should give."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from dataclasses import field as data_field
from typing import Any, NamedTuple

import numpy as np

from sima_kernels.diagnose import lineage
from sima_kernels.diagnose.stepping import Stepper
from sima_kernels.diagnose.storage import (
    bytes_of,
    fits,
    stacked,
    stored_frames,
    values_of,
)
from sima_kernels.errors import KernelError, join_path
from sima_kernels.ir.views import squeezed
from sima_kernels.pipeline import Pipeline
from sima_kernels.spec import dtypes
from sima_kernels.spec.arrays import Array, as_array, is_array
from sima_kernels.spec.strides import round_up
from sima_kernels.spec.tensor import TensorSpec

# Bytes far enough apart, in either sign, that whatever reads them changes with one of them.
_PROBES = (0x11, 0x77, 0x99, 0xEE)


class Golden(NamedTuple):
    """Values of the logical shape, or stored bytes, whose layout is then open to doubt."""

    data: Array
    stored: bool


@dataclass(frozen=True)
class Case:
    pipeline: Pipeline
    dumps: Mapping[str, Array]
    goldens: Mapping[str, Golden]
    unwritten: Mapping[str, int] = data_field(default_factory=dict)
    """For a dump or for golden bytes, the byte from which nothing was written."""
    stepper: Stepper | None = None
    """What runs the steps one by one during a search. Without it they are fused."""

    @property
    def buffers(self) -> dict[str, Array]:
        """The stored bytes by tensor: each dump, and golden values that were given so."""
        stored = {name: golden.data for name, golden in self.goldens.items() if golden.stored}
        return {**self.dumps, **stored}

    def only(self, tensor: str) -> "Case":
        part = lineage.only(self.pipeline, tensor)
        dumps = {name: self.dumps[name] for name in part.inputs}
        goldens = {tensor: self.goldens[tensor]} if tensor in self.goldens else {}
        return replace(self, pipeline=part, dumps=dumps, goldens=goldens)

    def actual(self, site: lineage.Site) -> Array:
        """The values that the pipeline gives a tensor, as seen through the site's spec."""
        if site.tensor in self.dumps:
            return values_of(site.spec, self.dumps[site.tensor])
        part = lineage.only(self.pipeline, site.tensor)
        result = self._run(part)[site.tensor]
        is_logical = site.spec == part.outputs[site.tensor] and site.spec.strides is not None
        return np.asarray(result) if is_logical else values_of(site.spec, result)

    def _run(self, part: Pipeline) -> dict[str, Any]:
        dumps = {name: self.dumps[name] for name in part.inputs}
        if self.stepper is None:
            return part.run(*(dump.data for dump in dumps.values()))
        return self.stepper.run(part, dumps)

    def golden(self, site: lineage.Site) -> Array:
        data, stored = self.goldens[site.tensor]
        return values_of(site.spec, data) if stored else data

    def left_out(self) -> Array:
        """Which elements of the single output depend on bytes that were never written."""
        site = lineage.output_site(self.pipeline)
        found = np.zeros(site.spec.shape, bool)
        for byte in _PROBES if self.unwritten else ():
            other = self._filled(byte)
            found |= other.actual(site) != self.actual(site)
            found |= other.golden(site) != self.golden(site)
        return found

    def _filled(self, byte: int) -> "Case":
        def filled(name: str, data: Array) -> Array:
            if name in self.unwritten:
                data = data.copy()
                data[self.unwritten[name] :] = byte
            return data

        dumps = {name: filled(name, dump) for name, dump in self.dumps.items()}
        goldens = {
            name: it._replace(data=filled(name, it.data)) for name, it in self.goldens.items()
        }
        return replace(self, dumps=dumps, goldens=goldens)

    def misfit(self) -> KernelError | None:
        """The error for the first buffer whose size is not its spec's."""
        specs = self.pipeline.specs
        buffers = [("inputs", name, dump) for name, dump in self.dumps.items()]
        buffers += [("against", name, it.data) for name, it in self.goldens.items() if it.stored]
        for group, name, data in buffers:
            if not fits(specs[name], data.size):
                return _wrong_size(join_path(group, name), specs[name], data.size)
        return None

    def resized(self) -> "Case":
        """This case with buffers cut or filled to size, so that it can run."""
        specs = self.pipeline.specs
        dumps = {name: _resized(specs[name], dump) for name, dump in self.dumps.items()}
        goldens = {
            name: Golden(_resized(specs[name], golden.data), True) if golden.stored else golden
            for name, golden in self.goldens.items()
        }
        return replace(self, dumps=dumps, goldens=goldens)


def make_case(pipeline: Pipeline, inputs: Any, against: Any) -> Case:
    """Every input is needed; golden values given by name may cover only some outputs."""
    given = _by_name(inputs, pipeline.inputs, "inputs")
    if missing := [name for name in pipeline.inputs if name not in given]:
        raise KernelError("invalid_buffer", "inputs", f"nothing was given for {missing}")
    dumps = {
        name: _dump(pipeline.inputs[name], value, join_path("inputs", name))
        for name, value in given.items()
    }
    goldens = {
        name: _golden(pipeline.outputs[name], value, join_path("against", name))
        for name, value in _by_name(against, pipeline.outputs, "against").items()
    }
    return _with_packs_opened(Case(lineage.with_uniform_specs(pipeline), dumps, goldens))


def _by_name(given: Any, known: Iterable[str], field: str) -> dict[str, Any]:
    names = list(known)
    if isinstance(given, Mapping):
        if not given.keys() <= set(names) or (names and not given):
            raise KernelError("invalid_buffer", field, f"got {list(given)}; the spec has {names}")
        return {name: given[name] for name in names if name in given}
    values = list(given) if isinstance(given, list | tuple) else [given]
    if len(values) != len(names):
        problem = f"got {len(values)} arrays or buffers; the spec has {names}"
        raise KernelError("invalid_buffer", field, problem)
    return dict(zip(names, values))


def _dump(spec: TensorSpec, value: Any, field: str) -> Array:
    if is_array(value) and spec.strides is not None:
        array = as_array(value, field)
        if stacked(array.shape, spec.shape) == 1 and array.dtype == spec.type.numpy:
            return stored_frames(spec, array.reshape(1, *spec.shape)).reshape(-1)
    return _raw(spec, value, field)


def _golden(spec: TensorSpec, value: Any, field: str) -> Golden:
    if not is_array(value):
        return Golden(_raw(spec, value, field), True)
    array = _checked(value, field)
    _require_one_frame(spec, array, field)
    is_dense = spec.is_row_major and not spec.is_view
    if is_dense and array.dtype == spec.type.numpy:
        return Golden(bytes_of(array), True)
    is_bytes = array.ndim == 1 and array.dtype == np.uint8 and fits(spec, array.size)
    if squeezed(array.shape) == squeezed(spec.shape):
        return Golden(array, True) if is_bytes and spec.strides is None else _values(spec, array)
    if is_dense and array.size == spec.elements and not is_bytes:
        return _values(spec, array)
    return Golden(_raw(spec, array, field), True)


def _require_one_frame(spec: TensorSpec, array: Array, field: str) -> None:
    """Surplus values would pass for padding, and a pitch on each side would cancel out."""
    if array.size == spec.elements or array.nbytes == spec.requirements.storage_bytes:
        return
    if (frames := stacked(array.shape, spec.shape)) is not None:
        problem = f"{array.shape} is {frames:,} frames of {spec.summary()}; pass one at a time"
        raise KernelError("invalid_buffer", field, problem)
    is_typed = array.itemsize > 1 and array.dtype == spec.type.numpy
    if is_typed and not fits(spec, array.nbytes):
        fix = "; pass one frame's values, or padded storage as bytes"
        raise _wrong_size(field, spec, array.nbytes, fix)


def _values(spec: TensorSpec, array: Array) -> Golden:
    return Golden(array.reshape(spec.shape), False)


def _checked(value: Any, field: str) -> Array:
    array = as_array(value, field)
    try:
        dtypes.lookup(array.dtype)
    except KernelError as error:
        raise KernelError("invalid_buffer", field, error.message) from None
    return array


def _raw(spec: TensorSpec, value: Any, field: str) -> Array:
    """Looser than an executor about shape, sign and width, since those are among the suspects."""
    if not is_array(value):
        try:
            return np.frombuffer(memoryview(value).tobytes(), np.uint8)
        except TypeError:
            problem = f"expected an array or a buffer, got {type(value).__name__}"
            raise KernelError("invalid_buffer", field, problem) from None
    array = _checked(value, field)
    accepted = {"uint8", "int8"} | (
        {spec.dtype, other_sign(spec)} if spec.type.bits >= 8 else set()
    )
    is_other_width = (
        array.dtype.kind in "iu" and spec.type.is_integer and array.size == spec.elements
    )
    if array.dtype.name not in accepted and not is_other_width and not spec.is_flat_bytes:
        problem = f"{array.dtype} {array.shape} is neither {spec.summary()} nor its raw storage"
        raise KernelError("invalid_buffer", field, problem)
    return bytes_of(array)


def other_sign(spec: TensorSpec) -> str:
    """The dtype of the same width and the other signedness, or the spec's own if there is none."""
    name = spec.dtype.removeprefix("u") if spec.dtype.startswith("u") else f"u{spec.dtype}"
    return name if name in dtypes.DTYPES else spec.dtype


def _with_packs_opened(case: Case) -> Case:
    """Tensors packed into one output are compared one by one, each in its own steps."""
    specs, goldens = case.pipeline.specs, dict(case.goldens)
    for step in case.pipeline.steps:
        whole, parts = lineage.written_sites(step)[0], lineage.read_sites(step)
        if step.plan.op != "pack" or whole.tensor not in goldens:
            continue
        separate = {name for name, spec in parts if spec == specs[name] and name not in goldens}
        if len(separate) != len(parts):
            continue
        data, start = bytes_of(goldens.pop(whole.tensor).data), whole.spec.offset
        if not fits(whole.spec, data.size):
            raise _wrong_size(join_path("against", whole.tensor), whole.spec, data.size)
        for name, spec in parts:
            size = spec.requirements.storage_bytes
            goldens[name] = Golden(data[start : start + size], True)
            start += round_up(size, step.plan.params.alignment)
    return replace(case, goldens=goldens)


def _resized(spec: TensorSpec, data: Array) -> Array:
    size = spec.requirements.storage_bytes
    return data if fits(spec, data.size) else np.pad(data[:size], (0, max(size - data.size, 0)))


def _wrong_size(field: str, spec: TensorSpec, size: int, fix: str = "") -> KernelError:
    needed = spec.requirements.storage_bytes
    problem = f"{size:,} bytes were given, but {spec.summary()} takes {needed:,}{fix}"
    return KernelError("invalid_buffer", field, problem)
