"""The constants of regrouping: the training labels' prior, and settings fitted on held-out images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hoipipe.data.arrays import Record, take_or
from hoipipe.data.split import Split
from hoipipe.data.vocabulary import Vocabulary
from hoipipe.metrics.protocols import protocol_for
from hoipipe.metrics.ranking import Ranking
from hoipipe.models.regrouping import Prior, ScoredCandidates, Shares, count_shares, fuse, regroup
from hoipipe.settings.stage_settings import RegroupSettings
from hoipipe.stages.regroup.candidates import join_candidates
from hoipipe.stages.regroup.platt_scaling import Calibration
from hoipipe.stages.train.model_card import StoredPrior, StoredRegrouping

# The values tried for a setting that is `auto`. The first stands unless another is clearly better.
GRIDS = {
    "power": (2.0, 0.5, 1.0, 4.0),
    "gate": (1.0, 0.0, 0.5, 2.0),
    "nis": (0.0, 0.01, 0.03, 0.1, 0.3),
    "min_score": (0.5, 0.1, 0.3, 0.7, 0.9),
    "object_rivalry": (0.5, 0.0, 0.25, 1.0, 2.0),
    "person_rivalry": (0.5, 0.0, 0.25, 1.0, 2.0),
}
# The settings that only one `regroup.method` reads.
ONLY_FOR = {
    "min_score": "exclusive",
    "beta": "exclusive",
    "prior": "exclusive",
    "object_rivalry": "soft",
    "person_rivalry": "soft",
}


def settings_in_use(settings: RegroupSettings) -> dict[str, Any]:
    """The settings that the chosen method reads, by their short names."""
    return {
        name: value
        for name, value in settings
        if ONLY_FOR.get(name, settings.method) == settings.method
    }


def unfitted(settings: RegroupSettings) -> RegroupSettings:
    """With the first value of its grid for each `auto`."""
    first_values = {
        name: grid[0] for name, grid in GRIDS.items() if getattr(settings, name) is None
    }
    return settings.changed(**first_values)


@dataclass(frozen=True)
class FittedRegrouping:
    """All that turns a head's factors into final scores: settings with no `auto`, and labels' shares."""

    settings: RegroupSettings
    shares: Shares
    vocabulary: Vocabulary
    calibration: Calibration | None = None  # which applies under `regroup.calibrate`

    @cached_property
    def prior(self) -> Prior:
        """The shares under the settings in use, so that no other setting reaches a key through it."""
        in_use = RegroupSettings.of(settings_in_use(self.settings))
        return self.shares.prior(in_use, self.vocabulary.class_names)

    def scores(self, candidates: ScoredCandidates) -> np.ndarray:
        """Each candidate's final score; 0 for one that is deleted."""
        scores = regroup(candidates, fuse(candidates, self.settings), self.prior, self.settings)
        if self.settings.calibrate and self.calibration:
            return self.calibration.apply(scores, self.vocabulary.agent[candidates.action])
        return scores

    def for_vocabulary(self, other: Vocabulary) -> Self:
        """The constants for other classes. Each takes its verb's mean shares, or else those of all."""
        ours = self.vocabulary
        rows = ours.join_actions(other)[other.class_actions]
        counts = np.bincount(ours.class_actions, minlength=len(ours.actions)).clip(1)
        takes_object = ~ours.agent[ours.class_actions]

        def carried(shares: np.ndarray) -> np.ndarray:
            by_action = np.bincount(ours.class_actions, shares, len(counts)) / counts
            return take_or(
                by_action, rows, absent=shares @ takes_object / max(takes_object.sum(), 1)
            )

        return replace(
            self, shares=Shares(*map(carried, vars(self.shares).values())), vocabulary=other
        )

    def to_stored(self) -> StoredRegrouping:
        """As the cache and a model's card hold it."""
        prior = StoredPrior(
            exclusive=self.prior.exclusive.tolist(),
            object_share=self.shares.object_share.tolist(),
            person_share=self.shares.person_share.tolist(),
            unshared=self.shares.unshared.tolist(),
        )
        return StoredRegrouping(
            settings=settings_in_use(self.settings),
            prior=prior,
            calibration=list(self.calibration.lines) if self.calibration else None,
        )

    @classmethod
    def from_stored(cls, stored: StoredRegrouping, vocabulary: Vocabulary) -> Self:
        """0.1.0 stored only which classes are exclusive. Those stand in as shares of 1 and 0."""
        prior = stored.prior
        shares = Shares(
            unshared=np.array(prior.exclusive if prior.unshared is None else prior.unshared, float),
            object_share=np.array(prior.object_share, float),
            person_share=np.array(prior.person_share, float),
        )
        settings = RegroupSettings.of(RegroupSettings.added | stored.settings)
        calibration = Calibration(tuple(stored.calibration)) if stored.calibration else None
        return cls(settings, shares, vocabulary, calibration)


def _clear_gain(gains: np.ndarray) -> float:
    """By how much the classes' mean gain passes twice its standard error."""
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


def free_settings(settings: RegroupSettings) -> list[str]:
    """The names of the settings in use that are `auto`, in the order in which they are fitted."""
    in_use = settings_in_use(settings)
    return [name for name in GRIDS if name in in_use and in_use[name] is None]


def fit_regrouping(
    settings: RegroupSettings, training: Split, held_out: Split, records: Sequence[Record]
) -> FittedRegrouping:
    """Count the prior on `training`, and fit all else on the score `records` of `held_out`."""
    shares = count_shares(training)
    vocabulary = training.vocabulary
    free = free_settings(settings)
    settings = unfitted(settings)
    if not records:
        return FittedRegrouping(settings, shares, vocabulary)
    candidates, triplets = join_candidates(records, vocabulary, settings.streams)
    protocol = protocol_for(held_out)
    matches = protocol.match(triplets)

    def ranked(trial: RegroupSettings) -> tuple[np.ndarray, Ranking]:
        scores = FittedRegrouping(trial, shares, vocabulary).scores(candidates)
        order = matches.order(scores)
        return scores, matches.ranked(order[scores[order] > 0])

    def measure(trial: RegroupSettings) -> np.ndarray:
        precision = ranked(trial)[1].average_precision()
        return np.asarray(precision[protocol.headline_classes & ~np.isnan(precision)])

    settings = _search(settings, free, measure)
    if not settings.calibrate:
        return FittedRegrouping(settings, shares, vocabulary)
    scores, ranking = ranked(settings)
    agent = vocabulary.agent[candidates.action[ranking.row]]
    calibration = Calibration.fit(scores[ranking.row], ranking.hit, agent)
    return FittedRegrouping(settings, shares, vocabulary, calibration)
