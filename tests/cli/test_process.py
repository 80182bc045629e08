"""What only a process of its own can show."""

import contextlib
import os
import pty
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from tests.cli.samples import COMMAND, codes, write_pack, write_plan

pytestmark = pytest.mark.slow


def test_checking_and_explaining_import_no_compiler(cli):
    write_plan()
    write_pack()
    for line in ("validate spec.json tiny_mpk.json", "explain tiny_mpk.json"):
        command = [sys.executable, "-X", "importtime", *COMMAND[1:], *line.split()]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        imported = {entry.rpartition("|")[2].strip() for entry in log.splitlines()}
        assert "pydantic" in imported
        assert not imported & {"numba", "llvmlite", "matplotlib", "ml_dtypes"}


def test_running_a_plan_imports_only_what_it_needs(cli):
    write_plan()
    codes(4, 6).tofile("in.bin")
    line = "run spec.json in.bin -o out.bin"
    cli(line)  # Fills the cache.
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *line.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {entry.rpartition("|")[2].strip() for entry in log.splitlines()}
    assert "llvmlite" in imported
    ours = {"sima_kernels.diagnose.search", "sima_kernels.importers.mpk"}
    assert not imported & {"PIL", "numba", "onnx", "rich", *ours}


def test_a_warmed_cache_serves_the_next_process(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("SIMA_KERNELS_CACHE_DIR", str(tmp_path / "cache"))
    write_plan(shape=(3, 37), dtype="uint16")
    first, later = (
        subprocess.run([*COMMAND, "warm", "spec.json"], capture_output=True, text=True)
        for _ in range(2)
    )
    assert first.stdout == "spec.json: warm (1 kernel compiled)\n"
    assert later.stdout == "spec.json: warm (0 kernels compiled)\n"


def test_warm_fails_if_it_cannot_write_the_cache(cli, monkeypatch, tmp_path):
    write_plan(shape=(3, 37), dtype="uint16")
    monkeypatch.setenv("SIMA_KERNELS_CACHE_DIR", str(Path("spec.json", "cache").absolute()))
    result = subprocess.run([*COMMAND, "warm", "spec.json"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "cannot write" in result.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_arrives_in_a_finalizer_still_stops_the_run(stop):
    program = f"""
import importlib, signal, sys, time
module = importlib.import_module("sima_kernels.cli.app")
signal.signal(signal.SIGINT, signal.default_int_handler)

class Finalized:
    def __del__(self):
        signal.raise_signal({int(stop)})

def run(**options):
    try:
        Finalized()
        time.sleep(20)
    except KeyboardInterrupt:
        sys.exit(130)

module.app = run
module.main()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (128 + stop, "")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_stopped_run_leaves_the_earlier_output(cli, stop):
    # Each sparse frame gives a few bytes, so the run is long and fills no disk.
    write_plan(layout={"kind": "strided", "strides_bytes": [1 << 18, 1]})
    with open("in.bin", "wb") as file:
        file.truncate(1 << 38)
    Path("out.npy").write_bytes(b"earlier")
    terminal, child_side = pty.openpty()
    command = [*COMMAND, "run", "spec.json", "in.bin", "-o", "out.npy"]
    with subprocess.Popen(
        command,
        stderr=child_side,
        env={**os.environ, "TERM": "xterm"},
        preexec_fn=lambda: [
            signal.signal(s, signal.SIG_DFL) for s in (signal.SIGINT, signal.SIGHUP)
        ],
    ) as process:
        os.close(child_side)
        shown = b""
        while b"/262144" not in shown:  # The progress bar counts frames.
            shown += os.read(terminal, 4096)
        process.send_signal(stop)
        with contextlib.suppress(OSError):
            while more := os.read(terminal, 4096):
                shown += more
    os.close(terminal)
    assert b"Traceback" not in shown
    assert Path("out.npy").read_bytes() == b"earlier"
    if stop != signal.SIGKILL:
        assert process.returncode == 128 + stop
        assert sorted(os.listdir()) == ["in.bin", "out.npy", "spec.json"]


@pytest.mark.parametrize("output", ["out.npy", "out.npz"])
def test_memory_does_not_grow_with_the_file(cli, output, monkeypatch):
    # Reading a spec reserves room for the largest one, which would hide everything else.
    monkeypatch.setattr("sima_kernels.importers.json_spec.MAX_JSON_BYTES", 1000)
    write_plan(shape=(100, 100))
    codes(100, 100).tofile("in.bin")
    cli("run spec.json in.bin -o", output)
    os.truncate("in.bin", 10_000_000)
    tracemalloc.start()
    try:
        assert cli("run spec.json in.bin -o", output).out == f"wrote 1,000 frames to {output}\n"
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6_000_000 < 40_000_000 < os.path.getsize(output)
