"""Run your own LiteRT detector on a photo, and draw what it finds.

    pip install ai-edge-litert pillow
    python examples/litert_detector.py yolov8n_int8.tflite photo.jpg boxes.png

The model is a YOLOv8, v9 or 11 as Ultralytics exports it, quantized or not. It takes an RGB image
from 0 to 1, and gives (1, 4 + classes, cells), with boxes as fractions of the image's size.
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


def detect(model, photo, confidence):
    """The detections in an RGB array, in its own pixels."""
    source, output = ends_of(model)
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

    # For a video, repeat only these three lines for each frame.
    model.set_tensor(source["index"], pre(photo))
    model.invoke()
    return post(model.get_tensor(output["index"]))


def ends_of(model):
    """The details of the model's one input and its one output."""
    ends = model.get_input_details(), model.get_output_details()
    inputs, outputs = ([end["shape"].tolist() for end in side] for side in ends)
    match inputs, outputs:
        # Other exports, such as YOLOv5's or one with NMS, have a row for each box instead.
        case [[1, _, _, 3]], [[1, columns, cells]] if 4 < columns < cells:
            return ends[0][0], ends[1][0]
    wanted = "one (1, height, width, 3) input and one (1, 4 + classes, cells) output"
    raise ValueError(f"the model must have {wanted}, but it takes {inputs} and gives {outputs}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="a .tflite file")
    parser.add_argument("photo", type=Path, help="a JPEG or PNG file")
    parser.add_argument("picture", type=Path, help="the .png or .jpg file to write")
    parser.add_argument("--confidence", type=float, default=0.25)
    options = parser.parse_args(arguments)

    try:
        model = Interpreter(options.model)
        photo = photos.rgb_of(options.photo)
        whole = sk.Fit(photo.shape[:2], photo.shape[:2], "stretch")
        scene = Scene(options.photo.name, lambda: photo, whole)
        draw = drawing.drawer(options.picture, [scene], reads=[options.photo, Path(options.model)])
        model.allocate_tensors()
        found = detect(model, photo, options.confidence)
        draw(options.photo, found)
    except (ValueError, OSError, BadParameter) as error:
        sys.exit(f"error: {error}")
    print(f"{len(found['boxes'])} found, and drawn in {options.picture}")
    for box, score, label in zip(found["boxes"], found["scores"], found["classes"]):
        print(f"class {label:2}, score {score:.2f}, box {box.round()}")


if __name__ == "__main__":
    main()
