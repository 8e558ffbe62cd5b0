"""The base class of evaluation protocols, which report their scores as dicts ready for JSON."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.data.translation import unseen_classes
from hoipipe.metrics.matching import Matches
from hoipipe.metrics.ranking import Ranking, count_over, mean_over

PAIR_HEADLINE = "default_full"
ROLE_HEADLINE = "role_s1_24"


@dataclass(frozen=True)
class Mode:
    """One way in which a protocol ranks the predictions, such as V-COCO's scenario 1.

    `listed` masks the classes that get a score of their own, under their `names`. `means` masks the
    classes of each mean that is reported. The methods take `values` (classes,), NaN with no label.
    """

    ranking: Ranking
    listed: np.ndarray
    means: dict[str, np.ndarray]
    names: list[str]

    def per_class(self, values: np.ndarray) -> dict[str, float]:
        """Return the listed classes' values by class name, skipping NaN."""
        scored = np.flatnonzero(self.listed & ~np.isnan(values))
        return {self.names[number]: float(values[number]) for number in scored}

    def summary(self, values: np.ndarray) -> dict[str, float]:
        """Return each of the `means` that has at least one labelled class."""
        means = {name: mean_over(values, classes) for name, classes in self.means.items()}
        return {name: mean for name, mean in means.items() if mean is not None}

    def class_counts(self, values: np.ndarray) -> dict[str, int]:
        """Return the number of classes in each mean of `summary`."""
        counts = {name: count_over(values, classes) for name, classes in self.means.items()}
        return {name: count for name, count in counts.items() if count}


@dataclass(frozen=True)
class Protocol(ABC):
    """A benchmark's rules for scoring predictions against the labels of `split`.

    `training` are the training labels, numbered alike, where they decide which classes are rare.
    `zero_shot` names the classes that training never saw. A subclass implements `headline_name`,
    `headline_classes`, `paper_columns`, `match` and `modes`.
    """

    split: Split
    training: Split | None = None
    zero_shot: str = "none"

    @property
    @abstractmethod
    def headline_name(self) -> str:
        """The key in `summary` of the headline score: the one that is compared and tuned."""

    @property
    @abstractmethod
    def headline_classes(self) -> np.ndarray:
        """A mask (classes,) of the classes of the headline score."""

    @abstractmethod
    def match(self, predictions: ScoredTriplets) -> Matches:
        """Match each prediction to a labelled triplet, by the rules of the headline score."""

    @abstractmethod
    def modes(self, predictions: ScoredTriplets) -> dict[str, Mode]:
        """Return every ranking that is reported, by its key in the result's `per_class`."""

    @property
    @abstractmethod
    def paper_columns(self) -> dict[str, str]:
        """The keys in `summary` of the means that a paper's table has, each with its heading."""

    def summary(self, predictions: ScoredTriplets) -> dict[str, float]:
        """Return every mean AP, as in the `summary` of `evaluate`'s result."""
        means: dict[str, float] = {}
        for mode in self.modes(predictions).values():
            means |= mode.summary(mode.ranking.average_precision())
        return means

    def rare_classes(self) -> np.ndarray | None:
        """Return a mask (classes,) of the rare classes, or None if they are not reported apart."""
        return None

    def image_subsets(self) -> dict[str, np.ndarray]:
        """Return masks of the images that are also scored separately, by their keys in the result."""
        return {}

    def caveats(self) -> list[str]:
        """Return a sentence for each way in which the scores fall short of the official ones."""
        return []

    @cached_property
    def class_groups(self) -> dict[str, np.ndarray]:
        """Masks (classes,) by name: `full`, and where they apply, the rare and the unseen classes."""
        groups = {"full": self.headline_classes}
        rare = self.rare_classes()
        if rare is not None:
            groups |= {"rare": rare, "non_rare": ~rare}
        unseen = unseen_classes(self.split, self.zero_shot)
        if unseen.any():
            groups |= {"unseen": unseen, "seen": ~unseen}
        return groups

    def headline_ranking(self, matches: Matches, scores: np.ndarray) -> Ranking:
        """Rank the matched predictions of the headline classes by `scores`."""
        order = matches.order(scores)
        return matches.ranked(order[self.headline_classes[matches.label[order]]])

    def _notes(self, predictions: ScoredTriplets) -> list[str]:
        """Return the caveats, and a sentence for each sign that the predictions misfit the split."""
        notes = self.caveats()
        classes = self.split.vocabulary.class_table[predictions.category, predictions.action]
        strays = np.count_nonzero(classes < 0)
        if strays:
            notes.append(
                f"{strays:,} predictions are left out: no class has both their verb and their object."
            )
        covered = np.count_nonzero(np.bincount(predictions.image))
        if 2 * covered < len(self.split):
            notes.append(f"Only {covered:,} of the {len(self.split):,} images have a prediction.")
        return notes

    def evaluate(self, predictions: ScoredTriplets) -> dict[str, Any]:
        """Return the predictions' AP and recall in percent, per class and as means, ready for JSON.

        A class with no ground truth is left out of the means, and named in `left_out`.
        """
        split = self.split
        modes = self.modes(predictions)
        result: dict[str, Any] = {
            key: {} for key in ("summary", "classes", "per_class", "mean_recall", "recall")
        }
        left_out = []
        for name, mode in modes.items():
            precision = mode.ranking.average_precision()
            recall = mode.ranking.recall()
            result["summary"] |= mode.summary(precision)
            result["classes"] |= mode.class_counts(precision)
            result["per_class"][name] = mode.per_class(precision)
            result["mean_recall"] |= mode.summary(recall)
            result["recall"][name] = mode.per_class(recall)
            unlabelled = np.flatnonzero(mode.listed & np.isnan(precision))
            left_out += [split.vocabulary.class_names[number] for number in unlabelled]
        for name, images in self.image_subsets().items():
            result[name] = _on_subset(modes, images)
        return result | {
            "protocol": split.benchmark.name,
            "split": split.name,
            "images": len(split),
            "predictions": len(predictions),
            "left_out": list(dict.fromkeys(left_out)),
            "notes": self._notes(predictions),
        }


def _on_subset(modes: dict[str, Mode], images: np.ndarray) -> dict[str, Any]:
    """Return the mean APs on the masked images alone."""
    subset: dict[str, Any] = {"images": int(images.sum()), "summary": {}, "classes": {}}
    for mode in modes.values():
        precision = mode.ranking.average_precision(images.astype(int))
        subset["summary"] |= mode.summary(precision)
        subset["classes"] |= mode.class_counts(precision)
    return subset
