"""`hoipipe.Experiment` and `hoipipe.evaluate`: the pipeline on a dataset, which every command calls.

The stages are imported only by the methods that run them. That saves `--help` and the scoring of given
predictions a fifth of a second.
"""

import copy
import json
import logging
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from hoipipe.cache.locks import lease, require_locks
from hoipipe.data.formats.joining import labels_table, to_table
from hoipipe.errors import HoipipeError, suggest
from hoipipe.models.runtime.process import restore_torch_state
from hoipipe.pipeline import arguments
from hoipipe.pipeline.arguments import PathLike
from hoipipe.pipeline.evaluation import Evaluation, ScoredSplit, compare_predictions
from hoipipe.pipeline.execution.executor import Executor, Resources
from hoipipe.pipeline.layered_settings import layered_settings
from hoipipe.pipeline.splits import ChosenSplits
from hoipipe.progress import showing_progress
from hoipipe.settings.recipe_files import read_recipe
from hoipipe.settings.run_settings import Settings

if TYPE_CHECKING:
    import pyarrow as pa

    from hoipipe.pipeline.output.files import Outputs
    from hoipipe.pipeline.run import Run
    from hoipipe.pipeline.samples import Samples
    from hoipipe.pipeline.training_run import TrainingRun

T = TypeVar("T")
Shard = tuple[int, int]
EXPORT_FORMATS = ("table", "official", "model")
RESAMPLES = 1000
log = logging.getLogger(__name__)


def _as_json(result: dict[str, Any]) -> dict[str, Any]:
    """Return the result as `--json` prints it, with lists in place of tuples."""
    return dict(json.loads(json.dumps(result)))


@lru_cache(maxsize=4)
def _parsed_labels(_version: Hashable) -> list[ScoredSplit]:
    """Return the list that memoises one version of a split's parsed labels. It starts empty."""
    return []


class Experiment:
    """The pipeline on one dataset. Its arguments are the commands' options, its methods the commands.

    Every method first builds what it lacks upstream, and computes nothing that the cache holds. It reads
    the labels and your own code as they are then, so an edit takes effect at the next call.
    Wrong settings are refused at once or, with `check_settings=False`, by the first call that reads them.
    """

    def __init__(
        self,
        dataset: str | type = "demo",
        root: PathLike | None = None,
        recipe: PathLike | None = None,
        settings: Mapping[str, Any] | None = None,
        cache: PathLike = "cache",
        *,
        train_split: str | None = None,
        split: str | None = None,
        model: PathLike | None = None,
        workers: int | None = None,
        device: str = "auto",
        scheduler: str | None = None,
        slurm: PathLike | None = None,
        shard_size: int | None = None,
        batch_size: int | None = None,
        skip_bad_images: bool = False,
        progress: bool = True,
        check_settings: bool = True,
    ) -> None:
        arguments.require_type("dataset", dataset, str | type, "a name or a DatasetReader class")
        texts = {"train_split": train_split, "split": split, "scheduler": scheduler}
        for name, value in texts.items():
            arguments.require_type(name, value, str | None, "text")
        for name, path in (("recipe", recipe), ("model", model)):
            arguments.require_type(name, path, str | os.PathLike | None, "a name or a path")
        if model and recipe:
            raise HoipipeError(
                "a finished model has its settings; give --model or --recipe, not both"
            )
        self.resources = Resources(
            workers=None if workers is None else arguments.as_count("workers", workers),
            device=arguments.as_device(device),
            scheduler=scheduler,
            slurm=arguments.optional_path("slurm", slurm),
            shard_size=None if shard_size is None else arguments.as_count("shard_size", shard_size),
            batch_size=None if batch_size is None else arguments.as_count("batch_size", batch_size),
        )
        self.progress = bool(progress)
        self.dataset = dataset
        self.root = None if root is None else arguments.as_path("root", root).absolute()
        self.train_split = train_split
        self.split = split
        self.recipe = None if recipe is None else os.fspath(recipe)
        self.changes = arguments.as_changes(settings)
        self.model = model
        self.cache = Path(os.path.abspath(arguments.as_path("cache", cache)))
        self.skip_bad_images = bool(skip_bad_images)
        if check_settings:
            self._settings()

    def __repr__(self) -> str:
        chosen = f"model={self.model!r}" if self.model else f"recipe={self.recipe!r}"
        return f"Experiment({self.dataset!r}, {chosen}, settings={self.changes!r})"

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting's value, by its full name."""
        return self._settings().flat()

    def _given_values(self) -> dict[str, Any]:
        return (read_recipe(self.recipe) if self.recipe else {}) | self.changes

    def _data(self) -> ChosenSplits:
        return ChosenSplits.named(
            self.dataset, self.root, self.train_split, self.split, self.cache, self._given_values()
        )

    def _settings(self) -> Settings:
        if self.model:
            return self._run().settings
        return layered_settings(self._data(), self.recipe, self.changes)

    def _training_run(
        self, download: bool = True, settings: Settings | None = None
    ) -> "TrainingRun":
        from hoipipe.pipeline.training_run import TrainingRun

        if self.model:
            raise HoipipeError(
                f"the model {self.model} is finished; to train from it, set train.init"
            )
        executor = Executor(self.resources, self.cache)
        settings = settings or self._settings()
        return TrainingRun(self._data(), settings, executor, None, self.skip_bad_images, download)

    def _run(self, download: bool = True) -> "Run":
        """Return a run of the finished model if one was given, and else a run that trains one."""
        from hoipipe.pipeline.run import Run
        from hoipipe.stages.model import Model

        if not self.model:
            return self._training_run(download)
        data = self._data()
        if data.scores_holdout:
            raise HoipipeError("--split holdout belongs to a run that trains, so not with --model")
        defaults = data.dataset.settings.items()
        sources = {name: value for name, value in defaults if name.startswith("detect.")}
        changes = data.without_reader_settings(self.changes)
        model = Model.load(self.model, changes, self.cache, sources)
        executor = Executor(self.resources, self.cache)
        data = replace(data, split=data.test_name)  # which must then be there
        return Run(data, model.settings, executor, model, self.skip_bad_images, download)

    @contextmanager
    def _running(self, run: "Run") -> Iterator[None]:
        """Hold a lease on the cache, and afterwards stop the run's workers and restore the process."""
        with showing_progress(self.progress):
            run.data.dataset.splits(run.data.home)  # a wrong root leaves no empty cache behind
            require_locks(self.cache)
            with restore_torch_state(), lease(self.cache), run.executor:
                yield

    def _do(self, run: "Run", work: Callable[[], T]) -> T:
        with self._running(run):
            return run.repairing(work)

    def _read_labels(self) -> ScoredSplit:
        data = self._data()
        return self._run(download=False).scored if data.scores_holdout else data.scored_test

    def _labels(self) -> ScoredSplit:
        """Return the labels to score against, parsing them again only if the dataset has changed."""
        data = self._data()
        version = data.dataset.version(data.home.absolute())
        if not version:
            return self._read_labels()
        key: tuple[Hashable, ...] = (
            version,
            data.name,
            data.train_split,
            data.split,
            data.settings,
        )
        if data.scores_holdout:
            train = self._settings().train
            if train.init or self.skip_bad_images:  # these make it depend on other files
                return self._read_labels()
            key += (train.holdout, train.zero_shot, train.compatibility)
        memo = _parsed_labels(key)
        if not memo:
            memo.append(self._read_labels())
        return memo[0]

    def _outputs(self, folder: Path, *inputs: object) -> "Outputs":
        """Return an output folder that protects the `inputs`, and each file that an option names."""
        from hoipipe.pipeline.output.files import Outputs

        values = [self.recipe, self.model, self.resources.slurm, *self._given_values().values()]
        named = (os.path.expanduser(value) for value in values if isinstance(value, str | Path))
        read = [Path(path) for path in named if os.path.isfile(path)]
        read += [path for path in inputs if isinstance(path, Path)]
        return Outputs(folder, read, self._data())

    def _build(self, stage: str, shard: Shard | None) -> bool:
        run = self._run()
        if shard is not None:
            if not (isinstance(shard, tuple) and len(shard) == 2):
                raise HoipipeError(f"shard must be (i, n), such as (0, 8), not {shard!r:.80}")
            index = arguments.as_count("shard's i", shard[0], lowest=0)
            run.job = index, arguments.as_count("shard's n", shard[1], lowest=index + 1)
        self._do(run, partial(run.build, stage))
        return run.executor.has_worked

    def detect(self, shard: Shard | None = None) -> bool:
        """Find boxes, and the masks and keypoints that the head reads.

        This and the other per-image stages return whether they computed anything. `shard=(i, n)` limits
        them to the i-th of n slices of the images.
        """
        return self._build("detect", shard)

    def parts(self, shard: Shard | None = None) -> bool:
        """Cut objects and people into parts."""
        return self._build("parts", shard)

    def extract(self, shard: Shard | None = None) -> bool:
        """Store the backbone's features."""
        return self._build("extract", shard)

    def train(self) -> Path:
        """Train the head, or resume its training, and return the model's file in the cache."""
        run = self._training_run()
        return self._do(run, run.train).path

    def score(self, shard: Shard | None = None) -> bool:
        """Score every pair of the test and held-out images."""
        return self._build("score", shard)

    def regroup(self, shard: Shard | None = None) -> bool:
        """Decide between pairs that share a person or an object, and store the predictions."""
        return self._build("regroup", shard)

    def _settings_for_predictions(self) -> Settings:
        """Return the settings for scoring given predictions. Raise if a model was given too."""
        if self.model:
            raise HoipipeError("give either --model or --predictions, not both")
        return self._settings()

    def _evaluate_given(self, predictions: object, with_images: bool = False) -> Evaluation:
        """Score given predictions. `with_images` rereads the labels, as memoised paths may be stale."""
        settings = self._settings_for_predictions()
        scored = self._read_labels() if with_images else self._labels()
        return Evaluation.of_table(arguments.as_predictions(predictions), scored, settings)

    def evaluate(self, predictions: object = None) -> dict[str, Any]:
        """Return the official scores of the model, or of `predictions`, as in `evaluate --json`."""
        if predictions is not None:
            return self._evaluate_given(predictions).scores
        run = self._run()
        return _as_json(self._do(run, run.evaluate))

    def predictions(self) -> "pa.Table":
        """Return the prediction table of the scored split."""
        run = self._run()
        triplets = self._do(run, run.predictions)
        truth = run.scored.truth
        return to_table(triplets, truth.images.name, truth.vocabulary).arrow()

    def _on_split(self, split: str) -> Self:
        """Return the experiment in which this split is the scored one."""
        arguments.require_type("split", split, str, "a name")
        if split == "test" and not self._data().scores_holdout:
            return self
        experiment = copy.copy(self)
        experiment.split = split
        return experiment

    def labels(self, split: str = "train") -> "pa.Table":
        """Return a split's labels, as a prediction table without scores.

        `train` and `test` mean the splits that are trained on and scored, whatever their real names.
        """
        if split == "train":
            labels = self._data().training_as_given.labels
        else:
            labels = self._on_split(split)._read_labels().truth
        return labels_table(labels).arrow().drop_columns("score")

    def samples(self, split: str = "train") -> "Samples":
        """Return a split's features and labels as a torch `Dataset`. `train` leaves out `holdout`."""
        from hoipipe.pipeline.samples import Samples

        is_training = split == "train" or split == ",".join(self._data().train_splits)
        run = (self if is_training else self._on_split(split))._training_run()
        return self._do(run, partial(Samples.of, run, is_training))

    def history(self) -> list[dict[str, Any]]:
        """Return the losses and the held-out mAP of each training epoch."""
        from hoipipe.stages.model import model_path
        from hoipipe.stages.model_card import read_card
        from hoipipe.stages.train.training_log import log_entries

        path = model_path(self.model) if self.model else self.train()
        return log_entries(read_card(path).history)

    def export(self, out: PathLike, format: str = "table", predictions: object = None) -> Path:
        """Write predictions (the model's, or those given) or the trained model, in this `format`."""
        from hoipipe.pipeline.export import (
            check_export_name,
            export_model,
            export_predictions,
            read_to_convert,
        )

        if format not in EXPORT_FORMATS:
            raise HoipipeError(f"unknown format {format!r}; {suggest(str(format), EXPORT_FORMATS)}")
        form: Any = format
        out = arguments.as_path("out", out)
        predictions = arguments.as_predictions(predictions)
        outputs = self._outputs(out.parent, predictions)
        outputs.claim(out.name, form)
        if predictions is not None:
            if form == "model":
                raise HoipipeError("--format model takes no --predictions")
            numbering = self._settings_for_predictions().score.numbering
            scored = self._labels()
            check_export_name(out, form, scored.truth)
            read = read_to_convert(predictions, scored, numbering)
            export_predictions(read.triplets, scored.truth, form, outputs, out.name, read.learned)
        elif form == "model":
            training = self._training_run()
            content = self._do(training, partial(export_model, training))
            with outputs.locked():
                outputs.write(out.name, form, content)
        else:
            run = self._run()
            check_export_name(out, form, run.scored.truth)
            triplets = self._do(run, run.predictions)
            export_predictions(triplets, run.scored.truth, form, outputs, out.name)
        return out

    def _with_evaluation(
        self, predictions: object, use: Callable[[Evaluation, "Run | None"], T]
    ) -> T:
        if predictions is not None:
            return use(self._evaluate_given(predictions, with_images=True), None)
        run = self._run()
        return self._do(run, lambda: use(run.evaluation(), run))

    def diagnose(self, predictions: object = None) -> dict[str, Any]:
        """Return the errors by kind, with the mAP that mending each kind would gain."""
        return self._with_evaluation(predictions, lambda evaluation, _: evaluation.errors())

    def report(self, out: PathLike = "report.html", predictions: object = None) -> Path:
        """Write one HTML file with the scores, the errors and a gallery."""
        from hoipipe.pipeline.report.page import render_report

        out = arguments.as_path("out", out)
        outputs = self._outputs(out.parent, arguments.as_predictions(predictions))
        outputs.claim(out.name, "report")
        dataset = (
            Path(self.dataset).name if isinstance(self.dataset, str) else self.dataset.__name__
        )
        if self.root and self.root.resolve().name != dataset:
            dataset += f" (folder {self.root.resolve().name})"
        render = partial(render_report, cache=self.cache, dataset=dataset, model=self.model)
        page = self._with_evaluation(predictions, render)
        with outputs.locked():
            outputs.write(out.name, "report", page)
        return out

    def compare(
        self, a: object, b: object, out: PathLike | None = None, resamples: int = RESAMPLES
    ) -> dict[str, Any]:
        """Return the gain of predictions `b` over `a`, with its interval. Tables go to folder `out`."""
        folder = arguments.optional_path("out", out)
        resamples = arguments.as_count("resamples", resamples, lowest=10)
        both = [arguments.as_predictions(given) for given in (a, b)]
        outputs = self._outputs(folder, *both) if folder else None
        if outputs:
            outputs.claim_tables()
        settings = layered_settings(self._data(), self.recipe, self.changes)  # not a model's
        result = compare_predictions(both, self._labels(), settings, resamples)
        if outputs:
            outputs.write_tables(result)
        return result

    def ablate(
        self,
        study: PathLike,
        out: PathLike | None = None,
        resamples: int = RESAMPLES,
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """Run a study, and write its tables to `out`. The result's `failed` has the failed variants.

        A dry run trains nothing. Its result has a `plan`: a table of what would be reused and computed.
        """
        from hoipipe.pipeline.studies.ablation import Ablation
        from hoipipe.pipeline.studies.study_file import read_study

        name = os.fspath(arguments.as_path("study", study))
        folder = arguments.optional_path("out", out)
        resamples = arguments.as_count("resamples", resamples, lowest=10)
        planned = read_study(name, self._data(), self.recipe, self.changes)
        outputs = self._outputs(folder) if folder else None
        if outputs:
            outputs.claim_tables()
        base = self._training_run(settings=planned.variants[planned.baseline][0])
        with self._running(base):
            ablation = Ablation(planned, base)
            plan = ablation.plan()
            if dry_run:
                return {"plan": plan, "variants": len(planned.variants), "failed": ablation.failed}
            log.info(plan)
            result = ablation.run(resamples)
        if outputs:
            outputs.write_tables(result)
        return result

    def status(self) -> list[dict[str, Any]]:
        """List the run's artifacts, each as built, partial or missing, with the reason."""
        from hoipipe.pipeline.housekeeping.status import survey

        return [artifact.shown() for artifact in survey(self._run(download=False))]

    def forecast(self) -> dict[str, Any]:
        """Return the device, and an estimate of the time and disk that the rest of the run needs."""
        from hoipipe.pipeline.housekeeping.status import forecast_run

        return vars(forecast_run(self._run(download=False)))

    def overview(self) -> dict[str, Any]:
        """Return both `status`, as `artifacts`, and `forecast`, as `status --json` prints them."""
        from hoipipe.pipeline.housekeeping.status import forecast_run, survey

        run = self._run(download=False)
        artifacts = [artifact.shown() for artifact in survey(run)]
        return {"artifacts": artifacts, "forecast": vars(forecast_run(run))}

    def models(self) -> list[dict[str, Any]]:
        """List the cache's trained models, oldest first, with the settings that tell them apart."""
        from hoipipe.pipeline.housekeeping.differences import list_models

        return list_models(self.cache)

    def check(self) -> dict[str, Any]:
        """Count the dataset's labels and list its problems, as `check --json` prints them."""
        from hoipipe.pipeline.housekeeping.inspection import inspect_dataset

        return vars(inspect_dataset(self._training_run(download=False)))

    def describe_settings(self) -> list[tuple[str, Any, str]]:
        """List each setting's full name, value and meaning."""
        sections = self._settings().by_prefix()
        if reader := self._data().reader:
            sections[reader.prefix] = reader.settings
        return [
            (f"{prefix}.{name}", value, section.meaning(name))
            for prefix, section in sections.items()
            for name, value in section
        ]

    def download(self, with_text: bool = False) -> list[str]:
        """Download the pretrained networks, and return their paths. `with_text` adds the text model."""
        from hoipipe.stages.model import Model
        from hoipipe.stages.perception import Perception, download_networks

        if self.model:  # as on photographs, so with none of the dataset's own sources
            settings = Model.load(self.model, self.changes, cache=None).settings
        else:
            settings = self._settings()
        return download_networks(Perception.of(None, settings, (), (), download=True), with_text)

    def files(self) -> set[Path]:
        """Return the run's files in the cache, which `gc --unused` keeps."""
        from hoipipe.pipeline.housekeeping.garbage import files_in_use

        return files_in_use(self._run(download=False))


def evaluate(
    predictions: object,
    dataset: str | type = "demo",
    root: PathLike | None = None,
    split: str = "test",
    *,
    train_split: str | None = None,
    settings: Mapping[str, Any] | None = None,
    cache: PathLike = "cache",
) -> dict[str, Any]:
    """Return the official scores of a prediction table, as in `evaluate --json`. It needs no torch.

    `predictions` is a path, an Arrow table, a DataFrame, a dict of columns or a list of dicts. The labels
    are parsed once, and again when their files change. Only `split="holdout"` uses the `cache`.
    """
    if predictions is None:
        raise HoipipeError("predictions must be a path or a table, not None")
    experiment = Experiment(
        dataset, root, settings=settings, cache=cache, train_split=train_split, split=split
    )
    return experiment.evaluate(predictions)
