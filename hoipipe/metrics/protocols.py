"""The benchmarks' scores, as plain dicts that go straight into JSON."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hoipipe.data.published_lists import hico_rare, vcoco_unleaked_ids
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.data.zero_shot import unseen_classes
from hoipipe.metrics.matching import Matches, match_pairs, match_roles
from hoipipe.metrics.ranking import Ranking, count_over, mean_over

RARE_BELOW = 10
UNOFFICIAL = "unofficial_"


@dataclass(frozen=True)
class Column:
    """One ranking's per-class scores, for the classes in `listed`, and the means that are reported."""

    ranking: Ranking
    listed: np.ndarray
    means: dict[str, np.ndarray]
    names: list[str]

    def by_name(self, values: np.ndarray) -> dict[str, float]:
        return {
            self.names[c]: float(values[c]) for c in np.flatnonzero(self.listed & ~np.isnan(values))
        }

    def summary(self, values: np.ndarray) -> dict[str, float]:
        means = {name: mean_over(values, classes) for name, classes in self.means.items()}
        return {name: mean for name, mean in means.items() if mean is not None}

    def class_counts(self, values: np.ndarray) -> dict[str, int]:
        """How many classes each mean of `summary` is over."""
        counts = {name: count_over(values, classes) for name, classes in self.means.items()}
        return {name: count for name, count in counts.items() if count}


def headline_classes(vocabulary: Vocabulary) -> np.ndarray:
    """The classes of the one figure that is compared and tuned. V-COCO's leaves out `point`."""
    if vocabulary.by_object:
        return np.ones(len(vocabulary.combinations), bool)
    return np.array([role != "agent" and verb != "point" for verb, role in vocabulary.actions])


def headline_ranking(matches: Matches, scores: np.ndarray) -> Ranking:
    """Of the detections in the headline classes."""
    order = matches.order(scores)
    return matches.ranked(order[headline_classes(matches.split.vocabulary)[matches.label[order]]])


def headline_name(split: Split) -> str:
    return UNOFFICIAL * bool(split.lacks) + (
        "default_full" if split.vocabulary.by_object else "role_s1_24"
    )


def _vcoco(split: Split, detections: ScoredTriplets) -> dict[str, Column]:
    vocabulary, (strict, lenient) = split.vocabulary, match_roles(split, detections)
    order, agent, prefix = (
        strict.order(detections.score),
        vocabulary.agent,
        UNOFFICIAL * bool(split.lacks),
    )
    first, verbs = strict.ranked(order), [verb for verb, _ in vocabulary.actions]
    columns = {f"{prefix}agent": Column(first, agent, {f"{prefix}agent": agent}, verbs)}
    for name, ranking in ((f"{prefix}role_s1", first), (f"{prefix}role_s2", lenient.ranked(order))):
        means = {f"{name}_25": ~agent, f"{name}_24": headline_classes(vocabulary)}
        columns[name] = Column(ranking, ~agent, means, vocabulary.class_names)
    return columns


def _by_object(
    split: Split, detections: ScoredTriplets, groups: dict[str, np.ndarray]
) -> dict[str, Column]:
    modes = {"default": (matches := match_pairs(split, detections))}
    if split.present is not None:
        known = split.present[detections.image, detections.category]
        modes["known_object"] = replace(matches, counts=matches.counts & known)
    order, names = matches.order(detections.score), split.vocabulary.class_names
    return {
        mode: Column(
            found.ranked(order),
            groups["full"],
            {f"{mode}_{g}": c for g, c in groups.items()},
            names,
        )
        for mode, found in modes.items()
    }


def class_groups(split: Split, training: Split | None, zero_shot: str) -> dict[str, np.ndarray]:
    """Rare classes are HICO-DET's official 138, or those with under 10 pairs in `training`."""
    groups, rare = {"full": headline_classes(split.vocabulary)}, None
    if split.protocol == "hicodet":
        rare = hico_rare()
    elif training is not None and split.vocabulary.by_object:
        rare = np.bincount(training.classes, minlength=len(groups["full"])) < RARE_BELOW
    if rare is not None:
        groups |= {"rare": rare, "non_rare": ~rare}
    if (unseen := unseen_classes(split, zero_shot)).any():
        groups |= {"unseen": unseen, "seen": ~unseen}
    return groups


def _notes(split: Split, detections: ScoredTriplets) -> list[str]:
    notes = []
    if split.lacks:
        notes.append(f"These are not official scores. Those need {split.lacks}.")
    if split.protocol == "hicodet" and split.present is None:
        notes.append(
            "Known Object is left out: it needs the test split, and anno.mat under the root."
        )
    if strays := (split.vocabulary.class_table[detections.category, detections.action] < 0).sum():
        notes.append(
            f"{strays:,} predictions join a verb and an object that form no class, and are left out."
        )
    if 2 * (covered := np.count_nonzero(np.bincount(detections.image))) < len(split):
        notes.append(f"Only {covered:,} of the {len(split):,} images have a prediction.")
    return notes


def evaluate(
    split: Split, detections: ScoredTriplets, groups: dict[str, np.ndarray]
) -> dict[str, Any]:
    """Scores in percent. A class with no ground truth is in no mean, and is named in `left_out`."""
    columns = (
        _by_object(split, detections, groups)
        if split.vocabulary.by_object
        else _vcoco(split, detections)
    )
    result: dict[str, Any] = {
        key: {} for key in ("summary", "classes", "per_class", "mean_recall", "recall")
    }
    left_out: dict[str, None] = {}
    for name, column in columns.items():
        precision, recall = column.ranking.average_precision(), column.ranking.recall()
        result["summary"] |= column.summary(precision)
        result["classes"] |= column.class_counts(precision)
        result["mean_recall"] |= column.summary(recall)
        result["per_class"][name], result["recall"][name] = (
            column.by_name(precision),
            column.by_name(recall),
        )
        absent = np.flatnonzero(column.listed & np.isnan(precision))
        left_out |= dict.fromkeys(split.vocabulary.class_names[number] for number in absent)
    if (
        split.protocol == "vcoco"
        and (unleaked := np.isin(split.images.number, vcoco_unleaked_ids())).any()
    ):
        subset: dict[str, Any] = {"images": int(unleaked.sum()), "summary": {}, "classes": {}}
        for column in columns.values():
            precision = column.ranking.average_precision(unleaked.astype(int))
            subset["summary"] |= column.summary(precision)
            subset["classes"] |= column.class_counts(precision)
        result["unleaked"] = subset
    facts = {
        "protocol": split.protocol,
        "split": split.name,
        "images": len(split),
        "predictions": len(detections),
    }
    return result | facts | {"left_out": list(left_out), "notes": _notes(split, detections)}
