"""No schedule changes without a reviewer seeing it in a diff."""

from difflib import unified_diff

import pytest

from tests.planner.snapshots import MACHINES, path_for, text_for


@pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: machine.name)
def test_schedules_are_as_recorded(machine):
    recorded, planned = path_for(machine).read_text(), text_for(machine)
    lines = unified_diff(recorded.split("\n"), planned.split("\n"), "recorded", "now", lineterm="")
    if changes := "\n".join(lines):
        advice = "If these changes are meant, time them, run `make snapshots` and commit the files."
        pytest.fail(f"{changes}\n\n{advice}", pytrace=False)
