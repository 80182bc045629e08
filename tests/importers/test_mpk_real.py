"""Manifests written by SiMa's compiler. They are not part of this repository."""

import json
from pathlib import Path

import numpy as np
import pytest

import sima_kernels as sk
from tests.importers.mpk_reference import assert_same, assert_stage, interpret

FOLDER = Path(__file__).parents[3] / "shared" / "data" / "mpk"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="SiMa's manifests are absent")

YOLO = [f"{kind}_{level}" for kind in ("bbox", "class_prob") for level in range(3)]
OUTPUTS = {
    "yolov8n_int8": YOLO,
    "yolov8n_bf16": YOLO,
    "ssd_mobilenet_v3_w8a8": [
        f"ssd_{kind}_{n}" for kind in ("loc", "confidence") for n in range(6)
    ],
    "efficientsam3": ["cast_7", "cast_8"],
    "nemotron_joiner_argmax": ["slice_MLA_0_slice_transform"],
}


def load(model, **options):
    options = {"channel_tiles": "outermost", "partial": True} | options
    return sk.load_mpk(FOLDER / f"{model}_mpk.json", **options)


@pytest.fixture(scope="module", params=OUTPUTS)
def case(request):
    manifest = json.loads((FOLDER / f"{request.param}_mpk.json").read_text())
    return request.param, manifest, interpret(manifest)


def names(nodes):
    return [node["name"] for node in nodes]


def test_stages_have_the_manifests_names_and_need_no_workspace(case):
    model, manifest, _ = case
    pack = load(model)
    (mla,) = (plugin for plugin in manifest["plugins"] if plugin["processor"] == "MLA")
    assert pack.stages == (pack.pre, pack.post)
    assert list(pack.pre.inputs) == list(pack.input_ranges) == names(manifest["input_nodes"])
    assert list(pack.pre.outputs) == names(mla["input_nodes"])
    assert list(pack.post.inputs) == names(mla["output_nodes"])
    assert list(pack.post.outputs) == list(pack.heads) == OUTPUTS[model]
    for stage in pack.stages:
        assert stage.workspace_bytes == 0
        assert sk.loads(stage.to_json()) == stage


@pytest.mark.parametrize("stage", ["pre", "post"])
def test_stages_equal_the_address_formula(case, stage):
    model, _, nodes = case
    assert_stage(getattr(load(model), stage), nodes)


def test_unpacked_post_and_heads_take_each_heads_own_bytes(case):
    model, _, nodes = case
    pack = load(model, unpacked=True)
    outputs = pack.post.run(*(nodes[name] for name in pack.post.inputs))
    assert_stage(pack.post, nodes)
    for buffer, (name, head) in zip(pack.post.inputs, pack.heads.items(), strict=True):
        assert_same(head.run(nodes[buffer].tobytes()), outputs[name].reshape(-1).view("uint8"))


def test_only_the_bf16_yolo_rests_on_the_inferred_tile_order(case, recwarn):
    load(case[0], channel_tiles=None)
    assert len(recwarn) == (1 if case[0] == "yolov8n_bf16" else 0)


def test_in_place_post_takes_padded_heads_as_strided_arrays(case):
    model, _, nodes = case
    post = load(model, in_place=True).post
    heads = [
        np.ndarray(spec.shape, spec.type.numpy, nodes[name], strides=spec.strides)
        for name, spec in post.inputs.items()
    ]
    expected = load(model, unpacked=True).post.run(*(nodes[name] for name in post.inputs))
    for name, actual in post.run(*heads).items():
        assert actual.tobytes() == expected[name].tobytes()


def test_a65_code_ends_the_pipeline():
    with pytest.raises(sk.KernelError, match="APU_1"):
        load("nemotron_joiner_argmax", partial=False).post.compile()
    pack = load("nemotron_joiner_argmax")
    assert pack.skipped == ("APU_1", "EV_2/reshape_0")
    assert [*pack.post.outputs.values()] == [sk.TensorSpec(shape=(1, 1, 1, 1), dtype="int32")]


@pytest.mark.parametrize(("order", "offset"), [("outermost", 204_800), ("innermost", 8_192)])
def test_the_order_of_channel_tiles_can_be_chosen(order, offset):
    head = load("yolov8n_bf16", channel_tiles=order).heads["bbox_0"]
    assert head.input.byte_offsets((0, 0, 0, 16))[0] == offset
