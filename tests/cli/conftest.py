from typing import NamedTuple

import pytest

from sima_kernels.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run(line, *more):
        with pytest.raises(SystemExit) as leaving:
            main([*line.split(), *map(str, more)])
        return Outcome(leaving.value.code or 0, *capsys.readouterr())

    return run
