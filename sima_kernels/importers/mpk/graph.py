"""The plans that compute every node of a manifest, before they are cut into stages.

Bytes that come from the MLA are not touched until something needs their values. Until then,
unpacking, detessellating, slicing and reshaping only refine a description of them. So a head
becomes one plan, from its stored layout straight to its values.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from sima_kernels.errors import invalid
from sima_kernels.limits import MAX_OPERANDS, MAX_STEPS, require_within
from sima_kernels.ops import cast, concat, pack, reshape
from sima_kernels.ops import slice as slicing
from sima_kernels.pipeline import Pipeline, Step, steps_behind
from sima_kernels.plan import Plan, UnaryPlan
from sima_kernels.spec.layouts import Extents, Strided
from sima_kernels.spec.strides import dot
from sima_kernels.spec.tensor import TensorSpec

PlanMaker = Callable[[TensorSpec], UnaryPlan]


@dataclass(frozen=True)
class Region:
    """Untyped bytes in a flat buffer: `items` equal runs, `pitch` bytes apart."""

    buffer: str
    size: int
    offset: int = 0
    items: int = 1
    pitch: int = 0


@dataclass(frozen=True)
class View:
    """Values not yet read. `spec` counts from the region's start, as if it had no gaps."""

    region: Region
    spec: TensorSpec
    shape: Extents  # the spec's, or what it is reshaped to once read


@dataclass(frozen=True)
class Tensor:
    """A named tensor of the pipeline, and the single plan that decodes it, if there is one."""

    name: str
    spec: TensorSpec
    head: UnaryPlan | None = None

    @property
    def shape(self) -> Extents:
        return self.spec.shape


Typed = View | Tensor


def copy(spec: TensorSpec) -> UnaryPlan:
    return cast.Plan(input=spec, output=TensorSpec(shape=spec.shape, dtype=spec.dtype))


class Graph:
    def __init__(self, reserved: Iterable[str]) -> None:
        self.roots: dict[str, TensorSpec] = {}
        self._steps: dict[str, Step] = {}
        self._taken = set(reserved)

    def add_root(self, name: str, spec: TensorSpec) -> Tensor:
        """A tensor that the caller supplies."""
        self.roots[name] = spec
        return Tensor(name, spec)

    def convert(self, value: Typed, conversion: PlanMaker, name: str) -> Tensor:
        """Apply an elementwise plan, given as a function of its input."""
        if isinstance(value, Tensor):
            return self._emit(conversion(value.spec), [value.name], name)
        if value.shape != value.spec.shape:
            stored = replace(value, shape=value.spec.shape)
            return self._reshaped(
                self.convert(stored, conversion, self.fresh(name)), value.shape, name
            )
        head, buffer = conversion(value.spec), [value.region.buffer]
        if value.region.items == 1:
            result = self._emit(conversion(_placed(value)), buffer, name)
        else:
            items = [
                self._emit(conversion(_placed(value, item)), buffer, self.fresh(f"{name}[{item}]"))
                for item in range(value.shape[0])
            ]
            joined = concat.Plan(inputs=_specs(items), params=concat.Params(axis=0))
            result = self._emit(joined, _names(items), name)
        return replace(result, head=head)

    def read(self, value: Typed, name: str) -> Tensor:
        """The value as a tensor, which is called `name` if it has yet to be read."""
        return value if isinstance(value, Tensor) else self.convert(value, copy, self.fresh(name))

    def publish(self, value: Typed, name: str) -> Tensor:
        """The value as a tensor of exactly this name."""
        if isinstance(value, View):
            return self.convert(value, copy, name)
        if value.name == name:
            return value
        same = cast.Plan(input=value.spec, output=value.spec)
        return replace(self._emit(same, [value.name], name), head=value.head)

    def reshape(self, value: Typed, shape: Extents, name: str) -> Typed:
        if isinstance(value, View):
            return replace(value, shape=shape)
        return value if value.shape == shape else self._reshaped(value, shape, name)

    def slice(self, value: Typed, start: Extents, stop: Extents, name: str) -> Typed:
        strides = value.spec.strides
        if isinstance(value, View) and strides is not None and value.shape == value.spec.shape:
            cropped = TensorSpec(
                shape=tuple(end - begin for begin, end in zip(start, stop)),
                dtype=value.spec.dtype,
                layout=Strided(strides_bytes=strides),
                offset_bytes=value.spec.offset + dot(start, strides) or None,
            )
            return View(value.region, cropped, cropped.shape)
        whole = self.read(value, name)
        plan = slicing.Plan(input=whole.spec, params=slicing.Params(start=start, stop=stop))
        return self._emit(plan, [whole.name], name)

    def pack(self, values: Sequence[Typed], batch: int, name: str) -> Tensor:
        """Lay values end to end; with a batch, item 0 of each, then item 1 of each."""
        parts = [self.read(value, name) for value in values]
        if batch > 1:
            for part in parts:
                _check_batch(part.spec, batch)
            parts = [self._item(part, item) for item in range(batch) for part in parts]
        return self._emit(pack.Plan(inputs=_specs(parts)), _names(parts), name)

    def fresh(self, name: str) -> str:
        """A name like this one that no node or tensor has."""
        unique = f"{name}~{len(self._taken)}"
        while unique in self._taken:
            unique += "~"
        self._taken.add(unique)
        return unique

    def pipeline(self, inputs: Sequence[str], outputs: Sequence[str]) -> Pipeline:
        """The steps that `outputs` need. Other roots that they read follow `inputs`."""
        steps, needed = steps_behind(self._steps.values(), outputs)
        roots = [*inputs, *(name for name in self.roots if name in needed)]
        return Pipeline({name: self.roots[name] for name in roots}, steps, outputs)

    def _emit(self, plan: Plan, reads: list[str], name: str) -> Tensor:
        require_within(len(self._steps) + 1, MAX_STEPS, "plans")
        self._steps[name] = Step(plan=plan, reads=tuple(reads), writes=name)
        return Tensor(name, plan.output_specs[0])

    def _reshaped(self, tensor: Tensor, shape: Extents, name: str) -> Tensor:
        plan = reshape.Plan(input=tensor.spec, params=reshape.Params(shape=shape))
        return replace(self._emit(plan, [tensor.name], name), head=tensor.head)

    def _item(self, tensor: Tensor, item: int) -> Tensor:
        """One item of a batch, in the batch's layout."""
        rest = tensor.shape[1:]
        params = slicing.Params(start=(item, *(0 for _ in rest)), stop=(item + 1, *rest))
        output = tensor.spec.model_copy(update={"shape": (1, *rest)})
        plan = slicing.Plan(input=tensor.spec, output=output, params=params)
        return self._emit(plan, [tensor.name], self.fresh(f"{tensor.name}[{item}]"))


def view(region: Region, spec: TensorSpec) -> View:
    """Take a region's bytes as a tensor that fills it."""
    if region.items > 1:
        _check_batch(spec, region.items)
    return View(region, spec, spec.shape)


def _check_batch(spec: TensorSpec, batch: int) -> None:
    require_within(batch, MAX_OPERANDS, "batch items", "config_params.actual_batch_size")
    if spec.shape[:1] != (batch,):
        raise invalid(
            "config_params.actual_batch_size",
            f"the batch is {batch}, which must be the first extent of {spec.summary()}",
        )


def _placed(value: View, item: int | None = None) -> TensorSpec:
    """The spec of a view, or of one item of it, counting from the start of the whole buffer."""
    region, shape = value.region, value.spec.shape
    run, within = divmod(value.spec.offset, region.size // region.items)
    if item is not None:
        run, shape = run + item, (1, *shape[1:])
    offset = region.offset + run * region.pitch + within
    return value.spec.model_copy(update={"shape": shape, "offset_bytes": offset})


def _specs(tensors: Sequence[Tensor]) -> tuple[TensorSpec, ...]:
    return tuple(tensor.spec for tensor in tensors)


def _names(tensors: Sequence[Tensor]) -> list[str]:
    return [tensor.name for tensor in tensors]
