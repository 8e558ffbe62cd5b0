"""Average precision of ranked detections, for all classes at once and under any image weights."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hoipipe.data.arrays import starts

# MATLAB's 0:0.1:1, which it builds from both ends.
RECALL_POINTS = np.array([k * 0.1 for k in range(6)] + [1 - k * 0.1 for k in range(4, -1, -1)])


@dataclass(frozen=True)
class Ranking:
    """Detections by class and then falling score. Each positive has a class and an image too."""

    row: np.ndarray  # in the detections
    label: np.ndarray
    image: np.ndarray
    hit: np.ndarray
    positive_label: np.ndarray
    positive_image: np.ndarray
    classes: int
    eleven_points: bool

    @cached_property
    def _hits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The hits' places and classes, and where each class begins among all rows and among hits."""
        places, edges = np.flatnonzero(self.hit), np.arange(self.classes + 1, dtype=np.int32)
        label = self.label[places]
        return places, label, self.label.searchsorted(edges), label.searchsorted(edges)

    def positives(self, weights: np.ndarray | None = None) -> np.ndarray:
        counted = None if weights is None else weights[self.positive_image]
        return np.bincount(self.positive_label, counted, self.classes)

    def _curves(self, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The running count of hits, from 0, and the precision envelope at each hit."""
        places, label, first, first_hit = self._hits
        counts = np.ones(len(self.hit), np.int64) if weights is None else weights[self.image]
        seen, found = (
            np.concatenate([[0], values.cumsum()]) for values in (counts, counts[places])
        )
        precision = (found[1:] - found[first_hit][label]) / (
            seen[places + 1] - seen[first][label]
        ).clip(1)
        # Earlier classes are lifted clear of later ones, so one running maximum serves them all.
        lift = 2.0 * (self.classes - label)
        return found, np.maximum.accumulate((precision + lift)[::-1])[::-1] - lift

    def precision_at(self, recalls: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """(classes, recalls): the highest precision at that recall or more."""
        (found, envelope), first_hit = self._curves(weights), self._hits[3]
        positives = self.positives(weights).clip(1)[:, None]
        needed = np.floor(recalls * positives)
        needed = (needed + (needed / positives < recalls)).clip(1)
        place = found.searchsorted(found[first_hit[:-1], None] + needed) - 1
        return np.where(place < first_hit[1:, None], np.append(envelope, 0)[place], 0)

    def average_precision(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Per class, in percent; NaN with no positive. `weights` repeat or leave out images."""
        positives = self.positives(weights)
        if self.eleven_points:
            area = self.precision_at(RECALL_POINTS, weights).mean(1)
        else:
            found, envelope = self._curves(weights)
            area = np.bincount(
                self._hits[1], envelope * np.diff(found), self.classes
            ) / positives.clip(1)
        return np.where(positives > 0, 100 * area, np.nan)

    def without(self, dropped: np.ndarray) -> "Ranking":
        """Less the detections that a mask marks."""
        kept = ~dropped
        return replace(
            self,
            row=self.row[kept],
            label=self.label[kept],
            image=self.image[kept],
            hit=self.hit[kept],
        )

    def with_found(self, positives: np.ndarray) -> "Ranking":
        """With a hit for each positive that a mask marks, at the top of its class. Its row is -1."""
        label, image = self.positive_label[positives], self.positive_image[positives]
        order = np.argsort(label, kind="stable")
        places = self.label.searchsorted(label[order])
        return replace(
            self,
            row=np.insert(self.row, places, -1),
            label=np.insert(self.label, places, label[order]),
            image=np.insert(self.image, places, image[order]),
            hit=np.insert(self.hit, places, True),
        )

    def recall(self) -> np.ndarray:
        positives = self.positives()
        return np.where(positives > 0, 100 * np.diff(self._hits[3]) / positives.clip(1), np.nan)


def first_claims(targets: np.ndarray) -> np.ndarray:
    """True where a target (not -1) is named for the first time."""
    rows = np.flatnonzero(targets >= 0)
    rows = rows[np.argsort(targets[rows], kind="stable")]
    hit = np.zeros(len(targets), bool)
    hit[rows[starts(targets[rows])]] = True
    return hit


def count_over(values: np.ndarray, classes: np.ndarray) -> int:
    """How many classes `mean_over` takes in."""
    return int((classes & ~np.isnan(values)).sum())


def mean_over(values: np.ndarray, classes: np.ndarray) -> float | None:
    """Over the masked classes that have a value; None if there is none."""
    kept = values[classes & ~np.isnan(values)]
    return float(kept.mean()) if len(kept) else None
