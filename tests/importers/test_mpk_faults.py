"""A manifest that is wrong gives a KernelError that names the step, and nothing else."""

import copy

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import sima_kernels as sk
from tests.importers.mpk_builder import Builder, Node, dense, detector

pytestmark = pytest.mark.filterwarnings("ignore:.*order of its channel tiles")

MODELS = {batch: detector(batch) for batch in (1, 2)}


def params(plugin):
    return plugin["config_params"]["params"]


def refusal(model, folder):
    with pytest.raises(sk.KernelError) as caught:
        sk.load_mpk(model.save(folder))
    return caught.value


@pytest.mark.parametrize(
    ("step", "changes", "words"),
    [
        ("quantize", {"channel_params": [[0.0, 1]]}, "must be positive"),
        ("quantize", {"channel_params": [[1e39, 1]]}, "float32"),
        ("quantize", {"channel_params": [[1.0, 0], [2.0, 0]]}, "2 pairs"),
        ("quantize", {"num_bits": 4}, "4 bits"),
        ("quantize", {"rounding": "UP"}, "unknown rounding"),
        ("quantize", {"output_shapes": [[1, 7, 6, 3]]}, "[1, 7, 6, 3] is declared"),
        ("tessellate", {"slice_shape": [6, 7, 3]}, "gives 128"),
        ("tessellate", {"slice_shape": [2, 4, 5, 3]}, "batch axis"),
        (
            "tessellate",
            {"input_shapes": [[1, 7, 6, 3]]},
            "but that is int8 (1, 6, 7, 3)",
        ),
        ("detess_0", {"align_c16": False}, "needs align_c16"),
        ("detess_0", {"cblock": False, "align_c16": False}, "declared as 640 bytes"),
        ("detess_0", {"frame_shape": [1, 2, 2, 5, 20]}, "depth 2"),
        ("detess_0", {"frame_type": "int7"}, "int7"),
        ("dq", {"channel_params": [[1e-46, 0]]}, "float32"),
        ("dq", {"channel_params": [[2.0, True]]}, "whole number"),
        ("dq", {"input_data_type": "uint8"}, "but that is int8"),
        ("crop", {"end": [1, 3, 17]}, "is not a part of [1, 3, 16]"),
        ("MLA_0_unpack", {"tensor_types": ["int8", "bfloat16", "int8"]}, "gives 2048"),
        ("MLA_0_unpack", {"tensor_types": ["int8"]}, "has 3 output_nodes"),
    ],
)
def test_wrong_params(tmp_path, step, changes, words):
    model = copy.deepcopy(MODELS[1])
    params(model.plugin(step)).update(changes)
    error = refusal(model, tmp_path)
    assert error.message.startswith(f"step {step!r}: ")
    assert words in error.message
    assert error.field.startswith(f"plugins[{model.plugin(step)['sequence'] - 1}]")


def sized_nodes(data):
    yield from data["input_nodes"]
    for plugin in data["plugins"]:
        yield from plugin["input_nodes"] + plugin["output_nodes"]


@pytest.mark.parametrize("name", sorted({node["name"] for node in sized_nodes(MODELS[2].data)}))
def test_every_declared_size_is_checked(tmp_path, name):
    model = copy.deepcopy(MODELS[2])
    for node in sized_nodes(model.data):
        node["size"] += 32 * (node["name"] == name)
    assert refusal(model, tmp_path).message.startswith("step '")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"config_params": {"kernel": "resize_transform"}}, "unknown kernel 'resize_transform'"),
        ({"config_params": {}}, "unknown kernel None"),
        ({"processor": "GPU"}, "unknown processor"),
        ({"sequence": 1}, "also has sequence 1"),
        ({"sequence": 0}, "no earlier step writes 'detess_0'"),
        ({"input_nodes": [{"name": "detess_0", "size": 7}]}, "its producer gives 400"),
        ({"output_nodes": [{"name": "image", "size": 1600}]}, "two nodes 'image'"),
    ],
)
def test_wrong_steps(tmp_path, changes, words):
    model = copy.deepcopy(MODELS[1])
    model.plugin("dq").update(changes)
    message = refusal(model, tmp_path).message
    assert message.startswith("step 'dq': ")
    assert words in message


def test_a_model_needs_an_mla_step(tmp_path):
    model = Builder()
    model.quantize(model.input("x", (1, 4)), "q")
    assert "MLA" in refusal(model, tmp_path).message


def test_a_huge_interleaved_batch_meets_a_limit(tmp_path):
    model = Builder(batch=10**6)
    heads = [dense(name, (10**6, 16), "int8") for name in "ab"]
    model.dequantize(model.mla_and_unpack([model.input("x", (10**6, 1))], heads)[0], "y")
    assert refusal(model, tmp_path).code == "limit"


def test_too_many_steps_meet_a_limit(tmp_path):
    model = Builder()
    model.mla([model.input("x", (1, 4))], [Node("y", 16)])
    model.data["plugins"] *= 1025
    assert refusal(model, tmp_path).code == "limit"


def test_an_unknown_order_of_channel_tiles(tmp_path):
    with pytest.raises(sk.KernelError, match="channel_tiles: unknown tile order"):
        sk.load_mpk(MODELS[1].save(tmp_path), channel_tiles="inner")


def test_extra_keys_letter_case_and_listing_order_change_nothing(tmp_path):
    model = copy.deepcopy(MODELS[1])
    expected = sk.load_mpk(model.save(tmp_path))
    model.data["plugins"].reverse()
    model.data["future"] = {"key": [1]}
    for plugin in model.data["plugins"]:
        plugin["processor"] = plugin["processor"].lower()
        for part in (plugin, plugin["config_params"], plugin["config_params"].get("params", {})):
            part["future"] = None
    params(model.plugin("quantize")).update(rounding="ToNearest", output_data_type="INT8")
    assert sk.load_mpk(model.save(tmp_path)) == expected


def test_a_null_name_and_an_unbounded_range_are_fine(tmp_path):
    model = copy.deepcopy(MODELS[1])
    model.data["name"] = None
    model.data["input_nodes"][1]["input_range"] = ["-inf", 0]
    assert sk.load_mpk(model.save(tmp_path)).input_ranges["extra"] == (float("-inf"), 0)


def places(value):
    """Every (container, key) in a JSON value."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


ODD_VALUES = [None, True, -1, 0, 1, 2, 3, 16, 2**31, 2**62, 10**400, 0.5, 1e300, "", "x", "int4"]
ODD_VALUES += [[], [[]], [0], [1] * 7, [[2**40] * 6], {}, "A65", "MLA", "pack_transform", "bool"]


@settings(
    max_examples=300,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.sampled_from([1, 2]), st.booleans(), st.randoms(use_true_random=True))
def test_any_damage_gives_a_pack_or_a_kernel_error(tmp_path, batch, unpacked, random):
    model = copy.deepcopy(MODELS[batch])
    for _ in range(random.randint(1, 2)):
        (container, key), (other, other_key) = random.sample(list(places(model.data)), 2)
        if random.random() < 0.2:
            del container[key]
        else:
            container[key] = copy.deepcopy(
                random.choice([random.choice(ODD_VALUES), other[other_key]])
            )
    try:
        pack = sk.load_mpk(model.save(tmp_path), unpacked=unpacked, partial=True)
    except sk.KernelError as error:
        assert error.message
    else:
        assert all(stage.explain() for stage in pack.stages)
