"""`hoipipe.Experiment`: one choice of settings on one dataset, from Python."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from hoipipe.errors import HoipipeError, suggest
from hoipipe.pipeline.api import arguments
from hoipipe.pipeline.api.arguments import PathLike
from hoipipe.pipeline.api.run_options import RunOptions, running
from hoipipe.pipeline.execution.resources import Resources
from hoipipe.progress import showing_progress
from hoipipe.settings.run_settings import Settings

if TYPE_CHECKING:
    import pyarrow as pa

    from hoipipe.pipeline.api.samples import Samples
    from hoipipe.pipeline.runs.findings import Findings
    from hoipipe.pipeline.runs.run import Run

T = TypeVar("T")
Shard = tuple[int, int]
EXPORT_FORMATS = ("table", "official", "model")
RESAMPLES = 1000
log = logging.getLogger(__name__)


def _as_json(result: dict[str, Any]) -> dict[str, Any]:
    """With lists for tuples, as `--json` prints it."""
    return dict(json.loads(json.dumps(result)))


class Experiment:
    """The pipeline on one dataset. The arguments are the commands' options, and each method a command.

    Every method first builds what it lacks upstream, and computes nothing that the cache holds. It reads
    the labels and your own code as they are then, so an edit takes effect at the next call.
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
    ) -> None:
        arguments.require_type("dataset", dataset, str | type, "a name or a DatasetReader class")
        for name, value in (
            ("train_split", train_split),
            ("split", split),
            ("scheduler", scheduler),
        ):
            arguments.require_type(name, value, str | None, "text")
        for name, path in (("recipe", recipe), ("model", model)):
            arguments.require_type(name, path, str | os.PathLike | None, "a name or a path")
        resources = Resources(
            workers=None if workers is None else arguments.as_count("workers", workers),
            device=arguments.as_device(device),
            scheduler=scheduler,
            slurm=arguments.optional_path("slurm", slurm),
            shard_size=None if shard_size is None else arguments.as_count("shard_size", shard_size),
            batch_size=None if batch_size is None else arguments.as_count("batch_size", batch_size),
        )
        self.progress = bool(progress)
        self.options = RunOptions(
            dataset=dataset,
            root=None if root is None else arguments.as_path("root", root).absolute(),
            train_split=train_split,
            split=split,
            recipe=None if recipe is None else os.fspath(recipe),
            changes=arguments.as_changes(settings),
            model=model,
            cache=Path(os.path.abspath(arguments.as_path("cache", cache))),
            skip_bad=bool(skip_bad_images),
            resources=resources,
        )
        self.settings  # noqa: B018 (a wrong one is refused here, and not at the first call)

    @classmethod
    def of(cls, options: RunOptions) -> Self:
        """From a command's options, which are checked only when they are used."""
        experiment = cls.__new__(cls)
        experiment.options = options
        experiment.progress = True
        return experiment

    def __repr__(self) -> str:
        options = self.options
        chosen = f"model={options.model!r}" if options.model else f"recipe={options.recipe!r}"
        return f"Experiment({options.dataset!r}, {chosen}, settings={dict(options.changes)!r})"

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting's value, by its full name."""
        options = self.options
        return (options.run().settings if options.model else options.settings()).flat()

    @contextmanager
    def _running(self, run: "Run") -> Iterator[None]:
        with showing_progress(self.progress), running(run):
            yield

    def _do(self, run: "Run", work: Callable[[], T]) -> T:
        with self._running(run):
            return run.repairing(work)

    def _build(self, stage: str, shard: Shard | None) -> bool:
        run = self.options.run()
        if shard is not None:
            if not (isinstance(shard, tuple) and len(shard) == 2):
                raise HoipipeError(f"shard must be (i, n), such as (0, 8), not {shard!r:.80}")
            index = arguments.as_count("shard's i", shard[0], lowest=0)
            run.job = index, arguments.as_count("shard's n", shard[1], lowest=index + 1)
        self._do(run, partial(run.build, stage))
        return run.executor.has_worked

    def detect(self, shard: Shard | None = None) -> bool:
        """Find boxes, and the masks and keypoints that the head reads. Gives whether any was lacking.

        `shard=(i, n)` does the i-th of n slices of the images, here and in the stages below.
        """
        return self._build("detect", shard)

    def parts(self, shard: Shard | None = None) -> bool:
        """Cut objects and people into parts."""
        return self._build("parts", shard)

    def extract(self, shard: Shard | None = None) -> bool:
        """Store the backbone's features."""
        return self._build("extract", shard)

    def train(self) -> Path:
        """Train the head, or resume it. Gives the model's file in the cache."""
        run = self.options.training_run()
        return self._do(run, run.train).path

    def score(self, shard: Shard | None = None) -> bool:
        """Score every pair of the test and held-out images."""
        return self._build("score", shard)

    def regroup(self, shard: Shard | None = None) -> bool:
        """Settle rival pairs, and store the predictions."""
        return self._build("regroup", shard)

    def _settings_for_predictions(self) -> Settings:
        """The checked settings of a call that is given its predictions."""
        if self.options.model:
            raise HoipipeError("give either --model or --predictions, not both")
        return self.options.settings()

    def _findings(self, predictions: object, with_images: bool = False) -> "Findings":
        """Of anyone's predictions. Labels that are kept may not know where their images now are."""
        from hoipipe.pipeline.runs.findings import Findings

        options = self.options
        settings = self._settings_for_predictions()
        scored = options.read_scored() if with_images else options.kept_scored()
        return Findings.of_table(arguments.as_predictions(predictions), scored, settings)

    def evaluate(self, predictions: object = None) -> dict[str, Any]:
        """The official scores, as `evaluate --json` prints them: its own, or those of `predictions`."""
        if predictions is not None:
            return self._findings(predictions).scores
        run = self.options.run()
        return _as_json(self._do(run, run.evaluate))

    def predictions(self) -> "pa.Table":
        """The prediction table of the split that is scored."""
        from hoipipe.data.formats.joining import to_table

        run = self.options.run()
        triplets = self._do(run, run.predictions)
        truth = run.scored.truth
        return to_table(triplets, truth.images.name, truth.vocabulary).arrow()

    def _on_split(self, split: str) -> RunOptions:
        """The options under which this split is the scored one."""
        arguments.require_type("split", split, str, "a name")
        if split == "test" and not self.options.data().scores_holdout:
            return self.options
        return replace(self.options, split=split)

    def labels(self, split: str = "train") -> "pa.Table":
        """A split's labels, as a prediction table without scores.

        `train` and `test` are the splits that it trains on and scores, whatever the dataset calls them.
        """
        from hoipipe.data.formats.joining import labels_table

        if split == "train":
            labels = self.options.data().training_as_given.labels
        else:
            labels = self._on_split(split).read_scored().truth
        return labels_table(labels).arrow().drop_columns("score")

    def samples(self, split: str = "train") -> "Samples":
        """A split's cached features and labels, as a torch `Dataset`. `train` leaves out `holdout`."""
        from hoipipe.pipeline.api.samples import Samples

        is_training = split == "train" or split == ",".join(self.options.data().train_splits)
        run = (self.options if is_training else self._on_split(split)).training_run()
        return self._do(run, partial(Samples.of, run, is_training))

    def history(self) -> list[dict[str, Any]]:
        """The losses and the held-out mAP of each epoch of training."""
        from hoipipe.stages.train.model_file import model_path, read_card
        from hoipipe.stages.train.training_log import log_entries

        model = self.options.model
        return log_entries(read_card(model_path(model) if model else self.train()).history)

    def export(self, out: PathLike, format: str = "table", predictions: object = None) -> Path:
        """Write its own or these `predictions`, as a `table` or `official`ly; or the trained `model`."""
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
        outputs = self.options.outputs(out.parent, predictions)
        outputs.claim(out.name, form)
        if predictions is not None:
            if form == "model":
                raise HoipipeError("--format model takes no --predictions")
            numbering = self._settings_for_predictions().score.numbering
            scored = self.options.kept_scored()
            check_export_name(out, form, scored.truth)
            read = read_to_convert(predictions, scored, numbering)
            export_predictions(read.triplets, scored.truth, form, outputs, out.name, read.learned)
        elif form == "model":
            trained = self.options.training_run()
            content = self._do(trained, partial(export_model, trained))
            with outputs.locked():
                outputs.write(out.name, form, content)
        else:
            run = self.options.run()
            check_export_name(out, form, run.scored.truth)
            triplets = self._do(run, run.predictions)
            export_predictions(triplets, run.scored.truth, form, outputs, out.name)
        return out

    def _with_findings(
        self, predictions: object, use: Callable[["Findings", "Run | None"], T]
    ) -> T:
        from hoipipe.pipeline.runs.findings import Findings

        if predictions is not None:
            return use(self._findings(predictions, with_images=True), None)
        run = self.options.run()
        return self._do(run, lambda: use(Findings.of_run(run), run))

    def diagnose(self, predictions: object = None) -> dict[str, Any]:
        """The errors by kind, with the mAP that mending each would gain."""
        return self._with_findings(predictions, lambda findings, _: findings.errors())

    def report(self, out: PathLike = "report.html", predictions: object = None) -> Path:
        """Write one HTML file with the scores, the errors and a gallery."""
        from hoipipe.pipeline.report.page import render_report

        out = arguments.as_path("out", out)
        outputs = self.options.outputs(out.parent, arguments.as_predictions(predictions))
        outputs.claim(out.name, "report")
        options = self.options
        render = partial(
            render_report, cache=options.cache, dataset=options.dataset_name, model=options.model
        )
        page = self._with_findings(predictions, render)
        with outputs.locked():
            outputs.write(out.name, "report", page)
        return out

    def compare(
        self, a: object, b: object, out: PathLike | None = None, resamples: int = RESAMPLES
    ) -> dict[str, Any]:
        """The gain of the predictions `b` over `a`, with its interval. `out` is a folder for tables."""
        from hoipipe.pipeline.studies.two_tables import compare_predictions

        folder = arguments.optional_path("out", out)
        resamples = arguments.as_count("resamples", resamples, lowest=10)
        both = [arguments.as_predictions(given) for given in (a, b)]
        outputs = self.options.outputs(folder, *both) if folder else None
        if outputs:
            outputs.claim_tables()
        settings = self.options.settings()
        result = compare_predictions(both, self.options.kept_scored(), settings, resamples)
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
        """Run a study, and write its tables to `out`. Variants that fail are in the result's `failed`.

        A dry run gives only that, and its `plan`: a table of what would be reused and computed.
        """
        from hoipipe.pipeline.studies.ablation import Ablation
        from hoipipe.pipeline.studies.study_file import read_study

        options = self.options
        name = os.fspath(arguments.as_path("study", study))
        folder = arguments.optional_path("out", out)
        resamples = arguments.as_count("resamples", resamples, lowest=10)
        planned = read_study(name, options.data(), options.recipe, options.changes)
        outputs = options.outputs(folder) if folder else None
        if outputs:
            outputs.claim_tables()
        base = options.training_run(settings=planned.variants[planned.baseline][0])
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
        """Each artifact of the run: whether it is built, partial or missing, and why."""
        from hoipipe.pipeline.housekeeping.status import survey

        return [artifact.shown() for artifact in survey(self.options.run(download=False))]

    def forecast(self) -> dict[str, Any]:
        """The device, and roughly the seconds and bytes that the rest of the run will need there."""
        from hoipipe.pipeline.housekeeping.status import forecast_run

        return vars(forecast_run(self.options.run(download=False)))

    def models(self) -> list[dict[str, Any]]:
        """Every trained model in the cache, oldest first, with what tells it from the others."""
        from hoipipe.pipeline.housekeeping.model_list import list_models

        return list_models(self.options.cache)
