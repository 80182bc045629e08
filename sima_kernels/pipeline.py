"""Plans joined by the names they read and write, fused and run as one program."""

import linecache
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from numpy import ndarray
from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    model_serializer,
    model_validator,
)
from typing_extensions import Self

from sima_kernels import ops
from sima_kernels.errors import invalid, translated, unknown
from sima_kernels.ir.lengths import length_of
from sima_kernels.ir.nest import Nest, input_nest, name_origin
from sima_kernels.limits import MAX_OPERANDS, MAX_STEPS, require_within
from sima_kernels.locks import importing
from sima_kernels.ops.view import reinterpreted
from sima_kernels.plan import Plan
from sima_kernels.runnable import Runnable
from sima_kernels.runtime.buffers import Port, arrange
from sima_kernels.spec.fields import listing, ordered
from sima_kernels.spec.model import Model
from sima_kernels.spec.strides import same_strides
from sima_kernels.spec.tensor import TensorSpec

if TYPE_CHECKING:
    from sima_kernels.runtime.executor import Executor, PipelineExecutor

Name = Annotated[str, Field(min_length=1, max_length=1024, strict=True)]


def _listed(names: object) -> object:
    return (names,) if isinstance(names, str) else ordered(names)


NameList = Annotated[tuple[Name, ...], listing(MAX_OPERANDS)]
Names = Annotated[NameList, BeforeValidator(_listed)]


def _one_or_several(names: object) -> object:
    return names[0] if isinstance(names, list | tuple) and len(names) == 1 else ordered(names)


class SourceLine(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"{os.path.basename(self.file)}:{self.number}{': ' if text else ''}{text}"


class Step(Model):
    """A plan, the names of its inputs, and the name of its output (or one for each)."""

    plan: Annotated[Plan, BeforeValidator(ops.build)]
    reads: Names = ()
    writes: Annotated[Name | NameList, BeforeValidator(_one_or_several)]

    if TYPE_CHECKING:

        def __init__(self, plan: Plan, reads: Sequence[str] = (), writes: Sequence[str] = ()): ...

    def model_post_init(self, context: Any) -> None:
        for field, names, specs in (
            ("reads", self.reads, self.plan.input_specs),
            ("writes", self.written, self.plan.output_specs),
        ):
            if len(names) != len(specs):
                raise invalid(
                    field, f"has {len(names)} names, but {self.plan.op} needs {len(specs)}"
                )

    @property
    def written(self) -> tuple[str, ...]:
        return (self.writes,) if isinstance(self.writes, str) else self.writes

    @property
    def line(self) -> SourceLine | None:
        """Where a traced step was written. It is no field, so it is neither saved nor compared."""
        return self.__dict__.get("_line")

    def at(self, line: SourceLine | None) -> Self:
        self._fill_in("_line", line)
        return self

    def renamed(self, names: Mapping[str, str]) -> "Step":
        """The step with the tensors that are keys of `names` called by its values."""
        reads, writes = (
            [names.get(name, name) for name in side] for side in (self.reads, self.written)
        )
        return Step(self.plan, reads, writes)

    def describe(self) -> dict[str, Any]:
        return {
            "operation": _operation(self.plan),
            "reads": list(self.reads),
            "writes": {
                name: f"{spec.dtype} {spec.shape}"
                for name, spec in zip(self.written, self.plan.output_specs)
            },
            "line": self.line and str(self.line),
        }

    @model_serializer(when_used="json")
    def _flattened(self) -> dict[str, Any]:
        fields = self.plan.to_data()
        return {"op": fields["op"], "reads": self.reads, "writes": self.writes, **fields}


def _operation(plan: Plan) -> str:
    """The op's name, or for a map those of its ufuncs."""
    if isinstance(plan, ops.vmap.Plan):
        return f"vmap[{_operation(plan.params.plan)}]"
    if isinstance(plan, ops.map.Plan) and (calls := plan.params.function.calls):
        names = list(dict.fromkeys(call.op for call in calls))
        return names[0] if len(names) == 1 else f"map[{', '.join(names)}]"
    return plan.op


def _step(data: Any, specs: Mapping[str, TensorSpec]) -> Step:
    """A step from its JSON form, in which the inputs default to the specs of what it reads."""
    if not isinstance(data, dict) or "plan" in data:
        return Step.model_validate(data)
    fields = dict(data)
    names = {key: fields.pop(key) for key in ("reads", "writes") if key in fields}
    plan_class = ops.plan_class(fields)
    reads = _listed(names.get("reads", ()))
    if not isinstance(reads, list | tuple):
        raise invalid("reads", "expected a list of names")
    require_within(len(reads), MAX_OPERANDS, "names", "reads")
    read = [_spec_of(name, specs, f"reads[{k}]") for k, name in enumerate(reads)]
    if "inputs" in plan_class.model_fields:
        fields.setdefault("inputs", read)
    elif "input" in plan_class.model_fields and read:
        fields.setdefault("input", read[0])
    return Step.model_validate({"plan": ops.build(fields), **names})


def _spec_of(name: object, specs: Mapping[str, TensorSpec], field: str) -> TensorSpec:
    if not isinstance(name, str) or name not in specs:
        raise unknown("tensor", name, list(specs)[-50:], field)
    return specs[name]


def is_same_tensor(declared: TensorSpec, actual: TensorSpec) -> bool:
    if (declared.shape, declared.dtype) != (actual.shape, actual.dtype):
        return False
    if declared.offset != actual.offset and actual.is_flat_bytes and declared.offset:
        return False
    if declared.strides is None or actual.strides is None:
        return declared.layout == actual.layout
    return same_strides(declared.shape, declared.strides, actual.strides)


def _add_step(step: Step, specs: dict[str, TensorSpec]) -> None:
    """Check a step against the `specs` of the tensors before it, and add those that it writes."""
    for k, (name, declared) in enumerate(zip(step.reads, step.plan.input_specs)):
        actual = _spec_of(name, specs, f"reads[{k}]")
        with translated("input" if hasattr(step.plan, "input") and not k else f"inputs[{k}]"):
            _as_declared(input_nest(actual), actual, declared, name)
    for name, spec in zip(step.written, step.plan.output_specs):
        if name in specs:
            raise invalid("writes", f"{name!r} is already written; each name is written once")
        specs[name] = spec


def _output_names(given: Any) -> list[str]:
    names = list(given) if isinstance(given, Mapping) else _listed(given)
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise invalid("", "expected a list of names")
    require_within(len(names), MAX_OPERANDS, "outputs")
    return list(names)


class Pipeline(Runnable):
    """Named inputs, steps in order, and the names to return. `outputs` then maps them to specs."""

    op: Literal["pipeline"] = "pipeline"
    inputs: Annotated[dict[Name, TensorSpec], Field(max_length=MAX_OPERANDS)]
    steps: tuple[Step, ...] = ()
    outputs: Annotated[
        dict[str, TensorSpec],
        PlainValidator(_output_names, json_schema_input_type=list[str]),
        PlainSerializer(list, when_used="json"),
    ]

    if TYPE_CHECKING:

        def __init__(
            self, inputs: Mapping[str, Any], steps: Sequence[Any] = (), outputs: Sequence[str] = ()
        ): ...

        def compile(self, threads: int | None = None) -> "PipelineExecutor": ...

    @model_validator(mode="before")
    @classmethod
    def _read_steps(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not isinstance(data.get("inputs"), Mapping):
            return data
        steps = data.get("steps", ())
        if not isinstance(steps, list | tuple):
            return data
        require_within(len(steps), MAX_STEPS, "steps", "steps")
        require_within(len(data["inputs"]), MAX_OPERANDS, "inputs", "inputs")
        inputs = {}
        for name, spec in data["inputs"].items():
            with translated("inputs", str(name)):
                inputs[name] = TensorSpec.model_validate(spec)
        specs, built = dict(inputs), []
        for number, step in enumerate(steps):
            with translated("steps", number):
                built.append(_step(step, specs))
            specs.update(zip(built[-1].written, built[-1].plan.output_specs))
        return {**data, "inputs": inputs, "steps": built}

    def model_post_init(self, context: Any) -> None:
        specs = dict(self.inputs)
        for number, step in enumerate(self.steps):
            with translated("steps", number):
                _add_step(step, specs)
        names = list(self.outputs)
        if not names or len(set(names)) < len(names):
            raise invalid("outputs", f"must name at least one tensor, and each once; got {names}")
        outputs = {name: _spec_of(name, specs, f"outputs[{k}]") for k, name in enumerate(names)}
        for name, spec in outputs.items():
            with translated("outputs", name):
                spec.require_writable()
        self._fill_in("inputs", _Specs(self.inputs))
        self._fill_in("outputs", _Specs(outputs))
        self._fill_in("_specs", _Specs(specs))
        if any(step.plan.varying_outputs for step in self.steps):
            self._note_varying(self.lower(*map(input_nest, self.input_specs)))

    @property
    def specs(self) -> Mapping[str, TensorSpec]:
        """The spec of every named tensor."""
        return self.__dict__["_specs"]  # type: ignore[no-any-return]

    @property
    def input_specs(self) -> tuple[TensorSpec, ...]:
        return tuple(self.inputs.values())

    @property
    def output_specs(self) -> tuple[TensorSpec, ...]:
        return tuple(self.outputs.values())

    def lower(self, *inputs: Nest) -> list[Nest]:
        specs, nests = self.specs, dict(zip(self.inputs, inputs))
        views: dict[tuple[Nest, TensorSpec], Nest] = {}
        results: dict[tuple[object, ...], Sequence[Nest]] = {}
        for number, step in enumerate(self.steps):
            with translated("steps", number):
                sources = [
                    views.setdefault(
                        (nests[name], spec), _as_declared(nests[name], specs[name], spec, name)
                    )
                    for name, spec in zip(step.reads, step.plan.input_specs)
                ]
                # A step that repeats an earlier one shares its result.
                key = (step.plan, *sources)
                if key not in results:
                    results[key] = step.plan.applied_to(*sources)
                    name_origin(results[key], sources, step.written[0])
            nests.update(zip(step.written, results[key]))
        return [nests[name] for name in self.outputs]

    def ports(self) -> tuple[list[Port], list[Port]]:
        readers: dict[str, list[TensorSpec]] = {name: [] for name in self.inputs}
        for step in self.steps:
            for name, spec in zip(step.reads, step.plan.input_specs):
                readers.get(name, []).append(spec)
        inputs = []
        for name, spec in self.inputs.items():
            only_views = readers[name] and not any(
                is_same_tensor(each, spec) for each in readers[name]
            )
            views = tuple(readers[name]) if only_views else None
            inputs.append(Port(f"inputs.{name}", spec, views, name))
        return inputs, [
            Port(f"out.{name}", spec, None, name) for name, spec in self.outputs.items()
        ]

    def describe(self, threads: int | None = None) -> dict[str, Any]:
        return super().describe(threads) | {"steps": [step.describe() for step in self.steps]}

    def _title(self) -> str:
        lines: list[str] = [self.op]
        for step in (each.describe() for each in self.steps):
            call = f"{step['operation']}({', '.join(step['reads'])})"
            line = f"{', '.join(step['writes'])} = {call}: {', '.join(step['writes'].values())}"
            lines.append(f"{line}  # {step['line']}" if step["line"] else line)
        return "\n  ".join(lines)

    def _executor_class(self) -> "type[Executor]":
        with importing():
            from sima_kernels.runtime.executor import PipelineExecutor, VaryingPipelineExecutor

        return VaryingPipelineExecutor if self.varying_outputs else PipelineExecutor

    def run(self, /, *inputs: Any, out: Any = None, **named: Any) -> dict[str, Any]:
        """Run on buffers, compiling the first time. On traced values, become part of the trace."""
        if named or (inputs and type(inputs[0]) is dict):
            inputs = arrange(tuple(self.inputs), inputs, named)
        for value in inputs:
            if type(value) is not ndarray and hasattr(value, "trace_run"):
                return value.trace_run(self, inputs, out)  # type: ignore[no-any-return]
        if len(inputs) == 1:
            return self._executor.call_one(inputs[0], out)  # type: ignore[no-any-return]
        return self._executor(*inputs, out=out)  # type: ignore[no-any-return]


def as_pipeline(spec: Plan | Pipeline) -> Pipeline:
    """A plan becomes one step from `input` to `output`; several of either are numbered."""
    if isinstance(spec, Pipeline):
        return spec
    reads = _numbered("input", len(spec.input_specs))
    writes = _numbered("output", len(spec.output_specs))
    step = Step(plan=spec, reads=reads, writes=writes)
    return Pipeline(dict(zip(reads, spec.input_specs)), [step], writes)


def _numbered(name: str, count: int) -> tuple[str, ...]:
    return (name,) if count == 1 else tuple(f"{name}{index}" for index in range(count))


def steps_behind(steps: Iterable[Step], names: Iterable[str]) -> tuple[list[Step], set[str]]:
    """The steps that these tensors need, in order, and the names of all tensors that they need."""
    needed, kept = set(names), []
    for step in reversed(list(steps)):
        if needed.intersection(step.written):
            needed.update(step.reads)
            kept.append(step)
    return kept[::-1], needed


class _Specs(dict[str, TensorSpec]):
    """A dict that cannot be changed after validation."""

    def _frozen(self, *args: Any, **options: Any) -> Any:
        raise TypeError("a Pipeline is frozen; use model_copy(update=...)")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _frozen

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _as_declared(nest: Nest, actual: TensorSpec, declared: TensorSpec, name: str) -> Nest:
    """A tensor as a step declares it: itself, or a view of its bytes."""
    if is_same_tensor(declared, actual):
        return nest
    if length_of(nest.shape):
        raise invalid("", f"the length of {name!r} varies, so it cannot be read as something else")
    if not actual.is_flat_bytes:
        problem = f"is {declared.summary()}, but {name!r} is {actual.summary()}"
        raise invalid("", f"{problem}; only a flat uint8 tensor can be read as something else")
    return reinterpreted(nest, declared)
