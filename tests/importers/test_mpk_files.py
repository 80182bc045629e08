"""The files that hold a manifest: archives, their limits, and text as editors save it."""

import gzip
import io
import json
import os
import tarfile

import pytest

import sima_kernels as sk
from sima_kernels.importers.mpk import archive
from tests.importers.mpk_builder import detector

pytestmark = pytest.mark.filterwarnings("ignore:.*order of its channel tiles")

TEXT = json.dumps(detector().data, indent=1)
MANIFEST = TEXT.encode()


def tar(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as writer:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            writer.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def header(name, size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, name="model_mpk.tar.gz"):
        (tmp_path / name).write_bytes(content)
        return sk.load_mpk(tmp_path / name)

    return write_and_load


@pytest.mark.parametrize(
    "members",
    [
        {"model.elf": bytes(100_000), "0_preproc.json": b"{}", "model_mpk.json": MANIFEST},
        {"./etc/._model_mpk.json": b"\0\5", "./etc/MODEL_MPK.JSON": MANIFEST},
        {"long/" * 60 + "mpk.json": MANIFEST, "../outside": b"never written"},
    ],
)
def test_the_manifest_is_read_without_extracting(load, tmp_path, monkeypatch, members):
    monkeypatch.chdir(tmp_path)
    assert load(gzip.compress(tar(members))) == load(MANIFEST, "model_mpk.json")
    assert sorted(os.listdir()) == ["model_mpk.json", "model_mpk.tar.gz"]
    assert not (tmp_path.parent / "outside").exists()


@pytest.mark.parametrize("name", ["model_mpk.tar", "model_mpk.tar.gz", "MODEL.TGZ"])
def test_an_archive_that_a_browser_decompressed(load, name):
    assert load(tar({"a_mpk.json": MANIFEST}), name) == load(MANIFEST, "a_mpk.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_windows_saves_it(load, encoding):
    saved = TEXT.replace("\n", "\r\n").encode(encoding)
    assert load(saved, "a_mpk.json") == load(MANIFEST, "b_mpk.json")


WHOLE = gzip.compress(tar({"a_mpk.json": MANIFEST}), compresslevel=0)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "cannot read"),
        (b"<html>Not found</html>", "cannot read"),
        (WHOLE[: len(WHOLE) // 2], "cannot read"),
        (WHOLE.replace(b"20.5", b"21.5"), "CRC"),
        (gzip.compress(tar({"model.elf": b"x"})), "no *_mpk.json"),
        (gzip.compress(header("a_mpk.json", 0, tarfile.SYMTYPE) + bytes(1024)), "no *_mpk.json"),
        (gzip.compress(tar({"a_mpk.json": MANIFEST, "b_mpk.json": MANIFEST})), "two manifests"),
        (gzip.compress(tar({"a_mpk.json": b"[]"})), "not the manifest"),
    ],
    ids=["empty", "html", "cut", "damaged", "none", "link", "two", "other-json"],
)
def test_files_that_are_not_packs(load, content, words):
    with pytest.raises(sk.KernelError) as caught:
        load(content)
    assert caught.value.code == "invalid_file"
    assert words in caught.value.message


@pytest.mark.parametrize("name", ["absent_mpk.json", "absent_mpk.tar.gz", ""])
def test_paths_that_are_not_files(tmp_path, name):
    with pytest.raises(sk.KernelError) as caught:
        sk.load_mpk(tmp_path / name)
    assert caught.value.code == "invalid_file"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        # These stop at the header: a reader that believed it would report a short file instead.
        (header("model.elf", 1 << 30), "expands to more than"),
        (header("a_mpk.json", archive.MAX_MANIFEST_BYTES + 1), "manifest is longer"),
        (header("name", 1 << 30, tarfile.GNUTYPE_LONGNAME), "header is longer"),
        (header("attributes", 0, tarfile.XHDTYPE) * 5000, "header is longer"),
        (header("empty", 0) * (archive.MAX_MEMBERS + 1), "members"),
    ],
    ids=["member", "manifest", "long-name", "chained-headers", "count"],
)
def test_limits(load, content, words):
    with pytest.raises(sk.KernelError) as caught:
        load(gzip.compress(content))
    assert caught.value.code == "limit"
    assert words in caught.value.message


def test_bytes_after_the_last_member_count_towards_the_limit(load):
    with pytest.raises(sk.KernelError, match="expands to more than"):
        load(WHOLE + gzip.compress(bytes(1 << 20)) * 200)
