"""`bench`: check and time specs on this machine, beside NumPy and a plain copy."""

from pathlib import Path

import typer

from sima_kernels.cli.bench.table import report
from sima_kernels.cli.bench.typical import typical_specs
from sima_kernels.cli.pack_options import PackOptions
from sima_kernels.cli.specs import load_stages
from sima_kernels.pipeline import Pipeline
from sima_kernels.plan import Plan

__all__ = ["chosen_specs", "report"]


def chosen_specs(path: Path | None, options: PackOptions) -> dict[str, Plan | Pipeline]:
    """By the names of their rows."""
    if path is not None:
        stages = load_stages(path, options, alone=True)
        return {f"stage {name}" if name else path.name: spec for name, spec in stages.items()}
    if options != PackOptions():
        raise typer.BadParameter("the options for a model pack need one", param_hint="SPEC")
    return typical_specs()
