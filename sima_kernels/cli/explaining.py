"""`explain`: loops, an element's bytes, and the picture of memory."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import typer

from sima_kernels.cli.writers import require_apart
from sima_kernels.diagnose import lineage
from sima_kernels.errors import KernelError, unknown
from sima_kernels.pipeline import Pipeline, as_pipeline
from sima_kernels.plan import Plan
from sima_kernels.spec.tensor import TensorSpec

Stages = Mapping[str, Plan | Pipeline]
Explanation = tuple[Any, str]  # For --json, and for people.


def parse_index(text: str) -> tuple[int, ...]:
    """
    >>> parse_index("0,3,5"), parse_index("[0, -1]"), parse_index("")
    ((0, 3, 5), (0, -1), ())
    """
    parts = text.strip("()[] ").replace(",", " ").split()
    if not all(re.fullmatch("-?[0-9]{1,18}", part) for part in parts):
        raise typer.BadParameter(f"{text!r} is not an index like 0,3,5", param_hint="--element")
    return tuple(map(int, parts))


def loops(stages: Stages) -> Explanation:
    if len(stages) == 1:
        (spec,) = stages.values()
        return spec.describe(), spec.explain()
    text = "\n\n".join(f"stage {name}\n{spec.explain()}" for name, spec in stages.items())
    return {name: spec.describe() for name, spec in stages.items()}, text


def stored_tensors(stages: Stages, wanted: str | None) -> dict[str, TensorSpec]:
    """Every tensor that a caller's buffers hold. A view is named after what is made from it."""
    found: dict[str, TensorSpec] = {}
    names: dict[str, None] = {}
    for stage, spec in stages.items():
        pipeline = as_pipeline(spec)
        tensors = []
        for step in pipeline.steps:
            made = lineage.written_sites(step)[0].tensor
            for name, each in lineage.read_sites(step):
                if name in pipeline.inputs:
                    whole = each == pipeline.inputs[name]
                    tensors.append(
                        (name, name, each) if whole else (made, f"{made} in {name}", each)
                    )
        tensors += [(name, name, each) for name, each in pipeline.outputs.items()]
        prefix = f"{stage}: " if len(stages) > 1 else ""
        names |= dict.fromkeys(name for name, _, _ in tensors)
        found |= {prefix + label: each for name, label, each in tensors if wanted in (None, name)}
    if wanted is not None and not found:
        raise unknown("tensor", wanted, names, field="--tensor")
    return found


def offsets(tensors: Mapping[str, TensorSpec], index: tuple[int, ...]) -> Explanation:
    """Where the element lies in each tensor that has it."""
    data, lines = {}, []
    for name, spec in tensors.items():
        if len(index) != len(spec.shape) or not all(-n <= i < n for i, n in zip(index, spec.shape)):
            continue
        at = [position % extent for position, extent in zip(index, spec.shape)]
        entry: dict[str, Any] = {"index": at, "byte_offsets": list(map(int, spec.byte_offsets(at)))}
        noun = "bytes" if spec.type.itemsize > 1 else "byte"
        where = f"{noun} {', '.join(map(str, entry['byte_offsets']))}"
        if spec.packed:
            entry |= {"first_bit": spec.bit_offset(at) % 8, "bits": spec.type.bits}
            where += f", {entry['bits']} bits from bit {entry['first_bit']}"
        data[name] = entry
        lines.append(f"{name}{at}: {where}")
    if not data:
        shapes = ", ".join(dict.fromkeys(str(spec.shape) for spec in tensors.values()))
        raise KernelError("index", "--element", f"{list(index)} is not an index of {shapes}")
    return data, "\n".join(lines)


def draw(tensors: Mapping[str, TensorSpec], path: Path, reads: Sequence[Path]) -> None:
    require_apart(path, reads)
    from sima_kernels.diagnose.layout_picture import draw_layouts

    draw_layouts(tensors, path)
