"""`pack.detector` gives what the pack's own stages give with OpenCV before and a decoder after."""

import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.importers.mpk.detector import DecoderOptions
from tests.export.running import TARGETS, link, run_exported
from tests.export.test_objects import run_here
from tests.harness import refused
from tests.importers.detecting import (
    LOGITS,
    PROBABILITIES,
    SIGNED,
    SIZE,
    YOLO,
    assert_post,
    assert_pre,
    assert_same_detections,
    camera_buffer,
    levels,
    load,
    mla_output,
    normalised,
    opencv_picture,
)

NV12, BGR = sk.Frame(50, 70, "nv12", "bt601"), sk.Frame(45, 111, "bgr")
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
YOLO_STEMS = {"boxes": "bbox", "scores": "class_prob"}
SSD = levels("ssd_loc", 8) | levels("ssd_confidence", 10, SIGNED)


@pytest.mark.parametrize("tiled", [True, False])
@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
def test_both_ends_agree_with_the_long_way(tmp_path, dtype, tiled):
    pack, frame = load(tmp_path, dtype=dtype, tiled=tiled), NV12 if tiled else BGR
    detector = pack.detector(frame, "yolov8", **({} if dtype == "int8" else {"scores": "logits"}))
    assert_post(detector, pack, **YOLO_STEMS)
    buffer = camera_buffer(frame)
    assert_pre(detector, pack, buffer, normalised(opencv_picture(buffer, frame, SIZE)))


def test_the_picture_can_be_prepared_another_way(tmp_path):
    pack, buffer = load(tmp_path, span=(-2.1, 2.6)), camera_buffer(NV12)
    detector = pack.detector(NV12, "YOLOv8", mode="Stretch", channel_order="BGR", **IMAGENET)
    assert detector.fit == sk.Fit((50, 70), SIZE, "stretch")
    picture = opencv_picture(buffer, NV12, SIZE, "stretch")[..., ::-1]
    assert_pre(detector, pack, buffer, normalised(picture, **IMAGENET))


def test_masks_keypoints_and_levels_come_from_the_names(tmp_path):
    heads = YOLO | levels("mask_coeff", 4) | levels("kpt", 6) | {"mask": ((1, 8, 16, 4), SIGNED)}
    pack = load(tmp_path, dict(reversed(heads.items())))
    more = {"keypoints": "kpt", "coefficients": "mask_coeff", "prototypes": "mask"}
    found = assert_post(pack.detector(NV12, "yolov8"), pack, **YOLO_STEMS, **more)
    assert found["keypoints"].shape[1:] == (2, 3) and found["masks"].any()


def test_ssd_needs_its_priors_and_takes_pixels_from_minus_one_to_one(tmp_path):
    pack, buffer = load(tmp_path, SSD, tiled=False, span=(-1.0, 0.99)), camera_buffer(BGR)
    with refused(field="priors"):
        pack.detector(BGR, "ssd")
    priors = np.random.default_rng(0).uniform(0.1, 0.9, (80, 4))
    detector = pack.detector(BGR, "ssd", priors=priors, confidence=0.4)
    assert_post(detector, pack, boxes="ssd_loc", scores="ssd_confidence")
    picture = opencv_picture(buffer, BGR, SIZE, "stretch")
    assert_pre(detector, pack, buffer, normalised(picture, 0.5, 0.5))


def test_yolox_takes_whole_bgr_values_and_objectness_as_a_head(tmp_path):
    heads = levels("bbox", 4, (60.0, 0)) | levels("objectness", 1) | levels("scores", 5, SIGNED)
    pack = load(tmp_path, heads, span=(0.0, 255.0))
    detector, buffers = pack.detector(NV12, "yolox"), mla_output(pack)
    real = pack.post.run(buffers)
    boxes = [np.concatenate([real[f"bbox_{n}"], real[f"objectness_{n}"]], -1) for n in (0, 1)]
    scores = [real["scores_0"], real["scores_1"]]
    expected = detector.decoder(boxes=boxes, scores=scores, fit=detector.fit)
    assert len(expected["boxes"]) > 1
    assert_same_detections(detector.post.run(buffers), expected)
    buffer = camera_buffer(NV12)
    picture = opencv_picture(buffer, NV12, SIZE, "letterbox_top_left")
    assert_pre(detector, pack, buffer, np.float32(picture[..., ::-1]))


def test_objectness_must_hold_the_same_kind_of_scores_as_the_classes(tmp_path):
    heads = levels("bbox", 4) | levels("objectness", 1, PROBABILITIES) | levels("scores", 5, LOGITS)
    with refused("'objectness_0'", "'scores_0'", field="heads"):
        load(tmp_path, heads, span=(0.0, 255.0)).detector(NV12, "yolox")


def test_yolo26_has_distances_for_boxes(tmp_path):
    pack = load(tmp_path, levels("bbox", 4) | levels("class_logit", 5, LOGITS))
    assert_post(pack.detector(NV12, "yolo26"), pack, boxes="bbox", scores="class_logit")


@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
@pytest.mark.parametrize(
    ("units", "other", "pair", "gains"),
    [("pixels", "fractions", (2.0, -128), 1), ("fractions", "pixels", PROBABILITIES, [64, 32] * 2)],
)
def test_decoded_boxes_are_pixels_or_fractions(tmp_path, dtype, units, other, pair, gains):
    heads = {"boxes": ((1, 30, 4), pair), "scores": ((1, 30, 6), PROBABILITIES)}
    pack, options = load(tmp_path, heads, dtype, tiled=False), {"scores": "probabilities"}
    with refused("8-bit range" if dtype != "int8" else f"no range for {other}", field="box_units"):
        pack.detector(NV12, "decoded", box_units=other if dtype == "int8" else None, **options)
    detector = pack.detector(
        NV12, "decoded", box_units=None if dtype == "int8" else units, **options
    )
    buffers = mla_output(pack)
    boxes, scores = pack.post.run(buffers).values()
    expected = detector.decoder(boxes * np.float32(gains), scores, fit=detector.fit)
    assert len(expected["boxes"]) > 1
    assert_same_detections(detector.post.run(buffers), expected)


def test_keypoints_in_a_joined_head_are_never_taken_for_scores(tmp_path):
    pose = load(tmp_path, {"output0": ((1, 4 + 1 + 17 * 3, 42), PROBABILITIES)}, tiled=False)
    with refused("give class_count=", field="class_count"):
        pose.detector(NV12, "decoded")
    with refused("52 values after each box", "slice it", field="class_count"):
        pose.detector(NV12, "decoded", class_count=1)
    with refused("only for the family decoded", field="class_count"):
        load(tmp_path).detector(NV12, "yolov8", class_count=5)


def test_type_checkers_know_every_option_of_the_decoder():
    assert {*DecoderOptions.__annotations__, "family", "size"} == {*sk.BoxDecoder.model_fields}


@pytest.mark.parametrize(("shape", "dtype"), [((1, 9, 42), "int8"), ((1, 1, 42, 9), "bfloat16")])
def test_one_head_may_join_boxes_and_scores(tmp_path, shape, dtype):
    pack = load(tmp_path, {"output0": (shape, PROBABILITIES)}, dtype, tiled=False)
    options = {"class_count": 5}
    if dtype != "int8":
        with refused('box_units="pixels"', field="box_units"):
            pack.detector(NV12, "decoded", **options)
        options |= {"scores": "probabilities", "box_units": "pixels"}
    with refused("give 'decoded'", field="family"):
        pack.detector(NV12, "yolov8")
    detector, buffers = pack.detector(NV12, "decoded", **options), mla_output(pack)
    head = pack.post.run(buffers)["output0"]
    rows = head.transpose(0, 2, 1) if dtype == "int8" else head[0]
    boxes = rows[..., :4] * np.float32([64, 32, 64, 32] if dtype == "int8" else 1)
    decoder = sk.BoxDecoder("decoded", SIZE, "probabilities")
    expected = decoder(boxes=boxes, scores=rows[..., 4:], fit=detector.fit)
    assert len(expected["boxes"]) > 1 and detector.post.inputs == pack.post.inputs
    assert_same_detections(detector.post.run(buffers), expected)


@pytest.mark.parametrize(
    ("head", "words"),
    [
        (((1, 9, 42), (0.4, -128)), "too coarse for its scores"),
        (((1, 3 * 42, 10), PROBABILITIES), "each of 42 cells"),
    ],
)
def test_a_joined_head_that_would_give_wrong_detections_is_refused(tmp_path, head, words):
    with refused("'output0'", words, field="heads"):
        load(tmp_path, {"output0": head}, tiled=False).detector(NV12, "decoded")


def test_yolov5_has_joint_heads(tmp_path):
    pack = load(tmp_path, levels("bbox", 14))
    detector = pack.detector(NV12, "yolov5", anchors=[[[4, 6], [8, 5]], [[14, 20], [30, 18]]])
    assert detector.decoder.scores == "logits"
    assert_post(detector, pack, boxes="bbox")


def test_detr_has_one_level_and_imagenets_normalisation(tmp_path):
    heads = {"boxes": ((1, 30, 4), PROBABILITIES), "scores": ((1, 30, 6), SIGNED)}
    pack, buffer = load(tmp_path, heads, tiled=False, span=(-2.1, 2.6)), camera_buffer(BGR)
    detector = pack.detector(BGR, "detr")
    assert_post(detector, pack, boxes="boxes", scores="scores")
    picture = opencv_picture(buffer, BGR, SIZE, "stretch")
    assert_pre(detector, pack, buffer, normalised(picture, **IMAGENET))


def test_heads_gives_the_roles_that_names_do_not(tmp_path):
    pack = load(tmp_path, levels("a", 64) | levels("class", 5, LOGITS) | levels("depth", 1))
    with refused("'a_0'", "heads=", field="heads"):
        pack.detector(NV12, "yolov8")
    heads = {"scores": ("class_0", "class_1"), "boxes": ["a_0", "a_1"]}
    assert_post(pack.detector(NV12, "yolov8", heads=heads), pack, boxes="a", scores="class")


def test_pipelines_take_out_and_survive_json(tmp_path):
    pack, buffer = load(tmp_path), camera_buffer(NV12)
    detector = pack.detector(NV12, "yolov8")
    assert sk.loads(detector.pre.to_json()) == detector.pre
    pre, post = (sk.loads(each.to_json()).compile() for each in (detector.pre, detector.post))
    tiles, found = pre.allocate(), post.allocate()
    for form in (buffer, buffer.ravel(), buffer.tobytes()):
        tiles["tiles"][:] = 0
        pre(form, out=tiles)
        assert np.array_equal(tiles["tiles"], detector.pre.run(buffer)["tiles"])
    for seed in range(3):
        buffers = mla_output(pack, seed)
        earlier, found = found, post(buffers, out=found)
        assert np.shares_memory(found["boxes"], earlier["boxes"])
        assert_same_detections(found, detector.post.run(buffers))


@pytest.mark.parametrize("target", ["baseline", "cortex-a65"])
@pytest.mark.slow
def test_exported_pipelines_give_pythons_bits(tmp_path, target):
    pack = load(tmp_path)
    detector = pack.detector(NV12, "yolov8")
    plans = {"pre": detector.pre, "post": detector.post}
    command = link(plans, TARGETS[target], tmp_path)
    for name, buffer in (("pre", camera_buffer(NV12)), ("post", mla_output(pack)["MLA_0"])):
        done = run_exported(command, name, plans[name], [buffer.tobytes()])
        expected = run_here(plans[name], [buffer.tobytes()])
        assert (done.returncode, done.stdout) == (0, b"".join(expected))
    assert expected[-1].view(np.int64).min() > 1  # The numbers of detections.


def test_a_frames_buffer_must_have_its_shape_unless_it_is_padded(tmp_path):
    pack, buffer = load(tmp_path), camera_buffer(NV12)
    pre = pack.detector(NV12, "yolov8").pre
    for wrong in (buffer.reshape(105, 50), buffer.tobytes() + b"\0"):
        with refused(field="inputs.buffer"):
            pre.run(wrong)
    padded = pack.detector(NV12.model_copy(update={"pitch": 80}), "yolov8").pre
    rows = np.pad(buffer, ((0, 0), (0, 10)))
    for form in (rows, rows.tobytes() + bytes(99)):
        assert np.array_equal(padded.run(form)["tiles"], pre.run(buffer)["tiles"])


def test_the_packs_options_for_buffers_hold(tmp_path):
    pack = load(tmp_path, unpacked=True, pad_inputs="total")
    detector = pack.detector(NV12, "yolov8")
    assert len(detector.post.inputs) == 4 and detector.pre.outputs == pack.pre.outputs
    assert_post(detector, pack, **YOLO_STEMS)


@pytest.mark.parametrize(
    ("pair", "kind", "other"),
    [
        ((255.0, -128), "probabilities", "logits"),
        ((127.0, 0), "probabilities", "logits"),
        ((622.5, -128), "probabilities", "logits"),
        (LOGITS, "logits", "probabilities"),
        ((12.0, 127), "logits", "probabilities"),
    ],
)
def test_the_range_of_the_codes_settles_scores(tmp_path, pair, kind, other):
    pack = load(tmp_path, YOLO | levels("class_prob", 5, pair))
    assert pack.detector(NV12, "yolov8").decoder.scores == kind
    with refused("'class_prob_0'", f"no range for {other}", field="scores"):
        pack.detector(NV12, "yolov8", scores=other.upper())


@pytest.mark.parametrize(
    "options", [{"dtype": "bfloat16"}, {"heads": YOLO | levels("class_prob", 5, (64.0, 0))}]
)
def test_scores_is_asked_for_where_no_range_tells(tmp_path, options):
    pack = load(tmp_path, **options)
    with refused('scores="logits"', field="scores"):
        pack.detector(NV12, "yolov8")
    for kind in ("logits", "probabilities"):
        assert pack.detector(NV12, "yolov8", scores=kind).decoder.scores == kind


def test_a_range_that_the_usual_normalisation_misses_asks_for_mean_and_std(tmp_path):
    pack = load(tmp_path, span=(0.0, 255.0))
    with refused("0 to 255", "mean= and std="):
        pack.detector(NV12, "yolov8")
    with refused("-0.5 to 0.5", "both"):
        pack.detector(NV12, "yolov8", mean=0.5)
    assert pack.detector(NV12, "yolov8", std=1 / 255).pre.outputs == pack.pre.outputs
    assert pack.detector(NV12, "yolov8", mean=0, std=1).pre.outputs == pack.pre.outputs


BOXES = ["bbox_0", "bbox_1"]


@pytest.mark.parametrize(
    ("options", "field", "word"),
    [
        ({"frame": (50, 70)}, "frame", "Frame"),
        ({"family": "yolo8"}, "family", "yolov8"),
        ({"mode": "letterbx"}, "mode", "letterbox"),
        ({"channel_order": "gbr"}, "channel_order", "gbr"),
        ({"mean": (123.7, 116.3, 103.5)}, "mean", "divided by 255"),
        ({"std": 0}, "std", "above 0"),
        ({"std": (1, 1)}, "std", "2 values"),
        ({"std": float("nan")}, "std", "nan"),
        ({"scores": "logit"}, "scores", "logits"),
        ({"size": SIZE}, "size", "from the pack"),
        ({"confidense": 0.5}, "confidense", "confidence"),
        ({"channel_ordr": "bgr"}, "channel_ordr", "channel_order"),
        ({"heads": BOXES}, "heads", "dict"),
        ({"heads": {"box": BOXES}}, "heads", "boxes"),
        ({"heads": {"boxes": BOXES}}, "heads", "'scores'"),
        ({"heads": {"boxes": []}}, "heads.boxes", "a name"),
        ({"heads": {"boxes": "bbox0"}}, "heads.boxes", "bbox_0"),
        ({"heads": {"boxes": BOXES, "scores": BOXES}}, "heads.scores", "twice"),
    ],
)
def test_a_wrong_argument_is_named(tmp_path, options, field, word):
    with refused(word, field=field):
        load(tmp_path).detector(**{"frame": NV12, "family": "yolov8"} | options)


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"bbox_1": ((1, 2, 4, 62), SIGNED)}, ["bbox_1", "62"]),
        ({"class_prob_1": ((1, 2, 4, 6), PROBABILITIES)}, ["class_prob_1"]),
        ({"class_prob_1": ((1, 2, 4, 5), LOGITS)}, ["class_prob_0", "class_prob_1", "logits"]),
        ({"boxes_1": ((1, 2, 4, 64), SIGNED)}, ["'bbox_1' and 'boxes_1'"]),
        (levels("objectness", 1), ["only for yolox"]),
    ],
)
def test_a_head_that_does_not_fit_is_named(tmp_path, changed, words):
    with refused(*words):
        load(tmp_path, YOLO | changed).detector(NV12, "yolov8")


def test_the_input_must_be_one_image(tmp_path):
    with refused("'images', float32 (1, 3, 32, 64)", code="unsupported"):
        load(tmp_path, tiled=False, image=(1, 3, *SIZE)).detector(NV12, "yolov8")
