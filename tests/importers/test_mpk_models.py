"""Every kind of step and arrangement of steps, against the slow interpreter."""

import pickle

import numpy as np
import pytest

import sima_kernels as sk
from tests.importers.mpk_builder import Builder, Node, dense, detector, tiled_size
from tests.importers.mpk_reference import ROUNDINGS, as_bytes, assert_same, assert_stage, interpret

pytestmark = pytest.mark.filterwarnings("ignore:.*order of its channel tiles")


@pytest.fixture
def checked(tmp_path):
    """Load a model, having compared all its stages with the interpreter."""

    def load(model, **options):
        pack = sk.load_mpk(model.save(tmp_path), **options)
        nodes = interpret(model.data, channel_tiles=options.get("channel_tiles", "outermost"))
        for stage in pack.stages:
            assert_stage(stage, nodes)
        return pack

    return load


def around(head, batch=1):
    """A model whose MLA writes `head`, ready for the steps that decode it."""
    model = Builder(batch)
    model.mla([model.input("x", (batch, 4))], [head])
    return model


@pytest.mark.parametrize("unpacked", [False, True])
@pytest.mark.parametrize("batch", [1, 3])
def test_packed_inputs_and_outputs(checked, batch, unpacked):
    pack = checked(detector(batch), unpacked=unpacked)
    assert list(pack.pre.outputs) == ["pack"]
    assert list(pack.post.inputs) == (["head_0", "head_1", "head_2"] if unpacked else ["MLA_0"])
    assert [(name, spec.shape) for name, spec in pack.post.outputs.items()] == [
        ("scores", (batch, 2, 5)),
        ("boxes", (batch, 4, 5, 20)),
        ("masks", (batch, 4, 4, 32)),
    ]
    assert pack.input_ranges == {"image": (-1.0, 1.0), "extra": None}
    assert pack.skipped == ()
    assert pack.post.workspace_bytes == 0


@pytest.mark.parametrize("batch", [1, 3])
def test_a_head_decodes_its_own_bytes(tmp_path, batch):
    model = detector(batch)
    heads, nodes = sk.load_mpk(model.save(tmp_path)).heads, interpret(model.data)
    for own, result in [
        ("head_0", "dq/boxes"),
        ("head_1", "widen/masks"),
        ("head_2", "dq2/scores"),
    ]:
        assert_same(heads[result.partition("/")[2]].run(nodes[own].tobytes()), nodes[result])
    assert heads["boxes"].input.layout == sk.MlaCBlocked(tile_shape=(2, 5, 20))
    assert heads["boxes"].params.scale == np.float32(1) / np.float32(7.3)


def test_channel_tiles_innermost(checked):
    pack = checked(detector(), channel_tiles="innermost")
    assert pack.heads["masks"].input.layout.channel_tiles == "innermost"


@pytest.mark.parametrize("surplus", [-1, 1])
def test_post_takes_exactly_the_declared_size(tmp_path, surplus):
    post = sk.load_mpk(detector().save(tmp_path)).post
    with pytest.raises(sk.KernelError):
        post.run(bytes(post.inputs["MLA_0"].elements + surplus))


def test_a_pack_pickles(tmp_path):
    pack = sk.load_mpk(detector().save(tmp_path))
    assert pickle.loads(pickle.dumps(pack)) == pack


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_the_zero_point_is_added_after_rounding(tmp_path, rounding):
    model = Builder()
    codes = model.quantize(model.input("x", (1, 6)), "q", [(2.0, 3)], rounding)
    model.mla([codes], [Node("y", 16)])
    x = np.array([[-2.25, -0.75, -0.1, 0.25, 0.75, 100]], np.float32)
    expected = ROUNDINGS[rounding](np.array([[-4.5, -1.5, -0.2, 0.5, 1.5, 124]])) + 3
    np.testing.assert_array_equal(sk.load_mpk(model.save(tmp_path)).pre.run(x)["q"], expected)


@pytest.mark.parametrize(
    ("shape", "tile", "encoding", "dtype"),
    [
        ((1, 5, 7, 20), (2, 3, 16), "pad_to_16", "int8"),
        ((1, 5, 7, 20), (2, 3, 20), "cblock16", "bfloat16"),
        ((1, 3, 4, 5, 6), (2, 3, 5, 6), "compact", "int8"),  # with depth
        ((1, 10, 7), (4, 4), "compact", "int8"),  # short tiles gain leading ones
        ((1, 2, 3, 7), (1, 2, 3, 7), "cblock16", "int8"),
        ((40,), (16,), "cblock16", "int8"),
    ],
)
def test_tiles_in_both_directions(checked, shape, tile, encoding, dtype):
    model = Builder()
    x = model.input("x", shape)
    x = model.quantize(x, "narrow") if dtype == "int8" else model.cast(x, "narrow", dtype, "cast")
    tiles = model.tessellate(x, "tiles", tile, encoding)
    (raw,) = model.mla([tiles], [Node("raw", tiles.size)])
    model.detessellate(raw, "detess/y", shape, tile, encoding, dtype)
    assert checked(model).post.outputs == {"y": sk.TensorSpec(shape=shape, dtype=dtype)}


@pytest.mark.parametrize(
    ("shape", "tile", "size", "first_bytes"),
    [
        ((1, 213), (64,), 448, [32 * (c // 16) + c % 16 for c in range(213)]),  # N, C
        ((2, 3), (1, 1, 1), 192, range(0, 192, 32)),  # H, W
        ((1, 1), (1,), 32, [0]),  # either, to the same effect
    ],
)
def test_the_size_says_what_a_rank_2_frame_means(tmp_path, shape, tile, size, first_bytes):
    model = around(head := Node("raw", size))
    model.cast(model.detessellate(head, "d", shape, tile, dtype="bfloat16"), "c/y", "float32")
    raw = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    low, high = (raw[np.array(first_bytes) + plane].astype(np.uint32) for plane in (0, 16))
    y = sk.load_mpk(model.save(tmp_path)).post.run(raw)["y"]
    assert y.shape == shape
    assert_same(y, as_bytes((high << 24) | (low << 16)))


def test_a_rank_2_frame_that_stays_ambiguous_is_refused(tmp_path):
    model = around(head := Node("raw", 64))
    model.detessellate(head, "d", (2, 16), (2, 16, 16), "compact", "bfloat16")
    with pytest.raises(sk.KernelError, match=r"step 'd'.*\(N, C\) and as \(H, W\)"):
        sk.load_mpk(model.save(tmp_path))


def test_a_classifier_flattens_between_detessellating_and_dequantizing(checked):
    model = around(head := Node("raw", 1008))
    codes = model.detessellate(head, "detess", (1, 1, 1, 1000), (1, 1, 1000))
    model.dequantize(model.flatten(codes, "flatten"), "dq/logits")
    pack = checked(model)
    assert pack.post.outputs["logits"].shape == (1, 1000)
    assert pack.post.workspace_bytes == 0
    assert pack.heads["logits"].op == "dequant"


def test_slices_and_reshapes_anywhere(checked):
    model = Builder()
    x = model.slice(model.input("x", (1, 6, 8)), "crop_x", (0, 1, 0), (1, 5, 6))
    x = model.quantize(model.reshape(x, "fold_x", [1, 2, 12]), "q")
    tiled, rows = model.mla(
        [x], [Node("tiled", tiled_size((1, 4, 4, 8), (2, 2, 8))), dense("rows", (1, 4, 16), "int8")]
    )
    a = model.detessellate(tiled, "detess", (1, 4, 4, 8), (2, 2, 8))
    model.dequantize(model.slice(a, "crop_a", (0, 1, 0, 2), (1, 4, 3, 8)), "dq_a/a")
    b = model.slice(
        model.slice(rows, "crop_b", (0, 1, 2), (1, 4, 14)), "again", (0, 1, 1), (1, 3, 7)
    )
    b = model.dequantize(model.reshape(b, "fold_b", [3, 4]), "dq_b")
    model.slice(b, "last/b", (1, 0), (3, 3))
    pack = checked(model)
    assert pack.pre.inputs["x"].dtype == "float32"
    assert list(pack.post.outputs) == ["a", "b"]
    assert pack.heads == {}


def test_a_slice_may_drop_items_of_an_interleaved_batch(checked):
    model = Builder(batch=3)
    heads = [dense("first", (3, 16), "int8"), dense("second", (3, 2, 16), "int8")]
    first, second = model.mla_and_unpack([model.input("x", (3, 4))], heads)
    model.publish([first, model.dequantize(model.slice(second, "crop", (1, 1, 2), (3, 2, 9)), "y")])
    assert list(checked(model).post.outputs) == ["first", "y"]


@pytest.mark.parametrize("flattened", [False, True])
def test_one_scale_per_channel(checked, flattened):
    pairs = [(3.0 + channel, channel - 2) for channel in range(4)]
    model = Builder()
    codes = model.quantize(model.input("x", (1, 3, 4)), "q", pairs)
    (head,) = model.mla([codes], [dense("raw", (1, 2, 2) if flattened else (1, 3, 4), "int8")])
    model.dequantize(model.flatten(head, "flatten") if flattened else head, "y", pairs)
    assert list(checked(model).post.outputs) == ["y"]


def test_int32_codes_with_a_zero_point_beyond_16_bits(checked):
    model = around(head := Node("raw", 6400))
    codes = model.detessellate(head, "detess", (1, 1, 100, 4), (1, 100, 4), dtype="int32")
    model.dequantize(codes, "y", [(512.0, -127_357)])
    assert checked(model).heads["y"].params.zero_point == -127_357


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "int32"])
def test_a_type_that_no_step_states_follows_from_the_size(checked, dtype):
    model = around(head := dense("raw", (1, 2, 16), dtype))
    model.slice(head, "y", (0, 0, 0), (1, 2, 3))
    assert checked(model).post.outputs["y"].dtype == dtype


def test_an_mla_with_no_host_steps(checked):
    model = Builder()
    ports = [{"scalar": "int16", "shape": [1, 8]}]
    x = model.input("x", (1, 8), "int16")
    model.mla([x], [dense("y", (1, 8), "int16")], input_types=ports, output_types=ports)
    pack, spec = checked(model), sk.TensorSpec(shape=(1, 8), dtype="int16")
    assert pack.pre.outputs == {"x": spec}
    assert pack.post.outputs == {"y": spec}


def test_several_mla_stages_name_what_they_need_from_earlier_ones(checked):
    model = Builder()
    image, prompt = model.input("image", (1, 4, 4, 3)), model.input("prompt", (1, 8))
    prompt = model.quantize(prompt, "q_prompt")
    features, side = model.mla(
        [model.quantize(image, "q_image")],
        [Node("features", tiled_size((1, 4, 4, 8), (2, 4, 8))), dense("side", (1, 16), "int8")],
    )
    side = model.dequantize(side, "dq_side/early")
    features = model.detessellate(features, "detess", (1, 4, 4, 8), (2, 4, 8))
    features = model.quantize(model.dequantize(features, "dq"), "requantize")
    features = model.tessellate(features, "retile", (4, 2, 8))
    (final,) = model.mla([features, prompt], [dense("final", (1, 16), "int8")], "MLA_1")
    model.publish([model.dequantize(final, "dq_final/late"), side])
    assert [(list(stage.inputs), list(stage.outputs)) for stage in checked(model).stages] == [
        (["image", "prompt"], ["q_image"]),
        (["features", "side", "prompt"], ["retile", "q_prompt"]),
        (["final", "side"], ["late", "early"]),
    ]


def test_a65_code_ends_only_the_branch_it_is_on(checked, tmp_path):
    model = Builder()
    heads = [dense("a", (1, 16), "int8"), dense("b", (1, 16), "int8")]
    a, b = model.mla([model.input("x", (1, 4))], heads)
    (best,) = model.a65([model.dequantize(a, "dq_a/logits")], [dense("best", (1, 1), "int32")])
    model.publish([model.reshape(best, "fold/label", [1]), model.dequantize(b, "dq_b/boxes")])
    by_default = sk.load_mpk(model.save(tmp_path))
    assert (list(by_default.pre.outputs), by_default.partial_stages) == (["x"], (1,))
    for member in ("post", "stages"):
        with pytest.raises(sk.KernelError, match=r"'APU', 'fold'.*'logits'.*partial=True"):
            getattr(by_default, member)
    pack = checked(model, partial=True)
    assert pack.skipped == ("APU", "fold", "PassThrough")
    assert list(pack.post.outputs) == ["logits", "boxes"]


def test_a65_code_before_the_mla_leaves_post_whole(checked, tmp_path):
    model = Builder()
    x = model.cast(model.input("x", (1, 8)), "narrow", "bfloat16")
    (warped,) = model.a65([x], [dense("warped", (1, 8), "float32")])
    (raw,) = model.mla([model.quantize(warped, "q")], [dense("raw", (1, 16), "int8")])
    model.dequantize(raw, "dq/y")
    by_default = sk.load_mpk(model.save(tmp_path))
    with pytest.raises(sk.KernelError, match="stage pre ends early"):
        by_default.pre.compile()
    pack = checked(model, partial=True)
    assert pack.post == by_default.post
    assert pack.skipped == ("APU", "q")
    assert (list(pack.pre.outputs), list(pack.post.outputs)) == (["narrow"], ["y"])


def test_outputs_keep_their_full_names_where_short_ones_would_clash(checked):
    model = around(head := dense("raw", (1, 16), "int8"))
    for index, name in enumerate(["a/y", "b/y", "c/raw", "d/z"]):
        model.dequantize(head, name, [(2.0, index)])
    assert list(checked(model).post.outputs) == ["a/y", "b/y", "c/raw", "z"]


def test_a_range_of_zero_to_zero_means_not_calibrated(tmp_path):
    model = Builder()
    ranges = {"a": [0.0, 0.0], "b": [0, 1]}
    inputs = [model.input(name, (1, 4), input_range=ranges[name]) for name in ranges]
    model.mla(inputs, [Node("y", 16)])
    assert sk.load_mpk(model.save(tmp_path)).input_ranges == {"a": None, "b": (0, 1)}


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    ("tile", "encoding", "warns"),
    [
        ((2, 4, 16), "cblock16", True),
        ((4, 2, 16), "pad_to_16", True),
        ((2, 2, 16), "compact", False),  # SiMa states this order.
        ((2, 2, 32), "cblock16", False),
        ((4, 4, 16), "cblock16", False),
        ((4, 4, 16), "pad_to_16", False),
    ],
)
def test_an_inferred_tile_order_that_decides_values_warns_once(
    tmp_path, recwarn, batch, tile, encoding, warns
):
    shape = (batch, 4, 4, 32)
    model = around(raw := Node("raw", tiled_size(shape, tile, encoding)), batch)
    for name in "ab":
        model.dequantize(model.detessellate(raw, f"codes_{name}", shape, tile, encoding), name)
    (folder := tmp_path / "my models").mkdir()
    path = model.save(folder)
    sk.load_mpk(path, channel_tiles="outermost")
    assert not recwarn
    sk.load_mpk(path)
    command = f"sima-kernels compare '{path}' --stage post"
    assert [command in str(each.message) for each in recwarn] == ([True] if warns else [])
