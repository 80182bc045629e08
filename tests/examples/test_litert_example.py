import importlib

import numpy as np
import pytest


@pytest.fixture
def example():
    pytest.importorskip("ai_edge_litert.interpreter")
    pytest.importorskip("PIL")
    return importlib.import_module("examples.litert_detector")


class MadeUpModel:
    """An interpreter whose input is 32 high and 64 wide, and whose output is given."""

    def __init__(self, output, scale=1 / 128):
        self.output, self.scale = output, scale

    def get_input_details(self):
        return [self._details([1, 32, 64, 3], (1 / 255, -128))]

    def get_output_details(self):
        return [self._details(self.output.shape, (self.scale, 0))]

    @staticmethod
    def _details(shape, pair):
        return {"index": 0, "shape": np.array(shape), "dtype": np.int8, "quantization": pair}

    def set_tensor(self, index, value):
        self.input = value

    def invoke(self):
        pass

    def get_tensor(self, index):
        return self.output


def test_boxes_are_in_the_photos_pixels(example):
    output = np.zeros((1, 7, 42), np.int8)
    output[0, :, 5] = 64, 64, 32, 64, 0, 0, 96  # 16 pixels square, in the centre, of class 2
    model = MadeUpModel(output)
    found = example.detect(model, np.full((64, 64, 3), 200, np.uint8), 0.25, classes=3)
    assert model.input[0, 0, :, 0].tolist() == [114 - 128] * 16 + [72] * 32 + [114 - 128] * 16
    assert {name: x.tolist() for name, x in found.items()} == {
        "boxes": [[16, 16, 48, 48]],
        "scores": [0.75],
        "classes": [2],
    }


@pytest.mark.parametrize("shape", [(1, 300, 6), (1, 56, 8400)], ids=["with NMS", "pose"])
def test_another_kind_of_export_is_refused(example, shape):
    with pytest.raises(ValueError, match=rf"--classes 80.*gives \[\[1, {shape[1]}, "):
        example.ends_of(MadeUpModel(np.zeros(shape, np.int8)), classes=80)


def test_boxes_in_pixels_are_refused(example):
    model = MadeUpModel(np.full((1, 7, 42), 60, np.int8), scale=1)
    with pytest.raises(ValueError, match="reach 60, but must be fractions"):
        example.detect(model, np.zeros((64, 64, 3), np.uint8), 0.25, classes=3)


def test_a_missing_model_is_named(example, tmp_path):
    with pytest.raises(SystemExit, match=r"absent\.tflite"):
        example.main([str(tmp_path / name) for name in ("absent.tflite", "a.jpg", "b.png")])


def test_a_real_model_finds_and_draws_a_cat(example, shared, tmp_path, capsys):
    from PIL import Image

    cat = pytest.importorskip("skimage.data").chelsea()
    photo, picture = tmp_path / "cat.png", tmp_path / "boxes.png"
    Image.fromarray(cat).save(photo)
    example.main([str(shared / "data/models/yolov8n_int8.tflite"), str(photo), str(picture)])
    assert "class 15," in capsys.readouterr().out
    assert 0 < (np.asarray(example.photos.read(picture)) != cat).mean() < 0.1
