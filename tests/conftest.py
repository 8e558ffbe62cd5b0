import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from hoipipe.data.datasets.demo import generate
from tests.helpers.custom_project import CustomProject
from tests.helpers.project import Project

# Converted networks go here, and not among the user's own. The hub's client reads it on import.
ASSETS = tempfile.TemporaryDirectory(prefix="hoipipe-assets-")
os.environ["HF_ASSETS_CACHE"] = ASSETS.name

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI runs every test: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def shared():
    if not (folder := os.environ.get("HOIPIPE_TEST_DATA")):
        pytest.skip("set HOIPIPE_TEST_DATA to the real data; see docs/contributing.md")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def photos(shared):
    return sorted((shared / "datasets/vcoco-mini/coco/images/train2014").glob("*.jpg"))


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """Run to the end. Tests must not change it: they get copies."""
    project = Project(tmp_path_factory.mktemp("finished"))
    generate(project.root, {"train": 24, "test": 8})
    project.expected = project.predictions()
    project("evaluate")
    return project


@pytest.fixture
def trained(finished, tmp_path):
    """The demo project, with a cache that holds every stage."""
    return finished.copy(tmp_path / "built")


@pytest.fixture
def untrained(finished, tmp_path):
    """The demo project, with no cache."""
    return finished.copy(tmp_path / "fresh", cache=False)


@pytest.fixture
def custom(tmp_path):
    """A small `custom` dataset with a results file, and no cache."""
    return CustomProject.create(tmp_path / "own")


@pytest.fixture(scope="session", params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """`HOIPIPE_SIMULATE_GPU=1 make test-gpu` tries the real one's tests on a machine that has none."""
    from hoipipe.models.runtime.devices import count_gpus
    from tests.helpers.gpus import RealGpu, SimulatedGpu

    if request.param == "simulated" or os.environ.get("HOIPIPE_SIMULATE_GPU"):
        return SimulatedGpu(full_size=request.param == "real")
    if not count_gpus():
        pytest.exit("these tests need a GPU, and this machine has none", returncode=1)
    return RealGpu()
