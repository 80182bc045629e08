"""All of the host's work on one frame: a camera's buffer to tiles, and int8 heads to boxes."""

import json
import tempfile
from pathlib import Path

import numpy as np

import sima_kernels as sk
from examples import yolo_pack

from ..job import Contender, Job, Peer
from ..storage import Strided, storage
from . import detection, frames

SIDE, CLASSES = 640, 80


def _pack(heads):
    """The example's pack, with these heads in tiles of one row."""
    described = [
        yolo_pack.Frame(name, codes.shape, (1, *codes.shape[2:]), 1 / scale, zero_point)
        for name, (codes, scale, zero_point) in heads.items()
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "yolo_mpk.json")
        path.write_text(json.dumps(yolo_pack.manifest(described)))
        return sk.load_mpk(path)


def _mla_output(heads):
    parts = [
        storage(f"cblock1x{codes.shape[2]}x{codes.shape[3]}", codes.shape, "int8").write(codes)
        for codes, _, _ in heads.values()
    ]
    return np.concatenate([part.reshape(-1).view(np.uint8) for part in parts])


def job(shape, format, confidence):
    """The two calls of `pack.detector`, for `via=function`. Both sides reuse their tiles.

    The peer is OpenCV, then NumPy and ONNX Runtime's NMS. It is spared undoing the heads' tiles.
    """
    confidence = float(confidence)
    boxes, scores = detection.scene(SIDE, CLASSES)
    roles = {"boxes": boxes, "scores": scores}
    heads = {f"{role}_{k}": head for role in roles for k, head in enumerate(roles[role])}
    frame, _ = frames.camera(shape, format)
    detector = _pack(heads).detector(frame, "yolov8", confidence=confidence)
    pre, post = detector.pre.compile(), detector.post.compile()
    tiles, found = pre.allocate(), post.allocate()

    def both(buffer, raw, out=None):
        return *pre(buffer, out=tiles).values(), *post(raw, out=found).values()

    picture = frames.frame_job(shape, format)
    decode = detection.with_onnx_nms(detection.numpy_candidates(boxes, scores, confidence))
    fit = detector.fit
    offsets, gains, limits = (
        np.float32(pair[::-1] * 2)
        for pair in (fit.offset, tuple(np.divide(fit.size, shape)), shape)
    )

    def detect():
        corners, best, classes = decode()
        return [np.minimum(np.maximum((corners - offsets) / gains, 0), limits), best, classes]

    def chain(_):
        opencv = next(peer for peer in picture.peers if peer.library == "opencv").start(picture)
        return Contender(lambda: (opencv.call(), detect()), lambda: opencv.results() + detect())

    raw, expected = _mla_output(heads), detect()
    expected[2] = expected[2].astype(np.int32)
    return Job(
        sources=[*picture.sources, Strided(raw.shape, "uint8")],
        targets=[*picture.targets, *(Strided(x.shape, x.dtype.name) for x in expected)],
        inputs=[*picture.inputs, raw],
        expected=picture.expected + expected,
        peers=[Peer("opencv", chain, "with numpy and onnxruntime")],
        function=both,
        tolerance=1e-5,
        read_bytes=picture.read_bytes + sum(head.values.nbytes for head in scores),
    )
