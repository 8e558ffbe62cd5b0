import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from hoipipe.cache.model_file import ModelFile, serialise
from hoipipe.data.datasets.demo import generate
from hoipipe.pipeline.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SMALL = """
extract.side = 96
train.epochs = 2
spatial = { width = 16, part_width = 16, pose_width = 16, pose_map = 8 }
idn = { location = 16, hidden = 32, code = 16, bank = 8, phases = [1, 1, 1] }
context = { width = 16 }
"""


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


def hoipipe(*arguments, fails=False):
    """Run a command in this process. A failure must be one message, never a traceback."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result


def sets(*changes):
    return [word for change in changes for word in ("--set", change)]


@dataclass
class Project:
    """A small dataset with a cache of its own, and a recipe that trains in a second."""

    folder: Path
    dataset: str = "demo"

    @property
    def root(self):
        return self.folder / "data"

    @property
    def cache(self):
        return self.folder / "cache"

    def options(self, workers=1):
        (self.folder / "small.toml").write_text(SMALL)
        where = ["--dataset", self.dataset, "--root", self.root, "--cache", self.cache]
        return [
            *where,
            "--recipe",
            self.folder / "small.toml",
            *["--workers", workers] * bool(workers),
        ]

    def __call__(self, command, *arguments, fails=False):
        takes_workers = command not in ("gc", "check")
        return hoipipe(command, *self.options(int(takes_workers)), *arguments, fails=fails)

    def scores(self, *arguments):
        return json.loads(self("evaluate", "--json", *arguments).stdout)

    def predictions(self, *arguments):
        self("export", "--out", self.folder / "out.csv", *arguments)
        return (self.folder / "out.csv").read_text()

    def files(self):
        """The finished files, each with the time when it was written."""
        manifests = self.cache.glob("*/*/*.manifest.json")
        return {str(path.relative_to(self.cache)): path.stat().st_mtime_ns for path in manifests}

    def rebuilt(self, *arguments):
        """The kinds of artifact that an evaluation writes."""
        before = self.files()
        self("evaluate", *arguments)
        return {name.split("/")[0] for name, _ in self.files().items() - before.items()}

    def copy(self, folder, cache=True):
        ignored = None if cache else shutil.ignore_patterns("cache")
        return Project(shutil.copytree(self.folder, folder, ignore=ignored), self.dataset)


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """Run to the end. Tests must not change it: they get copies."""
    project = Project(tmp_path_factory.mktemp("finished"))
    generate(project.root, {"train": 24, "test": 8})
    project.expected = project.predictions()
    project("evaluate")
    return project


@pytest.fixture
def built(finished, tmp_path):
    return finished.copy(tmp_path / "built")


@pytest.fixture
def fresh(finished, tmp_path):
    return finished.copy(tmp_path / "fresh", cache=False)


@pytest.fixture
def own(tmp_path):
    from tests.own import Own

    return Own.create(tmp_path / "own")


def contents(folder):
    """Every file under a folder, with its bytes and its time."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def as_released(model):
    """Strip a model file of what 0.1.0 did not record."""
    file = ModelFile.open(model)
    newer = ("learned_content", "learned_unverified", "fitted_on", "weights")
    about = {key: value for key, value in file.about.items() if key not in newer}
    del about["regroup"]["prior"]["unshared"]
    model.write_bytes(serialise(file.tensors(), about))
    return model
