"""All that the options of a command, or the arguments of an `Experiment`, say about a run."""

import os
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hoipipe.errors import HoipipeError
from hoipipe.pipeline.chosen_splits import ChosenSplits
from hoipipe.pipeline.execution.resources import Resources
from hoipipe.pipeline.layered_settings import layered_settings
from hoipipe.pipeline.scored_split import ScoredSplit
from hoipipe.settings.recipe_files import read_recipe
from hoipipe.settings.run_settings import Settings

if TYPE_CHECKING:
    from hoipipe.pipeline.outputs import Outputs
    from hoipipe.pipeline.runs.run import Run
    from hoipipe.pipeline.runs.training_run import TrainingRun


@lru_cache(maxsize=4)
def _slot(_key: Hashable) -> list[ScoredSplit]:
    """The place in which a process keeps some labels."""
    return []


@dataclass(frozen=True)
class RunOptions:
    """Nothing is read until it is asked for, and then anew: labels and code may have been edited."""

    dataset: str | type
    root: Path | None = None
    train_split: str | None = None
    split: str | None = None
    recipe: str | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)
    model: str | os.PathLike[str] | None = None
    cache: Path = Path("cache")
    skip_bad: bool = False
    resources: Resources = field(default_factory=Resources)

    def __post_init__(self) -> None:
        if self.model and self.recipe:
            raise HoipipeError(
                "a finished model has its settings; give --model or --recipe, not both"
            )

    def _given_values(self) -> dict[str, Any]:
        return (read_recipe(self.recipe) if self.recipe else {}) | dict(self.changes)

    @property
    def dataset_name(self) -> str:
        """The dataset as a reader would call it: its kind, and its folder's name if that says more."""
        kind = Path(self.dataset).name if isinstance(self.dataset, str) else self.dataset.__name__
        folder = self.root.resolve().name if self.root else kind
        return kind if folder == kind else f"{kind} (folder {folder})"

    def data(self) -> ChosenSplits:
        """The dataset and its splits."""
        values = self._given_values()
        return ChosenSplits.named(
            self.dataset, self.root, self.train_split, self.split, self.cache, values
        )

    def settings(self) -> Settings:
        """The dataset's defaults, the recipe and the changes, together."""
        return layered_settings(self.data(), self.recipe, self.changes)

    def training_run(
        self, download: bool = True, settings: Settings | None = None
    ) -> "TrainingRun":
        """The run that trains, with its own or with these `settings`."""
        from hoipipe.pipeline.execution.executor import Executor
        from hoipipe.pipeline.runs.training_run import TrainingRun

        if self.model:
            raise HoipipeError(
                f"the model {self.model} is finished; to train from it, set train.init"
            )
        executor = Executor(self.resources, self.cache)
        settings = settings or self.settings()
        data = self.data()
        return TrainingRun(data, settings, executor, self.skip_bad, download=download)

    def run(self, download: bool = True) -> "Run":
        """The run that scores the model: the one that is given, or else one that it trains."""
        if not self.model:
            return self.training_run(download)
        from hoipipe.pipeline.execution.executor import Executor
        from hoipipe.pipeline.runs.finished_model import FinishedModel
        from hoipipe.pipeline.runs.model_run import ModelRun

        data = self.data()
        defaults = data.dataset.settings.items()
        sources = {name: value for name, value in defaults if name.startswith("detect.")}
        model = FinishedModel.open(
            self.model, data.less_own_settings(self.changes), self.cache, sources
        )
        executor = Executor(self.resources, self.cache)
        return ModelRun(
            data, model.settings, executor, self.skip_bad, download=download, given=model
        )

    def read_scored(self) -> ScoredSplit:
        """The labels that predictions are scored against."""
        data = self.data()
        return self.run(download=False).scored if data.scores_holdout else data.scored_test

    def kept_scored(self) -> ScoredSplit:
        """The same, parsed once for as long as the dataset's files stay as they are."""
        data = self.data()
        version = data.dataset.version(data.home.absolute())
        if not version:
            return self.read_scored()
        key: tuple[Hashable, ...] = (
            version,
            data.name,
            data.train_split,
            data.split,
            data.settings,
        )
        if data.scores_holdout:
            train = self.settings().train
            if train.init or self.skip_bad:  # these make it depend on other files
                return self.read_scored()
            key += (train.holdout, train.zero_shot, train.compatibility)
        slot = _slot(key)
        if not slot:
            slot.append(self.read_scored())
        return slot[0]

    def outputs(self, folder: Path, *inputs: object) -> "Outputs":
        """The outputs in a folder. Their run reads `inputs`, and any file that an option names."""
        from hoipipe.pipeline.outputs import Outputs

        values = [self.recipe, self.model, self.resources.slurm, *self._given_values().values()]
        named = (os.path.expanduser(value) for value in values if isinstance(value, str | Path))
        read = [Path(path) for path in named if os.path.isfile(path)]
        return Outputs(
            folder, [*read, *(path for path in inputs if isinstance(path, Path))], self.data()
        )


@contextmanager
def running(run: "Run") -> Iterator[None]:
    """Hold a lease on the run's cache, and afterwards stop its workers and restore the process."""
    from hoipipe.cache.locks import lease, require_locks
    from hoipipe.models.runtime.process import as_guest

    run.data.dataset.splits(run.data.home)  # a wrong root leaves no empty cache behind
    require_locks(run.cache)
    with as_guest(), lease(run.cache), run.executor:
        yield
