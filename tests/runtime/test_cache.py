"""The disk cache, as fresh processes meet it."""

import os
import shutil
import stat
from pathlib import Path

import pytest

import sima_kernels as sk
from sima_kernels.runtime import cache
from tests.harness import output_of, start_python

pytestmark = pytest.mark.slow

JOB = """
import os, sys
import numpy as np
import sima_kernels as sk
from sima_kernels.runtime import kernels

os.umask(0)
q = np.arange(-100, 100, dtype=np.int8)
for dtype in sys.argv[1:]:
    assert np.array_equal(sk.dequantize(q, 0.5, dtype=dtype), q / 2)
print(kernels.compiled_count())
"""


def start(folder, dtypes=("float32", "float64")):
    return start_python(JOB, *dtypes, SIMA_KERNELS_CACHE_DIR=folder)


def compiled(*arguments):
    return int(output_of(start(*arguments)))


def entries(folder):
    return sorted(folder.iterdir(), key=lambda path: path.stat().st_size)


@pytest.fixture(scope="module")
def filled_at_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caches") / "not" / "there"
    counts = [int(output_of(process)) for process in [start(folder) for _ in range(4)]]
    assert sum(counts) >= 2
    return folder


@pytest.fixture
def warm(filled_at_once, tmp_path):
    return shutil.copytree(filled_at_once, tmp_path / "cache")


def test_four_processes_leave_a_whole_cache_that_works_read_only(warm):
    before = entries(warm)
    assert {path.suffix for path in before} == {".kernel"}
    for path in [*before, warm]:
        path.chmod(0o500)
    assert compiled(warm, ["float32", "float64", "float16"]) == 1


def test_the_folder_is_private_whatever_the_umask(filled_at_once):
    assert stat.S_IMODE(filled_at_once.stat().st_mode) == 0o700
    assert not any(path.stat().st_mode & 0o022 for path in entries(filled_at_once))


def test_an_unusable_folder_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert compiled(tmp_path / "file" / "cache") == 2


def test_damaged_entries_are_compiled_again_and_repaired(warm):
    flipped, swapped, *truncated = entries(warm)
    content = bytearray(flipped.read_bytes())
    swapped.write_bytes(content)
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    for path in truncated:
        os.truncate(path, 100)
    assert [compiled(warm), compiled(warm)] == [2, 0]


def test_code_that_other_users_could_have_written_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMA_KERNELS_CACHE_DIR", str(tmp_path))
    cache.write("entry", b"code")
    assert cache.read("entry") == b"code"
    entries(tmp_path)[0].chmod(0o666)
    assert cache.read("entry") is None


def test_the_cache_is_bounded_and_deletes_only_its_own_files(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMA_KERNELS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 2_000_000)
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    os.utime(notes, (0, 0))
    for at in range(3000):
        cache.write(f"entry{at}", bytes(1000))
    assert sum(path.stat().st_size for path in entries(tmp_path)) <= cache.MAX_BYTES
    assert cache.read("entry2999") == bytes(1000)
    assert notes.read_text() == "mine"


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="other systems ignore XDG_CACHE_HOME")
def test_the_default_is_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("SIMA_KERNELS_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder().parent == tmp_path


def test_a_change_to_any_source_file_compiles_afresh(warm, tmp_path):
    package = shutil.copytree(Path(sk.__file__).parent, tmp_path / "site" / "sima_kernels")
    job = f"import sys; sys.path.insert(0, {str(package.parent)!r})\n{JOB}"

    def compiled_by_the_copy():
        return int(output_of(start_python(job, "float32", SIMA_KERNELS_CACHE_DIR=warm)))

    assert compiled_by_the_copy() == 0
    with open(package / "limits.py", "a") as file:
        file.write("\n")
    assert compiled_by_the_copy() == 1
