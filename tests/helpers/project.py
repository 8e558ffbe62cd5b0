"""Running commands on a small dataset with a cache of its own."""

import json
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
from click.testing import CliRunner

from hoipipe import Experiment
from hoipipe.cache.file_formats import TensorFile, serialise
from hoipipe.pipeline.cli.main import main

FEATURES = {"maps", "crops", "part_crops"}
REGROUPED = {"regrouping", "predictions", "metrics"}
TRAINED = {"models", "scores"} | REGROUPED
KINDS = sorted(
    {"boxes", "selection", "masks", "keypoints", "object_parts", "body_parts"} | FEATURES | TRAINED
)
SMALL = """
extract.side = 96
train.epochs = 2
spatial = { width = 16, part_width = 16, pose_width = 16, pose_map = 8 }
idn = { location = 16, hidden = 32, code = 16, bank = 8, phases = [1, 1, 1] }
context = { width = 16 }
text = { width = 16 }
"""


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
        return hoipipe(command, *self.options(), *arguments, fails=fails)

    def experiment(self, settings=None, **arguments):
        """The same run from Python."""
        self.options()
        where = self.dataset, self.root, self.folder / "small.toml", settings, self.cache
        return Experiment(*where, **({"workers": 1} | arguments))

    def finished_model(self, command, model, *arguments, fails=False):
        """A command with `--model`, which takes no recipe."""
        where = "--dataset", self.dataset, "--root", self.root, "--cache", self.cache
        return hoipipe(command, *where, "--workers", 1, "--model", model, *arguments, fails=fails)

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


def contents(folder):
    """Every file under a folder, with its bytes and its time."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def results_file(project, change=lambda entries: entries):
    """The demo's labels as a results file, with scores from 0.3 to 0.9."""
    coco = json.loads((project.root / "data/instances_vcoco_all_2014.json").read_text())
    entries = [note | {"score": 0.3 + note["id"] % 7 / 10} for note in coco["annotations"]]
    path = project.folder / "results.json"
    path.write_text(json.dumps(change(entries)))
    return path


def status(project, *arguments):
    return {
        line["kind"]: line
        for line in json.loads(project("status", "--json", *arguments).stdout)["artifacts"]
    }


def ablate(project, text, *arguments, fails=False):
    (project.folder / "study.toml").write_text(text)
    where = project.folder / "study.toml", "--out", project.folder / "tables"
    return project("ablate", *where, "--resamples", 50, *arguments, fails=fails)


def description(model):
    """All that a model file says, as it is stored."""
    return TensorFile.open(Path(model)).description


def as_released(model):
    """Strip a model file of what 0.1.0 did not record."""
    file = TensorFile.open(model)
    newer = ("learned_content", "learned_thumbnails", "learned_unverified", "fitted_on")
    older = {key: value for key, value in file.description.items() if key not in newer}
    del older["regroup"]["prior"]["unshared"]
    model.write_bytes(serialise(file.tensors(), older))
    return model


def stop_at(patch, step):
    """Have SIGTERM arrive during this step of training."""
    from hoipipe.models.training.trainer import Trainer

    learn = Trainer.learn

    def learn_then_signal(self, *arguments):
        if self.state.step == step:
            signal.raise_signal(signal.SIGTERM)
        return learn(self, *arguments)

    patch.setattr(Trainer, "learn", learn_then_signal)


def stored_records(cache, kind="*"):
    """Every numeric field of every image in a cache, by its kind, its image and its name."""
    arrays = {}
    for path in cache.glob(f"{kind}/*/*.h5"):
        with h5py.File(path) as file:
            for name, edges in file["edges"].items():
                by_image = np.split(file[name][:], edges[1:-1])
                for image, values in zip(file["image"], by_image, strict=True):
                    arrays[path.parts[-3], image.decode(), name] = values.astype(float)
    for path in cache.glob(f"{kind}/*/*.parquet"):
        columns = pq.read_table(path).to_pydict()
        images = np.array(columns.pop("image"))
        for name, column in columns.items():
            values = np.array(column)
            for image in set(images.tolist()) if values.dtype.kind in "biuf" else ():
                arrays[path.parts[-3], image, name] = values[images == image].astype(float)
    return arrays
