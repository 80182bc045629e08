"""No schedule, and no generated code, changes without a reviewer seeing it in a diff."""

from difflib import unified_diff

import pytest

from tests.planner.corner_plans import CORNERS
from tests.planner.fingerprints import fingerprints_for, record_for
from tests.planner.snapshots import MACHINES, path_for, text_for


def assert_as_recorded(path, text):
    recorded = path.read_text()
    lines = unified_diff(recorded.split("\n"), text.split("\n"), "recorded", "now", lineterm="")
    if changes := "\n".join(lines):
        advice = "If these changes are meant, time them, run `make snapshots` and commit the files."
        pytest.fail(f"{changes}\n\n{advice}", pytrace=False)


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.name)
def test_schedules_are_as_recorded(machine):
    assert_as_recorded(path_for(machine), text_for(machine))


@pytest.mark.parametrize("cpu", CORNERS)
def test_generated_code_is_as_recorded(cpu):
    assert_as_recorded(record_for(cpu), fingerprints_for(cpu))
