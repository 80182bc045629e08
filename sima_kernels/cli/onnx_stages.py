"""An ONNX model as SPEC: its input edges are the stage `pre`, and its output edges `post`."""

from collections.abc import Sequence
from pathlib import Path

import sima_kernels as sk
from sima_kernels.cli.keywords import keywords
from sima_kernels.cli.terminal import warn
from sima_kernels.errors import KernelError
from sima_kernels.pipeline import Pipeline, as_pipeline
from sima_kernels.plan import Plan
from sima_kernels.spec.tensor import TensorSpec
from sima_kernels.trace.graph import fresh_name

# The name of an edge's input, the edge, and the name of its output.
_Named = tuple[str, Plan | Pipeline, str]


def onnx_stages(path: Path, shapes: Sequence[str]) -> dict[str, Pipeline]:
    """Those of the two that have any edge. Tensors have the names that the model gives them."""
    given = keywords(shapes, "--shape").items()
    try:
        edges = sk.from_onnx(path, shapes={k: v if isinstance(v, list) else [v] for k, v in given})
    except KernelError as error:
        if not error.field.startswith("shapes"):
            raise
        advice = "On the command line, that is --shape NAME=1,3,224,224"
        raise KernelError(error.code, error.field, f"{error.message}. {advice}") from None
    for name, reason in edges.skipped.items():
        warn(f"{path}: {name!r} is left out: {reason}")
    if not edges.codes:
        raise KernelError("unsupported", "", "every input and output of the model is left out")

    def real(name: str) -> str:
        """Where the model itself takes or returns codes, it has no name for their values."""
        return f"{name}.real" if edges.codes[name] == name else name

    stages = {
        "pre": [(real(name), edge, edges.codes[name]) for name, edge in edges.inputs.items()],
        "post": [(edges.codes[name], edge, real(name)) for name, edge in edges.outputs.items()],
    }
    return {stage: _side_by_side(named) for stage, named in stages.items() if named}


def _side_by_side(edges: Sequence[_Named]) -> Pipeline:
    inputs: dict[str, TensorSpec] = {}
    steps = []
    taken = {name for reads, _, writes in edges for name in (reads, writes)}
    for reads, edge, writes in edges:
        pipeline = as_pipeline(edge)
        (first,), (last,) = pipeline.inputs, pipeline.outputs
        inputs[reads] = pipeline.inputs[first]
        names = {first: reads, last: writes}
        for name in pipeline.specs:
            if name not in names:
                names[name] = fresh_name(f"{writes}.{name}", taken)
        steps += [step.renamed(names) for step in pipeline.steps]
    return Pipeline(inputs, steps, [writes for _, _, writes in edges])
