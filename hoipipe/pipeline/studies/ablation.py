"""Running a study. Shared stages run once, the models train side by side, and a failure stays local."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hoipipe.cache.artifact import DamagedError
from hoipipe.errors import HoipipeError, StoppedError, listing
from hoipipe.metrics.intervals import Resampled, summarise
from hoipipe.pipeline.execution.build import Build
from hoipipe.pipeline.execution.forecast import Lacking, announce
from hoipipe.pipeline.housekeeping.status import survey
from hoipipe.pipeline.output.printing import align_columns
from hoipipe.pipeline.studies.stored_results import store_study
from hoipipe.pipeline.studies.study_file import Study
from hoipipe.pipeline.training_run import TrainingRun
from hoipipe.plugins.plugin import user_errors_as_messages
from hoipipe.progress import progress
from hoipipe.stages.graph.task import Task

log = logging.getLogger(__name__)


@dataclass
class ContainedTask:
    """A task whose crash, such as running out of memory, becomes a `HoipipeError` for it alone."""

    task: Task
    device: str = "cpu"

    def __call__(self) -> None:
        self.task.device = self.device
        try:
            with user_errors_as_messages():
                self.task()
        except (RuntimeError, MemoryError) as error:
            raise HoipipeError(f"{type(error).__name__}: {error}") from error


def _lacking(run: TrainingRun) -> Lacking:
    run.check("evaluate")
    return Build(run.executor, run.plan("evaluate")).lacking()


def _training_task(run: TrainingRun) -> Task | None:
    """Build the head's inputs, and return the task that trains the model, or None if it is cached."""
    run.build_inputs("evaluate")
    model = run.model_node
    return None if model.is_built() else ContainedTask(model.task())


def _resampled(run: TrainingRun, resamples: int) -> Resampled:
    run.build("evaluate")
    return Resampled.of(run.protocol, run.predictions(), resamples)


class Ablation:
    """A study's runs: `base` with each variant's settings, once per seed.

    `failed` has the cause of each variant that has failed. The others go on without it.
    """

    def __init__(self, study: Study, base: TrainingRun) -> None:
        self.study = study
        self.base = base
        self.protocol = base.protocol  # a missing test split is no failure of one variant
        self.runs = {
            variant: [replace(base, settings=settings) for settings in seeds]
            for variant, seeds in study.variants.items()
        }
        self.failed: dict[str, str] = {}
        if base.data.scores_holdout:
            self._check_held_out()

    def _check_held_out(self) -> None:
        """Raise if the variants hold out different images or labels, so that scores do not compare."""
        truth = self.protocol.split
        for variant, (run, *_) in self.runs.items():
            held_out = run.scored.truth
            same_images = held_out.images.name.tolist() == truth.images.name.tolist()
            if not same_images or len(held_out.triplets) != len(truth.triplets):
                raise HoipipeError(
                    f"{variant!r} holds out other images or labels than {self.study.baseline!r}, so "
                    "--split holdout cannot compare them; give both one train.holdout and train.init"
                )

    def _live_runs(self) -> Iterator[tuple[str, TrainingRun]]:
        """Yield (variant, run) for every run whose variant has not failed so far."""
        for variant, runs in self.runs.items():
            for run in runs:
                if variant not in self.failed:
                    yield variant, run

    def _fail(self, variant: str, error: HoipipeError) -> None:
        if isinstance(error, StoppedError):
            raise error
        log.error("%s failed: %s", variant, error)
        self.failed[variant] = str(error)

    @contextmanager
    def _contained(self, variant: str) -> Iterator[None]:
        try:
            with user_errors_as_messages():
                yield
        except HoipipeError as error:
            self._fail(variant, error)

    def plan(self) -> str:
        """Return a table of how many artifacts of each kind will be reused and computed."""
        is_built: dict[str, dict[str, bool]] = defaultdict(dict)
        for variant, run in self._live_runs():
            with self._contained(variant):
                run.check("evaluate")
                for status in survey(run):
                    is_built[status.kind][status.signature] = status.state == "built"
        rows: list[tuple[object, ...]] = [("artifact", "reused", "to compute")]
        for kind, artifacts in is_built.items():
            reused = sum(artifacts.values())
            rows.append((kind, reused, len(artifacts) - reused))
        runs = sum(map(len, self.runs.values()))
        return f"{len(self.runs)} variants, {runs} runs\n{align_columns(rows)}"

    def _announce(self) -> None:
        """Log one forecast for all the runs, in which the work that they share counts once."""
        executor = self.base.executor
        by_signature = {}
        for variant, run in self._live_runs():
            with self._contained(variant):
                for node, sizes in run.repairing(partial(_lacking, run)).items():
                    by_signature[node.signature()] = node, sizes
        announce(executor, dict(by_signature.values()))
        executor.is_forecast = True

    def _train(self) -> None:
        """Train every model that is lacking, each once however many variants share it."""
        tasks = {}
        variants = defaultdict(list)
        for variant, run in self._live_runs():
            with self._contained(variant):
                if task := run.repairing(partial(_training_task, run)):
                    key = run.model_node.artifact.key
                    tasks[key] = task
                    variants[key].append(variant)
        if not tasks:
            return
        keys = list(tasks)
        results = self.base.executor.map(tasks.values(), parallel=len(tasks) > 1, accelerated=True)
        with progress("models", len(tasks), "model") as bar:
            for number, result in results:
                # Damaged inputs are rebuilt, and the model trained, when it is next asked for.
                if isinstance(result, HoipipeError) and not isinstance(result, DamagedError):
                    for variant in variants[keys[number]]:
                        self._fail(variant, result)
                bar.update()

    def _notes(self, variants: Collection[str]) -> list[str]:
        """Return the variants' evaluation notes, each with its variants' names unless all have it."""
        holders = defaultdict(list)
        for variant in variants:
            for note in self.runs[variant][0].notes():
                holders[note].append(variant)
        return [
            note if len(names) == len(variants) else f"{listing(names)}: {note}"
            for note, names in holders.items()
        ]

    def run(self, resamples: int) -> dict[str, Any]:
        """Train and score every variant, and return the study's result, which is also cached."""
        self._announce()
        self._train()
        scores = defaultdict(list)
        for variant, run in self._live_runs():
            with self._contained(variant):
                scores[variant].append(run.repairing(partial(_resampled, run, resamples)))
        whole = {variant: seeds for variant, seeds in scores.items() if variant not in self.failed}
        result = summarise(self.protocol, whole, self.study.baseline)
        result |= {
            "name": self.study.name,
            "variants": len(self.runs),
            "failed": self.failed,
            "notes": self._notes(whole),
        }
        store_study(self.base.cache, self.protocol.split, result)
        return result
