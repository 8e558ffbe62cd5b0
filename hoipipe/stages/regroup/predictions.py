"""The regroup stage: a prior and fitted constants for the run, then each image's predictions."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from hoipipe.cache.artifact import Artifact
from hoipipe.cache.keys import digest
from hoipipe.cache.shard_reader import ShardReader
from hoipipe.data.arrays import Record
from hoipipe.data.scored_triplets import ScoredTriplets
from hoipipe.data.split import Split
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.metrics.protocols import protocol_for
from hoipipe.models.regrouping import Prior, ScoredCandidates, Shares, count_shares, fuse, regroup
from hoipipe.settings.stage_settings import RegroupSettings
from hoipipe.stages.graph.image_set import ImageSet
from hoipipe.stages.graph.node import Node, Results, ShardTask, Work, node
from hoipipe.stages.regroup.candidates import join_candidates
from hoipipe.stages.score.score_records import read_scores
from hoipipe.versions import version_of

# The values tried for a setting that is `auto`. The first stands unless another is clearly better.
GRIDS = {
    "power": (2.0, 0.5, 1.0, 4.0),
    "gate": (1.0, 0.0, 0.5, 2.0),
    "nis": (0.0, 0.01, 0.03, 0.1, 0.3),
    "min_score": (0.5, 0.1, 0.3, 0.7, 0.9),
    "object_rivalry": (0.5, 0.0, 0.25, 1.0, 2.0),
    "person_rivalry": (0.5, 0.0, 0.25, 1.0, 2.0),
}
USED_BY = {
    "min_score": "exclusive",
    "beta": "exclusive",
    "prior": "exclusive",
    "object_rivalry": "soft",
    "person_rivalry": "soft",
}
SOME = 32  # images regrouped at once, which keeps the tables of rivals in the processor's cache
MOST_PAIRS = 100_000


def _used(settings: RegroupSettings) -> list[str]:
    return [
        name for name in dict(settings) if USED_BY.get(name, settings.method) == settings.method
    ]


def unfitted(settings: RegroupSettings) -> RegroupSettings:
    """With the first value of its grid for each `auto`."""
    return settings.changed(
        **{k: grid[0] for k, grid in GRIDS.items() if getattr(settings, k) is None}
    )


@dataclass(frozen=True)
class FittedRegrouping:
    """Settings with no `auto` left among those in use, and the training labels' shares."""

    settings: RegroupSettings
    shares: Shares
    vocabulary: Vocabulary

    @cached_property
    def prior(self) -> Prior:
        used = RegroupSettings(**self._used_settings())
        return self.shares.prior(used, self.vocabulary.class_names)

    def _used_settings(self) -> dict[str, Any]:
        return {name: getattr(self.settings, name) for name in _used(self.settings)}

    def scores(self, rows: ScoredCandidates) -> np.ndarray:
        return regroup(rows, fuse(rows, self.settings), self.prior, self.settings)

    def to_json(self) -> dict[str, Any]:
        columns = vars(self.prior) | vars(self.shares)
        prior = {name: values.tolist() for name, values in columns.items()}
        return {"settings": self._used_settings(), "prior": prior}

    @classmethod
    def from_json(cls, stored: dict[str, Any], vocabulary: Vocabulary) -> Self:
        """0.1.0 stored only which classes are exclusive. Those stand in as shares of 1 and 0."""
        prior = stored["prior"]
        columns = (
            prior.get("unshared", prior["exclusive"]),
            prior["object_share"],
            prior["person_share"],
        )
        shares = Shares(*(np.array(column, float) for column in columns))
        return cls(RegroupSettings.of(stored["settings"]), shares, vocabulary)


def _search(
    settings: RegroupSettings, free: list[str], measure: Callable[[RegroupSettings], np.ndarray]
) -> RegroupSettings:
    """One constant at a time. A value must gain over twice its standard error among the classes."""
    best = measure(settings)
    for name in free if len(best) > 1 else ():
        trials = [settings.changed(**{name: value}) for value in GRIDS[name][1:]]
        found = [measure(trial) for trial in trials]
        margins = [
            (ap - best).mean() - 2 * (ap - best).std(ddof=1) / len(ap) ** 0.5 for ap in found
        ]
        if max(margins) > 0:
            settings, best = trials[np.argmax(margins)], found[np.argmax(margins)]
    return settings


def fit(
    settings: RegroupSettings, training: Split, held_out: Split, scores: ShardReader
) -> FittedRegrouping:
    """`scores` holds the records of `held_out`'s images."""
    shares, vocabulary = count_shares(training), training.vocabulary
    free = [name for name in GRIDS if name in _used(settings) and getattr(settings, name) is None]
    settings = unfitted(settings)
    if not (free and len(held_out)):
        return FittedRegrouping(settings, shares, vocabulary)
    records = [read_scores(scores, row) for row in range(len(held_out))]
    rows, detections = join_candidates(records, vocabulary, settings.streams)
    matches = protocol_for(held_out).match(detections)

    def measure(trial: RegroupSettings) -> np.ndarray:
        final = FittedRegrouping(trial, shares, vocabulary).scores(rows)
        order = matches.order(final)
        precision = matches.ranked(order[final[order] > 0]).average_precision()
        return precision[protocol_for(held_out).headline_classes & ~np.isnan(precision)]

    return FittedRegrouping(_search(settings, free, measure), shares, vocabulary)


def fit_artifact(
    settings: RegroupSettings, scores: Node, training: ImageSet, rows: np.ndarray
) -> Artifact:
    """The model's checksum, within the key of the scores, stands for the held-out images."""
    inputs = {
        "scores": scores.artifact.key,
        "labels": digest(training.triplets[rows], training.items(scores)[rows]),
    }
    version, used = version_of("regrouping"), settings.pick(*_used(settings))
    return Artifact(training.cache, "regrouping", ".json", version, used, inputs, {})


def store_fit(artifact: Artifact, fitted: FittedRegrouping) -> None:
    artifact.write_json(fitted.to_json() | {"classes": fitted.vocabulary.class_names})


def _few_at_a_time(shard: ShardTask) -> Iterator[tuple[range, list[Record]]]:
    """Runs of images with their score records, which end early after a crowded image."""
    start, records = 0, []
    for row in range(len(shard)):
        records.append(read_scores(shard.reader, row))
        pairs = sum(len(record["interactiveness"]) for record in records)
        if len(records) == SOME or pairs >= MOST_PAIRS or row + 1 == len(shard):
            yield range(start, row + 1), records
            start, records = row + 1, []


@dataclass(frozen=True)
class Regrouping(Work):
    fitted: FittedRegrouping

    def run(self, shard: ShardTask) -> Results:
        for some, records in _few_at_a_time(shard):
            rows, detections = join_candidates(
                records, self.fitted.vocabulary, self.fitted.settings.streams
            )
            records.clear()
            scores = self.fitted.scores(rows)
            del rows
            columns = {
                name: values[scores > 0]
                for name, values in (vars(detections) | {"score": scores}).items()
            }
            edges = columns.pop("image").searchsorted(np.arange(len(some) + 1))
            for row, first, last in zip(some, edges, edges[1:], strict=False):
                yield (
                    row,
                    {"predictions": {name: values[first:last] for name, values in columns.items()}},
                )


def predictions_node(cache: Path, fitted: FittedRegrouping, scores: Node) -> Node:
    used, prior = (
        fitted.settings.pick(*_used(fitted.settings)),
        {"prior": digest(vars(fitted.prior))},
    )
    work, notes = Regrouping(fitted), {"vocabulary": asdict(fitted.vocabulary)}
    return node(cache, "predictions.parquet", work, used, [scores], (), prior, notes)


def collect(predictions: ShardReader, rows: np.ndarray, min_score: float = 0) -> ScoredTriplets:
    """The records of a reader, whose images are at `rows` of their split."""
    records = (predictions.read("predictions", place) for place in range(len(rows)))
    parts = [
        ScoredTriplets(np.full(len(r["score"]), row), **r)
        for row, r in zip(rows, records, strict=True)
    ]
    found = ScoredTriplets.concatenate(parts)
    return found[found.score >= min_score] if min_score else found
