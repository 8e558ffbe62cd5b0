"""The dataset options of a command, and the splits that they name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from hoipipe.cache.keys import digest
from hoipipe.cache.remembered import file_checksum, remember_from_file
from hoipipe.data.datasets.registry import DATASETS, Dataset
from hoipipe.data.split import Split
from hoipipe.data.translation import shared_vocabulary, translate
from hoipipe.errors import HoipipeError
from hoipipe.pipeline.dataset_readers import OwnDataset
from hoipipe.pipeline.scored_split import OTHER_SPLIT, ScoredSplit
from hoipipe.settings.own_parts import DATASET, ROLES, OwnPart, unknown_word
from hoipipe.versions import version_of

DEFAULT_SPLIT = "test"
HOLDOUT = "holdout"


@dataclass(frozen=True)
class ChosenSplits:
    """A dataset by its name and folder, and the splits chosen to train on and to score."""

    name: str = "demo"
    root: Path | None = None
    train_split: str | None = None
    split: str | None = None
    reader: OwnPart | None = None  # if it is the user's own
    cache: Path | None = None  # that keeps what is slow to parse

    @classmethod
    def named(
        cls,
        dataset: str | type,
        root: Path | None,
        train_split: str | None,
        split: str | None,
        values: Mapping[str, Any],
    ) -> Self:
        """Of a built-in dataset, or of a user's reader, whose settings are among the `values`."""
        if isinstance(dataset, str) and dataset in DATASETS:
            return cls(dataset, root, train_split, split)
        reader = OwnPart.named(DATASET, dataset, values)
        if not reader:
            advice = unknown_word(str(dataset), ROLES[DATASET], DATASETS)
            raise HoipipeError(f"unknown dataset {dataset!r}; {advice}")
        return cls(reader.plugin.name, root, train_split, split, reader)

    @cached_property
    def dataset(self) -> Dataset:
        """The dataset's layouts and defaults."""
        return OwnDataset.of(self.reader) if self.reader else DATASETS[self.name]

    @property
    def home(self) -> Path:
        """The dataset's folder."""
        return self.root or Path("data", self.name.lower())

    @property
    def train_splits(self) -> list[str]:
        """The names of the splits that are trained on."""
        given = (self.train_split or self.dataset.train_split).split(",")
        names = [name.strip() for name in given if name.strip()]
        if not names:
            raise HoipipeError("--train-split needs the name of a split")
        return names

    @cached_property
    def scores_holdout(self) -> bool:
        """Whether the held-out training images are scored. A dataset's own `holdout` comes first."""
        return self.split == HOLDOUT and HOLDOUT not in self.dataset.splits(self.home)

    @property
    def test_name(self) -> str:
        """The name of the test split, which training is kept from even if it is not scored."""
        return DEFAULT_SPLIT if self.scores_holdout else self.split or DEFAULT_SPLIT

    @cached_property
    def has_test(self) -> bool:
        """Whether the test split is there, or was asked for by name."""
        return self.split == self.test_name or DEFAULT_SPLIT in self.dataset.splits(self.home)

    @property
    def has_training(self) -> bool:
        """Whether the training split is there, or was asked for by name."""
        return bool(self.train_split) or self.dataset.train_split in self.dataset.splits(self.home)

    def _parse(self, parse: Callable[[Path, str], Any], path: Path, split: str) -> Any:
        if not self.cache:
            return parse(path, split)
        checksum = file_checksum(self.cache, path, "--root")
        key = digest(parse.__name__, version_of("parsed"), checksum, split)
        return remember_from_file(self.cache, key, path, checksum, partial(parse, path, split))

    @cached_property
    def training(self) -> Split:
        """The training splits' labels, as one."""
        return self.dataset.load(self.home, self.train_splits, self._parse)

    @cached_property
    def test(self) -> Split:
        """The test split's labels."""
        return self.dataset.load(self.home, [self.test_name], self._parse)

    @cached_property
    def scored_test(self) -> ScoredSplit:
        """The test split, as predictions are scored against it."""
        advice = OTHER_SPLIT
        if self.name == "demo":
            advice = "The labels are the demo's; name yours with --dataset and --root."
        if self.test.benchmark.published or not self.has_training:
            return ScoredSplit(self.test, advice=advice)
        vocabulary = shared_vocabulary([self.test.vocabulary, self.training.vocabulary])
        return ScoredSplit(translate(self.test, vocabulary), translate(self.training, vocabulary))

    @property
    def split_names(self) -> tuple[str, ...]:
        """The splits that a run with these options reads."""
        return (*self.train_splits, self.test_name)

    def less_own_settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Settings by their full names, without those with which the user's reader was made."""
        if not self.reader:
            return dict(values)
        own = {f"{self.reader.prefix}.{name}": value for name, value in self.reader.values.items()}
        for name in self.reader.pick():
            if values.get(name, own.get(name)) != own.get(name):
                raise HoipipeError(f"{name} cannot differ within a study; give it with --set")
        return {name: value for name, value in values.items() if name not in own}
