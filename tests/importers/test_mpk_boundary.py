"""The buffers that SiMa's runtime takes and hands out, and the manual's loop around it."""

import re
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest

import sima_kernels as sk
from tests.importers.mpk_builder import Builder, Node, dense

PAGE = Path(__file__).parents[2] / "docs" / "model-packs.md"
IMAGE = np.arange(45, dtype=np.float32).reshape(1, 3, 5, 3)
PADDED_HEAD = np.random.default_rng(0).integers(-128, 128, (1, 2, 3, 32), np.int8)


def padded_head_model():
    model = Builder()
    codes = model.quantize(model.input("image", IMAGE.shape), "q", [(1.0, 1)])
    (raw,) = model.mla([codes], [dense("raw", PADDED_HEAD.shape, "int8")])
    model.dequantize(model.slice(raw, "crop", (0, 0, 0, 0), (1, 2, 3, 24)), "dq/y", [(2.0, 0)])
    return model


def test_the_manuals_loop_reads_a_head_with_padded_pixels(tmp_path, monkeypatch):
    view = PADDED_HEAD[..., :24]
    head = MagicMock(**{"to_numpy.return_value": view})
    head.copy_payload_bytes.return_value = view.tobytes()
    pyneat = MagicMock()
    pyneat.Graph().build().run.return_value = [head]
    monkeypatch.setitem(sys.modules, "pyneat", pyneat)
    loop = re.search("import pyneat.*?(?=```)", PAGE.read_text(encoding="utf-8"), re.DOTALL)[0]
    names = {"images": [IMAGE]}
    exec(loop.replace("yolo_mpk.tar.gz", str(padded_head_model().save(tmp_path))), names)
    np.testing.assert_array_equal(names["outputs"]["y"], view / 2)


def test_in_place_takes_whole_bytes_but_not_a_copy_without_its_padding(tmp_path):
    post = sk.load_mpk(padded_head_model().save(tmp_path), in_place=True).post
    np.testing.assert_array_equal(post.run(PADDED_HEAD.tobytes())["y"], PADDED_HEAD[..., :24] / 2)
    with pytest.raises(sk.KernelError, match="144 bytes"):
        post.run(PADDED_HEAD[..., :24].tobytes())


@pytest.mark.parametrize(
    ("padding", "expected"),
    [
        (None, IMAGE + 1),
        ("total", np.pad(IMAGE.ravel() + 1, (0, 3))),
        ({"q": "channels"}, np.pad(IMAGE + 1, [(0, 0), (0, 0), (0, 0), (0, 13)])),
    ],
)
def test_padded_inputs(tmp_path, padding, expected):
    pre = sk.load_mpk(padded_head_model().save(tmp_path), pad_inputs=padding).pre
    np.testing.assert_array_equal(pre.run(IMAGE)["q"], expected)
    assert pre.workspace_bytes == 0


def test_only_the_named_input_is_padded_and_to_16_bytes(tmp_path):
    model = Builder()
    inputs = [model.cast(model.input(f"x{name}", (1, 2, 3)), name, "bfloat16") for name in "ab"]
    model.mla(inputs, [Node("y", 16)])
    pre = sk.load_mpk(model.save(tmp_path), pad_inputs={"b": "channels"}).pre
    assert [spec.shape for spec in pre.outputs.values()] == [(1, 2, 3), (1, 2, 8)]


@pytest.mark.parametrize(
    ("padding", "words"),
    [
        ("pixel", "unknown padding"),
        ({"tile": "total"}, "did you mean 'tiles'"),
        ({"tiles": "channels"}, "no channels to pad"),
        ({"direct": "total"}, "no step on the host writes it"),
    ],
)
def test_padding_that_cannot_be_done_is_refused(tmp_path, padding, words):
    model = Builder()
    tiles = model.tessellate(model.quantize(model.input("x", IMAGE.shape), "q"), "tiles", (2, 5, 3))
    model.mla([tiles, model.input("direct", (1, 3))], [Node("y", 16)])
    with pytest.raises(sk.KernelError, match=words) as caught:
        sk.load_mpk(model.save(tmp_path), pad_inputs=padding)
    assert caught.value.field.startswith("pad_inputs")
