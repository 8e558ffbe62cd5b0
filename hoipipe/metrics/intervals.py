"""Paired confidence intervals, from subsamples of the images. Predictions are matched only once.

A bootstrap repeats some images, and AP counts a repeated hit of a rare class as a better ranking, so
its draws lie to one side of the score. A subsample repeats none. Only the draws' spread is used,
scaled as in the delete-d jackknife, and the interval is centred on the difference itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.errors import HoipipeError
from hoipipe.metrics.protocols.protocol import Protocol
from hoipipe.metrics.ranking import Ranking, mean_over

RESAMPLES = 1000
LEFT_OUT = 0.4  # of the images. Leaving out more makes the interval too narrow for rare classes


def _left_out(images: int) -> int:
    return max(round(LEFT_OUT * images), 1)


@dataclass(frozen=True)
class Resampled:
    """The headline score of one set of predictions, on a split and on subsamples of its images.

    The subsamples depend only on the seed and the split's size, so two runs' draws are paired.
    """

    per_class: np.ndarray  # (classes,) AP; NaN outside the headline classes, or with no label
    score: float
    draws: np.ndarray  # the score on each subsample; NaN on one with no label
    images: int  # the size of the split
    means: dict[str, float] = field(default_factory=dict)  # every mean AP that the protocol reports

    @classmethod
    def of(
        cls,
        protocol: Protocol,
        predictions: ScoredTriplets,
        resamples: int = RESAMPLES,
        seed: int = 0,
    ) -> Self:
        """Score predictions by a protocol, on its split and on `resamples` subsamples."""
        split = protocol.split
        ranking = protocol.headline_ranking(protocol.match(predictions), predictions.score)
        classes = protocol.headline_classes
        if not ranking.positives()[classes].any():
            raise HoipipeError(f"{split.name} has no labelled interaction to score")
        scored = cls.of_ranking(ranking, classes, images=len(split), resamples=resamples, seed=seed)
        return replace(scored, means=protocol.summary(predictions))

    @classmethod
    def of_ranking(
        cls, ranking: Ranking, classes: np.ndarray, images: int, resamples: int, seed: int = 0
    ) -> Self:
        """Resample a ranking's mean AP over the masked `classes`, some of which must have a positive."""
        per_class = np.where(classes, ranking.average_precision(), np.nan)
        random = np.random.default_rng(seed)
        draws = []
        for _ in range(resamples):
            kept = random.permutation(images) >= _left_out(images)
            draws.append(mean_over(ranking.average_precision(kept.astype(int)), classes))
        score = float(per_class[~np.isnan(per_class)].mean())
        return cls(per_class=per_class, score=score, draws=np.array(draws, float), images=images)


def difference(baseline: Sequence[Resampled], other: Sequence[Resampled]) -> dict[str, float]:
    """Return the difference of two sides' mean scores, with its 95% interval where possible."""
    from scipy.special import stdtrit

    gain = float(np.mean([run.score for run in other]) - np.mean([run.score for run in baseline]))
    draws = np.mean([run.draws for run in other], 0) - np.mean([run.draws for run in baseline], 0)
    draws = draws[~np.isnan(draws)]
    images = baseline[0].images
    if len(draws) < 2:
        return {"difference": gain}
    standard_error = draws.std(ddof=1) * (images / _left_out(images) - 1) ** 0.5
    degrees_of_freedom = min(images, len(draws)) - 1
    margin = float(standard_error * stdtrit(degrees_of_freedom, 0.975))  # Student's t
    return {"difference": gain, "low": gain - margin, "high": gain + margin}


def _over_runs(scores: Sequence[float]) -> dict[str, float | None]:
    spread = float(np.std(scores, ddof=1)) if len(scores) > 1 else None
    return {"mean": float(np.mean(scores)), "spread": spread}


def summarise(
    protocol: Protocol, variants: dict[str, list[Resampled]], baseline: str
) -> dict[str, Any]:
    """Compare variants, with a row each: its runs' mean and standard deviation, and its gain.

    Those figures are for the headline score. A row's `means` has the mean and spread of every score.
    """
    split = protocol.split
    rows: list[dict[str, Any]] = []
    for name, runs in variants.items():
        scores = [run.score for run in runs]
        means = {key: _over_runs([run.means[key] for run in runs]) for key in runs[0].means}
        row = {"name": name, "scores": scores, **_over_runs(scores), "means": means}
        if name != baseline and baseline in variants:
            row |= difference(variants[baseline], runs)
        rows.append(row)
    reported = {protocol.headline_name, *(key for row in rows for key in row["means"])}
    return {
        "measure": protocol.headline_name,
        "classes": int(protocol.headline_classes[np.unique(split.classes)].sum()),
        "columns": {key: text for key, text in protocol.paper_columns.items() if key in reported},
        "split": split.name,
        "baseline": baseline,
        "rows": rows,
    }


def movers(split: Split, a: Resampled, b: Resampled) -> list[dict[str, Any]]:
    """Return the classes whose AP differs from `a` to `b`, the largest change first."""
    change = np.nan_to_num(b.per_class - a.per_class)
    positives = np.bincount(split.classes, minlength=len(change))
    changed = np.argsort(-np.abs(change), kind="stable")[: np.count_nonzero(change)]
    return [
        {
            "class": split.vocabulary.class_names[number],
            "positives": int(positives[number]),
            "a": float(a.per_class[number]),
            "b": float(b.per_class[number]),
            "difference": float(change[number]),
        }
        for number in changed
    ]
