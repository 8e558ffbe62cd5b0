"""Average precision of ranked predictions, for all classes at once and under any image weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hoipipe.data.arrays import starts, take_or

# MATLAB's 0:0.1:1, which it builds from both ends.
RECALL_POINTS = np.array([k * 0.1 for k in range(6)] + [1 - k * 0.1 for k in range(4, -1, -1)])


def _running_total(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], values.cumsum()])


class _Hits(NamedTuple):
    """The positions of a ranking's true positives."""

    rank: np.ndarray  # (hits,) in the ranking
    label: np.ndarray  # (hits,)
    first_row: np.ndarray  # (classes + 1,) where each class begins in the ranking
    first_hit: np.ndarray  # (classes + 1,) and where among the hits


@dataclass(frozen=True)
class Ranking:
    """Predictions in order of class and then falling score, each marked as a hit or not.

    The positives are the labelled triplets. Each has a class and an image too.
    """

    row: np.ndarray  # each one's row in the predictions
    label: np.ndarray  # its class
    image: np.ndarray
    hit: np.ndarray  # whether it is a true positive
    positive_label: np.ndarray
    positive_image: np.ndarray
    classes: int  # the number of classes
    eleven_points: bool  # whether AP is the mean precision at eleven recalls, or the whole area

    @cached_property
    def _hits(self) -> _Hits:
        rank = np.flatnonzero(self.hit)
        label = self.label[rank]
        edges = np.arange(self.classes + 1, dtype=np.int32)
        return _Hits(
            rank=rank,
            label=label,
            first_row=self.label.searchsorted(edges),
            first_hit=label.searchsorted(edges),
        )

    def positives(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Count each class's labelled triplets, (classes,), weighted by `weights` (images,)."""
        counted = None if weights is None else weights[self.positive_image]
        return np.bincount(self.positive_label, counted, self.classes)

    def _curves(self, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the running count of hits from 0, (hits + 1,), and the precision envelope (hits,)."""
        hits = self._hits
        counts = np.ones(len(self.hit), np.int64) if weights is None else weights[self.image]
        rows_so_far = _running_total(counts)
        hits_so_far = _running_total(counts[hits.rank])
        hits_in_class = hits_so_far[1:] - hits_so_far[hits.first_hit][hits.label]
        rows_in_class = rows_so_far[hits.rank + 1] - rows_so_far[hits.first_row][hits.label]
        precision = hits_in_class / rows_in_class.clip(1)
        # Earlier classes are lifted clear of later ones, so one running maximum serves them all.
        lift = 2.0 * (self.classes - hits.label)
        envelope = np.maximum.accumulate((precision + lift)[::-1])[::-1] - lift
        return hits_so_far, envelope

    def precision_at(self, recalls: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Return interpolated precision (classes, recalls): the highest at that recall or more."""
        hits_so_far, envelope = self._curves(weights)
        first_hit = self._hits.first_hit
        positives = self.positives(weights).clip(1)[:, None]
        # The fewest hits that reach each recall, by the same division that gives a recall.
        needed = np.floor(recalls * positives)
        needed = np.where(needed / positives < recalls, needed + 1, needed).clip(1)
        hit = hits_so_far.searchsorted(hits_so_far[first_hit[:-1], None] + needed) - 1
        reached = hit < first_hit[1:, None]
        return take_or(envelope, np.where(reached, hit, -1), absent=0)

    def average_precision(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return each class's AP in percent, (classes,); NaN for a class with no positive.

        `weights` (images,) repeat or leave out images.
        """
        positives = self.positives(weights)
        if self.eleven_points:
            area = self.precision_at(RECALL_POINTS, weights).mean(1)
        else:
            hits_so_far, envelope = self._curves(weights)
            summed = np.bincount(self._hits.label, envelope * np.diff(hits_so_far), self.classes)
            area = summed / positives.clip(1)
        return np.where(positives > 0, 100 * area, np.nan)

    def above_a_hit(self) -> np.ndarray:
        """Mask the predictions down to their class's last hit. The others cannot affect its AP."""
        last_hit = np.full(self.classes, -1)
        np.maximum.at(last_hit, self._hits.label, self._hits.rank)
        return np.asarray(np.arange(len(self.hit)) <= last_hit[self.label])

    def without(self, dropped: np.ndarray) -> "Ranking":
        """Return the ranking without the predictions that a mask marks."""
        kept = ~dropped
        return replace(
            self,
            row=self.row[kept],
            label=self.label[kept],
            image=self.image[kept],
            hit=self.hit[kept],
        )

    def with_found(self, positives: np.ndarray) -> "Ranking":
        """Return the ranking with a hit added at the top of its class for each masked positive.

        The `row` of such a hit is -1.
        """
        label = self.positive_label[positives]
        image = self.positive_image[positives]
        order = np.argsort(label, kind="stable")
        ranks = self.label.searchsorted(label[order])
        return replace(
            self,
            row=np.insert(self.row, ranks, -1),
            label=np.insert(self.label, ranks, label[order]),
            image=np.insert(self.image, ranks, image[order]),
            hit=np.insert(self.hit, ranks, True),
        )

    def recall(self) -> np.ndarray:
        """Return each class's recall over all its predictions, in percent; NaN with no positive."""
        positives = self.positives()
        hits = np.diff(self._hits.first_hit)
        return np.where(positives > 0, 100 * hits / positives.clip(1), np.nan)


def first_claims(targets: np.ndarray) -> np.ndarray:
    """Return a mask of the first occurrence of each target other than -1."""
    rows = np.flatnonzero(targets >= 0)
    rows = rows[np.argsort(targets[rows], kind="stable")]
    hit = np.zeros(len(targets), bool)
    hit[rows[starts(targets[rows])]] = True
    return hit


def count_over(values: np.ndarray, classes: np.ndarray) -> int:
    """Count the classes that `mean_over` averages."""
    return int((classes & ~np.isnan(values)).sum())


def mean_over(values: np.ndarray, classes: np.ndarray) -> float | None:
    """Average `values` (classes,) over the masked classes, skipping NaN. None if none is left."""
    kept = values[classes & ~np.isnan(values)]
    return float(kept.mean()) if len(kept) else None
