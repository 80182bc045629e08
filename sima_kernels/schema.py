"""JSON Schemas for editors: `python -m sima_kernels.schema FOLDER` writes them."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic.json_schema import models_json_schema

from sima_kernels import ops
from sima_kernels.pipeline import Pipeline
from sima_kernels.runnable import FORMAT_VERSION
from sima_kernels.spec.tensor import LAYOUTS

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_HEADER = {"$schema": {"type": "string"}, "version": {"const": FORMAT_VERSION}}
_NAMES = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}


def _definitions() -> tuple[dict[str, Any], dict[str, Any]]:
    """Each op module's plan, and the definitions that they refer to."""
    modules = {name: getattr(ops, name).Plan for name in ops.__all__}
    keys, schema = models_json_schema([(plan, "validation") for plan in modules.values()])
    shared = schema["$defs"]
    for layout in LAYOUTS.values():
        shared[layout.__name__].setdefault("required", []).append("kind")
    plans = {}
    for name, model in modules.items():
        plan = plans[name] = shared.pop(keys[model, "validation"]["$ref"].rpartition("/")[2])
        names = [op for op in ops.PLANS if ops.PLANS[op] is model]
        names += [alias for alias, (op, _) in ops.SIMA_NAMES.items() if op == name]
        plan["properties"]["op"] = {"enum": names}
        plan["properties"]["output"].pop("default", None)
        plan |= {"title": name, "description": getattr(ops, name).__doc__}
        plan["required"] = sorted({"op", *plan["required"]})
    return plans, shared


def _with(schema: dict[str, Any], properties: dict[str, Any]) -> dict[str, Any]:
    return schema | {"properties": properties | schema["properties"]}


def _document(schema: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """The schema with just the definitions that it needs."""
    used: dict[str, Any] = {}
    while missing := [
        n for n in shared if n not in used and f'"#/$defs/{n}"' in json.dumps([schema, used])
    ]:
        used |= {name: shared[name] for name in missing}
    return {"$schema": _DIALECT, **schema, "$defs": dict(sorted(used.items()))}


def schemas() -> dict[str, str]:
    """The text of each schema file, by name. `spec.schema.json` accepts whatever `sk.load` does."""
    plans, shared = _definitions()
    steps = [
        _with(plan, {"reads": _NAMES, "writes": _NAMES})
        | {
            "required": [
                "writes",
                *(key for key in plan["required"] if key not in ("input", "inputs")),
            ]
        }
        for plan in plans.values()
    ]
    plans["pipeline"] = {
        "title": "pipeline",
        "description": Pipeline.__doc__,
        "type": "object",
        "properties": {
            "op": {"const": "pipeline"},
            "inputs": {"type": "object", "additionalProperties": {"$ref": "#/$defs/TensorSpec"}},
            "steps": {"type": "array", "items": {"anyOf": steps}},
            "outputs": _NAMES,
        },
        "required": ["op", "inputs", "outputs"],
        "additionalProperties": False,
    }
    documents = {name: _with(plan, _HEADER) for name, plan in plans.items()}
    files = {name: documents[name] for name in ("dequant", "quant", "cast", "pipeline")}
    files["spec"] = {"title": "plan or pipeline", "anyOf": list(documents.values())}
    return {
        f"{name}.schema.json": json.dumps(_document(each, shared), indent=1) + "\n"
        for name, each in files.items()
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for file_name, text in schemas().items():
        (folder / file_name).write_text(text)
