import json
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest

import sima_kernels as sk
from tests.cli.samples import PADDED, SHAPE, codes, values, write_heads, write_pack, write_plan
from tests.importers.mpk_builder import Builder, dense
from tests.reference import assert_same_bits, layouts


def test_validate_reports_on_every_file(cli):
    write_plan("good.json")
    write_plan("bad.json", dtype="int9")
    outcome = cli("validate bad.json absent.json good.json")
    assert outcome.status == 1
    assert outcome.out == "good.json: valid (dequant plan)\n"
    bad, absent = outcome.err.splitlines()
    assert bad.startswith("error: bad.json: input.dtype: unknown dtype 'int9'")
    assert absent.startswith("error: absent.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_spec_as_windows_saves_it(cli, encoding):
    write_plan()
    text = Path("spec.json").read_text().replace(", ", ",\r\n")
    Path("other.json").write_bytes(text.encode(encoding))
    assert cli("explain other.json") == cli("explain spec.json")


@pytest.mark.parametrize(
    "line",
    [
        "",
        "frobnicate",
        "validate",
        "run spec.json in.bin",
        "run spec.json in.bin -o out.bin --stage post",
        "run tiny_mpk.json in.bin -o out.bin",
        "explain tiny_mpk.json --stage middle",
        "explain tiny_mpk.json --stage 2",
        "explain spec.json --element 1.5",
        "compare spec.json in.bin",
        "export spec.json -o out",
    ],
)
def test_wrong_usage(cli, line):
    write_plan()
    write_pack()
    outcome = cli(line)
    assert outcome.status == 2
    assert "Usage:" in outcome.err


def test_names_are_not_markup(cli):
    name = "[/bold] [red]:smile:\x1b[2J"
    write_heads(first=name)
    codes(48).tofile("in.bin")
    for line in ("explain spec.json --element 0,0", "run spec.json in.bin -o out.bin"):
        outcome = cli(line)
        assert r"[/bold] [red]:smile:\x1b[2J" in outcome.out + outcome.err


def test_explain_prints_the_plans_own_account(cli):
    write_plan()
    plan = sk.load("spec.json")
    assert cli("explain spec.json").out.strip() == plan.explain().strip()
    assert json.loads(cli("explain spec.json --json").out) == json.loads(
        json.dumps(plan.describe())
    )


def test_the_bytes_of_an_element(cli):
    write_plan(layout=PADDED)
    lines = ["input[2, 5]: byte 21", "output[2, 5]: bytes 68, 69, 70, 71"]
    assert cli("explain spec.json --element 2,-1").out.splitlines() == lines
    assert cli("explain spec.json --element 4,0").status == 1

    write_plan(dtype="int4")
    found = json.loads(cli("explain spec.json --element 2,5 --json --tensor input").out)
    assert found == {"input": {"index": [2, 5], "byte_offsets": [8], "first_bit": 4, "bits": 4}}


@pytest.mark.parametrize(("order", "offset"), [("outermost", 256), ("innermost", 64)])
def test_an_element_of_a_pack(cli, order, offset):
    write_pack()
    outcome = cli("explain tiny_mpk.json --stage post --element 0,0,0,16 --channel-tiles", order)
    assert f"heat in mla[0, 0, 0, 16]: byte {offset}\n" in outcome.out


def test_both_stages_of_an_archive(cli):
    write_pack()
    with tarfile.open("tiny.tar.gz", "w:gz") as archive:
        archive.add("tiny_mpk.json")
    assert "stage pre: 1 input, 1 output; stage post" in cli("validate tiny.tar.gz").out
    assert list(json.loads(cli("explain tiny.tar.gz --json").out)) == ["pre", "post"]

    np.save("image.npy", np.full((2, 4, 4, 3), 1.25, np.float32))
    assert cli("run tiny.tar.gz --stage pre image.npy -o mla.bin").status == 0
    assert Path("mla.bin").read_bytes() == bytes([6] * 96)

    q = write_pack_dump("outermost")
    assert cli("run tiny.tar.gz --stage post mla.bin -o out.npz").status == 0
    assert_same_bits(np.load("out.npz")["heat"], values(q))


def write_pack_dump(order):
    q = codes(1, 4, 4, 32)
    tiles = sk.MlaCBlocked(tile_shape=(2, 2, 16), channel_tiles=order)
    layouts.to_storage(sk.TensorSpec(shape=q.shape, dtype="int8", layout=tiles), q).tofile(
        "mla.bin"
    )
    return q


def test_compare_finds_the_tile_order_of_a_pack(cli):
    write_pack()
    np.savez("golden.npz", heat=values(write_pack_dump("innermost")))
    line = "compare tiny_mpk.json --stage post mla.bin --against golden.npz"
    outcome = cli(line)
    assert outcome.status == 1
    assert "--channel-tiles innermost" in outcome.err
    assert cli(line, "--channel-tiles", "innermost").status == 0


def test_a_pack_warns_of_its_tile_order_until_one_is_chosen(cli):
    write_pack()
    write_pack_dump("outermost")
    line = "run tiny_mpk.json --stage post mla.bin -o out.npz"
    assert cli(line).err.count("sima-kernels compare tiny_mpk.json --stage post") == 1
    assert cli(line, "--channel-tiles", "outermost")[::2] == (0, "")


def test_a_stage_that_ends_at_a65_code_must_be_asked_for(cli):
    model = Builder()
    (raw,) = model.mla([model.input("x", (1, 4))], [dense("raw", (1, 16), "int8")])
    model.a65([model.dequantize(raw, "dq/logits", [(2.0, 3)])], [dense("best", (1, 1), "int32")])
    model.save(Path())
    codes(16).tofile("in.bin")
    np.save("g.npy", values(codes(1, 16)))
    for line in (
        "run {} in.bin -o o.npy",
        "compare {} in.bin --against g.npy",
        "export {} --name n -o c",
    ):
        outcome = cli(line.format("test_mpk.json --stage post"))
        assert outcome.status == 1
        assert "'APU'" in outcome.err and "--partial" in outcome.err
    assert cli("run test_mpk.json --stage post in.bin -o o.npy --partial")[::2] == (0, "")
    assert_same_bits(np.load("o.npy"), np.load("g.npy"))
    assert cli("run test_mpk.json --stage pre in.bin -o o.npy")[::2] == (0, "")
    outcome = cli("validate test_mpk.json")
    assert outcome.status == 0
    assert "stage post ends early" in outcome.err


def test_the_mlas_input_may_be_padded(cli):
    write_pack()
    np.save("image.npy", np.full((1, 4, 4, 3), 1.25, np.float32))
    assert cli("run tiny_mpk.json --stage pre image.npy -o o.bin --pad-inputs Channels").status == 0
    assert Path("o.bin").read_bytes() == bytes([6] * 3 + [0] * 13) * 16


def test_compare_prints_or_saves_a_spec_that_matches(cli):
    write_plan()
    q = codes(4, 8)
    q.tofile("in.bin")
    np.save("golden.npy", values(q[:, :6]).astype(np.float64))
    outcome = cli("compare spec.json in.bin --against golden.npy")
    assert outcome.status == 1
    assert "suspect, row pitch" in outcome.out
    assert "leaves 0 mismatches" in outcome.out
    printed = sk.loads(outcome.out[outcome.out.index("\n{") :])
    assert printed.input.strides == (8, 1)
    cli("compare spec.json in.bin --against golden.npy --corrected fixed.json")
    assert sk.load("fixed.json") == printed
    assert cli("compare fixed.json in.bin --against golden.npy").status == 0


def test_compare_stops_at_the_first_frame_that_differs(cli):
    write_heads()
    q = codes(5, 2, *SHAPE)
    q.tofile("in.bin")
    boxes, scores = values(q).swapaxes(0, 1).copy()
    line = "compare spec.json in.bin --against boxes.bin --against scores.npy"
    boxes.tofile("boxes.bin")
    np.save("scores.npy", scores)
    assert "5 frames, counted from 0. All match" in cli(line).out

    scores[3, 2, 1] += 1
    np.save("scores.npy", scores)
    outcome = cli(line)
    assert outcome.status == 1
    assert all(part in outcome.out for part in ("number 3", "worst at [2, 1]", "no suspect fits"))
    assert cli(line, "--tolerance", 2).status == 0


def test_compare_refuses_a_dump_that_nothing_explains(cli):
    write_plan()
    codes(23).tofile("in.bin")
    np.save("golden.npy", values(codes(*SHAPE)))
    outcome = cli("compare spec.json in.bin --against golden.npy")
    assert outcome.status == 1
    assert "23 bytes were given" in outcome.err


@pytest.mark.parametrize("line", ["explain spec.json", "compare spec.json in.bin --against g.npy"])
def test_pictures(cli, line):
    pytest.importorskip("matplotlib")
    write_plan(shape=(3,))
    codes(3).tofile("in.bin")
    np.save("g.npy", values(codes(3)))
    assert cli(line, "--picture", "p.png").status == 0
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert "must end in" in cli(line, "--picture", "p.txt").err


def test_export(cli):
    write_plan()
    assert cli("export spec.json --name head -o made/here").status == 0
    assert sorted(os.listdir("made/here")) == ["head.h", "head.o"]
    assert "HEAD_WORKSPACE_BYTES" in Path("made/here/head.h").read_text()

    assert cli("export spec.json --name a -o . --target aarch64-linux-gnu --cpu cortex-a65")[0] == 0
    assert Path("a.o").read_bytes()[18] == 183  # ELF's number for AArch64
    assert cli("export spec.json --name 1st -o .").status == 1
    assert cli("export spec.json --name b -o . --target pdp11").status == 1


def test_real_packs_are_valid(cli, shared):
    manifests = sorted((shared / "data" / "mpk").glob("*_mpk.json"))
    outcome = cli("validate", *manifests)
    assert outcome.status == 0
    assert outcome.out.count(": valid") == len(manifests) > 0
    assert outcome.err.startswith("warning: ")  # One of them holds compiled code.


def test_unpacked_takes_one_buffer_per_head(cli, shared):
    manifest = shared / "data" / "mpk" / "yolov8n_int8_mpk.json"
    assert "1 input, 6 outputs" in cli("validate --stage post", manifest).out
    assert "6 inputs, 6 outputs" in cli("validate --stage post --unpacked", manifest).out
