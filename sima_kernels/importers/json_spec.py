"""Reading plans and pipelines from JSON."""

import json
import os
import re
from collections import Counter
from functools import partial
from itertools import islice
from reprlib import repr as shorten
from typing import Any

import numpy as np

from sima_kernels import ops
from sima_kernels.errors import KernelError, invalid, join_path, translated
from sima_kernels.importers.model_files import model_advice
from sima_kernels.importers.paths import checked_path
from sima_kernels.limits import (
    MAX_JSON_BYTES,
    MAX_JSON_DEPTH,
    MAX_JSON_PARTS,
    MAX_JSON_STRINGS,
    require_within,
)
from sima_kernels.pipeline import Pipeline
from sima_kernels.plan import Plan
from sima_kernels.runnable import FORMAT_VERSION
from sima_kernels.spec.fields import tag


def load(path: str | os.PathLike[str]) -> Plan | Pipeline:
    """The plan or pipeline in a JSON file."""
    return build(read(path))


def loads(text: str | bytes) -> Plan | Pipeline:
    """The plan or pipeline in JSON text, or in bytes of UTF-8, UTF-16 or UTF-32."""
    return build(parse(text))


def read(path: str | os.PathLike[str]) -> Any:
    """A file of strict JSON as Python data."""
    try:
        return parse(read_bytes(path))
    except KernelError as error:
        advice = model_advice(checked_path(path))
        if advice is None or error.code == "invalid_spec" or not os.path.exists(path):
            raise
        raise KernelError("unsupported", "", f"this is no JSON spec: {advice}") from None


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    path = checked_path(path)
    try:
        with open(path, "rb") as file:
            # In blocks, since asking for the limit at once would reserve that much.
            blocks = iter(partial(file.read, 1 << 20), b"")
            data = b"".join(islice(blocks, (MAX_JSON_BYTES >> 20) + 1))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise KernelError("invalid_file", "", f"cannot read {path[:200]}: {cause}") from error
    if len(data) > MAX_JSON_BYTES:
        raise KernelError("limit", "", f"{path} is over the limit of {MAX_JSON_BYTES:,} bytes")
    return data


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        key = next(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        raise invalid(key[:80], f"duplicate key {key[:80]!r}; keep one of them")
    return fields


class _Constant(str):
    """NaN, Infinity or -Infinity, which Python writes although JSON has no such values."""


def _refuse_constants(data: object, path: tuple[str | int, ...] = ()) -> None:
    if isinstance(data, _Constant):
        problem = f'{data} is not JSON; where such a value is meant, write "{float(data)}"'
        raise KernelError("invalid_file", join_path(*path), problem)
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            if isinstance(value, dict | list | _Constant):
                _refuse_constants(value, (*path, key))


def _require_modest(text: str) -> None:
    """Refuse JSON of too many parts or levels, before anything is built from it."""
    require_within(text.count('"') // 2, MAX_JSON_STRINGS, "strings in JSON")
    # Without escaped backslashes and quotes, every quote opens or closes a string.
    unescaped = text.replace("\\\\", "").replace('\\"', "")
    outside_strings = re.sub(r'"[^"]*"?', "", unescaped).encode(errors="ignore")
    brackets = outside_strings.translate(None, bytes(set(range(256)) - set(b"[]{}")))
    opens = np.isin(np.frombuffer(brackets[: 2 * MAX_JSON_PARTS], np.uint8), list(b"[{"))
    depth = int(np.cumsum(2 * opens.astype(np.int32) - 1).max(initial=0))
    require_within(depth, MAX_JSON_DEPTH, "levels of JSON nesting")
    require_within(len(brackets) // 2, MAX_JSON_PARTS, "lists and objects in JSON")


def parse(text: str | bytes) -> Any:
    """Strict JSON as Python data: within the limits, and with no duplicate keys."""
    if not isinstance(text, str | bytes | bytearray):
        raise KernelError("invalid_file", "", f"expected JSON text, got {type(text).__name__}")
    require_within(len(text), MAX_JSON_BYTES, "bytes of JSON")
    try:
        decoded = text if isinstance(text, str) else text.decode(json.detect_encoding(text))
        if not decoded.strip("\ufeff \t\r\n"):
            raise ValueError("it is empty")
        _require_modest(decoded)
        data = json.loads(
            decoded.removeprefix("\ufeff"), object_pairs_hook=_object, parse_constant=_Constant
        )
        if "NaN" in decoded or "Infinity" in decoded:
            _refuse_constants(data)
        return data
    except KernelError:
        raise
    except UnicodeDecodeError as error:
        raise KernelError(
            "invalid_file", "", f"not JSON text in UTF-8 or UTF-16: {error}"
        ) from None
    except ValueError as error:
        advice = "; sk.load reads a path" if str(text[-5:]).lower() == ".json" else ""
        raise KernelError("invalid_file", "", f"not valid JSON: {_cause(error)}{advice}") from None


def _cause(error: ValueError) -> str:
    """The parser says only what it expected. What it found shows a comment or a spare comma."""
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    before, found = error.doc[: error.pos].rstrip()[-1:], error.doc[error.pos : error.pos + 30]
    if before == "," and found.startswith(("]", "}")):
        return f"{error}; remove the comma before {found[0]!r}"
    return f"{error}, at {found!r}" if found else f"{error}, where it ends"


def is_manifest(data: object) -> bool:
    """Whether parsed JSON is a model pack's, and so no spec."""
    return isinstance(data, dict) and "plugins" in data and "op" not in data


def build(data: Any) -> Plan | Pipeline:
    """The plan or pipeline that parsed JSON describes."""
    if is_manifest(data):
        raise invalid("op", "is required; this looks like a model pack, which sk.load_mpk reads")
    if isinstance(data, dict):
        data = {key: value for key, value in data.items() if key != "$schema"}
        version = data.pop("version", FORMAT_VERSION)
        if isinstance(version, bool) or version != FORMAT_VERSION:
            problem = f"is {shorten(version)}"
            raise invalid(
                "version", f"{problem}, but this release reads only the number {FORMAT_VERSION}"
            )
    op = tag(data, "op", ["pipeline", *ops.PLANS, *ops.SIMA_NAMES])
    with translated():
        return Pipeline.model_validate({**data, "op": op}) if op == "pipeline" else ops.build(data)
