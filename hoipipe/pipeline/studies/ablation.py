"""Running a study. Shared stages run once, the models train side by side, and a failure stays local."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hoipipe.cache.artifact import Artifact, DamagedError
from hoipipe.cache.inventory import artifact_folders
from hoipipe.cache.keys import digest
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError, StoppedError, listing
from hoipipe.metrics.intervals import Resampled, summarise
from hoipipe.pipeline import caveats
from hoipipe.pipeline.experiment import Experiment, repairing
from hoipipe.pipeline.housekeeping.status import survey
from hoipipe.pipeline.printing import align_columns
from hoipipe.pipeline.studies.study_file import Study
from hoipipe.progress import progress
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.versions import version_of

KIND = "studies"
log = logging.getLogger(__name__)


@dataclass
class Contained:
    """A task whose crash, such as running out of memory, is its own failure and no other's."""

    task: Any
    device: str = "cpu"

    def __call__(self) -> None:
        self.task.device = self.device
        try:
            self.task()
        except HoipipeError:
            raise
        except (RuntimeError, MemoryError) as error:
            raise HoipipeError(f"{type(error).__name__}: {error}") from error


def _labels_key(truth: Split) -> str:
    images = ImageSet(Path(), truth, False)
    return digest(images.triplets, images.name)


def stored_studies(cache: Path, truth: Split) -> list[dict[str, Any]]:
    """The latest result of each study that was scored on these labels."""
    found = []
    for about in (holding.about for holding in artifact_folders(cache, KIND) if holding.finished):
        artifact = Artifact(
            cache, KIND, ".json", about["version"], about["settings"], about["inputs"], {}
        )
        if about["inputs"]["labels"] == _labels_key(truth) and (stored := artifact.single()):
            result = stored.read_json()["result"]
            if about["version"] != version_of(KIND):
                result["rows"] = [
                    {k: v for k, v in row.items() if k != "low"} for row in result["rows"]
                ]
                result["notes"] = [
                    "An earlier hoipipe made this table. Run the study again for its intervals."
                ]
            found.append((result["name"], about["written"], result))
    return list({name: result for name, _, result in sorted(found, key=lambda f: f[:2])}.values())


def _scored(run: Experiment, resamples: int) -> Resampled:
    run.evaluate()
    return Resampled.of(run.data.for_scoring[0], run.detections(run.regroup()), resamples)


class Ablation:
    def __init__(self, study: Study, base: Experiment) -> None:
        self.study, self.base = study, base
        self.runs = {
            name: [replace(base, settings=s) for s in seeds]
            for name, seeds in study.variants.items()
        }
        self.failed: dict[str, str] = {}

    def _each(self) -> Iterator[tuple[str, Experiment]]:
        return (
            (name, run)
            for name, runs in self.runs.items()
            for run in runs
            if name not in self.failed
        )

    @contextmanager
    def _contained(self, name: str) -> Iterator[None]:
        try:
            yield
        except StoppedError:
            raise
        except HoipipeError as error:
            log.error("%s failed: %s", name, error)
            self.failed[name] = str(error)

    def plan(self) -> str:
        """What will be reused and what computed, counted in artifacts."""
        states: dict[str, dict[Any, bool]] = defaultdict(dict)
        for name, run in self._each():
            with self._contained(name):
                run.check(scored=True)
                lines = survey(run)
                model = next(line.key for line in lines if line.kind == "models")
                for line in lines:
                    # An artifact with no key yet is told apart by what its key will hash.
                    later = (
                        dict(run.settings.score),
                        line.kind != "scores" and dict(run.settings.regroup),
                    )
                    states[line.kind][line.key or digest(model, later)] = line.state == "built"
        rows = [
            (kind, sum(built.values()), len(built) - sum(built.values()))
            for kind, built in states.items()
        ]
        runs = sum(map(len, self.runs.values()))
        table = align_columns([("artifact", "reused", "to compute"), *rows])
        return f"{len(self.runs)} variants, {runs} runs\n{table}"

    def _train(self) -> None:
        tasks, owners = {}, defaultdict(list)
        for name, run in self._each():
            with self._contained(name):
                if task := repairing(partial(run.training_task, [run.test])):
                    tasks[task.artifact.key] = Contained(task)
                    owners[task.artifact.key].append(name)
        if not tasks:
            return
        with progress("models", len(tasks), "model") as bar:
            for number, result in self.base.runner.map(
                tasks.values(), len(tasks), accelerated=True
            ):
                for name in owners[list(tasks)[number]]:
                    with self._contained(name):
                        # Damaged inputs are rebuilt, and the model trained, when it is next asked for.
                        if isinstance(result, HoipipeError) and not isinstance(
                            result, DamagedError
                        ):
                            raise result
                bar.update()

    def _notes(self, names: Collection[str]) -> list[str]:
        """What `evaluate` says of these variants' data, with their names unless it holds for all."""
        holders = defaultdict(list)
        for name in names:
            for note in caveats.notes(self.runs[name][0]):
                holders[note].append(name)
        return [
            note if len(own) == len(names) else f"{listing(own)}: {note}"
            for note, own in holders.items()
        ]

    def run(self, resamples: int) -> dict[str, Any]:
        self._train()
        scores = defaultdict(list)
        for name, run in self._each():
            with self._contained(name):
                scores[name].append(repairing(partial(_scored, run, resamples)))
        whole = {name: runs for name, runs in scores.items() if name not in self.failed}
        truth = self.base.data.for_scoring[0]
        result = summarise(truth, whole, self.study.baseline)
        result |= {"name": self.study.name, "failed": self.failed, "notes": self._notes(whole)}
        inputs = {"labels": _labels_key(truth)}
        artifact = Artifact(
            self.base.cache, KIND, ".json", version_of(KIND), {"study": self.study.name}, inputs, {}
        )
        artifact.clear(artifact.write_json({"result": result}))
        return result
