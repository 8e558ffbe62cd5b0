"""The dataset options of a command, and the splits that they name."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hoipipe.data.checks.units import check_label_boxes
from hoipipe.data.datasets.registry import DATASETS, Dataset
from hoipipe.data.formats.prediction_files import read_predictions
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.data.translation import shared_vocabulary, translate
from hoipipe.errors import HoipipeError, OtherImagesError
from hoipipe.settings.recipe_files import read_recipe
from hoipipe.settings.run_settings import Settings

DEFAULT_SPLIT = "test"


@dataclass(frozen=True)
class ChosenSplits:
    """A dataset by its name and folder, and the splits chosen to train on and to score."""

    name: str = "demo"
    root: Path | None = None
    train_split: str | None = None
    split: str | None = None

    @property
    def dataset(self) -> Dataset:
        """The dataset's layouts and defaults."""
        return DATASETS[self.name]

    @property
    def home(self) -> Path:
        """The dataset's folder."""
        return self.root or Path("data", self.name)

    @property
    def train_splits(self) -> list[str]:
        """The names of the splits that are trained on."""
        given = (self.train_split or self.dataset.train_split).split(",")
        names = [name.strip() for name in given if name.strip()]
        if not names:
            raise HoipipeError("--train-split needs the name of a split")
        return names

    @cached_property
    def has_test(self) -> bool:
        """Whether the test split is there, or was asked for by name."""
        return bool(self.split) or DEFAULT_SPLIT in self.dataset.splits(self.home)

    @property
    def has_training(self) -> bool:
        """Whether the training split is there, or was asked for by name."""
        return bool(self.train_split) or self.dataset.train_split in self.dataset.splits(self.home)

    @cached_property
    def training(self) -> Split:
        """The training splits' labels, as one."""
        return self.dataset.load(self.home, self.train_splits)

    @cached_property
    def test(self) -> Split:
        """The test split's labels."""
        return self.dataset.load(self.home, [self.split or DEFAULT_SPLIT])

    @cached_property
    def for_scoring(self) -> tuple[Split, Split | None]:
        """The test labels, and the training labels if they define classes, numbered alike."""
        if self.test.benchmark.published or not self.has_training:
            return self.test, None
        vocabulary = shared_vocabulary([self.test.vocabulary, self.training.vocabulary])
        return translate(self.test, vocabulary), translate(self.training, vocabulary)

    @property
    def split_names(self) -> tuple[str, ...]:
        """The splits that a run with these options reads."""
        return (*self.train_splits, self.split or DEFAULT_SPLIT)

    def read_predictions(self, path: Path, to_score: bool = True) -> ScoredTriplets:
        """A file's predictions, numbered as the labels of `for_scoring` are."""
        truth = self.for_scoring[0]
        check_label_boxes(truth, truth.images.size)
        try:
            return read_predictions(path, truth, to_score)
        except OtherImagesError as error:
            if self.name == "demo":
                advice = "The labels are the demo's; name yours with --dataset and --root."
            else:
                advice = "Are these for another split? --split chooses it."
            raise HoipipeError(f"{error}. {advice}") from None

    def settings(self, recipe: str, changes: dict[str, Any]) -> Settings:
        """The dataset's defaults, overridden by the recipe and then by `changes`."""
        return Settings.of(self.dataset.settings | read_recipe(recipe) | changes)
