"""Fitting the constants of regrouping: a prior from the training labels, the rest on held-out images."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hoipipe.cache.keys import digest
from hoipipe.data.arrays import Record
from hoipipe.data.split import Split
from hoipipe.data.translation import seen_labels
from hoipipe.metrics.protocols import protocol_for
from hoipipe.metrics.ranking import Ranking
from hoipipe.models.calibration import fit_calibration
from hoipipe.models.regrouping import count_shares
from hoipipe.settings.stage_settings import RegroupSettings
from hoipipe.stages.graph.image_set import Subset
from hoipipe.stages.graph.node import FileNode, Node, reader_for
from hoipipe.stages.graph.task import LocalTask
from hoipipe.stages.regroup import (
    GRIDS,
    Regrouping,
    free_settings,
    join_candidates,
    settings_in_use,
    unfitted,
)
from hoipipe.stages.score.node import ScoresNode
from hoipipe.stages.score.records import read_scores
from hoipipe.stages.train.training_set import TrainingSet


def _clear_gain(gains: np.ndarray) -> float:
    """Return the mean of the per-class gains, less twice its standard error."""
    return float(gains.mean() - 2 * gains.std(ddof=1) / len(gains) ** 0.5)


def _search(
    settings: RegroupSettings, free: list[str], measure: Callable[[RegroupSettings], np.ndarray]
) -> RegroupSettings:
    """Try the grid of each `free` setting in turn. `measure` gives each class's AP."""
    best = measure(settings)
    if len(best) < 2:
        return settings
    for name in free:
        trials = [settings.changed(**{name: value}) for value in GRIDS[name][1:]]
        precisions = [measure(trial) for trial in trials]
        gains = [_clear_gain(precision - best) for precision in precisions]
        winner = int(np.argmax(gains))
        if gains[winner] > 0:
            settings = trials[winner]
            best = precisions[winner]
    return settings


def fit_regrouping(
    settings: RegroupSettings, training: Split, held_out: Split, records: Sequence[Record]
) -> Regrouping:
    """Count the prior on `training`, and fit all else on the score `records` of `held_out`."""
    shares = count_shares(training)
    vocabulary = training.vocabulary
    free = free_settings(settings)
    settings = unfitted(settings)
    if not records:
        return Regrouping(settings, shares, vocabulary)
    candidates, triplets = join_candidates(records, vocabulary, settings.streams)
    protocol = protocol_for(held_out)
    matches = protocol.match(triplets)

    def ranked(trial: RegroupSettings) -> tuple[np.ndarray, Ranking]:
        scores = Regrouping(trial, shares, vocabulary).scores(candidates)
        order = matches.order(scores)
        return scores, matches.ranked(order[scores[order] > 0])

    def measure(trial: RegroupSettings) -> np.ndarray:
        precision = ranked(trial)[1].average_precision()
        return np.asarray(precision[protocol.headline_classes & ~np.isnan(precision)])

    settings = _search(settings, free, measure)
    if not settings.calibrate:
        return Regrouping(settings, shares, vocabulary)
    scores, ranking = ranked(settings)
    agent = vocabulary.agent[candidates.action[ranking.row]]
    calibration = fit_calibration(scores[ranking.row], ranking.hit, agent)
    return Regrouping(settings, shares, vocabulary, calibration)


class RegroupingNode(FileNode):
    """The node of the regrouping constants: counted on training labels, fitted on held-out images."""

    stage = "regroup"
    kind = "regrouping"
    suffix = ".json"

    def __init__(
        self, regroup: RegroupSettings, scores: ScoresNode, training_set: TrainingSet
    ) -> None:
        super().__init__(scores.cache, [scores])
        self.regroup = regroup
        self.scores = scores
        self.training_set = training_set

    def settings(self) -> dict[str, Any]:
        return self.regroup.keyed(*settings_in_use(self.regroup))

    def inputs(self) -> dict[str, str]:
        """Hash the training labels. The model's checksum, in the scores' key, says which are held out."""
        images = self.training_set.first.images
        rows = self.training_set.first.kept.rows
        return {
            "labels": digest(
                images.label_fingerprints.triplets[rows], self.scores.image_keys(images)[rows]
            )
        }

    def demands(self) -> dict[Node, list[Subset]]:
        return {self.scores: [self.training_set.held_out]}

    def _fit(self) -> None:
        held_out = self.training_set.held_out
        zero_shot = self.training_set.settings.zero_shot
        records = []
        if free_settings(self.regroup) or self.regroup.calibrate:
            reader = reader_for([self.scores], held_out)
            records = [read_scores(reader, image) for image in range(len(held_out))]
        training = seen_labels(self.training_set.first.kept.sized, zero_shot)
        fitted = fit_regrouping(
            self.regroup, training, seen_labels(held_out.sized, zero_shot), records
        )
        self.artifact.write_json(fitted.to_json() | {"classes": fitted.vocabulary.class_names})

    def task(self) -> LocalTask:
        return LocalTask(self._fit)
