"""Every python block of the manual runs, and every json block loads."""

import re
import textwrap
from pathlib import Path

import pytest

import sima_kernels as sk

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OPTIONAL = {"ai_edge_litert", "dask", "matplotlib", "mlx", "onnx", "onnxruntime", "torch"}
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    """Each block, after enough blank lines that errors give the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, match.start(3)) + textwrap.dedent(match[3])
        for match in FENCE.finditer(text)
        if match[2] == language
    ]


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, language)]


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    missing, unfinished = set(), set()
    for block in blocks(page, "python"):
        code = compile(block, str(page), "exec")
        try:
            exec(code, namespace)
        except (ModuleNotFoundError, NameError) as error:
            # The rest of the page still runs, but for blocks that need this one's names.
            if isinstance(error, ModuleNotFoundError) and error.name in OPTIONAL:
                missing.add(error.name)
            elif not (isinstance(error, NameError) and error.name in unfinished):
                raise
            unfinished.update(code.co_names)
    if missing:
        pytest.skip(f"{', '.join(sorted(missing))} is not installed")


@pytest.mark.parametrize("page", pages_with("json"))
def test_json_blocks_load(page):
    for block in blocks(page, "json"):
        loaded = sk.loads(block)
        assert sk.loads(loaded.to_json()) == loaded


@pytest.mark.parametrize(("chip", "alignment"), [("Orin", 64), ("Xavier", 32)])
def test_dla_image_rows_have_tensorrts_alignment(chip, alignment):
    page = (ROOT / "docs" / "layouts.md").read_text(encoding="utf-8")
    row = rf"DLA_HWC4 on {chip}.*`(\w+)` \| `\(N, 4, H, up\(W, (\d+) / e\)\)`"
    order, width = re.search(row, page).groups()
    layout = sk.Blocked(axes="NCHW", order=order, padded_shape=(1, 4, 2, int(width)))
    spec = sk.TensorSpec(shape=(1, 3, 2, 5), dtype="int8", layout=layout)
    assert spec.byte_offsets((0, 0, 1, 0)) == (alignment,)


def test_blocks_are_found():
    assert pages_with("python") and pages_with("json")
