"""The dataset options of a command, and the splits that they name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from hoipipe.cache.keys import digest
from hoipipe.cache.memo import file_checksum, remember_from_file
from hoipipe.data.datasets.custom import custom_layouts
from hoipipe.data.datasets.registry import DATASETS, Dataset
from hoipipe.data.split import PHOTOGRAPHS, Split
from hoipipe.data.translation import shared_vocabulary, translate, without_labels_of
from hoipipe.errors import HoipipeError
from hoipipe.pipeline.dataset_readers import PluginDataset
from hoipipe.pipeline.evaluation import OTHER_SPLIT, ScoredSplit
from hoipipe.settings.plugin_settings import DATASET, ROLES, ConfiguredPlugin, unknown_word
from hoipipe.settings.stage_settings import LabelSettings
from hoipipe.stages.copies import Pictures
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.versions import version_of

DEFAULT_SPLIT = "test"
HOLDOUT = "holdout"


def _label_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `labels.*` entries of `values`, without their prefix."""
    names = {f"{LabelSettings.prefix}.{name}": name for name in LabelSettings.model_fields}
    return {names[name]: value for name, value in values.items() if name in names}


@dataclass(frozen=True)
class ChosenSplits:
    """The images of a run: the splits of a dataset that are chosen for training and for scoring.

    For unlabelled photographs, `read_photos` supplies the images in place of the test split.
    """

    name: str = "demo"
    root: Path | None = None
    train_split: str | None = None
    split: str | None = None
    cache: Path = Path("cache")  # memoises the labels that are slow to parse
    settings: LabelSettings = field(default_factory=LabelSettings)
    reader: ConfiguredPlugin | None = None  # if a plug-in reads the dataset
    read_photos: Callable[[], Split] | None = None

    @classmethod
    def named(
        cls,
        dataset: str | type,
        root: Path | None,
        train_split: str | None,
        split: str | None,
        cache: Path,
        values: Mapping[str, Any],
    ) -> Self:
        """Choose splits of a built-in dataset or a plug-in reader, whose settings are in `values`."""
        settings = LabelSettings.of(_label_settings(values))
        if isinstance(dataset, str) and dataset in DATASETS:
            return cls(dataset, root, train_split, split, cache, settings)
        reader = ConfiguredPlugin.named(DATASET, dataset, values)
        if not reader:
            advice = unknown_word(str(dataset), ROLES[DATASET], DATASETS)
            raise HoipipeError(f"unknown dataset {dataset!r}; {advice}")
        return cls(reader.code.name, root, train_split, split, cache, settings, reader)

    @cached_property
    def dataset(self) -> Dataset:
        """The dataset's layouts and defaults."""
        sized = self.settings.box_format == "xywh"
        if self.reader:
            return PluginDataset.of(self.reader, sized)
        if sized and self.name != "custom":
            raise HoipipeError(f"box_format=xywh is for your own labels, and not for {self.name}")
        dataset = DATASETS[self.name]
        return replace(dataset, layouts=custom_layouts(sized)) if sized else dataset

    @property
    def home(self) -> Path:
        """The dataset's folder."""
        return self.root or Path("data", self.name.lower())

    @property
    def train_splits(self) -> list[str]:
        given = (self.train_split or self.dataset.train_split).split(",")
        names = [name.strip() for name in given if name.strip()]
        if not names:
            raise HoipipeError("--train-split needs the name of a split")
        return names

    @cached_property
    def scores_holdout(self) -> bool:
        """Whether held-out training images are scored. A real split named `holdout` comes first."""
        return self.split == HOLDOUT and HOLDOUT not in self.dataset.splits(self.home)

    @property
    def test_name(self) -> str:
        """The name of the test split, which training is kept from even if it is not scored."""
        return DEFAULT_SPLIT if self.scores_holdout else self.split or DEFAULT_SPLIT

    @cached_property
    def has_test(self) -> bool:
        """Whether the test split is there, or was asked for by name."""
        return self.split == self.test_name or self.dataset.has_split(self.home, DEFAULT_SPLIT)

    @property
    def is_photos(self) -> bool:
        """Whether the images are a user's photographs, and no dataset."""
        return self.read_photos is not None

    @property
    def has_labels(self) -> bool:
        """Whether there are labelled images to score: a test split, or the held-out ones."""
        return not self.is_photos and (self.has_test or self.scores_holdout)

    @cached_property
    def has_training(self) -> bool:
        """Whether the training split is there, or was asked for by name."""
        return bool(self.train_split) or self.dataset.has_split(self.home, self.dataset.train_split)

    def _parse(self, parse: Callable[[Path, str], Any], path: Path, split: str) -> Any:
        checksum = file_checksum(self.cache, path, "--root")
        key = digest(parse.__name__, version_of("parsed"), checksum, split)
        return remember_from_file(self.cache, key, path, checksum, partial(parse, path, split))

    def read(self, names: Sequence[str], training: bool) -> ImageSet:
        """Read the named splits as one set of images, with their labels as the files have them."""
        labels = self.dataset.load(self.home, names, self._parse)
        return ImageSet(self.cache, replace(labels, trusted=self.settings.trusted), training)

    @cached_property
    def test(self) -> ImageSet:
        """The test split, or the photographs."""
        if self.read_photos:
            photos = replace(self.read_photos(), trusted=self.settings.trusted)
            return ImageSet(self.cache, photos, training=False)
        return self.read([self.test_name], training=False)

    @cached_property
    def training_as_given(self) -> ImageSet:
        """The training splits as one set, including any copies of test images."""
        return self.read(self.train_splits, training=True)

    @cached_property
    def training(self) -> ImageSet:
        """The training set with no labels on copies of test images, so that they add no class.

        A benchmark's classes are fixed, so its images need not be read for that.
        """
        images = self.training_as_given
        if images.labels.benchmark.published or not self.has_test:
            return images
        copies = Pictures.of(images).copies_of(Pictures.of(self.test))
        return images.relabelled(without_labels_of(images.labels, np.array(list(copies), int)))

    @cached_property
    def scored_test(self) -> ScoredSplit:
        """The test split's labels, ready for scoring predictions."""
        advice = OTHER_SPLIT
        if self.name == "demo":
            advice = "The labels are the demo's; name yours with --dataset and --root."
        test = self.test.labels
        if test.benchmark.published:
            return ScoredSplit(test, advice=advice)
        test = replace(test, images=replace(test.images, size=self.test.known_sizes))
        if not self.has_training:
            return ScoredSplit(test)
        # The training split is itself scored, to see how well it was learned.
        is_scored = self.test_name in self.train_splits
        training = (self.training_as_given if is_scored else self.training).labels
        vocabulary = shared_vocabulary([test.vocabulary, training.vocabulary])
        return ScoredSplit(translate(test, vocabulary), translate(training, vocabulary))

    @property
    def split_names(self) -> tuple[str, ...]:
        """The names of the splits that the run reads."""
        return (PHOTOGRAPHS,) if self.is_photos else (*self.train_splits, self.test_name)

    @property
    def custom_label_files(self) -> dict[str, Path]:
        """Each split's file of labels, if the dataset is `custom`."""
        if self.name != "custom":
            return {}
        return {name: path for name, (_, path) in self.dataset.splits(self.home).items()}

    def without_reader_settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Drop the plug-in reader's settings from `values`. Raise if they or `labels.*` differ."""
        if self.settings.changed(**_label_settings(values)) != self.settings:
            raise HoipipeError("labels.* cannot differ within a study; give it with --set")
        if not self.reader:
            return dict(values)
        of_reader = {
            f"{self.reader.prefix}.{name}": value for name, value in self.reader.values.items()
        }
        for name in self.reader.pick():
            if values.get(name, of_reader.get(name)) != of_reader.get(name):
                raise HoipipeError(f"{name} cannot differ within a study; give it with --set")
        return {name: value for name, value in values.items() if name not in of_reader}
