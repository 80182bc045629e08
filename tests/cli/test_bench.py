import numpy as np
import pytest

import sima_kernels as sk
from sima_kernels.cli.bench import in_numpy, table, typical
from sima_kernels.codegen.shortcuts import Shortcut
from sima_kernels.codegen.target import Target
from sima_kernels.ir.primitives import Op
from sima_kernels.planner import cores
from sima_kernels.runtime import kernels
from tests.cli.samples import SHAPE, write_pack, write_plan, write_spec


@pytest.fixture(autouse=True)
def no_clock(monkeypatch):
    def seconds(call):
        call()
        return 25e-6

    monkeypatch.setattr(table, "seconds", seconds)


def row(outcome, name):
    (line,) = (line for line in outcome.out.splitlines() if line.startswith(f"{name} "))
    return line.removeprefix(name).split()


@pytest.mark.slow
def test_the_typical_specs_are_checked_and_timed(cli):
    outcome = cli("bench --threads 2")
    assert outcome[::2] == (0, "")
    assert outcome.out.startswith(table.cpu_name())
    assert outcome.out.count(" exact ") == len(typical.typical_specs())
    assert outcome.out.count("25.0 us") == 4 * len(typical.typical_specs())


def test_each_stage_of_a_pack_has_a_row(cli):
    write_pack()
    outcome = cli("bench tiny_mpk.json --channel-tiles outermost")
    assert [row(outcome, f"stage {name}")[0] for name in ("pre", "post")] == ["exact"] * 2


@pytest.mark.parametrize(
    ("op", "source", "target", "params"),
    [
        ("dequant", "int4", "bfloat16", {"scale": [[1, 2]] * 4, "axis": 1, "block_size": 4}),
        ("dequant", "int32", "float32", {"divisor": [3, 5, 7, 9], "axis": 0, "zero_point": 9}),
        ("quant", "float16", "uint4", {"scale": 0.3, "zero_point": 7.5, "zero_point_first": True}),
    ],
)
def test_numpy_follows_the_params(cli, op, source, target, params):
    sides = {"input": source, "output": target}
    specs = {side: {"shape": SHAPE, "dtype": dtype} for side, dtype in sides.items()}
    write_spec({"op": op, "params": params, **specs})
    assert row(cli("bench spec.json"), "spec.json")[0] == "exact"


def test_made_up_indices_are_in_range(cli):
    inputs = [{"shape": SHAPE, "dtype": "int8"}, {"shape": [50], "dtype": "int32"}]
    write_spec({"op": "take", "inputs": inputs, "params": {"axis": 0}})
    assert row(cli("bench spec.json"), "spec.json")[0] == "exact"


def test_indices_are_followed_through_moves_but_not_through_arithmetic(cli):
    arguments = np.zeros(6, np.float32), np.zeros(9, np.int32)
    write_spec(sk.jit(lambda x, index: x[sk.concat([index[1:]] * 2)]).plan(*arguments).to_data())
    assert row(cli("bench spec.json"), "spec.json")[0] == "exact"
    write_spec(sk.jit(lambda x, index: x[index.astype("int64")]).plan(*arguments).to_data())
    assert cli("bench spec.json").status == 0
    write_spec(sk.jit(lambda x, index: x[index + 1]).plan(*arguments).to_data())
    outcome = cli("bench spec.json")
    assert outcome.status == 1 and "bench makes up the inputs" in outcome.err


def test_a_step_without_a_numpy_version_is_named(cli):
    plan = sk.jit(lambda x: x[x > 0]).plan(np.zeros(40, np.float32))
    write_spec(plan.to_data())
    outcome = cli("bench spec.json")
    assert outcome.status == 0
    cells = row(outcome, "spec.json")
    assert (cells[0], cells[-3]) == ("portable", "-")
    assert "no NumPy version of its map step" in outcome.out


def test_a_faulty_shortcut_shows_without_a_numpy_version(cli, monkeypatch):
    def doubled(b, value, *rest):
        return b.binary("fadd", value, value)

    faulty = {op: [] for op in Op} | {Op.SQRT: [Shortcut(Op.SQRT, "", doubled)]}
    monkeypatch.setattr(Target, "_shortcuts", property(lambda target: faulty))
    monkeypatch.setattr(kernels.disk, "write", lambda name, code: None)
    write_spec(sk.jit(lambda x: np.sqrt(np.sqrt(x * x) + 3)).plan(np.zeros(43, "f4")).to_data())
    outcome = cli("bench spec.json")
    assert (outcome.status, row(outcome, "spec.json")[0]) == (1, "WRONG")


def test_a_mismatch_fails(cli, monkeypatch):
    write_plan()
    monkeypatch.setitem(in_numpy._RECIPES, "dequant", lambda plan: lambda codes: codes * 0.5)
    outcome = cli("bench spec.json")
    assert (outcome.status, row(outcome, "spec.json")[0]) == (1, "WRONG")


def test_bad_input_is_refused(cli):
    write_plan(shape=[1 << 30])
    outcome = cli("bench spec.json")
    assert (outcome.status, outcome.out) == (1, "")
    assert "over the limit" in outcome.err
    assert cli("bench absent.json").status == 1
    assert cli("bench --stage pre").status == 2


def test_arm_cores_are_named(monkeypatch):
    present = [cores.Core("0xd05", 1.8)] * 4 + [cores.Core("0xd0b", 2.352), cores.Core("0xfff")]
    monkeypatch.setattr(cores, "arm_cores", lambda: present)
    monkeypatch.setattr(table.platform, "machine", lambda: "aarch64")
    expected = "4 x Cortex-A55 at 1.8 GHz + 1 x Cortex-A76 at 2.4 GHz + 1 x Arm part 0xfff"
    assert table.cpu_name() == expected
