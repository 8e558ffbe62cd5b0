"""Matching predictions to ground-truth triplets, which does not depend on the scores."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hoipipe.data.arrays import best_of_runs, join_in_blocks
from hoipipe.data.split import Split
from hoipipe.metrics.ranking import Ranking, first_claims

Overlap = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of pairs of rows, from two tables


@dataclass(frozen=True)
class Matches:
    """The ground-truth triplet that each prediction overlaps. Each array has a row per prediction."""

    split: Split
    label: np.ndarray  # the predicted class
    image: np.ndarray
    target: np.ndarray  # the labelled triplet that it overlaps enough, or -1
    counts: np.ndarray  # false where the protocol ignores it
    eleven_points: bool  # whether AP is the mean precision at eleven recalls, or the whole area

    def order(self, scores: np.ndarray) -> np.ndarray:
        """Return the rows sorted by class and falling score. Ties keep image order, then row order."""
        order = np.argsort(self.image, kind="stable")
        order = order[np.argsort(-scores[order], kind="stable")]
        # The narrowest type that holds a class sorts fastest.
        narrow = np.min_scalar_type(-len(self.split.vocabulary.class_names) - 1)
        return order[np.argsort(self.label.astype(narrow)[order], kind="stable")]

    def ranked(self, order: np.ndarray) -> Ranking:
        """Rank the rows of `order` that are not ignored. The first to match a triplet is its hit."""
        rows = order[self.counts[order]].astype(np.int32)
        return Ranking(
            row=rows,
            label=self.label.astype(np.int32)[rows],
            image=self.image.astype(np.int32)[rows],
            hit=first_claims(self.target[rows]),
            positive_label=self.split.classes,
            positive_image=self.split.triplets.image,
            classes=len(self.split.vocabulary.class_names),
            eleven_points=self.eleven_points,
        )


def best_match(
    keys: np.ndarray, others: np.ndarray, overlap: Overlap
) -> tuple[np.ndarray, np.ndarray]:
    """Return the most overlapping row of `others` with the same key as each row, and that overlap.

    `overlap(rows, other_rows)` measures pairs of rows. The first wins a tie. A row whose key is not
    among `others` gets -1 and 0.
    """
    best_row = np.full(len(keys), -1)
    best_overlap = np.zeros(len(keys))
    order = np.argsort(others, kind="stable")
    for rows, sorted_rows in join_in_blocks(keys, others[order]):
        other_rows = order[sorted_rows]
        overlaps = overlap(rows, other_rows)
        best = best_of_runs(rows, overlaps)
        best_row[rows[best]] = other_rows[best]
        best_overlap[rows[best]] = overlaps[best]
    return best_row, best_overlap
