"""A paired bootstrap over images. Detections are matched once; a resample only reweighs images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hoipipe.data.detections import Detections
from hoipipe.data.split import Split
from hoipipe.errors import HoipipeError
from hoipipe.metrics.matching import match
from hoipipe.metrics.protocols import headline_classes, headline_name, headline_ranking
from hoipipe.metrics.ranking import mean_over

RESAMPLES = 1000


@dataclass(frozen=True)
class Resampled:
    """The headline score of one set of predictions. All on one split share their resamples."""

    per_class: np.ndarray
    score: float
    draws: np.ndarray

    @classmethod
    def of(
        cls, split: Split, detections: Detections, resamples: int = RESAMPLES, seed: int = 0
    ) -> Self:
        classes, matches = headline_classes(split.vocabulary), match(split, detections)
        ranking = headline_ranking(matches, detections.score)
        per_class = np.where(classes, ranking.average_precision(), np.nan)
        if (score := mean_over(per_class, classes)) is None:
            raise HoipipeError(f"{split.name} has no labelled interaction to score")
        random, draws = np.random.default_rng(seed), []
        for _ in range(resamples):
            weights = np.bincount(
                random.integers(len(split), size=len(split)), minlength=len(split)
            )
            draws.append(mean_over(ranking.average_precision(weights), classes))
        return cls(per_class, score, np.array(draws, float))


def difference(baseline: Sequence[Resampled], other: Sequence[Resampled]) -> dict[str, float]:
    """Of the means over each side's runs, with its 95% percentile interval."""
    draws = np.mean([run.draws for run in other], 0) - np.mean([run.draws for run in baseline], 0)
    low, high = np.nanpercentile(draws, [2.5, 97.5]).tolist()
    gain = np.mean([run.score for run in other]) - np.mean([run.score for run in baseline])
    return {"difference": float(gain), "low": low, "high": high}


def summarise(split: Split, variants: dict[str, list[Resampled]], baseline: str) -> dict[str, Any]:
    """A row per variant: the mean and standard deviation over its runs, and its gain."""
    rows = []
    for name, runs in variants.items():
        scores = [run.score for run in runs]
        spread = float(np.std(scores, ddof=1)) if len(scores) > 1 else None
        gain = (
            difference(variants[baseline], runs)
            if name != baseline and baseline in variants
            else {}
        )
        rows.append(
            {"name": name, "scores": scores, "mean": float(np.mean(scores)), "spread": spread}
            | gain
        )
    return {
        "measure": headline_name(split),
        "split": split.name,
        "baseline": baseline,
        "rows": rows,
    }


def movers(split: Split, a: Resampled, b: Resampled) -> list[dict[str, Any]]:
    """The classes whose AP differs, the largest change first."""
    change = np.nan_to_num(b.per_class - a.per_class)
    positives = np.bincount(split.classes, minlength=len(change))
    return [
        {
            "class": split.vocabulary.class_names[number],
            "positives": int(positives[number]),
            "a": float(a.per_class[number]),
            "b": float(b.per_class[number]),
            "difference": float(change[number]),
        }
        for number in np.argsort(-np.abs(change), kind="stable")[: np.count_nonzero(change)]
    ]
