"""Run your own LiteRT detector on a photo, and draw what it finds.

    pip install ai-edge-litert pillow
    python examples/litert_detector.py yolov8n_int8.tflite photo.jpg boxes.png

The model is a YOLOv8, v9 or 11 detector as Ultralytics exports it, quantized or not. It takes an
RGB image from 0 to 1, and gives (1, 4 + classes, cells), with boxes as fractions of its size.
For another kind of model, change `post`: docs/detection.md lists the decoders.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from typer import BadParameter

import sima_kernels as sk
from sima_kernels.cli import drawing, photos
from sima_kernels.cli.batches import Scene

# Boxes may overhang the image a little. Far beyond that, they are in pixels.
LARGEST_FRACTION = 4


def detect(model, photo, confidence, classes):
    """The detections in an RGB array, in its own pixels."""
    source, output = ends_of(model, classes)
    quantize, dequantize = sk.from_litert(source, side="input"), sk.from_litert(output)
    _, height, width, _ = source["shape"].tolist()
    fit = sk.Fit(source=photo.shape[:2], target=(height, width), mode="letterbox")
    decoder = sk.BoxDecoder("decoded", (height, width), "probabilities", confidence)

    @sk.jit
    def pre(pixels):
        return quantize.run(fit.image(pixels)[None] / np.float32(255))

    @sk.jit
    def post(codes):
        rows = dequantize.run(codes).transpose(0, 2, 1)
        boxes = rows[..., :4] * np.float32([width, height, width, height])
        return decoder(boxes=boxes, scores=rows[..., 4:], fit=fit)

    # For a video, repeat only these four lines for each frame.
    model.set_tensor(source["index"], pre(photo))
    model.invoke()
    codes = model.get_tensor(output["index"])
    found = post(codes)

    if (largest := dequantize.run(codes)[0, :4].max()) > LARGEST_FRACTION:
        raise ValueError(f"the model's boxes reach {largest:g}, but must be fractions of its size")
    return found


def ends_of(model, classes):
    """The details of the model's one input and its one output."""
    ends = model.get_input_details(), model.get_output_details()
    inputs, outputs = ([end["shape"].tolist() for end in side] for side in ends)
    match inputs, outputs:
        # Other exports have a row for each box, or keypoints that would pass for more classes.
        case [[1, _, _, 3]], [[1, columns, cells]] if 4 + classes == columns < cells:
            return ends[0][0], ends[1][0]
    wanted = f"one (1, height, width, 3) input and one (1, {4 + classes}, cells) output"
    found = f"it takes {inputs} and gives {outputs}"
    raise ValueError(f"with --classes {classes} the model must have {wanted}, but {found}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="a .tflite file")
    parser.add_argument("photo", type=Path, help="a JPEG or PNG file")
    parser.add_argument("picture", type=Path, help="the .png or .jpg file to write")
    parser.add_argument("--confidence", type=float, default=0.25)
    parser.add_argument("--classes", type=int, default=80, help="how many the model knows")
    options = parser.parse_args(arguments)
    if not 0 <= options.confidence <= 1:
        parser.error("--confidence must be from 0 to 1")

    try:
        model = Interpreter(options.model)
        photo = photos.rgb_of(options.photo)
        whole = sk.Fit(photo.shape[:2], photo.shape[:2], "stretch")
        scene = Scene(options.photo.name, lambda: photo, whole)
        draw = drawing.drawer(options.picture, [scene], reads=[options.photo, Path(options.model)])
        model.allocate_tensors()
        found = detect(model, photo, options.confidence, options.classes)
        draw(options.photo, found)
    except (ValueError, OSError, BadParameter) as error:
        sys.exit(f"error: {error}")
    print(f"{len(found['boxes'])} found, and drawn in {options.picture}")
    for box, score, label in zip(found["boxes"], found["scores"], found["classes"]):
        print(f"class {label:2}, score {score:.2f}, box {box.round()}")


if __name__ == "__main__":
    main()
