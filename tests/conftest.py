import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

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


def pytest_configure(config):
    # xdist starts its workers later, so they inherit the variable and share the folder.
    if "SIMA_KERNELS_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="sima-kernels-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["SIMA_KERNELS_CACHE_DIR"] = folder.name


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's files beside the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("../shared is absent")
    return folder
