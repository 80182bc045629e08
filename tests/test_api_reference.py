"""The manual lists every public name with its signature, and every op with its parameters."""

import inspect
import re
from pathlib import Path

import pytest

import sima_kernels as sk

DOCS = Path(__file__).parents[1] / "docs"
PUBLIC = {name: module for module in (sk.trace, sk) for name in module.__all__}


def rows(page):
    """The cells of each table row, by every name in its first cell."""
    found = {}
    for line in (DOCS / page).read_text(encoding="utf-8").splitlines():
        if line.startswith("| `"):
            cells = line.split("|")[1:-1]
            found |= dict.fromkeys(re.findall(r"`(\w+)[`(]", cells[0]), cells)
    return found


def written(function):
    """A signature as the reference writes it: without annotations, and with double quotes."""
    parameters = inspect.signature(function).parameters.values()
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return str(plain).replace("'", '"')


def test_every_public_name_is_listed():
    assert sorted(PUBLIC.keys() - rows("api.md").keys()) == []


@pytest.mark.parametrize("name", [name for name in PUBLIC if name.islower()])
def test_signatures_are_current(name):
    if name == "from_onnx":
        pytest.importorskip("onnx")
    value = getattr(PUBLIC[name], name)
    assert inspect.ismodule(value) or f"{written(value)}`" in rows("api.md")[name][0]


@pytest.mark.parametrize("op", sk.ops.PLANS)
def test_every_op_is_listed_with_its_params(op):
    listed = re.findall(r"`(\w+)", rows("pipelines.md")[op][2])
    params = sk.ops.PLANS[op].model_fields["params"].annotation
    assert sorted(listed) == sorted(params.model_fields)
