"""The C example, built by CMake for aarch64 and run under QEMU."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sima_kernels as sk
from examples.c import sample

EXAMPLE = Path(sample.__file__).parent
FOUND = "class 16, score 0.85, box 264 208 424 336\nclass 0, score 0.62, box 784 152 912 472\n"


@pytest.mark.slow
def test_a_frame_becomes_the_models_input_and_its_output_becomes_boxes(tmp_path):
    for tool in ("cmake", "make", "aarch64-linux-gnu-gcc", "qemu-aarch64-static"):
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")
    sample.write_sample(tmp_path)
    settings = {
        "CMAKE_TOOLCHAIN_FILE": "aarch64.cmake",
        "CMAKE_C_FLAGS": "-Werror",
        "Python3_EXECUTABLE": sys.executable,
        "PACK": tmp_path / "yolo_mpk.tar.gz",
        "CPU": "cortex-a65",
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    subprocess.run(["cmake", "-S", EXAMPLE, "-B", tmp_path, *options], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)

    command = ["qemu-aarch64-static", "detect", "frame.nv12", "mla_input.bin", "mla_output.bin"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == FOUND
    assert FOUND in (EXAMPLE / "README.md").read_text()
    detector = sk.load_mpk(settings["PACK"]).detector(sample.CAMERA, "yolov8")
    (expected,) = detector.pre.run(sample.camera_frame()).values()
    assert (tmp_path / "mla_input.bin").read_bytes() == expected.tobytes()
