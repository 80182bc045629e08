"""Detectors from the manifests that SiMa's compiler wrote."""

import numpy as np
import pytest

import sima_kernels as sk
from tests.harness import refused
from tests.importers.detecting import (
    assert_post,
    assert_pre,
    camera_buffer,
    normalised,
    opencv_picture,
)

CAMERA = sk.Frame(900, 1600, "nv12", "bt601")
YOLO = {"boxes": "bbox", "scores": "class_prob"}
MASKS = {"coefficients": "mask_coeff", "prototypes": "mask"}


def load(shared, model, **options):
    path = shared / "data" / "mpk" / f"{model}_mpk.json"
    return sk.load_mpk(path, channel_tiles="outermost", **options)


def assert_lazy(detector, pack):
    """Neither the picture nor the heads are ever stored as floats."""
    assert detector.pre.workspace_bytes == 0
    as_floats = sum(spec.requirements.storage_bytes for spec in pack.post.output_specs)
    assert detector.post.workspace_bytes < as_floats / 2


@pytest.mark.parametrize(
    ("model", "stems", "options"),
    [
        ("yolov8n_int8", YOLO, {}),
        ("yolo_v8s", YOLO, {}),
        ("yolov8n_bf16", YOLO, {"scores": "probabilities"}),
        ("yolo_v9c_seg", YOLO | MASKS, {}),
    ],
)
def test_yolo(shared, model, stems, options):
    pack, buffer = load(shared, model), camera_buffer(CAMERA)
    detector = pack.detector(CAMERA, "yolov8", **options)
    assert detector.decoder.scores == "probabilities"
    assert_post(detector, pack, **stems)
    assert_lazy(detector, pack)
    assert_pre(detector, pack, buffer, normalised(opencv_picture(buffer, CAMERA, (640, 640))))


@pytest.mark.parametrize(
    ("model", "side", "priors", "options"),
    [
        ("ssd_mobilenet_v3_w8a8", 320, 3234, {}),
        ("ssd_mobilenet_v1_w16a16", 300, 1917, {"scores": "logits"}),
    ],
)
def test_ssd(shared, model, side, priors, options):
    pack, buffer = load(shared, model, in_place=True), camera_buffer(CAMERA)
    with refused(field="priors"):
        pack.detector(CAMERA, "ssd", **options)
    priors = np.random.default_rng(0).uniform(0.1, 0.9, (priors, 4))
    detector = pack.detector(CAMERA, "ssd", priors=priors, **options)
    assert detector.decoder.scores == "logits"
    assert_post(detector, pack, boxes="ssd_loc", scores="ssd_confidence")
    assert detector.pre.workspace_bytes == 0
    picture = opencv_picture(buffer, CAMERA, (side, side), "stretch")
    assert_pre(detector, pack, buffer, normalised(picture, 0.5, 0.5))
