import compileall
import gc
import json
import os
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from sima_kernels.planner.program import Program

pytest.register_assert_rewrite("tests.reference")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--expected-skips",
        metavar="REGEX",
        help="fail every test that skips, unless this is found in its reason",
    )


def fail_if_unexpected(report, config):
    expected = config.getoption("--expected-skips")
    if expected is not None and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if not re.search(expected, reason):
            report.outcome, report.longrepr = "failed", f"Unexpected skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_if_unexpected((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return fail_if_unexpected((yield), collector.config)


def pytest_configure(config):
    # xdist starts its workers later, so they inherit these variables and share the folder.
    if "SIMA_KERNELS_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="sima-kernels-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["SIMA_KERNELS_CACHE_DIR"] = folder.name
    # Each worker has one core. Idle threads of NumPy and PyTorch would spin on the others' cores.
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    # Planning makes many small objects, and by default 700 of them start a garbage collection.
    gc.set_threshold(50_000)
    # Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the package.
    if getattr(config.option, "numprocesses", None):
        compileall.compile_dir(config.rootpath / "sima_kernels", quiet=2)


def pytest_collection_finish():
    # The modules and tests last to the end, and searching them for garbage takes 0.3 s each time.
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's files beside the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture
def field_cases(shared):
    """The input and the right answer of each of the later public reports, by its id."""
    cases = json.loads((shared / "data" / "field-cases-2.json").read_bytes())
    return {case["id"]: (case["input"], case["expected"]) for case in cases}


@pytest.fixture
def plans(monkeypatch):
    """A list that gains an item for each program that is planned."""
    planned, plan = [], Program.__init__

    def counted(self, *args, **options):
        planned.append(None)
        plan(self, *args, **options)

    monkeypatch.setattr(Program, "__init__", counted)
    return planned
