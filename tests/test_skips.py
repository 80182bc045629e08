"""`--expected-skips`, with which CI notices a test that has stopped running."""

import shutil
import subprocess
import sys
from pathlib import Path

TESTS = """
import pytest

def test_expected():
    pytest.skip("needs a board")

def test_unexpected():
    pytest.skip("broken")

@pytest.mark.xfail
def test_known_fault():
    raise ValueError
"""


def test_only_expected_skips_pass(tmp_path):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('no_such_module')")
    options = ["--expected-skips=a board", "--continue-on-collection-errors", "-q"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert "1 failed, 1 skipped, 1 xfailed, 1 error" in done.stdout
